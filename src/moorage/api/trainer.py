"""Kubeflow Trainer's TrainJob, and the runtimes from which it makes a JobSet."""

from typing import Literal

from moorage.api.gangs.jobset import JobSetSpec
from moorage.api.gangs.model import NetworkTopology
from moorage.api.meta import Condition, Count, Labels, Model, Object, ObjectMeta
from moorage.api.node import Toleration
from moorage.api.pod import Affinity, Named, Resources
from moorage.api.storage import Volume

_VERSION = "trainer.kubeflow.org/v1alpha1"


class MpiPolicy(Model, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Model, frozen=True):
    num_nodes: Count = 1
    mpi: MpiPolicy | None = None


class CoschedulingPolicy(Model, frozen=True):
    pass


class VolcanoPolicy(Model, frozen=True):
    network_topology: NetworkTopology | None = None


class PodGroupPolicy(Model, frozen=True):
    coscheduling: CoschedulingPolicy | None = None
    volcano: VolcanoPolicy | None = None


class JobSetTemplate(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSetSpec = JobSetSpec()


class RuntimeSpec(Model, frozen=True):
    template: JobSetTemplate = JobSetTemplate()
    ml_policy: MlPolicy | None = None
    pod_group_policy: PodGroupPolicy = PodGroupPolicy()


class TrainingRuntime(Object, frozen=True):
    api_version, kind, plural = _VERSION, "TrainingRuntime", "trainingruntimes"

    spec: RuntimeSpec = RuntimeSpec()


class ClusterTrainingRuntime(Object, frozen=True):
    api_version, kind, plural, namespaced = _VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes", False

    spec: RuntimeSpec = RuntimeSpec()


class PodSpecPatch(Model, frozen=True):
    """Maps and named items are merged. Other lists replace the runtime's."""

    node_selector: Labels = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()


class PodPatch(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpecPatch = PodSpecPatch()


class PodSpecOverride(PodSpecPatch, frozen=True):
    """Trainer 2.0's."""

    target_jobs: tuple[Named, ...] = ()


class PodTemplateOverride(PodPatch, frozen=True):
    """Trainer 2.1's."""

    target_jobs: tuple[Named, ...] = ()


class JobSpecPatch(Model, frozen=True):
    template: PodPatch = PodPatch()


class JobPatch(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSpecPatch = JobSpecPatch()


class ReplicatedJobPatch(Model, frozen=True):
    name: str
    template: JobPatch = JobPatch()


class JobSetSpecPatch(Model, frozen=True):
    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(Model, frozen=True):
    template: JobSetPatch = JobSetPatch()


class RuntimePatch(Model, frozen=True):
    manager: str = ""
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class RuntimeReference(Model, frozen=True):
    name: str = ""
    kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] = "ClusterTrainingRuntime"


class Trainer(Model, frozen=True):
    image: str = ""
    num_nodes: Count | None = None
    resources_per_node: Resources | None = None


class TrainJobSpec(Model, frozen=True):
    runtime_ref: RuntimeReference = RuntimeReference()
    trainer: Trainer = Trainer()
    suspend: bool = False
    managed_by: str = ""
    runtime_patches: tuple[RuntimePatch, ...] = ()
    # Earlier versions have these instead. The labels and annotations are for the JobSet.
    pod_template_overrides: tuple[PodTemplateOverride, ...] = ()
    pod_spec_overrides: tuple[PodSpecOverride, ...] = ()
    labels: Labels = {}
    annotations: dict[str, str] = {}


class TrainJobStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class TrainJob(Object, frozen=True):
    api_version, kind, plural = _VERSION, "TrainJob", "trainjobs"

    spec: TrainJobSpec = TrainJobSpec()
    status: TrainJobStatus = TrainJobStatus()


RUNTIMES: tuple[type[Object], ...] = (ClusterTrainingRuntime, TrainingRuntime)
