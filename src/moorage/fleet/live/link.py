"""The connection to one cluster of a fleet: probes, watches and writes. No link ever waits for another."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

import msgspec

from moorage.api.documents import Body
from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.taught import TaughtKinds
from moorage.fleet.control.copies import FLEET_LABEL
from moorage.fleet.control.events import Connected, Event, Failed, Gone, Heard, Kind, Listed, Seen, Silent, Written
from moorage.fleet.control.foreign import FOREIGN_KINDS
from moorage.fleet.control.hub_view import HUB_KINDS
from moorage.fleet.control.member_view import AUTOSCALER
from moorage.fleet.control.taught import read_as
from moorage.fleet.control.writes import HUB, Write
from moorage.fleet.decide.optional_kinds import DISPENSABLE, needed_types
from moorage.fleet.live.writer import Writer
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.kube.discovery import versions_of
from moorage.kube.informer import Informer
from moorage.kube.lease import LeadershipLost
from moorage.live.contact import probe
from moorage.workloads.kinds import room_types

log = logging.getLogger(__name__)
_WRITES_AT_ONCE = 16
_DISCOVERY_SECONDS = 10
_TYPED = {Kind(version, each.kind): each for each in room_types() for version in (each.api_version, *each.also_served)}
_NEEDED = (*(Kind(each.api_version, each.kind) for each in needed_types()), AUTOSCALER)
_DISPENSABLE = tuple(Kind(each.api_version, each.kind) for each in DISPENSABLE)


class Ends(NamedTuple):
    """What a link needs of its driver."""

    tell: Callable[[Event], None]
    written: Callable[[Write, Body], None]
    clock: Callable[[], float]
    guard: Callable[[], None] | None
    grace: float
    advice: Callable[[str], str]
    """What to do about a cluster that refuses its credentials, if that is known."""
    taught: TaughtKinds = {}

    @property
    def probe_period(self) -> float:
        return min(2, max(0.2, self.grace / 5))

    @property
    def probe_timeout(self) -> float:
        """Giving up lists everything anew, which slows a busy server further. So it is patient, within the grace."""
        return min(10, max(2, min(5, self.grace), self.grace / 4))


class _NewlyInstalled(Exception):
    """Its objects may mean something else beside those of a kind that came with it, so all is listed anew."""


class Link:
    """After any silence all is listed anew, on new sockets, so nothing stale is ever taken for current."""

    def __init__(self, name: str, connect: Callable[[], Connection], ends: Ends) -> None:
        self._name, self._connect, self._ends = name, connect, ends
        self._essential = HUB_KINDS if name == HUB else _NEEDED
        self._awaited = () if name == HUB else _DISPENSABLE
        """As the essential kinds, but only until the first refusal: to wait longer could fail a sound member over."""
        self._kinds = {each.key: each for each in (*self._essential, *self._awaited)}
        self._queue: asyncio.Queue[Write] | None = None
        self._news = asyncio.Event()
        self._asked_at = 0.0
        self._connection: Connection | None = None

    def take_token(self, kubeconfig: bytes) -> bool:
        """Returns whether it goes on with this one. Else it must be replaced, and all listed anew."""
        try:
            return self._connection is not None and self._connection.take_token(kubeconfig, f"Cluster {self._name}")
        except InputError:
            return False

    def watch(self, kinds: Iterable[Kind]) -> None:
        for kind in sorted(kinds):
            if kind.key not in self._kinds:
                self._kinds[kind.key] = kind
                self._news.set()

    def send(self, write: Write) -> None:
        if self._queue is None:
            self._ends.tell(Failed(write, ""))
        else:
            self._queue.put_nowait(write)

    async def run(self) -> None:
        """Never returns."""
        was_silent = False
        while True:
            try:
                self._asked_at = self._ends.clock()
                self._connection = connection = self._connection or await asyncio.to_thread(self._connect)
                async with Client(connection) as client:
                    client.guard = self._ends.guard
                    await probe(client, self._ends.probe_timeout)
                    log.info("connected", extra={"cluster": self._name or "the hub", "server": connection.server})
                    was_silent = False
                    await self._session(Writer(client))
            except* _NewlyInstalled as news:
                self._ends.tell(Silent(self._name, f"it has begun to serve {news.exceptions[0]}", self._asked_at))
            except* (InputError, ApiError, Unreachable) as errors:
                why = str(errors.exceptions[0])
                if getattr(errors.exceptions[0], "status", 0) == HTTPStatus.UNAUTHORIZED:
                    why = self._ends.advice(self._name) or why
                self._ends.tell(Silent(self._name, why, self._asked_at))
                if not was_silent:
                    log.warning("a cluster is silent", extra={"cluster": self._name or "the hub", "cause": why})
                was_silent = True
            await asyncio.sleep(self._ends.probe_period)

    async def _session(self, writer: Writer) -> None:
        tell, watches = self._ends.tell, dict[tuple[str, str], _Watch]()
        tell(Connected(self._name))
        self._queue = queue = asyncio.Queue[Write]()
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(_WRITES_AT_ONCE):
                    tasks.create_task(self._keep_writing(writer, queue))
                while True:
                    self._news.clear()
                    for key in self._kinds.keys() - watches.keys():
                        watches[key] = _Watch(self._name, self._kinds[key], writer, self._ends, self._news.set)
                        tasks.create_task(watches[key].run())
                    for watch in watches.values():
                        watch.report()
                    awaited = (
                        *self._essential,
                        *(each for each in self._awaited if not watches[each.key].was_refused),
                    )
                    unlisted = [each.kind for each in awaited if watches[each.key].is_served is None]
                    forbidden = [each for each in self._essential if watches[each.key].is_forbidden]
                    tell(Heard(self._name, self._asked_at, unlisted, forbidden))
                    try:
                        await asyncio.wait_for(
                            self._news.wait(), self._asked_at + self._ends.probe_period - self._ends.clock()
                        )
                    except TimeoutError:
                        self._asked_at = self._ends.clock()
                        await probe(writer.client, self._ends.probe_timeout)
        finally:
            self._queue = None
            while not queue.empty():
                tell(Failed(queue.get_nowait(), ""))

    async def _keep_writing(self, writer: Writer, queue: asyncio.Queue[Write]) -> None:
        while True:
            write = await queue.get()
            outcome: Event = Failed(write, "")
            try:
                # The elector ends the lead as well.
                with suppress(LeadershipLost):
                    await _refuse_if_uninstalling(writer, write)
                    stored = await writer.perform(write)
                    outcome = Written(write, stored.get("metadata", {}).get("resourceVersion", ""))
                    self._ends.written(write, stored)
            except (ApiError, Unreachable) as error:
                if getattr(error, "status", 0) != HTTPStatus.CONFLICT:
                    outcome = Failed(write, str(error))
                    fields = {"cluster": self._name or "the hub", "object": write.ref, "cause": error}
                    log.warning(f"could not {write.verb}", extra=fields)
            finally:
                self._ends.tell(outcome)


async def _refuse_if_uninstalling(writer: Writer, write: Write) -> None:
    """Deleting a CRD deletes its objects, and uninstalling Moorage must not take every Bundle's workloads down."""
    if write.unless_uninstalling:
        path = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{write.unless_uninstalling}"
        if (await writer.client.call("GET", path))["metadata"].get("deletionTimestamp"):
            raise ApiError(HTTPStatus.GONE, "Gone", f"{write.unless_uninstalling} is being uninstalled; copies stay")


