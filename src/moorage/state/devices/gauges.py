"""Counts of free devices that stand in for resources, so that columns can bound where an eviction or an end helps.

A gauge knows nothing of constraints or shared counters. It never counts too few, and a trial has the last word.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from moorage.devices.model import PERCENT_OF, Option, Request, Sort
from moorage.devices.translation import claim_of
from moorage.state.cache import BoundedCache
from moorage.state.devices.banks import Bank, Banks
from moorage.state.devices.claims import Claims, Spec
from moorage.state.devices.classes import Classes
from moorage.state.devices.extended import Extended
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.resources import Gauge, ResourceColumns

Needs = Mapping[str, int]
_AMPLE = 2**40
"""Where a count says nothing."""


class Gauges:
    """They last until a class or a slice changes."""

    def __init__(
        self,
        banks: Banks,
        classes: Classes,
        claims: Claims,
        refresh: Callable[[], None],
        needs_of: Callable[[PodRecord], Needs],
    ) -> None:
        self.banks, self.classes, self.claims, self.refresh, self.needs_of = banks, classes, claims, refresh, needs_of
        self.are_read = False
        self._needs: BoundedCache[Hashable, Needs] = BoundedCache(1024)
        self._gauges: BoundedCache[Hashable, DeviceGauge] = BoundedCache(256)
        self._wide: list[Sort] | None = None

    def forget(self) -> None:
        self._needs.clear()
        self._gauges.clear()
        self._wide = None

    def needs(self, specs: tuple[Spec, ...], extended: Extended) -> Needs:
        """What a node must have free for claims and extended resources like these."""
        if (known := self._needs.get((specs, extended))) is not None:
            return known
        needs: dict[str, int] = {}
        for gauge, amount in self._each_need(specs, extended):
            if amount and not self._reaches_wide(gauge):
                needs[gauge] = needs.get(gauge, 0) + amount
        return self._needs.keep((specs, extended), needs)

    def of_class(self, device_class: str, resource: str = "") -> "DeviceGauge":
        return self._gauge([Option("", device_class)], "", resource)

    def _each_need(self, specs: tuple[Spec, ...], extended: Extended) -> Iterator[tuple["DeviceGauge", int]]:
        for request in (each for spec in specs for each in claim_of(spec.devices).requests):
            if request.options and all(_is_counted(each, self.classes) for each in request.options):
                yield self._need(request)
        for each in extended:
            if each.resource in self.classes.by_resource:
                yield self.of_class(self.classes.by_resource[each.resource], each.resource), each.amount

    def _need(self, request: Request) -> tuple["DeviceGauge", int]:
        """Of several options, the devices of any and the amount of the least."""
        options, sizes = request.options, [dict(each.capacity) for each in request.options]
        absolute = [name for name in sorted(sizes[0]) if not name.startswith(PERCENT_OF)]
        common = [name for name in absolute if all(each.get(name, 0) >= 1000 for each in sizes)]
        if not common and any(sizes):
            return self._gauge(options, "", ""), 0
        capacity = common[0] if common else ""
        amounts = (
            max(each.count, 1) * (size.get(capacity, 1000) // 1000) for each, size in zip(options, sizes, strict=True)
        )
        return self._gauge(options, capacity, ""), min(amounts)

    def _gauge(self, options: Sequence[Option], capacity: str, resource: str) -> "DeviceGauge":
        plain = tuple({each._replace(name="", count=1, capacity=()): None for each in options})
        key, self.are_read = (plain, capacity, resource), True
        return self._gauges.get(key) or self._gauges.keep(key, DeviceGauge(self, *key))

    def _reaches_wide(self, gauge: "DeviceGauge") -> bool:
        """A pod that leaves one node could then free a device for another."""
        if self._wide is None:
            self._wide = [each.sort for each in self.banks.pools.wide_devices()]
        return any(map(gauge.worth, self._wide))


def _is_counted(option: Option, classes: Classes) -> bool:
    return not option.admin and option.device_class in classes.by_name


class DeviceGauge(Gauge):
    """The devices of a node that one of some options could have, or one of their capacities."""

    def __new__(cls, _: Gauges, options: tuple[Option, ...], capacity: str, resource: str) -> "DeviceGauge":
        classes = " or ".join(dict.fromkeys(each.device_class for each in options))
        devices = f"{'matching ' if any(each.selectors for each in options) else ''}{classes} device(s)"
        return super().__new__(cls, f"{capacity} of {devices}" if capacity else devices)

    def __init__(self, gauges: Gauges, options: tuple[Option, ...], capacity: str, resource: str) -> None:
        """A node that offers the `resource` by itself needs no devices for it."""
        self._gauges, self._options, self._capacity, self.resource = gauges, options, capacity, resource
        self._worths: dict[Sort, int] = {}
        self._columns, self._numbers = ResourceColumns(0), np.zeros(0, np.intp)

    def columns(self) -> ResourceColumns:
        self._gauges.refresh()
        banks = self._gauges.banks
        if (count := len(banks.local)) != len(self._numbers):
            self._columns, self._numbers = ResourceColumns(count), np.full(count, -1)
        if len(rows := (self._numbers != banks.numbers[:count]).nonzero()[0]):
            self._numbers[rows] = banks.numbers[rows]
            _, first, inverse = np.unique(self._numbers[rows], return_index=True, return_inverse=True)
            amounts = np.array([self._measure(banks.local[row]) for row in rows[first].tolist()], float)
            self._columns.measure(rows, *amounts[inverse].T)
        return self._columns

    def amount_of(self, pod: PodRecord) -> int:
        gauges = self._gauges
        gauges.refresh()
        if not pod.node:
            needs = gauges.needs_of(pod).items() if pod.hold else ()
            return sum(amount for each, amount in needs if isinstance(each, DeviceGauge) and self._covers(each))
        if pod.row == NOWHERE or pod not in gauges.claims.of_pod:
            return 0
        total = 0
        for each in gauges.banks.local[pod.row].listed:
            own = [result for claim, result in gauges.banks.held.get(each.id, ()) if pod in claim.placed]
            if own and (worth := self.worth(each.sort)):
                shares = [result.consumed_capacity.get(self._capacity, 0) for result in own]
                total += _whole(sum(shares)) if all(shares) else worth
        return total

    def devices_in(self, bank: Bank) -> int:
        """Of the devices themselves, held or not."""
        return sum(bool(self.worth(each.sort)) for each in bank.devices)

    def worth(self, sort: Sort) -> int:
        """Of such a device that nobody holds."""
        if (worth := self._worths.get(sort)) is None:
            matches = self._gauges.classes.matches
            if not any(matches(each, sort) and not each.untolerated(sort) for each in self._options):
                worth = 0
            elif self._capacity:
                worth = sum(_whole(each.value) for each in sort.capacity if each.name == self._capacity)
            else:
                worth = _AMPLE if sort.shared and not _taken_whole(sort) else 1
            self._worths[sort] = worth
        return worth

    def _covers(self, other: "DeviceGauge") -> bool:
        """Whether all that the other counts is counted here too."""
        return (
            other._capacity == self._capacity
            and other.resource in ("", self.resource)
            and all(one in self._options or one._replace(selectors=()) in self._options for one in other._options)
        )

    def _measure(self, bank: Bank) -> tuple[int, int]:
        """All that the node has, and what is free."""
        if self.resource in bank.advertised:
            return _AMPLE, _AMPLE
        whole, free, shares = 0, 0, dict(bank.usage.shares)
        for position, (sort, _) in enumerate(bank.devices):
            whole += (worth := self.worth(sort))
            if not worth or bank.usage.taken >> position & 1:
                continue
            if (used := shares.get(position)) is None:
                free += worth
            elif self._capacity:
                left = (
                    each.value - n for each, n in zip(sort.capacity, used, strict=True) if each.name == self._capacity
                )
                free += _whole(max(0, sum(left)))
            elif not any(used[index] for index in _taken_whole(sort)):
                free += worth
        return whole, free


def _taken_whole(sort: Sort) -> list[int]:
    """The capacities of a shared device of which a request that names none takes all."""
    return [index for index, each in enumerate(sort.capacity) if each.default is None and each.value]


def _whole(thousandths: int) -> int:
    return -(-thousandths // 1000)
