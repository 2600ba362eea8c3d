"""The meshes that need only marks on the Service."""

from collections.abc import Iterator

from moorage.api.documents import NAMESPACE, Body, Ref, map_at
from moorage.fleet.decide.meshes.exposure import Exposure

_GLOBAL_NAMESPACE = "clustermesh.cilium.io/global"


def cilium(exposure: Exposure) -> Iterator[Body]:
    ref = exposure.service.ref
    namespace = exposure.hub.objects.get(Ref(*NAMESPACE, "", ref.namespace))
    if namespace and map_at(exposure.copy_of(namespace), "metadata", "annotations").get(_GLOBAL_NAMESPACE) == "false":
        exposure.warn(f"Cilium will not share {ref}: its namespace has {_GLOBAL_NAMESPACE}: false")
    if exposure.spec.is_headless:
        exposure.warn(f"{ref} is headless, so Cilium shares it only if it synchronises EndpointSlices")
    shared = {} if exposure.serves else {"service.cilium.io/shared": "false"}
    yield exposure.marked("annotations", {"service.cilium.io/global": "true"} | shared)


def linkerd(exposure: Exposure) -> Iterator[Body]:
    """An exported Service's name holds its cluster's, and goes when the replicas move. A federated one's stays."""
    if exposure.serves:
        federated = {} if exposure.spec.is_headless else {"mirror.linkerd.io/federated": "member"}
        yield exposure.marked("labels", {"mirror.linkerd.io/exported": "true"} | federated)
