import base64
import json
import signal
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from moorage.live.performer import CONCURRENT_BINDS
from moorage.sandbox.certificates import Authority
from tests.support.builders import document, node, running, with_metadata
from tests.support.cluster import wait_until
from tests.support.live import (
    ALONE,
    SHORT_LEASE,
    Installation,
    assert_sound,
    create,
    pod,
    wait_bound,
    wait_event,
    wait_rejected,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
FPGA = "example.com/fpga"
STYLES = pytest.mark.parametrize(
    ("is_cached", "spell"), [(True, str), (False, str.swapcase)], ids=["names", "whole objects and odd case"]
)


class Extender(ThreadingHTTPServer):
    """`verbs` holds a function for each verb, from the request to the reply or to an HTTP status."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.verbs, self.requests, self.ending = {}, [], threading.Event()
        self.signed_in = set()

    def config(self, *verbs, **fields):
        url = f"http://127.0.0.1:{self.server_port}/scheduler/"
        return {"urlPrefix": url, "weight": 5, **{f"{verb}Verb": verb for verb in verbs}, **fields}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        self.server.signed_in.add(self.headers["Authorization"])
        reply = self.server.verbs[self.path.removeprefix("/scheduler/")](request)
        with suppress(ConnectionError):
            self.send_response(reply if isinstance(reply, int) else 200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def extender():
    with serving() as server:
        yield server


@contextmanager
def serving(tls=None):
    with Extender() as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.ending.set()
            server.shutdown()


def offered(request):
    return request["NodeNames"] or [each["metadata"]["name"] for each in request["Nodes"]["items"]]


def name_in(request):
    return request["Pod"]["metadata"]["name"]


@STYLES
def test_filter_prioritize_and_bind(cluster, extender, moorage, is_cached, spell):
    def filter_nodes(request):
        passed = [name for name in offered(request) if name != "barred" and name_in(request) != "unwanted"]
        items = [{spell("metadata"): {spell("name"): name}} for name in passed]
        failed = {name: "No Licence" for name in offered(request) if name not in passed}
        kept = {spell("NodeNames"): passed} if is_cached else {spell("Nodes"): {spell("items"): items}}
        return kept | {spell("FailedNodes"): failed, spell("Error"): ""}

    def bind(request):
        metadata = {"name": request["PodName"], "uid": request["PodUID"], "annotations": {"bound-by": "extender"}}
        path = cluster.path("Pod", request["PodName"], request["PodNamespace"])
        cluster.call("POST", f"{path}/binding", {"metadata": metadata, "target": {"name": request["Node"]}})
        return {}

    def prioritize(request):
        return [{spell("Host"): name, spell("Score"): 10 * (name != "roomy")} for name in offered(request)]

    extender.verbs = {"filter": filter_nodes, "prioritize": prioritize, "bind": bind}
    create(cluster, node("barred", "64"), node("roomy", "32"), node("tight", "2"), node("tiny", "100m"))
    create(cluster, pod("a", hostname="unread-by-moorage"), pod("unwanted"))
    moorage.start(ALONE, config={"extenders": [extender.config(*extender.verbs, nodeCacheCapable=is_cached)]})
    assert wait_bound(cluster, "a") == "tight"
    assert cluster.get("Pod", "a")["metadata"]["annotations"] == {"bound-by": "extender"}
    wait_event(cluster, "a", "Scheduled")
    wait_rejected(cluster, "unwanted", saying="0/4 nodes are available: 1 Insufficient cpu, 3 No Licence.")
    request = next(each for each in extender.requests if name_in(each) == "a")
    assert request["Pod"]["spec"]["hostname"] == "unread-by-moorage"
    assert sorted(offered(request)) == ["barred", "roomy", "tight"]
    assert (request["Nodes"] is None) == is_cached


@STYLES
def test_preempt_strikes_out_a_node(cluster, extender, moorage, is_cached, spell):
    def preempt(request):
        victims = request["NodeNameToMetaVictims" if is_cached else "NodeNameToVictims"]["costly"]["Pods"]
        uids = [{spell("UID"): each["UID"] if is_cached else each["metadata"]["uid"]} for each in victims]
        return {spell("NodeNameToMetaVictims"): {"costly": {spell("Pods"): uids}}}

    extender.verbs = {"preempt": preempt}
    create(cluster, document("scheduling.k8s.io/v1", "PriorityClass", "high", value=100))
    create(cluster, node("cheap", "2"), node("costly", "2"), running("spared", "cheap", "2"))
    create(cluster, running("one", "costly", "1"), running("two", "costly", "1"))
    create(cluster, pod("urgent", "2", priorityClassName="high"))
    moorage.start(ALONE, config={"extenders": [extender.config("preempt", nodeCacheCapable=is_cached)]})
    for victim in ("one", "two"):
        wait_event(cluster, victim, "Preempted")
        cluster.delete("Pod", victim)
    assert wait_bound(cluster, "urgent") == "costly"
    assert "deletionTimestamp" not in cluster.get("Pod", "spared")["metadata"]


def test_a_slow_or_failing_extender_fails_that_pods_attempt_and_nothing_else(cluster, extender, moorage):
    faults = {
        "slow": (extender.ending.wait, "no reply within 3 s"),
        "status": (lambda: 500, "HTTP status 500"),
        "error": (lambda: {"Error": "out of licences"}, "out of licences"),
        "garbled": (lambda: ["n0"], "Expected `object`"),
        "stranger": (lambda: {"NodeNames": ["n9"]}, "passed node n9, which it was not offered"),
    }
    broken = set(faults)
    extender.verbs = {
        "filter": lambda request: (
            faults[name_in(request)][0]() if name_in(request) in broken else {"NodeNames": offered(request)}
        ),
        "prioritize": lambda request: 500,
    }
    create(cluster, node("n0"), node("n1"), *(pod(name) for name in faults), pod("well"))
    config = extender.config("filter", "prioritize", nodeCacheCapable=True, httpTimeout="3s")
    moorage.start(ALONE, config={"extenders": [config], "podMaxBackoffSeconds": 1})
    wait_bound(cluster, "well")
    for name, (_, message) in faults.items():
        wait_rejected(cluster, name, "SchedulerError", message)
    broken.clear()
    assert_sound(cluster)


@pytest.mark.parametrize("verb", ["filterVerb", "bindVerb"])
def test_pods_that_hang_in_one_extender_do_not_hold_up_the_rest(cluster, extender, moorage, verb):
    extender.verbs = {"hang": lambda _: extender.ending.wait(), "filter": lambda request: {"NodeNames": ["n0"]}}
    hanging = extender.config(**{verb: "hang"}, httpTimeout="10m", managedResources=[{"name": FPGA}])
    create(cluster, node("n0", "100", resources={FPGA: "100"}))
    create(cluster, *(pod(f"stuck{index}", resources={FPGA: "1"}) for index in range(CONCURRENT_BINDS + 6)))
    moorage.start(ALONE, config={"extenders": [hanging, extender.config("filter", nodeCacheCapable=True)]})
    wait_until(lambda: extender.requests)
    create(cluster, pod("well"))
    assert wait_bound(cluster, "well") == "n0"


def test_a_leader_that_has_lost_its_lease_asks_no_extender_to_bind(cluster, extender, moorage):
    extender.verbs = {"bind": lambda _: extender.ending.wait() and 500}
    create(cluster, node("n0", "20"), *(pod(f"p{index}") for index in range(20)))
    leader = moorage.start(*SHORT_LEASE, config={"extenders": [extender.config("bind", httpTimeout="2s")]})
    wait_until(lambda: len(extender.requests) >= 16)
    leader.popen.send_signal(signal.SIGSTOP)
    moorage.start(*SHORT_LEASE)
    asked = len(extender.requests)
    leader.popen.send_signal(signal.SIGCONT)
    assert leader.exit_status() == 1
    assert len(extender.requests) == asked
    assert_sound(cluster)


def test_an_ignorable_extender_is_done_without(cluster, extender, moorage):
    extender.verbs = {"filter": lambda _: 500, "bind": lambda _: {"Error": "not today"}}
    create(cluster, node("n0"), pod("a"))
    moorage.start(ALONE, config={"extenders": [extender.config("filter", "bind", ignorable=True)]})
    assert wait_bound(cluster, "a") == "n0"
    assert len(extender.requests) == 2


def test_tls_settings_may_mix_data_and_files_and_the_data_wins(cluster, moorage, tmp_path):
    authority = Authority(tmp_path)
    tls, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), authority.issue("scheduler")
    tls.load_cert_chain(*authority.issue("extender"))
    tls.load_verify_locations(authority.certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    settings = {
        "caData": base64.b64encode(authority.certificate.read_bytes()).decode(),
        "caFile": str(tmp_path / "absent"),
        "certData": base64.b64encode(client.certificate.read_bytes()).decode(),
        "keyFile": str(client.key),
    }
    with serving(tls) as extender:
        extender.verbs = {"filter": lambda _: {"NodeNames": ["n1"]}}
        url = f"https://127.0.0.1:{extender.server_port}/scheduler"
        create(cluster, node("n0"), node("n1"), pod("a"))
        moorage.start(ALONE, config={"extenders": [extender.config("filter", urlPrefix=url, tlsConfig=settings)]})
        assert wait_bound(cluster, "a") == "n1"
        assert extender.requests


def test_only_pods_that_use_a_managed_resource_are_sent(cluster, extender, moorage):
    extender.verbs = {"bind": lambda _: {"Error": "no device is free"}}
    create(cluster, node("n0"), pod("plain"), pod("special", resources={FPGA: "1"}))
    config = extender.config("bind", managedResources=[{"name": FPGA, "ignoredByScheduler": True}])
    moorage.start(ALONE, config={"extenders": [config]})
    wait_bound(cluster, "plain")
    wait_rejected(cluster, "special", "SchedulerError", "no device is free")
    assert {each["PodName"] for each in extender.requests} == {"special"}


def test_an_extender_of_a_legacy_policy_that_is_fetched_from_the_cluster(cluster, extender):
    extender.verbs = {"filter": lambda _: {"nodenames": ["tight"]}}
    policy = {"kind": "Policy", "apiVersion": "v1", "extenders": [extender.config("filter", nodeCacheCapable=True)]}
    config_map = document("v1", "ConfigMap", "policy", data={"policy.cfg": json.dumps(policy)})
    create(cluster, with_metadata(config_map, namespace="kube-system"), node("roomy", "64"), node("tight"), pod("a"))
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1alpha1",
        "schedulerName": "moorage",
        "algorithmSource": {"policy": {"configMap": {"namespace": "kube-system", "name": "policy"}}},
    }
    with Installation(cluster, policy_config_map="policy") as moorage:
        config["clientConnection"] = {"kubeconfig": str(moorage.kubeconfig(None))}
        moorage.spawn("run", ALONE, "--listen", "127.0.0.1:0", "--config", moorage.write_config(config))
        assert wait_bound(cluster, "a") == "tight"
