"""JobSets: a Job for each replica of each replicated job, started in stages and restarted together."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import cast

from msgspec.structs import replace

from moorage.api.controllers import Job
from moorage.api.gangs import jobset
from moorage.api.gangs.jobset import JobSet, JobSetSpec, JobSetStatus, ReplicatedJob, RestartRule, make_jobs
from moorage.api.gangs.model import COMPLETION_INDEX
from moorage.api.meta import Object, ObjectMeta, is_true
from moorage.api.patterns import compile_pattern
from moorage.api.pod import Pod, PodTemplate
from moorage.api.policy import PriorityClass, ResourceQuota
from moorage.api.selectors import as_integer
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.changes import Wanted, WorkloadEdit, is_steered
from moorage.workloads.errors import FieldError, Unplannable
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields, Fixed, WorkloadKind
from moorage.workloads.kinds.job import JobFailure, JobKind, JobReconciler
from moorage.workloads.kinds.making import Shortfall, holds, is_active, is_unready
from moorage.workloads.kinds.reconciler import Reconciler
from moorage.workloads.kinds.runs import stopped

_JOB = JobKind()
_MOST_JOBS, _MOST_ROLES = 100_000, 1000
_ENDINGS = ("Completed", "Failed")


class _ChildReconciler(JobReconciler):
    """For one of a JobSet's Jobs."""

    job_set: JobSet

    def own_pods(self) -> list[Pod]:
        return [pod for pod in self.pods.of(self.job_set) if _job_name(pod) == self.workload.metadata.name]

    def as_made(self, pod: Pod) -> Pod:
        return _admitted(pod, self.inventory)


class _Reconciler(Reconciler[JobSet]):
    """A lost pod is its Job's concern. A Job that fails is the failure policy's."""

    _restarts = 0
    _has_ended = False

    @cached_property
    def _jobs(self) -> dict[str, Job]:
        return {job.metadata.name: job for _, job in _current_jobs(self.workload, self.inventory)}

    @cached_property
    def _children(self) -> dict[str, _ChildReconciler]:
        return {}

    @cached_property
    def _dependencies(self) -> dict[str, dict[str, bool]]:
        return {name: earlier for name, earlier in self.workload.dependencies().items() if earlier}

    def lose(self, pod: Pod) -> str | None:
        if self._has_ended or pod.key in self.pods or (child := self._child_of(pod)) is None:
            return None
        harm = child.lose(pod)
        if child.failure is None:
            return harm
        job_set, role = self.workload, _role_of(pod)
        action, refusal = self._answer(role, child.failure)
        if refusal:
            self._has_ended = True
            self.pods.delete([each.key for each in self.pods.of(job_set)])
            return f"{harm}. That fails JobSet {job_set.key}, {refusal}"
        self._restart(None if action.startswith("RestartJobSet") else _job_name(pod), child.deleted)
        return None

    def sync(self) -> str | None:
        if not self._dependencies or self._has_ended:
            return None
        pods, by_role = self.pods, dict[str, list[str]]()
        for pod in pods.of(self.workload):
            by_role.setdefault(_role_of(pod), []).append(pod.key)
        first_awaited = None
        for name, earlier in self._dependencies.items():
            if not (deferred := list(filter(None, map(pods.deferred, by_role.get(name, ()))))):
                continue
            unready = (key for each in earlier for key in by_role.get(each, ()) if not pods.is_ready(key))
            if awaited := next(unready, None):
                first_awaited, holding = first_awaited or awaited, _role_of(pods[awaited])
                for wanted in deferred:
                    pods.defer(wanted, _why_deferred(self.workload, holding, earlier[holding]))
                continue
            for each, is_over in earlier.items():
                pods.finish(by_role.pop(each, ()) if is_over else ())
            for wanted in deferred:
                pods.add(wanted)
        return first_awaited

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        by_child: dict[_ChildReconciler, list[Pod]] = {}
        for pod in pods:
            if child := self._child_of(pod):
                by_child.setdefault(child, []).append(pod)
        return all(child.only_replaces(lost) for child, lost in by_child.items())

    def successor(self, pod: Pod) -> Wanted | None:
        return child.successor(pod) if (child := self._child_of(pod)) else None

    def _child_of(self, pod: Pod) -> _ChildReconciler | None:
        name = _job_name(pod)
        if name not in self._children and (job := self._jobs.get(name)):
            child = self._children[name] = _ChildReconciler(job, _JOB.templates(job), self.inventory, self.pods, None)
            child.job_set = self.workload
        return self._children.get(name)

    def _answer(self, role: str, failure: JobFailure) -> tuple[str, str]:
        """The policy's action, and why that ends the JobSet if it does."""
        policy, status = self.workload.spec.failure_policy, self.workload.status
        if policy is None:
            return "", "which has no failurePolicy"
        action = next((rule.action for rule in policy.rules if _applies(rule, role, failure)), "RestartJobSet")
        if action == "FailJobSet":
            return action, "whose failurePolicy says FailJobSet"
        if not action.endswith("IgnoreMaxRestarts"):
            of_jobs = sum(sum(each.job_restarts_count_towards_max) for each in status.replicated_jobs_status)
            if status.restarts_count_towards_max + of_jobs + self._restarts >= policy.max_restarts:
                return action, f"which has reached its maxRestarts of {policy.max_restarts}"
            self._restarts += 1
        return action, ""

    def _restart(self, only: str | None, deleted: Sequence[Pod]) -> None:
        """Every Job, or one, begins again. `deleted` are the pods that the failed one had."""
        job_set, pods = self.workload, self.pods
        going = [pod for pod in pods.of(job_set) if only in (None, _job_name(pod))]
        pods.delete([pod.key for pod in going])
        earlier: dict[tuple[str, str], list[Pod]] = {}
        for pod in {each.key: each for each in (*going, *deleted)}.values():
            earlier.setdefault(_place_of(pod), []).append(pod)
        taken = Inventory([*going, *deleted])
        for role, job in make_jobs(job_set):
            if only not in (None, name := job.metadata.name):
                continue
            self._jobs[name] = job
            self._children.pop(name, None)
            for fresh in cast(Iterator[Pod], _JOB.reconcile(job, Inventory([job])).objects):
                pod = _admitted(fresh, self.inventory)
                if same := earlier.get(_place_of(pod)):
                    wanted = self.remade(same.pop(), pod)
                else:
                    unused = next(taken.pod_names(pod.metadata.namespace, pod.metadata.name.rpartition("-")[0]))
                    wanted = Wanted(replace(pod, metadata=replace(pod.metadata, name=unused)))
                if only is None and role.name in self._dependencies:
                    pods.defer(wanted, "")
                else:
                    pods.add(wanted)


