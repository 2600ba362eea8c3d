"""Whether some claims can be allocated, on every node. Only nodes whose devices have changed are judged again."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from moorage.devices.allocator import Allocator, Problem
from moorage.devices.model import ALL, AllocationError, ConstraintError, Pick, SearchTooLongError, Usage
from moorage.devices.translation import claim_of
from moorage.state.arrays import Indexes, Numbers, Rows
from moorage.state.cache import BoundedCache
from moorage.state.devices.banks import Bank, Banks
from moorage.state.devices.cards import with_room_for_cards
from moorage.state.devices.claims import Spec
from moorage.state.devices.classes import Classes
from moorage.state.devices.fallbacks import is_affected, without_passed_over

_MOST_COPIES = 1024
_REMEMBERED = 16_384
_FEW_ROWS = 8


class Verdict(IntEnum):
    FITS = 0
    TAKEN = 1
    """They would fit, if others held nothing."""
    LACKING = 2
    INVALID_POOL = 3
    TOO_HARD = 4
    ERROR = 5


class Posed(NamedTuple):
    """The claims, as they stand on one node."""

    bank: Bank
    specs: tuple[Spec, ...]
    allocator: Allocator
    problem: Problem
    may_pass_over: bool = False

    def solve(self, usage: Usage | None = None, order: Sequence[int] | None = None) -> tuple[Pick, ...] | None:
        """Raises AllocationError and SearchTooLongError."""
        if pool := self.bank.incomplete:
            for number, claim in enumerate(self.allocator.claims):
                for option in (each for request in claim.requests for each in request.options if each.count == ALL):
                    text = f"asks for all devices, but resource pool {pool} is currently being updated"
                    raise AllocationError(text, number, option.name.rpartition("/")[2])
        usage, allocator = self.bank.usage if usage is None else usage, self.allocator
        try:
            picks = self.problem.solve(usage, order)
            while (
                picks
                and self.may_pass_over
                and (other := without_passed_over(allocator, self.bank.devices, usage, picks))
            ):
                allocator, picks = other, other.on(self.bank.devices).solve(usage, order)
            return picks
        except ConstraintError as error:
            raise error.naming(str(self.bank.listed[error.position].id)) from None

    def preferred(self, order: Sequence[int]) -> tuple[Pick, ...] | None:
        """The first solution in this order, unless the node would then take another number of such pods.

        `copies` counts in the listed order, and gangs and `capacity` rely on its count.
        """
        picks, first, usage = self.solve(order=order), self.solve(), self.bank.usage
        if not (picks and first) or picks == first or (len(picks) == len(first) == 1 and not usage.counters):
            return picks
        ours, listed = (self.problem.copies(self.problem.after(usage, each), _MOST_COPIES) for each in (picks, first))
        return picks if ours == listed else first

    def verdict(self) -> int:
        try:
            if self.solve() is not None:
                return Verdict.FITS
        except AllocationError:
            return Verdict.ERROR
        except SearchTooLongError:
            return Verdict.TOO_HARD
        try:
            if self.solve(self.bank.unused) is not None:
                return Verdict.TAKEN
        except (AllocationError, SearchTooLongError):
            return Verdict.TAKEN
        return Verdict.INVALID_POOL if self.bank.fault else Verdict.LACKING

    def copies(self) -> int:
        return 0 if self.verdict() else self.problem.copies(self.bank.usage, _MOST_COPIES)

    def is_concerned(self) -> int:
        """Whether the verdict could differ from that on no devices at all."""
        bank = self.bank
        return bool(self.problem.layout.relevant or bank.fault or bank.incomplete or bank.advertised)


class _Column:
    """A number for each row, which follows from a key. It is worked out once for each key, on any row that has it."""

    def __init__(self, work_out: Callable[[int], int]) -> None:
        self._work_out = work_out
        self._by_key: BoundedCache[int, int] = BoundedCache(_REMEMBERED)
        self._keys, self._values = np.zeros((2, 0), np.int64)

    def at(self, row: int, key: int) -> int:
        value = self._by_key.get(key)
        return self._by_key.keep(key, self._work_out(row)) if value is None else value

    def on(self, rows: Rows, keys: Indexes, length: int) -> Indexes:
        if (extra := length - len(self._keys)) > 0:
            self._keys = np.pad(self._keys, (0, extra), constant_values=-1)
            self._values = np.pad(self._values, (0, extra))
        if len(stale := (self._keys[rows] != keys).nonzero()[0]):
            own, keys = stale + rows.start if isinstance(rows, slice) else rows[stale], keys[stale]
            if len(stale) <= _FEW_ROWS:
                self._values[own] = list(map(self.at, own.tolist(), keys.tolist()))
            else:
                distinct, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
                self._values[own] = np.array(list(map(self.at, own[first].tolist(), distinct.tolist())))[inverse]
            self._keys[own] = keys
        return self._values[rows]


class Fitting:
    """For all pods whose unallocated claims ask for the same. It lasts until a class or a wide pool changes."""

    def __init__(
        self, banks: Banks, classes: Classes, specs: tuple[Spec, ...], extended: Callable[[frozenset[str]], Spec | None]
    ) -> None:
        """`extended` gives the claim for the pod's extended resources, on a node that offers these by itself."""
        self._banks, self._classes, self._specs, self._extended = banks, classes, specs, extended
        self._allocators: dict[frozenset[str], tuple[tuple[Spec, ...], Allocator]] = {}
        self._problems: BoundedCache[int, Problem] = BoundedCache(_REMEMBERED)
        self._verdicts = _Column(lambda row: self.posed(row).verdict())
        self._copies = _Column(lambda row: self.posed(row).copies())
        self._concerned = _Column(lambda row: self._pose(banks.local[row]).is_concerned())
        allocator = self._allocator(frozenset())[1]
        self._sight = classes.sight_of(allocator.claims)
        self._may_pass_over = is_affected(allocator.claims)
        self.is_wide = bool(banks.pools.wide) and (
            any(each.count == ALL for claim in allocator.claims for one in claim.requests for each in one.options)
            or bool(allocator.on(banks.pools.wide_devices()).layout.relevant)
        )
        """Whether it could be given a device that several nodes reach."""

    def posed(self, row: int) -> Posed:
        return self._pose(self._banks.of(row) if self.is_wide else self._banks.local[row])

    def verdict(self, row: int) -> int:
        if self.is_wide:
            return int(self.verdicts(slice(row, row + 1))[0])
        return self._verdicts.at(row, self._banks.local[row].number)

    def verdicts(self, rows: Rows) -> Indexes:
        """Each a `Verdict`. The caller must not change or keep the result."""
        return self._verdicts.on(rows, self._keys(rows), len(self._banks.local))

    def copies(self, rows: Rows) -> Numbers:
        """How many such pods each node has the devices for, if no other node takes any."""
        copies = self._copies.on(rows, self._keys(rows), len(self._banks.local))
        return np.where(copies == _MOST_COPIES, np.inf, copies)

    def _keys(self, rows: Rows) -> Indexes:
        banks = self._banks
        own = banks.numbers_in(self._sight, rows)
        if not self.is_wide:
            return own
        own = own * self._concerned.on(rows, own, len(banks.local))
        own <<= 32
        own |= np.array([each.number for each in banks.wide])[banks.wide_of[rows]]
        return own

    def _pose(self, bank: Bank) -> Posed:
        specs, allocator = self._allocator(bank.advertised)
        problem = self._problems.get(bank.build) or self._problems.keep(bank.build, allocator.on(bank.devices))
        return Posed(bank, specs, allocator, problem, self._may_pass_over)

    def _allocator(self, advertised: frozenset[str]) -> tuple[tuple[Spec, ...], Allocator]:
        if advertised not in self._allocators:
            specs = (*self._specs, extended) if (extended := self._extended(advertised)) else self._specs
            claims = [with_room_for_cards(claim_of(each.devices)) for each in specs]
            allocator = Allocator(claims, self._classes.matches)
            self._allocators[advertised] = specs, allocator
        return self._allocators[advertised]
