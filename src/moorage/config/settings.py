"""From the flags that say how to schedule to the settings of an engine."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from moorage.api.config import UPSTREAM_POINTS, Configuration, GangArgs, to_v1
from moorage.api.errors import InputError
from moorage.api.pod import DEFAULT_SCHEDULER
from moorage.config.loading import load_configuration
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
    named = _plugin_names(configuration) - {*UPSTREAM_POINTS, GangArgs.plugin}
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
