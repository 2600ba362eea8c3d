"""Who gets a reservation, and who may use its room meanwhile.

Each reservation is whole, and shares no node with another. So none waits for room that another holds in part. A
claimant decides without the reservations that it outranks, and those that it then overlaps are made anew. The foremost
claimant therefore always has one, and nothing starves.
"""

from collections.abc import Callable, Sequence
from math import inf

from msgspec.structs import replace

from moorage.api.run_times import BORROWED, OWNERS_OF_BATCH_WORK, UNSTATED
from moorage.engine.actions import Action, Consult, Outcome, ReviewVictims
from moorage.engine.backfill.forecast import Nodes, Seeker, reserved_nodes, soonest_room
from moorage.engine.backfill.reservations import Reservation, Reservations, viewpoint_of
from moorage.engine.backfill.seekers import Outlasted, Recalled, lone_seeker
from moorage.engine.gang_units import FIRST_OF_ALL
from moorage.engine.parking.waiting_line import WaitingLine
from moorage.engine.pod_cache import PodCache
from moorage.engine.unit_terms import AT_ONCE, accelerators_of, notice_of, stay_of
from moorage.engine.units import Stage, Unit
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.gangs.eviction import Clearance
from moorage.state.changes import Cause, Change
from moorage.state.pods import Hold, Holder, PodRecord, Purpose

_NOBODY = frozenset[Holder]()
_PLAN_SECONDS = 300
"""An attempt keeps a reservation that is younger than this without looking for a better one."""
_CLAIMANTS_TRIED = 4
_REVIEW_SECONDS = 1


