"""The first solution in upstream's order: claims, requests, options, and devices as they are listed.

The search is depth first, and leaves out only branches that hold no solution:

1. A request takes its devices in order, so no set is tried twice.
2. When a device leads nowhere, so do its equals. Equal devices are thus counted, and not permuted.
3. A dead end is remembered, by the state of the devices that were still in play.
4. From the first dead end on, each step looks ahead, and counts whether the requests that remain could be met.

Most searches meet no dead end, and pay for none of this. The problem is NP-hard, so there is a limit on the steps.
"""

from collections.abc import Generator, Sequence

from moorage.devices.bounds import Demand, could_fit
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
from moorage.devices.partial import (
    Partial,
    agreeing,
    candidates,
    held_against,
    next_claim,
    overlapped,
    restricted,
    start,
    take,
)
from moorage.devices.symmetry import Symmetry

MOST_STEPS = 10_000
FAITHFUL_STEPS = 400
"""For so long, no branch is left out in which upstream might come upon an error. Then only solutions count."""

Branch = Generator["Branch", list[Pick] | None, list[Pick] | None]
"""Yields the branches below it, is sent their outcome, and returns its own: the picks, last first, or None."""


class Search:
    def __init__(self, layout: Layout, usage: Usage, order: Sequence[int] | None = None) -> None:
        self._layout, self._order = layout, order
        self._start = start(layout, usage)
        self._dead_ends: set[object] = set()
        self._symmetry: Symmetry | None = None
        self._wary = False
        self.steps = 0

    def run(self) -> tuple[Pick, ...] | None:
        self._check_claims()
        # A stack of its own, since a pod may want more devices than Python's has room for.
        stack, picks = [self._meet(0, self._start)], None
        while stack:
            try:
                stack.append(stack[-1].send(picks))
                picks = None
            except StopIteration as done:
                stack.pop()
                picks = done.value
        return None if picks is None else tuple(reversed(picks))

    def _check_claims(self) -> None:
        """Raises the errors that do not depend on what is free."""
        needs, least = self._layout.needs, 0
        for index, (claim, ways) in enumerate(needs):
            for way in ways:
                if way.option.count == ALL and way.failures:
                    raise _error(next(iter(way.failures.values())), claim)
            least += min((way.wanted for way in ways), default=0)
            if index + 1 == len(needs) or needs[index + 1].claim != claim:
                if least > (limit := self._layout.limits[claim]):
                    text = f"number of requested devices {least} exceeds the claim limit of {limit}"
                    raise AllocationError(text, claim)
                least = 0

    def _meet(self, index: int, partial: Partial) -> Branch:
        """Meets the requests from this one on."""
        needs = self._layout.needs
        if index == len(needs):
            return []
        if index and needs[index].claim != needs[index - 1].claim:
            partial = next_claim(partial)
        for way in needs[index].ways:
            if not 0 < way.wanted <= self._layout.limits[needs[index].claim] - partial.size:
                continue
            if way.option.count == ALL:
                picks = yield self._take_all(index, way, partial)
            else:
                picks = yield self._take_some(index, way, way.wanted, -1, partial)
            if picks is not None:
                return picks
        return None

    def _take_all(self, index: int, way: Way, partial: Partial) -> Branch:
        layout, claim = self._layout, self._layout.needs[index].claim
        devices = list(positions(way.selected))
        for position in devices:
            bit = 1 << position
            if not candidates(layout, way, partial, bit):
                barred = held_against(way, partial) | way.tainted | overlapped(layout, bit, partial)
                if bit & (barred | way.comparable & agreeing(layout, way, partial)):
                    return None
                raise ConstraintError(claim, way.option.name.rpartition("/")[2], position)
            partial = take(layout, way, position, partial)
        picks = yield self._take_some(index, way, 0, 0, partial)
        if picks is not None:
            picks += [Pick(claim, way.option, position, way.shares.get(position)) for position in reversed(devices)]
        return picks

    def _take_some(self, index: int, way: Way, wanted: int, among: int, partial: Partial) -> Branch:
        """Takes so many more for the option, and goes on to the next request."""
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise SearchTooLongError
        failing = among & way.failing & ~held_against(way, partial)
        among = candidates(self._layout, way, partial, among) | failing if wanted else 0
        if wanted > among.bit_count() and not failing:
            return None
        situation = self._situation(index, way, wanted, among, partial) if self._dead_ends else None
        if situation in self._dead_ends:
            return None
        picks = yield self._take_next(index, way, wanted, among, partial) if wanted else self._meet(index + 1, partial)
        if picks is None:
            self._dead_ends.add(situation or self._situation(index, way, wanted, among, partial))
        return picks

    def _take_next(self, index: int, way: Way, wanted: int, among: int, partial: Partial) -> Branch:
        layout, claim = self._layout, self._layout.needs[index].claim
        for position in positions(among) if self._order is None else self._order:
            if not among >> position & 1:
                continue
            if not among & way.failing and self._hopeless(index, Demand(wanted, among, (way,)), partial):
                return None
            if position in way.failures:
                raise _error(way.failures[position], claim)
            rest = among ^ 1 << position
            picks = yield self._take_some(index, way, wanted - 1, rest, take(layout, way, position, partial))
            if picks is not None:
                picks.append(Pick(claim, way.option, position, way.shares.get(position)))
                return picks
            self._wary = True
            among = rest & ~self._equals(index, position, partial, among) if rest else 0
        return None

    def _situation(self, index: int, way: Way, wanted: int, among: int, partial: Partial) -> object:
        """All that the rest of the search depends on. A device that no request could still take is no part of it."""
        layout, in_play, beyond = self._layout, among, next_claim(partial)
        for claim, ways in layout.needs[index + 1 :]:
            for later in ways:
                in_play |= later.failing | (later.selected if later.may_break_constraint else 0)
                in_play |= candidates(layout, later, partial if claim == layout.needs[index].claim else beyond)
        return way, wanted, among, restricted(layout, partial, in_play)

    def _equals(self, index: int, position: int, partial: Partial, among: int) -> int:
        # Whether such a request fails or is an error depends on which device comes first.
        ahead = (way for need in self._layout.needs[index + 1 :] for way in need.ways)
        if self.steps < FAITHFUL_STEPS and any(way.may_break_constraint for way in ahead):
            return 0
        self._symmetry = self._symmetry or Symmetry(self._layout)
        return self._symmetry.equals(position, partial, among)

    def _hopeless(self, index: int, demand: Demand, partial: Partial) -> bool:
        """Looks ahead as far as the first request that could end in an error."""
        if demand.devices.bit_count() < demand.wanted:
            return True
        if not self._wary:
            return False
        layout, demands = self._layout, [demand]
        claim, size, view = layout.needs[index].claim, partial.size + demand.wanted, partial
        for need in layout.needs[index + 1 :]:
            if need.claim != claim:
                claim, size, view = need.claim, 0, next_claim(partial)
            risks = (way.may_break_constraint or way.failing & ~held_against(way, view) for way in need.ways)
            if self.steps < FAITHFUL_STEPS and any(risks):
                break
            ways, devices = [], 0
            for way in need.ways:
                free = candidates(layout, way, view)
                if 0 < way.wanted <= min(free.bit_count(), layout.limits[claim] - size):
                    ways.append(way)
                    devices |= free
            if not ways:
                return True
            demands.append(Demand(min(way.wanted for way in ways), devices, tuple(ways)))
            size += demands[-1].wanted
        return not could_fit(layout, demands, partial)


def _error(failure: SelectorFailure, claim: int) -> AllocationError:
    if failure.device_class:
        return AllocationError(f"class {failure.device_class}: {failure.text}")
    return AllocationError(failure.text, claim)
