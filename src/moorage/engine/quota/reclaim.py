"""Whom to evict so that work has both its quota and its nodes.

The dialect's own victims are taken if the work then fits. Otherwise the ordinary search finds victims for the nodes,
since those free quota too. The dialect adds what quota still lacks, and the whole is pared against both.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from moorage.engine.quota.grudges import identity
from moorage.engine.quota.turn import Nodes, Offer, Turn, agree, least_of
from moorage.framework.pacing import finish
from moorage.framework.preemption.policy import VictimPolicy, policy_for
from moorage.framework.preemption.reprieve import count_violations, reprieve
from moorage.framework.preemption.victims import VictimSearch
from moorage.state.cluster import Cluster, Spots
from moorage.state.lineups import importance
from moorage.state.placed import PodColumns
from moorage.state.pods import NOWHERE, PodRecord, Work

_NODES_COMPARED = 100
_NARROWER_SEARCHES = 3
_MOST_SETS_JUDGED = 500
_MOST_VICTIMS_RECONSIDERED = 32


class Reclaim(NamedTuple):
    offer: Offer
    nodes: Nodes
    works: Sequence[Work]
    victims: Sequence[PodRecord]
    """The works' placed pods, and pods that are in no queue."""


@dataclass(frozen=True, eq=False)
class _ByQueue(VictimPolicy):
    """Equal only to itself, since the accounts change without the nodes' knowing."""

    pods: Spots
    judge: Callable[[Collection[PodRecord]], bool]
    __eq__, __hash__ = object.__eq__, object.__hash__

    def allows(self, pod: PodRecord) -> bool:
        return pod in self.pods

    def accepts(self, victims: Collection[PodRecord]) -> bool:
        return self.judge(victims)

    def columns(self, cluster: Cluster, resources: Collection[str]) -> PodColumns:
        every = super().columns(cluster, resources)
        own = np.isin(every.slots, cluster.placed.slots_of(pod for pod in self.pods if pod.row != NOWHERE))
        requests = {name: amounts[own] for name, amounts in every.requests.items()}
        return PodColumns(every.rows[own], every.priorities[own], every.started[own], requests, every.slots[own])


