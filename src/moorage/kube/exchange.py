"""One socket that speaks HTTP/1.1, a request at a time."""

import asyncio
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import httptools

_MOST_UNREAD_BYTES = 1 << 18
_LONGEST_HEAD_BYTES = 1 << 20
_GZIP = 16 + zlib.MAX_WBITS


class BadReply(OSError):
    """What came is not what HTTP allows, or a proxy refuses to pass the request on."""


@dataclass(slots=True)
class Reply:
    status: int = 0
    reason: bytes = b""
    headers: dict[bytes, bytes] = field(default_factory=dict)
    """The names are in lower case."""
    pieces: list[bytes] = field(default_factory=list)
    """What has come of the body and is not taken yet."""
    is_complete: bool = False
    error: OSError | None = None

    def take(self) -> bytes:
        body = b"".join(self.pieces)
        self.pieces.clear()
        return body


class Socket(asyncio.BufferedProtocol):
    """The methods named `on_...` are called by the parser."""

    def __init__(self, buffer: memoryview, on_lost: Callable[["Socket"], object]) -> None:
        """`buffer` is emptied as soon as it is filled, so sockets can share it."""
        self._buffer, self._on_lost, self._loop = buffer, on_lost, asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._reply = Reply(is_complete=True)
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = self._timer_due = 0.0
        self._inflater: zlib._Decompress | None = None
        self._is_streamed = self._is_bodiless = self._is_paused = self._is_lost = False
        self._unread_bytes = 0
        self.is_reusable = False

    def send(self, request: bytes, deadline: float, *, is_streamed: bool = False) -> Reply:
        """The reply fills as it arrives. `deadline` is by the loop's clock."""
        self._reply, self._is_streamed, self._unread_bytes = Reply(), is_streamed, 0
        self._is_bodiless = request.startswith((b"HEAD ", b"CONNECT "))
        self.is_reusable = False
        if self.is_closing:
            self._fail(ConnectionResetError())
        else:
            self._deadline = deadline
            if self._timer is None or deadline < self._timer_due:
                self._set_timer()
            self.transport.write(request)
        return self._reply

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
        ends_here = b"content-length" not in reply.headers and b"transfer-encoding" not in reply.headers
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

    def on_status(self, reason: bytes) -> None:
        self._reply.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._reply.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        reply, status = self._reply, self._parser.get_status_code()
        if status < 200:  # The real reply follows.
            reply.reason, reply.headers = b"", {}
            return
        reply.status, self._inflater = status, None
        if self._is_bodiless:
            self._finish(is_reusable=False)
        elif reply.headers.get(b"content-encoding", b"").lower() == b"gzip":
            self._inflater = zlib.decompressobj(_GZIP)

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

    def _fail(self, error: OSError) -> None:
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
