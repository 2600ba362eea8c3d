"""A gang that moves keeps to its topology, and ends no further apart than it wished or than it was."""

from collections.abc import Sequence

from moorage.gangs.placement import GangPlacer
from moorage.gangs.roles import Context
from moorage.gangs.search import Part
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord


def highest_tier(cluster: Cluster, gang: Gang) -> float:
    """For a gang that is still in place. It bounds what the gang only prefers: what it requires is on its ladder."""
    wish = gang.spec.confinement if gang.spec else None
    rows = [pod.row for pod in gang.placed if pod.row != NOWHERE]
    # What is left of a gang that has lost members may lie closer than the whole ever did.
    if wish is None or not rows or not gang.is_whole_with(gang.placed):
        return float("inf")
    stated = cluster.topology.named(wish.level).tier if wish.level else wish.tier or 0
    return max(stated, cluster.topology.enclosing(rows)[0].tier)


def lifted_gang(context: Context, gang: Gang, pods: Sequence[PodRecord], tier: float) -> tuple[GangPlacer, Part]:
    """What places all these members again, and how they must lie."""
    assert gang.spec
    placer = GangPlacer(context, gang, gang.spec, pods)
    part = placer.demands.part(placer.demands.batches)
    return placer, part._replace(levels=[each for each in part.levels if each.tier <= tier] or part.levels[:1])


def breach_of(part: Part) -> str:
    """How its pods, which are placed by now, fail to lie together. Empty if they do."""
    rows = [*part.anchors, *(pod.row for pod in part.pods)]
    if rows and all(level.domain_of(rows) is None for level in part.levels):
        return f"{part.title or 'its gang'} must stay within one {part.levels[-1].noun if part.levels else 'domain'}"
    return "" if part.may_dissolve else next(filter(None, map(breach_of, part.children)), "")
