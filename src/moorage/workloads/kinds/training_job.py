"""Kubeflow's PyTorchJob and its siblings: a pod for each replica of each role, under a name that never changes."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from reprlib import repr as shown
from typing import Any, ClassVar, TypeVar

from msgspec.structs import replace

from moorage.api.gangs import coscheduling, kubeflow, volcano
from moorage.api.gangs.kubeflow import (
    MASTER,
    WORKER,
    JAXJob,
    PaddleJob,
    PyTorchJob,
    TFJob,
    TrainingJob,
    TrainingStatus,
    XGBoostJob,
    index_of,
    role_of,
)
from moorage.api.meta import Labels, Object
from moorage.api.pod import Container, ContainerPort, Pod, PodSpec, PodTemplate, Resources
from moorage.api.quantity import ResourceList, parse_quantity
from moorage.workloads.changes import Wanted, WorkloadEdit
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields, WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, holds, is_active
from moorage.workloads.kinds.reconciler import Reconciler

J = TypeVar("J", bound=TrainingJob)
CONTAINERS = ("template", "spec", "containers")


def amounts(written: dict[str, str]) -> ResourceList:
    return ResourceList({name: parse_quantity(each) for name, each in written.items()})


_WAIT_FOR_MASTER = Container(
    "init-pytorch",
    "alpine:3.10",
    Resources(amounts({"cpu": "50m", "memory": "10Mi"}), amounts({"cpu": "100m", "memory": "20Mi"})),
)


class TrainingReconciler(Reconciler[J]):
    """A running pod that is taken from it counts as failed, which many jobs do not outlive."""

    _has_ended = False

    @cached_property
    def kind(self) -> "TrainingJobKind[J]":
        kinds: list[TrainingJobKind[Any]] = [each() for each in TrainingJobKind.__subclasses__()]
        return next(each for each in kinds if each.model is type(self.workload))

    def lose(self, pod: Pod) -> str | None:
        job = self.workload
        if self._has_ended or pod.key in self.pods or (wanted := self.successor(pod)) is None:
            return None
        if cause := self._cause_of_failure(pod):
            self._has_ended = True
            self.pods.delete([each.key for each in self.pods.of(job) if self.kind.is_cleaned_up(job, each)])
            return f"fails {job.kind} {job.key}: {cause}"
        self.pods.add(wanted)
        return None

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        return not any(self.successor(pod) and self._cause_of_failure(pod) for pod in pods)

    def successor(self, pod: Pod) -> Wanted | None:
        job, role, index = self.workload, role_of(pod), index_of(pod)
        if self.kind.has_stopped(job, self.inventory) or index >= job.counts.get(role, 0):
            return None
        return self.remade(pod, next(self.kind.pods(job, role, [index], self.inventory, pod)))

    def _cause_of_failure(self, pod: Pod) -> str:
        return self.kind.why_loss_fails(self.workload, role_of(pod))


class TrainingJobKind(WorkloadKind[J]):
    reconciler: ClassVar[type[Reconciler[Any]]] = TrainingReconciler
    count_field = None
    has_scale = False
    name_label = kubeflow.JOB_NAME
    runs_once = True
    suspend_field = "suspend"

    role_names: ClassVar[tuple[str, ...]] = ("Master", "Worker")
    """Empty if the operator takes any."""
    main_container: ClassVar[str]
    default_port: ClassVar[ContainerPort]
    """The operator gives it to the main container. On the host's network, that leaves room for one pod on a node."""

    def extent(self, workload: J) -> Sequence[object]:
        return sorted(workload.counts.items())

    def templates(self, workload: J) -> list[PodTemplate]:
        return [each.template for each in workload.roles.values()]

    def owns(self, workload: J, pod: Pod, inventory: Inventory) -> bool:
        """Jobs of different kinds may share a name, and with it the label."""
        return kubeflow.kind_behind(pod) in (self.model, None)

    def queue(self, workload: J) -> str:
        return workload.spec.run_policy.scheduling_policy.queue

    def reconcile(self, workload: J, inventory: Inventory) -> Shortfall:
        self._check(workload)
        meta, counts = workload.metadata, workload.counts
        labelled = inventory.labelled(meta.namespace, self.name_label, meta.name)
        present = [pod for pod in labelled if self.owns(workload, pod, inventory)]
        active = [pod for pod in present if is_active(pod)]
        if self.has_stopped(workload, inventory):
            is_suspended = workload.spec.suspend
            going = [pod for pod in active if is_suspended or self.is_cleaned_up(workload, pod)]
            return Shortfall(change=WorkloadEdit(workload, active, going) if going else None)
        if (manager := workload.spec.run_policy.managed_by) and not manager.startswith("kubeflow.org/"):
            return Shortfall(warnings=[f"it has no pods here, because it is managed by {manager}"])

        taken: dict[str, set[int]] = {role: set() for role in counts}
        surplus = []
        for pod in present:
            if (role := role_of(pod)) in counts and index_of(pod) >= counts[role]:
                surplus += [pod] if is_active(pod) else []
            elif role in counts and _keeps_its_place(workload, pod):
                taken[role].add(index_of(pod))
        sibling = next(iter(active), None)
        revised = list(_resized_groups(workload, sibling, inventory))
        shortfall = Shortfall(sum(counts.values()) - sum(map(len, taken.values())))

        def objects() -> Iterator[Pod]:
            for role in sorted(counts, key=lambda each: each == workload.late_role):
                lacking = (index for index in range(counts[role]) if index not in taken[role])
                for pod in self.pods(workload, role, lacking, inventory, sibling):
                    if role == workload.late_role and (why := self.why_late(workload, inventory)):
                        shortfall.deferred[pod.key] = why
                    yield pod

        shortfall.objects = objects()
        shortfall.change = WorkloadEdit(workload, active, surplus, revised=revised) if surplus or revised else None
        return shortfall

    def pods(self, job: J, role: str, indexes: Iterable[int], inventory: Inventory, like: Pod | None) -> Iterator[Pod]:
        """They join the PodGroup of `like`, since only the operator's flags say whether there is one."""
        template = replace(job.roles[role].template, spec=self._pod_spec(job, role))
        maker = PodMaker(job, _in_group_of(like, template) if like else template, {self.name_label: job.metadata.name})
        for index in indexes:
            yield maker.make(self._pod_name(job, role, index, inventory), own_labels=self._labels(job, role, index))

    def has_stopped(self, job: J, inventory: Inventory) -> bool:
        return job.spec.suspend or job.has_ended

    def is_cleaned_up(self, job: J, pod: Pod) -> bool:
        """Whether the end of the job deletes this pod, which still runs."""
        return job.spec.run_policy.clean_pod_policy in ("All", "Running")

    def why_loss_fails(self, job: J, role: str) -> str:
        """Empty if the job outlives the loss of a running pod."""
        return f"the restartPolicy of its {role} is Never" if job.restart_policy(role) == "Never" else ""

    def why_late(self, job: J, inventory: Inventory) -> str:
        """Why the pod of its `late_role` is not made at once."""
        return ""

    def resumed(self, workload: J) -> J:
        spec = replace(workload.spec, run_policy=replace(workload.spec.run_policy, suspend=False))
        return replace(workload, spec=spec)

    def restarted(self, workload: J) -> J:
        return replace(self.resumed(workload), status=TrainingStatus())

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(holds(status, "Running") or holds(status, "Succeeded"))

    def has_ended(self, status: Fields) -> bool:
        return holds(status, "Succeeded") or holds(status, "Failed")

    def _check(self, job: J) -> None:
        field, given = f"spec.{self.pods_path[0]}", job.spec.replica_specs
        if not given or len(job.roles) < len(given):
            raise FieldError(field, "needs at least one replica type, and each only once")
        for name, each in given.items():
            if self.role_names and name.capitalize() not in self.role_names:
                raise FieldError(field, f"expected {' or '.join(self.role_names)}, got {shown(name)}")
            if not each.template.spec.containers:
                raise FieldError(f"{field}.{name}.template.spec.containers", "at least one container is required")
            if name.lower() in job.leaders and (each.replicas or 0) > 1:
                raise FieldError(f"{field}.{name}.replicas", "there can be only one")

    def _pod_name(self, job: J, role: str, index: int, inventory: Inventory) -> str:
        return f"{job.metadata.name}-{role}-{index}"

    def _labels(self, job: J, role: str, index: int) -> Labels:
        labels = {
            kubeflow.OPERATOR: kubeflow.controller_name(self.model),
            kubeflow.REPLICA_TYPE: role,
            kubeflow.REPLICA_INDEX: str(index),
        }
        return labels | {kubeflow.JOB_ROLE: MASTER} if self._is_master(job, role, index) else labels

    def _is_master(self, job: J, role: str, index: int) -> bool:
        if any(name.lower() in job.leaders for name in job.spec.replica_specs):
            return role in job.leaders
        return (role, index) == (WORKER, 0)

    def _pod_spec(self, job: J, role: str) -> PodSpec:
        spec = job.roles[role].template.spec
        main = next((each for each in spec.containers if each.name == self.main_container), spec.containers[0])
        if not spec.host_network or any(port.name == self.default_port.name for port in main.ports):
            return spec
        opened = replace(main, ports=(*main.ports, self.default_port))
        return replace(spec, containers=tuple(opened if each is main else each for each in spec.containers))