class Reclaimer:
    """For one offer, while the turn is `taking` it. It leaves the cluster as it found it."""

    def __init__(self, turn: Turn, offer: Offer) -> None:
        self.was_refused = False
        """Nodes could have been cleared, but not within the queue's rights."""
        self._turn, self._offer, self._cluster = turn, offer, turn.means.cache.cluster
        self._evictors = turn.means.grudges.evictors_of(turn.work, borrows=offer.way.borrows)
        self._may_evict = turn.unit.profile.preempts and all(pod.may_preempt for pod in offer.pods)
        self._completions: dict[frozenset[Work], list[Work] | None] = {}

    def as_the_dialect_would(self) -> Reclaim | None:
        """With its victims, unless others would spare a disruption budget."""
        works = self._offer.way.victims
        if not works:
            return self._confirmed((), ())
        if not self._may_evict:
            return None
        is_permitted = all(map(self._is_evictable, works))
        is_harmless = is_permitted and not count_violations(self._cluster, _pods_of(works))
        if not is_harmless and (others := self._within_budgets()) and (found := self._confirmed(others, ())):
            return found
        return self._confirmed(works, ()) if is_permitted else None

    def with_nodes_in_mind(self) -> Reclaim | None:
        if not self._may_evict or not (victims := self._search(self.candidates)):
            return None
        # The search goes by the pods' priorities, and must not take work that the queue would rather keep.
        last = max((self._places[pod.work] for pod in victims if pod.work), default=0)
        for end in self._breaks():
            if end <= last and (fewer := self._search(self.candidates[:end])):
                violations = [count_violations(self._cluster, each) for each in (fewer, victims)]
                if violations[0] <= violations[1]:
                    victims = fewer
                    break
        works = self._completed(_works_of(victims))
        return None if works is None else self._pared(works, [pod for pod in victims if not pod.work])

    @cached_property
    def candidates(self) -> list[Work]:
        turn, way = self._turn, self._offer.way
        listed = dict.fromkeys((*turn.dialect.candidates(turn.work, way), *way.victims)) if self._may_evict else {}
        return [each for each in listed if self._is_evictable(each)]

    @cached_property
    def _places(self) -> Mapping[Work, int]:
        return {work: place for place, work in enumerate(self.candidates)}

    @cached_property
    def _outsiders(self) -> list[PodRecord]:
        """Pods in no queue go by priority alone."""
        cluster, policy = self._cluster, policy_for(self._offer.pods, self._turn.unit.gang)
        if not policy.finds_any(cluster):
            return []
        # One that could evict this work's evictor in turn would close a circle.
        top = min(self._evictors.values(), default=policy.below)
        pods = self._turn.means.cache.pods.values()
        return [pod for pod in pods if not pod.work and pod.node and pod.priority <= top and policy.allows(pod)]

    def _is_evictable(self, work: Work) -> bool:
        return (
            work is not self._turn.work
            and not work.is_protected
            and not (self._evictors and identity(work) in self._evictors)
        )

    def _allows(self, works: Iterable[Work]) -> bool:
        return self._turn.dialect.allows(self._turn.work, self._offer.way, sorted(works, key=self._places.__getitem__))

    def _breaks(self) -> list[int]:
        """A few of the places where the candidates become dearer."""
        own = self._turn.work.queue
        sorts = [(each.queue is own, each.priority) for each in self.candidates]
        breaks = [place for place in range(1, len(sorts)) if sorts[place] > sorts[place - 1]]
        return breaks[:: -(-len(breaks) // _NARROWER_SEARCHES) or 1]

    def _within_budgets(self) -> list[Work] | None:
        taken: list[Work] = []
        for work in self.candidates[:_MOST_SETS_JUDGED]:
            if count_violations(self._cluster, _pods_of([*taken, work])):
                continue
            taken.append(work)
            if self._allows(taken):
                for each in taken[-2::-1]:
                    if self._allows(rest := [other for other in taken if other is not each]):
                        taken = rest
                return taken
            if self._completed(taken) is None:
                taken.pop()
        return None

    def _search(self, works: Sequence[Work]) -> Sequence[PodRecord]:
        turn, cluster = self._turn, self._cluster
        pods = [pod for pod in (*_pods_of(works), *self._outsiders) if pod.row != NOWHERE]
        if not pods:
            return ()
        turn.means.attempts.victim_searches += 1
        policy = self._policy(pods)
        if turn.unit.gang:
            from moorage.gangs.eviction import Evictor

            placement = turn.placement(self._offer.pods)
            clearance = finish(Evictor(placement, policy, (), least_of(placement)).run())
            return clearance.victims if clearance else ()
        judge, within = turn.unit.profile.judge(self._offer.pods[0]), np.zeros(len(cluster.nodes), bool)
        within[[pod.row for pod in pods]] = True
        if judge.refusal:
            return ()
        found = finish(VictimSearch(cluster, judge, judge.diagnose(), policy, within=within).run(0, _NODES_COMPARED))
        return found.candidates[0].victims if found.candidates else ()

    def _policy(self, pods: Sequence[PodRecord]) -> VictimPolicy:
        cluster, spots = self._cluster, {pod: (pod.node, pod.allocations) for pod in pods}

        def judge(victims: Collection[PodRecord]) -> bool:
            own = [pod for pod in self._offer.pods if pod.node]
            # A gang is given its nodes one by one, but its victims are judged together, from where it began.
            earlier = [pod for pod in spots if not pod.node] if own else []
            with cluster.trial():
                cluster.lift(own)
                for pod in earlier:
                    cluster.place(pod, *spots[pod])
                is_accepted = self._completed(_works_of([*earlier, *victims])) is not None
            self.was_refused |= not is_accepted
            return is_accepted

        return _ByQueue(max(pod.priority for pod in pods) + 1, spots, judge)

    def _completed(self, works: Sequence[Work]) -> list[Work] | None:
        """These, with those that quota still needs. None if the queue may not evict them all."""
        key = frozenset(works)
        if key not in self._completions and len(self._completions) < _MOST_SETS_JUDGED:
            self._completions[key] = self._complete(works)
        return self._completions.get(key)

    def _complete(self, works: Sequence[Work]) -> list[Work] | None:
        turn, way, pods = self._turn, self._offer.way, self._offer.pods
        if not all(each in self._places for each in works):
            return None
        if self._allows(works):
            return list(works)
        with turn.means.queues.without(works), turn.means.flavoring.supposing(pods, {}):
            ways = turn.dialect.ways(turn.work, pods)
            still_needed = next((each.victims for each in ways if agree(each.flavors, way.flavors)), ())
        for more in (still_needed, way.victims):
            together = list(dict.fromkeys((*works, *more)))
            if len(together) > len(works) and all(each in self._places for each in more) and self._allows(together):
                return together
        return None

    def _pared(self, works: list[Work], outsiders: list[PodRecord]) -> Reclaim | None:
        """The dearest are spared first."""
        best = self._confirmed(works, outsiders)
        if best is None or len(works) + len(outsiders) > _MOST_VICTIMS_RECONSIDERED:
            return best

        def dearness(work: Work) -> tuple[int, int]:
            return count_violations(self._cluster, _pods_of([work])), self._places[work]

        for work in sorted(works, key=dearness, reverse=True):
            rest = [each for each in works if each is not work]
            if self._allows(rest) and (found := self._confirmed(rest, outsiders)):
                best, works = found, rest
        for party in dict.fromkeys(pod.gang or pod for pod in sorted(outsiders, key=importance)):
            others = [pod for pod in outsiders if (pod.gang or pod) is not party]
            if found := self._confirmed(works, others):
                best, outsiders = found, others
        return best

    def _confirmed(self, works: Sequence[Work], outsiders: Sequence[PodRecord]) -> Reclaim | None:
        """There is an answer only if the work was seen to fit without them."""
        cluster, victims = self._cluster, [*_pods_of(works), *outsiders]
        with cluster.trial():
            for pod in [pod for work in works for pod in work.charges]:
                cluster.release(pod)
            cluster.lift(victims)
            nodes = self._turn.nodes_for(self._offer)
        return Reclaim(self._offer, nodes, works, victims) if nodes else None

    def sparing_members(self, found: Reclaim) -> Reclaim:
        """Where a gang need not go as a whole, it loses only those members that must."""
        turn, cluster = self._turn, self._cluster
        elastic = [work for work in found.works if work.queue.key.project != "kueue" and _has_spares(work)]
        if not elastic or len(found.works) > _MOST_VICTIMS_RECONSIDERED:
            return found

        def fits(_: PodRecord | None = None) -> bool:
            return self._allows(()) and turn.nodes_for(self._offer) is not None

        members = _pods_of(elastic)
        policy, others = self._policy(members), [pod for pod in found.victims if pod.work not in elastic]
        with cluster.trial():
            cluster.lift(others)
            outcome = reprieve(cluster, cluster.lift(members), fits, policy)
            nodes = turn.nodes_for(self._offer) if outcome and fits() else None
        if not (outcome and nodes):
            return found
        hit = {pod.work for pod in outcome[0]}
        works = [work for work in found.works if work in hit or work not in elastic]
        return Reclaim(self._offer, nodes, works, [*others, *outcome[0]])


def _pods_of(works: Iterable[Work]) -> list[PodRecord]:
    return [pod for work in works for pod in sorted(work.charges, key=importance) if pod.node]


def _works_of(pods: Iterable[PodRecord]) -> list[Work]:
    return list(dict.fromkeys(pod.work for pod in pods if pod.work))


def _has_spares(work: Work) -> bool:
    gang = next(iter(work.pods)).gang
    return bool(gang and gang.spec and len(gang.placed) + len(gang.succeeded) > gang.spec.minimum)
