"""The objects that let a Service be called across clusters."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import NamedTuple

from moorage.api.documents import SERVICE, Body, Document, Ref, maps_in
from moorage.api.errors import InputError
from moorage.api.kinds import group_of
from moorage.api.meta import Labels, Model
from moorage.api.node import REGION
from moorage.fleet.decide.decision import Decision
from moorage.fleet.decide.webster import webster
from moorage.fleet.formats.model import Site
from moorage.fleet.formats.traffic import Mesh

_OUTLIER_DETECTION = {"consecutive5xxErrors": 5, "interval": "10s", "baseEjectionTime": "30s"}
# A lost cluster's endpoints stay listed until Envoy ejects them, and by default it ejects a tenth at most.
# Should it have ejected nearly all, it tries them all again rather than refuse every request.
_EJECTING_A_REGION = {"maxEjectionPercent": 100, "minHealthPercent": 1}
Flows = dict[str, dict[str, float]]
"""From each origin, how much goes to each destination."""


class _Port(Model, frozen=True):
    port: int
    target_port: int | str = 0
    protocol: str = "TCP"


class _ServiceSpec(Model, frozen=True):
    selector: Labels = {}
    ports: tuple[_Port, ...] = ()


class Exposure(NamedTuple):
    """One Service in one member."""

    service: Document
    """As the member gets it."""
    member: str
    decisions: Sequence[Decision]
    """Of the workloads that the Service selects."""
    sites: Mapping[str, Site]
    users_own: Callable[[Ref], Body | None]
    """A copy of the hub's object of that name, as the member gets it."""

    @property
    def serves(self) -> bool:
        """A member that has no replicas only calls."""
        return any(self.member in each.shares for each in self.decisions)

    def beside(self, api_version: str, kind: str, suffix: str = "") -> Body:
        """An object named after the Service: the user's if there is one, so that their fields survive."""
        ref = Ref(group_of(api_version), kind, self.service.ref.namespace, self.service.ref.name + suffix)
        bare = {"apiVersion": api_version, "kind": kind, "metadata": {"name": ref.name, "namespace": ref.namespace}}
        return self.users_own(ref) or bare

    def marked(self, field: str, marks: Mapping[str, str]) -> Body:
        """The Service with these labels or annotations, unless the user gave them other values."""
        meta = self.service.metadata
        return self.service.body | {"metadata": {**meta, field: {**marks, **(meta.get(field) or {})}}}


def service_of(ref: Ref) -> Ref | None:
    """The Service for which a mesh adds an object of this kind and name."""
    match ref[:2]:
        case ("multicluster.x-k8s.io", "ServiceExport") | ("networking.istio.io", "DestinationRule"):
            return Ref(*SERVICE, ref.namespace, ref.name)
        case "skupper.io", "Connector" | "Listener":
            return Ref(*SERVICE, ref.namespace, ref.name.rpartition("-")[0])
    return None


def _submariner(exposure: Exposure) -> Iterator[Body]:
    if exposure.serves:
        yield exposure.service.body
        yield exposure.beside("multicluster.x-k8s.io/v1alpha1", "ServiceExport")


def _cilium(exposure: Exposure) -> Iterator[Body]:
    shared = {} if exposure.serves else {"service.cilium.io/shared": "false"}
    yield exposure.marked("annotations", {"service.cilium.io/global": "true"} | shared)


def _linkerd(exposure: Exposure) -> Iterator[Body]:
    if exposure.serves:
        yield exposure.marked("labels", {"mirror.linkerd.io/exported": "true"})


def _skupper(exposure: Exposure) -> Iterator[Body]:
    ref, spec = exposure.service.ref, exposure.service.read("spec", _ServiceSpec)
    if exposure.serves:
        yield exposure.service.body
    # Skupper carries only TCP, and finds pods only by a selector.
    for port in (each for each in spec.ports if each.protocol == "TCP" and spec.selector):
        key = f"{ref.name}.{ref.namespace}.{port.port}"
        # A Listener makes a Service named as its host, which must not be the real Service.
        ends: dict[str, Body] = {"Listener": {"host": f"{ref.name}-fleet", "port": port.port}}
        if exposure.serves:
            selector = ",".join(f"{label}={value}" for label, value in sorted(spec.selector.items()))
            ends["Connector"] = {"selector": selector, "port": _container_port(exposure, port)}
        for kind, fields in ends.items():
            end = exposure.beside("skupper.io/v2alpha1", kind, f"-{port.port}")
            yield end | {"spec": {"routingKey": key} | fields | _inside(end, "spec")}


def _container_port(exposure: Exposure, port: _Port) -> int:
    target = port.target_port or port.port
    if isinstance(target, int):
        return target
    site = exposure.sites[exposure.member]
    for fields in maps_in([each.workload.body_for(site) for each in exposure.decisions]):
        if fields.get("name") == target and "containerPort" in fields:
            return int(fields["containerPort"])
    raise InputError(f"{exposure.service.origin}: spec.ports: no container has a port named {target}")


