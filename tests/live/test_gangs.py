"""Gangs under the real `moorage run`. No kubelet runs, so a deleted pod stays until the test finishes it."""

import pytest

from moorage.api.gangs.lws import EXCLUSIVE
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.lws_crd import add_network_topology
from moorage.sandbox.simulation import simulate
from tests.support.builders import HOSTNAME, document, node
from tests.support.cluster import Cluster, wait_until
from tests.support.crds import VOLCANO_POD_GROUPS, install_crds
from tests.support.live import (
    ALONE,
    Installation,
    create,
    node_of,
    pod,
    wait_bound,
    wait_event,
    wait_rejected,
)
from tests.support.live_gangs import (
    IN_A_RACK,
    LWS,
    POD_GROUP,
    RACK,
    WHOLE_NODE,
    as_administrator,
    configured,
    filling,
    gang,
    leader_worker_set,
    member,
    nominations,
    priority_class,
    racks,
    ranks,
    replica,
    terminating,
    wait_all_rejected,
    wait_created,
    wait_landed,
)

pytestmark = pytest.mark.cluster
BIND = "/binding$"
# It goes first in the queue but evicts nothing, so it can only take room that is free.
URGENT = priority_class("urgent", 1000, preemptionPolicy="Never")
HIGH = priority_class("high", 100)


@pytest.fixture(scope="module")
def control_plane():
    """One of this file's own, because CRDs would stay in the shared one."""
    with ControlPlane() as plane:
        install_crds(Cluster(plane))
        as_administrator(plane, add_network_topology)
        yield plane


def lone(count, prefix="lone", **spec):
    return [pod(name, WHOLE_NODE, **spec) for name in ranks(prefix, count)]


def test_a_hard_gang_waits_whole_and_lands_when_room_appears(cluster, moorage):
    create(cluster, *racks(a=3, b=3), *filling("a0", "b0"))
    process = moorage.start(ALONE)
    create(cluster, *gang("g", 3))
    wait_all_rejected(
        cluster, ranks("g", 3), "needs 3 nodes with 4 cpu free in one rack; the best, east/a, has 2; it fits"
    )
    assert not nominations(cluster)
    assert process.metric("moorage_gangs_waiting") == 1

    cluster.delete("Pod", "on-b0")

    assert wait_landed(cluster, ranks("g", 3)) == {"b"}
    assert process.metric("moorage_gangs_waiting") == 0
    assert process.metric("moorage_gangs_placed_total", tier="1") == 1
    assert process.metric("moorage_gang_placement_duration_seconds_count") == 1
    assert "moorage_gang_searches_out_of_budget_total 0" in process.get("/metrics")[1]


def test_a_soft_gang_widens_only_as_far_as_it_must(cluster, moorage):
    create(cluster, *racks("east", a=2, b=2), *racks("west", c=3), *gang("g", 4, IN_A_RACK | {"mode": "soft"}))
    process = moorage.start(ALONE)
    assert wait_landed(cluster, ranks("g", 4)) == {"a", "b"}
    assert process.metric("moorage_gangs_placed_total", tier="2") == 1


def test_two_gangs_never_both_hold_part_of_the_room_for_one(cluster, proxy, moorage):
    create(cluster, *racks(a=4))
    moorage.start(ALONE, proxy=proxy)
    for pair in zip(gang("x", 3), gang("y", 3), strict=True):
        create(cluster, *pair)
    winner = wait_until(lambda: next((name for name in "xy" if node_of(cluster, f"{name}-0")), None))
    loser = "y" if winner == "x" else "x"
    wait_landed(cluster, ranks(winner, 3))
    wait_all_rejected(cluster, ranks(loser, 3), "has 1")
    cluster.delete("Pod", f"{winner}-0")
    wait_all_rejected(cluster, ranks(loser, 3), "has 2")
    assert len(proxy.seen("POST", BIND)) == 3

    cluster.delete("Pod", f"{winner}-1")

    wait_landed(cluster, ranks(loser, 3))


LEADER_FIRST = {"LeaderReady": {"startupPolicy": "LeaderReady"}, "exclusive": {"annotations": {EXCLUSIVE: RACK}}}


