"""An input, loaded into a simulation's world."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.api.meta import Object
from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.manifests.templates import Templates
from moorage.planning.device_doubts import unlisted_claims
from moorage.planning.inputs import Input
from moorage.planning.results import Plan
from moorage.plugins.registry import Settings
from moorage.simulation.world import World
from moorage.workloads import prepare


class InputWorld(World):
    """A world that knows which files its objects came from."""

    def __init__(
        self,
        source: Input,
        settings: Settings,
        seed: int,
        warnings: list[str],
        objects: Sequence[Object] | None = None,
        *,
        timed: bool = False,
    ) -> None:
        """`objects` take the place of the input's own."""
        self.manifests = manifests = source._manifests
        self.namespace = source._namespace
        given = manifests.objects if objects is None else objects
        super().__init__(prepare(given, manifests.origin, Templates(manifests)), settings, seed, timed=timed)
        uncalled = [
            f"extender {each.name} is not called when planning, and could change where pods go"
            for each in settings.configuration.extenders
        ]
        self.warnings[:0] = [*warnings, *uncalled, *manifests.warnings]
        self.warnings += (each.message for each in unlisted_claims(self.prepared.inventory))


class Outcome(NamedTuple):
    plan: Plan
    world: InputWorld
    """As the plan leaves it."""


def configured_world(
    source: Input, config: ConfigPath = None, preset: str | None = None, plugins: PluginSources = (), seed: int = 0
) -> InputWorld:
    settings, warnings = load_settings(config, preset, plugins, source._fetch_config_map)
    return InputWorld(source, settings, seed, warnings)
