"""A resource's columns as percentages of each node, in single precision, for bounding scores cheaply.

A pass over them takes half the time of one over the exact columns, and they spare the divisions.
"""

from functools import lru_cache

import numpy as np

from moorage.state.arrays import Numbers, read_only

SLACK = 2.0**-14
"""More than twice what single precision can lose of a percentage up to 100, in the five roundings made here."""
MENDED_SINGLY = 32


@lru_cache(maxsize=2)
def _filled(nodes: int, value: int) -> Numbers:
    """NumPy takes the maximum of two arrays in half the time of that of an array and a number."""
    return read_only(np.full(nodes, value, np.float32))


class Percentages:
    """They mean nothing on a node that has none of the resource."""

    def __init__(self, allocatable: Numbers, requested: Numbers, padded_free: Numbers) -> None:
        self.stale: list[int] = []
        """The rows whose pods have changed. Beyond `MENDED_SINGLY` all are redone, so no more need be noted."""
        self._exact = allocatable, requested, padded_free
        self._nodes = -1

    def forget(self) -> None:
        self._nodes = -1

    def requested(self, amount: float, nodes: int) -> Numbers:
        """With this much more, to within half the slack."""
        if self.stale or nodes != self._nodes:
            self._catch_up(nodes)
        percentages = self._per_unit * amount
        percentages += self._requested
        return np.minimum(percentages, _filled(nodes, 100), out=percentages)

    def left(self, amount: float, nodes: int) -> Numbers:
        """With this much more padded demand. Never too low, nor too high by twice the slack."""
        if self.stale or nodes != self._nodes:
            self._catch_up(nodes)
        percentages = self._per_unit * -amount
        percentages += self._left
        return np.maximum(percentages, _filled(nodes, 0), out=percentages)

    def _catch_up(self, nodes: int) -> None:
        if nodes != self._nodes or len(self.stale) > MENDED_SINGLY or max(self.stale) >= nodes:
            self._rebuild(nodes)
        allocatable, requested, padded_free = self._exact
        for row in self.stale:
            per_unit = 100 / (allocatable.item(row) or 1)
            self._requested[row] = requested.item(row) * per_unit
            self._left[row] = padded_free.item(row) * per_unit + SLACK
        self.stale.clear()

    def _rebuild(self, nodes: int) -> None:
        allocatable, requested, padded_free = (column[:nodes] for column in self._exact)
        per_unit = 100 / np.maximum(allocatable, 1)
        self._per_unit: Numbers = per_unit.astype(np.float32)
        self._requested: Numbers = (requested * per_unit).astype(np.float32)
        self._left: Numbers = (padded_free * per_unit + SLACK).astype(np.float32)
        self._nodes = nodes
        self.stale.clear()
