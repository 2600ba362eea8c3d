"""The registry of the kinds of workload. Each has a file here, and `contract.py` says what it must answer."""

from typing import Any, cast

from moorage.api.kinds import ADMISSION_KINDS, SCHEDULING_KINDS, group_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Podless, WorkloadKind
from moorage.workloads.kinds.cron_job import CronJobKind
from moorage.workloads.kinds.daemon_set import DaemonSetKind
from moorage.workloads.kinds.deployment import DeploymentKind
from moorage.workloads.kinds.job import JobKind
from moorage.workloads.kinds.leader_worker_set import LeaderWorkerSetKind
from moorage.workloads.kinds.pod import PodKind
from moorage.workloads.kinds.replica_set import ReplicaSetKind, ReplicationControllerKind
from moorage.workloads.kinds.stateful_set import StatefulSetKind
from moorage.workloads.kinds.volcano_job import VolcanoJobKind

KINDS: dict[tuple[str, str], WorkloadKind[Any]] = {
    kind.key: kind
    # They reconcile in this order, so a kind that adopts other workloads comes before them.
    for kind in (
        DeploymentKind(),
        ReplicaSetKind(),
        ReplicationControllerKind(),
        StatefulSetKind(),
        DaemonSetKind(),
        JobKind(),
        CronJobKind(),
        LeaderWorkerSetKind(),
        VolcanoJobKind(),
        PodKind(),
    )
}
_NAMING = [kind for kind in KINDS.values() if kind.name_label]
_OTHER_TYPES = {(group_of(each.api_version), each.kind): each for each in SCHEDULING_KINDS + ADMISSION_KINDS}


NO_WORKLOAD = Podless()
"""Answers for every kind that is not registered."""


def kind_for(key: tuple[str, str]) -> WorkloadKind[Any]:
    """By group and kind, as a `Ref` begins."""
    return KINDS.get(key, NO_WORKLOAD)


def kind_of(source: Object | type[Object]) -> WorkloadKind[Any]:
    kind = kind_for((group_of(source.api_version), source.kind))
    return kind if kind.model in (source, type(source)) else NO_WORKLOAD


def controller_of(pod: Pod, inventory: Inventory) -> Object | None:
    """The workload that would make the pod again, if that is in the input."""
    meta = pod.metadata
    for kind in _NAMING:
        if (name := meta.labels.get(kind.name_label)) and (found := inventory.find(kind.model, meta.namespace, name)):
            return cast(Object, found)
    owner = inventory.owner_of(pod)
    return owner if owner and type(owner) is not Pod and kind_of(owner).templates(owner) else None


def controller_named(name: str) -> WorkloadKind[Any]:
    """Where only the kind's name is known. Kubernetes' own goes first, and a pod is no controller."""
    return next((each for each in KINDS.values() if each.model.kind == name != Pod.kind), NO_WORKLOAD)


def pod_makers() -> tuple[type[Object], ...]:
    """The types whose pods are planned, Pod included."""
    return tuple(each.model for each in KINDS.values() if not each.runs)


def known_types() -> tuple[type[Object], ...]:
    """All that a plan reads. Live, the cluster has already applied those that the engine does not read."""
    return tuple(dict.fromkeys((*SCHEDULING_KINDS, *pod_makers(), *ADMISSION_KINDS)))


def find_type(api_version: str, kind: str) -> type[Object] | None:
    """One of `known_types`. Several groups use the same kind names, so the group always counts."""
    key = group_of(api_version), kind
    return found.model if (found := KINDS.get(key)) and not found.runs else _OTHER_TYPES.get(key)
