"""The workloads that make pods, and the Services that select them."""

from typing import Literal

import msgspec

from moorage.api.meta import Condition, Count, Labels, Model, Object, ObjectMeta, OwnerReference, Timestamp
from moorage.api.pod import PodTemplate, Positive
from moorage.api.selectors import LabelSelector, Selector, compile_selector
from moorage.api.storage import ClaimTemplate

TEMPLATE_HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"


class ReplicatedSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()
    selector: LabelSelector | None = None
    replicas: Count = 1


class DeploymentPace(Model, frozen=True):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class DeploymentStrategy(Model, frozen=True):
    type: Literal["", "RollingUpdate", "Recreate"] = "RollingUpdate"
    rolling_update: DeploymentPace = DeploymentPace()


class DeploymentSpec(ReplicatedSpec, frozen=True):
    paused: bool = False
    strategy: DeploymentStrategy = DeploymentStrategy()


class Deployment(Object, frozen=True):
    api_version, kind, plural = "apps/v1", "Deployment", "deployments"

    spec: DeploymentSpec = DeploymentSpec()


class ReplicaSet(Object, frozen=True):
    api_version, kind, plural = "apps/v1", "ReplicaSet", "replicasets"

    spec: ReplicatedSpec = ReplicatedSpec()


class ReplicationControllerSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()
    selector: Labels = {}
    replicas: Count = 1


class ReplicationController(Object, frozen=True):
    api_version, kind, plural = "v1", "ReplicationController", "replicationcontrollers"

    spec: ReplicationControllerSpec = ReplicationControllerSpec()


class Ordinals(Model, frozen=True):
    start: Count = 0


class StatefulSetPace(Model, frozen=True):
    partition: Count = 0
    max_unavailable: int | str | None = None


class StatefulSetStrategy(Model, frozen=True):
    type: Literal["", "RollingUpdate", "OnDelete"] = "RollingUpdate"
    rolling_update: StatefulSetPace = StatefulSetPace()


class StatefulSetSpec(ReplicatedSpec, frozen=True):
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[ClaimTemplate, ...] = ()
    update_strategy: StatefulSetStrategy = StatefulSetStrategy()


class StatefulSet(Object, frozen=True):
    api_version, kind, plural = "apps/v1", "StatefulSet", "statefulsets"

    spec: StatefulSetSpec = StatefulSetSpec()


class DaemonSetPace(Model, frozen=True):
    max_surge: int | str = 0
    max_unavailable: int | str = 1


class DaemonSetStrategy(Model, frozen=True):
    type: Literal["", "RollingUpdate", "OnDelete"] = "RollingUpdate"
    rolling_update: DaemonSetPace = DaemonSetPace()


class DaemonSetSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()
    selector: LabelSelector | None = None
    update_strategy: DaemonSetStrategy = DaemonSetStrategy()


class DaemonSet(Object, frozen=True):
    api_version, kind, plural = "apps/v1", "DaemonSet", "daemonsets"

    spec: DaemonSetSpec = DaemonSetSpec()


class ExitCodes(Model, frozen=True):
    operator: Literal["In", "NotIn"]
    values: tuple[int, ...] = ()


class FailureRule(Model, frozen=True):
    action: Literal["FailJob", "FailIndex", "Ignore", "Count"]
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: tuple[Condition, ...] = ()


class FailurePolicy(Model, frozen=True):
    rules: tuple[FailureRule, ...] = ()


class JobSpec(Model, frozen=True):
    template: PodTemplate = PodTemplate()
    selector: LabelSelector | None = None
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    suspend: bool = False
    pod_replacement_policy: Literal["TerminatingOrFailed", "Failed"] = "TerminatingOrFailed"
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    max_failed_indexes: Count | None = None
    pod_failure_policy: FailurePolicy | None = None
    active_deadline_seconds: int | None = None


class JobStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: Count = 0
    failed: Count = 0
    completed_indexes: str = ""
    failed_indexes: str = ""
    start_time: Timestamp | None = None


class Job(Object, frozen=True):
    api_version, kind, plural = "batch/v1", "Job", "jobs"

    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()


class JobTemplate(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSpec = JobSpec()


class CronJobSpec(Model, frozen=True):
    job_template: JobTemplate = JobTemplate()
    schedule: str = ""
    suspend: bool = False
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"


class CronJob(Object, frozen=True):
    api_version, kind, plural = "batch/v1", "CronJob", "cronjobs"

    spec: CronJobSpec = CronJobSpec()


class CanaryScale(Model, frozen=True):
    replicas: Count | None = None
    weight: Count | None = None
    match_traffic_weight: bool = False


class CanaryPause(Model, frozen=True):
    duration: int | str | None = None


class ExperimentTemplate(Model, frozen=True):
    spec_ref: str = ""
    replicas: Count = 1


class Experiment(Model, frozen=True):
    templates: tuple[ExperimentTemplate, ...] = ()


class CanaryStep(Model, frozen=True):
    set_weight: Count | None = None
    set_canary_scale: CanaryScale | None = None
    pause: CanaryPause | None = None
    experiment: Experiment | None = None


class TrafficRouting(Model, frozen=True):
    max_traffic_weight: Positive = 100


class Canary(DeploymentPace, frozen=True):
    steps: tuple[CanaryStep, ...] = ()
    traffic_routing: TrafficRouting | None = None
    dynamic_stable_scale: bool = False
    min_pods_per_replica_set: Count = 0


class BlueGreen(Model, frozen=True):
    preview_replica_count: Count | None = None
    auto_promotion_enabled: bool = True


class RolloutStrategy(Model, frozen=True):
    canary: Canary | None = None
    blue_green: BlueGreen | None = None


class WorkloadReference(Model, frozen=True):
    name: str
    kind: str = "Deployment"
    api_version: str = ""
    scale_down: Literal["", "never", "onsuccess", "progressively"] = "never"


class RolloutSpec(ReplicatedSpec, frozen=True):
    paused: bool = False
    strategy: RolloutStrategy = RolloutStrategy()
    workload_ref: WorkloadReference | None = None


class RolloutStatus(Model, frozen=True):
    abort: bool = False
    current_pod_hash: str = ""
    current_step_index: Count = 0
    stable_hash: str = msgspec.field(default="", name="stableRS")


class Rollout(Object, frozen=True):
    api_version, kind, plural = "argoproj.io/v1alpha1", "Rollout", "rollouts"

    spec: RolloutSpec = RolloutSpec()
    status: RolloutStatus = RolloutStatus()


class ServiceSpec(Model, frozen=True):
    selector: Labels = {}


class Service(Object, frozen=True):
    api_version, kind, plural = "v1", "Service", "services"

    spec: ServiceSpec = ServiceSpec()


Selecting = Service | ReplicationController | ReplicaSet | StatefulSet
"""The kinds whose pods kube-scheduler spreads by default."""


def spread_selector(source: Selecting) -> Selector:
    selector = source.spec.selector
    return Selector.of_labels(selector) if isinstance(selector, dict) else compile_selector(selector)


def implied_owner(dependent: Object) -> OwnerReference | None:
    """For a ReplicaSet's pod, the workload that the ReplicaSet is named after. Its name is empty if there is none."""
    reference = dependent.metadata.controller
    if reference is None or reference.kind != ReplicaSet.kind:
        return None
    labels = dependent.metadata.labels
    kind, label = (Rollout, ROLLOUT_HASH) if ROLLOUT_HASH in labels else (Deployment, TEMPLATE_HASH)
    name = reference.name.removesuffix(f"-{labels.get(label)}")
    return OwnerReference(kind.api_version, kind.kind, "" if name == reference.name else name)
