"""Nodes, their taints, and the tolerations that answer them."""

from collections.abc import Iterable
from typing import Literal

from moorage.api.meta import Condition, Model, Object
from moorage.api.quantity import NO_RESOURCES, ResourceList
from moorage.api.selectors import Requirement

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
GPU = "nvidia.com/gpu"


class Taint(Model, frozen=True):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""

    def tolerated_by(self, tolerations: Iterable["Toleration"]) -> bool:
        return any(toleration.tolerates(self) for toleration in tolerations)

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoExecute")


class Toleration(Model, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement(self.key, self.operator, frozenset([self.value])).accepts(taint.value)
        return self.operator == "Exists" or self.value == taint.value


class NodeSpec(Model, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class ContainerImage(Model, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: int = 0


class NodeStatus(Model, frozen=True):
    capacity: ResourceList = NO_RESOURCES
    allocatable: ResourceList = NO_RESOURCES
    images: tuple[ContainerImage, ...] = ()
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    api_version, kind, plural, namespaced = "v1", "Node", "nodes", False

    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def allocatable(self) -> ResourceList:
        """The API server copies `capacity` only when `allocatable` is wholly absent."""
        return self.status.allocatable or self.status.capacity
