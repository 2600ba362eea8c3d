"""The controller manager. It tells a workload's reconciler of its own pods, and never wakes one for another's."""

from collections.abc import Sequence
from typing import Any

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.simulation.results import Casualty, Rollout
from moorage.simulation.store import Store
from moorage.simulation.world import World
from moorage.workloads.changes import Roller, Wanted, WorkloadEdit
from moorage.workloads.kinds import controller_of, kind_of
from moorage.workloads.kinds.reconciler import Reconciler, stand_in


class Controllers:
    def __init__(self, world: World, store: Store) -> None:
        self._world, self._store, self._inventory = world, store, world.prepared.inventory
        self._reconcilers: dict[int, Reconciler[Any]] = {}
        self._rollers: list[Roller] = []
        self._foreseen: dict[str, tuple[Reconciler[Any] | None, Wanted | None]] = {}
        self._evicted: list[str] = []
        """Since the rollers' last step."""
        self._waiting: dict[Reconciler[Any], None] = {}
        """Those with pods still to make. They first act with the evictions, when it is known which nodes are lost."""
        self.awaited: dict[str, Reconciler[Any]] = {}
        """By the key of the pod that each waits for."""
        self.harmed: list[Casualty] = []
        """The evictions that their workloads do not get over."""

    def start(self, edits: Sequence[WorkloadEdit]) -> None:
        """Scale down, and see who waits."""
        for edit in edits:
            reconciler = self._reconciler(edit.workload, edit)
            reconciler.scale_down()
            if edit.surplus:
                self._sync(reconciler)
        self._rollers = [each.update.roller(each, each.update, self._store) for each in edits if each.update]
        deferred = (self._of(each.pod) for each in self._world.unmade.values() if each.is_deferred)
        self._waiting = dict.fromkeys(filter(None, deferred))

    def answer_evictions(self) -> None:
        store, concerned, self._waiting = self._store, self._waiting, {}
        for key, (pod, node) in store.unheard.items():
            if requeued := store.requeued.pop(key, None):
                store.add(requeued)
            elif reconciler := self._of(pod):
                concerned[reconciler] = None
                if harm := reconciler.lose(pod):
                    self.harmed.append(Casualty(pod.metadata.namespace, pod.metadata.name, node, "job", harm))
            elif copy := self._stand_in(pod):
                store.add(copy)
            if self._rollers:
                self._evicted.append(key)
        store.unheard.clear()
        for reconciler in concerned:
            self._sync(reconciler)

    def wake(self, key: str) -> None:
        """The reconciler that waits for this pod."""
        self._sync(self.awaited.pop(key))

    def wake_ready(self) -> bool:
        ready = list(filter(self._store.is_ready, self.awaited))
        for key in ready:
            self.wake(key)
        return bool(ready)

    def roll(self) -> bool:
        """One step of every roll-out, side by side as in a cluster: one may wait for room that another frees."""
        evicted, self._evicted = self._evicted, []
        return sum(each.step(evicted) for each in self._rollers) > 0

    def conclude(self) -> list[str]:
        """Returns warnings."""
        notes = ((each.workload, each.conclude()) for each in dict.fromkeys(self.awaited.values()))
        return [f"{workload.kind} {workload.key}: {note}" for workload, note in notes if note]

    def rollouts(self) -> list[Rollout]:
        return list(map(_outcome, self._rollers))

    def successors(self, pods: Sequence[Pod]) -> list[Wanted | None] | None:
        """What losing these together would make for each. None if their controllers would do more, or wait.

        Ask only before anything has changed: each pod's successor is worked out once.
        """
        foreseen = [self._foreseen.get(pod.key) or self._foresee(pod) for pod in pods]
        own = dict[Reconciler[Any], list[Pod]]()
        for pod, (reconciler, _) in zip(pods, foreseen, strict=True):
            if reconciler:
                own.setdefault(reconciler, []).append(pod)
        if not all(reconciler.only_replaces(lost) for reconciler, lost in own.items()):
            return None
        return [wanted for _, wanted in foreseen]

    def is_replaced_last(self, key: str) -> bool:
        """Of a pod that `successors` was asked about."""
        reconciler, _ = self._foreseen[key]
        return reconciler is not None and reconciler.replaces_last()

    def _foresee(self, pod: Pod) -> tuple[Reconciler[Any] | None, Wanted | None]:
        reconciler = self._of(pod)
        self._foreseen[pod.key] = found = reconciler, reconciler.successor(pod) if reconciler else self._stand_in(pod)
        return found

    def _sync(self, reconciler: Reconciler[Any]) -> None:
        if key := reconciler.sync():
            self.awaited[key] = reconciler

    def _of(self, pod: Pod) -> Reconciler[Any] | None:
        workload = controller_of(pod, self._inventory)
        if workload is None or workload.metadata.deletion_timestamp or workload.unreadable:
            return None
        return self._reconcilers.get(id(workload)) or self._reconciler(workload, None)

    def _reconciler(self, workload: Object, edit: WorkloadEdit | None) -> Reconciler[Any]:
        kind = kind_of(workload)
        made = kind.reconciler(workload, kind.templates(workload), self._inventory, self._store, edit)
        self._reconcilers[id(workload)] = made
        return made

    def _stand_in(self, pod: Pod) -> Wanted | None:
        """For a pod whose controller is not in the input."""
        reference, owner = pod.metadata.controller, controller_of(pod, self._inventory)
        if reference is None or reference.kind == "Node" or (owner and owner.metadata.deletion_timestamp):
            return None
        return stand_in(pod)


def _outcome(roller: Roller) -> Rollout:
    (stalled, message), workload = roller.hindrance(), roller.workload
    meta, updated, steps = workload.metadata, min(roller.replicas, roller.updated()), max(roller.steps, stalled)
    return Rollout(workload.kind, meta.namespace, meta.name, roller.replicas, updated, steps, stalled, message)
