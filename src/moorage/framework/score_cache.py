"""The cached part of a cycle: the filters and scores that look no further than one node."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from moorage.framework.filters import REJECTED, Filter, Reach, Scorer
from moorage.framework.holds import rejected_for_holds
from moorage.state.arithmetic import ON_ONE_ROW
from moorage.state.arrays import Mask, Numbers, Rows, as_indexes, count_rows
from moorage.state.cache import BoundedCache
from moorage.state.cluster import Cluster
from moorage.state.loads import Addition, load_of_additions

_NODE = Reach.NODE
_FEW_ROWS = 64
_JUDGED_SINGLY = 6
_LOADS_REMEMBERED = 16_384
_MEMORIES_KEPT = 32
_MOST_WEIGHT = 10_000
"""Up to this, sums of weighted scores are exact in float32."""


def weighted_score(scorer: Scorer, rows: Rows) -> Numbers:
    scores = scorer.score(rows)
    if scorer.weight != 1:
        scores *= float(scorer.weight)
    return scores


def _verdicts(filters: Sequence[Filter], scorers: Sequence[Scorer], rows: Rows) -> Numbers:
    totals = weighted_score(scorers[0], rows) if scorers else np.zeros(count_rows(rows))
    for scorer in scorers[1:]:
        totals += weighted_score(scorer, rows)
    _strike(totals, filters, rows)
    return totals


def _verdict(filters: Sequence[Filter], scorers: Sequence[Scorer], row: int) -> float:
    for each in filters:
        if not each.passes(row):
            return REJECTED
    total = 0.0
    for scorer in scorers:
        total += scorer.formula(row, ON_ONE_ROW) * scorer.weight
    return total


def _compact(totals: Numbers, scorers: Sequence[Scorer]) -> Numbers:
    """Every pod makes a pass or two over a cached vector, so it is kept in half the bytes where that loses nothing."""
    return totals.astype(np.float32) if sum([each.weight for each in scorers]) <= _MOST_WEIGHT else totals


def _strike(totals: Numbers, filters: Sequence[Filter], rows: Rows) -> None:
    for each in filters:
        for rejection in each.reject(rows):
            totals[rejection.nodes] = REJECTED


class Verdicts:
    """Totals by the load that a node would have with the pod on it.

    That is all that the resource plugins read, so pods of different sizes share what has been worked out for any.
    """

    def __init__(self) -> None:
        self._memories: BoundedCache[Hashable, dict[int, float]] = BoundedCache(_MEMORIES_KEPT)

    def memory_of(self, filters: Sequence[Filter], scorers: Sequence[Scorer]) -> tuple[dict[int, float], int]:
        """The totals that these parts give, and what to add to a node's load to look it up."""
        parts: list[Filter | Scorer] = [*filters, *scorers]
        kind, added = list[Hashable](), set[Addition]()
        for each in parts:
            additions = each.additions()
            kind.append((each.plugin, each.key if additions is None else tuple([sum_[:2] for sum_ in additions])))
            added.update(additions or ())
        key = (len(filters), *kind)
        memory = self._memories.get(key)
        return self._memories.keep(key, {}) if memory is None else memory, load_of_additions(added)


