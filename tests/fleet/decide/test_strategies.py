"""How each strategy divides, scales and survives a loss."""

import pytest

from tests.support.builders import deployment, node, repelled_by, term
from tests.support.gang_builders import kueue_job, lws, pod_group, racks, task, volcano_job
from tests.support.small_fleets import app, cluster, decide, decisions, fleet_plan, member, members, policy

ROOMY = {"a": 20, "b": 20, "c": 20}
REPLICATE, FEWEST, EQUAL = {"strategy": "Replicate"}, {"fewestClusters": True}, {"weights": dict.fromkeys("abc", 1)}


def hybrid(alpha, **spec):
    return {"strategy": "Hybrid", "alpha": alpha, **spec}


# The replicas, the room, the policy, the present shares, and the new ones.
MET = {
    "Replicate gives each cluster all": (3, ROOMY, REPLICATE, {}, {"a": 3, "b": 3, "c": 3}),
    "no replicas meet any spread": (0, ROOMY, REPLICATE | {"spread": [{"minGroups": 2}]}, {"a": 2}, {}),
    "scaling to zero empties every cluster": (0, ROOMY, EQUAL, {"a": 2, "b": 1}, {}),
    "weights divide": (6, ROOMY, {"weights": {"a": 2, "b": 1}}, {}, {"a": 4, "b": 2}),
    "weights round by Webster": (4, ROOMY, {"weights": {"a": 7, "b": 2, "c": 2}}, {}, {"a": 2, "b": 1, "c": 1}),
    "a tie goes by name": (1, ROOMY, EQUAL, {}, {"a": 1}),
    "weights move what runs": (6, ROOMY, EQUAL, {"a": 6}, {"a": 2, "b": 2, "c": 2}),
    "the excess goes to the others": (9, ROOMY | {"a": 1}, EQUAL, {}, {"a": 1, "b": 4, "c": 4}),
    "free room divides": (6, {"a": 8, "b": 4}, {}, {}, {"a": 4, "b": 2}),
    "free room moves nothing": (6, ROOMY, {}, {"a": 6}, {"a": 6}),
    "growth goes by what is still free": (9, {"a": 8, "b": 4}, {}, {"a": 6}, {"a": 7, "b": 2}),
    "shrinking keeps the proportions": (3, ROOMY, {}, {"a": 4, "b": 2}, {"a": 2, "b": 1}),
    "pending replicas move to where there is room": (5, {"a": 3, "b": 9}, {}, {"a": 5}, {"a": 3, "b": 2}),
    "fewest takes the roomiest": (5, {"a": 6, "b": 9}, FEWEST, {}, {"b": 5}),
    "fewest takes a second only if it must": (9, {"a": 6, "b": 3, "c": 2}, FEWEST, {}, {"a": 6, "b": 3}),
    "fewest grows where it runs": (5, {"a": 6, "b": 9}, FEWEST, {"a": 1}, {"a": 5}),
    "fewest shrinks by leaving clusters": (4, ROOMY, FEWEST, {"a": 2, "b": 4}, {"b": 4}),
    "Hybrid adds floors and divides the rest once": (12, ROOMY, hybrid(0.25), {}, {"a": 6, "b": 6, "c": 6}),
    "alpha 0 is Divide": (6, ROOMY, hybrid(0), {}, {"a": 2, "b": 2, "c": 2}),
    "alpha 1 is Replicate": (2, ROOMY, hybrid(1), {}, {"a": 2, "b": 2, "c": 2}),
    "the floor is exact": (25, {"a": 30, "b": 30}, hybrid(0.28, weights={"a": 1}), {}, {"a": 25, "b": 7}),
    "Hybrid's rest fills few clusters": (4, ROOMY, hybrid(0.25, **FEWEST), {}, {"a": 4, "b": 1, "c": 1}),
}


@pytest.mark.parametrize(("replicas", "rooms", "spec", "present", "shares"), MET.values(), ids=MET)
def test_a_request_that_is_met(replicas, rooms, spec, present, shares):
    decision = decide(replicas, rooms, spec, present)
    assert (decision.clusters, decision.message) == (shares, None)


TIGHT = {"a": 4, "b": 2}
SHORT = {
    "a new request gets nothing": (7, {}, {}, {}, "room for 6 of 7 replicas (a 4, b 2)"),
    "a larger request keeps its shares": (7, {}, {"a": 1}, {"a": 1}, "the present shares are kept"),
    "a smaller request still shrinks": (7, {}, {"a": 4, "b": 9}, {"a": 4, "b": 3}, "room for 6 of 7"),
    "Replicate is judged cluster by cluster": (3, REPLICATE, {"b": 1}, {"a": 3, "b": 1}, "b has room for 2 of 3"),
    "Hybrid needs every floor": (5, hybrid(0.5), {}, {}, "b must have at least 3 replicas, and has room for 2"),
}


@pytest.mark.parametrize(("replicas", "spec", "present", "shares", "why"), SHORT.values(), ids=SHORT)
def test_a_request_that_is_not_met(replicas, spec, present, shares, why):
    decision = decide(replicas, TIGHT, spec, present)
    assert decision.clusters == shares
    assert why in decision.message


def test_the_plan_says_where_room_overrules_the_weights():
    assert decide(9, ROOMY | {"a": 1}, EQUAL).notes == [
        "a has room for 1 of the 3 that its weight asks; the others take the rest"
    ]


def test_replicas_that_find_no_place_are_pending():
    summary = fleet_plan([app(3), policy(**REPLICATE)], members(TIGHT)).summary
    assert (summary.placed, summary.pending) == (3, 3)


