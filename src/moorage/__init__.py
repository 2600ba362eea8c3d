"""Moorage, a Kubernetes scheduler. The names listed here are its whole public interface; every module is private."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage.api.errors import InputError
    from moorage.api.gangs.editing import with_network_topology
    from moorage.framework.plugin import SKIP, ApiClient, Eviction, Plugin, Refusal, Rejection, Room, Wait
    from moorage.planning.explain import explain
    from moorage.planning.inputs import Input, load
    from moorage.planning.plan import plan
    from moorage.planning.playback import play_trace
    from moorage.planning.playback_results import Playback
    from moorage.planning.queues import queue_tree
    from moorage.planning.replay import replay
    from moorage.planning.results import Explanation, Plan, QueueTree
    from moorage.state.views import Nodes, PodView

__all__ = [
    "SKIP",
    "ApiClient",
    "Eviction",
    "Explanation",
    "Input",
    "InputError",
    "Nodes",
    "Plan",
    "Playback",
    "Plugin",
    "PodView",
    "QueueTree",
    "Refusal",
    "Rejection",
    "Room",
    "Wait",
    "explain",
    "load",
    "plan",
    "play_trace",
    "queue_tree",
    "replay",
    "with_network_topology",
]

_HOMES = (
    "api.errors",
    "api.gangs.editing",
    "planning.results",
    "planning.inputs",
    "framework.plugin",
    "planning.plan",
    "planning.explain",
    "planning.queues",
    "planning.replay",
    "planning.playback",
)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> object:
    # Imported on first use, so that the command line starts without NumPy when it needs none.
    if name in __all__:
        for home in _HOMES:
            if (value := getattr(import_module(f"moorage.{home}"), name, None)) is not None:
                globals()[name] = value
                return value
    raise AttributeError(f"module 'moorage' has no attribute {name!r}")
