"""The scheduler's records of a pod, its gang and its work, which refer to each other."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from hashlib import blake2b
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from moorage.api.devices import AllocationResult, DeviceClaim
from moorage.api.disruption import objection_to_moving
from moorage.api.gangs.jobset_stages import Stage
from moorage.api.gangs.model import GangKey, GangSpec
from moorage.api.gangs.pod_sets import Role
from moorage.api.meta import ObjectMeta, find_condition
from moorage.api.pod import Pod
from moorage.api.queues.marks import KAI_PREEMPTIBILITY, NO_MARKS, VOLCANO_PREEMPTABLE, marks_in, shields
from moorage.api.queues.model import Admission, Amounts, Assignment
from moorage.api.run_times import UNSTATED, RunTerms, run_terms_of
from moorage.api.selectors import as_integer
from moorage.api.storage import Volume
from moorage.state.census import Census, Crowd, LabelGroup
from moorage.state.marks import claim_mark, disk_marks, port_marks
from moorage.state.seats import NEVER, Quorum, Seat
from moorage.state.storage import VolumeChoice
from moorage.state.traits import Traits

if TYPE_CHECKING:
    from moorage.state.accounts import TreeMember

NOWHERE = -1
SYSTEM_CRITICAL = 2_000_000_000
"""Pods of this priority and above keep nodes alive, so no queue's claim stands against them."""


class ClaimUse(NamedTuple):
    key: str
    ephemeral: bool


EXTENDED = ""
"""In place of an entry's name, for the claim that a scheduler makes for a pod's extended resources."""
GPU_SHARE = "for a GPU share"
"""Likewise, for the claim that stands for a share of a GPU."""


class DeviceClaimUse(NamedTuple):
    entry: str
    """Its name in the pod's `resourceClaims`."""
    key: str
    """Empty until a claim has been made from the template."""
    template: str = ""


class DeviceChoice(msgspec.Struct, frozen=True, gc=False):
    """The devices of one of a pod's claims."""

    entry: str
    claim: str
    """Its key. There is no such object where a template stands in for it, nor yet for extended resources."""
    allocation: AllocationResult
    is_new: bool = True
    """Otherwise the claim had these already, though perhaps only by another pod's choice."""
    wanted: DeviceClaim | None = None
    """Where it is new, what the claim asks for."""


class Purpose(Enum):
    """Why room is held. Only a nomination is written as one, because a node autoscaler adds nothing for such a pod."""

    NOMINATION = auto()
    """Pods were preempted there."""
    FOLLOWER = auto()
    """The pod does not exist yet, and its leader has been placed."""
    RESERVATION = auto()
    """It or its gang has waited long, and gets the room as it frees up. Meanwhile that room may be lent."""
    BINDING = auto()
    """The rest of its gang is bound, or is about to be. This alone is kept from every priority."""
    CLEARING = auto()
    """Other pods are being moved away from there."""
    REPLACEMENT = auto()
    """It replaces a pod that is moved, or stands for the one that will."""


class Hold(NamedTuple):
    node: str
    purpose: Purpose = Purpose.NOMINATION
    since: float = 0

    @property
    def is_for_moves(self) -> bool:
        return self.purpose is Purpose.CLEARING or self.purpose is Purpose.REPLACEMENT


Allocation = VolumeChoice | DeviceChoice
"""What a pod takes besides its requests. `Cluster.place` takes it, and `Cluster.unplace` frees it."""


