"""Every node's GPUs as columns, whether they are devices or an extended resource."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from moorage.devices.model import Option, Sort
from moorage.plugins.gpu_packing.measure import WHOLE
from moorage.plugins.gpu_packing.wants import CardSort, Sizes, portions
from moorage.state.views import ClusterView

_MOST_CARDS = 32
"""Of one node. Time-slicing can make hundreds out of eight, and each widens the columns for all nodes."""
_ACCELERATOR = re.compile(r"gpu|\b(tpu|npu|xpu|neuron|gaudi|habana|ascend|accelerator)\b")


class Card(NamedTuple):
    sort: CardSort
    free: int
    position: int | None = None
    """In the node's bank, if it is a device."""


class Cards:
    def __init__(self, cluster: ClusterView, resources: Sequence[str], sizes: Sizes) -> None:
        self._cluster, self._resources, self._sizes = cluster, resources, sizes
        self.free = np.zeros((1, 0), np.int16)
        """[card, row]"""
        self.sorts = np.zeros((1, 0), np.intp)
        self.has_other_sorts = True
        """Whether `sorts` has changed since this was last cleared."""

    def resize(self, rows: int, cards: int = 0) -> None:
        more = [(0, max(cards - len(self.free), 0)), (0, max(rows - self.free.shape[1], 0))]
        self.has_other_sorts = True
        self.free, self.sorts = np.pad(self.free[:, :rows], more), np.pad(self.sorts[:, :rows], more)

    def read(self, row: int) -> bool:
        """Returns whether the node has any."""
        cards = self.on(row)
        if len(cards) > len(self.free):
            self.resize(self.free.shape[1], len(cards))
        padding = [0] * (len(self.free) - len(cards))
        sorts = [self._sizes.number_of_sort(each.sort) for each in cards] + padding
        self.free[:, row] = [each.free for each in cards] + padding
        if sorts != self.sorts[:, row].tolist():
            self.sorts[:, row], self.has_other_sorts = sorts, True
        return bool(cards)

    def on(self, row: int) -> list[Card]:
        """Where a node has both, its devices and its resource stand for the same cards."""
        cards, offered = self._devices_on(row), self._cluster.node(row).allocatable
        for name in () if cards else self._resources:
            if total := min(offered.get(name, 0), _MOST_CARDS):
                free = min(max(int(self._cluster.resource(name).free[row]), 0), total)
                cards += [Card(name, WHOLE)] * free + [Card(name, 0)] * (total - free)
        return cards[:_MOST_CARDS]

    def _devices_on(self, row: int) -> list[Card]:
        """Partitions that overlap are left out, since taking one changes the others."""
        if (devices := self._cluster.devices) is None:
            return []
        bank, classes = devices.banks.local[row], devices.classes
        mapped = [Option("", classes.by_resource[name]) for name in self._resources if name in classes.by_resource]
        taken, shares = bank.usage.taken, dict(bank.usage.shares)
        return [
            Card(sort, 0 if taken >> position & 1 else _left(sort, shares.get(position)), position)
            for position, (sort, draws) in enumerate(bank.devices)
            if not draws
            and (_drives_accelerators(sort.driver) or any(classes.matches(each, sort) is True for each in mapped))
        ]


@lru_cache(maxsize=256)
def _drives_accelerators(driver: str) -> bool:
    from moorage.state.devices.cards import is_card

    return is_card(driver) or _ACCELERATOR.search(driver) is not None


def _left(sort: Sort, used: Sequence[int] | None) -> int:
    """Of the capacity that is most used."""
    if used is None:
        return WHOLE
    return min((WHOLE * max(whole - amount, 0) // whole for amount, whole in portions(used, sort)), default=WHOLE)
