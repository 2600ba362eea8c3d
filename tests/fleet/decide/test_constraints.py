"""Where a policy lets replicas go, why each other cluster gets none, and what makes a request impossible."""

import pytest

from tests.support.builders import claim, taint
from tests.support.small_fleets import app, bound, cluster, decide, decisions, member, members, neighbour, policy

ROOMY = {"a": 12, "b": 12, "c": 12}
SITES = [
    cluster("a", {"site": "edge"}, provider="own", region="eu", zones=["eu-1"]),
    cluster("b", {"site": "cloud"}, provider="aws", region="eu", zones=["eu-2"]),
    cluster("c", {"site": "cloud"}, provider="aws", region="us", zones=["us-1"]),
]
EDGE_FIRST = {"groups": [{"names": ["a"]}, {"providers": ["aws"]}]}
MOSTLY_A = {"weights": {"a": 100, "b": 2, "c": 1}}


def spread(by, least=1, most=None):
    return {"spread": [{"by": by, "minGroups": least} | ({"maxGroups": most} if most else {})]}


# The policy for six replicas, the shares, and why cluster c has none.
CONSTRAINTS = {
    "names": ({"clusters": {"names": ["b"]}}, {"b": 6}, "is not among the clusters that the policy names"),
    "exclusion": ({"clusters": {"exclude": ["c"]}}, {"a": 3, "b": 3}, "is not among the clusters"),
    "labels": ({"clusters": {"labelSelector": {"matchLabels": {"site": "edge"}}}}, {"a": 6}, "does not match"),
    "provider": ({"clusters": {"providers": ["own"]}}, {"a": 6}, "has provider aws"),
    "region": ({"clusters": {"regions": ["eu"]}}, {"a": 3, "b": 3}, "has region us"),
    "zone": ({"clusters": {"zones": ["eu-2"]}}, {"b": 6}, "has zone us-1"),
    "every filter applies": ({"clusters": {"regions": ["eu"], "providers": ["aws"]}}, {"b": 6}, "has region us"),
    "no weight": ({"weights": {"a": 1}}, {"a": 6}, "has no weight"),
    "a small weight": (MOSTLY_A, {"a": 6}, "rounds to no replica"),
    "fewest clusters": ({"fewestClusters": True}, {"a": 6}, "fewer clusters hold the workload"),
    "a minimum": (MOSTLY_A | {"bounds": [bound("c", 2)]}, {"a": 4, "c": 2}, None),
    "a maximum": (MOSTLY_A | {"bounds": [bound("a", most=3)]}, {"a": 3, "b": 2, "c": 1}, None),
    "a maximum of none": ({"bounds": [bound("c", most=0)]}, {"a": 3, "b": 3}, "has a maximum of 0"),
    "a maximum limits Replicate": (
        {"strategy": "Replicate", "bounds": [bound("c", most=1)]},
        {"a": 6, "b": 6, "c": 1},
        None,
    ),
    "at least some clusters": (MOSTLY_A | spread("cluster", 3), {"a": 4, "b": 1, "c": 1}, None),
    "at least some zones": (MOSTLY_A | spread("zone", 3), {"a": 4, "b": 1, "c": 1}, None),
    "at least some regions": (MOSTLY_A | spread("region", 2), {"a": 5, "c": 1}, None),
    "at least some providers": (MOSTLY_A | spread("provider", 2), {"a": 5, "b": 1}, "rounds to no replica"),
    "at least some values of a label": (
        MOSTLY_A | {"spread": [{"byLabel": "site", "minGroups": 2}]},
        {"a": 5, "b": 1},
        "rounds to no replica",
    ),
    "at most some regions": (spread("region", most=1), {"a": 3, "b": 3}, "keep the spread by region over at most 1"),
    "a limit that is not reached is no reason": (MOSTLY_A | spread("cluster", most=2), {"a": 6}, "rounds to no"),
    "Replicate picks clusters": ({"strategy": "Replicate"} | spread("cluster", 2, 2), {"a": 6, "b": 6}, "at most 2"),
    "Replicate picks none that may have none": (
        {"strategy": "Replicate", "bounds": [bound("a", most=0)]} | spread("cluster", most=1),
        {"b": 6},
        "at most 1",
    ),
    "Hybrid picks clusters": (
        {"strategy": "Hybrid", "alpha": 0.3} | spread("cluster", most=2),
        {"a": 4, "b": 4},
        "at most 2",
    ),
    "an earlier group fills first": (EDGE_FIRST, {"a": 6}, "is in a later group"),
    "a later group takes the rest": (EDGE_FIRST | {"bounds": [bound("a", most=2)]}, {"a": 2, "b": 2, "c": 2}, None),
    "a spread reaches a later group": (EDGE_FIRST | spread("region", 2), {"a": 5, "c": 1}, None),
    "a group in use is no reason": (EDGE_FIRST | {"bounds": [bound("a", most=5)]}, {"a": 5, "b": 1}, "rounds to no"),
}


