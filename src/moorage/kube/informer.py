"""Lists and watches."""

import asyncio
import logging
import random
import re
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from http import HTTPStatus
from typing import TypeVar, cast
from urllib.parse import urlencode

import msgspec

from moorage.api.decoding import decode, shallow
from moorage.api.meta import Model, Object, ObjectMeta
from moorage.api.salvage import salvage
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.discovery import collection_path, versions_of

log = logging.getLogger(__name__)
PAGE_SIZE, _UNPAGED = 500, 0
_PAGES_WORTH_LISTING = 20
"""Listing this many takes about as long as waiting for a bookmark."""
_PAGE_SECONDS = 70  # The server gives up after 60.
_OBJECTS_PER_TURN = 100
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _LONGEST_PAUSE_IF_ABSENT_SECONDS = 0.4, 15, 60
_PAUSE_OF_A_LASTING_FAULT = 10
"""The pause grows to this after about ten seconds of failures."""
_BOOKMARK_WATCH_SECONDS = 3
"""The server sends a bookmark two seconds before it ends a watch, so this is the quickest way to ask for one."""


class _Meta(Model, frozen=True):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Head(Model, frozen=True):
    metadata: _Meta


class _Page(_Head, frozen=True):
    items: list[msgspec.Raw] | None = None


class _Change(Model, frozen=True):
    type: str
    object: msgspec.Raw


_Envelope = TypeVar("_Envelope", _Page, _Change)


def _unwrap(reply: bytes, envelope: type[_Envelope]) -> _Envelope:
    try:
        return decode(reply, envelope)
    except RecursionError:
        return decode(shallow(reply), envelope)


def _selected_namespace(field_selector: str) -> str | None:
    """It must go into the path: given only the selector, the server leaves objects out after the first page."""
    match = re.search(r"(?:^|,)metadata\.namespace==?([^,]+)", field_selector)
    return match[1] if match else None


async def list_objects(
    client: Client, kind: type[Object], *, namespace: str | None = None, field_selector: str = "", api_version: str = ""
) -> list[bytes]:
    """Each object's JSON, as of one moment. The server leaves `apiVersion` and `kind` out of built-in ones."""
    path = collection_path(kind, namespace or _selected_namespace(field_selector), api_version)

    async def items(size: int) -> list[bytes]:
        pages = _pages(client, path, {"fieldSelector": field_selector}, size)
        return [bytes(item) async for page in pages for item in page.items or ()]

    try:
        return await items(PAGE_SIZE)
    except ApiError as error:
        if error.status != HTTPStatus.GONE:
            raise
    # The moment was compacted away between two pages, as it could be again.
    return await items(_UNPAGED)


async def _pages(client: Client, path: str, query: dict[str, str], size: int) -> AsyncGenerator[_Page, None]:
    """The server prepares each page while the caller works through the one before."""
    page = await _page(client, path, query, size)
    while token := page.metadata.next_page:
        coming = asyncio.create_task(_page(client, path, {**query, "continue": token}, size))
        try:
            yield page
            page = await coming
        finally:
            coming.cancel()
    yield page


async def _page(client: Client, path: str, query: dict[str, str], size: int) -> _Page:
    address = _address(path, {**query, "limit": str(size)})
    try:
        return _unwrap(await client.request("GET", address, seconds=_PAGE_SECONDS, urgent=True), _Page)
    except msgspec.DecodeError as error:
        raise Unreachable(f"the reply from {client.connection.server}{path} is not a list: {error}") from None


def _address(path: str, query: dict[str, str]) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}"


def _is_before(one: str, other: str) -> bool:
    """Of two resource versions of one kind. Only those that are numbers have an order."""
    return one.isdecimal() and other.isdecimal() and int(one) < int(other)


