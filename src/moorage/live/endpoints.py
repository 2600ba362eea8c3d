"""Serves the probes, the metrics and the page. It runs on the side loop, so it answers whatever the engine does."""

import logging
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Protocol

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from moorage.api.errors import InputError
from moorage.live.contact import Contact
from moorage.live.page import NothingToDraw, Page, is_loopback
from moorage.live.pulse import EngineBusy, Pulse

if TYPE_CHECKING:
    from moorage.report.page.model import Picture

log = logging.getLogger(__name__)


class Served(Protocol):
    registry: CollectorRegistry

    @property
    def is_synced(self) -> bool:
        """Read from the side loop."""

    async def picture(self) -> "Picture":
        """For the page, without keeping the loop waiting. Raises NothingToDraw."""


@asynccontextmanager
async def endpoints(
    served: Served, pulse: Pulse, contact: Contact, host: str, port: int, page_hosts: Collection[str]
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

    page = Page(draw, contact, page_hosts)
    app = web.Application()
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
