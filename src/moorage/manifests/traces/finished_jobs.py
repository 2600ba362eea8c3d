"""A dump of Jobs, as `kubectl get jobs -A -o json` or `-o yaml` prints it."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from moorage.api.decoding import convert_naming_fields
from moorage.api.documents import map_at
from moorage.api.errors import InputError
from moorage.api.gangs import kueue, volcano
from moorage.api.meta import Count, Model, ObjectMeta, Timestamp
from moorage.api.pod import PodTemplate
from moorage.api.queues.marks import KAI_QUEUE, KUEUE_PRIORITY, KUEUE_QUEUE, VOLCANO_QUEUE
from moorage.manifests.documents import parse_documents
from moorage.manifests.traces.cells import LATEST, whole_if_possible
from moorage.manifests.traces.sheet import from_first_date, left_out
from moorage.simulation.playback.trace import Ask, Template, Trace, TraceJob

_QUEUE_MARKS = (KUEUE_QUEUE, KAI_QUEUE, *VOLCANO_QUEUE)
_TIME_LIMIT = f"{kueue.PREFIX}max-exec-time-seconds"
_OF_THAT_RUN = frozenset(
    {
        *(f"{prefix}{name}" for prefix in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")),
        *(kueue.WORKLOAD, kueue.POD_SET, volcano.GROUP_NAME, _TIME_LIMIT, *_QUEUE_MARKS),
    }
)


class _Condition(Model, frozen=True):
    type: str = ""
    status: str = ""
    last_transition_time: Timestamp | None = None


class _Status(Model, frozen=True):
    start_time: Timestamp | None = None
    completion_time: Timestamp | None = None
    conditions: tuple[_Condition, ...] = ()


class _Spec(Model, frozen=True):
    template: PodTemplate
    parallelism: Count = 1
    completions: Count | None = None
    active_deadline_seconds: int | None = None


class _Job(Model, frozen=True):
    metadata: ObjectMeta
    spec: _Spec
    status: _Status = _Status()


def read_jobs(text: str, file: str) -> Trace:
    jobs, unfinished, templates = [], [], dict[str, Template]()
    for location, document in _items(parse_documents(text, file)):
        meta = map_at(document, "metadata")
        name = f"{meta.get('namespace') or 'default'}/{meta.get('name')}"
        where = f"{location}: Job {name}"
        try:
            job = _trace_job(convert_naming_fields(document, _Job), name, where, templates)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        if job:
            jobs.append(job)
        else:
            unfinished.append(name)
    return from_first_date(jobs, left_out(file, unfinished, "left out, for want of a start or an end"))


def _items(documents: list[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    for location, document in documents:
        kind = map_at(document).get("kind")
        items = document.get("items") if kind in ("List", "JobList") else document
        for item in items if isinstance(items, list) else [items]:
            fields = map_at(item)
            if kind == "JobList" or (fields.get("kind"), fields.get("apiVersion")) == ("Job", "batch/v1"):
                yield location, item


def _trace_job(job: _Job, name: str, where: str, templates: dict[str, Template]) -> TraceJob | None:
    meta, spec, status = job.metadata, job.spec, job.status
    ends = (
        each.last_transition_time
        for each in status.conditions
        if each.type in ("Complete", "Failed") and each.status == "True"
    )
    end = status.completion_time or next(ends, None)
    pods = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
    if not (end and status.start_time and pods):
        return None
    submit, duration = (
        (meta.creation_timestamp or status.start_time).timestamp(),
        (end - status.start_time).total_seconds(),
    )
    if not 0 <= duration <= LATEST:
        raise InputError(
            "status.startTime: is after the Job's end" if duration < 0 else "status: its times are out of range"
        )
    if not 0 <= submit <= LATEST:
        raise InputError("metadata.creationTimestamp: is out of range")
    own = spec.template.metadata
    marks = {**own.annotations, **own.labels, **meta.annotations, **meta.labels}
    stated = int(text) if (text := marks.get(_TIME_LIMIT, "")).isdecimal() and len(text) < 11 else None
    limits = [
        each
        for each in (spec.active_deadline_seconds, spec.template.spec.active_deadline_seconds, stated)
        if each and each > 0
    ]
    template = Template(meta.namespace or "default", _as_submitted(spec.template))
    ask = Ask(
        pods=pods,
        queue=next((marks[key] for key in _QUEUE_MARKS if key in marks), ""),
        priority=marks.get(KUEUE_PRIORITY) or spec.template.spec.priority_class_name or None,
        template=templates.setdefault(repr(template), template),
    )
    return TraceJob(name, submit, whole_if_possible(duration), ask, min(limits, default=None), where)


def _as_submitted(template: PodTemplate) -> PodTemplate:
    """Without what ties it to that one run, and without volumes, whose claims have mostly gone since."""
    meta, spec = template.metadata, template.spec
    labels, annotations = (
        {k: v for k, v in each.items() if k not in _OF_THAT_RUN} for each in (meta.labels, meta.annotations)
    )
    spec = replace(
        spec, volumes=(), scheduling_gates=(), active_deadline_seconds=None, priority_class_name="", priority=None
    )
    if spec.node_name:
        spec = replace(
            spec, node_name="", node_selector=spec.node_selector | {"kubernetes.io/hostname": spec.node_name}
        )
    return PodTemplate(ObjectMeta(labels=labels, annotations=annotations), spec)
