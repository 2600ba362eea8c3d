"""One pod's cycle: filter every node, score the feasible ones, and pick the best."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from moorage.framework.diagnosis import Diagnosis
from moorage.framework.filters import REJECTED, Filter, Scorer
from moorage.framework.holds import holders_by_row, place_holders, rejected_for_holds, with_holds, withheld_as_held
from moorage.framework.panel import Panel, in_order
from moorage.framework.plugin import Rejection, Room
from moorage.framework.score_cache import ScoreCache, ceilings_of, reaches_ceiling, suitable_nodes, weighted_score
from moorage.framework.shortlist import shortlist_of
from moorage.framework.ties import best_row, break_tie, draw_for
from moorage.state.arrays import Mask, Numbers, Rows, as_indexes, count_rows
from moorage.state.nodes import NodeTable
from moorage.state.pods import NOWHERE, PodRecord

FindScoreCache = Callable[[Sequence[Filter], Sequence[Scorer], int | None], ScoreCache]
_CEILINGS_TRIED = 4


class Judge:
    """The filters and scorers that apply to one shape of pod. It follows placements, and lasts for the cluster's epoch.

    Every hold at the pod's priority or above counts against it, so release the pod's own first.
    """

    def __init__(
        self,
        panel: Panel,
        priority: int,
        refusal: tuple[str, str] | None,
        find_score_cache: FindScoreCache,
        own_filters: Sequence[Filter] = (),
        own_scorers: Sequence[Scorer] = (),
    ) -> None:
        """Its own filters and scorers join the panel's. Their reach must be the row."""
        self.priority = priority
        self.refusal = refusal
        """The first plugin that refused the pod outright, and its reason."""
        self.everywhere, self.wide_filters = panel.everywhere, panel.wide_filters
        self.has_new_requests = False
        """No pod has lately asked for the same, so its first choice need not look for a cached vector."""
        self._panel, self._cluster = panel, panel.cluster
        self._own_filters, self._own_scorers = own_filters, own_scorers
        self._row_filters = in_order(panel.row_filters, own_filters) if panel.row_filters else own_filters
        self._row_scorers = in_order(panel.row_scorers, own_scorers) if panel.row_scorers else own_scorers
        self._find_score_cache = find_score_cache
        self._score_caches: dict[int | None, ScoreCache] = {}
        self._filters: Sequence[Filter] | None = None
        self._diagnosis: tuple[Hashable, Diagnosis] | None = None

    @property
    def filters(self) -> Sequence[Filter]:
        if self._filters is None:
            self._filters = in_order(self._panel.filters, self._own_filters)
        return self._filters

    @property
    def scorers(self) -> Sequence[Scorer]:
        return in_order(self._panel.scorers, self._own_scorers)

    @property
    def _local_filters(self) -> list[Filter]:
        return [*self._panel.node_filters, *self._row_filters]

    def choose(self, pod: PodRecord, seed: int, within: Mask | None = None) -> int:
        """The row of the best node, or NOWHERE."""
        if self.refusal or not self.everywhere.stop:
            return NOWHERE
        panel, nodes, draw = self._panel, self._cluster.nodes, draw_for(seed, pod.key)
        if within is None:
            if self.has_new_requests:
                self.has_new_requests = False
                row = self._proved_winner(None, draw)
            elif (cache := self._score_cache()).is_new or panel.is_wide:
                row = self._proved_winner(cache, draw)
            else:
                return best_row(nodes, panel.with_fixed(cache.totals()), draw)
            if row != NOWHERE:
                return row
        cached = self._cached_totals()
        feasible = self._narrow(cached, within)
        if count_rows(feasible) < 2:
            return int(as_indexes(feasible)[0]) if count_rows(feasible) else NOWHERE
        totals = self._add_wide_scores(cached, feasible)
        if isinstance(feasible, slice):
            return best_row(nodes, totals, draw)
        return break_tie(nodes, feasible[totals == totals.item(totals.argmax())], draw)

    def extended(self, extra_filter: Filter, extra_scorer: Scorer) -> "Judge":
        return self._of([*self.filters, extra_filter], [*self.scorers, extra_scorer])

    def with_filters(self, filters: Sequence[Filter]) -> "Judge":
        return self._of(filters, self.scorers)

    def refusing(self, plugin: str, reason: str) -> "Judge":
        refusal = self.refusal or (plugin, reason)
        return Judge(self._panel, self.priority, refusal, self._find_score_cache, self._own_filters, self._own_scorers)

    def feasible(self) -> Rows:
        return slice(0, 0) if self.refusal else self._narrow(self._cached_totals(), None)

    def totals(self, feasible: Rows) -> Numbers:
        totals = self._add_wide_scores(self._cached_totals(), feasible).astype(np.float64)
        fixed = self._panel.fixed_scores()
        return totals + fixed if isinstance(fixed, float) else totals

    def passes(self, row: int) -> bool:
        if self.refusal or not all(each.passes(row) for each in self.filters):
            return False
        if not self._cluster.holds:
            return True
        held = rejected_for_holds(self._cluster, self.filters, self.priority, slice(row, row + 1))
        return not any(len(hit) for _, _, hit in held)

    def takes(self, row: int) -> bool:
        """As `passes`, from the cached vector where that decides. It is the quicker between placements that stay."""
        if self.refusal or self.wide_filters or self._cluster.holds:
            return self.passes(row)
        by_load, fixed = self._score_cache().totals(), self._panel.fixed_scores()
        return bool(by_load[row] != REJECTED and (isinstance(fixed, float) or fixed[row] != REJECTED))

    def first_rejection(self, row: int) -> Rejection | None:
        rows = slice(row, row + 1)
        for each in self.filters:
            for rejection in each.reject(rows):
                if rejection.nodes[0]:
                    return rejection
        if not self._cluster.holds:
            return None
        found = with_holds(self._cluster, {each: [] for each in self.filters}, self.priority, rows)
        return next(
            (rejection for rejections in found.values() for rejection in rejections if rejection.nodes[0]), None
        )

    def passes_locally(self, rows: Rows) -> Mask:
        """Whether these nodes pass the filters that look no further than one node, holds aside."""
        passing = np.ones(count_rows(rows), bool)
        for each in self._local_filters:
            for rejection in each.reject(rows):
                passing &= ~rejection.nodes
        return passing

    def could_ever_pass(self) -> Mask:
        """The nodes that no property of their own rules out, and that would be large enough if they were empty."""
        possible = suitable_nodes(self._cluster, self.filters)
        for resource, amount in self.needs.items():
            possible &= self._cluster.resources.of(resource).allocatable[self.everywhere] >= amount
        return possible

    @property
    def needs(self) -> dict[str, int]:
        """By resource or gauge. Read a pod's amount of one with `request_of`."""
        return {
            name: need for each in self.filters for table in (each.needs, each.gauged()) for name, need in table.items()
        }

    def room(self, rows: Rows, company: Sequence[PodRecord] = ()) -> Room:
        """Bound the copies of the pod that fit on each node, even if pods like those in `company` are placed too."""
        copies, exact = np.full(count_rows(rows), 0.0 if self.refusal else np.inf), True
        cluster = self._cluster
        holders = holders_by_row(cluster, self.priority, rows) if cluster.holds else {}
        rooms = []
        for each in self.wide_filters:
            others = [*company, *(pod for pods in holders.values() for pod in pods)]
            exact = exact and not any(map(each.notices, others))
            rooms.append(each.room_with_help(rows) if any(map(each.welcomes, company)) else each.room(rows))
        with cluster.trial():
            place_holders(cluster, holders)
            rooms += [each.room(rows) for each in self._local_filters]
        for room in rooms:
            np.minimum(copies, room.copies, out=copies)
        return Room(copies, exact and all(room.exact for room in rooms))

    def rejections(self) -> list[tuple[Filter, Rejection]]:
        """Every blocker on every node, in the order of the filters."""
        found = {each: list(each.reject(self.everywhere)) for each in self.filters}
        if self._cluster.holds:
            found = with_holds(self._cluster, found, self.priority, self.everywhere)
        if self._cluster.withheld:
            # Only by load is a held pod the same as a placed one: a hold counts against no other node of its zone.
            with withheld_as_held(self._cluster):
                by_load = {each: list(each.reject(self.everywhere)) for each in self._row_filters}
                found |= with_holds(self._cluster, by_load, self.priority, self.everywhere)
        return [(each, rejection) for each, rejections in found.items() for rejection in rejections]

    def diagnose(self) -> Diagnosis:
        cluster = self._cluster
        if self._diagnosis is None or self._diagnosis[0] != (cluster.log.cursor(), cluster.lent):
            rejections = () if self.refusal else self.rejections()
            diagnosis = Diagnosis(self.everywhere.stop, rejections, self.refusal)
            self._diagnosis = (cluster.log.cursor(), cluster.lent), diagnosis
        return self._diagnosis[1]

    def _of(self, filters: Sequence[Filter], scorers: Sequence[Scorer]) -> "Judge":
        return Judge(Panel(self._cluster, filters, scorers), self.priority, self.refusal, self._find_score_cache)

    def _proved_winner(self, cache: ScoreCache | None, draw: int) -> int:
        """The best row, where it can be told without judging every node in full; otherwise NOWHERE."""
        panel, nodes, holds = self._panel, self._cluster.nodes, self._cluster.holds
        # A pod that names its node, as a DaemonSet's does, is not worth the tallies.
        if panel.names_nodes:
            return NOWHERE
        winner: Callable[[NodeTable, Numbers, int], int] = best_row
        if panel.is_wide:
            if (shortlist := shortlist_of(panel.wide_filters, panel.wide_scorers)) is None:
                return NOWHERE
            winner = shortlist.winner
        ceilings = ceilings_of(self._cluster, self._row_scorers) if cache is None or cache.is_new else None
        if cache is not None:
            cache.is_new = False
        if ceilings is None:
            row = winner(nodes, panel.with_fixed((cache or self._score_cache()).totals()), draw)
        else:
            for _ in range(_CEILINGS_TRIED):
                row = winner(nodes, panel.with_fixed(ceilings), draw)
                if row == NOWHERE or reaches_ceiling(self._row_filters, self._row_scorers, ceilings, row):
                    break
            else:
                return NOWHERE
        # Holds only rule nodes out, so they matter only on the winner.
        return NOWHERE if holds and nodes.names[row] in holds else row

    def _cached_totals(self) -> Numbers:
        return self._panel.with_fixed(self._score_cache().totals())

    def _score_cache(self) -> ScoreCache:
        held_against = self.priority if self._cluster.holds else None
        if self._cluster.lent:
            return self._find_score_cache(self._row_filters, self._row_scorers, held_against)
        cache = self._score_caches.get(held_against)
        if cache is None:
            cache = self._find_score_cache(self._row_filters, self._row_scorers, held_against)
            self._score_caches[held_against] = cache
        return cache

    def _narrow(self, cached: Numbers, within: Mask | None) -> Rows:
        passing = cached >= 0.0
        if within is not None:
            passing &= within
        for each in self.wide_filters:
            for rejection in each.reject(self.everywhere):
                np.greater(passing, rejection.nodes, passing)
        if self._cluster.holds:
            for _, _, hit in rejected_for_holds(self._cluster, self.wide_filters, self.priority, self.everywhere):
                passing[hit] = False
        return self.everywhere if np.count_nonzero(passing) == len(passing) else passing.nonzero()[0]

    def _add_wide_scores(self, cached: Numbers, feasible: Rows) -> Numbers:
        totals = cached[feasible]
        for scorer in self._panel.wide_scorers:
            scores = weighted_score(scorer, feasible)
            scores += totals
            totals = scores
        return totals
