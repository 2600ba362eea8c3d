"""The levels at which a gang or a subgroup may be placed, in the order in which they are tried."""

from collections.abc import Sequence

from moorage.api.gangs.model import Confinement
from moorage.state.cluster import Cluster
from moorage.state.partition import Partition
from moorage.state.topology import UNTITLED, Level


def ladder(cluster: Cluster, confinement: Confinement | None, shared_label: str, anchors: Sequence[int]) -> list[Level]:
    """`anchors` are the rows of the members that are placed already."""
    levels = cluster.topology.levels
    rungs = _allowed(cluster, confinement) if confinement else levels[-1:]
    if shared_label:
        rungs = [_sharing(cluster, level, shared_label) for level in rungs]
    if anchors and all(level.domain_of(anchors) is None for level in rungs):
        # The rule was tightened after they were placed. Nothing moves, so a replacement joins them where they are.
        return [cluster.topology.enclosing(anchors)[0]]
    return rungs


def _allowed(cluster: Cluster, confinement: Confinement) -> list[Level]:
    levels, limit = cluster.topology.levels, confinement.tier
    if confinement.level:
        named = next((level for level in levels if level.name == confinement.level), None)
        if named is None:
            own = cluster.topology.of_label(confinement.level)
            return [_sharing(cluster, levels[0], own.label), own, *([] if confinement.hard else levels[-1:])]
        limit = named.tier
    return [level for level in levels if not confinement.hard or limit is None or level.tier <= limit]


def _sharing(cluster: Cluster, level: Level, label: str) -> Level:
    """The level, with its domains cut wherever the label's value changes."""
    own = cluster.topology.of_label(label)
    if level is cluster.topology.levels[-1]:
        return own

    def name(pair: Sequence[int]) -> str | None:
        domain, value = pair
        if domain == level.domains.size or value == own.domains.size:
            return None
        return f"{level.domains.values[domain]}{UNTITLED}{own.domains.values[value]}"

    key = "shared", level.domains, label
    domains = cluster.nodes.column(key, lambda: Partition.crossing([level.domains, own.domains], name))
    return level._replace(domains=domains, label=label if own.domains.missing.all() else level.label)