class JobSetKind(WorkloadKind[JobSet]):
    model = JobSet
    reconciler = _Reconciler
    count_field = None
    has_scale = False
    pods_path = ("replicatedJobs",)
    name_label = jobset.NAME
    runs_once = True
    suspend_field = "suspend"
    is_completed_by_server = True

    def extent(self, workload: JobSet) -> Sequence[object]:
        return [(role.replicas, role.size) for role in workload.spec.replicated_jobs]

    def templates(self, workload: JobSet) -> list[PodTemplate]:
        return [role.template.spec.template for role in workload.spec.replicated_jobs]

    def endless(self, workload: JobSet) -> JobSet:
        """Less the replicated jobs that have completed before its last one starts."""
        over = {name for earlier in workload.dependencies().values() for name, is_over in earlier.items() if is_over}
        roles = tuple(
            replace(role, depends_on=tuple(each for each in role.depends_on if each.name not in over))
            for role in workload.spec.replicated_jobs
            if role.name not in over
        )
        return JobSet(super().endless(workload).metadata, replace(workload.spec, replicated_jobs=roles, managed_by=""))

    def expand(self, workload: JobSet, inventory: Inventory) -> Sequence[Object]:
        try:
            check(workload.spec, "spec")
        except FieldError as error:
            if workload.is_new:
                raise
            raise Unplannable(f"its Jobs cannot be made: {error}") from None
        return [job for _, job in _current_jobs(workload, inventory)]

    def manages(self, other: Object, inventory: Inventory) -> bool:
        return type(other) is Job and type(owner := inventory.owner_of(other)) is JobSet and not owner.unreadable

    def reconcile(self, workload: JobSet, inventory: Inventory) -> Shortfall:
        check(workload.spec, "spec")
        meta, dependencies = workload.metadata, workload.dependencies()
        jobs = [
            (role.name, _JOB.reconcile(job, inventory))
            for role, job in _current_jobs(workload, inventory)
            # Where there are quotas, `expand` has asked for each Job, and one that is missing was refused.
            if not inventory.all(ResourceQuota) or inventory.find(Job, meta.namespace, job.metadata.name)
        ]
        active = [pod for pod in inventory.labelled(meta.namespace, jobset.NAME, meta.name) if is_active(pod)]
        lacking = {name for name, job in jobs if job.pods}
        started = set(map(_role_of, active))
        unready = lacking | {_role_of(pod) for pod in active if not pod.spec.node_name or is_unready(pod)}
        shortfall = Shortfall(sum(job.pods for _, job in jobs), warnings=list(_warnings(workload)))

        def objects() -> Iterator[Object]:
            for name, template in workload.claim_templates().items() if lacking else ():
                place = ObjectMeta(name, namespace=meta.namespace, labels=template.metadata.labels)
                yield PersistentVolumeClaim(replace(place, annotations=template.metadata.annotations), template.spec)
            for name, job in jobs:
                awaited = {
                    each: is_over
                    for each, is_over in dependencies[name].items()
                    if name not in started and (each in unready or (is_over and each in started))
                }
                for pod in cast(Iterator[Pod], job.objects):
                    if awaited:
                        shortfall.deferred[pod.key] = _why_deferred(workload, *next(iter(awaited.items())))
                    yield _admitted(pod, inventory)

        shortfall.objects = objects()
        if surplus := list(chain.from_iterable(job.change.surplus for _, job in jobs if job.change)):
            shortfall.change = WorkloadEdit(workload, active, surplus)
        return shortfall

    def restarted(self, workload: JobSet) -> JobSet:
        return JobSet(workload.metadata, replace(workload.spec, suspend=False), JobSetStatus())

    def fixed_fields(self, stored: JobSet, updated: JobSet) -> Fixed:
        is_steerable = stored.spec.suspend or updated.spec.suspend
        before, after = (
            [_fixed_part(role, is_steerable) for role in each.spec.replicated_jobs] for each in (stored, updated)
        )
        return Fixed(("spec.managedBy",) if before == after else ("spec.managedBy", "spec.replicatedJobs"))

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(is_up(status.get("replicatedJobsStatus") or ()) or holds(status, "Completed"))

    def has_ended(self, status: Fields) -> bool:
        return any(holds(status, ending) for ending in _ENDINGS)


