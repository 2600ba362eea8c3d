"""How much of a node's free GPU is still of use, and how much of that a pod would cost. Amounts are thousandths.

A node's *worth* is a weighted mean of three estimates of what later pods will get out of it:

- **Reachable:** the free GPU that the next pod could use, if it is drawn from the shapes that run. This is the measure
  of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023). It looks one pod ahead, and the others look further.
- **Fed:** the free GPU for which the node has CPU and memory left, at the rate at which pods take those.
- **Filled:** what each card would hand out in the end, if shares kept coming in their present proportions.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from moorage.state.arrays import Indexes, Mask, Numbers, read_only

WHOLE = 1000
UNUSABLE = WHOLE + 1
"""The size of a request on a card that cannot serve it."""
_REACHABLE, _FED, _FILLED = 1 / 8, 2 / 8, 5 / 8
_UNTOUCHED = 50
"""What a card is worth for being whole. It can serve any shape, also those that have not come yet."""
_PATIENCE = 0.03
"""A gap that only this part of all requests could use has an even chance of being filled."""
_LEAST_SHARE = 10
"""Smaller shares count as this, which bounds the steps that `filled` takes."""
_MOST_SIZES = 100
"""Beyond so many, shares are rounded up to hundredths. Otherwise each new size would cost a new and larger table."""


class Shapes(NamedTuple):
    """The pods that are expected. A *want* is what a shape asks of GPUs, and several shapes may have the same."""

    pods: Numbers
    """[shape]"""
    requests: Numbers
    """[resource, shape], of CPU and memory."""
    want: Indexes
    """[shape]"""
    cards: Numbers
    """[want]: how many it takes."""
    sizes: Numbers
    """[want, model]: what it takes of each."""
    rates: Numbers
    """[resource]: how much goes with a thousandth of a GPU."""
    filled: Numbers
    """[model, free]"""


class Hosts(NamedTuple):
    """Some nodes, as they are or as a pod would leave them. The last axis is the node, since it is the longest."""

    spare: Numbers
    """[resource, node]"""
    free: Numbers
    """[card, node]"""
    models: Indexes
    """[card, node]"""
    suits: Mask
    """[shape, node]: whether the node's labels and taints let such a pod in."""

    def at(self, nodes: Indexes) -> "Hosts":
        """A copy."""
        return Hosts._make([column.take(nodes, axis=1) for column in self])


def filled(sizes: Numbers, pods: Numbers) -> Numbers:
    """For each amount that a card may have free, how much of it these requests are expected to use up."""
    counts = np.bincount(np.maximum(sizes, _LEAST_SHARE), pods, UNUSABLE)[:UNUSABLE]
    if np.count_nonzero(counts) > _MOST_SIZES:
        counts = np.bincount(-(-np.arange(UNUSABLE) // _LEAST_SHARE) * _LEAST_SHARE, counts)
    return _filled(tuple([(size, leading_bits(int(counts[size]), 2)) for size in np.flatnonzero(counts).tolist()]))


def leading_bits(number: int, bits: int) -> int:
    dropped = max(number.bit_length() - bits, 0)
    return number >> dropped << dropped


def digests(table: Numbers) -> Numbers:
    """A hash of each column of integers. Sorting these finds equal columns far sooner than sorting the columns."""
    hashes: Numbers = _factors(len(table)) @ table.astype(np.uint64)
    return hashes


@cache
def _factors(count: int) -> Numbers:
    return np.array([pow(0x9E3779B97F4A7C15, power + 1, 2**64) for power in range(count)], np.uint64)


@lru_cache(maxsize=256)
def _filled(counts: tuple[tuple[int, int], ...]) -> Numbers:
    table = np.zeros(WHOLE + 1)
    if counts:
        sizes, pods = np.array(counts).T
        step = counts[0][0]  # An entry depends only on those that are at least the smallest share below it.
        for start in range(step, WHOLE + 1, step):
            left = np.arange(start, min(start + step, WHOLE + 1))[:, None] - sizes
            fitting = (left >= 0) * pods
            used = (fitting * (sizes + table[np.maximum(left, 0)])).sum(axis=1)
            table[start : start + step] = used / (fitting.sum(axis=1) + _PATIENCE * pods.sum())
    # Whole numbers add up exactly, so the order of a node's cards cannot tip a tie.
    return read_only(table.round())


def worth(hosts: Hosts, shapes: Shapes) -> Numbers:
    spare, free, models, suits = hosts
    serves = shapes.sizes.take(models, axis=1) <= free  # [want, card, node]
    reachable = (serves * free).sum(axis=1) * (serves.sum(axis=1) >= shapes.cards[:, None])
    fits = suits & (shapes.requests[0, :, None] <= spare[0]) & (shapes.requests[1, :, None] <= spare[1])
    expected = np.einsum("s,sn->n", shapes.pods, reachable[shapes.want] * fits) / shapes.pods.sum()
    fed = np.minimum(free.sum(axis=0), (np.maximum(spare, 0) / shapes.rates[:, None]).min(axis=0))
    mean = _REACHABLE * expected + _FED * fed + _FILLED * shapes.filled[models, free].sum(axis=0)
    total: Numbers = mean + _UNTOUCHED * (free == WHOLE).sum(axis=0)
    return total


def ways_to_take(hosts: Hosts, sizes: Numbers, cards: int) -> tuple[Indexes, Numbers]:
    """Each way's node, in ascending order, and what it takes of each card. Every node has at least one.

    A lone card may be any that has room. Several are those with the least to spare. A node with too few gives what it
    has: the filters have passed it, so the pod's GPUs are of a kind that is not weighed.
    """
    size = sizes[hosts.models]
    slack = np.where(size <= hosts.free, hosts.free - size, UNUSABLE)
    has_room, width = slack < UNUSABLE, len(size)
    if cards != 1:
        is_taken = has_room & (slack.argsort(axis=0, kind="stable").argsort(axis=0) < cards)
        return np.arange(size.shape[1]), size * is_taken
    state = hosts.models * UNUSABLE + hosts.free
    has_earlier_twin = ((state[:, None] == state) & np.tri(width, k=-1, dtype=bool)[:, :, None]).any(axis=1)
    is_tried = has_room & ~has_earlier_twin
    is_tried[0] |= ~has_room.any(axis=0)
    nodes, card = is_tried.T.nonzero()
    taken = np.zeros((width, len(nodes)), size.dtype)
    taken[card, np.arange(len(nodes))] = (size * has_room)[card, nodes]
    return nodes, taken


def losses(hosts: Hosts, shapes: Shapes, requests: Numbers, cards: int, nodes: Indexes, taken: Numbers) -> Numbers:
    """The worth that each of those ways would cost."""
    count = hosts.free.shape[1]
    both = hosts.at(np.concatenate([np.arange(count), nodes]))
    both.spare[:, count:] -= requests[:, None]
    both.free[:, count:] -= taken
    worths = worth(both, shapes)
    # A card that is not weighed must not look like one that costs nothing.
    lost: Numbers = worths[nodes] - worths[count:] + (WHOLE + _UNTOUCHED) * (cards - np.count_nonzero(taken, axis=0))
    return lost
