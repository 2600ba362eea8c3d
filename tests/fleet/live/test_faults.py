"""Every test here puts several workloads through one fault, under an observer."""

import time

import pytest

from tests.support.fleet_clusters import LONG_RUNNING
from tests.support.fleet_observer import Observer
from tests.support.live import SHORT_LEASE
from tests.support.live_fleet import (
    CLUSTER,
    EVENLY,
    LWS,
    ON_ONE_WORKER,
    POLICY,
    config_map,
    deployment,
    job,
    leader_worker_set,
    patiently,
    wait_for,
)

pytestmark = ON_ONE_WORKER

GRACE = 3
_WEIGHTS = {"eu": 2, "us": 1, "asia": 1}
POLICIES = {
    "stays": (4, {"weights": _WEIGHTS}),
    "returns": (4, {"weights": _WEIGHTS, "failover": {"moveBack": True}}),
    "everywhere": (1, {"strategy": "Replicate"}),
}
AT_FIRST = {"stays": _WEIGHTS, "returns": _WEIGHTS, "everywhere": EVENLY}
WHILE_US_IS_LOST = AT_FIRST | {name: {"eu": 3, "us": 1, "asia": 1} for name in ("stays", "returns")}
"""Nobody can tell us to stop, so it still runs its old share."""
HEALED = AT_FIRST | {"stays": {"eu": 3, "asia": 1}}


@pytest.fixture
def grace():
    return GRACE


@pytest.fixture
def observer(fleet, app):
    """Deploys the workloads among other people's objects."""
    another_fleets = deployment("neighbour", 0)
    another_fleets["metadata"]["labels"] = {"moorage.dev/fleet": "another"}
    namesake = config_map("settings", owner="member")
    foreign = [(name, app.create_in(name, another_fleets)) for name in fleet.members]
    foreign += [("us", app.create_in("us", namesake))]
    foreign = [(name, _once_observed(fleet[name], each)) for name, each in foreign]
    app.create(config_map("settings", owner="hub"), config_map("shared", owner="hub"))
    # Its Placement lists a ConfigMap that in us is someone else's, and must outlast every removal there.
    app.place(deployment("clashes", 4, config="settings"), weights=_WEIGHTS)
    for name, (replicas, spec) in POLICIES.items():
        app.place(deployment(name, replicas, config="shared"), **spec)
    wait_running(app, AT_FIRST)
    for name in POLICIES:
        app.wait_reason(name, "Settled")
    app.wait_running("clashes", _WEIGHTS)
    floors = {name: sum(shares.values()) for name, shares in AT_FIRST.items()} | {"clashes": 4}
    with Observer(app, floors, foreign) as observer:
        yield observer


def _once_observed(member, obj):
    """A Deployment's controller annotates it, which counts as a generation."""
    if obj["kind"] != "Deployment":
        return obj

    def annotated():
        stored = member.get("Deployment", obj["metadata"]["name"], obj["metadata"]["namespace"])
        return stored["metadata"].get("annotations") and stored

    return patiently(annotated, "the Deployment to be observed")


def wait_running(app, expected):
    for name, shares in expected.items():
        app.wait_running(name, shares)


def generations(app):
    """Any write to a workload in a member changes this."""
    return {
        (name, member): (each["metadata"]["uid"], each["metadata"]["generation"])
        for name in POLICIES
        for member, each in app.copies(name).items()
    }


def outlast_the_grace():
    time.sleep(GRACE + 1)


def test_a_lost_members_share_is_placed_elsewhere_but_its_job_is_not(fleet, app, observer):
    app.place(leader_worker_set("model", 2), minimize={"cost": 1})
    app.place(job("train", 1, LONG_RUNNING), minimize={"cost": 1})
    app.wait_running("model", {"us": 1}, LWS)
    app.wait_reason("train", "Settled", "Job")

    fleet.cut("us")

    fleet.wait_health("us", "Lost")
    wait_running(app, WHILE_US_IS_LOST)
    app.wait_running("model", {"us": 1, "eu": 1}, LWS)
    [remembered] = [each for each in app.wait_reason("stays", "Degraded")["clusters"] if each["name"] == "us"]
    assert (remembered["replicas"], remembered["held"]) == (0, 1)
    patiently(lambda: any("us was lost" in each for each in app.events("FailedOver")), "the event")
    assert "failover.stateful" in app.wait_reason("train", "Degraded", "Job")["message"]
    assert list(app.copies("train", "Job")) == ["us"]


