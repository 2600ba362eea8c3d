"""Pods and pod templates."""

from typing import Annotated, Any, Literal

import msgspec

from moorage.api.meta import Condition, Int32, Labels, Model, Object, ObjectMeta, Timestamp
from moorage.api.node import Toleration
from moorage.api.quantity import NO_RESOURCES, ResourceList
from moorage.api.selectors import PREFERRED, REQUIRED, LabelSelector, NodeAffinity, Weight
from moorage.api.storage import Volume

DEFAULT_SCHEDULER = "default-scheduler"
MIRROR = "kubernetes.io/config.mirror"
"""The annotation of a static pod."""
RESERVER = "kai-resource-reservation"
"""The `app` of a pod that requests a shared card from the kubelet. As in KAI, the shares count in its place."""

Positive = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
TopologyKey = Annotated[str, msgspec.Meta(min_length=1)]
PreemptionPolicy = Literal["PreemptLowerPriority", "Never"]


class ClaimReference(Model, frozen=True):
    """A container's use of an entry of the pod's `resourceClaims`, or of one request of it."""

    name: str = ""
    request: str = ""


class Resources(Model, frozen=True):
    requests: ResourceList = NO_RESOURCES
    limits: ResourceList = NO_RESOURCES
    claims: tuple[ClaimReference, ...] = ()


class ContainerPort(Model, frozen=True):
    container_port: Port = 0
    host_port: Port = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: Literal["", "TCP", "UDP", "SCTP"] = "TCP"
    name: str = ""


class Container(Model, frozen=True):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: Literal["Always", "OnFailure", "Never"] | None = None

    @property
    def is_sidecar(self) -> bool:
        """Meaningful for an init container only."""
        return self.restart_policy == "Always"


class PodAffinityTerm(Model, frozen=True):
    topology_key: TopologyKey
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodAffinityTerm(Model, frozen=True):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Model, frozen=True):
    required: tuple[PodAffinityTerm, ...] = msgspec.field(default=(), name=REQUIRED)
    preferred: tuple[WeightedPodAffinityTerm, ...] = msgspec.field(default=(), name=PREFERRED)


class Affinity(Model, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(Model, frozen=True):
    max_skew: Positive
    topology_key: TopologyKey
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Positive | None = None
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class Named(Model, frozen=True):
    name: str = ""


class PodResourceClaim(Model, frozen=True):
    """It names either a claim, or a template from which each pod gets its own."""

    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class PodSpec(Model, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: ResourceList = NO_RESOURCES
    node_name: str = ""
    node_selector: Labels = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    host_network: bool = False
    volumes: tuple[Volume, ...] = ()
    scheduler_name: str = DEFAULT_SCHEDULER
    scheduling_gates: tuple[Named, ...] = ()
    priority_class_name: str = ""
    priority: Int32 | None = None
    preemption_policy: PreemptionPolicy | None = None
    runtime_class_name: str = ""
    active_deadline_seconds: int | None = None
    resource_claims: tuple[PodResourceClaim, ...] = ()
    # These affect placement and are not honoured. They are read so that a pod which has them can say so.
    workload_ref: dict[str, Any] | None = None
    scheduling_group: dict[str, Any] | None = None


class ContainerWaiting(Model, frozen=True):
    reason: str = ""


class ContainerState(Model, frozen=True):
    waiting: ContainerWaiting | None = None


class ContainerStatus(Model, frozen=True):
    name: str = ""
    state: ContainerState = ContainerState()
    resources: Resources | None = None
    allocated_resources: ResourceList = NO_RESOURCES


class PodResourceClaimStatus(Model, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    """The claim that was made from the template. Empty if none was needed."""


class ExtendedResourceRequest(Model, frozen=True):
    container_name: str = ""
    resource_name: str = ""
    request_name: str = ""


class ExtendedResourceClaimStatus(Model, frozen=True):
    """The claim that a scheduler made for the extended resources which devices provide."""

    request_mappings: tuple[ExtendedResourceRequest, ...] = ()
    resource_claim_name: str = ""


class PodStatus(Model, frozen=True):
    phase: str = ""
    nominated_node_name: str = ""
    start_time: Timestamp | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: ResourceList = NO_RESOURCES
    resource_claim_statuses: tuple[PodResourceClaimStatus, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None


class Pod(Object, frozen=True):
    api_version, kind, plural = "v1", "Pod", "pods"

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_daemon(self) -> bool:
        owner = self.metadata.controller
        return owner is not None and owner.kind == "DaemonSet"

    @property
    def reserves_a_card(self) -> bool:
        """KAI makes it on the node that a share is bound to, and deletes it after the card's last share."""
        return self.metadata.labels.get("app") == RESERVER and bool(self.spec.node_name)

    @property
    def stays_with_its_node(self) -> bool:
        """A DaemonSet's pod, a static one, or one that reserves a card."""
        owner = self.metadata.controller
        is_of_node = owner is not None and owner.kind in ("DaemonSet", "Node")
        return is_of_node or MIRROR in self.metadata.annotations or self.reserves_a_card


class PodTemplate(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()
