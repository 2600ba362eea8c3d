"""Istio's DestinationRule, and the VirtualServices that weigh and mirror by its subsets."""

from collections.abc import Iterator
from copy import deepcopy

from moorage.api.documents import Body, Document, Ref, map_at, maps_among, maps_in
from moorage.api.errors import InputError
from moorage.api.meta import Count, Labels, Model
from moorage.api.selectors import LabelSelector
from moorage.fleet.decide.meshes.exposure import Exposure, inside, label_of
from moorage.fleet.decide.meshes.localities import locality_setting
from moorage.fleet.decide.meshes.steering import mirrors, require_placed, reweighed, weights

VERSION = "networking.istio.io/v1"
RULE, ROUTE = (("networking.istio.io", kind) for kind in ("DestinationRule", "VirtualService"))
_CLUSTER = "topology.istio.io/cluster"
_PREFIX = "fleet"
_OUTLIER_DETECTION = {"consecutive5xxErrors": 5, "interval": "10s", "baseEjectionTime": "30s"}
# A lost cluster's endpoints stay listed until Envoy ejects them, and by default it ejects a tenth at most.
# Should it have ejected nearly all, it tries them all again rather than refuse every request.
_EJECTING_A_REGION = {"maxEjectionPercent": 100, "minHealthPercent": 1}


class _Destination(Model, frozen=True):
    host: str
    subset: str = ""


class _Backend(Model, frozen=True):
    destination: _Destination
    weight: Count = 0


class _Rule(Model, frozen=True):
    route: tuple[_Backend, ...] = ()
    mirrors: tuple[_Backend, ...] = ()
    mirror_percent: float | None = None


class _RouteSpec(Model, frozen=True):
    hosts: tuple[str, ...] = ()
    gateways: tuple[str, ...] = ()
    http: tuple[_Rule, ...] = ()
    tcp: tuple[_Rule, ...] = ()
    tls: tuple[_Rule, ...] = ()

    @property
    def destinations(self) -> list[_Destination]:
        rules = (*self.http, *self.tcp, *self.tls)
        return [each.destination for rule in rules for each in (*rule.route, *rule.mirrors)]


class _Subset(Model, frozen=True):
    name: str
    labels: Labels = {}


class _RuleSpec(Model, frozen=True):
    host: str = ""
    subsets: tuple[_Subset, ...] = ()
    workload_selector: LabelSelector | None = None


def istio(exposure: Exposure) -> Iterator[Body]:
    yield exposure.service.body
    yield from (_balanced(exposure, each) for each in _rules(exposure))
    if exposure.is_steered and not _has_route_for_callers(exposure):
        yield _own_route(exposure)


def steer(exposure: Exposure, route: Document) -> None:
    """Changes the route's body."""
    if route.ref[:2] != ROUTE or not exposure.is_steered:
        return
    _read_route(route)
    parts, copied = weights(exposure), mirrors(exposure)

    def in_member(destination: Body, member: str) -> Body:
        return deepcopy(destination) | {"subset": label_of(_PREFIX, member, destination.get("subset") or "")}

    def is_ours(backend: Body) -> bool:
        return _names(exposure.service.ref, backend["destination"]["host"])

    def parts_of(backend: Body) -> list[tuple[Body, float]]:
        split = parts.items() if is_ours(backend) else ()
        return [(backend | {"destination": in_member(backend["destination"], name)}, part) for name, part in split]

    for protocol in ("http", "tcp", "tls"):
        for rule in maps_among(map_at(route.body, "spec").get(protocol)):
            backends = maps_among(rule.get("route"))
            if not (ours := list(filter(is_ours, backends))):
                continue
            if copied and protocol == "http":
                main = max(ours, key=lambda each: each.get("weight", 0))["destination"]
                added = [_mirror(in_member(main, name), fraction * 100) for name, fraction in copied.items()]
                rule["mirrors"] = [*_take_mirrors(rule), *added]
            if parts:
                # A lone destination gets everything, whatever its weight.
                rule["route"] = reweighed(backends if backends[1:] else [ours[0] | {"weight": 1}], 0, parts_of)


def services_reached(route: Document) -> set[str]:
    """By name, in the route's namespace."""
    named = ((each.host.partition(".")[0], each.host) for each in _read_route(route).destinations)
    return {name for name, host in named if _names(route.ref._replace(name=name), host)}


def subsets_used(route: Body) -> set[tuple[str, str]]:
    """Those that stand for members, each with the name of its Service."""
    used = (each for each in maps_in(route.get("spec")) if str(each.get("subset")).startswith(f"{_PREFIX}-"))
    return {(str(each.get("host")).partition(".")[0], each["subset"]) for each in used}


def subsets_of(rule: Body) -> dict[tuple[str, str], Body]:
    """As `subsets_used`."""
    spec = map_at(rule, "spec")
    ours = (each for each in maps_among(spec.get("subsets")) if str(each.get("name")).startswith(f"{_PREFIX}-"))
    return {(str(spec.get("host")).partition(".")[0], each["name"]): each for each in ours}


