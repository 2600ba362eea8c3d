"""Volcano's HyperNodes, checked and turned into one partition of the nodes for each tier."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from moorage.api.node import Node
from moorage.api.patterns import compile_pattern
from moorage.api.selectors import compile_selector
from moorage.api.topology import HyperNode, HyperNodeSpec, MemberSelector
from moorage.state.nodes import NodeTable
from moorage.state.partition import Partition


class _Entry(NamedTuple):
    created: float
    is_new: bool
    spec: HyperNodeSpec


class HyperNodeTree:
    """A member that would keep the HyperNodes from forming a tree is left out, which only makes a domain smaller."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._entries: dict[str, _Entry] = {}
        # Trying every pattern on every node is slow, so each node's name is tried once.
        self._by_pattern: dict[str, frozenset[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def put(self, source: HyperNode, *, present: bool) -> bool:
        before = self._entries.pop(source.key, None)
        if present:
            created = source.metadata.creation_timestamp
            self._entries[source.key] = _Entry(created.timestamp() if created else inf, source.is_new, source.spec)
        if before == self._entries.get(source.key):
            return False
        self._by_pattern = {}
        return True

    def is_new(self, name: str) -> bool:
        return self._entries[name].is_new

    def tiers(self, conflicts: dict[str, str]) -> Iterator[tuple[int, str, Partition]]:
        """Each tier's number, name and domains, from the lowest. Tier 0 is one node, so HyperNodes begin at 1.

        For each HyperNode that has a member left out, `conflicts` gets the first reason.
        """
        specs = self._oldest_first()
        parent_of, leaves = _parents(specs, conflicts), self.leaves(conflicts)
        by_tier: dict[int, dict[str, str]] = {spec.tier: {} for spec in specs.values()}
        for name in specs:
            for each in _lineage(name, parent_of):
                by_tier[specs[each].tier][name] = each
        for tier, domain_of in sorted(by_tier.items()):
            names = sorted(spec.tier_name for spec in specs.values() if spec.tier == tier and spec.tier_name)
            domains = Partition.of_values([domain_of.get(leaf) if leaf else None for leaf in leaves])
            yield max(tier, 1), names[0] if names else "", domains

    def _oldest_first(self) -> dict[str, HyperNodeSpec]:
        """Of two that claim one member the older keeps it, so a newcomer takes nothing from what worked."""
        order = sorted((entry.created, entry.is_new, name) for name, entry in self._entries.items())
        return {name: self._entries[name].spec for *_, name in order}

    def leaves(self, conflicts: dict[str, str]) -> list[str | None]:
        """The HyperNode that each node is a member of."""
        names, specs = self._nodes.names, self._oldest_first()
        members = [
            (name, each.selector) for name, spec in specs.items() for each in spec.members if each.type == "Node"
        ]
        patterns = [
            (name, compile_pattern(selector.regex_match.pattern)) for name, selector in members if selector.regex_match
        ]
        if patterns:
            known = self._by_pattern
            self._by_pattern = {
                node: known[node] if node in known else frozenset(name for name, matches in patterns if matches(node))
                for node in names
            }
        pairs = [(name, row) for name, selector in members for row in self._rows(selector)]
        pairs += [(name, row) for row, node in enumerate(names) for name in sorted(self._by_pattern.get(node, ()))]
        age = {name: place for place, name in enumerate(specs)}
        return _one_parent_each(sorted(pairs, key=lambda pair: age[pair[0]]), names, conflicts)

    def _rows(self, selector: MemberSelector) -> list[int]:
        if selector.exact_match:
            row = self._nodes.row_of.get(selector.exact_match.name)
            return [] if row is None else [row]
        # Unlike everywhere else, an empty selector here matches nothing.
        requirements = compile_selector(selector.label_match) if selector.label_match else None
        return np.flatnonzero(self._nodes.with_labels(requirements)).tolist() if requirements else []


def has_member(hypernode: HyperNode, node: Node) -> bool:
    table = NodeTable()
    table.put(table.describe(node))
    tree = HyperNodeTree(table)
    tree.put(hypernode, present=True)
    return tree.leaves({}) == [hypernode.key]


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


def _one_parent_each(pairs: list[tuple[str, int]], names: list[str], conflicts: dict[str, str]) -> list[str | None]:
    leaves: list[str | None] = [None] * len(names)
    for name, row in pairs:
        if leaves[row] is None:
            leaves[row] = name
        elif leaves[row] != name:
            conflicts.setdefault(name, f"Node {names[row]} has two parents: the HyperNodes {leaves[row]} and {name}")
    return leaves