def is_up(roles: Sequence[Fields]) -> bool:
    """Whether every Job that has started is ready, from the status of each replicated job."""
    counts = [(each.get("ready", 0), each.get("active", 0)) for each in roles]
    return any(ready for ready, _ in counts) and all(ready >= active for ready, active in counts)


def check(spec: JobSetSpec, path: str) -> None:
    """Raises FieldError for what the webhook would refuse, or the API server in its Jobs."""
    roles, seen = spec.replicated_jobs, set[str]()
    if len(roles) > _MOST_ROLES or sum(role.replicas for role in roles) > _MOST_JOBS:
        raise FieldError(f"{path}.replicatedJobs", f"the limit is {_MOST_ROLES:,} entries and {_MOST_JOBS:,} Jobs")
    for number, role in enumerate(roles):
        field, job = f"{path}.replicatedJobs[{number}]", role.template.spec
        if not role.name or role.name in seen:
            raise FieldError(f"{field}.name", "each needs a name of its own")
        if unknown := next((each for each in role.depends_on if each.name not in seen), None):
            raise FieldError(f"{field}.dependsOn", f"{unknown.name!r} is not an earlier replicated job")
        if role.depends_on and spec.startup_policy.startup_policy_order == "InOrder":
            raise FieldError(f"{field}.dependsOn", "cannot be combined with the startup policy InOrder")
        if not job.template.spec.containers:
            raise FieldError(f"{field}.template.spec.template.spec.containers", "at least one container is required")
        if job.completion_mode == "Indexed" and job.completions is None and job.parallelism != 1:
            raise FieldError(f"{field}.template.spec.completions", "is required, since its Jobs are Indexed")
        seen.add(role.name)
    rules = spec.failure_policy.rules if spec.failure_policy else ()
    targets = {"successPolicy": spec.success_policy.target_replicated_jobs}
    targets |= {f"failurePolicy.rules[{number}]": rule.target_replicated_jobs for number, rule in enumerate(rules)}
    for field, names in targets.items():
        if stray := set(names) - seen:
            raise FieldError(f"{path}.{field}.targetReplicatedJobs", f"there is no replicated job {min(stray)!r}")


def _current_jobs(job_set: JobSet, inventory: Inventory) -> Iterator[tuple[ReplicatedJob, Job]]:
    """Those that it has, as its controller would leave them, and those that the plan has it make.

    Where a dump lacks the Jobs and some have completed, those without a pod at work are taken to be them.
    """
    if job_set.is_run_elsewhere:
        return
    meta, status = job_set.metadata, job_set.status
    has_ended = bool(status.terminal_state) or any(is_true(status.conditions, each) for each in _ENDINGS)
    completed = {each.name: each.succeeded for each in status.replicated_jobs_status}
    left_out = _cut_off(job_set) | _still_waiting(job_set, inventory)
    pods = inventory.labelled(meta.namespace, jobset.NAME, meta.name) if any(completed.values()) else []
    at_work = {_job_name(pod) for pod in pods if is_active(pod)}
    for role, job in make_jobs(job_set):
        stored = inventory.find(Job, meta.namespace, job.metadata.name)
        if stored and (as_integer(stored.metadata.labels.get(jobset.ATTEMPT, "")) or 0) >= status.restarts:
            template = job.spec.template if stored.spec.suspend else None
            job = replace(stored, spec=replace(stored.spec, suspend=job.spec.suspend))
            if template and not stored.is_new:
                job = _resumed(job, template)
        elif role.name in left_out or (completed.get(role.name) and job.metadata.name not in at_work):
            continue
        yield role, stopped(job) if has_ended else job


