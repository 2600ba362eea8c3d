"""The plan's routing, as Istio's settings for balancing between regions."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from moorage.api.documents import Body
from moorage.api.errors import InputError
from moorage.api.node import REGION
from moorage.fleet.decide.decision import Decision
from moorage.fleet.decide.meshes.exposure import Exposure
from moorage.fleet.decide.meshes.steering import Flows, flows_to_clusters
from moorage.fleet.decide.webster import webster
from moorage.fleet.formats.model import Site


def locality_setting(exposure: Exposure) -> Body:
    """Under `distribute`, Istio ignores failover and drops the endpoints of every region that is left out.

    So where the plan sends all of this member's traffic to one region, that region gets priority instead. Where it
    splits the traffic, every region that serves keeps a part, and Envoy shares out the part of one that fails.
    """
    sites, home = exposure.sites, exposure.sites[exposure.member].region
    flows = _flows_between_regions(exposure.decisions, sites)
    serving = {sites[name].region for each in exposure.decisions for name in each.served}
    first, *others = flows.get(home) or serving
    if not others and home in ("", first):
        # Without the label, callers would keep to their own zone too, which the plan does not size for.
        return {"failoverPriority": [REGION]}
    if not others and home not in serving:
        return {"failover": [{"from": home, "to": first}]}
    distribute = [{"from": f"{origin}/*", "to": _percentages(flows[origin], serving)} for origin in sorted(flows)]
    return {"distribute": distribute}


def _percentages(flows: Mapping[str, float], serving: Collection[str]) -> dict[str, int]:
    """Istio takes whole numbers from 1 that add up to 100."""
    regions = sorted(serving, key=lambda each: (-flows.get(each, 0), each))[:100]
    weights = {each: flows.get(each, 0) for each in regions}
    parts = webster(100 - len(regions), weights, given=dict.fromkeys(regions, 1))
    return {f"{region}/*": part for region, part in sorted(parts.items())}


def _flows_between_regions(decisions: Sequence[Decision], sites: Mapping[str, Site]) -> Flows:
    """Workloads behind one Service, such as a release and its canary, count by their replicas."""
    flows: Flows = defaultdict(lambda: defaultdict(float))
    for decision in decisions:
        if unplaced := [name for name in decision.shares if not sites[name].region]:
            policy = decision.workload.policy
            raise InputError(f"{policy.ref}: spec.mesh: Istio routes by region, and cluster {unplaced[0]} has none")
        for origin, amounts in flows_to_clusters(decision, sites).items():
            for name, amount in sorted(amounts.items()):
                flows[origin][sites[name].region] += sum(decision.shares.values()) * amount / sum(amounts.values())
    return flows
