"""Kubeflow's PyTorchJob and its siblings, and MPIJob: each job is a gang, and each replica type is a role in it."""

import zlib
from typing import ClassVar, Literal

import msgspec

from moorage.api.gangs.model import GangKey, GangSpec, Membership, rank_of
from moorage.api.gangs.translator import Translator
from moorage.api.meta import Condition, Count, Model, Object, is_true
from moorage.api.pod import Pod, PodTemplate

_PREFIX = "training.kubeflow.org/"
JOB_NAME, OPERATOR, JOB_ROLE = f"{_PREFIX}job-name", f"{_PREFIX}operator-name", f"{_PREFIX}job-role"
REPLICA_TYPE, REPLICA_INDEX = f"{_PREFIX}replica-type", f"{_PREFIX}replica-index"
MASTER, LAUNCHER, WORKER = "master", "launcher", "worker"
MPI_OPERATOR = "mpi-operator"
_V1 = "kubeflow.org/v1"
_RANKS_OF_A_ROLE = 1 << 20
"""A pod does not say how large the other roles are, so each has more ranks than it could use."""


class ReplicaSpec(Model, frozen=True):
    replicas: Count | None = None
    template: PodTemplate = PodTemplate()
    restart_policy: str = ""


class SchedulingPolicy(Model, frozen=True):
    min_available: Count | None = None
    queue: str = ""


class RunPolicy(Model, frozen=True):
    suspend: bool = False
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    clean_pod_policy: str = ""
    backoff_limit: Count | None = None
    managed_by: str = ""


class Metric(Model, frozen=True):
    type: str = ""


class ElasticPolicy(Model, frozen=True):
    min_replicas: Count | None = None
    max_replicas: Count | None = None
    metrics: tuple[Metric, ...] = ()

    @property
    def fewest(self) -> int | None:
        return self.max_replicas if self.min_replicas is None else self.min_replicas

    @property
    def most(self) -> int | None:
        return self.min_replicas if self.max_replicas is None else self.max_replicas


class TrainingSpec(Model, frozen=True):
    """Each kind has its own name for `replica_specs`."""

    replica_specs: dict[str, ReplicaSpec] = {}
    run_policy: RunPolicy = RunPolicy()

    @property
    def suspend(self) -> bool:
        return self.run_policy.suspend


class ElasticSpec(TrainingSpec, frozen=True):
    elastic_policy: ElasticPolicy | None = None


class PyTorchJobSpec(ElasticSpec, frozen=True):
    replica_specs: dict[str, ReplicaSpec] = msgspec.field(default={}, name="pytorchReplicaSpecs")


class PaddleJobSpec(ElasticSpec, frozen=True):
    replica_specs: dict[str, ReplicaSpec] = msgspec.field(default={}, name="paddleReplicaSpecs")


class TFJobSpec(TrainingSpec, frozen=True):
    replica_specs: dict[str, ReplicaSpec] = msgspec.field(default={}, name="tfReplicaSpecs")
    enable_dynamic_worker: bool = False


class XGBoostJobSpec(TrainingSpec, frozen=True):
    replica_specs: dict[str, ReplicaSpec] = msgspec.field(default={}, name="xgbReplicaSpecs")


class JAXJobSpec(TrainingSpec, frozen=True):
    replica_specs: dict[str, ReplicaSpec] = msgspec.field(default={}, name="jaxReplicaSpecs")


class MPIJobSpec(TrainingSpec, frozen=True):
    replica_specs: dict[str, ReplicaSpec] = msgspec.field(default={}, name="mpiReplicaSpecs")
    launcher_creation_policy: Literal["", "AtStartup", "WaitForWorkersReady"] = ""
    run_launcher_as_worker: bool = False
    clean_pod_policy: str = ""
    """Where the older version also takes it."""


class ReplicaStatus(Model, frozen=True):
    failed: Count = 0


class TrainingStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()
    replica_statuses: dict[str, ReplicaStatus] = {}


class TrainingJob(Object, frozen=True):
    api_version = _V1
    leaders: ClassVar[tuple[str, ...]] = (MASTER,)
    """The roles of the one pod that the others gather round."""
    default_restart_policy: ClassVar[str] = "Never"

    spec: TrainingSpec = TrainingSpec()
    status: TrainingStatus = TrainingStatus()

    @property
    def roles(self) -> dict[str, ReplicaSpec]:
        """By the names that their pods give, in the order of their ranks."""
        named = ((name.lower(), each) for name, each in self.spec.replica_specs.items())
        return dict(sorted(named, key=lambda pair: _first_rank(type(self), pair[0])))

    @property
    def counts(self) -> dict[str, int]:
        return {role: 1 if each.replicas is None else each.replicas for role, each in self.roles.items()}

    @property
    def late_role(self) -> str:
        """The one whose pod is made only when the others are ready."""
        return ""

    @property
    def has_ended(self) -> bool:
        return is_true(self.status.conditions, "Succeeded") or is_true(self.status.conditions, "Failed")

    def restart_policy(self, role: str) -> str:
        return self.roles[role].restart_policy or self.default_restart_policy

    def replaces_failed(self, role: str) -> bool:
        return self.restart_policy(role) != "Never"


