"""KubeRay's objects."""

from typing import Literal

from moorage.api.meta import Condition, Count, Int32, Labels, Model, Object
from moorage.api.pod import PodTemplate, Resources

CLUSTER, NODE_TYPE, GROUP = "ray.io/cluster", "ray.io/node-type", "ray.io/group"
REPLICA_NAME, REPLICA_INDEX = "ray.io/worker-group-replica-name", "ray.io/worker-group-replica-index"
HOST_INDEX = "ray.io/replica-host-index"
METRICS_PORT = "metrics-export-port"
"""The only start parameter that is read."""
KEEPS_FIRST_HEAD = "ray.io/disable-provisioned-head-restart"


class Group(Model, frozen=True):
    template: PodTemplate = PodTemplate()
    labels: Labels = {}
    ray_start_params: dict[str, str] = {}


class ScaleStrategy(Model, frozen=True):
    workers_to_delete: tuple[str, ...] = ()


class WorkerGroup(Group, frozen=True):
    group_name: str = ""
    replicas: Int32 = 0
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False
    scale_strategy: ScaleStrategy = ScaleStrategy()

    @property
    def wanted(self) -> int:
        """Replicas, each of which has a pod for each host."""
        return (
            0
            if self.suspend or not self.num_of_hosts
            else min(max(self.replicas, self.min_replicas), self.max_replicas)
        )


class AddedContainer(Model, frozen=True):
    image: str = ""
    resources: Resources | None = None


class HistoryServer(Model, frozen=True):
    collector_options: AddedContainer | None = None


class Tls(Model, frozen=True):
    enabled: bool = False


class FaultTolerance(Model, frozen=True):
    backend: str = ""


class ClusterUpgrade(Model, frozen=True):
    type: Literal["Recreate", "None"] = "None"


class RayClusterSpec(Model, frozen=True):
    head_group_spec: Group = Group()
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AddedContainer = AddedContainer()
    history_server_options: HistoryServer = HistoryServer()
    tls_options: Tls = Tls()
    gcs_fault_tolerance_options: FaultTolerance = FaultTolerance()
    upgrade_strategy: ClusterUpgrade = ClusterUpgrade()
    suspend: bool = False
    managed_by: str = ""


class RayClusterStatus(Model, frozen=True):
    conditions: tuple[Condition, ...] = ()


class RayCluster(Object, frozen=True):
    api_version, kind, plural = "ray.io/v1", "RayCluster", "rayclusters"

    spec: RayClusterSpec = RayClusterSpec()
    status: RayClusterStatus = RayClusterStatus()


class RayJobSpec(Model, frozen=True):
    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: Labels = {}
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None
    backoff_limit: Count = 0
    shutdown_after_job_finishes: bool = False
    suspend: bool = False
    managed_by: str = ""


class ClusterInUse(Model, frozen=True):
    ray_cluster_name: str = ""


class RayJobStatus(ClusterInUse, frozen=True):
    job_deployment_status: str = ""
    failed: Count = 0


class RayJob(Object, frozen=True):
    api_version, kind, plural = "ray.io/v1", "RayJob", "rayjobs"

    spec: RayJobSpec = RayJobSpec()
    status: RayJobStatus = RayJobStatus()


class RayCronJobSpec(Model, frozen=True):
    job_template: RayJobSpec = RayJobSpec()
    schedule: str = ""
    suspend: bool = False


class RayCronJob(Object, frozen=True):
    api_version, kind, plural = "ray.io/v1", "RayCronJob", "raycronjobs"

    spec: RayCronJobSpec = RayCronJobSpec()


class ServiceUpgrade(Model, frozen=True):
    type: Literal["NewCluster", "NewClusterWithIncrementalUpgrade", "None"] = "NewCluster"


class RayServiceSpec(Model, frozen=True):
    ray_cluster_config: RayClusterSpec = RayClusterSpec()
    upgrade_strategy: ServiceUpgrade = ServiceUpgrade()
    suspend: bool = False
    managed_by: str = ""


class RayServiceStatus(Model, frozen=True):
    active_service_status: ClusterInUse = ClusterInUse()
    pending_service_status: ClusterInUse = ClusterInUse()


class RayService(Object, frozen=True):
    api_version, kind, plural = "ray.io/v1", "RayService", "rayservices"

    spec: RayServiceSpec = RayServiceSpec()
    status: RayServiceStatus = RayServiceStatus()
