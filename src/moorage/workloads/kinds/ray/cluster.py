"""RayClusters, and what the kinds that wrap one have in common with them."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.api import ray
from moorage.api.documents import Body
from moorage.api.meta import Labels, Object, ObjectMeta
from moorage.api.pod import Pod, PodTemplate
from moorage.api.ray import RayCluster, RayClusterSpec, RayJob, RayService
from moorage.api.selectors import Requirement, Selector
from moorage.workloads.changes import Pace, Roller, Update, Wanted, WorkloadEdit, is_edited, is_steered
from moorage.workloads.inventory import Inventory, controller_reference
from moorage.workloads.kinds.contract import Fields, Release, WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, is_active, stable_hash
from moorage.workloads.kinds.ray import pods as ray_pods
from moorage.workloads.kinds.ray.pods import ORIGIN_KIND, ORIGIN_NAME, gap, groups_of, is_head, pods_of, template_of
from moorage.workloads.kinds.reconciler import Reconciler, stand_in

Wrapper = TypeVar("Wrapper", RayJob, RayService)
R = TypeVar("R", RayCluster, RayJob, RayService)
_COUNTS = ("replicas", "minReplicas", "maxReplicas", "scaleStrategy")
_PLACE = (ray.REPLICA_INDEX, ray.HOST_INDEX, ray.REPLICA_NAME)
_SUFFIX = re.compile(r"-(raycluster-)?[a-z0-9]{5}\Z")
SERVER_DEFAULTS: dict[str, Body] = {"workerGroupSpecs": {"numOfHosts": 1, "priority": 0}}


class ClusterReconciler(Reconciler[R]):
    """A pod comes back from today's template. A replica that has lost one of its hosts is made again whole."""

    _has_ended = False
    _retries = 0

    @abstractmethod
    def cluster(self, name: str) -> RayCluster | None:
        """As the operator now wants it. None if it is not one that today's spec describes."""

    def lose(self, pod: Pod) -> str | None:
        if self._has_ended or pod.key in self.pods:
            return None
        if is_head(pod) and (job := self._job_in_head):
            return self._fail(job)
        self._remake(self._replica(pod))
        return None

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        return not any(ray.REPLICA_NAME in pod.metadata.labels or (is_head(pod) and self._job_in_head) for pod in pods)

    def successor(self, pod: Pod) -> Wanted | None:
        labels = pod.metadata.labels
        if (cluster := self.cluster(labels.get(ray.CLUSTER, ""))) is None:
            return stand_in(pod)
        group = ray_pods.group_of(pod, cluster.spec)
        if group is None or cluster.spec.suspend or (is_head(pod) and ray_pods.keeps_first_head(cluster)):
            return None
        maker = PodMaker(self.workload, template_of(cluster, group))
        return self.remade(pod, maker.make("", own_labels={key: labels[key] for key in _PLACE if key in labels}))

    @cached_property
    def _job_in_head(self) -> RayJob | None:
        """The job whose submitter is a container of the head."""
        job = self.workload if isinstance(self.workload, RayJob) else self.inventory.owner_of(self.workload)
        return (
            job
            if isinstance(job, RayJob) and job.spec.submission_mode == "SidecarMode" and not has_ended(job)
            else None
        )

    def _fail(self, job: RayJob) -> str | None:
        own = list(filter(is_active, self.pods.of(self.workload)))
        self._retries += 1
        if job.status.failed + self._retries <= job.spec.backoff_limit:
            self.pods.delete([pod.key for pod in own])
            for pod in own:
                self.pods.add(self.successor(pod) or stand_in(pod))
            return None
        self._has_ended = True
        if job.spec.shutdown_after_job_finishes:
            self.pods.delete([pod.key for pod in own])
        return f"fails RayJob {job.key}, whose submitter runs in the head"

    def _replica(self, pod: Pod) -> list[Pod]:
        if ray.REPLICA_NAME not in pod.metadata.labels:
            return [pod]
        own = filter(is_active, self.pods.of(self.workload))
        return [each for each in own if _replica_of(each) == _replica_of(pod)]

    def _remake(self, pods: list[Pod]) -> None:
        self.pods.delete([pod.key for pod in pods])
        for wanted in filter(None, map(self.successor, pods)):
            self.pods.add(wanted)


