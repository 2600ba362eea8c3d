"""Which unit is next. Time is passed in."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from heapq import heappop, heappush
from itertools import chain, count
from math import inf
from operator import attrgetter
from typing import Any, Protocol

from moorage.engine.units import Stage, Unit

_PATIENCE_SECONDS = 1.0
_FAVOURED_UNITS = 256
_PUSHES_BETWEEN_SWEEPS = 1024
_ACTIVE, _BUSY = Stage.ACTIVE, Stage.BUSY  # Python 3.11 is slow to look up an enum's members.
_Entry = tuple[Any, ...]
"""The key's numbers, then the ticket and the unit. Flat tuples compare in half the time of nested ones."""


def _is_current(entry: _Entry) -> bool:
    return bool(entry[-2] == entry[-1].ticket)


class _Line:
    """Entries, lowest first. They are never removed: they lapse when their unit gets a new ticket.

    Most come in order, and wait in a plain queue. Only the others pay for a heap.
    """

    def __init__(self) -> None:
        self._in_order: deque[_Entry] = deque()
        self._heap: list[_Entry] = []
        self._pushes_until_sweep = _PUSHES_BETWEEN_SWEEPS

    def __iter__(self) -> Iterator[_Entry]:
        """The current entries, in no order."""
        return iter([entry for entry in chain(self._in_order, self._heap) if entry[-2] == entry[-1].ticket])

    def push(self, key: tuple[float, ...], unit: Unit) -> None:
        entry, in_order = (*key, unit.ticket, unit), self._in_order
        if not in_order or in_order[-1] < entry:
            in_order.append(entry)
        else:
            heappush(self._heap, entry)
        self._pushes_until_sweep -= 1
        if not self._pushes_until_sweep:
            self._in_order, self._heap = deque(sorted(self)), []
            self._pushes_until_sweep = len(self._in_order) + _PUSHES_BETWEEN_SWEEPS

    def first(self) -> _Entry | None:
        in_order, heap = self._in_order, self._heap
        while heap and not _is_current(heap[0]):
            heappop(heap)
        while in_order and not _is_current(in_order[0]):
            in_order.popleft()
        if in_order and not (heap and heap[0] < in_order[0]):
            return in_order[0]
        return heap[0] if heap else None

    def pop(self) -> Unit | None:
        in_order, heap = self._in_order, self._heap
        while in_order or heap:
            entry = in_order.popleft() if in_order and not (heap and heap[0] < in_order[0]) else heappop(heap)
            unit: Unit = entry[-1]
            if entry[-2] == unit.ticket:
                return unit
        return None


class Sideline(Protocol):
    """Keeps some of the active units, in an order of its own."""

    def enter(self, unit: Unit) -> bool:
        """Whether it takes this one."""

    def leave(self, unit: Unit) -> None: ...

    def pop(self, rival: tuple[float, ...] | None) -> Unit | None:
        """Its first, unless the unit that has this order should go before it."""


class SchedulingQueue:
    """A unit is in at most one stage, and only `move` and `pop` change that."""

    def __init__(self, initial_backoff: float, max_backoff: float) -> None:
        self._initial_backoff, self._max_backoff = initial_backoff, max_backoff
        self.moves: defaultdict[tuple[Stage, Stage], int] = defaultdict(int)
        """How often a unit went from one stage to another."""
        self.quiet_until = inf
        """No timer expires before this. Unlike `next_timer` it may be too early, and costs nothing to read."""
        self.sideline: Sideline | None = None
        self.place_of: Callable[[Unit], tuple[float, ...]] = attrgetter("order")
        """Where a unit joins the line. It begins as the unit's `order` does."""
        self._tickets = count(1)
        self._active = _Line()
        self._woken = _Line()
        """In back-off after a rejection. They may go early, when nothing is active."""
        self._admitted: list[Unit] = []
        """Their queues' own controllers keep quota for them, so while one is active no waiting work may take that."""
        self._timers = _Line()
        self._failing_since: float | None = None
        self._favoured: deque[_Entry] = deque()

    def move(self, unit: Unit, stage: Stage, until: float | None = None) -> None:
        """`expired` returns the unit at `until`, if it has not moved again."""
        if stage is not _BUSY:
            self.moves[unit.stage, stage] += 1
        unit.stage, unit.ticket = stage, next(self._tickets)
        if stage is _ACTIVE:
            if self.sideline is None or not self.sideline.enter(unit):
                self._active.push(self.place_of(unit), unit)
                if self.sideline and unit.pods[0].work:
                    self._admitted.append(unit)
        elif until is not None:
            self._set_timer(unit, until)

    def wake(self, unit: Unit) -> None:
        if self.sideline and unit.pods[0].work:
            # A back-off would cost it its place in its queue.
            self.move(unit, _ACTIVE)
            return
        self.move(unit, Stage.BACKOFF, unit.retry_at)
        self._woken.push(self.place_of(unit), unit)

    def hasten(self, unit: Unit, until: float) -> None:
        """Give it another timer. The first to expire counts."""
        self._set_timer(unit, until)

    def expired(self, now: float) -> Iterator[Unit]:
        while (entry := self._timers.first()) and entry[0] <= now:
            self._timers.pop()
            yield entry[-1]
        self.quiet_until = self.next_timer

    @property
    def next_timer(self) -> float:
        entry = self._timers.first()
        return float(entry[0]) if entry else inf

    def pop(self) -> Unit | None:
        unit = self._next_favoured() if self._favoured else None
        while self._admitted and self._admitted[-1].stage is not _ACTIVE:
            self._admitted.pop()
        if self.sideline and not unit and not self._admitted:
            rival = self._active.first()
            unit = self.sideline.pop(rival[-1].order if rival else None)
        unit = unit or self._active.pop() or self._woken.pop()
        if unit is None:
            self._failing_since = None
        else:
            unit.stage, unit.ticket = _BUSY, next(self._tickets)
        return unit

    def note_success(self) -> None:
        self._failing_since = None

    def note_failure(self, unit: Unit, now: float) -> None:
        """Set the unit's back-off. When failures have filled a whole second, the units behind them get a turn."""
        unit.retry_at = now + min(self._max_backoff, self._initial_backoff * 2 ** min(unit.attempts - 1, 32))
        if self._failing_since is None:
            self._failing_since = now
        elif now - self._failing_since > _PATIENCE_SECONDS:
            self._failing_since = now
            behind = (entry for entry in self._active if entry[0] > unit.order[0])
            self._favoured = deque(sorted(behind)[:_FAVOURED_UNITS])

    def _set_timer(self, unit: Unit, until: float) -> None:
        self.quiet_until = min(self.quiet_until, until)
        self._timers.push((until,), unit)

    def _next_favoured(self) -> Unit | None:
        while self._favoured:
            entry = self._favoured.popleft()
            unit: Unit = entry[-1]
            if _is_current(entry):
                return unit
        return None
