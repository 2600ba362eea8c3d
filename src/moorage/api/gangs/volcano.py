"""Volcano's PodGroup and Job."""

from collections.abc import Mapping
from reprlib import repr as shown

import msgspec

from moorage.api.gangs.model import (
    COMPLETION_INDEX,
    GangKey,
    GangSpec,
    Membership,
    NetworkTopology,
    SubgroupRule,
    rank_of,
)
from moorage.api.meta import Count, Model, Object
from moorage.api.pod import Pod, PodTemplate, Positive
from moorage.api.selectors import EVERYTHING, LabelSelector, as_integer, compile_selector
from moorage.api.storage import ClaimSpec

GROUP_NAME = "scheduling.k8s.io/group-name"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
JOB_NAME, TASK, TASK_INDEX = "volcano.sh/job-name", "volcano.sh/task-spec", "volcano.sh/task-index"
PARTITION, JOB_NAMESPACE, JOB_QUEUE = "volcano.sh/partition-id", "volcano.sh/job-namespace", "volcano.sh/queue-name"
TOPOLOGY_MODE, TOPOLOGY_TIER = "volcano.sh/network-topology-mode", "volcano.sh/network-topology-highest-tier"


class SubGroupPolicy(Model, frozen=True):
    name: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    sub_group_size: Positive = 1
    min_sub_groups: Count = 0
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Model, frozen=True):
    min_member: Count = 0
    min_task_member: dict[str, Count] = {}
    network_topology: NetworkTopology | None = None
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()
    queue: str = ""
    priority_class_name: str = ""


class PodGroup(Object, frozen=True):
    api_version, kind, plural = "scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups"

    spec: PodGroupSpec = PodGroupSpec()


class PartitionPolicy(Model, frozen=True):
    total_partitions: Positive
    partition_size: Positive
    min_partitions: Count = 0
    network_topology: NetworkTopology | None = None


class DependsOn(Model, frozen=True):
    names: tuple[str, ...] = msgspec.field(default=(), name="name")
    iteration: str = "all"


class LifecyclePolicy(Model, frozen=True):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()
    timeout: str | None = None


class Task(Model, frozen=True):
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    template: PodTemplate = PodTemplate()
    partition_policy: PartitionPolicy | None = None
    depends_on: DependsOn = DependsOn()
    policies: tuple[LifecyclePolicy, ...] = ()

    @property
    def minimum(self) -> int:
        policy = self.partition_policy
        default = policy.min_partitions * policy.partition_size if policy and policy.min_partitions else self.replicas
        return default if self.min_available is None else self.min_available


class JobVolume(Model, frozen=True):
    volume_claim_name: str = ""
    volume_claim: ClaimSpec | None = None


class VolcanoJobSpec(Model, frozen=True):
    tasks: tuple[Task, ...] = ()
    min_available: Count = 0
    scheduler_name: str = "volcano"
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None
    queue: str = ""
    volumes: tuple[JobVolume, ...] = ()
    policies: tuple[LifecyclePolicy, ...] = ()
    max_retry: Count = 3


class JobState(Model, frozen=True):
    phase: str = ""


class VolcanoJobStatus(Model, frozen=True):
    state: JobState = JobState()
    retry_count: Count = 0


class VolcanoJob(Object, frozen=True):
    api_version, kind, plural = "batch.volcano.sh/v1alpha1", "Job", "jobs"

    spec: VolcanoJobSpec = VolcanoJobSpec()
    status: VolcanoJobStatus = VolcanoJobStatus()


def member_of(pod: Pod) -> Membership | None:
    meta = pod.metadata
    group = meta.annotations.get(GROUP_NAME)
    if not group:
        return None
    role = meta.annotations.get(TASK) or meta.labels.get(TASK, "")
    rank = rank_of(pod, TASK_INDEX, COMPLETION_INDEX)
    return Membership(GangKey(PodGroup, meta.namespace, group, group), rank, role)


def describe(group: PodGroup) -> GangSpec:
    spec = group.spec
    subgroups = tuple(
        SubgroupRule(
            policy.name or str(number),
            policy.sub_group_size,
            compile_selector(policy.label_selector) if policy.label_selector else EVERYTHING,
            policy.match_label_keys,
            at_least=policy.min_sub_groups,
            confinement=policy.network_topology.confinement() if policy.network_topology else None,
        )
        for number, policy in enumerate(spec.sub_group_policy)
    )
    # As in Volcano, a total below the sum of the tasks' minimums switches those off.
    roles = spec.min_task_member if spec.min_member >= sum(spec.min_task_member.values()) else {}
    return GangSpec(
        spec.min_member, roles, spec.network_topology.confinement() if spec.network_topology else None, "", subgroups
    )


def annotated_topology(annotations: Mapping[str, str]) -> NetworkTopology | None:
    """Raises ValueError, naming the annotation."""
    mode, tier = annotations.get(TOPOLOGY_MODE), annotations.get(TOPOLOGY_TIER)
    if mode is None and tier is None:
        return None
    if mode not in (None, "hard", "soft"):
        raise ValueError(f"annotation {TOPOLOGY_MODE}: expected hard or soft, got {shown(mode)}")
    number = None if tier is None else as_integer(tier)
    if tier is not None and (number is None or number < 0):
        raise ValueError(f"annotation {TOPOLOGY_TIER}: expected 0 or more, got {shown(tier)}")
    return NetworkTopology("soft" if mode == "soft" else "hard", number)
