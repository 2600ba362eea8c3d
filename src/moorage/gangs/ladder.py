"""The levels at which a gang or a subgroup may be placed, in the order in which they are tried."""

from collections.abc import Sequence

import numpy as np

from moorage.api.gangs.model import Confinement
from moorage.state.cluster import Cluster
from moorage.state.partition import Partition
from moorage.state.pools import UNTITLED
from moorage.state.topology import Level


def ladder(cluster: Cluster, confinement: Confinement | None, shared_label: str, anchors: Sequence[int]) -> list[Level]:
    """`anchors` are the rows of the members that are placed already."""
    rungs = _allowed(cluster, confinement) if confinement else cluster.topology.levels[-1:]
    if shared_label:
        rungs = _sharing(cluster, rungs, cluster.topology.of_label(shared_label))
    if anchors and all(level.domain_of(anchors) is None for level in rungs):
        # The rule was tightened after they were placed. Nothing moves, so a replacement joins them where they are.
        return [cluster.topology.enclosing(anchors)[0]]
    return rungs


def _allowed(cluster: Cluster, confinement: Confinement) -> list[Level]:
    topology, limit = cluster.topology, confinement.tier
    if not confinement.level:
        return [level for level in topology.levels if not confinement.hard or limit is None or level.tier <= limit]
    own = topology.named(confinement.level)
    rungs = [level for level in topology.levels if level.height < own.height]
    if not topology.is_universal(confinement.level):
        rungs = [_cut(cluster, level, own) for level in rungs]
        rungs[1:] = [level for level in rungs[1:] if _divides(level, own)]
    if confinement.hard:
        return [*rungs, own]
    if not own.domains.size:
        return topology.levels
    preferred = own.domains if own.height else None
    return [*rungs, own, *(level._replace(preferred=preferred) for level in topology.wider_than(own))]


def _divides(cut: Level, own: Level) -> bool:
    inner, outer = cut.domains, own.domains
    return bool(inner.size) and (inner.size != outer.size or not np.array_equal(inner.missing, outer.missing))


def _sharing(cluster: Cluster, rungs: list[Level], own: Level) -> list[Level]:
    """The ladder ends at the first level that contains the domains of `own`, since nothing wider is of use."""
    containing, cut = cluster.topology.wider_than(own)[0], list[Level]()
    for level in rungs:
        if level.is_cluster or level.domains is containing.domains:
            return [*cut, own._replace(preferred=level.preferred)]
        cut.append(_cut(cluster, level, own))
    return cut


def _cut(cluster: Cluster, level: Level, own: Level) -> Level:
    """The level, with its domains cut wherever those of `own` end."""

    def name(pair: Sequence[int]) -> str | None:
        domain, value = pair
        if domain == level.domains.size or value == own.domains.size:
            return None
        return f"{level.domains.values[domain]}{UNTITLED}{own.domains.values[value]}"

    key = "cut", level.domains, own.domains
    domains = cluster.nodes.column(key, lambda: Partition.crossing([level.domains, own.domains], name))
    return level._replace(domains=domains, labels=level.labels if own.domains.size else own.labels)
