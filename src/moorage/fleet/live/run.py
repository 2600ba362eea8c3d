"""`moorage fleet run`: feeds the fleet controller from the hub and the members, and has its writes performed."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from moorage.api.documents import Body, Document
from moorage.api.errors import InputError
from moorage.fleet.control.controller import FleetController, Options
from moorage.fleet.control.events import Event, Failed, Written
from moorage.fleet.control.hub_view import PLACEMENT, Remark
from moorage.fleet.control.writes import HUB, Note, Write
from moorage.fleet.decide.readings import Answer
from moorage.fleet.live.link import Ends, Link
from moorage.fleet.live.metrics import FleetMetrics
from moorage.fleet.live.prometheus import Poller, Server
from moorage.fleet.live.tokens import TokenKeeper
from moorage.fleet.live.writer import require_distinct
from moorage.fleet.offline.surveyor import Surveyor
from moorage.fleet.report.running_picture import FleetSighting
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.kube.discovery import Discovery
from moorage.kube.events import EventRecorder, Regarding
from moorage.live.contact import probe
from moorage.live.endpoints import NothingToDraw
from moorage.live.service import Address, Lease, run_until_complete, serve
from moorage.live.side_loop import Pulse
from moorage.report.page.model import Picture

log = logging.getLogger(__name__)
CONTROLLER_NAME = "moorage-fleet"
_LONGEST_SLEEP_SECONDS = 10
_STUCK_SECONDS = 300
"""One step decides about every workload that a lost member concerns."""


class FleetSetup(NamedTuple):
    hub: Connection
    members: Mapping[str, Connection]
    options: Options
    surveyor: Surveyor
    prometheus: Server | None = None


def run_fleet(setup: FleetSetup, lease: Lease | None, address: Address | None) -> int:
    require_distinct(setup.members)

    async def main() -> int:
        async with Client(setup.hub) as client:
            log.info("connecting", extra={"server": setup.hub.server})
            pulse, elector = Pulse(_STUCK_SECONDS), lease.elector if lease else None
            # The Lease is lost whenever the hub is down, which is no fault of this process.
            return await serve(
                FleetService(setup, client, pulse), client, pulse, address, elector, stands_by_again=True
            )

    return run_until_complete(main())


class FleetService:
    """A standby only checks the hub. Each lead begins from nothing, as a restart does."""

    has_writes_in_doubt = False
    """Every write names the version or uid that it was decided on."""

    def __init__(self, setup: FleetSetup, client: Client, pulse: Pulse) -> None:
        self._setup, self._client, self._pulse = setup, client, pulse
        self._metrics = FleetMetrics()
        self.registry = self._metrics.registry
        self._lead: _Lead | None = None
        self._has_seen_hub = False

    @property
    def is_synced(self) -> bool:
        return lead.controller.has_hub if (lead := self._lead) else self._has_seen_hub

    async def watch(self) -> None:
        await asyncio.Event().wait()

    async def synced(self) -> None:
        complaint = ""
        while not self._has_seen_hub:
            try:
                await probe(self._client, 10)
                self._has_seen_hub = bool(await Discovery(self._client).find(*PLACEMENT))
                why = "" if self._has_seen_hub else "it lacks Moorage's CRDs: see `moorage install --crds`"
            except (ApiError, Unreachable) as error:
                why = str(error)
            if why and why != complaint:
                log.error("cannot use the hub; trying again", extra={"cause": why})
            complaint = why
            await asyncio.sleep(1 if why else 0)

    async def catch_up(self) -> None:
        """A standby has no cache, and a leader is not synced until its link has listed the hub anew."""

    async def lead(self, *, took_over: bool) -> None:
        self._lead = _Lead(self._setup, self._client, self._metrics, self._pulse)
        try:
            await self._lead.run()
        finally:
            self._lead = None
            self._metrics.show(None)

    async def drain(self) -> None:
        """A Placement records each intention before it is acted on, so whoever leads next finishes it."""

    async def picture(self) -> Picture:
        if (lead := self._lead) is None:
            raise NothingToDraw("this copy does not lead the fleet, and only the leader watches the members")
        async with lead.turn:
            if lead is not self._lead:
                raise NothingToDraw("this copy has just stopped leading the fleet")
            sighting = await asyncio.to_thread(FleetSighting, lead.controller)
        return await asyncio.to_thread(sighting.picture, self._setup.surveyor, self._setup.options.latency)


class _Linked(NamedTuple):
    credentials: Connection | bytes | str
    link: Link
    task: asyncio.Task[None]


class _Lead:
    def __init__(self, setup: FleetSetup, client: Client, metrics: FleetMetrics, pulse: Pulse) -> None:
        self._setup, self._metrics, self._pulse, self._recorder = setup, metrics, pulse, EventRecorder(client)
        self.controller = FleetController(setup.options, setup.surveyor.engine, setup.surveyor.measure)
        self.turn = asyncio.Lock()
        """Held by whoever has the controller in another thread."""
        epoch = time.time() - time.monotonic()
        self._clock: Callable[[], float] = lambda: epoch + time.monotonic()
        self._tokens = TokenKeeper(client, self._record)
        grace = setup.options.failover_after
        self._ends = Ends(
            self._tell, self._written, self._clock, client.guard, grace, self._advice, setup.options.kinds
        )
        self._events: list[tuple[Event, float]] = []
        self._woken = asyncio.Event()
        self._links: dict[str, _Linked] = {}
        self._poller = Poller(setup.prometheus, self._clock, self._tell) if setup.prometheus else None

    async def run(self) -> None:
        log.info("leading the fleet", extra={"fleet": self._setup.options.fleet})
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(self._recorder.run())
                if self._poller:
                    self._tasks.create_task(self._poller.run())
                self._link(HUB, self._setup.hub)
                while True:
                    await self._take_turn()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _take_turn(self) -> None:
        async with self.turn:
            self._woken.clear()
            events, self._events = self._events, []
            # A large decision takes seconds, during which the members must still be probed.
            actions, due = await asyncio.to_thread(self._decide, events)
        self._keep_links()
        self._metrics.show(self.controller, self._tokens.expiries())
        if self._poller:
            self._poller.want(self.controller.queries())
        for action in actions:
            if isinstance(action, Remark):
                self._record(action.about, action.note)
            elif action.cluster in self._links:
                self._links[action.cluster].link.send(action)
            else:
                self._tell(Failed(action, ""))
        timer = asyncio.get_running_loop().call_later(
            min(max(due - self._clock(), 0.001), _LONGEST_SLEEP_SECONDS), self._woken.set
        )
        await self._woken.wait()
        timer.cancel()

    def _decide(self, events: list[tuple[Event, float]]) -> tuple[list[Write | Remark], float]:
        started = self._clock()
        with self._pulse.stepping_aside():
            for event, at in events:
                self.controller.handle(event, at)
            actions = self.controller.step(started)
        self._metrics.stepped(self._clock() - started)
        return actions, self.controller.next_timer(started)

    def _keep_links(self) -> None:
        observed = self.controller.observed
        if self.controller.has_hub:
            left = observed.healths.left
            stored = {name: each for name, each in observed.hub.kubeconfigs() if name not in left}
            self._tokens.follow(observed.hub, stored, self._tasks)
            credentials = stored | {name: each for name, each in self._setup.members.items() if name not in left}
            for name in self._links.keys() - {HUB}:
                linked, new = self._links[name], credentials.get(name)
                if linked.credentials != new:
                    if isinstance(new, bytes) and linked.link.take_token(new):
                        self._links[name] = linked._replace(credentials=new)
                    else:
                        self._links.pop(name).task.cancel()
            for name in credentials.keys() - self._links.keys():
                self._link(name, credentials[name])
        in_members = self.controller.kinds_in_members()
        for name, (_, link, _) in self._links.items():
            link.watch(observed.hub.kinds() if name == HUB else in_members)

    def _link(self, name: str, credentials: Connection | bytes | str) -> None:
        link = Link(name, partial(_connect, name, credentials), self._ends)
        self._links[name] = _Linked(credentials, link, self._tasks.create_task(link.run()))

    def _advice(self, name: str) -> str:
        return "" if name in self._setup.members else self._tokens.advice(name)

    def _tell(self, event: Event) -> None:
        if isinstance(event, Written | Failed):
            self._metrics.wrote(event.write, succeeded=isinstance(event, Written))
        elif isinstance(event, Answer):
            self._metrics.asked(succeeded=not event.failure)
        self._events.append((event, self._clock()))
        self._woken.set()

    def _written(self, write: Write, stored: Body) -> None:
        log.debug(write.verb, extra={"cluster": write.cluster or "the hub", "object": write.ref})
        for note in write.notes:
            self._record(Document(stored), note)

    def _record(self, about: Document, note: Note) -> None:
        ref, level = about.ref, logging.WARNING if note.is_warning else logging.INFO
        log.log(level, note.reason, extra={"object": ref, "note": note.text})
        self._metrics.noted(note.reason)
        regarding = Regarding(about.body["apiVersion"], *ref[1:], about.metadata["uid"])
        kind = "Warning" if note.is_warning else "Normal"
        self._recorder.record(regarding, kind, note.reason, "Place", note.text, controller=CONTROLLER_NAME)


def _connect(name: str, credentials: Connection | bytes | str) -> Connection:
    """A text says why there are none."""
    if isinstance(credentials, str):
        raise InputError(credentials)
    if isinstance(credentials, bytes):
        return Connection.from_secret(credentials, f"Cluster {name}: spec.kubeconfigSecret")
    return credentials
