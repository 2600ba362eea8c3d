"""The shapes of pod that run on the nodes with GPUs.

Only placed pods count. So nothing is learnt from pods that are still to be decided, a trial takes back what it taught,
and a plan, a scheduler that has run for months and a new leader all expect the same.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from moorage.plugins.gpu_packing.measure import Shapes, filled, leading_bits
from moorage.plugins.gpu_packing.wants import Sizes
from moorage.state.traits import Traits

_MOST_SHAPES = 32
_MOST = 2**32
"""Millicores or mebibytes. Up to this, sums are exact."""
_BITS_TOLD_APART = 5
"""Requests that differ by a few per cent are of one shape, which has their mean."""
_PART_OF_OTHERS = 0.5
"""How much the CPU and memory of pods without GPUs count. They also make do with what no GPU needs."""


class MixMember(NamedTuple):
    """One pod, as the mix counts it."""

    shape: int
    cpu: int
    memory: int


class Expected(NamedTuple):
    shapes: Shapes
    traits: list[Traits]
    """For each shape, those of a pod with its node affinity and tolerations."""


class Mix:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._numbers: dict[Hashable, int] = {}
        self._traits: list[Traits] = []
        self._table = np.zeros((4, 16))
        """For each shape: its want, its pods, and the sums of their CPU and memory."""

    def __len__(self) -> int:
        return len(self._traits)

    def member(self, traits: Traits, want: int) -> MixMember:
        requests = traits.demand.requests
        cpu, memory = min(requests.get("cpu", 0), _MOST), min(requests.get("memory", 0) >> 20, _MOST)
        rounded = leading_bits(cpu, _BITS_TOLD_APART), leading_bits(memory, _BITS_TOLD_APART)
        key = (want, rounded, traits.node_choice, traits.tolerations) if want else None
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = len(self._traits)
            self._traits.append(traits)
            if number == self._table.shape[1]:
                self._table = np.pad(self._table, [(0, 0), (0, number)])
            self._table[0, number] = want
        return MixMember(number, cpu, memory)

    def count(self, members: Iterable[MixMember], pods: int) -> None:
        for shape, cpu, memory in members:
            self._table[1:, shape] += (pods, pods * cpu, pods * memory)

    def expected(self) -> Expected | None:
        """The shapes that hold most cards. None if no pod holds any."""
        sizes, table = self._sizes, self._table[:, : len(self._traits)]
        wants, pods, sums = table[0].astype(np.intp), table[1], table[2:]
        held = pods * sizes.cards[wants]
        if not held.any():
            return None
        # Shapes that hold equally many are told apart by their requests, so that the order of arrival has no say.
        chosen = np.lexsort((*sums, held))[-min(_MOST_SHAPES, int(np.count_nonzero(held))) :]
        used, want = np.unique(wants[chosen], return_inverse=True)
        gpus = held @ sizes.by_model.min(axis=1)[wants]
        rates = np.maximum(sums @ np.where(held > 0, 1, _PART_OF_OTHERS), 1) / gpus
        by_want = np.bincount(wants, pods, len(sizes.cards))
        tables = np.array([filled(model, by_want) for model in sizes.by_model.T])
        means = sums[:, chosen] / pods[chosen]
        shapes = Shapes(pods[chosen], means, want, sizes.cards[used], sizes.by_model[used], rates, tables)
        return Expected(shapes, [self._traits[each] for each in chosen.tolist()])