@pytest.mark.parametrize("how", LEADER_FIRST.values(), ids=list(LEADER_FIRST))
def test_room_is_held_for_workers_that_do_not_exist_yet_also_across_a_restart(cluster, moorage, how):
    create(cluster, *racks(a=2, b=3), leader_worker_set("s", 3, networkTopology=IN_A_RACK, **how))
    with simulate(cluster.plane):
        wait_created(cluster, ["s-0"])
    first = moorage.start(ALONE)
    assert wait_landed(cluster, ["s-0"]) == {"b"}
    create(cluster, *lone(3))
    assert wait_landed(cluster, ranks("lone", 2)) == {"a"}
    wait_rejected(cluster, "lone-2")

    first.kill()
    create(cluster, pod("later", WHOLE_NODE))
    second = moorage.start(ALONE)
    wait_rejected(cluster, "later")

    with simulate(cluster.plane):
        assert wait_landed(cluster, replica("s", 3)) == {"b"}
    assert second.metric("moorage_gangs_placed_total", tier="1") == 1


@pytest.mark.parametrize("how", [{}, *LEADER_FIRST.values()], ids=["LeaderCreated", *LEADER_FIRST])
def test_each_replica_lands_whole_and_one_too_many_waits_until_a_rack_is_added(cluster, moorage, how):
    create(cluster, *racks(a=3, b=3, c=2))
    moorage.start(ALONE)
    with simulate(cluster.plane):
        create(cluster, leader_worker_set("s", 3, replicas=2, networkTopology=IN_A_RACK, **how))
        assert sorted("".join(wait_landed(cluster, replica("s", 3, group))) for group in range(2)) == ["a", "b"]
        cluster.patch(LWS, "s", {"spec": {"replicas": 3}})
        wait_all_rejected(cluster, ["s-2"], "in one rack; the best")
        create(cluster, *racks(d=3))
        assert wait_landed(cluster, replica("s", 3, 2)) == {"d"}


@pytest.mark.slow
def test_after_its_time_out_a_leader_binds_alone_so_that_its_workers_appear(cluster, moorage):
    create(cluster, *racks(a=1, b=2))
    moorage.start(ALONE, config=configured(leaderAloneAfter="1s"))
    with simulate(cluster.plane):
        create(cluster, leader_worker_set("s", 3, networkTopology=IN_A_RACK, startupPolicy="LeaderReady"))
        wait_event(cluster, "s-0", "FailedScheduling")
        assert wait_landed(cluster, ["s-0"]) == {"b"}
        wait_all_rejected(cluster, replica("s", 3)[1:])
        create(cluster, racks(b=3)[-1])
        assert wait_landed(cluster, replica("s", 3)) == {"b"}


def test_a_gang_evicts_as_little_as_it_can_and_the_freed_room_is_held_for_it(cluster, moorage):
    create(cluster, HIGH, *racks(a=3, b=3), *filling("a0", "a1", "a2", "b0", "b1"))
    moorage.start(ALONE)
    create(cluster, *gang("g", 3, priorityClassName="high"))
    wait_until(lambda: sorted(nominations(cluster).values()) == ["b0", "b1", "b2"], "nominations")
    wait_until(lambda: terminating(cluster) == {"on-b0", "on-b1"}, "evictions")
    cluster.delete("Pod", "on-b0")
    create(cluster, *lone(1))
    wait_all_rejected(cluster, ["lone-0", *ranks("g", 3)])

    cluster.delete("Pod", "on-b1")

    assert wait_landed(cluster, ranks("g", 3)) == {"b"}
    assert not terminating(cluster)


def test_nothing_is_evicted_for_a_gang_that_would_still_not_fit(cluster, moorage):
    create(cluster, HIGH, *racks(a=3), *filling("a0", "a1"), *filling("a2", priorityClassName="high"))
    create(cluster, *gang("g", 3, priorityClassName="high"))
    process = moorage.start(ALONE)
    wait_all_rejected(cluster, ranks("g", 3))
    assert process.metric("scheduler_preemption_attempts_total")
    assert not process.metric("scheduler_preemption_victims_count")
    assert not nominations(cluster)


def test_spare_members_are_evicted_first_and_then_the_gang_goes_whole(cluster, moorage):
    create(cluster, HIGH, *racks(a=3), *gang("g", 2), member("g", 2))
    moorage.start(ALONE)
    wait_landed(cluster, ranks("g", 3))
    create(cluster, pod("first", WHOLE_NODE, priorityClassName="high"))
    [spare] = wait_until(lambda: terminating(cluster))
    cluster.delete("Pod", spare)
    wait_bound(cluster, "first")
    assert not terminating(cluster)

    create(cluster, pod("second", WHOLE_NODE, priorityClassName="high"))

    wait_until(lambda: terminating(cluster) == set(ranks("g", 3)) - {spare}, "the rest to be evicted")


