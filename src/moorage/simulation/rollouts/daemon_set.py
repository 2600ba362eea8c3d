"""A DaemonSet replaces its pods node by node. With a surge, a node's old pod stays until the new one is ready."""

from moorage.simulation.rollouts.controller import Controller
from moorage.simulation.rollouts.pods import Pods
from moorage.workloads.changes import Update, WorkloadEdit


class DaemonSetController(Controller):
    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self._nodes = len(self.old.keys() | self.new.keys())
        self._due = dict.fromkeys(sorted(self.old.keys() - self.new.keys(), reverse=True))
        self._relieved: list[str] = []

    @property
    def replicas(self) -> int:
        return self._nodes

    def became_ready(self, slot: str) -> None:
        self._relieved.append(slot)

    def act(self) -> None:
        surge, unavailable = self.update.pace
        while self._relieved:
            if (node := self._relieved.pop()) in self.old:
                self.retire(node)
        # A pod that is not ready is replaced at once, whatever the limits.
        for node in list(self.ailing):
            self.retire(node)
            if node in self._due:
                del self._due[node]
                self.launch(node)
        allowed = surge - sum(node in self.old for node in self.awaited) if surge else unavailable - len(self.awaited)
        for _ in range(min(allowed, len(self._due))):
            node, _ = self._due.popitem()
            if not surge:
                self.retire(node)
            self.launch(node)
