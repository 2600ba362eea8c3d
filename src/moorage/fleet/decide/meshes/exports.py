"""The Multi-Cluster Services API, as Submariner implements it and the Gateway API builds on it."""

from collections.abc import Iterator

from moorage.api.documents import Body, map_at
from moorage.fleet.decide.meshes.exposure import Exposure

GROUP = "multicluster.x-k8s.io"
VERSION = f"{GROUP}/v1alpha1"
_ABOUT_PODS = ("selector", "publishNotReadyAddresses", "sessionAffinity", "sessionAffinityConfig")


def submariner(exposure: Exposure) -> Iterator[Body]:
    if not exposure.serves:
        return
    yield exposure.service.body
    if exposure.spec.type == "ClusterIP":
        yield export(exposure)
    else:
        # Submariner exports no other type.
        yield from exported_twin(exposure, exposure.name_with("fleet"))


def export(exposure: Exposure) -> Body:
    return exposure.beside(VERSION, "ServiceExport", exposure.service.ref.name)


def exported_twin(exposure: Exposure, name: str) -> Iterator[Body]:
    yield twin(exposure, name, has_pods=True)
    yield exposure.made(VERSION, "ServiceExport", name)


def twin(exposure: Exposure, name: str, *, has_pods: bool) -> Body:
    """A plain Service with the same ports."""
    own = map_at(exposure.service.body, "spec")
    ports = [{key: value for key, value in each.items() if key != "nodePort"} for each in own.get("ports") or ()]
    pods = {key: own[key] for key in _ABOUT_PODS if has_pods and key in own}
    return exposure.made("v1", "Service", name, spec=pods | {"ports": ports})
