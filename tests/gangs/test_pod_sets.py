"""Kueue's annotations mean what they mean to Kueue. `tests/differential/test_kueue.py` has the real one's answers."""

import json
from collections import Counter
from itertools import product
from random import Random

import pytest

from tests.cli.command import answer, listed
from tests.support.builders import HOSTNAME, ZONE, document, with_metadata, with_spec
from tests.support.gang_builders import (
    KUEUE,
    RACK,
    bound,
    hard,
    kueue_job,
    lws,
    marked_pod,
    nodes_in,
    plan_of,
    pod_group,
    racks,
    racks_in,
    task,
    template,
    volcano_job,
)
from tests.support.seeds import seeds

IN_A_RACK = {f"{KUEUE}podset-required-topology": RACK}
JOINED = IN_A_RACK | {f"{KUEUE}podset-group-name": "all"}
PAIRS = {f"{KUEUE}podset-slice-required-topology": RACK, f"{KUEUE}podset-slice-size": "2"}
LAYERS = f"{KUEUE}podset-slice-required-topology-constraints"
ADMITTED = {f"{KUEUE}workload": "w"}
GATED = [{"name": f"{KUEUE}topology"}]


def layers(*pairs):
    return {LAYERS: json.dumps([{"topology": level, "size": size} for level, size in pairs])}


def job(size, annotations, status=None, **spec):
    made = with_spec(kueue_job(size), template=template(annotations=annotations), **spec)
    return with_metadata(made, uid="u") | {"status": status or {}}


def owned(pod, api_version, kind, name="train"):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": "u", "controller": True}
    return with_metadata(pod, ownerReferences=[owner], uid=f"uid-{pod['metadata']['name']}")


def job_pod(name, annotations, index=None, **spec):
    labels = {"job-name": "train"} | ({} if index is None else {"batch.kubernetes.io/job-completion-index": str(index)})
    return owned(marked_pod(name, 8, annotations, labels, **spec), "batch/v1", "Job")


def group(total, **annotations):
    return {f"{KUEUE}pod-group-name": "g", f"{KUEUE}pod-group-total-count": str(total)} | annotations


def by_rack(plan):
    return dict(Counter(filter(None, racks_in(plan).values())))


def tasks(*sets):
    return volcano_job(*(task(f"t{n}", size, template=template(8, asks)) for n, (size, asks) in enumerate(sets)))


def two_templates(size, leader, workers, **spec):
    return lws(size, templates={"leaderTemplate": template(8, leader), "workerTemplate": template(8, workers)}, **spec)


SETS = {
    "each set has a rack of its own": (tasks((2, IN_A_RACK), (3, IN_A_RACK)), 5),
    "one set that has none keeps the others waiting": (tasks((1, IN_A_RACK), (4, IN_A_RACK)), 0),
    "a set that asks for nothing goes anywhere": (tasks((3, {}), (3, IN_A_RACK)), 6),
    "a group name joins sets": (tasks((1, JOINED), (3, JOINED)), 0),
    "and only those": (tasks((1, JOINED), (2, JOINED), (2, IN_A_RACK)), 5),
    "slices count from their set's first pod": (tasks((1, {}), (4, PAIRS)), 5),
    "slices bind one set of several": (tasks((1, {}), (4, PAIRS | {f"{KUEUE}podset-slice-size": "4"})), 0),
    "a leader with a template is apart": (two_templates(4, IN_A_RACK, IN_A_RACK), 4),
    "also where it comes first": (two_templates(4, {}, IN_A_RACK, startupPolicy="LeaderReady"), 4),
    "unless it is joined": (two_templates(4, JOINED, JOINED), 0),
    "a leader without one is a worker": (lws(4, templates={"workerTemplate": template(8, IN_A_RACK)}), 0),
    "networkTopology comes first": (two_templates(5, {}, IN_A_RACK, networkTopology=hard(2)), 5),
}


@pytest.mark.parametrize(("workload", "placed"), SETS.values(), ids=SETS)
def test_topology_belongs_to_each_pod_set(workload, placed):
    plan = plan_of(*racks({"a/r1": 3, "a/r2": 2, "a/r3": 1}), workload)
    assert (plan.summary.placed, plan.warnings) == (placed, [])


