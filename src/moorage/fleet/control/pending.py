"""The writes that are under way, and the pauses between tries."""

import math
from dataclasses import dataclass

from moorage.api.documents import Ref
from moorage.fleet.control.writes import Write

Key = tuple[str, Ref]
_WATCH_SECONDS = 10
"""How long a watch may take to show a write."""
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30
_REMEMBERED_SECONDS = 120


@dataclass(slots=True)
class _Flight:
    is_deletion: bool
    seen: float
    """The object's newest resource version in the cache; infinite once it is gone."""
    awaited: float | None = None
    deadline: float = math.inf


@dataclass(slots=True)
class _Tries:
    write: Write
    count: int = 0
    next_at: float = 0
    problem: str = ""


class Pending:
    """A write is pending until the watch shows it, so nothing is decided from a cache that is behind our own doing.

    The same write is repeated after longer and longer pauses, whether it failed or something keeps undoing it.
    """

    def __init__(self) -> None:
        self._flights: dict[Key, _Flight] = {}
        self._tries: dict[Key, _Tries] = {}

    def __contains__(self, key: Key) -> bool:
        return key in self._flights

    def is_deleting(self, key: Key) -> bool:
        return key in self._flights and self._flights[key].is_deletion

    def due_at(self, write: Write) -> float:
        tries = self._tries.get((write.cluster, write.ref))
        return tries.next_at if tries and tries.write == write else -math.inf

    def problem(self, key: Key) -> str:
        """Why the last write to the object failed, if it did."""
        return self._tries[key].problem if key in self._tries else ""

    def start(self, write: Write, version: str, now: float) -> None:
        key = write.cluster, write.ref
        tries = self._tries.get(key)
        if tries is None or tries.write != write:
            tries = self._tries[key] = _Tries(write, problem=self.problem(key))
        tries.next_at = now + min(_FIRST_PAUSE_SECONDS * 2 ** min(tries.count, 10), _LONGEST_PAUSE_SECONDS)
        tries.count += 1
        self._flights[key] = _Flight(write.verb == "delete", int(version or 0))

    def written(self, write: Write, version: str, now: float) -> None:
        key = write.cluster, write.ref
        if key in self._tries:
            self._tries[key].problem = ""
        if flight := self._flights.get(key):
            flight.awaited, flight.deadline = math.inf if flight.is_deletion else int(version), now + _WATCH_SECONDS
            self._land(key, flight)

    def failed(self, write: Write, why: str) -> None:
        key = write.cluster, write.ref
        self._flights.pop(key, None)
        if key in self._tries:
            self._tries[key].problem = why

    def observed(self, key: Key, version: str | None, *, is_leaving: bool = False) -> None:
        """`version` is None once the object is gone."""
        if flight := self._flights.get(key):
            flight.seen = math.inf if version is None or (is_leaving and flight.is_deletion) else int(version)
            self._land(key, flight)

    def expire(self, now: float) -> list[Key]:
        expired = [key for key, flight in self._flights.items() if flight.deadline <= now]
        for key in expired:
            del self._flights[key]
        self._tries = {key: each for key, each in self._tries.items() if now < each.next_at + _REMEMBERED_SECONDS}
        return expired

    def forget_tries(self, cluster: str) -> None:
        self._tries = {key: each for key, each in self._tries.items() if key[0] != cluster}

    def _land(self, key: Key, flight: _Flight) -> None:
        if flight.awaited is not None and flight.seen >= flight.awaited:
            del self._flights[key]
