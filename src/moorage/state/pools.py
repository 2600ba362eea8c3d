"""Levels from node labels. Each pool of nodes has a scheme of its own, and the schemes are joined tier by tier."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.node import HOSTNAME, REGION, ZONE
from moorage.api.topology import NETWORK_LABELS, NVLINK_LABELS, RACK, REFINING_LABELS
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.nodes import NodeTable
from moorage.state.partition import Partition

UNTITLED = "|"
"""What follows it in a domain's value tells the domain from its namesakes, and is no part of its title."""

WHOLE_POOL = "node pool"
"""Stands for a label at the tiers above a pool's widest level, where all of it is one domain."""

Scheme = dict[str, int]
"""The tier of each label, widest first."""


class Pools(NamedTuple):
    schemes: dict[str, Scheme]
    """By the name of each pool."""
    owners: Indexes
    """By node, the place of its scheme."""
    finer: Sequence[str]
    """Labels that become further steps within tier 1, in each pool whose narrowest domains they divide."""


def declared_pools(nodes: NodeTable, declared: Mapping[str, Sequence[str]]) -> Pools:
    """A node follows the first list of which it has every label, or else the one of which it has most."""
    above_hosts = {name: [label for label in each if label != HOSTNAME] for name, each in declared.items()}
    by_name = {name: each for name, each in above_hosts.items() if each} or above_hosts
    schemes = {name: {label: len(each) - at for at, label in enumerate(each)} for name, each in by_name.items()}
    lists = list(by_name.values())
    counts = np.array([sum((_has(nodes, label) for label in each), np.zeros(len(nodes))) for each in lists])
    merits = np.where(counts == np.array([[len(each)] for each in lists]), np.inf, counts)
    return _in_use(schemes, merits, list(dict.fromkeys(label for each in lists for label in each)))


def recognised_pools(nodes: NodeTable) -> Pools:
    """A zone is tier 2 and a region tier 3 on every cluster, so that a limit means the same wherever it is applied.

    Of a network's levels the narrowest is tier 1, and the others are steps within tier 2.
    """
    families = [(RACK,), *NETWORK_LABELS, *((label,) for label in NVLINK_LABELS)]
    networks = [own for each in families if (own := [label for label in each if nodes.by_label(label).size])]
    networks = networks or [[RACK]]
    schemes = {last: {REGION: 3, ZONE: 2} | dict.fromkeys(wider, 2) | {last: 1} for *wider, last in networks}
    merits = np.array([np.any([_has(nodes, label) for label in each], 0) for each in networks], float)
    return _in_use(schemes, merits, (*NVLINK_LABELS, *REFINING_LABELS))


def joined(nodes: NodeTable, pools: Pools) -> Iterator[tuple[int, tuple[str, ...], Partition]]:
    """Each level's tier, labels and domains, from the narrowest. The widest steps of a tier form one level."""
    paths: dict[tuple[int, int], dict[int, list[str]]] = {}
    tops = [max(scheme.values(), default=0) for scheme in pools.schemes.values()]
    for pool, scheme in enumerate(pools.schemes.values()):
        for tier in range(tops[pool] + 1, max(tops) + 1):
            paths.setdefault((tier, 0), {})[pool] = []
        refined = _refined(nodes, scheme, pools.finer, pools.owners == pool)
        labels, tiers = list(refined), list(refined.values())
        for place, tier in enumerate(tiers):
            paths.setdefault((tier, tiers.index(tier) - place), {})[pool] = labels[: place + 1]
    for (tier, _), by_pool in sorted(paths.items()):
        own = tuple(dict.fromkeys(path[-1] if path else WHOLE_POOL for path in by_pool.values()))
        yield tier, own, _domains(nodes, pools.owners, list(pools.schemes), by_pool)


def by_path(nodes: NodeTable, labels: Sequence[str]) -> Partition:
    """A domain is its whole path: rack-1 in two zones is two racks."""
    return _domains(nodes, np.zeros(len(nodes), np.intp), [""], {0: labels})


def _has(nodes: NodeTable, label: str) -> Mask:
    return ~nodes.by_label(label).missing


def _in_use(schemes: dict[str, Scheme], merits: Numbers, finer: Sequence[str]) -> Pools:
    """`merits` is [scheme, node]. A node with none of the labels goes with the first pool, outside its domains."""
    best, is_claimed = merits.argmax(0), merits.any(0)
    used = np.unique(best[is_claimed]) if is_claimed.any() else np.zeros(1, np.intp)
    kept = {name: scheme for place, (name, scheme) in enumerate(schemes.items()) if place in used}
    return Pools(kept, np.where(is_claimed, used.searchsorted(best), 0), finer)


def _refined(nodes: NodeTable, scheme: Scheme, finer: Sequence[str], members: Mask) -> Scheme:
    for label in finer:
        if label in scheme or not (own := nodes.by_label(label)).size:
            continue
        rows = np.flatnonzero(members & ~own.missing)
        if np.bincount(own.ids[rows]).max(initial=0) < 2:
            continue
        outer, inner = (by_path(nodes, path).ids for path in ([*scheme], [*scheme, label]))
        sizes, outer_sizes = (np.bincount(ids[members])[ids[rows]] for ids in (inner, outer))
        if ((sizes > 1) & (sizes < outer_sizes)).any():
            scheme = scheme | {label: 1}
    return scheme


def _domains(nodes: NodeTable, owners: Indexes, names: list[str], paths: Mapping[int, Sequence[str]]) -> Partition:
    """`paths` is by pool. Where pools use different labels, each domain's value ends with its own."""
    labels = list(dict.fromkeys(label for path in paths.values() for label in path))
    parts = [nodes.by_label(label) for label in labels]
    values = [[*part.values, ""] for part in parts]
    places = {pool: [labels.index(label) for label in path] for pool, path in paths.items()}
    is_mixed = len({tuple(path[-1:]) for path in paths.values()}) > 1

    def name(numbers: Sequence[int]) -> str | None:
        own = places.get(numbers[-1])
        if own == []:
            return f"{names[numbers[-1]]}{UNTITLED}{WHOLE_POOL}"
        if own is None or numbers[own[-1]] == parts[own[-1]].size:
            return None
        path = "/".join([values[place][numbers[place]] for place in own])
        return f"{path}{UNTITLED}{labels[own[-1]]}" if is_mixed else path

    pools = Partition(owners, {name: pool for pool, name in enumerate(names)})
    return Partition.crossing([*parts, pools], name)
