"""Waiting heads keep quota from the work that ranks behind them in other queues.

Any head does so for the rest of its round, and that of a strict queue for as long as it waits. Nothing is charged for
that, so no share or borrower changes. A way is only withheld if it would not fit beside them.
"""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import ExitStack
from operator import attrgetter
from typing import NamedTuple

from moorage.engine.quota.empty_nodes import could_ever_hold
from moorage.engine.quota.turn import Turn
from moorage.engine.units import Unit
from moorage.queues.dialect import Kept, Way
from moorage.state.cache import BoundedCache
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.tree import Queue


class Keeper(NamedTuple):
    rank: tuple[float, ...]
    work: Work
    kept: Kept


class _Head:
    """With what was last worked out for it."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.keeper: Keeper | None = None
        self.stamp: object = None


class Keepers:
    def __init__(self, head_of: Callable[[Queue], Unit | None], stir: Callable[[Queue], None]) -> None:
        self._head_of, self._stir = head_of, stir
        self.refused: dict[Queue, dict[Unit, _Head]] = {}
        """A head that has not had its turn yet keeps nothing."""
        self._barring: dict[Queue, None] = {}
        """The trees in which a way has been withheld."""
        self._nodes_version = self._departures = 0
        self._has_nodes: BoundedCache[Hashable, bool] = BoundedCache(1024)
        self.of_round: list[tuple[Turn, Kept]] = []
        self._passed_over: set[Unit] = set()

    def begin_round(self) -> None:
        self.of_round, self._passed_over = [], set()

    def passes_over(self, unit: Unit, work: Work, way: Way) -> bool:
        """Whether it must wait for the next round. Work that need not wait for rounds yields only once."""
        queue = work.queue
        heads = [each for each in self.of_round if each[0].work.queue.root is queue.root]
        if not heads or unit in self._passed_over or _fits_beside(queue, way, heads):
            return False
        if _fits_beside(queue, way, [each for each in heads if self._could_run(*each)]):
            return False
        self._passed_over.add(unit)
        return True

    def note_refusal(self, turn: Turn) -> None:
        queue = turn.work.queue
        if queue.parent is None or queue.key.project != "kueue":
            return
        heads = self.refused.setdefault(queue, {})
        if turn.unit not in heads:
            self._reopen(queue.root)
        heads[turn.unit] = _Head(turn)

    def note_shortened(self, queue: Queue, contenders: Container[Unit]) -> None:
        if heads := self.refused.pop(queue, None):
            if left := {unit: head for unit, head in heads.items() if unit in contenders}:
                self.refused[queue] = left
            self._reopen(queue.root)

    def follow_edits(self) -> None:
        self.refused = {queue: heads for queue, heads in self.refused.items() if self._head_of(queue)}

    def note_departure(self) -> None:
        self._departures += 1

    def note_node(self) -> None:
        self._nodes_version += 1
        for root in list(self._barring):
            self._reopen(root)

    def _reopen(self, root: Queue) -> None:
        if root in self._barring:
            del self._barring[root]
            self._stir(root)

    def in_the_way(self, turn: Turn, way: Way, pods: Sequence[PodRecord]) -> Work | None:
        """The head for which the quota that this way needs is kept."""
        work, dialect = turn.work, turn.dialect
        if turn.is_resumed or turn.nominated or not (keepers := list(self._keepers_beside(work.queue))):
            return None
        rank = (*dialect.rank(work, pods), *turn.unit.order)
        with turn.means.queues.without(way.victims), ExitStack() as charges:
            for keeper in sorted((each for each in keepers if each.rank < rank), key=attrgetter("rank")):
                queue, (_, amounts, needs_nodes_only) = keeper.work.queue, keeper.kept
                if needs_nodes_only and not queue.has_room_for(amounts):
                    continue  # It is itself kept waiting by one before it.
                queue.charge(amounts)
                charges.callback(queue.charge, amounts, -1)
                if not work.queue.has_room_for(way.request):
                    self._barring[work.queue.root] = None
                    return keeper.work
        return None

    def _keepers_beside(self, own: Queue) -> Iterator[Keeper]:
        for queue, heads in self.refused.items():
            if queue is own or queue.root is not own.root or not (unit := self._head_of(queue)):
                continue
            if (head := heads.get(unit)) and (keeper := self._keeper(head)):
                yield keeper

    def _keeper(self, head: _Head) -> Keeper | None:
        turn = head.turn
        unit, work, means = turn.unit, turn.work, turn.means
        # Its rank and its amounts depend on what its own branch of the tree uses, and its flavors on what is freed.
        branch, events = work.queue.path[-2], (means.queues.version, self._nodes_version, self._departures)
        if head.stamp != (branch.charge_version, events):
            with means.flavoring.supposing(unit.pods, {}):
                kept = None if turn.obstacle() else turn.dialect.kept_for(work, unit.pods)
                rank = (*turn.dialect.rank(work, unit.pods), *unit.order)
            head.keeper = Keeper(rank, work, kept) if kept and self._could_run(turn, kept) else None
            head.stamp = branch.charge_version, events
        return head.keeper

    def _could_run(self, turn: Turn, kept: Kept) -> bool:
        unit = turn.unit
        if not unit.pods or any(pod.node for pod in unit.pods):
            return False
        with turn.means.flavoring.supposing(unit.pods, kept.flavors):
            sorts = frozenset(Counter(pod.traits for pod in unit.pods).items())
            key = unit.profile, sorts, unit.gang and repr(unit.gang.spec), self._nodes_version
            if (answer := self._has_nodes.get(key)) is None:
                answer = self._has_nodes.keep(key, could_ever_hold(turn.means.cache.cluster, unit))
        return answer


def _fits_beside(queue: Queue, way: Way, heads: Sequence[tuple[Turn, Kept]]) -> bool:
    for turn, kept in heads:
        turn.work.queue.charge(kept.amounts)
    fits = queue.has_room_for(way.request)
    for turn, kept in heads:
        turn.work.queue.charge(kept.amounts, -1)
    return fits
