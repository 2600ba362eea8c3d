"""Flags, endpoints and logs. Every test of this folder also checks that the token stays out of the log."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests.support.builders import node
from tests.support.cluster import wait_until
from tests.support.live import ALONE, NAME, create, node_of, pod, wait_bound, wait_rejected
from tests.support.proxy import LIST

pytestmark = pytest.mark.cluster
METRICS_PAGE = Path(__file__).parents[2] / "docs/reference/metrics.md"


def test_it_is_alive_but_not_ready_and_decides_nothing_until_every_kind_is_listed(cluster, proxy, moorage):
    create(cluster, node("n0"), pod("a"))
    held = proxy.hold("GET", f"/csinodes.*{LIST}")
    process = moorage.start(ALONE, proxy=proxy, until="msg=serving")
    wait_until(lambda: held.hits and process.metric("scheduler_cache_size", type="nodes"))
    wait_until(lambda: process.metric("scheduler_pending_pods", queue="active"))
    assert [process.get(path)[0] for path in ("/healthz", "/livez", "/readyz")] == [200, 200, 503]
    assert node_of(cluster, "a") is None
    held.release()
    wait_bound(cluster, "a")
    assert process.get("/readyz") == (200, "ok")


def test_sigterm_ends_it_while_the_server_cannot_be_reached(proxy, moorage):
    proxy.partition()
    process = moorage.start(proxy=proxy, until="could not list or watch")
    process.popen.terminate()
    assert process.exit_status() == 0


def test_metrics_count_what_happened_and_are_all_documented(cluster, moorage):
    create(cluster, node("n0"), pod("a"), pod("b"), pod("huge", "9"))
    process = moorage.start(ALONE)
    wait_rejected(cluster, "huge")
    wait_until(lambda: process.metric("scheduler_schedule_attempts_total", result="scheduled", profile=NAME) == 2)
    assert process.metric("scheduler_schedule_attempts_total", result="unschedulable", profile=NAME) == 1
    assert process.metric("scheduler_pending_pods", queue="unschedulable") == 1
    assert process.metric("scheduler_unschedulable_pods", plugin="NodeResourcesFit") == 1
    assert process.metric("scheduler_queue_incoming_pods_total", queue="active") == 3
    assert process.metric("scheduler_pod_scheduling_sli_duration_seconds_count", attempts="1") == 2
    assert process.metric("scheduler_framework_extension_point_duration_seconds_count", extension_point="Bind") == 2
    served = set(re.findall(r"^# TYPE (scheduler_\w+)", process.get("/metrics")[1], re.MULTILINE))
    assert served == set(re.findall(r"^\| `(scheduler_\w+)`", METRICS_PAGE.read_text(), re.MULTILINE))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the whole of 127.0.0.0/8")
def test_kube_schedulers_flags_work_as_they_are_written(cluster, moorage):
    create(cluster, node("n0"), pod("a", schedulerName="default-scheduler"))
    config = moorage.write_config({"profiles": [{"schedulerName": "default-scheduler"}]})
    flags = [f"--kubeconfig={moorage.kubeconfig()}", f"--config={config}", ALONE, "--bind-address=127.0.0.2", "-v=2"]
    process = moorage.spawn("run", *flags)
    process.wait_for_log("msg=serving address=127.0.0.2:10251")
    process.wait_for_log("msg=bound pod=default/a node=n0")
    assert process.get("/healthz") == (200, "ok")
    assert "lease" not in process.log


def test_the_configuration_names_the_cluster_and_times_the_lease(cluster, moorage):
    create(cluster, node("n0"), pod("a", schedulerName="batch"))
    config = {
        "profiles": [{"schedulerName": "batch"}],
        "clientConnection": {"kubeconfig": str(moorage.kubeconfig()), "qps": 50, "burst": 100},
        "leaderElection": {"leaderElect": True, "resourceName": NAME, "leaseDuration": "42s"},
    }
    flags = ["--config", moorage.write_config(config), "--secure-port=0", "--v=2", "--logging-format=json"]
    process = moorage.spawn("run", *flags)
    process.wait_for_log('"bound"')
    assert moorage.lease()["spec"]["leaseDurationSeconds"] == 42
    records = {record["msg"]: record for record in map(json.loads, process.log.splitlines())}
    assert records["bound"]["pod"] == "default/a"
    assert "serving" not in records


def test_a_port_that_is_taken_is_a_clear_error(moorage):
    address = moorage.start(ALONE).wait_for_log(r"address=(\S+)")[1]
    assert moorage.start("--listen", address, until=f"cannot listen on {address}").exit_status() == 2