class ScoreCache:
    """Each node's summed score by its load, or REJECTED. It is brought up to date on the rows that changed alone."""

    def __init__(
        self,
        cluster: Cluster,
        filters: Sequence[Filter],
        scorers: Sequence[Scorer],
        held_against: int | None,
        verdicts: Verdicts,
    ) -> None:
        self._cluster, self._filters, self._scorers, self._held_against = cluster, filters, scorers, held_against
        self._verdicts = verdicts
        self._cursor = -1
        self.is_new = True

    def totals(self) -> Numbers:
        """The caller must not change the result."""
        log = self._cluster.log
        changed = log.since(self._cursor)
        if changed is None or 4 * len(changed) > len(self._totals):
            self._totals: Numbers = _compact(self._judged(slice(0, len(self._cluster.nodes.records))), self._scorers)
            self.is_new = False
            self._cells: Any = self._totals.data  # A memoryview changes one cell fastest.
            self._by_load, self._added = self._verdicts.memory_of(self._filters, self._scorers)
        elif self._held_against is not None or len(changed) > _FEW_ROWS:
            rows = np.array(changed, np.intp)
            self._totals[rows] = self._judged(rows)
        else:
            self._recall(changed)
        self._cursor = log.cursor()
        return self._totals

    def _recall(self, rows: list[int]) -> None:
        """On a few rows NumPy's time is all overhead. So a load is looked up, or if it is new, judged on its own."""
        resources, known, added, cells = self._cluster.resources, self._by_load, self._added, self._cells
        loads, new = resources.loads, []
        for row in rows:
            if (verdict := known.get(loads[row] + added)) is None:
                new.append(row)
            else:
                cells[row] = verdict
        if not new:
            return
        if len(known) > _LOADS_REMEMBERED:
            known.clear()
        if len(new) > _JUDGED_SINGLY or resources.has_widened:
            for row, verdict in zip(new, self._judged(np.array(new, np.intp)).tolist(), strict=True):
                cells[row] = known[loads[row] + added] = verdict
        else:
            for row in new:
                cells[row] = known[loads[row] + added] = _verdict(self._filters, self._scorers, row)

    def _judged(self, rows: Rows) -> Numbers:
        verdicts = _verdicts(self._filters, self._scorers, rows)
        # Room is mostly held where the cluster is full, so few nodes are left for the second pass.
        if self._held_against is not None and len(passing := as_indexes(rows)[verdicts != REJECTED]):
            for _, _, hit in rejected_for_holds(self._cluster, self._filters, self._held_against, passing):
                verdicts[hit if isinstance(rows, slice) else np.isin(rows, hit)] = REJECTED
        return verdicts


def ceilings_of(cluster: Cluster, scorers: Sequence[Scorer]) -> Numbers | None:
    """A cheap bound on each node's total, for requests that may never come again; None if there is none.

    The filters are left out until `reaches_ceiling` finds that they matter.
    """
    totals = None
    for scorer in () if cluster.resources.has_widened else scorers:
        if scorer.weight > _MOST_WEIGHT or (scores := scorer.ceiling()) is None:
            return None
        if scorer.weight != 1:
            scores *= scorer.weight
        if totals is not None:
            scores += totals
        totals = scores
    return totals


def reaches_ceiling(filters: Sequence[Filter], scorers: Sequence[Scorer], ceilings: Numbers, row: int) -> bool:
    """Holds aside. If the node does not, the ceilings are lowered by what that shows."""
    total = _verdict(filters, scorers, row)
    if total == ceilings.item(row):
        return True
    ceilings[row] = total
    if total == REJECTED:
        _strike(ceilings, filters, slice(0, len(ceilings)))
    return False


def fixed_scores(cluster: Cluster, filters: Sequence[Filter], scorers: Sequence[Scorer]) -> Numbers | float:
    """The part that only a change to a node object can alter; a number if every node passes with that score."""
    filters = [each for each in filters if each.reach is _NODE]
    scorers = [each for each in scorers if each.reach is _NODE]

    def work_out() -> Numbers | float:
        totals = _verdicts(filters, scorers, slice(0, len(cluster.nodes)))
        is_uniform = len(totals) and totals[0] != REJECTED and (totals == totals[0]).all()
        return float(totals[0]) if is_uniform else _compact(totals, scorers)

    return cluster.nodes.derived(("fixed scores", cache_key(filters, scorers)), work_out)


def suitable_nodes(cluster: Cluster, filters: Sequence[Filter]) -> Mask:
    """Those that no property of their own rules out."""
    return np.ones(len(cluster.nodes), bool) & (fixed_scores(cluster, filters, ()) != REJECTED)


def cache_key(filters: Sequence[Filter], scorers: Sequence[Scorer]) -> tuple[object, ...]:
    return (*[(each.plugin, each.key) for each in filters], *[(each.plugin, each.key, each.weight) for each in scorers])
