"""The configuration that `--config` or `--preset` names."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from moorage.api.config import Configuration, preset_configuration
from moorage.api.errors import InputError
from moorage.api.pod import DEFAULT_SCHEDULER


def load_configuration(
    path: str | os.PathLike[str] | None = None,
    preset: str | None = None,
    *,
    fetch_config_map: Callable[[str, str], Mapping[str, Any]] | None = None,
    unnamed: str = DEFAULT_SCHEDULER,
) -> tuple[Configuration, list[str]]:
    """The configuration and its warnings. With neither a path nor a preset, the default one.

    `fetch_config_map(namespace, name)` returns a whole ConfigMap. It is asked only for a Policy that the
    configuration names and the file does not hold. `unnamed` is the name for a profile that states none.
    """
    if path is None:
        return named(preset_configuration("default" if preset is None else preset), unnamed), []
    if preset is not None:
        raise InputError("--config and --preset cannot be used together: a preset is a whole configuration")

    from moorage.config.files import ConfigurationFile

    file = ConfigurationFile(os.fspath(path), fetch_config_map)
    configuration, warnings = file.load()
    return named(configuration, None if file.names_its_profiles else unnamed), warnings


def named(configuration: Configuration, scheduler_name: str | None) -> Configuration:
    """Give the only profile this name. Of several profiles, one must have it already."""
    names = [profile.scheduler_name for profile in configuration.profiles]
    if scheduler_name is None or scheduler_name in names:
        return configuration
    if len(names) > 1 or not scheduler_name:
        raise InputError(f"--scheduler-name {scheduler_name!r}: the configuration's profiles are {', '.join(names)}")
    return replace(configuration, profiles=(replace(configuration.profiles[0], scheduler_name=scheduler_name),))
