"""One socket that speaks HTTP/1.1, a request at a time."""

import asyncio
import zlib
from collections.abc import Callable
from typing import cast

import httptools
import msgspec

_MOST_UNREAD_BYTES = 1 << 18
_LONGEST_HEAD_BYTES = 1 << 20
_GZIP = 16 + zlib.MAX_WBITS


class BadReply(OSError):
    """What came is not what HTTP allows, or a proxy refuses to pass the request on."""


class Reply(msgspec.Struct, eq=False):
    status: int = 0
    reason: bytes = b""
    headers: dict[bytes, bytes] = {}
    """The names are as they were sent."""
    pieces: list[bytes] = []
    """What has come of the body and is not taken yet."""
    is_complete: bool = False
    error: Exception | None = None
    """An OSError, unless the request's guard has raised it."""

    def header(self, name: bytes) -> bytes | None:
        """`name` is in lower case."""
        return next((value for each, value in self.headers.items() if each.lower() == name), None)

    def take(self) -> bytes:
        body = b"".join(self.pieces)
        self.pieces.clear()
        return body


class Socket(asyncio.BufferedProtocol):
    """The methods named `on_...` are called by the parser."""

    def __init__(self, buffer: memoryview, on_lost: Callable[["Socket"], object]) -> None:
        """`buffer` is emptied as soon as it is filled, so sockets can share it."""
        self._buffer, self._on_lost, self._loop = buffer, on_lost, asyncio.get_running_loop()
        self._reason = bytearray()
        self._headers: dict[bytes, bytes] = {}
        # Every reply has half a dozen headers, and hardly any is read. This way no Python runs for them.
        self.on_status, self.on_header = self._reason.extend, self._headers.__setitem__
        self._parser = httptools.HttpResponseParser(self)
        self._reply = Reply(is_complete=True)
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._timer_due = 0.0
        self._inflater: zlib._Decompress | None = None
        self._is_streamed = self._is_bodiless = self._is_paused = self._is_lost = False
        self._unread_bytes = 0
        self.is_reusable = False

    def send(
        self, request: bytes, deadline: float, guard: Callable[[], None] | None = None, is_streamed: bool = False
    ) -> Reply:
        """The reply fills as it arrives. `deadline` is by the loop's clock. `guard` stops the request by raising."""
        self._reply, self._is_streamed, self._unread_bytes = Reply(), is_streamed, 0
        self._is_bodiless = request.startswith((b"HEAD ", b"CONNECT "))
        self.is_reusable = False
        self._deadline = deadline
        # A write wakes the server, which may take over this processor and its caches. So the requests that are made in
        # one pass of the loop leave together in the next.
        self._loop.call_soon(self._write, request, guard)
        return self._reply

    def _write(self, request: bytes, guard: Callable[[], None] | None) -> None:
        if self._is_lost or self.transport.is_closing():
            self._fail(ConnectionResetError())
            return
        if self._timer is None or self._deadline < self._timer_due:
            self._set_timer()
        try:
            if guard:
                guard()
            self.transport.write(request)
        except Exception as error:
            self._fail(error)

    def progress(self) -> asyncio.Future[None]:
        """Done when the reply is complete or has failed, or when more of a streamed one has come."""
        self._waiter = self._loop.create_future()
        if self._reply.is_complete or self._reply.error:
            self._wake()
        elif self._is_streamed:
            self._unread_bytes = 0
            self._resume()
        return self._waiter

    @property
    def is_closing(self) -> bool:
        return self._is_lost or self.transport.is_closing()

    def begin_again(self, secured: asyncio.Transport) -> None:
        """After a tunnel is opened, the parser still expects the body of the proxy's reply."""
        self.transport, self._parser = secured, httptools.HttpResponseParser(self)

    def close(self) -> None:
        self._fail(ConnectionAbortedError())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        reply, self._is_lost = self._reply, True
        ends_here = reply.header(b"content-length") is None and reply.header(b"transfer-encoding") is None
        if reply.status and ends_here and not (error or reply.error or reply.is_complete):
            self._finish(is_reusable=False)
        self._fail(error if isinstance(error, OSError) else ConnectionResetError("the server closed the connection"))
        self._on_lost(self)
        del self._parser  # It refers back to this, and the TLS buffers should not wait for a collection.

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            self._parser.feed_data(self._buffer[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(BadReply(f"the reply is malformed: {error.__context__ or error}"))
        self._unread_bytes += nbytes
        reply = self._reply
        if reply.is_complete or reply.error:
            return
        if not reply.status:
            if self._unread_bytes > _LONGEST_HEAD_BYTES:
                self._fail(BadReply("the reply's headers are too long"))
        elif self._is_streamed:
            self._wake()
            if self._unread_bytes > _MOST_UNREAD_BYTES and not self._is_paused:
                self._is_paused = True
                self.transport.pause_reading()

    def on_message_begin(self) -> None:
        if self._reply.is_complete:
            raise BadReply("nothing was asked")
        self._reason.clear()
        self._headers.clear()

    def on_headers_complete(self) -> None:
        reply, status = self._reply, self._parser.get_status_code()
        if status < 200:  # The real reply follows.
            return
        reply.status, reply.reason, reply.headers = status, bytes(self._reason), self._headers.copy()
        self._inflater = None
        if self._is_bodiless:
            self._finish(is_reusable=False)
        elif b"content-encoding" in b" ".join(reply.headers).lower():
            is_zipped = (reply.header(b"content-encoding") or b"").lower() == b"gzip"
            self._inflater = zlib.decompressobj(_GZIP) if is_zipped else None

    def on_body(self, data: bytes) -> None:
        if self._inflater is None:
            self._reply.pieces.append(data)
            return
        while data:
            if self._inflater.eof:
                self._inflater = zlib.decompressobj(_GZIP)
            self._reply.pieces.append(self._inflater.decompress(data))
            data = self._inflater.unused_data

    def on_message_complete(self) -> None:
        if self._reply.status and not self._reply.is_complete:
            self._finish(is_reusable=self._parser.should_keep_alive())

    def _finish(self, *, is_reusable: bool) -> None:
        if self._inflater and not self._inflater.eof:
            self._fail(BadReply("the compressed reply is cut short"))
            return
        self._reply.is_complete, self.is_reusable = True, is_reusable
        if self._is_paused:
            self._resume()
        self._wake()

    def _set_timer(self) -> None:
        """It outlives the request: moving it on now and then costs less than a timer for each."""
        self._stop_timer()
        self._timer, self._timer_due = self._loop.call_at(self._deadline, self._check_deadline), self._deadline

    def _check_deadline(self) -> None:
        self._timer = None
        if self._reply.is_complete:
            return
        if self._deadline > self._timer_due:
            self._set_timer()
        else:
            self._fail(TimeoutError())

    def _fail(self, error: Exception) -> None:
        if not (self._reply.is_complete or self._reply.error):
            self._reply.error = error
        self.is_reusable = False
        self._stop_timer()
        self._wake()
        if not self._is_lost:
            self._is_lost = True
            self.transport.abort()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _resume(self) -> None:
        if self._is_paused and not self._is_lost:
            self._is_paused = False
            self.transport.resume_reading()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
