"""A member whose API server answers while its nodes die, as the real node lifecycle controller reports it."""

import json
from contextlib import contextmanager

import pytest

from moorage.sandbox.contents import READY
from tests.support.live_fleet import CLUSTER, EVENLY, ON_ONE_WORKER, deployment, patiently, wait_for

pytestmark = [*ON_ONE_WORKER, pytest.mark.slow]


@pytest.fixture
def grace():
    return 3


@contextmanager
def dead_nodes(fleet, name):
    """Simulated nodes send no heartbeats, so they die as soon as something listens for them."""
    member = fleet[name]
    timing = ("--node-monitor-period=500ms", "--node-monitor-grace-period=2s", "--node-startup-grace-period=2s")
    with fleet.kubelet_paused(name):
        manager = member.plane.start_controller_manager(["node-lifecycle-controller"], *timing)
        try:
            yield
        finally:
            manager.kill()
            manager.wait()
            for node in (each["metadata"]["name"] for each in member.list("Node")):
                member.patch("Node", node, {"spec": {"taints": None}})
                revived = json.dumps({"status": {"conditions": [READY]}})
                member.plane.kubectl("patch", "node", node, "--subresource=status", "--type=merge", "-p", revived)


def test_a_member_whose_nodes_all_die_is_failed_over_and_used_again(fleet, app):
    app.place(deployment("web", 6), weights=EVENLY, failover={"moveBack": True})
    app.place(deployment("alone", 2), groups=[{"names": ["us"]}, {"names": ["asia"]}])
    app.wait_running("web", {"eu": 2, "us": 2, "asia": 2})
    app.wait_running("alone", {"us": 2})
    app.wait_reason("web", "Settled")

    with dead_nodes(fleet, "us"):
        fleet.wait_health("us", "NoNodes")
        assert fleet.hub.get(CLUSTER, "us")["status"]["conditions"][0]["status"] == "False"
        wait_for(lambda: app.copies("web")["us"]["status"].get("readyReplicas", 0), 0)
        wait_for(lambda: app.status("web")["shares"], "asia=3 eu=3")
        fleet.restart()
        app.wait_running("web", {"eu": 3, "asia": 3})
        app.wait_running("alone", {"asia": 2})
        assert app.wait_reason("web", "Settled")["basis"]["evictions"][0]["name"] == "us"

    fleet.wait_health("us", "Ready")
    app.wait_running("web", {"eu": 2, "us": 2, "asia": 2})
    assert app.counts("alone") == {"asia": 2}
    patiently(lambda: app.events("Recovered"), "the event")
    assert all("in us, none of its nodes is ready" in each for each in app.events("FailedOver"))
