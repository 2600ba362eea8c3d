"""One attempt to schedule a gang, and what follows when it does not fit."""

from collections.abc import Callable, Sequence

import numpy as np
from msgspec.structs import replace

from moorage.api.config.arguments import GangArgs
from moorage.api.config.model import ExtenderConfig
from moorage.engine.actions import Abandon, Action, Reject
from moorage.engine.attempts import Attempts
from moorage.engine.backfill.seekers import gang_seeker
from moorage.engine.extenders import interested
from moorage.engine.parking.wants import EVICTS_NOBODY
from moorage.engine.pod_cache import PodCache
from moorage.engine.units import Stage, Unit
from moorage.framework.internal_plugin import Binding, PluginError
from moorage.framework.pacing import Paced
from moorage.framework.preemption.policy import policy_for
from moorage.gangs.demands import Batch
from moorage.gangs.eviction import Clearance, Evictor
from moorage.gangs.placement import GangPlacer
from moorage.gangs.reasons import why_waiting
from moorage.gangs.roles import Context
from moorage.gangs.shortfall import Shortfall
from moorage.state.changes import Cause, Change
from moorage.state.pods import Gang, Hold, PodRecord, Purpose
from moorage.state.seats import NEVER, SEAL

_GATHERING_SECONDS = 1
"""Live, members arrive one by one, and a gang that is still growing is not worth a complaint on each."""
_UNTOLD_GATHERING_SECONDS = 2
"""For a gang that may start without the rest. Kueue lifts its gates in batches, a second apart."""
_FIRM_SECONDS = 300
"""The longest that binds may keep failing before the members' room is given up."""
_Holds = dict[PodRecord, Hold]


def _awaits_room(pod: PodRecord) -> bool:
    """Whether its room is as good as certain."""
    return pod.hold is not None and pod.hold.purpose in (Purpose.NOMINATION, Purpose.FOLLOWER, Purpose.CLEARING)


