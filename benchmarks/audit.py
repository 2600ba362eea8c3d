"""Checks placements against the hard rules, with no code of Moorage's: speed only counts for right answers."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache

from benchmarks.workloads import ZONE, Object, Workload

_MILLI_UNITS = {"m": 1, "": 1000, "k": 10**6, "Ki": 1000 << 10, "Mi": 1000 << 20, "Gi": 1000 << 30}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def audit_outcome(workload: Workload, hosts: Mapping[str, str | None]) -> dict[str, float]:
    """`hosts` covers the running pods too, and leaves out those that were evicted."""
    if any(hosts.get(pod["metadata"]["name"]) for pod in workload.hopeless):
        raise SystemExit("a pod that fits nowhere was placed")
    audit(workload.nodes, [*workload.running, *workload.pods], hosts)
    victims = [pod for pod in workload.running if pod["metadata"]["name"] not in hosts]
    highest = max(pod["spec"].get("priority", 0) for pod in workload.pods)
    if any(victim["spec"]["priority"] >= highest for victim in victims):
        raise SystemExit("a pod was evicted for one that is no more important")
    return {"evicted": len(victims)} if workload.running else {}


def audit(nodes: list[Object], pods: list[Object], hosts: Mapping[str, str | None]) -> None:
    """Stop the race if `hosts`, which gives each pod's node by name, breaks a rule."""
    named = {node["metadata"]["name"]: node for node in nodes}
    free = {name: amounts(node["status"]["allocatable"]) for name, node in named.items()}
    zones = {name: node["metadata"]["labels"].get(ZONE) for name, node in named.items()}
    no_pods = dict.fromkeys(zones.values(), 0)
    repelling: Counter[tuple[str, str]] = Counter()
    ports: Counter[tuple[int, str]] = Counter()
    spread: dict[str, Counter[str]] = defaultdict(lambda: Counter(no_pods))
    for pod in pods:
        host, app, spec = hosts.get(pod["metadata"]["name"]), pod["metadata"]["labels"]["app"], pod["spec"]
        if not host:
            continue
        if host not in free:
            raise SystemExit(f"a pod was placed on {host}, which is no node")
        if not _may_use(spec, named[host]):
            raise SystemExit(f"a pod was placed on {host}, whose labels or taints rule it out")
        free[host].subtract(amounts({"pods": "1"}))
        for container in spec["containers"]:
            resources = container["resources"]
            free[host].subtract(amounts(resources.get("limits", {}) | resources["requests"]))
            ports.update((port["hostPort"], host) for port in container.get("ports", ()) if "hostPort" in port)
        repelling[app, host] += _REQUIRED in spec.get("affinity", {}).get("podAntiAffinity", {})
        spread[app][zones[host]] += "topologySpreadConstraints" in spec
    if any(min(left.values()) < 0 for left in free.values()):
        raise SystemExit("a node is overfilled")
    if max(ports.values(), default=0) > 1:
        raise SystemExit("a host port is used twice")
    if max(repelling.values(), default=0) > 1:
        raise SystemExit("anti-affinity is violated")
    if any(max(counts.values()) - min(counts.values()) > 1 for counts in spread.values()):
        raise SystemExit("spreading is violated")


def _may_use(spec: Object, node: Object) -> bool:
    """The workloads use one node selector term, the operator `In`, and tolerations by key."""
    labels, tolerated = node["metadata"]["labels"], {each["key"] for each in spec.get("tolerations", ())}
    terms = spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms", ())
    return (
        spec.get("nodeSelector", {}).items() <= labels.items()
        and all(labels.get(each["key"]) in each["values"] for term in terms for each in term["matchExpressions"])
        and all(taint["key"] in tolerated for taint in node.get("spec", {}).get("taints", ()))
    )


def amounts(quantities: Mapping[str, str]) -> Counter[str]:
    """CPU is in thousandths."""
    return Counter({name: _milli(text) // (1 if name == "cpu" else 1000) for name, text in quantities.items()})


@cache
def _milli(quantity: str) -> int:
    [(number, unit)] = re.findall(r"(\d+)(\D*)", quantity)
    return int(number) * _MILLI_UNITS[unit]
