"""An input as it stands, under the configuration that a command was given."""

from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.planning.inputs import Input
from moorage.simulation.world import World


def configured_world(
    source: Input, config: ConfigPath = None, preset: str | None = None, plugins: PluginSources = (), seed: int = 0
) -> World:
    settings, warnings = load_settings(config, preset, plugins, source._fetch_config_map)
    return World(source, settings, seed, warnings)
