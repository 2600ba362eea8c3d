import asyncio
import base64
import json
import os
import ssl
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from moorage.api.errors import InputError
from moorage.kube import kubeconfig
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.connection import Connection
from moorage.sandbox.certificates import Authority
from tests.kube.running import on_a_loop, until
from tests.support.forward_proxy import HIDDEN_HOST, ForwardProxy

SECRET = "s3cret-t0ken"
NOWHERE = "https://127.0.0.1:1"


def write(path, cluster=None, user=None, name="main", **context):
    config = {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": NOWHERE, **(cluster or {})}}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, **context}}],
    }
    path.write_text(json.dumps(config))
    return str(path)


def cluster_of(plane, **more):
    return {"server": plane.url, "certificate-authority": str(plane.ca), **more}


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def plugin(code):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", code]}}


def issuing(status):
    reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    return f"print({json.dumps(reply)!r})"


async def user_of(client):
    review = await client.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return review["status"]["userInfo"]["username"]


async def sign_in(path):
    async with Client(Connection.load(path)) as client:
        return await user_of(client)


def test_of_several_files_the_first_to_set_a_thing_wins(tmp_path, monkeypatch):
    first = write(tmp_path / "a", name="a", namespace="team")
    second = write(tmp_path / "b", {"server": "https://127.0.0.1:2/"}, name="b")
    third = write(tmp_path / "c", {"server": "https://127.0.0.1:3"}, name="b")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(tmp_path / "absent"), first, second, third]))
    current, other = Connection.load(), Connection.load(context="b")
    assert (current.context, current.server, current.namespace) == ("a", NOWHERE, "team")
    assert (other.context, other.server, other.namespace) == ("b", "https://127.0.0.1:2", "default")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_however_it_was_saved(tmp_path, encoding):
    write(path := tmp_path / "config")
    path.write_text(path.read_text() + "\r\n", encoding)
    assert Connection.load(str(path)).server == NOWHERE


BAD = {
    "a server that is no address": ({"server": "ftp://x"}, {"token": SECRET}, "server: expected"),
    "a proxy of another protocol": ({"proxy-url": f"socks4://me:{SECRET}@127.0.0.1:1"}, {}, "proxy-url: expected"),
    "a missing CA file": ({"certificate-authority": "absent.crt"}, {}, "cannot read .*absent.crt"),
    "a CA that is no certificate": ({"certificate-authority-data": "YWJj"}, {}, "no PEM certificate"),
    "a key that is not base64": ({}, {"client-key-data": SECRET + "!"}, "client-key-data"),
    "a certificate without a key": ({}, {"client-certificate-data": "YWJj"}, "client certificate and key"),
    "a token on two lines": ({}, {"token": f"{SECRET}\nmore"}, "line break"),
    "a token of the wrong type": ({}, {"token": [SECRET]}, r"user\.token"),
    "a retired auth provider": ({}, {"auth-provider": {"name": "gcp", "config": {"key": SECRET}}}, "exec plugin"),
    "a plugin that fails": ({}, plugin("raise SystemExit('log in first')"), "exec plugin .* exit code 1"),
    "a plugin that prints no JSON": ({}, plugin(f"print({SECRET!r})"), "not JSON"),
    "a plugin that gives nothing": ({}, plugin(issuing({})), "neither a token nor a certificate"),
    "a plugin that is not installed": (
        {},
        {"exec": plugin("")["exec"] | {"command": "./absent", "installHint": "Install it."}},
        "absent: No such file.* Install it.",
    ),
}


@pytest.mark.parametrize(("cluster_fields", "user", "message"), BAD.values(), ids=BAD)
def test_a_problem_names_the_file_and_no_secret(tmp_path, cluster_fields, user, message):
    path = write(tmp_path / "config", cluster_fields, user)
    with pytest.raises(InputError, match=message) as caught:
        Connection.load(path)
    assert path in str(caught.value)
    assert SECRET not in str(caught.value)


