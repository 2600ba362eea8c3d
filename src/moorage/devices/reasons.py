"""Why a node's devices do not meet a pod's claims, in figures.

The request to blame is the first that fails even alone, or else the first that fails together with those before it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from moorage.api.quantity import format_amount, format_quantity
from moorage.devices.allocator import Allocator
from moorage.devices.layout import Way, positions
from moorage.devices.model import (
    ALL,
    PERCENT_OF,
    AllocationError,
    Claim,
    Constraint,
    Device,
    Option,
    Request,
    SearchTooLongError,
    Usage,
    typed_values,
)
from moorage.devices.partial import available, held_against, overlapped, start, too_full

_MOST_VALUES = 4
_PLENTY = 1 << 40


def why_not(
    allocator: Allocator,
    devices: Sequence[Device],
    usage: Usage,
    claim_names: Sequence[str],
    exclusions: Collection[int] = (),
) -> str:
    """One line, for claims that have no solution here. `exclusions` are the counters of compatibility groups."""
    claim, request, text = _Inquiry(allocator, devices, usage, exclusions).blame()
    return f"claim {claim_names[claim]}, request {request}: {text}"


class _Inquiry:
    def __init__(
        self, allocator: Allocator, devices: Sequence[Device], usage: Usage, exclusions: Collection[int]
    ) -> None:
        self._claims, self._matcher, self._devices, self._usage = allocator.claims, allocator.matcher, devices, usage
        self._layout = allocator.on(devices).layout
        self._start = start(self._layout, usage)
        counters = tuple(_PLENTY if at in exclusions else left for at, left in enumerate(usage.counters))
        self._without_groups = usage._replace(counters=counters)

    def blame(self) -> tuple[int, str, str]:
        requests = [request for claim in self._claims for request in claim.requests]
        for request, (claim, ways) in zip(requests, self._layout.needs, strict=True):
            reasons = [self._alone(claim, request, way) for way in ways]
            if all(reasons):
                named = zip(request.options, reasons, strict=True)
                return claim, request.name, "; ".join(f"{_alternative(option)}{reason}" for option, reason in named)
        count = next(
            (count for count in range(2, len(requests)) if not self._solvable(self._first(count))), len(requests)
        )
        return self._layout.needs[count - 1].claim, requests[count - 1].name, self._together(count)

    def _solvable(self, claims: Sequence[Claim], usage: Usage | None = None) -> bool:
        try:
            return Allocator(claims, self._matcher).on(self._devices).solve(usage or self._usage) is not None
        except (AllocationError, SearchTooLongError):
            return False

    def _groups_clash(self, earlier: list[Claim], claim: Claim) -> bool:
        """Whether compatibility groups alone make it fail, with its constraints or without."""
        return self._without_groups != self._usage and any(
            self._solvable([*earlier, each], self._without_groups) and not self._solvable([*earlier, each])
            for each in (claim, claim._replace(constraints=()))
        )

    def _first(self, count: int) -> list[Claim]:
        """The claims, cut down to so many requests."""
        claims = []
        for claim in self._claims:
            if count > 0:
                claims.append(claim._replace(requests=claim.requests[:count]))
            count -= len(claim.requests)
        return claims

    def _alone(self, claim: int, request: Request, way: Way) -> str:
        """Why the option fails even if nothing else is asked for. Empty if it does not."""
        if not way.selected:
            return f"wants {_wish(way.option)}, but {self._none_selected(way.option)}"
        free = available(self._layout, way, self._start)
        if free.bit_count() < way.wanted:
            return f"wants {_wish(way.option)}, but {self._too_few(way, free)}"
        if way.wanted > (limit := self._claims[claim].limit):
            return f"wants {_wish(way.option)}, but a claim holds at most {limit}"
        only = (request._replace(options=(way.option,)),)
        constraints = tuple(each for each in self._claims[claim].constraints if each.binds(request, way.option))
        if not (constraints or free & self._layout.drawing) or self._solvable([Claim(only, constraints)]):
            return ""
        if self._groups_clash([], Claim(only, constraints)):
            rules = f" with {_rules(constraints)}" if constraints else ""
            cause = f"too few of the {free.bit_count()} free share a compatibility group"
            return f"wants {_wish(way.option)}{rules}, but {cause}"
        if not self._solvable([Claim(only)]):
            return f"wants {_wish(way.option)}, but the {free.bit_count()} free partitions overlap each other"
        broken = self._broken([], Claim(only, constraints))
        return f"wants {_wish(way.option)} with {_rules(broken)}, but {self._spread(free, broken)}"

    def _together(self, count: int) -> str:
        *earlier, claim = self._first(count)
        request, needs = claim.requests[-1], self._layout.needs[:count]
        wish = " or ".join(dict.fromkeys(map(_wish, request.options)))
        free = 0
        for way in needs[-1].ways:
            free |= available(self._layout, way, self._start)
        if self._groups_clash(earlier, claim):
            return (
                f"wants {wish}, and {_of(free.bit_count(), 'is', 'are')} free, but too few share a compatibility group "
                "with the partitions of the requests before it"
            )
        if claim.constraints and self._solvable([*earlier, Claim(claim.requests)]):
            broken = self._broken(earlier, claim)
            partners = [
                other.name
                for other in claim.requests[:-1]
                if any(each.binds(other, option) for each in broken for option in other.options)
            ]
            beside = f"together with {_listed(partners)}" if partners else "after the requests before it"
            return f"wants {wish} with {_rules(broken)} {beside}, which no choice allows: {self._spread(free, broken)}"
        before = sum(min(way.wanted for way in need.ways) for need in needs[:-1])
        return (
            f"wants {wish}, and {_of(free.bit_count(), 'is', 'are')} free, but not after the requests before it, "
            f"which want at least {_of(before, 'device', 'devices')}"
        )

    def _broken(self, earlier: list[Claim], claim: Claim) -> tuple[Constraint, ...]:
        """One of the claim's constraints that is enough to make it fail, or else all."""
        for constraint in claim.constraints:
            if len(claim.constraints) == 1 or not self._solvable([*earlier, Claim(claim.requests, (constraint,))]):
                return (constraint,)
        return claim.constraints

    def _none_selected(self, option: Option) -> str:
        of_class = [sort for sort, _ in self._devices if self._matcher(option._replace(selectors=()), sort) is True]
        if not of_class:
            return "the node has none"
        passing = [sort for sort in of_class if self._matcher(option, sort) is True]
        if not passing:
            return f"its selectors accept none of the node's {len(of_class)}"
        for name, amount in (each for each in option.capacity if not each[0].startswith(PERCENT_OF)):
            capacities = [capacity for sort in passing for capacity in sort.capacity if capacity.name == name]
            if not capacities:
                return f"none of {_matching(len(passing))} has a capacity named {name}"
            most = max(capacity.value for capacity in capacities)
            if amount > most:
                return f"the largest of {_matching(len(passing))} has {_amount(name, most)}"
        return f"none of {_matching(len(passing))} allows a request of that size"

    def _too_few(self, way: Way, free: int) -> str:
        matching = way.selected.bit_count()
        if free == way.selected:
            return f"only {_of(matching, 'matches', 'match')}"
        held = way.selected & held_against(way, self._start)
        tainted = way.tainted & ~held
        full = too_full(way, self._start) & ~held & ~tainted
        others = way.selected & ~held & ~tainted & ~full
        overlapping = overlapped(self._layout, others, start(self._layout, self._without_groups))
        clashing = overlapped(self._layout, others & ~overlapping, self._start)
        causes = []
        if held:
            causes.append(f"{held.bit_count()} in use")
        taints = Counter(str(way.option.untolerated(self._devices[at].sort)) for at in positions(tainted))
        causes += [f"{count} tainted {taint}" for taint, count in taints.items()]
        if full:
            causes.append(f"{full.bit_count()} with {self._most_left(way, full)}")
        if overlapping:
            causes.append(f"{overlapping.bit_count()} overlapping a partition in use")
        if clashing:
            causes.append(f"{clashing.bit_count()} sharing no compatibility group with the partitions in use")
        return f"{_of(free.bit_count(), 'is', 'are')} free of {_matching(matching)} ({', '.join(causes)})"

    def _most_left(self, way: Way, devices: int) -> str:
        """Of each capacity, the most that is left on a device where it is too little."""
        most: dict[str, int] = {}
        for at in positions(devices):
            amounts = zip(self._devices[at].sort.capacity, way.shares[at], self._start.left[at], strict=True)
            for capacity, share, left in amounts:
                if share > left:
                    most[capacity.name] = max(most.get(capacity.name, 0), left)
        return f"at most {' or '.join(_amount(name, left) for name, left in most.items())} left"

    def _spread(self, devices: int, constraints: Sequence[Constraint]) -> str:
        """How many of the devices have each value, the commonest first."""
        values = Counter(
            " and ".join(self._value(at, each.attribute) for each in constraints) for at in positions(devices)
        )
        parts = [f"{_of(count, 'has', 'have')} {value}" for value, count in values.most_common(_MOST_VALUES)]
        more = ", and so on" if len(values) > _MOST_VALUES else ""
        return f"of the {devices.bit_count()} free, {', '.join(parts)}{more}"

    def _value(self, position: int, attribute: str) -> str:
        values = typed_values(self._devices[position].sort.attributes.get(attribute, ()))
        spelled = [str(value).lower() if kind is bool else str(value) for kind, value in values]
        return "+".join(spelled) if values else f"no {_short(attribute)}"


def _wish(option: Option) -> str:
    what = f"{'all' if option.count == ALL else option.count} of {option.device_class or 'the devices'}"
    sizes = [_amount(name, amount) for name, amount in option.capacity]
    return f"{what} ({_listed(sizes)})" if sizes else what


def _rules(constraints: Iterable[Constraint]) -> str:
    return _listed([f"{'a different' if c.distinct else 'the same'} {_short(c.attribute)}" for c in constraints])


def _alternative(option: Option) -> str:
    return f"{_short(option.name)} " if "/" in option.name else ""


def _short(name: str) -> str:
    return name.rpartition("/")[2]


def _amount(name: str, milli: int) -> str:
    if name.startswith(PERCENT_OF):
        return f"{milli / 1000:g}{name}"
    in_bytes = _short(name) == "memory" and milli >= 1000 << 20
    return f"{format_amount('memory', milli // 1000) if in_bytes else format_quantity(milli)} {name}"


def _of(count: int, one: str, several: str) -> str:
    return f"{count} {one if count == 1 else several}"


def _matching(count: int) -> str:
    return f"the {_of(count, 'that matches', 'that match')}"


def _listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
