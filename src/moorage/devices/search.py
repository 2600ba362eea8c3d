"""The first solution in upstream's order: claims, requests, options, and devices as they are listed.

The search is depth first, and leaves out only branches that hold neither a solution nor an error:

1. A request takes its devices in ascending order, so no set is tried twice.
2. When a device leads nowhere, so do its equals. Equal devices are thus counted, and not permuted.
3. A dead end between two requests is remembered.
"""

from collections.abc import Sequence

from moorage.api.devices import MOST_DEVICES
from moorage.devices.layout import Layout, Way, positions
from moorage.devices.model import (
    ALL,
    AllocationError,
    ConstraintError,
    Pick,
    SearchTooLongError,
    SelectorFailure,
    Usage,
)
from moorage.devices.partial import Partial, candidates, equals, held_against, overlapped, start, take, too_full

MOST_STEPS = 20_000


class Search:
    def __init__(self, layout: Layout, usage: Usage, order: Sequence[int] | None = None) -> None:
        self._layout, self._order = layout, order
        self._start = start(layout, usage)
        self._all: dict[Way, int] = {}
        """The devices of each option that wants all."""
        self._dead_ends: set[object] = set()
        self._steps = 0

    def run(self) -> tuple[Pick, ...] | None:
        self._size_up()
        picks = self._meet(0, self._start)
        return None if picks is None else tuple(reversed(picks))

    def _size_up(self) -> None:
        needs, least = self._layout.needs, 0
        for index, (claim, ways) in enumerate(needs):
            for way in ways:
                if way.option.count == ALL:
                    for failure in way.failures.values():
                        raise _error(failure, claim)
                    self._all[way] = way.selected & ~too_full(way, self._start)
            least += min(map(self._count, ways), default=0)
            if index + 1 == len(needs) or needs[index + 1].claim != claim:
                if least > MOST_DEVICES:
                    text = f"number of requested devices {least} exceeds the claim limit of {MOST_DEVICES}"
                    raise AllocationError(text, claim)
                least = 0

    def _count(self, way: Way) -> int:
        return self._all[way].bit_count() if way.option.count == ALL else way.option.count

    def _meet(self, index: int, partial: Partial) -> list[Pick] | None:
        """The picks for the requests from this one on, last first."""
        needs = self._layout.needs
        if index == len(needs):
            return []
        if index and needs[index].claim != needs[index - 1].claim:
            partial = Partial(*partial[:4], self._start.allowed)
        key = (index, *partial._replace(left={})[:2], tuple(partial.left.values()), *partial[3:])
        if key in self._dead_ends:
            return None
        for way in needs[index].ways:
            count = self._count(way)
            if not count or partial.size + count > MOST_DEVICES:
                continue
            if way.option.count == ALL:
                picks = self._take_all(index, way, partial)
            else:
                picks = self._take_some(index, way, count, -1, partial)
            if picks is not None:
                return picks
        self._dead_ends.add(key)
        return None

    def _take_all(self, index: int, way: Way, partial: Partial) -> list[Pick] | None:
        layout, claim = self._layout, self._layout.needs[index].claim
        devices = list(positions(self._all[way]))
        for position in devices:
            bit = 1 << position
            if not candidates(layout, way, partial, bit):
                barred = held_against(way, partial) | way.tainted | overlapped(layout, bit, partial)
                if bit & barred or candidates(layout, _unconstrained(way), partial, bit) == 0:
                    return None
                raise ConstraintError(claim, way.option.name.rpartition("/")[2], position)
            partial = take(layout, way, position, partial)
        picks = self._meet(index + 1, partial)
        if picks is not None:
            picks += [Pick(claim, way.option, position, way.shares.get(position)) for position in reversed(devices)]
        return picks

    def _take_some(self, index: int, way: Way, count: int, among: int, partial: Partial) -> list[Pick] | None:
        if not count:
            return self._meet(index + 1, partial)
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise SearchTooLongError
        layout, claim = self._layout, self._layout.needs[index].claim
        among = candidates(layout, way, partial, among) | among & sum(1 << p for p in way.failures) & ~held_against(
            way, partial
        )
        for position in positions(among) if self._order is None else self._order:
            if not among >> position & 1:
                continue
            if position in way.failures:
                raise _error(way.failures[position], claim)
            among ^= 1 << position
            picks = self._take_some(index, way, count - 1, among, take(layout, way, position, partial))
            if picks is not None:
                picks.append(Pick(claim, way.option, position, way.shares.get(position)))
                return picks
            among &= ~equals(layout, position, partial)
        return None


def _unconstrained(way: Way) -> Way:
    return Way(way.option, (), way.selected, way.selected, shares=way.shares)


def _error(failure: SelectorFailure, claim: int) -> AllocationError:
    if failure.device_class:
        return AllocationError(f"class {failure.device_class}: {failure.text}")
    return AllocationError(failure.text, claim)
