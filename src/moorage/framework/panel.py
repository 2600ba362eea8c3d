"""What the plugins make of a pod, in their order and sorted by reach."""

from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar

from moorage.framework.filters import Filter, Scorer
from moorage.framework.score_cache import fixed_scores
from moorage.state.arrays import Numbers
from moorage.state.cluster import Cluster

Part = TypeVar("Part", bound=Filter | Scorer)
_place_of = attrgetter("place")


def in_order(shared: Sequence[Part], own: Sequence[Part]) -> Sequence[Part]:
    return sorted([*shared, *own], key=_place_of) if own else shared


def _by_reach(parts: Sequence[Part]) -> tuple[list[Part], list[Part], list[Part]]:
    lists: tuple[list[Part], list[Part], list[Part]] = [], [], []
    for each in parts:
        lists[each.reach].append(each)
    return lists


class Panel:
    """The part of a judge that pods with different requests can share."""

    def __init__(self, cluster: Cluster, filters: Sequence[Filter], scorers: Sequence[Scorer]) -> None:
        self.cluster, self.filters, self.scorers = cluster, filters, scorers
        self.everywhere = slice(0, len(cluster.nodes.records))
        self.node_filters, self.row_filters, self.wide_filters = _by_reach(filters)
        self._node_scorers, self.row_scorers, self.wide_scorers = _by_reach(scorers)
        self.is_wide = bool(self.wide_filters or self.wide_scorers)
        self.names_nodes = bool(self.node_filters) and any(each.named_nodes is not None for each in self.node_filters)
        self._fixed: Numbers | float | None = None

    def fixed_scores(self) -> Numbers | float:
        if self._fixed is None:
            self._fixed = fixed_scores(self.cluster, self.node_filters, self._node_scorers)
        return self._fixed

    def with_fixed(self, by_load: Numbers) -> Numbers:
        """A score that every node gets alike is left out."""
        fixed = self.fixed_scores() if self._fixed is None else self._fixed
        return by_load if isinstance(fixed, float) else by_load + fixed
