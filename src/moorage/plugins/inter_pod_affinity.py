"""Draws a pod towards some pods and away from others, by its own terms and by theirs."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from operator import eq, gt

import numpy as np

from moorage.api.config.arguments import InterPodAffinityArgs
from moorage.framework.conditions import Condition, Favourites
from moorage.framework.filters import MAX_SCORE, Filter, Interest, Scorer
from moorage.framework.internal_plugin import InternalPlugin, Setup
from moorage.framework.plugin import Rejection, Room
from moorage.state.arrays import Numbers, Rows, count_rows
from moorage.state.census import Carriers, Selection, carries_any
from moorage.state.changes import Cause
from moorage.state.partition import Partition, Tally
from moorage.state.pods import PodRecord
from moorage.state.traits import PodMatcher, Term
from moorage.state.views import ClusterView

_UNATTRACTED = "node(s) didn't match pod affinity rules"
_REPELS = "node(s) didn't match pod anti-affinity rules"
_REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"
_FEW_DOMAINS = 64


def _count_term(cluster: ClusterView, term: Term) -> Tally:
    return cluster.count_selected(Selection((term.matcher,)), cluster.by_label(term.topology_key))


def _count_carriers(cluster: ClusterView, weighted: Iterable[tuple[Carriers, int]]) -> dict[str, Tally]:
    """One tally for each topology key, however many terms use it."""
    by_key: dict[str, list[tuple[Carriers, int]]] = {}
    for carriers, weight in weighted:
        by_key.setdefault(carriers.term.topology_key, []).append((carriers, weight))
    return {key: cluster.count_carriers(frozenset(by_key[key]), cluster.by_label(key)) for key in sorted(by_key)}


class _Company(Filter):
    def __init__(
        self, cluster: ClusterView, pod: PodRecord, required: list[Term], against: frozenset[Carriers]
    ) -> None:
        self._cluster = cluster
        attracting = [term for term in required if not term.repels]
        # A pod counts for affinity only if it matches all the terms.
        self._wanted = Selection(tuple(term.matcher for term in attracting))
        self._attractions = {
            term.topology_key: cluster.count_selected(self._wanted, cluster.by_label(term.topology_key))
            for term in attracting
        }
        self._wants_own_kind = bool(attracting) and cluster.selects(self._wanted, pod)
        self._aversions = [(term, _count_term(cluster, term)) for term in required if term.repels]
        self._self_averse = [
            tally for term, tally in self._aversions if cluster.selects(Selection((term.matcher,)), pod)
        ]
        self._against = against
        self._repulsions = _count_carriers(cluster, ((carriers, 1) for carriers in against))
        self._avoided = [*(tally for _, tally in self._aversions), *self._repulsions.values()]

    def is_idle(self) -> bool:
        return not (self._attractions or self._aversions or any(tally.pods for tally in self._repulsions.values()))

    def reject(self, rows: Rows) -> Iterator[Rejection]:
        for tally in self._attractions.values():
            lonely = tally.partition.missing[rows] if self._is_first_of_its_kind() else tally.at_nodes(rows) == 0
            yield Rejection(lonely, _UNATTRACTED, resolvable=False)
        for _, tally in self._aversions:
            if tally.pods:
                yield Rejection(tally.at_nodes(rows) > 0, _REPELS)
        for tally in self._repulsions.values():
            if tally.pods:
                yield Rejection(tally.at_nodes(rows) > 0, _REPELLED)

    def conditions(self) -> list[Condition] | None:
        if self._is_first_of_its_kind():
            return None
        conditions = [Condition(each.partition, each.counts, eq, 0) for each in self._avoided if each.pods]
        for tally in self._attractions.values():
            conditions.append(Condition(tally.partition, tally.counts, gt, 0))
        return conditions

    def room(self, rows: Rows) -> Room:
        copies = np.minimum(self.unlimited_where_passing(rows), self.room_with_help(rows).copies)
        one_per_node = all(
            each.partition.size == np.count_nonzero(~each.partition.missing) for each in self._self_averse
        )
        return Room(copies, exact=one_per_node and not self._is_first_of_its_kind())

    def room_with_help(self, rows: Rows) -> Room:
        """Other pods can supply an attraction, but never lift a repulsion."""
        copies = np.full(count_rows(rows), np.inf)
        for tally in self._self_averse:
            copies[~tally.partition.missing[rows]] = 1
        for tally in self._attractions.values():
            copies[tally.partition.missing[rows]] = 0
        for tally in self._avoided:
            copies[tally.at_nodes(rows) > 0] = 0
        return Room(copies, exact=False)

    def notices(self, other: PodRecord) -> bool:
        averse = any(self._cluster.selects(Selection((term.matcher,)), other) for term, _ in self._aversions)
        return averse or carries_any(other.crowds, self._against) or self.welcomes(other)

    def welcomes(self, other: PodRecord) -> bool:
        return bool(self._attractions) and self._cluster.selects(self._wanted, other)

    def awaited(self) -> Sequence[PodMatcher]:
        return self._wanted.matchers

    def interest(self) -> Interest:
        averse = [term for term, _ in self._aversions]
        return Interest(
            [*self._wanted.matchers, *(term.matcher for term in averse)],
            [carriers.key for carriers in self._against],
            {*self._attractions, *self._repulsions, *(term.topology_key for term in averse)},
        )

    def details(self, row: int) -> Iterator[str]:
        for key, tally in self._attractions.items():
            if tally.partition.missing[row]:
                yield f"lacks the label {key}, which the pod's affinity needs"
            elif not self._is_first_of_its_kind() and not tally.counts[tally.partition.ids[row]]:
                wanted = " and ".join(str(matcher.selector) or "any labels" for matcher in self._wanted.matchers)
                yield f"shares its {key} with no pod of {wanted}"
        for term, tally in self._aversions:
            if other := self._neighbour(tally, row, partial(self._cluster.selects, Selection((term.matcher,)))):
                yield f"shares its {term.topology_key} with {other.key}, which the pod's anti-affinity avoids"
        for key, tally in self._repulsions.items():
            if other := self._neighbour(tally, row, partial(self._repels_over, key)):
                yield f"shares its {key} with {other.key}, whose anti-affinity repels the pod"

    def _is_first_of_its_kind(self) -> bool:
        """Pods that attract only each other must be able to start somewhere."""
        return self._wants_own_kind and not any(tally.pods for tally in self._attractions.values())

    def _repels_over(self, key: str, other: PodRecord) -> bool:
        return carries_any(other.crowds, [each for each in self._against if each.term.topology_key == key])

    def _neighbour(self, tally: Tally, row: int, is_meant: Callable[[PodRecord], bool]) -> PodRecord | None:
        ids = tally.partition.ids
        domain = np.flatnonzero(ids == ids[row]).tolist() if tally.counts[ids[row]] else []
        pods = (pod for each in domain for pod in self._cluster.pods_on(self._cluster.node(each).name))
        return next(filter(is_meant, pods), None)


class _Attraction(Scorer):
    def __init__(self, tallies: list[tuple[Tally, int]]) -> None:
        # NumPy takes longer to convert a Python number than to multiply a few zones by it.
        self._tallies = [(tally, None if weight == 1 else np.array(float(weight))) for tally, weight in tallies]

    def score(self, rows: Rows) -> Numbers:
        tables = self._tables()
        if not tables:
            return np.zeros(count_rows(rows))
        partition, table = tables.popitem()
        if not tables and not partition.is_by_node and count_rows(rows) == len(partition.ids):
            # Zones are few, so they are scaled before they are spread over their nodes.
            return partition.at_nodes(_scaled(table, table[partition.among(rows)]), rows)
        raw = partition.at_nodes(table, rows)
        for partition, table in tables.items():
            raw = raw + partition.at_nodes(table, rows)
        return _scaled(raw, raw)

    def favourites(self) -> Favourites:
        """The nodes that are in the best domain by every topology key."""
        conditions, tables = [], []
        for partition, table in self._tables().items():
            tables.append(of_nodes := table[:-1] if partition.is_complete else table)
            conditions.append(Condition(partition, table, eq, of_nodes.item(of_nodes.argmax())))
        return Favourites(conditions, partial(_lead, tables))

    def _tables(self) -> dict[Partition, Numbers]:
        """The raw scores by domain. They may be the tallies' own arrays."""
        tables: dict[Partition, Numbers] = {}
        for tally, weight in self._tallies:
            if not tally.pods:
                continue
            partition = tally.partition
            weighted = tally.counts if weight is None else tally.counts * weight
            tables[partition] = tables[partition] + weighted if partition in tables else weighted
        return tables


