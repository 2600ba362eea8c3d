"""Where the copies of a node stand in the network: in its rack while that has room, and then in new ones."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorage.api.meta import Object, ObjectMeta
from moorage.api.names import is_extended
from moorage.api.node import REGION, ZONE, Node
from moorage.api.topology import RACK, ExactMatch, HyperNode, HyperNodeMember, KueueTopology, MemberSelector
from moorage.state.arrays import Indexes
from moorage.state.nodes import NodeTable
from moorage.state.topology import Level, Topology

_PLACE = re.compile(r"(zone|region)([-_.]?(id|name))?$", re.I)
"""How the keys end under which clouds and storage drivers say where a node is."""


class Domain(NamedTuple):
    """One of those that a node is in."""

    level: Level
    number: int
    label: str
    """Empty for a HyperNode."""
    name: str
    """The label's value, or the HyperNode's name."""
    nodes: int
    size: int | None
    """That of the level's largest domain with a node of this sort. None if it takes any number."""


class Network:
    """The input's topology, which is read once for all the numbers that are tried."""

    def __init__(self, objects: Sequence[Object], configured_levels: Sequence[str]) -> None:
        self.nodes = NodeTable()
        self.topology = Topology(self.nodes, configured_levels)
        self.hypernodes = {each.key: each for each in objects if isinstance(each, HyperNode)}
        for each in objects:
            if type(each) is Node:
                self.nodes.put(self.nodes.describe(each))
            elif isinstance(each, HyperNode | KueueTopology):
                self.topology.put(each, present=True)

    def domains_of(self, node: Node) -> list[Domain]:
        """From the narrowest. They have sizes up to the first that holds several nodes, which is its rack."""
        row, labels, found = self.nodes.row_of[node.key], node.metadata.labels, list[Domain]()
        is_alike = self._sorts == self._sorts[row]
        is_bounded = int(is_alike.sum()) > 1  # One of a sort is a sample, and shows nothing of how many go in a rack.
        for level in self.topology.levels[1:-1]:
            ids, missing = level.domains.ids, level.domains.missing
            if missing[row]:
                continue
            number, sizes = int(ids[row]), np.bincount(ids)
            label = next((each for each in level.labels if each in labels), "")
            name = labels[label] if label else level.domains.values[number]
            is_bounded &= label not in (ZONE, REGION) and bool(label or name in self.hypernodes)
            size = int(sizes[ids[is_alike & ~missing]].max()) if is_bounded else None
            found.append(Domain(level, number, label, name, int(sizes[number]), size))
            is_bounded &= size == 1
        return found

    @cached_property
    def _sorts(self) -> Indexes:
        numbers: dict[Hashable, int] = {}
        return np.array([numbers.setdefault(_sort(each.allocatable), len(numbers)) for each in self.nodes.records])

    def leaves(self) -> dict[str, list[str]]:
        """By HyperNode, the nodes that are its own members."""
        leaf_of: dict[str, str] = {}
        for domains in (level.domains for level in self.topology.levels[1:-1]):
            for row in np.flatnonzero(~domains.missing):
                leaf_of.setdefault(self.nodes.names[row], domains.values[domains.ids[row]])
        leaves = defaultdict[str, list[str]](list)
        for node, leaf in leaf_of.items():
            leaves[leaf].append(node)
        return leaves


def _sort(allocatable: Mapping[str, int]) -> Hashable:
    """Machines of one type differ a little in memory, and a broken GPU lowers a count."""
    return allocatable.get("cpu"), frozenset(filter(is_extended, allocatable))


