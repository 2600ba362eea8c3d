"""Time gangs against the same pods placed singly, and print one JSON line of median figures for each scenario.

scenarios:
  racks      200 gangs of 16, each within a rack
  leader     one gang of 1,024 pods, with a leader of another size
  too-large  one gang of 1,024 pods that no zone can hold; singly they all fit
  subgroups  one gang whose 100 subgroups of 10 whole-node pods must each take one of 100 racks of 10 nodes

`command` is the CPU time of the whole `moorage plan`. `scheduling` is that of the decisions alone, after loading, in a
fresh process. Gangs and single pods take turns, and every placement is checked. Linux only.
"""

import argparse
import gc
import json
import multiprocessing
import resource
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from random import Random
from typing import NamedTuple

import moorage
from benchmarks.audit import audit
from benchmarks.command import moorage_command
from benchmarks.workloads import GPU, ZONE, Object, node, pod
from moorage.config.settings import load_settings
from moorage.planning.world import InputWorld
from moorage.simulation.driver import Simulation

RACK = "topology.kubernetes.io/rack"
_NODES, _RACK_SIZE, _ZONES = 5000, 10, 5


class Scenario(NamedTuple):
    nodes: list[Object]
    pods: list[Object]
    """Each is in the gang that its label `app` names."""
    gang_spec: Object
    together: tuple[tuple[str, str], ...]
    """Pods with the same value of the first label must be on nodes with the same value of the second."""
    fits: bool = True


