"""Queues that cannot be used as they are written."""

from collections.abc import Callable, Sequence

from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.queues import TRANSLATORS, kueue
from moorage.workloads.changes import is_as_stored
from moorage.workloads.inventory import Inventory


def check_queues(objects: Sequence[Object], inventory: Inventory, origin: Callable[[Object], str]) -> list[str]:
    """A manifest can be corrected, so it is an InputError. What a cluster has stored is a fact, and gets a warning."""
    if TRANSLATORS.keys().isdisjoint(inventory.types):
        return []
    from moorage.api.queues.faults import faulty_objects

    warnings = [f"{origin(each)}: {note}" for each in objects for note in kueue.unapplied(each)]
    for queue, fault in faulty_objects(objects):
        if not is_as_stored(queue, inventory.history):
            raise InputError(f"{origin(queue)}: {fault}")
        warnings.append(f"{origin(queue)}: {fault}; no work starts in it or below it")
    return warnings
