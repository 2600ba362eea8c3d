"""What each node has, and what the pods on it have asked for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from moorage.state.arrays import EXACT_IN_FLOAT, Numbers, Rows, floor_divide, read_only
from moorage.state.loads import HAS_SLOT, SLOTS, load_of_node
from moorage.state.percentages import MENDED_SINGLY, Percentages
from moorage.state.pods import PodRecord
from moorage.state.traits import Traits

_MOST_COPIES = 2.0**31


class _BothCells:
    """Writes a cell of the exact column, and rounds it into the float one."""

    def __init__(self, exact: Numbers, rounded: Numbers) -> None:
        self._exact, self._rounded = exact, rounded

    def __getitem__(self, row: int) -> Any:
        return self._exact[row]

    def __setitem__(self, row: int, value: int) -> None:
        self._exact[row], self._rounded[row] = value, float(value)


class ResourceColumns:
    """One resource on every node. The columns are longer than the node table, so that adding a node is cheap."""

    allocatable: Numbers
    requested: Numbers
    free: Numbers
    padded_free: Numbers
    """As `free`, with the defaults that NodeResourcesFit's score assumes of pods that ask for nothing."""
    zeros: Numbers
    """NumPy takes the maximum of two arrays in half the time of that of an array and a number."""
    exact_free: Numbers
    """`free` itself, until the resource is widened."""

    def __init__(self, capacity: int) -> None:
        self._exact: Numbers | None = None
        """Once widened, the table in Python's integers. So what a huge amount rounds away comes back as it leaves."""
        self._adopt(np.zeros((4, capacity)))

    def _adopt(self, table: Numbers) -> None:
        self._table, exact = table, self._exact
        self.zeros = read_only(np.zeros_like(table[0]))
        self.allocatable, self.requested, self.free, self.padded_free = read_only(table)
        self.percentages = Percentages(self.allocatable, self.requested, self.padded_free)
        self.is_wide = exact is not None
        self.exact_free = self.free if exact is None else read_only(exact[2])
        self.operand: type[float] = float if exact is None else int
        """Gives an amount the type of `exact_free`, which saves NumPy a conversion as dear as the operation."""
        # A memoryview changes one cell fastest.
        cells: list[Any] = [each.data for each in table] if exact is None else list(map(_BothCells, exact, table))
        self._allocatable, requested, self._free, self._padded_free = cells
        self.charged = requested, self._free, self._padded_free, self.percentages.stale
        """What `ResourceTable.charge` writes to."""

    def room(self, amount: float, rows: Rows) -> Numbers:
        """How many times the amount is free on each of these nodes."""
        if not self.is_wide:
            return floor_divide(np.maximum(self.free[rows], self.zeros[rows]), amount)
        # Callers turn counts into integers, and add them up.
        return (self.exact_free[rows] // int(amount)).astype(float).clip(0, _MOST_COPIES)

    def wide_percentage(self, amount: int, rows: Rows | int, *, used: bool) -> Numbers:
        """How much of a widened resource would be used, or left, with this much more padded demand on each node."""
        assert self._exact is not None
        whole, left = self._exact[0][rows], np.maximum(self._exact[3][rows] - amount, 0)
        return np.array((whole - left if used else left) * 100 // np.maximum(whole, 1), float)

    def grow(self, capacity: int) -> None:
        added = (4, capacity - self._table.shape[1])
        if self._exact is not None:
            self._exact = np.hstack([self._exact, np.zeros(added, object)])
        self._adopt(np.hstack([self._table, np.zeros(added)]))

    @property
    def is_used(self) -> bool:
        return bool(self._table.any())

    def widen(self) -> None:
        if self._exact is None:
            self._exact = np.array([list(map(int, column)) for column in self._table.tolist()], object)
            self._adopt(self._table)

    def set_allocatable(self, row: int, amount: int) -> None:
        added = amount - self._allocatable[row]
        self._allocatable[row] = amount
        self._free[row] += added
        self._padded_free[row] += added
        self.percentages.forget()

    def measure(self, rows: Rows, allocatable: Numbers, free: Numbers) -> None:
        """For a gauge, whose amounts are worked out and never charged."""
        self._table[:, rows] = allocatable, allocatable - free, free, free


class Gauge(str):
    """A name that stands where a resource's does, for an amount that no pod requests, such as a count of devices.

    A pod fits only where the amount is free, but may fail there all the same. The text is for people: gauges that read
    alike are still different ones.
    """

    __slots__ = ()
    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    def columns(self) -> ResourceColumns:
        raise NotImplementedError

    def amount_of(self, pod: PodRecord) -> int:
        """The most that a placed pod's leaving frees, or the least that a pending pod will take."""
        raise NotImplementedError


def request_of(pod: PodRecord, name: str) -> int:
    """Of a resource or a gauge."""
    return name.amount_of(pod) if isinstance(name, Gauge) else pod.traits.demand.requests.get(name, 0)


class ResourceTable:
    """One set of columns for each resource. On every row, free is allocatable less what the pods there request."""

    def __init__(self) -> None:
        self._capacity = 64
        self.loads = [0] * self._capacity
        self._open_rows = set[int]()
        self.columns = dict[str, ResourceColumns]()
        self.absent = ResourceColumns(self._capacity)
        """Stands for any resource that no node offers and no placed pod requests."""
        self.has_widened = False
        """Whether some amount has been too large to be exact in float64."""

    def of(self, name: str) -> ResourceColumns:
        """Read its columns afresh each time: they are replaced when they grow or widen."""
        return self.columns.get(name) or (name.columns() if isinstance(name, Gauge) else self.absent)

    def set_allocatable(self, row: int, before: Mapping[str, int], after: Mapping[str, int]) -> None:
        if row >= self._capacity:
            self._capacity *= 4
            self.loads += [0] * (self._capacity - len(self.loads))
            for columns in (self.absent, *self.columns.values()):
                columns.grow(self._capacity)
        self.loads[row] += load_of_node(after) - (load_of_node(before) if before else 0)
        for name in before:
            self.columns[name].set_allocatable(row, 0)
        for name, amount in after.items():
            self._able_to_hold(name, amount).set_allocatable(row, amount)
        self._note_slots(row, self.of(SLOTS).exact_free.item(row))

    def supply(self, row: int, name: str, amount: int) -> None:
        """Of a resource that devices may provide. The node's load counts it with those."""
        self._able_to_hold(name, amount).set_allocatable(row, amount)

    def charge(self, row: int, traits: Traits, pods: int) -> None:
        """Add the demand of one pod, or with `pods` of -1 take it away."""
        self.loads[row] += traits.load if pods == 1 else traits.load * pods
        for name, requested, padded in traits.demand.charges:
            columns = self.columns.get(name)
            if columns is None or padded >= EXACT_IN_FLOAT:
                columns = self._able_to_hold(name, padded)
            if pods != 1:
                requested, padded = requested * pods, padded * pods
            used, free, padded_free, stale = columns.charged
            used[row] += requested
            free[row] = left = free[row] - requested
            padded_free[row] -= padded
            if len(stale) <= MENDED_SINGLY:
                stale.append(row)
            if left <= 1 and name == SLOTS:
                self._note_slots(row, left)

    def forget_unused(self) -> None:
        self.columns = {name: columns for name, columns in self.columns.items() if columns.is_used}

    def _note_slots(self, row: int, left: float) -> None:
        if (left >= 1) != (row in self._open_rows):
            self._open_rows ^= {row}
            self.loads[row] += HAS_SLOT if left >= 1 else -HAS_SLOT

    def _able_to_hold(self, name: str, amount: int) -> ResourceColumns:
        columns = self.columns.get(name) or self.columns.setdefault(name, ResourceColumns(self._capacity))
        if amount >= EXACT_IN_FLOAT:
            columns.widen()
            self.has_widened = True
        return columns
