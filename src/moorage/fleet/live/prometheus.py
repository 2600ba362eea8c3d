"""Asks the Prometheus that the flags name. A query is only ever the body of a request to that one address."""

import asyncio
import math
import os
import re
import ssl
from collections.abc import Callable, Collection, Mapping
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, Self

import aiohttp
import msgspec

from moorage.fleet.decide.readings import Answer, Readings, Series
from moorage.fleet.live.promql import sources_of

_LARGEST_ANSWER, _MOST_SELECTORS, _MOST_IN_FLIGHT, _LONGEST_QUOTE = 4 * 2**20, 16, 8, 300
_LABEL = re.compile(r"(?!__)[A-Za-z_]\w*", re.ASCII)


class Server(NamedTuple):
    url: str
    """It holds no credential."""
    token_file: Path | None = None
    tls: ssl.SSLContext | None = None
    tenant: str = ""
    timeout: float = 10
    interval: float = 30
    max_age: float = 180


class _Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Data(msgspec.Struct, rename="camel"):
    result_type: str = ""
    result: msgspec.Raw = msgspec.Raw(b"[]")


class _Reply(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] | None = None
    is_partial: bool = False


class Unanswered(Exception):
    """Its text holds no credential."""


def read_token(path: Path) -> str:
    """Raises Unanswered."""
    try:
        with path.open("rb") as file:
            token = file.read(2**16).strip()
    except OSError as error:
        raise Unanswered(f"cannot read --prometheus-token-file: {error.strerror}") from None
    if not re.fullmatch(rb"[!-~]+", token):
        raise Unanswered("--prometheus-token-file must hold one token, and nothing else")
    return token.decode()


class Prometheus:
    """An async context manager."""

    def __init__(self, server: Server, clock: Callable[[], float]) -> None:
        self._server, self._clock = server, clock
        self._slots = asyncio.Semaphore(_MOST_IN_FLIGHT)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._server.tls or True))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def ask(self, query: str) -> Answer:
        async with self._slots:
            asked_at = self._clock()
            try:
                async with asyncio.timeout(self._server.timeout):
                    return Answer(query, asked_at, await self._aged(query, await self._evaluate(query)))
            except TimeoutError:
                return Answer(query, asked_at, failure=f"Prometheus did not answer in {self._server.timeout:g} s")
            except Unanswered as error:
                return Answer(query, asked_at, failure=str(error))

    async def _aged(self, query: str, result: list[Series]) -> list[Series]:
        """Each series is as old as the stalest of its selectors' newest samples with its labels, by the server's clock.

        So one region whose samples have ceased is noticed, while its rate is still fading away beside the others.
        """
        sources = sources_of(query)
        if not (result and sources.selectors):
            return result
        if len(sources.selectors) > _MOST_SELECTORS:
            raise Unanswered(f"the query has more than {_MOST_SELECTORS} selectors: make a recording rule of it")
        shared = set.intersection(*(set(each.labels) for each in result)) - sources.made_labels
        names = sorted(filter(_LABEL.fullmatch, shared))
        ages: list[list[float]] = [[] for _ in result]
        for selector in sources.selectors:
            groups = await self._evaluate(f"time() - max by ({', '.join(names)}) (timestamp({selector}))")
            newest = {frozenset(each.labels.items()): each.value for each in groups}
            for keys in {frozenset(each.labels) for each in groups}:
                for series, found in zip(result, ages, strict=True):
                    if (age := newest.get(frozenset((key, series.labels.get(key, "")) for key in keys))) is not None:
                        found.append(age)
        unknown = 0 if sources.expects_absence else math.inf
        return [each._replace(age=max(found, default=unknown)) for each, found in zip(result, ages, strict=True)]

    async def _evaluate(self, query: str) -> list[Series]:
        server = self._server
        # The file is read each time, since a ServiceAccount's token is replaced in it.
        token = read_token(server.token_file) if server.token_file else ""
        headers = {"Authorization": token and f"Bearer {token}", "X-Scope-OrgID": server.tenant}
        status, body = await self._post(query, {name: value for name, value in headers.items() if value})
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            reply = None
        # What a proxy says may quote the request, so only the API's own words are passed on.
        if reply and reply.error and status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise Unanswered(f"Prometheus refuses the query: {_quoted(reply.error, token)}")
        if status != HTTPStatus.OK:
            raise Unanswered(f"Prometheus answers with HTTP status {status}")
        if reply is None or reply.data is None or reply.status != "success":
            raise Unanswered("the answer is not one of Prometheus's API")
        warnings = [each for each in reply.warnings or () if not each.startswith("PromQL info")]
        if warnings or reply.is_partial:
            raise Unanswered(": ".join(["the answer may be partial", *(_quoted(each, token) for each in warnings[:1])]))
        return _series(reply.data)

    async def _post(self, query: str, headers: Mapping[str, str]) -> tuple[int, bytearray]:
        url, form = f"{self._server.url}/api/v1/query", {"query": query, "timeout": f"{self._server.timeout:.3f}"}
        body = bytearray()
        try:
            async with self._session.post(url, data=form, headers=headers, allow_redirects=False) as response:
                async for chunk in response.content.iter_chunked(2**16):
                    body += chunk
                    if len(body) > _LARGEST_ANSWER:
                        raise Unanswered(f"the answer is larger than {_LARGEST_ANSWER >> 20} MiB: sum the series up")
                return response.status, body
        except aiohttp.ClientConnectorCertificateError:
            raise Unanswered("Prometheus's certificate is not trusted: see --prometheus-ca-file") from None
        except aiohttp.ClientSSLError:
            raise Unanswered("cannot reach Prometheus: the TLS handshake failed") from None
        except (aiohttp.ClientError, OSError) as error:
            # As text, aiohttp's errors can quote the request's headers.
            number = error.errno if isinstance(error, OSError) else None
            why = os.strerror(number) if number and number > 0 else type(error).__name__
            raise Unanswered(f"cannot reach Prometheus: {why}") from None