@pytest.mark.parametrize(("spec", "shares", "why"), CONSTRAINTS.values(), ids=CONSTRAINTS)
def test_constraint(spec, shares, why):
    decision = decide(6, ROOMY, spec, clusters=SITES)
    assert (decision.clusters, decision.message) == (shares, None)
    assert why is None or why in decision.passed_over["c"]


def test_replicate_picks_the_roomiest_unless_it_runs_elsewhere():
    rooms, spec = {"a": 5, "b": 9}, {"strategy": "Replicate"} | spread("cluster", most=1)
    assert (decide(2, rooms, spec).clusters, decide(2, rooms, spec, {"a": 1}).clusters) == ({"b": 2}, {"a": 2})


def test_the_last_group_shrinks_first():
    assert decide(5, ROOMY, EDGE_FIRST, {"a": 4, "b": 4}, SITES).clusters == {"a": 4, "b": 1}


def test_growth_under_a_spread_stays_where_it_runs():
    assert decide(12, {"a": 12, "b": 99}, spread("cluster", most=1), {"a": 2}).clusters == {"a": 12}


TOLERATES = {"tolerations": [{"key": "repair", "operator": "Exists"}]}
TAINTS = {
    "NoSchedule keeps new workloads out": ("NoSchedule", {}, {}, {"b": 6}),
    "NoSchedule keeps a share from growing": ("NoSchedule", {}, {"a": 1}, {"a": 1, "b": 5}),
    "NoExecute moves what runs": ("NoExecute", {}, {"a": 1}, {"b": 6}),
    "a toleration lets it in": ("NoExecute", TOLERATES, {}, {"a": 3, "b": 3}),
}


@pytest.mark.parametrize(("effect", "spec", "present", "shares"), TAINTS.values(), ids=TAINTS)
def test_taint(effect, spec, present, shares):
    tainted = cluster("a", taints=[taint("repair", effect)])
    assert decide(6, {"a": 9, "b": 9}, spec, present, [tainted]).clusters == shares


IMPOSSIBLE = {
    "nothing matches": ({"clusters": {"regions": ["asia"]}}, "no cluster is allowed"),
    "minimums": ({"bounds": [{"minReplicas": 3}]}, "the clusters' minimums add up to 9, which is more than the 6"),
    "maximums": ({"bounds": [{"maxReplicas": 1}]}, "the allowed clusters have room for 3 of 6 replicas within the"),
    "a minimum above a maximum": (
        {"weights": {"b": 1}, "bounds": [bound("a", 2), bound("a", most=1)]},
        "a must have at least 2 replicas, and may have at most 1",
    ),
    "one spread of two": (
        {"spread": [{"minGroups": 2}, {"by": "region", "minGroups": 3}]},
        "spread by region over at least 3 cannot be met by",
    ),
    "two rules that exclude each other": (
        {"spread": [{"minGroups": 3}, {"by": "provider", "minGroups": 2}, {"by": "region", "maxGroups": 1}]},
        "spread by cluster over at least 3 and spread by region over at most 1 cannot be met together",
    ),
    "Replicate's spread": ({"strategy": "Replicate"} | spread("region", 3), "spread by region over at least 3 cannot"),
}


