"""The objects that set another workload's count, or start Jobs, as the load demands."""

from moorage.api.controllers import JobSpec
from moorage.api.documents import Ref
from moorage.api.kinds import group_of
from moorage.api.meta import Count, Model, Object
from moorage.api.pod import Positive

KEDA_PAUSED, KEDA_PAUSED_AT = "autoscaling.keda.sh/paused", "autoscaling.keda.sh/paused-replicas"


class ScaleTarget(Model, frozen=True):
    kind: str
    name: str
    api_version: str = ""

    def is_of_kind(self, group: str, kind: str) -> bool:
        return self.kind == kind and group_of(self.api_version) in ("", group)


class AutoscalerSpec(Model, frozen=True):
    scale_target_ref: ScaleTarget
    max_replicas: Positive
    min_replicas: Count = 1

    def __post_init__(self) -> None:
        if self.max_replicas < self.min_replicas:
            raise ValueError("maxReplicas is less than minReplicas")

    def within_limits(self, replicas: int) -> int:
        """At least one, so that there is something to divide."""
        return max(1, self.min_replicas, min(self.max_replicas, replicas))

    def scales(self, ref: Ref) -> bool:
        return self.scale_target_ref.name == ref.name and self.scale_target_ref.is_of_kind(ref.group, ref.kind)


class HorizontalPodAutoscaler(Object, frozen=True):
    api_version, kind, plural = "autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"
    also_served = ("autoscaling/v1",)

    spec: AutoscalerSpec | None = None


class KedaTarget(Model, frozen=True):
    name: str = ""
    kind: str = "Deployment"
    api_version: str = ""


class ScaledObjectSpec(Model, frozen=True):
    scale_target_ref: KedaTarget = KedaTarget()
    idle_replica_count: Count | None = None
    min_replica_count: Count = 0
    max_replica_count: Count = 100


class ScaledObject(Object, frozen=True):
    api_version, kind, plural = "keda.sh/v1alpha1", "ScaledObject", "scaledobjects"

    spec: ScaledObjectSpec = ScaledObjectSpec()


class ScaledJobRollout(Model, frozen=True):
    strategy: str = "default"


class ScaledJobSpec(Model, frozen=True):
    job_target_ref: JobSpec = JobSpec()
    min_replica_count: Count = 0
    max_replica_count: Count = 100
    rollout: ScaledJobRollout = ScaledJobRollout()


class ScaledJob(Object, frozen=True):
    api_version, kind, plural = "keda.sh/v1alpha1", "ScaledJob", "scaledjobs"

    spec: ScaledJobSpec = ScaledJobSpec()


AUTOSCALERS: tuple[type[Object], ...] = (HorizontalPodAutoscaler, ScaledObject)
