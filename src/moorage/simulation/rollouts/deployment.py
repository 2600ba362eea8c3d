"""A Deployment trades old pods for new ones, between a floor of ready pods and a ceiling on all."""

from collections import Counter, defaultdict
from heapq import heappop, heappush
from itertools import count
from typing import cast

from moorage.api.controllers import Deployment
from moorage.simulation.rollouts.controller import Controller
from moorage.simulation.rollouts.pods import Pods
from moorage.workloads.changes import Update, WorkloadEdit
from moorage.workloads.deletion_order import rank
from moorage.workloads.inventory import TEMPLATE_HASH


class DeploymentController(Controller):
    """An old pod's slot is its key."""

    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self._spec = cast(Deployment, change.workload).spec
        self._serials = map(str, count())
        self._crowd: Counter[str] = Counter()
        self._old_on: dict[str, set[str]] = defaultdict(set)
        self._nodes: dict[str, str] = {}
        self._unranked = set(self.old)
        # A pod's rank changes with its node's crowd. It is then pushed again, and the stale entry is skipped.
        self._queue: list[tuple[float, tuple[int, int, float, str], str]] = []
        self._changed_nodes: set[str] = set()
        self._born: dict[str | None, float] = defaultdict(lambda: float("inf"))
        for meta in (pods[key].metadata for key in self.old):
            if meta.creation_timestamp:
                revision = meta.labels.get(TEMPLATE_HASH)
                self._born[revision] = min(self._born[revision], meta.creation_timestamp.timestamp())

    @property
    def replicas(self) -> int:
        return self._spec.replicas

    def act(self) -> None:
        surge, unavailable = self.update.pace
        spare = len(self.old) + self.updated() - (self.replicas - unavailable)
        doomed = list(self.ailing)[: max(0, spare)]
        doomed += self._first_to_go(spare - len(self.ailing))
        for slot in doomed:
            self.retire(slot)
            self._unranked.discard(slot)
            if node := self._nodes.pop(slot, None):
                self._old_on[node].discard(slot)
                self._count(node, -1)
        for _ in range(min(self.replicas + surge - len(self.old), self.replicas) - len(self.new)):
            self.launch(next(self._serials))

    def became_ready(self, slot: str) -> None:
        self._count(self.pods.node_of(self.new[slot][0]), 1)

    def _count(self, node: str, more: int) -> None:
        self._crowd[node] += more
        self._changed_nodes.add(node)

    def _first_to_go(self, wanted: int) -> list[str]:
        """Ready pods, from the oldest revision on."""
        if wanted <= 0:
            return []
        for key in self._unranked - self.ailing.keys():
            self._unranked.remove(key)
            node = self._nodes[key] = self.pods.node_of(key)
            self._old_on[node].add(key)
            self._count(node, 1)
        for node in self._changed_nodes:
            for key in self._old_on[node]:
                pod = self.pods[key]
                born = self._born[pod.metadata.labels.get(TEMPLATE_HASH)]
                heappush(self._queue, (born, rank(pod, self._crowd[node]), key))
        self._changed_nodes.clear()
        chosen: dict[str, None] = {}
        while self._queue and len(chosen) < wanted:
            _, (_, minus_crowd, _, _), key = heappop(self._queue)
            if key in self.old and key not in self.ailing and self._crowd[self._nodes[key]] == -minus_crowd:
                chosen[key] = None
        return list(chosen)
