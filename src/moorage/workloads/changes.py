"""What a controller has to do to the pods that it already has: delete a surplus, or replace them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.errors import FieldError

ON_DELETE = "its strategy is OnDelete, so a pod is replaced only when you delete it"
LEFT_MIDWAY = "some of its pods differ from its template, which no file changes; the plan leaves them in place"
_PERCENTAGE = re.compile(r"([0-9]{1,9})%")


class History(Protocol):
    """What only the reader of the files knows."""

    def earlier(self, workload: Object) -> Object | None:
        """The workload before files were laid over it."""

    def is_edited(self, workload: Object) -> bool:
        """Whether they changed its template."""

    def differ(self, revision: Object, workload: Object) -> bool:
        """Whether their templates do."""

    def is_deleted(self, kind: type[Object], key: str) -> bool:
        """Whether the plan is asked to delete it."""

    def update_revision(self, workload: Object) -> str:
        """The revision that its status gives for its template, if any."""


class Pace(NamedTuple):
    surge: int
    unavailable: int


class Update(Struct):
    """A roll-out that is due. A *slot* is a pod's ordinal, its node's name or its group's index."""

    outdated: set[str]
    """The keys of the pods to replace."""
    make: Callable[[str], Iterable[Object]]
    """A slot's new pods, after the claims or the owner that they need."""
    pace: Pace
    roller: "Callable[[WorkloadEdit, Update, Pods], Roller]"
    slot_of: Callable[[Pod], str] = lambda pod: pod.key
    held: str | None = None
    """Why the controller replaces nothing."""
    is_refused: bool = False
    """Whether it is held against the user's will."""
    revision_label: str = ""
    make_old: Callable[[], Iterable[Object]] = tuple
    """One more pod of the template that is being replaced, for a strategy that goes back and forth."""


class WorkloadEdit(Struct):
    workload: Object
    pods: list[Pod]
    """Those that it has, and once they are made, those that it lacked."""
    surplus: list[Pod] = []
    update: Update | None = None
    revised: Sequence[Object] = ()
    """New versions of other objects that the controller keeps."""


class Wanted(NamedTuple):
    """A pod that a controller asks the API server for."""

    pod: Pod
    is_copy: bool = False
    """It has been through admission, in part or as another pod."""
    claims: Sequence[PersistentVolumeClaim] = ()
    """To be created first, unless they exist."""


class Pods(Protocol):
    """The cluster's pods, by key. One that is refused or deferred is among them, and is not ready."""

    def __contains__(self, key: str) -> bool: ...

    def __getitem__(self, key: str) -> Pod: ...

    def node_of(self, key: str) -> str: ...

    def is_ready(self, key: str) -> bool: ...

    def why_unready(self, key: str) -> str: ...

    def create(self, objects: Iterable[Object]) -> list[str]:
        """Returns the keys of the pods among them."""

    def delete(self, keys: Iterable[str]) -> None: ...

    def finish(self, keys: Iterable[str]) -> None:
        """They run to their end. The plan still says where they ran."""

    def add(self, wanted: Wanted) -> None: ...

    def defer(self, wanted: Wanted, why: str) -> None:
        """Its controller will add it later."""

    def deferred(self, key: str) -> Wanted | None: ...

    def among(self, keys: Iterable[str]) -> list[Pod]:
        """With those that have left, while their controllers are hearing of that."""

    def of(self, workload: Object) -> list[Pod]:
        """Likewise, all that it controls."""


