"""Jobs: as many pods as may run at once, for the completions that remain."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, product
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorage.api.controllers import Job, JobStatus
from moorage.api.documents import map_at
from moorage.api.gangs.model import COMPLETION_INDEX
from moorage.api.job_failures import action_on_disruption, backoff_limit
from moorage.api.meta import Labels, is_true
from moorage.api.pod import Pod, PodTemplate
from moorage.api.selectors import LabelSelector, Selector, as_integer
from moorage.workloads.changes import Wanted, WorkloadEdit
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import ENDLESS, Fields, Fixed, WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, checked_selector, holds, is_active, stable_hash
from moorage.workloads.kinds.reconciler import Reconciler
from moorage.workloads.kinds.replica_set import first_to_go

_INDEX_FAILURES = "batch.kubernetes.io/job-index-failure-count"
_NAME_LABELS = ("job-name", "batch.kubernetes.io/job-name")
_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")
_ENDINGS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_INTERVAL = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")


class JobFailure(NamedTuple):
    cause: str
    reason: str
    message: str
    """With `reason`, as in its condition."""


class JobReconciler(Reconciler[Job]):
    """A pod that is taken from it has failed, unless its failure policy ignores that."""

    _failures = 0
    failure: JobFailure | None = None
    deleted: Sequence[Pod] = ()
    """The pods that it had when it failed."""

    @cached_property
    def _failed_indexes(self) -> list[Pod]:
        """The last pod of each index that has failed here."""
        return []

    def own_pods(self) -> list[Pod]:
        return self.pods.of(self.workload)

    def as_made(self, pod: Pod) -> Pod:
        """After the webhooks that its owner brings."""
        return pod

    def lose(self, pod: Pod) -> str | None:
        job, action = self.workload, action_on_disruption(self.workload)
        if self.failure or _has_stopped(job):
            return None
        self._failures += action != "Ignore"
        fails_index = self._fails_index(pod)
        if fails_index:
            self._failed_indexes.append(pod)
        if failure := self._failure_after(self._failures, pod):
            self.failure, self.deleted = failure, self.own_pods()
            self.pods.delete([each.key for each in self.deleted])
            return f"fails Job {job.key}: {failure.cause}"
        if not fails_index:
            return super().lose(pod)
        taken = [*self.own_pods(), *self._failed_indexes]
        upcoming = islice(chain(*_open_indexes(job, taken)), 1)
        self.pods.create(map(self.as_made, _indexed_pods(job, upcoming, PodMaker(job, _template(job)), self.inventory)))
        return f"fails index {_index_of(pod)} of Job {job.key} for good, and in the end the Job"

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        failures = 0 if action_on_disruption(self.workload) == "Ignore" else len(pods)
        return not self._failure_after(failures, pods[0]) and not any(map(self._fails_index, pods))

    def successor(self, pod: Pod) -> Wanted | None:
        job = self.workload
        if _has_stopped(job) or (job.spec.completions is None and job.status.succeeded):
            return None
        index = _index_of(pod)
        labels = None if index is None else {COMPLETION_INDEX: str(index)}
        fresh = self.as_made(PodMaker(job, _template(job)).make("", own_labels=labels))
        if job.spec.backoff_limit_per_index is not None and action_on_disruption(job) != "Ignore":
            annotations = fresh.metadata.annotations | {_INDEX_FAILURES: str(_failures_of_index(pod) + 1)}
            fresh = replace(fresh, metadata=replace(fresh.metadata, annotations=annotations))
        return self.remade(pod, fresh)

    def _fails_index(self, pod: Pod) -> bool:
        limit, action = self.workload.spec.backoff_limit_per_index, action_on_disruption(self.workload)
        return limit is not None and action != "Ignore" and (action == "FailIndex" or _failures_of_index(pod) >= limit)

    def _failure_after(self, failures: int, last: Pod) -> JobFailure | None:
        job = self.workload
        if action_on_disruption(job) == "FailJob":
            message = f"Pod {last.key} has condition DisruptionTarget matching FailJob rule"
            return JobFailure("its podFailurePolicy says FailJob", "PodFailurePolicy", message)
        if job.status.failed + failures > backoff_limit(job):
            cause = f"its backoffLimit of {backoff_limit(job)} is exceeded"
            return JobFailure(cause, "BackoffLimitExceeded", "Job has reached the specified backoff limit")
        earlier = sum(last - first + 1 for first, last in _intervals(job.status.failed_indexes, "status.failedIndexes"))
        if (most := job.spec.max_failed_indexes) is not None and earlier + len(self._failed_indexes) > most:
            message = "Job has exceeded the specified maximal number of failed indexes"
            return JobFailure(f"its maxFailedIndexes of {most} is exceeded", "MaxFailedIndexesExceeded", message)
        return None


class JobKind(WorkloadKind[Job]):
    model = Job
    reconciler = JobReconciler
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
        template, selector = _template(workload), spec.selector or LabelSelector({"job-name": workload.metadata.name})
        pods = inventory.claim(workload, Pod, checked_selector(selector, template))
        active = [pod for pod in pods if is_active(pod)]
        if _has_stopped(workload):
            return Shortfall(change=WorkloadEdit(workload, active, active) if active else None)

        waits_for_terminating = spec.pod_replacement_policy == "Failed"
        running = [pod for pod in pods if is_active(pod) or (waits_for_terminating and not pod.is_finished)]
        succeeded = [pod for pod in pods if pod.status.phase == "Succeeded"]
        maker = PodMaker(workload, template)
        if spec.completion_mode == "Indexed":
            gaps = _open_indexes(workload, running + succeeded)
            end = 1 if spec.completions is None else spec.completions
            surplus = [pod for pod in active if (_index_of(pod) or 0) >= end]
            lacking = max(0, min(spec.parallelism - len(running) + len(surplus), sum(map(len, gaps))))
            allowed = spec.parallelism
            made = _indexed_pods(workload, islice(chain(*gaps), lacking), maker, inventory)
        else:
            done = max(workload.status.succeeded, len(succeeded))
            # Without `completions`, the first success means that the work is finished.
            remaining = (0 if done else spec.parallelism) if spec.completions is None else spec.completions - done
            lacking = max(0, min(spec.parallelism, remaining) - len(running))
            made, surplus = maker.replicas(lacking, inventory), []
            allowed = spec.parallelism if spec.completions is None else max(0, min(spec.parallelism, remaining))
        if spec.completions is None and (succeeded or workload.status.succeeded):
            allowed = len(active)  # The rest are left to finish.
        if (excess := len(active) - len(surplus) - allowed) > 0:
            going = {pod.key for pod in surplus}
            surplus += first_to_go([pod for pod in active if pod.key not in going], spreads=False)[:excess]
        return Shortfall(lacking, made, change=WorkloadEdit(workload, active, surplus) if surplus else None)

    def fixed_fields(self, stored: Job, updated: Job) -> Fixed:
        paths = ["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "successPolicy", "managedBy"]
        paths += ["template.spec.*", "template.spec.affinity.*"]
        free = ["template.spec.affinity"]
        if not (self.is_indexed(updated) and updated.spec.completions == updated.spec.parallelism):
            paths.append("completions")
        if stored.spec.suspend and stored.status.start_time is None:
            # A queue may steer it until it first starts.
            steering = ("nodeSelector", "tolerations", "schedulingGates", "affinity.nodeAffinity")
            free += (f"template.spec.{each}" for each in steering)
        else:
            paths.append("template.metadata")
        defaults = {"spec": {"completionMode": "NonIndexed"}, "onPodConditions": {"status": "True"}}
        return Fixed(tuple(f"spec.{each}" for each in paths), tuple(f"spec.{each}" for each in free), defaults=defaults)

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


def _template(job: Job) -> PodTemplate:
    """With the labels that the API server generates."""
    template = job.spec.template
    if job.spec.selector is not None:
        return template
    name, uid = job.metadata.name, job.metadata.uid or stable_hash(job.key)
    labels = template.metadata.labels | dict.fromkeys(_NAME_LABELS, name) | dict.fromkeys(_UID_LABELS, uid)
    return replace(template, metadata=replace(template.metadata, labels=labels))


def _has_stopped(job: Job) -> bool:
    has_ended = any(is_true(job.status.conditions, ending) for ending in _ENDINGS)
    return job.spec.suspend or has_ended or job.status.failed > backoff_limit(job)


def _index_of(pod: Pod) -> int | None:
    return as_integer(pod.metadata.annotations.get(COMPLETION_INDEX) or pod.metadata.labels.get(COMPLETION_INDEX, ""))


def _failures_of_index(pod: Pod) -> int:
    return as_integer(pod.metadata.annotations.get(_INDEX_FAILURES, "")) or 0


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
        if (index := _index_of(pod)) is not None:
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
        yield maker.make(name, own_labels={COMPLETION_INDEX: str(index)})
