"""Work that waits for Kueue. A plan lets it make its pods, and the engine then admits them as its queue would."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from moorage.api.gangs.kueue import PREFIX, QUEUE_NAME
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.queues.kueue import ClusterQueue, LocalQueue, Workload, WorkloadPriorityClass
from moorage.workloads.changes import is_as_stored
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import kind_of, kinds_in

_PRIORITY_CLASS, _ADMISSION_GATE = f"{PREFIX}priority-class", f"{PREFIX}admission"


class Submissions:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    def waiting(self) -> Iterator[Object]:
        inventory = self._inventory
        for kind in kinds_in(inventory):
            if kind.suspend_field:
                yield from filter(self.waits, inventory.given(kind.model))
        if inventory.all(LocalQueue):
            yield from (pod for pod in inventory.given(Pod) if _is_gated(pod) and not self.missing_queue(pod))

    def waits(self, workload: Object) -> bool:
        """What a dump shows waiting for a queue that the dump lacks goes on waiting: nothing says that it may run."""
        if not is_suspended(workload) or _reference_to(workload) in self._deactivated:
            return False
        if (owner := self._inventory.owner_of(workload)) and kind_of(owner).suspend_field:
            return False
        is_applied = not is_as_stored(workload, self._inventory.history)
        return not self.missing_queue(workload) or (is_applied and QUEUE_NAME in workload.metadata.labels)

    def missing_queue(self, workload: Object) -> str:
        """The object that the input lacks, if it lacks one, on the way to the workload's quota."""
        meta, find = workload.metadata, self._inventory.find
        # Kueue's webhook gives the default queue only to what is being created.
        name = meta.labels.get(QUEUE_NAME) or ("default" if workload.is_new else "")
        if (entrance := find(LocalQueue, meta.namespace, name)) is None:
            return f"LocalQueue {meta.namespace}/{name}"
        name = entrance.spec.cluster_queue
        return "" if find(ClusterQueue, "", name) else f"ClusterQueue {name}"

    @cached_property
    def _deactivated(self) -> set[tuple[str, str, str]]:
        return {
            (each.metadata.namespace, owner.kind, owner.name)
            for each in self._inventory.all(Workload)
            if not each.spec.active
            for owner in each.metadata.owner_references
        }


def is_suspended(workload: Object) -> bool:
    field = kind_of(workload).suspend_field
    return bool(field and getattr(getattr(workload, "spec", None), field, False))


def let_run(waiting: Object, _: Inventory) -> Iterable[Object]:
    if isinstance(waiting, Pod):
        gates = tuple(each for each in waiting.spec.scheduling_gates if not each.name.startswith(PREFIX))
        return [replace(waiting, spec=replace(waiting.spec, scheduling_gates=gates))]
    return [kind_of(waiting).resumed(waiting)]


def in_order_of_admission(objects: Sequence[Object], inventory: Inventory) -> Sequence[Object]:
    """Kueue starts new work of a higher class first, so its pods are made first. Nothing else changes its place."""
    classes = {each.key: each.value for each in inventory.all(WorkloadPriorityClass)}
    if not classes:
        return objects

    def priority(work: Object) -> int:
        return classes.get(work.metadata.labels.get(_PRIORITY_CLASS, "default"), 0)

    places = [place for place, each in enumerate(objects) if each.is_new and QUEUE_NAME in each.metadata.labels]
    ordered = list(objects)
    for place, work in zip(places, sorted((objects[each] for each in places), key=priority, reverse=True), strict=True):
        ordered[place] = work
    return ordered


def _is_gated(pod: Pod) -> bool:
    return any(each.name == _ADMISSION_GATE for each in pod.spec.scheduling_gates)


def _reference_to(workload: Object) -> tuple[str, str, str]:
    return workload.metadata.namespace, workload.kind, workload.metadata.name
