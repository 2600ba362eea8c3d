"""Random small fleets, judged by trying every division. The judge shares no code with the planner."""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product
from random import Random

import pytest

from tests.support.builders import deployment, node
from tests.support.seeds import seeds
from tests.support.small_fleets import app, bound, cluster, decide, decisions, fleet_plan, member, policy

PLACES = ("paris", "ohio")
JUST_UNDER_ONE = 0.9999


@dataclass
class Case:
    replicas: int
    rooms: dict
    sites: dict
    spec: dict

    def decide(self, present=None):
        clusters = [cluster(name, **site) for name, site in self.sites.items()]
        return decide(self.replicas, self.rooms, self.spec, present, clusters)

    def divisions(self):
        """Every one that the policy allows."""
        floor = math.ceil(Fraction(str(self.spec.get("alpha", 0))) * self.replicas)
        total = self.replicas + floor * (len(self.rooms) - 1)
        for counts in product(*(range(floor, room + 1) for room in self.rooms.values())):
            shares = {name: count for name, count in zip(self.rooms, counts, strict=True) if count}
            if sum(counts) == total and self.allows(shares):
                yield shares

    def allows(self, shares):
        for each in self.spec.get("bounds", ()):
            if not each["minReplicas"] <= shares.get(each["clusters"]["names"][0], 0) <= each["maxReplicas"]:
                return False
        for rule in self.spec.get("spread", ()):
            if not rule["minGroups"] <= len(self.grouped(shares, rule["by"])) <= rule["maxGroups"]:
                return False
        slo = self.spec["slo"]
        if survive := slo.get("survive"):
            left = sum(shares.values()) - max(self.grouped(shares, survive["by"]).values())
            if left < Fraction(str(survive["fraction"])) * self.replicas:
                return False
        return self.mean_latency(shares) is not None

    def grouped(self, shares, by):
        groups = Counter()
        for name, share in shares.items():
            groups[name if by == "cluster" else self.sites[name][by]] += share
        return groups

    def mean_latency(self, shares):
        """Of the best routing, or None. With two places, it is a transport problem whose dual has one free price."""
        total, demand, limit = sum(shares.values()), self.spec["demand"], self.spec["slo"].get("latencyMs", math.inf)
        units = {place: total * amount / sum(demand.values()) for place, amount in demand.items()}
        capacity = {name: share + JUST_UNDER_ONE for name, share in shares.items()}
        ms = {(place, name): self.sites[name]["latencyMs"][place] for place in PLACES for name in shares}
        ms = {pair: value for pair, value in ms.items() if value <= limit}
        for places in (*combinations(PLACES, 1), PLACES):
            reached = {name for place, name in ms if place in places}
            if sum(map(units.get, places)) > sum(map(capacity.get, reached)):
                return None

        def dual(prices):
            rents = {name: max(0, *(prices[at] - ms.get((at, name), math.inf) for at in PLACES)) for name in shares}
            return sum(prices[at] * units[at] for at in PLACES) - sum(rents[name] * capacity[name] for name in shares)

        # At a corner of the dual, one price is a latency, and the other is too or ties with it at some cluster.
        corners = []
        for (first, _), price in ms.items():
            (second,) = set(PLACES) - {first}
            own = {name: value for (place, name), value in ms.items() if place == second}
            ties = [price - ms[first, name] + value for name, value in own.items() if (first, name) in ms]
            corners += [{first: price, second: other} for other in (*own.values(), *ties)]
        return max(map(dual, corners)) / total

    def objective(self, shares):
        terms = {
            "cost": sum(self.sites[name]["prices"]["cpu"] * share for name, share in shares.items()),
            "latency": self.mean_latency(shares),
            "slowness": sum(share / self.sites[name]["speed"] for name, share in shares.items()) / sum(shares.values()),
            "risk": max(shares.values()),
        }
        return sum(weight * terms[name] for name, weight in self.spec["minimize"].items())


def random_case(rng, form):
    names = "abcd"[: rng.randint(3, 4)]
    sites = {
        name: {
            "region": rng.choice(["eu", "us", "asia"]),
            "prices": {"cpu": rng.randint(1, 6) / 100},
            "speed": rng.choice([0.5, 1, 2]),
            "latencyMs": {place: rng.randint(1, 9) * 10 for place in PLACES},
        }
        for name in names
    }
    spec = {"demand": {place: rng.randint(1, 5) for place in PLACES}, "slo": {}}
    if form == "minimize":
        scales = {"cost": 100, "latency": 0.1, "slowness": 5, "risk": 1}
        spec["minimize"] = {name: scales[name] for name in rng.sample(sorted(scales), rng.randint(1, 3))}
    elif form == "weights":
        spec["weights"] = {name: rng.randint(1, 9) for name in names}
    elif form == "fewest":
        spec["fewestClusters"] = True
    if rng.random() < 0.3:
        least = rng.randint(0, 2)
        spec["bounds"] = [bound(rng.choice(names), least, least + rng.randint(0, 2))]
    if rng.random() < 0.5:
        least = rng.randint(1, 2)
        by = rng.choice(["cluster", "region"])
        spec["spread"] = [{"by": by, "minGroups": least, "maxGroups": least + rng.randint(0, 1)}]
    elif rng.random() < 0.3:
        spec |= {"strategy": "Hybrid", "alpha": rng.choice([0.1, 0.25])}
    if rng.random() < 0.3:
        spec["slo"]["survive"] = {"by": rng.choice(["cluster", "region"]), "fraction": rng.choice([0.3, 0.5])}
    if rng.random() < 0.3:
        spec["slo"]["latencyMs"] = rng.choice([50, 70])
    return Case(rng.randint(2, 8), {name: rng.randint(1, 7) for name in names}, sites, spec)


