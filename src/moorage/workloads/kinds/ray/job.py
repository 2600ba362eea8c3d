"""RayJobs: a cluster, and once that is ready, a pod that submits the work. RayCronJobs start them."""

from collections.abc import Iterator, Sequence
from itertools import count

from msgspec.structs import replace

from moorage.api import ray
from moorage.api.controllers import Job
from moorage.api.meta import Object, ObjectMeta
from moorage.api.pod import Container, Pod, PodSpec, PodTemplate, Resources
from moorage.api.ray import RayCluster, RayClusterSpec, RayCronJob, RayJob, RayJobSpec
from moorage.api.selectors import Requirement, Selector
from moorage.workloads.changes import Wanted, WorkloadEdit, is_edited
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory, controller_reference
from moorage.workloads.kinds.contract import Fields, Podless
from moorage.workloads.kinds.making import PodMaker, Shortfall, is_active
from moorage.workloads.kinds.ray import pods as ray_pods
from moorage.workloads.kinds.ray.cluster import (
    SERVER_DEFAULTS,
    ClusterReconciler,
    WrapperKind,
    cluster_for,
    cluster_names,
    has_ended,
    run_elsewhere,
    unused_name,
)
from moorage.workloads.kinds.ray.pods import ORIGIN_KIND, ORIGIN_NAME, gap, groups_of, pods_of, sized, template_of
from moorage.workloads.kinds.runs import is_due

_JOB_NAME = "job-name"


class _Reconciler(ClusterReconciler[RayJob]):
    def cluster(self, name: str) -> RayCluster | None:
        return _cluster(self.workload, name, self.inventory)

    def successor(self, pod: Pod) -> Wanted | None:
        if ray.CLUSTER in pod.metadata.labels:
            return super().successor(pod)
        return self.remade(pod, PodMaker(self.workload, _submitter(self.workload)).make(""))

    def sync(self) -> str | None:
        own = self.pods.of(self.workload)
        if not (waiting := next(filter(None, (self.pods.deferred(pod.key) for pod in own)), None)):
            return None
        namespace, name = self.workload.metadata.namespace, self._awaited_cluster(own)
        stored = self.inventory.find(RayCluster, namespace, name)
        members = [*pods_of(namespace, name, self.inventory), *own, *(self.pods.of(stored) if stored else ())]
        keys = [pod.key for pod in members if pod.key in self.pods and ray.CLUSTER in pod.metadata.labels]
        if unready := next((key for key in keys if not self.pods.is_ready(key)), None):
            return unready
        if keys:
            self.pods.add(waiting)
        return None

    def _awaited_cluster(self, own: list[Pod]) -> str:
        job = self.workload
        names = (job.spec.cluster_selector.get(ray.CLUSTER), *(pod.metadata.labels.get(ray.CLUSTER) for pod in own))
        return next(filter(None, names), "") or next(iter(_names(job, self.inventory)), "")


class RayJobKind(WrapperKind[RayJob]):
    model = RayJob
    reconciler = _Reconciler
    pods_path = ("rayClusterSpec", "headGroupSpec", "template", "spec", "containers")
    revised_fields = ("rayClusterSpec",)
    runs_once = True

    def extent(self, workload: RayJob) -> Sequence[object]:
        spec = _cluster_spec(workload.spec)
        return ray_pods.workers_of(spec) if spec else ()

    def templates(self, workload: RayJob) -> list[PodTemplate]:
        spec, templates = _cluster_spec(workload.spec), list[PodTemplate]()
        if spec:
            cluster = cluster_for(workload, workload.metadata.name, spec)
            templates += (template_of(cluster, each) for each in groups_of(spec))
        has_submitter = workload.spec.submission_mode == "K8sJobMode" or not templates
        return [*templates, _submitter(workload)] if has_submitter else templates

    def selector(self, workload: RayJob) -> Selector:
        """This is the one label that its submitter has too. A template may give it another value."""
        return Selector(Requirement(key, "Exists") for key in ray_pods.CREATED_BY)

    def owns(self, workload: RayJob, pod: Pod, inventory: Inventory) -> bool:
        return pod.metadata.labels.get(_JOB_NAME) == workload.metadata.name or super().owns(workload, pod, inventory)

    def reconcile(self, workload: RayJob, inventory: Inventory) -> Shortfall:
        spec, meta = workload.spec, workload.metadata
        warnings = _check(spec, "spec")
        if ray_pods.is_run_elsewhere(spec.managed_by):
            return run_elsewhere(spec.managed_by)
        names = _names(workload, inventory)
        present = [pod for name in names for pod in pods_of(meta.namespace, name, inventory)]
        submitters = inventory.labelled(meta.namespace, _JOB_NAME, meta.name)
        if spec.suspend and not has_ended(workload):
            going = [*present, *filter(is_active, submitters)]
            return Shortfall(change=WorkloadEdit(workload, going, going) if going else None)
        if is_edited(workload, present, inventory.history):
            warnings.append("its cluster stays as it is, because a RayJob that has started takes no edit")

        name = spec.cluster_selector.get(ray.CLUSTER) or (names[0] if names else unused_name(workload, inventory))
        stored = inventory.find(RayCluster, meta.namespace, name)
        has_own = not spec.cluster_selector and (stored is not None or not has_ended(workload))
        cluster = _cluster(workload, name, inventory, has_started=bool(present)) if has_own else None
        own = pods_of(meta.namespace, name, inventory)
        lacking, made, surplus = gap(cluster, own, workload, inventory) if cluster else (0, iter(()), [])
        has_submitted = has_ended(workload) or workload.status.job_deployment_status == "Running" or bool(submitters)
        submits = spec.submission_mode == "K8sJobMode" and not (
            has_submitted or inventory.find(Job, meta.namespace, meta.name)
        )
        deferred: dict[str, str] = {}

        def objects() -> Iterator[Object]:
            if cluster and stored is None:
                yield cluster
            yield from made
            if submits:
                [pod] = PodMaker(workload, _submitter(workload)).replicas(1, inventory)
                absent = "" if cluster or stored or own else ", and that is not in the input"
                deferred[pod.key] = f"not created until RayCluster {name} is ready{absent}"
                yield pod

        change = WorkloadEdit(workload, own, surplus) if surplus else None
        return Shortfall(lacking + submits, objects(), warnings, deferred, change)

    def restarted(self, workload: RayJob) -> RayJob:
        return RayJob(workload.metadata, replace(workload.spec, suspend=False))

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(status.get("jobDeploymentStatus") in ("Waiting", "Running", "Complete"))

    def has_ended(self, status: Fields) -> bool:
        return status.get("jobDeploymentStatus") in ("Complete", "Failed", "ValidationFailed")


