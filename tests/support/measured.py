"""A policy that follows its load, over members in three regions that are far apart."""

from moorage.fleet.decide.readings import Series
from tests.support.small_fleets import cluster, policy

REGIONS = {"a": "eu", "b": "us", "c": "asia"}
DEMAND, TRIPS = "sum by (region) (requests)", "max by (from, to) (round_trip_seconds)"
TOTAL = {"perReplica": 10, "minReplicas": 3, "maxReplicas": 30, "scaleDownSeconds": 40}


def regional_clusters():
    def trips(own):
        return {region: 2 if region == own else 90 for region in REGIONS.values()}

    return [cluster(name, region=region, latencyMs=trips(region)) for name, region in REGIONS.items()]


def following(name="web", *, measured=None, **spec):
    defaults = {
        "demand": dict.fromkeys(REGIONS.values(), 1),
        "minimize": {"latency": 1},
        "rebalance": {"intervalSeconds": 20},
        "measured": {"demand": {"query": DEMAND}, "windowSeconds": 15} | (measured or {}),
    }
    return policy(name, **{key: value for key, value in (defaults | spec).items() if value is not None})


def requests(age=0, **by_region):
    return [Series({"region": region}, value, age) for region, value in by_region.items()]
