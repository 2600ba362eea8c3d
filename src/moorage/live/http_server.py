"""Answers GET and HEAD on a few fixed paths, one request for each connection.

That is all that probes, Prometheus and the page need, and importing a web framework was a third of the start-up.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from email.utils import formatdate
from http import HTTPStatus
from typing import NamedTuple

import httptools

log = logging.getLogger(__name__)
_LONGEST_HEAD_BYTES = 1 << 16
_CLIENT_SECONDS = 60
"""How long a client may take to ask, and again to read the answer."""


class Request(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str]
    """The names are in lower case."""


class Response(NamedTuple):
    body: bytes = b""
    status: HTTPStatus = HTTPStatus.OK
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = {}


class Refusal(Exception):
    """A handler raises it to answer with this text."""

    def __init__(self, status: HTTPStatus, text: str = "", headers: Mapping[str, str] = {}) -> None:
        self.response = Response((text or status.phrase).encode(errors="replace"), status, headers=headers)


Routes = Mapping[str, Callable[[Request], Awaitable[Response]]]


@asynccontextmanager
async def serving(routes: Routes, host: str, port: int) -> AsyncIterator[list[tuple[str, int]]]:
    """Gives the addresses that it listens on. An empty `host` is all of them."""
    conversations: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        conversations.add(task := asyncio.create_task(_converse(routes, reader, writer)))
        task.add_done_callback(conversations.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    with closing(await asyncio.start_server(accept, host, port, limit=_LONGEST_HEAD_BYTES)) as server:
        try:
            yield [each.getsockname()[:2] for each in server.sockets]
        finally:
            for task in conversations:
                task.cancel()


async def _converse(routes: Routes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError, asyncio.IncompleteReadError):  # The client has left, or is too slow.
        request = None
        try:
            request = await _read(reader)
            response = await _answer(routes, request)
        except Refusal as refusal:
            response = refusal.response
        writer.write(_head(response) + (b"" if request and request.method == "HEAD" else response.body))
        writer.write_eof()
        async with asyncio.timeout(_CLIENT_SECONDS):
            # Closing with something unread would reset the connection, and the client might lose the answer.
            while await reader.read(_LONGEST_HEAD_BYTES):
                pass
            writer.close()
            await writer.wait_closed()


class _Parsed:
    """Its methods are called by the parser."""

    def __init__(self) -> None:
        self.target = b""
        self.headers: dict[str, str] = {}

    def on_url(self, piece: bytes) -> None:
        self.target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        key = name.decode("latin-1").lower()
        if key == "host" and key in self.headers:
            raise ValueError("two hosts")
        self.headers[key] = value.decode("latin-1").strip()


async def _read(reader: asyncio.StreamReader) -> Request:
    parser = httptools.HttpRequestParser(parsed := _Parsed())
    try:
        async with asyncio.timeout(_CLIENT_SECONDS):
            # The first byte goes ahead, so that a client which speaks TLS is refused at once.
            parser.feed_data(await reader.readexactly(1))
            with suppress(httptools.HttpParserUpgrade):  # A server may ignore the offer.
                parser.feed_data(await reader.readuntil(b"\r\n\r\n"))
        path = httptools.parse_url(parsed.target).path or b"/"
    except (httptools.HttpParserError, asyncio.LimitOverrunError):
        raise Refusal(HTTPStatus.BAD_REQUEST) from None
    return Request(parser.get_method().decode(), path.decode("latin-1"), parsed.headers)


async def _answer(routes: Routes, request: Request) -> Response:
    if request.path not in routes:
        raise Refusal(HTTPStatus.NOT_FOUND)
    if request.method not in ("GET", "HEAD"):
        raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, headers={"Allow": "GET, HEAD"})
    try:
        return await routes[request.path](request)
    except Refusal:
        raise
    except Exception:
        log.exception("could not answer a request", extra={"path": request.path})
        raise Refusal(HTTPStatus.INTERNAL_SERVER_ERROR) from None


def _head(response: Response) -> bytes:
    headers = {"Date": formatdate(usegmt=True), "Connection": "close", **response.headers}
    if response.status is not HTTPStatus.NOT_MODIFIED:
        headers |= {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {response.status.value} {response.status.phrase}\r\n{lines}\r\n".encode()
