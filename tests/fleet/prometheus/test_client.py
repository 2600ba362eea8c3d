"""The flags and the client, against servers of the test's own that answer badly."""

import json
import ssl
import threading
from argparse import ArgumentParser
from urllib.parse import parse_qs

import pytest

from moorage.api.errors import InputError
from moorage.cli import prometheus_flags
from moorage.fleet.live.prometheus import read_once
from moorage.fleet.live.promql import sources_of
from tests.support.prometheus import self_signed, serving

TOKEN = "s3cret-token"


def reply(status=200, **fields):
    body = {"status": "success", "data": {"resultType": "scalar", "result": [0, "7"]}} | fields
    return status, {}, json.dumps(body).encode()


def server(*flags):
    prometheus_flags.add_prometheus(parser := ArgumentParser(), polls=True)
    return prometheus_flags.server(parser.parse_args(map(str, flags)))


def reading(named, query="7"):
    return read_once(named, [query]).read(query, 0)


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    return tmp_path / "token"


def test_a_request_bears_the_tenant_and_the_token_as_it_is_now_over_tls(tmp_path, token_file):
    seen, tls, query = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), '7 # &timeout=1 ../"é'
    tls.load_cert_chain(pem := self_signed(tmp_path))
    with serving(lambda request: seen.append(request) or reply(), tls) as port:
        flags = ("--prometheus", f"https://127.0.0.1:{port}/prefix/", "--prometheus-token-file", token_file)
        assert "certificate is not trusted" in reading(server(*flags)).problem
        named = server(*flags, "--prometheus-ca-file", pem, "--prometheus-tenant", "shop")
        token_file.write_text("renewed")
        assert reading(named, query).series[0].value == 7
    [request] = seen
    assert (request.path, parse_qs(request.body.decode())["query"]) == ("/prefix/api/v1/query", [query])
    assert (request.headers["Authorization"], request.headers["X-Scope-OrgID"]) == ("Bearer renewed", "shop")


ANSWERS = {
    "a refusal": (reply(401, error=f"bad token {TOKEN}"), "HTTP status 401"),
    "an error that quotes the token": (reply(400, error=f"no {TOKEN}\x1b[2J"), "refuses the query: no ... [2J"),
    "a proxy's page": ((502, {}, f"<p>{TOKEN}".encode()), "HTTP status 502"),
    "a redirect": ((307, {"Location": "/elsewhere"}, b""), "HTTP status 307"),
    "another API": ((200, {}, b"[1]"), "not one of Prometheus's API"),
    "bytes": ((200, {}, b'{"status": "\xff"}'), "not one of Prometheus's API"),
    "a warning": (reply(warnings=["a store is down"]), "may be partial: a store is down"),
    "a partial answer": (reply(isPartial=True), "may be partial"),
    "words": (reply(data={"resultType": "scalar", "result": [0, "many"]}), "other than numbers"),
    "a histogram": (reply(data={"resultType": "vector", "result": [{"metric": {}}]}), "other than numbers"),
    "too much": ((200, {}, b" " * 5 * 2**20), "larger than 4 MiB"),
}


@pytest.mark.parametrize(("answer", "complaint"), ANSWERS.values(), ids=list(ANSWERS))
def test_a_bad_answer_is_a_problem_that_holds_no_credential(token_file, answer, complaint):
    paths = []
    with serving(lambda request: paths.append(request.path) or answer) as port:
        found = reading(server("--prometheus", f"http://127.0.0.1:{port}", "--prometheus-token-file", token_file))
    assert complaint in found.problem and TOKEN not in found.problem and not found.series
    assert paths == ["/api/v1/query"]


def test_a_server_that_hangs_is_given_up():
    over = threading.Event()
    with serving(lambda _: over.wait(60) and reply()) as port:
        found = reading(server("--prometheus", f"http://127.0.0.1:{port}", "--prometheus-timeout", "50ms"))
        over.set()
    assert found.problem == "Prometheus did not answer in 0.05 s"


NAMED = ("--prometheus", "https://prometheus.invalid")
SLIPS = {
    "a password": (("--prometheus", f"https://me:{TOKEN}@prometheus.invalid"), "takes no user or password"),
    "a parameter": (("--prometheus", f"https://prometheus.invalid/?key={TOKEN}"), "expected http://HOST"),
    "no scheme": (("--prometheus", "prometheus.invalid:9090"), "expected http://HOST"),
    "no host": (("--prometheus", "http://:9090"), "expected http://HOST"),
    "a bad port": (("--prometheus", "http://prometheus.invalid:x"), "expected http://HOST"),
    "no server": (("--prometheus-tenant", "shop"), "--prometheus-tenant needs --prometheus URL"),
    "two lines": ((*NAMED, "--prometheus-tenant", "a\nb"), "printable ASCII"),
    "no token": ((*NAMED, "--prometheus-token-file", "absent"), "cannot read --prometheus-token-file: No such file"),
    "not a token": ((*NAMED, "--prometheus-token-file", __file__), "must hold one token"),
    "not a certificate": ((*NAMED, "--prometheus-ca-file", __file__), "holds no certificate"),
    "no time": ((*NAMED, "--prometheus-timeout", "0"), "must be above 0"),
    "always stale": ((*NAMED, "--prometheus-interval", "5m"), "less than --prometheus-max-age"),
}


@pytest.mark.parametrize(("flags", "complaint"), SLIPS.values(), ids=list(SLIPS))
def test_a_slip_in_the_flags_is_refused_before_anything_is_asked(flags, complaint):
    with pytest.raises(InputError, match=complaint) as refusal:
        server(*flags)
    assert TOKEN not in str(refusal.value)


def test_there_is_no_default_server():
    assert server() is None


SELECTORS = {
    "sum by (region) (rate(http_total{job=\"a}b\", code=~'5..'}[5m]))": ["http_total{job=\"a}b\", code=~'5..'}"],
    "SUM(job:rate5m) WITHOUT (pod) / on (a, b) group_left (c) other offset 1h30m": ["job:rate5m", "other"],
    'label_replace({__name__="x"}, "region", "$1", "zone", "(.*)-.") > bool 1e3': ['{__name__="x"}'],
    "max_over_time(order[5m:30s] @ end()) or Inf # or not_this\n unless info": ["order", "info"],
    "vector(0x1F) + time()": [],
}


@pytest.mark.parametrize(("query", "selectors"), SELECTORS.items())
def test_the_selectors_of_a_query_are_found(query, selectors):
    assert sources_of(query).selectors == selectors
