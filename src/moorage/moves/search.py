"""The one search behind every question: where pods that must leave can go, who steps aside, and in what order.

It looks for the end state first, by branch and bound. Pods are lifted (`clearing`), and then landed one by one through
the real filters (`settling`). Only a complete end state is put in an order, by playing it from the start. Every plan
has an end state, so what is ruled out here is ruled out for good, though in an answer no pod moves twice.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from moorage.gangs.backtracking import StepAllowance, Ways, advance
from moorage.moves.bounds import Bounds
from moorage.moves.clearing import Clearing
from moorage.moves.confirming import play
from moorage.moves.model import Answer, Move
from moorage.moves.scene import Scene
from moorage.moves.settling import Manner, Settling
from moorage.state.arrays import Mask
from moorage.state.pods import PodRecord

STEPS = 12_000
"""A step is about one pod tried on one node."""
Placements = Sequence[tuple[PodRecord, str]]
Goal = Callable[[], Placements | None]
"""Asked in a trial, once all moves are made. None if they have not achieved it."""
_STEPS_FOR_EACH_POD = 4
_STEPS_FOR_A_MISS = 600
"""A gang that does not fit after all has used up a whole search of its own to show it."""


def relocate(
    scene: Scene, leaving: Iterable[PodRecord], closed: Mask, *, most_aside: int = 2, steps: int = STEPS
) -> Answer:
    """The fewest moves that take these pods off their nodes, with none to a `closed` one. Changes nothing.

    Their gangs go with them, and at most `most_aside` other pods step aside. It may be called within a trial.
    """
    pods = list(leaving)
    if stays := next((pod for pod in pods if not scene.may_move(pod)), None):
        return Answer(optimal=True, found=False, message=f"{stays.key} {scene.why_stays(stays)}")
    search = Search(scene, closed)

    def ways(manner: Manner) -> Ways:
        with scene.cluster.trial():
            search.clearing.evict(pods)
            yield from Settling(search.clearing, search.bounds, manner).ways()

    steps += _STEPS_FOR_EACH_POD * len(pods)
    search.run(ways, map(Manner, range(most_aside + 1)), steps)
    if most_aside and not search.has_plan:
        search.run(ways, [Manner(most_aside, is_hasty=True)], steps // 2)
    homeless = search.clearing.homeless
    return search.answer(f"no other node has room for {homeless.key}" if homeless else "no order of moves was found")


class Search:
    def __init__(self, scene: Scene, closed: Mask, guests: Sequence[PodRecord] = (), goal: Goal = tuple) -> None:
        self.bounds = Bounds()
        self.clearing = Clearing(scene, self.bounds, closed, guests)
        self._scene, self._cluster, self._goal = scene, scene.cluster, goal
        self._plans: list[list[Move]] = []
        """Each is better than the one before."""
        self._missed: set[frozenset[Move]] = set()
        self._earlier_steps = 0

    @property
    def has_plan(self) -> bool:
        return bool(self._plans)

    def run(self, ways: Callable[[Manner], Ways], rounds: Iterable[Manner], steps: int) -> None:
        """Weigh each end state that `ways` reaches, round after round, until a proof or the last step."""
        bounds = self.bounds
        self._earlier_steps += bounds.budget.spent
        bounds.budget = StepAllowance(steps)
        for manner in rounds:
            if bounds.is_proved or bounds.budget.ran_out:
                return
            if manner.is_hasty:
                bounds.doubt()
            with closing(ways(manner)) as found:
                while advance(found):
                    self._consider()
                    # A way's last step is cheap, so many more would follow, and each would be played for nothing.
                    if bounds.budget.ran_out:
                        break
            bounds.end_round()

    def answer(self, otherwise: str) -> Answer:
        """The best plan, played once more on the cluster as it really is."""
        is_proved, steps = self.bounds.is_proved, self._earlier_steps + self.bounds.budget.spent
        for moves in reversed(self._plans):
            with self._cluster.trial():
                if not play(self._scene, moves):
                    emptied = sorted(node for node in {move.source for move in moves} if not self._scene.tenants(node))
                    if (placements := self._goal()) is not None:
                        return Answer(moves, emptied, is_proved, placements=placements, steps=steps)
            is_proved = False
        return Answer(optimal=is_proved, message=otherwise, found=False, steps=steps)

    def _consider(self) -> None:
        cluster, bounds, clearing, origins = self._cluster, self.bounds, self.clearing, self.clearing.origins
        if not bounds.could_win():
            return
        turns = [[Move(pod, origins[pod][0], pod.node) for pod in party] for party in clearing.parties]
        bounds.budget.spend(len(origins) + len(clearing.guests))
        if (state := frozenset(move for turn in turns for move in turn)) in self._missed:
            bounds.doubt()
            return
        with cluster.trial():
            cluster.lift([*clearing.guests, *origins])
            for pod, (node, allocations) in origins.items():
                cluster.place(pod, node, allocations)
            moves = self._in_order(sorted(turns, key=lambda turn: turn[0].pod.key))
            if moves is not None and self._goal() is not None:
                bounds.best = bounds.cost
                self._plans.append(moves)
                return
        self._missed.add(state)
        bounds.doubt()
        if moves is not None:
            bounds.budget.spend(_STEPS_FOR_A_MISS)

    def _in_order(self, turns: list[list[Move]]) -> list[Move] | None:
        """Makes them, each as soon as it has room. None if some wait for each other."""
        moves: list[Move] = []
        while turns:
            waiting = []
            for turn in turns:
                if play(self._scene, turn):
                    waiting.append(turn)
                else:
                    moves += turn
            if len(waiting) == len(turns):
                return None
            turns = waiting
        return moves
