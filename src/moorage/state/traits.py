"""What a pod's spec means to the scheduler, worked out once for all the pods that share it."""

from collections.abc import Container, Hashable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.api.gpu_shares import names as of_shares
from moorage.api.injectors import INJECTORS
from moorage.api.node import GPU, Toleration
from moorage.api.pod import RESERVER, Pod, PodAffinityTerm, PodSpec, TopologySpreadConstraint
from moorage.api.quantity import scheduling_units
from moorage.api.requests import Resize, pod_requests, resize_of
from moorage.api.selectors import NOTHING, NodeSelector, PreferredSchedulingTerm, Selector, compile_selector
from moorage.state.cache import BoundedCache
from moorage.state.loads import load_of_pod

if TYPE_CHECKING:
    from moorage.api.gpu_shares.model import Sharing

ANY_ADDRESS = "0.0.0.0"
# What scoring assumes of a container that states no request, in thousandths.
_PADDING = {"cpu": 100, "memory": 200 * 2**20 * 1000}
_ONE_POD = ("pods", 1, 1)
_ADDED_BY_OPERATORS = ("init-pytorch", "kubectl-delivery", "wait-gcs-ready", "wait-for-tls-ip-san")
"""The init containers that Kubeflow's operators and KubeRay put into the pods that they make."""
_ADDED = frozenset(_ADDED_BY_OPERATORS).union(*(each.containers for each in INJECTORS))
_ADDED_IN_RAY = _ADDED | {"collector"}
_NEEDS_OF_SIDECARS = ("cpu", "memory", "ephemeral-storage")


class Templated(NamedTuple):
    """A pod's requests as its workload's template has them, by the kind of that workload."""

    of_ray: dict[str, int]
    of_others: dict[str, int]


class Demand(msgspec.Struct, frozen=True, gc=False):
    """A pod's requests in scheduling units."""

    requests: dict[str, int]
    """Amounts above zero, with one of `pods`."""
    charges: list[tuple[str, int, int]]
    """For each resource, the request, and what NodeResourcesFit's score counts once the pod is placed."""
    scored: dict[str, int]
    """What that score counts for the incoming pod. Upstream leaves pod-level requests out of this one."""
    templated: Templated | None = None
    """Only if an operator or a webhook may have added a container."""
    unadvertised: dict[str, int] | None = None
    """Requests that only describe a share of a GPU. Quotas count them, and nodes do not."""


class PodMatcher(NamedTuple):
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector = NOTHING

    def matches(self, namespace: str, namespace_labels: Mapping[str, str], labels: Mapping[str, str]) -> bool:
        in_scope = namespace in self.namespaces or self.namespace_selector.matches(namespace_labels)
        return in_scope and self.selector.matches(labels)

    @property
    def only_namespace(self) -> str | None:
        return min(self.namespaces) if len(self.namespaces) == 1 and self.namespace_selector == NOTHING else None


class Term(NamedTuple):
    """One term of a pod's affinity or anti-affinity."""

    matcher: PodMatcher
    topology_key: str
    repels: bool
    weight: int
    """0 for a required term."""


class SpreadRule(NamedTuple):
    matcher: PodMatcher
    constraint: TopologySpreadConstraint


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str


class NodeChoice(NamedTuple):
    """A pod's node selector and required node affinity."""

    labels: Selector
    terms: NodeSelector | None


