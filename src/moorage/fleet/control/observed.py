"""All that the controller knows of the hub and the members, apart from its own intentions."""

import math
from dataclasses import dataclass

from moorage.api.documents import Ref
from moorage.fleet.control.copies import Copy
from moorage.fleet.control.health import Healths
from moorage.fleet.control.hub_view import CLUSTER, HubView
from moorage.fleet.control.member_view import MemberView
from moorage.fleet.control.writes import Write
from moorage.fleet.decide.nodes import can_grow
from moorage.fleet.decide.readings import Readings
from moorage.fleet.formats.hub import filled_in
from moorage.fleet.formats.model import Site
from moorage.fleet.formats.status import Health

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


class Observed:
    def __init__(self, fleet: str, grace: float, readings: Readings) -> None:
        self.fleet, self.readings = fleet, readings
        self.hub = HubView()
        self.members: dict[str, MemberView] = {}
        self.healths = Healths(grace)
        self.pending = Pending()

    def sites(self) -> dict[str, Site]:
        sites = {}
        for name, view in self.members.items():
            observed = view.site(is_listed=self.healths.is_reachable(name))
            sites[name] = filled_in(self.hub.sites[name], observed) if name in self.hub.sites else observed
        return sites

    def can_see(self, member: str, ref: Ref) -> bool:
        """Whether an object that is not in the cache is really not there."""
        return self.healths.is_reachable(member) and ref[:2] in self.members[member].served

    def unusable(self, member: str) -> str:
        """Why its shares cannot change; empty if they can."""
        health = self.healths.of(member)
        if health == "Left":
            return "has left the fleet"
        if health != "Ready":
            return f"is {health.lower()}: {self.healths.why(member)}"
        broken = self.hub.broken.get(Ref(*CLUSTER.key, "", member))
        return f"cannot be used: {broken}" if broken else ""

    def node_trouble(self, member: str) -> str:
        """Why none of its nodes can take a pod; empty if one can, or if they cannot be seen."""
        is_seen = self.healths.is_reachable(member)
        return self.members[member].nodes.trouble(can_grow=self._can_grow(member)) if is_seen else ""

    def is_down(self, member: str) -> bool:
        """Whether it is seen to have no node that is alive."""
        return self.healths.is_reachable(member) and self.members[member].nodes.is_down(can_grow=self._can_grow(member))

    def shown_health(self, member: str) -> tuple[Health, str]:
        """And why. `healths` knows only whether it answers."""
        health = self.healths.of(member)
        trouble = self.node_trouble(member) if health == "Ready" else ""
        return ("NoNodes", trouble) if trouble else (health, self.healths.why(member))

    def _can_grow(self, member: str) -> bool:
        return can_grow(self.hub.sites.get(member))

    def own(self, member: str, ref: Ref) -> Copy | None:
        copy = self.members[member].copy(ref)
        return copy if copy and copy.fleet == self.fleet else None

    def is_steady(self, member: str, ref: Ref) -> bool:
        """Whether the cache shows the object with every write of ours."""
        return self.can_see(member, ref) and (member, ref) not in self.pending
