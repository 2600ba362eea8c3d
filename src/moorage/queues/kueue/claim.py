"""A request that needs room, and what the classical and the fair search for victims have in common."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from moorage.api.queues.kueue import KueuePolicy
from moorage.api.queues.model import Account, Amounts, Stop
from moorage.state.pods import Work
from moorage.state.queues.tree import Queue


def policy_of(queue: Queue) -> KueuePolicy:
    policy = queue.spec.policy
    assert isinstance(policy, KueuePolicy)
    return policy


class Absence:
    """Works that are supposed gone from the accounts, until the block ends."""

    def __init__(self) -> None:
        self.works: list[Work] = []

    def __enter__(self) -> "Absence":
        return self

    def __exit__(self, *_: object) -> None:
        for work in self.works:
            work.suppose(1)

    def add(self, work: Work) -> None:
        work.suppose(-1)
        self.works.append(work)


class Claim(ABC):
    """Only work that uses a `contested` account may be evicted, and only the claimant's own policy counts."""

    def __init__(self, work: Work, request: Amounts, contested: Collection[Account]) -> None:
        self.work, self.queue, self.request, self.contested = work, work.queue, request, contested
        self.policy = policy_of(work.queue).preemption

    @abstractmethod
    def victims(self) -> list[Work]:
        """Those that Kueue would evict. Empty if no evictions would give the request its quota."""

    @abstractmethod
    def candidates(self) -> list[Work]:
        """Each that it could evict, the first to go first."""

    @abstractmethod
    def allows(self, victims: Sequence[Work]) -> bool:
        """Whether it may evict them all, those of other queues in this order, and would then have its quota."""

    def fits(self, *, may_borrow: bool = True) -> bool:
        queue = self.queue
        return all(
            amount <= queue.available(account) and (may_borrow or queue.used[account] + amount <= queue.total[account])
            for account, amount in self.request.items()
        )

    def borrows(self, member: Queue) -> bool:
        return any(member.used[account] > member.total[account] for account in self.contested)

    def may_evict(self, other: Work) -> bool:
        """As far as the two works themselves decide."""
        work = self.work
        if other is work or other.is_protected or other.usage.keys().isdisjoint(self.contested):
            return False
        if other.queue is self.queue:
            rule: str = self.policy.within_cluster_queue
        elif other.queue.root is not self.queue.root:
            return False
        elif other.queue.problem or other.queue.spec.stop is not Stop.OPEN:
            return False  # Kueue leaves an inactive queue out of its view, with all that runs in it.
        else:
            rule = self.policy.reclaim_within_cohort
        if rule == "LowerOrNewerEqualPriority":
            return (other.priority, work.created) < (work.priority, other.created)
        return rule == "Any" or (rule == "LowerPriority" and other.priority < work.priority)

    def evictable_in(self, queue: Queue) -> list[Work]:
        if queue is self.queue and self.policy.within_cluster_queue == "Never":
            return []
        return [each for each in queue.running if self.may_evict(each)]

    def order(self, other: Work) -> tuple[object, ...]:
        admission = other.terms.admission
        uid = admission.uid if admission else ""
        return not other.is_leaving, other.queue is self.queue, other.priority, -other.admitted, uid, other.key

    def branches(self, other: Queue) -> tuple[Queue, Sequence[Queue]]:
        """Below the lowest cohort that holds both queues: the claimant's side, and the path up from the other."""
        own = self.queue.path
        shared = next(member for member in other.path if member in own)
        return own[own.index(shared) - 1], other.path[: other.path.index(shared)]

    def spare_the_needless(self, gone: Absence, *, may_borrow: bool = True) -> list[Work]:
        """The last was needed. Going backwards, each of the others stays if the request still fits."""
        works = gone.works
        for index in range(len(works) - 2, -1, -1):
            works[index].suppose(1)
            if self.fits(may_borrow=may_borrow):
                del works[index]
            else:
                works[index].suppose(-1)
        return list(works)


@contextmanager
def charged(queue: Queue, request: Amounts, times: int = 1) -> Iterator[None]:
    queue.charge(request, times)
    try:
        yield
    finally:
        queue.charge(request, -times)
