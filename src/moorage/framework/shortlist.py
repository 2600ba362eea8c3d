"""A short way through the filters and scorers that reach the cluster.

Their scores are relative to the other feasible nodes, so the long way lists those and makes many passes over them. But
most scorers can say outright which nodes they like best, such as those with no pod of the same kind. Where one of
these passes the filters, and no other node is so far ahead by its cached score as to make up for it, the best of them
is the best of all.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

import msgspec
import numpy as np

from moorage.framework.conditions import Condition
from moorage.framework.filters import REJECTED, Filter, Scorer
from moorage.framework.ties import best_row
from moorage.state.arrays import Numbers
from moorage.state.cache import BoundedCache
from moorage.state.nodes import NodeTable
from moorage.state.partition import Partition
from moorage.state.pods import NOWHERE

_FEW_DOMAINS = 16
_PATTERNS_KEPT = 64


class Shortlist(msgspec.Struct, gc=False):
    """The nodes that pass every filter and are every scorer's favourites. It is good until a pod moves."""

    conditions: list[Condition]
    leads: list[tuple[Callable[[], float], int]]
    """Each with its scorer's weight."""

    def winner(self, nodes: NodeTable, totals: Numbers, draw: int) -> int:
        """The row that would win if the scorers' scores were added to these; NOWHERE if that is not proved."""
        row = self._best(nodes, totals, draw)
        if row != NOWHERE and self.leads and (behind := totals.item(totals.argmax()) - totals.item(row)):
            for lead, weight in self.leads:
                if lead() * weight <= behind:
                    return NOWHERE
        return row

    def _best(self, nodes: NodeTable, totals: Numbers, draw: int) -> int:
        """Zones are closed beforehand. A condition on hosts rules out few, so at first only the winner is asked."""
        fine = []
        for each in self.conditions:
            if each.partition is None or each.partition.size > _FEW_DOMAINS:
                fine.append(each)
            elif (penalties := _penalties(nodes, each.partition, each)) is not None:
                totals = totals + penalties
        row = best_row(nodes, totals, draw)
        for each in fine if row != NOWHERE else ():
            if not each.is_met_by(row):
                return best_row(nodes, np.where(reduce(and_, map(Condition.nodes, fine)), totals, REJECTED), draw)
        return row


def shortlist_of(filters: Sequence[Filter], scorers: Sequence[Scorer]) -> Shortlist | None:
    """None if one of them cannot say."""
    shortlist = Shortlist([], [])
    for each in filters:
        if (conditions := each.conditions()) is None:
            return None
        shortlist.conditions += conditions
    for scorer in scorers:
        if (favourites := scorer.favourites()) is None:
            return None
        if favourites.conditions:
            shortlist.conditions += favourites.conditions
            shortlist.leads.append((favourites.lead, scorer.weight))
    return shortlist


def _penalties(nodes: NodeTable, partition: Partition, condition: Condition) -> Numbers | None:
    """0 on the nodes that meet it, and REJECTED on any others; None if there are none. Few patterns recur."""
    is_open = condition.compare(condition.counts, condition.limit)
    known, key = nodes.derived("penalties", _no_patterns), (partition, is_open.tobytes())
    try:
        return known[key]
    except KeyError:
        penalties = np.where(is_open, 0.0, REJECTED).astype(np.float32).take(partition.ids)
        return known.keep(key, penalties if penalties.any() else None)


def _no_patterns() -> BoundedCache[tuple[Partition, bytes], Numbers | None]:
    return BoundedCache(_PATTERNS_KEPT)
