"""Which resources a resource score counts, for which pod and on which nodes."""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from moorage.api.config.arguments import ResourceSpec
from moorage.state.arrays import Mask, Numbers, aligned_singles, read_only
from moorage.state.resources import ResourceColumns
from moorage.state.views import ClusterView

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


class ScoredResource(msgspec.Struct, gc=False):
    name: str
    weight: int
    columns: ResourceColumns
    offered: Mask | None
    """The nodes that have any; None if all do. The others leave it out, weight and all."""
    divisor: Numbers
    """Allocatable, with 1 in place of 0."""
    scratch: Numbers
    """Where a ceiling is worked out."""


class ScoredResources:
    """Those that a plugin is configured to score."""

    def __init__(self, cluster: ClusterView, specs: Iterable[ResourceSpec]) -> None:
        self._cluster, self._specs = cluster, [each for each in specs if each.name != "pods"]
        self._has_devices = any(each.name not in _ALWAYS_SCORED for each in self._specs)

    def of(self, requests: Mapping[str, int]) -> list[ScoredResource]:
        """A device that the pod does not ask for is left out."""
        scored = self._cluster.derived(self, self._all)
        if self._has_devices:
            return [each for each in scored if requests.get(each.name) or each.name in _ALWAYS_SCORED]
        return scored

    def _all(self) -> list[ScoredResource]:
        scored, nodes = [], self._cluster.node_count
        for spec in self._specs:
            columns = self._cluster.resource(spec.name)
            allocatable = columns.allocatable[:nodes]
            offered = None if allocatable.all() else read_only(allocatable > 0)
            divisor = read_only(np.maximum(allocatable, 1))
            scored.append(ScoredResource(spec.name, spec.weight, columns, offered, divisor, aligned_singles(nodes)))
        return scored