@pytest.mark.parametrize(("spec", "why"), IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_an_impossible_request_names_its_constraint(spec, why):
    decision = decide(6, ROOMY, spec, clusters=SITES)
    assert decision.clusters == {}
    assert decision.message.startswith(why)


NEIGHBOURS = {
    "near, in the cluster": ({"near": [neighbour("db")]}, {"a": 6}),
    "near, in the region": ({"near": [neighbour("db", "region")]}, {"a": 3, "b": 3}),
    "apart, by cluster": ({"apart": [neighbour("db")]}, {"b": 3, "c": 3}),
    "apart, by region": ({"apart": [neighbour("db", "region")]}, {"c": 6}),
    "near and yet apart": ({"near": [neighbour("db", "region")], "apart": [neighbour("db")]}, {"b": 6}),
    "near what is nowhere": ({"near": [neighbour("cache")]}, {}),
    "apart from what is nowhere": ({"apart": [neighbour("cache")]}, {"a": 2, "b": 2, "c": 2}),
}


@pytest.mark.parametrize("is_running", [True, False], ids=["that runs", "that comes later in the input"])
@pytest.mark.parametrize(("spec", "shares"), NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_neighbour(spec, shares, is_running):
    fleet = members(ROOMY) | {"a": member(13, db=int(is_running))}
    later = [] if is_running else [app(1, "db"), policy("db", clusters={"names": ["a"]})]
    assert decisions([app(6), policy(**spec), *SITES, *later], fleet)["web"].clusters == shares


def test_a_workload_keeps_near_its_data():
    spec = {"near": [neighbour("data", kind="PersistentVolumeClaim", api_version="v1")]}
    web = decisions([app(2), policy(**spec)], {"a": member(9), "b": [*member(2), claim("data")]})["web"]
    assert web.clusters == {"b": 2}
    assert web.passed_over["a"].startswith("is not in the same cluster as PersistentVolumeClaim")


def test_freed_room_is_not_taken_beside_a_workload_that_keeps_apart():
    objects = [app(3, "db"), policy("db"), app(1), policy(apart=[neighbour("db")]), app(0, "old"), policy("old")]
    decided = decisions(objects, {"a": member(5, old=4)})
    assert (decided["web"].clusters, decided["db"].clusters) == ({"a": 1}, {})


# The room, the policy, and the shares of four `web` and two `db`.
APPLICATIONS = {
    "all are in the same clusters": ({"a": 3, "b": 3}, {}, {"a": 2, "b": 2}, {"a": 1, "b": 1}),
    "no more clusters than the smallest can fill": (ROOMY, {}, {"a": 2, "b": 2}, {"a": 1, "b": 1}),
    "a cluster that holds only some is left out": ({"a": 1, "b": 6}, {}, {"b": 4}, {"b": 2}),
    "if one does not fit, none is placed": ({"a": 5}, {}, {}, {}),
    "near one of its own": ({"a": 6}, {"near": [neighbour("db")]}, {"a": 4}, {"a": 2}),
    "Replicate goes where all fit": ({"a": 6, "b": 5}, {"strategy": "Replicate"}, {"a": 4}, {"a": 2}),
    "every cluster that holds all is a candidate": (
        {"a": 4, "b": 4, "c": 1},
        {"weights": {"a": 1, "b": 1, "c": 9}},
        {"a": 2, "b": 2},
        {"a": 1, "b": 1},
    ),
    "room is left for the others": (
        {"a": 3, "b": 4},
        {"weights": {"a": 9, "b": 1}},
        {"a": 2, "b": 2},
        {"a": 1, "b": 1},
    ),
}


@pytest.mark.parametrize(("rooms", "spec", "web", "db"), APPLICATIONS.values(), ids=APPLICATIONS)
def test_application(rooms, spec, web, db):
    decided = decisions([app(4), app(2, "db"), policy(None, together=True, **spec)], members(rooms))
    assert (decided["web"].clusters, decided["db"].clusters) == (web, db)


def test_an_application_that_fails_says_why_and_uses_no_room():
    objects = [app(4), app(2, "db"), policy(None, together=True), app(5, "next"), policy("next")]
    decided = decisions(objects, members({"a": 5}))
    assert decided["next"].clusters == {"a": 5}
    assert "together or not at all" in decided["web"].message
    assert "db" in decided["web"].message


def test_a_limit_on_clusters_divides_between_the_roomiest_as_if_there_were_no_others():
    rooms = {"a": 76, "b": 20, "c": 91, "d": 20, "e": 42}
    assert decide(21, rooms, spread("cluster", most=3)).clusters == {"a": 8, "c": 9, "e": 4}


def test_a_replicated_workload_is_scaled_down_even_if_its_spread_cannot_be_met():
    decision = decide(2, ROOMY, {"strategy": "Replicate"} | spread("cluster", 4), present={"a": 5, "b": 1})
    assert decision.clusters == {"a": 2, "b": 1}
    assert "cannot be met" in decision.message


@pytest.mark.parametrize(("replicas", "shares"), [(12, {"a": 9, "b": 6}), (4, {"a": 3, "b": 2})])
def test_a_hybrid_workload_is_scaled_down_even_if_its_spread_cannot_be_met(replicas, shares):
    rules = {"strategy": "Hybrid", "alpha": 0.25} | spread("cluster", 4)
    decision = decide(replicas, ROOMY, rules, present={"a": 9, "b": 6})
    assert decision.clusters == shares
    assert "cannot be met" in decision.message
