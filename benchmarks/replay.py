"""`moorage replay` of a trace, against planning all its pods at once on a cluster that holds them.

A rack has 8 nodes of 8 GPUs. A job of more than 8 GPUs is a gang within one rack, and each job's estimate is one to
three times its duration. The plan's pods are bare, which is the quickest way to plan them.
"""

import argparse
import csv
import json
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path
from random import Random

from benchmarks.command import moorage_command
from benchmarks.workloads import ZONE, Object, node, pod
from moorage.manifests.traces import read_trace

_GPU, _RACK = "nvidia.com/gpu", "topology.kubernetes.io/rack"
_GPUS_IN_NODE = _NODES_IN_RACK = 8


def _timed(*arguments: str | Path) -> tuple[float, Object]:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([*moorage_command(), *arguments, "-o", "json"], stdout=subprocess.PIPE, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, json.loads(done.stdout)


def _nodes(count: int) -> list[Object]:
    room = {"cpu": "96", "memory": "1Ti", _GPU: str(_GPUS_IN_NODE)}
    return [node(f"n{i}", {ZONE: "a", _RACK: f"r{i // _NODES_IN_RACK}"}, room) for i in range(count)]


def _write(path: Path, objects: list[Object]) -> None:
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def write_inputs(trace: Path, racks: int, folder: Path) -> None:
    rng, rows, sizes = Random(0), [], []
    for job in read_trace(str(trace)).jobs:
        pods, duration = max(1, job.ask.gpus // _GPUS_IN_NODE), max(1, int(job.duration))
        estimate = int(duration * rng.uniform(1, 3))
        rows.append((job.name, job.submit, duration, estimate, job.ask.gpus, pods, 1 if pods > 1 else ""))
        sizes += [job.ask.gpus // pods] * pods
    with (folder / "jobs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("name", "submit", "duration", "estimate", "gpus", "pods", "tier"), *rows])
    _write(folder / "nodes.json", _nodes(racks * _NODES_IN_RACK))
    # The largest go first, so that no more nodes are needed than the GPUs add up to.
    sizes.sort(reverse=True)
    bare = [pod(f"p{i}", "job", {"limits": {_GPU: str(size)}}, {}) for i, size in enumerate(sizes)]
    _write(folder / "at-once.json", [*_nodes(sum(sizes) // _GPUS_IN_NODE + _NODES_IN_RACK), *bare])


def measure(trace: Path, racks: int, presets: list[str], runs: int) -> None:
    """Print the median CPU seconds of each command. They run in turns."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(trace, racks, folder)
        for preset in presets:
            plans, replays = [], []
            for _ in range(runs):
                seconds, plan = _timed("plan", "-f", folder / "at-once.json", "--preset", preset)
                plans.append(seconds)
                inputs = "-f", folder / "nodes.json", "--trace", folder / "jobs.csv"
                seconds, replay = _timed("replay", *inputs, "--preset", preset)
                replays.append(seconds)
            planned, played = plan["summary"], replay["runs"][0]["summary"]
            if planned["pending"] or played["unfinished"]:
                raise SystemExit(f"{planned['pending']} pods stay pending, and {played['unfinished']} jobs never ran")
            at_once, in_time = statistics.median(plans), statistics.median(replays)
            print(
                f"{preset}: replaying {played['jobs']:,} jobs takes {in_time:.2f} s, and planning their "
                f"{planned['placed']:,} pods on {planned['nodes']:,} nodes {at_once:.2f} s: "
                f"{in_time / at_once:.1f} times"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--racks", type=int, default=11)
    parser.add_argument("--preset", action="append", help="repeats (default: default and batch)")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    measure(arguments.trace, arguments.racks, arguments.preset or ["default", "batch"], arguments.runs)


if __name__ == "__main__":
    main()
