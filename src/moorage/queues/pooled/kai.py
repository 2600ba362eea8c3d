"""KAI's quotas, limits and fair shares."""

from collections.abc import Iterator, Sequence
from functools import partial
from math import inf

import numpy as np

from moorage.api.queues.kai import UNLIMITED, policy_of
from moorage.api.queues.model import ONE_POOL, Account, Amounts
from moorage.queues.dialect import Figures
from moorage.queues.pooled.dialect import Excess, PooledDialect, parting
from moorage.queues.pooled.division import divide
from moorage.queues.pooled.siblings import Divider, Siblings
from moorage.state.arrays import Numbers
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.tree import Queue

_NEXT_TO_NOTHING = 1e-3
"""Stands for a due of 0, so that queues without one are still ordered by what they hold."""
_Scale = tuple[Account, int, float, float]
"""What a queue's holding in an account is measured by: its quota, its fair share, and what counts as a share of 1."""
_Standing = tuple[bool, bool, int, float, int]
"""Whether it is above its fair share, whether it borrows, its priority negated, its share and its seniority."""


class KaiDialect(PooledDialect):
    def _forget(self) -> None:
        members = [each for each in self.queues.members.values() if each.key.project == "kai"]
        members.sort(key=lambda each: (policy_of(each.spec).created or inf, each.name))
        self._seniority = {member: place for place, member in enumerate(members)}
        self._siblings: dict[Queue, Siblings] = {}
        self._counted = {account for each in members for account in each.spec.quotas}
        self._limited = {member: [each for each in member.path[:-1] if _has_ceiling(each)] for member in members}

    def _forget_shares(self) -> None:
        self._fair_shares: dict[tuple[Queue, Account], float] = {}
        self._scales: dict[Queue, list[_Scale]] = {}
        self._standings: dict[Queue, tuple[int, Amounts, _Standing]] = {}
        """Each one's last, with the version of its charges and the request that it was for."""

    # Amounts

    def _fair_share(self, queue: Queue, account: Account) -> float:
        if (share := self._fair_shares.get((queue, account))) is None:
            share = self._fair_shares[queue, account] = self._work_out_fair_share(queue, account)
        return share

    def _work_out_fair_share(self, queue: Queue, account: Account) -> float:
        parent, resource = queue.parent, account.resource
        if parent is None:
            return self._capacity.get(resource, 0)
        total, quota = self._fair_share(parent, account), queue.quota(account)
        wanted = min(queue.demand[resource], _most(quota.ceiling))
        if wanted <= min(quota.nominal, total) or (quota.weight and parent.demand[resource] <= total):
            return wanted
        if (siblings := self._siblings.get(parent)) is None:
            children = sorted(parent.children, key=self._seniority.__getitem__)
            siblings = self._siblings[parent] = Siblings(parent, children, partial(_divider, children))
        return siblings.share(queue, resource, total)

    def _due(self, queue: Queue, account: Account) -> float:
        """What it may hold without being reclaimed from for fairness."""
        quota = queue.quota(account)
        return min(max(quota.nominal, self._fair_share(queue, account)), _most(quota.ceiling))

    def _of_kai(self, amounts: Amounts) -> list[tuple[Account, int]]:
        """It counts GPUs, CPU and memory alone."""
        return [pair for pair in amounts.items() if pair[0] in self._counted]

    # Admission

    def _excesses(self, work: Work, request: Amounts) -> Iterator[Excess]:
        for queue in work.queue.path[:-1] if work.terms.is_protected else self._limited[work.queue]:
            for account, amount in self._of_kai(request):
                quota, used, protected = queue.quota(account), queue.allocated[account], queue.protected[account]
                if quota.ceiling is not None and used + amount > quota.ceiling:
                    yield Excess(queue, account, used, quota.ceiling, "its limit")
                if work.terms.is_protected and protected + amount > quota.nominal:
                    yield Excess(
                        queue, account, protected, quota.nominal, "its quota, for work that is not preemptible"
                    )

    def _borrows(self, queue: Queue, request: Amounts) -> bool:
        return bool(request) and self._standing(queue, request)[1]

    # Reclaim

    def _may_reclaim(self, work: Work, request: Amounts) -> bool:
        queue = work.queue
        return all(
            queue.allocated[each] + more <= self._fair_share(queue, each) for each, more in self._of_kai(request)
        )

    def _may_give(self, queue: Queue, work: Work, request: Amounts) -> bool:
        return self._may_take_from(queue, work, request, request)

    def _may_take_from(self, queue: Queue, work: Work, request: Amounts, usage: Amounts) -> bool:
        ours, theirs = parting(work.queue, queue)
        shared = [account for account, _ in self._of_kai(usage) if account in request]
        if any(theirs.allocated[account] > self._due(theirs, account) for account in shared):
            return True
        is_above_quota = any(theirs.allocated[account] > theirs.quota(account).nominal for account in shared)
        return is_above_quota and not self._borrows(ours, request)

    def _is_fair_after(self, work: Work, request: Amounts, victims: Sequence[Work]) -> bool:
        """A branch that would be above its fair share must stay less so than those that it took from."""
        for ours, theirs in {parting(work.queue, each.queue) for each in victims}:
            for account, amount in self._of_kai(request):
                held = ours.allocated[account] + amount
                fair, their_fair = self._fair_share(ours, account), self._fair_share(theirs, account)
                if held > fair and their_fair and held * their_fair >= theirs.allocated[account] * fair:
                    return False
        return True

    def _may_go(self, victim: Work, work: Work) -> bool:
        if victim.queue is work.queue:
            stated = (policy_of(each.spec).seconds_before_preemption for each in victim.queue.path)
        else:
            stated = (policy_of(each.spec).seconds_before_reclaim for each in parting(work.queue, victim.queue)[1].path)
        seconds = next((each for each in stated if each is not None), 0)
        return seconds <= 0 or self.queues.has_come(victim.admitted + seconds)

    def _turn_to_give(self, queue: Queue, claimant: Queue) -> tuple[float, ...]:
        return tuple(-figure for figure in self._rank(queue, {}))

    # Order and figures

    def share(self, queue: Queue) -> float:
        self._catch_up()
        return self._standing(queue, {})[3]

    def _standing(self, queue: Queue, more: Amounts) -> _Standing:
        """`more` counts towards borrowing and the share."""
        known = self._standings.get(queue)
        if known and known[0] == queue.charge_version and known[1] is more:
            return known[2]
        is_above, borrows, share = False, False, 0.0
        for account, nominal, fair, whole in self._scales.get(queue) or self._scales_of(queue):
            allocated = queue.allocated[account]
            if held := allocated + more.get(account, 0):
                is_above = is_above or allocated > fair
                borrows = borrows or (held > nominal and (not more or account in more))
                if held / whole > share:
                    share = held / whole
        standing = is_above, borrows, -queue.spec.priority, share, self._seniority[queue]
        self._standings[queue] = queue.charge_version, more, standing
        return standing

    def _scales_of(self, queue: Queue) -> list[_Scale]:
        scales = self._scales[queue] = []
        for account in self._counted:
            due = min(self._due(queue, account), self._capacity.get(account.resource, 0))
            fair = self._fair_share(queue, account)
            scales.append((account, queue.quota(account).nominal, fair, max(due, _NEXT_TO_NOTHING)))
        return scales

    def rank(self, work: Work, pods: Sequence[PodRecord]) -> tuple[float, ...]:
        self._catch_up()
        return self._rank(work.queue, self._request(work, pods))

    def among_siblings(self, queue: Queue, rank: tuple[float, ...]) -> tuple[float, ...]:
        return rank[-len(rank) // (len(queue.path) - 1) :]

    def _rank(self, leaf: Queue, request: Amounts) -> tuple[float, ...]:
        """From the top down, so that two queues are told apart where their branches part."""
        rank: tuple[float, ...] = ()
        for queue in leaf.path[-2::-1]:
            rank += self._standing(queue, request)
        return rank

    def figures(self, queue: Queue) -> list[Figures]:
        self._catch_up()
        rows = []
        for account in self._accounts_shown(queue):
            if account in self._counted:
                quota, used = queue.quota(account), queue.allocated[account]
                nominal = quota.nominal if queue.parent else self._capacity.get(account.resource, 0)
                entitled = None if nominal == UNLIMITED else nominal
                rows.append(Figures(account, 0, entitled, quota.ceiling, used, max(0, used - nominal)))
        return rows


def _has_ceiling(queue: Queue) -> bool:
    return any(each.ceiling is not None for each in queue.spec.quotas.values())


def _most(limit: int | None) -> float:
    return inf if limit is None else limit


def _divider(queues: Sequence[Queue], resource: str) -> Divider:
    terms = ((each.quota(Account(ONE_POOL, resource)), each.spec.priority) for each in queues)
    columns = [(quota.nominal, quota.weight, _most(quota.ceiling), priority) for quota, priority in terms]
    quotas, weights, limits, priorities = np.array(columns, float).T.copy()
    is_unlimited = quotas == UNLIMITED

    def divider(total: float, demands: Numbers, _: Numbers) -> Numbers:
        return divide(total, np.where(is_unlimited, total, quotas), weights, np.minimum(demands, limits), priorities)

    return divider