class PodRecord(msgspec.Struct, eq=False, gc=False):
    """One pod. Only the Cluster changes its `node`, `row`, `allocations` and `hold`, so that counts stay true."""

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
    created: datetime | None = None
    scheduler_name: str = ""
    marks: Mapping[str, str] = NO_MARKS
    """Those of its annotations that bear on queues."""
    work: "Work | None" = None
    volume_claims: tuple[ClaimUse, ...] = ()
    disks: tuple[Volume, ...] = ()
    """Inline volumes that attach a disk."""
    allocates: bool = False
    """It asks for particular things, such as volumes, so no verdict on another pod of its shape holds for it."""
    started: float = NEVER
    terms: RunTerms = UNSTATED
    bound_at: float = NEVER
    """Stands in for `started` until the kubelet has set that, where the pod states a run time."""
    being_preempted: bool = False
    stays_with_its_node: bool = False
    is_shielded: bool = False
    """It is marked as one that may not be preempted."""
    node: str = ""
    """The node that it is bound to or assumed on, which the cluster may not know."""
    row: int = NOWHERE
    allocations: Sequence[Allocation] = ()
    """What it took with its node that the API server does not show yet."""
    hold: Hold | None = None
    """Its entry in the cluster's table of holds."""
    is_withheld: bool = False
    """It is placed, and its bind waits until enough of its gang is prepared."""
    gang: "Gang | None" = None
    is_expected: bool = False
    """It stands for a member of a gang that does not exist yet."""
    device_claims: tuple[DeviceClaimUse, ...] = ()
    objection: str = ""
    """What its own marks and volumes say against moving it."""

    @property
    def held_on(self) -> str:
        return self.hold.node if self.hold else ""

    @property
    def ends_at(self) -> float:
        return (self.started if self.started < NEVER else self.bound_at) + self.terms.seconds

    @property
    def recallable_at(self) -> float:
        """From when it may be evicted because its room was only lent to it."""
        if not self.terms.has_borrowed or self.terms.is_evictable is False:
            return NEVER
        return -NEVER if self.terms.is_evictable else self.ends_at

    @property
    def nominated_node(self) -> str:
        return self.hold.node if self.hold and self.hold.purpose is Purpose.NOMINATION else ""

    @property
    def has_volumes(self) -> bool:
        return bool(self.volume_claims or self.disks)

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
        meta.creation_timestamp,
        spec.scheduler_name,
        marks_in(meta.annotations) if meta.annotations else NO_MARKS,
    )
    record.terms = run_terms_of(pod)
    if controller or meta.annotations or traits.may_share:
        record.stays_with_its_node = pod.stays_with_its_node
    if record.marks or VOLCANO_PREEMPTABLE in meta.labels or KAI_PREEMPTIBILITY in meta.labels:
        record.is_shielded = shields(meta.labels, record.marks)
    if record.terms is not UNSTATED:  # Any mark against moving it gives it terms.
        record.objection = objection_to_moving(pod)
    else:
        for volume in spec.volumes:
            if volume.empty_dir or volume.host_path or volume.ephemeral:
                record.objection = objection_to_moving(pod)
                break
    if pod.status.start_time is not None:
        record.started = pod.status.start_time.timestamp()
    if terminating:
        target = find_condition(pod.status.conditions, "DisruptionTarget")
        record.being_preempted = target is not None and (target.status, target.reason) == (
            "True",
            "PreemptionByScheduler",
        )
    if spec.resource_claims or pod.status.extended_resource_claim_status:
        record.device_claims = _device_claims(pod)
    if traits.terms:
        record.crowds += tuple([each for term in traits.terms for each in census.join_carriers(term)])
    # Nearly every pod has volumes, if only for its token, and few of those bear on where it may run.
    volumes = spec.volumes and [
        each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral or each.is_disk
    ]
    if traits.ports or volumes:
        record.volume_claims = _claims(meta, volumes)
        record.disks = tuple([volume for volume in volumes if volume.is_disk])
        record.allocates = record.has_volumes
        marks = {mark for port in traits.ports for mark in port_marks(port)}
        marks.update(mark for volume in record.disks for mark in disk_marks(volume))
        marks.update(claim_mark(claim.key) for claim in record.volume_claims)
        record.crowds += tuple([census.join_marked(mark) for mark in marks])
    return record


def _device_claims(pod: Pod) -> tuple[DeviceClaimUse, ...]:
    made = {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}
    namespace, uses = pod.metadata.namespace, []
    for each in pod.spec.resource_claims:
        if each.resource_claim_name:
            uses.append(DeviceClaimUse(each.name, f"{namespace}/{each.resource_claim_name}"))
        elif (name := made.get(each.name)) != "":  # An empty name says that no claim was needed.
            template = f"{namespace}/{each.resource_claim_template_name}"
            uses.append(DeviceClaimUse(each.name, f"{namespace}/{name}" if name else "", template))
    # That of a pending pod is left from an attempt that failed.
    if pod.spec.node_name and (extended := pod.status.extended_resource_claim_status):
        uses.append(DeviceClaimUse(EXTENDED, f"{namespace}/{extended.resource_claim_name}"))
    return tuple(uses)


