"""The parked units as columns, so that the foremost of thousands is found at once, although the order changes."""

from collections.abc import Collection
from math import inf

import numpy as np

from moorage.engine.unit_terms import notice_of, urgency, weight_and_run_time
from moorage.engine.units import Unit
from moorage.state.arrays import Indexes
from moorage.state.cluster import Cluster

_FIRST, _SECOND, _LAST, _SINCE, _WEIGHT, _RUN_TIME, _NOTICE, _RETRY_AT, _CLAIMS_AT, _GROUP = range(10)
_FEW, _SORTED_AT_ONCE = 6, 64


class WaitingLine:
    """By priority, and then by the profile's order or, if it goes `by_urgency`, by waiting time against size."""

    def __init__(self, cluster: Cluster, *, by_urgency: bool) -> None:
        self.by_urgency = by_urgency
        self.now = 0.0
        self.next_claim = inf
        """No unit comes to claim a reservation before this, but for those that the last `claimants` knew."""
        self._cluster = cluster
        self._units: list[Unit] = []
        self._slot_of: dict[Unit, int] = {}
        self._table = np.empty((_GROUP + 1, 64))

    @property
    def units(self) -> Collection[Unit]:
        return self._units

    def place_of(self, unit: Unit) -> tuple[float, ...]:
        """The lowest goes first. Among those that have not waited, as in a plan, the quickest to grow urgent does."""
        if not self.by_urgency:
            return unit.order
        if (slot := self._slot_of.get(unit)) is None:
            weight, run_time = weight_and_run_time(self._cluster, unit.pods)
        else:
            weight, run_time = self._table.item(_WEIGHT, slot), self._table.item(_RUN_TIME, slot)
        wait = max(self.now - unit.waits_since, 0.0)
        return unit.order[0], -urgency(wait, weight, run_time), -weight / run_time, *unit.order[1:]

    def add(self, unit: Unit, group: int) -> None:
        slot = self._slot_of[unit] = len(self._units)
        self._units.append(unit)
        if slot == self._table.shape[1]:
            self._table = np.hstack([self._table, np.empty_like(self._table)])
        order, terms = unit.order, weight_and_run_time(self._cluster, unit.pods) if self.by_urgency else (0, 0)
        keys = order[0], order[1 if len(order) > 1 else 0], order[-1]
        notice = notice_of(self._cluster, unit)
        self._table[:, slot] = *keys, unit.waits_since, *terms, notice, unit.retry_at, unit.claims_at, group
        self.next_claim = min(self.next_claim, unit.claims_at)

    def notice_of(self, unit: Unit) -> float:
        return self._table.item(_NOTICE, self._slot_of[unit])

    def remove(self, unit: Unit) -> None:
        slot, last = self._slot_of.pop(unit), self._units.pop()
        if last is not unit:
            self._units[slot], self._slot_of[last] = last, slot
            self._table[:, slot] = self._table[:, len(self._units)]
        elif not slot:
            self.next_claim = inf

    def foremost(self, units: Collection[Unit], group: int, count: int, window: float, rested_at: float) -> list[Unit]:
        """Of a group's `units`, some that could use a loan of `window` seconds. The first `count` are among them.

        Those still in back-off at `rested_at` come last.
        """
        if len(units) <= _FEW:
            return [unit for unit in units if self.notice_of(unit) <= window]
        table = self._table[:, : len(self._units)]
        chosen = table[_GROUP] == group
        if window < inf:
            chosen &= table[_NOTICE] <= window
        slots = chosen.nonzero()[0]
        if rested_at == inf:
            return self._first(slots, count)
        is_rested = table[_RETRY_AT, slots] <= rested_at
        return self._first(slots[is_rested], count) + self._first(slots[~is_rested], count)

    def claimants(self, count: int) -> list[Unit]:
        """The foremost of those that have waited long enough for a reservation, and have none."""
        claims_at = self._table[_CLAIMS_AT, : len(self._units)]
        is_due = claims_at <= self.now
        self.next_claim = float(claims_at[~is_due].min(initial=inf))
        return self._first(is_due.nonzero()[0], count)

    def _first(self, slots: Indexes, count: int) -> list[Unit]:
        if len(slots) > 1:
            table = self._table
            keys = [table[_FIRST].take(slots), table[_SECOND].take(slots), table[_LAST].take(slots)]
            if self.by_urgency:
                since, weights, run_times = table[_SINCE : _RUN_TIME + 1].take(slots, 1)
                keys[1:1] = -urgency(self.now - since, weights, run_times), -weights / run_times
            # Sorting them all would cost most of an event. Each key rules out those that cannot be among the first.
            for key in range(len(keys)):
                if len(slots) <= max(count, _SORTED_AT_ONCE):
                    break
                is_near = keys[key] <= np.partition(keys[key], count - 1)[count - 1]
                if not is_near.all():
                    slots, keys = slots[is_near], [each[is_near] for each in keys]
                if keys[key].min() < keys[key].max():
                    break
            slots = slots[np.lexsort(keys[::-1])[:count]]
        return [self._units[slot] for slot in slots.tolist()]