def _read_route(route: Document) -> _RouteSpec:
    return route.read("spec", _RouteSpec)


def _read_rule(rule: Document) -> _RuleSpec:
    return rule.read("spec", _RuleSpec)


def _names(service: Ref, host: str) -> bool:
    """Istio completes only a name without dots."""
    return host == service.name or host.startswith(f"{service.name}.{service.namespace}.svc.")


def _host(service: Ref) -> str:
    return f"{service.name}.{service.namespace}.svc.cluster.local"


def _rules(exposure: Exposure) -> list[Body]:
    """The user's for this host, whatever their names: of two for one host, Istio takes only the older's settings."""
    ref = exposure.service.ref
    found = exposure.hub.objects.read_all(RULE, ref.namespace, _read_rule)
    own = [(each, spec) for each, spec in found if _names(ref, spec.host or each.ref.name)]
    rules = [exposure.copy_of(each) for each, _ in own]
    if all(spec.workload_selector is not None for _, spec in own):
        is_taken = any(each.ref.name == ref.name for each, _ in found)
        made = exposure.made if is_taken else exposure.beside
        rules.append(made(VERSION, RULE[1], exposure.name_with(_PREFIX) if is_taken else ref.name))
    return rules


def _balanced(exposure: Exposure, rule: Body) -> Body:
    spec = inside(rule, "spec")
    spec.setdefault("host", _host(exposure.service.ref))
    setting = {"enabled": True} | locality_setting(exposure)
    must_survive = any(each.workload.policy.slo.survive for each in exposure.decisions)
    for traffic in _traffic_policies(spec):
        inside(traffic, "loadBalancer")["localityLbSetting"] = deepcopy(setting)
        own = inside(traffic, "outlierDetection") or _OUTLIER_DETECTION
        traffic["outlierDetection"] = own | _EJECTING_A_REGION if must_survive else _EJECTING_A_REGION | own
    if exposure.is_steered:
        subsets = maps_among(spec.get("subsets"))
        spec["subsets"] = subsets + [_in_member(each, name) for name in exposure.serving for each in ({}, *subsets)]
        names = [each.get("name") for each in spec["subsets"]]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise InputError(f"{Document(rule).ref}: spec.subsets: {twice} is the name of a member's subset")
    return rule


def _in_member(subset: Body, member: str) -> Body:
    labels = map_at(subset, "labels") | {_CLUSTER: member}
    return deepcopy(subset) | {"name": label_of(_PREFIX, member, subset.get("name", "")), "labels": labels}


def _traffic_policies(spec: Body) -> list[Body]:
    """The rule's own, and those of subsets and ports, which replace its settings rather than add to them."""
    subsets = (each.get("trafficPolicy") for each in maps_among(spec.get("subsets")))
    replacing = [each for each in subsets if isinstance(each, dict)]
    policies = [inside(spec, "trafficPolicy"), *replacing]
    ports = [port for each in policies for port in maps_among(each.get("portLevelSettings"))]
    for each in replacing:
        for field in ("loadBalancer", "outlierDetection"):
            each.setdefault(field, deepcopy(policies[0].get(field)))
    return policies + ports


def _has_route_for_callers(exposure: Exposure) -> bool:
    """Sidecars follow only one VirtualService for a host."""
    ref = exposure.service.ref
    routes = exposure.hub.objects.read_all(ROUTE, ref.namespace, _read_route)
    require_placed(exposure, [each for each, spec in routes if any(_names(ref, to.host) for to in spec.destinations)])
    return any(_names(ref, host) for _, spec in routes if "mesh" in (spec.gateways or ["mesh"]) for host in spec.hosts)


def _own_route(exposure: Exposure) -> Body:
    host, ports = _host(exposure.service.ref), exposure.spec.tcp_ports
    spec: Body = {"hosts": [host]}
    if any(each.may_be_http for each in ports):
        spec["http"] = [{"route": [{"destination": {"host": host}}]}]
    if opaque := [each.port for each in ports if not each.may_be_http]:
        spec["tcp"] = [
            {"match": [{"port": port}], "route": [{"destination": {"host": host, "port": {"number": port}}}]}
            for port in opaque
        ]
    route = exposure.made(VERSION, ROUTE[1], exposure.name_with(_PREFIX), spec=spec)
    steer(exposure, Document(route))
    return route


def _mirror(destination: Body, percent: float) -> Body:
    return {"destination": destination, "percentage": {"value": round(percent, 6)}}


def _take_mirrors(rule: Body) -> list[Body]:
    """The user's, as a list: Istio refuses a rule that has both `mirror` and `mirrors`."""
    if not (single := rule.pop("mirror", None)):
        return maps_among(rule.get("mirrors"))
    older, percentage = rule.pop("mirrorPercent", None), rule.pop("mirrorPercentage", None)
    if percentage is None:
        return [_mirror(single, 100 if older is None else older)]
    return [{"destination": single, "percentage": percentage}]
