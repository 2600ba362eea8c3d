"""Which members can be trusted, and when a silent one is given up."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from moorage.fleet.control.events import Heard, Silent
from moorage.fleet.formats.status import Health

BLACKOUT = "most members are silent at once, so the fault may be ours, and nothing is moved"
_LEFT = "it has left the fleet; its shares still count until its Cluster is deleted"
_CONNECTING_SECONDS = 3
"""How long decisions wait for a member that has just joined."""
_MOST_DOUBLINGS = 5


@dataclass(slots=True)
class _Contact:
    since: float
    """When it last began to answer, or stopped."""
    connecting_until: float
    why: str = "it has not answered yet"
    """Why it cannot be used; empty if it can."""
    is_answering: bool = False
    has_failed: bool = False
    heard_at: float = -math.inf
    is_lost: bool = False
    relapses: int = 0
    recovered_at: float = -math.inf


class Healths:
    """A lost member must answer for a whole grace period before it counts again, and twice as long after a relapse."""

    def __init__(self, grace: float) -> None:
        self.grace = grace
        self.is_blackout = False
        self.left: set[str] = set()
        self.twins: Mapping[str, str] = {}
        """For each second name of a cluster, the name in use."""
        self._contacts: dict[str, _Contact] = {}

    def keep(self, names: Collection[str], lost: Collection[str], now: float) -> None:
        """`lost` are those that an earlier controller had given up."""
        self._contacts = {
            name: self._contacts.get(name) or _Contact(now, now + _CONNECTING_SECONDS, is_lost=name in lost)
            for name in sorted(names)
        }

    def set_aside(self, left: set[str], twins: Mapping[str, str], now: float) -> None:
        """These are never given up, and are no witnesses. One that comes back starts its grace period afresh."""
        for name in ({*self.left, *self.twins} - {*left, *twins}) & self._contacts.keys():
            self._contacts[name] = _Contact(now, now + _CONNECTING_SECONDS, is_lost=self._contacts[name].is_lost)
        self.left, self.twins = left, twins

    def heard(self, event: Heard, now: float) -> None:
        if contact := self._contacts.get(event.cluster):
            if not contact.is_answering:
                contact.is_answering, contact.since = True, now
            contact.heard_at, contact.has_failed = event.asked_at, False
            contact.why = f"it answers, but has not listed its {min(event.unlisted)}s" if event.unlisted else ""

    def silent(self, event: Silent) -> None:
        if contact := self._contacts.get(event.cluster):
            if contact.is_answering:
                contact.is_answering, contact.since = False, event.asked_at
            contact.why, contact.has_failed, contact.connecting_until = event.why, True, -math.inf

    def forget_listing(self, name: str) -> None:
        if contact := self._contacts.get(name):
            contact.why = "it is being listed"

    def advance(self, now: float, *, has_hub: bool) -> None:
        counted = [each for name, each in self._contacts.items() if not (each.is_lost or self._is_aside(name))]
        silent = [each for each in counted if not each.is_answering]
        self.is_blackout = 2 * sum(each.has_failed for each in silent) > len(counted)
        for contact in silent:
            if self.is_blackout or not has_hub:
                contact.since = now  # Its silence proves nothing while we may be the ones cut off.
            elif now >= contact.since + self.grace:
                # The others must have answered during its silence: not having failed yet is not enough.
                witnesses = sum(each.heard_at >= contact.since + self.grace / 2 for each in counted)
                if 2 * witnesses >= len(counted):
                    is_relapse = now < contact.recovered_at + 4 * self._probation(contact)
                    contact.is_lost, contact.relapses = True, contact.relapses + 1 if is_relapse else 0
        for contact in self._contacts.values():
            if contact.is_lost and not contact.why and now >= contact.since + self._probation(contact):
                contact.is_lost, contact.recovered_at = False, now

    def next_timer(self, now: float) -> float:
        moments = [each.connecting_until for each in self._contacts.values()]
        for each in self._contacts.values():
            if each.is_lost == each.is_answering:
                moments.append(each.since + (self._probation(each) if each.is_lost else self.grace))
        return min((each for each in moments if each > now), default=math.inf)

    def of(self, name: str) -> Health:
        """What the fleet no longer knows is lost."""
        if self._is_aside(name):
            return "Left" if name in self.left else "Unreachable"
        contact = self._contacts.get(name)
        if contact is None or contact.is_lost:
            return "Lost" if contact is None or contact.why else "Returning"
        return "Unreachable" if contact.why else "Ready"

    def why(self, name: str) -> str:
        contact = self._contacts.get(name)
        if contact is None:
            return "it has left the fleet"
        if self._is_aside(name):
            return _LEFT if name in self.left else f"it is the same cluster as {self.twins[name]}, and is not used"
        if self.of(name) == "Returning":
            return f"it must keep answering for {self._probation(contact):g} s"
        return contact.why

    def is_reachable(self, name: str) -> bool:
        return self.of(name) in ("Ready", "Returning")

    def is_connecting(self, name: str, now: float) -> bool:
        contact = self._contacts[name]
        return bool(contact.why) and now < contact.connecting_until and not self._is_aside(name)

    def has_just_answered(self, name: str, now: float) -> bool:
        """And is still being listed, which is not worth a status."""
        contact = self._contacts[name]
        return contact.is_answering and bool(contact.why) and now < contact.since + _CONNECTING_SECONDS

    def heard_at(self, name: str) -> float:
        """Nothing waits to hear from a member that has left."""
        return math.inf if name in self.left else self._contacts[name].heard_at

    def _is_aside(self, name: str) -> bool:
        return name in self.left or name in self.twins

    def _probation(self, contact: _Contact) -> float:
        return float(self.grace * 2 ** min(contact.relapses, _MOST_DOUBLINGS))