class _Watch:
    """One kind in one cluster, which may come to serve it later."""

    def __init__(self, cluster: str, kind: Kind, writer: Writer, ends: Ends, listed: Callable[[], None]) -> None:
        self._cluster, self._kind, self._writer, self._tell, self._listed = cluster, kind, writer, ends.tell, listed
        self._taught = None if cluster == HUB else ends.taught.get(kind)
        self._informer: Informer | None = None
        self.is_served: bool | None = None
        """As the controller has been told."""
        self.is_forbidden = False
        """Likewise."""

    async def run(self) -> None:
        found = await self._discover()
        if self.is_served is False and self._cluster == HUB and self._kind in FOREIGN_KINDS:
            raise _NewlyInstalled(self._kind.kind)
        type_ = found if self._cluster == HUB else _TYPED.get(self._kind, found)
        self._informer = Informer(self._writer.client, type_, self._upserted, self._deleted)
        self._informer.reports_silence = False
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            await self._informer.synced.wait()
            self.report()

    @property
    def was_refused(self) -> bool:
        return self._informer is not None and self._informer.was_refused

    def report(self) -> None:
        self.is_forbidden = bool(self._informer and self._informer.is_forbidden)
        if self._informer and self._informer.synced.is_set():
            self._set_served(not self._informer.is_absent)

    async def _discover(self) -> type[Object]:
        versions = versions_of(_TYPED[self._kind]) if self._kind in _DISPENSABLE else [self._kind.api_version]
        while True:
            try:
                for version in versions:
                    if found := await self._writer.discovery.find(version, self._kind.kind):
                        return found
                self._set_served(False)
            except (ApiError, Unreachable) as error:
                log.warning("could not discover a kind", extra={"kind": self._kind.kind, "cause": error})
            await asyncio.sleep(_DISCOVERY_SECONDS if self.is_served is False else 1)

    def _set_served(self, is_served: bool) -> None:
        if is_served != self.is_served:
            self.is_served = is_served
            self._tell(Listed(self._cluster, self._kind, is_served))
            self._listed()

    def _upserted(self, source: Object, json: bytes) -> None:
        if self.is_forbidden and self._cluster == HUB:
            raise _NewlyInstalled(self._kind.kind)  # The controller went on without them, and must not act on a part.
        source = read_as(self._taught, source, json) if self._taught else source
        is_wanted_whole = self._cluster == HUB or self._kind == AUTOSCALER or FLEET_LABEL in source.metadata.labels
        identity = {"apiVersion": self._kind.api_version, "kind": self._kind.kind}
        self._tell(Seen(self._cluster, source, msgspec.json.decode(json) | identity if is_wanted_whole else None))

    def _deleted(self, source: Object) -> None:
        self.report()  # If the whole kind has gone, that must be known before its objects are missed.
        self._tell(Gone(self._cluster, self._taught(source.metadata) if self._taught else source))
