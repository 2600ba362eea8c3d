"""One member of the tree of queues, and the arithmetic of its accounts."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Generic, TypeVar

from moorage.api.queues.model import Account, QueueSpec, Quota

W = TypeVar("W")
_NO_QUOTA = Quota()


class TreeMember(Generic[W]):
    """A queue or a cohort. It stays the same object through edits. Every table of amounts reads 0 where it has none."""

    def __init__(self, spec: QueueSpec) -> None:
        self.key, self.name, self.project, self.spec = spec.key, spec.key.name, spec.key.project, spec
        self.is_implied = False
        """No object describes it: it is only named as a parent."""
        self.problem = ""
        """Why it admits nothing: a fault of its own or above it, naming object and field."""
        self.parent: TreeMember[W] | None = None
        self.children: list[TreeMember[W]] = []
        """By name."""
        self.path: tuple[TreeMember[W], ...] = (self,)
        """From itself up to the root."""
        self.height = 0
        self.adds_up = self.project == "kueue"
        """Whether quotas add up to the root. Only then is `used` kept, and only otherwise `demand`."""
        self.charge_version = 0
        """Rises whenever `allocated` changes."""
        self._has_limits = False
        """Whether it may keep anything back, or borrow only so much."""
        self.total = defaultdict[Account, int](int)
        """Its nominal quota, and what its children do not keep."""
        self.kept = defaultdict[Account, int](int)
        """The part of `total` that it never lends."""
        self.used = defaultdict[Account, int](int)
        """What counts against `total`: its own work, and what its children use beyond what they keep."""
        self.debtors: dict[TreeMember[W], int] = {}
        """Its children that use more than their `total`, and in how many accounts."""
        self.allocated = defaultdict[Account, int](int)
        """All that is charged to it and below it."""
        self.protected = defaultdict[Account, int](int)
        """The part of `allocated` that may not be evicted."""
        self.demand = defaultdict[str, int](int)
        """By resource, what all pods in it and below it ask for, placed or not."""
        self.stirred: set[TreeMember[W]] = set()
        """The children whose demand has changed since whoever divides its share last looked."""
        self.works: dict[W, None] = {}
        """Its own, without those of its children."""
        self.running: dict[W, None] = {}
        """Those of them that have a charged pod. A trial may change their order."""

    def __repr__(self) -> str:
        return str(self.key)

    @property
    def root(self) -> "TreeMember[W]":
        return self.path[-1]

    def quota(self, account: Account) -> Quota:
        return self.spec.quotas.get(account, _NO_QUOTA)

    def borrowed(self, account: Account) -> int:
        return max(0, self.used[account] - self.total[account])

    def available(self, account: Account) -> int:
        """What more it could use now, where quotas add up to the root. Negative if the tree is overdrawn."""
        if self.parent is None:
            return self.total[account] - self.used[account]
        if not self._has_limits:
            return self.parent.available(account)
        total, used = self.total[account], self.used[account]
        kept, above = self.kept[account], self.parent.available(account)
        limit = self.spec.quotas.get(account, _NO_QUOTA).borrowing_limit
        if limit is None and not kept:
            return above
        return max(0, kept - used) + (above if limit is None else min(above, total + limit - max(used, kept)))

    def has_room_for(self, request: Mapping[Account, int]) -> bool:
        for account, amount in request.items():  # noqa: SIM110  Every pod asks, and a generator takes twice as long.
            if amount > self.available(account):
                return False
        return True

    def potential(self, account: Account) -> int:
        """What it could use if nothing ran."""
        total = self.total[account]
        if self.parent is None:
            return total
        most, limit = self.kept[account] + self.parent.potential(account), self.quota(account).borrowing_limit
        return most if limit is None else min(most, total + limit)

    def charge(self, amounts: Mapping[Account, int], times: int = 1, *, is_protected: bool = False) -> None:
        """Negative `times` free them. Whoever only supposes a charge must take it back before anything else looks."""
        for member in self.path:
            member.charge_version += 1
            allocated = member.allocated
            for account, amount in amounts.items():
                allocated[account] += amount * times
                if is_protected:
                    member.protected[account] += amount * times
        if self.adds_up:
            for account, amount in amounts.items():
                self._use(account, amount * times)

    def _use(self, account: Account, change: int) -> None:
        for member in self.path:
            before, total = member.used[account], member.total[account]
            after = member.used[account] = before + change
            if (after > total) is not (before > total):
                member._note_debt(1 if after > total else -1)
            if member._has_limits and (kept := member.kept[account]):
                change = max(after, kept) - max(before, kept)

    def _note_debt(self, accounts: int) -> None:
        if self.parent and (count := self.parent.debtors.pop(self, 0) + accounts):
            self.parent.debtors[self] = count

    def add_demand(self, requests: Mapping[str, int], times: int) -> None:
        if self.adds_up:
            return
        for member in self.path:
            if member.parent:
                member.parent.stirred.add(member)
            demand = member.demand
            for resource, amount in requests.items():
                demand[resource] += amount * times

    def open_accounts(self) -> None:
        """Work out its quotas from those of its children, with nothing charged."""
        for table in (self.total, self.kept, self.used, self.allocated, self.protected, self.demand):
            table.clear()
        self.debtors.clear()
        self.stirred.clear()
        self.charge_version += 1
        limits = ((each.borrowing_limit, each.lending_limit) for each in self.spec.quotas.values())
        self._has_limits = bool(self.problem) or any(each != (None, None) for each in limits)
        self.height = max((child.height + 1 for child in self.children), default=0)
        for child in self.children:
            for account, total in child.total.items():
                self.total[account] += total - child.kept[account]
        for account, quota in self.spec.quotas.items():
            self.total[account] += quota.nominal
            if quota.lending_limit is not None:
                self.kept[account] = max(0, self.total[account] - quota.lending_limit)