def random_present(rng, case):
    return {name: rng.randint(1, min(3, room)) for name, room in case.rooms.items() if rng.random() < 0.4}


def added(present, shares):
    return sum(max(0, share - present.get(name, 0)) for name, share in shares.items())


@pytest.mark.parametrize("form", ["room", "weights", "fewest", "minimize"])
@pytest.mark.parametrize("seed", seeds(15))
def test_a_division_is_found_whenever_there_is_one_and_then_stays(seed, form):
    case = random_case(Random(f"{form} {seed}"), form)
    allowed, first = list(case.divisions()), case.decide()
    if not allowed:
        assert first.message
        assert first.clusters == {}
        return
    assert first.clusters in allowed
    assert first.passed_over.keys() == case.rooms.keys() - first.clusters.keys()
    second = case.decide(first.clusters)
    assert (second.clusters, second.message) == (first.clusters, None)


@pytest.mark.parametrize("seed", seeds(30))
def test_a_settled_fleet_of_several_workloads_stays_as_it_is(seed):
    rng = Random(seed)
    case = random_case(rng, rng.choice(["room", "weights", "fewest", "minimize"]))
    extras = [{"groups": [{"names": ["a"]}, {"names": ["b"]}, {}]}, {"together": True}]
    spec = case.spec | rng.choice([*extras, {"strategy": "Hybrid", "alpha": 0.2, "spread": [{"maxGroups": 2}]}])
    objects = [app(case.replicas), app(rng.randint(2, 4), "db"), policy(None, **spec)]
    objects += [cluster(name, **site) for name, site in case.sites.items()]

    def after(shares):
        fleet = {
            name: member(room + 2, **{each: held.get(name, 0) for each, held in shares.items()})
            for name, room in case.rooms.items()
        }
        return {name: each.clusters for name, each in decisions(objects, fleet).items()}

    first = after({})
    assert after(first) == first


@pytest.mark.parametrize("form", ["room", "fewest"])
@pytest.mark.parametrize("seed", seeds(25))
def test_scaling_moves_as_few_replicas_as_it_can(seed, form):
    rng = Random(f"{form} {seed}")
    while not (allowed := list((case := random_case(rng, form)).divisions())):
        pass
    present = random_present(rng, case)
    shares = case.decide(present).clusters
    assert shares in allowed
    assert added(present, shares) == min(added(present, each) for each in allowed)


@pytest.mark.parametrize("seed", seeds(10))
def test_one_more_replica_by_weights_moves_none(seed):
    rng = Random(seed)
    rooms, spec = {name: rng.randint(4, 9) for name in "abc"}, {"weights": {name: rng.randint(1, 9) for name in "abc"}}
    replicas = rng.randint(1, 11)
    before = decide(replicas, rooms, spec).clusters
    after = decide(replicas + 1, rooms, spec, before).clusters
    assert (sum(after.values()), added(after, before)) == (replicas + 1, 0)


@pytest.mark.parametrize("seed", seeds(40))
def test_the_optimum_equals_brute_force(seed):
    rng = Random(seed)
    while len(allowed := list((case := random_case(rng, "minimize")).divisions())) < 2:
        pass
    decision = case.decide(random_present(rng, case))
    assert decision.clusters in allowed
    assert case.objective(decision.clusters) == pytest.approx(min(map(case.objective, allowed)), rel=1e-5)
    assert decision.mean_latency_ms == pytest.approx(case.mean_latency(decision.clusters), abs=0.051)


@pytest.mark.parametrize("seed", seeds(20))
def test_shares_add_up_and_their_pods_fit_the_nodes(seed):
    rng = Random(seed)
    cores = {(name, f"n{n}"): rng.randint(1, 6) for name in "abc" for n in range(rng.randint(1, 3))}
    fleet = {name: [node(key[1], str(size)) for key, size in cores.items() if key[0] == name] for name in "abc"}
    wishes = {f"w{n}": (rng.randint(1, 6), rng.randint(1, 3)) for n in range(4)}
    forms = [{}, {"fewestClusters": True}, {"weights": {"a": 5, "b": 2, "c": 1}}, {"minimize": {"risk": 1}}]
    objects = [deployment(name, replicas, str(size)) for name, (replicas, size) in wishes.items()]
    plan = fleet_plan(objects + [policy(name, **rng.choice(forms)) for name in wishes], fleet)

    for decision in plan.workloads:
        replicas, size = wishes[decision.name]
        pods = [pod for pod in plan.pods if pod.node and pod.workload == f"Deployment/{decision.name}"]
        fits = sum(free // size for free in cores.values()) >= replicas
        assert (len(pods), decision.message is None) == (replicas * fits, fits)
        assert Counter(pod.cluster for pod in pods) == decision.clusters
        for pod in pods:
            cores[pod.cluster, pod.node] -= size
        assert min(cores.values()) >= 0
