"""Keeps enough nodes for the pods of any one node, rack or zone to find room if that is lost.

A loss is played in a trial, which is quick enough for a search but knows no controllers. A `Critic` has the last word.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from moorage.gangs.placement import GangPlacer
from moorage.moves.model import Move
from moorage.moves.scene import Scene
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.pods import NOWHERE, Gang, PodRecord
from moorage.state.topology import Level


class Objection(NamedTuple):
    """A loss that would strand pods which find a node today."""

    level: Level
    domain: int
    pods: Sequence[PodRecord]


Critic = Callable[[Sequence[Move], Collection[str]], Sequence[Objection]]
"""Is given the moves, and the nodes that then go."""


class Survival:
    """Made before any move. A pod that a loss strands as things are is no reason to keep a node for that level."""

    def __init__(self, scene: Scene, levels: Sequence[Level]) -> None:
        self._scene, self.levels = scene, levels
        self._losses: list[tuple[Indexes, set[PodRecord]]] = []
        self.exposed = set[PodRecord]()
        nothing = np.zeros(len(scene.cluster.nodes), bool)
        for level in levels:
            domains = list(_domains(level))
            exposed = {pod for rows in domains for pod in self._stranded(rows, nothing, None)}
            self._losses += ((rows, exposed) for rows in domains)
            self.exposed |= exposed

    def spares(self, gone: Mask, costs: Numbers) -> Mask | None:
        """Those of the emptied nodes that must stay after all, chosen by their costs. None if no choice would do."""
        closed = gone.copy()
        for rows, exposed in self._losses:
            # The scheduler chooses otherwise with a spare that is there from the start, so the loss is played again.
            for attempt in count():
                before = np.count_nonzero(closed)
                if self._stranded(rows, closed, costs, exposed, 2 ** (attempt // 2)):
                    return None
                if np.count_nonzero(closed) == before:
                    break
        return gone & ~closed

    def spares_against(self, objections: Sequence[Objection], gone: Mask, costs: Numbers, each: int) -> Mask:
        """Once the moves are made: for each, so many emptied nodes. The nearest that suit its pods go first."""
        scene, spares = self._scene, np.zeros_like(gone)
        topology = scene.cluster.topology
        for level, domain, pods in objections:
            suiting, distance = np.zeros(len(gone), int), np.zeros(len(gone), int)
            for pod in [pod for pod in pods if pod.node and scene.schedules(pod)][:1]:
                distance = sum((tier.domains.ids != tier.domains.ids[pod.row] for tier in topology.levels), distance)
                with scene.cluster.trial():
                    scene.lift([pod])
                    suiting[scene.judge(pod).feasible()] = 1
            order = np.lexsort([topology.positions, costs, distance, -suiting, level.domains.ids == domain])
            spares[order[gone[order]][:each]] = True
        return spares

    def _stranded(
        self, lost: Indexes, closed: Mask, costs: Numbers | None, exposed: Collection[PodRecord] = (), at_once: int = 1
    ) -> list[PodRecord]:
        """The scheduler's own choices are played. Given costs, closed nodes are opened for those in need."""
        scene, cluster = self._scene, self._scene.cluster
        there = (pod for row in lost.tolist() for pod in scene.tenants(cluster.nodes.names[row]))
        pods = [pod for pod in there if pod.owner and pod not in exposed and scene.schedules(pod)]
        if not pods:
            return []
        parties: dict[Gang | PodRecord, list[PodRecord]] = {}
        for pod in sorted(pods, key=lambda pod: (-pod.priority, pod.key)):
            parties.setdefault(pod.gang if pod.gang and pod.gang.spec else pod, []).append(pod)
        left, stranded = np.ones(len(closed), bool), list[PodRecord]()
        left[lost] = False
        within = left & ~closed
        with cluster.trial():
            scene.lift(pods)
            for party in parties.values():
                if self._land(party, within):
                    continue
                if costs is not None and len(spares := self._land_on_spares(party, within, left, costs, at_once)):
                    closed[spares], within[spares] = False, True
                else:
                    stranded += party
        return stranded

    def _land(self, party: Sequence[PodRecord], within: Mask) -> bool:
        """A gang's lost members go together, and within its tier of those that are left."""
        scene, pod = self._scene, party[0]
        if pod.gang and pod.gang.spec:
            placer = GangPlacer(scene.context_of(pod), pod.gang, pod.gang.spec, party)
            demands = placer.demands
            return not demands.pods or bool(placer.search(demands.part(demands.batches), within))
        if (row := scene.judge(pod).choose(pod, scene.seed, within)) != NOWHERE:
            scene.profile_of(pod).assume(pod, row)
        return row != NOWHERE

    def _land_on_spares(
        self, party: Sequence[PodRecord], within: Mask, left: Mask, costs: Numbers, at_once: int
    ) -> Indexes:
        """Returns the nodes to open, or none if that does not help. A lone pod opens `at_once` so many."""
        scene, pod = self._scene, party[0]
        if pod.gang and pod.gang.spec:
            return np.array([each.row for each in party] if self._land(party, left) else [], np.intp)
        spares = np.arange(len(left))[scene.judge(pod).feasible()]
        if len(spares := spares[left[spares] & ~within[spares]]):
            spares = spares[np.lexsort([scene.cluster.topology.positions[spares], costs[spares]])[:at_once]]
            scene.profile_of(pod).assume(pod, int(spares[0]))
        return spares


def _domains(level: Level) -> Iterator[Indexes]:
    ids = level.domains.ids
    order = np.argsort(ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1):
        if len(rows) and ids[rows[0]] != level.domains.size:
            yield rows
