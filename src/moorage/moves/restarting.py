"""A gang that runs in part gives up its domain, and starts again whole in another."""

from collections.abc import Sequence

from moorage.gangs.placement import GangPlacer
from moorage.moves.confirming import play
from moorage.moves.model import Answer, Move
from moorage.moves.scene import Scene
from moorage.state.pods import PodRecord


def start_again(scene: Scene, waiting: Sequence[PodRecord]) -> Answer:
    """`waiting` are the pending members of the scene's `restarting` gang. Release their holds first."""
    gang, cluster = scene.restarting, scene.cluster
    assert gang and gang.spec
    running = gang.placed
    # Each names the member that is the cause, unless it is that member.
    reasons = sorted(
        (why.startswith("is in a gang"), pod.name, why) for pod in running if (why := scene.why_stays(pod))
    )
    if reasons:
        return Answer(found=False, message=" ".join(reasons[0][1:]))
    sources = [pod.node for pod in running]
    needed = [
        pod for batch in GangPlacer(scene.context_of(waiting[0]), gang, gang.spec, waiting).needed for pod in batch
    ]
    with cluster.trial():
        scene.lift(running)
        if not scene.land_gang([*running, *needed]):
            return Answer(found=False, message="no other domain has room for it")
        moves = [Move(pod, source, pod.node) for pod, source in zip(running, sources, strict=True)]
        placements = [(pod, pod.node) for pod in needed]
    with cluster.trial():
        if fault := play(scene, moves):
            return Answer(found=False, message=str(fault))
    return Answer(moves, placements=placements)