def _nodes(gpu_racks: int = _NODES // _RACK_SIZE) -> list[Object]:
    rng = Random(0)
    with_gpus = set(rng.sample(range(_NODES // _RACK_SIZE), gpu_racks))
    nodes = []
    for rack in range(_NODES // _RACK_SIZE):
        cpu, labels = rng.choice([64, 96, 128]), {ZONE: f"zone-{rack % _ZONES}", RACK: f"rack-{rack}"}
        size = {"cpu": str(cpu), "memory": f"{cpu * 8}Gi"} | ({GPU: "8"} if rack in with_gpus else {})
        nodes += [node(f"node-{rack}-{slot}", labels, size) for slot in range(_RACK_SIZE)]
    return nodes


def _pods(gang: str, count: int, cpu: int, gpus: int, first: int = 0) -> list[Object]:
    resources = {"requests": {"cpu": str(cpu), "memory": f"{cpu * 4}Gi"}, "limits": {GPU: str(gpus)} if gpus else {}}
    return [pod(f"{gang}-{rank}", gang, resources, {}) for rank in range(first, first + count)]


def _hard(tier: int) -> Object:
    return {"networkTopology": {"mode": "hard", "highestTierAllowed": tier}}


def racks() -> Scenario:
    rng = Random(0)
    sizes = [(rng.choice([4, 6, 8]), rng.choice([1, 2, 4])) for _ in range(200)]
    pods = [each for number, size in enumerate(sizes) for each in _pods(f"job-{number}", 16, *size)]
    return Scenario(_nodes(), pods, {"minMember": 16, **_hard(1)}, (("app", RACK),))


def leader() -> Scenario:
    pods = _pods("job", 1, 48, 0) + _pods("job", 1023, 16, 4, first=1)
    return Scenario(_nodes(), pods, {"minMember": 1024, **_hard(2)}, (("app", ZONE),))


def too_large() -> Scenario:
    pods = _pods("job", 1, 48, 0) + _pods("job", 1023, 32, 8, first=1)
    return Scenario(_nodes(), pods, {"minMember": 1024, **_hard(2)}, (), fits=False)


def subgroups() -> Scenario:
    pods = _pods("job", 1000, 32, 8)
    for rank, each in enumerate(pods):
        each["metadata"]["labels"]["part"] = str(rank // _RACK_SIZE)
    policy = {"name": "part", "subGroupSize": _RACK_SIZE, "matchLabelKeys": ["part"], **_hard(1)}
    return Scenario(_nodes(gpu_racks=100), pods, {"minMember": 1000, "subGroupPolicy": [policy]}, (("part", RACK),))


SCENARIOS = {"racks": racks, "leader": leader, "too-large": too_large, "subgroups": subgroups}


def as_gangs(scenario: Scenario) -> list[Object]:
    members, groups = [], {}
    for each in scenario.pods:
        name = each["metadata"]["labels"]["app"]
        members.append(
            {**each, "metadata": {**each["metadata"], "annotations": {"scheduling.k8s.io/group-name": name}}}
        )
        groups[name] = {
            "apiVersion": "scheduling.volcano.sh/v1beta1",
            "kind": "PodGroup",
            "metadata": {"name": name, "namespace": "default"},
            "spec": scenario.gang_spec,
        }
    return [*groups.values(), *members]


def check(scenario: Scenario, hosts: dict[str, str], *, gangs: bool) -> None:
    expected = len(scenario.pods) if scenario.fits or not gangs else 0
    if len(hosts) != expected:
        raise SystemExit(f"{len(hosts)} pods were placed, and {expected} should have been")
    labels = {each["metadata"]["name"]: each["metadata"]["labels"] for each in scenario.nodes}
    for pod_label, node_label in scenario.together if gangs else ():
        domains = defaultdict(set)
        for meta in (each["metadata"] for each in scenario.pods):
            domains[meta["labels"][pod_label]].add(labels[hosts[meta["name"]]][node_label])
        if any(len(each) > 1 for each in domains.values()):
            raise SystemExit(f"pods of one {pod_label} are in more than one {node_label}")


def timed_plan(objects: list[Object]) -> tuple[dict[str, str], float]:
    """Each placed pod's node, and the command's CPU seconds."""
    with tempfile.NamedTemporaryFile("w", suffix=".json") as manifests:
        json.dump({"apiVersion": "v1", "kind": "List", "items": objects}, manifests)
        manifests.flush()
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [*moorage_command(), "plan", "-f", manifests.name, "-o", "json"]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    hosts = {each["name"]: each["node"] for each in json.loads(output)["pods"] if each["node"]}
    return hosts, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _scheduling_seconds(objects: list[Object]) -> float:
    gc.disable()  # As the command does.
    source = moorage.load(objects=objects)
    settings, warnings = load_settings(None, None, (), source._fetch_config_map)
    simulation = Simulation(InputWorld(source, settings, 0, warnings))
    started = time.process_time()
    simulation.finish()
    return time.process_time() - started


def measure(scenario: Scenario, runs: int) -> dict[str, float]:
    seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
    inputs = {"gangs": scenario.nodes + as_gangs(scenario), "singly": scenario.nodes + scenario.pods}
    for _ in range(runs):
        for way, objects in inputs.items():
            hosts, cpu = timed_plan(objects)
            audit(scenario.nodes, scenario.pods, hosts)
            check(scenario, hosts, gangs=way == "gangs")
            seconds["command", way].append(cpu)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds["scheduling", way].append(pool.apply(_scheduling_seconds, [objects]))
    figures = {}
    for part in ("command", "scheduling"):
        gangs, singly = (statistics.median(seconds[part, way]) for way in inputs)
        figures |= {f"{part}_gangs_s": gangs, f"{part}_singly_s": singly, f"{part}_ratio": gangs / singly}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.gangs", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help="by default, all")
    parser.add_argument("--runs", type=int, default=5, metavar="N", help="how many runs each median is taken over")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if unknown := [name for name in args.scenarios if name not in SCENARIOS]:
        parser.error(f"unknown scenario {unknown[0]!r}: choose from {', '.join(SCENARIOS)}")
    for name in args.scenarios or SCENARIOS:
        figures = {key: round(value, 3) for key, value in measure(SCENARIOS[name](), args.runs).items()}
        print(json.dumps({"scenario": name, "runs": args.runs, **figures}), flush=True)


if __name__ == "__main__":
    main()
