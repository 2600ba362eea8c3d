"""What declares a network's shape: well-known node labels, Volcano's HyperNode and Kueue's Topology."""

from typing import Literal

from moorage.api.meta import Count, Model, Object
from moorage.api.patterns import compile_pattern
from moorage.api.selectors import LabelSelector

RACK = "topology.kubernetes.io/rack"
NETWORK_LABELS = (
    ("cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3)),
    tuple(f"network.topology.nvidia.com/{switch}" for switch in ("core", "spine", "leaf")),
)
"""Those of GKE, EKS and NVIDIA's Topograph, each widest first."""
NVLINK_LABELS = ("topology.k8s.aws/ultraserver-id", "network.topology.nvidia.com/accelerator", "nvidia.com/gpu.clique")
REFINING_LABELS = ("topology.k8s.aws/network-node-layer-4", "cloud.google.com/gce-topology-host")
"""These group nodes on only some types of machine, so no tier's meaning may depend on them."""


class ExactMatch(Model, frozen=True):
    name: str


class RegexMatch(Model, frozen=True):
    pattern: str

    def __post_init__(self) -> None:
        try:
            compile_pattern(self.pattern)
        except ValueError as error:
            raise ValueError(f"pattern: {error}") from None


class MemberSelector(Model, frozen=True):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None

    def __post_init__(self) -> None:
        if [self.exact_match, self.regex_match, self.label_match].count(None) != 2:
            raise ValueError("give exactly one of exactMatch, regexMatch and labelMatch")


class HyperNodeMember(Model, frozen=True):
    type: Literal["Node", "HyperNode"]
    selector: MemberSelector

    def __post_init__(self) -> None:
        if self.type == "HyperNode" and self.selector.exact_match is None:
            raise ValueError("a member of type HyperNode needs exactMatch")


class HyperNodeSpec(Model, frozen=True):
    tier: Count = 1
    tier_name: str = ""
    members: tuple[HyperNodeMember, ...] = ()


class HyperNode(Object, frozen=True):
    api_version, kind, plural, namespaced = "topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes", False

    spec: HyperNodeSpec = HyperNodeSpec()


class TopologyLevel(Model, frozen=True):
    node_label: str


class KueueTopologySpec(Model, frozen=True):
    levels: tuple[TopologyLevel, ...] = ()


class KueueTopology(Object, frozen=True):
    api_version, kind, plural, namespaced = "kueue.x-k8s.io/v1beta2", "Topology", "topologies", False
    also_served = ("kueue.x-k8s.io/v1beta1", "kueue.x-k8s.io/v1alpha1")

    spec: KueueTopologySpec = KueueTopologySpec()