class Racks:
    """Of one plan. The copies of two nodes of a rack share its room, and the racks that follow it."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._added = Counter[tuple[int, int]]()
        self._fresh: dict[tuple[int, int], list[str]] = defaultdict(list)
        self._taken = {*network.hypernodes}
        self._made: dict[str, HyperNode] = {}
        self._members: dict[str, dict[HyperNodeMember, None]] = defaultdict(dict)
        self.in_whole_racks: set[str] = set()
        """The copies that have no rack, or fill a new one. No further copy could be better placed than they are."""
        self.notes: list[str] = []

    def seat(self, original: Node, copies: Sequence[Node]) -> list[Node]:
        domains = self._network.domains_of(original)
        rack = next((each for each in domains if (each.size or 0) > 1), None)
        seated, by_rack = [], defaultdict[str, list[str]](list)
        for copy in copies:
            names = [self._next_in(each) for each in domains]
            seated.append(self._moved(copy, domains, names))
            by_rack[names[domains.index(rack)] if rack else ""].append(copy.key)
        if rack is None:
            self.in_whole_racks.update(by_rack[""])
        elif new := [keys for name, keys in by_rack.items() if name != rack.name]:
            self.in_whole_racks.update(key for keys in new if len(keys) == rack.size for key in keys)
            noun, where = rack.level.noun_of(rack.number), f"{len(new):,} new ones" if len(new) > 1 else "a new one"
            self.notes.append(
                f"--add-nodes: no {noun} with nodes like {original.key} holds more than {rack.size:,}, "
                f"so {sum(map(len, new)):,} of the copies are in {where}"
            )
        return seated

    def seat_in_place_of(self, old: Node, original: Node, copy: Node) -> Node:
        """The copy of `original` is where `old` is in the network, however full its rack."""
        domains = self._network.domains_of(old)
        elsewhere = {each.label for each in self._network.domains_of(original)}
        labels = {key: value for key, value in copy.metadata.labels.items() if key not in elsewhere}
        labels = {key: value for key, value in labels.items() if not _PLACE.search(key)}
        labels |= {key: value for key, value in old.metadata.labels.items() if _PLACE.search(key) or key == RACK}
        copy = replace(copy, metadata=replace(copy.metadata, labels=labels))
        return self._moved(copy, domains, [each.name for each in domains])

    def hypernodes(self) -> dict[str, HyperNode]:
        """All, by name, with the copies as members."""
        network, everything = self._network, self._network.hypernodes | self._made
        if self._made and not network.topology.problem:
            # A pattern or a label would claim the copies that have left, so the members are named one by one.
            leaves = network.leaves()
            for name, each in network.hypernodes.items():
                inner = (member for member in each.spec.members if member.type != "Node")
                everything[name] = _with_members(each, (*inner, *map(_node_member, leaves.get(name, ()))))
        return {
            name: _with_members(each, (*each.spec.members, *self._members[name])) if name in self._members else each
            for name, each in everything.items()
        }

    def _next_in(self, domain: Domain) -> str:
        """Counts one more node, and returns the name of the domain that takes it."""
        if domain.size is None:
            return domain.name
        key = id(domain.level), domain.number
        turn, fresh = (domain.nodes + self._added[key]) // domain.size, self._fresh[key]
        self._added[key] += 1
        if turn > len(fresh):
            fresh.append(next(self._unused_names(domain)))
            self._taken.add(fresh[-1])
        return fresh[turn - 1] if turn else domain.name

    def _unused_names(self, domain: Domain) -> Iterator[str]:
        used = self._network.nodes.by_label(domain.label).numbers if domain.label else ()
        start = len(self._fresh[id(domain.level), domain.number])
        names = (f"{domain.name}-new-{number}" for number in count(start))
        return (name for name in names if name not in self._taken and name not in used)

    def _moved(self, copy: Node, domains: Sequence[Domain], names: Sequence[str]) -> Node:
        labels, hypernodes = dict(copy.metadata.labels), self._network.hypernodes
        for domain, name in zip(domains, names, strict=True):
            if domain.label:
                labels[domain.label] = name
            elif name != domain.name:
                spec = replace(hypernodes[domain.name].spec, members=())
                self._made.setdefault(name, HyperNode(ObjectMeta(name), spec))
                labels |= {RACK: name} if RACK in labels and domain.size != 1 else {}
        if hypernodes and names:
            self._members[names[0]][_node_member(copy.key)] = None
            for child, parent in pairwise(names):
                if child in self._made:
                    self._members[parent][HyperNodeMember("HyperNode", MemberSelector(ExactMatch(child)))] = None
        return replace(copy, metadata=replace(copy.metadata, labels=labels))


def _node_member(name: str) -> HyperNodeMember:
    return HyperNodeMember("Node", MemberSelector(ExactMatch(name)))


def _with_members(hypernode: HyperNode, members: Iterable[HyperNodeMember]) -> HyperNode:
    return replace(hypernode, spec=replace(hypernode.spec, members=tuple(members)))
