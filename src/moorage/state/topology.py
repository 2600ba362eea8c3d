"""The network as a ladder of levels, from single nodes up to the whole cluster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.node import HOSTNAME, REGION, ZONE
from moorage.api.topology import RACK, HyperNode, KueueTopology
from moorage.state.arrays import Indexes, read_only
from moorage.state.hypernodes import HyperNodeTree
from moorage.state.nodes import NodeTable
from moorage.state.partition import Partition
from moorage.state.pools import UNTITLED, WHOLE_POOL, by_path, declared_pools, joined, recognised_pools


class Level(NamedTuple):
    tier: int
    """Several levels may share one."""
    name: str
    """A node label or a HyperNode tier's name, by which a gang may refer to it. Empty if pools name it differently."""
    noun: str
    """What one of its domains is called: "rack"."""
    domains: Partition
    labels: tuple[str, ...] = ()
    """A node needs one of these in order to be in any domain."""
    height: float = 0
    """Its place in `Topology.levels`. A level that is not among them lies between two."""
    inner: tuple[Partition, ...] = ()
    """The domains of the levels between it and the nodes, widest first."""
    preferred: Partition | None = None
    """On a gang's ladder, the domains of the narrower level that it would have liked."""

    @property
    def label(self) -> str:
        return " or ".join(each for each in self.labels if each != WHOLE_POOL)

    @property
    def is_cluster(self) -> bool:
        return self.noun == "cluster" and not self.name

    def domain_of(self, rows: Sequence[int]) -> int | None:
        """The domain that holds all these nodes, if one does."""
        ids = self.domains.ids[list(rows)]
        return int(ids[0]) if ids[0] != self.domains.size and (ids == ids[0]).all() else None

    def title(self, domain: int) -> str:
        return "/".join(filter(None, self.domains.values[domain].partition(UNTITLED)[0].split("/")))

    def noun_of(self, domain: int) -> str:
        """In the words of that domain's own pool."""
        own = self.domains.values[domain].split(UNTITLED)[1:2]
        return _noun(own[0]) if own and own[0] in self.labels else self.noun


class _Built(NamedTuple):
    schemes: list[list[str]]
    """The labels of each pool, and of each that is declared, widest first."""
    conflicts: dict[str, str]
    levels: list[Level]
    universal: set[str]


class Topology:
    """HyperNodes come first, then levels in the configuration, then Kueue's Topologies, then well-known labels."""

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
        return self._built.levels

    @property
    def conflicts(self) -> dict[str, str]:
        """By HyperNode, why a member of it is left out."""
        return self._built.conflicts if self._tree else {}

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

    def wider_than(self, level: Level) -> list[Level]:
        return [each for each in self.levels if each.height > level.height]

    def named(self, name: str) -> Level:
        """The level of that name, or one made for that label, as high as the nodes show it to be."""
        return self._nodes.column(("named", name, self._version), lambda: self._find(name))

    def apart(self, level: Level) -> list[Level]:
        """One for each of the names that pools have for it."""
        return [self.named(each) for each in level.labels if each != WHOLE_POOL] if len(level.labels) > 1 else [level]

    def of_label(self, label: str) -> Level:
        """A level in which equal values are one domain, wherever they are, as in pod affinity."""
        return self._placed(label, self._nodes.by_label(label))

    def is_universal(self, name: str) -> bool:
        """Whether all nodes follow one scheme with this level, so a narrower domain counts as within it unlabelled."""
        return name in self._built.universal

    def _find(self, name: str) -> Level:
        schemes, _, levels, universal = self._built
        namesake = next((level for level in levels if level.name == name), None)
        if namesake and name in universal:
            return namesake
        paths = [each[: each.index(name)] for each in schemes if name in each]
        domains = by_path(self._nodes, [*dict.fromkeys(label for path in paths for label in path), name])
        if namesake and np.array_equal(namesake.domains.ids, domains.ids):
            return namesake
        return self._placed(name, domains)

    def _placed(self, label: str, domains: Partition) -> Level:
        """It lies just below the lowest level that splits none of its domains, and has that level's tier."""

        def place() -> Level:
            rows = np.flatnonzero(~domains.missing)
            for outer in self.levels[1:]:
                ids, outer_of = outer.domains.ids[rows], np.zeros(domains.size, np.intp)
                outer_of[domains.ids[rows]] = ids
                if (ids != outer.domains.size).all() and (outer_of[domains.ids[rows]] == ids).all():
                    break
            return Level(outer.tier, label, _noun(label), domains, (label,), outer.height - 0.5, outer.inner)

        return self._nodes.column(("placed", label, domains, self._version), place)

    @property
    def _built(self) -> _Built:
        return self._nodes.column(("levels", self._version), self._build)

    def _build(self) -> _Built:
        conflicts: dict[str, str] = {}
        schemes: list[list[str]] = []
        if self._tree:
            tiers = self._tree.tiers(conflicts)
            middle = [Level(tier, name, name or f"tier-{tier} HyperNode", domains) for tier, name, domains in tiers]
            universal = {level.name for level in middle}
        else:
            declared = {"": self._configured} if self._configured else dict(sorted(self._kueue.items()))
            pools = declared_pools(self._nodes, declared) if declared else recognised_pools(self._nodes)
            middle = [
                Level(tier, labels[0] if len(labels) == 1 else "", " or ".join(map(_noun, labels)), domains, labels)
                for tier, labels, domains in joined(self._nodes, pools)
            ]
            schemes = [*map(list, pools.schemes.values()), *map(list, declared.values())]
            universal = set(schemes[0]) if len(pools.schemes) == 1 else set()
            if not declared:
                universal = {REGION, ZONE, RACK} if universal else set()
        everything = Partition(np.zeros(len(self._nodes), np.intp), {"": 0})
        top = Level(middle[-1].tier + 1 if middle else 1, "", "cluster", everything)
        levels = [Level(0, HOSTNAME, "node", self._nodes.by_name())]
        for height, level in enumerate([*middle, top], 1):
            levels.append(level._replace(height=height, inner=tuple(each.domains for each in levels[:0:-1])))
        return _Built(schemes, conflicts, levels, {HOSTNAME, *universal})


def _noun(label: str) -> str:
    return label.rpartition("/")[2].rpartition("topology-")[2] or label
