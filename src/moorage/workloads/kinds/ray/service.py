"""RayServices: one cluster, and during an upgrade a second, beside which the first runs until that is ready."""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from moorage.api.meta import Object
from moorage.api.pod import PodTemplate
from moorage.api.ray import RayCluster, RayClusterSpec, RayService
from moorage.workloads.changes import WorkloadEdit
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields
from moorage.workloads.kinds.making import Shortfall, holds
from moorage.workloads.kinds.ray import pods as ray_pods
from moorage.workloads.kinds.ray.cluster import (
    ClusterReconciler,
    WrapperKind,
    cluster_for,
    cluster_names,
    is_changed,
    revised_part,
    run_elsewhere,
    swap,
    unused_name,
)
from moorage.workloads.kinds.ray.pods import gap, groups_of, pods_of, template_of

_INCREMENTAL = "NewClusterWithIncrementalUpgrade"


class _Reconciler(ClusterReconciler[RayService]):
    def cluster(self, name: str) -> RayCluster | None:
        if name in _names(self.workload, self.inventory):
            return _running(self.workload, name, self.inventory)
        return cluster_for(self.workload, name, self.workload.spec.ray_cluster_config)


class RayServiceKind(WrapperKind[RayService]):
    model = RayService
    reconciler = _Reconciler
    pods_path = ("rayClusterConfig", "headGroupSpec", "template", "spec", "containers")
    rolled_unit = "cluster"
    revised_fields = ("rayClusterConfig",)

    def compared(self, before: Fields, after: Fields) -> tuple[Fields, Fields]:
        """Groups that are added at the end join the cluster that runs."""
        old, new = (revised_part(each.get("rayClusterConfig") or {}) for each in (before, after))
        return old, {**new, "workerGroupSpecs": new["workerGroupSpecs"][: len(old["workerGroupSpecs"])]}

    def extent(self, workload: RayService) -> Sequence[object]:
        return ray_pods.workers_of(workload.spec.ray_cluster_config)

    def templates(self, workload: RayService) -> list[PodTemplate]:
        cluster = cluster_for(workload, workload.metadata.name, workload.spec.ray_cluster_config)
        return [template_of(cluster, each) for each in groups_of(cluster.spec)]

    def reconcile(self, workload: RayService, inventory: Inventory) -> Shortfall:
        spec, namespace, config = workload.spec, workload.metadata.namespace, workload.spec.ray_cluster_config
        warnings, names = ray_pods.check(config, "spec.rayClusterConfig"), _names(workload, inventory)
        if ray_pods.is_run_elsewhere(spec.managed_by):
            return run_elsewhere(spec.managed_by)
        present = [pod for name in names for pod in pods_of(namespace, name, inventory)]
        if spec.suspend:
            return Shortfall(change=WorkloadEdit(workload, present, present) if present else None)
        if not names:
            cluster = cluster_for(workload, unused_name(workload, inventory), config)
            lacking, made, _ = gap(cluster, (), workload, inventory)
            return Shortfall(lacking, chain([cluster], made), warnings)

        latest = _running(workload, names[0], inventory)
        if not is_changed(workload, config, pods_of(namespace, names[0], inventory), inventory):
            if len(config.worker_group_specs) > len(latest.spec.worker_group_specs):
                latest = replace(latest, spec=replace(config, suspend=latest.spec.suspend))
            elif _counts(_earlier_config(workload, inventory)) != _counts(config):
                warnings.append("its cluster keeps its size, because KubeRay does not pass a change of replicas on")
        elif spec.upgrade_strategy.type == "None":
            warnings.append("its cluster stays as it is, because its upgradeStrategy is None")
        else:
            return _upgrade(workload, names, warnings, inventory)
        return _kept_up(
            workload, [latest, *(_running(workload, each, inventory) for each in names[1:])], warnings, inventory
        )

    def restarted(self, workload: RayService) -> RayService:
        return RayService(workload.metadata, replace(workload.spec, suspend=False))

    def ready(self, count: int, spec: Fields, status: Fields) -> int:
        return int(holds(status, "Ready") or status.get("serviceStatus") == "Running")

    def is_updated(self, count: int, status: Fields) -> bool:
        return not holds(status, "UpgradeInProgress")


def _kept_up(service: RayService, clusters: list[RayCluster], warnings: list[str], inventory: Inventory) -> Shortfall:
    namespace, lacking = service.metadata.namespace, 0
    change, revised, objects = WorkloadEdit(service, []), [], list[Iterator[Object]]()
    for cluster in clusters:
        stored, pods = (
            inventory.find(RayCluster, namespace, cluster.metadata.name),
            pods_of(namespace, cluster.metadata.name, inventory),
        )
        found = gap(cluster, pods, service, inventory)
        lacking += found.lacking
        objects.append(found.made if stored else chain([cluster], found.made))
        change.pods += pods
        change.surplus += found.surplus
        if stored and stored is not cluster:
            revised.append(cluster)
    change.revised = revised
    return Shortfall(lacking, chain(*objects), warnings, change=change if change.surplus or revised else None)


def _upgrade(service: RayService, names: list[str], warnings: list[str], inventory: Inventory) -> Shortfall:
    """A cluster that has not yet taken over is given up."""
    namespace, config = service.metadata.namespace, service.spec.ray_cluster_config
    if service.spec.upgrade_strategy.type == _INCREMENTAL:
        config = replace(
            config, worker_group_specs=tuple(replace(each, replicas=0) for each in config.worker_group_specs)
        )
        warnings.append("its new cluster is planned at its minReplicas; the autoscaler adds to it as traffic moves")
    active = service.status.active_service_status.ray_cluster_name or names[-1]
    serving = pods_of(namespace, active, inventory)
    dropped = [pod for name in names if name != active for pod in pods_of(namespace, name, inventory)]
    cluster = cluster_for(service, unused_name(service, inventory), config)
    lacking, made, _ = gap(cluster, (), service, inventory)
    change = WorkloadEdit(service, [*serving, *dropped], dropped, swap(serving, made, overlaps=True))
    return Shortfall(lacking, [cluster], warnings, change=change)


def _names(service: RayService, inventory: Inventory) -> list[str]:
    """The newest first."""
    stated = service.status.pending_service_status, service.status.active_service_status
    return cluster_names(service, (each.ray_cluster_name for each in stated), inventory)


def _running(service: RayService, name: str, inventory: Inventory) -> RayCluster:
    stored = inventory.find(RayCluster, service.metadata.namespace, name)
    return stored or cluster_for(service, name, _earlier_config(service, inventory))


def _earlier_config(service: RayService, inventory: Inventory) -> RayClusterSpec:
    earlier = inventory.history.earlier(service) if inventory.history else None
    return (earlier if isinstance(earlier, RayService) else service).spec.ray_cluster_config


def _counts(config: RayClusterSpec) -> list[int]:
    return [each.wanted for each in config.worker_group_specs]
