"""Moorage and the real kubectl, each given the same kubeconfig and environment, must do the same."""

import asyncio
import json
import os
import pty
import select
import ssl
import subprocess
import sys

import pytest

from moorage.kube.client import Unreachable
from tests.cli.command import SCRIPTS
from tests.kube.test_connection import cluster_of, sign_in, write
from tests.support.forward_proxy import HIDDEN_HOST, HOST, PROXY_VARIABLES, ForwardProxy

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
V1, V1BETA1 = (f"client.authentication.k8s.io/{version}" for version in ("v1", "v1beta1"))
UNSPECIFIED = "0.0.0.0"
"""Linux takes it for this machine, but to Go it is not loopback."""


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in PROXY_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def kubectl(plane, path):
    flags = [f"--kubeconfig={path}", f"--cache-dir={plane.folder / 'cache'}"]
    return [plane.binaries / "kubectl", *flags, "get", "--raw=/api/v1/nodes"]


def moorage(_, path):
    return [SCRIPTS / "moorage", "snapshot", f"--kubeconfig={path}"]


def run(argv, stdin=""):
    return subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=120)


def through(proxy, plane, folder, host=HOST, **fields):
    """For kubectl and then Moorage: whether it got in, and whether by way of the proxy."""
    address = f"{host}:{plane.port}"
    cluster = cluster_of(plane, **{"server": f"https://{address}", "tls-server-name": "localhost"}, **fields)
    path = write(folder / "config", cluster, {"token": plane.token})
    theirs = run(kubectl(plane, path)).returncode == 0, proxy.asked == {address}
    proxy.asked.clear()
    try:
        is_in = asyncio.run(sign_in(path)) == "admin"
    except Unreachable:
        is_in = False
    return [theirs, (is_in, proxy.asked == {address})]


SCHEMES = [
    *((scheme, where) for scheme in ("http", "https", "socks5") for where in ("HTTPS_PROXY", "proxy-url")),
    ("socks5h", "HTTPS_PROXY"),
]


@pytest.mark.parametrize(("scheme", "where"), SCHEMES)
def test_a_proxy_is_passed_with_its_password_and_not_without(control_plane, tmp_path, monkeypatch, scheme, where):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*control_plane.authority.issue("proxy"))
    with ForwardProxy(scheme, control_plane.port, tls) as proxy:
        for url, passes in ((proxy.url("wrong"), False), (proxy.url(), True)):
            monkeypatch.setenv("HTTPS_PROXY", url if where == "HTTPS_PROXY" else proxy.url("outranked"))
            fields = {where: url} if where == "proxy-url" else {}
            assert through(proxy, control_plane, tmp_path, **fields) == [(passes, passes)] * 2


def exempting(rules, host=HIDDEN_HOST):
    return {"HTTPS_PROXY": "{url}", "NO_PROXY": rules}, host


ENVIRONMENTS = {
    "lower case counts": ({"https_proxy": "{url}"}, HIDDEN_HOST, True),
    "upper case wins": ({"HTTPS_PROXY": "{url}", "https_proxy": "{wrong}"}, HIDDEN_HOST, True),
    "an empty variable is unset": ({"HTTPS_PROXY": "", "https_proxy": "{url}"}, HIDDEN_HOST, True),
    "the scheme may be left out": ({"HTTPS_PROXY": "{bare}"}, HIDDEN_HOST, True),
    "other variables are not for TLS": ({"HTTP_PROXY": "{url}", "ALL_PROXY": "{url}"}, HIDDEN_HOST, False),
    "a loopback address is never proxied": (*exempting("", "127.0.0.1"), False),
    "nor is localhost": (*exempting("", "localhost"), False),
    "no_proxy in lower case": ({"HTTPS_PROXY": "{url}", "no_proxy": "test"}, HIDDEN_HOST, False),
    "everything": (*exempting("other, *"), False),
    "a name": (*exempting(HIDDEN_HOST), False),
    "a domain, in any case and among others": (*exempting("other,, Moorage.TEST "), False),
    "the end of a label is no domain": (*exempting("orage.test"), True),
    "a dot stands for subdomains": (*exempting(".moorage.test"), False),
    "and not for the name itself": (*exempting(f".{HIDDEN_HOST}"), True),
    "so do a star and a dot": (*exempting("*.moorage.test"), False),
    "no other star is a pattern": (*exempting("*moorage.test"), True),
    "a domain and the port": (*exempting("moorage.test:{port}"), False),
    "a domain and another port": (*exempting("moorage.test:1"), True),
    "a port alone": (*exempting(":{port}"), True),
    "a range does not hold a name": (*exempting("0.0.0.0/0"), True),
    "an address": (*exempting(UNSPECIFIED, UNSPECIFIED), False),
    "an address as IPv6 writes it": (*exempting("[::ffff:0:0]:{port}", UNSPECIFIED), False),
    "an address and another port": (*exempting(f"{UNSPECIFIED}:1", UNSPECIFIED), True),
    "a range": (*exempting("0.1.2.3/8", UNSPECIFIED), False),
    "other ranges": (*exempting("10.0.0.0/8,fd00::/8,odd/8", UNSPECIFIED), True),
    "an address has no domain": (*exempting(".0.0", UNSPECIFIED), True),
}


