"""The room that is waited for, as columns, so that a node is weighed against all of it at once."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.framework.holds import is_named
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.resources import Gauge

Owner = TypeVar("Owner")
EVICTS_NOBODY = -np.inf
BY_TAINTS, OTHERWISE = 0, 1
"""Why a node is closed. A cordon counts as a taint."""
_CELLS_AT_ONCE = 1 << 18
_BITS = np.array([0x80 >> place for place in range(8)], np.uint8)
_ROUNDING = 1 - 1e-9


class Want(NamedTuple):
    """Room for one pod."""

    needs: Mapping[str, int]
    below: float
    """It may evict pods below this priority."""
    closed: Mask
    """[cause, node]: the nodes that are closed to it anyway."""
    missing: float = 0
    """How many more such pods must fit before that is of any use to the owner."""
    priority: float = np.inf
    """Room that is held for lone pods of this priority or above is of no use to it."""


def _bits(rows: Indexes) -> NDArray[np.uint8]:
    return _BITS.take(rows & 7)


class Wants(Generic[Owner]):
    """Every answer errs towards hope, so the real filters have the last word."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.owners: dict[int, Owner] = {}
        self._spare: list[int] = []
        self._needs: dict[str, Numbers] = {}
        """By resource. Where none of it is asked for, minus infinity, which even an overcommitted node has."""
        self._askers = Counter[str]()
        """By resource. A column goes with the last want that asks for it."""
        self._below, self._priorities = np.empty(0), np.empty(0)
        self._highest_below: int | None = None
        self.since = np.empty(0)
        """It has been weighed against everything up to this moment. Infinite for a slot that is not in use."""
        self.missing = np.empty(0)
        self._closed = np.zeros((0, 2, 0), np.uint8)
        """[want, cause, node], eight nodes to the byte. So a node that is uncordoned stays closed for its labels."""
        self._names: list[str] = []
        """The node that each column of `_closed` stands for."""

    @property
    def highest_below(self) -> int:
        """No want may evict a pod of this priority or above."""
        if self._highest_below is None:
            self._highest_below = int(self._below.max(initial=-(2.0**62)))
        return self._highest_below

    def add(self, owner: Owner, want: Want, since: int) -> int:
        """Returns the slot. Changes of nodes must have been followed."""
        if not self.owners:
            self.follow_nodes()
        if not self._spare:
            self._grow(max(16, len(self.since)))
        slot = self._spare.pop()
        for name, amount in want.needs.items():
            if isinstance(name, Gauge):
                continue  # It can rise while no pod leaves, as when a claim is deallocated.
            if name not in self._needs:
                self._needs[name] = np.full(len(self.since), -np.inf)
            self._needs[name][slot] = amount * _ROUNDING
            self._askers[name] += 1
        self.owners[slot], self.since[slot], self.missing[slot] = owner, since, want.missing
        self._below[slot], self._priorities[slot] = want.below, want.priority
        self._highest_below = None
        packed = np.packbits(want.closed, 1)
        self._closed[slot, :, : packed.shape[1]] = packed
        return slot

    def remove(self, slot: int) -> None:
        del self.owners[slot]
        self._spare.append(slot)
        self.since[slot], self._below[slot] = np.inf, EVICTS_NOBODY
        self._highest_below = None
        for name in [name for name, column in self._needs.items() if column.item(slot) != -np.inf]:
            self._needs[name][slot] = -np.inf
            self._askers[name] -= 1
            if not self._askers[name]:
                del self._needs[name], self._askers[name]

    def follow_nodes(self) -> None:
        """Nodes have come or gone, so some rows stand for other nodes now."""
        names, known = self._cluster.nodes.names, self._names
        if (lacking := -(-len(names) // 8) - self._closed.shape[2]) > 0:
            self._closed = np.pad(self._closed, ((0, 0), (0, 0), (0, lacking + 16)))
        if self.owners:
            common = min(len(names), len(known))
            moved = [] if names[:common] == known[:common] else [i for i in range(common) if names[i] != known[i]]
            for row in (*moved, *range(common, len(names))):
                self.reopen(row, slice(None))
        self._names = list(names)

    def reopen(self, row: int, cause: int | slice, slots: Sequence[int] | slice = slice(None)) -> None:
        if self.owners:
            self._closed[slots, cause, row >> 3] &= 0xFF ^ (0x80 >> (row & 7))

    def close(self, slot: int, rows: Indexes, closed: Mask) -> None:
        causes, places = closed.nonzero()
        np.bitwise_or.at(self._closed[slot], (causes, rows[places] >> 3), _bits(rows[places]))

    def met_on(
        self, rows: Indexes, moments: Numbers, unbarred: Mapping[int, Collection[int]]
    ) -> Iterator[tuple[Indexes, Indexes, Numbers]]:
        """The wants that nodes which changed at these moments may meet: slots, rows, and how many pods fit there.

        By row, `unbarred` has the slots for which the node counts as open, because evictions could open it.
        """
        step = max(1, _CELLS_AT_ONCE // len(self.since))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            reach = self._within_reach(some)
            met = self.since < moments[start : start + step, None]
            for name, amounts in reach.items():
                met &= amounts >= self._needs[name]
            if not met.any():
                continue
            closed = self._closed[:, :, some >> 3]
            is_open = ((closed[:, BY_TAINTS] | closed[:, OTHERWISE]) & _bits(some)).T == 0
            for place, row in enumerate(some.tolist() if unbarred else ()):
                is_open[place, list(unbarred.get(row, ()))] = True
            places, slots = (met & is_open).nonzero()
            if len(slots):
                yield slots, some[places], self._copies(reach, places, slots)

    def _copies(self, reach: Mapping[str, Numbers], places: Indexes, slots: Indexes) -> Numbers:
        copies = np.full(len(slots), np.inf)
        for name, amounts in reach.items() if self.missing[slots].any() else ():
            needs, there = self._needs[name][slots], amounts[places, slots if amounts.shape[1] > 1 else 0]
            asked = needs > 0
            copies[asked] = np.minimum(copies[asked], np.floor(there[asked] / needs[asked]))
        return copies

    def _within_reach(self, rows: Indexes) -> dict[str, Numbers]:
        """By resource, [node, want]: what is free and not held, or would be without the pods that may be evicted."""
        cluster, below = self._cluster, self._below
        reach = {name: cluster.resources.of(name).free[rows][:, None] for name in self._needs}
        may_evict = cluster.placed.any_below(highest := self.highest_below)
        if not reach or not (may_evict or cluster.holds):
            return reach
        table = np.array(list(reach.values())).repeat(len(below), 2)
        for place, row in enumerate(rows.tolist()):
            by_priority: dict[int, list[Mapping[str, int]]] = {}
            node = cluster.nodes.names[row]
            for pod in () if cluster.resources.has_widened else cluster.holds.get(node, ()):
                if not is_named(pod):
                    held = np.array([pod.traits.demand.requests.get(name, 0) for name in reach], float)
                    table[:, place] -= held[:, None] * (self._priorities <= pod.priority)
            for pod in cluster.pods_on(node) if may_evict else ():
                if pod.priority < highest:
                    by_priority.setdefault(pod.priority, []).append(pod.traits.demand.requests)
            for priority, requests in by_priority.items():
                freed = np.array([sum([each.get(name, 0) for each in requests]) for name in reach], float)
                if cluster.resources.has_widened:
                    freed[:] = 2.0**1000  # Sums of such amounts are not exact.
                table[:, place] += freed[:, None] * (below > priority)
        return dict(zip(reach, table, strict=True))

    def _grow(self, extra: int) -> None:
        self._spare += reversed(range(len(self.since), len(self.since) + extra))
        self._needs = {name: np.append(column, np.full(extra, -np.inf)) for name, column in self._needs.items()}
        self._below = np.append(self._below, np.full(extra, EVICTS_NOBODY))
        self._priorities = np.append(self._priorities, np.full(extra, np.inf))
        self.since = np.append(self.since, np.full(extra, np.inf))
        self.missing = np.append(self.missing, np.zeros(extra))
        self._closed = np.vstack([self._closed, np.zeros((extra, *self._closed.shape[1:]), np.uint8)])
