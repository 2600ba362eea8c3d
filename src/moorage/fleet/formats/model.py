"""Moorage's own model of a fleet. Nothing past the translators knows which project's objects described it."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from fractions import Fraction
from typing import Annotated, Literal

import msgspec

from moorage.api.documents import Body, Document, Ref
from moorage.api.kinds import group_of
from moorage.api.meta import Labels, Model
from moorage.api.node import Taint, Toleration
from moorage.api.quantity import NO_RESOURCES, ResourceList
from moorage.api.selectors import EVERYTHING, Selector
from moorage.fleet.formats.canary import Canary
from moorage.fleet.formats.measured import Measured
from moorage.fleet.formats.traffic import Mesh, Mirror

Amount = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]
Strategy = Literal["Replicate", "Divide", "Hybrid"]


def as_written(number: float) -> Fraction:
    """0.1 as exactly one tenth, so that a tenth of 30 rounds up to 3 and not to 4."""
    return Fraction(repr(number))


class NodePool(Model, frozen=True):
    """Nodes that a member's autoscaler can still add."""

    name: str
    count: Annotated[int, msgspec.Meta(ge=0, le=15_000)]
    allocatable: ResourceList = NO_RESOURCES
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()


class Site(Model, frozen=True):
    """What is known of a member cluster besides its objects."""

    name: str
    provider: str = ""
    region: str = ""
    zones: tuple[str, ...] = ()
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    prices: dict[str, float] = {}
    speed: float = 1
    latency_ms: dict[str, float] = {}
    node_pools: tuple[NodePool, ...] = ()
    storage: ResourceList = NO_RESOURCES

    def values_of(self, by: str) -> tuple[str, ...]:
        """The groups that it is in: by cluster, zone, region or provider, or else by that label."""
        own = {"cluster": (self.name,), "zone": self.zones, "region": (self.region,), "provider": (self.provider,)}
        values = own[by] if by in own else (self.labels.get(by.removeprefix("label "), ""),)
        return tuple(filter(None, values))


class SiteFilter(Model, frozen=True):
    names: frozenset[str] | None = None
    exclude: frozenset[str] = frozenset()
    labels: Selector = EVERYTHING
    fields: Selector = EVERYTHING
    """On provider, region and zone, with In or NotIn."""

    def objection(self, site: Site) -> str:
        """Why the site is left out; empty if it is not."""
        if site.name in self.exclude or (self.names is not None and site.name not in self.names):
            return "is not among the clusters that the policy names"
        if not self.labels.matches(site.labels):
            return f"does not match the labels {self.labels}"
        for each in sorted(self.fields):
            values = site.values_of(each.key)
            is_listed = not each.values.isdisjoint(values)
            if is_listed != (each.operator == "In"):
                return f"has {each.key} {', '.join(values) or 'unknown'}, and the policy wants {each}"
        return ""

    def matches(self, site: Site) -> bool:
        return (self.names is None or site.name in self.names) and not self.objection(site)

    def both(self, other: "SiteFilter") -> "SiteFilter":
        named = [each.names for each in (self, other) if each.names is not None]
        return SiteFilter(
            frozenset.intersection(*named) if named else None,
            self.exclude | other.exclude,
            Selector(self.labels | other.labels),
            Selector(self.fields | other.fields),
        )


ANY_SITE = SiteFilter()
Preference = tuple[SiteFilter, ...]
"""The sites that any of these filters matches."""


def one_choice(*filters: SiteFilter) -> tuple[tuple[Preference, ...], ...]:
    """The `choices` of a policy with no order among its clusters."""
    return ((filters,),)


class Target(Model, frozen=True):
    api_version: str
    kind: str
    namespace: str = ""
    name: str = ""
    selector: Selector | None = None
    version_matters: bool = False

    def specificity(self, document: Document) -> int:
        """3 for a match by name, 2 by labels, 1 by kind, 0 for none."""
        ref = document.ref
        if (group_of(self.api_version), self.kind) != ref[:2] or self.namespace not in ("", ref.namespace):
            return 0
        if self.version_matters and self.api_version != document.body["apiVersion"]:
            return 0
        if self.name:
            return 3 * (self.name == ref.name)
        return 1 if self.selector is None else 2 * self.selector.matches(document.labels)


class Bound(Model, frozen=True):
    sites: SiteFilter
    least: int = 0
    most: int | None = None


class Spread(Model, frozen=True):
    by: str
    least: int = 1
    most: int | None = None
    among: SiteFilter = ANY_SITE
    """Only these sites count, and the others are free of the rule."""

    def __str__(self) -> str:
        limits = []
        if self.least > 1 or self.most is None:
            limits.append(f"at least {self.least}")
        if self.most is not None:
            limits.append(f"at most {self.most}")
        return f"spread by {self.by} over {' and '.join(limits)}"


class Relation(Model, frozen=True):
    """Keeps a workload near to other objects, or apart from them."""

    attracts: bool
    by: str = "cluster"
    others: tuple[Ref, ...] = ()
    label: str = ""
    """Instead, the workloads of the namespace that have the same value of this label. The first goes anywhere."""


class Objective(Model, frozen=True):
    cost: Amount = 0
    latency: Amount = 0
    slowness: Amount = 0
    risk: Amount = 0


class Survival(Model, frozen=True):
    fraction: Share
    by: Literal["cluster", "region", "provider"] = "cluster"


class Slo(Model, frozen=True):
    latency_ms: Amount | None = None
    survive: Survival | None = None


