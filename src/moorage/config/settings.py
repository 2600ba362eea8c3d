"""From the flags that say how to schedule to the settings of an engine."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from moorage.api.config.arguments import OWN_ARGS
from moorage.api.config.model import Configuration
from moorage.api.config.plugins import UPSTREAM_POINTS
from moorage.api.config.presets import over_preset, preset_configuration
from moorage.api.config.writing import to_v1
from moorage.api.errors import InputError
from moorage.api.pod import DEFAULT_SCHEDULER
from moorage.framework.plugin import Plugin
from moorage.plugins.registry import Settings, resolve_profiles

ConfigPath = str | os.PathLike[str] | None
PluginSources = Sequence[str | os.PathLike[str] | type[Plugin]]


def load_settings(
    config: ConfigPath,
    preset: str | None,
    plugins: PluginSources,
    fetch_config_map: Callable[[str, str], Mapping[str, Any]] | None = None,
    unnamed: str = DEFAULT_SCHEDULER,
) -> tuple[Settings, list[str]]:
    """The settings, checked, and their warnings."""
    configuration, warnings = load_configuration(config, preset, fetch_config_map=fetch_config_map, unnamed=unnamed)
    settings = Settings(configuration)
    named = _plugin_names(configuration) - {*UPSTREAM_POINTS, *OWN_ARGS}
    if plugins or named:
        from moorage.config.plugins import installed_plugin, plugins_from

        given = [
            plugin for source in ([plugins] if isinstance(plugins, str) else plugins) for plugin in plugins_from(source)
        ]
        names = [plugin.name for plugin in given]
        settings = Settings(
            configuration, [*given, *filter(None, map(installed_plugin, sorted(named - set(names))))], names
        )
    try:
        resolve_profiles(settings)
    except InputError as error:
        raise InputError(f"{config}: {error}" if config else str(error)) from None
    return settings, warnings


def effective_configuration(
    config: ConfigPath, preset: str | None, plugins: PluginSources
) -> tuple[dict[str, Any], list[str]]:
    """The configuration in effect, as a v1 document, and its warnings."""
    settings, warnings = load_settings(config, preset, plugins)
    return to_v1(settings.configuration, settings.enabled_everywhere), warnings


def _plugin_names(configuration: Configuration) -> set[str]:
    sets = (each for profile in configuration.profiles for each in profile.plugins.by_point().values())
    configured = {entry.name for profile in configuration.profiles for entry in profile.plugin_config}
    return configured.union(ref.name for each in sets for ref in each.enabled)


def load_configuration(
    path: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    *,
    fetch_config_map: Callable[[str, str], Mapping[str, Any]] | None = None,
    unnamed: str = DEFAULT_SCHEDULER,
) -> tuple[Configuration, list[str]]:
    """The configuration and its warnings. The file is laid over the preset, or over the defaults.

    `fetch_config_map(namespace, name)` returns a whole ConfigMap. It is asked only for a Policy that the
    configuration names and the file does not hold. `unnamed` is the name for a profile that states none.
    """
    if path is None:
        return named(preset_configuration("default" if preset is None else preset), unnamed), []

    from moorage.config.files import ConfigurationFile

    file = ConfigurationFile(os.fspath(path), fetch_config_map)
    configuration, warnings = file.load()
    if preset is not None:
        configuration = over_preset(configuration, preset, lambda text: warnings.append(f"{path}: {text}"))
    return named(configuration, None if file.names_its_profiles else unnamed), warnings


def named(configuration: Configuration, scheduler_name: str | None) -> Configuration:
    """Give the only profile this name. Of several profiles, one must have it already."""
    names = [profile.scheduler_name for profile in configuration.profiles]
    if scheduler_name is None or scheduler_name in names:
        return configuration
    if len(names) > 1 or not scheduler_name:
        raise InputError(f"--scheduler-name {scheduler_name!r}: the configuration's profiles are {', '.join(names)}")
    return replace(configuration, profiles=(replace(configuration.profiles[0], scheduler_name=scheduler_name),))