REASONS = {
    "one has no room": (
        (1, 4),
        "pod set t1, which needs 4 nodes with 8 nvidia.com/gpu free in one rack; the best, a/r1,",
    ),
    "they compete": (
        (3, 3),
        "2 pod sets of 3 pods of 8 nvidia.com/gpu, each within one rack; the cluster has room for 1",
    ),
}


@pytest.mark.parametrize(("sizes", "said"), REASONS.values(), ids=REASONS)
def test_the_reason_speaks_of_pod_sets(sizes, said):
    [gang] = plan_of(*racks({"a/r1": 3, "a/r2": 2, "a/r3": 1}), tasks(*((size, IN_A_RACK) for size in sizes))).gangs
    assert said in gang.message


@pytest.mark.parametrize(("asks", "groups"), [(IN_A_RACK, 1), (JOINED, 0)], ids=["apart", "joined"])
def test_capacity_counts_groups_by_their_pod_sets(asks, groups):
    nodes = racks({"a/r1": 3, "a/r2": 2, "a/r3": 2, "a/r4": 2})
    given = listed(*nodes, two_templates(4, asks, asks, replicas=0))
    assert answer("capacity", "lws/llm", "-f", "-", stdin=given)["more"] == groups


@pytest.mark.parametrize("seed", seeds(25))
def test_pod_sets_are_placed_exactly_when_racks_can_be_found_for_them(seed):
    rng = Random(seed)
    rooms, sizes = [rng.randint(2, 7) for _ in range(3)], [rng.randint(1, 5) for _ in range(rng.randint(2, 5))]
    loose = rng.randint(1, 2)
    nodes = racks({f"a/r{rack}": room for rack, room in enumerate(rooms)})
    plan = plan_of(*nodes, tasks(*((size, IN_A_RACK) for size in sizes), (loose, {})))

    def holds(choice):
        pairs = list(zip(sizes, choice, strict=True))
        return all(sum(size for size, own in pairs if own == rack) <= room for rack, room in enumerate(rooms))

    fits = sum(sizes) + loose <= sum(rooms) and any(map(holds, product(range(3), repeat=len(sizes))))
    assert plan.summary.placed == (sum(sizes) + loose if fits else 0)
    for number in range(len(sizes)):
        assert len({rack for name, rack in racks_in(plan).items() if f"-t{number}-" in name}) == 1