class Failover(Model, frozen=True):
    stateful: bool = False
    """Whether a Job, a CronJob or a workload with claims may start afresh in another cluster."""
    move_back: bool = False
    application: bool = True
    """Whether replicas that fail in one member, and are healthy in another, are moved."""
    unready_seconds: Amount | None = None
    """How long replicas that were ready may be unready. By default, the controller's --failover-after."""


class Purge(Model, frozen=True):
    """When replicas that failed are removed. `Gracefully` waits for those that stay, for at most `seconds`."""

    mode: Literal["Gracefully", "Directly", "Never"] = "Gracefully"
    seconds: float | None = None


class Rebalance(Model, frozen=True):
    """When replicas that run are moved although their workload has not changed."""

    unschedulable_seconds: Amount = 300
    min_gain: Share = 0.1
    """The fraction by which the objective must fall."""
    interval_seconds: Amount = 300
    max_fraction: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.25
    """Of the replicas, in one interval."""


class Conduct(Model, frozen=True):
    """What a policy says about acting on a plan. Only `failover.stateful` changes the plan."""

    take_over: bool = False
    failover: Failover = Failover()
    rebalance: Rebalance = Rebalance()
    one_at_a_time: bool = False
    leaves_copies: bool = False
    """Whether the copies outlive the hub's object."""
    is_suspended: bool = False
    canary: Canary | None = None
    purge: Purge = Purge()
    tries_elsewhere: bool = False
    """Whether a workload that fails in its only member is tried in another."""

    @property
    def goes_in_steps(self) -> bool:
        return self.one_at_a_time or self.canary is not None


class Rank(IntEnum):
    """Which kind of policy wins an object, whatever the priorities."""

    OWN = 0
    PROPAGATION_POLICY = 1
    CLUSTER_PROPAGATION_POLICY = 2
    SUBSCRIPTION = 3


class Policy(Model, frozen=True):
    """What any project's policy is translated to, so that one divider serves them all."""

    ref: Ref
    precedence: tuple[int, int]
    """Of the policies that select an object, the one with the least wins; then the most specific; then by name."""
    targets: tuple[Target, ...] = ()
    strategy: Strategy = "Replicate"
    alpha: float = 0
    choices: tuple[tuple[Preference, ...], ...] = one_choice(ANY_SITE)
    """The first choice that takes the whole workload wins. Within it, the tiers fill in order."""
    tolerations: tuple[Toleration, ...] = ()
    weights: tuple[tuple[SiteFilter, float], ...] | None = None
    adds_weights: bool = False
    """Whether a site that several entries match gets their sum, or else the largest."""
    weights_are_optional: bool = False
    """If no allowed site has a weight, they all weigh the same."""
    keeps_present: bool = False
    """Weights divide only what is added, and never move what runs."""
    fewest: bool = False
    minimize: Objective | None = None
    demand: Mapping[str, float] = {}
    measured: Measured | None = None
    latency_ms: Mapping[str, Mapping[str, float]] = {}
    """As measured, from a place to a cluster. It comes before all that is written down."""
    slo: Slo = Slo()
    bounds: tuple[Bound, ...] = ()
    spread: tuple[Spread, ...] = ()
    relations: tuple[Relation, ...] = ()
    together: bool = False
    replicas: int | None = None
    """Replaces the workload's own number."""
    mesh: Mesh | None = None
    mirror: Mirror | None = None
    owner_marks: Mapping[str, str] = {}
    """The annotations of an object that this policy already owns. It keeps it, unless a better rival `preempts`."""
    preempts: bool = False
    conduct: Conduct = Conduct()

    def specificity(self, document: Document) -> int:
        if self.ref.namespace and not self.reaches_any_namespace and document.ref.namespace != self.ref.namespace:
            return 0
        return max((target.specificity(document) for target in self.targets), default=0)

    @property
    def reaches_any_namespace(self) -> bool:
        # A Subscription lists its objects by full name, and Clusternet lets it name any.
        return self.ref.kind == "Subscription"

    @property
    def steers_traffic(self) -> bool:
        """Whether it mirrors traffic, or weighs it in some step of a roll-out."""
        steps = self.conduct.canary.steps if self.conduct.canary else ()
        return self.mirror is not None or any(each.traffic is not None for each in steps)

    @property
    def says_where(self) -> bool:
        """Whether replicas belong in certain clusters, and not just wherever there is room."""
        return self.weights is not None or self.minimize is not None

    def owns(self, document: Document) -> bool:
        annotations = document.metadata.get("annotations") or {}
        return bool(self.owner_marks) and all(annotations.get(key) == mark for key, mark in self.owner_marks.items())

    def named_clusters(self) -> set[str]:
        filters = [sites for choice in self.choices for tier in choice for sites in tier]
        filters += [sites for sites, _ in self.weights or ()] + [bound.sites for bound in self.bounds]
        filters += [SiteFilter(frozenset([self.mirror.cluster]))] if self.mirror else []
        if (canary := self.conduct.canary) and canary.cluster:
            filters.append(SiteFilter(frozenset([canary.cluster])))
        return {name for sites in filters for name in (*(sites.names or ()), *sites.exclude)}

    def weights_of(self, sites: Mapping[str, Site]) -> dict[str, float]:
        """Most weights name their clusters, so only those are asked."""
        found = dict.fromkeys(sites, 0.0)
        for chosen, weight in self.weights or ():
            for name in sites if chosen.names is None else chosen.names:
                if name in sites and chosen.matches(sites[name]):
                    found[name] = found[name] + weight if self.adds_weights else max(found[name], weight)
        return found


class Override(Model, frozen=True):
    """Changes an object on its way to some sites."""

    origin: str
    sites: SiteFilter
    apply: Callable[[Body], Body]
    """May change its argument. Raises ValueError."""
    sets_replicas: bool = False
