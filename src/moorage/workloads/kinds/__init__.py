"""The registry of the kinds of workload. Each has a file here, and `contract.py` says what it must answer."""

from typing import Any, cast

from moorage.api.autoscalers import AUTOSCALERS
from moorage.api.compute_domains import COMPUTE_DOMAINS
from moorage.api.kinds import ADMISSION_KINDS, SCHEDULING_KINDS, group_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.queues import CONFIGURATIONS
from moorage.api.taught import Taught
from moorage.api.trainer import RUNTIMES
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Podless, WorkloadKind
from moorage.workloads.kinds.cron_job import CronJobKind
from moorage.workloads.kinds.daemon_set import DaemonSetKind
from moorage.workloads.kinds.deployment import DeploymentKind
from moorage.workloads.kinds.job import JobKind
from moorage.workloads.kinds.job_set import JobSetKind
from moorage.workloads.kinds.leader_worker_set import LeaderWorkerSetKind
from moorage.workloads.kinds.mpi_job import MPIJobKind
from moorage.workloads.kinds.pod import PodKind
from moorage.workloads.kinds.ray.cluster import RayClusterKind
from moorage.workloads.kinds.ray.job import RayCronJobKind, RayJobKind
from moorage.workloads.kinds.ray.service import RayServiceKind
from moorage.workloads.kinds.replica_set import ReplicaSetKind, ReplicationControllerKind
from moorage.workloads.kinds.rollout import RolloutKind
from moorage.workloads.kinds.scaled_job import ScaledJobKind
from moorage.workloads.kinds.spark.application import ScheduledSparkApplicationKind, SparkApplicationKind
from moorage.workloads.kinds.stateful_set import StatefulSetKind
from moorage.workloads.kinds.taught import TaughtKind
from moorage.workloads.kinds.train_job import TrainJobKind
from moorage.workloads.kinds.training_job import JAXJobKind, PaddleJobKind, PyTorchJobKind, TFJobKind, XGBoostJobKind
from moorage.workloads.kinds.volcano_job import VolcanoJobKind

KINDS: dict[tuple[str, str], WorkloadKind[Any]] = {
    kind.key: kind
    # They reconcile in this order, so a kind that adopts other workloads comes before them.
    for kind in (
        DeploymentKind(),
        RolloutKind(),
        ReplicaSetKind(),
        ReplicationControllerKind(),
        StatefulSetKind(),
        DaemonSetKind(),
        JobSetKind(),
        TrainJobKind(),
        JobKind(),
        CronJobKind(),
        ScaledJobKind(),
        LeaderWorkerSetKind(),
        VolcanoJobKind(),
        PyTorchJobKind(),
        TFJobKind(),
        XGBoostJobKind(),
        JAXJobKind(),
        PaddleJobKind(),
        MPIJobKind(),
        RayCronJobKind(),
        RayJobKind(),
        RayServiceKind(),
        RayClusterKind(),
        ScheduledSparkApplicationKind(),
        SparkApplicationKind(),
        PodKind(),
    )
}
_NAMING = [kind for kind in KINDS.values() if kind.name_label]
_OTHER_TYPES = {
    (group_of(each.api_version), each.kind): each
    for each in (*SCHEDULING_KINDS, *ADMISSION_KINDS, *AUTOSCALERS, *RUNTIMES, *CONFIGURATIONS, *COMPUTE_DOMAINS)
}


NO_WORKLOAD = Podless()
"""Answers for every kind that is not registered."""


def kind_for(key: tuple[str, str]) -> WorkloadKind[Any]:
    """As the fleet treats it. By group and kind, as a `Ref` begins."""
    kind = KINDS.get(key, NO_WORKLOAD)
    return kind if kind.is_known_to_fleet else NO_WORKLOAD


def kind_of(source: Object | type[Object]) -> WorkloadKind[Any]:
    kind = KINDS.get((group_of(source.api_version), source.kind), NO_WORKLOAD)
    model = source if isinstance(source, type) else type(source)
    return kind if kind.model is model else TaughtKind(model) if issubclass(model, Taught) else NO_WORKLOAD


def kinds_in(inventory: Inventory) -> list[WorkloadKind[Any]]:
    """Those of which it has an object, in the order in which they reconcile."""
    types = inventory.types
    taught = (TaughtKind(each) for each in types if issubclass(each, Taught))
    return [*taught, *(kind for kind in KINDS.values() if kind.model in types)]


def controller_of(pod: Pod, inventory: Inventory) -> Object | None:
    """The workload that would make the pod again, if that is in the input."""
    meta = pod.metadata
    for kind in _NAMING:
        found = (name := meta.labels.get(kind.name_label)) and inventory.find(kind.model, meta.namespace, name)
        if found and kind.owns(found, pod, inventory):
            return cast(Object, found)
    owner = inventory.owner_of(pod)
    return owner if owner and type(owner) is not Pod and kind_of(owner).templates(owner) else None


def controller_named(name: str) -> WorkloadKind[Any]:
    """Where only the kind's name is known. Kubernetes' own goes first, and a pod is no controller."""
    return next((each for each in KINDS.values() if each.model.kind == name != Pod.kind), NO_WORKLOAD)


def pod_makers() -> tuple[type[Object], ...]:
    """The types that have pods of their own, Pod included."""
    return tuple(each.model for each in KINDS.values() if not isinstance(each, Podless))


def known_types() -> tuple[type[Object], ...]:
    """All that a plan reads. Live, the cluster has already applied those that the engine does not read."""
    return tuple(dict.fromkeys((*room_types(), *(each.model for each in KINDS.values()), *AUTOSCALERS)))


def room_types() -> tuple[type[Object], ...]:
    """Those from which the fleet works out a member's room. It copies the others without planning their pods."""
    counted = (each for each in pod_makers() if kind_of(each).is_known_to_fleet)
    return tuple(dict.fromkeys((*SCHEDULING_KINDS, *counted, *ADMISSION_KINDS, *RUNTIMES)))


def find_type(api_version: str, kind: str) -> type[Object] | None:
    """One of `known_types`. Several groups use the same kind names, so the group always counts."""
    key = group_of(api_version), kind
    return found.model if (found := KINDS.get(key)) else _OTHER_TYPES.get(key)
