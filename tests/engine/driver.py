"""Drives an engine by hand, on a clock that the test moves."""

from moorage.api.config.model import Configuration
from moorage.api.config.presets import preset_configuration
from moorage.api.decoding import convert
from moorage.engine.actions import Abandon, Bind, GangPlaced, Prepare, Reject, Withhold
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Upserted
from moorage.plugins.registry import Settings
from tests.support.builders import typed


def configured(**profile):
    """A configuration with one profile, written as in a file."""
    return convert({"profiles": [profile]}, Configuration)


def with_gang_args(**arguments):
    return configured(pluginConfig=[{"name": "Gangs", "args": arguments}])


class Driver:
    def __init__(self, *documents, plugins=(), configuration=None, **options):
        configuration = configuration or preset_configuration("default")
        self.engine = Engine(Settings(configuration, plugins, [each.name for each in plugins]), live=True, **options)
        self.now = 0
        self.put(*documents)

    def put(self, *documents):
        for each in documents:
            self.engine.handle(Upserted(typed(each)), self.now)

    def delete(self, *documents):
        for each in documents:
            self.engine.handle(Deleted(typed(each)), self.now)

    def run(self, at=None):
        """Every action until the engine is idle."""
        self.now = self.now if at is None else at
        actions = []
        for _ in range(1000):
            step = self.engine.step(self.now)
            if step is None:
                return actions
            actions += step
        raise AssertionError("the engine never goes idle")

    def outcomes(self, at=None):
        return [outcome(each) for each in self.run(at)]

    def record(self, name):
        return self.engine.pods[f"default/{name}"]


def outcome(action):
    if isinstance(action, Bind):
        return f"{action.binding.pod.name} on {action.binding.node}"
    if isinstance(action, Reject):
        return f"{action.pod.name} {'failed' if action.is_error else 'rejected'}"
    if isinstance(action, Prepare):
        return f"prepares {action.bind.binding.pod.name}"
    if isinstance(action, Withhold):
        return f"withholds [{' '.join(each.name for each in action.pods)}]"
    if isinstance(action, Abandon):
        return f"deletes [{' '.join(sorted(each.name for each in action.pods))}]"
    if isinstance(action, GangPlaced):
        return f"{action.status.key.name} is whole at tier {action.status.tier}"
    if hasattr(action, "victims"):
        return f"{action.pod.name} evicts [{' '.join(each.name for each in action.victims)}] from {action.node}"
    return f"{action.pod.name} loses its nomination"
