"""Moorage's own objects: Cluster and PlacementPolicy."""

from typing import Annotated, Literal

import msgspec

from moorage.api.documents import Document, Ref
from moorage.api.kinds import group_of
from moorage.api.meta import Count, Int32, Model
from moorage.api.node import Taint, Toleration
from moorage.api.pod import Positive
from moorage.api.quantity import NO_RESOURCES, ResourceList
from moorage.api.selectors import EVERYTHING, LabelSelector, Requirement, Selector, compile_selector
from moorage.fleet.formats.canary import Canary
from moorage.fleet.formats.measured import Measured
from moorage.fleet.formats.model import (
    ANY_SITE,
    Amount,
    Bound,
    Conduct,
    Failover,
    NodePool,
    Objective,
    Policy,
    Preference,
    Rank,
    Rebalance,
    Relation,
    Share,
    Site,
    SiteFilter,
    Slo,
    Spread,
    Strategy,
    Target,
)
from moorage.fleet.formats.traffic import Mesh, Mirror, check_mesh_can

GroupedBy = Literal["cluster", "zone", "region", "provider"]


class SecretKey(Model, frozen=True):
    namespace: str
    name: str
    key: str = "kubeconfig"


class ClusterSpec(Model, frozen=True):
    provider: str = ""
    region: str = ""
    zones: tuple[str, ...] = ()
    taints: tuple[Taint, ...] = ()
    prices: dict[str, Amount] = {}
    speed: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 1
    latency_ms: dict[str, Amount] = {}
    node_pools: tuple[NodePool, ...] = ()
    storage: ResourceList = NO_RESOURCES
    """By storage class, the most that its volumes may add up to, those that exist included."""
    kubeconfig_secret: SecretKey | None = None


class Clusters(Model, frozen=True):
    names: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    label_selector: LabelSelector | None = None
    providers: tuple[str, ...] | None = None
    regions: tuple[str, ...] | None = None
    zones: tuple[str, ...] | None = None

    def compile(self) -> SiteFilter:
        fields = {"provider": self.providers, "region": self.regions, "zone": self.zones}
        return SiteFilter(
            None if self.names is None else frozenset(self.names),
            frozenset(self.exclude),
            compile_selector(self.label_selector) if self.label_selector else EVERYTHING,
            Selector(Requirement(key, "In", frozenset(values)) for key, values in fields.items() if values is not None),
        )


class WorkloadSelector(Model, frozen=True):
    api_version: str
    kind: str
    name: str = ""
    label_selector: LabelSelector | None = None

    def compile(self) -> Target:
        selector = compile_selector(self.label_selector) if self.label_selector else None
        return Target(self.api_version, self.kind, name=self.name, selector=selector)


class ReplicaBounds(Model, frozen=True):
    clusters: Clusters = Clusters()
    min_replicas: Count = 0
    max_replicas: Count | None = None

    def __post_init__(self) -> None:
        if self.max_replicas is not None and self.max_replicas < self.min_replicas:
            raise ValueError("maxReplicas is less than minReplicas")

    def compile(self) -> Bound:
        return Bound(self.clusters.compile(), self.min_replicas, self.max_replicas)


class SpreadSpec(Model, frozen=True):
    by: GroupedBy = "cluster"
    by_label: str = ""
    min_groups: Positive = 1
    max_groups: Positive | None = None

    def __post_init__(self) -> None:
        if self.max_groups is not None and self.max_groups < self.min_groups:
            raise ValueError("maxGroups is less than minGroups")
        if self.by_label and self.by != "cluster":
            raise ValueError("give by or byLabel, not both")

    def compile(self) -> Spread:
        return Spread(f"label {self.by_label}" if self.by_label else self.by, self.min_groups, self.max_groups)


