"""Jobs: as many pods as may run at once, for the completions that remain."""

import re
from collections.abc import Iterator
from itertools import chain, islice, product
from typing import Any

from msgspec.structs import replace

from moorage.api.controllers import Job, JobStatus
from moorage.api.documents import map_at
from moorage.api.meta import Labels, is_true
from moorage.api.pod import Pod
from moorage.api.selectors import LabelSelector, Selector, as_integer
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import ENDLESS, Fields, WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, checked_selector, holds, is_active, stable_hash

_INDEX = "batch.kubernetes.io/job-completion-index"
_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")
_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_INTERVAL = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


class JobKind(WorkloadKind[Job]):
    model = Job
    short_names = ("job.batch",)
    count_field = "parallelism"
    has_scale = False
    topology_in = "annotation"
    runs_once = True
    completions_field = "completions"
    suspend_field = "suspend"
    is_completed_by_server = True

    def count(self, workload: Job) -> int:
        spec = workload.spec
        return spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)

    def endless(self, workload: Job) -> Job:
        fresh = super().endless(workload)
        is_open_ended = workload.spec.completions is None and not self.is_indexed(workload)
        return Job(fresh.metadata, replace(fresh.spec, completions=None if is_open_ended else ENDLESS))

    def selector(self, workload: Job) -> Selector | None:
        if workload.spec.selector is None:
            return Selector.of_labels({"job-name": workload.metadata.name})
        return super().selector(workload)

    def added_labels(self, name: str) -> list[Labels]:
        return [dict.fromkeys(_NAME_LABELS, name)]

    def reconcile(self, workload: Job, inventory: Inventory) -> Shortfall:
        spec = workload.spec
        template, selector = spec.template, spec.selector
        if selector is None:
            labels = template.metadata.labels | _generated_labels(workload)
            template = replace(template, metadata=replace(template.metadata, labels=labels))
            selector = LabelSelector({"job-name": workload.metadata.name})
        pods = inventory.claim(workload, Pod, checked_selector(selector, template))
        if spec.suspend or any(is_true(workload.status.conditions, ending) for ending in _ENDINGS):
            return Shortfall()

        waits_for_terminating = spec.pod_replacement_policy == "Failed"
        running = [pod for pod in pods if is_active(pod) or (waits_for_terminating and not pod.is_finished)]
        succeeded = [pod for pod in pods if pod.status.phase == "Succeeded"]
        maker = PodMaker(workload, template)
        if spec.completion_mode == "Indexed":
            gaps = _open_indexes(workload, running + succeeded)
            lacking = max(0, min(spec.parallelism - len(running), sum(map(len, gaps))))
            made = _indexed_pods(workload, islice(chain(*gaps), lacking), maker, inventory)
        else:
            done = max(workload.status.succeeded, len(succeeded))
            # Without `completions`, the first success means that the work is finished.
            remaining = (0 if done else spec.parallelism) if spec.completions is None else spec.completions - done
            lacking = max(0, min(spec.parallelism, remaining) - len(running))
            made = maker.replicas(lacking, inventory)
        return Shortfall(lacking, made)

    def is_indexed(self, workload: Job) -> bool:
        return workload.spec.completion_mode == "Indexed"

    def restarted(self, workload: Job) -> Job:
        return replace(workload, spec=replace(workload.spec, suspend=False), status=JobStatus())

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        # Near its end it needs fewer pods than its parallelism.
        succeeded, ready = status.get("succeeded", 0), int(status.get("ready", 0))
        left = spec.get("completions", count + succeeded) - succeeded
        return count if ready >= min(left, count) else ready

    def has_ended(self, status: Fields) -> bool:
        return holds(status, "Complete") or holds(status, "Failed")

    def drop_generated(self, body: dict[str, Any]) -> None:
        spec = map_at(body, "spec")
        if not spec.get("manualSelector") and spec.pop("selector", None):
            for holder, key in product((body, map_at(spec, "template")), _NAME_LABELS + _UID_LABELS):
                map_at(holder, "metadata", "labels").pop(key, None)

    def make_valid(self, workload: Job, body: dict[str, Any]) -> None:
        if workload.spec.template.spec.containers:
            body["spec"]["template"]["spec"]["restartPolicy"] = "Never"
            if workload.spec.selector is not None:
                body["spec"]["manualSelector"] = True


def _generated_labels(job: Job) -> Labels:
    name, uid = job.metadata.name, job.metadata.uid or stable_hash(job.key)
    return dict.fromkeys(_NAME_LABELS, name) | dict.fromkeys(_UID_LABELS, uid)


def _open_indexes(job: Job, pods: list[Pod]) -> list[range]:
    """The indexes that have neither ended nor one of `pods`. Ranges, because there may be billions."""
    if job.spec.completions is None and job.spec.parallelism != 1:
        raise FieldError("spec.completions", "is required when completionMode is Indexed")
    completions = 1 if job.spec.completions is None else job.spec.completions
    taken = [
        *_intervals(job.status.completed_indexes, "status.completedIndexes"),
        *_intervals(job.status.failed_indexes, "status.failedIndexes"),
    ]
    for pod in pods:
        index = as_integer(pod.metadata.annotations.get(_INDEX) or pod.metadata.labels.get(_INDEX, ""))
        if index is not None:
            taken.append((index, index))
    gaps, start = [], 0
    for first, last in sorted(taken):
        gaps.append(range(start, min(first, completions)))
        start = max(start, last + 1)
    return [*gaps, range(start, completions)]


def _intervals(text: str, field: str) -> Iterator[tuple[int, int]]:
    for part in filter(None, text.split(",")):
        match = _INTERVAL.fullmatch(part)
        if match is None:
            raise FieldError(field, f"{part!r} is neither an index nor a range like 3-5")
        yield int(match[1]), int(match[2] or match[1])


def _indexed_pods(job: Job, indexes: Iterator[int], maker: PodMaker, inventory: Inventory) -> Iterator[Pod]:
    for index in indexes:
        name = next(inventory.pod_names(job.metadata.namespace, f"{job.metadata.name}-{index}"))
        yield maker.make(name, own_labels={_INDEX: str(index)})
