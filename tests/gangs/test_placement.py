"""The rules of placement, for every source of gangs and of topology."""

import pytest

from tests.support.builders import GPU, HOSTNAME, ZONE, node
from tests.support.gang_builders import (
    KUEUE,
    LWS,
    RACK,
    bound,
    coscheduling_group,
    hard,
    hypernode,
    kueue_job,
    kueue_topology,
    lws,
    marked_pod,
    members,
    nodes_in,
    plan_of,
    pod_group,
    racks,
    racks_in,
    task,
    template,
    volcano_job,
)
from tests.support.questions import configuration_file, with_arguments

SEEDS = range(4)
VOLCANO_TIER = "volcano.sh/network-topology-highest-tier"
PLAIN_GROUP = {"annotations": {f"{KUEUE}pod-group-total-count": "3"}, "labels": {f"{KUEUE}pod-group-name": "g"}}
THREE_PODS = {
    "LeaderWorkerSet": [lws(3)],
    "Volcano PodGroup": [pod_group(3), *members(3)],
    "Volcano Job": [volcano_job(task("ps", 1), task("worker", 2))],
    "coscheduling": [
        coscheduling_group(3),
        *(marked_pod(f"p{n}", labels={"scheduling.x-k8s.io/pod-group": "g"}) for n in range(3)),
    ],
    "Kueue Job": [kueue_job(3, podset_preferred_topology=RACK)],
    "Kueue pod group": [marked_pod(f"p{n}", **PLAIN_GROUP) for n in range(3)],
}


@pytest.mark.parametrize("gang", THREE_PODS.values(), ids=THREE_PODS)
@pytest.mark.parametrize(("nodes", "placed"), [(2, 0), (3, 3)])
def test_all_or_nothing(gang, nodes, placed):
    plan = plan_of(*racks({"a/r1": nodes}), *gang)
    assert (plan.summary.placed, [each.placed for each in plan.gangs], plan.warnings) == (placed, [bool(placed)], [])


TIERS = {
    "one node if it holds them": (lws(4, gpus=2, networkTopology=hard(2)), 0),
    "a rack before a zone": (lws(2, networkTopology=hard(2)), 1),
    "a zone when no rack does": (lws(3, networkTopology=hard(2)), 2),
    "hard stops at its tier": (lws(3, networkTopology=hard(1)), None),
    "hard and tier 1 are an LWS's defaults": (lws(3, networkTopology={}), None),
    "soft goes on to the whole cluster": (lws(5, networkTopology={"mode": "soft", "highestTierAllowed": 1}), 4),
    "annotations stand in for the field": (lws(3, annotations={VOLCANO_TIER: "1"}), None),
    "the field beats annotations": (lws(3, annotations={VOLCANO_TIER: "1"}, networkTopology=hard(2)), 2),
    "Volcano has no default tier": (volcano_job(task("w", 5), networkTopology={"mode": "hard"}), 4),
    "Kueue's required level is a limit": (kueue_job(3, podset_required_topology=RACK), None),
    "Kueue's preferred level is not": (kueue_job(3, podset_preferred_topology=RACK), 2),
}


@pytest.mark.parametrize(("workload", "tier"), TIERS.values(), ids=TIERS)
def test_a_gang_takes_the_lowest_tier_allowed(workload, tier):
    [gang] = plan_of(*racks({"a/r1": 2, "a/r2": 2, "b/r1": 2}), workload).gangs
    assert (gang.placed, gang.tier) == (tier is not None, tier)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_tightest_domain_wins(seed):
    plan = plan_of(*racks({"a/r1": 5, "a/r2": 3, "a/r3": 2, "a/r4": 4}), lws(3, networkTopology=hard(1)), seed=seed)
    assert plan.gangs[0].domain == "a/r2"


@pytest.mark.parametrize(("nodes", "used"), [(3, 3), (1, 1)])
def test_replicas_share_a_node_only_when_the_tier_offers_no_other(nodes, used):
    plan = plan_of(*racks({"a/r1": nodes}), lws(2, replicas=3, gpus=1, networkTopology=hard(1)))
    assert ([each.tier for each in plan.gangs], len(set(nodes_in(plan).values()))) == ([0, 0, 0], used)


