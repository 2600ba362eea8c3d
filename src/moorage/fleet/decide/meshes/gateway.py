"""The Gateway API's routes, whose backends in other members are the ServiceImports of exported Services."""

from collections.abc import Iterator

from moorage.api.documents import SERVICE, Body, Document, Ref, map_at, maps_among
from moorage.api.errors import InputError
from moorage.api.meta import Count, Model
from moorage.fleet.decide.meshes import exports
from moorage.fleet.decide.meshes.exposure import Exposure
from moorage.fleet.decide.meshes.steering import mirrors, require_placed, reweighed, weights

_GROUP = "gateway.networking.k8s.io"
VERSION = f"{_GROUP}/v1"
ROUTES = ((_GROUP, "HTTPRoute"), (_GROUP, "GRPCRoute"))
_IMPORT = {"group": exports.GROUP, "kind": "ServiceImport"}
_LONGEST_LIST = 16
"""Of a rule's backends, and of its filters."""
_MILLION = 1_000_000


class _Reference(Model, frozen=True):
    name: str
    group: str = ""
    kind: str = ""
    namespace: str = ""
    port: int | None = None
    weight: Count = 1

    def service_in(self, namespace: str) -> str:
        """The name of the Service that it stands for, if that is in the route's own namespace."""
        is_service = (self.group, self.kind or "Service") in (SERVICE, (exports.GROUP, "ServiceImport"))
        return self.name if is_service and self.namespace in ("", namespace) else ""


class _Rule(Model, frozen=True):
    backend_refs: tuple[_Reference, ...] = ()


class _RouteSpec(Model, frozen=True):
    parent_refs: tuple[_Reference, ...] = ()
    rules: tuple[_Rule, ...] = ()


def gateway_api(exposure: Exposure) -> Iterator[Body]:
    yield exposure.service.body
    if exposure.serves:
        yield exports.export(exposure)
    if not exposure.is_steered:
        return
    for member in exposure.serving:
        # Some implementations resolve an import only where a Service has its name.
        if member == exposure.member:
            yield from exports.exported_twin(exposure, _import_of(exposure, member))
        else:
            yield exports.twin(exposure, _import_of(exposure, member), has_pods=False)
    yield from _own_routes(exposure)


def steer(exposure: Exposure, route: Document) -> None:
    """Changes the route's body. A Service as a backend means only the member's own pods, which it may not have."""
    if route.ref[:2] not in ROUTES:
        return
    ref = exposure.service.ref
    parts, copied = (weights(exposure), mirrors(exposure)) if exposure.is_steered else ({}, {})
    rules = zip(_read(route).rules, maps_among(map_at(route.body, "spec").get("rules")), strict=True)
    for number, (typed, rule) in enumerate(rules):
        backends = zip(typed.backend_refs, maps_among(rule.get("backendRefs")), strict=True)
        if not (ours := [backend for each, backend in backends if each.service_in(ref.namespace) == ref.name]):
            continue
        for backend in ours:
            backend |= _IMPORT
        if copies := [_mirror(exposure, ours[0], *each) for each in copied.items()]:
            rule["filters"] = maps_among(rule.get("filters")) + copies
        if parts:
            rule["backendRefs"] = _split(exposure, rule["backendRefs"], ours, parts)
        for field in ("backendRefs", "filters"):
            if len(rule.get(field) or ()) > _LONGEST_LIST:
                raise InputError(
                    f"{route.origin}: spec.rules[{number}].{field}: it would need {len(rule[field])}, "
                    f"and the Gateway API allows {_LONGEST_LIST}"
                )


def services_reached(route: Document) -> set[str]:
    """By name, in the route's namespace."""
    return {each.service_in(route.ref.namespace) for rule in _read(route).rules for each in rule.backend_refs} - {""}


def exports_used(route: Body) -> set[Ref]:
    """By its backends. A mirror that leads nowhere fails no request."""
    backends = (
        each for rule in maps_among(map_at(route, "spec").get("rules")) for each in maps_among(rule.get("backendRefs"))
    )
    names = (str(each.get("name")) for each in backends if each.get("kind") == _IMPORT["kind"])
    return {Ref(exports.GROUP, "ServiceExport", Document(route).ref.namespace, name) for name in names}


def _read(route: Document) -> _RouteSpec:
    return route.read("spec", _RouteSpec)


def _import_of(exposure: Exposure, member: str) -> str:
    return exposure.name_with(f"fleet-{member}")


def _split(exposure: Exposure, backends: list[Body], ours: list[Body], parts: dict[str, float]) -> list[Body]:
    def parts_of(backend: Body) -> list[tuple[Body, float]]:
        split = parts.items() if backend in ours else ()
        return [(backend | {"name": _import_of(exposure, name)}, part) for name, part in split]

    return reweighed(backends, 1, parts_of)


def _mirror(exposure: Exposure, backend: Body, member: str, fraction: float) -> Body:
    port = {"port": backend["port"]} if "port" in backend else {}
    mirror: Body = {"backendRef": _IMPORT | {"name": _import_of(exposure, member)} | port}
    millionths = max(1, round(fraction * _MILLION))
    percent, remainder = divmod(millionths, _MILLION // 100)
    mirror |= {"fraction": {"numerator": millionths, "denominator": _MILLION}} if remainder else {"percent": percent}
    return {"type": "RequestMirror", "requestMirror": mirror}


def _own_routes(exposure: Exposure) -> Iterator[Body]:
    """For callers inside a mesh, on each port for which the user has attached no route to the Service."""
    ref = exposure.service.ref
    routes = [each for kind in ROUTES for each in exposure.hub.objects.read_all(kind, ref.namespace, _read)]
    require_placed(exposure, [each for each, _ in routes if ref.name in services_reached(each)])
    # A parent without a kind is a Gateway.
    parents = (each for _, spec in routes for each in spec.parent_refs if each.kind)
    taken = {each.port for each in parents if each.service_in(ref.namespace) == ref.name}
    for port in (each.port for each in exposure.spec.ports if each.may_be_http and not taken & {None, each.port}):
        to = {"name": ref.name, "port": port}
        spec = {"parentRefs": [{"group": "", "kind": "Service"} | to, _IMPORT | to], "rules": [{"backendRefs": [to]}]}
        route = exposure.made(VERSION, "HTTPRoute", exposure.name_with(f"fleet-{port}"), spec=spec)
        steer(exposure, Document(route))
        yield route
