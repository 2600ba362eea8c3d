"""Spreads pods over zones, hosts and other domains."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from operator import le
from typing import NamedTuple

import numpy as np

from moorage.api.config.arguments import PodTopologySpreadArgs
from moorage.api.node import HOSTNAME, ZONE
from moorage.api.pod import TopologySpreadConstraint
from moorage.api.selectors import NOTHING
from moorage.framework.conditions import Condition, Favourites
from moorage.framework.filters import MAX_SCORE, Filter, Interest, Scorer
from moorage.framework.internal_plugin import InternalPlugin, Setup
from moorage.framework.plugin import Rejection, Room
from moorage.plugins.node_affinity import chosen_nodes, labels_read
from moorage.plugins.taint_toleration import repelling_nodes
from moorage.state.arithmetic import ON_COLUMNS
from moorage.state.arrays import Mask, Numbers, Rows, as_indexes, count_rows, floor_divide
from moorage.state.census import Selection
from moorage.state.changes import Cause
from moorage.state.partition import Partition, Tally
from moorage.state.pods import PodRecord
from moorage.state.shapes import Shape
from moorage.state.traits import PodMatcher, SpreadRule
from moorage.state.views import ClusterView

_SKEWED = "node(s) didn't match pod topology spread constraints"
_FEW_DOMAINS = 16
"""Over so few, NumPy's time is all overhead."""
_SYSTEM_DEFAULTS = (
    TopologySpreadConstraint(3, HOSTNAME, "ScheduleAnyway"),
    TopologySpreadConstraint(5, ZONE, "ScheduleAnyway"),
)


def _selection(rule: SpreadRule) -> Selection:
    # Upstream counts nothing for an empty selector, although it lets the pod match one.
    matcher = rule.matcher if rule.matcher.selector else rule.matcher._replace(selector=NOTHING)
    return Selection((matcher,), with_terminating=False)


def _lacking_any(cluster: ClusterView, keys: Sequence[str]) -> Mask:
    lacking = np.zeros(cluster.node_count, bool)
    for key in keys:
        lacking |= cluster.by_label(key).missing
    return lacking


def _counted_domains(cluster: ClusterView, shape: Shape, rule: SpreadRule, needed_keys: tuple[str, ...]) -> Partition:
    """The rule's domains, with only the nodes whose pods count."""
    constraint, traits = rule.constraint, shape.traits
    choice = traits.node_choice if constraint.node_affinity_policy == "Honor" else None
    tolerations = traits.tolerations if constraint.node_taints_policy == "Honor" else None

    def restrict() -> Partition:
        counted = ~_lacking_any(cluster, needed_keys)
        if choice is not None:
            counted &= chosen_nodes(cluster, choice)
        if tolerations is not None and (repelling := repelling_nodes(cluster, tolerations)) is not None:
            counted &= ~repelling
        return cluster.by_label(constraint.topology_key).restricted_to(counted)

    return cluster.derived(("spread", constraint.topology_key, needed_keys, choice, tolerations), restrict)


def _least(counts: Numbers) -> float:
    least: float = min(counts.tolist()) if len(counts) <= _FEW_DOMAINS else counts.item(counts.argmin())
    return least


class _Limit(NamedTuple):
    rule: SpreadRule
    domains: Partition
    tally: Tally
    own: int
    """1 if the pod itself would be counted."""

    def least(self) -> float:
        populated = self.tally.partition.populated
        if len(populated) < (self.rule.constraint.min_domains or 1):
            return 0
        return _least(self.tally.counts[:-1] if len(populated) == self.domains.size else self.tally.counts[populated])

    def most(self) -> float:
        """How many pods a domain may have, and still take this one."""
        return self.least() + self.rule.constraint.max_skew - self.own


