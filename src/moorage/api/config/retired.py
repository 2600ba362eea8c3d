"""Plugins that Kubernetes has renamed, merged or removed, translated into today's."""

from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.api.config.arguments import NodeAffinityArgs, PluginArgs, ResourceSpec, ShapePoint
from moorage.api.config.model import PluginRef, Plugins, PluginSet, ProfileConfig, with_args
from moorage.api.documents import Warn
from moorage.api.selectors import (
    NodeAffinity,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
    PreferredSchedulingTerm,
)

_SPREADERS = ("SelectorSpread", "DefaultPodTopologySpread")
_SUCCESSORS = {
    **dict.fromkeys(("EBSLimits", "GCEPDLimits", "AzureDiskLimits", "CinderLimits"), "NodeVolumeLimits"),
    **dict.fromkeys(_SPREADERS, "PodTopologySpread"),
    "NodeLabel": "NodeAffinity",
}
_GONE = ("ServiceAffinity", "NodePreferAvoidPods", "NodeResourceLimits")


class _LeastAllocatedArgs(PluginArgs, frozen=True):
    plugin = "NodeResourcesLeastAllocated"

    resources: tuple[ResourceSpec, ...] = ()


class _MostAllocatedArgs(_LeastAllocatedArgs, frozen=True):
    plugin = "NodeResourcesMostAllocated"


class RatioArgs(_LeastAllocatedArgs, frozen=True):
    plugin = "RequestedToCapacityRatio"

    shape: tuple[ShapePoint, ...] = ()


class _NodeLabelArgs(PluginArgs, frozen=True):
    plugin = "NodeLabel"

    present_labels: tuple[str, ...] = ()
    absent_labels: tuple[str, ...] = ()
    present_labels_preference: tuple[str, ...] = ()
    absent_labels_preference: tuple[str, ...] = ()


_STRATEGIES = {type_.plugin: type_ for type_ in (_LeastAllocatedArgs, _MostAllocatedArgs, RatioArgs)}
_RETIRED = {*_SUCCESSORS, *_GONE, *_STRATEGIES}


def replace_retired_plugins(profile: ProfileConfig, warn: Warn) -> ProfileConfig:
    profile = _labels_as_affinity(_choose_strategy(profile, warn), warn)
    sets = profile.plugins.by_point().values()
    enabled = {ref.name for each in sets for ref in each.enabled}
    disabled = {ref.name for each in sets for ref in each.disabled}
    for name in _GONE:
        if name in enabled:
            warn(f"{name} has no equivalent today and is left out")
    for name in _SPREADERS:
        if name in disabled - enabled:
            warn(f"disabling {name} has no effect today; set PodTopologySpread's defaultingType to List instead")
    return replace(
        profile,
        plugins=Plugins(*map(_rename, sets)),
        plugin_config=tuple(entry for entry in profile.plugin_config if entry.name not in _RETIRED),
    )


def _rename(plugins: PluginSet) -> PluginSet:
    """Disabling a retired plugin leaves its successor on, since the successor does other work too."""
    enabled = [ref for ref in plugins.enabled if ref.name not in _RETIRED]
    for ref in plugins.enabled:
        if ref.name in _SUCCESSORS and all(each.name != _SUCCESSORS[ref.name] for each in enabled):
            enabled.append(PluginRef(_SUCCESSORS[ref.name], ref.weight))
    return PluginSet(tuple(enabled), tuple(ref for ref in plugins.disabled if ref.name not in _RETIRED))


def _choose_strategy(profile: ProfileConfig, warn: Warn) -> ProfileConfig:
    """Three score plugins became the strategies of NodeResourcesFit, of which a profile has one."""
    score, everywhere = profile.plugins.score, profile.plugins.multi_point
    fit, least = PluginRef("NodeResourcesFit"), _LeastAllocatedArgs.plugin
    disabled = {ref.name for ref in score.disabled + everywhere.disabled}
    listed = [ref for ref in score.enabled + everywhere.enabled if ref.name in _STRATEGIES]
    if not listed:
        if least in disabled:
            return _with_score(profile, PluginSet(score.enabled, (*score.disabled, fit)))
        return _with_strategy(profile, least) if profile.raw_args(least) else profile

    chosen = max(listed, key=lambda ref: ref.weight)
    running = {ref.name for ref in listed} | (set() if disabled & {"*", least, fit.name} else {least})
    for name in sorted(running - {chosen.name}):
        warn(f"{name} is left out: a profile has one resource scoring strategy today, and {chosen.name} is kept")
    enabled = (*(ref for ref in score.enabled if ref.name != fit.name), replace(fit, weight=chosen.weight))
    still_disabled = tuple(ref for ref in score.disabled if ref.name != fit.name)
    return _with_strategy(_with_score(profile, PluginSet(enabled, still_disabled)), chosen.name)


def _with_score(profile: ProfileConfig, score: PluginSet) -> ProfileConfig:
    return replace(profile, plugins=replace(profile.plugins, score=score))


def _with_strategy(profile: ProfileConfig, plugin: str) -> ProfileConfig:
    args = profile.args(_STRATEGIES[plugin])
    strategy: dict[str, Any] = {"type": plugin.removeprefix("NodeResources"), "resources": args.resources}
    if isinstance(args, RatioArgs):
        strategy["requestedToCapacityRatio"] = {"shape": args.shape}
    return with_args(profile, "NodeResourcesFit", scoringStrategy=msgspec.to_builtins(strategy))


def _labels_as_affinity(profile: ProfileConfig, warn: Warn) -> ProfileConfig:
    plugins, labels = profile.plugins, profile.args(_NodeLabelArgs)
    filters = any(ref.name == "NodeLabel" for ref in plugins.filter.enabled + plugins.multi_point.enabled)
    scores = any(ref.name == "NodeLabel" for ref in plugins.score.enabled + plugins.multi_point.enabled)
    if not filters and not scores:
        return profile
    warn("NodeLabel (labelsPresence, labelPreference) is gone; its nearest equivalent, addedAffinity, is used")
    affinity = profile.args(NodeAffinityArgs).added_affinity
    required, preferred = affinity.required, affinity.preferred
    if filters and (needed := _requirements(labels.present_labels, labels.absent_labels)):
        terms = required.node_selector_terms if required else (NodeSelectorTerm(),)
        required = NodeSelector(tuple(replace(t, match_expressions=t.match_expressions + needed) for t in terms))
    if scores:
        wanted = _requirements(labels.present_labels_preference, labels.absent_labels_preference)
        preferred += tuple(PreferredSchedulingTerm(1, NodeSelectorTerm((each,))) for each in wanted)
    return with_args(profile, "NodeAffinity", addedAffinity=msgspec.to_builtins(NodeAffinity(required, preferred)))


def _requirements(present: tuple[str, ...], absent: tuple[str, ...]) -> tuple[NodeSelectorRequirement, ...]:
    return (
        *(NodeSelectorRequirement(label, "Exists") for label in present),
        *(NodeSelectorRequirement(label, "DoesNotExist") for label in absent),
    )
