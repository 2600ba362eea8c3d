"""What each kind of owner is to a queue. Only its name is known where the owner itself is out of reach."""

from collections.abc import Mapping

from moorage.api.controllers import Job, ReplicaSet, StatefulSet
from moorage.api.gangs import kubeflow, volcano
from moorage.api.meta import Object
from moorage.api.spark import SparkApplication

OF_LONE_PODS = frozenset({"Pod", "ReplicaSet", "Deployment", "DaemonSet", "ReplicationController", "Node", "Rollout"})
OF_GROUPS = "LeaderWorkerSet"
"""Each of its gangs is a work, whatever stands between it and the pods."""
OF_MANY_WORKS = frozenset({"CronJob", "RayCronJob", "ScaledJob", "ScheduledSparkApplication", OF_GROUPS})
NEVER_A_WORK = OF_LONE_PODS | OF_MANY_WORKS | {"PodGroup", "Workload"}
READ_FROM_PODS = frozenset({"Pod", "PodGroup"})
"""The kinds of work for which Kueue has no template, but the pods as they were admitted."""
OF_RAY = frozenset({"RayCluster", "RayJob", "RayService"})
MADE_A_GANG: dict[str, type[Object]] = {Job.kind: Job, StatefulSet.kind: StatefulSet}
"""Their pods are no gang unless a queue starts them together."""


def implied_owner(kind: str, name: str, labels: Mapping[str, str]) -> tuple[str, str] | None:
    """The kind and name of what controls a pod's controller, if the pod's labels tell."""
    suffix = labels.get("pod-template-hash") if kind == ReplicaSet.kind else None
    return ("Deployment", name.removesuffix(f"-{suffix}")) if suffix else None


def matters_without_marks(source: Object) -> bool:
    """For its age and size, or for the way to its own controller. A cluster has very many ReplicaSets."""
    return isinstance(source, Job) or (source.metadata.controller is not None and not isinstance(source, ReplicaSet))


def volcano_queue_of(source: Object) -> str:
    """Where a field of its spec names one."""
    if isinstance(source, volcano.PodGroup):
        return source.spec.queue or "default"
    if isinstance(source, kubeflow.TrainingJob):
        return source.spec.run_policy.scheduling_policy.queue
    return source.spec.batch_scheduler_options.queue if isinstance(source, SparkApplication) else ""