def _replica_of(pod: Pod) -> tuple[str | None, str | None]:
    return pod.metadata.labels.get(ray.CLUSTER), pod.metadata.labels.get(ray.REPLICA_NAME)


def has_ended(job: RayJob) -> bool:
    return job.status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")


class Swap(Roller):
    """A slot is a cluster. With a surge the old ones run until the new one is ready, and otherwise they go first."""

    replicas = 1

    def act(self) -> None:
        is_launched = bool(self.new)
        if not self.update.pace.surge or (is_launched and not self.awaited):
            for slot in list(self.old):
                self.retire(slot)
        if not is_launched:
            self.launch("")


def swap(old: Sequence[Pod], new: Iterable[Object], *, overlaps: bool) -> Update:
    return Update({pod.key for pod in old}, lambda _: new, Pace(overlaps, not overlaps), Swap, _cluster_of)


def _cluster_of(pod: Pod) -> str:
    return pod.metadata.labels.get(ray.CLUSTER, "")


def revised_part(spec: Fields) -> Fields:
    """Of a cluster's spec as plain JSON: all but the counts, and what a queue sets to steer its pods."""

    def group(given: Any) -> Body:
        kept = {key: value for key, value in (given or {}).items() if key not in _COUNTS}
        template = kept.get("template") or {}
        pod = (template.get("spec") or {}) | {"tolerations": None, "schedulingGates": None}
        return kept | {"template": template | {"spec": pod}}

    workers = list(map(group, spec.get("workerGroupSpecs") or ()))
    muted = {"upgradeStrategy": None, "suspend": None}
    return {**spec, **muted, "headGroupSpec": group(spec.get("headGroupSpec")), "workerGroupSpecs": workers}


def is_changed(workload: R, spec: RayClusterSpec, pods: Sequence[Pod], inventory: Inventory) -> bool:
    """Whether the input asks these pods' cluster to be another."""
    if is_edited(workload, pods, inventory.history):
        return True
    is_due = is_steered(workload, inventory.history, "upgrade_strategy")
    return is_due and any(ray_pods.differs(pod, spec) for pod in pods)


class _Reconciler(ClusterReconciler[RayCluster]):
    def cluster(self, name: str) -> RayCluster:
        return self.workload


class RayClusterKind(WorkloadKind[RayCluster]):
    model = RayCluster
    reconciler = _Reconciler
    count_field = None
    has_scale = False
    pods_path = ("headGroupSpec", "template", "spec", "containers")
    suspend_field = "suspend"
    rolled_unit = "cluster"
    revised_fields = ("headGroupSpec", "workerGroupSpecs")
    defaults = SERVER_DEFAULTS

    def compared(self, before: Fields, after: Fields) -> tuple[Fields, Fields]:
        return revised_part(before), revised_part(after)

    def extent(self, workload: RayCluster) -> Sequence[object]:
        return ray_pods.workers_of(workload.spec)

    def templates(self, workload: RayCluster) -> list[PodTemplate]:
        return [template_of(workload, each) for each in groups_of(workload.spec)]

    def selector(self, workload: RayCluster) -> Selector:
        return Selector.of_labels({ray.CLUSTER: workload.metadata.name})

    def added_labels(self, name: str) -> list[Labels]:
        return [{ray.CLUSTER: name, ray.NODE_TYPE: each} for each in ("head", "worker")]

    def owns(self, workload: RayCluster, pod: Pod, inventory: Inventory) -> bool:
        return True

    def released(self, workload: RayCluster, inventory: Inventory, *, is_midway: bool) -> Release | None:
        spec, meta = workload.spec, workload.metadata
        if spec.upgrade_strategy.type == "Recreate" or not pods_of(meta.namespace, meta.name, inventory):
            return None
        recreating = replace(spec, upgrade_strategy=ray.ClusterUpgrade("Recreate"))
        return Release(replace(workload, spec=recreating), "its pods are made again")

    def reconcile(self, workload: RayCluster, inventory: Inventory) -> Shortfall:
        spec, meta = workload.spec, workload.metadata
        warnings, present = ray_pods.check(spec, "spec"), pods_of(meta.namespace, meta.name, inventory)
        if ray_pods.is_run_elsewhere(spec.managed_by):
            return run_elsewhere(spec.managed_by)
        if not spec.suspend and is_changed(workload, spec, present, inventory):
            if spec.upgrade_strategy.type == "Recreate":
                fresh = gap(workload, (), workload, inventory)
                update = swap(present, fresh.made, overlaps=False)
                return Shortfall(fresh.lacking, (), warnings, change=WorkloadEdit(workload, present, update=update))
            warnings.append("its running pods stay as they are, because its upgradeStrategy is not Recreate")
        lacking, made, surplus = gap(workload, present, workload, inventory)
        return Shortfall(lacking, made, warnings, change=WorkloadEdit(workload, present, surplus) if surplus else None)

    def restarted(self, workload: RayCluster) -> RayCluster:
        return RayCluster(workload.metadata, replace(workload.spec, suspend=False))

    def scales_itself(self, spec: Fields) -> bool:
        return bool(spec.get("enableInTreeAutoscaling"))

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(status.get("state") == "ready")


