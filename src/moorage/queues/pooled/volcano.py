"""Volcano's plugins `proportion` and `capacity`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from moorage.api.queues.model import ONE_POOL, Account, Amounts, account_of
from moorage.api.queues.volcano import policy_of
from moorage.queues.dialect import Figures
from moorage.queues.pooled.dialect import PODS, ROUNDING, Excess, PooledDialect, by_scarcity, parting
from moorage.queues.pooled.division import pour
from moorage.queues.pooled.siblings import Divider, Siblings
from moorage.state.arrays import Numbers
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.tree import Queue

_WITHIN, _UNSTATED, _ABOVE = -1, 0, 1


class _Terms(NamedTuple):
    deserved: float | None
    """None if it depends on demand."""
    guarantee: int
    ceiling: float
    unpromised: int
    """What the nodes have beyond the guarantees of the queue and its siblings."""


class VolcanoDialect(PooledDialect):
    def _forget(self) -> None:
        members = [each for each in self.queues.members.values() if each.key.project == "volcano"]
        members.sort(key=lambda each: (policy_of(each.spec).created or inf, each.name))
        self._seniority = {member: place for place, member in enumerate(members)}
        self._rules = policy_of(members[0].spec).rules
        self._is_by_weight = self._rules.plugin == "proportion"
        self._ceilings: dict[tuple[Queue, Account], float] = {}
        self._guarantees: dict[tuple[Queue, Account], int] = {}
        self._known_terms: dict[tuple[Queue, Account], _Terms] = {}
        self._siblings: Siblings | None = None

    def _forget_shares(self) -> None:
        self._dues: dict[Queue, list[tuple[Account, float]]] = {}
        self._limits: defaultdict[Queue, dict[Account, float]] = defaultdict(dict)

    # Amounts

    def _ceiling(self, queue: Queue, account: Account) -> float:
        """Its capability, or what its siblings' guarantees leave. In a hierarchy the nodes do not bound the root."""
        if (known := self._ceilings.get((queue, account))) is None:
            quota, parent = queue.quota(account), queue.parent
            if parent:
                left = (
                    max(0, self._ceiling(parent, account) - self._guaranteed_below(parent, account)) + quota.guarantee
                )
            else:
                left = inf if self._rules.is_hierarchical else self._capacity.get(account.resource, 0)
            known = self._ceilings[queue, account] = left if quota.ceiling is None else min(left, quota.ceiling)
        return known

    def _guaranteed_below(self, parent: Queue, account: Account) -> int:
        if (known := self._guarantees.get((parent, account))) is None:
            known = self._guarantees[parent, account] = sum(each.quota(account).guarantee for each in parent.children)
        return known

    def _terms(self, queue: Queue, account: Account) -> _Terms:
        """All that only an edit or the nodes' totals can move."""
        quota, ceiling = queue.quota(account), self._ceiling(queue, account)
        total = self._capacity.get(account.resource, 0)
        fixed: float | None = None
        if queue.parent is None:
            fixed = total
        elif not self._is_by_weight:
            fixed = max(quota.guarantee, min(quota.nominal, inf if self._rules.is_hierarchical else ceiling))
        unpromised = total - self._guaranteed_below(queue.parent, account) if queue.parent else total
        terms = self._known_terms[queue, account] = _Terms(fixed, quota.guarantee, ceiling, unpromised)
        return terms

    def _deserved(self, queue: Queue, account: Account) -> float:
        fixed, guarantee, ceiling, unpromised = self._known_terms.get((queue, account)) or self._terms(queue, account)
        if fixed is not None:
            return fixed
        root, resource = queue.path[1], account.resource
        if root.demand[resource] <= unpromised or not queue.works:
            return max(guarantee, min(queue.demand[resource], ceiling))
        if self._siblings is None:
            self._siblings = Siblings(root, root.children, lambda resource: self._divider(root.children, resource))
        return self._siblings.share(queue, resource, self._capacity.get(resource, 0))

    def _divider(self, queues: Sequence[Queue], resource: str) -> Divider:
        account = account_of(ONE_POOL, resource)
        columns = [(each.spec.weight, self._ceiling(each, account), each.quota(account).guarantee) for each in queues]
        weights, ceilings, guarantees = np.array(columns, float).T.copy()

        def divider(total: float, demands: Numbers, have_work: Numbers) -> Numbers:
            return pour(total, weights * have_work, np.minimum(demands, ceilings), guarantees * have_work)

        return divider

    def _dues_of(self, queue: Queue) -> list[tuple[Account, float]]:
        """What it deserves, wherever that is anything."""
        asked = queue.demand if self._is_by_weight else ()
        wanted = (account_of(ONE_POOL, resource) for resource in asked if resource != PODS.resource)
        accounts = dict.fromkeys((*queue.spec.quotas, *wanted))
        dues = self._dues[queue] = [(each, due) for each in accounts if (due := self._deserved(queue, each))]
        return dues

    def _limit(self, queue: Queue, account: Account) -> float:
        if self._is_by_weight and queue.parent:
            return self._deserved(queue, account) + ROUNDING
        return self._ceiling(queue, account)

    # Admission

    def _excesses(self, work: Work, request: Amounts) -> Iterator[Excess]:
        for queue in work.queue.path:
            limits = self._limits[queue]
            for account, amount in request.items():
                if (limit := limits.get(account)) is None:
                    limit = limits[account] = self._limit(queue, account)
                if (used := queue.allocated[account]) + amount <= limit:
                    continue
                # Where the limit is all that the nodes have, they can say more about what is missing.
                ceiling, stated = self._ceiling(queue, account), queue.quota(account).ceiling
                if ceiling == stated or limit < self._capacity.get(account.resource, 0):
                    yield Excess(queue, account, used, int(limit), _name_of(limit, ceiling, stated))

    def _borrows(self, queue: Queue, request: Amounts) -> bool:
        return not self._is_by_weight and _ABOVE in self._standings(queue, request, request).values()

    # Reclaim

    def _standings(self, queue: Queue, accounts: Collection[Account], more: Amounts) -> dict[Account, int]:
        """Under `capacity`, a resource of which it deserves none is not judged, unless all are such."""
        standings = {}
        for account in accounts:
            deserved = self._deserved(queue, account)
            is_above = queue.allocated[account] + more.get(account, 0) > deserved + ROUNDING
            standings[account] = (_ABOVE if is_above else _WITHIN) if deserved or self._is_by_weight else _UNSTATED
        return standings if any(standings.values()) else dict.fromkeys(accounts, _ABOVE)

    def _may_reclaim(self, work: Work, request: Amounts) -> bool:
        return self._rules.reclaims and _WITHIN in self._standings(work.queue, request, request).values()

    def _may_give(self, queue: Queue, work: Work, request: Amounts) -> bool:
        return any(queue.allocated[account] > self._deserved(queue, account) + ROUNDING for account in request)

    def _may_take_from(self, queue: Queue, work: Work, request: Amounts, usage: Amounts) -> bool:
        if not policy_of(queue.spec).is_reclaimable:
            return False
        if not self._is_by_weight and any(
            queue.allocated[account] - amount < queue.quota(account).guarantee for account, amount in usage.items()
        ):
            return False
        theirs = self._standings(queue, [account for account in usage if account != PODS], {})
        if _ABOVE not in theirs.values():
            return False
        # Each of two queues may be above in one resource and within in another. Only one of them may evict the other.
        ours = self._standings(work.queue, request, request)
        differing = (each for each in by_scarcity(request) if ours[each] * theirs.get(each, _UNSTATED) < 0)
        return (first := next(differing, None)) is not None and ours[first] == _WITHIN

    def _turn_to_give(self, queue: Queue, claimant: Queue) -> tuple[float, ...]:
        nearness = len(parting(queue, claimant)[0].path)
        return -nearness, queue.spec.priority, -self.share(queue), -self._seniority[queue]

    # Order and figures

    def share(self, queue: Queue) -> float:
        self._catch_up()
        return self._share(queue)[0]

    def _share(self, queue: Queue) -> tuple[float, bool]:
        """With whether it deserves nothing. Under `capacity` it then stands just behind a queue that has its due."""
        highest = -1.0
        for account, due in self._dues.get(queue) or self._dues_of(queue):
            if (ratio := queue.allocated[account] / due) > highest:
                highest = ratio
        return (float(not self._is_by_weight), True) if highest < 0 else (highest, False)

    def rank(self, work: Work, pods: Sequence[PodRecord]) -> tuple[float, ...]:
        self._catch_up()
        queue = work.queue
        shares: tuple[float, ...] = ()
        for each in queue.path[-2::-1]:
            shares += self._share(each)
        padding = shares[-2:] * (queue.path[-1].height + 1 - len(queue.path))
        return -queue.spec.priority, *shares, *padding, self._seniority[queue]

    def among_siblings(self, queue: Queue, rank: tuple[float, ...]) -> tuple[float, ...]:
        return rank[:1] + rank[1 + 2 * (len(queue.path) - 2) :]

    def figures(self, queue: Queue) -> list[Figures]:
        self._catch_up()
        rows = []
        for account in self._accounts_shown(queue):
            deserved, ceiling = int(self._deserved(queue, account) + ROUNDING), self._ceiling(queue, account)
            used, reserved = queue.allocated[account], queue.quota(account).guarantee
            most = None if ceiling == inf else int(ceiling)
            rows.append(Figures(account, reserved, deserved, most, used, max(0, used - deserved)))
        return rows


def _name_of(limit: float, ceiling: float, stated: int | None) -> str:
    if limit < ceiling:
        return "its share by weight"
    return "its capability" if ceiling == stated else "what other queues' guarantees and limits leave"