def _claims(meta: ObjectMeta, volumes: Iterable[Volume]) -> tuple[ClaimUse, ...]:
    uses = []
    for volume in volumes:
        if volume.persistent_volume_claim:
            uses.append(ClaimUse(f"{meta.namespace}/{volume.persistent_volume_claim.claim_name}", ephemeral=False))
        elif volume.ephemeral:
            uses.append(ClaimUse(f"{meta.namespace}/{meta.name}-{volume.name}", ephemeral=True))
    # A claim that is mounted twice stays twice: upstream then looks for two volumes, and binds one.
    return tuple(uses)


class Gang:
    """Pods that are placed together. It exists while it has a seat, and every seat agrees with its `spec`."""

    def __init__(self, key: GangKey) -> None:
        self.key = key
        self.spec: GangSpec | None = None
        """None until the object that describes it is known."""
        self.described: GangSpec | None = None
        """The same, before its members' pod sets are laid over it."""
        self.stated: GangSpec | None = None
        self.stage: Stage | None = None
        """Where a JobSet makes the members."""
        self.roles: Counter[Role] = Counter()
        self.leader: Pod | None = None
        self.follower: Pod | None = None
        """With `leader`, the latest of each as it was admitted, where the gang has a leader. They outlast the pods."""
        self.scheduler_name = ""
        self.seats: dict[PodRecord, Seat] = {}
        """The members that have not finished, and those that are expected."""
        self.succeeded: dict[str, Seat] = {}
        self.message = ""
        """Why its pending members wait."""
        self.stuck_since: float | None = None
        """Since when it has been in part without a way to finish."""
        self.refused_since: float | None = None
        """Since when its binds have been failing."""

    @property
    def placed(self) -> list[PodRecord]:
        return [pod for pod in self.seats if pod.node and not pod.is_terminating and not pod.being_preempted]

    @property
    def is_in_part(self) -> bool:
        """Some members have nodes, and too few to work."""
        placed = self.placed
        return bool(placed and self.quorum(placed).lack())

    def quorum(self, members: Iterable[PodRecord]) -> Quorum:
        """These members, with those that have succeeded."""
        return Quorum(self.spec or GangSpec(0), [*self.succeeded.values(), *map(self.seats.__getitem__, members)])

    def is_whole_with(self, members: Collection[PodRecord]) -> bool:
        """Whether these members can run on: the minimums are met, and no subgroup is in part."""
        quorum = self.quorum(members)
        return not quorum.lack() and all(count >= rule.size for (rule, _), count in quorum.by_subgroup.items())

    def in_full_subgroups(self, members: Collection[PodRecord]) -> set[PodRecord]:
        """The members, less those whose subgroup is in part."""
        quorum = self.quorum(members)
        subgroups = {pod: self.seats[pod].subgroup for pod in members}
        return {pod for pod, each in subgroups.items() if each is None or quorum.by_subgroup[each] >= each[0].size}

    def seal(self, count: int | None = None) -> str:
        """Of the oldest `count` members, or of them all. It is void once the minimums change."""
        living = [seat for pod, seat in self.seats.items() if not pod.is_expected and not pod.is_terminating]
        oldest = sorted((seat.created, seat.rank, seat.uid) for seat in (*living, *self.succeeded.values()))[:count]
        spec = self.spec or GangSpec(0)
        minimums = spec.minimum, sorted(spec.role_minimums.items()), [rule.at_least for rule in spec.subgroups]
        return f"{len(oldest)}/{blake2b(ascii((minimums, oldest)).encode(), digest_size=8).hexdigest()}"

    def was_never_whole(self) -> bool:
        """Whether that can be proved of a gang that is in part now, also after a restart.

        If every member that was there at each binding is still there, none was lost, so there never were more placed.
        A leader that was bound before its workers existed proves nothing: they may have come, run and gone.
        """
        seals = {self.seats[pod].seal for pod in self.placed}
        counts = {seal: as_integer(seal.partition("/")[0]) or 0 for seal in seals}
        if not all(self.seal(count) == seal for seal, count in counts.items()):
            return False
        return self.spec is not None and any(count >= self.spec.minimum for count in counts.values())


Holder = Gang | PodRecord
"""Whom a reservation is for."""


