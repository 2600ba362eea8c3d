"""Serves the probes, the metrics and the page. It runs on the side loop, so it answers whatever the engine does."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from functools import partial
from hashlib import blake2b
from ipaddress import ip_address
from typing import TYPE_CHECKING, Protocol

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from moorage.api.errors import InputError
from moorage.kube.lease import LeaderElector
from moorage.live.contact import Contact, CutOff
from moorage.live.side_loop import EngineBusy, Pulse

if TYPE_CHECKING:
    from moorage.report.page.model import Picture

log = logging.getLogger(__name__)
_SHORTEST_REST_SECONDS = 2
_REST_FACTOR = 10
"""After a drawing, the next waits this many times as long as it took, however many people look."""
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
}
Texts = Collection[tuple[str, Callable[[bool], str]]]
"""Further paths, each with what writes its text on the engine's loop. It may name pods only where the page would."""


class NothingToDraw(Exception):
    """Its text says why."""


class Page:
    def __init__(
        self,
        draw: Callable[[], Awaitable["Picture"]],
        contact: Contact,
        elector: LeaderElector | None,
        hosts: Collection[str],
    ) -> None:
        self.is_on_loopback = False
        self._draw, self._hosts = draw, {each.lower().strip("[]") for each in hosts}
        self._contact, self._elector = contact, elector
        self._drawn_under: tuple[CutOff | None, str] | None = None
        self._drawing = asyncio.Lock()
        self._data, self._version, self._good_until = b"", "", -math.inf

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/", self._document), web.get("/picture.json", self._picture)]

    async def _document(self, request: web.Request) -> web.Response:
        self._admit(request)
        from moorage.report.page.document import content_policy, document

        policy = {"Content-Security-Policy": f"{content_policy(is_served=True)}; frame-ancestors 'none'"}
        return web.Response(text=document(None), content_type="text/html", headers=_HEADERS | policy)

    async def _picture(self, request: web.Request) -> web.Response:
        self._admit(request)
        async with self._drawing:
            if time.monotonic() >= self._good_until or self._circumstances() != self._drawn_under:
                await self._redraw()
        headers = _HEADERS | {"ETag": self._version}
        if request.headers.get("If-None-Match") == self._version:
            return web.Response(status=304, headers=headers)
        return web.Response(body=self._data, content_type="application/json", headers=headers)

    def _circumstances(self) -> tuple[CutOff | None, str]:
        role = self._elector.describe() if self._elector else "This copy leads: leader election is off."
        return self._contact.cut_off, role

    async def _redraw(self) -> None:
        started, (cut_off, role) = time.monotonic(), self._circumstances()
        try:
            picture = await self._draw()
        except NothingToDraw as why:
            text = f"cut off from the API server ({cut_off.cause}); {why}" if cut_off else str(why)
            raise web.HTTPServiceUnavailable(text=text, headers=_HEADERS) from None
        picture.role = role
        if cut_off:
            picture.caption = f"Cut off from the API server ({cut_off.cause}). This is what was last seen"
            picture.last_seen = cut_off.since
        self._data, self._drawn_under = msgspec.json.encode(picture), (cut_off, role)
        self._version = f'"{blake2b(self._data, digest_size=12).hexdigest()}"'
        took = time.monotonic() - started
        self._good_until = started + took + max(_SHORTEST_REST_SECONDS, took * _REST_FACTOR)
        log.debug("drew the page", extra={"seconds": round(took, 3), "bytes": len(self._data)})

    def _admit(self, request: web.Request) -> None:
        if (refusal := self.refusal(request)) is not None:
            raise refusal

    def refusal(self, request: web.Request) -> web.HTTPException | None:
        """Any web site can point a name of its own at 127.0.0.1, but its requests then bear that name."""
        if not (self.is_on_loopback or self._hosts):
            return web.HTTPNotFound(text="beyond loopback, the page is served only with --page-host")
        host = _without_port(request.headers.get("Host", "").lower())
        if host not in self._hosts and not (self.is_on_loopback and is_loopback(host)):
            return web.HTTPForbidden(text="the page is not served under this host name; see --page-host")
        return None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _without_port(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


class Served(Protocol):
    registry: CollectorRegistry

    @property
    def is_synced(self) -> bool:
        """Read from the side loop."""

    async def picture(self) -> "Picture":
        """For the page, without keeping the loop waiting. Raises NothingToDraw."""


@asynccontextmanager
async def endpoints(
    served: Served,
    pulse: Pulse,
    contact: Contact,
    elector: LeaderElector | None,
    host: str,
    port: int,
    page_hosts: Collection[str],
    texts: Texts = (),
) -> AsyncIterator[None]:
    async def live(_: web.Request) -> web.Response:
        return _unavailable(pulse.describe()) if pulse.is_stuck else web.Response(text="ok")

    async def ready(request: web.Request) -> web.Response:
        if contact.cut_off:
            return _unavailable("cut off from the API server")
        return await live(request) if served.is_synced else _unavailable("caches are not synced")

    async def scrape() -> bytes:
        return generate_latest(served.registry)

    async def metrics(_: web.Request) -> web.Response:
        try:
            return web.Response(body=await pulse.ask(scrape()), headers={"Content-Type": CONTENT_TYPE_LATEST})
        except EngineBusy as busy:
            return _unavailable(str(busy))

    async def draw() -> "Picture":
        try:
            return await pulse.ask(served.picture())
        except EngineBusy as busy:
            raise NothingToDraw(str(busy)) from None

    page = Page(draw, contact, elector, page_hosts)

    async def text(write: Callable[[bool], str], request: web.Request) -> web.Response:
        async def written() -> str:
            return write(page.refusal(request) is None)

        try:
            return web.Response(text=await pulse.ask(written()), headers=_HEADERS)
        except EngineBusy as busy:
            return _unavailable(str(busy))

    app = web.Application()
    app.add_routes(web.get(path, partial(text, write)) for path, write in texts)
    app.add_routes([web.get("/healthz", live), web.get("/livez", live), web.get("/readyz", ready)])
    app.add_routes([web.get("/metrics", metrics), *page.routes()])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}; see --listen") from None
        page.is_on_loopback = all(is_loopback(each[0]) for each in runner.addresses)
        log.info("serving", extra={"address": "{}:{}".format(*runner.addresses[0])})
        yield
    finally:
        await runner.cleanup()


def _unavailable(why: str) -> web.Response:
    return web.Response(text=why, status=503)
