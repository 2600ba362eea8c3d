"""Karmada's Cluster, PropagationPolicy and ClusterPropagationPolicy."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from moorage.api.documents import Document, Warn
from moorage.api.meta import Count, Int32, Model
from moorage.api.node import Taint, Toleration
from moorage.api.selectors import EVERYTHING, LabelSelector, Requirement, Selector, compile_selector
from moorage.fleet.formats.health import health_taints
from moorage.fleet.formats.model import (
    ANY_SITE,
    Conduct,
    Failover,
    Policy,
    Preference,
    Purge,
    Rank,
    Relation,
    Site,
    SiteFilter,
    Spread,
    Target,
    one_choice,
)


class _ClusterSpec(Model, frozen=True):
    provider: str = ""
    region: str = ""
    zone: str = ""
    zones: tuple[str, ...] = ()
    taints: tuple[Taint, ...] = ()


def site(document: Document) -> Site:
    spec = document.read("spec", _ClusterSpec)
    zones = spec.zones or tuple(filter(None, [spec.zone]))
    taints = spec.taints + health_taints(document, domain="cluster.karmada.io")
    return Site(document.ref.name, spec.provider, spec.region, zones, dict(document.labels), taints)


class ResourceSelector(Model, frozen=True):
    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""
    label_selector: LabelSelector | None = None

    def compile(self) -> Target:
        selector = compile_selector(self.label_selector) if self.label_selector else None
        return Target(self.api_version, self.kind, self.namespace, self.name, selector, version_matters=True)


class _FieldRequirement(Model, frozen=True):
    key: Literal["provider", "region", "zone"]
    operator: Literal["In", "NotIn"]
    values: tuple[str, ...] = ()


class _FieldSelector(Model, frozen=True):
    match_expressions: tuple[_FieldRequirement, ...] = ()


class ClusterAffinity(Model, frozen=True):
    affinity_name: str = ""
    cluster_names: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    label_selector: LabelSelector | None = None
    field_selector: _FieldSelector = _FieldSelector()

    def compile(self) -> SiteFilter:
        fields = (
            Requirement(each.key, each.operator, frozenset(each.values))
            for each in self.field_selector.match_expressions
        )
        labels = compile_selector(self.label_selector) if self.label_selector else EVERYTHING
        return SiteFilter(frozenset(self.cluster_names) or None, frozenset(self.exclude), labels, Selector(fields))


class _AffinityTerm(ClusterAffinity, frozen=True):
    overflow_affinities: tuple[ClusterAffinity, ...] = ()

    def tiers(self) -> tuple[Preference, ...]:
        return tuple((each.compile(),) for each in (self, *self.overflow_affinities))


class _StaticWeight(Model, frozen=True):
    target_cluster: ClusterAffinity
    weight: Annotated[int, msgspec.Meta(ge=1)]


class _WeightPreference(Model, frozen=True):
    static_weight_list: tuple[_StaticWeight, ...] = ()
    dynamic_weight: Literal["", "AvailableReplicas"] = ""


class _ReplicaScheduling(Model, frozen=True):
    replica_scheduling_type: Literal["Duplicated", "Divided"] = "Divided"
    replica_division_preference: Literal["Weighted", "Aggregated"] = "Weighted"
    weight_preference: _WeightPreference = _WeightPreference()

    @property
    def is_divided(self) -> bool:
        return self.replica_scheduling_type == "Divided"

    @property
    def is_aggregated(self) -> bool:
        return self.is_divided and self.replica_division_preference == "Aggregated"

    def static_weights(self) -> tuple[tuple[SiteFilter, float], ...] | None:
        if not self.is_divided or self.is_aggregated or self.weight_preference.dynamic_weight:
            return None
        listed = self.weight_preference.static_weight_list
        return tuple((each.target_cluster.compile(), float(each.weight)) for each in listed) or ((ANY_SITE, 1.0),)


class _SpreadConstraint(Model, frozen=True):
    spread_by_field: Literal["", "cluster", "region", "zone", "provider"] = ""
    spread_by_label: str = ""
    min_groups: Count = 1
    max_groups: Count = 0

    def __post_init__(self) -> None:
        if self.spread_by_field and self.spread_by_label:
            raise ValueError("give spreadByField or spreadByLabel, not both")
        if 0 < self.max_groups < self.min_groups:
            raise ValueError("maxGroups is less than minGroups")

    def compile(self) -> Spread:
        by = f"label {self.spread_by_label}" if self.spread_by_label else self.spread_by_field or "cluster"
        return Spread(by, self.min_groups, self.max_groups or None)


class _GroupedByLabel(Model, frozen=True):
    group_by_label_key: str


class _WorkloadAffinity(Model, frozen=True):
    affinity: _GroupedByLabel | None = None
    anti_affinity: _GroupedByLabel | None = None

    def relations(self) -> tuple[Relation, ...]:
        rules = ((True, self.affinity), (False, self.anti_affinity))
        return tuple(Relation(attracts, label=rule.group_by_label_key) for attracts, rule in rules if rule)


class _Placement(Model, frozen=True):
    cluster_affinity: ClusterAffinity | None = None
    cluster_affinities: tuple[_AffinityTerm, ...] = ()
    cluster_tolerations: tuple[Toleration, ...] = ()
    spread_constraints: tuple[_SpreadConstraint, ...] = ()
    workload_affinity: _WorkloadAffinity = _WorkloadAffinity()
    replica_scheduling: _ReplicaScheduling = _ReplicaScheduling("Duplicated")

    def __post_init__(self) -> None:
        if self.cluster_affinity and self.cluster_affinities:
            raise ValueError("give clusterAffinity or clusterAffinities, not both")

    def choices(self) -> tuple[tuple[Preference, ...], ...]:
        if self.cluster_affinities:
            return tuple(term.tiers() for term in self.cluster_affinities)
        return one_choice(self.cluster_affinity.compile() if self.cluster_affinity else ANY_SITE)


class _ClusterFailover(Model, frozen=True):
    purge_mode: Literal["Gracefully", "Directly"] = "Gracefully"


class _DecisionConditions(Model, frozen=True):
    toleration_seconds: Count = 300


class _ApplicationFailover(Model, frozen=True):
    decision_conditions: _DecisionConditions = _DecisionConditions()
    purge_mode: Literal["Gracefully", "Graciously", "Directly", "Immediately", "Never"] = "Gracefully"
    grace_period_seconds: Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)] = 600

    def purge(self) -> Purge:
        """`Graciously` and `Immediately` are the spellings of earlier releases."""
        if self.purge_mode in ("Gracefully", "Graciously"):
            return Purge("Gracefully", self.grace_period_seconds)
        return Purge("Never" if self.purge_mode == "Never" else "Directly")


class _Failover(Model, frozen=True):
    cluster: _ClusterFailover | None = None
    application: _ApplicationFailover | None = None

    def compile(self) -> Failover:
        seconds = self.application.decision_conditions.toleration_seconds if self.application else None
        return Failover(stateful=self.cluster is not None, unready_seconds=seconds)


class _Suspension(Model, frozen=True):
    dispatching: bool = False


class _PropagationSpec(Model, frozen=True):
    resource_selectors: Annotated[tuple[ResourceSelector, ...], msgspec.Meta(min_length=1)]
    placement: _Placement = _Placement()
    priority: Int32 = 0
    preemption: Literal["Always", "Never"] = "Never"
    propagate_deps: bool = True
    conflict_resolution: Literal["Abort", "Overwrite"] = "Abort"
    scheduler_name: str = "default-scheduler"
    failover: _Failover = _Failover()
    suspension: _Suspension = _Suspension()
    preserve_resources_on_deletion: bool = False

    def unhonoured(self) -> Iterator[str]:
        """A server fills these fields in, so only a value that asks for something else is worth a warning."""
        if not self.propagate_deps:
            yield "spec.propagateDeps is not honoured: what a workload needs always goes with it"
        if self.failover.cluster and self.failover.cluster.purge_mode == "Directly":
            yield "spec.failover.cluster.purgeMode is not honoured: old replicas always stay until the new are ready"
        if self.scheduler_name != "default-scheduler":
            yield "spec.schedulerName is not honoured"


def policy(document: Document, warn: Warn) -> Policy:
    spec, ref = document.read("spec", _PropagationSpec, warn=warn), document.ref
    for remark in spec.unhonoured():
        warn(f"{document.origin}: {remark}")
    placement, scheduling = spec.placement, spec.placement.replica_scheduling
    rank = Rank.PROPAGATION_POLICY if ref.namespace else Rank.CLUSTER_PROPAGATION_POLICY
    owner = {"namespace": ref.namespace, "name": ref.name}
    return Policy(
        ref,
        precedence=(rank, -spec.priority),
        targets=tuple(each.compile() for each in spec.resource_selectors),
        strategy="Divide" if scheduling.is_divided else "Replicate",
        choices=placement.choices(),
        tolerations=placement.cluster_tolerations,
        weights=scheduling.static_weights(),
        weights_are_optional=True,
        fewest=scheduling.is_aggregated,
        spread=tuple(each.compile() for each in placement.spread_constraints),
        relations=placement.workload_affinity.relations(),
        owner_marks={f"{ref.kind.lower()}.karmada.io/{key}": value for key, value in owner.items() if value},
        preempts=spec.preemption == "Always",
        conduct=Conduct(
            take_over=spec.conflict_resolution == "Overwrite",
            failover=spec.failover.compile(),
            purge=spec.failover.application.purge() if spec.failover.application else Purge(),
            tries_elsewhere=spec.failover.application is not None,
            leaves_copies=spec.preserve_resources_on_deletion,
            is_suspended=spec.suspension.dispatching,
        ),
    )
