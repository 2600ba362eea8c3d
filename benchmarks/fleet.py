"""Time the decisions of `moorage fleet plan`, and print one JSON line for each strategy, then one for the whole fleet.

The fleet has 100 clusters of 500 partly used nodes. Every workload has 100 replicas and requests of its own, and may go
to any cluster. Some also have a node selector, anti-affinity or spread. A decision's time is CPU time, and includes
asking every cluster for its room and placing every replica on a node. `ratio` divides the median by the time to place
500 lone pods on one cluster of 5,000 nodes, taken before and after. Every placement is checked. Linux only.
"""

import argparse
import gc
import json
import multiprocessing
import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from random import Random
from unittest.mock import patch

import moorage
from benchmarks.audit import audit
from benchmarks.gangs import _scheduling_seconds
from benchmarks.workloads import ZONE, Object, constraints, generate, node, pod
from moorage.fleet.decide.planner import Planner
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.offline.plan import FleetPlanning
from moorage.fleet.offline.results import FleetPlan

_NODES, _REPLICAS, _LONE_PODS, _LONE_NODES = 500, 100, 500, 5000
_CLUSTERS = [f"cluster-{number}" for number in range(100)]
_DEMAND = {"paris": 5, "ohio": 3, "tokyo": 2}
_RULES = ("none", "selector", "anti-affinity", "none", "spread")
STRATEGIES: dict[str, Object] = {
    "weights": {"weights": {name: 1 + number % 4 for number, name in enumerate(_CLUSTERS)}},
    "free-room": {},
    "fewest-clusters": {"fewestClusters": True},
    "cost": {"minimize": {"cost": 1}},
    "cost-latency-slo": {
        "minimize": {"cost": 1, "latency": 0.1},
        "demand": _DEMAND,
        "slo": {"latencyMs": 80, "survive": {"by": "region", "fraction": 0.6}},
    },
}


def _object(api_version: str, kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def member(name: str, pods_per_node: int) -> tuple[list[Object], list[Object]]:
    """Its nodes, and the pods that run there and use up to four fifths of each."""
    rng, nodes, pods = Random(name), [], []
    for number in range(_NODES):
        host, cpu = f"node-{number}", rng.choice([16, 32, 64])
        labels = {ZONE: f"{name}-{number % 3}", "disk": rng.choice(["ssd", "hdd"])}
        nodes.append(node(host, labels, {"cpu": str(cpu), "memory": f"{cpu * 4}Gi"}))
        for slot in range(pods_per_node):
            size = rng.randint(1, 4)
            millicores = cpu * size * 200 // pods_per_node
            resources = {"requests": {"cpu": f"{millicores}m", "memory": f"{millicores * 3}Mi"}}
            pods.append(pod(f"old-{number}-{slot}", f"old-{cpu}-{size}", resources, {"nodeName": host}))
    return nodes, pods


def hub(workloads: int) -> list[Object]:
    """The Clusters, and this many Deployments for each strategy, taking turns."""
    rng, objects = Random(0), []
    for number, name in enumerate(_CLUSTERS):
        spec = {
            "region": f"region-{number % 10}",
            "prices": {"cpu": rng.uniform(0.02, 0.05), "memory": rng.uniform(0.002, 0.006)},
            "latencyMs": {place: rng.randint(5, 250) for place in _DEMAND},
        }
        objects.append(_object("moorage.dev/v1alpha1", "Cluster", name, spec))
    for strategy, fields in STRATEGIES.items():
        selector = {"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": {"matchLabels": {"by": strategy}}}
        spec = {"workloads": [selector], "strategy": "Divide", **fields}
        objects.append(_object("moorage.dev/v1alpha1", "PlacementPolicy", strategy, spec))
    for number in range(workloads):
        objects += [_deployment(strategy, number, rng) for strategy in STRATEGIES]
    return objects


def _deployment(strategy: str, number: int, rng: Random) -> Object:
    name, rule = f"{strategy}-{number}", _RULES[number % len(_RULES)]
    resources = {"requests": {"cpu": f"{rng.randint(100, 4000)}m", "memory": f"{rng.randint(128, 8192)}Mi"}}
    rules = {"nodeSelector": {"disk": "ssd"}} if rule == "selector" else constraints(rule, name)
    template = {"metadata": {"labels": {"app": name}}, "spec": pod(name, name, resources, rules)["spec"]}
    spec = {"replicas": _REPLICAS, "selector": {"matchLabels": {"app": name}}, "template": template}
    return _object("apps/v1", "Deployment", name, spec) | {"metadata": {"name": name, "labels": {"by": strategy}}}


def check(plan: FleetPlan, objects: list[Object], pods_per_node: int) -> None:
    templates = {each["metadata"]["name"]: each["spec"]["template"] for each in objects if each["kind"] == "Deployment"}
    if len(plan.pods) != len(templates) * _REPLICAS or plan.summary.placed != len(plan.pods):
        raise SystemExit(f"{plan.summary.placed} pods were placed, and {len(templates) * _REPLICAS} should have been")
    by_cluster = defaultdict(list)
    for each in plan.pods:
        by_cluster[each.cluster].append(each)
    for name, placed in by_cluster.items():
        nodes, pods = member(name, pods_per_node)
        hosts = {each["metadata"]["name"]: each["spec"]["nodeName"] for each in pods}
        for each in placed:
            template = templates[each.workload.partition("/")[2]]
            pods.append(template | {"metadata": template["metadata"] | {"name": each.name}})
            hosts[each.name] = each.node
        audit(nodes, pods, hosts)


def _lone_seconds() -> list[float]:
    nodes, pods = generate("basic", _LONE_NODES, _LONE_PODS)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(_scheduling_seconds, [nodes + pods] * 3)


def decide(objects: list[Object], pods_per_node: int) -> tuple[FleetPlan, dict[str, list[float]]]:
    """The plan, and the seconds of each decision, by strategy."""
    seconds = defaultdict(list)
    untimed = Planner.decide

    def timed(planner: Planner, application: Sequence[Workload]) -> None:
        started = time.process_time()
        untimed(planner, application)
        seconds[application[0].policy.ref.name].append(time.process_time() - started)

    members = {}
    for name in _CLUSTERS:
        nodes, pods = member(name, pods_per_node)
        members[name] = moorage.load(objects=nodes + pods)
    with patch.object(Planner, "decide", timed):
        return FleetPlanning(moorage.load(objects=objects), members).result(), seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.fleet", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workloads", type=int, default=10, metavar="N", help="how many for each strategy")
    parser.add_argument("--pods-per-node", type=int, default=2, metavar="N", help="how many run there at the start")
    args = parser.parse_args()
    if args.workloads < 1 or not 0 <= args.pods_per_node <= 100:
        parser.error("--workloads must be at least 1, and --pods-per-node from 0 to 100")
    gc.disable()  # As the command does.
    objects, before = hub(args.workloads), _lone_seconds()
    plan, seconds = decide(objects, args.pods_per_node)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    lone = statistics.median(before + _lone_seconds())
    check(plan, objects, args.pods_per_node)

    def figures(strategy: str, times: list[float]) -> Object:
        median = statistics.median(times)
        ms, ratio = round(median * 1000, 1), round(median / lone, 2)
        return {"strategy": strategy, "decisions": len(times), "median_ms": ms, "ratio": ratio}

    for strategy, times in seconds.items():
        print(json.dumps(figures(strategy, times)))
    whole = figures("all", [each for times in seconds.values() for each in times])
    print(json.dumps(whole | {"lone_pods_ms": round(lone * 1000, 1), "peak_mib": peak_mib}))


if __name__ == "__main__":
    main()
