"""Requests to an API server."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from http import HTTPStatus
from typing import Any, Self

import msgspec

from moorage.kube.batching import Batching
from moorage.kube.connection import Connection, Credentials
from moorage.kube.exchange import Reply, Socket
from moorage.kube.pool import Pool

JSON = "application/json"
APPLY_PATCH = "application/apply-patch+yaml"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"
MOST_IN_FLIGHT = 96
_RETRIES = 10
_LONGEST_RETRY_AFTER_SECONDS = 60
_REPEATABLE = ("GET", "PUT", "DELETE")


class ApiError(Exception):
    """The server answered, and refused."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(status, reason, message)
        self.status, self.reason, self.message = status, reason, message

    @classmethod
    def from_reply(cls, body: bytes | msgspec.Raw, status: int = 0, reason: str = "") -> Self:
        """From a Status object, or from whatever text a proxy on the way has sent instead."""
        try:
            told = msgspec.json.decode(body, type=_Status)
        except (msgspec.DecodeError, UnicodeDecodeError):
            told = _Status(message=" ".join(bytes(body)[:200].decode(errors="replace").split()))
        if "Kind=Secret)" in told.message:
            # Server-side apply quotes a value of the wrong type, even that of a Secret.
            told.message = told.message.partition(", got ")[0]
        return cls(status or told.code, told.reason or reason, told.message)

    @property
    def is_transient(self) -> bool:
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR

    def shows_absence_of(self, api_version: str) -> bool:
        """Every server has the core group, so there a 404 comes from something in between."""
        return self.status == HTTPStatus.NOT_FOUND and api_version != "v1"

    def __str__(self) -> str:
        code = f"{self.status} {self.reason}".strip()
        return f"{self.message} ({code})" if self.message not in ("", self.reason) else code


class Unreachable(Exception):
    """No answer came. The request may or may not have been carried out."""


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


class _Request(msgspec.Struct, frozen=True, gc=False):
    method: str
    path: str
    body: bytes | None
    content_type: str
    seconds: float
    urgent: bool
    is_streamed: bool = False
    is_patient: bool = True


