"""Victim selection: which pods to evict, and where, so that a more important one fits.

Columns discard the hopeless nodes and give each of the rest a bound: the least harm that preempting there could do.
Nodes are then tried from the best bound on. A trial removes every lower-priority pod of one node and reprieves as many
as it can. The search ends when no bound beats the best found, so it usually tries a few nodes and still finds the
cluster's best, where upstream settles for the best of a random tenth.

The first bounds are rough and cheap. If a few trials do not settle it, the nodes that could still win get close ones.
Between nodes of equal harm the rough order decides, so the answer does not depend on which bounds were used.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.framework.diagnosis import Diagnosis, count_sentence, shortage_reason
from moorage.framework.filters import Reach
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.framework.preemption.bounds import BARRED, Bounds, GangScales, at_most
from moorage.framework.preemption.policy import VictimPolicy
from moorage.framework.preemption.reprieve import Harm, harm_of, reprieve
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.pods import Gang, PodRecord

_TRIED_ON_ROUGH_BOUNDS, _GROUPS_PICKED_SINGLY = 3, 4
_PODS_WEIGHED_PER_STEP = 1000
_NO_VICTIMS = "No preemption victims found for incoming pod"
_Place = tuple[float, ...]
"""A node's place in the rough order: its rough bound, and the hash of its name."""


class _Rank(NamedTuple):
    harm: Harm
    place: _Place


class Candidate(NamedTuple):
    node: str
    victims: Sequence[PodRecord]
    violations: int
    """How many of the victims a disruption budget would have kept."""

    @property
    def harm(self) -> Harm:
        return harm_of(self.victims, self.violations)


class Preemption(NamedTuple):
    candidates: Sequence[Candidate] = ()
    """The least harmful first."""
    reason: str = ""
    """Why there are none."""
    keeps_nomination: bool = False
    is_final: bool = False
    """The pod is helped in another way, so no later plugin looks for victims."""


