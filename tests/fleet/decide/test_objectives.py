"""Objectives, SLOs, and the figures of a decision."""

import pytest

from moorage.api.errors import InputError
from tests.support.small_fleets import bound, cluster, decide

ROOMY = {"eu": 12, "us": 12, "spot": 12}
SITES = [
    cluster("eu", provider="own", region="eu", prices={"cpu": 0.05}, speed=2, latencyMs={"paris": 10, "ohio": 90}),
    cluster("us", provider="aws", region="us", prices={"cpu": 0.03}, latencyMs={"paris": 90, "ohio": 10}),
    cluster("spot", provider="aws", region="us", prices={"cpu": 0.01}, latencyMs={"paris": 120, "ohio": 60}),
]
CHEAP = {"minimize": {"cost": 1}}
DEMAND = {"demand": {"paris": 3, "ohio": 1}}


def within(ms):
    return DEMAND | {"slo": {"latencyMs": ms}}


def surviving(fraction, by="cluster"):
    return {"slo": {"survive": {"by": by, "fraction": fraction}}}


# Ten replicas, so Paris needs 7.5 replicas' worth and Ohio 2.5.
OBJECTIVES = {
    "cost takes the cheapest": (CHEAP, {"spot": 10}),
    "cost goes on to the next cheapest": (CHEAP | {"bounds": [bound("spot", most=4)]}, {"spot": 4, "us": 6}),
    "slowness takes the fastest": ({"minimize": {"slowness": 1}}, {"eu": 10}),
    "risk levels the shares": ({"minimize": {"risk": 1, "cost": 1}}, {"spot": 4, "us": 4, "eu": 2}),
    "latency follows the demand": (DEMAND | {"minimize": {"latency": 1, "cost": 1}}, {"eu": 7, "us": 2, "spot": 1}),
    "a small weight does not outvote a large one": (DEMAND | {"minimize": {"latency": 0.001, "cost": 9}}, {"spot": 10}),
    "a tiny weight still counts": ({"minimize": {"cost": 1e-9}}, {"spot": 10}),
    "a latency SLO overrules cost": (CHEAP | within(60), {"eu": 7, "spot": 3}),
    "a tighter one costs more": (CHEAP | within(59), {"eu": 7, "us": 2, "spot": 1}),
    "a latency SLO overrules weights": ({"weights": {"eu": 1, "us": 9}} | within(50), {"eu": 7, "us": 3}),
    "the smallest demand needs a replica near": (
        CHEAP | within(60) | {"demand": {"paris": 1, "ohio": 1e12}},
        {"eu": 1, "us": 1, "spot": 8},
    ),
    "surviving a cluster": (CHEAP | surviving(0.5), {"spot": 5, "us": 5}),
    "surviving a region": (CHEAP | surviving(0.3, "region"), {"spot": 7, "eu": 3}),
    "surviving a provider": (CHEAP | surviving(0.21, "provider"), {"spot": 7, "eu": 3}),
    "survival overrules weights": ({"weights": {"eu": 9, "us": 1}} | surviving(0.4), {"eu": 6, "us": 4}),
    "Hybrid's floors come first": (CHEAP | {"strategy": "Hybrid", "alpha": 0.2}, {"eu": 2, "us": 2, "spot": 10}),
    "ordered groups come first": (CHEAP | {"groups": [{"providers": ["own"]}, {}]}, {"eu": 10}),
    "Replicate picks the cheapest": (CHEAP | {"strategy": "Replicate", "spread": [{"maxGroups": 1}]}, {"spot": 10}),
    "Replicate picks the fastest": (
        {"minimize": {"slowness": 1}, "strategy": "Replicate", "spread": [{"maxGroups": 1}]},
        {"eu": 10},
    ),
    "Replicate picks the nearest": (
        {"minimize": {"latency": 1}, "demand": {"ohio": 1}, "strategy": "Replicate", "spread": [{"maxGroups": 1}]},
        {"us": 10},
    ),
    "Replicate picks what keeps the SLO": (
        CHEAP | within(90) | {"strategy": "Replicate", "spread": [{"maxGroups": 1}]},
        {"us": 10},
    ),
    "Hybrid picks what keeps the SLO": (
        CHEAP | within(60) | {"strategy": "Hybrid", "alpha": 0.2, "spread": [{"maxGroups": 2}]},
        {"eu": 9, "spot": 3},
    ),
}


