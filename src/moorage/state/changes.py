"""What changed in the cluster, in the terms that decide which waiting pods to try again."""

from enum import Flag, auto
from typing import NamedTuple

from moorage.state.pods import PodRecord


class Cause(Flag):
    NONE = 0
    NODE = auto()
    """A node was added, removed or changed."""
    POD_ARRIVED = auto()
    POD_LEFT = auto()
    """A pod or a hold left a node."""
    SELECTORS = auto()
    """A Service, a controller or a namespace's labels now select other pods."""
    CLAIM = auto()
    STORAGE = auto()
    """Any storage object but a claim."""
    TOPOLOGY = auto()
    DEVICES = auto()
    """A class or a slice changed, or a device that several nodes reach came free."""
    ANY = DEVICES | TOPOLOGY | NODE | POD_ARRIVED | POD_LEFT | SELECTORS | CLAIM | STORAGE


class Change(NamedTuple):
    cause: Cause
    node: str = ""
    pod: PodRecord | None = None
    claim: str = ""