class Traits(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Interned, so that identity stands for equality. Each part is hashable, for the caches that read only it."""

    namespace: str
    demand: Demand
    node_choice: NodeChoice
    preferred_nodes: tuple[PreferredSchedulingTerm, ...]
    tolerations: tuple[Toleration, ...]
    terms: tuple[Term, ...]
    spread: tuple[SpreadRule, ...]
    ports: tuple[HostPort, ...]
    images: tuple[str, ...]
    unsupported: str
    """Why the pod is placed nowhere: Moorage does not honour, or cannot read, something that it asks for."""
    load: int
    rules: object
    """The same for traits that differ only in their demand."""
    plain: "Traits | None" = None
    """Where a queue's flavor has been added, the traits without it."""
    may_share: bool = False
    """It requests something that makes its annotations and labels worth a look."""
    sharing: "Sharing | None" = None


class TraitsInterner:
    def __init__(self, *, live: bool = False, has_hami_extender: bool = False) -> None:
        """Live, a pod that wants a share of a GPU is refused, unless its project's extender is there to bind it."""
        self._live, self._has_hami_extender = live, has_hami_extender
        # Replicas often share one spec object, which saves encoding it. Holding the spec keeps its id unique.
        self._by_identity: dict[int, tuple[PodSpec, Traits]] = {}
        self._by_content: BoundedCache[Hashable, Traits] = BoundedCache(8192)
        self._by_rules: BoundedCache[Hashable, Traits] = BoundedCache(1024)
        self._encode = msgspec.json.Encoder().encode  # Quantities in thousandths can outgrow MessagePack's integers.
        # Pods come in runs that differ at most in their containers, and comparing is quicker than encoding.
        self._last_rest: object = None
        self._last_rest_json = b""

    def of(self, pod: Pod) -> Traits:
        spec, meta = pod.spec, pod.metadata
        resized = resize_of(spec, pod.status)
        known = self._by_identity.get(id(spec))
        if known is not None and known[1].namespace == meta.namespace and not resized:
            traits = known[1]
        else:
            traits = self._of_content(pod, resized)
        if meta.annotations or traits.may_share or of_shares.GPU_GROUP in meta.labels:
            traits = self._with_sharing(pod, traits)
        if not (meta.annotations and pod.unreadable):
            return traits
        key, why = (traits, pod.unreadable), f"Moorage cannot read this pod: {pod.unreadable}"
        return self._by_content.get(key) or self._by_content.keep(key, replace(traits, unsupported=why, rules=object()))

    def _with_sharing(self, pod: Pod, traits: Traits) -> Traits:
        given, labels, requests = pod.metadata.annotations, pod.metadata.labels, traits.demand.requests
        if traits.may_share and labels.get("app") == RESERVER and not self._live:
            return self._by_content.get((traits, GPU)) or self._by_content.keep((traits, GPU), _without(traits, {GPU}))
        is_marked = of_shares.GPU_GROUP in labels or not of_shares.POD_ANNOTATIONS.isdisjoint(given)
        if not is_marked and of_shares.RESOURCES.isdisjoint(requests):
            return traits
        from moorage.api.gpu_shares.model import HAMI
        from moorage.api.gpu_shares.reading import sharing_of, why_not_live

        if (sharing := sharing_of(pod)) is None:
            return traits
        if known := self._by_content.get((traits, sharing)):
            return known
        why = traits.unsupported or sharing.fault
        if self._live and not (why or sharing.is_plain or (sharing.project == HAMI and self._has_hami_extender)):
            why = why_not_live(sharing)
        made = _without(traits, of_shares.UNADVERTISED)
        unadvertised = {name: amount for name, amount in requests.items() if name in of_shares.UNADVERTISED}
        demand, rules = replace(made.demand, unadvertised=unadvertised), object() if why else traits.rules
        return self._by_content.keep(
            (traits, sharing), replace(made, demand=demand, unsupported=why, rules=rules, sharing=sharing)
        )

    def _of_content(self, pod: Pod, resized: Resize | None) -> Traits:
        spec, labels, spread = pod.spec, pod.metadata.labels, pod.spec.topology_spread_constraints
        keyed = tuple([(key, labels.get(key)) for each in spread for key in each.match_label_keys]) if spread else ()
        if (rest := _rest_of(spec)) != self._last_rest:
            self._last_rest, self._last_rest_json = rest, self._encode(rest)
        rules = (pod.metadata.namespace, self._last_rest_json, keyed)
        key = (rules, self._encode(_sized_parts_of(spec)), resized and repr(resized))
        traits = self._by_content.get(key) or self._by_content.keep(key, self._new(pod, rules, resized))
        if not (keyed or resized or spec.node_name):  # A running pod's spec is its own.
            if len(self._by_identity) >= _MOST_SPECS:
                self._by_identity.clear()
            self._by_identity[id(spec)] = spec, traits
        return traits

    def _new(self, pod: Pod, rules: Hashable, resized: Resize | None) -> Traits:
        spec = pod.spec
        names, has_ports, needs_padding, may_have_additions = [], False, False, False
        for container in spec.init_containers + spec.containers:
            names.append(container.image)
            requests = container.resources.requests
            if "cpu" not in requests or "memory" not in requests:
                needs_padding = True
            if container.ports:
                has_ports = True
            if container.name in _ADDED_IN_RAY:
                may_have_additions = True
        demand, ports = _demand(spec, resized, needs_padding), _host_ports(spec) if has_ports else ()
        if may_have_additions:
            tables = [_templated(demand.requests, spec, resized, each) for each in (_ADDED_IN_RAY, _ADDED)]
            demand = replace(demand, templated=Templated(*tables))
        key = (rules, images := tuple(names), ports)
        if alike := self._by_rules.get(key):
            return replace(alike, demand=demand, load=load_of_pod(demand.charges, ports), may_share=_may_share(demand))
        return self._by_rules.keep(key, _traits(pod, demand, ports, images))


_MOST_SPECS = 2048
_SIZED_PARTS = ("containers", "init_containers", "resources")
# These differ between replicas, and are kept with each pod.
_OWN_PARTS = ("node_name", "volumes", "resource_claims")
_sized_parts_of = attrgetter(*_SIZED_PARTS)
_rest_of = attrgetter(*[name for name in PodSpec.__struct_fields__ if name not in _SIZED_PARTS + _OWN_PARTS])
_ANY_NODE = NodeChoice(Selector(), None)


def _traits(pod: Pod, demand: Demand, ports: tuple[HostPort, ...], images: tuple[str, ...]) -> Traits:
    spec, namespace = pod.spec, pod.metadata.namespace
    nodes = spec.affinity.node_affinity
    unsupported = {
        "spec.workloadRef is": spec.workload_ref,
        "spec.schedulingGroup is": spec.scheduling_group,
    }
    return Traits(
        namespace,
        demand,
        NodeChoice(Selector.of_labels(spec.node_selector), nodes.required)
        if spec.node_selector or nodes.required is not None
        else _ANY_NODE,
        nodes.preferred,
        spec.tolerations,
        _terms(spec, namespace),
        tuple([_spread_rule(each, pod) for each in spec.topology_spread_constraints]),
        ports,
        images,
        next((f"{what} not supported by Moorage" for what, value in unsupported.items() if value), ""),
        load_of_pod(demand.charges, ports),
        rules=object(),
        may_share=_may_share(demand),
    )


def _may_share(demand: Demand) -> bool:
    return GPU in demand.requests or not of_shares.RESOURCES.isdisjoint(demand.requests)


def _without(traits: Traits, resources: Container[str]) -> Traits:
    demand = traits.demand
    requests, scored = (
        {name: amount for name, amount in table.items() if name not in resources}
        for table in (demand.requests, demand.scored)
    )
    charges = [each for each in demand.charges if each[0] not in resources]
    demand = replace(demand, requests=requests, charges=charges, scored=scored)
    return replace(traits, demand=demand, load=load_of_pod(charges, traits.ports))


def _demand(spec: PodSpec, resized: Resize | None, needs_padding: bool) -> Demand:
    requests = pod_requests(spec, resized=resized)
    units, charges = {}, []
    for name, amount in scheduling_units(requests).items():
        if amount and name != "pods":
            units[name] = amount
            charges.append((name, amount, amount))
    units["pods"] = 1
    if not (resized or spec.resources.requests or needs_padding):
        charges.append(_ONE_POD)
        return Demand(units, charges, units)
    padding = (
        {name: _PADDING[name] for name in _PADDING if name not in requests} if spec.resources.requests else _PADDING
    )
    padded = scheduling_units(pod_requests(spec, resized=resized, missing=padding)) | {"pods": 1}
    charges = [(name, units.get(name, 0), amount) for name, amount in padded.items() if amount]
    return Demand(units, charges, scheduling_units(pod_requests(spec, missing=_PADDING, pod_level=False)))


def _templated(
    requests: dict[str, int], spec: PodSpec, resized: Resize | None, added: frozenset[str]
) -> dict[str, int]:
    """Devices always count, or a container's name would get them past the quota."""
    first, main = (
        tuple([each for each in part if each.name not in added]) for part in (spec.init_containers, spec.containers)
    )
    own = _demand(replace(spec, init_containers=first, containers=main), resized, False).requests
    return own | {name: amount for name, amount in requests.items() if name not in _NEEDS_OF_SIDECARS}


def _terms(spec: PodSpec, namespace: str) -> tuple[Term, ...]:
    terms = []
    for repels, rules in ((False, spec.affinity.pod_affinity), (True, spec.affinity.pod_anti_affinity)):
        for term in rules.required:
            terms.append(Term(_matcher(term, namespace), term.topology_key, repels, 0))
        for weighted in rules.preferred:
            term = weighted.pod_affinity_term
            terms.append(Term(_matcher(term, namespace), term.topology_key, repels, weighted.weight))
    return tuple(terms)


def _matcher(term: PodAffinityTerm, own_namespace: str) -> PodMatcher:
    namespaces = term.namespaces or ((own_namespace,) if term.namespace_selector is None else ())
    return PodMatcher(
        compile_selector(term.label_selector), frozenset(namespaces), compile_selector(term.namespace_selector)
    )


def _spread_rule(constraint: TopologySpreadConstraint, pod: Pod) -> SpreadRule:
    # Before 1.34 the API server left matchLabelKeys to the scheduler. Merging twice changes nothing.
    labels = pod.metadata.labels
    own = Selector.of_labels({key: labels[key] for key in constraint.match_label_keys if key in labels})
    selector = Selector(compile_selector(constraint.label_selector) | own)
    return SpreadRule(PodMatcher(selector, frozenset([pod.metadata.namespace])), constraint)


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    lasting = spec.containers + tuple([each for each in spec.init_containers if each.is_sidecar])
    return tuple(
        [
            HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)
            for container in lasting
            for port in container.ports
            if port.host_port
        ]
    )