class Neighbour(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    by: GroupedBy = "cluster"

    def compile(self, namespace: str, *, attracts: bool) -> Relation:
        return Relation(attracts, self.by, (Ref(group_of(self.api_version), self.kind, namespace, self.name),))


class PlacementPolicySpec(Model, frozen=True):
    workloads: Annotated[tuple[WorkloadSelector, ...], msgspec.Meta(min_length=1)]
    priority: Int32 = 0
    strategy: Strategy = "Divide"
    alpha: Share | None = None
    weights: dict[str, Amount] | None = None
    fewest_clusters: bool = False
    minimize: Objective | None = None
    demand: dict[str, Amount] = {}
    measured: Measured | None = None
    slo: Slo = Slo()
    clusters: Clusters = Clusters()
    groups: tuple[Clusters, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    bounds: tuple[ReplicaBounds, ...] = ()
    spread: tuple[SpreadSpec, ...] = ()
    near: tuple[Neighbour, ...] = ()
    apart: tuple[Neighbour, ...] = ()
    together: bool = False
    mesh: Mesh | None = None
    mirror: Mirror | None = None
    take_over: bool = False
    failover: Failover = Failover()
    rebalance: Rebalance = Rebalance()
    rollout: Literal["AllAtOnce", "OneAtATime"] = "AllAtOnce"
    canary: Canary | None = None

    def __post_init__(self) -> None:
        if (self.strategy == "Hybrid") != (self.alpha is not None):
            raise ValueError("alpha is required with strategy Hybrid, and allowed only with it")
        if (self.weights is not None) + self.fewest_clusters + (self.minimize is not None) > 1:
            raise ValueError("give only one of weights, fewestClusters and minimize")
        if self.strategy == "Replicate" and (self.weights is not None or self.fewest_clusters or self.groups):
            raise ValueError("strategy Replicate divides nothing, so it takes no weights, fewestClusters or groups")
        if self.weights is not None and not any(self.weights.values()):
            raise ValueError("weights needs one that is above 0")
        if self.mirror:
            check_mesh_can(self.mesh, "mirror", "mirror")
        if self.canary and any(each.traffic for each in self.canary.steps):
            check_mesh_can(self.mesh, "weigh", "canary.steps.traffic")
        if self.minimize == Objective():
            raise ValueError("minimize needs one of cost, latency, slowness and risk above 0")
        needs_demand = self.slo.latency_ms is not None or (self.minimize and self.minimize.latency)
        if needs_demand and not any(self.demand.values()):
            raise ValueError("demand is required with slo.latencyMs and with minimize.latency")
        if self.measured and not any(self.demand.values()):
            raise ValueError("demand is required with measured: it names the places, and holds until they are measured")
        if self.measured and self.measured.total and self.strategy == "Replicate":
            raise ValueError("strategy Replicate divides nothing, so it takes no measured.total")

    def tiers(self) -> tuple[Preference, ...]:
        allowed, groups = self.clusters.compile(), [each.compile() for each in self.groups]
        return tuple((allowed.both(group),) for group in groups or [ANY_SITE])


def site(document: Document) -> Site:
    fields = msgspec.structs.asdict(document.read("spec", ClusterSpec, strict=True))
    del fields["kubeconfig_secret"]
    return Site(document.ref.name, labels=dict(document.labels), **fields)


def policy(document: Document) -> Policy:
    spec, ref = document.read("spec", PlacementPolicySpec, strict=True), document.ref
    weights = tuple((SiteFilter(frozenset([name])), weight) for name, weight in (spec.weights or {}).items())
    near = [each.compile(ref.namespace, attracts=True) for each in spec.near]
    apart = [each.compile(ref.namespace, attracts=False) for each in spec.apart]
    return Policy(
        ref,
        precedence=(Rank.OWN, -spec.priority),
        targets=tuple(each.compile() for each in spec.workloads),
        strategy=spec.strategy,
        alpha=spec.alpha or 0,
        choices=(spec.tiers(),),
        tolerations=spec.tolerations,
        weights=weights or None,
        fewest=spec.fewest_clusters,
        minimize=spec.minimize,
        demand={place: amount for place, amount in spec.demand.items() if amount},
        measured=spec.measured,
        slo=spec.slo,
        bounds=tuple(each.compile() for each in spec.bounds),
        spread=tuple(each.compile() for each in spec.spread),
        relations=(*near, *apart),
        together=spec.together,
        mesh=spec.mesh,
        mirror=spec.mirror,
        conduct=Conduct(
            spec.take_over,
            spec.failover,
            spec.rebalance,
            one_at_a_time=spec.rollout == "OneAtATime",
            canary=spec.canary,
        ),
    )
