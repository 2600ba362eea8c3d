"""The moves that would let a waiting gang in, as a note in its explanation."""

from collections.abc import Mapping

from moorage.moves.search import STEPS
from moorage.planning.moves import room_for_waiting, scene_of
from moorage.planning.results import ExplainedGang
from moorage.simulation.budgets import Budgets
from moorage.simulation.world import World
from moorage.state.pods import Gang

_MOST_GANGS = 4
"""They share the steps of one search, so that explaining all that is pending stays quick."""
_MOVES_NAMED = 3


def note_moves(world: World, waiting: Mapping[Gang, ExplainedGang], seed: int) -> None:
    Budgets(world).publish()
    scene, chosen = scene_of(world, seed), list(waiting.items())[:_MOST_GANGS]
    for gang, explained in chosen:
        if (pod := next((each for each in gang.seats if not each.node), None)) is None:
            continue
        answer = room_for_waiting(world, scene, pod, STEPS // len(chosen))
        wait = "once the terminating pods have gone" if answer.awaited else ""
        command = f"See `moorage moves --for gang/{gang.key}`."
        if moves := answer.moves:
            named = ", ".join(f"{each.pod.key} to {each.target}" for each in moves[:_MOVES_NAMED])
            others = f" and {len(moves) - _MOVES_NAMED:,} more" if len(moves) > _MOVES_NAMED else ""
            explained.notes.append(f"It would fit after moving {named}{others}{wait and f', {wait}'}. {command}")
        elif answer.found and wait:
            explained.notes.append(f"It will fit {wait}.")
        elif answer.in_the_way:
            first = answer.in_the_way[0]
            explained.notes.append(f"{first.key} is in its way, and {scene.why_stays(first)}. {command}")
