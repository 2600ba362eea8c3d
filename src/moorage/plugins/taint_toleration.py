"""Keeps pods off nodes whose taints they do not tolerate."""

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from moorage.api.node import Taint, Toleration
from moorage.framework.filters import MAX_SCORE, Filter, FixedFilter, FixedScorer, Scorer
from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Rejection
from moorage.plugins.relative_scorer import RelativeScorer
from moorage.state.arrays import Mask, Numbers, read_only
from moorage.state.pods import PodRecord
from moorage.state.views import ClusterView

_REASON = "node(s) had untolerated taint(s)"


def _untolerated(taints: Iterable[Taint], tolerations: tuple[Toleration, ...], *, soft: bool) -> list[Taint]:
    return [
        each for each in taints if (each.effect == "PreferNoSchedule") == soft and not each.tolerated_by(tolerations)
    ]


class _TaintIndex:
    """The nodes' hard or soft taints, filed so that a toleration is tried only on those that it names."""

    def __init__(self, cluster: ClusterView, *, soft: bool) -> None:
        sets, self._set_of_node = cluster.taint_sets()
        self._totals = np.zeros(len(sets))
        self._sets_with: dict[Taint, list[int]] = {}
        self._named: dict[tuple[str, ...], list[Taint]] = {}
        for number, taints in enumerate(sets):
            for taint in _untolerated(taints, (), soft=soft):
                self._totals[number] += 1
                self._sets_with.setdefault(taint, []).append(number)
        for taint in self._sets_with:
            for name in ((), (taint.key,), (taint.key, taint.value)):
                self._named.setdefault(name, []).append(taint)

    def untolerated(self, tolerations: tuple[Toleration, ...]) -> Numbers | None:
        tolerated = {taint for each in tolerations for taint in self._candidates(each) if each.tolerates(taint)}
        if len(tolerated) == len(self._sets_with):
            return None
        counts = self._totals.copy()
        np.subtract.at(counts, [number for taint in tolerated for number in self._sets_with[taint]], 1)
        return read_only(counts[self._set_of_node])

    def _candidates(self, toleration: Toleration) -> Sequence[Taint]:
        key = toleration.key
        name = () if not key else (key, toleration.value) if toleration.operator in ("", "Equal") else (key,)
        return self._named.get(name, ())


def _count_untolerated(cluster: ClusterView, tolerations: tuple[Toleration, ...], *, soft: bool) -> Numbers | None:
    """For each node; None if no node has any."""

    def count() -> Numbers | None:
        index = cluster.derived((_TaintIndex, soft), lambda: _TaintIndex(cluster, soft=soft))
        return index.untolerated(tolerations)

    return cluster.derived(("untolerated", tolerations, soft), count)


def repelling_nodes(cluster: ClusterView, tolerations: tuple[Toleration, ...]) -> Mask | None:
    """The nodes with a hard taint that is not tolerated; None if there are none."""
    counts = _count_untolerated(cluster, tolerations, soft=False)
    return None if counts is None else counts > 0


def as_if_tainted(nodes: Mask, taints: Sequence[Taint]) -> Callable[[PodRecord], Filter | None]:
    """What these hard taints would add to a pod's filter, if those nodes had them."""
    key, rejections = object(), [Rejection(nodes, _REASON)]

    def filter_for(pod: PodRecord) -> Filter | None:
        found = _untolerated(taints, pod.traits.tolerations, soft=False)
        return FixedFilter(key, rejections, lambda _: [f"has the taint {each}" for each in found]) if found else None

    return filter_for


class TaintToleration(InternalPlugin):
    name = "TaintToleration"
    reads_only_rules = True

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return pod.traits.tolerations

    def pre_filter(self, pod: PodRecord) -> Filter | None:
        tolerations = pod.traits.tolerations
        repelling = repelling_nodes(self.cluster, tolerations)
        if repelling is None:
            return None

        def details(row: int) -> list[str]:
            return [
                f"has the taint {each}" for each in _untolerated(self.cluster.node(row).taints, tolerations, soft=False)
            ]

        return FixedFilter(tolerations, [Rejection(repelling, _REASON)], details, labels=())

    def pre_score(self, pod: PodRecord) -> Scorer:
        counts = _count_untolerated(self.cluster, pod.traits.tolerations, soft=True)
        if counts is None:
            return FixedScorer((), self.cluster.derived(self.name, lambda: np.full(self.cluster.node_count, MAX_SCORE)))
        return RelativeScorer(counts, fewer_is_better=True)