class PyTorchJobKind(TrainingJobKind[PyTorchJob]):
    model = PyTorchJob
    pods_path = ("pytorchReplicaSpecs", "Worker", *CONTAINERS)
    main_container, default_port = "pytorch", ContainerPort(23456, name="pytorchjob-port")

    def expand(self, workload: PyTorchJob, inventory: Inventory) -> Sequence[Object]:
        """With metrics, the operator makes an autoscaler, which keeps the workers within the policy's limits."""
        policy, count = workload.spec.elastic_policy, workload.counts.get(WORKER)
        if not (policy and policy.metrics and count and policy.fewest and policy.most):
            return ()
        if (allowed := max(policy.fewest, min(policy.most, count))) == count:
            return ()
        specs = {
            name: replace(each, replicas=allowed) if name.lower() == WORKER else each
            for name, each in workload.spec.replica_specs.items()
        }
        return [replace(workload, spec=replace(workload.spec, replica_specs=specs))]

    def _pod_spec(self, job: PyTorchJob, role: str) -> PodSpec:
        spec = super()._pod_spec(job, role)
        waits = role == WORKER and MASTER in job.roles
        return replace(spec, init_containers=(*spec.init_containers, _WAIT_FOR_MASTER)) if waits else spec


class TFJobKind(TrainingJobKind[TFJob]):
    model = TFJob
    pods_path = ("tfReplicaSpecs", "Worker", *CONTAINERS)
    role_names = ()
    main_container, default_port = "tensorflow", ContainerPort(2222, name="tfjob-port")

    def why_loss_fails(self, job: TFJob, role: str) -> str:
        is_spared = role == WORKER and job.spec.enable_dynamic_worker
        return "" if is_spared else "it outlives only the loss of a worker, and only with enableDynamicWorker"


