"""What the roll-outs of all kinds keep track of, and the pods that they act on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.workloads.changes import Update, WorkloadEdit


class Pods(Protocol):
    """The cluster's pods, by key. One that admission refuses is among them, and never ready."""

    def __contains__(self, key: str) -> bool: ...

    def __getitem__(self, key: str) -> Pod: ...

    def node_of(self, key: str) -> str: ...

    def is_ready(self, key: str) -> bool: ...

    def why_unready(self, key: str) -> str: ...

    def create(self, objects: Iterable[Object]) -> list[str]:
        """Returns the keys of the pods among them."""

    def delete(self, keys: Iterable[str]) -> None: ...


class Roller(ABC):
    """One workload's roll-out, which a driver steps until no roller acts.

    It counts in slots, which hold one pod or one group. A step costs only as much as the slots that it touches.
    """

    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        self.workload, self.update, self.pods = change.workload, update, pods
        self.old: dict[str, list[str]] = {}
        self.new: dict[str, list[str]] = {}
        self.steps = 0
        self._slots: dict[str, str] = {}
        for pod in change.pods:
            if pod.key in pods:
                slot = self._slots[pod.key] = update.slot_of(pod)
                (self.old if pod.key in update.outdated else self.new).setdefault(slot, []).append(pod.key)
        # Ordered sets of the slots with a pod that is not ready.
        self.ailing: dict[str, None] = dict.fromkeys(self.old)
        self.awaited: dict[str, None] = dict.fromkeys(self.new)
        self._has_acted = self._has_created = False

    @property
    @abstractmethod
    def replicas(self) -> int: ...

    @abstractmethod
    def act(self) -> None:
        """Delete and create all that the strategy allows now."""

    @property
    def partition(self) -> int:
        """How many of the lowest slots keep their template."""
        return 0

    def is_due(self, slot: str) -> bool:
        return True

    def step(self, evicted: Iterable[str]) -> bool:
        """Returns whether it did anything."""
        self._look(evicted)
        self._has_acted = self._has_created = False
        if not self.update.held:
            self.act()
        self.steps += self._has_created
        return self._has_acted

    def retire(self, slot: str) -> None:
        self.pods.delete(self.old.pop(slot))
        self.ailing.pop(slot, None)
        self._has_acted = True

    def launch(self, slot: str) -> None:
        keys = self.new[slot] = self.pods.create(self.update.make(slot))
        self._slots.update(dict.fromkeys(keys, slot))
        self.awaited[slot] = None
        self._has_acted = self._has_created = True

    def withdraw(self, slot: str) -> None:
        self.pods.delete(self.new.pop(slot))
        self.awaited.pop(slot, None)
        self._has_acted = True

    def became_ready(self, slot: str) -> None:  # noqa: B027 - most kinds need not know
        """Its new pods have."""

    def hindrance(self) -> tuple[bool, str | None]:
        """Whether it has stalled, and why it has not replaced every pod."""
        if self.update.held:
            return False, self.update.held
        if self.awaited or any(map(self.is_due, self.old)):
            return True, self._obstacle()
        return False, f"its partition of {self.partition} keeps the old template on the rest" if self.old else None

    def updated(self) -> int:
        return len(self.new) - len(self.awaited)

    def _obstacle(self) -> str:
        waiting = [key for slot in self.awaited for key in self.new[slot]]
        waiting += (key for slot in self.ailing for key in self.old[slot])
        unready = (self.pods.why_unready(key) for key in waiting if not self.pods.is_ready(key))
        return next(unready, "it waits for a pod that is terminating, or whose name is taken")

    def _look(self, evicted: Iterable[str]) -> None:
        for slot in filter(None, map(self._slots.get, evicted)):
            if slot in self.old:
                self.ailing[slot] = None
            if slot in self.new:
                self.awaited[slot] = None
        is_ready = self.pods.is_ready
        self.ailing = {slot: None for slot in self.ailing if not all(map(is_ready, self.old[slot]))}
        for slot in [slot for slot in self.awaited if all(map(is_ready, self.new[slot]))]:
            del self.awaited[slot]
            self.became_ready(slot)


def has_only_updated(count: int, status: Mapping[str, Any]) -> bool:
    return bool(status.get("updatedReplicas", 0) >= max(count, status.get("replicas", 0)))
