"""Volcano Jobs: a PodGroup, and a pod for each replica of each task."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from moorage.api.gangs import volcano
from moorage.api.gangs.volcano import (
    PodGroup,
    PodGroupSpec,
    SubGroupPolicy,
    Task,
    VolcanoJob,
    VolcanoJobSpec,
    VolcanoJobStatus,
)
from moorage.api.meta import Object, ObjectMeta
from moorage.api.pod import DEFAULT_SCHEDULER, Pod, PodTemplate
from moorage.api.queues.marks import VOLCANO_PREEMPTABLE
from moorage.api.selectors import LabelSelector, as_integer
from moorage.api.storage import ClaimSource, PersistentVolumeClaim, Volume
from moorage.workloads.changes import Wanted, WorkloadEdit
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, controller_reference
from moorage.workloads.kinds.contract import Fields, WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, is_active
from moorage.workloads.kinds.reconciler import Reconciler

_ENDED = ("Completing", "Completed", "Failed", "Aborting", "Aborted", "Terminating", "Terminated")
_ENDING_ACTIONS = ("AbortJob", "TerminateJob", "CompleteJob")
_RESTARTS = ("RestartJob", "RestartTask", "RestartPartition", "RestartPod")


class _Reconciler(Reconciler[VolcanoJob]):
    """An eviction is an event, which the first policy that names it answers: its task's, or else the Job's."""

    _restarts = 0
    _has_ended = False

    @cached_property
    def _tasks(self) -> dict[str, Task]:
        return {task.name: task for task in _named_tasks(self.workload)}

    def lose(self, pod: Pod) -> str | None:
        if self._has_ended or pod.key in self.pods:
            return None
        job, action = self.workload, self._action(pod)
        going = [each for each in self.pods.of(job) if is_active(each)] if action not in ("", "RestartPod") else [pod]
        if action == "RestartTask":
            going = [each for each in going if _task_of(each) == _task_of(pod)]
        elif action == "RestartPartition":
            going = [each for each in going if _partition_of(each) == _partition_of(pod)]
        self.pods.delete([each.key for each in going])
        self._restarts += action in _RESTARTS
        if action in _ENDING_ACTIONS:
            self._has_ended = True
            return f"ends Job {job.key}, whose policy for an eviction is {action}"
        if action in _RESTARTS and job.status.retry_count + self._restarts >= job.spec.max_retry:
            self._has_ended = True
            self.pods.delete([each.key for each in self.pods.of(job)])
            return f"fails Job {job.key}, which reaches its maxRetry of {job.spec.max_retry}"
        for wanted in filter(None, map(self.successor, going)):
            if (task := self._tasks[_task_of(wanted.pod)]).depends_on.names:
                self.pods.defer(wanted, _why_deferred(task))
            else:
                self.pods.add(wanted)
        return None

    def sync(self) -> str | None:
        for task in self._tasks.values():
            for wanted in self._deferred(task) if self._may_start(task) else ():
                self.pods.add(wanted)
        names = (name for task in self._tasks.values() if self._deferred(task) for name in task.depends_on.names)
        return next((key for key in filter(None, map(self._awaited_in, names)) if not self.pods.deferred(key)), None)

    def conclude(self) -> str | None:
        # It is woken by one pod only, and others may have run in that one's place.
        missed = next((task for task in self._tasks.values() if self._deferred(task) and self._may_start(task)), None)
        return f"task {missed.name} would start too, and its pods are not planned" if missed else None

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        return not any(map(self._action, pods)) and not any(task.depends_on.names for task in self._tasks.values())

    def successor(self, pod: Pod) -> Wanted | None:
        task, index = self._tasks.get(_task_of(pod)), as_integer(pod.metadata.name.rpartition("-")[2])
        if task is None or index is None or index >= task.replicas:
            return None
        group = pod.metadata.annotations.get(volcano.GROUP_NAME) or _group_name(self.workload)
        return self.remade(pod, next(_pods(self.workload, task, group, index)))

    def _keys(self, task: Task) -> list[str]:
        return [f"{self.workload.key}-{task.name}-{index}" for index in range(task.replicas)]

    def _deferred(self, task: Task) -> list[Wanted]:
        is_held = task.depends_on.names and not self._has_ended
        return list(filter(None, map(self.pods.deferred, self._keys(task)))) if is_held else []

    def _may_start(self, task: Task) -> bool:
        running = [not self._awaited_in(name) for name in task.depends_on.names]
        return any(running) if task.depends_on.iteration == "any" else all(running)

    def _awaited_in(self, name: str) -> str | None:
        """A pod that must yet run for the task to have its minimum."""
        task = self._tasks[name]
        unready = [key for key in self._keys(task) if not (self.pods.is_ready(key) or self._has_succeeded(key))]
        return unready[0] if task.replicas - len(unready) < task.minimum else None

    def _has_succeeded(self, key: str) -> bool:
        pod = self.inventory.find(Pod, *key.split("/"))
        return pod is not None and pod.status.phase == "Succeeded"

    def _action(self, pod: Pod) -> str:
        """Empty if the pod is just made again. A policy with a timeout is dropped once the pod is back."""
        task = self._tasks.get(_task_of(pod), Task())
        for policy in (*task.policies, *self.workload.spec.policies):
            if not {"PodEvicted", "*"}.isdisjoint((policy.event, *policy.events)):
                return policy.action if policy.action in (*_ENDING_ACTIONS, *_RESTARTS) and not policy.timeout else ""
        return ""


class VolcanoJobKind(WorkloadKind[VolcanoJob]):
    model = VolcanoJob
    reconciler = _Reconciler
    short_names = ("vcjob", "vj")
    count_field = None
    has_scale = False
    pods_path = ("tasks",)
    name_label = volcano.JOB_NAME
    default_scheduler = VolcanoJobSpec().scheduler_name
    topology_in = "field"
    runs_once = True

    def extent(self, workload: VolcanoJob) -> Sequence[object]:
        return [task.replicas for task in workload.spec.tasks]

    def templates(self, workload: VolcanoJob) -> list[PodTemplate]:
        return [task.template for task in workload.spec.tasks]

    def queue(self, workload: VolcanoJob) -> str:
        return workload.spec.queue

    def reconcile(self, workload: VolcanoJob, inventory: Inventory) -> Shortfall:
        meta = workload.metadata
        tasks = _named_tasks(workload)
        _check(workload, tasks)
        if workload.status.state.phase in _ENDED:
            return Shortfall()
        group = _group_name(workload)
        present = inventory.labelled(meta.namespace, volcano.JOB_NAME, meta.name)
        group = next(filter(None, (pod.metadata.annotations.get(volcano.GROUP_NAME) for pod in present)), group)

        stored, revised = inventory.find(PodGroup, meta.namespace, group), list[Object]()
        earlier = inventory.history.earlier(workload) if inventory.history else None
        now = _group_spec(workload, tasks)
        is_edited = isinstance(earlier, VolcanoJob) and _group_spec(earlier, _named_tasks(earlier)) != now
        if stored and (is_edited or (workload.is_new and stored.spec.min_member != now.min_member)):
            kept = {"queue": stored.spec.queue, "priority_class_name": stored.spec.priority_class_name}
            revised.append(replace(stored, spec=replace(now, **kept)))
        replicas = {task.name: task.replicas for task in tasks}
        surplus = [pod for pod in present if is_active(pod) and _is_surplus(pod, replicas)]

        later = [task for task in tasks if task.depends_on.names]
        first_pods = sum(task.replicas for task in tasks if task not in later)
        is_stuck = now.min_member > first_pods and not any(pod.spec.node_name for pod in present)
        deferred: dict[str, str] = {}
        warnings = []
        if is_stuck:
            advice = f"the Job never starts unless minAvailable is {first_pods} or less"
            warnings.append(f"task {later[0].name} has dependsOn, so {advice}")

        def objects() -> Iterator[Object]:
            for name, volume in zip(_claim_names(workload), workload.spec.volumes, strict=True):
                if volume.volume_claim and not volume.volume_claim_name:
                    owned = ObjectMeta(name, namespace=meta.namespace, owner_references=controller_reference(workload))
                    if inventory.find(PersistentVolumeClaim, meta.namespace, name) is None:
                        yield PersistentVolumeClaim(owned, volume.volume_claim)
            if stored is None:
                yield PodGroup(
                    ObjectMeta(group, namespace=meta.namespace, owner_references=controller_reference(workload)),
                    now,
                )
            for task in tasks:
                for pod in _pods(workload, task, group):
                    if inventory.find(Pod, meta.namespace, pod.metadata.name) is None:
                        if task.depends_on.names:
                            deferred[pod.key] = _why_deferred(task)
                        yield pod

        change = WorkloadEdit(workload, list(present), surplus, revised=revised) if surplus or revised else None
        lacking = sum(replicas.values()) - len(present) + len(surplus)
        return Shortfall(max(0, lacking), objects(), warnings, deferred, change)

    def restarted(self, workload: VolcanoJob) -> VolcanoJob:
        return replace(workload, status=VolcanoJobStatus())

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(_phase(status) in ("Running", "Completed"))

    def has_ended(self, status: Fields) -> bool:
        return _phase(status) in ("Completed", "Failed", "Terminated")


def _named_tasks(job: VolcanoJob) -> list[Task]:
    return [replace(task, name=task.name or f"default{number}") for number, task in enumerate(job.spec.tasks)]


def _group_name(job: VolcanoJob) -> str:
    meta = job.metadata
    return f"{meta.name}-{meta.uid}" if meta.uid else meta.name


def _claim_names(job: VolcanoJob) -> list[str]:
    """The controller gives a claim that it makes a random name, and writes that into the Job."""
    volumes = enumerate(job.spec.volumes)
    return [each.volume_claim_name or f"{job.metadata.name}-pvc-{number}" for number, each in volumes]


def _why_deferred(task: Task) -> str:
    names = (" or " if task.depends_on.iteration == "any" else " and ").join(task.depends_on.names)
    return f"not created until the pods of {names} run"


def _task_of(pod: Pod) -> str:
    return pod.metadata.annotations.get(volcano.TASK) or pod.metadata.labels.get(volcano.TASK, "")


def _partition_of(pod: Pod) -> tuple[str, str | None]:
    return _task_of(pod), pod.metadata.labels.get(volcano.PARTITION)


def _is_surplus(pod: Pod, replicas: dict[str, int]) -> bool:
    index = as_integer(pod.metadata.name.rpartition("-")[2])
    return index is not None and index >= replicas.get(_task_of(pod), index + 1)


def _phase(status: Fields) -> object:
    return (status.get("state") or {}).get("phase")


def _check(job: VolcanoJob, tasks: list[Task]) -> None:
    if not tasks or len({task.name for task in tasks}) < len(tasks):
        raise FieldError("spec.tasks", "needs at least one task, and each a name of its own")
    if job.spec.min_available > sum(task.replicas for task in tasks):
        raise FieldError("spec.minAvailable", "is more than the tasks' replicas together")
    for number, volume in enumerate(job.spec.volumes):
        if not volume.volume_claim_name and volume.volume_claim is None:
            raise FieldError(f"spec.volumes[{number}]", "needs a volumeClaim or a volumeClaimName")
    for number, task in enumerate(tasks):
        field, policy = f"spec.tasks[{number}]", task.partition_policy
        if not task.template.spec.containers:
            raise FieldError(f"{field}.template.spec.containers", "at least one container is required")
        for name in set(task.depends_on.names).difference(each.name for each in tasks):
            raise FieldError(f"{field}.dependsOn.name", f"there is no task {name}")
        if task.minimum > task.replicas:
            raise FieldError(f"{field}.minAvailable", "is more than its replicas")
        if policy and policy.total_partitions * policy.partition_size != task.replicas:
            raise FieldError(f"{field}.partitionPolicy", "totalPartitions times partitionSize must equal replicas")


def _group_spec(job: VolcanoJob, tasks: list[Task]) -> PodGroupSpec:
    minimums = {task.name: task.minimum for task in tasks}
    partitions = tuple(
        SubGroupPolicy(
            task.name,
            LabelSelector({volcano.TASK: task.name}),
            (volcano.PARTITION,),
            policy.partition_size,
            policy.min_partitions,
            policy.network_topology,
        )
        for task in tasks
        if (policy := task.partition_policy)
    )
    minimum = job.spec.min_available or sum(minimums.values())
    return PodGroupSpec(minimum, minimums, job.spec.network_topology, partitions, job.spec.queue)


def _pods(job: VolcanoJob, task: Task, group: str, first: int = 0) -> Iterator[Pod]:
    spec, template = task.template.spec, task.template
    claims = (Volume(name=name, persistent_volume_claim=ClaimSource(name)) for name in dict.fromkeys(_claim_names(job)))
    spec = replace(
        spec,
        volumes=(*spec.volumes, *claims),
        scheduler_name=job.spec.scheduler_name if spec.scheduler_name == DEFAULT_SCHEDULER else spec.scheduler_name,
        priority_class_name=spec.priority_class_name or job.spec.priority_class_name,
    )
    annotations = template.metadata.annotations | {volcano.GROUP_NAME: group, volcano.TASK: task.name}
    if VOLCANO_PREEMPTABLE in job.metadata.annotations:
        annotations[VOLCANO_PREEMPTABLE] = job.metadata.annotations[VOLCANO_PREEMPTABLE]
    template = replace(template, metadata=replace(template.metadata, annotations=annotations), spec=spec)
    shared = {
        volcano.JOB_NAME: job.metadata.name,
        volcano.JOB_NAMESPACE: job.metadata.namespace,
        volcano.JOB_QUEUE: job.spec.queue or "default",
        volcano.TASK: task.name,
    }
    if VOLCANO_PREEMPTABLE in job.metadata.labels:
        shared[VOLCANO_PREEMPTABLE] = job.metadata.labels[VOLCANO_PREEMPTABLE]
    maker = PodMaker(job, template, shared)
    for index in range(first, task.replicas):
        labels = {volcano.TASK_INDEX: str(index)}
        if task.partition_policy:
            labels[volcano.PARTITION] = str(index // task.partition_policy.partition_size)
        yield maker.make(f"{job.metadata.name}-{task.name}-{index}", own_labels=labels)
