"""One attempt to start work that is in a queue, and what wakes it again if it must wait."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from moorage.api.queues.model import Amounts
from moorage.api.run_times import UNSTATED
from moorage.engine.actions import Action, ClearNomination, Reject
from moorage.engine.attempts import PARKED_SECONDS, Attempts
from moorage.engine.parking.waiting_line import WaitingLine
from moorage.engine.pod_cache import PodCache
from moorage.engine.quota.grudges import Grudges
from moorage.engine.quota.keepers import Keepers
from moorage.engine.quota.line import Line, Place, place_of
from moorage.engine.quota.reclaim import Reclaim
from moorage.engine.quota.turn import Means, Offer, Turn
from moorage.engine.quota.urgency import urgent_place
from moorage.engine.quota.vacancies import vacant_quota
from moorage.engine.quota.verdict import Verdict, hopes_in, unheld, weigh
from moorage.engine.quota.waitlist import Waitlist
from moorage.engine.quota.wording import held_up, lacking_nodes, making_room, without_nodes
from moorage.engine.units import Grant, Stage, Unit
from moorage.framework.internal_plugin import PluginError
from moorage.framework.pacing import finish
from moorage.queues.dialect import Kept, Way
from moorage.queues.dialects import Dialects
from moorage.queues.flavoring import Flavoring
from moorage.state.changes import Cause, Change
from moorage.state.pods import Gang, PodRecord, Work
from moorage.state.queues.tree import Queue
from moorage.state.seats import NEVER

if TYPE_CHECKING:
    from moorage.engine.gang_attempts import GangAttempts

_ACTIVE, _PARKED = Stage.ACTIVE, Stage.PARKED  # Python 3.11 is slow to look up an enum's members.
_PLACING = (Stage.BUSY, Stage.PERMIT)
_NO_OFFER = Verdict(())


def work_of(unit: Unit) -> Work | None:
    """None too where the queue's own controller has admitted it, so that it is only to be placed."""
    for pod in unit.pods:
        if work := pod.work:
            return None if work.terms.admission else work
    return None