class PyTorchJob(TrainingJob, frozen=True):
    kind, plural, default_restart_policy = "PyTorchJob", "pytorchjobs", "OnFailure"

    spec: PyTorchJobSpec = PyTorchJobSpec()


class PaddleJob(TrainingJob, frozen=True):
    # Its masters are parameter servers, of which there may be many.
    kind, plural, default_restart_policy, leaders = "PaddleJob", "paddlejobs", "OnFailure", ()

    spec: PaddleJobSpec = PaddleJobSpec()


class TFJob(TrainingJob, frozen=True):
    kind, plural, leaders = "TFJob", "tfjobs", ("chief", MASTER)

    spec: TFJobSpec = TFJobSpec()


class XGBoostJob(TrainingJob, frozen=True):
    kind, plural = "XGBoostJob", "xgboostjobs"

    spec: XGBoostJobSpec = XGBoostJobSpec()


class JAXJob(TrainingJob, frozen=True):
    kind, plural = "JAXJob", "jaxjobs"

    spec: JAXJobSpec = JAXJobSpec()


class MPIJob(TrainingJob, frozen=True):
    """Two operators define it, each in a version of its own and with slightly different pods. A cluster has one."""

    api_version, kind, plural, also_served = "kubeflow.org/v2beta1", "MPIJob", "mpijobs", (_V1,)
    leaders = (LAUNCHER,)

    spec: MPIJobSpec = MPIJobSpec()
    version: str = msgspec.field(default="", name="apiVersion")

    @property
    def is_v1(self) -> bool:
        return self.version == _V1

    @property
    def counts(self) -> dict[str, int]:
        return {role: 1 if role == LAUNCHER else each.replicas or 0 for role, each in self.roles.items()}

    @property
    def late_role(self) -> str:
        waits = self.spec.launcher_creation_policy == "WaitForWorkersReady" and not self.is_v1
        return LAUNCHER if waits and self.counts.get(WORKER) else ""

    def replaces_failed(self, role: str) -> bool:
        return role == LAUNCHER and not self.is_v1  # Its Job does that.


_OWNERS = (PyTorchJob, TFJob, XGBoostJob, JAXJob, PaddleJob, MPIJob)


def controller_name(kind: type[TrainingJob]) -> str:
    """As the training operator labels its pods."""
    return f"{kind.kind.lower()}-controller"


_BY_NAME = {kind.kind: kind for kind in _OWNERS}
_BY_OPERATOR = {controller_name(kind): kind for kind in _OWNERS} | {MPI_OPERATOR: MPIJob}


def kind_behind(pod: Pod) -> type[TrainingJob] | None:
    """A launcher's owner is a Job, so there only its labels tell."""
    owner = pod.metadata.controller
    named = _BY_NAME.get(owner.kind) if owner and owner.api_version.startswith("kubeflow.org/") else None
    return named or _BY_OPERATOR.get(pod.metadata.labels.get(OPERATOR, ""))


def role_of(pod: Pod) -> str:
    labels = pod.metadata.labels
    return (labels.get(REPLICA_TYPE) or labels.get(JOB_ROLE, "")).lower()


def index_of(pod: Pod) -> int:
    """Within its role. A worker's label is one higher than its name where the launcher counts as a worker."""
    if role_of(pod) == LAUNCHER:
        return 0
    return rank_of(pod) if pod.metadata.labels.get(OPERATOR) == MPI_OPERATOR else rank_of(pod, REPLICA_INDEX)


def _first_rank(kind: type[TrainingJob], role: str) -> int:
    if role in kind.leaders:
        return 0
    return 1 if role == WORKER else _RANKS_OF_A_ROLE * (1 + zlib.crc32(role.encode()))


def member_of(pod: Pod) -> Membership | None:
    name, kind, role = pod.metadata.labels[JOB_NAME], kind_behind(pod), role_of(pod)
    if not (name and kind and role):
        return None
    return Membership(GangKey(kind, pod.metadata.namespace, name, name), _first_rank(kind, role) + index_of(pod), role)


def describe(job: TrainingJob) -> GangSpec:
    spec, late = _minimums(job), job.roles.get(job.late_role) if job.late_role and not job.has_ended else None
    return msgspec.structs.replace(spec, latecomer=(job.late_role, late.template.spec)) if late else spec


def _minimums(job: TrainingJob) -> GangSpec:
    if job.has_ended:
        return GangSpec(1)
    failed = {name.lower(): each.failed for name, each in job.status.replica_statuses.items()}
    needed = {
        role: max(0, count - (0 if job.replaces_failed(role) else failed.get(role, 0)))
        for role, count in job.counts.items()
        if role != job.late_role
    }
    if (asked := job.spec.run_policy.scheduling_policy.min_available) is not None and asked < sum(needed.values()):
        # However few are enough, they can do nothing without their leader.
        return GangSpec(max(1, asked), {role: 1 for role in job.leaders if needed.get(role)})
    elastic = job.spec.elastic_policy if isinstance(job.spec, ElasticSpec) and asked is None else None
    if elastic and elastic.fewest is not None and WORKER in needed:
        needed[WORKER] = min(needed[WORKER], elastic.fewest)
    return GangSpec(max(1, sum(needed.values())), {role: count for role, count in needed.items() if count})


TRANSLATOR = Translator(JOB_NAME, _OWNERS, member_of, describe)
