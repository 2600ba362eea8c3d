"""A gang that runs in part gives up its domain, and starts again whole in another."""

from collections.abc import Sequence
from math import inf

import numpy as np

from moorage.gangs.placement import GangPlacer
from moorage.moves.confirming import confirm
from moorage.moves.model import Answer, Move
from moorage.moves.pricing import Haste
from moorage.moves.room import room_for
from moorage.moves.scene import Scene
from moorage.state.pods import NOWHERE, PodRecord


def start_again(scene: Scene, waiting: Sequence[PodRecord], most_others: float = inf) -> Answer:
    """`waiting` are the pending members of the scene's `restarting` gang. Changes nothing."""
    gang, cluster = scene.restarting, scene.cluster
    assert gang and gang.spec
    running = gang.placed
    # Each names the member that is the cause, unless it is that member.
    reasons = sorted(
        (why.startswith("is in a gang"), pod.name, why) for pod in running if (why := scene.why_stays(pod))
    )
    if reasons:
        return Answer(found=False, message=" ".join(reasons[0][1:]))
    sources = {pod: pod.node for pod in running}
    placer = GangPlacer(scene.context_of(waiting[0]), gang, gang.spec, waiting)
    needed = [pod for batch in placer.needed for pod in batch]
    # The others move first, while the gang still has its nodes.
    closed = np.zeros(len(cluster.nodes), bool)
    closed[[pod.row for pod in running if pod.row != NOWHERE]] = True
    with cluster.trial():
        scene.lift(running)
        room = room_for(scene, [*running, *needed], closed=closed, haste=Haste() if most_others < inf else None)
    targets = dict(room.placements)
    if not room.found or not targets.keys() >= {*running, *needed}:
        return Answer(found=False, message="no other domain has room for it")
    if len(room.moves) > most_others:
        return Answer(
            found=False, message=f"{len(room.moves)} other pods would have to move, more than are allowed now"
        )
    moves = [*room.moves, *(Move(pod, source, targets[pod]) for pod, source in sources.items())]
    if fault := confirm(scene, moves):
        return Answer(found=False, message=str(fault))
    return Answer(moves, placements=[(pod, targets[pod]) for pod in needed])