class Backfill:
    """It exists only where time passes. `review` comes before every `attempt`, and the rest is called within that."""

    def __init__(self, cache: PodCache, line: WaitingLine, reserve_after: float, most: int, seed: int) -> None:
        self.reservations = Reservations(cache)
        self._cache, self._cluster, self._line = cache, cache.cluster, line
        self._reserve_after, self._most, self._seed = reserve_after, most, seed
        self.has_quota: Callable[[Unit], bool] = lambda _: True
        self.overridden_by: Callable[[Unit, Sequence[Unit]], Sequence[Unit]] = lambda *_: ()
        """Of these holders, those whose reservations must give way to the unit's rights in its queue."""
        self._quota_stamp: object = None
        self._review_at, self._ended = -inf, 0
        self._passed_over: set[Unit] = set()
        """They found no room beside the reservations that outrank them, and none of those has ended since."""
        self._own: dict[PodRecord, Hold] = {}
        """With the next four, of the attempt under way."""
        self._outranked = self._overridden = self._borrowed = _NOBODY
        self._has_claimed = False

    @property
    def next_timer(self) -> float:
        return min(self._line.next_claim, self.reservations.next_change - self._cache.unix_time(0))

    @property
    def _unix_now(self) -> float:
        return self._cache.unix_time(self._line.now)

    # Between attempts

    def review(self) -> None:
        """Give an attempt to each unit that has something to do about a reservation."""
        line, reservations = self._line, self.reservations
        is_due = self._unix_now >= reservations.next_change
        for each in reservations.follow(self._unix_now):
            if each.unit.stage is Stage.PARKED and (each.has_slipped or self._has_borrowers_to_recall(each)):
                self._cache.activate(each.unit)
            elif is_due and each.starts_at == inf:
                self._offer(each)
        if reservations.by_holder and (queues := self._cluster.queues):
            self._review_quota((self._cluster.log.cursor(), queues.version))
        if self._ended != reservations.ended:
            self._ended, self._review_at = reservations.ended, -inf
            self._passed_over.clear()
        if line.now >= min(self._review_at, line.next_claim):
            claimants = line.claimants(_CLAIMANTS_TRIED)
            # Only where the order changes with time can one of them come to outrank a holder.
            self._review_at = line.now + _REVIEW_SECONDS if claimants and line.by_urgency else inf
            if chosen := next(filter(self._is_next, claimants), None):
                chosen.is_claiming = True
                self._cache.activate(chosen)
                self._review_at = -inf

    def _review_quota(self, stamp: object) -> None:
        """A reservation holds no quota. Work that has lost its own must not keep nodes from other queues."""
        if stamp != self._quota_stamp:
            for each in self.reservations.by_holder.values():
                if each.unit.stage is Stage.PARKED and not self.has_quota(each.unit):
                    self._cache.activate(each.unit)
            self._quota_stamp = stamp

    def _has_borrowers_to_recall(self, reservation: Reservation) -> bool:
        if reservation.starts_at > self._unix_now:
            return False
        viewpoint, pods = (
            viewpoint_of(reservation.unit, self._unix_now),
            frozenset(self.reservations.pods_on(reservation)),
        )
        is_news, reservation.recalled_among = pods != reservation.recalled_among, pods
        return is_news and any(viewpoint.may_recall(pod) and not pod.being_preempted for pod in pods)

    def _offer(self, reservation: Reservation) -> None:
        """Its start has become unknown, so its room can be lent again."""
        for pod in reservation.unit.pods:
            if pod.held_on:
                self._cache.parking.note(Change(Cause.POD_LEFT, pod.held_on, pod))

    def _is_next(self, claimant: Unit) -> bool:
        ahead = len(self._ahead_of(claimant))
        return not ahead or (claimant not in self._passed_over and self._has_slot(claimant, ahead))

    def _has_slot(self, unit: Unit, ahead: int) -> bool:
        return ahead < (self._most if unit.gang else 1)

    def _ahead_of(self, unit: Unit) -> set[Holder]:
        place_of = self._line.place_of
        own, others = place_of(unit), self.reservations.by_holder.items()
        return {holder for holder, each in others if each.unit is not unit and place_of(each.unit) < own}

    def _claims_at(self, unit: Unit) -> float:
        """Among lone pods only batch work reserves, so that a service's pod waits as it would under kube-scheduler."""
        pod = unit.pods[0]
        is_batch = unit.gang or self._line.by_urgency or pod.terms.seconds < inf or accelerators_of(self._cluster, pod)
        is_batch = is_batch or (pod.owner is not None and pod.owner[0] in OWNERS_OF_BATCH_WORK)
        return unit.waits_since + self._reserve_after if is_batch else inf

    # An attempt

    def attempt(self, unit: Unit, run: Callable[[Unit, float], Outcome], fits: Callable[[Unit], bool]) -> Outcome:
        """Run it without the reservations that it outranks or may borrow from."""
        unit.claims_at = inf
        if not self._cluster.reserved_for:
            return run(unit, self._line.now)
        pods = list(unit.pods)
        self._own = {pod: pod.hold for pod in pods if pod.hold and pod.hold.purpose is Purpose.RESERVATION}
        self._has_claimed = False
        try:
            self._lift(unit, fits)
            outcome = run(unit, self._line.now)
        except BaseException:
            self._conclude(unit, pods, [])
            raise
        return self._conclude(unit, pods, outcome) if isinstance(outcome, list) else self._paced(unit, pods, outcome)

    def _paced(self, unit: Unit, pods: Sequence[PodRecord], outcome: Paced[list[Action]]) -> Paced[list[Action]]:
        actions: list[Action] = []
        try:
            actions = yield from outcome
        finally:
            self._conclude(unit, pods, actions)
        return actions

    def _lift(self, unit: Unit, fits: Callable[[Unit], bool]) -> None:
        cluster, own = self._cluster, {unit.gang or unit.pods[0]} if self._own else set[Holder]()
        is_unfinished = unit.order[0] == FIRST_OF_ALL
        if is_unfinished or self._line.now >= self._claims_at(unit):
            ahead = self._ahead_of(unit)
            if is_unfinished or self._has_slot(unit, len(ahead)):
                self._outranked = frozenset(self.reservations.by_holder.keys() - ahead - own)
        if cluster.queues:
            others = {
                each.unit: holder for holder, each in self.reservations.by_holder.items() if each.unit is not unit
            }
            self._overridden = frozenset(others[each] for each in self.overridden_by(unit, list(others)))
        notice = notice_of(cluster, unit)
        if notice < inf and (loans := self.reservations.loans()):
            stay = stay_of(cluster, unit)
            offers = [max((each.lenders for each in loans if stay <= each.window), key=len, default=_NOBODY)]
            if notice == AT_ONCE and offers[0] != loans[-1].lenders:
                offers.append(loans[-1].lenders)  # Only if it must, for that may cost it its work.
            # A loan is for room that is free: nothing is evicted for it.
            for lenders in offers if offers[-1] - own - self._outranked else ():
                cluster.lent = self._outranked | lenders | own
                if fits(unit):
                    self._borrowed = lenders - own - self._outranked
                    break
        cluster.lent = self._outranked | self._overridden | self._borrowed

    def _conclude(self, unit: Unit, pods: Sequence[PodRecord], actions: list[Action]) -> list[Action]:
        cluster = self._cluster
        if actions and isinstance(actions[0], (Consult, ReviewVictims)) and not pods[0].hold:
            self._cluster.hold_all(self._own)
        for pod, hold in self._own.items():
            if pod.hold is hold and unit.stage is Stage.PARKED and not self._has_claimed:
                cluster.release(pod)  # It no longer waits for room, but for its queue, say.
            if hold.node not in (pod.node, pod.held_on):
                self._cache.parking.note(Change(Cause.POD_LEFT, hold.node, pod))
        self._displace(pods)
        for each in filter(None, map(self.reservations.by_holder.get, self._overridden)):
            if any(pod.node in each.nodes for pod in pods):
                self._end(each)
        self._overridden = _NOBODY
        self._own, self._outranked, self._borrowed, cluster.lent = {}, _NOBODY, _NOBODY, _NOBODY
        return actions

    def note_placed(self, unit: Unit) -> None:
        """Its pods have their nodes. If any is on borrowed room, all are marked, so that a restart knows."""
        if all(each.pod.terms is UNSTATED for each in unit.bindings):
            return
        lent = (self.reservations.by_holder[holder].nodes for holder in self._borrowed)
        has_borrowed = any(each.node in nodes for nodes in lent for each in unit.bindings)
        for each in unit.bindings:
            if has_borrowed or each.pod.terms.has_borrowed:
                each.pod.terms = each.pod.terms._replace(has_borrowed=has_borrowed)
            self._cluster.set_bound_at(each.pod, self._unix_now)
        if has_borrowed:
            mark = {BORROWED: "true"}
            unit.bindings = [replace(each, annotations={**(each.annotations or {}), **mark}) for each in unit.bindings]

    def claim_alone(self, unit: Unit, judge: Judge) -> Paced[Clearance | None]:
        return self.claim(unit, lambda: lone_seeker(self._cluster, unit.pods[0], judge, self._seed))

    def claim(self, unit: Unit, seek: Callable[[], Seeker]) -> Paced[Clearance | None]:
        """It fits nowhere and can preempt nobody. Reserve room if it may. Returns any borrowers to evict for it."""
        unit.is_claiming = False
        if self._overridden:
            # It may start or evict there. Were it to reserve too, the two could displace each other for ever.
            self._cluster.lent = self._outranked | self._borrowed
        self._has_claimed, now, claims_at = True, self._line.now, self._claims_at(unit)
        known, nodes = self.reservations.by_holder.get(unit.gang or unit.pods[0]), self._cluster.nodes.row_of
        seeker, ahead = None, len(self._ahead_of(unit)) if now >= claims_at else self._most
        is_intact = known and known.nodes <= nodes.keys() and not known.has_slipped
        if is_intact and now < min(hold.since for hold in self._own.values()) + _PLAN_SECONDS:
            seeker = seek()
        if seeker and len(self._own) == sum(count for _, count in seeker.roles):
            self._cluster.hold_all(self._own)
        elif not known and not self._has_slot(unit, ahead):
            unit.claims_at = claims_at
            return None
        elif found := (yield from self._find_room(unit, seeker := seeker or seek())):
            self._cluster.hold_all({pod: Hold(node, Purpose.RESERVATION, now) for pod, node in found.items()})
            if known:
                known.promised = None
        else:
            if ahead:
                unit.claims_at = claims_at
                self._passed_over.add(unit)
            return None
        self._displace(unit.pods)
        return (yield from self._recall(unit, seeker))

    def _find_room(self, unit: Unit, seeker: Seeker) -> Paced[Nodes | None]:
        viewpoint = viewpoint_of(unit, self._unix_now)
        if room := soonest_room(self._cluster, seeker, viewpoint):
            return room.nodes
        clearance = yield from seeker.clear(Outlasted(viewpoint.priority + 1, unit.gang))
        is_apart = clearance and reserved_nodes(self._cluster).isdisjoint(clearance.nodes.values())
        return clearance.nodes if clearance and is_apart else None

    def _recall(self, unit: Unit, seeker: Seeker) -> Paced[Clearance | None]:
        """Borrowers go only when nothing else is in the way."""
        cluster, viewpoint = self._cluster, viewpoint_of(unit, self._unix_now)
        held = {pod: pod.hold for pod in unit.pods if pod.hold}
        pods = [pod for node in {hold.node for hold in held.values()} for pod in cluster.pods_on(node)]
        if not any(viewpoint.may_recall(pod) and not pod.being_preempted for pod in pods):
            return None
        if unit.gang is None and any(pod.being_preempted for pod in pods):
            return None
        for pod in held:
            cluster.release(pod)
        clearance = yield from seeker.clear(Recalled(viewpoint.priority + 1, viewpoint, unit.gang))
        if clearance and clearance.victims:
            return clearance
        self._cluster.hold_all(held)
        return None

    def _displace(self, pods: Sequence[PodRecord]) -> None:
        """End the outranked reservations that these pods now overlap, and any that are one too many."""
        if not self._outranked:
            return
        taken, by_holder = {pod.node or pod.held_on for pod in pods}, self.reservations.by_holder
        outranked = sorted(map(by_holder.__getitem__, self._outranked), key=lambda each: self._line.place_of(each.unit))
        ahead = len(by_holder) - len(outranked) - bool(self._own)
        ahead += any(pod in self._cluster.reserved_for for pod in pods)
        for each in outranked:
            if taken.isdisjoint(each.nodes) and self._has_slot(each.unit, ahead):
                ahead += 1
            else:
                self._end(each)

    def _end(self, reservation: Reservation) -> None:
        if held := [pod for pod in reservation.unit.pods if pod in self._cluster.reserved_for]:
            for pod in held:
                self._cache.release(pod)
            if reservation.unit.stage is Stage.PARKED:
                self._cache.activate(reservation.unit)