class XGBoostJobKind(TrainingJobKind[XGBoostJob]):
    model = XGBoostJob
    pods_path = ("xgbReplicaSpecs", "Worker", *CONTAINERS)
    main_container, default_port = "xgboost", ContainerPort(9999, name="xgboostjob-port")

    def why_loss_fails(self, job: XGBoostJob, role: str) -> str:
        return unless_exit_code(job, role)


class JAXJobKind(TrainingJobKind[JAXJob]):
    model = JAXJob
    pods_path = ("jaxReplicaSpecs", "Worker", *CONTAINERS)
    role_names = ("Worker",)
    main_container, default_port = "jax", ContainerPort(6666, name="jaxjob-port")


class PaddleJobKind(TrainingJobKind[PaddleJob]):
    model = PaddleJob
    pods_path = ("paddleReplicaSpecs", "Worker", *CONTAINERS)
    main_container, default_port = "paddle", ContainerPort(36543, name="master")

    def _is_master(self, job: PaddleJob, role: str, index: int) -> bool:
        return role == MASTER


def unless_exit_code(job: TrainingJob, role: str) -> str:
    return "" if job.restart_policy(role) == "ExitCode" else f"the restartPolicy of its {role} is not ExitCode"


def _keeps_its_place(job: TrainingJob, pod: Pod) -> bool:
    if pod.metadata.deletion_timestamp:
        return False
    return pod.status.phase != "Failed" or not job.replaces_failed(role_of(pod))


def _in_group_of(sibling: Pod, template: PodTemplate) -> PodTemplate:
    meta, own = sibling.metadata, template.metadata
    labels = {key: meta.labels[key] for key in meta.labels.keys() & {coscheduling.GROUP_LABEL}}
    notes = {key: meta.annotations[key] for key in meta.annotations.keys() & {volcano.GROUP_NAME}}
    if not (labels or notes):
        return template
    return PodTemplate(
        replace(own, labels=labels | own.labels, annotations=notes | own.annotations),
        replace(template.spec, scheduler_name=sibling.spec.scheduler_name),
    )


def _resized_groups(job: TrainingJob, sibling: Pod | None, inventory: Inventory) -> Iterator[Object]:
    """The PodGroup that the operator keeps for it, if an edit changes its minimum."""
    member = sibling and (volcano.member_of(sibling) or coscheduling.member_of(sibling))
    group: Any = inventory.find(member.gang.kind, member.gang.namespace, member.gang.name) if member else None
    asked = job.spec.run_policy.scheduling_policy.min_available
    minimum = sum(job.counts.values()) if asked is None else asked
    if group and inventory.owner_of(group) is job and group.spec.min_member != minimum:
        yield replace(group, spec=replace(group.spec, min_member=minimum))
