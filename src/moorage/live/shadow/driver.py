"""The shadow's driver: it watches a cluster and steps a comparison. It has no part that could write."""

import asyncio
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace
from prometheus_client import CollectorRegistry, ProcessCollector

from moorage.api.config.arguments import MoveArgs
from moorage.engine.engine import Engine
from moorage.engine.events import Succeeded
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.live.endpoints import NothingToDraw
from moorage.live.service import Address, run_until_complete, serve
from moorage.live.shadow.comparison import Comparison
from moorage.live.shadow.findings import Findings
from moorage.live.shadow.ignored import IgnoredFields
from moorage.live.side_loop import Pulse
from moorage.live.watches import STUCK_SECONDS, TURN_SECONDS, News, Watches
from moorage.plugins.registry import Settings
from moorage.report.page.model import Picture
from moorage.report.text import Line

log = logging.getLogger(__name__)
_SHORTEST_REST_SECONDS = 0.5
_REST_FACTOR = 4
"""A review decides every waiting pod afresh. The next one waits this many times as long as it took."""


class Shadow:
    has_writes_in_doubt = False

    def __init__(self, client: Client, engine: Engine, patience: float, findings: Findings) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(findings)
        ProcessCollector(registry=self.registry)
        self._client, self._engine = client, engine
        self._comparison = Comparison(engine, patience, findings.add)
        self._ignored = IgnoredFields(engine.profiles, findings.ignore)
        self._watches = Watches(client, self._take_in)
        self._deferred: list[tuple[News, bytes | None]] | None = None
        """During a review, what has come since it began."""

    @property
    def is_synced(self) -> bool:
        return self._watches.is_synced

    async def watch(self) -> None:
        await self._watches.run()

    async def synced(self) -> None:
        await self._watches.synced()
        self._comparison.is_synced = True

    async def catch_up(self) -> None:
        await self._watches.catch_up()

    async def lead(self, *, took_over: bool) -> None:
        log.info("shadowing", extra={"schedulers": ",".join(self._engine.profiles)})
        while True:
            if self._comparison.has_suspicions and not await self._is_in_touch():
                self._comparison.forget_suspicions()
            started = time.monotonic()
            await self._review()
            await asyncio.sleep(max(_SHORTEST_REST_SECONDS, _REST_FACTOR * (time.monotonic() - started)))

    async def drain(self) -> None:
        """Nothing is ever under way."""

    async def picture(self) -> Picture:
        raise NothingToDraw("a shadow draws no page; see /summary")

    async def _is_in_touch(self) -> bool:
        try:
            await self._client.request("GET", "/version", seconds=5)
        except (ApiError, Unreachable):
            return False
        return True

    async def _review(self) -> None:
        deferred = self._deferred = []
        deadline = time.monotonic() + TURN_SECONDS
        try:
            with closing(self._comparison.review(time.monotonic())) as steps:
                for _ in steps:
                    if time.monotonic() > deadline:
                        await asyncio.sleep(0)
                        deadline = time.monotonic() + TURN_SECONDS
        except Exception:
            log.exception("could not compare")
        finally:
            self._deferred = None
        for each in deferred:
            self._take_in(*each)

    def _take_in(self, event: News, json: bytes | None) -> None:
        if self._deferred is not None:
            self._deferred.append((event, json and bytes(json)))
            return
        source = event.source
        try:
            self._comparison.handle(event, time.monotonic())
            if not isinstance(event, Succeeded):
                self._ignored.observe(source, json)
        except Exception:
            log.exception("could not take in an object", extra={"kind": source.kind, "object": source.key})


def shadowing(settings: Settings, schedulers: Sequence[str]) -> Settings:
    """With a profile for each scheduler: that of its name, or else the first. It has no extenders and no moves."""
    configuration = settings.configuration
    by_name = {each.scheduler_name: each for each in configuration.profiles}
    profiles = [by_name.get(name) or replace(configuration.profiles[0], scheduler_name=name) for name in schedulers]
    # Room would be held for moves that nobody makes, and every later verdict would be about another cluster.
    profiles = [
        replace(each, plugin_config=tuple(entry for entry in each.plugin_config if entry.name != MoveArgs.plugin))
        for each in profiles
    ]
    return settings._replace(configuration=replace(configuration, profiles=tuple(profiles), extenders=()))


def run_shadow(
    connection: Connection,
    settings: Settings,
    seed: int,
    address: Address | None,
    schedulers: Sequence[str],
    patience: float,
) -> tuple[int, Iterator[Line]]:
    """Returns the exit status and the summary."""
    findings, limits = Findings(schedulers), settings.configuration.client_connection
    if settings.configuration.extenders:
        log.warning("a shadow calls no extenders, so it decides without them")

    def summary(with_names: bool) -> str:
        return "".join(f"{line.visible()}\n" for line in findings.summary(with_names=with_names))

    async def main() -> int:
        async with Client(connection, qps=limits.qps, burst=limits.burst) as client:
            log.info("connecting", extra={"server": connection.server, "seed": seed})
            engine = Engine(shadowing(settings, schedulers), seed=seed, live=True, spares_inherited=True)
            shadow = Shadow(client, engine, patience, findings)
            return await serve(shadow, client, Pulse(STUCK_SECONDS), address, None, texts=[("/summary", summary)])

    return run_until_complete(main()), findings.summary()
