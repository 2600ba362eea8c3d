"""Volcano's HyperNodes, checked and turned into one partition of the nodes for each tier."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from moorage.api.node import Node
from moorage.api.selectors import compile_selector
from moorage.api.topology import HyperNode, HyperNodeSpec, MemberSelector
from moorage.state.nodes import NodeTable
from moorage.state.partition import Partition


class TopologyError(Exception):
    """The HyperNodes do not form a tree."""


class HyperNodeTree:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._specs: dict[str, HyperNodeSpec] = {}
        # Trying every pattern on every node is slow, so each node's name is tried once.
        self._by_pattern: dict[str, frozenset[str]] = {}

    def __bool__(self) -> bool:
        return bool(self._specs)

    def put(self, name: str, spec: HyperNodeSpec | None) -> bool:
        if self._specs.get(name) == spec:
            return False
        if spec is None:
            del self._specs[name]
        else:
            self._specs[name] = spec
        self._by_pattern = {}
        return True

    def tiers(self) -> Iterator[tuple[int, str, Partition]]:
        """Each tier's number, name and domains, from the lowest. Tier 0 is one node, so HyperNodes begin at 1."""
        parent_of, leaves = self._parents(), self.leaves()
        lineage = {name: self._lineage(name, parent_of) for name in sorted(self._specs)}
        for tier in sorted({spec.tier for spec in self._specs.values()}):
            at_tier = {
                name: next((each for each in line if self._specs[each].tier == tier), None)
                for name, line in lineage.items()
            }
            names = sorted(spec.tier_name for spec in self._specs.values() if spec.tier == tier and spec.tier_name)
            domains = Partition.of_values([at_tier[leaf] if leaf else None for leaf in leaves])
            yield max(tier, 1), names[0] if names else "", domains

    def _parents(self) -> dict[str, str]:
        parent_of: dict[str, str] = {}
        for name, spec in sorted(self._specs.items()):
            for member in spec.members:
                child = member.selector.exact_match
                if member.type == "HyperNode" and child and parent_of.setdefault(child.name, name) != name:
                    raise TopologyError(f"HyperNode {child.name} has two parents: {parent_of[child.name]} and {name}")
        return parent_of

    def _lineage(self, name: str, parent_of: dict[str, str]) -> list[str]:
        line = [name]
        while parent := parent_of.get(line[-1]):
            if parent in line:
                cycle = [*line[line.index(parent) :], parent]
                raise TopologyError(f"HyperNodes form a cycle: {' contains '.join(reversed(cycle))}")
            line.append(parent)
        for child, parent in pairwise(line):
            if self._specs[parent].tier <= self._specs[child].tier:
                raise TopologyError(f"HyperNode {parent} contains {child}, so its spec.tier must be higher")
        return line

    def leaves(self) -> list[str | None]:
        """The HyperNode that each node is a member of."""
        names = self._nodes.names
        members = [
            (name, each.selector)
            for name, spec in sorted(self._specs.items())
            for each in spec.members
            if each.type == "Node"
        ]
        patterns = [
            (name, re.compile(selector.regex_match.pattern)) for name, selector in members if selector.regex_match
        ]
        if patterns:
            known = self._by_pattern
            self._by_pattern = {
                node: known[node]
                if node in known
                else frozenset(name for name, pattern in patterns if pattern.search(node))
                for node in names
            }
        pairs = [(name, row) for name, selector in members for row in self._rows(selector)]
        pairs += [(name, row) for row, node in enumerate(names) for name in sorted(self._by_pattern.get(node, ()))]
        return _one_parent_each(pairs, names)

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
    tree.put(hypernode.key, hypernode.spec)
    return tree.leaves() == [hypernode.key]


def _one_parent_each(pairs: list[tuple[str, int]], names: list[str]) -> list[str | None]:
    leaves: list[str | None] = [None] * len(names)
    for name, row in pairs:
        if leaves[row] not in (None, name):
            raise TopologyError(f"Node {names[row]} has two parents: the HyperNodes {leaves[row]} and {name}")
        leaves[row] = name
    return leaves
