"""Makes room for work that has waited, one turn of moves at a time.

A clearing holds all its targets and the room that it frees from the start. Each turn is checked again just before it
is made, and the next waits until its replacements have nodes. If a check fails, the rest is given up.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Literal

from msgspec.structs import replace

from moorage.api.config.arguments import GangArgs, MoveArgs
from moorage.engine.actions import Action, Evict, MovesEnded, Outcome
from moorage.engine.events import EvictionRefused, JournalFound
from moorage.engine.journal import Clearing, Journal
from moorage.engine.moving.chooser import HOUR, Chooser
from moorage.engine.moving.held import Held, lineage_of, title_of
from moorage.engine.moving.mender import Mender
from moorage.engine.moving.planner import Planner
from moorage.engine.pod_cache import PodCache
from moorage.engine.units import Stage, Unit
from moorage.framework.pacing import Paced
from moorage.framework.profile import Profile
from moorage.moves.model import Move
from moorage.state.pods import Hold, PodRecord

_RETRY_SECONDS = 5


class Mover:
    """`keep` comes before every attempt, and `act` when there is nobody left to try. Its times are Unix times."""

    def __init__(
        self,
        cache: PodCache,
        args: MoveArgs,
        chooser: Chooser | None,
        planner: Planner,
        profile_for: Callable[[str], Profile],
    ) -> None:
        """Without a `chooser`, as in a plan, no time passes and it only mends gangs."""
        self.chooser, self.journal = chooser, Journal()
        self.mender = Mender(cache, args, planner, timed=chooser is not None)
        self._planner, self._profile_for = planner, profile_for
        self.held: Held | None = None
        """None between clearings."""
        self._cache, self._cluster = cache, cache.cluster
        self._timeout = GangArgs.seconds(args.timeout)
        self._refusal: EvictionRefused | None = None
        self._ask_again_at = inf
        """When to evict those of this turn that are still there."""
        self._was_woken = False
        """Whether those that wait for this turn have had an attempt since its pods went."""
        self._has_landed = True

    @property
    def next_timer(self) -> float:
        if self.held is None:
            return min(
                self.mender.next_timer, self.chooser.next_timer if self.chooser else inf
            ) - self._cache.unix_time(0)
        return min(self._ask_again_at, self.held.clearing.since + self._timeout) - self._cache.unix_time(0)

    # What happened

    def handle(self, event: JournalFound | EvictionRefused, now: float) -> None:
        if isinstance(event, JournalFound):
            self._restore(event.journal, now)
        else:
            self._note_refusal(event, now)

    def _restore(self, journal: Journal, now: float) -> None:
        """A pod that is still there under its UID, and is not leaving, was never evicted."""
        if self.held:
            self.held.release()
        self.journal, self.held = journal, None
        if journal.clearing and journal.clearing.room:
            self._cache.follow_queues(now)
            self._cache.requeue_gangs(now)
            held = self.held = Held(self._cache, journal.clearing)
            held.resume_turn()
            held.keep()
            for pod in held.originals():
                if pod.is_terminating:
                    self._cache.mark_preempted(pod)
            self._ask_again_at, self._was_woken, self._has_landed = self._cache.unix_time(now), False, False

    def note_pod(self, key: str) -> None:
        if self.held and not self._has_landed and (pod := self._cache.pods.get(key)):
            self.held.notice(pod)

    def _note_refusal(self, refusal: EvictionRefused, now: float) -> None:
        for pod in self.held.originals() if self.held else ():
            if pod.key in refusal.survivors and not pod.is_terminating:
                self._cache.spare(pod)
                self._refusal = refusal
                self._ask_again_at = self._cache.unix_time(now) + _RETRY_SECONDS

    # Attempts

    def keep(self) -> None:
        if held := self.held:
            held.keep()
            if not self._was_woken and not held.is_vacating:
                self._was_woken = True
                for unit in (held.unit, *(self._cache.unit_of(pod) for _, pod in held.arrived())):
                    self._wake(unit)

    def attempt(self, unit: Unit, run: Callable[[], Outcome]) -> Outcome:
        """In a chain, a target may also be held for a later turn, whose pods must not count against a replacement."""
        held = self.held
        turn = held.turn(held.clearing.turn) if held and unit.gang else []
        # A leader that comes before its workers is placed only if they will fit, on the room that is held for them.
        is_moving = bool(turn) and turn[0].lineage == title_of(unit)
        targets = {entry.to for entry, pod in held.arrived() if pod in unit.pods} if held else None
        if is_moving:
            targets = {entry.to for entry in turn}
        if not (held and targets):
            return run()
        later = {pod: pod.hold for pod in held.holders if pod.hold and pod.held_on in targets and pod not in unit.pods}
        if not later or (not is_moving and self._planner.fits(unit, "" if unit.gang else min(targets))):
            return run()
        for pod in later:
            self._cluster.release(pod)
        try:
            outcome = run()
        finally:
            if not unit.gang:
                self._cluster.hold_all(later)
        return outcome if not unit.gang else self._paced(outcome, later)

    def _paced(self, outcome: Outcome, later: dict[PodRecord, Hold]) -> Paced[list[Action]]:
        try:
            return outcome if isinstance(outcome, list) else (yield from outcome)
        finally:
            self._cluster.hold_all(later)

    # Acting

    def act(self, now: float) -> list[Action] | None:
        """None if there is nothing to do."""
        unix = self._cache.unix_time(now)
        if self.held is None:
            clearing = self.mender.choose(self.journal, now)
            if clearing is None and self.chooser:
                clearing = self.chooser.choose(self.journal, now)
            if clearing is None:
                return [] if self.mender.retell() else None
            self.held, self._has_landed, self._was_woken = Held(self._cache, clearing), True, True
            self.held.keep()
            self._wake(self.held.unit)  # So that its pods say what they wait for.
        held = self.held
        is_late = unix >= held.clearing.since + self._timeout
        if not self._has_landed:
            if not held.has_landed:
                return self._pursue_turn(held, unix, is_late=is_late)
            self._has_landed, self._refusal, self._ask_again_at = True, None, inf
            self._settle([pod for _, pod in held.arrived()], unix)
            if self._wake(held.unit):
                return []
        if (unit := held.unit) is None:
            # Until they are bound, only the journal keeps their room across a crash.
            is_binding = any(pod.node and not held.is_bound(pod) for pod in held.waiting)
            return None if is_binding and not is_late else self._conclude(held, unix)
        if not held.turn(held.clearing.turn + 1):
            is_trying = unit.stage is not Stage.PARKED and not is_late
            return None if is_trying else self._end(held, "stopped", "it still does not fit", unix)
        return self._try_turn(held, held.clearing.turn + 1, unix, is_late=is_late)

    def _pursue_turn(self, held: Held, unix: float, *, is_late: bool) -> list[Action] | None:
        entries, refusal = held.turn(held.clearing.turn), self._refusal
        staying = [pod for pod in held.originals() if not (pod.is_terminating or pod.being_preempted)]
        is_untouched = len(staying) == len(entries)
        if refusal and staying and (is_late or (is_untouched and not refusal.may_pass)):
            return self._end(held, "stopped", f"{staying[0].key} could not be evicted: {refusal.message}", unix)
        if is_untouched and held.unit is None:
            return self._conclude(held, unix)
        if held.has_lost_controller:
            return self._end(held, "stopped", f"{entries[0].lineage} was deleted", unix)
        if is_late:
            what = "has not gone" if held.is_vacating else "has no replacement with a node"
            return self._end(held, "stopped", f"{entries[0].pod} {what} after {self._timeout:g} s", unix)
        if unix < self._ask_again_at:
            return None
        self._ask_again_at = inf
        if is_untouched:
            self._ask_again_at = unix + _RETRY_SECONDS
            return self._try_turn(held, held.clearing.turn, unix, is_late=False)
        # A gang that has lost some members is not saved by sparing the rest.
        return self._evict(held, staying, unix) if staying else None

    def _try_turn(self, held: Held, turn: int, unix: float, *, is_late: bool) -> list[Action] | None:
        unit = held.unit
        assert unit
        entries = [entry for entry in held.clearing.moves if entry.turn >= turn]
        pods = [held.original(entry) for entry in entries]
        if None in pods:
            return self._end(held, "stopped", f"{entries[pods.index(None)].pod} has gone by itself", unix)
        if held.has_lost_room:
            return self._end(held, "stopped", "room that was held has been given up", unix)
        moves = [Move(pod, entry.node, entry.to) for entry, pod in zip(entries, pods, strict=True) if pod]
        # The replacement of an earlier turn may not be ready yet.
        if spent := next(self._spent_budgets(moves), None):
            return self._end(held, "stopped", f"the disruption budget {spent} is spent", unix) if is_late else None
        if fault := self._planner.fault(unit, moves, held.holders, self.journal, unix):
            return self._end(held, "stopped", fault, unix)
        leaving = [move.pod for move, entry in zip(moves, entries, strict=True) if entry.turn == turn]
        if turn != held.clearing.turn:
            held.begin_turn(replace(held.clearing, turn=turn, since=unix))
            recent = (each for each in self.journal.evictions if each > unix - HOUR)
            self.journal = replace(self.journal, evictions=(*recent, *[unix] * len(leaving)))
        self._has_landed, self._was_woken, self._ask_again_at = False, False, inf
        return self._evict(held, leaving, unix)

    def _spent_budgets(self, moves: Sequence[Move]) -> Iterator[str]:
        budgets = self._cluster.budgets
        wanted = Counter((move.pod.gang or move.pod, each) for move in moves for each in budgets.covering(move.pod))
        return (budget.key for (_, budget), count in wanted.items() if count > budget.remaining)

    def _evict(self, held: Held, pods: Sequence[PodRecord], unix: float) -> list[Action]:
        clearing, unit = held.clearing, held.unit
        targets = {entry.pod: entry.to for entry in clearing.moves}
        for pod in pods:
            self._cache.doom(pod)
        self._refusal, self.journal = None, replace(self.journal, clearing=clearing)
        waited = f", which has waited {unix - self._cache.unix_time(unit.waits_since):.0f} s" if unit else ""
        why = f"to make room for {clearing.title}{waited} (move {clearing.turn + 1} of {clearing.moves[-1].turn + 1})"
        if lineage_of(pods[0]) == clearing.title:
            why = f"so that {clearing.title} starts again whole, since its domain has no room for all of it"
        elif unit and unit.gang and unit.gang.is_in_part:
            why = f"to mend {clearing.title} (move {clearing.turn + 1} of {clearing.moves[-1].turn + 1})"
        profile = self._profile_for(pods[0].scheduler_name)
        return [Evict(pods, [targets[pod.key] for pod in pods], held.waiting, self.journal, why, profile)]

    def _conclude(self, held: Held, unix: float) -> list[Action]:
        if placed := [pod for pod in held.waiting if pod.node]:
            self._settle(placed, unix)
            return self._end(held, "done", "", unix)
        return self._end(held, "stopped", "it no longer waits", unix)

    def _end(self, held: Held, outcome: Literal["done", "stopped"], reason: str, unix: float) -> list[Action]:
        clearing, unit, waiting = held.clearing, held.unit, held.waiting
        for pod in held.originals():
            if pod.being_preempted and not pod.is_terminating:
                self._cache.spare(pod)
        if outcome == "stopped":
            # Whatever went wrong with these, they are not the ones to try next.
            self._settle([*held.originals(), *(pod for _, pod in held.arrived())], unix)
        held.release()
        self.mender.rest(clearing.title, unix)
        if self.chooser:
            self.chooser.rest(clearing.title, unix, has_evicted=clearing.turn >= 0)
        self._wake(unit)
        self.held, self._refusal, self._ask_again_at = None, None, inf
        self.journal = replace(self.journal, clearing=None)
        message = _outcome_in_words(clearing, reason)
        profile = self._profile_for(waiting[0].scheduler_name if waiting else "")
        return [MovesEnded(outcome, waiting, self.journal, message, profile)]

    def _settle(self, pods: Sequence[PodRecord], unix: float) -> None:
        """So that no two clearings undo each other."""
        settled = {key: until for key, until in self.journal.settled.items() if until > unix}
        self.journal = replace(self.journal, settled=settled | {pod.key: unix + HOUR for pod in pods})

    def _wake(self, unit: Unit | None) -> bool:
        if unit is None or unit.stage is not Stage.PARKED:
            return False
        self._cache.activate(unit)
        return True


def _outcome_in_words(clearing: Clearing, reason: str) -> str:
    if reason:
        return f"stopped moving pods for {clearing.title}: {reason}"
    count = sum(entry.turn <= clearing.turn for entry in clearing.moves)
    return f"{clearing.title} has its room, after {count} pod{' was' if count == 1 else 's were'} moved"