class WorkKey(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Terms(msgspec.Struct, frozen=True, gc=False):
    """On which a pod, or all its work, stands in its queue."""

    priority: int
    created: float
    is_protected: bool = False
    """It may not be evicted."""
    local_queue: str = ""
    admission: Admission | None = None
    has_workload: bool = False
    is_active: bool = True
    is_inherited: bool = False
    """It did not start on this scheduler's terms, so quota takes nothing from it."""


_NO_TERMS = Terms(0, NEVER)
_NO_FLAVORS: Assignment = {}
_NOTHING: Amounts = {}


class Charge(msgspec.Struct, frozen=True, gc=False):
    amounts: Amounts
    is_protected: bool


class Work:
    """What a queue admits and evicts as one. It exists while it has a pod, and only `Queues` changes it."""

    __slots__ = ("_stated", "admitted_at", "charges", "flavors", "kept", "key", "pods", "queue", "terms", "usage")

    def __init__(self, key: WorkKey, queue: "TreeMember[Work]") -> None:
        self.key, self.queue = key, queue
        self.pods: dict[PodRecord, str] = {}
        """With the name of each one's pod set."""
        self.charges: dict[PodRecord, Charge] = {}
        self.usage: Amounts = {}
        """The sum of the charges. It is replaced and never changed, since a lone pod shares its table with its like."""
        self.kept = _NOTHING
        """For the pods that it has lost. It counts, and is part of `usage`, while any pod is charged."""
        self.flavors = _NO_FLAVORS
        """With `admitted_at`, what this engine last admitted it with."""
        self.admitted_at: float | None = None
        self.terms = _NO_TERMS
        """Where its pods differ: the highest priority, the earliest time, and protected if any is."""
        self._stated: list[tuple[Terms, int]] | None = None
        """With how many pods state each. None while they all agree, as they nearly always do."""

    def __repr__(self) -> str:
        return str(self.key)

    @property
    def priority(self) -> int:
        return self.terms.priority

    @property
    def created(self) -> float:
        """NEVER for what has not been through an API server, so that it is the newest."""
        return self.terms.created

    @property
    def is_protected(self) -> bool:
        """Whether no queue may evict it."""
        return self.terms.is_protected or self.terms.is_inherited

    @property
    def admitted(self) -> float:
        """By this engine, else by its queue's own controller, else when its first pod started."""
        if self.admitted_at is not None:
            return self.admitted_at
        if self.terms.admission:
            return self.terms.admission.since
        started = min((pod.started for pod in self.charges), default=NEVER)
        return self.created if started == NEVER else started

    @property
    def is_leaving(self) -> bool:
        """All that it is charged is about to be freed."""
        return bool(self.charges) and all(pod.being_preempted or pod.is_terminating for pod in self.charges)

    def suppose(self, times: int) -> None:
        """With -1, take its charges out of the accounts. Before any pod is placed or removed, 1 must put them back."""
        if not self.terms.is_protected:
            self.queue.charge(self.usage, times)
            return
        for charge in self.charges.values():
            self.queue.charge(charge.amounts, times, is_protected=charge.is_protected)

    def add(self, pod: PodRecord, pod_set: str, terms: Terms) -> None:
        if not self.pods:
            self.terms = terms
        elif self._stated or terms != self.terms:
            self._count(terms, 1)
        self.pods[pod] = pod_set

    def remove(self, pod: PodRecord, terms: Terms) -> None:
        if self._stated:
            self._count(terms, -1)
        del self.pods[pod]

    def _count(self, terms: Terms, pods: int) -> None:
        stated = self._stated = self._stated or [(self.terms, len(self.pods))]
        for place, (each, count) in enumerate(stated):
            if each == terms:
                if count + pods:
                    stated[place] = each, count + pods
                    return
                del stated[place]
                break
        else:
            stated.append((terms, pods))
        if len(stated) == 1:
            self.terms, self._stated = stated[0][0], None
        else:
            self.terms = msgspec.structs.replace(
                max((each for each, _ in stated), key=lambda each: (each.has_workload, each.local_queue)),
                priority=max(each.priority for each, _ in stated),
                created=min(each.created for each, _ in stated),
                is_protected=any(each.is_protected for each, _ in stated),
                is_inherited=any(each.is_inherited for each, _ in stated),
            )
