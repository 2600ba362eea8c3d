"""Why no node passed, counted and worded as kube-scheduler does."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from moorage.framework.filters import Filter
from moorage.framework.holds import HeldForGangs
from moorage.framework.plugin import Rejection
from moorage.state.pods import Gang, Holder


class Error(str):
    """As the reason for a refusal: what upstream takes for an error of the attempt, and reports without counts."""

    __slots__ = ()


def shortage_reason(resource: str) -> str:
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


def count_sentence(nodes: int, reasons: Mapping[str, int]) -> str:
    counts = sorted(f"{count} {reason}" for reason, count in reasons.items() if count)
    return f"0/{nodes} nodes are available: {', '.join(counts)}."


class Diagnosis:
    """Each node counts under the first plugin that rejects it."""

    def __init__(
        self, nodes: int, rejections: Sequence[tuple[Filter, Rejection]], refusal: tuple[str, str] | None
    ) -> None:
        self.filters: list[Filter] = []
        """Those that were the first to reject some node."""
        self.plugins: set[str] = set()
        self.gangs: set[Holder] = set()
        """Those whose held room the message blames."""
        self.resolvable = np.zeros(nodes, bool)
        """The nodes on which preemption might help."""
        self.is_refusal = refusal is not None and nodes > 0
        self.is_error = refusal is not None and isinstance(refusal[1], Error)
        self.why_not_preempt: dict[Hashable, str] = {}
        """By victim policy, a failed search, remembered for the next pod of this shape."""
        self.obstacles: set[str] = set()
        """The plugins that may have foiled a search for victims, although others were the first to reject."""
        self.gangs_in_the_way: set[Gang] = set()
        """Those whose pods would have made room, and cannot go without members that may not be evicted."""
        if not nodes:
            self.message = "no nodes available to schedule pods"
        elif refusal:
            self.plugins.add(refusal[0])
            self.message = str(refusal[1]) if self.is_error else f"0/{nodes} nodes are available: {refusal[1]}."
        else:
            self.message = count_sentence(nodes, self._count(nodes, rejections))

    def _count(self, nodes: int, rejections: Sequence[tuple[Filter, Rejection]]) -> Counter[str]:
        counts: Counter[str] = Counter()
        unexplained = np.ones(nodes, bool)
        for each, _ in rejections:
            if each.named_nodes is not None and (others := int(np.count_nonzero(unexplained & ~each.named_nodes))):
                counts[f"node(s) didn't satisfy plugin(s) [{each.plugin}]"] = others
                unexplained &= each.named_nodes
                self._blame(each)
        for each, group in groupby(rejections, itemgetter(0)):
            open_to_plugin = unexplained.copy() if each.reports_every_reason else unexplained
            for _, rejection in group:
                hit = rejection.nodes & open_to_plugin
                if count := int(np.count_nonzero(hit)):
                    counts[rejection.reason] += count
                    unexplained &= ~hit
                    if rejection.resolvable:
                        self.resolvable |= hit
                    if isinstance(rejection, HeldForGangs):
                        self.gangs.update(rejection.gangs)
                    self._blame(each)
        return counts

    def _blame(self, each: Filter) -> None:
        if each not in self.filters:
            self.filters.append(each)
            self.plugins.add(each.plugin)
