"""Kubeflow Trainer's TrainJobs: a JobSet from the runtime that each names, and a PodGroup if that asks for one."""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from moorage.api.gangs import coscheduling, jobset, volcano
from moorage.api.gangs.jobset import IndexedJobSpec, JobSet, JobSetSpec, ReplicatedJob, ReplicatedJobTemplate
from moorage.api.meta import Labels, Object, ObjectMeta, is_true
from moorage.api.pod import Affinity, Container, Named, PodAffinity, PodSpec, PodTemplate, Resources
from moorage.api.quantity import ResourceList
from moorage.api.selectors import NodeAffinity
from moorage.api.trainer import (
    ClusterTrainingRuntime,
    JobPatch,
    JobSetTemplate,
    JobSpecPatch,
    MlPolicy,
    PodPatch,
    PodSpecPatch,
    RuntimeSpec,
    TrainingRuntime,
    TrainJob,
)
from moorage.workloads.errors import FieldError, Unplannable
from moorage.workloads.inventory import Inventory, controller_reference
from moorage.workloads.kinds.contract import Fields, Fixed, WorkloadKind
from moorage.workloads.kinds.job_set import JobSetKind, check, is_up
from moorage.workloads.kinds.making import Shortfall, holds

_JOB_SET = JobSetKind()
_STEP, _TRAINER = "trainer.kubeflow.org/trainjob-ancestor-step", "trainer"
_STEPS_WITH_ONE_JOB = (_TRAINER, "dataset-initializer", "model-initializer")
_NODE = "node"
"""The name of the training container, and of the replicated job that holds MPI's workers."""
_OWN_CONTROLLER = "trainer.kubeflow.org/trainjob-controller"
_ENDINGS = ("Complete", "Failed")
_PLAIN_JOB = IndexedJobSpec(PodTemplate(spec=PodSpec((Container(_NODE),))))
_PLAIN_ROLE = ReplicatedJob(_NODE, ReplicatedJobTemplate(ObjectMeta(labels={_STEP: _TRAINER}), _PLAIN_JOB))
_PLAIN_RUNTIME = RuntimeSpec(JobSetTemplate(spec=JobSetSpec((_PLAIN_ROLE,))), MlPolicy())
"""It adds nothing to what the TrainJob says."""


