"""Race schedulers on one workload, and print one JSON line of median figures for each. Linux only.

contenders:
  kube-scheduler      its defaults, with the client's rate limit lifted
  kube-scheduler-all  the same, scoring every node as Moorage does
  ceiling             posts ready-made bindings and no events: the API server's own limit
  moorage             `moorage run`
  moorage-plan        the whole `moorage plan` command, offline; each run is the median of three

Each live run gets a fresh, real API server. Its rate counts from the first bind to the last; for preemption
and unschedulable, from the scheduler's start. Its CPU is that of the scheduler's process, events included.
`busy` plays a stream of changes to a running cluster, where PODS are those that run; busy/measure.py has its method.
In `devices` each node has 8 GPUs, and each pod a claim with a selector; a fifth want two GPUs on one PCIe root.
Every scheduler's placements are checked against the hard rules.
With kube-scheduler in the race, the others' figures are also given as multiples of its own.
Set MOORAGE to race another command than the one installed beside this Python.
"""

import argparse
import json
import os
import platform
import re
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import crowded, devices, live, mixed, offline, workloads
from benchmarks.busy.measure import FEWEST_PODS, MOST_PODS_ON_A_NODE, Busy
from benchmarks.command import moorage_command
from benchmarks.workloads import Workload

_BASELINE = "kube-scheduler"
_RATIOS = {
    "pods_per_s": "speed_ratio",
    "cpu_ms_per_pod": "cpu_ratio",
    "cpu_s": "cpu_ratio",
    "steady_cpu_s": "steady_cpu_ratio",
    "peak_mib": "memory_ratio",
    "p99_ms": "p99_ratio",
}


def _synthetic(name: str, node_count: int, pod_count: int) -> Workload:
    return Workload(*workloads.generate(name, node_count, pod_count))


GENERATORS: dict[str, Callable[[int, int], Workload]] = {
    **{name: partial(_synthetic, name) for name in workloads.GENERATED},
    "mixed": mixed.generate,
    "devices": devices.generate,
    "preemption": crowded.preemption,
    "unschedulable": crowded.unschedulable,
}


def main() -> None:
    args = _arguments()
    moorage, labels = moorage_command(), {"workload": args.workload, "nodes": args.nodes, "pods": args.pods}
    if args.workload == "busy":
        measure = Busy(args.nodes, args.pods).measure
    elif args.workload == "alibaba":
        workload = Workload(*workloads.alibaba(args.trace))
        labels |= {"nodes": len(workload.nodes), "pods": len(workload.pods)}
        measure = partial(_measure, workload)
    else:
        measure = partial(_measure, GENERATORS[args.workload](args.nodes, args.pods))
    labels |= {"processor": processor(), "runs": args.runs}

    runs: dict[str, list[dict[str, float]]] = {contender: [] for contender in args.contenders}
    # Contenders take turns, so that a slow spell of the machine falls on them all.
    for run in range(1, args.runs + 1):
        for contender, results in runs.items():
            results.append(measure(contender, moorage))
            print(f"run {run} of {args.runs}, {contender}: {rounded(results[-1])}", file=sys.stderr)

    medians = {contender: _medians(results) for contender, results in runs.items()}
    for contender, figures in medians.items():
        ratios = _ratios(figures, medians[_BASELINE]) if _BASELINE in medians and contender != _BASELINE else {}
        print(json.dumps({**labels, "contender": contender, **rounded(figures | ratios)}))


def _measure(workload: Workload, contender: str, moorage: list[str]) -> dict[str, float]:
    if contender == "moorage-plan":
        return offline.measure(moorage, workload)
    return live.measure(contender, moorage, workload)


def processor() -> str:
    """A virtual machine may give a whole line of processors one name, so the family and AVX-512 are told too."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    words = [facts.get("model name", platform.machine())]
    if "cpu family" in facts:
        words.append(f"family {facts['cpu family']} model {facts['model']}")
        words.append("with AVX-512" if "avx512f" in facts["flags"].split() else "without AVX-512")
    return ", ".join([*words, f"{len(os.sched_getaffinity(0))} cores"])


def _medians(results: list[dict[str, float]]) -> dict[str, float]:
    return {name: statistics.median(result[name] for result in results) for name in results[0]}


def _ratios(figures: dict[str, float], baseline: dict[str, float]) -> dict[str, float]:
    return {ratio: figures[name] / baseline[name] for name, ratio in _RATIOS.items() if name in figures}


def rounded(figures: dict[str, float]) -> dict[str, float]:
    return {name: round(value) if value >= 100 else round(value, 3) for name, value in figures.items()}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.race", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    names = [*GENERATORS, "busy", "alibaba"]
    parser.add_argument("workload", choices=names, metavar="WORKLOAD", help=", ".join(names))
    parser.add_argument("nodes", type=int, metavar="NODES", help="ignored for alibaba, which has its own size")
    parser.add_argument("pods", type=int, metavar="PODS", help="likewise")
    parser.add_argument("contenders", nargs="+", choices=[*live.CONTENDERS, "moorage-plan"], metavar="CONTENDER")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="how many runs each median is taken over")
    parser.add_argument(
        "--trace", type=Path, metavar="FOLDER", help="the CSV files of Alibaba's cluster-trace-gpu-v2023"
    )
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if args.workload != "alibaba" and min(args.nodes, args.pods) < 1:
        parser.error("NODES and PODS must be at least 1")
    if args.workload in ("mixed", "busy") and args.nodes < mixed.FEWEST_NODES:
        parser.error(f"{args.workload} needs at least {mixed.FEWEST_NODES} nodes")
    if args.workload == "busy" and not FEWEST_PODS <= args.pods <= MOST_PODS_ON_A_NODE * args.nodes:
        parser.error(f"busy needs at least {FEWEST_PODS} pods, and takes at most {MOST_PODS_ON_A_NODE} for each node")
    if args.workload == "busy" and {"ceiling", "moorage-plan"} & set(args.contenders):
        parser.error("busy is for running schedulers, so not for ceiling or moorage-plan")
    if args.workload == "devices":
        if args.nodes < devices.FEWEST_NODES or args.pods > devices.MOST_PODS_ON_A_NODE * args.nodes:
            parser.error(
                f"devices needs at least {devices.FEWEST_NODES} nodes,"
                f" and takes at most {devices.MOST_PODS_ON_A_NODE} pods for each"
            )
        if "ceiling" in args.contenders:
            parser.error("the ceiling writes no claims, so it is not for devices")
    if args.workload == "preemption" and args.pods > 2 * args.nodes:
        parser.error("preemption takes at most two pods for each node")
    files = (workloads.NODE_LIST, workloads.POD_LIST)
    if args.workload == "alibaba" and not (args.trace and all((args.trace / name).is_file() for name in files)):
        parser.error(f"alibaba needs --trace FOLDER, a folder that holds {' and '.join(files)}")
    return args


if __name__ == "__main__":
    main()
