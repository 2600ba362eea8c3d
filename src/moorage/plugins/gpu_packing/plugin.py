"""NodeResourcesFit, in a profile that packs GPUs."""

from typing import TYPE_CHECKING

import numpy as np

from moorage.api.names import is_extended
from moorage.framework.filters import MAX_SCORE, Scorer
from moorage.framework.internal_plugin import Setup
from moorage.plugins.gpu_packing.packer import Packer
from moorage.plugins.node_resources_fit import NodeResourcesFit
from moorage.state.arrays import Numbers, Rows, as_indexes
from moorage.state.pods import PodRecord
from moorage.state.traits import Traits

if TYPE_CHECKING:
    from moorage.state.devices.claims import Spec
    from moorage.state.devices.devices import Ask, Preference

_PER_POINT = 0.001
"""What a point of the ordinary score is worth, in thousandths of a GPU. It only breaks ties."""
_STEEPNESS = 7
"""A node that costs a whole GPU more than the best has nearly no points left."""


class _LeastStranded(Scorer):
    """Only the best nodes get full marks. The scale is logarithmic, so it ranks near ties and far ones alike."""

    def __init__(self, packer: Packer, traits: Traits, ask: "Ask | None", fullness: Scorer) -> None:
        self._packer, self._traits, self._ask, self._fullness = packer, traits, ask, fullness

    def score(self, rows: Rows) -> Numbers:
        fullness = self._fullness.score(rows)
        costs = self._packer.costs(self._traits, _unmet(self._ask), as_indexes(rows)) if len(fullness) else None
        if costs is None:
            return fullness
        points = np.rint(costs / _PER_POINT) - fullness
        scores: Numbers = np.maximum(MAX_SCORE - np.ceil(_STEEPNESS * np.log1p(points - points.min())), 0)
        return scores


class PackingFit(NodeResourcesFit):
    """The extended resources that its strategy scores are taken for GPUs."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        resources = [each.name for each in self._strategy.resources if is_extended(each.name)]
        self._packer = Packer(self.cluster, resources)

    def pre_score(self, pod: PodRecord) -> Scorer:
        fullness = super().pre_score(pod)
        return (
            _LeastStranded(self._packer, pod.traits, self._ask(pod), fullness) if self._packer.has_work() else fullness
        )

    def prefer_devices(self, pod: PodRecord, row: int) -> "Preference | None":
        return lambda posed: self._packer.order(pod.traits, _unmet(self._ask(pod)), row, len(posed.bank.devices))

    def _ask(self, pod: PodRecord) -> "Ask | None":
        return self.cluster.devices.ask_of(pod) if self.cluster.devices else None


def _unmet(ask: "Ask | None") -> "tuple[Spec, ...]":
    """A pod takes nothing more for a claim that has its devices."""
    if ask is None:
        return ()
    from moorage.state.devices.devices import unallocated

    return unallocated(ask)