def _series(data: _Data) -> list[Series]:
    if data.result_type not in ("vector", "scalar"):
        raise Unanswered("the query must return an instant vector or a scalar")
    try:
        if data.result_type == "scalar":
            return [Series({}, float(msgspec.json.decode(data.result, type=tuple[float, str])[1]))]
        samples = msgspec.json.decode(data.result, type=list[_Sample] | None) or ()
        return [Series(each.metric, float(each.value[1])) for each in samples]
    except (msgspec.DecodeError, ValueError):
        raise Unanswered("the answer holds something other than numbers") from None


def _quoted(text: str, token: str) -> str:
    text = text.replace(token, "...") if token else text
    return "".join(each if each.isprintable() else " " for each in text[:_LONGEST_QUOTE])


class Poller:
    """Asks each wanted query at once, and then at every interval."""

    def __init__(self, server: Server, clock: Callable[[], float], tell: Callable[[Answer], None]) -> None:
        self._prometheus, self._interval, self._tell = Prometheus(server, clock), server.interval, tell
        self._wanted: Collection[str] = ()
        self._changed = asyncio.Event()

    def want(self, queries: Collection[str]) -> None:
        if queries != self._wanted:
            self._wanted = queries
            self._changed.set()

    async def run(self) -> None:
        polls: dict[str, asyncio.Task[None]] = {}
        async with self._prometheus, asyncio.TaskGroup() as tasks:
            while True:
                await self._changed.wait()
                self._changed.clear()
                for query in polls.keys() - self._wanted:
                    polls.pop(query).cancel()
                polls |= {query: tasks.create_task(self._poll(query)) for query in self._wanted if query not in polls}

    async def _poll(self, query: str) -> None:
        while True:
            self._tell(await self._prometheus.ask(query))
            await asyncio.sleep(self._interval)


def read_once(server: Server, queries: Collection[str]) -> Readings:
    """They are to be read at time 0."""

    async def ask_all() -> list[Answer]:
        async with Prometheus(server, lambda: 0) as prometheus:
            return await asyncio.gather(*map(prometheus.ask, queries))

    readings = Readings(server.max_age)
    for answer in asyncio.run(ask_all()):
        readings.take(answer)
    return readings
