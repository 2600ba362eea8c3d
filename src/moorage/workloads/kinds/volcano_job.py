"""Volcano Jobs: a PodGroup, and a pod for each replica of each task."""

from collections.abc import Iterator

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
from moorage.api.selectors import LabelSelector
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, controller_reference
from moorage.workloads.kinds.contract import Fields, WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall

_ENDED = ("Completing", "Completed", "Failed", "Aborting", "Aborted", "Terminating", "Terminated")


class VolcanoJobKind(WorkloadKind[VolcanoJob]):
    model = VolcanoJob
    short_names = ("vcjob", "vj")
    count_field = None
    has_scale = False
    pods_path = ("tasks",)
    name_label = volcano.JOB_NAME
    default_scheduler = VolcanoJobSpec().scheduler_name
    topology_in = "field"
    runs_once = True

    def templates(self, workload: VolcanoJob) -> list[PodTemplate]:
        return [task.template for task in workload.spec.tasks]

    def queue(self, workload: VolcanoJob) -> str:
        return workload.spec.queue

    def reconcile(self, workload: VolcanoJob, inventory: Inventory) -> Shortfall:
        meta = workload.metadata
        tasks = [replace(task, name=task.name or f"default{number}") for number, task in enumerate(workload.spec.tasks)]
        _check(workload, tasks)
        if workload.status.state.phase in _ENDED:
            return Shortfall()
        group = f"{meta.name}-{meta.uid}" if meta.uid else meta.name
        present = inventory.labelled(meta.namespace, volcano.JOB_NAME, meta.name)
        group = next(filter(None, (pod.metadata.annotations.get(volcano.GROUP_NAME) for pod in present)), group)
        warnings = [
            f"task {task.name}: dependsOn is not simulated, so its pods are planned at once"
            for task in tasks
            if task.depends_on.names
        ]
        if workload.spec.volumes:
            warnings.append("spec.volumes is not simulated, so its claims do not limit where the pods go")

        def objects() -> Iterator[Object]:
            if inventory.find(PodGroup, meta.namespace, group) is None:
                yield PodGroup(
                    ObjectMeta(group, namespace=meta.namespace, owner_references=controller_reference(workload)),
                    _group_spec(workload, tasks),
                )
            for task in tasks:
                yield from (
                    pod
                    for pod in _pods(workload, task, group)
                    if inventory.find(Pod, meta.namespace, pod.metadata.name) is None
                )

        return Shortfall(max(0, sum(task.replicas for task in tasks) - len(present)), objects(), warnings)

    def restarted(self, workload: VolcanoJob) -> VolcanoJob:
        return replace(workload, status=VolcanoJobStatus())

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(_phase(status) in ("Running", "Completed"))

    def has_ended(self, status: Fields) -> bool:
        return _phase(status) in ("Completed", "Failed", "Terminated")


def _phase(status: Fields) -> object:
    return (status.get("state") or {}).get("phase")


def _check(job: VolcanoJob, tasks: list[Task]) -> None:
    if not tasks or len({task.name for task in tasks}) < len(tasks):
        raise FieldError("spec.tasks", "needs at least one task, and each a name of its own")
    if job.spec.min_available > sum(task.replicas for task in tasks):
        raise FieldError("spec.minAvailable", "is more than the tasks' replicas together")
    for number, task in enumerate(tasks):
        field, policy = f"spec.tasks[{number}]", task.partition_policy
        if not task.template.spec.containers:
            raise FieldError(f"{field}.template.spec.containers", "at least one container is required")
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
    return PodGroupSpec(
        job.spec.min_available or sum(minimums.values()), minimums, job.spec.network_topology, partitions
    )


def _pods(job: VolcanoJob, task: Task, group: str) -> Iterator[Pod]:
    spec, template = task.template.spec, task.template
    spec = replace(
        spec,
        scheduler_name=job.spec.scheduler_name if spec.scheduler_name == DEFAULT_SCHEDULER else spec.scheduler_name,
        priority_class_name=spec.priority_class_name or job.spec.priority_class_name,
    )
    annotations = template.metadata.annotations | {volcano.GROUP_NAME: group, volcano.TASK: task.name}
    template = replace(template, metadata=replace(template.metadata, annotations=annotations), spec=spec)
    maker = PodMaker(job, template, {volcano.JOB_NAME: job.metadata.name, volcano.TASK: task.name})
    for index in range(task.replicas):
        labels = {volcano.TASK_INDEX: str(index)}
        if task.partition_policy:
            labels[volcano.PARTITION] = str(index // task.partition_policy.partition_size)
        yield maker.make(f"{job.metadata.name}-{task.name}-{index}", own_labels=labels)
