"""Ready-made configurations. They use upstream's plugins alone, so kube-scheduler can run them too.

It ignores arguments that name no plugin of its own, such as those of `Backfill`.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from moorage.api.config.model import (
    Configuration,
    PluginConfig,
    PluginRef,
    Plugins,
    PluginSet,
    ProfileConfig,
    overlay,
    with_args,
)
from moorage.api.config.plugins import UPSTREAM_POINTS
from moorage.api.errors import InputError
from moorage.api.selectors import PREFERRED

_GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/i915")
_GPU_NODE_LABELS = (
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/amd-gpu",
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
)
# One GPU in eight is 12 points, and 12 x 20 outweighs all that CPU and memory can add together.
_GPU_WEIGHT = 20


def _without_scores(*names: str) -> Plugins:
    # By name, because "*" would switch off a user's own score plugins too.
    return Plugins(score=PluginSet(disabled=tuple(map(PluginRef, names))))


def _fullest_first() -> ProfileConfig:
    weights = dict.fromkeys(_GPU_RESOURCES, _GPU_WEIGHT) | {"cpu": 1, "memory": 1}
    resources = [{"name": name, "weight": weight} for name, weight in weights.items()]
    # The fullest node is often a GPU node, where a CPU-only pod would take the CPU that the free GPUs need.
    no_gpus = {"matchExpressions": [{"key": label, "operator": "DoesNotExist"} for label in _GPU_NODE_LABELS]}
    arguments: dict[str, dict[str, Any]] = {
        "NodeResourcesFit": {"scoringStrategy": {"type": "MostAllocated", "resources": resources}},
        "NodeAffinity": {"addedAffinity": {PREFERRED: [{"weight": 1, "preference": no_gpus}]}},
        "PodTopologySpread": {"defaultingType": "List"},
    }
    return ProfileConfig(
        plugins=_without_scores("NodeResourcesBalancedAllocation", "ImageLocality"),
        plugin_config=tuple(PluginConfig(name, args) for name, args in arguments.items()),
    )


def _pack() -> ProfileConfig:
    return with_args(_fullest_first(), "GpuPacking", enabled=True)


def _batch() -> ProfileConfig:
    # Without GpuPacking, which would leave no ties to be broken by run times and racks.
    return with_args(_fullest_first(), "Backfill", order="Urgency", ties="Packed")


def _random() -> ProfileConfig:
    scores = (name for name, points in UPSTREAM_POINTS.items() if "score" in points)
    return ProfileConfig(plugins=_without_scores(*scores))


_PROFILES = {"default": ProfileConfig(), "pack": _pack(), "batch": _batch(), "random": _random()}
PRESETS = tuple(_PROFILES)


def preset_configuration(name: str) -> Configuration:
    if name not in _PROFILES:
        raise InputError(f"unknown preset {name!r}: choose from {', '.join(PRESETS)}")
    return Configuration(profiles=(_PROFILES[name],))


def over_preset(configuration: Configuration, name: str, warn: Callable[[str], None]) -> Configuration:
    """Each profile takes from the preset whatever it is silent on."""
    [preset], profiles = preset_configuration(name).profiles, []
    for profile in configuration.profiles:
        enabled = {ref.name for ref in profile.plugins.multi_point.enabled + profile.plugins.score.enabled}
        off = [ref.name for ref in preset.plugins.score.disabled]
        kept = [f"{plugin}'s score" for plugin in off if plugin in enabled]
        for entry in preset.plugin_config:
            own = profile.raw_args(entry.name)
            kept += [f"{entry.name}'s {key}" for key, value in entry.args.items() if own.get(key, value) != value]
        if kept:
            warn(f"it overrides the preset {name} on {', '.join(kept)}")
        plugins = _without_scores(*(plugin for plugin in off if plugin not in enabled))
        profiles.append(overlay(replace(preset, plugins=plugins), profile))
    return replace(configuration, profiles=tuple(profiles))
