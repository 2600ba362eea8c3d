"""A solution in the making: what is left of a node after some picks, and the rules for the next."""

from operator import le, sub
from typing import NamedTuple

from moorage.devices.layout import Layout, Way, positions
from moorage.devices.model import Amounts, Usage

UNDECIDED = -1
"""All bits: before its first device, a constraint allows any value."""


class Partial(NamedTuple):
    """Never changed, so going back needs no undoing."""

    taken: int
    """The devices that are held whole, by others or by this pod. Admin access holds none."""
    opened: int
    """The shared devices that anyone holds. Their counters have been drawn."""
    left: dict[int, Amounts]
    """Of each shared device."""
    counters: tuple[int, ...]
    allowed: tuple[int, ...]
    """For each constraint, the values that the next device may have."""
    in_claim: int = 0
    """The whole devices of the claim at hand, which not even admin access has twice."""
    size: int = 0
    """How many picks the claim at hand has."""


def start(layout: Layout, usage: Usage) -> Partial:
    left, opened = layout.capacity, 0
    if usage.shares:
        left = dict(left)
        for position, used in usage.shares:
            if position in left:
                left[position] = tuple(map(sub, left[position], used))
                opened |= 1 << position
    return Partial(usage.taken, opened, left, usage.counters, (UNDECIDED,) * len(layout.constraints))


def next_claim(partial: Partial) -> Partial:
    """Forgets what only the last claim had to heed."""
    return Partial(partial.taken, partial.opened, partial.left, partial.counters, (UNDECIDED,) * len(partial.allowed))


def held_against(way: Way, partial: Partial) -> int:
    return partial.in_claim if way.option.admin else partial.in_claim | partial.taken


def too_full(way: Way, partial: Partial) -> int:
    """The shared devices that have less left than the option's share."""
    full = 0
    for position, share in way.shares.items():
        if not all(map(le, share, partial.left[position])):
            full |= 1 << position
    return full


def overlapped(layout: Layout, devices: int, partial: Partial) -> int:
    """Those among the devices for which a counter is too low."""
    short, counters = 0, partial.counters
    for position in positions(devices & layout.drawing & ~partial.opened):
        for counter, amount in layout.kinds[position].draws:
            if amount > counters[counter]:
                short |= 1 << position
                break
    return short


def agreeing(layout: Layout, way: Way, partial: Partial) -> int:
    """The devices that the option's constraints allow next, if they have the attributes."""
    devices = -1
    for constraint in way.constraints:
        allowed = partial.allowed[constraint]
        if allowed == UNDECIDED:
            continue
        if layout.constraints[constraint].distinct:
            devices &= ~layout.with_any(constraint, ~allowed)
        else:
            devices &= layout.with_any(constraint, allowed)
    return devices


def available(layout: Layout, way: Way, partial: Partial, among: int = -1) -> int:
    """The devices that the option could take next, but for its constraints."""
    devices = among & way.selected & ~way.tainted & ~held_against(way, partial)
    if devices & layout.shared:
        devices &= ~too_full(way, partial)
    if devices & layout.drawing:
        devices &= ~overlapped(layout, devices, partial)
    return devices


def candidates(layout: Layout, way: Way, partial: Partial, among: int = -1) -> int:
    """The devices that the option could take next."""
    if way.constraints:
        among &= way.comparable & agreeing(layout, way, partial)
    return available(layout, way, partial, among)


def take(layout: Layout, way: Way, position: int, partial: Partial) -> Partial:
    taken, opened, left, counters, allowed, in_claim, size = partial
    kind, bit = layout.kinds[position], 1 << position
    if kind.draws and not opened & bit:
        drawn = list(counters)
        for counter, amount in kind.draws:
            drawn[counter] -= amount
        counters = tuple(drawn)
    if kind.capacity is None:
        taken, in_claim = taken if way.option.admin else taken | bit, in_claim | bit
    else:
        opened, left = opened | bit, {**left, position: tuple(map(sub, left[position], way.shares[position]))}
    if way.constraints:
        narrowed = list(allowed)
        for constraint in way.constraints:
            values = kind.values[constraint]
            narrowed[constraint] &= ~values if layout.constraints[constraint].distinct else values
        allowed = tuple(narrowed)
    return Partial(taken, opened, left, counters, allowed, in_claim, size + 1)


def restricted(layout: Layout, partial: Partial, devices: int) -> object:
    """As much of the state as concerns these devices."""
    kinds = [layout.kinds[position] for position in positions(devices)]
    return (
        devices,
        partial.size,
        *(bits & devices for bits in (partial.taken, partial.opened, partial.in_claim)),
        *(partial.left[position] for position in positions(devices & layout.shared)),
        *(partial.counters[counter] for kind in kinds for counter, _ in kind.draws),
        *(allowed & kind.values[number] for number, allowed in enumerate(partial.allowed) for kind in kinds),
    )
