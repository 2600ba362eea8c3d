"""How long a scheduler takes to bind its first pod on a full cluster of `mixed`, and in how much memory. Linux only."""

import argparse
import json
import sys
import time

from benchmarks import etcd, live, mixed, offline
from benchmarks.audit import audit_outcome
from benchmarks.command import moorage_command
from benchmarks.race import rounded
from benchmarks.workloads import Workload
from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster


def _start_cold(cluster: Cluster, contender: str, workload: Workload) -> dict[str, float]:
    names = [(pod["metadata"]["name"], pod["metadata"]["namespace"]) for pod in workload.pods]
    for pod in workload.pods:
        live.create(cluster, pod)

    def placed() -> dict[str, str]:
        time.sleep(0.1)
        live.check_alive(cluster.plane, contender, process)
        specs = {name: cluster.get("Pod", name, namespace)["spec"] for name, namespace in names}
        return {name: spec["nodeName"] for name, spec in specs.items() if "nodeName" in spec}

    started, process = time.monotonic(), live.start(cluster.plane, contender, moorage_command())
    cluster.wait_until(placed, "the first bind", etcd.PATIENCE_SECONDS)
    figures = {"first_bind_s": time.monotonic() - started, "cpu_s": live.cpu_seconds(process.pid)}
    cluster.wait_until(lambda: len(placed()) == len(names), "the other binds")
    audit_outcome(workload, workload.hosts() | placed())
    figures["peak_mib"] = live.peak_mib(process.pid)
    process.kill()
    process.wait()
    for name, namespace in names:
        cluster.delete("Pod", name, namespace)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cold_start", description=__doc__)
    choices = ["moorage-plan", "moorage", "kube-scheduler"]
    parser.add_argument("contenders", nargs="+", choices=choices, metavar="CONTENDER", help=", ".join(choices))
    for flag, default in (("--nodes", 5000), ("--pods", 150_000)):
        parser.add_argument(flag, type=int, default=default, metavar="N", help=f"(default: {default})")
    args = parser.parse_args()
    if args.nodes < mixed.FEWEST_NODES or not 1 <= args.pods <= 30 * args.nodes:
        parser.error(f"--nodes must be at least {mixed.FEWEST_NODES}, and --pods from 1 to 30 for each node")
    workload = mixed.generate(args.nodes, args.pods, running=True)

    def report(contender: str, figures: dict[str, float]) -> None:
        labels = {"nodes": args.nodes, "running": args.pods, "contender": contender}
        print(json.dumps(labels | rounded(figures)), flush=True)

    if "moorage-plan" in args.contenders:
        figures = offline.measure(moorage_command(), workload, repeats=1)
        cpu = figures["cpu_ms_per_pod"] * len(workload.pods) / 1000
        report("moorage-plan", {"seconds": figures["seconds"], "cpu_s": cpu, "peak_mib": figures["peak_mib"]})
    if contenders := [each for each in args.contenders if each != "moorage-plan"]:
        with ControlPlane(progress=True) as plane:
            cluster, started = Cluster(plane), time.monotonic()
            etcd.load(cluster, etcd.records_of(workload))
            print(f"the cluster was filled in {time.monotonic() - started:.0f} s", file=sys.stderr)
            for contender in contenders:
                report(contender, _start_cold(cluster, contender, workload))


if __name__ == "__main__":
    main()