def test_room_is_counted_on_nodes_and_not_in_totals():
    fleet = {"crumbs": [node(f"n{n}", "3") for n in range(9)], "whole": [node("n", "8")]}
    web = decisions([deployment("web", 2, "4"), policy()], fleet)["web"]
    assert web.clusters == {"whole": 2}
    assert "9 Insufficient cpu" in web.passed_over["crumbs"]


def test_anti_affinity_limits_room():
    fleet = {"a": [node("n", "64")], "b": [node(f"n{n}", "1") for n in range(3)]}
    objects = [app(4, affinity=repelled_by(term("web"))), policy()]
    assert decisions(objects, fleet)["web"].clusters == {"a": 1, "b": 3}


def test_nodes_that_an_autoscaler_can_add_are_room():
    pool = {"name": "spare", "count": 2, "allocatable": {"cpu": "2"}}
    assert decide(5, {"a": 1}, {}, clusters=[cluster("a", nodePools=[pool])]).clusters == {"a": 5}


def shares_of(objects, fleet):
    return {name: each.clusters for name, each in decisions(objects, fleet).items()}


def test_each_decision_uses_up_room_before_the_next():
    objects = [app(4, "first"), app(3, "second"), app(2, "third"), policy(None, **FEWEST)]
    assert shares_of(objects, members(TIGHT)) == {"first": {"a": 4}, "second": {}, "third": {"b": 2}}


def test_room_that_a_later_workload_gives_up_serves_an_earlier_one():
    objects = [app(3, "new"), app(1, "old"), policy(None)]
    assert shares_of(objects, {"a": member(4, old=4)}) == {"new": {"a": 3}, "old": {"a": 1}}


def test_a_workload_that_cannot_move_keeps_its_room():
    objects = [app(4), policy(clusters={"names": ["b"]}, **REPLICATE), app(4, "next"), policy("next")]
    assert shares_of(objects, members(TIGHT, {"a": 4})) == {"web": {"a": 4}, "next": {}}


SPREAD_OUT = {"a": 2, "b": 2, "c": 2}
LOSSES = {
    "the others take its share": (ROOMY, {}, {"a": 3, "b": 3}, None),
    "whatever fits is placed": ({"a": 3, "b": 2, "c": 9}, {}, {"a": 3, "b": 2}, "5 of 6 replicas are placed"),
    "a least spread gives way": (ROOMY, {"spread": [{"minGroups": 3}]}, {"a": 3, "b": 3}, "6 replicas are placed, but"),
    "a most spread holds": ({"a": 4, "b": 3, "c": 9}, {"spread": [{"maxGroups": 1}]}, {"a": 4}, "4 of 6"),
    "what is forbidden stays so": ({"a": 4, "b": 9, "c": 9}, {"clusters": {"exclude": ["b"]}}, {"a": 4}, "4 of 6"),
    "Hybrid keeps what floors fit": (ROOMY | {"b": 2}, hybrid(0.5), {"a": 6, "b": 2}, "b must have at least 3"),
    "Replicate has nothing to make up": (ROOMY, REPLICATE, {"a": 6, "b": 6}, None),
}


@pytest.mark.parametrize(("rooms", "spec", "shares", "why"), LOSSES.values(), ids=LOSSES)
def test_losing_a_cluster(rooms, spec, shares, why):
    decision = decide(6, rooms, spec, SPREAD_OUT, lose=["c"])
    assert (decision.clusters, decision.passed_over["c"]) == (shares, "is lost")
    assert why in decision.message if why else decision.message is None


def test_losing_a_region_loses_each_of_its_clusters():
    clusters = [cluster("a", region="eu"), cluster("b", region="eu"), cluster("c", region="us")]
    assert decide(6, ROOMY, {}, SPREAD_OUT, clusters, lose=["eu"]).clusters == {"c": 6}


def gpu_nodes(**counts):
    return {name: racks({"z/r": count}) for name, count in counts.items()}


def placing(workload, **spec):
    return [workload, policy(None, workload["kind"], workload["apiVersion"], **spec)]


def job_of_group(size):
    job = kueue_job(size)
    job["spec"]["template"]["metadata"] = {"annotations": {"scheduling.k8s.io/group-name": "g"}}
    return job


GANGS = {
    "a Volcano Job": [volcano_job(task("worker", 4))],
    "a Kueue Job": [kueue_job(4, podset_required_topology="topology.kubernetes.io/rack")],
    "a Job in a PodGroup": [job_of_group(4), pod_group(4)],
    "a LeaderWorkerSet's group": [lws(4)],
}


@pytest.mark.parametrize("objects", GANGS.values(), ids=GANGS)
def test_a_gang_goes_whole_to_one_cluster_whatever_the_weights(objects):
    plan = fleet_plan(placing(objects[0], weights={"a": 9, "b": 1}) + objects[1:], gpu_nodes(a=3, b=4))
    assert [pod.cluster for pod in plan.pods if pod.node] == ["b"] * 4


@pytest.mark.parametrize("lose", [[], ["c"]], ids=["as things are", "after a loss"])
@pytest.mark.parametrize("objects", GANGS.values(), ids=GANGS)
def test_a_gang_that_fits_no_single_cluster_waits_whole(objects, lose):
    fleet = gpu_nodes(a=3, b=3, c=4 if lose else 1)
    plan = fleet_plan(placing(objects[0]) + objects[1:], fleet, lose=lose)
    assert (plan.workloads[0].clusters, plan.summary.placed, plan.summary.pending) == ({}, 0, 4)


def test_the_groups_of_a_leader_worker_set_are_divided():
    assert decisions(placing(lws(2, replicas=3)), gpu_nodes(a=5, b=3))["llm"].clusters == {"a": 2, "b": 1}
