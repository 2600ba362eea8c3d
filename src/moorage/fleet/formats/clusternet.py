"""Clusternet's Subscription and ManagedCluster."""

from collections.abc import Iterator
from typing import Literal

from moorage.api.documents import Document, Warn, is_cluster_scoped
from moorage.api.meta import Count, Model
from moorage.api.node import Taint, Toleration
from moorage.api.selectors import LabelSelector, compile_selector
from moorage.fleet.formats.health import health_taints
from moorage.fleet.formats.model import Policy, Rank, Site, SiteFilter, Spread, Target, one_choice


class _ClusterSpec(Model, frozen=True):
    cluster_id: str = ""
    taints: tuple[Taint, ...] = ()


def site(document: Document) -> Site:
    spec = document.read("spec", _ClusterSpec)
    implied = {"clusters.clusternet.io/cluster-id": spec.cluster_id} if spec.cluster_id else {}
    taints = spec.taints + health_taints(document)
    return Site(document.ref.name, labels=implied | dict(document.labels), taints=taints)


class _Feed(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    namespace: str = ""

    def compile(self, default_namespace: str) -> Target:
        is_global = is_cluster_scoped(self.api_version, self.kind, self.namespace)
        namespace = "" if is_global else self.namespace or default_namespace
        return Target(self.api_version, self.kind, namespace, self.name)


class _SubGroupStrategy(Model, frozen=True):
    min_clusters: Count = 0


class _Subscriber(Model, frozen=True):
    cluster_affinity: LabelSelector | None = None
    weight: Count = 0
    sub_group_strategy: _SubGroupStrategy = _SubGroupStrategy()

    @property
    def sites(self) -> SiteFilter:
        return SiteFilter(labels=compile_selector(self.cluster_affinity))


class _DynamicDividing(Model, frozen=True):
    strategy: Literal["Spread", "Binpack"] = "Spread"
    min_clusters: Count = 0
    max_clusters: Count = 0

    def __post_init__(self) -> None:
        if 0 < self.max_clusters < self.min_clusters:
            raise ValueError("maxClusters is less than minClusters")


class _Dividing(Model, frozen=True):
    type: Literal["Static", "Dynamic"] = "Static"
    dynamic_dividing: _DynamicDividing = _DynamicDividing()


class _SubscriptionSpec(Model, frozen=True):
    feeds: tuple[_Feed, ...]
    subscribers: tuple[_Subscriber, ...]
    cluster_tolerations: tuple[Toleration, ...] = ()
    scheduling_strategy: Literal["Replication", "Dividing"] = "Replication"
    dividing_scheduling: _Dividing = _Dividing()
    scheduling_by_sub_group: bool = False
    scheduler_name: str = "default"
    preemption_policy: str = "PreemptLowerPriority"
    """The server fills this in."""

    @property
    def dividing(self) -> Literal["Static", "Dynamic"] | None:
        return self.dividing_scheduling.type if self.scheduling_strategy == "Dividing" else None

    def spread(self) -> Iterator[Spread]:
        for each in self.subscribers:
            if self.scheduling_by_sub_group and (picked := each.sub_group_strategy.min_clusters):
                # Despite its name, this is how many Clusternet picks: a group with fewer gives all that it has.
                yield Spread("cluster", 0, picked, among=each.sites)
        dynamic = self.dividing_scheduling.dynamic_dividing
        if self.dividing == "Dynamic" and (dynamic.min_clusters or dynamic.max_clusters):
            yield Spread("cluster", dynamic.min_clusters, dynamic.max_clusters or None)


def policy(document: Document, warn: Warn) -> Policy:
    spec, ref = document.read("spec", _SubscriptionSpec, warn=warn), document.ref
    if spec.scheduler_name != "default":
        warn(f"{document.origin}: spec.schedulerName is not honoured")
    if spec.preemption_policy != "PreemptLowerPriority":
        warn(f"{document.origin}: spec.preemptionPolicy is not honoured")
    weights = tuple((each.sites, float(each.weight)) for each in spec.subscribers)
    return Policy(
        ref,
        precedence=(Rank.SUBSCRIPTION, 0),
        targets=tuple(each.compile(ref.namespace) for each in spec.feeds),
        strategy="Divide" if spec.dividing else "Replicate",
        choices=one_choice(*(each.sites for each in spec.subscribers)),
        tolerations=spec.cluster_tolerations,
        weights=weights if spec.dividing == "Static" else None,
        adds_weights=True,
        weights_are_optional=True,
        fewest=spec.dividing == "Dynamic" and spec.dividing_scheduling.dynamic_dividing.strategy == "Binpack",
        spread=tuple(spec.spread()),
    )