@pytest.mark.parametrize("seed", seeds(25))
def test_layered_slices_are_placed_exactly_when_they_can_be(seed):
    rng = Random(seed)
    inner = rng.randint(1, 3)
    outer, slices = inner * rng.randint(1, 3), rng.randint(1, 3)
    layout = {f"{zone}/r{rack}": rng.randint(0, 5) for zone in "abc" for rack in range(3)}
    mode = rng.choice(["Indexed", "NonIndexed"])
    plan = plan_of(*racks(layout), job(outer * slices, layers((ZONE, outer), (RACK, inner)), completionMode=mode))

    usable = [sum(count // inner * inner for path, count in layout.items() if path[0] == zone) for zone in "abc"]
    assert plan.summary.placed == (outer * slices if sum(each // outer for each in usable) >= slices else 0)
    assert not any(count % inner for count in by_rack(plan).values())
    assert not any(count % outer for count in Counter(pod.node[0] for pod in plan.pods if pod.node).values())
    if mode == "Indexed" and plan.summary.placed:
        where = {int(name.split("-")[1]): rack for name, rack in racks_in(plan).items()}
        assert all(
            rack == where[index // inner * inner] and rack[0] == where[index // outer * outer][0]
            for index, rack in where.items()
        )


@pytest.mark.parametrize("indexes", [(0, 1, 2), (None,) * 3, (4, 7, 5)], ids=["ranks", "none", "a later wave"])
def test_a_replacement_fills_the_gap_in_its_slice(indexes):
    workload = job(4, PAIRS, completions=12, completionMode="NonIndexed" if None in indexes else "Indexed")
    nodes = ("a-r1-0", "a-r1-1", "a-r2-0")
    running = [bound(job_pod(f"p-{node}", PAIRS, index), node) for index, node in zip(indexes, nodes, strict=True)]
    workload["status"] = {"succeeded": 4, "completedIndexes": "0-3"} if 7 in indexes else {}
    assert by_rack(plan_of(*racks({"a/r1": 3, "a/r2": 4, "a/r3": 1}), workload, *running)) == {"a-r2": 1}


def test_ranks_with_gaps_give_the_order_of_the_slices():
    pods = [marked_pod(f"p{rank}", 8, group(4, **PAIRS)) for rank in (100, 101, 200, 201)]
    nodes = racks({"a/r1": 2, "a/r2": 2})
    plan = plan_of(*nodes, bound(pods[3], "a-r1-0"), bound(pods[0], "a-r2-0"), *pods[1:3])
    assert racks_in(plan) == {"p101": "a-r2", "p200": "a-r1"}


def test_racks_of_one_name_in_two_zones_hold_different_slices():
    running = [bound(job_pod(zone, PAIRS), f"{zone}-r1-0") for zone in "ab"]
    plan = plan_of(*racks({"a/r1": 2, "a/r2": 2, "b/r1": 2}), job(4, PAIRS, completionMode="NonIndexed"), *running)
    assert by_rack(plan) == {"a-r1": 1, "b-r1": 1}


def test_a_label_that_the_pod_names_gives_its_rank_from_the_offset():
    asks = group(4, **PAIRS) | {f"{KUEUE}pod-group-pod-index-label": "rank", f"{KUEUE}pod-index-offset": "1"}
    pods = [marked_pod(name, 8, asks, {"rank": str(rank)}) for rank, name in enumerate("adbc", 1)]
    nodes = racks({"a/r1": 2, "a/r2": 2})
    assert racks_in(plan_of(*nodes, bound(pods[0], "a-r2-0"), *pods[1:])) == {"d": "a-r2", "b": "a-r1", "c": "a-r1"}


def pinned(annotations, *nodes):
    return [job_pod(f"p{n}", annotations, n, nodeSelector={HOSTNAME: node}) for n, node in enumerate(nodes)]


PINNED = {
    "slices that do not follow the ranks": [job(4, PAIRS), *pinned(PAIRS, "a-r1-0", "a-r2-0", "a-r1-1", "a-r2-1")],
    "a rack that spans zones in Kueue's Topology": [job(2, IN_A_RACK), *pinned(IN_A_RACK, "a-r1-0", "b-r1-0")],
    "a Topology that ends at racks": [
        job(2, IN_A_RACK),
        *(job_pod(zone, IN_A_RACK | ADMITTED, n, nodeSelector={RACK: "r1", ZONE: zone}) for n, zone in enumerate("ab")),
    ],
    "a member that Kueue holds back": [
        job(3, PAIRS | ADMITTED),
        *pinned(PAIRS | ADMITTED, "a-r1-0", "a-r1-1"),
        job_pod("held", PAIRS | ADMITTED, 2, schedulingGates=GATED),
    ],
    "an owner that is not known": pinned(IN_A_RACK | ADMITTED, "a-r1-0", "a-r1-1"),
}


@pytest.mark.parametrize("objects", PINNED.values(), ids=PINNED)
def test_pods_that_kueue_has_pinned_are_placed(objects):
    pins = [each["metadata"]["name"] for each in objects if "nodeSelector" in each["spec"]]
    placed = nodes_in(plan_of(*racks({"a/r1": 2, "a/r2": 2, "b/r1": 1}), *objects))
    assert [name for name in pins if not placed[name]] == []


def test_pinned_pods_are_still_placed_whole_or_not_at_all():
    pods = pinned(IN_A_RACK | ADMITTED, "a-r1-0", "a-r1-1")
    plan = plan_of(*racks({"a/r1": 2}), bound(marked_pod("other"), "a-r1-1"), job(2, IN_A_RACK | ADMITTED), *pods)
    assert plan.summary.placed == 0


ENDS = {
    "the last wave": ({"succeeded": 4, "completedIndexes": "0-3"}, 2, 2),
    "which is still a gang": ({"succeeded": 4, "completedIndexes": "0-3"}, 1, 0),
    "failed indexes": ({"succeeded": 1, "completedIndexes": "2", "failedIndexes": "0-1,4"}, 2, 2),
    "a full wave": ({"succeeded": 2, "completedIndexes": "0-1"}, 3, 0),
}


@pytest.mark.parametrize(("status", "nodes", "placed"), ENDS.values(), ids=ENDS)
def test_a_job_needs_no_more_pods_than_it_will_make(status, nodes, placed):
    workload = job(4, IN_A_RACK, status, completions=6, backoffLimitPerIndex=0)
    assert plan_of(*racks({"a/r1": nodes}), workload).summary.placed == placed


def test_the_first_pod_of_an_ordered_set_goes_where_the_others_will_fit():
    asks = group(3, **IN_A_RACK) | {f"{KUEUE}pod-group-fast-admission": "true"}
    assert by_rack(plan_of(*racks({"a/r1": 1, "a/r2": 3}), marked_pod("db-0", 8, asks))) == {"a-r2": 1}


def test_an_ordered_stateful_set_keeps_to_a_rack_that_holds_it():
    spec = {"replicas": 3, "selector": {"matchLabels": {"a": "b"}}, "template": template(8, IN_A_RACK, {"a": "b"})}
    workload = document("apps/v1", "StatefulSet", "db", "default", spec=spec)
    assert by_rack(plan_of(*racks({"a/r1": 1, "a/r2": 3, "a/r3": 2}), workload)) == {"a-r2": 3}


OWNERS = {
    "an operator's pods are one set": ("example.com/v1", "Sweep", "aaa", 0),
    "or several": ("example.com/v1", "Sweep", "aab", 3),
    "a Deployment's are each alone": ("apps/v1", "ReplicaSet", "aaa", 3),
}


@pytest.mark.parametrize(("api_version", "kind", "sets", "placed"), OWNERS.values(), ids=OWNERS)
def test_pods_of_other_controllers_are_grouped_by_owner_and_pod_set(api_version, kind, sets, placed):
    pods = [marked_pod(f"p{n}", 8, IN_A_RACK | {f"{KUEUE}role-hash": name}) for n, name in enumerate(sets)]
    plan = plan_of(*racks({"a/r1": 2, "a/r2": 1}), *(owned(each, api_version, kind) for each in pods))
    assert plan.summary.placed == placed


def test_a_pod_groups_members_may_ask_for_a_topology():
    pods = [marked_pod(f"p{n}", 8, IN_A_RACK | {"scheduling.k8s.io/group-name": "g"}) for n in range(3)]
    assert plan_of(*racks({"a/r1": 2, "a/r2": 1}), pod_group(3), *pods).summary.placed == 0


MISTAKES = {
    "two modes": (IN_A_RACK | {f"{KUEUE}podset-unconstrained-topology": "true"}, "exclude each other"),
    "both kinds of slices": (PAIRS | layers((RACK, 2)), "exclude each other"),
    "joined slices": (PAIRS | JOINED, "a pod set with slices cannot join another"),
    "not JSON": ({LAYERS: "[{"}, f"{LAYERS}: Input data was truncated"),
    "no size": (layers((RACK, 0)), "$[0].size"),
    "no layers": (layers(), "expected 1 to 3 layers, got 0"),
    "sizes that do not nest": (layers((ZONE, 3), (RACK, 2)), "each size must divide the one before"),
}


@pytest.mark.parametrize(("annotations", "said"), MISTAKES.values(), ids=MISTAKES)
def test_what_kueue_refuses_is_not_placed(annotations, said):
    [gang] = plan_of(*racks({"a/r1": 6}), job(6, annotations)).gangs
    assert not gang.placed
    assert said in gang.message


def test_joined_sets_must_agree():
    [gang] = plan_of(
        *racks({"a/r1": 3}), tasks((1, JOINED | {f"{KUEUE}podset-required-topology": ZONE}), (2, JOINED))
    ).gangs
    assert "must ask for the same topology" in gang.message
