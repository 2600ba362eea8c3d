"""The Spark operator's objects."""

from typing import Literal

from moorage.api.meta import Count, Labels, Model, Object
from moorage.api.node import Toleration
from moorage.api.pod import Affinity, Container, ContainerPort, PodTemplate
from moorage.api.storage import Volume

APP_NAME, ROLE, EXECUTOR_ID = "sparkoperator.k8s.io/app-name", "spark-role", "spark-exec-id"
DRIVER, EXECUTOR = "driver", "executor"
PLACING_PROPERTIES = r"""(?x)spark\.(
        (driver|executor)\.(cores|instances|memory|(m|minM)emoryOverhead(Factor)?|pyspark\.memory)
      | (driver|executor)\.resource\.[^.]+\.(amount|vendor)
      | dynamicAllocation\.(enabled|initialExecutors|minExecutors)
      | (driver|ui|(driver\.)?blockManager)\.port
      | memory\.offHeap\.(enabled|size)
      | kubernetes\.((driver|executor)\.)?(
            container\.image|label\..+|limit\.cores|memoryOverheadFactor|node\.selector\..+|pod\.name|podTemplateFile
          | request\.cores|scheduler\.name|volumes\.persistentVolumeClaim\.[^.]+\.options\.\w+
          | annotation\.kueue\.x-k8s\.io/.+
        )
    )"""
"""A pattern for the keys of `sparkConf` that shape a pod. Any other may hold a secret."""


class Gpu(Model, frozen=True):
    name: str = ""
    quantity: int = 0


class Mount(Model, frozen=True):
    name: str = ""


class SparkPod(Model, frozen=True):
    template: PodTemplate | None = None
    image: str = ""
    cores: Count | None = None
    core_request: str = ""
    core_limit: str = ""
    memory: str = ""
    memory_overhead: str = ""
    memory_limit: str = ""
    gpu: Gpu = Gpu()
    labels: Labels = {}
    annotations: dict[str, str] = {}
    node_selector: Labels = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    scheduler_name: str = ""
    priority_class_name: str = ""
    sidecars: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    host_network: bool = False
    ports: tuple[ContainerPort, ...] = ()
    volume_mounts: tuple[Mount, ...] = ()


class Driver(SparkPod, frozen=True):
    pod_name: str = ""


class Executor(SparkPod, frozen=True):
    instances: Count | None = None


class DynamicAllocation(Model, frozen=True):
    enabled: bool = False
    initial_executors: Count | None = None
    min_executors: Count | None = None


class RestartPolicy(Model, frozen=True):
    type: Literal["", "Never", "OnFailure", "Always"] = "Never"
    on_failure_retries: Count = 0


class BatchOptions(Model, frozen=True):
    queue: str = ""


class SparkSpec(Model, frozen=True):
    type: Literal["Java", "Scala", "Python", "R"] = "Scala"
    mode: Literal["cluster", "client", "in-cluster-client"] = "cluster"
    image: str = ""
    driver: Driver = Driver()
    executor: Executor = Executor()
    spark_conf: dict[str, str] = {}
    memory_overhead_factor: str = ""
    dynamic_allocation: DynamicAllocation = DynamicAllocation()
    node_selector: Labels = {}
    volumes: tuple[Volume, ...] = ()
    batch_scheduler: str = ""
    batch_scheduler_options: BatchOptions = BatchOptions()
    restart_policy: RestartPolicy = RestartPolicy()
    suspend: bool = False


class ApplicationState(Model, frozen=True):
    state: str = ""


class SparkStatus(Model, frozen=True):
    application_state: ApplicationState = ApplicationState()
    execution_attempts: Count = 0


class SparkApplication(Object, frozen=True):
    api_version, kind, plural = "sparkoperator.k8s.io/v1beta2", "SparkApplication", "sparkapplications"

    spec: SparkSpec = SparkSpec()
    status: SparkStatus = SparkStatus()


class ScheduledSparkSpec(Model, frozen=True):
    template: SparkSpec = SparkSpec()
    schedule: str = ""
    suspend: bool = False
    concurrency_policy: str = "Allow"


class ScheduledSparkApplication(Object, frozen=True):
    api_version, kind = SparkApplication.api_version, "ScheduledSparkApplication"
    plural = "scheduledsparkapplications"

    spec: ScheduledSparkSpec = ScheduledSparkSpec()
