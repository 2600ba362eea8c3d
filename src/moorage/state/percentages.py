"""A resource's columns as percentages of each node, in single precision, for bounding scores cheaply.

A pass over them takes half the time of one over the exact columns, and they spare the divisions.
"""

from typing import Any

import numpy as np

from moorage.state.arrays import Numbers, aligned_singles

SLACK = 2.0**-14
"""More than twice what single precision can lose of a percentage up to 100, in the five roundings made here."""
MENDED_SINGLY = 32


class Percentages:
    """They mean nothing on a node that has none of the resource."""

    def __init__(self, allocatable: Numbers, requested: Numbers, padded_free: Numbers) -> None:
        self.stale: list[int] = []
        """The rows whose pods have changed. Beyond `MENDED_SINGLY` all are redone, so no more need be noted."""
        self._exact = allocatable, requested, padded_free
        self._nodes = -1
        self._amount = -1
        """What `_share` is each node's percentage of. The scorers ask about the same amount in turn."""
        self._operand = np.zeros((), np.float32)
        """The same, as NumPy takes it fastest."""
        self._least_free = 0.0
        """No node has less, padded or not. An amount up to this overflows none, which saves a pass."""

    def forget(self) -> None:
        self._nodes = -1

    def requested(self, amount: int, out: Numbers) -> Numbers:
        """With this much more, to within half the slack."""
        if amount != self._amount or self.stale or len(out) != self._nodes:
            self._prepare(amount, len(out))
        np.add(self._requested, self._share, out)
        return out if amount <= self._least_free else np.minimum(out, self._all, out=out)

    def left(self, amount: int, out: Numbers) -> Numbers:
        """With this much more padded demand. Never too low, nor too high by twice the slack."""
        if amount != self._amount or self.stale or len(out) != self._nodes:
            self._prepare(amount, len(out))
        np.subtract(self._left, self._share, out)
        return out if amount <= self._least_free else np.maximum(out, self._none, out=out)

    def _prepare(self, amount: int, nodes: int) -> None:
        stale = self.stale
        if nodes != self._nodes or len(stale) > MENDED_SINGLY:
            self._rebuild(nodes)
        elif stale:
            allocatable, requested, padded_free, requested_cells, left_cells = self._cells
            for row in stale:
                if row < nodes:
                    whole, used, left = allocatable[row] or 1, requested[row], padded_free[row]
                    requested_cells[row], left_cells[row] = used * 100 / whole, left * 100 / whole + SLACK
                    if left < self._least_free or whole - used < self._least_free:
                        self._least_free = min(left, whole - used)
            stale.clear()
        if amount != self._amount:
            self._amount = amount
            self._operand[()] = amount
            np.multiply(self._per_unit, self._operand, self._share)

    def _rebuild(self, nodes: int) -> None:
        allocatable, requested, padded_free = (column[:nodes] for column in self._exact)
        if nodes != self._nodes:
            self._per_unit, self._share, self._requested, self._left = (aligned_singles(nodes) for _ in range(4))
            # NumPy takes the maximum of two arrays in half the time of that of an array and a number.
            self._none, self._all = np.zeros(nodes, np.float32), np.full(nodes, 100, np.float32)
            # A memoryview reads or changes one cell fastest.
            self._cells: list[Any] = [each.data for each in (*self._exact, self._requested, self._left)]
        per_unit = 100 / np.maximum(allocatable, 1)
        self._per_unit[:], self._requested[:] = per_unit, requested * per_unit
        self._left[:] = padded_free * per_unit + SLACK
        self._least_free = float(np.minimum(padded_free, allocatable - requested).min(initial=np.inf))
        self._nodes, self._amount = nodes, -1
        self.stale.clear()