def _istio(exposure: Exposure) -> Iterator[Body]:
    ref, rule = exposure.service.ref, exposure.beside("networking.istio.io/v1", "DestinationRule")
    spec = _inside(rule, "spec")
    spec.setdefault("host", f"{ref.name}.{ref.namespace}.svc.cluster.local")
    setting = {"enabled": True} | _localities(exposure)
    must_survive = any(each.workload.policy.slo.survive for each in exposure.decisions)
    for traffic in _traffic_policies(spec):
        _inside(traffic, "loadBalancer")["localityLbSetting"] = deepcopy(setting)
        own = _inside(traffic, "outlierDetection") or _OUTLIER_DETECTION
        traffic["outlierDetection"] = own | _EJECTING_A_REGION if must_survive else _EJECTING_A_REGION | own
    yield exposure.service.body
    yield rule


def _traffic_policies(spec: Body) -> list[Body]:
    """The rule's own, and those of subsets and ports, which replace its settings rather than add to them."""
    subsets = (each.get("trafficPolicy") for each in _maps(spec.get("subsets")))
    replacing = [each for each in subsets if isinstance(each, dict)]
    policies = [_inside(spec, "trafficPolicy"), *replacing]
    ports = [port for each in policies for port in _maps(each.get("portLevelSettings"))]
    for each in replacing:
        for field in ("loadBalancer", "outlierDetection"):
            each.setdefault(field, deepcopy(policies[0].get(field)))
    return policies + ports


def _localities(exposure: Exposure) -> Body:
    """Under `distribute`, Istio ignores failover and drops the endpoints of every region that is left out.

    So where the plan sends all of this member's traffic to one region, that region gets priority instead. Where it
    splits the traffic, every region that serves keeps a part, and Envoy shares out the part of one that fails.
    """
    sites, home = exposure.sites, exposure.sites[exposure.member].region
    flows = _flows_between_regions(exposure.decisions, sites)
    serving = {sites[name].region for each in exposure.decisions for name in each.shares}
    first, *others = flows.get(home) or serving
    if not others and home in ("", first):
        # Without the label, callers would keep to their own zone too, which the plan does not size for.
        return {"failoverPriority": [REGION]}
    if not others and home not in serving:
        return {"failover": [{"from": home, "to": first}]}
    distribute = [{"from": f"{origin}/*", "to": _percentages(flows[origin], serving)} for origin in sorted(flows)]
    return {"distribute": distribute}


def _percentages(flows: Mapping[str, float], serving: Collection[str]) -> dict[str, int]:
    """Istio takes whole numbers from 1 that add up to 100."""
    regions = sorted(serving, key=lambda each: (-flows.get(each, 0), each))[:100]
    weights = {each: flows.get(each, 0) for each in regions}
    parts = webster(100 - len(regions), weights, given=dict.fromkeys(regions, 1))
    return {f"{region}/*": part for region, part in sorted(parts.items())}


def _flows_between_regions(decisions: Sequence[Decision], sites: Mapping[str, Site]) -> Flows:
    """Workloads behind one Service, such as a release and its canary, count by their replicas."""
    flows: Flows = defaultdict(lambda: defaultdict(float))
    for decision in decisions:
        if unplaced := [name for name in decision.shares if not sites[name].region]:
            policy = decision.workload.policy
            raise InputError(f"{policy.ref}: spec.mesh: Istio routes by region, and cluster {unplaced[0]} has none")
        for origin, amounts in _flows_to_clusters(decision, sites).items():
            for name, amount in sorted(amounts.items()):
                flows[origin][sites[name].region] += sum(decision.shares.values()) * amount / sum(amounts.values())
    return flows


def _flows_to_clusters(decision: Decision, sites: Mapping[str, Site]) -> Mapping[str, Mapping[str, float]]:
    """The plan's routing. From a member's region that it does not cover, traffic follows the shares."""
    routing, demand = decision.figures.routing, decision.workload.policy.demand
    routed: Flows = defaultdict(lambda: defaultdict(float))
    for place, fractions in routing.flows.items() if routing else ():
        origin = (sites[place].region if place in sites else "") or place
        for name, fraction in fractions.items():
            routed[origin][name] += demand[place] * fraction
    regions = filter(None, (sites[name].region for name in (*decision.allowed, *decision.shares)))
    return dict.fromkeys(regions, decision.shares) | routed


def _maps(items: object) -> list[Body]:
    return [each for each in items if isinstance(each, dict)] if isinstance(items, list) else []


def _inside(fields: Body, *path: str) -> Body:
    """The map at this path, which is made if there is none."""
    for key in path:
        if not isinstance(fields.get(key), dict):
            fields[key] = {}
        fields = fields[key]
    return fields


MESHES: dict[Mesh, Callable[[Exposure], Iterator[Body]]] = {
    "Submariner": _submariner,
    "Cilium": _cilium,
    "Istio": _istio,
    "Linkerd": _linkerd,
    "Skupper": _skupper,
    "GatewayAPI": _submariner,
}
