"""The known plugins, and the profiles that a configuration makes of them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from moorage.api.config.arguments import (
    OWN_ARGS,
    BackfillArgs,
    GangArgs,
    GpuPackingArgs,
    MoveArgs,
    NodeResourcesFitArgs,
    PluginArgs,
)
from moorage.api.config.model import Configuration, PluginRef, ProfileConfig
from moorage.api.config.plugins import UPSTREAM_POINTS, resolve_plugins
from moorage.api.errors import InputError
from moorage.framework.adapter import UsersPlugin, points_of
from moorage.framework.internal_plugin import Setup
from moorage.framework.plugin import Plugin
from moorage.framework.profile import MakePlugin, Profile
from moorage.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from moorage.plugins.default_binder import DefaultBinder
from moorage.plugins.default_preemption import DefaultPreemption
from moorage.plugins.dynamic_resources import DynamicResources
from moorage.plugins.image_locality import ImageLocality
from moorage.plugins.inter_pod_affinity import InterPodAffinity
from moorage.plugins.node_affinity import NodeAffinity
from moorage.plugins.node_name import NodeName
from moorage.plugins.node_ports import NodePorts
from moorage.plugins.node_resources_fit import NodeResourcesFit
from moorage.plugins.node_unschedulable import NodeUnschedulable
from moorage.plugins.node_volume_limits import NodeVolumeLimits
from moorage.plugins.pod_topology_spread import PodTopologySpread
from moorage.plugins.priority_sort import PrioritySort
from moorage.plugins.scheduling_gates import SchedulingGates
from moorage.plugins.taint_toleration import TaintToleration
from moorage.plugins.unhonoured_fields import UnhonouredFields
from moorage.plugins.volume_binding import VolumeBinding
from moorage.plugins.volume_restrictions import VolumeRestrictions
from moorage.plugins.volume_zone import VolumeZone
from moorage.state.cluster import Cluster
from moorage.state.views import ClusterView

_BUILT_IN: dict[str, MakePlugin] = {
    plugin.name: plugin
    for plugin in (
        SchedulingGates,
        PrioritySort,
        NodeUnschedulable,
        NodeName,
        TaintToleration,
        NodeAffinity,
        NodePorts,
        NodeResourcesFit,
        VolumeRestrictions,
        NodeVolumeLimits,
        VolumeBinding,
        VolumeZone,
        PodTopologySpread,
        InterPodAffinity,
        DynamicResources,
        DefaultPreemption,
        NodeResourcesBalancedAllocation,
        ImageLocality,
        DefaultBinder,
        UnhonouredFields,
    )
}
# The API server refuses to bind a gated pod, whatever the scheduler's profile.
_IN_EVERY_PROFILE = {"preEnqueue": SchedulingGates.name, "filter": UnhonouredFields.name}
_Args = TypeVar("_Args", bound=PluginArgs)


class Settings(NamedTuple):
    """All that says how to schedule."""

    configuration: Configuration
    plugins: Sequence[type[Plugin]] = ()
    enabled_everywhere: Sequence[str] = ()
    """Those of the `plugins` that run in every profile that does not decide about them itself."""

    @property
    def gang_args(self) -> GangArgs:
        return self._shared(GangArgs)

    @property
    def backfill_args(self) -> BackfillArgs:
        return self._shared(BackfillArgs)

    @property
    def move_args(self) -> MoveArgs:
        return self._shared(MoveArgs)

    def _shared(self, type_: type[_Args]) -> _Args:
        stated = [each.args(type_) for each in self.configuration.profiles if each.raw_args(type_.plugin)]
        if any(each != stated[0] for each in stated):
            raise InputError(f"pluginConfig[{type_.plugin}] serves all profiles, so it cannot differ between them")
        return stated.pop() if stated else type_()


def resolve_profiles(settings: Settings) -> list[Mapping[str, Sequence[PluginRef]]]:
    """For each profile, the plugins at each extension point. Raises InputError."""
    settings.gang_args, settings.backfill_args, settings.move_args  # noqa: B018 - reading them checks them
    for each in settings.configuration.profiles:
        each.args(GpuPackingArgs)
    implemented = {**UPSTREAM_POINTS, **dict.fromkeys(OWN_ARGS, frozenset[str]())}
    for plugin in settings.plugins:
        if plugin.name in implemented or plugin.name in _BUILT_IN:
            raise InputError(f"plugin {plugin.name}: another plugin already has this name")
        implemented[plugin.name] = points_of(plugin)
        if not implemented[plugin.name]:
            raise InputError(f"plugin {plugin.name} overrides no hook, such as filter or score")
    return [resolve_plugins(each, implemented, settings.enabled_everywhere) for each in settings.configuration.profiles]


def build_profiles(cluster: Cluster, settings: Settings) -> list[Profile]:
    registry = _BUILT_IN | {plugin.name: partial(UsersPlugin, plugin) for plugin in settings.plugins}
    profiles = []
    for profile, points in zip(settings.configuration.profiles, resolve_profiles(settings), strict=True):
        cacheable = all(ref.name in _BUILT_IN for ref in (*points["preFilter"], *points["filter"], *points["score"]))
        own = registry | _packing(profile)
        profiles.append(Profile(cluster, Setup(ClusterView(cluster), profile), _guarded(points), own, cacheable))
    return profiles


def _packing(profile: ProfileConfig) -> dict[str, MakePlugin]:
    """A file that overrides the preset's strategy has asked for something other than packing."""
    is_enabled = profile.args(GpuPackingArgs).enabled
    if not is_enabled or profile.args(NodeResourcesFitArgs).scoring_strategy.type != "MostAllocated":
        return {}
    from moorage.plugins.gpu_packing.plugin import PackingFit

    return {PackingFit.name: PackingFit}


def _guarded(points: Mapping[str, Sequence[PluginRef]]) -> Mapping[str, Sequence[PluginRef]]:
    lacking = {point: name for point, name in _IN_EVERY_PROFILE.items() if all(r.name != name for r in points[point])}
    return {**points, **{point: (PluginRef(name), *points[point]) for point, name in lacking.items()}}
