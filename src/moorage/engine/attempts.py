"""One attempt to schedule a unit, from the filters to Permit."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage.api.config.model import ExtenderConfig
from moorage.engine import gang_binds
from moorage.engine.actions import (
    Action,
    Bind,
    ClearNomination,
    Consult,
    GangPlaced,
    Outcome,
    Preempt,
    Reject,
    ReviewVictims,
)
from moorage.engine.extenders import interested
from moorage.engine.pod_cache import PodCache
from moorage.engine.units import Stage, Unit
from moorage.framework.holds import keeps_room
from moorage.framework.internal_plugin import Binding, PluginError
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.framework.plugin import Refusal
from moorage.framework.preemption.policy import policy_for
from moorage.framework.preemption.victims import Preemption, VictimSearch
from moorage.gangs.status import status_of
from moorage.state.arrays import as_indexes
from moorage.state.changes import Cause, Change
from moorage.state.pods import NOWHERE, Gang, Hold, PodRecord, Purpose

if TYPE_CHECKING:
    from moorage.engine.backfill.backfill import Backfill

PARKED_SECONDS = 300
_PERMIT_SECONDS = 900


class Attempts:
    """Each attempt leaves its unit bound, waiting for a driver's answer, parked or in back-off: never nowhere."""

    def __init__(self, cache: PodCache, seed: int, extenders: Sequence[ExtenderConfig], live: bool) -> None:
        self.victim_searches = 0
        self.backfill: Backfill | None = None
        self.choose: Callable[[Judge, PodRecord], int] | None = None
        """In place of the judge's own choice, where ties are not left to chance."""
        self.parked_seconds: float = PARKED_SECONDS
        """After this a unit is tried again, in case a change that helps it went unheard."""
        self._cache, self._cluster, self._queue = cache, cache.cluster, cache.queue
        self._seed, self._live = seed, live
        self._advisers = [each for each in extenders if each.filter_verb or each.prioritize_verb]
        self._reviewers = [each for each in extenders if each.preempt_verb]

    def run(self, unit: Unit, now: float) -> Outcome:
        is_fresh, nominated = unit.advice is None and unit.approved is None, ""
        unit.attempts += is_fresh
        if hold := unit.pods[0].hold:
            nominated = "" if hold.purpose is Purpose.RESERVATION else hold.node
            self._cluster.release(unit.pods[0])
        try:
            waits = hold and hold.is_for_moves and self._await_moves(unit, hold, now)
            outcome = waits or self._decide(unit, nominated, now)
        except PluginError as error:
            outcome = self.fail(unit, str(error), now)
        if isinstance(outcome, list):
            return outcome if is_fresh and not nominated else self._conclude(unit, nominated, outcome, now)
        return self._conclude_after(outcome, unit, nominated, now)

    def _await_moves(self, unit: Unit, hold: Hold, now: float) -> list[Action]:
        """Unless it fits already. Its room is on the way, so it neither preempts nor reserves."""
        pod = unit.pods[0]
        judge = unit.profile.judge(pod)
        if self.pick(judge, pod, hold.node) != NOWHERE:
            return []
        diagnosis = judge.diagnose()
        self._cluster.hold(pod, hold)
        self._queue.note_failure(unit, now)
        self._queue.move(unit, Stage.PARKED, now + self.parked_seconds)
        self._cache.parking.park(unit, judge, diagnosis)
        return [Reject(pod, f"{diagnosis.message} Room is held for it while pods are moved.", unit.profile)]

    def _conclude_after(
        self, search: Paced[list[Action]], unit: Unit, nominated: str, now: float
    ) -> Paced[list[Action]]:
        try:
            actions = yield from search
        except PluginError as error:
            actions = self.fail(unit, str(error), now)
        return self._conclude(unit, nominated, actions, now)

    def _conclude(self, unit: Unit, nominated: str, actions: list[Action], now: float) -> list[Action]:
        pod = unit.pods[0]
        if actions and isinstance(actions[0], (Consult, ReviewVictims)):
            if nominated:
                self._cluster.hold(pod, Hold(nominated, since=now))
        else:
            unit.advice = unit.approved = None
        if nominated and nominated not in (pod.node, pod.held_on):
            self._cache.parking.note(Change(Cause.POD_LEFT, nominated, pod))
        return actions

    def _decide(self, unit: Unit, nominated: str, now: float) -> Outcome:
        pod, table = unit.pods[0], self._cluster.nodes
        judge = unit.profile.judge(pod)
        row = self.pick(judge, pod, nominated)
        if row == NOWHERE:
            return self._post_filter(unit, judge, nominated, now)
        if self._advisers and interested(self._advisers, pod):
            advised = unit.advice and unit.advice.applied_to(judge, table)
            row = self.pick(advised, pod, nominated) if advised else NOWHERE
            if row == NOWHERE:
                feasible = [table.names[each] for each in as_indexes(judge.feasible()).tolist()]
                if not (advised and unit.advice and unit.advice.covers(feasible)):
                    return [Consult(pod, feasible)]
                return self._post_filter(unit, judge, nominated, now, extenders_said=advised.diagnose().message)
        unit.bindings = (unit.profile.assume(pod, row),)
        return self.admit(unit, now)

    def pick(self, judge: Judge, pod: PodRecord, nominated: str) -> int:
        """A nominated node that passes is taken without scoring."""
        if nominated and (row := self._cluster.nodes.row_of.get(nominated)) is not None and judge.passes(row):
            return row
        return self.choose(judge, pod) if self.choose else judge.choose(pod, self._seed)

    def fits(self, unit: Unit, node: str = "") -> bool:
        """On that node, or else on any that no extender could refuse."""
        pod = unit.pods[0]
        judge = unit.profile.judge(pod)
        if node:
            return (row := self._cluster.nodes.row_of.get(node)) is not None and judge.passes(row)
        is_vetoable = any(each.filter_verb for each in interested(self._advisers, pod))
        return not is_vetoable and judge.choose(pod, self._seed) != NOWHERE

    def fail(self, unit: Unit, message: str, now: float) -> list[Action]:
        """Something went wrong that no change to the cluster is known to mend, so the unit waits out its back-off."""
        self._cache.let_go(unit)
        unit.advice = unit.approved = unit.reported = None
        self._queue.note_failure(unit, now)
        waiting = self._cache.catch_up(unit, now)
        if waiting.pods and waiting.stage is not Stage.GATED and (waiting is unit or not waiting.gang):
            self._queue.move(waiting, Stage.BACKOFF, unit.retry_at)
        return [Reject(pod, message, unit.profile, is_error=True) for pod in unit.pods if not pod.is_expected]

    def refuse(self, unit: Unit, message: str, now: float) -> list[Action]:
        """A Reserve or Permit plugin said no. Its reasons are its own, so this too is tried again after back-off."""
        self.fail(unit, message, now)
        return [Reject(pod, message, unit.profile) for pod in unit.pods if not pod.is_expected]

    def contain(self, unit: Unit, fault: Exception, now: float) -> list[Action]:
        """Moorage itself raised over this unit. That fails its attempt, and the others go on."""
        assumed = {each.pod for each in unit.bindings}
        for pod in unit.pods:
            if pod.node and pod not in assumed:
                self._cluster.unplace(pod)
        message = f"Moorage failed on this pod: {type(fault).__name__}: {str(fault)[:200]}"
        self.fail(unit, message, now)
        pods = [pod for pod in unit.pods if not pod.is_expected]
        return [Reject(pod, message, unit.profile, True, fault if pod is pods[0] else None) for pod in pods]

    def _bind(self, unit: Unit) -> list[Action]:
        self._queue.note_success()
        profile, binds = unit.profile, []
        for binding in unit.bindings:
            self._cache.parking.note_arrival(binding.pod)
            if self._cluster.budgets:
                self._cluster.refund(binding.pod)
            is_prepared = not (self._live and (binding.allocations or profile.prepares_every_pod))
            binds.append(
                Bind(
                    self._with_flavors(binding) if self._live and binding.pod.work else binding,
                    profile,
                    unit.attempts,
                    unit.queued_at,
                    is_prepared,
                )
            )
        return self._bind_gang(unit, unit.gang, binds) if unit.gang else list(binds)

    def _with_flavors(self, binding: Binding) -> Binding:
        """So that its charge can be rebuilt after a restart."""
        marks = self._cluster.queues and self._cluster.queues.marks_for(binding.pod)
        return replace(binding, annotations={**(binding.annotations or {}), **marks}) if marks else binding

    def _bind_gang(self, unit: Unit, gang: Gang, binds: list[Bind]) -> list[Action]:
        status, newcomers = status_of(self._cluster, gang), {each.pod for each in unit.bindings}
        is_complete = status.is_whole and status.tier is not None and not any(pod.is_expected for pod in unit.pods)
        is_news = is_complete and gang.quorum(set(gang.placed) - newcomers).lack()
        # Only a leader that goes alone has no seal, and nobody to wait for.
        goes_together = self._live and all(each.annotations for each in unit.bindings)
        self._cache.split(unit, gang)
        self._cache.parking.note_gang(gang)
        actions = gang_binds.stage(self._cache, gang, binds) if goes_together else list[Action](binds)
        return [*actions, GangPlaced(status, unit.queued_at)] if is_news else actions

    def admit(self, unit: Unit, now: float) -> list[Action]:
        """Take a unit that has its nodes through Reserve and Permit."""
        if self.backfill:
            self.backfill.note_placed(unit)
        if not unit.profile.has_admitters:
            return self._bind(unit)
        for binding in unit.bindings:
            if refusal := unit.profile.reserve(binding):
                return self.refuse(unit, refusal.reason, now)
        waiters = list(self._cache.permit_waiters)
        return [action for each in (unit, *waiters) for action in self._ask_permit(each, now)]

    def _ask_permit(self, unit: Unit, now: float) -> list[Action]:
        try:
            answers = [answer for binding in unit.bindings if (answer := unit.profile.permit(binding))]
        except PluginError as error:
            return self.fail(unit, str(error), now)
        seconds = []
        for answer in answers:
            if isinstance(answer, Refusal):
                return self.refuse(unit, answer.reason, now)
            seconds.append(answer.seconds)
        if not seconds:
            self._cache.permit_waiters.pop(unit, None)
            self._queue.move(unit, Stage.BUSY)
            return self._bind(unit)
        if unit.stage is not Stage.PERMIT:
            self._cache.permit_waiters[unit] = None
            self._queue.move(unit, Stage.PERMIT, now + min(_PERMIT_SECONDS, *seconds))
        return []

    def _post_filter(
        self, unit: Unit, judge: Judge, nominated: str, now: float, extenders_said: str = ""
    ) -> Paced[list[Action]]:
        if (
            (grant := unit.grant)
            and grant.fall_back
            and not extenders_said
            and (taken := grant.fall_back()) is not None
        ):
            return taken
        pod, diagnosis = unit.pods[0], judge.diagnose()
        outcome = Preemption()
        if unit.approved is not None:
            standing = [each for each in unit.approved if all(victim.node == each.node for victim in each.victims)]
            outcome = Preemption(sorted(standing, key=lambda each: each.harm), "the extenders approved no victims.")
        elif not diagnosis.is_refusal and len(self._cluster.nodes) and not grant:
            reviewed = bool(self._reviewers and interested(self._reviewers, pod))
            self.victim_searches += 1
            outcome = yield from unit.profile.post_filter(
                pod, VictimSearch(self._cluster, judge, diagnosis, policy_for([pod]), nominated, reviewed)
            )
            if reviewed and outcome.candidates:
                return [ReviewVictims(pod, outcome.candidates)]
        message, actions = extenders_said or diagnosis.message, []
        if outcome.candidates:
            actions = self.preempt(unit, {pod: outcome.candidates[0].node}, outcome.candidates[0].victims, now)
        elif outcome.reason:
            message += f" preemption: {outcome.reason}"
        elif grant and grant.remark:
            message += f" {grant.remark()}."
        if nominated and outcome.keeps_nomination:
            self._cluster.hold(pod, Hold(nominated, since=now))
        lacks_room = not (pod.hold or extenders_said or diagnosis.is_refusal)
        if self.backfill and lacks_room and (recall := (yield from self.backfill.claim_alone(unit, judge))):
            actions = self.preempt(unit, recall.nodes, recall.victims, now, Purpose.RESERVATION)
        self._queue.note_failure(unit, now)
        victims = outcome.candidates[0].victims if outcome.candidates else ()
        if victims and not any(victim.node for victim in victims):
            # They only waited for a permit, so they are gone already, and no event will say so.
            self._cache.activate(unit)
        elif (extenders_said or unit.approved is not None) and not pod.held_on:
            # No event says when an extender changes its mind.
            self._queue.move(unit, Stage.BACKOFF, unit.retry_at)
        else:
            self._queue.move(unit, Stage.PARKED, now + self.parked_seconds)
            self._cache.parking.park(unit, judge, diagnosis)
        return [Reject(pod, message, unit.profile, diagnosis.is_error), *actions]

    def preempt(
        self,
        unit: Unit,
        nodes: Mapping[PodRecord, str],
        victims: Sequence[PodRecord],
        now: float,
        purpose: Purpose = Purpose.NOMINATION,
    ) -> list[Action]:
        """Hold the nodes for the unit's pods, and have the victims deleted."""
        cache, cluster = self._cache, self._cluster
        actions: list[Action] = []
        # A gang counts as its least member, or it could take turns with another, and with itself, for ever.
        priority = min(pod.priority for pod in nodes)
        for pod, node in nodes.items():
            for other in [each for each in cluster.holds.get(node, ()) if not keeps_room(each, priority)]:
                cache.release(other)
                cache.gangs.touch(other.gang)
                if displaced := cache.units.get(other.key):
                    actions.append(ClearNomination(other))
                    if displaced.stage is Stage.PARKED:
                        cache.activate(displaced)
            cluster.hold(pod, Hold(node, purpose, now))
        first = next((pod for pod in nodes if not pod.is_expected), next(iter(nodes)))
        for waiter in dict.fromkeys(cache.units.get(victim.key) for victim in victims):
            if waiter is not None and waiter.stage is Stage.PERMIT:
                actions += self.refuse(waiter, f"preempted by {first.key} while waiting for a permit", now)
        doomed = [victim for victim in victims if victim.node]
        for victim in doomed:
            # Marked at once: until the watch shows it terminating, the pod would otherwise preempt again.
            cache.doom(victim)
        return [*actions, Preempt(first, nodes[first], doomed, unit.profile)] if victims or not unit.gang else actions
