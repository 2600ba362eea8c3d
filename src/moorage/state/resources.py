"""What each node has, and what the pods on it have asked for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from moorage.state.arrays import EXACT_IN_FLOAT, Numbers, Rows, floor_divide, read_only
from moorage.state.loads import load_of_node
from moorage.state.traits import Traits


class ResourceColumns:
    """One resource on every node. The columns are longer than the node table, so that adding a node is cheap."""

    allocatable: Numbers
    requested: Numbers
    free: Numbers
    padded_free: Numbers
    """As `free`, with the defaults that NodeResourcesFit's score assumes of pods that ask for nothing."""
    zeros: Numbers
    """NumPy takes the maximum of two arrays in half the time of that of an array and a number."""

    def __init__(self, capacity: int) -> None:
        self._adopt(np.zeros((4, capacity)))

    def _adopt(self, table: Numbers) -> None:
        self._table = table
        self.zeros = read_only(np.zeros_like(table[0]))
        self.allocatable, self.requested, self.free, self.padded_free = read_only(table)
        self.operand: type[float] = float if table.dtype.kind == "f" else int
        """Gives an amount the columns' type, which saves NumPy a conversion as dear as the operation."""
        # A memoryview changes one cell fastest, but only NumPy's integers wrap round as upstream's do.
        cells: list[Any] = [column.data if table.dtype.kind == "f" else column for column in table]
        self._allocatable, self._requested, self._free, self._padded_free = cells

    def room(self, amount: float, rows: Rows) -> Numbers:
        """How many times the amount is free on each of these nodes."""
        return floor_divide(np.maximum(self.free[rows], self.zeros[rows]), amount)

    def grow(self, capacity: int) -> None:
        table = np.zeros((4, capacity), self._table.dtype)
        table[:, : self._table.shape[1]] = self._table
        self._adopt(table)

    @property
    def is_used(self) -> bool:
        return bool(self._table.any())

    def widen(self) -> None:
        if self._table.dtype.kind == "f":
            self._adopt(self._table.astype(np.int64))

    def set_allocatable(self, row: int, amount: int) -> None:
        added = amount - self._allocatable[row]
        self._allocatable[row] = amount
        self._free[row] += added
        self._padded_free[row] += added

    def charge(self, row: int, requested: int, padded: int) -> None:
        self._requested[row] += requested
        self._free[row] -= requested
        self._padded_free[row] -= padded


class ResourceTable:
    def __init__(self) -> None:
        self._capacity = 64
        self.loads = [0] * self._capacity
        self.columns = dict[str, ResourceColumns]()
        self.absent = ResourceColumns(self._capacity)
        """Stands for any resource that no node offers and no placed pod requests."""
        self.absent.widen()
        self.has_widened = False
        """Whether some amount has been too large for float64."""

    def of(self, name: str) -> ResourceColumns:
        """Read its columns afresh each time: they are replaced when they grow or widen."""
        return self.columns.get(name, self.absent)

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

    def charge(self, row: int, traits: Traits, pods: int) -> None:
        """Add the demand of one pod, or with `pods` of -1 take it away."""
        self.loads[row] += traits.load * pods
        for name, requested, padded in traits.demand.charges:
            columns = self.columns.get(name)
            if columns is None or padded >= EXACT_IN_FLOAT:
                columns = self._able_to_hold(name, padded)
            columns.charge(row, requested * pods, padded * pods)

    def forget_unused(self) -> None:
        self.columns = {name: columns for name, columns in self.columns.items() if columns.is_used}

    def _able_to_hold(self, name: str, amount: int) -> ResourceColumns:
        columns = self.columns.get(name) or self.columns.setdefault(name, ResourceColumns(self._capacity))
        if amount >= EXACT_IN_FLOAT:
            columns.widen()
            self.has_widened = True
        return columns
