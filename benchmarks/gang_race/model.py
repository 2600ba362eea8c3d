"""A gang in no contender's terms, and how its placement is judged."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from benchmarks.audit import audit
from benchmarks.gangs import RACK
from benchmarks.workloads import HOST, ZONE, Object, node, pod
from tests.support.cluster import Cluster

REGION = "topology.kubernetes.io/region"
LEVELS = (HOST, RACK, ZONE, REGION)
"""By tier. No value is used in two domains, so one label tells a domain."""
POOL = {"example.com/pool": "gpu"}
"""Every node has it, since a flavor of Kueue's with a topology must name a label."""


class Role(NamedTuple):
    count: int
    limits: Mapping[str, str]


class Gang(NamedTuple):
    """Its pods have the label `app` with its name."""

    name: str
    roles: Sequence[Role]
    highest_tier: int
    is_hard: bool = True
    node_selector: Mapping[str, str] = {}

    @property
    def size(self) -> int:
        return sum(role.count for role in self.roles)

    def pods(self, role: int) -> list[Object]:
        count, limits = self.roles[role]
        spec = {"nodeSelector": dict(self.node_selector), "restartPolicy": "Never"}
        return [pod(f"{self.name}-{role}-{n}", self.name, {"limits": dict(limits)}, spec) for n in range(count)]


def ready_node(domains: Sequence[str], capacity: Object) -> Object:
    """`domains` has a name for each level. Kueue uses no node that does not say that it is ready."""
    made = node(domains[0], dict(zip(LEVELS, domains, strict=True)) | POOL, capacity)
    made["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    return made


def audited_tiers(cluster: Cluster, nodes: list[Object], gangs: Sequence[Gang]) -> dict[str, int | None]:
    """The tier of each gang, or None if it is not wholly bound. Stops the race if a hard rule is broken."""
    pods, labels = cluster.list("Pod"), {each["metadata"]["name"]: each["metadata"]["labels"] for each in nodes}
    audit(nodes, pods, {each["metadata"]["name"]: each["spec"].get("nodeName") for each in pods})
    hosts = defaultdict(list)
    for each in pods:
        if host := each["spec"].get("nodeName"):
            hosts[each["metadata"]["labels"]["app"]].append(labels[host])
    return {gang.name: tier_of(gang, hosts[gang.name]) for gang in gangs}


def tier_of(gang: Gang, hosts: Sequence[Mapping[str, str]]) -> int | None:
    """`hosts` has the labels of each bound pod's node."""
    if len(hosts) < gang.size:
        return None
    shared = (tier for tier, level in enumerate(LEVELS) if len({each[level] for each in hosts}) == 1)
    tier = next(shared, len(LEVELS))
    if gang.is_hard and tier > gang.highest_tier:
        raise SystemExit(f"gang {gang.name} is at tier {tier}, and allows only {gang.highest_tier}")
    return tier
