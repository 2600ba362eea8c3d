"""What is known of the members as a whole: which a policy allows, and their prices and distances."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

from moorage.api.errors import InputError
from moorage.api.meta import ObjectMeta
from moorage.api.node import REGION, ZONE, Node, NodeSpec, NodeStatus, Taint
from moorage.api.prices import priced_unit
from moorage.api.quantity import ResourceList
from moorage.fleet.formats.model import NodePool, Policy, Preference, Site
from moorage.state.cluster import Cluster
from moorage.workloads.new_nodes import nodes_like

Matrix = Mapping[tuple[str, str], float]
"""Round trips in milliseconds, from one region to another."""
NOT_YET_ADDED = Taint("moorage.dev/not-yet-added", "PreferNoSchedule")
_PROVIDER_LABELS = re.compile(
    r"(?P<aws>eks\.amazonaws\.com/|k8s\.io/cloud-provider-aws)|(?P<gcp>cloud\.google\.com/)|(?P<azure>kubernetes\.azure\.com/)"
)


def site_from_nodes(name: str, nodes: Sequence[Node]) -> Site:
    labels = [node.metadata.labels for node in nodes]
    regions = Counter(each.get(REGION) or each.get("failure-domain.beta.kubernetes.io/region") for each in labels)
    del regions[None]
    zones = {each.get(ZONE) or each.get("failure-domain.beta.kubernetes.io/zone") for each in labels}
    providers = {match.lastgroup for key in set().union(*labels) if (match := _PROVIDER_LABELS.match(key))}
    provider = providers.pop() if len(providers) == 1 else ""
    region = min(regions, key=lambda each: (-regions[each], each), default="")
    return Site(name, provider or "", region or "", tuple(sorted(filter(None, zones))))


def nodes_of_pool(pool: NodePool) -> list[Node]:
    """They carry a soft taint, so that pods fill the nodes that exist first."""
    status = NodeStatus(allocatable=ResourceList({"pods": 110_000} | pool.allocatable))
    spec = NodeSpec(taints=(*pool.taints, NOT_YET_ADDED))
    return list(islice(nodes_like(Node(ObjectMeta(pool.name, labels=pool.labels), spec, status)), pool.count))


def hourly_cost(site: Site, amounts: Mapping[str, int]) -> tuple[float, list[str]]:
    """Of these amounts in scheduling units, and the resources among them that have no price."""
    priced = {name: amount for name, amount in amounts.items() if amount and name != "pods"}
    cost = sum(site.prices.get(name, 0.0) * amount / priced_unit(name) for name, amount in priced.items())
    return cost, sorted(priced.keys() - site.prices.keys())


class Sites:
    def __init__(self, sites: Mapping[str, Site], matrix: Matrix) -> None:
        self.by_name, self._matrix = sites, matrix

    def latencies(self, site: Site, policy: Policy) -> dict[str, float]:
        """From each place of the demand. Raises InputError if the policy needs one that is unknown."""
        known = {place: ms for place in policy.demand if (ms := self._latency(place, site, policy)) is not None}
        is_needed = policy.slo.latency_ms is not None or (policy.minimize and policy.minimize.latency)
        if is_needed and (unknown := [place for place in policy.demand if place not in known]):
            where = f"region {site.region}" if site.region else "its region, which is unknown"
            raise InputError(
                f"{policy.ref}: spec.demand: the latency from {unknown[0]} to cluster {site.name} is unknown; "
                f"give it in that Cluster's spec.latencyMs, or in a --latency matrix under {where}"
            )
        return known

    def _latency(self, place: str, site: Site, policy: Policy) -> float | None:
        other = self.by_name.get(place)
        region = other.region if other and other.region else place
        candidates = (
            policy.latency_ms.get(place, {}).get(site.name),
            site.latency_ms.get(place),
            other.latency_ms.get(site.name) if other else None,
            site.latency_ms.get(region),
            self._matrix.get((region, site.region), self._matrix.get((site.region, region))),
            0 if place == site.name or (place == site.region and policy.latency_ms) else None,
        )
        return next((ms for ms in candidates if ms is not None), None)

    def tiers(
        self, policy: Policy, choice: Sequence[Preference], holders: Collection[str]
    ) -> tuple[dict[str, int], dict[str, str]]:
        """The tier of each allowed site, and why each other is not allowed."""
        allowed, refused = {}, {}
        for name, site in self.by_name.items():
            matching = (number for number, tier in enumerate(choice) if any(each.matches(site) for each in tier))
            if (number := next(matching, None)) is None:
                objections = (each.objection(site) for tier in choice for each in tier)
                refused[name] = next(objections, "matches no subscriber")
            elif reason := _unfit(policy, site, name in holders):
                refused[name] = reason
            else:
                allowed[name] = number
        return allowed, refused

    def beside(self, others: Collection[str], by: str) -> set[str]:
        """The sites that share a cluster, zone, region or provider with any of the others."""
        values = {value for name in others if name in self.by_name for value in self.by_name[name].values_of(by)}
        return {
            name for name, site in self.by_name.items() if name in others or values.intersection(site.values_of(by))
        }


def _unfit(policy: Policy, site: Site, holds_workload: bool) -> str:
    for taint in site.taints:
        applies = taint.effect == "NoExecute" or (taint.effect == "NoSchedule" and not holds_workload)
        if applies and not taint.tolerated_by(policy.tolerations):
            return f"has the taint {taint}"
    groupings = [rule.by for rule in policy.spread if rule.among.matches(site)]
    if policy.slo.survive:
        groupings.append(policy.slo.survive.by)
    return next((f"has no {by}, by which the policy groups clusters" for by in groupings if not site.values_of(by)), "")


def pool_nodes(cluster: Cluster) -> dict[str, bool]:
    """By name, whether the node is added: it has a pod that would not come and go with it."""
    names = (node.name for node in cluster.nodes.records if NOT_YET_ADDED in node.taints)
    return {name: not all(pod.stays_with_its_node for pod in cluster.pods_on(name)) for name in names}