def test_broken_yaml_is_located_but_not_quoted(tmp_path):
    (path := tmp_path / "config").write_text(f"users:\n- token: {SECRET}: x\n")
    with pytest.raises(InputError, match="config:2: invalid YAML") as caught:
        Connection.load(str(path))
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("token: t\n", "token: t\n---\n"),
        ("token: t\n", "token: t\n---\ncurrent-context: other\n"),
        ("token: t\n", "token:\tt\t\n"),
        ("main", "2024-01-01"),
        ("main", "12:30"),
        ("true", "y"),
        ("YWJjZGVm", "|\n      YWJj\n      ZGVm"),
    ],
)
def test_yaml_is_read_as_kubectl_reads_it(tmp_path, old, new):
    text = (
        "current-context: main\ncontexts:\n- name: main\n  context: {cluster: c, user: u}\n"
        "clusters:\n- name: c\n  cluster:\n    disable-compression: true\n    certificate-authority-data: YWJjZGVm\n"
        "users:\n- name: u\n  user:\n    token: t\n"
    )
    (path := tmp_path / "config").write_text(text.replace(old, new))
    *_, cluster, user = kubeconfig.select(str(path), None)
    assert (cluster.disable_compression, cluster.certificate_authority_data, user.token) == (True, b"abcdef", "t")


def test_json_may_be_indented_with_tabs(tmp_path):
    write(path := tmp_path / "config", user={"token": "t"})
    path.write_text(json.dumps(json.loads(path.read_text()), indent="\t"))
    assert kubeconfig.select(str(path), None).user.token == "t"


def test_an_unknown_context_is_answered_with_the_known_ones(tmp_path):
    with pytest.raises(InputError, match=r'no context "mian" \(there are: main\)'):
        Connection.load(write(tmp_path / "config"), "mian")


def test_no_kubeconfig_outside_a_pod_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(InputError, match="found no kubeconfig"):
        Connection.load()


def test_a_repr_holds_no_secret(tmp_path):
    path = write(tmp_path / "config", {"server": f"https://me:{SECRET}@127.0.0.1:1"}, {"token": SECRET})
    connection = Connection.load(path)
    assert SECRET not in repr((connection, connection.server, connection.credentials, kubeconfig.select(path, None)))


@pytest.mark.cluster
@pytest.mark.parametrize("way", ["files", "data", "plugin"])
@on_a_loop
async def test_a_client_certificate_signs_in_with_nowhere_to_write(control_plane, tmp_path, monkeypatch, way):
    certificate, key = control_plane.authority.issue("holder")
    (tmp_path / "beside.key").write_bytes(key.read_bytes())
    user = {
        "files": {"client-certificate": str(certificate), "client-key": "beside.key"},
        "data": {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)},
        "plugin": plugin(issuing({"clientCertificateData": certificate.read_text(), "clientKeyData": key.read_text()})),
    }[way]
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert await sign_in(write(tmp_path / "config", cluster_of(control_plane), user)) == "holder"


@pytest.mark.cluster
@on_a_loop
async def test_where_files_cannot_be_in_memory_no_key_is_left_behind(control_plane, tmp_path, monkeypatch):
    certificate, key = control_plane.authority.issue("holder")
    user = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.delattr(os, "memfd_create")
    assert await sign_in(write(tmp_path / "config", cluster_of(control_plane), user)) == "holder"
    assert not list(scratch.iterdir())


@pytest.mark.cluster
@on_a_loop
async def test_a_plugins_token_is_renewed_before_it_expires(control_plane, tmp_path):
    runs = tmp_path / "runs"
    status = {"token": control_plane.token, "expirationTimestamp": "2000-01-01T00:00:00Z"}
    user = plugin(f"open({str(runs)!r}, 'a').write('x'); {issuing(status)}")
    async with Client(Connection.load(write(tmp_path / "config", cluster_of(control_plane), user))) as client:
        assert await user_of(client) == "admin"
        await until(lambda: runs.read_text() == "xx")


@pytest.mark.cluster
@on_a_loop
async def test_in_a_pod_the_rotated_token_is_read_on_401(control_plane, tmp_path, monkeypatch):
    for name, text in {"ca.crt": control_plane.ca.read_text(), "namespace": "team", "token": "expired"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(control_plane.port))
    connection = Connection.load()
    (tmp_path / "token").write_text(control_plane.token + "\n")
    async with Client(connection) as client:
        assert (await user_of(client), connection.namespace) == ("admin", "team")


