"""Time the same pods with 1,000 queues and with none, and print one JSON line of median figures for each dialect.

The queues stand in groups of 50, except Volcano's, which has no hierarchy by default. Each gets as many pods as the
next, and has the quota for them. A pod's cost is the CPU time of the whole `moorage plan`, less that of the same
command with a single pod, divided by their number. `command_ratio` leaves the fixed costs in. The inputs take turns,
and every placement is checked. Linux only.
"""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.audit import audit
from benchmarks.gangs import timed_plan
from benchmarks.workloads import ZONE, Object, node, pod

_KUEUE, _GROUP_SIZE = "kueue.x-k8s.io/v1beta2", 50
_REQUESTS = {"requests": {"cpu": "1", "memory": "2Gi"}}


class Dialect(NamedTuple):
    queues: Callable[[int, int], list[Object]]
    """From their number, and how many pods each is entitled to."""
    marks: str
    key: str
    """A pod names its queue under this key of its `marks`, which are its labels or its annotations."""


def _object(api_version: str, kind: str, name: str, spec: Object, **metadata: str) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def _kueue(count: int, pods: int) -> list[Object]:
    quotas = [{"name": "cpu", "nominalQuota": pods}, {"name": "memory", "nominalQuota": f"{2 * pods}Gi"}]
    groups = [{"coveredResources": ["cpu", "memory"], "flavors": [{"name": "general", "resources": quotas}]}]
    terms = {"namespaceSelector": {}, "resourceGroups": groups, "preemption": {"reclaimWithinCohort": "Any"}}
    objects = [_object(_KUEUE, "ResourceFlavor", "general", {"nodeLabels": {"pool": "general"}})]
    for number in range(count):
        name = f"team-{number}"
        objects.append(_object(_KUEUE, "ClusterQueue", name, {"cohortName": f"group-{number // _GROUP_SIZE}", **terms}))
        objects.append(_object(_KUEUE, "LocalQueue", name, {"clusterQueue": name}, namespace="default"))
    return objects


def _volcano(count: int, pods: int) -> list[Object]:
    spec = {"capability": {"cpu": 2 * pods, "memory": f"{4 * pods}Gi"}}
    return [
        _object("scheduling.volcano.sh/v1beta1", "Queue", f"team-{number}", {"weight": 1 + number % 3, **spec})
        for number in range(count)
    ]


def _kai(count: int, pods: int) -> list[Object]:
    def queue(name: str, pods: int, **spec: str) -> Object:
        quotas = {"cpu": 1000 * pods, "memory": 2200 * pods, "gpu": 0}
        resources = {each: {"quota": quota, "limit": -1, "overQuotaWeight": 1} for each, quota in quotas.items()}
        return _object("scheduling.run.ai/v2", "Queue", name, {"resources": resources, **spec})

    groups = [queue(f"group-{number}", pods * _GROUP_SIZE) for number in range(-(-count // _GROUP_SIZE))]
    return groups + [queue(f"team-{n}", pods, parentQueue=f"group-{n // _GROUP_SIZE}") for n in range(count)]


DIALECTS = {
    "kueue": Dialect(_kueue, "labels", "kueue.x-k8s.io/queue-name"),
    "volcano": Dialect(_volcano, "annotations", "scheduling.volcano.sh/queue-name"),
    "kai": Dialect(_kai, "labels", "kai.scheduler/queue"),
}


def make_nodes(count: int) -> list[Object]:
    size = {"cpu": "64", "memory": "256Gi"}
    return [node(f"node-{n}", {ZONE: f"zone-{n % 5}", "pool": "general"}, size) for n in range(count)]


def make_pods(count: int, queues: int, dialect: Dialect | None) -> list[Object]:
    """Without a dialect they still name their teams, so that they are as many sorts of pod."""
    pods = []
    for number in range(count):
        team = f"team-{number % queues}"
        made = pod(f"pod-{number}", team, _REQUESTS, {})
        if dialect:
            meta = made["metadata"]
            made = {**made, "metadata": {**meta, dialect.marks: {**meta.get(dialect.marks, {}), dialect.key: team}}}
        pods.append(made)
    return pods


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.queues", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dialects", nargs="*", metavar="DIALECT", help=f"of {', '.join(DIALECTS)}; by default, all")
    for name, default in {"runs": 5, "nodes": 5000, "pods": 20_000, "queues": 1000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="N", help=f"by default {default}")
    args = parser.parse_args()
    if min(args.runs, args.nodes, args.pods, args.queues) < 1:
        parser.error("every number must be at least 1")
    if unknown := [name for name in args.dialects if name not in DIALECTS]:
        parser.error(f"unknown dialect {unknown[0]!r}: choose from {', '.join(DIALECTS)}")
    nodes, names = make_nodes(args.nodes), args.dialects or list(DIALECTS)
    inputs = {"none": (list[Object](), make_pods(args.pods, args.queues, None))}
    for name in names:
        queues = DIALECTS[name].queues(args.queues, -(-args.pods // args.queues))
        inputs[name] = queues, make_pods(args.pods, args.queues, DIALECTS[name])
    whole, fixed = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list)
    for _ in range(args.runs):
        for name, (queues, pods) in inputs.items():
            hosts, seconds = timed_plan(nodes + queues + pods)
            if len(hosts) != len(pods):
                raise SystemExit(f"{name}: {len(hosts)} pods were placed, and {len(pods)} should have been")
            audit(nodes, pods, hosts)
            whole[name].append(seconds)
            fixed[name].append(timed_plan(nodes + queues + pods[:1])[1])
    command = {name: statistics.median(seconds) for name, seconds in whole.items()}
    each = {name: (command[name] - statistics.median(fixed[name])) / args.pods * 1e6 for name in inputs}
    for name in names:
        figures = {"pod_us": each[name], "pod_without_queues_us": each["none"], "ratio": each[name] / each["none"]}
        figures["command_ratio"] = command[name] / command["none"]
        rounded = {key: round(value, 2) for key, value in figures.items()}
        print(json.dumps({"dialect": name, "runs": args.runs, **rounded}), flush=True)


if __name__ == "__main__":
    main()
