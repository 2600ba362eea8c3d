"""Evictions on trial: whom a branch of the search has lifted, and the ways to make room on one node."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from math import inf

import numpy as np

from moorage.gangs.backtracking import Ways
from moorage.moves.bounds import MOVE, Bounds
from moorage.moves.covers import Option, covers
from moorage.moves.scene import Scene
from moorage.state.arrays import Mask, as_indexes
from moorage.state.cluster import Spots
from moorage.state.pods import PodRecord
from moorage.state.resources import request_of

Party = list[PodRecord]
Lands = Callable[[PodRecord, int], bool]
_MOST_SUSPECTS, _OPTIONS_IN_A_STEP = 256, 4


class Clearing:
    """All that it changes, here or in the cluster, is taken back with the trial."""

    def __init__(self, scene: Scene, bounds: Bounds, closed: Mask, guests: Sequence[PodRecord]) -> None:
        """`guests` are the pods that wait. Seating them is no move, and neither they nor their gang is ever evicted."""
        self.scene, self.open, self.guests = scene, ~closed, guests
        self.origins: Spots = {}
        self.parties: list[Party] = []
        """Those who have been evicted, by what moves at once."""
        self.shunned = np.zeros(len(closed), bool)
        """The nodes to which they go last."""
        self.homeless: PodRecord | None = None
        """The first of them that found no node, on any branch."""
        self._cluster, self._bounds = scene.cluster, bounds
        self._hosted = {pod.gang or pod for pod in guests}
        self._prices: dict[PodRecord, float] = {}
        self._refuges: dict[Hashable, set[int]] = {}

    def price(self, pod: PodRecord) -> float:
        """Of moving it, with its gang."""
        if pod not in self._prices:
            party = self.scene.party(pod)
            self._prices |= dict.fromkeys(party, sum(MOVE + self.scene.loss(each) for each in party))
        return self._prices[pod]

    def movable_on(self, row: int) -> list[PodRecord]:
        pods = self._cluster.pods_on(self._cluster.nodes.names[row])
        own = [pod for pod in pods if pod not in self.origins and (pod.gang or pod) not in self._hosted]
        return sorted(filter(self.scene.may_move, own), key=lambda pod: pod.key)

    def options_on(self, row: int, resources: Sequence[str], *, wary: bool) -> list[Option]:
        """If `wary`, without those for which the cluster seems to have no free room."""
        options: dict[Hashable, Option] = {}
        for pod in self.movable_on(row):
            if wary and not self._has_somewhere_to_go(pod):
                continue
            frees: tuple[float, ...] = tuple([request_of(pod, name) for name in resources])
            if mate := options.get(pod.gang):
                frees = tuple(map(sum, zip(frees, mate.frees, strict=True)))
            options[pod.gang or pod] = Option(pod, self.price(pod), frees)
        return list(options.values())

    def evict(self, pods: Iterable[PodRecord]) -> None:
        """Within a trial: lift them with their gangs, which are then owed a place."""
        cluster, owed, lifted = self._cluster, len(self.parties), len(self.origins)
        cluster.on_rollback(partial(self._forget, owed, lifted, self._bounds.cost))
        for pod in pods:
            if pod not in self.origins:
                self._bounds.cost += self.price(pod)
                self.parties.append(party := self.scene.party(pod))
                self.origins |= {each: (each.node, each.allocations) for each in party}
                self.scene.lift(party)

    def ways_onto(
        self, pods: Party, row: int, lands: Lands, *, later: float = 0, most: float = inf, wary: bool = False
    ) -> Ways:
        """Each way to put them all there by at `most` so many evictions. What follows will cost at least `later`."""
        bounds, needs = self._bounds, Counter[str]()
        for pod in pods:
            needs.update(self.scene.judge(pod).needs)
        shortage = [need and need - self._cluster.resources.of(name).free[row] for name, need in needs.items()]
        options = self.options_on(row, list(needs), wary=wary) if max(shortage, default=0) > 0 else ()
        bounds.budget.spend(len(options) // _OPTIONS_IN_A_STEP)
        for cover in covers(options, shortage):
            is_allowed = cover.cost < (most + 1) * MOVE and bounds.could_win(cover.floor + later)
            if not is_allowed or not bounds.budget.spend(len(pods) + len(cover.pods)):
                bounds.doubt(cover.floor + later)
                return
            with self._cluster.trial():
                before = len(self.origins)
                self.evict(cover.pods)
                if not self._land_all(pods, row, lands):
                    bounds.doubt(later)
                    if not self._land_past_blockers(pods, row, lands):
                        continue
                if len(self.origins) - before > most:
                    bounds.doubt(later)
                elif bounds.could_win(later):
                    yield

    @property
    def has_evicted_a_gang(self) -> bool:
        return any(party[0].gang for party in self.parties)

    def land(self, pod: PodRecord, row: int) -> bool:
        return self.scene.land(pod, self._cluster.nodes.names[row])

    def _land_all(self, pods: Party, row: int, lands: Lands, *, stay: bool = True) -> bool:
        with self._cluster.trial() as trial:
            if (fit := all(lands(pod, row) for pod in pods)) and stay:
                trial.commit()
        return fit

    def _land_past_blockers(self, pods: Party, row: int, lands: Lands) -> bool:
        """Where more than resources is in the way: a port, a device, or a rule between pods, perhaps on other nodes."""
        suspects = {pod.gang or pod: pod for pod in (*self.movable_on(row), *self._noticed(pods, row))}
        blockers = sorted(suspects.values(), key=self.price, reverse=True)

        def fit_without(gone: Party) -> bool:
            with self._cluster.trial():
                self.evict(gone)
                return self._bounds.budget.spend(1 + len(gone) // 4) and self._land_all(pods, row, lands, stay=False)

        if not fit_without(blockers):
            # A pod that they are drawn to may be among the suspects.
            wide = [each for pod in pods for each in self.scene.judge(pod).wide_filters]
            blockers = [pod for pod in blockers if not any(each.welcomes(pod) for each in wide)]
            if len(blockers) == len(suspects) or not fit_without(blockers):
                return False
        for spared in list(blockers):
            if fit_without(rest := [pod for pod in blockers if pod is not spared]):
                blockers = rest
        self.evict(blockers)
        return self._land_all(pods, row, lands)

    def _noticed(self, pods: Party, row: int) -> Party:
        """The pods elsewhere that could be why a filter rejects this node."""
        filters = [each for pod in pods for each in self.scene.judge(pod).wide_filters]
        filters = [each for each in filters if not each.judges_nodes_apart and not each.passes(row)]
        found: Party = []
        nodes = self._cluster.nodes
        if filters and self._bounds.budget.spend(len(nodes) // 8):
            for node in sorted(nodes.names):
                if any(each.notices(pod) for pod in self._cluster.pods_on(node) for each in filters):
                    movable = self.movable_on(nodes.row_of[node])
                    found += [pod for pod in movable if any(each.notices(pod) for each in filters)]
        return found if len(found) <= _MOST_SUSPECTS else []

    def _has_somewhere_to_go(self, pod: PodRecord) -> bool:
        """As things stood when the first of its like was asked."""
        if (rows := self._refuges.get(pod.traits)) is None:
            with self._cluster.trial():
                self.scene.lift([pod])
                feasible = as_indexes(self.scene.judge(pod).feasible())
            own = np.equal(feasible, pod.row)
            rows = self._refuges[pod.traits] = set(feasible[self.open[feasible] & ~own][:2].tolist())
        return bool(rows - {pod.row})

    def _forget(self, owed: int, lifted: int, cost: float) -> None:
        del self.parties[owed:]
        while len(self.origins) > lifted:
            self.origins.popitem()
        self._bounds.cost = cost
