"""What may be asked of a Service's traffic, and which meshes can do it."""

from typing import Annotated, Literal, NamedTuple

import msgspec

from moorage.api.meta import Model

Mesh = Literal["Submariner", "Cilium", "Istio", "Linkerd", "Skupper", "GatewayAPI"]

_CANNOT: dict[Mesh, str] = {
    "Submariner": "it picks a cluster in DNS, and sees no requests",
    "Cilium": "a global Service balances connections over the pods of all clusters alike",
    "Linkerd": "it has no mirrors, and names a cluster only after the Link that each caller has to it",
    "Skupper": "it routes whole connections, and sees no requests",
}


class Split(NamedTuple):
    """The member gets this fraction of the traffic of a workload's Services. The other members share the rest."""

    member: str
    fraction: float
    unready: frozenset[str] = frozenset()
    """The others that get none: no replica is ready there, or all are about to go."""


class Mirror(Model, frozen=True):
    """The cluster also gets a copy of this fraction of the requests. Its answers to those are dropped."""

    cluster: Annotated[str, msgspec.Meta(min_length=1)]
    fraction: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1


def check_mesh_can(mesh: Mesh | None, what: Literal["weigh", "mirror"], field: str) -> None:
    """Raises ValueError, which names the policy's field that asks for it."""
    if mesh is None:
        raise ValueError(f"{field} needs a mesh to {what} traffic: Istio or GatewayAPI")
    if reason := _CANNOT.get(mesh):
        raise ValueError(f"{field}: mesh {mesh} cannot {what} traffic by cluster: {reason}. Use Istio or GatewayAPI")
