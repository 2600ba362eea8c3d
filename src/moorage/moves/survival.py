"""Keeps enough nodes for the pods of any one node, rack or zone to find room if that is lost."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np

from moorage.moves.scene import Scene
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.topology import Level


class Survival:
    """Made before any move. Pods that a loss strands as things are, `exposed`, are no reason to keep a node."""

    def __init__(self, scene: Scene, levels: Sequence[Level]) -> None:
        self._scene, self.levels = scene, levels
        self.domains = [rows for level in levels for rows in _domains(level)]
        self.exposed = set[PodRecord]()
        nothing = np.zeros(len(scene.cluster.nodes), bool)
        self.exposed = {pod for rows in self.domains for pod in self._stranded(rows, nothing, None)}

    def spares(self, gone: Mask, costs: Numbers) -> Mask | None:
        """Those of the emptied nodes that must stay after all, chosen by their costs. None if no choice would do."""
        closed = gone.copy()
        for rows in self.domains:
            # The scheduler chooses otherwise with a spare that is there from the start, so the loss is played again.
            for attempt in count():
                before = np.count_nonzero(closed)
                if self._stranded(rows, closed, costs, 2 ** (attempt // 2)):
                    return None
                if np.count_nonzero(closed) == before:
                    break
        return gone & ~closed

    def _stranded(self, lost: Indexes, closed: Mask, costs: Numbers | None, at_once: int = 1) -> list[PodRecord]:
        """The scheduler's own choices are played. Given costs, so many closed nodes are opened for a pod in need."""
        scene, cluster = self._scene, self._scene.cluster
        there = (pod for row in lost.tolist() for pod in scene.tenants(cluster.nodes.names[row]))
        pods = [pod for pod in there if pod.owner and pod not in self.exposed and scene.schedules(pod)]
        if not pods:
            return []
        left, stranded = np.ones(len(closed), bool), []
        left[lost] = False
        within = left & ~closed
        with cluster.trial():
            scene.lift(pods)
            for pod in sorted(pods, key=lambda pod: (-pod.priority, pod.key)):
                judge = scene.judge(pod)
                row = judge.choose(pod, scene.seed, within)
                if row == NOWHERE and costs is not None:
                    spare = np.arange(len(closed))[judge.feasible()]
                    if len(spare := spare[left[spare]]):
                        spare = spare[np.lexsort([cluster.topology.positions[spare], costs[spare]])[:at_once]]
                        row, closed[spare], within[spare] = int(spare[0]), False, True
                if row == NOWHERE:
                    stranded.append(pod)
                else:
                    scene.profile_of(pod).assume(pod, row)
        return stranded


def _domains(level: Level) -> Iterator[Indexes]:
    ids = level.domains.ids
    order = np.argsort(ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1):
        if len(rows) and ids[rows[0]] != level.domains.size:
            yield rows
