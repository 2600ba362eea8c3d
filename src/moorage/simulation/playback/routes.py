"""How a job names its queue, in the words of whichever project the queue belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.api.errors import InputError
from moorage.api.meta import Labels, Object
from moorage.simulation.playback.trace import Ask


class Route(NamedTuple):
    namespace: str
    labels: Labels = {}
    annotations: dict[str, str] = {}
    group_queue: str = ""
    """For the job's PodGroup to name."""


class Routes:
    def __init__(self, objects: Sequence[Object], namespace: str) -> None:
        self._namespace = namespace

    def to(self, ask: Ask) -> Route:
        return Route(self._namespace)

    def with_priority(self, route: Route, name: str) -> Route:
        raise InputError(f"priority: the cluster has no priority class {name!r}")
