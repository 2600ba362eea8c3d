"""Finds the tier at which a contender places the gang of each case. One control plane serves all its cases.

A case is a line of JSON. Its `objects` are nodes named ZONE-RACK-HOST, running pods, and a PodGroup or LeaderWorkerSet
with a `networkTopology`. `expected.members` gives each member's CPUs and GPUs, and `expected.tier` the lowest possible
tier, or null. Line N becomes the region `case-N`, to which a node selector keeps its gang.
"""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import Popen
from typing import NamedTuple

from benchmarks import live
from benchmarks.gang_race.contenders import Contender, create_all
from benchmarks.gang_race.model import REGION, Gang, Role, audited_tiers, ready_node
from benchmarks.workloads import GPU, Object
from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster

Tiers = dict[str, int | None]
_CASES_AT_ONCE = 25
"""Volcano tries each gang in every domain, also in those of the other cases."""
_QUIET_SECONDS, _PATIENCE_SECONDS = 3, 600


class Case(NamedTuple):
    gang: Gang
    nodes: list[Object]
    running: list[Object]
    lowest_tier: int | None


def read_cases(path: Path) -> list[Case]:
    cases = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        try:
            cases.append(_case(f"case-{number}", json.loads(line)))
        except (ValueError, LookupError, TypeError) as error:
            raise SystemExit(f"{path}, line {number}: not a case: {error!r}") from None
    return cases


def _case(name: str, given: Object) -> Case:
    nodes, running = [], []
    for each in given["objects"]:
        own_name, spec = f"{name}-{each['metadata']['name']}", each.get("spec", {})
        if each["kind"] == "Node":
            zone, rack, _ = each["metadata"]["name"].split("-")
            domains = [own_name, f"{name}-{zone}-{rack}", f"{name}-{zone}", name]
            nodes.append(ready_node(domains, each["status"]["allocatable"]))
        elif "nodeName" in spec:
            metadata = {"name": own_name, "namespace": "default", "labels": {"app": "running"}}
            running.append(each | {"metadata": metadata, "spec": spec | {"nodeName": f"{name}-{spec['nodeName']}"}})
    [topology] = filter(None, (each.get("spec", {}).get("networkTopology") for each in given["objects"]))
    shapes = Counter(map(tuple, given["expected"]["members"].values()))
    roles = [Role(n, {"cpu": str(cpu)} | ({GPU: str(gpus)} if gpus else {})) for (cpu, gpus), n in shapes.items()]
    gang = Gang(name, roles, topology["highestTierAllowed"], topology["mode"] == "hard", {REGION: name})
    return Case(gang, nodes, running, given["expected"]["tier"])


def play(contender: Contender, cases: Sequence[Case]) -> Tiers:
    """By gang, for the cases that it can express. None means that it refused the gang."""
    cases, tiers = [case for case in cases if contender.express(case.gang)], {}
    with ControlPlane(progress=True) as plane:
        cluster = Cluster(plane)
        contender.prepare(cluster)
        processes = contender.start(plane)
        for first in range(0, len(cases), _CASES_AT_ONCE):
            batch, canary = cases[first : first + _CASES_AT_ONCE], _canary(f"canary-{first}")
            # Once the canary is bound, the contender has seen all that was created before it.
            for part in (batch, [canary]):
                nodes = [each for case in part for each in case.nodes]
                create_all(cluster, [*nodes, *(each for case in part for each in case.running)])
                create_all(cluster, contender.network(nodes, from_tier=0))
            create_all(cluster, contender.express(canary.gang))
            _wait_for_verdicts(cluster, contender, processes, [canary.gang], may_refuse=False)

            gangs = [case.gang for case in batch]
            create_all(cluster, contender.express_all(gangs))
            _wait_for_verdicts(cluster, contender, processes, gangs, may_refuse=True)
            tiers |= audited_tiers(cluster, [each for case in (*batch, canary) for each in case.nodes], gangs)
            if first + _CASES_AT_ONCE < len(cases):
                for kind in ("Pod", *contender.passing_kinds, "Node"):
                    cluster.call("DELETE", cluster.path(kind), {"gracePeriodSeconds": 0})
    return tiers


def _canary(name: str) -> Case:
    node = ready_node([f"{name}-host", f"{name}-rack", f"{name}-zone", name], {"cpu": "1", "memory": "1Gi"})
    return Case(Gang(name, [Role(1, {"cpu": "1"})], 0, True, {REGION: name}), [node], [], 0)


def _wait_for_verdicts(
    cluster: Cluster, contender: Contender, processes: Mapping[str, Popen], gangs: list[Gang], *, may_refuse: bool
) -> None:
    """A gang may be refused while its pods still arrive, so the verdicts must also stand for a while."""
    changed, before = time.monotonic(), None
    while True:
        time.sleep(0.5)
        for name, process in processes.items():
            live.check_alive(cluster.plane, name, process)
        pods = cluster.list("Pod", labelSelector="app!=running", fieldSelector="spec.nodeName!=")
        bound = Counter(each["metadata"]["labels"]["app"] for each in pods)
        refused = contender.refused(cluster) - set(bound) if may_refuse else set()
        undecided = [gang.name for gang in gangs if bound[gang.name] < gang.size and gang.name not in refused]
        if (bound, undecided) != before:
            changed, before = time.monotonic(), (bound, undecided)
        if not undecided and time.monotonic() >= changed + (_QUIET_SECONDS if refused else 0):
            return
        if time.monotonic() > changed + _PATIENCE_SECONDS:
            raise SystemExit(f"{' and '.join(processes)} gave no verdict on {', '.join(undecided)}")


def summary(cases: Sequence[Case], tiers: Tiers, moorage: Tiers | None) -> Object:
    """A refusal is worse than any tier."""

    def rank(tier: int | None) -> float:
        return float("inf") if tier is None else tier

    pairs = [(tiers[case.gang.name], case.lowest_tier) for case in cases if case.gang.name in tiers]
    if any(rank(tier) < rank(lowest) for tier, lowest in pairs):
        raise SystemExit("a gang was placed below the tier that its case calls the lowest possible")
    figures: Object = {
        "expressed": len(pairs),
        "placeable": sum(lowest is not None for _, lowest in pairs),
        "at_lowest_tier": sum(tier is not None and tier == lowest for tier, lowest in pairs),
        "at_higher_tier": sum(tier is not None and tier != lowest for tier, lowest in pairs),
        "wrongly_refused": sum(tier is None and lowest is not None for tier, lowest in pairs),
    }
    if moorage is not None:
        figures["worse_than_moorage"] = [name for name, tier in tiers.items() if rank(tier) > rank(moorage[name])]
        figures["better_than_moorage"] = [name for name, tier in tiers.items() if rank(tier) < rank(moorage[name])]
    return figures