@pytest.mark.parametrize("seed", SEEDS)
def test_neighbouring_ranks_sit_together(seed):
    plan = plan_of(*racks({"a/r1": 3, "a/r2": 3}), pod_group(12, networkTopology=hard(2)), *members(12, 4), seed=seed)
    on_node, in_rack = ([where[f"g-{n}"] for n in range(12)] for where in (nodes_in(plan), racks_in(plan)))
    assert None not in on_node
    assert on_node[::2] == on_node[1::2]
    assert len(set(in_rack[:6])) == len(set(in_rack[6:])) == 1


def test_mixed_shapes_are_placed_exactly():
    nodes = [node("big", resources={GPU: 8}), node("small", resources={GPU: 4})]
    plan = plan_of(*nodes, volcano_job(task("a", 1, gpus=4), task("b", 1, gpus=8)))
    assert nodes_in(plan) == {"train-a-0": "small", "train-b-0": "big"}


@pytest.mark.parametrize(("count", "placed"), [(4, 4), (6, 4)])
def test_spare_pods_follow_as_room_allows(count, placed):
    plan = plan_of(*racks({"a/r1": 2, "a/r2": 4}), pod_group(2, networkTopology=hard(1)), *members(count))
    [gang] = plan.gangs
    assert (gang.placed, gang.domain, gang.pods_placed, gang.pods_pending) == (
        True,
        "a/r2",
        placed,
        count - placed,
    )


@pytest.mark.parametrize(("size_of_own_rack", "rack"), [(4, "a-r2"), (1, None)])
def test_a_replacement_rejoins_its_domain_or_waits(size_of_own_rack, rack):
    first, second = members(2)
    nodes = racks({"a/r1": 1, "a/r2": size_of_own_rack, "a/r3": 2})
    assert racks_in(plan_of(*nodes, pod_group(2, networkTopology=hard(1)), bound(first, "a-r2-0"), second)) == {
        "g-1": rack
    }


@pytest.mark.parametrize(("phase", "placed"), [("Succeeded", 1), ("Failed", 0)])
def test_members_that_succeeded_count_towards_the_minimum(phase, placed):
    first, second = members(2)
    assert plan_of(*racks({"a/r1": 2}), pod_group(2), bound(first, "a-r1-0", phase), second).summary.placed == placed


@pytest.mark.parametrize(("ps_gpus", "placed"), [(8, 3), (16, 0)])
def test_each_task_has_its_own_minimum(ps_gpus, placed):
    plan = plan_of(*racks({"a/r1": 3}), volcano_job(task("w", 4, minAvailable=2), task("ps", 1, ps_gpus)))
    assert (plan.summary.placed, bool(nodes_in(plan)["train-ps-0"])) == (placed, bool(placed))


PARTITIONS = {"totalPartitions": 2, "partitionSize": 2, "networkTopology": hard(1)}
SLICES = {"podset_slice_required_topology": RACK, "podset_slice_size": "2"}
PAIRS = {"subGroupPolicy": {"subGroupSize": 2}}
IN_PAIRS = {
    "Volcano's partitions": volcano_job(task("w", 4, partitionPolicy=PARTITIONS), networkTopology=hard(2)),
    "Kueue's slices": kueue_job(4, podset_required_topology=ZONE, **SLICES),
    "LWS subgroups": lws(4, templates=PAIRS, networkTopology=hard(2)),
    "exclusive LWS subgroups": lws(4, templates=PAIRS, annotations={f"{LWS}subgroup-exclusive-topology": RACK}),
}


@pytest.mark.parametrize("workload", IN_PAIRS.values(), ids=IN_PAIRS)
def test_each_subgroup_stays_in_one_rack(workload):
    where = racks_in(plan_of(*racks({"a/r1": 3, "a/r2": 1, "a/r3": 3}), workload))
    first, second, third, fourth = (where[name] for name in sorted(where))
    assert (first, third) == (second, fourth)
    assert {first, third} == {"a-r1", "a-r3"}


def test_exclusive_topology_gives_each_group_a_domain_of_its_own():
    workload = lws(2, replicas=3, gpus=1, annotations={f"{LWS}exclusive-topology": RACK})
    where = racks_in(plan_of(*racks({"a/r1": 2, "a/r2": 2}), workload))
    assert {where["llm-0"], where["llm-1"]} == {"a-r1", "a-r2"}
    assert [where[f"llm-{n}-1"] for n in range(3)] == [where["llm-0"], where["llm-1"], None]


