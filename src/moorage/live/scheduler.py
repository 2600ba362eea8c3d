"""The live driver: watches a cluster, steps the engine, and has its actions performed."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial

from moorage.api.config.model import Configuration
from moorage.api.errors import InputError
from moorage.api.gangs import member_of
from moorage.api.gangs.volcano import PodGroup
from moorage.api.pod import DEFAULT_SCHEDULER, Pod
from moorage.engine.actions import Action, Preempt, Reject
from moorage.engine.engine import Engine
from moorage.engine.events import Event, Succeeded, Upserted
from moorage.kube.batching import Batching
from moorage.kube.client import Client
from moorage.kube.connection import Connection
from moorage.live.devices.view import DeviceView
from moorage.live.endpoints import NothingToDraw
from moorage.live.extenders import Extenders
from moorage.live.gang_reporter import GangReporter
from moorage.live.metrics import SchedulerMetrics
from moorage.live.move_journal import StoredJournal
from moorage.live.performer import Performer
from moorage.live.problems import Problems
from moorage.live.provisioner import Provisioner
from moorage.live.queue_reporter import QueueReporter
from moorage.live.service import Address, Lease, run_until_complete, serve
from moorage.live.side_loop import Pulse
from moorage.live.suspended_jobs import SuspendedJobs
from moorage.live.watches import STUCK_SECONDS, TURN_SECONDS, News, Watches
from moorage.plugins.registry import Settings
from moorage.report.page.model import Picture

log = logging.getLogger(__name__)
_UPSTREAM_LEASE = ("kube-system", "kube-scheduler")


class Scheduler:
    """Only it gives the engine events, and never during a paused search: what comes then is kept, in order."""

    def __init__(self, client: Client, settings: Settings, seed: int) -> None:
        self._extenders = Extenders(settings.configuration.extenders)
        self.engine = Engine(
            settings, seed=seed, live=True, origin=time.time() - time.monotonic(), spares_inherited=True, drains=True
        )
        self._metrics = SchedulerMetrics(self.engine)
        self.registry = self._metrics.registry
        self._watches = Watches(client, self._hear, self._note_stuck)
        self._devices = DeviceView(self.engine, client, self._watches.of)
        self._may_move = settings.move_args.are_allowed
        journal = StoredJournal(client, *_lease_key(settings.configuration))
        self._performer = Performer(
            self.engine, client, self._extenders, self._devices, self._metrics, journal, self._tell
        )
        self._problems = Problems(client, self.engine.cluster.topology, next(iter(self.engine.profiles)))
        args = settings.gang_args
        self._provisioner = Provisioner(client, self.engine, args) if args.provisioning_class_name else None
        self._woken = asyncio.Event()
        self._deferred: list[Callable[[], None]] = []
        """What came while the engine had a search paused."""
        self._attempt_began = 0.0
        self._suspended = SuspendedJobs(self.engine.profiles, self._watches.queues["kueue"], self._problems)
        self._queues = QueueReporter(client, self.engine, self._watches.queues, self._problems)
        self.registry.register(self._queues.metrics)
        self._gangs = GangReporter(client, self.engine, self._watches.of[PodGroup].catch_up)

    @property
    def is_synced(self) -> bool:
        return self._watches.is_synced

    @property
    def has_writes_in_doubt(self) -> bool:
        return self._performer.has_unsettled_binds

    async def watch(self) -> None:
        try:
            await asyncio.gather(self._performer.run(), self._watches.run())
        finally:
            await self._extenders.close()

    async def synced(self) -> None:
        await self._watches.synced()
        log.info("synced", extra={"nodes": len(self.engine.cluster.nodes), "pods": len(self.engine.pods)})

    async def catch_up(self) -> None:
        await self._watches.catch_up()

    async def lead(self, *, took_over: bool) -> None:
        if took_over:
            # The last leader's final bindings must be counted before their room is given out again.
            await self.catch_up()
        if unfinished := self._performer.evictions.unfinished(self.engine.pods):
            # Work that is half evicted must not be taken for running, nor its claimant evict more.
            await self._performer.await_briefly(unfinished)
            await self._watches.of[Pod].catch_up()
        if self._may_move:
            # The room that was held must be held again before any is given out.
            await self._performer.await_briefly([self._performer.moves.resume()])
        log.info("scheduling", extra={"profiles": ",".join(self.engine.profiles)})
        asking = [self._provisioner.run()] if self._provisioner else []
        reporting = self._gangs.run(), self._problems.run(), self._suspended.run(), self._queues.run()
        surveying = self._devices.run(self._problems, self._metrics)
        await asyncio.gather(self._keep_deciding(), *reporting, surveying, *asking)

    async def drain(self) -> None:
        await self._performer.drain()

    async def picture(self) -> Picture:
        from moorage.report.page.drawing import draw_running

        if not self.is_synced:
            raise NothingToDraw("the cluster is still being read")
        picture = Picture("run", "The cluster now, read-only", [])
        deadline = time.monotonic() + TURN_SECONDS
        for _ in draw_running(self.engine, picture):
            if time.monotonic() > deadline:
                await asyncio.sleep(0)
                deadline = time.monotonic() + TURN_SECONDS
        return picture

    async def _keep_deciding(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._woken.clear()
            self._performer.is_engine_busy = has_more = self._take_turn()
            if has_more:
                await asyncio.sleep(0)
                continue
            if self._performer.is_saturated:
                await self._woken.wait()
                continue
            delay = min(60, self.engine.next_timer - time.monotonic())
            timer = loop.call_later(max(delay, 0.001), self._woken.set)
            await self._woken.wait()
            timer.cancel()

    def _take_turn(self) -> bool:
        """Returns whether there may be more to decide at once."""
        engine, now = self.engine, time.monotonic()
        deadline = now + TURN_SECONDS
        while engine.is_deciding or not self._performer.is_saturated:
            started = self._attempt_began = self._attempt_began if engine.is_deciding else now
            if (actions := engine.step(now)) is None:
                break
            now = time.monotonic()
            if not engine.is_deciding:
                self._metrics.algorithm_seconds.observe(now - started)
                self._perform(actions, started)
            if now > deadline:
                return True
        return False

    def _perform(self, actions: list[Action], started: float) -> None:
        evictions: list[Action] = []
        for action in actions:
            if self._deferred and isinstance(action, Preempt):
                evictions.append(action)
                continue
            self._performer.perform(action, started)
            if self.engine.cluster.queues:
                self._queues.note(action)
            if isinstance(action, Reject) and action.pod.gang:
                self._gangs.touch(action.pod.gang.key)
        if self._deferred:
            deferred, self._deferred = self._deferred, []
            for take_in in deferred:
                take_in()
            for action in self.engine.reconsider(evictions):
                self._performer.perform(action, started)

    def _tell(self, event: Event | None) -> None:
        if event is not None:
            if self.engine.is_deciding:
                self._deferred.append(partial(self._tell, event))
                return
            self.engine.handle(event, time.monotonic())
        if not self._performer.is_saturated:  # Otherwise the end of a bind will tell.
            self._woken.set()

    def _note_stuck(self, pod: Pod, cause: str) -> None:
        if pod.spec.scheduler_name in self.engine.profiles:
            self._problems.report(pod, "FailedScheduling", f"It names a queue, and Moorage cannot list {cause}")

    def _hear(self, event: News, json: bytes | None) -> None:
        self._devices.observe(event.source, json)
        self._take_in(event, json)

    def _take_in(self, event: News, json: bytes | None) -> None:
        if self.engine.is_deciding:
            self._deferred.append(partial(self._take_in, event, json and bytes(json)))
            return
        source = event.source
        is_present = event.present if isinstance(event, Succeeded) else isinstance(event, Upserted)
        self._problems.observe(source, present=is_present)
        try:
            self._tell(event)
            self._performer.note(source)
            if not isinstance(event, Succeeded):
                if self._extenders.configs:
                    self._extenders.remember(source, json)
                self._gangs.observe(source, json)
                if self.engine.cluster.queues:
                    self._queues.observe(source, json)
                if isinstance(source, Pod):
                    self._performer.evictions.observe(source)
                else:
                    self._suspended.observe(source, json)
            elif member := member_of(event.source):
                self._gangs.touch(member.gang)
        except Exception as fault:
            log.exception("could not take in an object", extra={"kind": source.kind, "object": source.key})
            if is_present:
                note = f"Moorage failed on this object: {type(fault).__name__}: {fault}"
                self._problems.report(source, "Unreadable", note)


def _lease_key(configuration: Configuration) -> tuple[str, str]:
    election, first = configuration.leader_election, configuration.profiles[0]
    return election.resource_namespace or "kube-system", election.resource_name or first.scheduler_name


def scheduler_lease(configuration: Configuration) -> Lease | None:
    election, names = configuration.leader_election, [profile.scheduler_name for profile in configuration.profiles]
    if not election.leader_elect:
        return None
    lease = Lease(*_lease_key(configuration), election)
    if lease[:2] == _UPSTREAM_LEASE and DEFAULT_SCHEDULER not in names:
        raise InputError(
            f"leaderElection.resourceName: the Lease {'/'.join(_UPSTREAM_LEASE)} is kube-scheduler's. Holding it would"
            f" stop that scheduler while no profile here is {DEFAULT_SCHEDULER}. Choose another name."
        )
    return lease


def run_scheduler(connection: Connection, settings: Settings, seed: int, address: Address | None) -> int:
    lease, limits = scheduler_lease(settings.configuration), settings.configuration.client_connection

    async def main() -> int:
        async with Client(connection, qps=limits.qps, burst=limits.burst, batching=Batching()) as client:
            log.info("connecting", extra={"server": connection.server, "seed": seed})
            scheduler = Scheduler(client, settings, seed)
            return await serve(scheduler, client, Pulse(STUCK_SECONDS), address, lease.elector if lease else None)

    return run_until_complete(main())
