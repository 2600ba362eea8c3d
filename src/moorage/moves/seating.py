"""On which nodes of a domain some waiting pods would cost the least, by a table that also bounds every other choice."""

from collections.abc import Callable, Iterator
from math import inf

import numpy as np

from moorage.state.arrays import Indexes, Numbers

Load = tuple[int, ...]
"""How many pods of each role."""


class Seating:
    def __init__(self, rows: Indexes, counts: Load, costs_on: Callable[[int], dict[Load, float]]) -> None:
        """`costs_on` gives, for each load that a node could take, a lower bound on the cost of making room for it."""
        priced = [(row, costs) for row in rows.tolist() if (costs := costs_on(row))]
        self.rows = [row for row, _ in priced]
        self._loads = sorted({load for _, costs in priced for load in costs}, reverse=True)
        table = [[costs.get(load, inf) for _, costs in priced] for load in self._loads]
        self._costs: Numbers = np.array(table).reshape(len(self._loads), len(priced))
        self._least = np.full((len(priced) + 1, *(count + 1 for count in counts)), inf)
        """[first node, pods left of each role...]: the cost of seating those on the nodes from there on."""
        self._least[(-1, *(0 for _ in counts))] = 0
        shifts = {load: _shift(load, counts) for load in self._loads}
        for index in reversed(range(len(priced))):
            here, rest = self._least[index], self._least[index + 1]
            here[...] = rest
            for load, cost in priced[index][1].items():
                after, before = shifts[load]
                np.minimum(here[after], rest[before] + cost, out=here[after])
        self.floor = float(self._least[(0, *counts)])

    def choices(self, first: int, left: Load) -> Iterator[tuple[float, int, Load, float]]:
        """The next node to use, cheapest first: the cost of all that is left, its index, its load, and the rest's."""
        loads = [at for at, load in enumerate(self._loads) if all(a <= b for a, b in zip(load, left, strict=True))]
        if not loads:
            return
        later = np.array([self._least[first + 1 :].T[_less(left, self._loads[at])[::-1]] for at in loads])
        totals = later + self._costs[loads, first:]
        for cell in totals.argsort(None, kind="stable"):
            at, offset = divmod(int(cell), totals.shape[1])
            if totals[at, offset] == inf:
                return
            yield float(totals[at, offset]), first + offset, self._loads[loads[at]], float(later[at, offset])


def _less(counts: Load, load: Load) -> Load:
    return tuple([a - b for a, b in zip(counts, load, strict=True)])


def _shift(load: Load, counts: Load) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    return tuple(slice(each, None) for each in load), tuple(slice(0, each + 1) for each in _less(counts, load))
