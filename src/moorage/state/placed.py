"""Placed pods as columns, for the search for victims."""

from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

import numpy as np

from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.budgets import Budgets
from moorage.state.cache import BoundedCache
from moorage.state.lineups import Lineups
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.resources import Gauge, request_of

_REQUEST_COLUMNS, _PRIORITY_BANDS, _SUMMARIES = 16, 16, 8


class PodColumns(NamedTuple):
    rows: Indexes
    priorities: Numbers
    started: Numbers
    requests: dict[str, Numbers]
    slots: Indexes
    """Where each is in the columns of the `Lineups`."""


class Bands:
    """Pods summed up by band of priority and by node. Each table has a line for a band and a column for a node."""

    def __init__(self, floors: Numbers, nodes: int, resources: Collection[str]) -> None:
        self.floors = floors
        self.stale = np.ones(nodes, bool)
        self.occupied = np.zeros((len(floors), nodes), bool)
        self.latest_start = np.zeros(self.occupied.shape)
        self.total = {name: np.zeros(self.occupied.shape) for name in resources}
        """With `largest`, of the requests in this band and those below it."""
        self.largest = {name: np.zeros(self.occupied.shape) for name in resources}

    def refresh(self, pods: PodColumns) -> None:
        """`pods` are all that count on the stale nodes."""
        rows = np.flatnonzero(self.stale)
        self.stale[rows] = False
        shape = len(self.floors), len(rows)
        cells = (np.searchsorted(self.floors, pods.priorities, "right") - 1) * len(rows) + rows.searchsorted(pods.rows)

        def by_cell(combine: np.ufunc, values: Numbers, empty: float) -> Numbers:
            table = np.full(shape, empty, float)
            combine.at(table.reshape(-1), cells, values)
            return table

        self.occupied[:, rows] = by_cell(np.add, np.ones(len(cells)), 0) > 0
        self.latest_start[:, rows] = by_cell(np.maximum, pods.started, -np.inf)
        for name, amounts in pods.requests.items():
            self.total[name][:, rows] = by_cell(np.add, amounts, 0).cumsum(0)
            self.largest[name][:, rows] = np.maximum.accumulate(by_cell(np.maximum, amounts, 1))


