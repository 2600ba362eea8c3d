"""The objects that let a Service be called across clusters, and that weigh and mirror its traffic."""

from collections.abc import Callable, Iterator, Mapping

from moorage.api.documents import SERVICE, Body, Document, Ref, map_at
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.fleet.decide.meshes import exports, gateway, istio, marks, skupper
from moorage.fleet.decide.meshes.exposure import MADE_FOR, ExposedSpec, Exposure
from moorage.fleet.formats.model import Policy
from moorage.fleet.formats.traffic import Mesh

__all__ = [
    "Exposure",
    "exposing",
    "is_rendered",
    "is_route",
    "kinds_read",
    "made_for",
    "made_with",
    "service_of",
    "services_reached",
    "steer",
]

_MADE = "moorage.dev/made"
"""On a Service: what was made for it, so that a command that watches nothing can find what is no longer wanted."""
_MESHES: Mapping[Mesh, Callable[[Exposure], Iterator[Body]]] = {
    "Submariner": exports.submariner,
    "Cilium": marks.cilium,
    "Istio": istio.istio,
    "Linkerd": marks.linkerd,
    "Skupper": skupper.skupper,
    "GatewayAPI": gateway.gateway_api,
}
_STEERING: Mapping[Mesh, Callable[[Exposure, Document], None]] = {"Istio": istio.steer, "GatewayAPI": gateway.steer}
_VERSIONS = {
    "Service": "v1",
    "ServiceExport": exports.VERSION,
    "Connector": skupper.VERSION,
    "Listener": skupper.VERSION,
    "DestinationRule": istio.VERSION,
    "VirtualService": istio.VERSION,
    "HTTPRoute": gateway.VERSION,
    "GRPCRoute": gateway.VERSION,
}
_READ: Mapping[Mesh | None, tuple[str, ...]] = {
    "Submariner": ("ServiceExport",),
    "Istio": ("DestinationRule",),
    "Skupper": ("Connector", "Listener"),
    "GatewayAPI": ("ServiceExport", "HTTPRoute", "GRPCRoute"),
}


def exposing(mesh: Mesh, exposure: Exposure) -> list[Body]:
    """What the member gets for the Service. Raises InputError."""
    _check_ports(mesh, exposure)
    documents = [Document(each) for each in _MESHES[mesh](exposure)]
    made = " ".join(sorted(f"{each.ref.kind}/{each.ref.name}" for each in documents if made_for(each.body)))

    def noted(service: Body) -> Body:
        notes = map_at(service, "metadata", "annotations") | {_MADE: made}
        return service | {"metadata": service["metadata"] | {"annotations": notes}}

    return [noted(each.body) if made and each.ref == exposure.service.ref else each.body for each in documents]


def steer(mesh: Mesh, exposure: Exposure, route: Document) -> None:
    """Puts the Service's weights and mirrors into the member's copy of one of the user's routes."""
    if mesh in _STEERING:
        _STEERING[mesh](exposure, route)


def is_route(ref: Ref) -> bool:
    return ref[:2] == istio.ROUTE or ref[:2] in gateway.ROUTES


def services_reached(route: Document) -> set[Ref]:
    names = (istio if route.ref[:2] == istio.ROUTE else gateway).services_reached(route)
    return {Ref(*SERVICE, route.ref.namespace, name) for name in names}


def kinds_read(policy: Policy) -> list[tuple[str, str]]:
    """The versions and kinds of the user's objects that its mesh's objects are built on."""
    routes = ("VirtualService",) if policy.mesh == "Istio" and policy.steers_traffic else ()
    return [(_VERSIONS[kind], kind) for kind in (*_READ.get(policy.mesh, ()), *routes)]


def made_for(body: Body) -> str:
    """The name of its Service, if it is an object that exists only while a policy asks for it."""
    return str(map_at(body, "metadata", "annotations").get(MADE_FOR, ""))


def is_rendered(document: Document) -> bool:
    """Whether it is of a kind that only meshes have, or was made for one."""
    return is_route(document.ref) or service_of(document) is not None


def made_with(service: Document) -> dict[Ref, str]:
    """What was made for a member's copy of the Service, with the version of each."""
    entries = (each.partition("/") for each in str(map_at(service.body, "metadata", "annotations").get(_MADE)).split())
    known = ((_VERSIONS[kind], kind, name) for kind, _, name in entries if kind in _VERSIONS and name)
    return {Ref(group_of(version), kind, service.ref.namespace, name): version for version, kind, name in known}


def service_of(document: Document) -> Ref | None:
    """The Service for which a mesh adds or changes this object."""
    ref, name = document.ref, made_for(document.body)
    if not name and ref[:2] == (exports.GROUP, "ServiceExport"):
        name = ref.name
    elif not name and ref[:2] == istio.RULE:
        name = str(map_at(document.body, "spec").get("host", "")).partition(".")[0]
    elif not name and ref.group == "skupper.io" and ref.kind in _VERSIONS:
        name = ref.name.rpartition("-")[0]
    return Ref(*SERVICE, ref.namespace, name) if name else None


def _check_ports(mesh: Mesh, exposure: Exposure) -> None:
    """One Service may be beyond steering, as a StatefulSet's headless one. If all are, the policy is in vain."""
    for decision in exposure.decisions:
        policy, workload = decision.workload.policy, decision.workload
        if policy.steers_traffic or decision.split:
            specs = [each.read("spec", ExposedSpec) for each in workload.services]
            ports = [port for spec in specs if not spec.is_headless for port in spec.tcp_ports]
            takes_tcp = mesh == "Istio" and not policy.mirror
            if not any(takes_tcp or port.may_be_http for port in ports):
                raise InputError(
                    f"{policy.ref}: mesh {mesh} cannot {'mirror' if policy.mirror else 'weigh'} the traffic of "
                    f"{workload.ref}: no Service with a cluster IP has {'a TCP' if takes_tcp else 'an HTTP'} port"
                )
