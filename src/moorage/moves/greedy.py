"""Seats waiting pods one at a time, and lands each one's evictions before it goes on.

Prices know nothing of how scarce the room elsewhere is. In a full cluster the cheapest nodes therefore keep failing,
and this finds a fair answer where the exact rounds would find none.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from math import inf

import numpy as np

from moorage.gangs.backtracking import Ways, advance, all_of
from moorage.gangs.search import Part
from moorage.moves.bounds import Bounds
from moorage.moves.clearing import Clearing
from moorage.moves.pricing import Pricing
from moorage.moves.settling import Manner, Settling
from moorage.state.arrays import Indexes, Numbers
from moorage.state.pods import PodRecord

_DOMAINS_SEATED, _COVERS_TRIED, _PATIENCE = 4, 4, 20


class Greedy:
    def __init__(self, clearing: Clearing, bounds: Bounds, pricing: Pricing, manner: Manner) -> None:
        self._clearing, self._bounds, self._pricing, self._manner = clearing, bounds, pricing, manner
        self._scene, self._cluster = clearing.scene, clearing.scene.cluster
        self._is_wary = not manner.aside

    def ways(self, part: Part, rows: Indexes) -> Ways:
        """One in each of the cheapest few domains that have any."""
        seated = 0
        for domain in self._pricing.domains(part, rows, wary=self._is_wary):
            is_dear = not self._bounds.could_win(domain.floor)
            if is_dear or seated == _DOMAINS_SEATED or not self._bounds.budget.spend(1):
                return
            with self._cluster.trial():
                if self._seat(part, domain.rows):
                    seated += 1
                    yield

    def _seat(self, part: Part, rows: Indexes) -> bool:
        clearing, roles = self._clearing, self._pricing.roles
        for child in () if part.may_dissolve else part.children:
            domains = self._pricing.domains(child, rows, wary=self._is_wary)
            if not any(self._keeps(partial(self._seat, child, domain.rows)) for domain in domains):
                return False
        self._cluster.on_rollback(partial(setattr, clearing, "shunned", clearing.shunned))
        clearing.shunned = clearing.shunned.copy()
        clearing.shunned[rows] = True
        by_role = roles.split(pod for pod in part.pods if not pod.node)
        order = roles.in_placing_order(by_role, np.array([self._room_if_empty(role, rows) for role in by_role]))
        return all(self._seat_role(role, by_role[role], rows) for role in order)

    def _room_if_empty(self, role: int, rows: Indexes) -> Numbers:
        needs = self._pricing.roles.judges[role].needs
        copies = [self._cluster.resources.of(name).allocatable[rows] / need for name, need in needs.items() if need]
        room: Numbers = np.min(copies or [np.ones(len(rows))], 0) * self._pricing.suits[role, rows]
        return room

    def _seat_role(self, role: int, pods: list[PodRecord], rows: Indexes) -> bool:
        price = partial(self._pricing.of_one, role, wary=self._is_wary)
        rows = self._pricing.shortlist({role: pods}, rows, wary=self._is_wary)
        costs = {row: cost for row in rows.tolist() if (cost := price(row)) < inf}
        for pod in pods:
            judge, is_barred = self._scene.judge(pod), np.zeros(len(self._cluster.nodes), bool)
            for each in judge.wide_filters:
                for rejection in each.reject(judge.everywhere):
                    is_barred |= rejection.nodes
            room = np.asarray(judge.room(judge.everywhere).copies)
            for row in sorted(costs, key=lambda row: (is_barred[row], costs[row], room[row])):
                if self._keeps(partial(self._seat_and_settle, pod, row)):
                    costs[row] = price(row)
                    break
                if not is_barred[row]:
                    del costs[row]
            else:
                return False
        return True

    def _seat_and_settle(self, pod: PodRecord, row: int) -> bool:
        clearing, tries = self._clearing, iter(range(_COVERS_TRIED))
        steps: list[Callable[[], Ways]] = [
            partial(clearing.ways_onto, [pod], row, clearing.land, wary=self._is_wary),
            lambda: Settling(clearing, self._bounds, self._manner).ways(_PATIENCE),
        ]
        # Those who were sent here for an earlier pod are sent elsewhere instead, which is no further move.
        arrivals = [each for each in clearing.origins if each.row == row and not each.gang]
        self._cluster.lift(arrivals)
        before = len(clearing.parties)
        with closing(all_of(steps, lambda: next(tries, None) is not None)) as ways:
            if not advance(ways):
                return False
            targets = {each: each.node for party in (arrivals, *clearing.parties[before:]) for each in party}
        # A way's trials end with it, so what it found is done again in the caller's.
        clearing.evict(targets)
        return clearing.land(pod, row) and all(self._scene.land(each, node) for each, node in targets.items())

    def _keeps(self, attempt: Callable[[], bool]) -> bool:
        with self._cluster.trial() as trial:
            if self._bounds.budget.spend(1) and attempt():
                trial.commit()
        return trial.is_committed
