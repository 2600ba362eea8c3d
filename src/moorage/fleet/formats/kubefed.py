"""KubeFed's federated kinds, ReplicaSchedulingPreference and KubeFedCluster."""

from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from moorage.api.decoding import unknown_fields
from moorage.api.documents import Body, Document, Ref, Warn, is_cluster_scoped
from moorage.api.errors import InputError
from moorage.api.meta import Count, Model
from moorage.api.pod import Named
from moorage.api.selectors import LabelSelector, compile_selector
from moorage.fleet.formats.health import health_taints
from moorage.fleet.formats.model import ANY_SITE, Bound, Override, Policy, Rank, Site, SiteFilter, one_choice
from moorage.fleet.formats.patches import patched, value_at

TYPES_GROUP = "types.kubefed.io"
SCHEDULING_GROUP = "scheduling.kubefed.io"
API_VERSIONS = {
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("ConfigMap", "Secret", "Service", "ServiceAccount", "Namespace", "PersistentVolumeClaim"), "v1"),
    **dict.fromkeys(("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"), "rbac.authorization.k8s.io/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    **dict.fromkeys(("Ingress", "NetworkPolicy"), "networking.k8s.io/v1"),
}
_BARRED = ("/kind", "/metadata/name", "/metadata/namespace", "/metadata/generateName")


class _ClusterStatus(Model, frozen=True):
    region: str = ""
    zones: tuple[str, ...] = ()


def site(document: Document) -> Site:
    status = document.read("status", _ClusterStatus)
    return Site(
        document.ref.name,
        region=status.region,
        zones=status.zones,
        labels=dict(document.labels),
        taints=health_taints(document),
    )


class _Placement(Model, frozen=True):
    clusters: tuple[Named, ...] | None = None
    cluster_selector: LabelSelector | None = None

    def compile(self) -> SiteFilter:
        if self.clusters is not None:
            return SiteFilter(frozenset(each.name for each in self.clusters))
        if self.cluster_selector is not None:
            return SiteFilter(labels=compile_selector(self.cluster_selector))
        return SiteFilter(frozenset())


class _Patch(Model, frozen=True):
    path: str
    op: Literal["add", "remove", "replace"] = "replace"
    value: Any = None

    def __post_init__(self) -> None:
        if self.path in _BARRED:
            raise ValueError(f"{self.path} cannot be overridden")

    def apply(self, body: Body) -> Body:
        # `replace` is the default, so people use it for fields that the template leaves out, such as replicas.
        sets_field = self.op == "replace" and isinstance(value_at(body, self.path.rpartition("/")[0]), dict)
        result: Body = patched(body, "add" if sets_field else self.op, self.path, self.value)
        return result


class _ClusterOverrides(Model, frozen=True):
    cluster_name: str
    cluster_overrides: tuple[_Patch, ...] = ()

    def compile(self, origin: str) -> list[Override]:
        sites = SiteFilter(frozenset([self.cluster_name]))
        return [Override(origin, sites, each.apply) for each in self.cluster_overrides]


class _FederatedSpec(Model, frozen=True):
    template: dict[str, Any] = {}
    placement: _Placement = _Placement()
    overrides: tuple[_ClusterOverrides, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.template.get("metadata", {}), dict):
            raise ValueError("template.metadata must be a map")
        if not isinstance(self.template.get("apiVersion", ""), str):
            raise ValueError("template.apiVersion must be text")


class _Preference(Model, frozen=True):
    weight: Count = 0
    min_replicas: Count = 0
    max_replicas: Count | None = None

    def __post_init__(self) -> None:
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError("maxReplicas is less than minReplicas")


class _PreferenceSpec(Model, frozen=True):
    target_kind: str
    total_replicas: Count
    clusters: dict[str, _Preference] = {}
    rebalance: bool = False
    intersect_with_cluster_selector: bool = False


class Federated(NamedTuple):
    document: Document
    policy: Policy
    overrides: list[Override]


def unwrap(wrapper: Document, namespace: Document | None, preference: Document | None, warn: Warn) -> Federated:
    """`namespace` is the FederatedNamespace that holds it, and `preference` its ReplicaSchedulingPreference."""
    spec = wrapper.read("spec", _FederatedSpec, warn=warn)
    sites, policy = spec.placement.compile(), Policy(wrapper.ref, precedence=(Rank.OWN, 0))
    if preference:
        wish = _read_preference(preference, warn)
        policy = _divided(policy, wish)
        if not wish.intersect_with_cluster_selector:
            sites = ANY_SITE
    if namespace:
        sites = sites.both(namespace.read("spec", _FederatedSpec).placement.compile())
    if sites.names == frozenset():
        # "Nowhere" is how KubeFed withdraws an object. It is no shortfall, which would keep the present shares.
        policy = replace(policy, strategy="Divide", replicas=0, bounds=())
    overrides = [override for each in spec.overrides for override in each.compile(wrapper.origin)]
    return Federated(_inner(wrapper, spec.template), replace(policy, choices=one_choice(sites)), overrides)


def target_of(preference: Document) -> Ref:
    ref = preference.ref
    return Ref(TYPES_GROUP, preference.read("spec", _PreferenceSpec).target_kind, ref.namespace, ref.name)


def _inner(wrapper: Document, template: Body) -> Document:
    ref = wrapper.ref
    kind = ref.kind.removeprefix("Federated")
    api_version = template.get("apiVersion") or API_VERSIONS.get(kind)
    if api_version is None:
        raise InputError(f"{wrapper.origin}: spec.template.apiVersion: is needed for the kind {kind}")
    is_global = is_cluster_scoped(api_version, kind)
    identity = {"name": ref.name} if is_global else {"name": ref.name, "namespace": ref.namespace}
    header = {"apiVersion": api_version, "kind": kind, "metadata": template.get("metadata", {}) | identity}
    return Document(header | template | header, wrapper.location)


def _read_preference(preference: Document, warn: Warn) -> _PreferenceSpec:
    wish = preference.read("spec", _PreferenceSpec, warn=warn)
    for name in wish.clusters:
        given = preference.body["spec"]["clusters"][name]
        for path, hint in unknown_fields(given, _Preference, f"spec.clusters.{name}"):
            warn(f"{preference.origin}: {path} is not honoured{hint}")
    return wish


def _divided(policy: Policy, wish: _PreferenceSpec) -> Policy:
    preferences = wish.clusters or {"*": _Preference(weight=1)}
    others = SiteFilter(exclude=frozenset(preferences) - {"*"})
    entries = [(others if name == "*" else SiteFilter(frozenset([name])), each) for name, each in preferences.items()]
    return replace(
        policy,
        strategy="Divide",
        replicas=wish.total_replicas,
        weights=tuple((sites, float(each.weight)) for sites, each in entries),
        keeps_present=not wish.rebalance,
        bounds=tuple(Bound(sites, each.min_replicas, each.max_replicas) for sites, each in entries),
    )