def run_elsewhere(manager: str) -> Shortfall:
    return Shortfall(warnings=[f"it is managed by {manager}, so it makes no pods in this cluster"])


class WrapperKind(WorkloadKind[Wrapper]):
    """It keeps RayClusters, which are named after it. The pods that a plan adds to them name it as their owner."""

    count_field = None
    has_scale = False
    suspend_field = "suspend"
    defaults = SERVER_DEFAULTS

    def selector(self, workload: Wrapper) -> Selector:
        return Selector([Requirement(ray.CLUSTER, "Exists")])

    def added_labels(self, name: str) -> list[Labels]:
        return [{ray.NODE_TYPE: each} for each in ("head", "worker")]

    def owns(self, workload: Wrapper, pod: Pod, inventory: Inventory) -> bool:
        return _is_cluster_of(workload, _cluster_of(pod), inventory)

    def manages(self, other: Object, inventory: Inventory) -> bool:
        return type(other) is RayCluster and type(inventory.owner_of(other)) is self.model


def cluster_for(wrapper: RayJob | RayService, name: str, spec: RayClusterSpec) -> RayCluster:
    meta = wrapper.metadata
    labels = meta.labels | {ORIGIN_NAME: meta.name, ORIGIN_KIND: wrapper.kind}
    owners = controller_reference(wrapper)
    return RayCluster(ObjectMeta(name, namespace=meta.namespace, labels=labels, owner_references=owners), spec)


def unused_name(wrapper: RayJob | RayService, inventory: Inventory) -> str:
    """Of a cluster. Where the operator draws a suffix, this one is always the same."""
    meta = wrapper.metadata
    names = (f"{meta.name}-{stable_hash((wrapper.kind, number))[:5]}" for number in count())
    return next(
        name
        for name in names
        if inventory.find(RayCluster, meta.namespace, name) is None and not pods_of(meta.namespace, name, inventory)
    )


def cluster_names(wrapper: RayJob | RayService, stated: Iterable[str], inventory: Inventory) -> list[str]:
    """Those that its status gives come first. A dump may have a cluster's pods and not the cluster."""
    owned = (each for each in inventory.owned_by(wrapper, RayCluster) if not each.metadata.deletion_timestamp)
    if names := list(dict.fromkeys(filter(None, (*stated, *(each.metadata.name for each in owned))))):
        return names
    heads = inventory.labelled(wrapper.metadata.namespace, ray.NODE_TYPE, "head")
    running = dict.fromkeys(_cluster_of(pod) for pod in heads if is_active(pod))
    return [name for name in running if _is_cluster_of(wrapper, name, inventory)]


def _is_cluster_of(wrapper: RayJob | RayService, name: str, inventory: Inventory) -> bool:
    meta = wrapper.metadata
    if not (name.startswith(meta.name) and _SUFFIX.match(name, len(meta.name))):
        return False
    stored = inventory.find(RayCluster, meta.namespace, name)
    return stored is None or ((owner := stored.metadata.controller) is not None and owner.kind == wrapper.kind)
