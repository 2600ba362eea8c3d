"""Preemption under fair sharing.

With the request charged, the search descends from the root by the highest share, and takes that queue's next
candidate. The claimant's own work can always go, and so can any borrower's if the claimant stays within its nominal
quota. Otherwise a strategy compares the shares of the two sides, just below the cohort where they meet.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from moorage.api.queues.kueue import Strategy
from moorage.api.queues.model import Account, Amounts
from moorage.queues.kueue.claim import Absence, Claim, charged
from moorage.queues.kueue.shares import Shares, borrows_anything
from moorage.state.pods import Work
from moorage.state.queues.tree import Queue

Lines = dict[Queue, deque[Work]]


class FairClaim(Claim):
    def __init__(
        self,
        work: Work,
        request: Amounts,
        contested: Collection[Account],
        shares: Shares,
        strategies: Sequence[Strategy],
    ) -> None:
        super().__init__(work, request, contested)
        self._shares, self._strategies = shares, strategies
        queue = self.queue
        self._is_within_nominal = all(queue.used[each] + request[each] <= queue.total[each] for each in contested)

    def victims(self) -> list[Work]:
        with Absence() as gone:
            for other in self._sequence(sorted(self._evictable(), key=self.order)):
                gone.add(other)
                if self.fits():
                    return self.spare_the_needless(gone)
        return []

    def candidates(self) -> list[Work]:
        evictable = self._evictable()
        own = sorted([each for each in evictable if each.queue is self.queue], key=self.order)
        with Absence() as gone:
            for other in own:
                gone.add(other)
            others = [each for each in evictable if each.queue is not self.queue and self._strategy_for(each)]
        queues = {each.queue for each in others}
        descent = {queue: [self._shares.of(each) for each in reversed(self.branches(queue)[1])] for queue in queues}
        others.sort(key=self.order)
        return sorted(others, key=lambda each: (each.is_leaving, descent[each.queue]), reverse=True) + own

    def allows(self, victims: Sequence[Work]) -> bool:
        if not all(self.may_evict(each) and self._lends_back(each.queue) for each in victims):
            return False
        retried = set[Queue]()
        with Absence() as gone:
            for other in sorted(victims, key=lambda each: each.queue is not self.queue):
                if other.queue is not self.queue:
                    strategy = self._strategy_for(other)
                    if strategy is None or other.queue in retried:
                        return False
                    if strategy != self._strategies[0]:
                        retried.add(other.queue)
                gone.add(other)
            return self.fits()

    def _lends_back(self, queue: Queue) -> bool:
        return queue is self.queue or self.borrows(queue)

    def _evictable(self) -> list[Work]:
        members = [self.queue if self.policy.reclaim_within_cohort == "Never" else self.queue.root]
        for member in members:
            members += dict.fromkeys((*member.debtors, *(each for each in self.queue.path if each.parent is member)))
        return [other for member in members if self._lends_back(member) for other in self.evictable_in(member)]

    def _sequence(self, candidates: Sequence[Work]) -> Iterator[Work]:
        """Each is to be supposed gone before the next is asked for."""
        lines, rejected = _lines(candidates), []
        while queue := self._next_queue(lines):
            line = lines[queue]
            while line:
                other = line.popleft()
                if queue is self.queue or self._passes(other, self._strategies[0]):
                    yield other
                    break
                rejected.append(other)
        if len(self._strategies) > 1:
            lines = _lines(rejected)
            while queue := self._next_queue(lines):
                other = lines.pop(queue)[0]
                if self._passes(other, "LessThanInitialShare"):
                    yield other

    def _next_queue(self, lines: Lines) -> Queue | None:
        """Queues that can give no more are dropped from `lines`."""
        below: dict[Queue, dict[Queue, None]] = {}
        with charged(self.queue, self.request):
            for queue, line in list(lines.items()):
                if line and self._is_over(queue):
                    for child, cohort in zip(queue.path, queue.path[1:], strict=False):
                        below.setdefault(cohort, {})[child] = None
                else:
                    del lines[queue]
            member = self.queue.root
            while member in below:
                shares = {each: (self._shares.of(each), each in below) for each in below[member]}
                highest = max(shares.values())
                tied = [each for each, share in shares.items() if share == highest]
                member = tied[0] if tied[0] in below else min(tied, key=lambda each: self.order(lines[each][0]))
        return member if lines else None

    def _is_over(self, queue: Queue) -> bool:
        return queue is self.queue or all(map(borrows_anything, self.branches(queue)[1]))

    def _strategy_for(self, other: Work) -> Strategy | None:
        """The first that lets it go."""
        strategies = self._strategies if self._is_over(other.queue) else ()
        return next((each for each in strategies if self._passes(other, each)), None)

    def _passes(self, other: Work, strategy: Strategy) -> bool:
        if self._is_within_nominal:
            return True
        own_side, path = self.branches(other.queue)
        with charged(self.queue, self.request):
            claimed = self._shares.of(own_side)
        if strategy == "LessThanInitialShare":
            return claimed < self._shares.of(path[-1])
        with charged(other.queue, other.usage, -1):
            return claimed <= self._shares.of(path[-1])


def _lines(works: Iterable[Work]) -> Lines:
    lines: Lines = {}
    for work in works:
        lines.setdefault(work.queue, deque()).append(work)
    return lines
