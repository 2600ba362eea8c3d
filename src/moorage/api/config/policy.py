"""The legacy Policy of predicates and priorities, as Kubernetes 1.20 read it.

A Policy becomes a profile of that era's plugins, which `retired` then brings up to date.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from moorage.api.config.arguments import Percentage
from moorage.api.config.model import (
    Configuration,
    ExtenderConfig,
    PluginConfig,
    PluginRef,
    Plugins,
    PluginSet,
    ProfileConfig,
)
from moorage.api.config.plugins import UPSTREAM_POINTS
from moorage.api.config.retired import RatioArgs
from moorage.api.decoding import convert_strictly
from moorage.api.documents import Warn
from moorage.api.errors import InputError
from moorage.api.meta import Model
from moorage.api.pod import Positive
from moorage.api.suggestions import did_you_mean

_CONDITIONS = ("CheckNodeCondition", "CheckNodeMemoryPressure", "CheckNodeDiskPressure", "CheckNodePIDPressure")
_VOLUME_COUNTS = ("MaxEBSVolumeCount", "MaxGCEPDVolumeCount", "MaxAzureDiskVolumeCount", "MaxCinderVolumeCount")
_PREDICATES: dict[str, tuple[str, ...]] = {
    "GeneralPredicates": ("NodePorts", "NodeResourcesFit", "NodeName", "NodeAffinity"),
    "PodFitsHostPorts": ("NodePorts",),
    "PodFitsPorts": ("NodePorts",),
    "PodFitsResources": ("NodeResourcesFit",),
    "HostName": ("NodeName",),
    "MatchNodeSelector": ("NodeAffinity",),
    "NoDiskConflict": ("VolumeRestrictions",),
    "NoVolumeZoneConflict": ("VolumeZone",),
    "CheckVolumeBinding": ("VolumeBinding",),
    "MatchInterPodAffinity": ("InterPodAffinity",),
    "EvenPodsSpread": ("PodTopologySpread",),
    **dict.fromkeys(("MaxCSIVolumeCountPred", *_VOLUME_COUNTS), ("NodeVolumeLimits",)),
    # Taints and cordons are always checked, and node conditions are taints today.
    **dict.fromkeys(("PodToleratesNodeTaints", "CheckNodeUnschedulable", *_CONDITIONS), ()),
}
_OPTIONAL_FILTERS = tuple(dict.fromkeys(plugin for plugins in _PREDICATES.values() for plugin in plugins))
_GONE_PREDICATES = ("CheckServiceAffinity", "CheckNodeLabelPresence")

_PRIORITIES = {
    "LeastRequestedPriority": "NodeResourcesLeastAllocated",
    "MostRequestedPriority": "NodeResourcesMostAllocated",
    "RequestedToCapacityRatioPriority": "RequestedToCapacityRatio",
    "BalancedResourceAllocation": "NodeResourcesBalancedAllocation",
    "ImageLocalityPriority": "ImageLocality",
    "NodeAffinityPriority": "NodeAffinity",
    "TaintTolerationPriority": "TaintToleration",
    "InterPodAffinityPriority": "InterPodAffinity",
    "SelectorSpreadPriority": "PodTopologySpread",
    "ServiceSpreadingPriority": "PodTopologySpread",
    "EvenPodsSpreadPriority": "PodTopologySpread",
}
_GONE_PRIORITIES = ("NodePreferAvoidPodsPriority", "ResourceLimitsPriority")


class _Labels(Model, frozen=True):
    labels: tuple[str, ...] = ()
    presence: bool = False


class _Label(Model, frozen=True):
    label: str
    presence: bool = False


class _PredicateArgument(Model, frozen=True):
    service_affinity: _Labels | None = None
    labels_presence: _Labels | None = None


class _PriorityArgument(Model, frozen=True):
    service_anti_affinity: _Label | None = None
    label_preference: _Label | None = None
    requested_to_capacity_ratio_arguments: RatioArgs | None = None


class _Predicate(Model, frozen=True):
    name: str
    argument: _PredicateArgument = _PredicateArgument()
    order: int = 0  # Kubernetes documented this field and never read it.


class _Priority(Model, frozen=True):
    name: str
    weight: Positive
    argument: _PriorityArgument = _PriorityArgument()


_DEFAULT_PRIORITIES = (
    _Priority("SelectorSpreadPriority", 1),
    _Priority("InterPodAffinityPriority", 1),
    _Priority("LeastRequestedPriority", 1),
    _Priority("BalancedResourceAllocation", 1),
    _Priority("NodePreferAvoidPodsPriority", 10000),
    _Priority("NodeAffinityPriority", 1),
    _Priority("TaintTolerationPriority", 1),
    _Priority("ImageLocalityPriority", 1),
    _Priority("EvenPodsSpreadPriority", 2),
)


class _Policy(Model, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: dict[str, Any] = {}
    predicates: tuple[_Predicate, ...] = tuple(map(_Predicate, _PREDICATES))
    priorities: tuple[_Priority, ...] = _DEFAULT_PRIORITIES
    extenders: tuple[dict[str, Any], ...] = ()
    hard_pod_affinity_symmetric_weight: Percentage = 0
    always_check_all_predicates: bool = False


Arguments = defaultdict[str, dict[str, Any]]


def translate_policy(document: Mapping[str, Any], warn: Warn) -> Configuration:
    policy = convert_strictly(document, _Policy)
    if policy.always_check_all_predicates:
        warn("alwaysCheckAllPredicates has no equivalent and is left out; `moorage explain` lists every blocker")
    arguments: Arguments = defaultdict(dict)
    if policy.hard_pod_affinity_symmetric_weight:
        arguments["InterPodAffinity"]["hardPodAffinityWeight"] = policy.hard_pod_affinity_symmetric_weight
    filters = _filters(policy.predicates, arguments, warn)
    weights = _score_weights(policy.priorities, arguments, warn)

    # Plugins are disabled by name, because "*" would switch off a user's own too.
    def unlisted(point: str) -> tuple[PluginRef, ...]:
        candidates, listed = (UPSTREAM_POINTS, weights) if point == "score" else (_OPTIONAL_FILTERS, filters)
        return tuple(PluginRef(name) for name in candidates if name not in listed and point in UPSTREAM_POINTS[name])

    plugins = Plugins(
        pre_filter=PluginSet(disabled=unlisted("preFilter")),
        filter=PluginSet((PluginRef("NodeLabel"),) if "NodeLabel" in filters else (), unlisted("filter")),
        score=PluginSet(tuple(PluginRef(name, weight) for name, weight in weights.items()), unlisted("score")),
        reserve=PluginSet(disabled=unlisted("reserve")),
        pre_bind=PluginSet(disabled=unlisted("preBind")),
    )
    profile = ProfileConfig(plugins=plugins, plugin_config=tuple(PluginConfig(*item) for item in arguments.items()))
    extenders = convert_strictly({"extenders": list(map(upgrade_extender, policy.extenders))}, Configuration).extenders
    return Configuration((profile,), extenders)


def upgrade_extender(extender: Mapping[str, Any]) -> dict[str, Any]:
    """Legacy extenders were read without regard to case, and counted their time-out in nanoseconds."""
    spellings = {name.lower(): name for name in ExtenderConfig.__struct_encode_fields__}
    upgraded = {spellings.get(key.lower(), key): value for key, value in extender.items() if key != "apiVersion"}
    if type(nanoseconds := upgraded.get("httpTimeout")) is int and abs(nanoseconds) < 2**63:
        upgraded["httpTimeout"] = f"{nanoseconds / 1e9:.9f}".rstrip("0").rstrip(".") + "s"
    return upgraded


def _filters(predicates: tuple[_Predicate, ...], arguments: Arguments, warn: Warn) -> set[str]:
    filters: set[str] = set()
    for index, predicate in enumerate(predicates):
        if presence := predicate.argument.labels_presence:
            field = "presentLabels" if presence.presence else "absentLabels"
            arguments["NodeLabel"].setdefault(field, []).extend(presence.labels)
            filters.update(("NodeLabel", "NodeAffinity"))
        elif predicate.argument.service_affinity or predicate.name in _GONE_PREDICATES:
            warn(f"predicate {predicate.name} has no equivalent today and is left out")
        else:
            _require_known(f"predicates[{index}]", predicate.name, _PREDICATES)
            filters.update(_PREDICATES[predicate.name])
    return filters


def _score_weights(priorities: tuple[_Priority, ...], arguments: Arguments, warn: Warn) -> dict[str, int]:
    weights: dict[str, int] = {}
    for index, priority in enumerate(priorities):
        if preference := priority.argument.label_preference:
            field = "presentLabelsPreference" if preference.presence else "absentLabelsPreference"
            arguments["NodeLabel"].setdefault(field, []).append(preference.label)
            weights["NodeLabel"] = weights.get("NodeLabel", 0) + priority.weight
        elif ratio := priority.argument.requested_to_capacity_ratio_arguments:
            arguments[ratio.plugin] = msgspec.to_builtins(ratio)
            weights[ratio.plugin] = priority.weight
        elif priority.argument.service_anti_affinity or priority.name in _GONE_PRIORITIES:
            warn(f"priority {priority.name} has no equivalent today and is left out")
        elif priority.name != "EqualPriority":  # It cannot change a ranking.
            _require_known(f"priorities[{index}]", priority.name, _PRIORITIES)
            plugin = _PRIORITIES[priority.name]
            weights[plugin] = max(weights.get(plugin, 0), priority.weight)
    if RatioArgs.plugin in weights:
        # Without arguments, this priority preferred the emptiest node.
        arguments[RatioArgs.plugin].setdefault("shape", [{"score": 10}, {"utilization": 100}])
    if not any(priority.name in ("SelectorSpreadPriority", "ServiceSpreadingPriority") for priority in priorities):
        arguments["PodTopologySpread"]["defaultingType"] = "List"
    return weights


def _require_known(field: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"{field}: unknown name {name}{did_you_mean(name, known)}. Known: {', '.join(sorted(known))}")
