"""Kueue's objects, in v1beta2 and v1beta1, and what they say in Moorage's model."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from moorage.api.meta import Count, Int32, Labels, Model, Object, ObjectMeta, Timestamp
from moorage.api.node import Taint, Toleration
from moorage.api.quantity import NO_RESOURCES, Quantity, ResourceList, scheduling_units
from moorage.api.queues.model import (
    Account,
    Admission,
    Amounts,
    Entrance,
    Flavor,
    QueueKey,
    QueueSpec,
    Quota,
    ResourceGroup,
    Stop,
    account_of,
)
from moorage.api.selectors import NOTHING, LabelSelector, compile_selector

_VERSION, _OLDER = "kueue.x-k8s.io/v1beta2", ("kueue.x-k8s.io/v1beta1",)
Name = Annotated[str, msgspec.Meta(min_length=1)]
StopPolicy = Literal["None", "Hold", "HoldAndDrain"]
Strategy = Literal["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
_FEWEST_PODS = "kueue.x-k8s.io/job-min-parallelism"
_STOPS = {"None": Stop.OPEN, "Hold": Stop.HOLD, "HoldAndDrain": Stop.DRAIN}
_BOTH_STRATEGIES: tuple[Strategy, ...] = ("LessThanOrEqualToFinalShare", "LessThanInitialShare")


class ResourceFlavorSpec(Model, frozen=True):
    node_labels: Labels = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True):
    api_version, kind, plural, namespaced, also_served = _VERSION, "ResourceFlavor", "resourceflavors", False, _OLDER

    spec: ResourceFlavorSpec = ResourceFlavorSpec()


class QuotaOfResource(Model, frozen=True):
    name: Name
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class QuotasOfFlavor(Model, frozen=True):
    name: Name
    resources: tuple[QuotaOfResource, ...] = ()


class QuotaGroup(Model, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[QuotasOfFlavor, ...] = ()


class FairWeight(Model, frozen=True):
    weight: Quantity | None = None


class BorrowWithinCohort(Model, frozen=True):
    policy: Literal["Never", "LowerPriority"] = "Never"
    max_priority_threshold: Int32 | None = None


class Preemption(Model, frozen=True):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"
    borrow_within_cohort: BorrowWithinCohort = BorrowWithinCohort()


class FlavorFungibility(Model, frozen=True):
    """`Borrow` and `Preempt` are v1beta1's words for `MayStopSearch`."""

    when_can_borrow: Literal["MayStopSearch", "TryNextFlavor", "Borrow"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "TryNextFlavor", "Preempt"] = "TryNextFlavor"
    preference: Literal["BorrowingOverPreemption", "PreemptionOverBorrowing"] | None = None


class CheckRule(Model, frozen=True):
    name: str = ""
    on_flavors: tuple[str, ...] = ()


class ChecksStrategy(Model, frozen=True):
    admission_checks: tuple[CheckRule, ...] = ()


class AdmissionScope(Model, frozen=True):
    admission_mode: str = ""


class ClusterQueueSpec(Model, frozen=True):
    cohort_name: str = ""
    cohort: str = ""
    namespace_selector: LabelSelector | None = None
    resource_groups: tuple[QuotaGroup, ...] = ()
    fair_sharing: FairWeight = FairWeight()
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    preemption: Preemption = Preemption()
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    stop_policy: StopPolicy = "None"
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: ChecksStrategy = ChecksStrategy()
    admission_scope: AdmissionScope = AdmissionScope()


IN_USE = "kueue.x-k8s.io/resource-in-use"
"""Kueue puts this finalizer on every ClusterQueue. It stays while Kueue restarts, as the quota stays Kueue's."""


class FinalizedMeta(ObjectMeta, frozen=True):
    finalizers: tuple[str, ...] = ()


class ClusterQueue(Object, frozen=True):
    api_version, kind, plural, namespaced, also_served = _VERSION, "ClusterQueue", "clusterqueues", False, _OLDER

    metadata: FinalizedMeta = FinalizedMeta()
    spec: ClusterQueueSpec = ClusterQueueSpec()


class CohortSpec(Model, frozen=True):
    parent_name: str = ""
    resource_groups: tuple[QuotaGroup, ...] = ()
    fair_sharing: FairWeight = FairWeight()


class Cohort(Object, frozen=True):
    api_version, kind, plural, namespaced, also_served = _VERSION, "Cohort", "cohorts", False, _OLDER

    spec: CohortSpec = CohortSpec()


class LocalQueueSpec(Model, frozen=True):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"


class LocalQueue(Object, frozen=True):
    api_version, kind, plural, also_served = _VERSION, "LocalQueue", "localqueues", _OLDER

    spec: LocalQueueSpec = LocalQueueSpec()


