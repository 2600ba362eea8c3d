"""A workload as a count of replicas: how many it asks for, and what each of them consists of."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.api import gangs
from moorage.api.controllers import DaemonSet, Deployment, Job, ReplicaSet, ReplicationController, StatefulSet
from moorage.api.gangs import lws, volcano
from moorage.api.gangs.model import GangSpec
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod, PodTemplate
from moorage.api.selectors import Selector, compile_selector
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.expanders import EXPANDERS
from moorage.workloads.inventory import Inventory
from moorage.workloads.volumes import ephemeral_claims

_REPLICATED = (Deployment, ReplicaSet, ReplicationController, StatefulSet, lws.LeaderWorkerSet)
_ENDLESS = 2**31 - 1
POD_MAKERS: tuple[type[Object], ...] = (*EXPANDERS, Pod)


class Replica(NamedTuple):
    pods: list[Pod]
    claims: list[PersistentVolumeClaim]


def joined(replicas: Sequence[Replica], claims: Sequence[PersistentVolumeClaim] = ()) -> Replica:
    """As one replica, which also brings these claims."""
    if len(replicas) == 1 and not claims:
        return replicas[0]
    own = (claim for each in replicas for claim in each.claims)
    return Replica([pod for each in replicas for pod in each.pods], [*claims, *own])


def count_field(workload: Object) -> str | None:
    """The field of its spec that counts its replicas. Without one, the whole workload is a single replica."""
    return "replicas" if isinstance(workload, _REPLICATED) else "parallelism" if isinstance(workload, Job) else None


def replica_count(workload: Object) -> int:
    if isinstance(workload, Job):
        spec = workload.spec
        return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    return workload.spec.replicas if isinstance(workload, _REPLICATED) else 1


def with_count(workload: Any, count: int) -> Object:
    field = count_field(workload)
    scaled: Object = replace(workload, spec=replace(workload.spec, **{field: count})) if field else workload
    return scaled


def templates_of(workload: Object) -> list[PodTemplate]:
    if isinstance(workload, lws.LeaderWorkerSet):
        return [workload.template_of(0), workload.template_of(1)]
    if isinstance(workload, volcano.VolcanoJob):
        return [task.template for task in workload.spec.tasks]
    if isinstance(workload, Pod):
        return [PodTemplate(workload.metadata, workload.spec)]
    if isinstance(workload, Deployment | ReplicaSet | ReplicationController | StatefulSet | Job | DaemonSet):
        return [workload.spec.template]
    return []


def selector_of(workload: Object) -> Selector | None:
    """Selects its pods; None for a bare pod."""
    name = workload.metadata.name
    match workload:
        case lws.LeaderWorkerSet():
            return Selector.of_labels({lws.NAME: name})
        case volcano.VolcanoJob():
            return Selector.of_labels({volcano.JOB_NAME: name})
        case Job() if workload.spec.selector is None:
            return Selector.of_labels({"job-name": name})
        case ReplicationController():
            return Selector.of_labels(workload.spec.selector or workload.spec.template.metadata.labels)
        case Deployment() | ReplicaSet() | StatefulSet() | DaemonSet() | Job():
            return compile_selector(workload.spec.selector)
    return None


def is_own(pod: Pod, workload: Object, inventory: Inventory) -> bool:
    """For a pod that its selector matches. A label that only its controller sets is proof enough."""
    return isinstance(workload, lws.LeaderWorkerSet | volcano.VolcanoJob) or inventory.is_owned_by(pod, workload)


class Replicas:
    """The replicas that a workload would have in a cluster that runs none, made as they are asked for.

    Raises FieldError for a workload that the API server would refuse.
    """

    def __init__(self, workload: Object, groups: Sequence[Object] = (), nodes: Sequence[Node] = ()) -> None:
        """`groups` are the PodGroups that its pods may name. Only a DaemonSet needs `nodes`."""
        self.workload = workload
        self.owners: list[Object] = (
            [workload] if isinstance(workload, ReplicaSet | ReplicationController | StatefulSet) else []
        )
        """What default spreading reads, such as a Deployment's ReplicaSet. Complete once a replica has been made."""
        self._groups = list(groups)
        self._made: list[Replica] = []
        endless = _endless(workload)
        objects = (
            [workload]
            if isinstance(workload, Pod)
            else EXPANDERS[type(workload)](endless, Inventory([endless, *nodes])).objects
        )
        self._source = self._grouped(iter(objects))

    def __iter__(self) -> Iterator[Replica]:
        number = 0
        while True:
            if number == len(self._made):
                if (replica := next(self._source, None)) is None:
                    return
                self._made.append(replica)
            yield self._made[number]
            number += 1

    @cached_property
    def gang(self) -> GangSpec | None:
        """Of the gang that its pods belong to, if they do."""
        first = next(iter(self), None)
        member = gangs.member_of(first.pods[0]) if first and first.pods else None
        if member is None:
            return None
        owners = (
            each
            for each in (self.workload, *self._groups)
            if (type(each), each.metadata.name) == (member.gang.kind, member.gang.owner)
        )
        missing = GangSpec(0, problem=f"its {member.gang.kind.kind} {member.gang.owner} was not found")
        return gangs.describe(next(owners, None), member.stated) or member.stated or missing

    @property
    def is_one_gang(self) -> bool:
        """Whether its replicas are all members of the same gang, and so cannot be parted."""
        return (
            self.gang is not None
            and count_field(self.workload) is not None
            and not isinstance(self.workload, lws.LeaderWorkerSet)
        )

    def _grouped(self, objects: Iterator[Object]) -> Iterator[Replica]:
        workload = self.workload
        if isinstance(workload, lws.LeaderWorkerSet):
            size = workload.spec.leader_worker_template.size
        else:
            size = 1 if count_field(workload) else _ENDLESS
        replica = Replica([], [])
        for each in objects:
            if isinstance(each, Pod):
                replica.pods.append(each)
                replica.claims.extend(ephemeral_claims(each))
            elif isinstance(each, PersistentVolumeClaim):
                replica.claims.append(each)
            else:
                (self._groups if isinstance(each, volcano.PodGroup) else self.owners).append(each)
            if len(replica.pods) == size:
                yield replica
                replica = Replica([], [])
        if replica.pods:
            yield replica


def _endless(workload: Any) -> Object:
    """The workload as new, asking for as many replicas as anyone could want."""
    fresh: Object = replace(workload, metadata=replace(workload.metadata, uid="", deletion_timestamp=None))
    if isinstance(fresh, Job):
        completions = None if fresh.spec.completions is None and fresh.spec.completion_mode != "Indexed" else _ENDLESS
        return Job(fresh.metadata, replace(fresh.spec, parallelism=_ENDLESS, completions=completions))
    return replace(fresh, spec=replace(workload.spec, replicas=_ENDLESS)) if isinstance(fresh, _REPLICATED) else fresh
