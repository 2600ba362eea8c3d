"""The engine. It has no sockets, files, clocks or threads, so a plan and a live run are the same computation."""

from collections import Counter
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, cast

from moorage.api.pod import Pod
from moorage.engine import gang_binds
from moorage.engine.actions import Action, Preempt
from moorage.engine.attempts import Attempts, Outcome
from moorage.engine.events import (
    Advised,
    AttemptFailed,
    Deleted,
    Event,
    PreBound,
    PreemptionFailed,
    Succeeded,
    Upserted,
    VictimsReviewed,
)
from moorage.engine.pod_cache import PodCache
from moorage.engine.scheduling_queue import SchedulingQueue
from moorage.engine.units import Stage, Unit
from moorage.framework.examination import Examination, examine
from moorage.framework.internal_plugin import Binding
from moorage.framework.pacing import Paced, finish
from moorage.framework.profile import Profile
from moorage.framework.reprieve import Scope
from moorage.gangs.status import GangStatus, status_of
from moorage.plugins.registry import Settings, build_profiles
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord

if TYPE_CHECKING:
    from moorage.engine.gang_attempts import GangAttempts

_MEMBERS_REQUEUED_PER_STEP = 2000


class Engine:
    def __init__(self, settings: Settings, *, seed: int = 0, live: bool = False) -> None:
        """Unless it is `live`, no extender is asked, and other schedulers' pods go to the first profile."""
        self.cluster = Cluster(settings.gang_args.topology_levels)
        self.profiles = {each.name: each for each in build_profiles(self.cluster, settings)}
        configuration = settings.configuration
        self._queue = SchedulingQueue(configuration.pod_initial_backoff_seconds, configuration.pod_max_backoff_seconds)
        self.cache = PodCache(self.cluster, self._queue, self.profiles.get if live else self.profile_for)
        extenders = configuration.extenders if live else ()
        self._attempts = Attempts(self.cache, seed, extenders, live)
        self._gang_settings = settings.gang_args, seed, extenders, live
        self._failures: list[tuple[Unit, str]] = []
        self._live = live
        self._paused: Paced[list[Action]] | None = None
        self._undelivered: list[Action] | None = None

    @property
    def is_deciding(self) -> bool:
        """Whether an attempt is paused between two steps. An event would have it finished at once, however long."""
        return self._paused is not None

    @cached_property
    def _gangs(self) -> "GangAttempts":
        # Most plans have no gang, and should not pay for loading the search.
        from moorage.engine.gang_attempts import GangAttempts

        return GangAttempts(self.cache, self._attempts, *self._gang_settings)

    def handle(self, event: Event) -> None:
        cache = self.cache
        if self._paused:
            self._undelivered, self._paused = finish(self._paused), None
        if isinstance(event, (Upserted, Deleted)):
            source, present = event.source, isinstance(event, Upserted)
            if not isinstance(source, Pod):
                if change := self.cluster.apply(source, present=present):
                    cache.parking.note(change)
                    # A gang that only awaits its workers is in no queue, and the room held for them may be gone.
                    for held in self.cluster.holds.get(change.node, ()):
                        cache.gangs.touch(held.gang if held.is_expected else None)
                if source.namespaced:
                    for gang in self.cluster.gangs.put_owner(source, present=present):
                        cache.gangs.touch(gang)
            elif present:
                cache.put(source)
            elif (pod := cache.pods.get(source.key)) and pod.uid == source.metadata.uid:
                cache.drop(pod)
            return
        if isinstance(event, Succeeded):
            cache.put_succeeded(event.source, present=event.present)
            return
        if isinstance(event, PreemptionFailed):
            for survivor in filter(None, map(cache.pods.get, event.survivors)):
                cache.spare(survivor)
        pod = event.pod
        if (unit := cache.unit_of(pod)) is None:
            return  # The pod has been bound, changed or deleted since.
        match event:
            case PreemptionFailed() if unit.stage is Stage.PARKED:
                cache.parking.remove(unit)
                self._queue.move(unit, Stage.BACKOFF, unit.retry_at)
            case AttemptFailed() if unit.stage is Stage.BUSY:
                self._failures.append((unit, event.message))
            case PreBound() if unit.withheld:
                unit.withheld.is_prepared = True
                cache.gangs.touch(pod.gang)
            case Advised():
                unit.advice = event.advice
                cache.activate(unit)
            case VictimsReviewed():
                unit.approved = event.approved
                cache.activate(unit)

    def is_waiting(self, pod: PodRecord) -> bool:
        """Whether it still exists, or is expected, and is not known to be bound."""
        return pod.source is not None and (pod.gang is not None or self.cache.pods.get(pod.key) is pod)

    def obstacle_to(self, binding: Binding) -> str | None:
        """What has happened since the decision that makes carrying it out pointless, if anything."""
        if self.cache.pods.get(binding.pod.key) is not binding.pod:
            return "the pod was deleted"
        return None if binding.pod.row != NOWHERE else f"node {binding.node} was deleted"

    def reconsider(self, actions: list[Action]) -> list[Action]:
        """What is left to do of a long search's outcome, given the events that were handled since it began."""
        left: list[Action] = []
        for action in actions:
            if not isinstance(action, Preempt):
                left.append(action)
                continue
            known = ((self.cache.pods.get(victim.key), victim.uid) for victim in action.victims)
            victims = [pod for pod, uid in known if pod and pod.uid == uid]
            try:
                is_warranted = self._is_warranted(action)
            except Exception:
                is_warranted = False  # The next attempt will meet it too, and report it on the pod.
            if is_warranted:
                left.append(Preempt(action.pod, action.node, victims, action.profile))
                continue
            for victim in victims:
                if not victim.is_terminating:
                    self.cache.spare(victim)
            if (unit := self.cache.unit_of(action.pod)) and unit.stage is Stage.PARKED:
                self.cache.activate(unit)
        return left

    def _is_warranted(self, preemption: Preempt) -> bool:
        """Whether the preemptor still fits nowhere, and would fit without the victims."""
        cluster, unit = self.cluster, self.cache.unit_of(preemption.pod)
        if unit is None:
            return False

        def fits(node: str = "") -> bool:
            return self._gangs.fits(unit, unit.gang) if unit.gang else self._attempts.fits(unit, node)

        scope = Scope(max(pod.priority for pod in unit.pods), unit.gang)
        cluster.tidy()
        with cluster.trial():
            for pod in unit.pods:
                cluster.release(pod)
            if fits():
                return False
            for victim in self.cache.preempted:
                if victim.node and scope.allows(victim):
                    cluster.unplace(victim)
            return fits(preemption.node)

    def step(self, now: float) -> list[Action] | None:
        """Decide about one unit, or go on with a long search.

        None means that there is nothing to do before the next event, or `next_timer`.
        """
        cache, queue = self.cache, self._queue
        cache.now = now
        if self._paused:
            return self._resume(self._paused)
        if (actions := self._undelivered) is not None:
            self._undelivered = None
            return self.reconsider(actions)
        if self._failures:
            return self._take_failure(*self._failures.pop(), now)
        if cache.gangs.changed and ((actions := self._requeue_gangs(now)) or cache.gangs.changed or self._failures):
            return actions
        if queue.next_timer <= now:
            for due in queue.expired(now):
                if due.stage is Stage.PERMIT:
                    return self._attempts.refuse(due, "timed out waiting for a permit", now)
                cache.activate(due)
        if cache.parking.changes:
            for helped in cache.parking.helped():
                # Victims have gone for a nominated pod: any delay would let others spoil what they made room for.
                cache.activate(helped) if any(
                    pod.held_on for pod in helped.pods
                ) or helped.retry_at <= now else queue.wake(helped)
        unit = queue.pop()
        if unit is None:
            return None
        self.cluster.tidy()
        try:
            outcome: Outcome = self._gangs.run(unit, unit.gang, now) if unit.gang else self._attempts.run(unit, now)
        except Exception as fault:
            return self._contain(unit, fault, now)
        return outcome if isinstance(outcome, list) else self._resume(self._contained(outcome, unit, now))

    def _resume(self, attempt: Paced[list[Action]]) -> list[Action]:
        self._paused = None
        try:
            next(attempt)
        except StopIteration as end:
            return cast("list[Action]", end.value)
        self._paused = attempt
        return []

    def _contained(self, attempt: Paced[list[Action]], unit: Unit, now: float) -> Paced[list[Action]]:
        try:
            return (yield from attempt)
        except Exception as fault:
            return self._contain(unit, fault, now)

    def _contain(self, unit: Unit | None, fault: Exception, now: float) -> list[Action]:
        """A scheduler goes on with the other pods. A plan that did would be wrong."""
        if not self._live or unit is None:
            raise fault
        return self._attempts.contain(unit, fault, now)

    def _requeue_gangs(self, now: float) -> list[Action]:
        cache, actions, members = self.cache, list[Action](), 0
        for gang in list(islice(cache.gangs.changed, _MEMBERS_REQUEUED_PER_STEP)):
            try:
                cache.requeue(gang)
            except Exception as fault:
                actions += self._contain(cache.gangs.by_gang.get(gang), fault, now)
            if self._live:
                released, stranded = gang_binds.review(cache, gang)
                actions += released
                message = gang.message or f"gang {gang.key} lost a member or a node before it was bound"
                self._failures += [(unit, message) for unit in stranded]
            if (members := members + len(gang.seats)) > _MEMBERS_REQUEUED_PER_STEP:
                break
        return actions

    def _take_failure(self, unit: Unit, message: str, now: float) -> list[Action]:
        pod = unit.pods[0]
        if self.cache.units.get(pod.key) is not unit:
            return []
        if pod.gang and unit.bindings:
            return self._gangs.bind_failed(unit, pod.gang, message, now)
        return self._attempts.fail(unit, message, now)

    @property
    def next_timer(self) -> float:
        return self._queue.next_timer

    @property
    def victim_searches(self) -> int:
        return self._attempts.victim_searches

    @property
    def searches_out_of_budget(self) -> int:
        return self._gangs.searches_out_of_budget

    def count_by_stage(self) -> Counter[Stage]:
        return Counter(unit.stage for unit in self.cache.units.values())

    def profile_for(self, scheduler_name: str) -> Profile:
        """The first stands in for other schedulers."""
        return self.profiles.get(scheduler_name) or next(iter(self.profiles.values()))

    def examine(self, source: Pod) -> tuple[Examination, str | None, str | None]:
        """Judge a known pod alone, changing nothing. Also returns the node that it would get, or else why none."""
        cluster, pod = self.cluster, self.cache.pods[source.key]
        profile = self.profile_for(source.spec.scheduler_name)
        cluster.tidy()
        with cluster.trial():
            nominated = pod.held_on
            cluster.release(pod)
            if pod.node:
                cluster.unplace(pod)
            judge = profile.judge(pod)
            row = self._attempts.pick(judge, pod, nominated)
            if row == NOWHERE:
                return examine(cluster, judge), None, judge.diagnose().message
            return examine(cluster, judge), cluster.nodes.names[row], None

    def examine_gang(self, gang: Gang) -> tuple[GangStatus, dict[str, str]]:
        """Place a gang alone in a trial, changing nothing. Returns where it would stand, and its pods' nodes."""
        from moorage.gangs.reasons import why_waiting

        self.cache.requeue_gangs()
        cluster, unit = self.cluster, self.cache.gangs.by_gang.get(gang)
        if unit is None:
            return status_of(cluster, gang), {}
        reason, nodes = self._gangs.obstacle(unit, gang) or finish(self._gangs.make_stand_ins(unit, gang)), {}
        with cluster.trial():
            for pod in unit.pods:
                cluster.release(pod)
            if not reason:
                placement = self._gangs.placement(unit, gang)
                nodes = {each.pod.key: each.node for each in placement.place()}
                reason = why_waiting(placement) if len(nodes) < len(unit.pods) else ""
            return status_of(cluster, gang)._replace(message=reason and f"gang {gang.key} {reason}."), nodes