class TrainJobKind(WorkloadKind[TrainJob]):
    model = TrainJob
    count_field = None
    has_scale = False
    pods_path = ("runtimeRef",)
    name_label = jobset.NAME
    runs_once = True
    suspend_field = "suspend"
    is_completed_by_server = True

    def extent(self, workload: TrainJob) -> Sequence[object]:
        trainer = workload.spec.trainer
        return [self.lender(workload)[1], trainer.num_nodes, trainer.resources_per_node]

    def templates(self, workload: TrainJob) -> list[PodTemplate]:
        return []

    def lender(self, workload: TrainJob) -> tuple[type[TrainingRuntime | ClusterTrainingRuntime], str]:
        reference = workload.spec.runtime_ref
        return TrainingRuntime if reference.kind == TrainingRuntime.kind else ClusterTrainingRuntime, reference.name

    def expand(self, workload: TrainJob, inventory: Inventory) -> Sequence[Object]:
        meta, suspend = workload.metadata, workload.spec.suspend
        stored = inventory.find(JobSet, meta.namespace, meta.name)
        if _is_idle(workload) or (stored and (stored.unreadable or not (suspend or stored.spec.suspend))):
            return ()  # Its controller leaves a JobSet alone while that runs.
        if stored and (suspend or self._runtime(workload, inventory) is None):
            made: list[Object] = [replace(stored, spec=replace(stored.spec, suspend=suspend))]
        else:
            made = self._made_from_runtime(workload, inventory)
        job_set, *groups = made
        assert isinstance(job_set, JobSet)
        if stored:
            annotations = stored.metadata.annotations | job_set.metadata.annotations
            job_set = JobSet(replace(stored.metadata, annotations=annotations), job_set.spec, stored.status)
        groups = [each for each in groups if not inventory.find(type(each), meta.namespace, meta.name)]
        return [*groups, job_set, *_JOB_SET.expand(job_set, inventory)]

    def reconcile(self, workload: TrainJob, inventory: Inventory) -> Shortfall:
        """In a plan its JobSet has the pods. Copies of it are counted without one."""
        meta = workload.metadata
        if _is_idle(workload) or inventory.find(JobSet, meta.namespace, meta.name):
            is_elsewhere = workload.is_new and workload.spec.managed_by not in ("", _OWN_CONTROLLER)
            note = f"it is managed by {workload.spec.managed_by}, so its pods are not planned here"
            return Shortfall(warnings=[note] if is_elsewhere else [])
        if self._runtime(workload, inventory):
            job_set, *groups = self._made_from_runtime(workload, inventory)
        else:
            job_set, groups = _job_set(workload, _PLAIN_RUNTIME), []  # A fleet's hub need not have its members'.
        assert isinstance(job_set, JobSet)
        shortfall = _JOB_SET.reconcile(_JOB_SET.endless(job_set), inventory)
        return Shortfall(shortfall.pods, chain(groups, [job_set], shortfall.objects))

    def endless(self, workload: TrainJob) -> TrainJob:
        return TrainJob(super().endless(workload).metadata, replace(workload.spec, managed_by=""))

    def restarted(self, workload: TrainJob) -> TrainJob:
        return TrainJob(workload.metadata, replace(workload.spec, suspend=False))

    def fixed_fields(self, stored: TrainJob, updated: TrainJob) -> Fixed:
        defaults = {
            "runtimeRef": {"apiGroup": "trainer.kubeflow.org", "kind": ClusterTrainingRuntime.kind},
            "spec": {"managedBy": _OWN_CONTROLLER},
        }
        return Fixed(("spec.runtimeRef", "spec.managedBy", "spec.trainer", "spec.initializer"), defaults=defaults)

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(is_up(status.get("jobsStatus") or ()) or holds(status, "Complete"))

    def has_ended(self, status: Fields) -> bool:
        return any(holds(status, ending) for ending in _ENDINGS)

    def _runtime(self, job: TrainJob, inventory: Inventory) -> TrainingRuntime | ClusterTrainingRuntime | None:
        kind, name = self.lender(job)
        found = inventory.find(kind, job.metadata.namespace if kind.namespaced else "", name)
        return found if isinstance(found, TrainingRuntime | ClusterTrainingRuntime) and not found.unreadable else None

    def _made_from_runtime(self, job: TrainJob, inventory: Inventory) -> list[Object]:
        """Its JobSet, and then any PodGroups."""
        kind, name = self.lender(job)
        if not name:
            raise FieldError("spec.runtimeRef.name", "is required")
        if (runtime := self._runtime(job, inventory)) is None:
            raise Unplannable(f"its {kind.kind} {name} is not in the input")
        job_set = _job_set(job, runtime.spec)
        try:
            _check_targets(job, {role.name for role in job_set.spec.replicated_jobs})
            check(job_set.spec, f"{kind.kind} {name}: spec.template.spec")
        except FieldError as error:
            if job.is_new:
                raise
            raise Unplannable(str(error)) from None
        return [job_set, *_pod_groups(job, runtime.spec, job_set)]


def _is_idle(job: TrainJob) -> bool:
    has_ended = any(is_true(job.status.conditions, ending) for ending in _ENDINGS)
    return has_ended or job.spec.managed_by not in ("", _OWN_CONTROLLER)


def _job_set(job: TrainJob, runtime: RuntimeSpec) -> JobSet:
    meta, template, policy = job.metadata, runtime.template, runtime.pod_group_policy
    own = ObjectMeta(labels=job.spec.labels, annotations=job.spec.annotations)
    metadata = _marked(template.metadata, own)
    for patch in job.spec.runtime_patches:
        metadata = _marked(metadata, patch.training_runtime_spec.template.metadata)
    group = ObjectMeta(
        labels={coscheduling.GROUP_LABEL: meta.name} if policy.coscheduling else {},
        annotations={volcano.GROUP_NAME: meta.name} if policy.volcano else {},
    )
    patches = [(name, patch) for _, name, patch in _patches(job)]
    roles = []
    for role in template.spec.replicated_jobs:
        own_patches = [patch for name, patch in patches if name == role.name]
        patched = _patched(role, [*own_patches, JobPatch(spec=JobSpecPatch(PodPatch(group)))])
        roles.append(_sized(patched, job, runtime))
    metadata = replace(metadata, name=meta.name, namespace=meta.namespace, owner_references=controller_reference(job))
    return JobSet(metadata, replace(template.spec, replicated_jobs=tuple(roles), suspend=job.spec.suspend))


def _patches(job: TrainJob) -> Iterator[tuple[str, str, JobPatch]]:
    """The field, the replicated job and the patch, from whichever generation of the API."""
    for old in job.spec.pod_spec_overrides:
        yield from _for_each(old.target_jobs, "podSpecOverrides", PodPatch(spec=old))
    for newer in job.spec.pod_template_overrides:
        yield from _for_each(newer.target_jobs, "podTemplateOverrides", newer)
    for patch in job.spec.runtime_patches:
        for each in patch.training_runtime_spec.template.spec.replicated_jobs:
            yield "runtimePatches", each.name, each.template