class PlacedPods:
    """Most clusters seldom preempt, so a placement only notes the pod, and the columns catch up when they are read."""

    def __init__(self) -> None:
        self.count_by_priority: dict[int, int] = {}
        self._moved: set[PodRecord] = set()
        self._arrivals: list[PodRecord] = []
        """Not yet in `_moved`: adding to a large set costs several times as much."""
        self._slot_of: dict[PodRecord, int] = {}
        self._spare_slots: list[int] = []
        self._rows = np.empty(0, np.intp)
        self._priorities = np.empty(0)
        self._started = np.empty(0)
        self._times = np.empty((2, 0))
        """When each ends, and from when it may be recalled."""
        self.has_run_times = False
        self._retimed: set[PodRecord] = set()
        self._requests: dict[str, Numbers] = {}
        self._bands: BoundedCache[Hashable, Bands] = BoundedCache(_SUMMARIES)
        self._lineups: Lineups | None = None

    def note(self, pod: PodRecord, pods: int) -> None:
        """The pod arrives on its node, or with `pods` of -1 leaves it."""
        counts = self.count_by_priority
        if left := counts.get(pod.priority, 0) + pods:
            counts[pod.priority] = left
        else:
            del counts[pod.priority]
        if pods == 1:
            self._arrivals.append(pod)
        else:
            self._take_in_arrivals()
            self._moved.add(pod)

    def refresh(self, pod: PodRecord) -> None:
        self._moved.add(pod)

    def note_run_time(self, pod: PodRecord) -> None:
        """Its terms, or the time from which they count, have been set."""
        self.has_run_times = True
        self._moved.add(pod)
        self._retimed.add(pod)

    def times(self, slots: Indexes) -> Numbers:
        """[`ends_at` or `recallable_at`, pod]. A pod that is leaving already needs no recall."""
        return self._times.take(slots, 1)

    def forget(self, pod: PodRecord) -> None:
        self._take_in_arrivals()
        self._retimed.discard(pod)
        self._moved.discard(pod)
        if (slot := self._slot_of.pop(pod, None)) is not None:
            self._outdate_row(self._rows.item(slot))
            if self._lineups and slot < len(self._lineups.pods):
                self._lineups.pods[slot] = None
            self._rows[slot] = NOWHERE
            self._spare_slots.append(slot)
            if not self._slot_of:
                self._bands.clear()

    def any_below(self, priority: int) -> bool:
        return min(self.count_by_priority, default=priority) < priority

    def below(self, priority: int, nodes: Mask, resources: Collection[str], but: Mask | None = None) -> PodColumns:
        """The pods of lower priority on these nodes, `but` for some slots."""
        if len(self._requests) > _REQUEST_COLUMNS:
            self._requests.clear()
        for name in set(resources) - self._requests.keys():
            self._requests[name] = np.zeros(len(self._rows))
            self._requests[name][list(self._slot_of.values())] = [request_of(pod, name) for pod in self._slot_of]
        self._catch_up()
        # NOWHERE indexes the False that is appended.
        chosen = (self._priorities < priority) & np.append(nodes, False).take(self._rows)
        slots = np.flatnonzero(chosen if but is None else chosen & ~but)
        requests = {name: self._requests[name].take(slots) for name in resources}
        priorities, started = self._priorities.take(slots), self._started.take(slots)
        return PodColumns(self._rows.take(slots), priorities, started, requests, slots)

    def slots_of(self, pods: Iterable[PodRecord]) -> Indexes:
        """Of pods that are on known nodes."""
        self._catch_up()
        return np.array([self._slot_of[pod] for pod in pods], np.intp)

    def bands_below(self, priority: int, nodes: int, resources: Collection[str]) -> Bands:
        """There must be `any_below`. Only the nodes whose pods moved since the last time are summed again."""
        levels = sorted(level for level in self.count_by_priority if level < priority)
        key = (tuple(levels), nodes, frozenset(resources))
        if key not in self._bands:
            self._bands.keep(key, Bands(np.array(levels[:: -(-len(levels) // _PRIORITY_BANDS)]), nodes, resources))
        bands = self._bands[key]
        self._catch_up()
        if bands.stale.any():
            bands.refresh(self.below(priority, bands.stale, resources))
        return bands

    def lineups(self, nodes: int, budgets: Budgets) -> Lineups:
        """The caller lines up those of the `stale` nodes that it will read."""
        self._catch_up()
        if self._lineups is None:
            self._lineups = Lineups(self._slot_of)
        self._lineups.follow(nodes, self._rows, budgets)
        return self._lineups

    def _stale_marks(self) -> list[Mask]:
        marks = [bands.stale for bands in self._bands.values()]
        return [*marks, self._lineups.stale] if self._lineups else marks

    def _outdate_row(self, row: int) -> None:
        for stale in self._stale_marks():
            if 0 <= row < len(stale):
                stale[row] = True

    def _outdate(self, rows: Indexes) -> None:
        for stale in self._stale_marks():
            stale[rows[(rows != NOWHERE) & (rows < len(stale))]] = True

    def _take_in_arrivals(self) -> None:
        if self._arrivals:
            self._moved.update(self._arrivals)
            self._arrivals.clear()

    def _catch_up(self) -> None:
        self._take_in_arrivals()
        if not self._moved:
            return
        # Most were moved only in a trial, and are back.
        slot_of, row_at, started_at = self._slot_of.get, self._rows.item, self._started.item
        noted, self._moved = self._moved, set()
        gauged = [(name, column) for name, column in self._requests.items() if isinstance(name, Gauge)]
        moved = [
            pod
            for pod in noted
            if (slot := slot_of(pod)) is None
            or row_at(slot) != pod.row
            or started_at(slot) != pod.started
            or pod in self._retimed
            or (gauged and any(column.item(slot) != name.amount_of(pod) for name, column in gauged))
        ]
        self._retimed.clear()
        if not moved:
            return
        new = [pod for pod in moved if pod not in self._slot_of]
        if len(new) > len(self._spare_slots):
            self._grow(len(new) + len(self._rows) // 4)
        for pod in new:
            self._slot_of[pod] = self._spare_slots.pop()
        slots = [self._slot_of[pod] for pod in moved]
        rows = np.array([pod.row for pod in moved], np.intp)
        self._outdate(np.concatenate([self._rows[slots], rows]))
        self._rows[slots] = rows
        self._priorities[slots] = [pod.priority for pod in moved]
        self._started[slots] = [pod.started for pod in moved]
        if self.has_run_times:
            self._times[0, slots] = [pod.ends_at for pod in moved]
            self._times[1, slots] = [-np.inf if pod.is_terminating else pod.recallable_at for pod in moved]
        for name, column in self._requests.items():
            column[slots] = [request_of(pod, name) for pod in moved]

    def _grow(self, extra: int) -> None:
        self._spare_slots += range(len(self._rows), len(self._rows) + extra)
        self._rows = np.pad(self._rows, (0, extra), constant_values=NOWHERE)
        self._priorities = np.pad(self._priorities, (0, extra))
        self._started = np.pad(self._started, (0, extra))
        self._times = np.pad(self._times, ((0, 0), (0, extra)), constant_values=np.inf)
        self._requests = {name: np.pad(column, (0, extra)) for name, column in self._requests.items()}
