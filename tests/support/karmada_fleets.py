"""Random fleets with room to spare, each with a PropagationPolicy that Karmada admits, and three numbers of replicas.

A member is one node, and a replica asks for one core, so both systems count the same room. Every member has a taint
that only its own fleet's policy tolerates, so that all the fleets can share one hub.
"""

import random
from typing import NamedTuple

from tests.support import karmada
from tests.support.builders import taint
from tests.support.small_fleets import app

MOST_REPLICAS = 24
_REGIONS = ("east", "north", "west")
_PROVIDERS = ("aws", "gcp")
_TIERS = ("gold", "silver")
_STRATEGIES = ("duplicated", "static", "dynamic", "aggregated")


class Fleet(NamedTuple):
    name: str
    strategy: str
    clusters: list
    cores: dict
    placement: dict
    replicas: tuple
    """At first, and after each of two scales, one up and one down."""

    def workload(self, step):
        return app(self.replicas[step], self.name)

    def policy(self):
        return karmada.policy(self.name, self.placement)


def fleet(seed):
    rng, name, strategy = random.Random(seed), f"f{seed}", _STRATEGIES[seed % len(_STRATEGIES)]
    names = [f"{name}-{letter}" for letter in "abcdefg"[: rng.randint(2, 7)]]
    # Few sizes, so that ties are common.
    sizes = [rng.randint(MOST_REPLICAS + 1, 100) for _ in range(rng.choice((1, 3, 20, 20)))]
    placement = {"clusterTolerations": _tolerations(rng, name), **_affinities(rng, names)}
    placement |= _scheduling(rng, strategy, names) | _spread(rng)
    low, middle, high = sorted(rng.sample(range(1, MOST_REPLICAS + 1), 3))
    replicas = rng.choice(((low, high, middle), (middle, high, low), (middle, low, high), (high, low, middle)))
    clusters = [_cluster(rng, each, name) for each in names]
    return Fleet(name, strategy, clusters, {each: rng.choice(sizes) for each in names}, placement, replicas)


def _cluster(rng, name, fleet_name):
    region, taints = rng.choice(_REGIONS), [taint("fleet") | {"value": fleet_name}]
    if rng.random() < 0.2:
        taints.append(taint(rng.choice(("trial", "edge")), rng.choice(("NoSchedule", "NoExecute"))))
    spec = {"provider": rng.choice(_PROVIDERS), "region": region, "zones": [f"{region}-{rng.randint(1, 2)}"]}
    return karmada.cluster(name, {"tier": rng.choice(_TIERS)}, taints=taints, **spec)


def _tolerations(rng, fleet_name):
    others = ({"key": "trial", "operator": "Exists"}, {"key": "edge", "operator": "Exists", "effect": "NoSchedule"})
    return [{"key": "fleet", "value": fleet_name}, *(each for each in others if rng.random() < 0.4)]


def _affinity(rng, names):
    def by_field(key, values):
        requirement = {"key": key, "operator": rng.choice(("In", "NotIn")), "values": [rng.choice(values)]}
        return {"fieldSelector": {"matchExpressions": [requirement]}}

    return rng.choice(
        (
            {"clusterNames": rng.sample(names, rng.randint(1, len(names)))},
            {"exclude": [rng.choice(names)]},
            {"labelSelector": {"matchLabels": {"tier": rng.choice(_TIERS)}}},
            by_field("region", _REGIONS),
            by_field("provider", _PROVIDERS),
            by_field("zone", [f"{each}-1" for each in _REGIONS]),
        )
    )


def _affinities(rng, names):
    ordered = [{"affinityName": f"choice-{n}", **_affinity(rng, names)} for n in range(rng.randint(2, 3))]
    return rng.choice(({}, {"clusterAffinity": _affinity(rng, names)}, {"clusterAffinities": ordered}))


def _scheduling(rng, strategy, names):
    if strategy == "duplicated":
        return rng.choice(({}, {"replicaScheduling": {"replicaSchedulingType": "Duplicated"}}))
    if strategy == "aggregated":
        return {"replicaScheduling": karmada.divided("Aggregated")}
    if strategy == "dynamic":
        return {"replicaScheduling": karmada.divided(dynamicWeight="AvailableReplicas")}
    targets = rng.choice(([{"clusterNames": [each]} for each in names], [_affinity(rng, names) for _ in range(3)]))
    weights = [{"targetCluster": each, "weight": rng.randint(1, 5)} for each in targets]
    return {
        "replicaScheduling": karmada.divided(staticWeightList=weights) if rng.random() < 0.85 else karmada.divided()
    }


def _spread(rng):
    def rule(field, most):
        least = rng.randint(1, 2)
        return {"spreadByField": field, "minGroups": least, "maxGroups": rng.randint(least, most)}

    if rng.random() < 0.6:
        return {}
    field = rng.choice((None, None, None, "region", "region", "zone", "provider"))
    return {"spreadConstraints": [rule("cluster", 4), *([rule(field, 3)] if field else [])]}
