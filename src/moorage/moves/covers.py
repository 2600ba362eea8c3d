"""Which of a node's pods free enough of it, the cheapest sets first."""

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate, count
from math import ceil, inf
from operator import add, gt, sub
from typing import NamedTuple

import numpy as np

from moorage.state.arrays import Numbers
from moorage.state.pods import PodRecord

_TRIED_IN_ORDER, _TRIED = 150, 1500
_Branch = tuple[float, int, int, float, tuple[float, ...], tuple[PodRecord, ...]]
"""Its bound, minus the options decided, a serial number, its cost, what it still lacks, and its pods."""


class Option(NamedTuple):
    """A pod, or its whole gang."""

    pod: PodRecord
    cost: float
    frees: tuple[float, ...]


class Cover(NamedTuple):
    cost: float
    pods: tuple[PodRecord, ...]
    floor: float
    """No set that is still to come, or that will never be tried, costs less."""


def rough_floors(options: Sequence[Option], shortages: Numbers) -> Numbers:
    """For each row of [shortage, resource], a quick bound: the fewest options that could do, at the lowest costs."""
    frees = np.array([each.frees for each in options], float).reshape(len(options), shortages.shape[1])
    totals = np.vstack([np.zeros(shortages.shape[1]), np.sort(frees, 0)[::-1].cumsum(0)])
    fewest = (totals < shortages[:, None]).sum(1).max(1, initial=0)
    floors: Numbers = np.array([0, *accumulate(sorted(each.cost for each in options)), inf])[fewest]
    return floors


def covers(options: Sequence[Option], shortage: Sequence[float]) -> Iterator[Cover]:
    """Sets that make up the shortage. The last has an infinite cost, and only tells its floor.

    The search is best first. On a crowded node it then goes depth first, largest pods first, to be sure of some set.
    """
    short = [axis for axis, amount in enumerate(shortage) if amount > 0]
    lack = tuple([shortage[axis] for axis in short])
    useful = [(frees, each) for each in options if any(frees := tuple([each.frees[axis] for axis in short]))]
    useful.sort(key=lambda pair: (-sum([min(a / b, 1) for a, b in zip(pair[0], lack, strict=True)]), pair[1].cost))
    backwards, nothing = [frees for frees, _ in reversed(useful)], (0.0,) * len(lack)
    totals = [*accumulate(backwards, lambda a, b: tuple(map(add, a, b)), initial=nothing)][::-1]
    largest = [*accumulate(backwards, lambda a, b: tuple(map(max, a, b)), initial=nothing)][::-1]
    cheapest = [*accumulate([each.cost for _, each in reversed(useful)], min, initial=inf)][::-1]

    branches: list[_Branch] = []
    tried, floor, serial = 0, inf, count()

    def branch(index: int, cost: float, left: tuple[float, ...], pods: tuple[PodRecord, ...]) -> None:
        if any(map(gt, left, totals[index])):
            return
        more = max([ceil(a / b) for a, b in zip(left, largest[index], strict=True) if a > 0], default=0)
        entry = cost + (more and more * cheapest[index]), -index, next(serial), cost, left, pods
        heappush(branches, entry) if tried < _TRIED_IN_ORDER else branches.append(entry)

    branch(0, 0.0, lack, ())
    while branches and tried < _TRIED:
        bound, depth, _, cost, left, pods = heappop(branches) if tried < _TRIED_IN_ORDER else branches.pop()
        if (tried := tried + 1) == _TRIED_IN_ORDER:
            floor = bound
            branches.sort(key=lambda each: -each[1])
        if max(left, default=0) <= 0:
            yield Cover(cost, pods, min(cost, floor))
            continue
        frees, option = useful[-depth]
        branch(1 - depth, cost, left, pods)
        if any(a > 0 and b > 0 for a, b in zip(left, frees, strict=True)):
            branch(1 - depth, cost + option.cost, tuple(map(sub, left, frees)), (*pods, option.pod))
    yield Cover(inf, (), floor if branches else inf)
