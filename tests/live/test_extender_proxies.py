"""Extenders are reached by the way that kube-scheduler takes, and their passwords go nowhere else."""

import base64
import json
import ssl
import tempfile

import pytest

from moorage.api.config.model import ExtenderConfig, ExtenderTls
from moorage.live.extenders import Endpoint
from tests.kube.running import on_a_loop
from tests.live.test_extenders import serving
from tests.support.builders import node
from tests.support.forward_proxy import HOST, PASSWORD, PROXY_VARIABLES, ForwardProxy
from tests.support.live import ALONE, create, pod, wait_bound, wait_event, wait_rejected

pytestmark = pytest.mark.cluster
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def tls(control_plane):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*control_plane.authority.issue("extender"))
    context.load_verify_locations(control_plane.ca)
    return context


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxy_scheme", ["http", "socks5"])
def test_both_schedulers_call_through_the_proxy(cluster, moorage, monkeypatch, tls, scheme, proxy_scheme):
    plane = cluster.plane
    with (
        serving(tls if scheme == "https" else None) as extender,
        ForwardProxy(proxy_scheme, extender.server_port) as proxy,
    ):
        extender.verbs = {"filter": lambda _: {"NodeNames": ["tight"]}}
        settings = {"caFile": str(plane.ca), "serverName": "localhost"}
        url = f"{scheme}://me:{SECRET}@{HOST}:8443/scheduler"
        config = {"extenders": [extender.config("filter", urlPrefix=url, nodeCacheCapable=True, tlsConfig=settings)]}
        monkeypatch.setenv(f"{scheme.upper()}_PROXY", proxy.url())
        create(
            cluster, node("roomy", "64"), node("tight"), pod("ours"), pod("theirs", schedulerName="default-scheduler")
        )
        moorage.start(ALONE, config=config)
        with plane.start_scheduler(config) as real:
            try:
                assert [wait_bound(cluster, name) for name in ("ours", "theirs")] == ["tight", "tight"]
            finally:
                real.kill()
        assert proxy.asked == {f"{HOST}:8443"}
        assert extender.signed_in == {f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"}


FAILURES = {
    "it fails": (f"http://me:{SECRET}@127.0.0.1:{{port}}/scheduler", PASSWORD, "HTTP status 500"),
    "it passes a stranger": (f"http://{SECRET}@127.0.0.1:{{port}}/scheduler", PASSWORD, "not offered"),
    "it speaks no TLS": (f"https://me:{SECRET}@127.0.0.1:{{port}}/scheduler", PASSWORD, "cannot connect"),
    "the address is malformed": (f"http://me:{SECRET}/@127.0.0.1:{{port}}", PASSWORD, "urlPrefix: expected"),
    "the proxy refuses": (f"https://me:{SECRET}@{HOST}/scheduler", SECRET, "407"),
}


@pytest.mark.parametrize(("url", "proxy_password", "cause"), FAILURES.values(), ids=FAILURES)
def test_no_password_is_told_when(cluster, moorage, monkeypatch, url, proxy_password, cause):
    with serving() as extender, ForwardProxy("http", extender.server_port) as proxy:
        extender.verbs = {"filter": lambda _: 500 if "500" in cause else {"NodeNames": ["stranger"]}}
        monkeypatch.setenv("HTTPS_PROXY", proxy.url(proxy_password))
        create(cluster, node("n0"), pod("a"))
        config = extender.config("filter", urlPrefix=url.format(port=extender.server_port))
        process = moorage.start(ALONE, "-v=2", config={"extenders": [config]})
        wait_rejected(cluster, "a", "SchedulerError", cause)
        wait_event(cluster, "a", "FailedScheduling")
        served = [process.get(path) for path in ("/metrics", "/picture.json")]
        assert SECRET not in json.dumps(
            [cluster.plane.kubectl("get", "pods,events", "-o", "json"), process.log, served]
        )


@on_a_loop
async def test_a_client_certificate_needs_nowhere_to_write(control_plane, tls, tmp_path, monkeypatch):
    tls.verify_mode = ssl.CERT_REQUIRED
    certificate, key = (each.read_bytes() for each in control_plane.authority.issue("scheduler"))
    settings = ExtenderTls(ca_file=str(control_plane.ca), cert_data=certificate, key_data=key)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with serving(tls) as extender:
        extender.verbs = {"filter": lambda _: {}}
        endpoint = Endpoint(ExtenderConfig(f"https://127.0.0.1:{extender.server_port}/scheduler", tls_config=settings))
        assert await endpoint.post("filter", b"{}") == b"{}"
        await endpoint.close()