def _lead(tables: list[Numbers]) -> float:
    """The least step down from a best domain, as a share of the widest range that raw scores could have."""
    step, span = np.inf, 0.0
    for table in tables:
        if len(levels := _levels(table)) > 1:
            step, span = min(step, levels[-1] - levels[-2]), span + levels[-1] - levels[0]
    return max(1, MAX_SCORE * step // span) if span else np.inf


def _levels(table: Numbers) -> list[float]:
    """Its distinct values, in order. By host nearly all are 0."""
    if len(table) <= _FEW_DOMAINS:
        return sorted(set(table.tolist()))
    others = table[table != 0].tolist()
    return sorted({*others, 0.0} if len(others) < len(table) else set(others))


def _scaled(raw: Numbers, feasible: Numbers) -> Numbers:
    """From 0 at the lowest of the feasible values to 100 at the highest."""
    lowest, highest = feasible.item(feasible.argmin()), feasible.item(feasible.argmax())
    # Upstream divides before it multiplies, in floats, so 29 of 100 scores 28.
    scores: Numbers = raw - lowest
    scores /= highest - lowest or 1.0
    scores *= float(MAX_SCORE)
    np.floor(scores, scores)
    return scores


def _pull(term: Term) -> int:
    return -term.weight if term.repels else term.weight


class InterPodAffinity(InternalPlugin):
    name = "InterPodAffinity"
    reads_only_rules = True
    wakes_on = Cause.SELECTORS

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._args = setup.profile.args(InterPodAffinityArgs)

    def room_key(self, pod: PodRecord) -> Hashable | None:
        theirs = (each.term for each in self.cluster.terms_selecting(pod.label_group) if each.term.repels)
        return () if all(term.weight for term in (*pod.traits.terms, *theirs)) else None

    def pre_filter(self, pod: PodRecord) -> Filter | None:
        required = [term for term in pod.traits.terms if not term.weight]
        against = [each for each in self.cluster.family(pod).selected_by if each.term.repels and not each.term.weight]
        return _Company(self.cluster, pod, required, frozenset(against)) if required or against else None

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        tallies = [(_count_term(self.cluster, term), _pull(term)) for term in pod.traits.terms if term.weight]
        if not tallies and self._args.ignore_preferred_terms_of_existing_pods:
            return None
        theirs = [
            (each, _pull(each.term) or self._args.hard_pod_affinity_weight)
            for each in self.cluster.family(pod).selected_by
            if each.term.weight or not each.term.repels
        ]
        if theirs:
            tallies += [(tally, 1) for tally in _count_carriers(self.cluster, theirs).values()]
        return _Attraction(tallies) if tallies else None
