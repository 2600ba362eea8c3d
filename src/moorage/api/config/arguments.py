"""The arguments of the default plugins, with upstream's defaults and refusals.

A check raises ValueError, to which decoding adds the field.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

import msgspec
from msgspec.structs import force_setattr

from moorage.api.durations import duration_seconds
from moorage.api.meta import Count, Model
from moorage.api.names import DNS_SUBDOMAIN, is_qualified_name
from moorage.api.pod import TopologySpreadConstraint
from moorage.api.selectors import NodeAffinity

Percentage = Annotated[int, msgspec.Meta(ge=0, le=100)]


def require_distinct(field: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{field} lists {name} more than once")


def require_qualified_names(field: str, names: Iterable[str]) -> None:
    for name in names:
        if not is_qualified_name(name):
            raise ValueError(f"{field}: {name!r} is not a name such as example.com/name")


class PluginArgs(Model, frozen=True):
    plugin: ClassVar[str]


class ResourceSpec(Model, frozen=True):
    name: str
    weight: Percentage = 1

    def __post_init__(self) -> None:
        force_setattr(self, "weight", self.weight or 1)


CPU_AND_MEMORY = (ResourceSpec("cpu"), ResourceSpec("memory"))


class ShapePoint(Model, frozen=True):
    utilization: Percentage = 0
    score: Annotated[int, msgspec.Meta(ge=0, le=10)] = 0


class RequestedToCapacityRatio(Model, frozen=True):
    shape: tuple[ShapePoint, ...] = ()

    def __post_init__(self) -> None:
        if any(left.utilization >= right.utilization for left, right in pairwise(self.shape)):
            raise ValueError("shape must be in order of rising utilization")


class ScoringStrategy(Model, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceSpec, ...] = CPU_AND_MEMORY
    requested_to_capacity_ratio: RequestedToCapacityRatio = RequestedToCapacityRatio()

    def __post_init__(self) -> None:
        force_setattr(self, "resources", self.resources or CPU_AND_MEMORY)
        if self.type == "RequestedToCapacityRatio" and not self.requested_to_capacity_ratio.shape:
            raise ValueError("requestedToCapacityRatio.shape needs at least one point")


class NodeResourcesFitArgs(PluginArgs, frozen=True):
    plugin = "NodeResourcesFit"

    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")

    def __post_init__(self) -> None:
        require_qualified_names("ignoredResources", self.ignored_resources)
        require_qualified_names("ignoredResourceGroups", self.ignored_resource_groups)
        if any("/" in group for group in self.ignored_resource_groups):
            raise ValueError("ignoredResourceGroups takes the part of a resource's name before the slash")


class BalancedAllocationArgs(PluginArgs, frozen=True):
    plugin = "NodeResourcesBalancedAllocation"

    resources: tuple[ResourceSpec, ...] = CPU_AND_MEMORY

    def __post_init__(self) -> None:
        force_setattr(self, "resources", self.resources or CPU_AND_MEMORY)
        require_distinct("resources", (resource.name for resource in self.resources))
        if any(resource.weight != 1 for resource in self.resources):
            raise ValueError("every weight in resources must be 1")


class InterPodAffinityArgs(PluginArgs, frozen=True):
    plugin = "InterPodAffinity"

    hard_pod_affinity_weight: Percentage = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class NodeAffinityArgs(PluginArgs, frozen=True):
    plugin = "NodeAffinity"

    added_affinity: NodeAffinity = NodeAffinity()


class PodTopologySpreadArgs(PluginArgs, frozen=True):
    plugin = "PodTopologySpread"

    defaulting_type: Literal["System", "List"] = "System"
    default_constraints: tuple[TopologySpreadConstraint, ...] = ()

    def __post_init__(self) -> None:
        constraints = self.default_constraints
        if constraints and self.defaulting_type == "System":
            raise ValueError("defaultConstraints needs defaultingType: List")
        if any(each.label_selector is not None for each in constraints):
            raise ValueError("defaultConstraints take no labelSelector: it comes from each pod's Services and owner")
        require_qualified_names("defaultConstraints", (each.topology_key for each in constraints))
        require_distinct("defaultConstraints", (f"{c.topology_key} with {c.when_unsatisfiable}" for c in constraints))


class DefaultPreemptionArgs(PluginArgs, frozen=True):
    plugin = "DefaultPreemption"

    min_candidate_nodes_percentage: Percentage = 10
    min_candidate_nodes_absolute: Count = 100

    def __post_init__(self) -> None:
        if not self.min_candidate_nodes_percentage and not self.min_candidate_nodes_absolute:
            raise ValueError("minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")


class VolumeBindingArgs(PluginArgs, frozen=True):
    plugin = "VolumeBinding"

    bind_timeout_seconds: Count = 600
    shape: tuple[ShapePoint, ...] = ()


class DynamicResourcesArgs(PluginArgs, frozen=True):
    plugin = "DynamicResources"

    filter_timeout: str = "10s"

    def __post_init__(self) -> None:
        if duration_seconds(self.filter_timeout) < 0:
            raise ValueError("filterTimeout cannot be negative")


class GangArgs(PluginArgs, frozen=True):
    """Moorage's own. It names no plugin, and one set of them serves all profiles."""

    plugin = "Gangs"

    topology_levels: tuple[str, ...] = ()
    reserve_after: str = "2m"
    incomplete_timeout: str = "5m"
    leader_alone_after: str = "never"
    provisioning_class_name: str = ""
    provisioning_parameters: dict[str, Annotated[str, msgspec.Meta(max_length=255)]] = {}

    def __post_init__(self) -> None:
        if (name := self.provisioning_class_name) and not (len(name) <= 253 and re.fullmatch(DNS_SUBDOMAIN, name)):
            raise ValueError(f"provisioningClassName: {name!r} is not a valid name")
        if self.provisioning_parameters and not name:
            raise ValueError("provisioningParameters needs a provisioningClassName")
        require_qualified_names("topologyLevels", self.topology_levels)
        require_distinct("topologyLevels", self.topology_levels)
        if min(map(self.seconds, (self.reserve_after, self.incomplete_timeout, self.leader_alone_after))) < 0:
            raise ValueError("a duration cannot be negative")

    @staticmethod
    def seconds(duration: str) -> float:
        return float("inf") if duration == "never" else duration_seconds(duration)


