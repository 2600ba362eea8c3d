"""A StatefulSet replaces its pods in place, from the highest ordinal down to its partition."""

from typing import cast

from moorage.api.controllers import StatefulSet
from moorage.simulation.rollouts.controller import Controller
from moorage.simulation.rollouts.pods import Pods
from moorage.workloads.changes import Update, WorkloadEdit


class StatefulSetController(Controller):
    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self._spec = cast(StatefulSet, change.workload).spec
        self._due = sorted(filter(self.is_due, self.old), key=int)

    @property
    def replicas(self) -> int:
        return self._spec.replicas

    @property
    def partition(self) -> int:
        return self._spec.update_strategy.rolling_update.partition

    def is_due(self, slot: str) -> bool:
        return int(slot) - self._spec.ordinals.start >= self.partition

    def act(self) -> None:
        # In order, any pod that is not ready holds up all. In parallel, only one that has had its turn does.
        if self._spec.pod_management_policy == "OrderedReady" and (self.ailing or self.awaited):
            return
        for _ in range(min(len(self._due), self.update.pace.unavailable - len(self.awaited))):
            slot = self._due.pop()
            self.retire(slot)
            self.launch(slot)
