"""Gangs that run in part. They hold room and do no work, so they come before all others that wait for moves.

The ordinary attempt has found no spare node in the gang's domain. So neighbours are moved at once, and failing that,
where its policy allows, the gang starts again elsewhere after its deadline.
"""

from contextlib import suppress
from dataclasses import dataclass
from math import inf

from moorage.api.config.arguments import GangArgs, MoveArgs
from moorage.api.restarts import RESTART_AFTER, restart_after
from moorage.engine.journal import Clearing, Journal
from moorage.engine.moving.chooser import HOUR
from moorage.engine.moving.held import title_of
from moorage.engine.moving.planner import Planner
from moorage.engine.pod_cache import PodCache
from moorage.engine.units import Stage, Unit
from moorage.framework.internal_plugin import PluginError
from moorage.state.pods import Gang, Purpose

_GATHERING_SECONDS = 1
"""The replacements for one lost node come one by one."""
_REST_SECONDS = 15, 300
"""The least and the most between two searches for one gang. No pod is placed during one, so they grow rarer."""


@dataclass
class _Case:
    title: str
    due_at: float
    rest: float = 0
    finding: str = ""
    """What the last search came to."""


class Mender:
    """Its times are Unix times, but for `now`. Unless it is `timed`, each gang has one try, with its deadline past."""

    def __init__(self, cache: PodCache, args: MoveArgs, planner: Planner, *, timed: bool) -> None:
        self._cache, self._args, self._planner, self._timed = cache, args, planner, timed
        self._cases: dict[Gang, _Case] = {}
        self._untold: list[Unit] = []
        self.next_timer = inf

    def take_up(self, unit: Unit, gang: Gang, now: float) -> str:
        """It has all the pods that it needs, and no room for some. Returns what to add to its reason."""
        if (case := self._cases.get(gang)) is None:
            due_at = self._cache.unix_time(now) + (_GATHERING_SECONDS if self._timed else 0)
            case = self._cases[gang] = _Case(title_of(unit), due_at)
        return case.finding

    def choose(self, journal: Journal, now: float) -> Clearing | None:
        self.next_timer = inf
        if not self._cases:
            return None
        unix, units = self._cache.unix_time(now), self._cache.gangs.by_gang
        self._cases = {gang: case for gang, case in self._cases.items() if gang in units and gang.is_in_part}
        parked = [gang for gang in self._cases if units[gang].stage is Stage.PARKED]
        due = [gang for gang in parked if self._cases[gang].due_at <= unix]
        due.sort(key=lambda gang: (self._cases[gang].due_at, units[gang].order))
        for gang in due[:1] if self._timed else due:
            # A running scheduler reports a plugin's fault at the gang's next attempt, and goes on.
            with suppress(*[PluginError] if self._timed else ()):
                if clearing := self._search(units[gang], self._cases[gang], journal, unix):
                    return clearing
        self.next_timer = max(min((self._cases[gang].due_at for gang in parked), default=inf), unix)
        return None

    def rest(self, title: str, unix: float) -> None:
        """After a search, and after moves have ended."""
        for case in self._cases.values():
            if case.title == title:
                case.rest = min(max(2 * case.rest, _REST_SECONDS[0]), _REST_SECONDS[1])
                case.due_at = unix + case.rest if self._timed else inf

    def retell(self) -> bool:
        """Wake the gangs whose reason has changed, so that their pods are told. Returns whether there were any."""
        units, self._untold = [unit for unit in self._untold if unit.stage is Stage.PARKED], []
        for unit in units:
            self._cache.activate(unit)
        return bool(units)

    def _search(self, unit: Unit, case: _Case, journal: Journal, unix: float) -> Clearing | None:
        self.rest(case.title, unix)
        if unit.unmade or any(pod.hold and pod.hold.purpose is not Purpose.RESERVATION for pod in unit.pods):
            return None  # Its room is on the way.
        allowance = self._args.pods_per_hour - sum(self._timed and each > unix - HOUR for each in journal.evictions)
        if allowance <= 0:
            finding = f"it waits for moves, and podsPerHour ({self._args.pods_per_hour}) is used up"
        elif clearing := self._planner.plan(unit, journal, allowance, unix):
            return clearing
        elif isinstance(outcome := self._start_again(unit, case, journal, allowance, unix), Clearing):
            return outcome
        else:
            finding = f"no moves that are allowed make room there, and {outcome}"
        if finding != case.finding:
            case.finding = finding
            self._untold.append(unit)
        return None

    def _start_again(self, unit: Unit, case: _Case, journal: Journal, allowance: int, unix: float) -> Clearing | str:
        """Or else why not."""
        sources = [pod.source for pod in unit.pods if pod.source]
        try:
            seconds = restart_after(sources, GangArgs.seconds(self._args.restart_after))
        except ValueError as error:
            return f"it does not start again elsewhere: {error}"
        if seconds == inf:
            return f"it would start again elsewhere only with a deadline in {RESTART_AFTER}"
        deadline = self._cache.unix_time(unit.waits_since) + seconds
        if self._timed and unix < deadline:
            case.due_at = min(case.due_at, deadline)
            return f"it may start again elsewhere after {seconds:g} s of this"
        outcome = self._planner.plan_restart(unit, journal, allowance, unix)
        return outcome if isinstance(outcome, Clearing) else f"it cannot start again elsewhere: {outcome}"
