"""Carries out the engine's actions on an API server, and tells the engine how they ended."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import compress
from typing import Any, TypeVar

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.engine.actions import (
    Abandon,
    Action,
    Bind,
    ClearNomination,
    Consult,
    Drain,
    Evict,
    GangPlaced,
    MovesEnded,
    Preempt,
    Prepare,
    Reject,
    ReviewVictims,
    Withhold,
)
from moorage.engine.engine import Engine
from moorage.engine.events import Advised, AttemptFailed, Event, PreBound, PreemptionFailed, VictimsReviewed
from moorage.framework.internal_plugin import Binding
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.events import EventRecorder
from moorage.live.binder import Binder, NotBound
from moorage.live.devices.grants import has_devices
from moorage.live.devices.handover import Handover
from moorage.live.devices.view import DeviceView
from moorage.live.evictions import Evictions, cause_of, delete_pod
from moorage.live.extenders import ExtenderError, Extenders
from moorage.live.metrics import SchedulerMetrics
from moorage.live.move_journal import StoredJournal
from moorage.live.moves import Moves
from moorage.live.statuses import PendingStatuses, condition, patch_status, regarding
from moorage.state.pods import PodRecord

log = logging.getLogger(__name__)
CONCURRENT_BINDS = 64
_PATIENCE_SECONDS = 10
Result = TypeVar("Result")


class Performer:
    """`perform` never waits: slow work is a task, and what the engine must know of its end comes back as an event."""

    def __init__(
        self,
        engine: Engine,
        client: Client,
        extenders: Extenders,
        devices: DeviceView,
        metrics: SchedulerMetrics,
        journal: StoredJournal,
        tell: Callable[[Event | None], None],
    ) -> None:
        """`tell` hands an event to the engine and wakes the scheduling loop; None only wakes it."""
        self.is_engine_busy = False
        """Whether more decisions are about to come."""
        self._engine, self._client, self._extenders = engine, client, extenders
        self._metrics, self._tell = metrics, tell
        self._binder = Binder(client, extenders, metrics, engine.obstacle_to)
        self._devices = Handover(engine, client, devices, metrics)
        self._statuses = PendingStatuses(client, is_busy=self._is_busy)
        self._events = EventRecorder(client, is_busy=self._is_busy)
        self.evictions = Evictions(client, self._events, engine.profiles)
        self.moves = Moves(client, journal, self._events, metrics, tell)
        self._binds = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._preparing: dict[str, tuple[Binding, asyncio.Task[None]]] = {}
        """By the pod's key, the tasks that are in PreBind, or have yet to begin it."""
        self._crash: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def is_saturated(self) -> bool:
        """Deciding further ahead than the server can bind would only make the decisions stale."""
        return self._binds >= CONCURRENT_BINDS

    @property
    def has_unsettled_binds(self) -> bool:
        return self._binder.unsettled > 0 or self._devices.releases > 0

    async def run(self) -> None:
        """Write statuses and events for ever. Raises what no task expected, such as the loss of the Lease."""
        try:
            await asyncio.gather(self._statuses.run(), self._events.run(), self._crash)
        finally:
            for task in self._tasks:
                task.cancel()

    async def drain(self) -> None:
        self.is_engine_busy = False
        while self._tasks:
            await asyncio.wait(self._tasks)
        while len(self._statuses) or len(self._events):  # noqa: ASYNC110 - happens once, at the end
            await asyncio.sleep(0.05)

    async def await_briefly(self, work: list[Coroutine[Any, Any, None]]) -> None:
        """What takes longer goes on in the background."""
        await asyncio.wait(map(self._spawn, work), timeout=_PATIENCE_SECONDS)

    def perform(self, action: Action, started: float) -> None:
        """`started` is when the attempt began."""
        match action:
            case Bind() if action.is_prepared:
                self._start_binding(action, started)
            case Bind():
                self._start_preparing(action, partial(self._start_binding, action, started))
            case Prepare():
                self._start_preparing(action.bind, partial(self._tell, PreBound(action.bind.binding.pod)))
            case Withhold():
                self._withhold(action)
            case Reject():
                self._stop_preparing(action.pod.key)
                self._reject(action, started)
                self._release_devices(action)
            case Preempt():
                self._start_preempting(action)
            case ClearNomination():
                self._statuses.report(action.pod)
            case Abandon():
                self._spawn(self._abandon(action))
            case Drain():
                self._spawn(self._empty_queue(action))
            case Evict():
                self._spawn(self.moves.evict(action))
            case MovesEnded():
                self._spawn(self.moves.end(action))
            case GangPlaced(status=status):
                self._metrics.gang_placed(status.tier or 0, time.monotonic() - action.queued_at)
                log.info("gang placed", extra={"gang": status.key, "tier": status.tier, "domain": status.domain})
            case Consult() | ReviewVictims():
                self._spawn(self._consult(action))

    def note(self, source: Object) -> None:
        """The engine has taken in a change to this object."""
        if self._preparing:
            self._binder.news.note(source)
            preparing = self._preparing.get(source.key) if isinstance(source, Pod) else None
            if preparing and not self._engine.is_waiting(preparing[0].pod):
                self._stop_preparing(source.key)

    def _is_busy(self) -> bool:
        """A pod that fits may be queued behind thousands that do not, and should not wait for their statuses."""
        return self._binds > 0 or self.is_engine_busy

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._crash.done():
            self._crash.set_exception(error)

    def _start_preparing(self, action: Bind, then: Callable[[], None]) -> None:
        """Waiting for a volume must not keep other pods from being bound, so it does not count as a bind."""
        key = action.binding.pod.key
        self._stop_preparing(key)
        self._preparing[key] = action.binding, self._spawn(self._prepare(action, then))

    def _stop_preparing(self, key: str) -> None:
        if preparing := self._preparing.pop(key, None):
            preparing[1].cancel()

    async def _prepare(self, action: Bind, then: Callable[[], None]) -> None:
        pod = action.binding.pod
        try:
            await self._binder.pre_bind(action)
            if has_devices(action.binding):
                await self._binder.timed("PreBind", action, self._devices.prepare(action.binding, self._as_a_bind))
        except NotBound as error:
            then = partial(self._tell, AttemptFailed(pod, str(error)))
        del self._preparing[pod.key]
        then()

    @contextmanager
    def _as_a_bind(self) -> Iterator[None]:
        """Writing a pod's claims loads the server as binding it does."""
        self._binds += 1
        try:
            yield
        finally:
            self._binds -= 1
            self._tell(None)

    def _release_devices(self, action: Reject) -> None:
        if self._devices.may_hold_any(action.pod):
            self._spawn(self._devices.release(action.pod, fits_nowhere=not action.is_error))

    def _start_binding(self, action: Bind, started: float) -> None:
        self._binds += 1
        self._spawn(self._bind(action, started))

    async def _bind(self, action: Bind, started: float) -> None:
        pod, node, profile = action.binding.pod, action.binding.node, action.profile.name
        try:
            await self._statuses.withdraw(pod)
            if action.binding.allocations and has_devices(action.binding):
                self._devices.check(pod)
            binding = self._binder.bind(action)
            is_bound = await (self._stepping_aside(binding) if self._extenders.binders(pod) else binding)
        except NotBound as error:
            self._tell(AttemptFailed(pod, str(error)))
            return
        finally:
            self._binds -= 1
            self._tell(None)
        if is_bound:
            now = time.monotonic()
            self._metrics.attempted("scheduled", profile, now - started)
            self._metrics.bound(action.attempts, now - action.queued_at)
            note = f"Successfully assigned {pod.key} to {node}"
            self._events.record(regarding(pod), "Normal", "Scheduled", "Binding", note, controller=profile)
            log.debug("bound", extra={"pod": pod.key, "node": node})
            await self._binder.post_bind(action)

    async def _stepping_aside(self, slow: Coroutine[Any, Any, Result]) -> Result:
        """Waiting for an extender must not keep other pods from being bound."""
        self._binds -= 1
        self._tell(None)
        try:
            return await slow
        finally:
            self._binds += 1

    def _withhold(self, action: Withhold) -> None:
        reason, message, profile = "WaitingForGang", action.message, action.profile.name
        for pod in action.pods:
            self._statuses.report(pod, reason, message)
            self._events.record(regarding(pod), "Normal", reason, "Binding", message, controller=profile)

    def _reject(self, action: Reject, started: float) -> None:
        pod, message, profile = action.pod, action.message, action.profile.name
        self._metrics.attempted("error" if action.is_error else "unschedulable", profile, time.monotonic() - started)
        self._statuses.report(pod, "SchedulerError" if action.is_error else "Unschedulable", message)
        self._events.record(regarding(pod), "Warning", "FailedScheduling", "Scheduling", message, controller=profile)
        log.log(
            logging.WARNING if action.is_error else logging.DEBUG,
            "not scheduled",
            extra={"pod": pod.key, "cause": message},
            exc_info=action.fault,
        )

    def _start_preempting(self, action: Preempt) -> None:
        self._metrics.victims.observe(len(action.victims))
        log.info("preempting", extra={"pod": action.pod.key, "node": action.node, "victims": len(action.victims)})
        together: dict[object, list[PodRecord]] = {}
        for victim in action.victims:
            if not victim.is_terminating:
                together.setdefault(victim.work or victim.gang or victim, []).append(victim)
        self._spawn(self._preempt(action, [(each, cause_of(each, action.pod)) for each in together.values()]))

    async def _preempt(self, action: Preempt, evictions: list[tuple[list[PodRecord], str]]) -> None:
        staying = await asyncio.gather(*(self._evict(victims, cause, action) for victims, cause in evictions))
        if survivors := [victim.key for victims in staying for victim in victims]:
            self._tell(PreemptionFailed(action.pod, survivors))

    async def _empty_queue(self, action: Drain) -> None:
        log.info("draining a queue", extra={"pods": len(action.pods), "cause": action.message})
        if staying := await self.evictions.evict(action.pods, action.profile.name, action.message, None):
            self._tell(PreemptionFailed(staying[0], [pod.key for pod in staying]))

    async def _abandon(self, action: Abandon) -> None:
        log.warning("deleting the bound pods of a gang", extra={"pods": len(action.pods), "cause": action.message})
        deleted = await asyncio.gather(*(self._delete(pod, "GangIncomplete", action.message) for pod in action.pods))
        for pod in compress(action.pods, deleted):
            self._events.record(
                regarding(pod), "Warning", "GangIncomplete", "Deleting", action.message, controller=action.profile.name
            )

    async def _delete(self, victim: PodRecord, reason: str, why: str) -> bool:
        """Returns whether the pod is gone or going."""
        mark = condition("DisruptionTarget", "True", reason, why, is_transition=True)
        try:
            await patch_status(self._client, victim, {"conditions": [mark]})
            await delete_pod(self._client, victim)
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.status == 404:
                return True
            log.warning("could not delete a pod", extra={"pod": victim.key, "reason": reason, "cause": error})
            return False
        return True

    async def _evict(self, victims: list[PodRecord], cause: str, action: Preempt) -> list[PodRecord]:
        """They go together. Returns those that stay."""
        profile, preemptor = action.profile.name, regarding(action.pod)
        note = f"Preempted by pod {action.pod.uid} on node {action.node}"
        if cause:
            return await self.evictions.evict(victims, profile, f"{note}: {cause}", preemptor)
        why = f"{profile}: preempting to accommodate a higher priority pod"
        if not await self._delete(victims[0], "PreemptionByScheduler", why):
            return victims
        about = regarding(victims[0])
        self._events.record(about, "Normal", "Preempted", "Preempting", note, controller=profile, related=preemptor)
        return []

    async def _consult(self, action: Consult | ReviewVictims) -> None:
        pod = action.pod
        try:
            if isinstance(action, Consult):
                self._tell(Advised(pod, await self._extenders.advise(pod, action.nodes)))
            else:
                pods_on = self._engine.cluster.pods_on
                by_uid = {each.uid: each for candidate in action.candidates for each in pods_on(candidate.node)}
                self._tell(VictimsReviewed(pod, await self._extenders.review(pod, action.candidates, by_uid)))
        except ExtenderError as error:
            self._tell(AttemptFailed(pod, str(error)))
