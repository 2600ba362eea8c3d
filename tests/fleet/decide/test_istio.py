"""Whichever region is lost, callers still reach every replica that is left, by a model of Istio's and Envoy's rules."""

from random import Random

import pytest

from tests.support.builders import service
from tests.support.fleet_policies import Planned, cluster, placement_policy, web
from tests.support.seeds import seeds

REGIONS = ("north", "south", "east", "west")


def traffic(rule, origin, endpoints, lost=None):
    """Each region's part of the calls from `origin`. A lost region's endpoints stay listed, and fail."""
    setting, outliers = rule["loadBalancer"]["localityLbSetting"], rule.get("outlierDetection")
    weights, priorities = dict(endpoints), dict.fromkeys(endpoints, 0)
    if "distribute" in setting:
        # It turns both kinds of failover off, and a region that is left out has no endpoints.
        for entry in (each for each in setting["distribute"] if each["from"] == f"{origin}/*"):
            weights = {region: entry["to"][f"{region}/*"] for region in endpoints if f"{region}/*" in entry["to"]}
    elif outliers:
        second = next((each["to"] for each in setting.get("failover", ()) if each["from"] == origin), None)
        priorities = {region: 0 if region == origin else 1 if region == second else 2 for region in endpoints}
    listed = sum(endpoints[region] for region in weights)
    if outliers and lost in weights and 100 * endpoints[lost] / listed <= outliers.get("maxEjectionPercent", 10):
        del weights[lost]
    first = {
        region: weight for region, weight in weights.items() if priorities[region] == min(map(priorities.get, weights))
    }
    return {region: weight / sum(first.values()) for region, weight in first.items()}


def assert_istio_accepts(setting):
    assert len(setting.keys() & {"distribute", "failover", "failoverPriority"}) == 1
    for entry in setting.get("distribute", ()):
        assert sum(entry["to"].values()) == 100
        assert min(entry["to"].values()) >= 1
    assert all(each["from"] != each["to"] for each in setting.get("failover", ()))


@pytest.mark.parametrize("seed", seeds(30))
def test_traffic_follows_the_plan_and_survives_the_loss_of_any_region(seed):
    rng = Random(seed)
    homes = dict(zip("abcde", [*REGIONS[:2], *rng.choices(REGIONS, k=3)], strict=True))
    clusters = [
        cluster(name, region=home, latencyMs={each: 2 if each == home else rng.randint(20, 200) for each in REGIONS})
        for name, home in homes.items()
    ]
    serving = ["a", "b", *rng.sample("cde", rng.randint(0, 3))]
    aim = rng.choice([{"weights": {name: rng.choice([1, 2, 30]) for name in serving}}, {"minimize": {"latency": 1}}])
    demand = {region: rng.randint(1, 5) for region in rng.sample(REGIONS, rng.randint(1, 4))}
    slo = {"survive": {"by": "region", "fraction": rng.choice([0.1, 0.3, 0.5])}}
    policy = placement_policy(mesh="Istio", demand=demand, slo=slo, **aim)
    planned = Planned(
        web(2 * rng.randint(2, 10)), service("web", {"app": "web"}), policy, *clusters, cores=dict.fromkeys(homes, 20)
    )
    assert planned.workload.message is None

    def by_region(amounts):
        regions = {homes[name] for name in amounts}
        return {each: sum(amount for name, amount in amounts.items() if homes[name] == each) for each in regions}

    endpoints = by_region(planned.shares)
    for name, home in homes.items():
        rule = planned.objects_in(name)["DestinationRule/web"]["spec"]["trafficPolicy"]
        assert_istio_accepts(rule["loadBalancer"]["localityLbSetting"])
        for region, part in by_region(planned.workload.routing.get(home, {})).items():
            assert traffic(rule, home, endpoints)[region] == pytest.approx(part, abs=0.04)
        for lost in endpoints:
            after = traffic(rule, home, endpoints, lost)
            assert after
            assert lost not in after
        for last in endpoints:
            assert traffic(rule, home, {last: endpoints[last]}) == {last: 1}
