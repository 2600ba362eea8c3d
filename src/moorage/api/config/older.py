"""KubeSchedulerConfiguration v1alpha1 to v1beta3, translated into v1."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec.structs import replace

from moorage.api.config.arguments import Percentage
from moorage.api.config.model import Configuration, PluginRef, Plugins, PluginSet, ProfileConfig, overlay, with_args
from moorage.api.config.policy import upgrade_extender
from moorage.api.decoding import convert_strictly
from moorage.api.documents import Warn
from moorage.api.errors import InputError
from moorage.api.meta import Count, Model

# Until v1beta3 raised them, these weighed 1.
_LOW_WEIGHTS = tuple(PluginRef(name, 1) for name in ("TaintToleration", "NodeAffinity", "InterPodAffinity"))
_ADDRESSES = ("healthzBindAddress", "metricsBindAddress")
_ALPHA_SETTINGS = ("disablePreemption", "bindTimeoutSeconds")
_REMOVED_FIELDS = {
    "v1alpha1": (*_ADDRESSES, *_ALPHA_SETTINGS, "algorithmSource", "hardPodAffinitySymmetricWeight", "failureDomains"),
    "v1alpha2": (*_ADDRESSES, *_ALPHA_SETTINGS),
    "v1beta1": _ADDRESSES,
    "v1beta2": _ADDRESSES,
    "v1beta3": (),
}


class PolicyFile(Model, frozen=True):
    path: str


class PolicyConfigMap(Model, frozen=True):
    name: str
    namespace: str = "kube-system"


class _PolicySource(Model, frozen=True):
    file: PolicyFile | None = None
    config_map: PolicyConfigMap | None = None


class _AlgorithmSource(Model, frozen=True):
    provider: Literal["DefaultProvider", "ClusterAutoscalerProvider"] = "DefaultProvider"
    policy: _PolicySource = _PolicySource()


class _Removed(Model, frozen=True):
    algorithm_source: _AlgorithmSource = _AlgorithmSource()
    hard_pod_affinity_symmetric_weight: Percentage | None = None
    disable_preemption: bool = False
    bind_timeout_seconds: Count | None = None
    healthz_bind_address: str = ""
    metrics_bind_address: str = ""
    failure_domains: str = ""


LoadPolicy = Callable[[PolicyFile | PolicyConfigMap], Configuration]


def upgrade(fields: Mapping[str, Any], version: str, load_policy: LoadPolicy, warn: Warn) -> Configuration:
    """`fields` is the document without its apiVersion and kind."""
    rest = dict(fields)
    removed = convert_strictly({key: rest.pop(key) for key in _REMOVED_FIELDS[version] if key in rest}, _Removed)
    for key in (*_ADDRESSES, "failureDomains"):
        if fields.get(key):
            warn(f"{key} has no equivalent in v1 and is left out")
    configuration = convert_strictly(_reshape(rest, version, warn), Configuration)

    base, extenders = _implied_profile(removed, version), configuration.extenders
    if source := removed.algorithm_source.policy.file or removed.algorithm_source.policy.config_map:
        policy = load_policy(source)
        base, extenders = overlay(base, policy.profiles[0]), policy.extenders
    profiles = tuple(overlay(base, _list_given_constraints(profile, version)) for profile in configuration.profiles)
    return replace(configuration, profiles=profiles, extenders=extenders)


def _reshape(document: dict[str, Any], version: str, warn: Warn) -> dict[str, Any]:
    """Move fields to where v1 has them. Anything of the wrong type is left for decoding to refuse."""
    if version == "v1alpha1":
        if newer := sorted(document.keys() & {"profiles", "extenders"}):
            raise InputError(f"{newer[0]}: unknown field in v1alpha1; it needs a later apiVersion")
        profile = {key: document.pop(key) for key in ("schedulerName", "plugins", "pluginConfig") if key in document}
        document["profiles"] = [profile]
    if version.startswith("v1alpha"):
        if isinstance(profiles := document.get("profiles"), list):
            document["profiles"] = list(map(_without_unreserve, profiles))
        if isinstance(extenders := document.get("extenders"), list):
            document["extenders"] = [upgrade_extender(each) if isinstance(each, dict) else each for each in extenders]
    if isinstance(election := document.get("leaderElection"), dict):
        renamed = {"lockObjectName": "resourceName", "lockObjectNamespace": "resourceNamespace"}
        document["leaderElection"] = election = {renamed.get(key, key): value for key, value in election.items()}
        if election.get("resourceLock") in ("endpoints", "configmaps", "endpointsleases", "configmapsleases"):
            warn(f"leaderElection.resourceLock {election.pop('resourceLock')} is gone; a Lease is used")
    return document


def _without_unreserve(profile: object) -> object:
    """Unreserve is part of Reserve today."""
    match profile:
        case {"plugins": {"unreserve": _, **plugins}, **rest}:
            return {**rest, "plugins": plugins}
    return profile


def _implied_profile(removed: _Removed, version: str) -> ProfileConfig:
    """What the version's defaults and its settings outside any profile said, as a profile."""
    profile = ProfileConfig(
        plugins=Plugins(
            multi_point=PluginSet(() if version == "v1beta3" else _LOW_WEIGHTS),
            post_filter=PluginSet(disabled=(PluginRef("DefaultPreemption"),) if removed.disable_preemption else ()),
        )
    )
    if removed.algorithm_source.provider == "ClusterAutoscalerProvider":
        profile = with_args(profile, "NodeResourcesFit", scoringStrategy={"type": "MostAllocated"})
    if (weight := removed.hard_pod_affinity_symmetric_weight) is not None:
        profile = with_args(profile, "InterPodAffinity", hardPodAffinityWeight=weight)
    if (seconds := removed.bind_timeout_seconds) is not None:
        profile = with_args(profile, "VolumeBinding", bindTimeoutSeconds=seconds)
    return profile


def _list_given_constraints(profile: ProfileConfig, version: str) -> ProfileConfig:
    """Before v1beta2, giving default constraints was enough to use them."""
    args = profile.raw_args("PodTopologySpread")
    if version < "v1beta2" and args.get("defaultConstraints") and not args.get("defaultingType"):
        return with_args(profile, "PodTopologySpread", defaultingType="List")
    return profile
