"""Which nodes count as room, and the topology as a tree. Every command's figures for what is free come from here."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from moorage.api.node import CORDON
from moorage.planning.free_devices import advertising, counts_by_driver, hamis_cards, most_free
from moorage.planning.results import Domain, Network, Tier
from moorage.simulation.world import World
from moorage.state.arrays import Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.nodes import NodeRecord
from moorage.state.topology import Level

Closure = Literal["", "cordoned", "unready"]
_TROUBLES = (
    "not-ready",
    "unreachable",
    "network-unavailable",
    "out-of-service",
    "memory-pressure",
    "disk-pressure",
    "pid-pressure",
)
_TAINTS_OF_TROUBLE = frozenset(f"node.kubernetes.io/{each}" for each in _TROUBLES)
_ACCELERATOR = re.compile(r"gpu|/tpu$|/mig-")


def closure_of(node: NodeRecord) -> Closure:
    """GPU nodes are usually tainted for GPU pods, so only the taints of a node in trouble close it."""
    taints = [each.key for each in node.taints if each.effect != "PreferNoSchedule"]
    if node.unschedulable or CORDON.key in taints:
        return "cordoned"
    return "" if _TAINTS_OF_TROUBLE.isdisjoint(taints) else "unready"


def closed_as(cluster: Cluster, closure: Closure) -> Mask:
    nodes = cluster.nodes
    return nodes.derived(
        (__name__, closure), lambda: np.array([closure_of(each) == closure for each in nodes.records], bool)
    )


def open_nodes(cluster: Cluster) -> Mask:
    return closed_as(cluster, "")


class Supply(NamedTuple):
    """Of one resource, or of one driver's devices, by row."""

    allocatable: Numbers
    requested: Numbers
    free: Numbers


def supply_of(cluster: Cluster, resource: str) -> Supply:
    """What the nodes have of their own. Nothing is free on a node that is closed or overfilled."""
    count, columns, is_own = len(cluster.nodes), cluster.resources.of(resource), advertising(cluster, resource)
    free = np.minimum(columns.free[:count].clip(0) * open_nodes(cluster), most_free(cluster, resource))
    supply = Supply(columns.allocatable[:count] * is_own, columns.requested[:count] * is_own, free)
    if (cards := hamis_cards(cluster, resource)) is None:
        return supply
    pairs = zip(supply, cards, strict=True)
    return Supply(*(np.where(cards.listed > 0, np.minimum(slots, whole), slots) for slots, whole in pairs))


def network_of(world: World) -> Network:
    """Of the input as it stands: pods that have no node take no room."""
    cluster = world.engine.cluster
    tree, levels = _Tree(cluster), cluster.topology.levels
    root = tree.domain("", levels, list(range(len(cluster.nodes))))
    return Network([_tier(level, cluster.nodes.names) for level in levels], root, world.warnings)


def accelerators(cluster: Cluster) -> list[str]:
    return sorted(filter(_ACCELERATOR.search, cluster.resources.columns))


def in_display_units(resource: str, amount: float) -> float:
    """Cores, bytes or devices."""
    if resource == "cpu":
        return float(amount) / 1000
    return round(float(amount), 3) if amount % 1 else int(amount)


def _tier(level: Level, names: Sequence[str]) -> Tier:
    outside = sorted((names[row] for row in np.flatnonzero(level.domains.missing).tolist()), key=_in_natural_order)
    why = f"no label {level.label}" if level.label else f"under no HyperNode of tier {level.tier}"
    return Tier(level.tier, level.noun, level.label or None, level.domains.size, outside, why if outside else None)


def _in_natural_order(name: str) -> str:
    """rack-2 comes before rack-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


class _Tree:
    def __init__(self, cluster: Cluster) -> None:
        self._resources = ["cpu", "memory", *accelerators(cluster)]
        self._cordoned, self._unready = closed_as(cluster, "cordoned"), closed_as(cluster, "unready")
        supplies = [supply_of(cluster, name) for name in self._resources]
        free, allocatable = [each.free for each in supplies], [each.allocatable for each in supplies]
        for driver, counts in counts_by_driver(cluster).items():
            if _ACCELERATOR.search(driver):
                self._resources.append(driver)
                free.append(counts.free * open_nodes(cluster))
                allocatable.append(counts.listed)
        self._free, self._allocatable = np.array(free, float), np.array(allocatable, float)

    def domain(self, name: str, levels: Sequence[Level], rows: list[int]) -> Domain:
        """It is of the last of `levels`."""
        *below, level = levels
        free, allocatable = (self._amounts(each[:, rows].sum(1).tolist()) for each in (self._free, self._allocatable))
        cordoned, unready = int(self._cordoned[rows].sum()), int(self._unready[rows].sum())
        children = self._children(below, rows)
        noun = level.noun_of(level.domains.id_list[rows[0]]) if rows else level.noun
        return Domain(name, level.tier, noun, len(rows), cordoned, free, allocatable, children, unready)

    def _children(self, levels: Sequence[Level], rows: list[int]) -> list[Domain]:
        """Nodes that are in no domain of the last level hang from the domain above, by way of the next level down."""
        if not levels or not rows:
            return []
        level, by_domain = levels[-1], dict[int, list[int]]()
        for row in rows:
            by_domain.setdefault(level.domains.id_list[row], []).append(row)
        outside = by_domain.pop(level.domains.size, [])
        children = [self.domain(level.title(number), levels, own) for number, own in by_domain.items()]
        return sorted(children, key=lambda child: _in_natural_order(child.name)) + self._children(levels[:-1], outside)

    def _amounts(self, amounts: list[float]) -> dict[str, float]:
        pairs = zip(self._resources, amounts, strict=True)
        return {name: in_display_units(name, amount) for name, amount in pairs}