def crash_in_mid_gang(cluster, proxy, moorage):
    """Leaves g-0 and g-1 of a gang of four bound in rack b, which the gang would fill."""
    create(cluster, *racks(a=3, b=4), *gang("g", 4))
    never_sent = proxy.hold("POST", f"/g-[23]{BIND}", count=None)
    process = moorage.start(ALONE, proxy=proxy)
    assert wait_landed(cluster, ranks("g", 2)) == {"b"}
    wait_until(lambda: never_sent.hits == 2)
    process.kill()


def test_after_kill_9_between_two_binds_the_gang_is_finished_before_any_other_pod(cluster, proxy, moorage):
    crash_in_mid_gang(cluster, proxy, moorage)
    create(cluster, URGENT, *lone(3), *lone(5, "urgent", priorityClassName="urgent"))
    moorage.start(ALONE, "--seed=1")
    assert wait_landed(cluster, ranks("g", 4)) == {"b"}
    assert wait_landed(cluster, ranks("urgent", 3)) == {"a"}


@pytest.mark.parametrize("rival", [None, "urgent"])
def test_a_member_whose_bind_fails_keeps_its_room(cluster, proxy, moorage, rival):
    create(cluster, URGENT, *racks(a=3), *gang("g", 3))
    refusals = proxy.answer("POST", f"/g-1{BIND}", 500, count=None)
    moorage.start(ALONE, proxy=proxy)
    wait_rejected(cluster, "g-1", "SchedulerError", "binding rejected")
    create(cluster, *lone(1, priorityClassName=rival))
    wait_rejected(cluster, "lone-0")

    refusals.release()

    wait_landed(cluster, ranks("g", 3))


def test_a_gang_whose_binds_keep_failing_is_deleted_after_the_time_out(cluster, proxy, moorage):
    create(cluster, *racks(a=3), *gang("g", 3))
    proxy.answer("POST", f"/g-2{BIND}", 403, count=None)
    moorage.start(ALONE, proxy=proxy, config=configured(incompleteTimeout="500ms"))
    wait_until(lambda: terminating(cluster) == {"g-0", "g-1"}, "the bound pods to be deleted")


@pytest.mark.slow
def test_a_gang_that_was_never_whole_and_cannot_be_finished_is_reported_and_then_deleted(cluster, proxy, moorage):
    crash_in_mid_gang(cluster, proxy, moorage)
    cluster.delete("Node", min({"b0", "b1", "b2"} - {node_of(cluster, name) for name in ranks("g", 2)}))
    patient = moorage.start(ALONE)
    wait_all_rejected(cluster, ["g-2", "g-3"], "it was never whole, so its bound pods are deleted after 300 s")
    assert not terminating(cluster)
    patient.kill()

    moorage.start(ALONE, config=configured(incompleteTimeout="1s"))

    wait_until(lambda: terminating(cluster) == {"g-0", "g-1"}, "the bound pods to be deleted")
    assert "never whole" in wait_event(cluster, "g-0", "GangIncomplete")["message"]


@pytest.mark.slow
def test_a_gang_that_was_whole_is_never_deleted_not_even_after_a_restart(cluster, moorage):
    impatient = configured(incompleteTimeout="0s")
    create(cluster, *racks(a=3, b=2), *gang("g", 3))
    first = moorage.start(ALONE, config=impatient)
    wait_landed(cluster, ranks("g", 3))
    cluster.delete("Node", node_of(cluster, "g-1"))
    cluster.delete("Pod", "g-1")
    create(cluster, member("g", 1))
    assert "never whole" not in wait_rejected(cluster, "g-1", saying="where its other pods are")
    first.kill()
    cluster.patch("Pod", "g-1", {"status": {"conditions": None}}, subresource="status")

    second = moorage.start(ALONE, config=impatient)

    assert "never whole" not in wait_rejected(cluster, "g-1", saying="where its other pods are")
    assert "deleting" not in first.log + second.log
    assert not terminating(cluster)


@pytest.mark.parametrize("restarts", [False, True], ids=["running on", "after a restart"])
def test_members_that_have_succeeded_count_towards_the_minimum(cluster, moorage, restarts):
    create(cluster, *racks(a=3), *gang("g", 3))
    first = moorage.start(ALONE)
    wait_landed(cluster, ranks("g", 3))
    if restarts:
        first.kill()
    cluster.patch("Pod", "g-0", {"status": {"phase": "Succeeded"}}, subresource="status")
    cluster.patch("Pod", "g-1", {"status": {"phase": "Failed"}}, subresource="status")
    create(cluster, member("g", 3))
    if restarts:
        moorage.start(ALONE)
    wait_landed(cluster, ["g-2", "g-3"])