class GangAttempts:
    """No member is given a node unless the gang's minimum has room, or its leader has been let go alone."""

    def __init__(
        self,
        cache: PodCache,
        attempts: Attempts,
        args: GangArgs,
        seed: int,
        extenders: Sequence[ExtenderConfig],
        live: bool,
        timed: bool,
    ) -> None:
        self.searches_out_of_budget = 0
        self.mend: Callable[[Unit, Gang, float], str] = lambda *_: ""
        """Is told of a gang that runs in part and has no room for the rest, and says what becomes of it."""
        self._cache, self._cluster, self._queue, self._attempts = cache, cache.cluster, cache.queue, attempts
        self._seed, self._live = seed, live
        # In a plan no time passes, and nothing may be held or deleted for a gang that waits.
        durations = (args.reserve_after, args.leader_alone_after, args.incomplete_timeout)
        self._reserve_after, self._leader_alone_after, self._incomplete_timeout = (
            args.seconds(each) if timed else NEVER for each in durations
        )
        self._vetoing = [each for each in extenders if each.filter_verb and not each.ignorable]

    def run(self, unit: Unit, gang: Gang, now: float) -> Paced[list[Action]]:
        unit.attempts += 1
        held = self._release(unit.pods)
        try:
            actions = yield from self._decide(unit, gang, held, now)
        except PluginError as error:
            actions = self._attempts.fail(unit, str(error), now)
        for pod, hold in held.items():
            if hold.node not in (pod.node, pod.held_on):
                self._cache.parking.note(Change(Cause.POD_LEFT, hold.node, pod))
        return actions

    def bind_failed(self, own: Unit, gang: Gang, message: str, now: float) -> list[Action]:
        pod, node = own.pods[0], own.bindings[0].node
        actions = self._attempts.fail(own, message, now)
        gang.message = gang.message or f"gang {gang.key} could not bind {pod.name}: {message}"
        gang.refused_since = now if gang.refused_since is None else gang.refused_since
        has_rejoined = self._cache.rejoin(own)
        if not gang.placed or now >= gang.refused_since + min(_FIRM_SECONDS, self._incomplete_timeout):
            # Room is kept only to finish a gang that is in part. Binds that never succeed must not block others.
            # A pod's status says where room is held for it, so those that have been told must be told again.
            told = [member for member in gang.seats if member.held_on and not member.is_expected]
            for member in gang.seats:
                self._cache.release(member)
            actions += [Reject(member, gang.message, own.profile, is_error=True) for member in told]
        elif has_rejoined:
            self._cluster.hold(pod, Hold(node, Purpose.BINDING, now))
        if self._is_doomed(gang, now) and self._give_up_at(gang) <= now:
            actions.append(self._abandon(own, gang, f"gang {gang.key} was never whole: {message}"))
        return actions

    def make_stand_ins(self, unit: Unit, gang: Gang) -> Paced[str]:
        """Make the rest of them, or say why that is not worth it."""
        samples = [pod for pod in unit.pods if pod.is_expected] if unit.unmade else []
        if samples:
            judge, count = unit.profile.judge(samples[0]), len(samples) + len(unit.unmade)
            copies = np.where(judge.could_ever_pass(), float(count), 0)
            for name, amount in judge.needs.items():
                copies = np.minimum(copies, self._cluster.resources.of(name).allocatable[judge.everywhere] // amount)
            if (most := int(copies.sum())) < count:
                return (
                    f"needs room for {count} pods that are yet to come; the nodes would hold {most} if they were empty"
                )
        while unit.unmade:
            self._cache.gangs.add_stand_ins(unit, gang)
            yield
        return ""

    def obstacle(self, unit: Unit, gang: Gang) -> str:
        """What keeps the gang from being searched for at all."""
        spec, key = gang.spec, gang.key
        if spec is None:
            return f"waits for its {key.kind.kind} {key.owner} ({key.kind.api_version}), which was not found"
        has_topology = spec.confinement or spec.is_divided or any(rule.confinement for rule in spec.subgroups)
        if problem := spec.problem or (self._cluster.topology.problem if has_topology else ""):
            return f"cannot be placed: {problem}"
        for pod in unit.pods if self._vetoing else ():
            if vetoing := interested(self._vetoing, pod):
                return f"cannot be placed: gangs are not sent to extenders, and {vetoing[0].name} is not ignorable"
        return ""

    def placement(self, unit: Unit, gang: Gang, pods: Sequence[PodRecord] | None = None) -> GangPlacer:
        assert gang.spec is not None
        return GangPlacer(
            Context(self._cluster, unit.profile, self._seed), gang, gang.spec, unit.pods if pods is None else pods
        )

    def fits(self, unit: Unit, gang: Gang) -> bool:
        """Whether its minimum could be placed now, or once that runs, a spare that may preempt. Changes nothing."""
        if self.obstacle(unit, gang):
            return False
        placement = self.placement(unit, gang)
        if placement.demands.lack() or not placement.demands.pods:
            return False
        with self._cluster.trial():
            if not placement.needed and placement.spec.spares_preempt:
                return any(placement.search(placement.demands.part(each[:1])) for each in placement.alike_spares())
            return not placement.needed or bool(placement.search(placement.demands.part(placement.needed)))

    def wait(self, unit: Unit, gang: Gang, reason: str, now: float) -> list[Action]:
        """For a reason that is found before any search."""
        return self._wait(unit, gang, reason, now, None)

    def _decide(self, unit: Unit, gang: Gang, held: _Holds, now: float) -> Paced[list[Action]]:
        may_grow = self._live and gang.spec and gang.spec.eventual and not gang.placed
        if may_grow and now < (gathered_at := unit.last_arrival + _UNTOLD_GATHERING_SECONDS):
            self._cluster.hold_all(held)
            self._queue.move(unit, Stage.BACKOFF, gathered_at)
            return []
        obstacle = self.obstacle(unit, gang)
        if not obstacle:
            obstacle = yield from self.make_stand_ins(unit, gang)
            if obstacle and (bindings := self._leader_alone(unit, gang, now)):
                return self._accept(unit, gang, bindings, now, sealed=False)
        placement = None if obstacle else self.placement(unit, gang, unit.grant.pods if unit.grant else None)
        if placement is None or placement.demands.lack() or not placement.demands.pods:
            if self._live and now < unit.last_arrival + _GATHERING_SECONDS:
                self._cluster.hold_all(held)
                self._queue.move(unit, Stage.BACKOFF, unit.last_arrival + _GATHERING_SECONDS)
                return []
            # A gang that is being moved lacks members until their replacements come.
            self._cluster.hold_all({pod: hold for pod, hold in held.items() if hold.is_for_moves})
            return self._wait(unit, gang, why_waiting(placement) if placement else obstacle, now, placement)
        placement.nominated = held
        with self._cluster.trial() as trial:
            if bindings := self._place_as_moved(placement, held) or placement.place():
                trial.commit()
        self.searches_out_of_budget += placement.ran_out
        if bindings:
            is_stalled = all(each.pod.is_expected for each in bindings) and len(bindings) < len(unit.pods)
            reason = why_waiting(placement) if is_stalled else ""
            actions = self._accept(unit, gang, bindings, now, sealed=True)
            return self._wait(unit, gang, reason, now, placement) if is_stalled else actions
        if any(hold.is_for_moves for hold in held.values()):
            # Its room is on the way, so it neither preempts nor reserves.
            reason = f"{why_waiting(placement)}; room is held for it while pods are moved"
            self._cluster.hold_all(held)
            return self._wait(unit, gang, reason, now, placement)
        if (grant := unit.grant) and grant.fall_back and (taken := grant.fall_back()) is not None:
            return taken
        if bindings := self._leader_alone(unit, gang, now):
            return self._accept(unit, gang, bindings, now, sealed=False)
        reason = why_waiting(placement) + (f"; {grant.remark()}" if grant and grant.remark else "")
        make_room = self._make_room if placement.needed else self._make_room_for_spares
        preempting = yield from make_room(unit, gang, placement, held, now)
        if any(pod.held_on for pod in unit.pods):
            is_reserving = not self._cluster.reserved_for.keys().isdisjoint(unit.pods)
            reason += "; room is held for it " + ("as it frees up" if is_reserving else "while preempted pods leave")
        if gang.is_in_part and not any(map(_awaits_room, unit.pods)):
            # One that was never whole, or whose leader only awaits its workers, has lost nothing to tell of.
            has_lost = not gang.was_never_whole() and not any(pod.is_expected for pod in unit.pods)
            if (remark := self.mend(unit, gang, now)) and has_lost:
                reason += f"; {remark}"
        return [*self._wait(unit, gang, reason, now, placement), *preempting]

    def _place_as_moved(self, placement: GangPlacer, held: _Holds) -> list[Binding] | None:
        """On the nodes that moves have found for it, if it has any."""
        if not (nodes := [hold.node for hold in held.values() if hold.is_for_moves]):
            return None
        table, demands = self._cluster.nodes, placement.demands
        within = np.zeros(len(table), bool)
        within[[table.row_of[node] for node in nodes if node in table.row_of]] = True
        return placement.search(demands.part(demands.batches), within)

    def _accept(self, unit: Unit, gang: Gang, bindings: list[Binding], now: float, *, sealed: bool) -> list[Action]:
        """Pods that exist are bound. For those that are only expected, the nodes are held."""
        for pod, node in [(each.pod, each.node) for each in bindings if each.pod.is_expected]:
            self._cluster.unplace(pod)
            self._cluster.hold(pod, Hold(node, Purpose.FOLLOWER, now))
        annotations = {SEAL: gang.seal()} if sealed else {}
        unit.bindings = [replace(each, annotations=annotations) for each in bindings if not each.pod.is_expected]
        for each in unit.bindings:
            gang.seats[each.pod] = gang.seats[each.pod]._replace(seal=annotations.get(SEAL, ""))
        gang.message, unit.reported = "", None
        if not unit.rests_until:
            gang.stuck_since = gang.refused_since = None
        return self._attempts.admit(unit, now) if unit.bindings else []

    def _leader_alone(self, unit: Unit, gang: Gang, now: float) -> list[Binding]:
        """Its workers then appear and wait, which is what makes a node autoscaler add nodes for them."""
        real = [pod for pod in unit.pods if not pod.is_expected]
        if now < unit.queued_at + self._leader_alone_after or gang.placed or len(real) == len(unit.pods):
            return []
        placement = self.placement(unit, gang, real)
        placement.demands.pods = real
        part = placement.demands.part([real])
        return placement.search(part._replace(by_score=False).with_most_room()) or []

    def _make_room(
        self, unit: Unit, gang: Gang, placement: GangPlacer, held: _Holds, now: float
    ) -> Paced[list[Action]]:
        pods, cluster = [pod for batch in placement.needed for pod in batch], self._cluster
        policy, preempted = policy_for(pods, gang), self._cache.preempted
        nodes = {hold.node for hold in held.values()}
        is_intact = len(held) >= len(pods) and nodes <= cluster.nodes.row_of.keys()
        reservation = next((hold for hold in held.values() if hold.purpose is Purpose.RESERVATION), None)
        if held and not reservation:
            if is_intact and any(pod.node in nodes for pod in preempted):
                self._cluster.hold_all(held)
                return []
            unit.reported = None  # While the search is paused, its pods' statuses may lose their nominations.
        if unit.profile.preempts and not unit.grant and all(pod.may_preempt for pod in pods):
            self._attempts.victim_searches += 1
            if clearance := (yield from Evictor(placement, policy, preempted).run()):
                return self._preempt(unit, clearance, held, now)
        backfill = self._attempts.backfill
        if backfill and (recall := (yield from backfill.claim(unit, lambda: gang_seeker(placement, preempted)))):
            return self._attempts.preempt(unit, recall.nodes, recall.victims, now, Purpose.RESERVATION)
        return []

    def _preempt(self, unit: Unit, clearance: Clearance, held: _Holds, now: float) -> list[Action]:
        nominated = {pod: hold.node for pod, hold in held.items() if hold.purpose is Purpose.NOMINATION}
        if clearance.victims or clearance.nodes != nominated:
            return self._attempts.preempt(unit, clearance.nodes, clearance.victims, now)
        # Nominating afresh would displace the lesser holds that were made beside these, and the two would take turns.
        self._cluster.hold_all(held)
        return []

    def _make_room_for_spares(
        self, unit: Unit, gang: Gang, placement: GangPlacer, held: _Holds, now: float
    ) -> Paced[list[Action]]:
        """For as many of one sort as halving finds room for. The others have their turn once these are placed."""
        if unit.grant or not (placement.spec.spares_preempt and unit.profile.preempts):
            return []
        preempted, nodes = self._cache.preempted, {hold.node for hold in held.values()}
        if nodes <= self._cluster.nodes.row_of.keys() and any(pod.node in nodes for pod in preempted):
            self._cluster.hold_all(held)
            return []
        if held:
            unit.reported = None

        def search(batches: list[Batch]) -> Paced[Clearance | None]:
            pods = [pod for batch in batches for pod in batch]
            if not all(pod.may_preempt for pod in pods):
                return None
            return (yield from Evictor(placement, policy_for(pods, gang), preempted, batches).run())

        self._attempts.victim_searches += 1
        for batches in placement.alike_spares():
            if for_one := (yield from search(batches[:1])):
                for_more: Clearance | None = None
                while len(batches) > 1 and not (for_more := (yield from search(batches))):
                    batches = batches[: len(batches) // 2]
                return self._preempt(unit, for_more or for_one, held, now)
        return []

    def _release(self, pods: Sequence[PodRecord]) -> _Holds:
        held = {pod: pod.hold for pod in pods if pod.hold}
        for pod in held:
            self._cluster.release(pod)
        return held

    def _is_doomed(self, gang: Gang, now: float) -> bool:
        """Whether it is in part and was never whole. If so, its time-out runs from the first time that this is seen."""
        placed = gang.placed
        is_doomed = (
            self._incomplete_timeout < NEVER and bool(placed and gang.quorum(placed).lack()) and gang.was_never_whole()
        )
        gang.stuck_since = (now if gang.stuck_since is None else gang.stuck_since) if is_doomed else None
        return is_doomed

    def _give_up_at(self, gang: Gang) -> float:
        return NEVER if gang.stuck_since is None else gang.stuck_since + self._incomplete_timeout

    def _abandon(self, unit: Unit, gang: Gang, message: str) -> Abandon:
        gang.stuck_since = None
        return Abandon(gang.placed, message, unit.profile)

    def _park(self, unit: Unit, gang: Gang, placement: GangPlacer | None, now: float) -> None:
        parking = self._cache.parking
        if placement is None or placement.demands.lack() or not placement.demands.pods:
            parking.park_gang(unit, None, [Cause.TOPOLOGY] if placement else [Cause.TOPOLOGY, Cause.NODE])
            return
        top = max(pod.priority for pod in unit.pods)
        nodes = {pod.nominated_node for pod in unit.pods}
        awaits_victims = any(pod.node in nodes for pod in self._cache.preempted if pod.node)
        found_none = self._reserve_after < NEVER and unit.claims_at == NEVER and not any(pod.hold for pod in unit.pods)
        below = EVICTS_NOBODY
        if found_none and placement.needed and not awaits_victims:
            below = top + 1
        elif unit.profile.preempts and (placement.needed or placement.spec.spares_preempt) and not awaits_victims:
            below = top if any(pod.may_preempt for pod in unit.pods) else below
        leads_alone = now >= unit.queued_at + self._leader_alone_after and any(pod.is_expected for pod in unit.pods)
        shortfall = Shortfall(placement, below, awaits_victims=awaits_victims, needs_only_one=leads_alone)
        parking.park_gang(unit, shortfall, [])

    def _wait(self, unit: Unit, gang: Gang, reason: str, now: float, placement: GangPlacer | None) -> list[Action]:
        actions: list[Action] = []
        if self._is_doomed(gang, now):
            reason += (
                f"; it was never whole, so its bound pods are deleted after {self._incomplete_timeout:g} s of this"
            )
            if self._give_up_at(gang) <= now and not any(_awaits_room(pod) for pod in unit.pods):
                actions.append(self._abandon(unit, gang, f"gang {gang.key} {reason}"))
                self._is_doomed(gang, now)  # If the deletions fail, they are tried again after another time-out.
        gang.message = f"gang {gang.key} {reason}."
        timers = [
            now + self._attempts.parked_seconds,
            self._give_up_at(gang),
            unit.queued_at + self._leader_alone_after,
        ]
        self._queue.note_failure(unit, now)
        self._queue.move(unit, Stage.PARKED, min(timer for timer in timers if timer > now))
        self._park(unit, gang, placement, now)
        report = (gang.message, [(pod, pod.held_on) for pod in unit.pods])
        if report != unit.reported:
            unit.reported = report
            actions += [Reject(pod, gang.message, unit.profile) for pod in unit.pods if not pod.is_expected]
        return actions
