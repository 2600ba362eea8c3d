"""Places for those who were evicted: in free room, or instead of others, who then need places too."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from moorage.framework.judge import Judge
from moorage.gangs.backtracking import Ways, advance, all_of
from moorage.moves.bounds import MOVE, Bounds
from moorage.moves.clearing import Clearing, Party
from moorage.state.arrays import Indexes, Numbers, as_indexes
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.resources import Gauge

_STEPS_FOR_A_GANG, _ROWS_SORTED_IN_A_STEP = 20, 200
_MOST_NODES_CLEARED = 64
_MOST_REMEMBERED = 32


class Manner(NamedTuple):
    """How one round searches."""

    aside: int = 0
    """How many pods may step aside for those who were evicted."""
    is_hasty: bool = False
    """It seeks a fair answer and no proof, so only pods for which there is free room step aside."""


class Settling:
    """One line of all who are owed a place, the largest first. Whoever steps aside joins its end."""

    def __init__(self, clearing: Clearing, bounds: Bounds, manner: Manner) -> None:
        self._clearing, self._bounds, self._manner = clearing, bounds, manner
        self._scene, self._cluster = clearing.scene, clearing.scene.cluster
        self._line: list[Party] = []
        self._steps: list[Callable[[], Ways]] = []
        self._first, self._evicted = 0, 0
        """The length of the line, and how many pods had been evicted, before anyone stepped aside."""
        self._seen: set[Hashable] = set()

    def ways(self, patience: float = inf) -> Ways:
        """Each way to land them all. It goes back at most `patience` times."""
        bounds, cost = self._bounds, self._bounds.cost
        owed = [party for party in self._clearing.parties if not party[0].node]
        if not bounds.could_win() or (shares := self._shares_of_free_room(owed)) is None:
            return

        def may_go_back() -> bool:
            nonlocal patience
            if (patience := patience - 1) < 0:
                bounds.doubt(cost - bounds.cost)
            return patience >= 0 and bounds.could_win(cost - bounds.cost) and not bounds.budget.ran_out

        self._first, self._evicted = len(owed), len(self._clearing.origins)
        self._queue(sorted(owed, key=lambda party: (-len(party), -shares[party[0]], party[0].key)))
        yield from all_of(self._steps, may_go_back)

    def _shares_of_free_room(self, owed: Sequence[Party]) -> dict[PodRecord, float] | None:
        """The largest that each pod takes of any resource. None if all of it together would not do."""
        needs = {pod: self._scene.judge(pod).needs for party in owed for pod in party}
        totals = Counter[str]()
        for each in needs.values():
            totals.update(each)
        free = {name: float(self._free(name)[self._clearing.open].clip(0).sum()) for name in totals}
        # What a pod that steps aside frees of a gauge need not be what it takes of it elsewhere.
        if short := next((name for name in totals if not isinstance(name, Gauge) and totals[name] > free[name]), None):
            self._clearing.homeless = self._clearing.homeless or max(needs, key=lambda pod: needs[pod].get(short, 0))
            return None
        return {pod: max((n / (free[name] + 1) for name, n in own.items()), default=0) for pod, own in needs.items()}

    def _queue(self, parties: Sequence[Party]) -> None:
        start = len(self._line)
        self._line += parties
        self._steps += [partial(self._ways_for, index) for index in range(start, len(self._line))]

    def _ways_with_more_in_line(self, parties: Sequence[Party]) -> Ways:
        length = len(self._line)
        self._queue(parties)
        try:
            yield
        finally:
            del self._line[length:], self._steps[length:]

    def _ways_for(self, index: int) -> Ways:
        party, bounds = self._line[index], self._bounds
        if party[0].gang:
            with self._cluster.trial():
                bounds.doubt()  # Only the scheduler's own choice for it is tried.
                may_try = bounds.budget.spend(_STEPS_FOR_A_GANG + len(party))
                if may_try and self._scene.land_gang(party, self._clearing.open):
                    yield
        elif self._is_new(index):
            yield from self._ways_into_free_room(index)
            yield from self._ways_instead_of_others(party[0])
        self._clearing.homeless = self._clearing.homeless or party[0]

    def _is_new(self, index: int) -> bool:
        """False if only replicas have changed places since the search was last here."""
        if not 1 < index <= _MOST_REMEMBERED:
            return True
        landed, shape_of = [pod for party in self._line[:index] for pod in party], self._cluster.shapes.of
        places = Counter((pod if pod.allocates else shape_of(pod), pod.row) for pod in landed)
        state = index, frozenset(places.items()), tuple([party[0] for party in self._line[self._first :]])
        is_new = state not in self._seen
        self._seen.add(state)
        return is_new

    def _ways_into_free_room(self, index: int) -> Ways:
        judge = self._scene.judge(pod := self._line[index][0])
        rows = self._open_to(pod, as_indexes(judge.feasible()))
        if judge.wide_filters or pod.allocates or self._cluster.devices:
            self._bounds.doubt()  # In another order, or with other volumes or devices, more might have fitted.
        for row in self._tightest_first(judge, rows, index):
            if not self._bounds.budget.spend(1):
                return
            with self._cluster.trial():
                self._scene.profile_of(pod).assume(pod, row)
                yield
        if judge.wide_filters and not len(rows) and index < self._first - 1:
            # The pod that it is drawn to may be further back.
            yield from self._ways_with_more_in_line([self._line[index]])

    def _tightest_first(self, judge: Judge, rows: Indexes, index: int) -> Iterator[int]:
        """That keeps large gaps whole. Of nodes that nobody still in line can tell apart, only one."""
        if not len(rows):
            return
        columns = [self._cluster.resources.of(name) for name in judge.needs]
        slack = sum((each.free[rows] / np.maximum(each.allocatable[rows], 1) for each in columns), np.zeros(len(rows)))
        slack += self._clearing.shunned[rows] * len(columns)
        tied, positions = rows[slack == slack.min()], self._cluster.topology.positions
        yield (first := int(tied[positions[tied].argmin()]))
        rows = rows[np.lexsort([positions[rows], slack])]
        self._bounds.budget.spend(len(rows) // _ROWS_SORTED_IN_A_STEP)
        if len(rows) > 1 and (table := self._features(rows, index)) is not None:
            rows = rows[sorted({each.tobytes(): at for at, each in reversed(list(enumerate(table)))}.values())]
        yield from rows[rows != first].tolist()

    def _features(self, rows: Indexes, index: int) -> Numbers | None:
        """[node, all that the rest of the line can tell of it]. None if that is more than room and whom it suits."""
        pods = [pod for party in self._line[index:] for pod in party]
        if self._may_step_aside() or self._cluster.holds or self._cluster.devices or not all(map(self._is_plain, pods)):
            return None
        self._bounds.doubt(MOVE)
        judges = dict.fromkeys(map(self._scene.judge, pods))
        free = [self._free(name)[rows] for name in {name: None for judge in judges for name in judge.needs}]
        sources = np.isin(rows, [self._source_of(pod) for pod in pods]) * (rows + 1)
        return np.array([sources, *free, *(judge.passes_locally(rows) for judge in judges)], float).T

    def _ways_instead_of_others(self, pod: PodRecord) -> Ways:
        bounds, clearing = self._bounds, self._clearing
        if not (most := self._may_step_aside()):
            bounds.doubt(MOVE)
            return
        judge = self._scene.judge(pod)
        possible = judge.could_ever_pass().copy()
        possible[judge.feasible()] = False
        rows = self._open_to(pod, np.flatnonzero(possible))
        lack = clearing.shunned[rows] * float(len(judge.needs))
        for name, need in judge.needs.items():
            lack += (1 - self._free(name)[rows] / max(need, 1)).clip(0)
        if len(rows) > _MOST_NODES_CLEARED:
            bounds.doubt(MOVE)
        for row in rows[np.lexsort([self._cluster.topology.positions[rows], lack])][:_MOST_NODES_CLEARED].tolist():
            if not bounds.could_win(MOVE) or not bounds.budget.spend(1):
                return
            before = len(clearing.parties)
            with closing(clearing.ways_onto([pod], row, clearing.land, most=most, wary=self._manner.is_hasty)) as ways:
                while advance(ways):
                    yield from self._ways_with_more_in_line(clearing.parties[before:])

    def _may_step_aside(self) -> int:
        so_far = len(self._clearing.origins) - self._evicted
        return self._manner.aside - so_far if self._bounds.could_win(MOVE) else 0

    def _is_plain(self, pod: PodRecord) -> bool:
        return not (pod.gang or pod.allocates or pod.traits.ports or self._scene.judge(pod).wide_filters)

    def _open_to(self, pod: PodRecord, rows: Indexes) -> Indexes:
        allowed: Indexes = rows[self._clearing.open[rows] & (rows != self._source_of(pod))]
        return allowed

    def _source_of(self, pod: PodRecord) -> int:
        return self._cluster.nodes.row_of.get(self._clearing.origins[pod][0], NOWHERE)

    def _free(self, name: str) -> Numbers:
        return self._cluster.resources.of(name).free[: len(self._cluster.nodes)]
