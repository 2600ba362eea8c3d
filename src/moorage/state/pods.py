"""The scheduler's record of one pod."""

from typing import TYPE_CHECKING, NamedTuple

import msgspec

from moorage.api.meta import ObjectMeta, find_condition
from moorage.api.pod import Pod
from moorage.api.storage import Volume
from moorage.state.census import Census, Crowd, LabelGroup
from moorage.state.marks import claim_mark, disk_marks, port_marks
from moorage.state.traits import Traits

if TYPE_CHECKING:
    from moorage.state.gangs import Gang

NOWHERE = -1
NEVER = float("inf")


class ClaimUse(NamedTuple):
    key: str
    ephemeral: bool


class PodRecord(msgspec.Struct, eq=False, gc=False):
    key: str
    namespace: str
    name: str
    uid: str
    priority: int
    traits: Traits
    label_group: LabelGroup
    crowds: tuple[Crowd, ...]
    owner: tuple[str, str] | None
    """The kind and name of its controller."""
    source: Pod | None
    """The object, kept only until the API server shows the pod bound: running pods are most of a cluster's memory."""
    volume_claims: tuple[ClaimUse, ...] = ()
    disks: tuple[Volume, ...] = ()
    """Inline volumes that attach a disk."""
    started: float = NEVER
    being_preempted: bool = False
    stays_with_its_node: bool = False
    node: str = ""
    """The node that it is bound to or assumed on, which the cluster may not know."""
    row: int = NOWHERE
    held_on: str = ""
    is_hold_quiet: bool = False
    """Its hold is no nomination. Node autoscalers add nothing for a nominated pod."""
    is_hold_firm: bool = False
    """Its hold is kept from every priority, because the rest of its gang is already bound, or is about to be."""
    is_withheld: bool = False
    """It is placed, and its bind waits until enough of its gang is prepared."""
    gang: "Gang | None" = None
    is_expected: bool = False
    """It stands for a member of a gang that does not exist yet."""

    @property
    def is_terminating(self) -> bool:
        return self.label_group.terminating

    @property
    def may_preempt(self) -> bool:
        return self.source is not None and self.source.spec.preemption_policy != "Never"


def record_pod(pod: Pod, traits: Traits, census: Census) -> PodRecord:
    """Make the record and enter it in its crowds."""
    meta, spec = pod.metadata, pod.spec
    namespace, terminating = meta.namespace, meta.deletion_timestamp is not None
    label_group = census.join_label_group(namespace, meta.labels, terminating)
    controller = meta.controller if meta.owner_references else None
    record = PodRecord(
        f"{namespace}/{meta.name}",
        namespace,
        meta.name,
        meta.uid,
        spec.priority or 0,
        traits,
        label_group,
        (label_group,),
        (controller.kind, controller.name) if controller else None,
        None if spec.node_name else pod,
    )
    if controller or meta.annotations:
        record.stays_with_its_node = pod.stays_with_its_node
    if pod.status.start_time is not None:
        record.started = pod.status.start_time.timestamp()
    if terminating:
        target = find_condition(pod.status.conditions, "DisruptionTarget")
        record.being_preempted = target is not None and (target.status, target.reason) == (
            "True",
            "PreemptionByScheduler",
        )
    if traits.terms:
        record.crowds += tuple([census.join_carriers(term) for term in traits.terms])
    if traits.ports or spec.volumes:
        record.volume_claims = _claims(meta, spec.volumes)
        record.disks = tuple([volume for volume in spec.volumes if volume.is_disk])
        marks = {mark for port in traits.ports for mark in port_marks(port)}
        marks.update(mark for volume in record.disks for mark in disk_marks(volume))
        marks.update(claim_mark(claim.key) for claim in record.volume_claims)
        record.crowds += tuple([census.join_marked(mark) for mark in marks])
    return record


def _claims(meta: ObjectMeta, volumes: tuple[Volume, ...]) -> tuple[ClaimUse, ...]:
    uses = []
    for volume in volumes:
        if volume.persistent_volume_claim:
            uses.append(ClaimUse(f"{meta.namespace}/{volume.persistent_volume_claim.claim_name}", ephemeral=False))
        elif volume.ephemeral:
            uses.append(ClaimUse(f"{meta.namespace}/{meta.name}-{volume.name}", ephemeral=True))
    # A claim that is mounted twice stays twice: upstream then looks for two volumes, and binds one.
    return tuple(uses)