@pytest.mark.parametrize(("spec", "shares"), OBJECTIVES.values(), ids=OBJECTIVES)
def test_objective(spec, shares):
    decision = decide(10, ROOMY, spec, clusters=SITES)
    assert (decision.clusters, decision.message) == (shares, None)


def test_of_equally_good_divisions_the_present_one_stays():
    clusters = [cluster(name, prices={"cpu": 1}) for name in ROOMY]
    assert decide(10, ROOMY, CHEAP, {"us": 7, "spot": 3}, clusters).clusters == {"us": 7, "spot": 3}


def test_the_plan_says_what_is_full_and_what_would_not_help():
    decision = decide(10, ROOMY | {"spot": 4}, CHEAP, clusters=SITES)
    assert decision.notes == ["spot is full at 4"]
    assert decision.passed_over == {"eu": "would not improve the objective"}


def test_figures():
    decision = decide(8, ROOMY, DEMAND | {"weights": {"eu": 1, "us": 1}}, clusters=SITES)
    assert (decision.hourly_cost, decision.survivors) == (0.32, 4)
    # Of Paris's six replicas' worth, eu carries just under five.
    assert decision.routing == {"paris": {"eu": 0.833, "us": 0.167}, "ohio": {"us": 1}}
    assert (decision.mean_latency_ms, decision.worst_latency_ms) == (20, 90)


def test_the_smallest_demand_counts_for_the_worst_latency():
    decision = decide(2, ROOMY, {"weights": {"us": 1}, "demand": {"paris": 1, "ohio": 1e6}}, clusters=SITES)
    assert decision.worst_latency_ms == 90


def test_figures_that_are_unknown_are_not_zero():
    decision = decide(2, ROOMY, DEMAND)
    assert (decision.hourly_cost, decision.mean_latency_ms, decision.worst_latency_ms) == (None, None, None)


IMPOSSIBLE = {
    "nothing is near": (within(5), "slo.latencyMs (5 ms) cannot be met: the nearest cluster with room to paris is eu"),
    "too little is near": (within(60) | {"bounds": [bound("eu", most=6)]}, "slo.latencyMs (60 ms) cannot be met by"),
    "too few regions": (surviving(0.6, "region"), "slo.survive (6 replicas after the loss of any region) cannot"),
    "each SLO could be met alone": (
        DEMAND | {"slo": {"latencyMs": 60, "survive": {"fraction": 0.5}}},
        "slo.survive (5 replicas after the loss of any cluster) and slo.latencyMs (60 ms) cannot be met together",
    ),
}


@pytest.mark.parametrize(("spec", "why"), IMPOSSIBLE.values(), ids=IMPOSSIBLE)
def test_an_impossible_request_names_its_slo(spec, why):
    decision = decide(10, ROOMY, CHEAP | spec, clusters=SITES)
    assert decision.clusters == {}
    assert decision.message.startswith(why)


def test_replicate_reports_an_slo_that_it_misses():
    decision = decide(1, ROOMY, {"strategy": "Replicate"} | within(5), clusters=SITES)
    assert (decision.clusters, decision.message) == (dict.fromkeys(ROOMY, 1), "slo.latencyMs (5 ms) is not met")


@pytest.mark.parametrize(("spec", "lacking"), [(CHEAP, "no price for cpu"), (within(50), "paris to cluster bare")])
def test_a_price_or_latency_that_is_needed_and_unknown_is_an_error(spec, lacking):
    with pytest.raises(InputError, match=lacking):
        decide(1, ROOMY | {"bare": 1}, spec, clusters=SITES)
