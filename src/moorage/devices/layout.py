"""A node's devices as one pod's claims see them: only what could change the answer, mostly as sets of bits.

Real devices all differ, if only by a UUID. Here two are of one *kind* unless these claims can tell them apart, and the
values of attributes are numbered as they come, so that nodes which are built alike have equal layouts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from moorage.devices.model import ALL, Amounts, Claim, Constraint, Draw, Option, SelectorFailure


class Offer(NamedTuple):
    """What a device is to an option that selects it."""

    share: Amounts | None
    tainted: bool


class Kind(NamedTuple):
    offers: tuple[Offer | SelectorFailure | None, ...]
    """For each option of each request of each claim."""
    capacity: Amounts | None
    """None unless it is shared."""
    values: tuple[int, ...]
    """For each constraint of each claim, a bit for each value that the device has of the attribute."""
    draws: tuple[Draw, ...]


@dataclass(slots=True, eq=False)
class Way:
    """An option on this node."""

    option: Option
    constraints: tuple[int, ...]
    selected: int = 0
    tainted: int = 0
    comparable: int = 0
    """Those selected that have the attributes which its constraints compare."""
    failing: int = 0
    """Those that a selector could not judge."""
    wanted: int = 0
    shares: dict[int, Amounts] = field(default_factory=dict)
    failures: dict[int, SelectorFailure] = field(default_factory=dict)

    @property
    def may_break_constraint(self) -> bool:
        """It has no choice of devices, so a constraint that rejects one is an error."""
        return self.option.count == ALL and bool(self.constraints)


class Need(NamedTuple):
    """A request on this node."""

    claim: int
    ways: tuple[Way, ...]


def positions(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


class Layout:
    def __init__(self, claims: Sequence[Claim], kinds: Sequence[Kind | None]) -> None:
        self.limits = [claim.limit for claim in claims]
        """A device that no option selects has no kind."""
        self.kinds = {position: kind for position, kind in enumerate(kinds) if kind}
        self.relevant = sum(1 << position for position in self.kinds)
        self.capacity = {position: kind.capacity for position, kind in self.kinds.items() if kind.capacity is not None}
        self.shared = sum(1 << position for position in self.capacity)
        self.drawing = sum(1 << position for position, kind in self.kinds.items() if kind.draws)

        self.constraints: list[Constraint] = []
        self.needs: list[Need] = []
        column = 0
        for index, claim in enumerate(claims):
            numbered = list(enumerate(claim.constraints, len(self.constraints)))
            self.constraints += claim.constraints
            for request in claim.requests:
                ways = []
                for option in request.options:
                    bound_by = tuple(number for number, constraint in numbered if constraint.binds(request, option))
                    ways.append(self._way(option, column, bound_by))
                    column += 1
                self.needs.append(Need(index, tuple(ways)))

        self.having: list[dict[int, int]] = [{} for _ in self.constraints]
        """For each constraint, the devices that have each value."""
        for position, kind in self.kinds.items():
            for having, values in zip(self.having, kind.values, strict=True):
                for value in positions(values):
                    having[value] = having.get(value, 0) | 1 << position

    def _way(self, option: Option, column: int, constraints: tuple[int, ...]) -> Way:
        way = Way(option, constraints)
        for position, kind in self.kinds.items():
            offer = kind.offers[column]
            if isinstance(offer, SelectorFailure):
                way.failures[position] = offer
                way.failing |= 1 << position
            elif offer:
                way.selected |= 1 << position
                if offer.share is not None:
                    way.shares[position] = offer.share
                if offer.tainted:
                    way.tainted |= 1 << position
                if all(kind.values[constraint] for constraint in constraints):
                    way.comparable |= 1 << position
        way.wanted = way.selected.bit_count() if option.count == ALL else option.count
        return way

    def with_any(self, constraint: int, values: int) -> int:
        """The devices that have one of these values."""
        devices = 0
        for value, having in self.having[constraint].items():
            if values >> value & 1:
                devices |= having
        return devices

    @cached_property
    def _drawers(self) -> dict[int, dict[int, int]]:
        """For each counter, what each device draws from it."""
        drawers: dict[int, dict[int, int]] = {}
        for position, kind in self.kinds.items():
            for counter, amount in kind.draws:
                drawers.setdefault(counter, {})[position] = amount
        return drawers

    def drawn(self, counter: int, devices: int) -> list[int]:
        amounts = self._drawers[counter]
        return [amounts.get(position, 0) for position in positions(devices)]

    def linked(self, *links: int) -> list[int]:
        """The devices, in the groups that their counters and these further sets join them into."""
        groups = [1 << position for position in self.kinds]
        for link in {*links, *(sum(1 << position for position in amounts) for amounts in self._drawers.values())}:
            groups = [*(group for group in groups if not group & link), sum(group for group in groups if group & link)]
        return groups

    @cached_property
    def parents(self) -> list[tuple[int, list[int]]]:
        """What the partitions are parts of: for each, its partitions and its counters."""
        return [
            (group, [counter for counter, amounts in self._drawers.items() if group >> next(iter(amounts)) & 1])
            for group in self.linked()
            if group & self.drawing
        ]