@pytest.mark.slow
def test_a_healed_partition_loses_its_surplus_only_when_the_rest_is_ready(fleet, app, observer):
    with fleet.kubelet_paused("eu"):
        fleet.cut("us", silently=True)
        wait_for(lambda: app.counts("stays"), WHILE_US_IS_LOST["stays"])
        fleet.restore()
        fleet.wait_health("us", "Ready")
        assert "us keeps 1" in app.wait_reason("stays", "Moving")["message"]
        assert app.counts("stays") == WHILE_US_IS_LOST["stays"]

    wait_running(app, HEALED)
    for name in POLICIES:
        app.wait_reason(name, "Settled")
    patiently(lambda: app.events("SurplusRemoved"), "the event")


@pytest.mark.slow
def test_a_flapping_member_causes_one_move_at_most(fleet, app, observer):
    def flap(up, down):
        end = time.monotonic() + GRACE + 1
        while time.monotonic() < end:
            fleet.restore()
            fleet.wait_health("us", up)
            fleet.cut("us")
            fleet.wait_health("us", down)

    before = generations(app)
    flap("Ready", "Unreachable")
    assert generations(app) == before

    wait_running(app, WHILE_US_IS_LOST)
    before = generations(app)
    flap("Returning", "Lost")
    assert generations(app) == before

    fleet.restore()
    wait_running(app, HEALED)


@pytest.mark.slow
def test_nothing_moves_when_all_members_are_cut_off(fleet, app, observer):
    before = generations(app)

    fleet.cut("eu", "us")
    fleet.cut("asia", silently=True)

    for name in fleet.members:
        fleet.wait_health(name, "Unreachable")
    outlast_the_grace()
    assert "the fault may be ours" in app.status("stays")["message"]
    assert "the fault may be ours" in fleet.hub.get(CLUSTER, "asia")["status"]["message"]
    assert fleet.controller.metric("moorage_fleet_blackout") == 1

    fleet.restore()
    for name in POLICIES:
        app.wait_reason(name, "Settled")
    assert generations(app) == before
    assert not app.events("FailedOver")


@pytest.mark.slow
def test_while_the_hub_is_down_the_leader_stands_by_and_deletes_nothing(fleet, app, observer):
    fleet.restart(*SHORT_LEASE)
    fleet.wait_all_ready()
    before = generations(app)

    fleet.hub.plane.stop_api_server()
    try:
        fleet.controller.wait_for_log("lost the lease")
        assert fleet.controller.metric("moorage_fleet_leader") == 0
        assert fleet.controller.get("/healthz") == (200, "ok")
    finally:
        fleet.hub.plane.restart_api_server()

    fleet.wait_all_ready()
    app.patch("everywhere", {"spec": {"replicas": 2}})
    app.wait_running("everywhere", dict.fromkeys(EVENLY, 2))
    changed = {name for (name, _), _ in generations(app).items() ^ before.items()}
    assert changed == {"everywhere"}
    assert fleet.controller.log.count("leading the fleet") == 2


def test_a_move_that_is_killed_halfway_is_finished_new_before_old(fleet, app, observer):
    halfway = {"eu": 2, "us": 4, "asia": 1}
    with fleet.kubelet_paused("us"):
        app.patch("stays", {"spec": {"weights": {"eu": None, "asia": None}}}, POLICY)
        wait_for(lambda: app.counts("stays"), halfway)
        # This one is killed wherever it has got to.
        app.patch("returns", {"spec": {"weights": {"eu": None, "asia": None}}}, POLICY)
        fleet.restart()
        fleet.wait_all_ready()
        for name in ("stays", "returns"):
            wait_for(lambda name=name: app.counts(name), halfway)
            app.wait_reason(name, "Moving")

    wait_running(app, AT_FIRST | {name: {"us": 4} for name in ("stays", "returns")})


@pytest.mark.slow
def test_a_restart_and_a_deletion_while_a_member_is_away(fleet, app, observer):
    fleet.cut("us")
    wait_running(app, WHILE_US_IS_LOST)
    observer.release("everywhere")
    app.delete("everywhere")
    wait_for(lambda: app.counts("everywhere"), {"us": 1})
    before = generations(app)

    fleet.restart()

    fleet.wait_health("us", "Lost")
    fleet.wait_health("eu", "Ready")
    assert "us" in app.wait_reason("everywhere", "Deleting")["message"]
    assert generations(app) == before

    fleet.restore()
    wait_running(app, HEALED | {"everywhere": {}})
    wait_for(lambda: app.status("everywhere"), {})


@pytest.mark.slow
def test_a_member_that_went_away_while_no_controller_ran_is_failed_over(fleet, app, observer):
    fleet.controller.kill()
    fleet.cut("us", silently=True)

    fleet.restart()

    wait_running(app, WHILE_US_IS_LOST)
