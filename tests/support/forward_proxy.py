"""An HTTP, HTTPS or SOCKS proxy that leads to one port of loopback, whatever it is asked for."""

import base64
import selectors
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import quote, urlsplit

HOST = "api.moorage.test"
"""Only a proxy finds it."""
HIDDEN_HOST = f"{'x' * 64}.{HOST}"
"""For a client that is to go direct: its first label is too long for DNS, so no name server is asked."""
USER, PASSWORD = "me", "pr0xy@pass"
PROXY_VARIABLES = [case(f"{each}_proxy") for each in ("http", "https", "all", "no") for case in (str, str.upper)]


class ForwardProxy(socketserver.ThreadingTCPServer):
    """A context manager. `asked` holds each HOST:PORT that a client with the right password wanted."""

    daemon_threads, request_queue_size = True, 128

    def __init__(self, scheme, port, tls=None):
        super().__init__(("127.0.0.1", 0), _Socks if scheme.startswith("socks") else _Http)
        self.scheme, self.far_port, self.asked = scheme, port, set()
        if scheme == "https":
            self.socket = tls.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def url(self, password=PASSWORD):
        return f"{self.scheme}://{USER}:{quote(password)}@127.0.0.1:{self.server_address[1]}"


class _Handler(socketserver.StreamRequestHandler):
    rbufsize, disable_nagle_algorithm = 0, True

    def relay(self, target, first=b""):
        self.server.asked.add(target)
        with (
            suppress(OSError),
            socket.create_connection(("127.0.0.1", self.server.far_port)) as far,
            selectors.DefaultSelector() as selector,
        ):
            far.sendall(first)
            selector.register(far, selectors.EVENT_READ, self.request)
            selector.register(self.request, selectors.EVENT_READ, far)
            while True:
                for ready, _ in selector.select():
                    if not (chunk := ready.fileobj.recv(1 << 16)):
                        return
                    ready.data.sendall(chunk)


class _Http(_Handler):
    def handle(self):
        if not (line := self.rfile.readline()):
            return
        method, target, version = line.decode().split()
        headers = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
        if base64.b64encode(f"{USER}:{PASSWORD}".encode()) not in headers:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
        elif method == "CONNECT":
            # A client must wait for the blank line, however the reply is cut into packets.
            for byte in b"HTTP/1.1 200 Connection established\r\nVia: 1.1 test\r\n\r\n":
                self.wfile.write(bytes([byte]))
            self.relay(target)
        else:
            url = urlsplit(target)
            self.relay(url.netloc, f"{method} {url.path} {version}\r\n".encode() + headers + b"\r\n")


class _Socks(_Handler):
    def handle(self):
        self.take(1)
        self.counted()
        self.wfile.write(b"\5\2")
        self.take(1)
        is_right = (self.counted().decode(), self.counted().decode()) == (USER, PASSWORD)
        self.wfile.write(b"\1\0" if is_right else b"\1\1")
        if is_right:
            host = socket.inet_ntoa(self.take(4)) if self.take(4)[3] == 1 else self.counted().decode()
            port = int.from_bytes(self.take(2))
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            self.relay(f"{host}:{port}")

    def take(self, count):
        return self.request.recv(count, socket.MSG_WAITALL)

    def counted(self):
        return self.take(int.from_bytes(self.take(1)))