class Informer:
    """Delivers every change to the objects of one kind, in order, and keeps none of them.

    `on_upsert` also gets the object's JSON, as a view of a larger buffer: copy it to keep it. `on_delete` may get an
    object that has only its namespace, name and uid. A watch is renewed at least every `watch_seconds`, and one that
    the server has not ended soon after is taken for dead. An object that cannot be decoded is salvaged. Each
    list takes the first of the kind's versions that the server has, so an upgrade of its CRD is followed.
    """

    reports_silence = True
    """False where something else watches over the connection."""

    def __init__(
        self,
        client: Client,
        kind: type[Object],
        on_upsert: Callable[[Object, bytes], None],
        on_delete: Callable[[Object], None],
        *,
        field_selector: str = "",
        label_selector: str = "",
        watch_seconds: int = 30,
    ) -> None:
        self.synced = asyncio.Event()
        self._client, self._kind, self._on_upsert, self._on_delete = client, kind, on_upsert, on_delete
        self._paths = [collection_path(kind, _selected_namespace(field_selector), each) for each in versions_of(kind)]
        self._path = self._paths[0]
        self.served_version = kind.api_version
        """The API version of the last list."""
        self._selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._watch_seconds = watch_seconds
        self._delivered: dict[str, tuple[str, str]] = {}
        """The uid and the resource version, by key."""
        self._undecodable: set[str] = set()
        self._version = ""
        """Every change up to this one has been delivered. Empty when a list is needed."""
        self._is_version_in_doubt = False
        """Whether the server has failed since it last showed that it knows this version."""
        self.is_absent = False
        """Whether the server lacked the kind at the last list."""
        self.is_forbidden = False
        """Whether it has never been listed, for lack of a right that even a starting server would know by now."""
        self.was_refused = False
        """Whether it has been forbidden even once."""
        self._pause = 0.0
        self._catching_up: list[asyncio.Event] = []
        self._asked = asyncio.Event()

    async def run(self) -> None:
        """Never returns. Raises only what a callback raises."""
        while True:
            self._asked.clear()
            try:
                if askers := len(self._catching_up):
                    await self._reach_present()
                    for _ in range(askers):
                        self._catching_up.pop(0).set()
                elif not self._version:
                    await self._list()
                if self._version:
                    await first_of(self._follow(), self._asked.wait())
            except (ApiError, Unreachable) as error:
                self._handle(error)
            await first_of(asyncio.sleep(self._next_pause()), self._asked.wait())

    async def catch_up(self) -> None:
        """Return once every change made before this call has been delivered. `run` must be running."""
        self._catching_up.append(done := asyncio.Event())
        self._asked.set()
        await done.wait()

    @property
    def is_fault_lasting(self) -> bool:
        return self._pause >= _PAUSE_OF_A_LASTING_FAULT

    def has(self, key: str) -> bool:
        return key in self._delivered

    def has_delivered(self, key: str, version: str) -> bool:
        """Whether this version of an object, and every change to the kind before it, has been delivered."""
        if not self._version:
            return False  # A list is in the order of names.
        return self._delivered.get(key, ("", ""))[1] == version or _is_before(version, self._version)

    def _next_pause(self) -> float:
        """No pause after a healthy watch, then longer and longer ones."""
        pause, longest = self._pause, _LONGEST_PAUSE_IF_ABSENT_SECONDS if self.is_absent else _LONGEST_PAUSE_SECONDS
        self._pause = min(2 * pause or _FIRST_PAUSE_SECONDS, longest)
        return pause * random.uniform(0.5, 1)

    def _handle(self, error: ApiError | Unreachable) -> None:
        self._is_version_in_doubt = True
        status, fields = getattr(error, "status", 0), {"resource": self._kind.plural, "cause": error}
        self.was_refused |= status == HTTPStatus.FORBIDDEN
        self.is_forbidden = status == HTTPStatus.FORBIDDEN and self.is_fault_lasting and not self.synced.is_set()
        if status in (HTTPStatus.GONE, HTTPStatus.NOT_FOUND) or "Too large resource version" in str(error):
            log.info("listing again", extra=fields)
            self._version = ""
        elif status == HTTPStatus.UNAUTHORIZED:
            log.error("the API server does not accept the credentials; trying again", extra=fields)
        elif status == HTTPStatus.FORBIDDEN:
            log.error(f"missing permission to list and watch {self._kind.plural}; trying again", extra=fields)
        elif status or self.reports_silence:
            log.warning("could not list or watch; trying again", extra=fields)

    async def _list(self) -> None:
        self._version, missing = "", set(self._delivered)
        for path in self._paths:
            if (version := await self._list_at(path, missing)) is not None:
                self.is_absent, self._path = False, path
                self.served_version = versions_of(self._kind)[self._paths.index(path)]
                break
        else:
            if not self.is_absent:
                log.info("doing without an API that the server lacks", extra={"api": self._paths[0]})
            self.is_absent, version = True, ""
        for count, key in enumerate(sorted(missing), 1):
            self._delete(key)
            if count % _OBJECTS_PER_TURN == 0:
                await asyncio.sleep(0)
        self._version, self._is_version_in_doubt, self.is_forbidden = version, False, False
        self.synced.set()

    async def _list_at(self, path: str, missing: set[str]) -> str | None:
        """The list's resource version, or None if the server lacks the path. What is listed leaves `missing`."""
        try:
            async with aclosing(_pages(self._client, path, self._selectors, PAGE_SIZE)) as pages:
                async for page in pages:
                    for count, item in enumerate(page.items or (), 1):
                        missing.discard(self._upsert(item)[0])
                        if count % _OBJECTS_PER_TURN == 0:
                            await asyncio.sleep(0)
        except ApiError as error:
            if not error.shows_absence_of(self._kind.api_version):
                raise
            return None
        return page.metadata.resource_version

    async def _follow(self) -> None:
        started, version = time.monotonic(), self._version
        try:
            await self._watch(random.randint((2 * self._watch_seconds + 2) // 3, self._watch_seconds))
        finally:
            if self._version != version or time.monotonic() - started >= 1:
                self._pause = 0
        # A server that was restored from a backup accepts a watch from a version that it has not reached, in silence.
        if self._is_version_in_doubt and self._version == version and _is_before(await self._present(), version):
            log.warning("the API server has gone back in time; listing again", extra={"resource": self._kind.plural})
            self._version = ""
        self._is_version_in_doubt = False

    async def _present(self) -> str:
        return (await _page(self._client, self._path, {}, size=1)).metadata.resource_version

    async def _reach_present(self) -> None:
        """A few objects are simply listed. For many, a new watch is followed up to the server's present version."""
        if self._version.isdecimal() and len(self._delivered) > _PAGES_WORTH_LISTING * PAGE_SIZE:
            present = await self._present()

            def has_arrived() -> bool:
                return self._version == present or _is_before(present, self._version)

            while not has_arrived():
                version = self._version
                await self._watch(_BOOKMARK_WATCH_SECONDS, until=has_arrived)
                if self._version == version:
                    break  # Before Kubernetes 1.31 or etcd 3.5.13, only a change to this kind moves bookmarks on.
            if has_arrived():
                return
        await self._list()

    async def _watch(self, seconds: int, until: Callable[[], bool] = lambda: False) -> None:
        query = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        address = _address(self._path, {**query, **self._selectors, "resourceVersion": self._version})
        count = 0
        async with aclosing(self._client.stream(address, seconds * 1.1 + 2)) as batches:
            async for lines in batches:
                for line in lines:
                    self._version = self._apply(line)
                    if (count := count + 1) % _OBJECTS_PER_TURN == 0:
                        await asyncio.sleep(0)
                if until():
                    return

    def _apply(self, line: bytes) -> str:
        """Returns the change's resource version."""
        try:
            change = _unwrap(line, _Change)
        except msgspec.DecodeError as error:
            raise Unreachable(f"the watch sent something that is not an event: {error}") from None
        if change.type in ("ADDED", "MODIFIED"):
            return self._upsert(change.object)[1]
        if change.type == "ERROR":
            raise ApiError.from_reply(change.object)
        if change.type != "DELETED":  # A bookmark, or a type that is newer than this code.
            return decode(change.object, _Head).metadata.resource_version
        source = self._decode(change.object)[0]
        self._delete(source.key, source)
        return source.metadata.resource_version

    def _upsert(self, json: msgspec.Raw) -> tuple[str, str]:
        """Returns the object's key and resource version."""
        source, problem = self._decode(json)
        key, uid, version = source.key, source.metadata.uid, source.metadata.resource_version
        known = self._delivered.get(key)
        if known and known[0] != uid:
            self._delete(key)
        if not problem:
            self._undecodable.discard(key)
        elif key not in self._undecodable:
            self._undecodable.add(key)
            log.error("cannot read all of an object", extra={"kind": self._kind.kind, "object": key, "cause": problem})
        if known != (uid, version):
            self._delivered[key] = (uid, version)
            self._on_upsert(source, cast(bytes, json))
        return key, version

    def _delete(self, key: str, source: Object | None = None) -> None:
        self._undecodable.discard(key)
        if known := self._delivered.pop(key, None):
            namespace, _, name = key.rpartition("/")
            self._on_delete(source or self._kind(metadata=ObjectMeta(name=name, namespace=namespace, uid=known[0])))

    def _decode(self, json: msgspec.Raw) -> tuple[Object, str]:
        """The object, or else its salvage and what is wrong."""
        try:
            return decode(json, self._kind), ""
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            source = salvage(json, self._kind, error)
            return source, source.unreadable


class OptionalInformer(Informer):
    """For a kind that can be done without. Where the server keeps refusing it, it counts as absent."""

    refusal = ""
    """Why the kind is done without, although the server may have it."""

    async def _list(self) -> None:
        await super()._list()
        self.refusal = ""

    def _handle(self, error: ApiError | Unreachable) -> None:
        status = getattr(error, "status", 0)
        # A server that has just started forbids everything for a moment, so what has been seen is not dropped at once.
        is_lasting = self.is_fault_lasting or (status == HTTPStatus.FORBIDDEN and not self._delivered)
        if not is_lasting or status in (0, HTTPStatus.UNAUTHORIZED, HTTPStatus.GONE, HTTPStatus.NOT_FOUND):
            super()._handle(error)
            return
        if not self.refusal:
            log.info("doing without an API that the server refuses", extra={"api": self._path, "status": status})
        self.refusal, self.is_absent, self._version = str(error), True, ""
        for key in sorted(self._delivered):
            self._delete(key)
        self.synced.set()
        while self._catching_up:
            self._catching_up.pop().set()


async def first_of(*work: Awaitable[object]) -> None:
    """Wait for one to end, cancel the others, and raise what it raised."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
