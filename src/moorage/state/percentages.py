"""A resource's columns as percentages of each node, in single precision, for bounding scores cheaply.

A pass over them takes half the time of one over the exact columns, and they spare the divisions.
"""

import numpy as np

from moorage.state.arrays import Numbers

SLACK = 2.0**-14
"""More than twice what single precision can lose of a percentage up to 100, in the five roundings made here."""
_UPDATED_SINGLY = 32


class Percentages:
    """They mean nothing on a node that has none of the resource."""

    def __init__(self, allocatable: Numbers, requested: Numbers, padded_free: Numbers) -> None:
        self.stale: set[int] = set()
        """The rows whose amounts have changed. They catch up when they are read."""
        self._exact = allocatable, requested, padded_free
        self._nodes = -1

    def requested(self, amount: float, nodes: int) -> Numbers:
        """With this much more, to within half the slack."""
        if self.stale or nodes != self._nodes:
            self._catch_up(nodes)
        percentages = self._per_unit * amount
        percentages += self._requested
        return np.minimum(percentages, self._hundreds, out=percentages)

    def left(self, amount: float, nodes: int) -> Numbers:
        """With this much more padded demand. Never too low, nor too high by twice the slack."""
        if self.stale or nodes != self._nodes:
            self._catch_up(nodes)
        percentages = self._per_unit * -amount
        percentages += self._left
        return np.maximum(percentages, self._zeros, out=percentages)

    def _catch_up(self, nodes: int) -> None:
        if nodes != self._nodes or len(self.stale) > _UPDATED_SINGLY:
            self._rebuild(nodes)
        allocatable, requested, padded_free = self._exact
        while self.stale:
            if (row := self.stale.pop()) < nodes:
                self._per_unit[row] = per_unit = 100 / (allocatable.item(row) or 1)
                self._requested[row] = requested.item(row) * per_unit
                self._left[row] = padded_free.item(row) * per_unit + SLACK

    def _rebuild(self, nodes: int) -> None:
        allocatable, requested, padded_free = (column[:nodes] for column in self._exact)
        per_unit = 100 / np.maximum(allocatable, 1)
        self._per_unit: Numbers = per_unit.astype(np.float32)
        self._requested: Numbers = (requested * per_unit).astype(np.float32)
        self._left: Numbers = (padded_free * per_unit + SLACK).astype(np.float32)
        # NumPy takes the maximum of two arrays in half the time of that of an array and a number.
        self._zeros, self._hundreds = np.zeros(nodes, np.float32), np.full(nodes, 100, np.float32)
        self._nodes = nodes
        self.stale.clear()
