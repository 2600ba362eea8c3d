"""A real Prometheus on loopback, which scrapes nothing but an exporter of the test's own.

with running_prometheus(tmp_path) as prometheus:
    prometheus.show('requests{region="eu"} 80')  # Returns once queries see it.
    ... "--prometheus", prometheus.url
"""

import json
import os
import re
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_PATIENCE_SECONDS = 60


@contextmanager
def serving(respond, tls=None):
    """Yields the port of a server on loopback. `respond(request)` returns a status, headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = respond(self)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class RealPrometheus:
    def __init__(self):
        self.url, self._shown = "", (0, ())

    def show(self, *lines):
        """Replaces all that is exported. A line may be a function, which is called at each scrape."""
        self._shown = (number := self._shown[0] + 1, lines)
        _wait(lambda: self.query(f"exposition == {number}"), "a scrape")

    def query(self, text):
        address = f"{self.url}/api/v1/query?{urlencode({'query': text})}"
        with build_opener(ProxyHandler({})).open(address, timeout=_PATIENCE_SECONDS) as response:
            return json.load(response)["data"]["result"]

    def exposition(self, _):
        number, lines = self._shown
        text = "".join(f"{each() if callable(each) else each}\n" for each in (f"exposition {number}", *lines))
        return 200, {"Content-Type": "text/plain; version=0.0.4"}, text.encode()


@contextmanager
def running_prometheus(folder):
    """It takes some six seconds to begin scraping, and then does so four times a second."""
    program = shutil.which("prometheus")
    if program is None:
        give_up = pytest.fail if os.environ.get("MOORAGE_REQUIRE_PROMETHEUS") else pytest.skip
        give_up("queries are tested against Prometheus, and there is no `prometheus` on PATH")
    prometheus, config, log = RealPrometheus(), folder / "prometheus.yml", folder / "prometheus.log"
    with serving(prometheus.exposition) as port, log.open("w") as output:
        job = {"job_name": "test", "scrape_interval": "250ms", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
        config.write_text(json.dumps({"scrape_configs": [job]}))
        options = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'tsdb'}"]
        process = subprocess.Popen([program, *options, "--web.listen-address=127.0.0.1:0"], stderr=output)
        try:
            _wait(lambda: "Server is ready" in log.read_text() or process.poll() is not None, "Prometheus")
            assert process.poll() is None, log.read_text()
            prometheus.url = "http://" + re.search(r'"Listening on".* address=(127\.0\.0\.1:\d+)', log.read_text())[1]
            yield prometheus
        finally:
            process.kill()
            process.wait()


def _wait(is_done, what):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not is_done():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)


def self_signed(folder):
    """A file with a key, and its certificate for 127.0.0.1."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "server.pem").write_bytes(private + certificate.public_bytes(Encoding.PEM))
    return folder / "server.pem"
