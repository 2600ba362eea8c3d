"""Namespaces, and the objects that govern the pods in them."""

from typing import Literal

from moorage.api.meta import Int32, Labels, Model, Object
from moorage.api.node import Toleration
from moorage.api.pod import PreemptionPolicy
from moorage.api.quantity import NO_BOUNDS, NO_RESOURCES, Bounds, ResourceList
from moorage.api.selectors import LabelSelector

NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Namespace(Object, frozen=True):
    api_version, kind, plural, namespaced = "v1", "Namespace", "namespaces", False


class PriorityClass(Object, frozen=True):
    api_version, kind, plural, namespaced = "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", False

    value: Int32 = 0
    global_default: bool = False
    preemption_policy: PreemptionPolicy = "PreemptLowerPriority"


class Overhead(Model, frozen=True):
    pod_fixed: ResourceList = NO_RESOURCES


class RuntimeScheduling(Model, frozen=True):
    node_selector: Labels = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    api_version, kind, plural, namespaced = "node.k8s.io/v1", "RuntimeClass", "runtimeclasses", False

    overhead: Overhead = Overhead()
    scheduling: RuntimeScheduling = RuntimeScheduling()


class LimitRangeItem(Model, frozen=True):
    type: str
    min: Bounds = NO_BOUNDS
    max: Bounds = NO_BOUNDS
    default: Bounds = NO_BOUNDS
    default_request: Bounds = NO_BOUNDS
    max_limit_request_ratio: Bounds = NO_BOUNDS


class LimitRangeSpec(Model, frozen=True):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRange(Object, frozen=True):
    api_version, kind, plural = "v1", "LimitRange", "limitranges"

    spec: LimitRangeSpec = LimitRangeSpec()


class ScopeRequirement(Model, frozen=True):
    scope_name: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class ScopeSelector(Model, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class ResourceQuotaSpec(Model, frozen=True):
    hard: ResourceList = NO_RESOURCES
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class ResourceQuotaStatus(Model, frozen=True):
    used: ResourceList = NO_RESOURCES


class ResourceQuota(Object, frozen=True):
    api_version, kind, plural = "v1", "ResourceQuota", "resourcequotas"

    spec: ResourceQuotaSpec = ResourceQuotaSpec()
    status: ResourceQuotaStatus | None = None


class BudgetSpec(Model, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Model, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}
    current_healthy: int = 0
    desired_healthy: int = 0


class PodDisruptionBudget(Object, frozen=True):
    api_version, kind, plural = "policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"

    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus | None = None
