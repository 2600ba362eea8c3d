"""`moorage moves` for a gang and for `--shrink`, against planning the same pods once.

The cluster has five types of node in racks, and services of many sizes, of which some keep apart or spread over the
zones. It is as the default scheduler would leave it: about half full, and evenly so.
"""

import argparse
import json
import statistics
import tempfile
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from random import Random

from benchmarks.command import timed
from benchmarks.workloads import GPU, ZONE, Object, Workload, constraints, node, pod

_RACK, _NODES_IN_RACK, _GANG = "topology.kubernetes.io/rack", 20, 16
_TYPES = {
    "gpu": {"cpu": "96", "memory": "768Gi", GPU: "8"},
    "small": {"cpu": "16", "memory": "64Gi"},
    "general": {"cpu": "32", "memory": "128Gi"},
    "compute": {"cpu": "64", "memory": "128Gi"},
    "memory": {"cpu": "32", "memory": "256Gi"},
}
_RACKS = ["gpu", "small", "general", "compute", "general", "memory", "small", "general", "compute", "general"]
_TOLERATES_GPUS = {"tolerations": [{"key": GPU, "operator": "Exists"}]}
_QUESTIONS = {"for": ["--for", "lws/train"], "shrink": ["--shrink"]}


def _nodes(node_count: int) -> Iterator[Object]:
    for number in range(node_count):
        rack = number // _NODES_IN_RACK
        kind = _RACKS[rack % len(_RACKS)]
        labels = {ZONE: f"zone-{rack % 3}", _RACK: f"rack-{rack}", "node.kubernetes.io/instance-type": kind}
        taints = [{"key": GPU, "effect": "NoSchedule"}] if kind == "gpu" else []
        yield node(f"node-{number}", labels, _TYPES[kind]) | {"spec": {"taints": taints}}


def _pods(rng: Random) -> Iterator[Object]:
    for number in count():
        app = f"app-{number}"
        if number % 25 == 0:
            gpus, replicas = rng.choice([1, 1, 1, 2, 2, 4]), rng.choice([10, 20, 30])
            resources = {"requests": {"cpu": str(8 * gpus), "memory": f"{64 * gpus}Gi"}, "limits": {GPU: str(gpus)}}
            spec: Object = _TOLERATES_GPUS
        else:
            cpu = rng.choice([100, 250, 500, 500, 750, 1000, 1000, 1500, 2000, 3000, 4000, 8000])
            replicas = rng.choice([2, 3, 5, 10, 20, 30, 50, 100])
            resources = {"requests": {"cpu": f"{cpu}m", "memory": f"{cpu * rng.choice([1, 2, 2, 4, 4, 8])}Mi"}}
            spec = constraints(rng.choices(["basic", "anti-affinity", "spread"], [7, 2, 1])[0], app)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": True}
        for replica in range(replicas):
            made = pod(f"{app}-{replica}", app, resources, spec)
            made["metadata"]["ownerReferences"] = [owner]
            yield made


def _gang() -> Object:
    worker = pod("", "train", {"limits": {GPU: "8"}}, _TOLERATES_GPUS)["spec"]
    spec = {
        "replicas": 1,
        "leaderWorkerTemplate": {"size": _GANG, "workerTemplate": {"spec": worker}},
        "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
    }
    metadata = {"name": "train", "namespace": "default"}
    return {"apiVersion": "leaderworkerset.x-k8s.io/v1", "kind": "LeaderWorkerSet", "metadata": metadata, "spec": spec}


def write_inputs(folder: Path, node_count: int, pod_count: int) -> None:
    """The pods as `pending.json`, and as they are then placed: `shrink.json`, and with the gang `for.json`."""
    nodes, pods = list(_nodes(node_count)), list(islice(_pods(Random(0)), pod_count))
    Workload(nodes, pods).write(folder / "pending.json")
    hosts = {each["name"]: each["node"] for each in timed(folder / "pending.json", "plan")[1]["pods"]}
    if not all(hosts.values()):
        raise SystemExit("some pods found no node")
    for each in pods:
        each["metadata"]["uid"] = name = each["metadata"]["name"]
        each["spec"] = each["spec"] | {"nodeName": hosts[name]}
        each["status"] = {"phase": "Running"}
    Workload(nodes, pods).write(folder / "shrink.json")
    Workload(nodes, pods, [_gang()]).write(folder / "for.json")


def _audit(path: Path, answer: Object) -> None:
    """Each pod leaves the node that it is on, and none is left on a node that is called empty."""
    pods = (each for each in json.loads(path.read_text())["items"] if each["kind"] == "Pod")
    hosts = {each["metadata"]["name"]: each["spec"]["nodeName"] for each in pods}
    for move in answer["moves"]:
        if hosts[move["name"]] != move["from"]:
            raise SystemExit(f"{move['name']} is not on {move['from']}")
        hosts[move["name"]] = move["to"]
    if not answer["moves"] or not set(hosts.values()).isdisjoint(answer["emptied"]):
        raise SystemExit(f"no answer, or a false one: {answer['message']}")


def measure(questions: list[str], node_count: int, pod_count: int, runs: int) -> None:
    """Print the median CPU seconds of each command. They run in turns."""
    planning, asking, answers = [], {name: list[float]() for name in questions}, {}
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), node_count, pod_count)
        for _ in range(runs):
            planning.append(timed(Path(folder, "pending.json"), "plan")[0])
            for name in questions:
                seconds, answers[name] = timed(path := Path(folder, f"{name}.json"), "moves", *_QUESTIONS[name])
                asking[name].append(seconds)
                _audit(path, answers[name])
    print(f"plan: {(plan := statistics.median(planning)):.1f} s")
    for name, answer in answers.items():
        seconds, proof = statistics.median(asking[name]), "proved" if answer["optimal"] else "not proved"
        print(f"--{name}: {seconds:.1f} s, ratio {seconds / plan:.2f}; {len(answer['moves']):,} moves, {proof} best")
        if name == "shrink":
            left, bound = node_count - len(answer["emptied"]), round(answer["saving"]["lower_bound"])
            print(f"  {left:,} nodes are left, {left / bound - 1:.1%} above the lower bound of {bound:,}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.moves", description=__doc__)
    parser.add_argument("questions", nargs="*", default=list(_QUESTIONS), metavar="QUESTION")
    for flag, default in (("--nodes", 5000), ("--pods", 50_000), ("--runs", 3)):
        parser.add_argument(flag, type=int, default=default, help=f"(default: {default})")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.questions if name not in _QUESTIONS]:
        parser.error(f"unknown question {unknown[0]!r}: choose from {', '.join(_QUESTIONS)}")
    if min(arguments.nodes, arguments.pods, arguments.runs) < 1:
        parser.error("--nodes, --pods and --runs must be at least 1")
    measure(arguments.questions, arguments.nodes, arguments.pods, arguments.runs)


if __name__ == "__main__":
    main()