class WorkloadPriorityClass(Object, frozen=True):
    api_version, kind, plural = _VERSION, "WorkloadPriorityClass", "workloadpriorityclasses"
    namespaced, also_served = False, _OLDER

    value: Int32 = 0


class Steering(Model, frozen=True):
    """The parts of a pod's spec to which Kueue adds a flavor's."""

    node_selector: Labels = {}
    tolerations: tuple[Toleration, ...] = ()


class SubmittedTemplate(Model, frozen=True):
    spec: Steering = Steering()


class WorkloadPodSet(Model, frozen=True):
    name: str = "main"
    count: Count = 1
    template: SubmittedTemplate = SubmittedTemplate()


class WorkloadSpec(Model, frozen=True):
    queue_name: str = ""
    priority: Int32 | None = None
    active: bool = True
    pod_sets: tuple[WorkloadPodSet, ...] = ()


class PodSetAssignment(Model, frozen=True):
    name: str = "main"
    count: Count | None = None
    flavors: dict[str, str] = {}
    resource_usage: ResourceList = NO_RESOURCES


class WorkloadAdmission(Model, frozen=True):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class TimedCondition(Model, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: Timestamp | None = None


class WorkloadStatus(Model, frozen=True):
    admission: WorkloadAdmission | None = None
    conditions: tuple[TimedCondition, ...] = ()


class Workload(Object, frozen=True):
    api_version, kind, plural, also_served = _VERSION, "Workload", "workloads", _OLDER

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    def since(self, condition: str) -> float | None:
        """None unless the condition is true."""
        for each in self.status.conditions:
            if each.type == condition and each.status == "True":
                return each.last_transition_time.timestamp() if each.last_transition_time else 0
        return None


class FairSharing(Model, frozen=True):
    enable: bool | None = None
    """v1beta1 has it. In v1beta2 the strategies alone turn fair sharing on."""
    preemption_strategies: tuple[Strategy, ...] = ()


class Transformation(Model, frozen=True):
    input: str = ""
    strategy: Literal["Retain", "Replace"] = "Retain"


class DeviceClassMapping(Model, frozen=True):
    name: Name
    device_class_names: tuple[str, ...] = ()
    sources: tuple[dict[str, Any], ...] = ()


class ResourceRules(Model, frozen=True):
    device_class_mappings: tuple[DeviceClassMapping, ...] = ()
    exclude_resource_prefixes: tuple[str, ...] = ()
    transformations: tuple[Transformation, ...] = ()
    quota_check_strategy: Literal["BlockUndeclared", "IgnoreUndeclared"] = "BlockUndeclared"

    def resource_of(self, device_class: str) -> str:
        """The name under which its devices count, if it is mapped to one."""
        return next((each.name for each in self.device_class_mappings if device_class in each.device_class_names), "")

    def needs_quota(self, resource: str) -> bool:
        """Whether a ClusterQueue that does not cover it refuses the work that asks for it."""
        if self.quota_check_strategy == "IgnoreUndeclared" or resource.startswith(self.exclude_resource_prefixes):
            return False
        return not any(each.input == resource and each.strategy == "Replace" for each in self.transformations)


class KueueConfiguration(Object, frozen=True):
    """No server has this kind: it is a file, which usually lies in a ConfigMap."""

    api_version, kind, plural = "config.kueue.x-k8s.io/v1beta2", "Configuration", "configurations"
    namespaced, also_served = False, ("config.kueue.x-k8s.io/v1beta1",)

    fair_sharing: FairSharing = FairSharing()
    resources: ResourceRules = ResourceRules()

    @property
    def strategies(self) -> tuple[Strategy, ...]:
        """Empty where fair sharing is off."""
        fair = self.fair_sharing
        if fair.enable is None:
            return fair.preemption_strategies
        return fair.preemption_strategies or _BOTH_STRATEGIES if fair.enable else ()


class KueuePolicy(NamedTuple):
    """A ClusterQueue's `QueueSpec.policy`."""

    preemption: Preemption = Preemption()
    stops_to_borrow: bool = True
    stops_to_preempt: bool = False
    prefers_preemption: bool = False


def cluster_queue(name: str) -> QueueKey:
    return QueueKey("kueue", ClusterQueue.kind, name)


_shared_group = lru_cache(256)(ResourceGroup)
"""Queues list the same few, and caches that go by them find the very same object fastest."""


def spec_of(source: ClusterQueue | Cohort) -> QueueSpec:
    spec = source.spec
    if isinstance(spec, CohortSpec):
        parent, field = spec.parent_name, "spec.parentName"
    else:
        parent, field = spec.cohort_name or spec.cohort, "spec.cohort" if spec.cohort else "spec.cohortName"
    weight = spec.fair_sharing.weight
    common = QueueSpec(
        QueueKey("kueue", source.kind, source.key),
        QueueKey("kueue", Cohort.kind, parent) if parent else None,
        quotas={
            account_of(flavor.name, each.name): _quota(each)
            for group in spec.resource_groups
            for flavor in group.flavors
            for each in flavor.resources
        },
        groups=tuple(
            _shared_group(group.covered_resources, tuple(flavor.name for flavor in group.flavors))
            for group in spec.resource_groups
        ),
        weight=1 if weight is None else weight / 1000,
        problem=source.unreadable or next(_faults(spec.resource_groups), ""),
        parent_field=field,
    )
    if isinstance(spec, CohortSpec):
        return common
    search = spec.flavor_fungibility
    policy = KueuePolicy(
        spec.preemption,
        search.when_can_borrow != "TryNextFlavor",
        search.when_can_preempt != "TryNextFlavor",
        search.preference == "PreemptionOverBorrowing",
    )
    return msgspec.structs.replace(
        common,
        is_strict=spec.queueing_strategy == "StrictFIFO",
        stop=_STOPS[spec.stop_policy],
        namespaces=NOTHING if spec.namespace_selector is None else compile_selector(spec.namespace_selector),
        policy=policy,
    )


def modernise(spec: dict[str, Any]) -> None:
    """Put the JSON of a ClusterQueue's spec in the words of v1beta2."""
    if cohort := spec.pop("cohort", None):
        spec.setdefault("cohortName", cohort)
    search = spec.get("flavorFungibility", {})
    search.update({field: "MayStopSearch" for field, value in search.items() if value in ("Borrow", "Preempt")})


def _quota(given: QuotaOfResource) -> Quota:
    def units(milli: int) -> int:
        return scheduling_units({given.name: int(milli)})[given.name]

    borrowing, lending = (
        None if each is None else units(each) for each in (given.borrowing_limit, given.lending_limit)
    )
    return Quota(units(given.nominal_quota), borrowing, lending)


def _faults(groups: tuple[QuotaGroup, ...]) -> Iterator[str]:
    """Kueue's webhook refuses these, and without it they would leave open which quota counts."""
    resources, flavors = set[str](), set[str]()
    for number, group in enumerate(groups):
        path = f"spec.resourceGroups[{number}]"
        for name in group.covered_resources:
            if name in resources:
                yield f"{path}.coveredResources: {name} is covered twice"
            resources.add(name)
        for place, flavor in enumerate(group.flavors):
            if flavor.name in flavors:
                yield f"{path}.flavors[{place}].name: {flavor.name} is listed twice"
            flavors.add(flavor.name)
            if sorted(each.name for each in flavor.resources) != sorted(group.covered_resources):
                covered = ", ".join(group.covered_resources) or "none"
                yield f"{path}.flavors[{place}].resources: expected one for each of coveredResources ({covered})"


def unapplied(source: Object) -> Iterator[str]:
    """What Kueue would go by and Moorage does not, each beginning with the field."""
    if isinstance(source, ClusterQueue):
        spec = source.spec
        if spec.admission_checks or spec.admission_checks_strategy.admission_checks:
            field = "admissionChecks" if spec.admission_checks else "admissionChecksStrategy"
            yield f"spec.{field}: admission checks are taken to pass"
        if spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing":
            yield "spec.admissionScope: past usage is not known, so work goes by priority and age"
    elif isinstance(source, KueueConfiguration):
        if source.resources.transformations:
            yield "resources.transformations: their outputs are not charged"
        if any(each.sources for each in source.resources.device_class_mappings):
            yield "resources.deviceClassMappings[].sources: devices are counted, whatever their size"
    elif _FEWEST_PODS in source.metadata.annotations:
        yield f"metadata.annotations[{_FEWEST_PODS}]: it is admitted with all its pods or not at all"


def flavor_of(source: ResourceFlavor) -> Flavor:
    spec = source.spec
    return Flavor(
        source.key, spec.node_labels, spec.node_taints, spec.tolerations, spec.topology_name, source.unreadable
    )


def entrance_of(source: LocalQueue) -> Entrance:
    return Entrance(cluster_queue(source.spec.cluster_queue), _STOPS[source.spec.stop_policy], source.unreadable)


def admission_of(source: Workload) -> Admission | None:
    granted = source.status.admission
    if granted is None or source.since("Finished") is not None:
        return None
    usage: Amounts = {}
    for each in granted.pod_set_assignments:
        for resource, amount in scheduling_units(each.resource_usage).items():
            if amount and resource in each.flavors:
                account = Account(each.flavors[resource], resource)
                usage[account] = usage.get(account, 0) + amount
    flavors = {each.name: each.flavors for each in granted.pod_set_assignments}
    since = source.since("QuotaReserved") or 0
    return Admission(cluster_queue(granted.cluster_queue), flavors, usage, since, source.metadata.uid)
