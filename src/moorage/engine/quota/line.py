"""Whose turn it is: within a queue by priority and age, and between queues by their dialect's rank."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf
from operator import itemgetter
from typing import Any

from moorage.engine.gang_units import FIRST_OF_ALL
from moorage.engine.units import Unit
from moorage.queues.dialects import Dialects
from moorage.state.pods import Work
from moorage.state.queues.tree import Queue

Place = tuple[float, ...]


def is_resumed(unit: Unit, work: Work) -> bool:
    """Whether its pods only replace or follow others, in work that has been admitted."""
    if (gang := unit.gang) is None:
        return False
    if unit.order[0] == FIRST_OF_ALL:
        return True
    is_under_way = bool(gang.succeeded or gang.placed) and not work.is_leaving
    return is_under_way and work.queue.project == "kueue"


def place_of(unit: Unit, work: Work) -> Place:
    terms = work.terms
    return not (unit.gang and is_resumed(unit, work)), -terms.priority, terms.created, *unit.order


_FEW_LAPSED = 64


class InOrder:
    """Units by their places. They are sorted only once the first is asked for."""

    __slots__ = ("_latecomers", "_sorted", "places")

    def __init__(self) -> None:
        self.places: dict[Unit, Place] = {}
        self._sorted: list[tuple[Unit, Place]] | None = None
        """The first is at its end."""
        self._latecomers: list[tuple[Place, int, Unit]] = []
        """A heap of those that came since."""

    def add(self, unit: Unit, place: Place) -> None:
        self.places[unit] = place
        if self._sorted is not None:
            heappush(self._latecomers, (place, id(unit), unit))
            if len(self._sorted) + len(self._latecomers) > 2 * len(self.places) + _FEW_LAPSED:
                self._sorted, self._latecomers = None, []

    def remove(self, unit: Unit) -> None:
        del self.places[unit]

    def first(self) -> Unit | None:
        early, late, places = self._sorted, self._latecomers, self.places
        if early is None:
            early = self._sorted = sorted(places.items(), key=itemgetter(1), reverse=True)
        while early and places.get(early[-1][0]) is not early[-1][1]:
            early.pop()
        while late and places.get(late[0][2]) is not late[0][0]:
            heappop(late)
        if late and not (early and early[-1][1] < late[0][0]):
            return late[0][2]
        return early[-1][0] if early else None


class Lane:
    """One queue's part of the line."""

    def __init__(self, queue: Queue, heat: "Heat | None") -> None:
        self.queue, self.heat = queue, heat
        self.places: dict[Unit, Place] = {}
        """Of all that wait."""
        self.ready = InOrder()
        self.contenders = InOrder()
        """Ready or not, those that hold up the rest if the queue is strict."""
        self.head: _Head | None = None
        """Its current entry among the heads."""


class Heat:
    """Sibling lanes deep in a tree. What one is given counts against them all, so only their winner is ranked anew."""

    def __init__(self) -> None:
        self.heads: list[_Head] = []
        self.head: _Head | None = None


_Head = tuple[Any, ...]
"""A key's numbers, then a ticket, the lane or heat whose `head` it is unless it has lapsed, the lane and the unit.

Flat tuples compare in half the time of nested ones.
"""