class Roller(ABC):
    """One workload's roll-out, which a driver steps until no roller acts.

    It counts in slots, which hold one pod or one group. A step costs only as much as the slots that it touches.
    """

    replicas: int
    partition = 0
    """How many of the lowest slots keep their template."""

    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        self.workload, self.update, self.pods = change.workload, update, pods
        self.old: dict[str, list[str]] = {}
        self.new: dict[str, list[str]] = {}
        self.steps = 0
        self._slots: dict[str, str] = {}
        self.surplus = {pod.key for pod in change.surplus}
        for pod in change.pods:
            if pod.key in pods and pod.key not in self.surplus:
                slot = self._slots[pod.key] = update.slot_of(pod)
                (self.old if pod.key in update.outdated else self.new).setdefault(slot, []).append(pod.key)
        # Ordered sets of the slots with a pod that is not ready.
        self.ailing: dict[str, None] = dict.fromkeys(self.old)
        self.awaited: dict[str, None] = dict.fromkeys(self.new)
        self._has_acted = self._has_created = False

    @abstractmethod
    def act(self) -> None:
        """Delete and create all that the strategy allows now."""

    def is_due(self, slot: str) -> bool:
        return True

    def renewed(self, slot: str) -> None:  # noqa: B027 - only where a slot outlasts its pods
        """Its old pods were evicted, and have come back with the new template."""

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

    def restore(self) -> list[str]:
        """Returns the keys of the old pods that it has added, each of which is a slot."""
        keys = self.pods.create(self.update.make_old())
        for key in keys:
            self.update.outdated.add(key)
            self._slots[key], self.old[key], self.ailing[key] = key, [key], None
            self._has_acted = self._has_created = True
        return keys

    def withdraw(self, slot: str) -> None:
        self.pods.delete(self.new.pop(slot))
        self.awaited.pop(slot, None)
        self._has_acted = True

    def became_ready(self, slot: str) -> None:  # noqa: B027 - most kinds need not know
        """Its new pods have."""

    def hindrance(self) -> tuple[bool, str | None]:
        """Whether it has stalled, and why it has not replaced every pod."""
        if self.update.held:
            return self.update.is_refused, self.update.held
        if self.awaited or any(map(self.is_due, self.old)):
            return True, self._obstacle()
        return False, f"its partition of {self.partition} keeps the old template on the rest" if self.old else None

    def updated(self) -> int:
        return len(self.new) - len(self.awaited)

    def _obstacle(self) -> str:
        waiting = [key for slot in self.awaited for key in self.new[slot]]
        waiting += (key for slot in self.ailing for key in self.old[slot])
        waiting += sorted(key for key in self.surplus if key in self.pods)
        # A pod that is deferred only waits for another.
        waiting.sort(key=lambda key: self.pods.deferred(key) is not None)
        unready = (self.pods.why_unready(key) for key in waiting if not self.pods.is_ready(key))
        return next(unready, "it waits for a pod that is terminating, or whose name is taken")

    def _look(self, evicted: Iterable[str]) -> None:
        for slot in filter(None, map(self._slots.get, evicted)):
            if slot in self.old and self.update.outdated.isdisjoint(self.old[slot]):
                self.new.setdefault(slot, []).extend(self.old.pop(slot))
                self.ailing.pop(slot, None)
                self.renewed(slot)
            if slot in self.old:
                self.ailing[slot] = None
            if slot in self.new:
                self.awaited[slot] = None
        is_ready = self.pods.is_ready
        self.ailing = {slot: None for slot in self.ailing if not all(map(is_ready, self.old[slot]))}
        for slot in [slot for slot in self.awaited if all(map(is_ready, self.new[slot]))]:
            del self.awaited[slot]
            self.became_ready(slot)


def pace(surge: int | str, unavailable: int | str, total: int, path: str, *, round_up: bool = False) -> Pace:
    """A percentage of surge is always rounded up. Raises FieldError for what the API server would refuse."""
    if surge in (0, "0%") and unavailable in (0, "0%"):
        raise FieldError(f"{path}.maxUnavailable", "may not be 0 when there is no surge")
    extra = _scaled(surge, total, f"{path}.maxSurge", round_up=True)
    fewer = _scaled(unavailable, total, f"{path}.maxUnavailable", round_up=round_up)
    return Pace(extra, min(total, fewer if extra or fewer else 1))


def _scaled(value: int | str, total: int, path: str, *, round_up: bool) -> int:
    if isinstance(value, int) and value >= 0:
        return value
    if isinstance(value, str) and (match := _PERCENTAGE.fullmatch(value)):
        return (total * int(match[1]) + 99 * round_up) // 100
    raise FieldError(path, f"{value!r} is neither a count nor a percentage such as 25%")


def is_as_stored(obj: Object, history: History | None) -> bool:
    """It comes from a cluster, and no file is laid over it."""
    return not obj.is_new and not (history and history.earlier(obj))


def is_edited(workload: Object, pods: Sequence[Pod], history: History | None) -> bool:
    """Whether a file changes the template that `pods` run. Real pods need not run the first of two manifests."""
    if history is None or not pods or (earlier := history.earlier(workload)) is None:
        return False
    return (not earlier.is_new or pods[0].is_new) and history.is_edited(workload)


def is_steered(workload: Object, history: History | None, *fields: str) -> bool:
    """Whether it comes from a manifest alone, or a file changes one of these fields of its spec."""
    if workload.is_new:
        return True
    earlier = history.earlier(workload) if history else None
    if earlier is None:
        return False
    before, after = (getattr(each, "spec") for each in (earlier, workload))  # noqa: B009 - each kind has its own
    return any(getattr(before, name) != getattr(after, name) for name in fields)
