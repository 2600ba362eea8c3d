"""The engine. It has no sockets, files, clocks or threads, so a plan and a live run are the same computation."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import cycle, islice
from math import inf
from typing import TYPE_CHECKING, NamedTuple, cast

from moorage.api.config.arguments import BackfillArgs
from moorage.api.devices import ResourceClaim
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.engine import gang_binds
from moorage.engine.actions import Action, Outcome, Preempt
from moorage.engine.attempts import Attempts
from moorage.engine.events import (
    Advised,
    Answer,
    AttemptFailed,
    Deleted,
    Event,
    EvictionRefused,
    Foreseen,
    JournalFound,
    PreBound,
    PreemptionFailed,
    Succeeded,
    Upserted,
    VictimsReviewed,
)
from moorage.engine.extenders import binds_gpus
from moorage.engine.held_room import restore_holds
from moorage.engine.pod_cache import PodCache
from moorage.engine.scheduling_queue import SchedulingQueue
from moorage.engine.second_thoughts import reconsidered
from moorage.engine.units import Stage, Unit
from moorage.framework.examination import Examination, examine
from moorage.framework.internal_plugin import Binding
from moorage.framework.pacing import Paced, finish
from moorage.framework.profile import Profile
from moorage.gangs.status import GangStatus, status_of
from moorage.plugins.registry import Settings, build_profiles
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord, Work

if TYPE_CHECKING:
    from moorage.engine.backfill.backfill import Backfill
    from moorage.engine.backfill.outlook import ExpectedStart
    from moorage.engine.gang_attempts import GangAttempts
    from moorage.engine.moving.mover import Mover
    from moorage.engine.parking.waiting_line import WaitingLine
    from moorage.engine.quota.admission import Admission
    from moorage.engine.quota.answers import QueueReport, WorkStanding
    from moorage.engine.quota.draining import Draining
    from moorage.gangs.wanted_room import WantedPod

_MEMBERS_REQUEUED_PER_STEP = 2000
_ATTEMPTS_BETWEEN_TIDYINGS = 8


class Statistics(NamedTuple):
    pods_by_stage: Counter[Stage]
    moves: Mapping[tuple[Stage, Stage], int]
    """How often a unit went from one stage to another."""
    rejected: Counter[tuple[str, str]]
    """Parked pods, by plugin and profile."""
    assumed_pods: int
    waiting_gangs: int
    victim_searches: int
    searches_out_of_budget: int


class Engine:
    """Decides where pods go. `handle` takes in what happened, `step` says what to do, and the driver gives the time.

    Besides `restore_holds` and `mend_gangs`, nothing else changes it. Its other members are for reading: a caller may
    place pods in `cluster` only within a trial, unless it will never step the engine again.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        seed: int = 0,
        live: bool = False,
        timed: bool = False,
        origin: float | None = None,
        spares_inherited: bool = False,
        drains: bool = False,
    ) -> None:
        """Unless it is `live`, no extender is asked, and other schedulers' pods go to the first profile.

        Time passes if it is live or `timed`, as in a replay: the driver then steps it again at `next_timer`.
        `origin` is the Unix time at which the driver's clock read 0.
        If it `spares_inherited` work, quota evicts only what bears the mark of an admission.
        If it `drains`, it evicts the work of queues that say HoldAndDrain.
        """
        has_hami_extender = any(binds_gpus(each) for each in settings.configuration.extenders)
        self.cluster = Cluster(settings.gang_args.topology_levels, live=live, has_hami_extender=has_hami_extender)
        self.profiles = {each.name: each for each in build_profiles(self.cluster, settings)}
        configuration = settings.configuration
        self._queue = SchedulingQueue(configuration.pod_initial_backoff_seconds, configuration.pod_max_backoff_seconds)
        self._cache = PodCache(self.cluster, self._queue, self.profiles.get if live else self.profile_for, live=live)
        self.pods: Mapping[str, PodRecord] = self._cache.pods
        """By key, every pod that has not finished."""
        self.units: Mapping[str, Unit] = self._cache.units
        """By the key of each pod that is the engine's to place, until it is seen bound."""
        self.preempted: Collection[PodRecord] = self._cache.preempted.keys()
        self.awaiting_permits: Collection[Unit] = self._cache.permit_waiters.keys()
        extenders = configuration.extenders if live else ()
        self._attempts = Attempts(self._cache, seed, extenders, live)
        self._gang_settings = settings.gang_args, seed, extenders, live, live or timed
        self._spares_inherited, self._drains = spares_inherited, drains
        self._draining: Draining | None = None
        self._admission: Admission | None = None
        """None until there are queues."""
        self._live, self._seed = live, seed
        self._cache.origin = origin
        self._line: WaitingLine | None = None
        self._backfill: Backfill | None = None
        if live or timed or settings.backfill_args != BackfillArgs():
            self._keep_time(settings, seed, passes=live or timed)
        self._mover: Mover | None = None
        self._settings = settings
        if self._backfill and settings.move_args.are_allowed:
            self._allow_moves()
        self._attempts_since_tidying = cycle(range(_ATTEMPTS_BETWEEN_TIDYINGS))
        self._failures: list[tuple[Unit, str]] = []
        self._paused: Paced[list[Action]] | None = None
        self._undelivered: list[Action] | None = None
        """The outcome of a paused attempt that an event made finish."""

    def _keep_time(self, settings: Settings, seed: int, *, passes: bool) -> None:
        from moorage.engine.parking.waiting_line import WaitingLine

        args, gang_args = settings.backfill_args, settings.gang_args
        line = self._line = WaitingLine(self.cluster, by_urgency=args.order == "Urgency")
        if line.by_urgency:
            self._queue.place_of = line.place_of
        if args.ties == "Packed":
            from moorage.engine.packed_ties import PackedTies

            ties, cache = PackedTies(self.cluster, seed), self._cache
            self._attempts.choose = lambda judge, pod: ties.choose(judge, pod, cache.unix_time(line.now))
        if passes:
            from moorage.engine.backfill.backfill import Backfill

            reserve_after = gang_args.seconds(gang_args.reserve_after)
            backfill = Backfill(self._cache, line, reserve_after, args.max_reservations, seed)
            self._backfill = self._attempts.backfill = backfill
            self._cache.parking.keep_time(line, backfill.reservations.loans)
            if not self._live:
                self._attempts.parked_seconds = inf

    def _allow_moves(self) -> None:
        from moorage.engine.moving.chooser import Chooser
        from moorage.engine.moving.mover import Mover
        from moorage.engine.moving.planner import Planner

        settings = self._settings
        extenders = settings.configuration.extenders if self._live else ()
        profile_for = self.profiles.get if self._live else self.profile_for
        planner = self._planner = Planner(
            self.cluster, self._attempts, self._gangs, profile_for, extenders, self._seed, live=self._live
        )
        planner.has_quota = lambda unit: self._admission is None or self._admission.has_quota(unit)
        line, backfill = self._line, self._backfill
        chooser = Chooser(self._cache, settings.move_args, line, backfill, planner) if line and backfill else None
        self._mover = Mover(self._cache, settings.move_args, chooser, planner, self.profile_for)
        self._gangs.mend = self._mover.mender.take_up

    def mend_gangs(self) -> None:
        """In a plan: from now on, as far as the configuration allows moves. Any earlier mending is forgotten."""
        if self._mover and self._mover.held:
            self._mover.held.release()
        if self._settings.move_args.are_allowed:
            self._allow_moves()

    @property
    def moves_pods(self) -> bool:
        return self._mover is not None

    @cached_property
    def _gangs(self) -> "GangAttempts":
        # Most plans have no gang, and should not pay for loading the search.
        from moorage.engine.gang_attempts import GangAttempts

        gangs = GangAttempts(self._cache, self._attempts, *self._gang_settings)
        if not self._settings.move_args.are_allowed:
            gangs.mend = lambda *_: "its other pods keep their nodes meanwhile, and the configuration allows no moves"
        return gangs

    # What happened

    def handle(self, event: Event, now: float = 0) -> None:
        """In a plan no time passes, so `now` stays 0."""
        if self._paused:
            self._undelivered, self._paused = finish(self._paused), None
        if isinstance(event, Upserted):
            if isinstance(source := event.source, Pod):
                self._cache.put(source, now)
                if self._mover:
                    self._mover.note_pod(source.key)
            else:
                self._take_object(source, present=True)
        elif isinstance(event, Deleted):
            if not isinstance(source := event.source, Pod):
                self._take_object(source, present=False)
                if self._mover and self._mover.held:
                    self._mover.held.note_deleted(source)
            elif (pod := self.pods.get(source.key)) and pod.uid == source.metadata.uid:
                self._cache.end(pod)
        elif isinstance(event, Foreseen):
            self._cache.foresee(event.key)
        elif isinstance(event, Succeeded):
            self._cache.put_succeeded(event.source, present=event.present)
        elif isinstance(event, JournalFound | EvictionRefused):
            if self._mover:
                self._mover.handle(event, now)
        else:
            self._take_answer(event)

    def follow_queues(self, now: float = 0) -> None:
        """Whoever reads `cluster.queues` or a pod's work after an event, and before the next step, calls this first."""
        self._cache.follow_queues(now)

    def restore_holds(self) -> None:
        """Hold the room that the pods' statuses say a running scheduler holds."""
        restore_holds(self._cache, self.examine_gang)

    def _take_object(self, source: Object, *, present: bool) -> None:
        gangs, parking, nodes = self._cache.gangs, self._cache.parking, self.cluster.nodes
        row = nodes.row_of.get(source.key) if isinstance(source, Node) else None
        before = None if row is None else nodes.records[row]
        if change := self.cluster.apply(source, present=present):
            if change.node:
                parking.note_node(change.node, before)
            else:
                parking.note(change)
            # A gang that only awaits its workers is in no queue, and the room held for them may be gone.
            for held in self.cluster.holds.get(change.node, ()):
                gangs.touch(held.gang if held.is_expected else None)
        if self._cache.lingering and isinstance(source, ResourceClaim) and (devices := self.cluster.devices):
            # A standby takes no steps, and would keep every such victim.
            self._cache.forget_released(devices.claims.pods_that_read(source))
        if self.cluster.queues and not self._admission:
            from moorage.engine.quota.admission import Admission
            from moorage.engine.quota.draining import Draining

            self.cluster.queues.spares_inherited = self._spares_inherited
            urgency = self._line if self._line and self._line.by_urgency else None
            self._admission = Admission(self._cache, self._attempts, lambda: self._gangs, urgency, live=self._live)
            if self._drains:
                self._draining = Draining(self._cache, self.cluster.queues, self.profiles)
            if self._backfill:
                self._backfill.has_quota = self._admission.has_quota
                self._backfill.overridden_by = self._admission.overridden_by
        if source.namespaced:
            for pod in self.cluster.deadlines.put(source, present=present):
                self._cache.retime(pod)
            for gang in self.cluster.gangs.put_owner(source, present=present):
                gangs.touch(gang)

    def _take_answer(self, answer: Answer) -> None:
        cache = self._cache
        if isinstance(answer, PreemptionFailed):
            for survivor in filter(None, map(self.pods.get, answer.survivors)):
                # An earlier eviction may have reached it.
                if not survivor.is_terminating:
                    cache.spare(survivor)
        if (unit := cache.unit_of(answer.pod)) is None:
            return  # The pod has been bound, changed or deleted since.
        match answer:
            case PreemptionFailed() if unit.stage is Stage.PARKED:
                cache.parking.remove(unit)
                self._queue.move(unit, Stage.BACKOFF, unit.retry_at)
            case AttemptFailed() if unit.stage is Stage.BUSY:
                self._failures.append((unit, answer.message))
            case PreBound() if unit.withheld:
                unit.withheld.is_prepared = True
                cache.gangs.touch(answer.pod.gang)
            case Advised():
                unit.advice = answer.advice
                cache.activate(unit)
            case VictimsReviewed():
                unit.approved = answer.approved
                cache.activate(unit)

    # What to do

    def step(self, now: float) -> list[Action] | None:
        """One turn of the cycle. None means that there is nothing to do before the next event, or `next_timer`."""
        cache = self._cache

        # 1. Go on with an attempt that was paused. It relies on the state, so nothing else may happen first.
        if self._paused:
            return self._resume(self._paused)
        if (actions := self._undelivered) is not None:
            self._undelivered = None
            return self.reconsider(actions)
        if self._line:
            self._line.now = now

        # 2. Take back what was given to a pod that could not be bound.
        if self._failures:
            return self._take_failure(*self._failures.pop(), now)

        # 3. Requeue the gangs whose members or description changed, and release the binds that were waiting.
        if cache.lingering:
            cache.forget_released(cache.lingering)
        if (devices := self.cluster.devices) and devices.has_news:
            cache.follow_devices(devices, now)
        if self._admission:
            cache.follow_queues(now)
            if self._backfill:
                self._admission.keep_time(now)
            if self._draining and (actions := self._draining.review(now)):
                return actions
        if cache.gangs.changed and ((actions := self._requeue_gangs(now)) or cache.gangs.changed or self._failures):
            return actions

        # 4. Activate the units whose time has come.
        if self._queue.quiet_until <= now and (actions := self._expire_timers(now)) is not None:
            return actions

        # 5. Wake the parked units that a change could help, or that have a reservation to make.
        if self._mover:
            self._mover.keep()
        if self._backfill:
            self._backfill.review()
        if cache.parking.has_news:
            cache.parking.wake(now)

        # 6. Take the first unit. Try to place it, within its quota if it is in a queue, or else to make room for it.
        if (unit := self._queue.pop()) is None:
            # 7. With nobody left to try, move pods for one that has waited long.
            if self._mover and (actions := self._move(self._mover, now)) is not None:
                return actions
            if self._live:
                self.cluster.index_ahead()
            return None
        if not next(self._attempts_since_tidying):
            self.cluster.tidy()
        pods = unit.pods
        try:
            outcome = self._backfill.attempt(unit, self._run, self._fits) if self._backfill else self._run(unit, now)
        except Exception as fault:
            return self._contain(unit, fault, now, pods)
        return outcome if isinstance(outcome, list) else self._resume(self._contained(outcome, unit, now))

    def _move(self, mover: "Mover", now: float) -> list[Action] | None:
        actions = mover.act(now)
        return [*reports, *(actions or ())] if (reports := self._planner.take_reports()) else actions

    def _run(self, unit: Unit, now: float) -> Outcome:
        if self._mover and self._mover.held:
            return self._mover.attempt(unit, lambda: self._run_within_quota(unit, now))
        return self._run_within_quota(unit, now)

    def _run_within_quota(self, unit: Unit, now: float) -> Outcome:
        if self._admission and (actions := self._admission.run(unit, now)) is not None:
            return actions
        return self._gangs.run(unit, unit.gang, now) if unit.gang else self._attempts.run(unit, now)

    def _fits(self, unit: Unit, node: str = "") -> bool:
        return self._gangs.fits(unit, unit.gang) if unit.gang else self._attempts.fits(unit, node)

    def reconsider(self, actions: list[Action]) -> list[Action]:
        """What is left to do of a long search's outcome, given the events that were handled since it began."""
        checked = (
            reconsidered(self._cache, each, self._fits) if isinstance(each, Preempt) else each for each in actions
        )
        return [each for each in checked if each is not None]

    def _resume(self, attempt: Paced[list[Action]]) -> list[Action]:
        self._paused = None
        try:
            next(attempt)
        except StopIteration as end:
            return cast("list[Action]", end.value)
        self._paused = attempt
        return []

    def _contained(self, attempt: Paced[list[Action]], unit: Unit, now: float) -> Paced[list[Action]]:
        pods = unit.pods
        try:
            return (yield from attempt)
        except Exception as fault:
            return self._contain(unit, fault, now, pods)

    def _contain(self, unit: Unit | None, fault: Exception, now: float, pods: Sequence[PodRecord] = ()) -> list[Action]:
        """A scheduler goes on with the other pods. A plan that did would be wrong."""
        if not self._live or unit is None:
            raise fault
        actions = self._attempts.contain(unit, fault, now)
        # A gang's `pods` may have got units of their own by then, whose binds are lost with the attempt.
        for pod in pods:
            if (own := self.units.get(pod.key)) and own is not unit and own.bindings:
                actions += self._attempts.contain(own, fault, now)
                self._cache.rejoin(own)
        return actions

    def _requeue_gangs(self, now: float) -> list[Action]:
        cache, actions, members = self._cache, list[Action](), 0
        for gang in list(islice(cache.gangs.changed, _MEMBERS_REQUEUED_PER_STEP)):
            cache.parking.note_gang(gang)
            try:
                cache.requeue(gang, now)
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
        if self._cache.units.get(pod.key) is not unit:
            return []
        if pod.gang and unit.bindings:
            return self._gangs.bind_failed(unit, pod.gang, message, now)
        return self._attempts.fail(unit, message, now)

    def _expire_timers(self, now: float) -> list[Action] | None:
        for due in self._queue.expired(now):
            if due.stage is Stage.PERMIT:
                return self._attempts.refuse(due, "timed out waiting for a permit", now)
            self._cache.activate(due)
        return None

    # Queries

    @property
    def next_timer(self) -> float:
        if self._backfill is None:
            return self._queue.next_timer
        parts = self._queue, self._backfill, self._admission, self._draining, self._mover
        return min([each.next_timer for each in parts if each])

    @property
    def is_deciding(self) -> bool:
        """Whether an attempt is paused between two steps. An event would have it finished at once, however long."""
        return self._paused is not None

    def statistics(self) -> Statistics:
        return Statistics(
            Counter(unit.stage for unit in self.units.values()),
            self._queue.moves,
            self._cache.parking.count_by_plugin(),
            sum(len(unit.bindings) for unit in set(self.units.values())),
            sum(bool(gang.message) for gang in self._cache.gangs.by_gang),
            self._attempts.victim_searches,
            self._gangs.searches_out_of_budget,
        )

    def profile_for(self, scheduler_name: str) -> Profile:
        """The first stands in for other schedulers."""
        return self.profiles.get(scheduler_name) or next(iter(self.profiles.values()))

    def is_waiting(self, pod: PodRecord) -> bool:
        """Whether it still exists, and is not known to be bound."""
        return pod.source is not None and self.pods.get(pod.key) is pod

    def obstacle_to(self, binding: Binding) -> str | None:
        """What has happened since the decision that makes carrying it out pointless, if anything."""
        if self.pods.get(binding.pod.key) is not binding.pod:
            return "the pod was deleted"
        return None if binding.pod.row != NOWHERE else f"node {binding.node} was deleted"

    def examine(self, source: Pod) -> tuple[Examination, str | None, str | None]:
        """Judge a known pod alone, changing nothing. Also returns the node that it would get, or else why none."""
        cluster, pod = self.cluster, self._cache.pods[source.key]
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

    def examine_work(self, work: Work) -> "WorkStanding":
        """Where it stands in its queue, and what its turn would bring."""
        from moorage.engine.quota.queries import examine_work

        assert self._admission
        self._cache.requeue_gangs(0)
        return examine_work(self._admission, work)

    def queue_report(self) -> "list[QueueReport]":
        """Parents come before their children."""
        if self._admission is None:
            return []
        from moorage.engine.quota.queries import queue_report

        self.follow_queues()
        return queue_report(self._admission)

    def waiting_unit(self, gang: Gang) -> Unit | None:
        """Of its pending members, if they have been tried and given no nodes."""
        return self._cache.gangs.by_gang.get(gang) if gang.message else None

    def wanted_room(self, gang: Gang) -> "list[WantedPod] | None":
        """Nothing unless new nodes could help it. None while that is open, since it is to be tried again."""
        from moorage.gangs.wanted_room import wanted_room

        if self.is_deciding or (unit := self.waiting_unit(gang)) is None or unit.stage is not Stage.PARKED:
            return None
        if self._gangs.obstacle(unit, gang) or any(pod.nominated_node for pod in unit.pods):
            return []
        return wanted_room(self._gangs.placement(unit, gang), len(unit.unmade))

    def expected_start(self, pod: PodRecord, now: float) -> "ExpectedStart | None":
        """Of a waiting pod or its gang, as seen at this Unix time. None unless stated run times tell."""
        from moorage.engine.backfill import outlook, seekers

        if (unit := self._cache.unit_of(pod)) is None or unit.gate or pod.node:
            return None
        if any(each.held_on for each in unit.pods):
            return outlook.reserved_start(self.cluster, unit, now)
        if unit.gang is None:
            seeker = seekers.lone_seeker(self.cluster, pod, unit.profile.judge(pod), self._seed)
        else:
            placement = None if self._gangs.obstacle(unit, unit.gang) else self._gangs.placement(unit, unit.gang)
            if placement is None or unit.unmade or placement.demands.lack() or not placement.needed:
                return None
            seeker = seekers.gang_seeker(placement, self.preempted)
        return outlook.earliest_start(self.cluster, unit, seeker, now)

    def examine_gang(self, gang: Gang) -> tuple[GangStatus, dict[str, str]]:
        """Place a gang alone in a trial, changing nothing. Returns where it would stand, and its pods' nodes."""
        from moorage.gangs.reasons import why_waiting

        self._cache.requeue_gangs(0)
        cluster, unit = self.cluster, self._cache.gangs.by_gang.get(gang)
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