class Line:
    """The units of all queues, from when they first are active until they have their nodes."""

    def __init__(self, rank: Callable[[Unit], Place], dialects: Dialects) -> None:
        self.reorder: Callable[[Unit, Queue, Place], Place] | None = None
        """From a unit's place by age to the one that it has now, where the two differ."""
        self.shortened: dict[Lane, None] = {}
        """Strict lanes that have lost a contender. Whoever attends to that clears it."""
        self.on_round: Callable[[], None] = lambda: None
        self._rank, self._dialects = rank, dialects
        self._lanes: dict[Queue, Lane] = {}
        self._heats: dict[Queue, Heat] = {}
        self._lane_of: dict[Unit, Lane] = {}
        self._heads: list[_Head] = []
        self._unranked: dict[Lane, None] = {}
        self._resting: dict[Lane, None] = {}
        """Those that have had a turn in this round. It ends when no head is left that may go."""
        self._tickets = count(1)

    def enter(self, unit: Unit, work: Work) -> None:
        lane = self._lanes.get(work.queue) or self._open(work.queue)
        if self._lane_of.get(unit, lane) is not lane:
            self.leave(unit)
        place = lane.places[unit] = place_of(unit, work)
        lane.ready.add(unit, self.reorder(unit, lane.queue, place) if self.reorder else place)
        self._lane_of[unit], self._unranked[lane] = lane, None
        if place[0]:
            lane.contenders.add(unit, place)
        else:
            self.stand_aside(unit)

    def recall(self, unit: Unit) -> None:
        """Give a parked unit a turn."""
        lane = self._lane_of[unit]
        if unit not in lane.ready.places:
            place = lane.places[unit]
            lane.ready.add(unit, self.reorder(unit, lane.queue, place) if self.reorder else place)
            self._unranked[lane] = None

    def stand_aside(self, unit: Unit) -> None:
        lane = self._lane_of[unit]
        if lane.contenders.places.pop(unit, None) and lane.queue.spec.is_strict:
            self.shortened[lane] = None

    def leave(self, unit: Unit) -> bool:
        """Returns whether it was there."""
        if (lane := self._lane_of.get(unit)) is None:
            return False
        self.stand_aside(unit)
        del self._lane_of[unit], lane.places[unit]
        if lane.ready.places.pop(unit, None):
            self._unranked[lane] = None
        return True

    def is_held_up(self, unit: Unit) -> bool:
        lane = self._lane_of[unit]
        return lane.queue.spec.is_strict and unit in lane.contenders.places and lane.contenders.first() is not unit

    def head_of(self, queue: Queue) -> Unit | None:
        """The unit that holds up a strict queue."""
        lane = self._lanes.get(queue)
        return lane.contenders.first() if lane and queue.spec.is_strict else None

    def rerank(self, queue: Queue) -> None:
        self._unranked[self._lanes.get(queue) or self._open(queue)] = None

    def follow_edits(self) -> None:
        self._lanes = {queue: lane for queue, lane in self._lanes.items() if lane.places}
        self._heats, self._heads, self._unranked = {}, [], dict.fromkeys(self._lanes.values())
        self._resting = {}
        for queue, lane in self._lanes.items():
            lane.heat, lane.head = self._heat_of(queue), None

    def pop(self, rival: Place | None) -> Unit | None:
        """The first of all heads, unless a unit outside the queues, which has this order, stands before it."""
        while True:
            if self._unranked:
                self._rank_heads()
            if (head := _first(self._heads)) is None:
                if not self._resting:
                    return None
                self._unranked, self._resting = self._resting, {}
                self.on_round()
                continue
            lane: Lane = head[-2]
            unit: Unit = head[-1]
            # Deeper still, what other heats were given since it was ranked counts against it too.
            if len(lane.queue.path) > 3 and head[:-4] < _key(lane, unit, self._rank(unit)):
                self._unranked[lane] = None
            elif rival is not None and rival < unit.order:
                return None
            else:
                heappop(self._heads)
                del lane.ready.places[unit]
                lane.head = None
                self._unranked[lane] = None
                self._resting[lane] = None
                return unit

    def _open(self, queue: Queue) -> Lane:
        return self._lanes.setdefault(queue, Lane(queue, self._heat_of(queue)))

    def _heat_of(self, queue: Queue) -> Heat | None:
        return self._heats.setdefault(queue.path[1], Heat()) if len(queue.path) > 2 else None

    def _rank_heads(self) -> None:
        lanes, self._unranked = self._unranked, {}
        ranks: dict[Lane, Place] = {}
        heats: dict[Heat, None] = {}
        for lane in lanes:
            self._put_head(lane, ranks)
            if lane.heat:
                heats[lane.heat] = None
        for heat in heats:
            heat.head = None
            while head := _first(heat.heads):
                lane, unit = head[-2:]
                if lane in ranks:
                    heat.head = (*_key(lane, unit, ranks[lane]), next(self._tickets), heat, lane, unit)
                    heappush(self._heads, heat.head)
                    break
                self._put_head(lane, ranks)

    def _put_head(self, lane: Lane, ranks: dict[Lane, Place]) -> None:
        before, lane.head = lane.head, None
        if lane.ready.places and (unit := lane.ready.first()):
            queue = lane.queue
            dialect = self._dialects[queue.project]
            has_gone = lane in self._resting
            if has_gone and not dialect.may_go_again(queue, ()):
                return
            rank = self._rank(unit)
            if has_gone and not dialect.may_go_again(queue, rank):
                return
            if lane.heat:
                ranks[lane], rank = rank, rank and dialect.among_siblings(queue, rank)
            key = _key(lane, unit, rank)
            if before and before[-1] is unit and before[:-4] == key:
                lane.head = before
            else:
                lane.head = (*key, next(self._tickets), lane, lane, unit)
                heappush(lane.heat.heads if lane.heat else self._heads, lane.head)


def _key(lane: Lane, unit: Unit, rank: Place) -> Place:
    """Keys differ in length. The last number settles their order before it comes to whatever follows them."""
    return lane.ready.places[unit][0], *rank, *unit.order, -inf


def _first(heads: list[_Head]) -> _Head | None:
    while heads and heads[0] is not heads[0][-3].head:
        heappop(heads)
    return heads[0] if heads else None
