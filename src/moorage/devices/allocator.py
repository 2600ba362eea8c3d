"""Which of a node's devices a pod's claims get, and how many such pods the node takes.

    allocator = Allocator(claims, matcher)     # once for all pods that ask for the same
    problem = allocator.on(devices)            # when a node's devices change; nodes that are built alike share one
    picks = problem.solve(usage)               # remembered, so nodes in the same state share one search

Pools are the caller's business: it lists only the devices that may be allocated, in the order in which to try them.
"""

from collections.abc import Callable, Iterable, Sequence

from moorage.devices.layout import Kind, Layout, Offer
from moorage.devices.model import (
    AllocationError,
    Claim,
    Device,
    Option,
    Pick,
    SearchTooLongError,
    SelectorFailure,
    Sort,
    Usage,
    typed_values,
)
from moorage.devices.partial import start
from moorage.devices.search import Search

Matcher = Callable[[Option, Sort], bool | SelectorFailure]
"""Whether the selectors of an option's class, and then its own, accept a sort."""

_MOST_SORTS = 65_536
_MOST_PROBLEMS = 1024
_MOST_ANSWERS = 4096


class Problem:
    """Some claims on some devices. Compare problems by identity."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._answers: dict[Usage, tuple[Pick, ...] | AllocationError | SearchTooLongError | None] = {}

    def solve(self, usage: Usage, order: Sequence[int] | None = None) -> tuple[Pick, ...] | None:
        """The first solution, by claim and request, or None. Raises AllocationError and SearchTooLongError.

        `order` lists positions to try first, the best foremost. It never changes whether there is a solution.
        """
        if order is not None:
            return Search(self.layout, usage, list(dict.fromkeys([*order, *self.layout.kinds]))).run()
        if usage not in self._answers:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            try:
                self._answers[usage] = Search(self.layout, usage).run()
            except (AllocationError, SearchTooLongError) as error:
                self._answers[usage] = error
        answer = self._answers[usage]
        if isinstance(answer, Exception):
            raise answer.with_traceback(None)
        return answer

    def copies(self, usage: Usage, limit: int) -> int:
        """How many such pods get their devices one after the other, up to the limit. An error ends the count."""
        count = 0
        while count < limit:
            try:
                picks = self.solve(usage)
            except (AllocationError, SearchTooLongError):
                break
            if picks is None:
                break
            times = self._repeats(usage, picks, limit - count)
            before, usage = usage, self.after(usage, picks, times)
            count = limit if usage == before else count + times
        return count

    def _repeats(self, usage: Usage, picks: Sequence[Pick], limit: int) -> int:
        """How often the very same shares fit. A first solution stays the first, since none is added as devices fill."""
        if any(share is None or option.admin for _, option, _, share in picks):
            return 1
        left = start(self.layout, usage).left
        wanted = self.after(Usage(counters=usage.counters), picks).shares
        fits = (room // amount for at, share in wanted for room, amount in zip(left[at], share, strict=True) if amount)
        return min([limit, *fits])

    def after(self, usage: Usage, picks: Iterable[Pick], times: int = 1) -> Usage:
        """The usage once the picks are held. Only shares can be held several times."""
        taken, shares, counters = usage.taken, dict(usage.shares), list(usage.counters)
        for _, option, position, share in picks:
            if option.admin:
                continue
            if position not in shares:
                for counter, amount in self.layout.kinds[position].draws:
                    counters[counter] -= amount
            if share is None:
                taken |= 1 << position
            else:
                used = shares.get(position) or (0,) * len(share)
                shares[position] = tuple(old + times * amount for old, amount in zip(used, share, strict=True))
        return Usage(taken, tuple(sorted(shares.items())), tuple(counters))


class Allocator:
    """For the unallocated claims of one pod, which are solved together. Make a new one when a class changes."""

    def __init__(self, claims: Sequence[Claim], matcher: Matcher) -> None:
        self.claims, self.matcher = tuple(claims), matcher
        self._options = [option for claim in claims for request in claim.requests for option in request.options]
        self._attributes = [constraint.attribute for claim in claims for constraint in claim.constraints]
        self._kinds: dict[Sort, Kind | None] = {}
        self._distinct: dict[Kind, Kind] = {}
        self._problems: dict[tuple[Kind | None, ...], Problem] = {}

    def on(self, devices: Iterable[Device]) -> Problem:
        numbers: list[dict[object, int]] = [{} for _ in self._attributes]
        kinds = []
        for sort, draws in devices:
            kind = self._kinds[sort] if sort in self._kinds else self._judge(sort)
            if kind and (draws or numbers):
                values = tuple(_number(sort, name, seen) for name, seen in zip(self._attributes, numbers, strict=True))
                kind = Kind(kind.offers, kind.capacity, values, draws)
            kinds.append(kind)
        key = tuple(kinds)
        problem = self._problems.get(key)
        if problem is None:
            if len(self._problems) >= _MOST_PROBLEMS:
                self._problems.clear()
            problem = self._problems[key] = Problem(Layout(self.claims, key))
        return problem

    def _judge(self, sort: Sort) -> Kind | None:
        if len(self._kinds) >= _MOST_SORTS:
            self._kinds.clear()
            self._distinct.clear()
        offers = tuple(self._offer(option, sort) for option in self._options)
        capacity = tuple(capacity.value for capacity in sort.capacity) if sort.shared else None
        kind = Kind(offers, capacity, (), ())
        self._kinds[sort] = self._distinct.setdefault(kind, kind) if any(offers) else None
        return self._kinds[sort]

    def _offer(self, option: Option, sort: Sort) -> Offer | SelectorFailure | None:
        verdict = self.matcher(option, sort)
        if isinstance(verdict, SelectorFailure):
            return verdict
        charges = option.charges(sort) if verdict else None
        if charges is None:
            return None
        return Offer(charges if sort.shared else None, option.untolerated(sort) is not None)


def _number(sort: Sort, attribute: str, seen: dict[object, int]) -> int:
    """A bit for each of the attribute's values."""
    bits = 0
    for value in typed_values(sort.attributes.get(attribute, ())):
        bits |= 1 << seen.setdefault(value, len(seen))
    return bits
