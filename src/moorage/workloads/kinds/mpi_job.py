"""MPIJobs: workers and a launcher. The MPI operator runs the launcher as a Job, and the training operator as a pod."""

from msgspec.structs import replace

from moorage.api.controllers import Job
from moorage.api.gangs import kubeflow
from moorage.api.gangs.kubeflow import LAUNCHER, MASTER, WORKER, MPIJob, role_of
from moorage.api.meta import Labels, Object, is_true
from moorage.api.pod import Container, Pod, PodSpec, Resources
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.job import JobKind
from moorage.workloads.kinds.training_job import (
    CONTAINERS,
    TrainingJobKind,
    TrainingReconciler,
    amounts,
    unless_exit_code,
)

_DELIVERY = amounts({"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"})
_KUBECTL_DELIVERY = Container(
    "kubectl-delivery", "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest", Resources(_DELIVERY, _DELIVERY)
)
_DEFAULT_BACKOFF_LIMIT = 6
_WAITS = "its MPIJob makes the launcher only when every worker is ready"


class _Reconciler(TrainingReconciler[MPIJob]):
    _lost_launchers = 0
    _ready_workers = 0
    """So many of the first were ready when it last looked."""

    def lose(self, pod: Pod) -> str | None:
        harm = super().lose(pod)
        self._lost_launchers += role_of(pod) == LAUNCHER
        self._ready_workers = 0
        return harm

    def sync(self) -> str | None:
        job = self.workload
        if not job.late_role or self._has_ended:
            return None
        workers = job.counts[WORKER]
        while self._ready_workers < workers:
            if not self.pods.is_ready(key := f"{job.key}-{WORKER}-{self._ready_workers}"):
                return key
            self._ready_workers += 1
        for wanted in filter(None, [self.pods.deferred(each.key) for each in self.pods.of(job)]):
            self.pods.add(wanted)
        return None

    def _cause_of_failure(self, pod: Pod) -> str:
        job = self.workload
        if job.is_v1:
            return "its launcher is not made again" if role_of(pod) == LAUNCHER else unless_exit_code(job, WORKER)
        if role_of(pod) != LAUNCHER:
            return ""
        launcher, limit = _launcher_job(job, self.inventory), job.spec.run_policy.backoff_limit
        limit = _DEFAULT_BACKOFF_LIMIT if limit is None else limit
        failures = (launcher.status.failed if launcher else 0) + self._lost_launchers + 1
        return f"its backoffLimit of {limit} is exceeded" if failures > limit else ""


class MPIJobKind(TrainingJobKind[MPIJob]):
    model = MPIJob
    role_names = ("Launcher", "Worker")
    reconciler = _Reconciler
    pods_path = ("mpiReplicaSpecs", "Launcher", *CONTAINERS)

    def manages(self, other: Object, inventory: Inventory) -> bool:
        return type(other) is Job and type(inventory.owner_of(other)) is MPIJob

    def has_stopped(self, job: MPIJob, inventory: Inventory) -> bool:
        launcher = _launcher_job(job, inventory)
        is_over = launcher is not None and any(
            is_true(launcher.status.conditions, end) for end in ("Complete", "Failed")
        )
        return is_over or super().has_stopped(job, inventory)

    def is_cleaned_up(self, job: MPIJob, pod: Pod) -> bool:
        policy = job.spec.run_policy.clean_pod_policy or job.spec.clean_pod_policy
        return policy in ("All", "Running") and (job.is_v1 or role_of(pod) == WORKER)

    def why_late(self, job: MPIJob, inventory: Inventory) -> str:
        return "" if _launcher_job(job, inventory) else _WAITS

    def _check(self, job: MPIJob) -> None:
        super()._check(job)
        if LAUNCHER not in job.roles:
            raise FieldError(f"spec.{self.pods_path[0]}.Launcher", "is required")

    def _pod_name(self, job: MPIJob, role: str, index: int, inventory: Inventory) -> str:
        if role != LAUNCHER:
            return super()._pod_name(job, role, index, inventory)
        name = f"{job.metadata.name}-{LAUNCHER}"
        return name if job.is_v1 else next(inventory.pod_names(job.metadata.namespace, name))

    def _labels(self, job: MPIJob, role: str, index: int) -> Labels:
        if job.is_v1:
            own = {kubeflow.JOB_ROLE: MASTER} if role == LAUNCHER else {kubeflow.REPLICA_INDEX: str(index)}
            return {kubeflow.OPERATOR: kubeflow.controller_name(MPIJob), kubeflow.REPLICA_TYPE: role} | own
        labels = {kubeflow.OPERATOR: kubeflow.MPI_OPERATOR, kubeflow.JOB_ROLE: role}
        if role == WORKER:
            return labels | {kubeflow.REPLICA_INDEX: str(index + job.spec.run_launcher_as_worker)}
        labels |= JobKind().added_labels(f"{job.metadata.name}-{LAUNCHER}")[0]
        return labels | {kubeflow.REPLICA_INDEX: "0"} if job.spec.run_launcher_as_worker else labels

    def _pod_spec(self, job: MPIJob, role: str) -> PodSpec:
        spec = job.roles[role].template.spec
        delivers = job.is_v1 and role == LAUNCHER
        return replace(spec, init_containers=(*spec.init_containers, _KUBECTL_DELIVERY)) if delivers else spec


def _launcher_job(job: MPIJob, inventory: Inventory) -> Job | None:
    found = inventory.find(Job, job.metadata.namespace, f"{job.metadata.name}-{LAUNCHER}")
    return found if found and inventory.owner_of(found) is job else None
