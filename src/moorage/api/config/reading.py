"""A KubeSchedulerConfiguration of any version, or a legacy Policy, as a checked Configuration."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from moorage.api.config.arguments import ARGS_TYPES, NodeResourcesFitArgs, VolumeBindingArgs
from moorage.api.config.model import Configuration, ProfileConfig, with_args
from moorage.api.config.older import LoadPolicy, upgrade
from moorage.api.config.plugins import UPSTREAM_POINTS
from moorage.api.config.policy import translate_policy
from moorage.api.config.retired import replace_retired_plugins
from moorage.api.config.writing import GROUP, KIND
from moorage.api.decoding import convert_strictly
from moorage.api.documents import Warn
from moorage.api.errors import InputError
from moorage.api.suggestions import did_you_mean

_VERSIONS = {
    **{f"{GROUP}/{version}": version for version in ("v1", "v1beta3", "v1beta2", "v1beta1", "v1alpha2", "v1alpha1")},
    "componentconfig/v1alpha1": "v1alpha1",
}


def is_configuration(document: Mapping[str, Any]) -> bool:
    return document.get("kind") == KIND


def is_policy(document: Mapping[str, Any]) -> bool:
    """Audit logging and Kyverno have a kind of the same name, and the scheduler's own needed no kind at all."""
    if "kind" not in document:
        return "predicates" in document or "priorities" in document
    return document["kind"] == "Policy" and document.get("apiVersion") in (None, "v1", f"{GROUP}/v1")


def read_configuration(document: Mapping[str, Any], load_policy: LoadPolicy, warn: Warn) -> Configuration:
    """Errors and warnings name the field; the caller adds the file."""
    configuration = (
        _decode(document, load_policy, warn) if is_configuration(document) else translate_policy(document, warn)
    )
    ignored = [
        resource.name
        for extender in configuration.extenders
        for resource in extender.managed_resources
        if resource.ignored_by_scheduler
    ]
    profiles = tuple(_settle(profile, ignored, warn) for profile in configuration.profiles)
    configuration = replace(configuration, profiles=profiles)
    for message in _without_effect(configuration):
        warn(message)
    return configuration


def _decode(document: Mapping[str, Any], load_policy: LoadPolicy, warn: Warn) -> Configuration:
    api_version = document.get("apiVersion")
    version = _VERSIONS.get(str(api_version))
    if version is None:
        raise InputError(f"apiVersion: expected one of {', '.join(_VERSIONS)}, got {api_version or 'none'}")
    fields = {key: value for key, value in document.items() if key not in ("apiVersion", "kind")}
    configuration = (
        convert_strictly(fields, Configuration) if version == "v1" else upgrade(fields, version, load_policy, warn)
    )
    if len(configuration.profiles) > 1 and not all(each and each.get("schedulerName") for each in fields["profiles"]):
        raise InputError("profiles: each needs a schedulerName when there are several")
    return configuration


def _settle(profile: ProfileConfig, ignored_resources: list[str], warn: Warn) -> ProfileConfig:
    """Bring a profile's plugins up to date and check their arguments."""
    try:
        profile = replace_retired_plugins(profile, warn)
        if ignored_resources:
            # As upstream, the extenders' list replaces the profile's own.
            profile = with_args(profile, NodeResourcesFitArgs.plugin, ignoredResources=ignored_resources)
        for name, type_ in ARGS_TYPES.items():
            if profile.raw_args(name).get("kind", f"{name}Args") != f"{name}Args":
                raise InputError(f"pluginConfig[{name}].args.kind: expected {name}Args")
            profile.args(type_)
    except InputError as error:
        raise InputError(f"profile {profile.scheduler_name}: {error}") from None
    return profile


def _without_effect(configuration: Configuration) -> Iterator[str]:
    for profile in configuration.profiles:
        own = profile.percentage_of_nodes_to_score
        percentage = configuration.percentage_of_nodes_to_score if own is None else own
        if percentage and percentage < 100:
            yield f"percentageOfNodesToScore is {percentage}, but Moorage always scores every node"
        if profile.args(VolumeBindingArgs).shape:
            yield "VolumeBinding's shape is ignored: Moorage does not score nodes by storage capacity"
        for entry in profile.plugin_config:
            if entry.args and entry.name in UPSTREAM_POINTS and entry.name not in ARGS_TYPES:
                yield f"pluginConfig[{entry.name}] is ignored: that plugin takes no arguments"
        for point, plugins in profile.plugins.by_point().items():
            for ref in plugins.disabled:
                # Any other unknown name may be a user's plugin, and upstream accepts it.
                if ref.name not in UPSTREAM_POINTS and (hint := did_you_mean(ref.name, UPSTREAM_POINTS)):
                    yield f"plugins.{point}.disabled: {ref.name} is not a default plugin{hint}"
