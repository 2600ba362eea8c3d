"""How one resource is divided among siblings. Each argument has an entry for each of them."""

import numpy as np

from moorage.state.arrays import Numbers


def pour(total: float, weights: Numbers, wanted: Numbers, guarantees: Numbers) -> Numbers:
    """Volcano's `proportion`. It repeats with the remainder until nothing changes, and this is where that ends.

    A queue is raised to its guarantee after the first round, and still has its part of what is left.
    """
    shares = np.maximum(guarantees, np.minimum(wanted, weights * (total / (weights.sum() or 1))))
    left, open_ = total - shares.sum(), np.flatnonzero(wanted > shares)
    if left <= 0 or not len(open_):
        return shares
    lacks, weights = (wanted - shares)[open_], weights[open_]
    order = np.argsort(lacks / weights)
    # The level to which the others would rise, for each number of queues that are filled first.
    filled, its_weight = lacks[order], weights[order]
    levels = (left - (filled.cumsum() - filled)) / its_weight[::-1].cumsum()[::-1]
    shares[open_] += np.minimum(lacks, weights * levels.max())
    return shares


def divide(total: float, quotas: Numbers, weights: Numbers, wanted: Numbers, priorities: Numbers) -> Numbers:
    """KAI's fair share: quotas first, then the rest by priority and weight, in whole units. Ties go to the earlier."""
    shares = np.minimum(quotas, wanted)
    left, fractions = total - shares.sum(), np.zeros(len(shares))
    for priority in np.unique(priorities[(wanted > shares) & (weights > 0)])[::-1]:
        while left > 0 and len(open_ := np.flatnonzero((priorities == priority) & (wanted > shares) & (weights > 0))):
            offers, lacks = left * (weights[open_] / weights[open_].sum()), (wanted - shares)[open_]
            taken = np.where(lacks <= offers, lacks, np.floor(offers))
            fractions[open_] = np.where(lacks <= offers, 0, offers - taken)
            shares[open_] += taken
            left -= taken.sum()
            if not (lacks < offers).any():
                break
    rounded_down = np.flatnonzero(fractions)
    in_turn = rounded_down[np.lexsort((-fractions[rounded_down], -priorities[rounded_down]))]
    shares[in_turn] += np.clip(left - np.arange(len(in_turn)), 0, 1)
    return shares
