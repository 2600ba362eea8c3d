"""The kinds that the engine and admission read. `workloads.kinds` adds the other workloads."""

from moorage.api import controllers, devices, policy, storage, topology
from moorage.api.gangs import OPTIONAL_OWNERS, coscheduling, lws, volcano
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.queues import QUEUE_KINDS

# What the engine reads.
SCHEDULING_KINDS: tuple[type[Object], ...] = (
    policy.Namespace,
    Node,
    controllers.Service,
    controllers.ReplicationController,
    controllers.ReplicaSet,
    controllers.StatefulSet,
    policy.PodDisruptionBudget,
    storage.StorageClass,
    storage.PersistentVolume,
    storage.PersistentVolumeClaim,
    storage.CSINode,
    storage.CSIDriver,
    storage.CSIStorageCapacity,
    storage.VolumeAttachment,
    *devices.DEVICE_KINDS,
    devices.ResourceClaimTemplate,  # For the members of a gang that do not exist yet.
    controllers.Job,
    lws.LeaderWorkerSet,
    *OPTIONAL_OWNERS,
    volcano.PodGroup,
    coscheduling.CoschedulingGroup,
    topology.HyperNode,
    topology.KueueTopology,
    *QUEUE_KINDS,
    Pod,
)

# Only a plan needs these: live, admission has already applied them.
ADMISSION_KINDS: tuple[type[Object], ...] = (
    policy.PriorityClass,
    policy.RuntimeClass,
    policy.LimitRange,
    policy.ResourceQuota,
)


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def is_built_in(group: str) -> bool:
    """Whether it may be one of Kubernetes' own. A custom resource's group must have a dot."""
    # Spark's operator took its name before that suffix was reserved.
    return "." not in group or (group.endswith(".k8s.io") and group != "sparkoperator.k8s.io")
