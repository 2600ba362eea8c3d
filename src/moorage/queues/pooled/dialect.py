"""What Volcano and KAI have in common: limits along the path, reclaim from other queues, preemption in its own."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from moorage.api.quantity import format_amount
from moorage.api.queues.model import ONE_POOL, Account, Amounts
from moorage.queues.dialect import Dialect, Way
from moorage.state.cache import BoundedCache
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.queues import Queues
from moorage.state.queues.tree import Queue
from moorage.state.traits import Traits

ROUNDING = 1e-6
PODS = Account(ONE_POOL, "pods")
"""Neither project holds a queue to a number of pods."""
_PLENTIFUL = ("cpu", "memory", "ephemeral-storage")


class Excess(NamedTuple):
    """A limit that a request would pass."""

    queue: Queue
    account: Account
    used: int
    limit: int
    name: str
    """What the limit is called, and whence it comes."""


class PooledDialect(Dialect):
    def __init__(self, queues: Queues) -> None:
        super().__init__(queues)
        self._version = self._demand_version = -1
        self._requests: BoundedCache[Traits, Amounts] = BoundedCache(4096)
        self._capacity: Mapping[str, int] = {}

    @abstractmethod
    def _forget(self) -> None:
        """The tree or the nodes' totals have changed."""

    @abstractmethod
    def _forget_shares(self) -> None:
        """Those have changed, or else what some queue asks for."""

    @abstractmethod
    def _excesses(self, work: Work, request: Amounts) -> Iterator[Excess]: ...

    @abstractmethod
    def _borrows(self, queue: Queue, request: Amounts) -> bool: ...

    @abstractmethod
    def _may_reclaim(self, work: Work, request: Amounts) -> bool: ...

    @abstractmethod
    def _may_give(self, queue: Queue, work: Work, request: Amounts) -> bool:
        """False only if nothing may be taken from it."""

    @abstractmethod
    def _may_take_from(self, queue: Queue, work: Work, request: Amounts, usage: Amounts) -> bool:
        """Whether something of this usage may go from another queue, as the accounts stand."""

    @abstractmethod
    def _turn_to_give(self, queue: Queue, claimant: Queue) -> tuple[float, ...]:
        """The lowest is reclaimed from first."""

    def _may_go(self, victim: Work, work: Work) -> bool:
        """Whatever else it takes of a victim that its queue could give up."""
        return True

    def _is_fair_after(self, work: Work, request: Amounts, victims: Sequence[Work]) -> bool:
        """Asked with these victims from other queues out of the accounts."""
        return True

    def _catch_up(self) -> None:
        queues = self.queues
        if self._version != queues.version or self._capacity is not queues.capacity:
            self._version, self._capacity = queues.version, queues.capacity
            self._forget()
            self._demand_version = -1
        if self._demand_version != queues.demand_version:
            self._demand_version = queues.demand_version
            self._forget_shares()

    def _request(self, work: Work, pods: Sequence[PodRecord]) -> Amounts:
        """Not to be changed: lone pods of one size share it."""
        if len(pods) == 1 and (known := self._requests.get(pods[0].traits)) is not None:
            return known
        request = self.queues.request(work, pods, {})
        request.pop(PODS, None)
        return self._requests.keep(pods[0].traits, request) if len(pods) == 1 else request

    def ways(self, work: Work, pods: Sequence[PodRecord]) -> Iterator[Way]:
        self._catch_up()
        request = self._request(work, pods)
        way = Way({}, request, (), self._borrows(work.queue, request))
        if not any(self._excesses(work, request)):
            yield way
        elif victims := self._victims_for_quota(work, way):
            yield Way({}, request, victims, way.borrows)

    def why_not(self, work: Work, pods: Sequence[PodRecord]) -> str:
        self._catch_up()
        request = self._request(work, pods)
        lacks: dict[Account, str] = {}
        for queue, account, used, limit, name in self._excesses(work, request):
            resource = account.resource
            has, most, more = (format_amount(resource, each) for each in (used, limit, request[account]))
            lacks.setdefault(account, f"{queue.key} uses {has} of {most} {resource} ({name}), and {more} more is asked")
        return "; ".join(lacks.values())

    def candidates(self, work: Work, way: Way) -> Sequence[Work]:
        self._catch_up()
        with self.queues.without([each for each in way.victims if each.queue is work.queue]):
            return [*self._outsiders(work, way.request, work.queue.root), *self._insiders(work)]

    def allows(self, work: Work, way: Way, victims: Sequence[Work]) -> bool:
        self._catch_up()
        request, own = way.request, work.queue
        leaving = {each for queue in {each.queue for each in victims} for each in queue.running if each.is_leaving}
        staying = [each for each in victims if each not in leaving]
        if any(each is work or each.is_protected or not self._may_go(each, work) for each in staying):
            return False
        insiders = [each for each in staying if each.queue is own]
        if any(each.priority >= work.priority for each in insiders):
            return False
        # A queue need only be above its share before each eviction, so the largest goes last.
        accounts = by_scarcity(request)
        outsiders = [each for each in staying if each.queue is not own]
        outsiders.sort(key=lambda each: [each.usage.get(account, 0) for account in accounts])
        with ExitStack() as gone:
            gone.enter_context(self.queues.without([*leaving, *insiders]))
            if outsiders and not self._may_reclaim(work, request):
                return False
            for each in outsiders:
                if not self._may_take_from(each.queue, work, request, each.usage):
                    return False
                gone.enter_context(self.queues.without([each]))
            if outsiders and not self._is_fair_after(work, request, outsiders):
                return False
        with self.queues.without(victims):
            return not any(self._excesses(work, request))

    def _insiders(self, work: Work) -> list[Work]:
        lower = (each for each in work.queue.running if each.priority < work.priority and each is not work)
        return self._in_order(lower, work)

    def _outsiders(self, work: Work, request: Amounts, below: Queue) -> list[Work]:
        if not self._may_reclaim(work, request):
            return []
        own = work.queue
        givers = [each for each in _in_use(below) if each is not own and self._may_give(each, work, request)]
        givers.sort(key=lambda queue: self._turn_to_give(queue, own))
        return [
            each
            for queue in givers
            for each in self._in_order(queue.running, work)
            if each.is_leaving or self._may_take_from(queue, work, request, each.usage)
        ]

    def _in_order(self, works: Iterable[Work], claimant: Work) -> list[Work]:
        allowed = (
            each for each in works if each.is_leaving or (not each.is_protected and self._may_go(each, claimant))
        )
        return sorted(allowed, key=lambda each: (not each.is_leaving, each.priority, -each.admitted, each.key))

    def _victims_for_quota(self, work: Work, way: Way) -> list[Work]:
        """Only work below a queue whose limit is passed can help. Empty if no victims would."""
        request, victims = way.request, list[Work]()
        excesses = list(self._excesses(work, request))
        if any(request[each.account] > each.limit for each in excesses):
            return []
        highest = max((each.queue for each in excesses), key=lambda queue: queue.height)
        outsiders = self._outsiders(work, request, highest) if highest.children else []
        for each in (*outsiders, *self._insiders(work)):
            helps = any(excess.account in each.usage and excess.queue in each.queue.path for excess in excesses)
            is_due = each.queue is work.queue or each.is_leaving
            if helps and (is_due or self._may_take_from(each.queue, work, request, each.usage)):
                victims.append(each)
                each.suppose(-1)
                if not (excesses := list(self._excesses(work, request))):
                    break
        needed = []
        for each in reversed(victims):
            each.suppose(1)
            if not excesses and any(self._excesses(work, request)):
                needed.append(each)
                each.suppose(-1)
        for each in needed:
            each.suppose(1)
        return needed[::-1] if needed and self.allows(work, way, needed) else []

    def _accounts_shown(self, queue: Queue) -> list[Account]:
        stated = (each.resource for each in queue.spec.quotas if each.resource in self._capacity)
        resources = {*stated, *(resource for resource, amount in queue.demand.items() if amount)}
        return by_scarcity([Account(ONE_POOL, each) for each in resources - {PODS.resource}])


def by_scarcity(accounts: Collection[Account]) -> list[Account]:
    """Devices first."""
    return sorted(accounts, key=lambda each: (each.resource in _PLENTIFUL, each.resource))


def parting(one: Queue, other: Queue) -> tuple[Queue, Queue]:
    """Of two leaves, the ancestors that are siblings."""
    pairs = zip(reversed(one.path), reversed(other.path), strict=False)
    return next((pair for pair in pairs if pair[0] is not pair[1]), (one, other))


def _in_use(top: Queue) -> list[Queue]:
    queues = [top]
    for queue in queues:
        queues += queue.children
    return [queue for queue in queues if queue.running]
