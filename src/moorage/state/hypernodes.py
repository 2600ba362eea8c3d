"""Volcano's HyperNodes, checked and turned into one partition of the nodes for each tier."""

from collections.abc import Iterator, Set
from math import inf
from typing import NamedTuple

import numpy as np

from moorage.api.patterns import compile_patterns
from moorage.api.selectors import compile_selector
from moorage.api.topology import HyperNode, HyperNodeSpec, MemberSelector
from moorage.state.arrays import Indexes
from moorage.state.nodes import NodeTable
from moorage.state.partition import Partition


class _Entry(NamedTuple):
    created: float
    is_new: bool
    spec: HyperNodeSpec
    patterns: list[str]


class _Matches:
    """The names of the nodes that each pattern matches. No pattern is tried on a name twice."""

    def __init__(self) -> None:
        self.of: dict[str, set[str]] = {}
        self._names: set[str] = set()

    def follow(self, names: Set[str], patterns: set[str]) -> None:
        self.of = {pattern: matched for pattern, matched in self.of.items() if pattern in patterns}
        if self._names != names:
            gone, come = self._names - names, names - self._names
            self._names = set(names)
            for matched in self.of.values() if gone else ():
                matched -= matched & gone
            self._try(sorted(self.of), come)
        new = sorted(patterns - self.of.keys())
        self.of |= {pattern: set() for pattern in new}
        self._try(new, names)

    def _try(self, patterns: list[str], names: Set[str]) -> None:
        if patterns and names:
            matching = compile_patterns(tuple(patterns))
            for name in names:
                for place in matching(name):
                    self.of[patterns[place]].add(name)


class HyperNodeTree:
    """A member that would keep the HyperNodes from forming a tree is left out, which only makes a domain smaller."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._entries: dict[str, _Entry] = {}
        self._matches = _Matches()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(self, source: HyperNode, *, present: bool) -> bool:
        before = self._entries.pop(source.key, None)
        if present:
            created = source.metadata.creation_timestamp
            selectors = (each.selector for each in source.spec.members if each.type == "Node")
            patterns = [each.regex_match.pattern for each in selectors if each.regex_match]
            age = created.timestamp() if created else inf
            self._entries[source.key] = _Entry(age, source.is_new, source.spec, patterns)
        if before == self._entries.get(source.key):
            return False
        self._rows_by_hypernode.pop(source.key, None)
        return True

    def is_new(self, name: str) -> bool:
        return self._entries[name].is_new

    def tiers(self, conflicts: dict[str, str]) -> Iterator[tuple[int, str, Partition]]:
        """Each tier's number, name and domains, from the lowest. Tier 0 is one node, so HyperNodes begin at 1.

        For each HyperNode that has a member left out, `conflicts` gets the first reason.
        """
        specs = self._oldest_first()
        parent_of, leaves = _parents(specs, conflicts), self._leaves(specs, conflicts)
        by_tier: dict[int, dict[str, str]] = {spec.tier: {} for spec in specs.values()}
        for name in specs:
            for each in _lineage(name, parent_of):
                by_tier[specs[each].tier][name] = each
        for tier, domain_of in sorted(by_tier.items()):
            names = sorted(spec.tier_name for spec in specs.values() if spec.tier == tier and spec.tier_name)
            of_leaves = Partition.of_values([*map(domain_of.get, leaves.values), None])
            domains = Partition(of_leaves.ids[leaves.ids], of_leaves.numbers, of_leaves.values)
            yield max(tier, 1), names[0] if names else "", domains

    def _oldest_first(self) -> dict[str, HyperNodeSpec]:
        """Of two that claim one member the older keeps it, so a newcomer takes nothing from what worked."""
        order = sorted((entry.created, entry.is_new, name) for name, entry in self._entries.items())
        return {name: self._entries[name].spec for *_, name in order}

    def _leaves(self, specs: dict[str, HyperNodeSpec], conflicts: dict[str, str]) -> Partition:
        """The HyperNode that each node is a member of."""
        known, names = self._rows_by_hypernode, list(specs)
        if len(known) < len(specs):
            known |= self._find_members({name: spec for name, spec in specs.items() if name not in known})
        members = [known[name] for name in names]
        rows = np.concatenate([np.empty(0, np.intp), *members])
        claimants = np.arange(len(names)).repeat(list(map(len, members)))
        owners = np.full(len(self._nodes), len(names))
        np.minimum.at(owners, rows, claimants)
        lost = owners[rows] != claimants
        for row, name in zip(rows[lost].tolist(), (names[each] for each in claimants[lost]), strict=True):
            both = f"the HyperNodes {names[owners[row]]} and {name}"
            conflicts.setdefault(name, f"Node {self._nodes.names[row]} has two parents: {both}")
        return _as_they_appear(owners, names)

    @property
    def _rows_by_hypernode(self) -> dict[str, Indexes]:
        """The nodes that each claims. An edit leaves the others' alone."""
        return self._nodes.column(self, dict[str, Indexes])

    def _find_members(self, specs: dict[str, HyperNodeSpec]) -> dict[str, Indexes]:
        row_of = self._nodes.row_of
        self._matches.follow(row_of.keys(), {each for entry in self._entries.values() for each in entry.patterns})
        found = {}
        for name, spec in specs.items():
            rows = [row for each in spec.members if each.type == "Node" for row in self._rows(each.selector)]
            matched = {row_of[node] for each in self._entries[name].patterns for node in self._matches.of[each]}
            found[name] = np.array(rows + sorted(matched), np.intp)
        return found

    def _rows(self, selector: MemberSelector) -> list[int]:
        if selector.exact_match:
            row = self._nodes.row_of.get(selector.exact_match.name)
            return [] if row is None else [row]
        # Unlike everywhere else, an empty selector here matches nothing.
        requirements = compile_selector(selector.label_match) if selector.label_match else None
        return np.flatnonzero(self._nodes.with_labels(requirements)).tolist() if requirements else []


