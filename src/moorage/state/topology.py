"""The network as a ladder of levels, from single nodes up to the whole cluster."""

from collections.abc import Sequence
from operator import getitem
from typing import NamedTuple

import numpy as np

from moorage.api.node import HOSTNAME, REGION, ZONE
from moorage.api.topology import RACK, HyperNode, KueueTopology
from moorage.state.arrays import Indexes, read_only
from moorage.state.hypernodes import HyperNodeTree
from moorage.state.nodes import NodeTable
from moorage.state.partition import Partition

_DEFAULT_LABELS = (REGION, ZONE, RACK)

UNTITLED = "|"
"""What follows it in a domain's value tells the domain from its namesakes, and is no part of its title."""


class Level(NamedTuple):
    tier: int
    name: str
    """A node label or a HyperNode tier's name, by which a gang may refer to it."""
    noun: str
    """What one of its domains is called: "rack"."""
    domains: Partition
    label: str = ""
    """The label that a node needs in order to be in any of them."""

    def domain_of(self, rows: Sequence[int]) -> int | None:
        """The domain that holds all these nodes, if one does."""
        ids = self.domains.ids[list(rows)]
        return int(ids[0]) if ids[0] != self.domains.size and (ids == ids[0]).all() else None

    def title(self, domain: int) -> str:
        return "/".join(filter(None, self.domains.values[domain].partition(UNTITLED)[0].split("/")))


class Topology:
    """HyperNodes come first, then levels in the configuration, then a Kueue Topology, then the usual labels."""

    def __init__(self, nodes: NodeTable, configured: Sequence[str] = ()) -> None:
        self._nodes, self._configured = nodes, tuple(configured)
        self._tree = HyperNodeTree(nodes)
        self._kueue: dict[str, tuple[str, ...]] = {}
        self._version = 0

    def put(self, source: HyperNode | KueueTopology, *, present: bool) -> bool:
        """Returns whether anything changed."""
        if isinstance(source, HyperNode):
            changed = self._tree.put(source, present=present)
        else:
            before = self._kueue.pop(source.key, None)
            if present and not source.unreadable:
                self._kueue[source.key] = tuple(level.node_label for level in source.spec.levels)
            changed = before != self._kueue.get(source.key)
        self._version += changed
        return changed

    @property
    def levels(self) -> list[Level]:
        """From tier 0 to the whole cluster."""
        return self._nodes.column(("levels", self._version), self._build)[0]

    @property
    def conflicts(self) -> dict[str, str]:
        """By HyperNode, why a member of it is left out."""
        return self._nodes.column(("levels", self._version), self._build)[1] if self._tree else {}

    @property
    def problem(self) -> str:
        """A conflict that is a mistake in the input, since no cluster has stored that HyperNode yet."""
        return next((why for name, why in self.conflicts.items() if self._tree.is_new(name)), "")

    @property
    def positions(self) -> Indexes:
        """Each node's place in a walk of the tree: nodes that are close in the network are close in this order."""

        def walk() -> Indexes:
            keys = [
                np.array([*level.domains.values, ""]).argsort().argsort()[level.domains.ids] for level in self.levels
            ]
            return read_only(np.lexsort(keys).argsort())

        return self._nodes.column(("positions", self._version), walk)

    def enclosing(self, rows: Sequence[int]) -> tuple[Level, int]:
        """The lowest level that has all these nodes in one domain, and that domain."""
        return next((level, domain) for level in self.levels if (domain := level.domain_of(rows)) is not None)

    def of_label(self, label: str) -> Level:
        """A level for any label. Where it lies among the tiers is unknown, so it gets the highest."""
        return Level(self.levels[-1].tier, label, _noun(label), self._nodes.by_label(label), label)

    def _build(self) -> tuple[list[Level], dict[str, str]]:
        conflicts: dict[str, str] = {}
        if self._tree:
            tiers = self._tree.tiers(conflicts)
            middle = [Level(tier, name, name or f"tier-{tier} HyperNode", domains) for tier, name, domains in tiers]
        else:
            declared = self._configured or (self._kueue[min(self._kueue)] if self._kueue else _DEFAULT_LABELS)
            labels = [label for label in declared if label != HOSTNAME]
            middle = [self._by_path(labels[:depth], len(labels) + 1 - depth) for depth in range(len(labels), 0, -1)]
        everything = Partition(np.zeros(len(self._nodes), np.intp), {"": 0})
        top = Level(middle[-1].tier + 1 if middle else 1, "", "cluster", everything)
        return [Level(0, HOSTNAME, "node", self._nodes.by_name()), *middle, top], conflicts

    def _by_path(self, labels: Sequence[str], tier: int) -> Level:
        """A domain is its whole path: rack-1 in two zones is two racks."""
        own, parts = labels[-1], [self._nodes.by_label(label) for label in labels]
        values = [[*part.values, ""] for part in parts]

        def name(path: Sequence[int]) -> str | None:
            return None if path[-1] == parts[-1].size else "/".join(map(getitem, values, path))

        return Level(tier, own, _noun(own), Partition.crossing(parts, name), own)


def _noun(label: str) -> str:
    return label.rpartition("/")[2].rpartition("topology-")[2]
