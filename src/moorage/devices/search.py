"""The first solution in upstream's order: claims, requests, options, and devices as they are listed.

The search is depth first, and leaves out only branches that hold neither a solution nor an error:

1. A request takes its devices in order, so no set is tried twice.
2. When a device leads nowhere, so do its equals. Equal devices are thus counted, and not permuted.
3. A dead end between two requests is remembered.
4. From the first dead end on, each step looks ahead, and counts whether the requests that remain could be met.

Most searches meet no dead end, and pay for none of this. The problem is NP-hard, so there is a limit on the steps.
"""

from collections.abc import Sequence

from moorage.api.devices import MOST_DEVICES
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
from moorage.devices.partial import Partial, available, candidates, held_against, next_claim, start, take
from moorage.devices.symmetry import Symmetry

MOST_STEPS = 5_000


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
        picks = self._meet(0, self._start)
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
                if least > MOST_DEVICES:
                    text = f"number of requested devices {least} exceeds the claim limit of {MOST_DEVICES}"
                    raise AllocationError(text, claim)
                least = 0

    def _meet(self, index: int, partial: Partial) -> list[Pick] | None:
        """The picks for the requests from this one on, last first."""
        needs = self._layout.needs
        if index == len(needs):
            return []
        if index and needs[index].claim != needs[index - 1].claim:
            partial = next_claim(partial)
        if self._dead_ends and (index, partial.key()) in self._dead_ends:
            return None
        for way in needs[index].ways:
            if not 0 < way.wanted <= MOST_DEVICES - partial.size:
                continue
            if way.option.count == ALL:
                picks = self._take_all(index, way, partial)
            else:
                picks = self._take_some(index, way, way.wanted, -1, partial)
            if picks is not None:
                return picks
        self._dead_ends.add((index, partial.key()))
        return None

    def _step(self) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise SearchTooLongError

    def _take_all(self, index: int, way: Way, partial: Partial) -> list[Pick] | None:
        self._step()
        layout, claim = self._layout, self._layout.needs[index].claim
        devices = list(positions(way.selected))
        for position in devices:
            if not available(layout, way, partial, 1 << position):
                return None
            if not candidates(layout, way, partial, 1 << position):
                raise ConstraintError(claim, way.option.name.rpartition("/")[2], position)
            partial = take(layout, way, position, partial)
        picks = self._meet(index + 1, partial)
        if picks is not None:
            picks += [Pick(claim, way.option, position, way.shares.get(position)) for position in reversed(devices)]
        return picks

    def _take_some(self, index: int, way: Way, wanted: int, among: int, partial: Partial) -> list[Pick] | None:
        if not wanted:
            return self._meet(index + 1, partial)
        self._step()
        layout, claim = self._layout, self._layout.needs[index].claim
        failing = among & way.failing & ~held_against(way, partial)
        among = candidates(layout, way, partial, among) | failing
        for position in positions(among) if self._order is None else self._order:
            if not among >> position & 1:
                continue
            if not failing and self._hopeless(index, Demand(wanted, among, (way,)), partial):
                return None
            if position in way.failures:
                raise _error(way.failures[position], claim)
            rest = among ^ 1 << position
            picks = self._take_some(index, way, wanted - 1, rest, take(layout, way, position, partial))
            if picks is not None:
                picks.append(Pick(claim, way.option, position, way.shares.get(position)))
                return picks
            self._wary = True
            among = rest & ~self._equals(index, position, partial, among) if rest else 0
        return None

    def _equals(self, index: int, position: int, partial: Partial, among: int) -> int:
        # Whether such a request fails or is an error depends on which device comes first.
        if any(way.may_break_constraint for need in self._layout.needs[index + 1 :] for way in need.ways):
            return 0
        self._symmetry = self._symmetry or Symmetry(self._layout)
        return self._symmetry.equals(position, partial, among)

    def _hopeless(self, index: int, demand: Demand, partial: Partial) -> bool:
        """Looks ahead as far as the first request that could end in an error, for that must not be skipped."""
        if demand.devices.bit_count() < demand.wanted:
            return True
        if not self._wary:
            return False
        layout, demands = self._layout, [demand]
        claim, size, view = layout.needs[index].claim, partial.size + demand.wanted, partial
        for need in layout.needs[index + 1 :]:
            if need.claim != claim:
                claim, size, view = need.claim, 0, next_claim(partial)
            if any(way.may_break_constraint or way.failing & ~held_against(way, view) for way in need.ways):
                break
            ways, devices = [], 0
            for way in need.ways:
                free = candidates(layout, way, view)
                if 0 < way.wanted <= min(free.bit_count(), MOST_DEVICES - size):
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
