"""Which plugins run at which extension point: the defaults, merged with a profile as upstream merges them."""

from collections.abc import Collection, Mapping, Sequence

from moorage.api.config.arguments import require_distinct
from moorage.api.config.model import PluginRef, Plugins, PluginSet, ProfileConfig
from moorage.api.errors import InputError
from moorage.api.suggestions import did_you_mean

POINTS = tuple(point for point in Plugins().by_point() if point != "multiPoint")

_DEFAULTS = (
    ("SchedulingGates", 0, "preEnqueue"),
    ("PrioritySort", 0, "queueSort"),
    ("NodeUnschedulable", 0, "filter"),
    ("NodeName", 0, "filter"),
    ("TaintToleration", 3, "filter preScore score"),
    ("NodeAffinity", 2, "preFilter filter preScore score"),
    ("NodePorts", 0, "preFilter filter"),
    ("NodeResourcesFit", 1, "preFilter filter preScore score"),
    ("VolumeRestrictions", 0, "preFilter filter"),
    ("NodeVolumeLimits", 0, "preFilter filter"),
    ("VolumeBinding", 0, "preFilter filter preScore score reserve preBind"),
    ("VolumeZone", 0, "preFilter filter"),
    ("PodTopologySpread", 2, "preFilter filter preScore score"),
    ("InterPodAffinity", 2, "preFilter filter preScore score"),
    ("DynamicResources", 0, "preEnqueue preFilter filter postFilter reserve preBind"),
    ("DefaultPreemption", 0, "preEnqueue postFilter"),
    ("NodeResourcesBalancedAllocation", 1, "preScore score"),
    ("ImageLocality", 1, "score"),
    ("DefaultBinder", 0, "bind"),
)
DEFAULT_PLUGINS = tuple(PluginRef(name, weight) for name, weight, _ in _DEFAULTS)
UPSTREAM_POINTS = {name: frozenset(points.split()) for name, _, points in _DEFAULTS}


def resolve_plugins(
    profile: ProfileConfig, implemented: Mapping[str, Collection[str]], added: Sequence[str] = ()
) -> dict[str, tuple[PluginRef, ...]]:
    """The plugins of every point, in the order they run, with weights of at least 1.

    `implemented` gives the points of every known plugin. Those in `added` may join `multiPoint`.
    """
    sets = profile.plugins.by_point()
    everywhere = multi_point_plugins(profile, added)
    try:
        _require_known("pluginConfig", [entry.name for entry in profile.plugin_config], implemented)
        _require_known("plugins.multiPoint.enabled", [ref.name for ref in everywhere], implemented)
        resolved = {point: _resolve_point(point, sets[point], everywhere, implemented) for point in POINTS}
        if len(resolved["queueSort"]) != 1:
            found = " and ".join(ref.name for ref in resolved["queueSort"]) or "none"
            raise ValueError(f"plugins.queueSort needs exactly one plugin, and has {found}")
        if not resolved["bind"]:
            raise ValueError("plugins.bind needs at least one plugin")
    except ValueError as error:
        raise InputError(f"profile {profile.scheduler_name}: {error}") from None
    return resolved


def multi_point_plugins(profile: ProfileConfig, added: Sequence[str]) -> tuple[PluginRef, ...]:
    """Those in `added` come last, unless the profile enables them somewhere or disables them under `multiPoint`."""
    decided = {ref.name for each in profile.plugins.by_point().values() for ref in each.enabled}
    decided.update(ref.name for ref in profile.plugins.multi_point.disabled)
    undecided = (PluginRef(name) for name in added if name not in decided)
    return (*_merge_with_defaults(profile.plugins.multi_point), *undecided)


def _merge_with_defaults(multi_point: PluginSet) -> tuple[PluginRef, ...]:
    """A default that is named again keeps its place and takes the new weight. Other plugins follow."""
    disabled = {ref.name for ref in multi_point.disabled}
    merged = [] if "*" in disabled else [ref for ref in DEFAULT_PLUGINS if ref.name not in disabled]
    places = {ref.name: index for index, ref in enumerate(merged)}
    for ref in multi_point.enabled:
        if ref.name in places:
            merged[places.pop(ref.name)] = ref
        else:
            merged.append(ref)
    return tuple(merged)


def _resolve_point(
    point: str, own: PluginSet, everywhere: Sequence[PluginRef], implemented: Mapping[str, Collection[str]]
) -> tuple[PluginRef, ...]:
    field = f"plugins.{point}.enabled"
    listed = [ref.name for ref in own.enabled]
    _require_known(field, listed, implemented)
    for name in listed:
        if point not in implemented[name]:
            points = ", ".join(each for each in POINTS if each in implemented[name])
            raise ValueError(f"{field}: {name} is not a {point} plugin; it implements {points}")

    disabled = {ref.name for ref in own.disabled}
    inherited = {
        ref.name: ref
        for ref in everywhere
        if point in implemented[ref.name] and ref.name not in disabled and "*" not in disabled
    }
    ordered = [
        *(ref for ref in own.enabled if ref.name in inherited),
        *(ref for ref in inherited.values() if ref.name not in listed),
        *(ref for ref in own.enabled if ref.name not in inherited),
    ]
    return tuple(PluginRef(ref.name, ref.weight or 1) for ref in ordered)


def _require_known(field: str, names: Sequence[str], known: Collection[str]) -> None:
    require_distinct(field, names)
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known)
            raise ValueError(f"{field}: unknown plugin {name}{hint}. Known plugins: {', '.join(sorted(known))}")