class BackfillArgs(PluginArgs, frozen=True):
    """Moorage's own, like those of gangs."""

    plugin = "Backfill"

    order: Literal["Age", "Urgency"] = "Age"
    ties: Literal["Random", "Packed"] = "Random"
    max_reservations: Annotated[int, msgspec.Meta(ge=1, le=64)] = 2


class GpuPackingArgs(PluginArgs, frozen=True):
    """Moorage's own. It refines NodeResourcesFit's `MostAllocated`."""

    plugin = "GpuPacking"

    enabled: bool = False


class MoveArgs(PluginArgs, frozen=True):
    """Moorage's own, like those of gangs. Nothing is moved unless `after` is set."""

    plugin = "Moves"

    after: str = "never"
    pods_per_hour: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 20
    timeout: str = "10m"
    lone_pods: bool = False
    loss_ratio: Annotated[float, msgspec.Meta(ge=0)] = 1
    restart_after: str = "never"

    def __post_init__(self) -> None:
        if GangArgs.seconds(self.after) < 0:
            raise ValueError("after cannot be negative")
        if GangArgs.seconds(self.restart_after) < 0:
            raise ValueError("restartAfter cannot be negative")
        if self.restart_after != "never" and not self.are_allowed:
            raise ValueError("restartAfter needs after, without which nothing is moved")
        if duration_seconds(self.timeout) <= 0:
            raise ValueError("timeout must be positive")

    @property
    def are_allowed(self) -> bool:
        return self.after != "never"


OWN_ARGS = (GangArgs.plugin, BackfillArgs.plugin, GpuPackingArgs.plugin, MoveArgs.plugin)

ARGS_TYPES: dict[str, type[PluginArgs]] = {
    type_.plugin: type_
    for type_ in (
        DefaultPreemptionArgs,
        DynamicResourcesArgs,
        InterPodAffinityArgs,
        NodeAffinityArgs,
        BalancedAllocationArgs,
        NodeResourcesFitArgs,
        PodTopologySpreadArgs,
        VolumeBindingArgs,
    )
}
