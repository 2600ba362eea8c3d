"""`moorage run --shadow` against a real API server, with only the rights that `moorage install --shadow` prints."""

import signal
from contextlib import closing
from http.client import HTTPConnection

import pytest

from moorage.install.shadow import shadow_objects
from tests.cli.command import moorage
from tests.support import builders
from tests.support.cluster import wait_until
from tests.support.live import Installation, create, wait_bound
from tests.support.live_gangs import priority_class

pytestmark = pytest.mark.cluster
DECISIONS = "moorage_shadow_decisions_total"


@pytest.fixture
def shadow(cluster):
    with Installation(cluster, shadow_objects, schedulers=["default-scheduler"]) as installation:
        yield installation


def bind(cluster, name, node):
    binding = builders.document("v1", "Binding", name, "default", target={"name": node})
    cluster.call("POST", cluster.path("Pod", name) + "/binding", binding)


def test_it_reports_each_difference_and_sends_nothing_but_reads(cluster, shadow, proxy):
    create(cluster, builders.node("open"), builders.node("closed", taints=[builders.taint("gpu")]))
    create(cluster, priority_class("high", 100), builders.pod("fine", "2"), builders.pod("misplaced", "1"))
    flags = "--shadow", "default-scheduler", "--shadow-patience", "1s"
    process = shadow.start(*flags, proxy=proxy, until="msg=shadowing")

    bind(cluster, "fine", "open")
    bind(cluster, "misplaced", "closed")
    queued = builders.pod("queued", "1", labels={"volcano.sh/revocable-zone": "night"})
    create(cluster, queued, builders.pod("not-followed", "1", schedulerName="other"))
    process.wait_for_log(r'would have refused" subject="pod default/misplaced".* on closed: .*untolerated taint')
    process.wait_for_log(r'would have placed what stayed pending" subject="pod default/queued".*on open')
    cluster.create(builders.pod("urgent", "4", priorityClassName="high"))
    process.wait_for_log(r'would have preempted" subject="pod default/urgent".*evicting default/fine')

    for outcome in ("placed", "refused", "preempted"):
        assert process.metric(DECISIONS, scheduler="default-scheduler", outcome=outcome) == 1
    assert process.metric("moorage_shadow_ignored_fields_total", field="volcano.sh/revocable-zone") == 1
    assert "Moorage would have made 3 otherwise" in process.get("/summary")[1]
    process.popen.send_signal(signal.SIGTERM)
    assert process.exit_status() == 0
    assert "It would have preempted:\n  pod default/urgent: evicting default/fine\n" in process.log
    assert "not-followed" not in process.log
    assert "forbidden" not in process.log
    assert proxy.seen("GET", "pods")
    assert not proxy.seen("POST|PUT|PATCH|DELETE", "")


def test_with_its_installed_flags_it_names_pods_only_where_the_page_is_served(cluster, shadow):
    create(cluster, builders.node("open"), builders.pod("secret-project"))
    [container] = shadow_objects(["default-scheduler"])[-1]["spec"]["template"]["spec"]["containers"]
    flags = [each for each in container["args"] if each not in ("--listen", ":10251")]
    process = shadow.start(*flags, "--shadow-patience", "100ms", until="would have placed")
    address = process.wait_for_log(r"address=(\S+)")[1]

    def summary(host):
        with closing(HTTPConnection(address)) as connection:
            connection.request("GET", "/summary", headers={"Host": host})
            return connection.getresponse().read().decode()

    assert "secret-project" in summary("localhost")
    assert "made 1 otherwise" in summary("elsewhere.example.com")
    assert "secret-project" not in summary("elsewhere.example.com")


BAD_FLAGS = {
    "--shadow-patience needs --shadow": ["--shadow-patience", "1s"],
    "expected more than 0": ["--shadow", "--shadow-patience", "0"],
    "does not take --scheduler-name": ["--shadow", "--scheduler-name", "mine"],
    "does not take --leader-elect": ["--shadow", "--leader-elect"],
}


@pytest.mark.parametrize(("cause", "flags"), BAD_FLAGS.items(), ids=BAD_FLAGS)
def test_flags_that_make_no_sense_are_refused(tmp_path, cause, flags):
    done = moorage("run", "--kubeconfig", str(tmp_path / "none"), *flags)
    assert (done.returncode, cause in done.stderr) == (2, True)


@pytest.mark.slow
def test_it_finds_no_difference_from_kube_scheduler(own_cluster):
    cluster = own_cluster
    create(cluster, *(builders.node(f"n{number}", zone=f"z{number % 3}") for number in range(12)))
    cluster.plane.start_scheduler()
    cluster.create(builders.pod("first"))
    wait_bound(cluster, "first")
    apart = builders.repelled_by(builders.term("db"))
    pods = [
        *(builders.pod(f"db-{each}", "1", labels={"app": "db"}, affinity=apart) for each in range(12)),
        *(
            builders.pod(
                f"web-{each}", "200m", labels={"app": "web"}, topologySpreadConstraints=[builders.spread("web")]
            )
            for each in range(120)
        ),
    ]
    with Installation(cluster, shadow_objects, schedulers=["default-scheduler"]) as installation:
        process = installation.start("--shadow", "--shadow-patience", "15s", until="msg=shadowing")
        create(cluster, *pods, builders.pod("huge", "100"))
        for each in pods:
            wait_bound(cluster, each["metadata"]["name"])
        wait_until(lambda: process.metric(DECISIONS, outcome="same") == len(pods) + 1, "every verdict")
        assert process.metric(DECISIONS) == len(pods) + 1
