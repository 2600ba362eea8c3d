"""A stored pod names a class that the input lacks: either the class is gone, or the dump left its kind out."""

from collections.abc import Iterator

from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import PodSpec
from moorage.api.policy import PriorityClass, RuntimeClass
from moorage.workloads.inventory import Inventory


def gone_class(stored: PodSpec, inventory: Inventory) -> type[Object] | None:
    """The kind of a class that it names and that is known not to exist."""
    return next((kind for kind, name in _unlisted(stored, inventory) if _is_gone(kind, name, inventory)), None)


def are_classes_left_out(stored: PodSpec, inventory: Inventory) -> bool:
    return any(not _is_gone(kind, name, inventory) for kind, name in _unlisted(stored, inventory))


def _unlisted(spec: PodSpec, inventory: Inventory) -> Iterator[tuple[type[Object], str]]:
    priority, runtime = spec.priority_class_name, spec.runtime_class_name
    if priority and not priority.startswith("system-") and inventory.find(PriorityClass, "", priority) is None:
        yield PriorityClass, priority
    if runtime and inventory.find(RuntimeClass, "", runtime) is None:
        yield RuntimeClass, runtime


def _is_gone(kind: type[Object], name: str, inventory: Inventory) -> bool:
    if inventory.history and inventory.history.is_deleted(kind, name):
        return True
    # A manifest's class says nothing of a real cluster's others.
    listed = inventory.all(kind)
    return bool(listed) and (not all(each.is_new for each in listed) or all(n.is_new for n in inventory.all(Node)))
