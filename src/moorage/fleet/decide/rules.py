"""Division by weights, by free room, or into few clusters: Karmada's rules, kept within each cluster's room."""

from collections.abc import Sequence
from itertools import groupby

from moorage.fleet.decide.problem import Offer, Problem, Shares
from moorage.fleet.decide.webster import webster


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