def _parents(specs: dict[str, HyperNodeSpec], conflicts: dict[str, str]) -> dict[str, str]:
    """Tiers rise from child to parent, so what is returned has no cycle."""
    parent_of: dict[str, str] = {}
    inverted: dict[str, str] = {}
    for name, spec in specs.items():
        for member in spec.members:
            if member.type != "HyperNode" or member.selector.exact_match is None:
                continue
            child = member.selector.exact_match.name
            if child in specs and spec.tier <= specs[child].tier:
                inverted[child] = name
                conflicts.setdefault(name, f"HyperNode {name} contains {child}, so its spec.tier must be higher")
            elif parent_of.setdefault(child, name) != name:
                conflicts.setdefault(name, f"HyperNode {child} has two parents: {parent_of[child]} and {name}")
    declared = parent_of | inverted
    for child, name in inverted.items():
        if declared.get((line := _lineage(child, declared))[-1]) == child:
            cycle = _lineage(min(line), declared)
            conflicts[name] = f"HyperNodes form a cycle: {' contains '.join(reversed([*cycle, cycle[0]]))}"
    return parent_of


def _lineage(name: str, parent_of: dict[str, str]) -> list[str]:
    line = {name: None}
    while (name := parent_of.get(name, name)) not in line:
        line[name] = None
    return list(line)


def _as_they_appear(owners: Indexes, names: list[str]) -> Partition:
    """`owners` has for each node a place in `names`, or else their number."""
    first_rows = np.full(len(names) + 1, len(owners))
    np.minimum.at(first_rows, owners, np.arange(len(owners)))
    order = first_rows[:-1].argsort()[: np.count_nonzero(first_rows[:-1] < len(owners))]
    numbers = np.full(len(names) + 1, len(order))
    numbers[order] = np.arange(len(order))
    return Partition(numbers[owners], {names[each]: number for number, each in enumerate(order.tolist())})