class RayCronJobKind(Podless):
    """One that is new or changed is planned as one run."""

    model = RayCronJob
    is_known_to_fleet = False
    pods_path = ("jobTemplate", *RayJobKind.pods_path)
    revised_fields = ("jobTemplate", "schedule", "suspend")
    defaults = SERVER_DEFAULTS | {
        "": {"suspend": False},
        "jobTemplate": {"submissionMode": "K8sJobMode", "backoffLimit": 0, "ttlSecondsAfterFinished": 0},
    }

    def expand(self, workload: Object, inventory: Inventory) -> Sequence[Object]:
        assert isinstance(workload, RayCronJob)
        meta, spec = workload.metadata, workload.spec.job_template
        if workload.spec.suspend or not is_due(workload, inventory):
            return ()
        _check(spec, "spec.jobTemplate")
        if any(each.spec == spec and not has_ended(each) for each in inventory.owned_by(workload, RayJob)):
            return ()
        names = (f"{meta.name}-next{number or ''}" for number in count())
        name = next(each for each in names if inventory.find(RayJob, meta.namespace, each) is None)
        return [
            RayJob(ObjectMeta(name, namespace=meta.namespace, owner_references=controller_reference(workload)), spec)
        ]


def _check(spec: RayJobSpec, path: str) -> list[str]:
    """Raises FieldError for a job that the operator would not start. Returns warnings."""
    template, is_sidecar = spec.submitter_pod_template, spec.submission_mode == "SidecarMode"
    if spec.suspend and not spec.shutdown_after_job_finishes:
        raise FieldError(f"{path}.suspend", "needs shutdownAfterJobFinishes")
    if template and is_sidecar:
        raise FieldError(f"{path}.submitterPodTemplate", "cannot be used in SidecarMode")
    if template and not template.spec.containers:
        raise FieldError(f"{path}.submitterPodTemplate.spec.containers", "at least one container is required")
    if not spec.cluster_selector:
        if spec.ray_cluster_spec is None:
            raise FieldError(f"{path}.rayClusterSpec", "is required, unless a clusterSelector names a cluster")
        return ray_pods.check(spec.ray_cluster_spec, f"{path}.rayClusterSpec")
    if not spec.cluster_selector.get(ray.CLUSTER):
        raise FieldError(f"{path}.clusterSelector", f"must name a cluster under the key {ray.CLUSTER}")
    if spec.suspend or is_sidecar:
        raise FieldError(f"{path}.clusterSelector", "cannot be used with suspend, or in SidecarMode")
    return []


def _names(job: RayJob, inventory: Inventory) -> list[str]:
    """Of the clusters that are its own."""
    return [] if job.spec.cluster_selector else cluster_names(job, [job.status.ray_cluster_name], inventory)


def _cluster(job: RayJob, name: str, inventory: Inventory, *, has_started: bool = False) -> RayCluster | None:
    """The stored one, or else the one that it made, or will make."""
    if stored := inventory.find(RayCluster, job.metadata.namespace, name):
        return stored
    earlier = inventory.history.earlier(job) if has_started and inventory.history else None
    spec = _cluster_spec(earlier.spec if isinstance(earlier, RayJob) else job.spec)
    return cluster_for(job, name, spec) if spec else None


def _cluster_spec(job: RayJobSpec) -> RayClusterSpec | None:
    spec = None if job.cluster_selector else job.ray_cluster_spec
    if spec is None or job.submission_mode != "SidecarMode":
        return spec
    head = spec.head_group_spec
    pod = replace(head.template.spec, containers=(*head.template.spec.containers, _submitting_container(job)))
    return replace(spec, head_group_spec=replace(head, template=replace(head.template, spec=pod)))


def _submitting_container(job: RayJobSpec) -> Container:
    head = job.ray_cluster_spec.head_group_spec.template.spec.containers if job.ray_cluster_spec else ()
    return Container(
        "ray-job-submitter", head[0].image if head else "ray", Resources(sized("500m", "200Mi"), sized("1", "1Gi"))
    )


def _submitter(job: RayJob) -> PodTemplate:
    """With the labels of the Job that runs it."""
    template = job.spec.submitter_pod_template or PodTemplate(spec=PodSpec((_submitting_container(job.spec),)))
    labels = template.metadata.labels | ray_pods.CREATED_BY | {ORIGIN_KIND: job.kind}
    labels |= dict.fromkeys((ORIGIN_NAME, _JOB_NAME, f"batch.kubernetes.io/{_JOB_NAME}"), job.metadata.name)
    return replace(template, metadata=replace(template.metadata, labels=labels))
