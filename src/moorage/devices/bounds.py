"""Proofs by counting that the requests which remain cannot all be met. Where none applies, the search must find out.

Each remaining request is relaxed to a *demand*: so many out of these devices. Then:

1. Every whole device serves one demand at most, which is a bipartite matching.
2. Under `distinctAttribute` the same holds of the attribute's values.
3. Counters and the capacities of shared devices must cover the least that the demands could take.
4. Under `matchAttribute` all that must hold for some one value.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from moorage.devices.layout import Layout, Way, positions
from moorage.devices.partial import Partial


class Demand(NamedTuple):
    wanted: int
    devices: int
    ways: tuple[Way, ...]
    """The options that are still open. The count is the least of theirs, and the devices are those of any."""

    def bound_by(self, constraint: int) -> bool:
        return all(constraint in way.constraints for way in self.ways)


def could_fit(layout: Layout, demands: list[Demand], partial: Partial) -> bool:
    if not _suffice(layout, demands, partial):
        return False
    for number, constraint in enumerate(layout.constraints):
        bound = [not constraint.distinct and demand.bound_by(number) for demand in demands]
        if any(bound) and not any(
            _suffice(layout, _within(demands, bound, having), partial)
            for value, having in layout.having[number].items()
            if partial.allowed[number] >> value & 1
        ):
            return False
    return True


def _within(demands: list[Demand], bound: list[bool], devices: int) -> list[Demand]:
    return [
        Demand(demand.wanted, demand.devices & devices, demand.ways) if narrowed else demand
        for demand, narrowed in zip(demands, bound, strict=True)
    ]


def _suffice(layout: Layout, demands: list[Demand], partial: Partial) -> bool:
    if any(devices.bit_count() < wanted for wanted, devices, _ in demands):
        return False
    whole = [
        (wanted - (devices & layout.shared).bit_count(), devices & ~layout.shared)
        for wanted, devices, ways in demands
        if not any(way.option.admin for way in ways)
    ]
    if not _matchable(whole):
        return False
    for number, constraint in enumerate(layout.constraints):
        if constraint.distinct and not _matchable(
            [(demand.wanted, _values(layout, number, demand.devices)) for demand in demands if demand.bound_by(number)]
        ):
            return False
    drawing = [demand for demand in demands if demand.devices & layout.drawing and not demand.devices & layout.shared]
    sharing = [demand for demand in demands if not demand.devices & ~layout.shared]
    return all(_counters_cover(layout, some, partial) for some in _rivals(drawing)) and all(
        _capacities_cover(some, partial) for some in _rivals(sharing)
    )


def _rivals(demands: list[Demand]) -> Iterable[list[Demand]]:
    """All of them, and for each those that have no other devices to turn to than it has."""
    for devices in {_union(demands), *(demand.devices for demand in demands)} - {0}:
        yield [demand for demand in demands if not demand.devices & ~devices]


def _union(demands: Iterable[Demand]) -> int:
    devices = 0
    for demand in demands:
        devices |= demand.devices
    return devices


def _values(layout: Layout, constraint: int, devices: int) -> int:
    return sum(1 << value for value, having in layout.having[constraint].items() if having & devices)


def _matchable(wishes: Sequence[tuple[int, int]]) -> bool:
    """Whether each can have so many of its bits, and no bit is given twice."""
    given, unused = [0] * len(wishes), -1

    def give_one(taker: int, asked: set[int]) -> bool:
        nonlocal unused
        asked.add(taker)
        bits = wishes[taker][1]
        if free := bits & unused:
            given[taker] |= free & -free
            unused ^= free & -free
            return True
        for other in range(len(wishes)):
            if other not in asked and (held := given[other] & bits) and give_one(other, asked):
                given[other] ^= held & -held
                given[taker] |= held & -held
                return True
        return False

    return all(give_one(taker, set()) for taker, (wanted, _) in enumerate(wishes) for _ in range(wanted))


def _how_many_fit(amounts: Iterable[int], left: int) -> int:
    return bisect_right(list(accumulate(sorted(amounts))), max(left, 0))


def _counters_cover(layout: Layout, demands: list[Demand], partial: Partial) -> bool:
    """By the number of devices and by amounts. The n-th counters of all parents are summed: mostly they are alike."""
    devices = _union(demands)
    parents = [(bits & devices, counters) for bits, counters in layout.parents if bits & devices]
    if not any(way.option.admin for demand in demands for way in demand.ways):
        room = (devices & ~layout.drawing).bit_count() + sum(
            min(_how_many_fit(layout.drawn(counter, bits), partial.counters[counter]) for counter in counters)
            for bits, counters in parents
        )
        if room < sum(demand.wanted for demand in demands):
            return False
    for rank in range(min(len(counters) for _, counters in parents)):
        least = 0
        for wanted, own, _ in demands:
            amounts = sorted(
                amount for bits, counters in parents for amount in layout.drawn(counters[rank], bits & own)
            )
            least += sum(amounts[: max(wanted - (own & ~layout.drawing).bit_count(), 0)])
        if least > sum(max(partial.counters[counters[rank]], 0) for _, counters in parents):
            return False
    return True


def _capacities_cover(demands: list[Demand], partial: Partial) -> bool:
    """By the number of shares and by amounts. The n-th capacities of all devices are summed likewise."""
    left = {position: partial.left[position] for position in positions(_union(demands))}
    for rank in range(min(map(len, left.values()))):
        shares = [
            {at: min(way.shares[at][rank] for way in ways if at in way.shares) for at in positions(devices)}
            for _, devices, ways in demands
        ]
        room = sum(_how_many_fit((own[at] for own in shares if at in own), left[at][rank]) for at in left)
        least = sum(sum(sorted(own.values())[: demand.wanted]) for own, demand in zip(shares, demands, strict=True))
        if room < sum(demand.wanted for demand in demands) or least > sum(amounts[rank] for amounts in left.values()):
            return False
    return True
