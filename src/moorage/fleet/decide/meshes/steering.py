"""How much of a Service's traffic each member gets, and which get copies, whatever the mesh."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from math import gcd

from moorage.api.documents import Body, Document
from moorage.api.errors import InputError
from moorage.fleet.decide.decision import Decision
from moorage.fleet.decide.meshes.exposure import Exposure
from moorage.fleet.formats.model import Site

Flows = dict[str, dict[str, float]]
"""From each origin, how much goes to each destination."""
_WHOLE = 10_000


def flows_to_clusters(decision: Decision, sites: Mapping[str, Site]) -> Mapping[str, Mapping[str, float]]:
    """The plan's routing, by region. From a member's region that it does not cover, traffic follows the shares."""
    routing, demand = decision.figures.routing, decision.workload.policy.demand
    routed: Flows = defaultdict(lambda: defaultdict(float))
    for place, fractions in routing.flows.items() if routing else ():
        origin = (sites[place].region if place in sites else "") or place
        for name, fraction in fractions.items():
            routed[origin][name] += demand[place] * fraction
    regions = filter(None, (sites[name].region for name in (*decision.allowed, *decision.shares)))
    return dict.fromkeys(regions, decision.served) | routed


def weights(exposure: Exposure) -> dict[str, float]:
    """The fraction of this member's calls that each member gets. Empty unless a roll-out splits the traffic."""
    fixed: dict[str, float] = {}
    for split in (each.split for each in exposure.decisions if each.split and each.split.member in each.shares):
        fixed[split.member] = min(split.fraction, fixed.get(split.member, 1))
    if not fixed:
        return {}
    rest, left = _others(exposure, fixed), max(0, 1 - sum(fixed.values()))
    parts = fixed | {name: left * amount / sum(rest.values()) for name, amount in rest.items()}
    return {name: part / sum(parts.values()) for name, part in sorted(parts.items()) if part}


def _others(exposure: Exposure, fixed: Iterable[str]) -> Mapping[str, float]:
    """By the plan's routing, or else by their shares. A weight for a member without ready pods would be errors."""
    routed, shares, ready = defaultdict[str, float](float), Counter[str](), set[str]()
    for decision in exposure.decisions:
        flows = flows_to_clusters(decision, exposure.sites).get(exposure.sites[exposure.member].region)
        flows = flows or decision.shares
        for name, amount in flows.items():
            routed[name] += sum(decision.shares.values()) * amount / sum(flows.values())
        shares.update(decision.shares)
        ready |= decision.served.keys() - (decision.split.unready if decision.split else set())
    others = shares.keys() - fixed
    usable = sorted(others & ready or others)
    return {name: routed[name] for name in usable if routed[name]} or {name: shares[name] for name in usable}


def mirrors(exposure: Exposure) -> dict[str, float]:
    """The fraction of the requests that is copied to each member."""
    copied: dict[str, float] = {}
    for decision in exposure.decisions:
        policy = decision.workload.policy
        if (mirror := policy.mirror) and mirror.cluster in decision.shares:
            copied[mirror.cluster] = max(mirror.fraction, copied.get(mirror.cluster, 0))
    return dict(sorted(copied.items()))


def reweighed(
    backends: Sequence[Body], default: int, parts_of: Callable[[Body], Sequence[tuple[Body, float]]]
) -> list[Body]:
    """A rule's backends, with some replaced by their parts. All keep the proportion that the user gave them."""
    amounts: list[tuple[Body, float]] = []
    for backend in backends:
        weight = backend.get("weight", default)
        amounts += ((deepcopy(each), weight * part) for each, part in parts_of(backend) or [(backend, 1)])
    total = sum(amount for _, amount in amounts)
    whole = [max(1, round(_WHOLE * amount / total)) if amount else 0 for _, amount in amounts]
    # Percentages where those are exact, as people write them.
    divisor = gcd(_WHOLE // 100, *whole)
    return [each | {"weight": weight // divisor} for (each, _), weight in zip(amounts, whole, strict=True)]


def require_placed(exposure: Exposure, routes: Iterable[Document]) -> None:
    """The user's routes to the Service. One that no policy places would carry traffic past the weights."""
    for route in routes:
        if exposure.hub.policy_of(route) is None:
            raise InputError(
                f"{route.origin} leads to {exposure.service.ref}, whose traffic is to be weighed or mirrored, "
                "but no policy places it. Add it to a policy's workloads"
            )