class _WithinSkew(Filter):
    def __init__(self, cluster: ClusterView, shape: Shape, rules: Sequence[SpreadRule]) -> None:
        self._cluster, self._choice = cluster, shape.traits.node_choice
        keys = tuple(rule.constraint.topology_key for rule in rules)
        self._limits = [
            _Limit(
                rule,
                cluster.by_label(rule.constraint.topology_key),
                cluster.count_selected(_selection(rule), _counted_domains(cluster, shape, rule, keys)),
                int(rule.matcher in shape.family.own_matches),
            )
            for rule in rules
        ]

    def reject(self, rows: Rows) -> Iterator[Rejection]:
        for limit in self._limits:
            if not limit.domains.is_complete:
                yield Rejection(limit.domains.missing[rows], f"{_SKEWED} (missing required label)", resolvable=False)
            yield Rejection(limit.domains.at_nodes(limit.tally.counts > limit.most(), rows), _SKEWED)

    def conditions(self) -> list[Condition] | None:
        conditions = []
        for limit in self._limits:
            if not limit.domains.is_complete:
                return None
            conditions.append(Condition(limit.domains, limit.tally.counts, le, limit.most()))
        return conditions

    def room(self, rows: Rows) -> Room:
        if not any(limit.own for limit in self._limits):
            return Room(self.unlimited_where_passing(rows), exact=True)
        return self.room_with_help(rows)

    def room_with_help(self, rows: Rows) -> Room:
        # A domain that is full now opens again when the others catch up, so only the labels bound anything.
        lacking = _lacking_any(self._cluster, [limit.rule.constraint.topology_key for limit in self._limits])
        return Room(np.where(lacking[rows], 0, np.inf), exact=False)

    def notices(self, other: PodRecord) -> bool:
        return any(self._cluster.selects(_selection(limit.rule), other) for limit in self._limits)

    def awaited(self) -> Sequence[PodMatcher]:
        return [limit.rule.matcher for limit in self._limits]

    def interest(self) -> Interest:
        constraints = [limit.rule.constraint for limit in self._limits]
        labels = labels_read(self._choice).union(each.topology_key for each in constraints)
        return Interest(self.awaited(), (), labels, any(each.node_taints_policy == "Honor" for each in constraints))

    def details(self, row: int) -> Iterator[str]:
        for limit in self._limits:
            key, max_skew, domain = (
                limit.rule.constraint.topology_key,
                limit.rule.constraint.max_skew,
                limit.domains.ids[row],
            )
            count, least = int(limit.tally.counts[domain]), int(limit.least())
            if domain == limit.domains.size:
                yield f"lacks the label {key}, over which the pod spreads"
            elif count + limit.own - least > max_skew:
                value, selector = limit.domains.values[domain], limit.rule.matcher.selector
                yield (
                    f"is in {key}={value}, which has {count} pods of {selector}"
                    f" against a minimum of {least}, and maxSkew is {max_skew}"
                )


