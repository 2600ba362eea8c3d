"""The gang race's judges tell a better tier from a worse one, and its contenders are given the gangs of the cases."""

import json

import pytest

import moorage
from benchmarks.gang_race import speed, tiers
from benchmarks.gang_race.contenders import FOR_SPEED, FOR_TIERS
from benchmarks.gang_race.model import Gang, Role, tier_of
from tests.support.builders import document, node, pod

HOSTS = ("z0-r0-h0", "z0-r0-h1", "z0-r1-h0", "z1-r0-h0")


def case(members, lowest, mode="hard", limit=1):
    """Each node has four cores free."""
    group = document("v1", "PodGroup", "gang", spec={"networkTopology": {"mode": mode, "highestTierAllowed": limit}})
    objects = [*(node(name, "5") for name in HOSTS), *(pod(f"on-{name}", "1", nodeName=name) for name in HOSTS), group]
    shapes = {f"gang-{rank}": [cores, 0] for rank, cores in enumerate(members)}
    return {"objects": objects, "expected": {"members": shapes, "tier": lowest}}


@pytest.fixture
def cases(tmp_path):
    given = [case([2, 2], 0), case([4, 2, 2], 1), case([4, 4, 4], None), case([3, 3, 4, 4], 3, "soft")]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, given)))
    return tiers.read_cases(tmp_path / "cases.jsonl")


def planned_tiers(contender, nodes, others, gangs):
    plan = moorage.plan(moorage.load(objects=[*nodes, *others, *contender.express_all(gangs)]))
    labels = {each["metadata"]["name"]: each["metadata"]["labels"] for each in nodes}
    placed = [each for each in plan.pods if each.node]
    return [tier_of(gang, [labels[p.node] for p in placed if p.name.startswith(f"{gang.name}-")]) for gang in gangs]


def test_cases_that_share_a_cluster_keep_their_lowest_tiers(cases):
    nodes, running = [n for each in cases for n in each.nodes], [p for each in cases for p in each.running]

    assert planned_tiers(FOR_TIERS["moorage"], nodes, running, [each.gang for each in cases]) == [0, 1, None, 3]


@pytest.mark.parametrize("name", ["moorage", "moorage-jobs"])
def test_the_timed_gangs_each_fit_in_a_rack(name):
    nodes, gangs = speed.generate(4 * speed.NODES_FOR_A_GANG, 4)

    assert planned_tiers(FOR_SPEED[name], nodes, [], gangs) == [1] * 4


def test_kueue_is_given_only_pods_of_one_size_and_at_most_a_leader(cases):
    assert [bool(FOR_TIERS["kueue"].express(each.gang)) for each in cases] == [True, True, True, False]


def test_a_refusal_is_worse_than_any_tier(cases):
    ours = {"case-1": 1, "case-2": 1, "case-3": None, "case-4": 3}

    assert tiers.summary(cases, {"case-1": 0, "case-2": None, "case-3": None}, ours) == {
        "expressed": 3,
        "placeable": 2,
        "at_lowest_tier": 1,
        "at_higher_tier": 0,
        "wrongly_refused": 1,
        "worse_than_moorage": ["case-2"],
        "better_than_moorage": ["case-1"],
    }


def test_a_hard_gang_beyond_its_limit_stops_the_race(cases):
    hosts = [each["metadata"]["labels"] for each in cases[0].nodes[1:3]]

    with pytest.raises(SystemExit, match="at tier 2, and allows only 1"):
        tier_of(Gang("wide", [Role(2, {})], 1), hosts)


def test_a_bad_case_is_named_by_its_line(tmp_path):
    (tmp_path / "cases.jsonl").write_text(json.dumps(case([1], 0)) + "\n{}\n")

    with pytest.raises(SystemExit, match="line 2: not a case"):
        tiers.read_cases(tmp_path / "cases.jsonl")