@pytest.mark.cluster
@on_a_loop
async def test_a_refused_token_is_an_error(control_plane, tmp_path):
    with pytest.raises(ApiError, match=r"^401 Unauthorized$"):
        await sign_in(write(tmp_path / "config", cluster_of(control_plane), {"token": SECRET}))


@pytest.mark.cluster
@on_a_loop
async def test_the_systems_roots_count_only_without_a_ca(control_plane, tmp_path, monkeypatch):
    monkeypatch.setenv(ssl.get_default_verify_paths().openssl_cafile_env, str(control_plane.ca))
    user, server = {"token": control_plane.token}, {"server": control_plane.url}
    assert await sign_in(write(tmp_path / "config", server, user)) == "admin"
    other = {"certificate-authority-data": encoded(Authority(tmp_path).certificate)}
    with pytest.raises(Unreachable, match="certificate verify failed"):
        await sign_in(write(tmp_path / "config", server | other, user))


@pytest.mark.cluster
@on_a_loop
async def test_the_certificate_must_match_the_tls_server_name(control_plane, tmp_path):
    def naming(name):
        cluster = cluster_of(control_plane, **{"tls-server-name": name})
        return write(tmp_path / "config", cluster, {"token": control_plane.token})

    assert await sign_in(naming("localhost")) == "admin"
    with pytest.raises(Unreachable, match="Hostname mismatch"):
        await sign_in(naming("other.test"))


@pytest.mark.cluster
@pytest.mark.parametrize(("scheme", "cause"), [("http", "407 Proxy Auth"), ("socks5", "authentication fail")])
@on_a_loop
async def test_a_proxy_that_refuses_is_named_without_its_password(control_plane, tmp_path, scheme, cause):
    with ForwardProxy(scheme, control_plane.port) as proxy:
        path = write(tmp_path / "config", cluster_of(control_plane, **{"proxy-url": proxy.url(SECRET)}))
        with pytest.raises(Unreachable, match=rf"through the proxy {scheme}://127.0.0.1:\d+: .*{cause}") as caught:
            await sign_in(path)
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize("value", [f"socks4://me:{SECRET}@proxy", f"http://me:{SECRET}/@proxy"])
def test_an_unusable_proxy_variable_is_not_passed_over(tmp_path, monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(InputError, match=r"^HTTPS_PROXY: expected an http://, https:// or socks5:// address$"):
        Connection.load(write(tmp_path / "config", {"server": f"https://{HIDDEN_HOST}"}))


def changing(runs, first, later):
    """A plugin that counts its runs in a file."""
    count = f"runs = open({str(runs)!r}, 'a'); before = runs.tell(); runs.write('x'); runs.close()"
    return plugin(f"{count}\nif before: {later}\nelse: {first}")


@pytest.mark.cluster
def test_clients_on_several_threads_share_one_renewal(control_plane, tmp_path):
    user = changing(tmp_path / "runs", issuing({"token": "revoked"}), issuing({"token": control_plane.token}))
    connection = Connection.load(write(tmp_path / "config", cluster_of(control_plane), user))

    async def ask():
        async with Client(connection) as client:
            return await asyncio.gather(*(user_of(client) for _ in range(3)))

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: asyncio.run(ask()), range(4))) == [["admin"] * 3] * 4
    assert (tmp_path / "runs").read_text() == "xx"


@pytest.mark.cluster
@on_a_loop
async def test_credentials_that_still_work_outlast_a_failed_renewal(control_plane, tmp_path, caplog):
    expired = issuing({"token": control_plane.token, "expirationTimestamp": "2000-01-01T00:00:00Z"})
    user = changing(tmp_path / "runs", expired, "raise SystemExit(1)")
    async with Client(Connection.load(write(tmp_path / "config", cluster_of(control_plane), user))) as client:
        await user_of(client)
        await until(lambda: "could not renew the credentials" in caplog.text)
        assert await user_of(client) == "admin"


def test_brief_credentials_are_used_before_they_are_renewed(tmp_path):
    expiry = datetime.now(UTC) + timedelta(seconds=29)
    user = plugin(issuing({"token": SECRET, "expirationTimestamp": expiry.isoformat()}))
    stale_at = Connection.load(write(tmp_path / "config", user=user)).credentials.stale_at
    assert expiry.timestamp() - 15 < stale_at < expiry.timestamp()
