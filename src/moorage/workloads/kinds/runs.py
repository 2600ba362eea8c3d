"""What the kinds share that start Jobs."""

from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from moorage.api.controllers import Job, JobSpec, JobTemplate
from moorage.api.meta import Object, ObjectMeta, is_true
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, controller_reference


def is_due(starter: Object, inventory: Inventory) -> bool:
    """Whether a file brings it or changes it. What is only in a dump has the pods that the dump shows."""
    return starter.is_new or (inventory.history is not None and inventory.history.is_edited(starter))


def unfinished_runs(starter: Object, inventory: Inventory) -> list[Job]:
    return [
        job
        for job in inventory.owned_by(starter, Job)
        if not any(is_true(job.status.conditions, ending) for ending in ("Complete", "Failed"))
    ]


def is_run_of(spec: JobSpec, job: Job) -> bool:
    """Whether it takes the room that a new run would."""
    return (job.spec.template.spec, job.spec.parallelism) == (spec.template.spec, spec.parallelism)


def stopped(job: Job) -> Job:
    return replace(job, spec=replace(job.spec, suspend=True))


def next_runs(starter: Object, template: JobTemplate, field: str, inventory: Inventory) -> Iterator[Job]:
    """Without end. Raises FieldError, for which `field` says where the Job's spec is."""
    if not template.spec.template.spec.containers:
        raise FieldError(f"{field}.template.spec.containers", "at least one container is required")
    meta, given = starter.metadata, template.metadata
    for number in count():
        name = f"{meta.name}-next{number or ''}"
        if inventory.find(Job, meta.namespace, name) is None:
            metadata = ObjectMeta(name, namespace=meta.namespace, labels=given.labels, annotations=given.annotations)
            yield Job(replace(metadata, owner_references=controller_reference(starter)), template.spec)