class _Evenness(Scorer):
    def __init__(self, cluster: ClusterView, shape: Shape, rules: Sequence[SpreadRule], needs_all_keys: bool) -> None:
        self._cluster, self._shape, self._rules = cluster, shape, rules
        self._needed_keys = tuple(rule.constraint.topology_key for rule in rules) if needs_all_keys else ()

    @cached_property
    def _ignored(self) -> Mask | None:
        lacking = _lacking_any(self._cluster, self._needed_keys)
        return lacking if lacking.any() else None

    @cached_property
    def _counts(self) -> list[tuple[TopologySpreadConstraint, Partition, Tally]]:
        """Built on first use: a pod that can go to only one node, as a DaemonSet's, is never scored."""
        cluster, counts = self._cluster, []
        for rule in self._rules:
            key = rule.constraint.topology_key
            counted = (
                cluster.by_name()
                if key == HOSTNAME
                else _counted_domains(cluster, self._shape, rule, self._needed_keys)
            )
            counts.append((rule.constraint, cluster.by_label(key), cluster.count_selected(_selection(rule), counted)))
        return counts

    def score(self, rows: Rows) -> Numbers:
        if self._ignored is None:
            return self._score_labelled(rows)
        scores, labelled = np.zeros(count_rows(rows)), ~self._ignored[rows]
        if labelled.any():
            scores[labelled] = self._score_labelled(as_indexes(rows)[labelled])
        return scores

    def favourites(self) -> Favourites | None:
        """The nodes whose every domain is the emptiest. One pod more weighs at least log 3, which no rounding hides."""
        if self._ignored is not None:
            return None
        conditions = []
        for constraint, domains, tally in self._counts:
            if not domains.is_complete:
                if domains.size:
                    return None
            elif constraint.topology_key == HOSTNAME:
                # Nearly always some host has none, and finding the least would cost a pass.
                conditions.append(Condition(tally.partition, tally.counts, le, 0))
            elif tally.pods:
                conditions.append(Condition(domains, tally.counts, le, _least(tally.counts[:-1])))
        return Favourites(conditions, self._lead)

    def _lead(self) -> float:
        """Any other node's raw score is at least 1 more, as a share of the highest that there could be."""
        highest = 1.0
        for constraint, _, tally in self._counts:
            counts = tally.counts
            highest += counts.item(counts.argmax()) * math.log(len(counts) + 2) + constraint.max_skew - 1
        return max(1, MAX_SCORE // highest)

    def _score_labelled(self, rows: Rows) -> Numbers:
        raw = self._crowding(*self._counts[0], rows)
        for count in self._counts[1:]:
            raw += self._crowding(*count, rows)
        ON_COLUMNS.round_half_up(raw)
        lowest, highest = raw[raw.argmin()], raw[raw.argmax()]
        if lowest == highest:
            return np.full(len(raw), float(MAX_SCORE))
        np.subtract(highest + lowest, raw, raw)
        raw *= MAX_SCORE
        return floor_divide(raw, highest)

    def _crowding(self, constraint: TopologySpreadConstraint, domains: Partition, tally: Tally, rows: Rows) -> Numbers:
        if constraint.topology_key == HOSTNAME:
            crowding = tally.at_nodes(rows) * math.log(count_rows(rows) + 2)
            crowding += constraint.max_skew - 1
            return crowding if domains.is_complete else np.where(domains.missing[rows], 0, crowding)
        by_domain = tally.counts * math.log(len(domains.among(rows)) + 2) + (constraint.max_skew - 1)
        by_domain[domains.size] = 0
        return domains.at_nodes(by_domain, rows)


class PodTopologySpread(InternalPlugin):
    name = "PodTopologySpread"
    reads_only_rules = True
    wakes_on = Cause.SELECTORS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        args = setup.profile.args(PodTopologySpreadArgs)
        self._is_system = args.defaulting_type == "System"
        self._defaults = _SYSTEM_DEFAULTS if self._is_system else args.default_constraints

    def room_key(self, pod: PodRecord) -> Hashable | None:
        rules = pod.traits.spread
        if not all(self.cluster.matches(rule.matcher, pod.label_group) for rule in rules):
            return None
        # Until a spread's domains fill, it rules out only the nodes that lack its labels.
        return tuple((rule.constraint.topology_key, rule.constraint.when_unsatisfiable) for rule in rules)

    def pre_filter(self, pod: PodRecord) -> Filter | None:
        shape = self.cluster.shape(pod)
        rules = self._rules(shape, "DoNotSchedule")
        return _WithinSkew(self.cluster, shape, rules) if rules else None

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        shape = self.cluster.shape(pod)
        rules = self._rules(shape, "ScheduleAnyway")
        return (
            _Evenness(self.cluster, shape, rules, bool(shape.traits.spread) or not self._is_system) if rules else None
        )

    def _rules(self, shape: Shape, when_unsatisfiable: str) -> list[SpreadRule]:
        siblings = shape.family.siblings
        rules = [SpreadRule(siblings, each) for each in self._defaults] if siblings else shape.traits.spread
        return [rule for rule in rules if rule.constraint.when_unsatisfiable == when_unsatisfiable]