def test_the_leader_has_its_own_template():
    nodes = [node("cpu"), *racks({"a/r1": 1})]
    plan = plan_of(*nodes, lws(2, templates={"leaderTemplate": template(0, nodeSelector={HOSTNAME: "cpu"})}))
    assert nodes_in(plan) == {"llm-0": "cpu", "llm-0-1": "a-r1-0"}


def test_a_rack_name_in_two_zones_is_two_racks():
    assert plan_of(*racks({"a/r1": 1, "b/r1": 1}), lws(2, networkTopology=hard(1))).summary.placed == 0


def test_a_kueue_topology_or_the_configuration_sets_the_levels(tmp_path):
    objects = [*racks({"a/r1": 1, "a/r2": 1}), lws(2, networkTopology=hard(1))]
    config = configuration_file(tmp_path, with_arguments("Gangs", topologyLevels=[ZONE]))
    plans = plan_of(*objects), plan_of(*objects, kueue_topology(ZONE, HOSTNAME)), plan_of(*objects, config=config)
    assert [(each.gangs[0].tier, each.gangs[0].domain) for each in plans] == [(None, None), (1, "a"), (1, "a")]


SELECTORS = {
    "a pattern is not anchored": ({"regexMatch": {"pattern": "r1"}}, "s0"),
    "labels": ({"labelMatch": {"matchLabels": {RACK: "r1"}}}, "s0"),
    "an empty labelMatch holds nothing": ({"labelMatch": {}}, None),
    "an exact name holds one node": ({"exactMatch": {"name": "a-r1-0"}}, None),
}


@pytest.mark.parametrize(("selector", "domain"), SELECTORS.values(), ids=SELECTORS)
def test_hypernodes_take_the_place_of_labels(selector, domain):
    nodes = racks({"a/r1": 1, "b/r1": 1, "b/r2": 2})
    assert (
        plan_of(*nodes, hypernode("s0", 1, selector=selector), lws(2, networkTopology=hard(1))).gangs[0].domain
        == domain
    )


REASONS = {
    "whole nodes": (
        [*racks({"a/r1": 2, "a/r3": 3}), lws(4, networkTopology=hard(1))],
        "needs 4 nodes with 8 nvidia.com/gpu free in one rack; the best, a/r3, has 3; it fits at tier 2, in one zone.",
    ),
    "parts of nodes": (
        [*racks({"a/r1": 1}), lws(5, gpus=2)],
        "5 pods of 2 nvidia.com/gpu; the cluster has room for 4.",
    ),
    "a missing label": (
        [*(node(name, resources={GPU: 8}) for name in "ab"), lws(2, networkTopology=hard(1))],
        f"no node has the label {RACK}",
    ),
    "missing members": ([*racks({"a/r1": 3}), pod_group(3), *members(2)], "has 2 of the 3 pods that it needs."),
    "a missing PodGroup": ([*racks({"a/r1": 3}), *members(2)], "waits for its PodGroup g"),
}


@pytest.mark.parametrize(("objects", "reason"), REASONS.values(), ids=REASONS)
def test_a_waiting_gang_and_each_of_its_pods_say_what_is_short(objects, reason):
    plan = plan_of(*objects)
    assert reason in plan.gangs[0].message
    assert {pod.message for pod in plan.pods} == {plan.gangs[0].message}


def test_a_drained_node_is_counted_once_although_it_is_cordoned_and_tainted():
    (gang,) = plan_of(*racks({"a/r1": 2}), lws(2), drain=["a-r1-0"]).gangs
    assert gang.message.endswith("the cluster has room for 1 (1 node(s) were unschedulable).")


def test_a_leader_that_needs_what_its_workers_need_is_counted_with_them():
    exclusive = lws(4, annotations={LWS + "exclusive-topology": RACK})
    (gang,) = plan_of(*racks({"a/r1": 2}), exclusive).gangs
    assert "needs 4 nodes with 8 nvidia.com/gpu free in one rack; the best, r1, has 2" in gang.message