def _for_each(targets: Sequence[Named], field: str, patch: PodPatch) -> Iterator[tuple[str, str, JobPatch]]:
    return ((field, each.name, JobPatch(spec=JobSpecPatch(patch))) for each in targets)


def _check_targets(job: TrainJob, names: set[str]) -> None:
    for field, name, _ in _patches(job):
        if name not in names:
            raise FieldError(f"spec.{field}", f"the runtime has no replicated job {name!r}")


def _patched(role: ReplicatedJob, patches: Sequence[JobPatch]) -> ReplicatedJob:
    metadata, pod = role.template.metadata, role.template.spec.template
    for patch in patches:
        metadata, of_pod = _marked(metadata, patch.metadata), patch.spec.template
        pod = PodTemplate(_marked(pod.metadata, of_pod.metadata), _merged(pod.spec, of_pod.spec))
    spec = replace(role.template.spec, template=pod)
    return replace(role, template=replace(role.template, metadata=metadata, spec=spec))


def _marked(meta: ObjectMeta, patch: ObjectMeta) -> ObjectMeta:
    labels: Labels = meta.labels | patch.labels
    return ObjectMeta(labels=labels, annotations=meta.annotations | patch.annotations)


def _merged(spec: PodSpec, patch: PodSpecPatch) -> PodSpec:
    return replace(
        spec,
        node_selector=spec.node_selector | patch.node_selector,
        affinity=_merged_affinity(spec.affinity, patch.affinity) if patch.affinity else spec.affinity,
        tolerations=patch.tolerations or spec.tolerations,
        volumes=tuple({each.name: each for each in spec.volumes + patch.volumes}.values()),
        scheduling_gates=tuple(dict.fromkeys(spec.scheduling_gates + patch.scheduling_gates)),
    )


def _merged_affinity(old: Affinity, new: Affinity) -> Affinity:
    nodes, later = old.node_affinity, new.node_affinity
    near, far = (
        PodAffinity(second.required or first.required, second.preferred or first.preferred)
        for first, second in ((old.pod_affinity, new.pod_affinity), (old.pod_anti_affinity, new.pod_anti_affinity))
    )
    return Affinity(NodeAffinity(later.required or nodes.required, later.preferred or nodes.preferred), near, far)


def _sized(role: ReplicatedJob, job: TrainJob, runtime: RuntimeSpec) -> ReplicatedJob:
    """With the TrainJob's number of nodes, and their resources and image."""
    policy, trainer, spec = runtime.ml_policy, job.spec.trainer, role.template.spec
    step, mpi = role.template.metadata.labels.get(_STEP), policy.mpi if policy else None
    is_trainer, is_beside_launcher = step == _TRAINER, bool(mpi and mpi.run_launcher_as_node and role.name == _NODE)
    count = policy.num_nodes if policy and is_trainer else spec.parallelism
    if trainer.num_nodes is not None and (role.name == _NODE if mpi else is_trainer):
        count = max(1, trainer.num_nodes - 1) if is_beside_launcher else trainer.num_nodes

    def for_training(container: Container) -> Container:
        if (given := trainer.resources_per_node) and ((policy and is_trainer) or is_beside_launcher):
            # The versions that have the older overrides do not merge.
            own = Resources() if job.spec.pod_spec_overrides or job.spec.pod_template_overrides else container.resources
            merged = Resources(ResourceList(own.requests | given.requests), ResourceList(own.limits | given.limits))
            container = replace(container, resources=merged)
        return replace(container, image=trainer.image) if is_trainer and trainer.image else container

    pod = spec.template
    containers = tuple(for_training(each) if each.name == _NODE else each for each in pod.spec.containers)
    pod = replace(pod, spec=replace(pod.spec, containers=containers))
    template = replace(role.template, spec=replace(spec, template=pod, parallelism=count, completions=count))
    return replace(role, template=template, replicas=1 if step in _STEPS_WITH_ONE_JOB else role.replicas)


def _pod_groups(job: TrainJob, runtime: RuntimeSpec, job_set: JobSet) -> Iterator[Object]:
    """Its controller counts one Job of each replicated job."""
    policy, members = runtime.pod_group_policy, sum(role.size for role in job_set.spec.replicated_jobs)
    metadata = ObjectMeta(
        job.metadata.name, namespace=job.metadata.namespace, owner_references=controller_reference(job)
    )
    if policy.coscheduling:
        yield coscheduling.CoschedulingGroup(metadata, coscheduling.CoschedulingSpec(members))
    if policy.volcano:
        queue = job_set.metadata.annotations.get(volcano.QUEUE_NAME, "")
        spec = volcano.PodGroupSpec(members, network_topology=policy.volcano.network_topology, queue=queue)
        yield volcano.PodGroup(metadata, spec)