class Client:
    """An async context manager. A request that fails raises ApiError or Unreachable."""

    def __init__(
        self,
        connection: Connection,
        *,
        qps: float | None = None,
        burst: int | None = None,
        batching: Batching | None = None,
    ) -> None:
        self.connection, self._batching = connection, batching
        self.guard: Callable[[], None] | None = None
        """Called just before each write is sent, when all waiting is over. It stops the write by raising."""
        self._limit = _RateLimit(qps, burst or 1) if qps and qps > 0 else None
        self._slots = asyncio.Semaphore(MOST_IN_FLIGHT)

    async def __aenter__(self) -> Self:
        self._pool = Pool(self.connection)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pool.close()

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        content_type: str | None = None,
        seconds: float = 30,
        urgent: bool = False,
        is_patient: bool = True,
    ) -> bytes:
        """`path` is already escaped. An `urgent` request passes the queue, the rate limit and the guard.

        One that `is_patient` is sent again after the pause that a refusal asks for.
        """
        method = method.upper()
        content_type = content_type or (MERGE_PATCH if method == "PATCH" else JSON)
        request = _Request(method, path, body, content_type, seconds, urgent, is_patient=is_patient)
        return (await self._succeed(request))[1].take()

    async def call(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Send JSON and return the decoded reply. A PATCH is a JSON merge patch."""
        reply = await self.request(method, path, None if body is None else msgspec.json.encode(dict(body)))
        return msgspec.json.decode(reply) if reply else None

    async def find(self, path: str) -> dict[str, Any] | None:
        """The object at this path, or None if there is none."""
        try:
            return dict(await self.call("GET", path))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def stream(self, path: str, seconds: float) -> AsyncGenerator[list[bytes], None]:
        """The lines of a reply, in batches as they arrive. It is urgent, and has `seconds` to end."""
        source, reply = await self._succeed(_Request("GET", path, None, JSON, seconds, urgent=True, is_streamed=True))
        try:
            unfinished: list[bytes] = []
            while reply.pieces or not reply.is_complete:
                if reply.pieces:
                    *lines, rest = reply.take().split(b"\n")
                    if lines:
                        lines[0] = b"".join((*unfinished, lines[0]))
                        unfinished.clear()
                        yield lines
                    unfinished.append(rest)
                elif reply.error:
                    raise self._unreachable(reply.error, seconds)
                else:
                    await source.progress()
        finally:
            self._pool.give_back(source)

    async def _succeed(self, request: _Request) -> tuple[Socket, Reply]:
        """A streamed reply may have only begun, and its socket is the caller's to give back."""
        retries, batching = _RETRIES, None if request.urgent else self._batching
        while True:
            credentials = self.connection.credentials
            if not request.urgent:
                if self._limit:
                    await self._limit.wait()
                await self._slots.acquire()
            if batching:
                batching.note_request()
            started = time.monotonic()
            try:
                source, reply = await self._send(request)
            except OSError as failure:
                raise self._unreachable(failure, request.seconds) from None
            finally:
                if not request.urgent:
                    self._slots.release()
                if batching:
                    batching.note_end(time.monotonic() - started)
            if reply.status < 300:
                return source, reply
            error = ApiError.from_reply(reply.take(), reply.status, reply.reason.decode(errors="replace"))
            pause = (reply.header(b"retry-after") or b"").strip()
            if retries and request.is_patient and error.is_transient and pause.isdigit():
                await asyncio.sleep(min(float(pause), _LONGEST_RETRY_AFTER_SECONDS))
            elif not (retries and error.status == HTTPStatus.UNAUTHORIZED and await self._replace(credentials)):
                raise error
            retries -= 1

    async def _send(self, request: _Request) -> tuple[Socket, Reply]:
        method, path, body, content_type, seconds, urgent, is_streamed, _ = msgspec.structs.astuple(request)
        pool, credentials = self._pool, self.connection.credentials
        if time.time() > credentials.stale_at:
            self.connection.renew(credentials)
        pool.use(credentials)
        message, deadline = pool.message(method, path, body, content_type), pool.now() + seconds
        source, may_repeat = pool.take_idle() or await pool.connect(deadline), method in _REPEATABLE
        while True:
            is_handed_on = False
            try:
                reply = source.send(message, deadline, None if urgent or method == "GET" else self.guard, is_streamed)
                while not (reply.is_complete or reply.error or is_handed_on):
                    await source.progress()
                    is_handed_on = is_streamed and 0 < reply.status < 300
            finally:
                if not is_handed_on:
                    pool.give_back(source)
            if is_handed_on or not reply.error:
                return source, reply
            # The server may have closed an idle socket just as the request left.
            if not (may_repeat and isinstance(reply.error, ConnectionResetError | BrokenPipeError)) or reply.status:
                raise reply.error
            source, may_repeat = await pool.connect(deadline), False

    async def _replace(self, refused: Credentials) -> bool:
        """Returns whether there are other credentials to try."""
        if self.connection.credentials == refused and (renewal := self.connection.renew(refused)):
            await asyncio.wrap_future(renewal)
        return self.connection.credentials != refused

    def _unreachable(self, error: Exception, seconds: float) -> Unreachable:
        if isinstance(error, TimeoutError):
            cause = f"timed out after {seconds:g} s"
        elif isinstance(error, OSError) and error.errno and not isinstance(error, ssl.SSLError | socket.gaierror):
            cause = os.strerror(error.errno).lower()
        else:
            cause = str(error) or "connection reset"
        proxy = self.connection.proxy
        way = f" through the proxy {proxy.origin()}" if proxy else ""
        return Unreachable(f"no answer from {self.connection.server}{way}: {cause}")


class _RateLimit:
    """A token bucket that serves callers in order."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval, self._credit = 1 / per_second, (burst - 1) / per_second
        self._next_turn = -float("inf")

    async def wait(self) -> None:
        now = time.monotonic()
        turn = max(self._next_turn, now - self._credit)
        self._next_turn = turn + self._interval
        if turn > now:
            await asyncio.sleep(turn - now)