class VictimSearch:
    """The search for one pod that fits nowhere."""

    def __init__(
        self,
        cluster: Cluster,
        judge: Judge,
        diagnosis: Diagnosis,
        policy: VictimPolicy,
        nominated: str = "",
        wants_all: bool = False,
        within: Mask | None = None,
    ) -> None:
        self.nominated = nominated
        self._cluster, self._judge, self._diagnosis = cluster, judge, diagnosis
        self.policy, self._wants_all, self._within = policy, wants_all, within
        self._scales = GangScales(cluster, policy)
        self._found: list[tuple[_Rank, Candidate]] = []
        self._best: _Rank | None = None
        self._reasons: Counter[str] = Counter()
        self._gangs_in_the_way: set[Gang] = set()
        self._possible = 0
        """On how many nodes the pod was seen to fit."""
        self._pods_weighed = 0

    def is_still_possible(self, node: str) -> bool:
        row = self._cluster.nodes.row_of.get(node)
        return row is not None and bool(self._helpful()[row])

    def run(self, percentage: int, least: int, most: float = np.inf) -> Paced[Preemption]:
        """Find at most that percentage of the nodes, but no fewer than `least`, once one breaks no budget.

        While all of them break one, it finds up to `most`.
        """
        is_plain = self._within is None
        if is_plain and self.policy in self._diagnosis.why_not_preempt:
            return Preemption(reason=self._diagnosis.why_not_preempt[self.policy])
        helpful = self._helpful()
        count = int(np.count_nonzero(helpful))
        self._limit, self._most = max(least, count * percentage // 100), most
        self._reasons["Preemption is not helpful for scheduling"] = len(helpful) - count
        if not self.policy.finds_any(self._cluster):
            self._reasons[_NO_VICTIMS] = count
        else:
            bounds = Bounds(self._cluster, self._judge, self.policy, self._scales)
            if len(rows := self._hopeful(helpful, bounds)):
                yield from self._search(rows, bounds)
            if is_plain and not self._found:
                unsuitable = np.flatnonzero(self._diagnosis.resolvable & ~helpful)
                self._diagnosis.obstacles.update(self._obstacles(unsuitable, rows))
                self._diagnosis.gangs_in_the_way |= self._gangs_in_the_way
        if not self._found:
            reason = count_sentence(len(helpful), self._reasons)
            # A diagnosis lasts until a node or its load changes, and a gang's minimum can change without that.
            if is_plain and not self._gangs_in_the_way:
                self._diagnosis.why_not_preempt[self.policy] = reason
            return Preemption(reason=reason)
        return Preemption([candidate for _, candidate in sorted(self._found, key=lambda pair: pair[0])])

    def _obstacles(self, unsuitable: Indexes, tried: Indexes) -> Iterator[str]:
        """A filter that passes a node as it is can refuse it once emptied only if it looks beyond the node."""
        for each in self._judge.filters:
            rows = unsuitable if each.reach is Reach.NODE else tried
            looks_beyond = each.reach is Reach.CLUSTER and not each.judges_nodes_apart
            if len(rows) and (looks_beyond or any(rejection.nodes.any() for rejection in each.reject(rows))):
                yield each.plugin

    def _helpful(self) -> Mask:
        helpful = self._diagnosis.resolvable & self._judge.could_ever_pass()
        return helpful if self._within is None else helpful & self._within

    def _hopeful(self, helpful: Mask, bounds: Bounds) -> Indexes:
        """The nodes where the pods that may go could free enough."""
        hopeful = helpful & bounds.bands.occupied.any(0)
        self._reasons[_NO_VICTIMS] = int(np.count_nonzero(helpful & ~hopeful))
        lacking = {name: hopeful & (short > bounds.bands.total[name][-1]) for name, short in bounds.short.items()}
        for name, still in lacking.items():
            self._reasons[shortage_reason(name)] += int(np.count_nonzero(still))
            hopeful &= ~still
        return np.flatnonzero(hopeful)

    def _search(self, rows: Indexes, bounds: Bounds) -> Paced[None]:
        rough, hashes = bounds.rough(rows), self._cluster.nodes.hashes()[rows]
        names, holds = self._cluster.nodes.names, self._cluster.holds

        def place_of(index: int) -> _Place:
            return *rough[:, index].tolist(), hashes.item(index)

        tried: list[int] = []
        held: list[int] = []
        for index in _in_order([*rough[1:], hashes]):
            place = place_of(index)
            if self._is_over((place[:-1], place)):
                break
            if len(tried) == _TRIED_ON_ROUGH_BOUNDS and not self._wants_all:
                could_win = self._could_win(rough)
                could_win[tried] = False
                left = np.flatnonzero(could_win)
                kept, floors = yield from self._closely_bounded(rows[left], rough[:, left], bounds)
                left = left[kept]
                order = _in_order([*floors, *rough[1:, left], hashes[left]])
                yield from self._visit_all(
                    (tuple(floors[:, at].tolist()), place_of(left[at]), rows.item(left[at])) for at in order
                )
                return
            if names[row := rows.item(index)] in holds and not self._wants_all:
                # Its rough bound counts on room that is promised to others.
                held.append(index)
            else:
                tried.append(index)
                yield from self._visit(row, place)
        if held:
            harms = map(tuple, bounds.with_holds(rows[held]).T.tolist())
            yield from self._visit_all(sorted(zip(harms, map(place_of, held), rows[held].tolist(), strict=True)))

    def _closely_bounded(self, rows: Indexes, floors: Numbers, bounds: Bounds) -> Paced[tuple[Indexes, Numbers]]:
        """Which of these nodes could still win, and their bounds. Each step costs more, and has fewer nodes."""
        kept = np.arange(len(rows))

        def narrowed(floors: Numbers, to: Mask | None = None) -> Numbers:
            nonlocal kept
            kept = kept[to := self._could_win(floors) if to is None else to]
            return floors.compress(to, 1)

        if self._cluster.holds:
            floors = narrowed(bounds.with_holds(rows))
        if self._best and self._best.harm[0]:
            floors = narrowed((yield from bounds.with_budgets(rows[kept], floors)))
        if len(kept) > _TRIED_ON_ROUGH_BOUNDS:
            floors = narrowed(floors, ~(yield from bounds.beyond_help(rows[kept], self._reasons)))
        if len(kept) > _TRIED_ON_ROUGH_BOUNDS:
            floors = narrowed((yield from bounds.close(rows[kept], floors)))
        return kept, floors

    def _could_win(self, floors: Numbers) -> Mask:
        return at_most(floors, self._best.harm) if self._best else np.ones(floors.shape[1], bool)

    def _visit_all(self, nodes: Iterable[tuple[Harm, _Place, int]]) -> Paced[None]:
        """They come with their bounds, and from the best on."""
        for floor, place, row in nodes:
            if self._is_over((floor, place)):
                break
            yield from self._visit(row, place, is_barred=floor[0] == BARRED)

    def _is_over(self, best_left: tuple[Harm, _Place]) -> bool:
        if (best := self._best) is None:
            return False
        if self._possible >= (self._most if best.harm[0] else self._limit):
            return True
        return best_left >= best and not self._wants_all

    def _visit(self, row: int, place: _Place, *, is_barred: bool = False) -> Paced[None]:
        if self._pods_weighed > _PODS_WEIGHED_PER_STEP:
            self._pods_weighed = 0
            yield
        if candidate := self._try(row, place, is_barred):
            self._found.append((rank := _Rank(candidate.harm, place), candidate))
            self._best = min(self._best or rank, rank)

    def _try(self, row: int, place: _Place, is_barred: bool) -> Candidate | None:
        cluster, judge = self._cluster, self._judge
        node = cluster.nodes.names[row]
        lower = [pod for pod in cluster.pods_on(node) if self.policy.allows(pod)]
        self._pods_weighed += 1 + len(lower)
        outcome = None
        with cluster.trial():
            spots = cluster.lift(lower)
            if not judge.passes(row) and (rejection := judge.first_rejection(row)):
                self._reasons[rejection.reason] += 1
                return None
            if not is_barred:
                self._pods_weighed += sum(len(gang.seats) for gang in {pod.gang for pod in lower if pod.gang})
                outcome = reprieve(
                    cluster, spots, lambda _: judge.passes(row), self.policy, partial(self._is_too_dear, place)
                )
            # A gang that falls also loses members on other nodes, which the pod's affinity or spread may count on.
            fallen = {pod.gang for pod in outcome[0] if pod.gang} if outcome and judge.wide_filters else None
            if fallen and (rejection := judge.first_rejection(row)):
                self._reasons[rejection.reason] += 1
                self._gangs_in_the_way |= fallen
                return None
        if outcome is None:
            # The reasons are read only if nothing was found, and then no gang was too dear.
            self._reasons["node(s) had only victims whose gang has more important members"] += 1
            self._gangs_in_the_way.update(pod.gang for pod in lower if pod.gang)
            return None
        if not self.policy.accepts(outcome[0]):
            return None
        self._possible += 1
        return Candidate(node, *outcome)

    def _is_too_dear(self, place: _Place, gangs: dict[Gang, list[PodRecord]]) -> bool:
        if self._best is None or self._wants_all:
            return False
        is_too_dear = all((self._scales.weigh(*each), place) >= self._best for each in gangs.items())
        self._possible += is_too_dear
        return is_too_dear


def _in_order(keys: list[Numbers]) -> Iterator[int]:
    """Indexes by the first key, then the second, and so on. Most searches end before a whole sort would pay."""
    left = np.arange(len(keys[0]))
    for _ in range(_GROUPS_PICKED_SINGLY):
        if not len(left):
            return
        least = left
        for key in keys[:-1]:
            if len(least) > 1:
                values = key[least]
                least = least[values == values.min()]
        yield from map(int, least[keys[-1][least].argsort()])
        left = np.delete(left, left.searchsorted(least))
    yield from left[np.lexsort([key[left] for key in reversed(keys)])].tolist()
