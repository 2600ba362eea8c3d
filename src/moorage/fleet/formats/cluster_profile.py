"""The ClusterProfile of the Cluster Inventory API. It has no typed region, so labels and properties stand in."""

from moorage.api.documents import Document
from moorage.api.meta import Model
from moorage.api.node import REGION, ZONE
from moorage.fleet.formats.health import health_taints
from moorage.fleet.formats.model import Site


class _Property(Model, frozen=True):
    name: str
    value: str = ""


class _Status(Model, frozen=True):
    properties: tuple[_Property, ...] = ()


def site(document: Document) -> Site:
    properties = {each.name: each.value for each in document.read("status", _Status).properties}
    labels = properties | dict(document.labels)
    zone = labels.get(ZONE) or labels.get("zone")
    return Site(
        document.ref.name,
        provider=labels.get("provider", ""),
        region=labels.get(REGION) or labels.get("region", ""),
        zones=(zone,) if zone else (),
        labels=labels,
        taints=health_taints(document, "ControlPlaneHealthy"),
    )
