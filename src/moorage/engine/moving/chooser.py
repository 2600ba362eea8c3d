"""For whom room is made, and when."""

from collections import Counter
from collections.abc import Hashable
from functools import cache
from math import inf
from typing import NamedTuple

from moorage.api.config.arguments import GangArgs, MoveArgs
from moorage.engine.backfill.backfill import Backfill
from moorage.engine.journal import Clearing, Journal
from moorage.engine.moving.held import title_of
from moorage.engine.moving.planner import Planner
from moorage.engine.parking.waiting_line import WaitingLine
from moorage.engine.pod_cache import PodCache
from moorage.engine.unit_terms import accelerators_of
from moorage.engine.units import Stage, Unit
from moorage.framework.internal_plugin import PluginError
from moorage.state.pods import Purpose

HOUR = 3600
_PAUSE_SECONDS = 1, 60
"""The least and the most between two looks. Within that, it is a tenth of the wait that earns moves."""
_LEAST_REST_SECONDS = 30
_NOTABLY_MORE = 1.1


class _Failure(NamedTuple):
    until: float
    seconds: float
    slack: float
    """The most times over that its needs were free when a search failed."""


class Chooser:
    """Its times are Unix times, but for `now`."""

    def __init__(
        self, cache: PodCache, args: MoveArgs, line: WaitingLine, backfill: Backfill, planner: Planner
    ) -> None:
        self._cache, self._cluster, self._args = cache, cache.cluster, args
        self._line, self._backfill, self._planner = line, backfill, planner
        self._after = GangArgs.seconds(args.after)
        self._pause = min(max(self._after / 10, _PAUSE_SECONDS[0]), _PAUSE_SECONDS[1])
        self._looked_at = -inf
        self.next_timer = inf
        self._rests: dict[str, tuple[float, float]] = {}
        """By title, until when one whose moves have ended is passed over, and for how long that was."""
        self._in_vain: dict[Hashable, _Failure] = {}
        """By likeness."""

    def choose(self, journal: Journal, now: float) -> Clearing | None:
        """For the foremost of those that have waited long enough, and that moves would help."""
        unix = self._cache.unix_time(now)
        if unix < self._looked_at + self._pause:
            self.next_timer = self._looked_at + self._pause
            return None
        self.next_timer = inf
        if not (units := self._candidates()):
            return None
        self._looked_at = unix
        self._rests = {title: rest for title, rest in self._rests.items() if unix < rest[0] + HOUR}
        self._in_vain = {key: each for key, each in self._in_vain.items() if unix < each.until + HOUR}
        recent = [each for each in journal.evictions if each > unix - HOUR]
        due = {unit: self._due_at(unit) for unit in units}
        self.next_timer = min((each for each in due.values() if each > unix), default=inf)
        ready = sorted((unit for unit in units if due[unit] <= unix), key=self._line.place_of)
        if ready and recent:
            self.next_timer = min(self.next_timer, recent[0] + HOUR)
        allowance = self._args.pods_per_hour - len(recent)
        return self._search(ready, journal, allowance, unix) if allowance > 0 else None

    def rest(self, title: str, unix: float, *, has_evicted: bool) -> None:
        """Its moves have ended. If they were in vain again, the next must wait twice as long."""
        least = max(self._after, _LEAST_REST_SECONDS) if has_evicted else self._pause
        seconds = max(least, min(2 * self._rests.get(title, (0, 0))[1], HOUR))
        self._rests[title] = unix + seconds, seconds

    def _search(self, ready: list[Unit], journal: Journal, allowance: int, unix: float) -> Clearing | None:
        """No pod is placed during a search. So one that failed is repeated ever more rarely, unless more is free."""
        count = len(self._cluster.nodes)
        free_in_all = cache(lambda name: float(self._cluster.resources.of(name).free[:count].clip(0).sum()))
        for unit in ready:
            if (needs := self._needs(unit, unix)) is None:
                continue
            # Moves only rearrange what is free.
            free = {name: free_in_all(name) for name in needs}
            if any(free[name] < amount for name, amount in needs.items()):
                continue
            slack = min((free[name] / amount for name, amount in needs.items()), default=1.0)
            failure = self._in_vain.get(likeness := self._likeness(unit), _Failure(-inf, 0, 0))
            if unix < failure.until and slack < failure.slack * _NOTABLY_MORE:
                self.next_timer = min(self.next_timer, failure.until)
                continue
            waited = max(unix - self._cache.unix_time(unit.waits_since), 1)
            if clearing := self._planner.plan(unit, journal, allowance, unix, self._args.loss_ratio * waited):
                return clearing
            seconds = min(max(2 * failure.seconds, self._pause), HOUR)
            self._in_vain[likeness] = _Failure(unix + seconds, seconds, max(slack, failure.slack))
            self.next_timer = unix + self._pause
            break
        return None

    def _candidates(self) -> list[Unit]:
        units = [unit for unit in self._cache.gangs.by_gang.values() if unit.stage is Stage.PARKED]
        units = [unit for unit in units if not (unit.gang and unit.gang.is_in_part)]  # Those are the mender's.
        if self._args.lone_pods:
            lone = (unit for unit in self._line.units if not unit.gang)
            units += [unit for unit in lone if accelerators_of(self._cluster, unit.pods[0])]
        return units

    def _due_at(self, unit: Unit) -> float:
        waited_at = self._cache.unix_time(unit.waits_since) + self._after
        return max(waited_at, self._rests.get(title_of(unit), (0, 0))[0]) if self._rests else waited_at

    def _needs(self, unit: Unit, unix: float) -> dict[str, float] | None:
        """The least that it takes in all. None if it needs no moves, as when its room is on the way."""
        if unit.unmade or any(pod.hold and pod.hold.purpose is not Purpose.RESERVATION for pod in unit.pods):
            return None
        reservation = self._backfill.reservations.by_holder.get(unit.gang or unit.pods[0])
        if reservation and reservation.starts_at <= unix + self._after:
            return None
        count = 1
        if gang := unit.gang:
            if gang.spec is None or not gang.quorum(placed := gang.placed).lack():
                return None
            count = max(1, gang.spec.minimum - len(placed) - len(gang.succeeded))
        samples = {pod.traits: pod for pod in unit.pods}.values()
        try:
            needs = [unit.profile.judge(pod).needs for pod in samples]
        except PluginError:
            return None  # Its attempts report that.
        least = {name: min(each.get(name, 0) for each in needs) for name in unit.pods[0].traits.demand.requests}
        return {name: count * amount for name, amount in least.items() if amount}

    def _likeness(self, unit: Unit) -> Hashable:
        """What fails for one fails for those that ask the same."""
        shapes = Counter((self._cluster.shapes.of(pod), pod.priority, pod.work and pod.work.queue) for pod in unit.pods)
        return frozenset(shapes.items()), unit.gang and repr(unit.gang.spec)
