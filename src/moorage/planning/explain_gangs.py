"""Where a gang would land, or why nowhere, with the room that each tier has for it."""

import numpy as np
from msgspec.structs import astuple

from moorage.api.quantity import format_amount
from moorage.framework.internal_plugin import PluginError
from moorage.gangs.counting import by_domain
from moorage.gangs.ladder import ladder
from moorage.gangs.roles import Roles
from moorage.gangs.status import status_of
from moorage.planning.plan import planned_gang
from moorage.planning.recorded import why_not_running
from moorage.planning.results import DomainRoom, ExplainedGang, PodShape, TierRoom
from moorage.simulation.world import World
from moorage.state.arrays import Numbers
from moorage.state.pods import NOWHERE, Gang
from moorage.state.topology import Level

_BEST_DOMAINS = 3


def explain_gang(world: World, gang: Gang) -> ExplainedGang:
    try:
        status, nodes = world.engine.examine_gang(gang)
        shapes, tiers = _room_by_tier(world, gang)
    except PluginError as error:
        status, nodes, shapes, tiers = status_of(world.engine.cluster, gang)._replace(message=str(error)), {}, [], []
    notes = [f"It {status.violation}."] if status.violation else []
    if status.succeeded:
        notes.append(f"Members that have succeeded count towards its minimum: {status.succeeded}.")
    if held := sorted({pod.held_on for pod in gang.seats if pod.held_on}):
        notes.append(f"Room is held for it on {', '.join(held[:3])}{f' and {len(held) - 3:,} more' * (len(held) > 3)}.")
    stuck = [(pod.name, why) for pod in gang.placed if (why := why_not_running(world.pods[pod.key]))]
    if stuck:
        notes.append(f"Members that have a node and do not run: {len(stuck):,}. {' '.join(stuck[0])}.")
    by_name = {key.partition("/")[2]: node for key, node in nodes.items()}
    minimum = gang.spec.minimum if gang.spec else None
    return ExplainedGang(*astuple(planned_gang(status)), minimum, by_name, shapes, tiers, notes)  # type: ignore[call-arg]


def _room_by_tier(world: World, gang: Gang) -> tuple[list[PodShape], list[TierRoom]]:
    cluster, spec = world.engine.cluster, gang.spec
    pending = [pod for pod in gang.seats if not pod.node]
    if not pending or spec is None or not len(cluster.nodes):
        return [], []
    with cluster.trial():
        for pod in pending:
            cluster.release(pod)
        roles = Roles(world.context_for(gang.scheduler_name), pending)
        by_role = roles.split(pending)
        rooms = roles.rooms(by_role, roles.judges[0].everywhere)
    shapes = [PodShape(len(pods), _readable(roles.judges[role].needs)) for role, pods in by_role.items()]
    anchors = [pod.row for pod in gang.placed if pod.row != NOWHERE]
    allowed = ladder(cluster, spec.confinement, spec.shared_label, anchors)
    wider = [level for level in cluster.topology.levels if level.tier > allowed[-1].tier]
    counts = np.array([shape.pods for shape in shapes], float)
    return shapes, [
        TierRoom(level.tier, level.noun, is_allowed, _best_domains(level, rooms, counts, anchors))
        for levels, is_allowed in ((allowed, True), (wider, False))
        for level in levels
    ]


def _readable(needs: dict[str, int]) -> dict[str, str]:
    return {name: format_amount(name, amount) for name, amount in needs.items() if name != "pods"}


def _best_domains(level: Level, rooms: Numbers, counts: Numbers, anchors: list[int]) -> list[DomainRoom]:
    """Those that come nearest to holding every shape. Members that are placed already leave only their own."""
    totals = by_domain(level, rooms)
    shares = totals / counts[:, None]
    best = np.lexsort([-shares.sum(0), -shares.min(0)])[:_BEST_DOMAINS].tolist()
    if anchors:
        best = [own] if (own := level.domain_of(anchors)) is not None else []
    nodes = np.bincount(level.domains.ids, minlength=level.domains.size)
    return [DomainRoom(level.title(each), int(nodes[each]), totals[:, each].astype(int).tolist()) for each in best]
