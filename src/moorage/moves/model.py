"""A move, and what a search answers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from moorage.state.pods import PodRecord


class Move(NamedTuple):
    """The pod is evicted from `source`, and its controller's replacement lands on `target`.

    The pod's own record stands for that replacement. Only in a gang, which starts again whole, may the nodes be equal.
    """

    pod: PodRecord
    source: str
    target: str


class Fault(NamedTuple):
    """Why a move cannot be made at its turn."""

    move: Move
    reason: str

    def __str__(self) -> str:
        return f"{self.move.pod.key} cannot move from {self.move.source} to {self.move.target}: {self.reason}"


@dataclass(frozen=True)
class Answer:
    moves: Sequence[Move] = ()
    """In the order in which they can be made. A gang's are next to each other."""
    emptied: Sequence[str] = ()
    """The nodes that are then left with no pods but their own daemons."""
    optimal: bool = False
    """It is proved that no answer is better, or that there is none."""
    message: str = ""
    found: bool = True
    """Whether what was asked for holds after the moves. It may hold without any."""
    placements: Sequence[tuple[PodRecord, str]] = ()
    """Where the pods that waited then go."""
    awaited: Sequence[PodRecord] = ()
    """Pods that are terminating, and must have gone before the first move."""
    in_the_way: Sequence[PodRecord] = ()
    """If none was found: pods that may not move, on nodes that would otherwise do."""
    steps: int = 0
    """What the search spent, for a caller that shares one budget among several."""


def turns_of(moves: Iterable[Move]) -> Iterator[list[Move]]:
    """The moves that are made at once: one pod's, or a whole gang's. A turn ends when its replacements are ready."""
    return (list(turn) for _, turn in groupby(moves, lambda move: move.pod.gang or move))
