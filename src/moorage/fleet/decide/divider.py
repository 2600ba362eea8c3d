"""The one divider, through which every policy goes.

A simple rule divides the replicas. If the policy has an objective, or the result breaks its spread or its SLOs, an
integer programme decides instead: the best by the objective, or else the nearest to what the rule wanted.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from moorage.fleet.decide.problem import Offer, Problem, Shares
from moorage.fleet.decide.programme import Programme, route
from moorage.fleet.decide.webster import webster
from moorage.fleet.formats.model import ANY_SITE, Policy, Slo, Spread, as_written
from moorage.state.solver import OutOfBudget, Terms

_LISTED_CLUSTERS = 6


class Division(NamedTuple):
    shares: Shares | None
    """None if the request cannot be met."""
    message: str = ""
    notes: Sequence[str] = ()


def divide(policy: Policy, replicas: int, offers: Sequence[Offer], *, descending: bool = False) -> Division:
    """For the strategies Divide and Hybrid."""
    if not replicas:
        return Division({})
    floor = floor_of(policy, replicas)
    if floor and any(rule.most is not None for rule in policy.spread):
        able = [each for each in offers if each.most >= floor]
        offers = _best_clusters(Problem(policy, replicas, replicas, able, floor, descending)) or offers
    offers = [replace(each, least=max(each.least, floor)) for each in offers]
    if policy.weights is not None:
        offers = [
            replace(each, limit=each.least) if not each.weight and each.most > each.least else each for each in offers
        ]
    problem = Problem(policy, replicas, replicas + floor * (len(offers) - 1), offers, floor, descending)
    if reason := _beyond_bounds(problem):
        return Division(None, reason)
    if shares := _among_the_roomiest(problem):
        return Division(shares)
    wanted = by_rule(problem)
    if policy.minimize is None and _meets_rules(problem, wanted):
        return Division(wanted, notes=list(_overflow(problem, wanted)))
    return _by_programme(problem, wanted)


def _among_the_roomiest(problem: Problem) -> Shares | None:
    """Where room decides and the clusters are limited, the rule divides between the best of them, if that will do."""
    policy = problem.policy
    limits = [rule.most for rule in policy.spread if rule.by == "cluster" and rule.among == ANY_SITE and rule.most]
    if not limits or problem.floor or policy.weights is not None or policy.minimize:
        return None
    ranked = _ranked([each for each in problem.offers if each.most])
    chosen, others = ranked[: min(limits)], ranked[min(limits) :]
    if any(each.present or each.least for each in others):
        return None
    shares = dict.fromkeys((each.name for each in problem.offers), 0) | by_rule(replace(problem, offers=chosen))
    return shares if sum(shares.values()) == problem.total and _meets_rules(problem, shares) else None


def as_much_as_fits(policy: Policy, replicas: int, offers: Sequence[Offer], *, descending: bool = False) -> Shares:
    """After a loss: minimums and SLOs give way, but what the policy forbids stays forbidden."""
    spread = tuple(replace(rule, least=0) for rule in policy.spread if rule.most is not None)
    lenient = replace(policy, strategy="Divide", slo=Slo(), spread=spread, keeps_present=True)
    # Hybrid's floors stay where they fit, unless the spread forbids some of the clusters.
    floor = 0 if spread else floor_of(policy, replicas)
    offers = [replace(each, least=min(floor, each.most)) for each in offers]
    best = {each.name: each.least for each in offers}
    low = sum(best.values())
    count = high = min(low + replicas - floor, sum(each.most for each in offers))
    # One SLO that has become impossible is no reason to give up the other.
    for slo in dict.fromkeys((policy.slo, replace(policy.slo, latency_ms=None), replace(policy.slo, survive=None))):
        if slo != Slo() and (shares := divide(replace(lenient, slo=slo), high, offers, descending=descending).shares):
            return shares
    while low < high:
        if (shares := divide(lenient, count, offers, descending=descending).shares) is None:
            high = count - 1
        else:
            low, best = count, shares
        count = (low + high + 1) // 2
    return best


def replicate(problem: Problem, wanted: Mapping[str, int]) -> Division:
    """Each cluster is judged alone: it takes all that is wanted of it, or keeps its present share."""
    policy = problem.policy
    if not problem.offers:
        return Division(None, "no cluster is allowed")
    if not any(wanted.values()):
        return Division({})
    able = [each for each in problem.offers if 0 < wanted[each.name] <= each.room]
    # To choose, this is Hybrid with all replicas in the floor.
    size = max(1, problem.replicas)
    seats = [replace(each, room=max(each.room, size), limit=None) for each in able]
    chosen = _best_clusters(replace(problem, replicas=size, floor=size, offers=seats)) if able else []
    if chosen is None:
        rules = " and ".join(map(str, policy.spread))
        return Division(None, f"{rules} cannot be met: {len(able)} of the allowed clusters have room")
    # Where the spread picks only some clusters, one without room is not missed.
    is_choice = chosen and any(rule.most is not None for rule in policy.spread)
    short = [] if is_choice else [each for each in problem.offers if each.room < wanted[each.name]]
    shares = {each.name: wanted[each.name] for each in chosen}
    shares |= {each.name: min(each.present, wanted[each.name]) for each in short}
    faults = [f"{each.name} has room for {each.room} of {wanted[each.name]} replicas" for each in short]
    if not short:
        faults += [f"{rule} is not met" for rule in problem.broken_rules(shares)]
    if any(shares.values()) and not _is_near_enough(problem, shares):
        faults.append(f"{problem.latency_rule} is not met")
    return Division(shares, "; ".join(faults))


def _best_clusters(problem: Problem) -> list[Offer] | None:
    """Those that get the floor: as many as the spread allows, and the best for the objective and the SLOs."""
    policy = problem.policy
    chosen = choose_clusters(policy, problem.offers)
    if not chosen or len(chosen) == len(problem.offers):
        return chosen
    total = problem.replicas + problem.floor * (len(chosen) - 1)
    if policy.minimize is None and policy.slo == Slo() and sum(each.most for each in chosen) >= total:
        return chosen
    as_many = replace(policy, spread=(*policy.spread, Spread("cluster", len(chosen), len(chosen))))
    choice = replace(problem, policy=as_many, total=total, offers=[replace(each, least=0) for each in problem.offers])
    programme = Programme(choice)
    try:
        solved = programme.best(*_goals(choice, programme, {each.name: problem.floor for each in chosen}))
    except OutOfBudget:
        return chosen
    return [each for each in problem.offers if solved.shares[each.name]] if solved else chosen


def choose_clusters(policy: Policy, offers: Sequence[Offer]) -> list[Offer] | None:
    """As many as the spread allows: first those that hold the workload, then the roomiest."""
    seats = [replace(each, least=0, room=1, limit=None) for each in offers]
    problem = Problem(replace(policy, slo=Slo(), minimize=None), len(seats), len(seats), seats)
    if not any(problem.broken_rules({each.name: 1 for each in offers})):
        return list(offers)
    if not offers:
        return None
    # One more cluster gains nearly 1, which outweighs all the ranks together.
    gains = {each.name: place / len(offers) ** 2 - 1 for place, each in enumerate(_ranked(offers))}
    programme = Programme(problem, exact_total=False)
    solved = programme.best(programme.clusters_used(gains))
    return [each for each in offers if solved.shares[each.name]] if solved else None


def _ranked(offers: Sequence[Offer]) -> list[Offer]:
    return sorted(offers, key=lambda each: (each.tier, not each.present, -each.room, each.name))


def floor_of(policy: Policy, replicas: int) -> int:
    return math.ceil(as_written(policy.alpha) * replicas) if policy.strategy == "Hybrid" else 0


def _beyond_bounds(problem: Problem) -> str:
    if not problem.offers:
        return "no cluster is allowed"
    for each in problem.offers:
        if each.least > each.most:
            bound = f"has room for {each.room}" if each.room < each.least else f"may have at most {each.limit}"
            return f"{each.name} must have at least {each.least} replicas, and {bound}"
    if (least := sum(each.least for each in problem.offers)) > problem.total:
        return f"the clusters' minimums add up to {least}, which is more than the {problem.total} replicas"
    if (most := sum(each.most for each in problem.offers)) < problem.total:
        is_limited = any(each.most < each.room for each in problem.offers)
        able = sorted((each for each in problem.offers if each.most), key=lambda each: (-each.most, each.name))
        listed = [f"{each.name} {each.most}" for each in able[:_LISTED_CLUSTERS]]
        if len(able) > _LISTED_CLUSTERS:
            listed.append("...")
        within = " within the policy's limits" if is_limited else ""
        rooms = f" ({', '.join(listed)})" if listed else ""
        return f"the allowed clusters have room for {most} of {problem.total} replicas{within}{rooms}"
    return ""


def _meets_rules(problem: Problem, shares: Mapping[str, int]) -> bool:
    return not any(problem.broken_rules(shares)) and _is_near_enough(problem, shares)


def _is_near_enough(problem: Problem, shares: Mapping[str, int]) -> bool:
    if problem.policy.slo.latency_ms is None:
        return True
    return route(problem, shares) is not None


def _overflow(problem: Problem, shares: Shares) -> Iterator[str]:
    """Where the weights wanted more than there is room for."""
    if problem.policy.weights is not None and any(shares[each.name] == each.room for each in problem.offers):
        ideal = by_rule(replace(problem, offers=[replace(each, room=problem.total) for each in problem.offers]))
        for each in problem.offers:
            if ideal[each.name] > each.room:
                asked = f"{ideal[each.name]} that its weight asks"
                yield f"{each.name} has room for {each.room} of the {asked}; the others take the rest"


def _by_programme(problem: Problem, wanted: Shares) -> Division:
    try:
        programme = Programme(problem)
        if (solved := programme.best(*_goals(problem, programme, wanted))) is None:
            return Division(None, _culprit(problem))
    except OutOfBudget:
        return Division(None, "a division that meets every rule was not found within the search budget")
    shares = solved.shares
    if problem.policy.minimize is None:
        # The programme has chosen the clusters. Among those, the rule's own rounding is kept if it can be.
        chosen = [each for each in problem.offers if shares[each.name]]
        each_used = [replace(each, least=max(each.least, 1)) for each in chosen]
        roundings = (by_rule(replace(problem, offers=offers)) for offers in (chosen, each_used))
        shares = next((each for each in roundings if _meets_rules(problem, each)), shares)
    full = [each for each in problem.offers if 0 < each.room == shares.get(each.name, 0) < problem.total]
    notes = [f"{each.name} is full at {each.room}" for each in full]
    if not solved.is_optimal:
        notes.append("the search ran out of budget, so a better division may exist")
    return Division(shares, notes=notes)


def _goals(problem: Problem, programme: Programme, wanted: Shares) -> Iterator[Terms]:
    """The most important first."""
    policy, present = problem.policy, {each.name: each.present for each in problem.offers}
    if not problem.starts_afresh and any(present.values()):
        yield programme.distance(present, breaks_ties=False)
    yield from programme.overflows()
    if policy.minimize:
        yield programme.objective(policy.minimize)
    else:
        if policy.fewest:
            yield programme.clusters_used()
        yield programme.distance(wanted, breaks_ties=False)
    yield programme.distance(present)


def _culprit(problem: Problem) -> str:
    """Drop the rules one at a time, and keep those without which there would be a solution."""
    policy, slo = problem.policy, problem.policy.slo
    for place in policy.demand if slo.latency_ms is not None else ():
        ms, nearest = min((each.latency_ms[place], each.name) for each in problem.offers if each.most)
        if ms > (slo.latency_ms or 0):
            why = f"the nearest cluster with room to {place} is {nearest}, at {ms:g} ms"
            return f"{problem.latency_rule} cannot be met: {why}"

    def is_possible(rules: Sequence[str]) -> bool:
        spread = tuple(rule for rule in policy.spread if str(rule) in rules)
        latency_ms = slo.latency_ms if problem.latency_rule in rules else None
        survive = slo.survive if problem.survival_rule in rules else None
        relaxed = replace(policy, minimize=None, spread=spread, slo=Slo(latency_ms, survive))
        return Programme(replace(problem, policy=relaxed)).best() is not None

    rules = [*dict.fromkeys(map(str, policy.spread)), *filter(None, (problem.survival_rule, problem.latency_rule))]
    for rule in list(rules):
        if not is_possible(rest := [each for each in rules if each != rule]):
            rules = rest
    together = " together" if len(rules) > 1 else ""
    return f"{' and '.join(rules)} cannot be met{together} by {problem.total} replicas in the allowed clusters' room"


def by_rule(problem: Problem) -> Shares:
    """Ignores spread and SLOs. The shares add up to less than the total only if the clusters are full."""
    offers = sorted(problem.offers, key=lambda each: each.tier)
    shares = {
        each.name: each.least if problem.starts_afresh else max(each.least, min(each.present, each.most))
        for each in offers
    }
    tiers = [list(group) for _, group in groupby(offers, key=lambda each: each.tier)]
    if sum(shares.values()) <= problem.total:
        for tier in tiers:
            shares |= _grown(problem, tier, shares, problem.total - sum(shares.values()))
    else:
        for tier in reversed(tiers):
            shares |= _shrunk(problem, tier, shares, sum(shares.values()) - problem.total)
    return shares


def _grown(problem: Problem, tier: Sequence[Offer], shares: Shares, count: int) -> Shares:
    floor = problem.floor
    if problem.policy.weights is not None:
        given = {each.name: shares[each.name] - floor for each in tier}
        most = {each.name: each.most - floor for each in tier}
        divided = webster(count, {each.name: each.weight for each in tier}, most, given, descending=problem.descending)
        return {name: floor + share for name, share in divided.items()}
    spare = {each.name: each.most - shares[each.name] for each in tier}
    if problem.policy.fewest:
        holders_then_roomiest = sorted(spare, key=lambda name: (shares[name] == floor, -spare[name], name))
        spare = _shortest_prefix(spare, holders_then_roomiest, count)
    added = webster(count, spare, spare, descending=problem.descending)
    return {name: shares[name] + added[name] for name in added}


def _shrunk(problem: Problem, tier: Sequence[Offer], shares: Shares, count: int) -> Shares:
    """No share grows."""
    removable = {each.name: shares[each.name] - each.least for each in tier}
    kept = max(0, sum(removable.values()) - count)
    weights: dict[str, float] = dict(removable)
    if problem.policy.fewest:
        weights = dict(_shortest_prefix(removable, sorted(removable, key=lambda name: (-removable[name], name)), kept))
    elif problem.policy.weights is not None and all(each.weight for each in tier):
        weights = {each.name: each.weight for each in tier}
    divided = webster(kept, weights, removable, descending=problem.descending)
    return {each.name: each.least + divided.get(each.name, 0) for each in tier}


def _shortest_prefix(amounts: Shares, order: Sequence[str], count: int) -> Shares:
    prefix: Shares = {}
    for name in order:
        if count > 0:
            prefix[name] = amounts[name]
            count -= amounts[name]
    return prefix
