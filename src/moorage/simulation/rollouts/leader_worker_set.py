"""A LeaderWorkerSet replaces whole groups, from the highest index down. Its surge is extra groups, which go again."""

from typing import cast

from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.simulation.rollouts.controller import Controller
from moorage.simulation.rollouts.pods import Pods
from moorage.workloads.changes import Update, WorkloadEdit


class LeaderWorkerSetController(Controller):
    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self._spec = cast(LeaderWorkerSet, change.workload).spec
        self._due = sorted(filter(self.is_due, self.old), key=int)
        self._extra: list[str] = []

    @property
    def replicas(self) -> int:
        return self._spec.replicas

    @property
    def partition(self) -> int:
        return self._spec.rollout_strategy.rolling_update_configuration.partition

    def is_due(self, slot: str) -> bool:
        return int(slot) >= self.partition

    def updated(self) -> int:
        return super().updated() - sum(slot not in self.awaited for slot in self._extra)

    def act(self) -> None:
        surge, unavailable = self.update.pace
        left = self.replicas - self.updated()
        extra = surge if left > surge else max(0, left - unavailable)
        while len(self._extra) > extra:
            self.withdraw(self._extra.pop())
        while len(self._extra) < extra:
            self._extra.append(str(self.replicas + len(self._extra)))
            self.launch(self._extra[-1])
        if not self._due:
            return
        # The window begins at the highest group that is not both new and ready.
        top = max(int(self._due[-1]), *map(int, self.awaited), -1)
        lowest = top + 1 - unavailable - extra
        lowest += sum(int(slot) < lowest for slot in (*self.ailing, *self.awaited))
        while self._due and (int(self._due[-1]) >= lowest or self._due[-1] in self.ailing):
            slot = self._due.pop()
            self.retire(slot)
            self.launch(slot)
