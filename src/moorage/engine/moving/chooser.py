"""For whom room is made, and when."""

from collections.abc import Hashable
from math import inf

from moorage.api.config.arguments import GangArgs, MoveArgs
from moorage.engine.backfill.backfill import Backfill
from moorage.engine.moving.held import title_of
from moorage.engine.moving.journal import Clearing, Journal
from moorage.engine.moving.planner import Planner
from moorage.engine.parking.waiting_line import WaitingLine
from moorage.engine.pod_cache import PodCache
from moorage.engine.unit_terms import accelerators_of
from moorage.engine.units import Stage, Unit
from moorage.state.pods import Purpose

HOUR = 3600
_PAUSE_SECONDS = 1, 60
"""The least and the most between two looks. Within that, it is a tenth of the wait that earns moves."""
_SEARCHES_IN_A_LOOK = 3
_LEAST_REST_SECONDS = 30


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
        """By title, until when it is passed over, and for how long that was."""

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
        recent = [each for each in journal.evictions if each > unix - HOUR]
        due = {unit: self._due_at(unit) for unit in units}
        self.next_timer = min((each for each in due.values() if each > unix), default=inf)
        ready = sorted((unit for unit in units if due[unit] <= unix), key=self._line.place_of)
        if ready and recent:
            self.next_timer = min(self.next_timer, recent[0] + HOUR)
        allowance, tried = self._args.pods_per_hour - len(recent), set[Hashable]()
        for unit in ready if allowance > 0 else ():
            if not self._may_help(unit, unix) or (likeness := self._likeness(unit)) in tried:
                continue
            if len(tried) == _SEARCHES_IN_A_LOOK:
                self.next_timer = unix + self._pause
                break
            tried.add(likeness)
            if clearing := self._planner.plan(unit, journal, allowance, unix):
                return clearing
            self.rest(title_of(unit), unix, has_evicted=False)
            self.next_timer = min(self.next_timer, self._due_at(unit))
        return None

    def rest(self, title: str, unix: float, *, has_evicted: bool) -> None:
        """Each vain try doubles the rest before the next, which is long if pods paid for it."""
        least = max(self._after, _LEAST_REST_SECONDS) if has_evicted else self._pause
        most = HOUR if has_evicted else 10 * self._pause
        seconds = max(least, min(2 * self._rests.get(title, (0, 0))[1], most))
        self._rests[title] = unix + seconds, seconds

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

    def _may_help(self, unit: Unit, unix: float) -> bool:
        """Not if its room is on the way, nor if the whole cluster lacks it: moves only rearrange what is free."""
        if unit.unmade or any(pod.hold and pod.hold.purpose is not Purpose.RESERVATION for pod in unit.pods):
            return False
        reservation = self._backfill.reservations.by_holder.get(unit.gang or unit.pods[0])
        if reservation and reservation.starts_at <= unix + self._after:
            return False
        needed = 1
        if gang := unit.gang:
            if gang.spec is None or not gang.quorum(placed := gang.placed).lack():
                return False
            needed = max(1, gang.spec.minimum - len(placed) - len(gang.succeeded))
        count, needs = len(self._cluster.nodes), [unit.profile.judge(pod).needs for pod in unit.pods]
        for name in needs[0]:
            least = needed * min(each.get(name, 0) for each in needs)
            is_resource = name in unit.pods[0].traits.demand.requests
            if is_resource and least > self._cluster.resources.of(name).free[:count].clip(0).sum():
                return False
        return True

    def _likeness(self, unit: Unit) -> Hashable:
        """What fails for one lone pod fails for its replicas."""
        return unit.gang or (self._cluster.shapes.of(unit.pods[0]), unit.pods[0].work and unit.pods[0].work.queue)
