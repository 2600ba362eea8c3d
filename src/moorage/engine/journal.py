"""All that must outlast the process while pods are moved. It is plain data, so a driver can store it as JSON.

Times are Unix times.
"""

from msgspec import Struct


class Entry(Struct, frozen=True):
    """One move."""

    pod: str
    """Its key."""
    uid: str
    node: str
    to: str
    lineage: str
    """What it shares with its replacement: its gang, or else its controller."""
    turn: int
    """The members of a gang have the same, and go together."""
    priority: int = 0
    requests: dict[str, int] = {}
    """With `priority`, enough to hold room for the replacement once the pod itself has gone."""


class Clearing(Struct, frozen=True):
    """The moves that make room for one gang or pod."""

    title: str
    """Such as "gang default/llm"."""
    room: dict[str, str]
    """By the key of each of its pods, the node that is held for it."""
    moves: tuple[Entry, ...]
    turn: int = -1
    """The last whose evictions may have been asked for."""
    since: float = 0
    """When that turn began."""


class Journal(Struct, frozen=True):
    clearing: Clearing | None = None
    """There is one at a time."""
    evictions: tuple[float, ...] = ()
    """When each of the last hour was asked for."""
    settled: dict[str, float] = {}
    """By key, the pods that moves have put where they are, and until when they are left there."""
