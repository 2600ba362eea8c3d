"""`moorage resilience` over every node, against planning the same pods once."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.command import moorage_command
from benchmarks.workloads import GENERATED, Object, generate

_OWNER = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "owner", "uid": "owner", "controller": True}]


def _timed(path: Path, *arguments: str) -> tuple[float, Object]:
    started = time.monotonic()
    done = subprocess.run(
        [*moorage_command(), *arguments, "-f", path, "-o", "json"], stdout=subprocess.PIPE, check=True
    )
    return time.monotonic() - started, json.loads(done.stdout)


def measure(workload: str, node_count: int, pod_count: int, runs: int) -> tuple[float, float, int]:
    """The median seconds of each command, and the nodes whose loss strands a pod."""
    nodes, pods = generate(workload, node_count, pod_count)
    pods = [pod | {"metadata": pod["metadata"] | {"ownerReferences": _OWNER}} for pod in pods]
    with tempfile.TemporaryDirectory() as folder:
        pending, running = Path(folder, "pending.json"), Path(folder, "running.json")
        pending.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes + pods}))
        hosts = {pod["name"]: pod["node"] for pod in _timed(pending, "plan")[1]["pods"]}
        if not all(hosts.values()):
            raise SystemExit("some pods found no node")
        for pod in pods:
            pod["metadata"]["uid"] = name = pod["metadata"]["name"]
            pod["spec"] = pod["spec"] | {"nodeName": hosts[name]}
        running.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes + pods}))
        pairs = [(_timed(pending, "plan"), _timed(running, "resilience", "--by", "node")) for _ in range(runs)]
    (level,) = pairs[0][1][1]["levels"]
    if level["domains"] != node_count:
        raise SystemExit(f"only {level['domains']} nodes were tried")
    planning, trying = (statistics.median(seconds for seconds, _ in column) for column in zip(*pairs, strict=True))
    return planning, trying, level["stranding"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.resilience", description=__doc__)
    parser.add_argument("workloads", nargs="*", default=GENERATED, metavar="WORKLOAD")
    for flag, default in (("--nodes", 5000), ("--pods", 50_000), ("--runs", 3)):
        parser.add_argument(flag, type=int, default=default, help=f"(default: {default})")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in GENERATED]:
        parser.error(f"unknown workload {unknown[0]!r}: choose from {', '.join(GENERATED)}")
    if min(arguments.nodes, arguments.pods, arguments.runs) < 1:
        parser.error("--nodes, --pods and --runs must be at least 1")
    for workload in arguments.workloads:
        planning, trying, stranding = measure(workload, arguments.nodes, arguments.pods, arguments.runs)
        ratio = trying / planning
        print(f"{workload}: plan {planning:.1f} s, resilience {trying:.1f} s, ratio {ratio:.2f}; {stranding} stranding")


if __name__ == "__main__":
    main()