class Admission:
    """It is the scheduling queue's `Sideline` for units that are in queues, and hears what the parking hears.

    Work is placed by the ordinary attempt, under a `Grant`. Only if that finds no room are other ways weighed.
    """

    def __init__(
        self,
        cache: PodCache,
        attempts: Attempts,
        gangs: "Callable[[], GangAttempts]",
        urgency: WaitingLine | None,
        *,
        live: bool,
    ) -> None:
        """With `urgency`, work of one priority in a queue is ordered as that line would."""
        queues = cache.cluster.queues
        assert queues
        self.dialects = Dialects(queues)
        self.admitted, self.evicted = Counter[Queue](), Counter[Queue]()
        self._cache, self._queues, self._live = cache, queues, live
        self._line = Line(self._rank, self.dialects)
        if urgency:
            self._line.reorder = partial(urgent_place, urgency)
        self._waitlist = Waitlist(cache.cluster, self._line, cache.preempted, urgency)
        self._parties = self._waitlist.parties
        self._keepers = Keepers(self._line.head_of, self._waitlist.stir)
        self._line.on_round = self._keepers.begin_round
        self.means = Means(cache, queues, attempts, gangs, Flavoring(queues, live=live), Grudges(), self._keepers)
        self._held_up: dict[Unit, None] = {}
        self._nominees: dict[Queue, tuple[Unit, Way | Kept]] = {}
        """A queue's head, with the way that it was ranked for, or what it keeps from others."""
        self._chosen: tuple[Unit, Way] | None = None
        self._verdict = _NO_OFFER
        """Of the attempt that is under way."""
        self._version = -1
        cache.queue.sideline = cache.parking.listener = self
        cache.on_requeue = self._note_gang

    def turn(self, unit: Unit, work: Work) -> Turn:
        return Turn(self.means, self.dialects[work.queue.project], unit, work)

    def _count(self, counts: Counter[Queue], queue: Queue) -> None:
        """A count would keep its queue alive for ever, so those of deleted ones are dropped as others come."""
        if queue not in counts and len(counts) >= len(members := self._queues.members):
            for gone in [each for each in counts if members.get(each.key) is not each]:
                del counts[gone]
        counts[queue] += 1

    # The line

    def place_of(self, unit: Unit, work: Work) -> Place:
        place, reorder = place_of(unit, work), self._line.reorder
        return reorder(unit, work.queue, place) if reorder else place

    def enter(self, unit: Unit) -> bool:
        if (work := work_of(unit)) is None:
            return False
        if self._parties:
            self._waitlist.remove(unit)
            if not unit.attempts:
                self._stir(work)
        self._held_up.pop(unit, None)
        self._line.enter(unit, work)
        return True

    def leave(self, unit: Unit) -> None:
        if self._line.leave(unit) and self._parties:
            self._waitlist.remove(unit)
            if work := work_of(unit):
                self._stir(work)
        self._held_up.pop(unit, None)

    def pop(self, rival: Place | None) -> Unit | None:
        while True:
            if self._version != self._queues.version or self._waitlist.has_news or self._line.shortened:
                self._wake()
            if (unit := self._line.pop(rival)) is None:
                if rival is None and self._waitlist.call_the_stirred():
                    continue
                return None
            if self._is_overtaken(unit):
                self._line.recall(unit)
                continue
            if unit.stage is _ACTIVE:
                return unit
            if unit.stage is not _PARKED or self._is_helped(unit):
                self._cache.parking.remove(unit)
                self._waitlist.remove(unit)
                return unit

    def _rank(self, unit: Unit) -> Place:
        if (work := work_of(unit)) is None or work.queue.problem:
            return ()
        pods = [pod for pod in unit.pods if pod.work is work] if unit.gang else unit.pods
        nominate = self.dialects[work.queue.project].nominate
        if unit.attempts:
            with self.means.flavoring.supposing(pods, {}):
                rank, way = nominate(work, pods)
        else:
            rank, way = nominate(work, pods)
        if way and not work.charges:
            self._nominees[work.queue] = unit, way
        elif self._nominees:
            self._nominees.pop(work.queue, None)
        return rank

    def _is_overtaken(self, unit: Unit) -> bool:
        """Whether those before it in this round took the quota that it was ranked for. It is then ranked anew."""
        work = work_of(unit) if self._nominees else None
        chosen, self._chosen = self._nominees.pop(work.queue, None) if work else None, None
        if not (work and chosen and chosen[0] is unit):
            return False
        if isinstance(way := chosen[1], Kept):
            turn = self.turn(unit, work)
            if not (self._line.is_held_up(unit) or turn.obstacle()):
                self._keepers.of_round.append((turn, way))
            return False
        self._chosen = unit, way
        if not self.dialects[work.queue.project].allows(work, way, ()):
            return True
        return bool(self._keepers.of_round) and self._keepers.passes_over(unit, work, way)

    # What happened

    def keep_time(self, now: float) -> None:
        """Work that was too young to be evicted may be so no longer."""
        queues = self._queues
        queues.now = self._cache.unix_time(now)
        if self._live:
            self._waitlist.keep_time(now)
        if queues.awaited <= queues.now:
            queues.awaited = NEVER
            self._waitlist.call_everyone()

    @property
    def next_timer(self) -> float:
        """Rounding must not make it come a moment too early."""
        if not self._parties:
            return NEVER
        return min(self._queues.awaited - self._cache.unix_time(0) + 1e-3, self._waitlist.next_timer)

    def note(self, change: Change) -> None:
        pod = change.pod
        if pod and pod.work and change.cause is Cause.POD_LEFT:
            self._line.rerank(pod.work.queue)
            self._keepers.note_departure()
            if pod.node and not pod.being_preempted:
                self.means.grudges.forget(pod.work.queue.root)
        if self._parties:
            self._waitlist.note(change)

    def note_node(self, name: str) -> None:
        if self._parties:
            self._waitlist.note_node(name)
            self._keepers.note_node()

    def note_quota(self, pod: PodRecord) -> None:
        if pod.work and self._parties:
            self._stir(pod.work)

    def _note_gang(self, gang: Gang) -> None:
        for work in dict.fromkeys(pod.work for pod in gang.seats):
            if work and (work.charges or work.kept):
                self._keep_vacancies(work, work.kept)

    def _keep_vacancies(self, work: Work, before: Amounts) -> None:
        if (kept := vacant_quota(self._queues, work)) != work.kept:
            self._queues.keep(work, kept)
        if kept != before:
            self._queues.demand_version += 1
            self._line.rerank(work.queue)
            self._waitlist.note_freed(work.queue)

    def _stir(self, work: Work) -> None:
        queue = work.queue
        self._waitlist.stir(queue.root if self.dialects[queue.project].is_news(work) else queue)

    def _wake(self) -> None:
        line, next_in_line = self._line, list[Unit | None]()
        if self._version != self._queues.version:
            self._version = self._queues.version
            self.means.grudges.forget()
            for work in self._queues.works.values():
                self._keep_vacancies(work, work.kept)
            line.follow_edits()
            self._keepers.follow_edits()
            self._waitlist.call_everyone()
            next_in_line += [unit for unit in self._held_up if not line.is_held_up(unit)]
        next_in_line += [lane.contenders.first() for lane in line.shortened]
        for lane in line.shortened:
            self._keepers.note_shortened(lane.queue, lane.contenders.places)
        line.shortened.clear()
        for unit in next_in_line:
            if unit and unit in self._held_up:
                self._cache.activate(unit)
        self._waitlist.call()

    def _is_helped(self, unit: Unit) -> bool:
        try:
            return (work := work_of(unit)) is None or self._waitlist.is_helped(self.turn(unit, work))
        except Exception:
            return True  # The attempt will meet it too, and report it on the pod.

    def has_quota(self, unit: Unit) -> bool:
        """Whether its queue would still admit it in some way."""
        if (work := work_of(unit)) is None:
            return True
        try:
            turn, cluster = self.turn(unit, work), self._cache.cluster
            with cluster.trial():
                # An attempt counts them as gone too, and would keep the reservation.
                cluster.lift([pod for pod in self._cache.preempted if pod.node])
                return not turn.obstacle() and bool(turn.all_offers())
        except Exception:
            return False  # The attempt will meet it too, and report it on the pod.

    def overridden_by(self, unit: Unit, holders: Sequence[Unit]) -> Sequence[Unit]:
        """No reservation keeps work from room that it evicted for, and no borrower's from its entitlement."""
        if not holders or (work := work_of(unit)) is None:
            return ()
        if any(pod.nominated_node for pod in unit.pods):
            return holders
        kin = (each for each in holders if (other := work_of(each)) and other.queue.root is work.queue.root)
        borrowers = [each for each in kin if not self._is_entitled(each)]
        return borrowers if borrowers and self._is_entitled(unit) else ()

    def _is_entitled(self, unit: Unit) -> bool:
        try:
            turn = self.turn(unit, work) if (work := work_of(unit)) else None
            return turn is not None and not turn.obstacle() and any(not each.way.borrows for each in turn.all_offers())
        except Exception:
            return False  # The attempt will meet it too, and report it on the pod.

    # An attempt

    def run(self, unit: Unit, now: float) -> list[Action] | None:
        """None if no queue has a say in it."""
        if (work := work_of(unit)) is None:
            return None
        was_running, self._verdict = bool(work.charges) and _runs(work), _NO_OFFER
        if kept := work.kept:
            self._queues.keep(work, {})  # It was kept for these pods.
        try:
            actions = self._attempt(self.turn(unit, work), now)
        except PluginError as error:
            actions = self.means.attempts.fail(unit, str(error), now)
        finally:
            unit.grant = None
            if kept or (unit.gang and unit.gang.stage):
                self._keep_vacancies(work, kept)
        if unit.stage in _PLACING:
            self._line.leave(unit)
            if not was_running and (unit.bindings or _runs(work)):
                self._count(self.admitted, work.queue)
        return actions

    def _attempt(self, turn: Turn, now: float) -> list[Action]:
        unit, work, line = turn.unit, turn.work, self._line
        if unit.gang and not self._is_ready(turn):
            # No queue has heard of work whose pods have yet to come, so it holds up nobody.
            line.stand_aside(unit)
            return self._place(unit, Grant(unit.pods), now)
        if obstacle := turn.obstacle():
            line.stand_aside(unit)
            return self._refuse(turn, obstacle, now, obstacle=obstacle)
        if work.queue.spec.is_strict and not turn.nominated and line.is_held_up(unit):
            self._held_up[unit] = None
            return self._wait(unit, held_up(work), now)
        # Those that are alike in all else may differ in their claims to reserved room.
        is_ordinary = not (unit.gang or unit.is_claiming) and unit.pods[0].terms is UNSTATED
        if self._parties and is_ordinary and (message := self._waitlist.join_its_like(unit, work)):
            return self._wait(unit, message, now)
        if offer := self._plain_offer(turn):
            return self._start(turn, offer, now, partial(self._fall_back, turn, offer, now))
        with unheld(turn):
            verdict = self._verdict = weigh(turn)
        if verdict.found:
            return self._take(turn, verdict.found, now)
        if offer := next((each for each in verdict.offers if not each.way.victims), None):
            return self._start(turn, offer, now)
        with unheld(turn):
            reason = without_nodes(turn, verdict.offers[0]) if verdict.offers else turn.why_no_offer()
        return self._refuse(turn, reason, now)

    def _is_ready(self, turn: Turn) -> bool:
        unit, gang, gangs = turn.unit, turn.unit.gang, self.means.gangs()
        assert gang
        if gangs.obstacle(unit, gang):
            return False
        # If they cannot be made, the leader may still go alone, and that takes quota.
        return bool(finish(gangs.make_stand_ins(unit, gang))) or not gang.quorum([*gang.placed, *unit.pods]).lack()

    def _plain_offer(self, turn: Turn) -> Offer | None:
        """The best, if it needs no victims."""
        unit = turn.unit
        if unit.attempts:
            self.means.flavoring.give(unit.pods, {})
        chosen, self._chosen = self._chosen, None
        if chosen and chosen[0] is unit and self._keepers.refused:
            chosen = None if self._keepers.in_the_way(turn, chosen[1], unit.pods) else chosen
        if not (self._cache.cluster.holds and any(pod.hold for pod in unit.pods)):
            if chosen and chosen[0] is unit and (not unit.gang or _is_request_of(chosen[1], turn)):
                return Offer(chosen[1], unit.pods)
            offer = next(turn.offers(), None)
        else:
            # Later claimants have counted on its quota being its own, so it need not wait for their victims too.
            with unheld(turn, with_rivals=bool(turn.nominated)):
                offer = next(turn.offers(), None)
            if offer and turn.nominated and not turn.was_claimed(offer):
                return None
        return offer if offer and not offer.way.victims else None

    def _start(
        self, turn: Turn, offer: Offer, now: float, fall_back: Callable[[], list[Action] | None] | None = None
    ) -> list[Action]:
        unit = turn.unit
        self.means.flavoring.give(unit.pods, offer.way.flavors)
        self._admit(turn.work, offer)
        grant = Grant(offer.pods, fall_back, partial(lacking_nodes, turn, offer))
        actions = self._place(unit, grant, now)
        if unit.stage is _PARKED and unit not in self._waitlist:
            self._file(turn, actions)
        return actions

    def _place(self, unit: Unit, grant: Grant, now: float) -> list[Action]:
        unit.grant = grant
        outcome = self.means.gangs().run(unit, unit.gang, now) if unit.gang else self.means.attempts.run(unit, now)
        return outcome if isinstance(outcome, list) else finish(outcome)

    def _fall_back(self, turn: Turn, tried: Offer, now: float) -> list[Action] | None:
        verdict = self._verdict = weigh(turn, tried)
        if not verdict.found:
            return None
        turn.unit.attempts -= 1
        return self._take(turn, verdict.found, now)

    def _take(self, turn: Turn, found: Reclaim, now: float) -> list[Action]:
        unit, work, cache, leaving = turn.unit, turn.work, self._cache, self._verdict.awaited
        if not (found.works or found.victims or leaving):
            self._verdict = Verdict(self._verdict.offers)
            return self._start(turn, found.offer, now)
        actions = [action for each in found.works for action in self._displace(each)]
        self._release(unit, but=found.nodes)
        self.means.flavoring.give(unit.pods, found.offer.way.flavors)
        self._admit(work, found.offer)
        self.means.grudges.note(work, found.nodes, found.works)
        for each in found.works:
            self._count(self.evicted, each.queue)
        actions += self.means.attempts.preempt(unit, found.nodes, found.victims, now)
        nodes, root = set(found.nodes.values()), work.queue.root
        near = [pod for pod in leaving if pod.node in nodes or (pod.work and pod.work.queue.root is root)]
        awaited = [pod for pod in found.victims if pod.node] + near or leaving
        self._line.stand_aside(unit)
        rejections = self._wait(unit, making_room(work, found), now, keeps_holds=True)
        if awaited:
            self._waitlist.add(turn, self._verdict._replace(awaited=awaited), set())
        else:
            cache.activate(unit)  # They only held room, so no event will say that they are gone.
        return rejections + actions

    def _admit(self, work: Work, offer: Offer) -> None:
        # Where no time passes, it is later than all that is known.
        self._queues.admit(work, offer.way.flavors, NEVER if self._queues.now is None else self._queues.now)

    def _displace(self, victim: Work) -> list[Action]:
        """Take back the room that is only held for it."""
        cache, actions = self._cache, list[Action]()
        for pod in [pod for pod in victim.charges if pod.hold]:
            cache.release(pod)
            cache.gangs.touch(pod.gang)
            if unit := cache.units.get(pod.key):
                actions.append(ClearNomination(pod))
                if unit.stage is _PARKED:
                    cache.activate(unit)
        return actions

    def _refuse(self, turn: Turn, reason: str, now: float, obstacle: str = "") -> list[Action]:
        actions = self._wait(turn.unit, reason, now)
        self._file(turn, actions, obstacle)
        return actions

    def _file(self, turn: Turn, actions: list[Action], obstacle: str = "") -> None:
        message = next((each.message for each in actions if type(each) is Reject), "")
        with unheld(turn):
            hopes = hopes_in(turn, self._verdict.offers)
        self._waitlist.add(turn, self._verdict, hopes, obstacle, message)
        if self._line.head_of(turn.work.queue) is turn.unit:
            self._keepers.note_refusal(turn)

    def _wait(self, unit: Unit, reason: str, now: float, *, keeps_holds: bool = False) -> list[Action]:
        """It is in no lot of the parking, since no change of the nodes alone would help it."""
        cache = self._cache
        unit.attempts += 1
        unit.advice = unit.approved = None
        if not keeps_holds:
            self._release(unit)
        if unit.gang:
            actions = self.means.gangs().wait(unit, unit.gang, f"waits: {reason}", now)
            cache.parking.remove(unit)
            return actions
        cache.queue.note_failure(unit, now)
        # Live, the figures in its reason are brought up to date now and then.
        cache.queue.move(unit, _PARKED, now + PARKED_SECONDS if self._live else None)
        return [Reject(unit.pods[0], reason if reason.endswith(".") else f"{reason}.", unit.profile)]

    def _release(self, unit: Unit, but: Mapping[PodRecord, str] = {}) -> None:
        for pod in unit.pods:
            if pod.hold and but.get(pod) != pod.held_on:
                self._cache.release(pod)


def _is_request_of(way: Way, turn: Turn) -> bool:
    """A gang may have been given stand-ins since it was ranked."""
    pods, work = turn.unit.pods, turn.work
    has_flavors = all(work.pods[pod] in way.flavors for pod in pods)
    return has_flavors and turn.means.queues.request(work, pods, way.flavors) == way.request


def _runs(work: Work) -> bool:
    return any(pod.node and not pod.being_preempted for pod in work.charges)
