"""Which resources a resource score counts, for which pod and on which nodes."""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from moorage.api.config.arguments import ResourceSpec
from moorage.state.arrays import EXACT_IN_FLOAT, Mask, Numbers, read_only
from moorage.state.resources import ResourceColumns
from moorage.state.views import ClusterView

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class ScoredResource(msgspec.Struct, gc=False):
    name: str
    weight: int
    amount: float
    exact_amount: int
    columns: ResourceColumns
    offered: Mask | None
    """The nodes that have any; None if all do. The others leave it out, weight and all."""
    divisor: Numbers
    """Allocatable, with 1 in place of 0."""

    @property
    def has_percentages(self) -> bool:
        """Whether the columns' `percentages` can stand in for them."""
        return self.offered is None and self.amount < EXACT_IN_FLOAT


class ScoredResources:
    """Those that a plugin is configured to score."""

    def __init__(self, cluster: ClusterView, specs: Iterable[ResourceSpec]) -> None:
        self._cluster, self._specs = cluster, [each for each in specs if each.name != "pods"]

    def of(self, requests: Mapping[str, int]) -> list[ScoredResource]:
        """A device that the pod does not ask for is left out."""
        scored = []
        for name, weight, offered, divisor in self._cluster.derived(self, self._offers):
            if (amount := requests.get(name, 0)) or name in _ALWAYS_SCORED:
                columns = self._cluster.resource(name)
                scored.append(ScoredResource(name, weight, float(amount), amount, columns, offered, divisor))
        return scored

    def _offers(self) -> list[tuple[str, int, Mask | None, Numbers]]:
        offers = []
        for spec in self._specs:
            allocatable = self._cluster.resource(spec.name).allocatable[: self._cluster.node_count]
            offered = None if allocatable.all() else read_only(allocatable > 0)
            offers.append((spec.name, spec.weight, offered, read_only(np.maximum(allocatable, 1))))
        return offers