def test_a_replacement_waits_for_room_in_its_gangs_domain(cluster, moorage):
    create(cluster, *racks(a=2, b=3))
    moorage.start(ALONE)
    with simulate(cluster.plane):
        create(cluster, leader_worker_set("s", 3, networkTopology=IN_A_RACK, templates={"restartPolicy": "None"}))
        wait_landed(cluster, replica("s", 3))
        cluster.delete("Node", node_of(cluster, "s-0-1"))
        cluster.delete("Pod", "s-0-1")
        wait_all_rejected(cluster, ["s-0-1"], "in east/b, where its other pods are")
        create(cluster, racks(b=4)[-1])
        assert wait_landed(cluster, replica("s", 3)) == {"b"}


def test_a_large_gang_is_not_starved_by_small_pods(cluster, moorage):
    create(cluster, *racks(a=3), *filling("a0", "a1", "a2"), *gang("g", 3))
    moorage.start(ALONE, config=configured(reserveAfter="500ms"))
    wait_all_rejected(cluster, ranks("g", 3), "room is held for it as it frees up")
    for index in range(2):
        cluster.delete("Pod", f"on-a{index}")
        create(cluster, pod(f"small-{index}"))
        wait_rejected(cluster, f"small-{index}")
    assert not nominations(cluster)
    assert not terminating(cluster)

    cluster.delete("Pod", "on-a2")

    wait_landed(cluster, ranks("g", 3))


def test_no_room_is_held_for_a_gang_that_could_never_fit(cluster, moorage):
    create(cluster, *racks(a=2), *gang("g", 3))
    moorage.start(ALONE, config=configured(reserveAfter="0s"))
    wait_all_rejected(cluster, ranks("g", 3))
    create(cluster, *lone(2))
    wait_landed(cluster, ranks("lone", 2))


def test_an_edit_to_a_waiting_gangs_topology_lands_it_and_one_to_a_running_gangs_moves_nothing(cluster, moorage):
    create(cluster, *racks(a=2, b=2), *gang("g", 3))
    moorage.start(ALONE)
    wait_all_rejected(cluster, ranks("g", 3), "it fits at tier 2")
    cluster.patch(POD_GROUP, "g", {"spec": {"networkTopology": {"highestTierAllowed": 2}}})
    assert wait_landed(cluster, ranks("g", 3)) == {"a", "b"}

    cluster.patch(POD_GROUP, "g", {"spec": {"networkTopology": IN_A_RACK}})

    create(cluster, *lone(1))
    wait_bound(cluster, "lone-0")
    assert not terminating(cluster)


def hyper_node(name, *nodes):
    members = [{"type": "Node", "selector": {"exactMatch": {"name": each}}} for each in nodes]
    return document("topology.volcano.sh/v1alpha1", "HyperNode", name, spec={"tier": 1, "members": members})


def test_hyper_nodes_come_before_labels_and_an_edit_to_one_wakes_a_gang(cluster, moorage):
    create(cluster, *racks(a=3, b=2), hyper_node("left", "a0", "a1"), hyper_node("right", "a2", "b0"), *gang("g", 3))
    moorage.start(ALONE)
    wait_all_rejected(cluster, ranks("g", 3), "the best, left, has 2")

    grown = hyper_node("right", "a2", "b0", "b1")
    cluster.patch(f"{grown['apiVersion']}/HyperNode", "right", {"spec": grown["spec"]})

    assert {wait_bound(cluster, name) for name in ranks("g", 3)} == {"a2", "b0", "b1"}


def test_configured_levels_replace_the_default_labels(cluster, moorage):
    blocks = {"a0": "x", "b0": "x", "a1": "y"}
    create(cluster, *(node(name, labels={RACK: name[0], "block": block}) for name, block in blocks.items()))
    create(cluster, *gang("g", 2))
    moorage.start(ALONE, config=configured(topologyLevels=["block", HOSTNAME]))
    assert {wait_bound(cluster, name) for name in ranks("g", 2)} == {"a0", "b0"}


@pytest.mark.slow
def test_a_crd_that_appears_later_is_picked_up(own_cluster):
    cluster = own_cluster
    group, *members = gang("g", 2)
    create(cluster, *racks(a=1, b=2), *members)
    with Installation(cluster) as moorage:
        moorage.start(ALONE)
        wait_all_rejected(cluster, ranks("g", 2), "waits for its PodGroup g")
        install_crds(cluster, VOLCANO_POD_GROUPS)
        create(cluster, group)
        assert wait_landed(cluster, ranks("g", 2)) == {"b"}
