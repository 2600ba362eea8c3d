"""Plays moves in order, through the real filters. No answer is given without this."""

from collections.abc import Iterable, Sequence

from moorage.moves.model import Fault, Move, turns_of
from moorage.moves.scene import Scene
from moorage.moves.tiers import breach_of
from moorage.state.pods import PodRecord


def confirm(scene: Scene, moves: Iterable[Move]) -> Fault | None:
    """The first move that cannot be made at its turn. The cluster is left as it was."""
    with scene.cluster.trial():
        return play(scene, moves)


def play(scene: Scene, moves: Iterable[Move]) -> Fault | None:
    """Within the caller's trial, make the moves. The turn that fails is taken back, and those before it stay made."""
    assert scene.cluster.is_in_trial
    for turn in turns_of(moves):
        with scene.cluster.trial() as trial:
            if fault := _play_turn(scene, turn):
                return fault
            trial.commit()
    return None


def _play_turn(scene: Scene, turn: Sequence[Move]) -> Fault | None:
    for move in turn:
        if move.pod.node != move.source:
            return Fault(move, f"it is not on {move.source}")
        if reason := scene.why_stays(move.pod):
            return Fault(move, f"it {reason}")
    pods = [move.pod for move in turn]
    if len(party := scene.party(pods[0])) != len(pods) or set(party) != set(pods):
        return Fault(turn[0], "its gang moves whole or not at all")
    scene.lift(pods)
    part = scene.lifted_gang(pods)[1] if pods[0].gang else None
    for move in turn:
        if not scene.land(move.pod, move.target):
            return Fault(move, _why_not(scene, move.pod, move.target))
    return Fault(turn[0], breach) if part and (breach := breach_of(part)) else None


def _why_not(scene: Scene, pod: PodRecord, node: str) -> str:
    if (row := scene.cluster.nodes.row_of.get(node)) is None:
        return "there is no such node"
    judge = scene.judge(pod)
    if judge.refusal:
        return judge.refusal[1]
    rejection = judge.first_rejection(row)
    return rejection.reason if rejection else "room is held there"
