"""Preemption without fair sharing.

Work of another queue can go while that queue, and each cohort up to the one that it shares with the claimant, borrows
a contested account. The claimant is *entitled* against it if a subtree on its own side has the quota for the whole
request. Against the rest it must end up not borrowing, unless `borrowWithinCohort` says otherwise. So there are two
passes, one that may borrow and one that may not, and each takes candidates until the request fits.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property

from moorage.queues.kueue.claim import Absence, Claim
from moorage.state.pods import Work
from moorage.state.queues.tree import Queue


class Ground(IntEnum):
    """On which a work may be evicted, in the order in which they are used."""

    ENTITLEMENT = 0
    PRIORITY = 1
    SAME_QUEUE = 2


class ClassicalClaim(Claim):
    def victims(self) -> list[Work]:
        candidates = [] if self._is_powerless() else self._ranked()
        for may_borrow in self._passes({ground for ground, _ in candidates}) if candidates else ():
            with Absence() as gone:
                for ground, other in candidates:
                    if self._can_go(other, ground, may_borrow=may_borrow):
                        gone.add(other)
                        if self.fits(may_borrow=may_borrow):
                            return self.spare_the_needless(gone, may_borrow=may_borrow)
        return []

    def candidates(self) -> list[Work]:
        if self._is_powerless():
            return []
        ranked, queue = self._ranked(), self.queue
        with Absence() as gone:
            for other in self.evictable_in(queue):
                gone.add(other)
            must_borrow = any(queue.used[each] + amount > queue.total[each] for each, amount in self.request.items())
        return [other for ground, other in ranked if self._can_go(other, ground, may_borrow=must_borrow)]

    def allows(self, victims: Sequence[Work]) -> bool:
        if not all(map(self.may_evict, victims)):
            return False
        grounds = [self._ground_in(each.queue) for each in victims]
        for may_borrow in (True, False):
            with Absence() as gone:
                for ground, other in zip(grounds, victims, strict=True):
                    if not self._can_go(other, ground, may_borrow=may_borrow):
                        break
                    gone.add(other)
                else:
                    if self.fits(may_borrow=may_borrow):
                        return True
        return False

    def _is_powerless(self) -> bool:
        """Whether it must borrow and may evict nothing for that, as is true of most work that waits."""
        if self.policy.borrow_within_cohort.policy != "Never" or len(self._entitled_sides) > 1:
            return False
        return not self.evictable_in(self.queue)

    def _ranked(self) -> list[tuple[Ground, Work]]:
        queues = [self.queue]
        if self.policy.reclaim_within_cohort != "Never":
            for side, cohort in zip(self.queue.path, self.queue.path[1:], strict=False):
                queues += self._borrowers([each for each in cohort.debtors if each is not side])
        grounds = {queue: self._ground_in(queue) for queue in queues}
        ranked = [(self.order(other), grounds[queue], other) for queue in queues for other in self.evictable_in(queue)]
        # Those that are leaving come before every ground.
        ranked.sort(key=lambda each: (each[0][0], each[1], each[0]))
        return [each[1:] for each in ranked]

    def _borrowers(self, members: Sequence[Queue]) -> Iterator[Queue]:
        for member in filter(self.borrows, members):
            yield from self._borrowers(list(member.debtors)) if member.children else (member,)

    @cached_property
    def _entitled_sides(self) -> Sequence[Queue]:
        """From the lowest subtree whose quota holds the request on top of its use, up to the root."""
        rest = self.request
        for height, member in enumerate(self.queue.path):
            used = member.used
            if all(used[each] + amount <= member.total[each] for each, amount in rest.items()):
                return self.queue.path[height:]
            rest = {each: max(0, amount - max(0, member.kept[each] - used[each])) for each, amount in rest.items()}
        return ()

    def _ground_in(self, queue: Queue) -> Ground:
        if queue is self.queue:
            return Ground.SAME_QUEUE
        return Ground.ENTITLEMENT if self.branches(queue)[0] in self._entitled_sides else Ground.PRIORITY

    def _passes(self, grounds: set[Ground]) -> tuple[bool, ...]:
        """Whether each may borrow."""
        queue, is_modest = self.queue, self.policy.borrow_within_cohort.policy == "Never"
        is_full = any(queue.used[each] >= queue.total[each] for each in self.contested)
        if grounds == {Ground.SAME_QUEUE} or (is_modest and is_full):
            return (True,)
        return (False, True) if is_modest and Ground.ENTITLEMENT not in grounds else (True, False)

    def _can_go(self, other: Work, ground: Ground, *, may_borrow: bool) -> bool:
        if ground is Ground.SAME_QUEUE:
            return True
        if may_borrow and ground is Ground.PRIORITY:
            rule, priority = self.policy.borrow_within_cohort, other.priority
            threshold = rule.max_priority_threshold
            if rule.policy == "Never" or priority >= self.work.priority:
                return False
            if threshold is not None and priority > threshold:
                return False
        return all(map(self.borrows, self.branches(other.queue)[1]))