@pytest.mark.parametrize(("variables", "host", "is_proxied"), ENVIRONMENTS.values(), ids=ENVIRONMENTS)
def test_the_environment_chooses_the_way(control_plane, tmp_path, monkeypatch, variables, host, is_proxied):
    with ForwardProxy("http", control_plane.port) as proxy:
        values = {"url": proxy.url(), "wrong": proxy.url("wrong"), "bare": proxy.url().removeprefix("http://")}
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(port=control_plane.port, **values))
        expected = is_proxied or host != HIDDEN_HOST, is_proxied
        assert through(proxy, control_plane, tmp_path, host) == [expected] * 2


def test_proxy_url_holds_for_loopback_and_against_no_proxy(control_plane, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with ForwardProxy("http", control_plane.port) as proxy:
        assert through(proxy, control_plane, tmp_path, "127.0.0.1", **{"proxy-url": proxy.url()}) == [(True, True)] * 2


PLUGIN = """
import json, os, pathlib, sys, time
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
reply = {"kind": "ExecCredential", "apiVersion": info["apiVersion"], "status": {"token": os.environ["TOKEN"]}}
pem = lambda name: pathlib.Path(os.environ[name]).read_text()
exec(sys.argv[1])
print(json.dumps(reply))
"""


@pytest.fixture
def with_plugin(control_plane, tmp_path):
    """Writes a kubeconfig whose plugin runs `code` before it prints `reply`."""
    (script := tmp_path / "plugin").write_text(f"#!{sys.executable} -S\n{PLUGIN}")
    script.chmod(0o700)
    certificate, key = control_plane.authority.issue("holder", ["system:masters"])
    variables = {"TOKEN": control_plane.token, "CERTIFICATE": str(certificate), "KEY": str(key)}

    def configure(code="", cluster=(), user=(), **fields):
        env = [{"name": name, "value": value} for name, value in variables.items()]
        usual = {"apiVersion": V1, "command": "./plugin", "args": [code], "env": env, "interactiveMode": "IfAvailable"}
        user = {"exec": usual | fields, **dict(user)}
        return write(tmp_path / "config", cluster_of(control_plane, **dict(cluster)), user)

    return configure


PAIR = "{'clientCertificateData': pem('CERTIFICATE'), 'clientKeyData': pem('KEY')}"
PLUGINS = {
    "gives a token": ("", {}, True, ""),
    "gives a certificate": (f"reply['status'] = {PAIR}", {}, True, ""),
    "is of v1beta1": ("", {"apiVersion": V1BETA1, "interactiveMode": None}, True, ""),
    "gives what has expired": ("reply['status']['expirationTimestamp'] = '2000-01-01T00:00:00Z'", {}, True, ""),
    "warns": ("print('your session ends soon', file=sys.stderr)", {}, True, "your session ends soon"),
    "gets none of the input": ("assert not sys.stdin.read()", {}, True, ""),
    "fails": ("sys.exit('log in first')", {}, False, "log in first"),
    "fails after giving a token": ("print(json.dumps(reply)); sys.exit(3)", {}, False, "exit code 3"),
    "is killed": ("os.kill(os.getpid(), 9)", {}, False, "plugin"),
    "is not installed": ("", {"command": "absent-plugin", "installHint": "Ask for it."}, False, "Ask for it."),
    "needs a terminal": ("", {"interactiveMode": "Always"}, False, "standard input is not a terminal"),
    "has an unknown mode": ("", {"interactiveMode": "Maybe"}, False, "interactiveMode"),
    "is of v1alpha1": ("", {"apiVersion": f"{V1}alpha1"}, False, "apiVersion"),
    "answers in another version": (f"reply['apiVersion'] = {V1BETA1!r}", {}, False, V1),
    "gives no status": ("del reply['status']", {}, False, "plugin"),
    "gives half a pair": ("reply['status']['clientKeyData'] = pem('KEY')", {}, False, "certificate"),
    "gives a bad expiry": ("reply['status']['expirationTimestamp'] = 'soon'", {}, False, ""),
    "prints the token bare": ("reply = os.environ['TOKEN']", {}, False, ""),
    "gives a token that is refused": ("reply['status']['token'] = 'other'", {}, False, ""),
}


@pytest.mark.parametrize(("code", "fields", "succeeds", "said"), PLUGINS.values(), ids=PLUGINS)
def test_a_plugin_that(control_plane, with_plugin, code, fields, succeeds, said):
    path = with_plugin(code, **fields)
    for program in (kubectl, moorage):
        done = run(program(control_plane, path), stdin="manifests")
        assert (done.returncode == 0, said in done.stderr) == (succeeds, True), done.stderr
        assert "Traceback" not in done.stderr
        assert control_plane.token not in done.stdout + done.stderr


def test_a_token_in_the_kubeconfig_keeps_the_plugin_from_running(control_plane, with_plugin):
    path = with_plugin("sys.exit(1)", user={"token": control_plane.token})
    assert [run(program(control_plane, path)).returncode for program in (kubectl, moorage)] == [0, 0]


@pytest.mark.parametrize("asks", [True, False])
def test_a_plugin_is_told_the_same(control_plane, with_plugin, tmp_path, asks):
    extensions = [
        {"name": "other", "extension": {"not": "yours"}},
        {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a", "more": [1, {"b": True}]}},
    ]
    told, record = [], tmp_path / "told"
    with ForwardProxy("socks5", control_plane.port) as proxy:
        cluster = {"tls-server-name": "localhost", "proxy-url": proxy.url(), "disable-compression": True}
        code = f"pathlib.Path({str(record)!r}).write_text(json.dumps(info))"
        path = with_plugin(code, cluster | {"extensions": extensions}, provideClusterInfo=asks)
        for program in (kubectl, moorage):
            assert run(program(control_plane, path)).returncode == 0
            told.append(json.loads(record.read_text()))
            record.unlink()
    assert told[0] == told[1]
    assert ("cluster" in told[1]["spec"]) == asks


def answer_on_a_terminal(argv, prompt, answer):
    """The exit status, and all that was shown."""
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        os.close(theirs)
        shown = b""
        try:
            while select.select([ours], [], [], 60)[0] and (chunk := os.read(ours, 4096)):
                shown += chunk
                if answer and prompt in shown:
                    os.write(ours, answer)
                    answer = b""
            process.kill()
        except OSError:
            pass  # The terminal has no program left.
        os.close(ours)
    return process.returncode, shown


# It dawdles for long enough that a progress bar would be drawn over its question.
PROMPTING = """
assert info["spec"]["interactive"] == sys.stdin.isatty()
if info["spec"]["interactive"]:
    for part in ("One-time", " code: "):
        print(part, end="", file=sys.stderr, flush=True)
        time.sleep(0.8)
    assert sys.stdin.readline() == "1234\\n"
"""


@pytest.mark.parametrize(("mode", "prompts"), [("Always", True), ("IfAvailable", True), ("Never", False)])
def test_a_plugin_prompts_on_a_terminal(control_plane, with_plugin, mode, prompts):
    path = with_plugin(PROMPTING, interactiveMode=mode)
    for program in (kubectl, moorage):
        status, shown = answer_on_a_terminal(program(control_plane, path), b" code: ", b"1234\n")
        assert (status, shown.count(b"One-time code: 1234\r\n")) == (0, int(prompts)), shown
