"""`moorage resilience` over every node, rack and zone, against planning the same pods once."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.command import timed
from benchmarks.workloads import GENERATED, ZONE, Object, generate

WORKLOADS = [*GENERATED, "full"]
_OWNER = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "owner", "uid": "owner", "controller": True}]
_RACK, _NODES_IN_RACK = "topology.kubernetes.io/rack", 20
_SURVEYS = {"nodes": ["node"], "racks": ["rack"], "zones": ["zone"], "all three": ["node", "rack", "zone"]}


def _cluster(workload: str, node_count: int, pod_count: int) -> tuple[list[Object], list[Object]]:
    """`full` is `basic` on nodes that allow just as many pods as there are, so that every loss strands some."""
    nodes, pods = generate("basic" if workload == "full" else workload, node_count, pod_count)
    by_zone: dict[str, int] = {}
    for number, node in enumerate(nodes):
        labels = node["metadata"]["labels"]
        by_zone[labels[ZONE]] = place = by_zone.get(labels[ZONE], -1) + 1
        labels[_RACK] = f"{labels[ZONE]}-rack-{place // _NODES_IN_RACK}"
        if workload == "full":
            node["status"]["allocatable"]["pods"] = str(pod_count // node_count + (number < pod_count % node_count))
    return nodes, [pod | {"metadata": pod["metadata"] | {"ownerReferences": _OWNER}} for pod in pods]


def measure(workload: str, node_count: int, pod_count: int, runs: int) -> None:
    """Print the median CPU seconds of each command. They run in turns."""
    nodes, pods = _cluster(workload, node_count, pod_count)
    with tempfile.TemporaryDirectory() as folder:
        pending, running = Path(folder, "pending.json"), Path(folder, "running.json")
        pending.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes + pods}))
        hosts = {pod["name"]: pod["node"] for pod in timed(pending, "plan")[1]["pods"]}
        if not all(hosts.values()):
            raise SystemExit("some pods found no node")
        for pod in pods:
            pod["metadata"]["uid"] = name = pod["metadata"]["name"]
            pod["spec"] = pod["spec"] | {"nodeName": hosts[name]}
        running.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes + pods}))
        planning, trying, tried = [], {name: list[float]() for name in _SURVEYS}, {}
        for _ in range(runs):
            planning.append(timed(pending, "plan")[0])
            for name, levels in _SURVEYS.items():
                seconds, result = timed(running, "resilience", *(f"--by={each}" for each in levels))
                trying[name].append(seconds)
                tried[name] = result["levels"]
    if (lost := tried["nodes"][0]["domains"]) != node_count:
        raise SystemExit(f"only {lost} nodes were tried")
    print(f"{workload}: plan {(plan := statistics.median(planning)):.1f} s")
    for name, times in trying.items():
        seconds = statistics.median(times)
        losses, stranding = (sum(level[figure] for level in tried[name]) for figure in ("domains", "stranding"))
        print(f"  {name}: {seconds:.1f} s, ratio {seconds / plan:.2f}; {stranding} of {losses} losses strand pods")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.resilience", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, metavar="WORKLOAD")
    for flag, default in (("--nodes", 5000), ("--pods", 50_000), ("--runs", 3)):
        parser.add_argument(flag, type=int, default=default, help=f"(default: {default})")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown[0]!r}: choose from {', '.join(WORKLOADS)}")
    if min(arguments.nodes, arguments.pods, arguments.runs) < 1:
        parser.error("--nodes, --pods and --runs must be at least 1")
    for workload in arguments.workloads:
        measure(workload, arguments.nodes, arguments.pods, arguments.runs)


if __name__ == "__main__":
    main()