def _resumed(job: Job, template: PodTemplate) -> Job:
    """With what a queue has changed meanwhile."""
    old = job.spec.template
    metadata = replace(
        old.metadata,
        labels=old.metadata.labels | template.metadata.labels,
        annotations=old.metadata.annotations | template.metadata.annotations,
    )
    spec = replace(
        old.spec,
        node_selector=old.spec.node_selector | template.spec.node_selector,
        tolerations=tuple(dict.fromkeys((*old.spec.tolerations, *template.spec.tolerations))),
        scheduling_gates=tuple(dict.fromkeys((*old.spec.scheduling_gates, *template.spec.scheduling_gates))),
    )
    return replace(job, spec=replace(job.spec, template=PodTemplate(metadata, spec)))


def _still_waiting(job_set: JobSet, inventory: Inventory) -> set[str]:
    """In a dump, the replicated jobs that wait for one to complete that is under way."""
    meta, dependencies = job_set.metadata, job_set.dependencies()
    if is_steered(job_set, inventory.history, "suspend") or not any(dependencies.values()):
        return set()
    running = {_role_of(pod) for pod in inventory.labelled(meta.namespace, jobset.NAME, meta.name) if is_active(pod)}
    return {
        name
        for name, earlier in dependencies.items()
        if name not in running and any(is_over and each in running for each, is_over in earlier.items())
    }


def _cut_off(job_set: JobSet) -> set[str]:
    """The replicated jobs that never start, because what they wait for meets the success policy."""
    policy, dependencies = job_set.spec.success_policy, job_set.dependencies()
    targets, suffices = policy.target_replicated_jobs or tuple(dependencies), any if policy.operator == "Any" else all
    return {name for name, earlier in dependencies.items() if earlier and suffices(map(earlier.get, targets))}


def _warnings(job_set: JobSet) -> Iterator[str]:
    if job_set.is_new and job_set.is_run_elsewhere:
        yield f"it is managed by {job_set.spec.managed_by}, so its pods are not planned here"
    for name in sorted(_cut_off(job_set)) if job_set.is_new else ():
        yield f"{name} never starts: the successPolicy is met by what it waits for"
    if job_set.is_new and job_set.spec.volume_claim_policies and len(job_set.spec.replicated_jobs) > 1:
        yield "every replicated job is taken to mount the claims of spec.volumeClaimPolicies"


def _why_deferred(job_set: JobSet, name: str, is_over: bool) -> str:
    return f"not created until {name} of JobSet {job_set.metadata.name} {'has completed' if is_over else 'is ready'}"


def _applies(rule: RestartRule, role: str, failure: JobFailure) -> bool:
    patterns = rule.on_job_failure_message_patterns
    return (
        role in (rule.target_replicated_jobs or (role,))
        and failure.reason in (rule.on_job_failure_reasons or (failure.reason,))
        and (not patterns or any(_matches(each, failure.message) for each in patterns))
    )


def _matches(pattern: str, text: str) -> bool:
    try:
        return compile_pattern(pattern)(text)
    except ValueError:
        return False


def _admitted(pod: Pod, inventory: Inventory) -> Pod:
    if name := pod.spec.priority_class_name:
        named = inventory.find(PriorityClass, "", name)
        return jobset.after_webhook(pod, named.value if named else None)
    defaults = (each.value for each in inventory.all(PriorityClass) if each.global_default)
    return jobset.after_webhook(pod, min(defaults, default=0))


def _fixed_part(role: ReplicatedJob, is_steerable: bool) -> object:
    """What is compared has no defaults that a server fills in."""
    job, pod = role.template.spec, role.template.spec.template.spec
    containers = [(each.name, each.image, each.resources) for each in pod.containers + pod.init_containers]
    steering = None if is_steerable else (pod.node_selector, pod.tolerations, job.template.metadata.labels)
    return (
        role.name,
        role.replicas,
        role.depends_on,
        job.parallelism,
        job.completions,
        containers,
        pod.affinity,
        steering,
    )


def _role_of(pod: Pod) -> str:
    return pod.metadata.labels.get(jobset.ROLE, "")


def _job_name(pod: Pod) -> str:
    labels = pod.metadata.labels
    return "-".join(labels.get(key, "") for key in (jobset.NAME, jobset.ROLE, jobset.JOB_INDEX))


def _place_of(pod: Pod) -> tuple[str, str]:
    return _job_name(pod), pod.metadata.labels.get(COMPLETION_INDEX, "")
