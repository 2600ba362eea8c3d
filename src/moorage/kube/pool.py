"""Keeps sockets to one API server open, and words requests for them.

A scheduler sends two small requests for each pod, and a general HTTP client spends more on those than the engine does
on the decision.
"""

import asyncio
import re
import socket
import string
from ssl import SSLContext
from urllib.parse import quote

import aiohappyeyeballs
from yarl import URL

from moorage.kube.connection import Connection, Credentials
from moorage.kube.exchange import BadReply, Socket
from moorage.kube.protobuf import PROTOBUF
from moorage.kube.proxies import basic_auth, connect_through_socks, is_socks

_IDLE_SECONDS = 15
"""A socket that has rested longer may have been forgotten by a balancer on the way."""
_NEXT_ADDRESS_SECONDS = 0.25
_BUFFER_BYTES = 1 << 16
_is_sendable = re.compile("[!-~]*").fullmatch


class Pool:
    """A socket is idle or with one request, and is not used again once the client certificate has changed."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._loop = connection, asyncio.get_running_loop()
        self._server, proxy = URL(connection.server), connection.proxy
        # Once passed, a SOCKS proxy is not seen. One that speaks HTTP is asked for a tunnel, or relays plain requests.
        self._socks = proxy if proxy and is_socks(proxy) else None
        self._proxy = None if self._socks else proxy
        self._is_relayed = self._proxy is not None and self._server.scheme == "http"
        self._prefix = connection.server if self._is_relayed else self._server.raw_path.rstrip("/")
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._open: set[Socket] = set()
        self._idle: dict[Socket, float] = {}
        """Since when, with the latest last."""
        self._stale: set[Socket] = set()
        self._is_closed = False
        self._credentials = connection.credentials
        self._headers = self._common_headers()

    def now(self) -> float:
        return self._loop.time()

    def message(self, method: str, path: str, body: bytes | None, content_type: str) -> bytes:
        if not (method.isalpha() and _is_sendable(content_type)):
            raise ValueError(f"cannot send the method {method!r} with the content type {content_type!r}")
        if not _is_sendable(path):
            path = quote(path, safe=string.punctuation)
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}"
        if body is None and content_type == PROTOBUF:
            head = head.replace("Accept: application/json", f"Accept: {PROTOBUF}")
        if body is None:
            return (head + ("\r\n" if method == "GET" else "Content-Length: 0\r\n\r\n")).encode()
        return f"{head}Content-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body

    def use(self, credentials: Credentials) -> None:
        if credentials is self._credentials:
            return
        if credentials.tls is not self._credentials.tls:
            # A socket stays signed in with the certificate that opened it.
            self._stale = set(self._open)
            self._close_idle()
        self._credentials = credentials
        self._headers = self._common_headers()

    def take_idle(self) -> Socket | None:
        while self._idle:
            idle, since = self._idle.popitem()
            if self._loop.time() - since < _IDLE_SECONDS and not idle.is_closing:
                return idle
            idle.close()
        return None

    def give_back(self, used: Socket) -> None:
        if used.is_reusable and used not in self._stale:
            self._idle[used] = self._loop.time()
        else:
            used.close()

    async def connect(self, deadline: float) -> Socket:
        hop, tls = self._proxy or self._server, self._credentials.tls
        name = self._connection.server_name or self._server.raw_host
        opened = Socket(self._buffer, self._forget)
        async with asyncio.timeout_at(deadline):
            raw = await (connect_through_socks(self._socks, hop) if self._socks else self._dial(hop))
            await self._loop.create_connection(lambda: opened, sock=raw)
            try:
                if hop.scheme == "https":
                    await self._secure(opened, tls, hop.raw_host if self._proxy else name)
                if self._proxy and not self._is_relayed:
                    await self._ask_for_tunnel(opened, deadline)
                    await self._secure(opened, tls, name)
            except BaseException:
                opened.close()
                raise
        if self._is_closed:
            opened.close()
            raise ConnectionAbortedError("the client is closed")
        if not opened.is_closing:
            self._open.add(opened)
            if tls is not self._credentials.tls:
                self._stale.add(opened)
        return opened

    def close(self) -> None:
        self._is_closed = True
        for each in list(self._open):
            each.close()

    async def _dial(self, hop: URL) -> socket.socket:
        try:
            addresses = await self._loop.getaddrinfo(hop.raw_host, hop.port, type=socket.SOCK_STREAM)
        except UnicodeError:
            raise socket.gaierror("not a valid host name") from None
        return await aiohappyeyeballs.start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)

    async def _secure(self, opened: Socket, tls: SSLContext, name: str | None) -> None:
        """A step of its own: if uvloop is cancelled while it connects with TLS, it logs the handshake's failure."""
        if opened.is_closing:  # uvloop would log a traceback, and wait for a handshake that never began.
            raise ConnectionResetError
        secured = await self._loop.start_tls(opened.transport, opened, tls, server_hostname=name)
        if secured is None:
            raise ConnectionResetError
        opened.begin_again(secured)

    async def _ask_for_tunnel(self, to_proxy: Socket, deadline: float) -> None:
        target = f"{self._server.host_subcomponent}:{self._server.port}"
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{self._proxy_sign_in()}\r\n"
        reply = to_proxy.send(request.encode(), deadline)
        await to_proxy.progress()
        if reply.error:
            raise reply.error
        if reply.status >= 300:
            raise BadReply(f"{reply.status} {reply.reason.decode(errors='replace')}")

    def _common_headers(self) -> str:
        headers = (
            ("Host", self._server.host_port_subcomponent),
            ("User-Agent", "moorage"),
            ("Accept", "application/json"),
            ("Accept-Encoding", "gzip"),  # The server compresses only large replies.
            *self._credentials.headers,
        )
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers)
        return lines + self._proxy_sign_in() if self._is_relayed else lines

    def _proxy_sign_in(self) -> str:
        if not (self._proxy and (self._proxy.user or self._proxy.password)):
            return ""
        return f"Proxy-Authorization: {basic_auth(self._proxy.user, self._proxy.password)}\r\n"

    def _close_idle(self) -> None:
        while self._idle:
            self._idle.popitem()[0].close()

    def _forget(self, lost: Socket) -> None:
        self._open.discard(lost)
        self._stale.discard(lost)
        self._idle.pop(lost, None)
