"""The choice of flavors.

Each ask scans its flavors in the queue's order. Every resource of a flavor is graded alone, the least preferred grade
stands for the flavor, and `flavorFungibility` says which grades end the scan. Victims are then sought for the whole
assignment. If that fails, Kueue's next cycle resumes each scan after the flavor where it ended.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from moorage.api.queues.model import Account, Amounts
from moorage.queues.dialect import Way
from moorage.queues.kueue.claim import Absence, Claim, policy_of
from moorage.queues.kueue.pod_sets import Ask, Asks, Choice, flavors_of, request_of
from moorage.state.pods import Work
from moorage.state.queues.tree import Queue

Claims = Callable[[Work, Amounts, Collection[Account]], Claim]
_MOST_ASSIGNMENTS = 64
"""Their number is a product over pod sets and resource groups, and each costs the engine a trial."""


class Mode(IntEnum):
    FITS = 0
    RECLAIMS = 1
    """It needs victims, all from other queues."""
    PREEMPTS = 2
    LACKS_VICTIMS = 3
    IMPOSSIBLE = 4


class Grade(NamedTuple):
    mode: Mode
    distance: int
    """The height of the lowest subtree whose quota holds the request, after any evictions."""


_BEST, _WORST = Grade(Mode.FITS, 0), Grade(Mode.IMPOSSIBLE, 0)


class Pick(NamedTuple):
    ask: Ask
    flavor: str
    grade: Grade
    distance: int
    """The greatest among its resources."""
    resume_at: int = 0


def distance_of(queue: Queue, account: Account, amount: int) -> tuple[int, bool]:
    """And whether that subtree is less than the whole tree."""
    for member in queue.path:
        used = member.used[account]
        if used + amount <= member.total[account]:
            return member.height, member.parent is not None
        amount -= max(0, member.kept[account] - used)
    return queue.root.height, False


def plain_distance(queue: Queue, wanted: Asks) -> int | None:
    """That of the first flavors, if a scan would take them as they are."""
    if wanted.first is None:
        return None
    distance = 0
    for account, amount in wanted.first.request.items():
        if amount > queue.available(account):
            return None
        if queue.used[account] + amount > queue.total[account]:
            distance = max(distance, distance_of(queue, account, amount)[0])
    return None if distance and wanted.has_choice and not policy_of(queue).stops_to_borrow else distance


def choices_in(picks: Sequence[Pick]) -> list[Choice]:
    return [(each.ask, each.flavor) for each in picks]


class FlavorSearch:
    """It keeps its grades, so it lasts only while the accounts stay as they are."""

    def __init__(self, work: Work, asks: Sequence[Ask], claims: Claims, *, is_fair: bool) -> None:
        self._work, self._queue, self._asks, self._claims = work, work.queue, asks, claims
        self._policy = policy_of(work.queue)
        preemption = self._policy.preemption
        self._evicts_to_borrow = preemption.borrow_within_cohort.policy != "Never" or (
            is_fair and preemption.reclaim_within_cohort != "Never"
        )
        self._grades: dict[tuple[Account, int], Grade] = {}

    def other_ways(self, first: Way) -> Iterator[Way]:
        """For when the nodes refuse Kueue's own."""
        for picks in islice(self._assignments([]), _MOST_ASSIGNMENTS):
            if flavors_of(choices_in(picks)) != first.flavors and (way := self._way(picks)):
                yield way

    def scan(self, starts: Sequence[int] = ()) -> list[Pick]:
        """One cycle's picks. They end before the first pod set that finds no flavor."""
        picks: list[Pick] = []
        for index, ask in enumerate(self._asks):
            start = starts[index] if index < len(starts) else 0
            pick = self._choose(ask, ask.flavors[start:], request_of(choices_in(picks)) if picks else {})
            if pick is None:
                return [each for each in picks if each.ask.pod_set != ask.pod_set]
            picks.append(pick)
        return picks

    def grade(self, account: Account, amount: int) -> Grade:
        queue = self._queue
        if amount <= queue.available(account):
            return Grade(Mode.FITS, distance_of(queue, account, amount)[0])
        if (account, amount) not in self._grades:
            self._grades[account, amount] = self._grade_shortage(account, amount)
        return self._grades[account, amount]

    def kueues_way(self) -> Way | None:
        """None if Kueue would let the work wait."""
        starts, tried = (0,) * len(self._asks), set[tuple[int, ...]]()
        while starts not in tried and len(tried) < _MOST_ASSIGNMENTS:
            tried.add(starts)
            picks = self.scan(starts)
            # A resource that fits far away can stand for its flavor. Kueue then seeks no victims for another.
            seeks_victims = any(each.grade.mode is not Mode.FITS for each in picks)
            if len(picks) == len(starts) and (way := self._way(picks, seeks_victims=seeks_victims)):
                return way
            starts = (*(each.resume_at for each in picks), *(0,) * (len(starts) - len(picks)))
        return None

    def _assignments(self, picks: list[Pick]) -> Iterator[list[Pick]]:
        """All that could work. Each ask takes its flavors in the order in which its scan would, one after another."""
        if len(picks) == len(self._asks):
            yield picks
            return
        ask, taken = self._asks[len(picks)], request_of(choices_in(picks))
        left = list(ask.flavors)
        while (pick := self._choose(ask, left, taken)) and pick.grade.mode < Mode.LACKS_VICTIMS:
            yield from self._assignments([*picks, pick])
            left.remove(pick.flavor)

    def _way(self, picks: Sequence[Pick], *, seeks_victims: bool = True) -> Way | None:
        request, queue = request_of(choices_in(picks)), self._queue
        short = [account for account, amount in request.items() if amount > queue.available(account)]
        victims = self._claims(self._work, request, short).victims() if short and seeks_victims else ()
        if short and not victims:
            return None
        return Way(flavors_of(choices_in(picks)), request, victims, any(each.distance for each in picks))

    def _choose(self, ask: Ask, flavors: Sequence[str], taken: Amounts) -> Pick | None:
        best: Pick | None = None
        for flavor in flavors:
            if flavor in ask.barred:
                continue
            grade, distance = _BEST, 0
            for resource, amount in ask.amounts.items():
                account = Account(flavor, resource)
                own = self.grade(account, amount + taken.get(account, 0))
                if own != _BEST:
                    grade, distance = max(grade, own, key=self._preference), max(distance, own.distance)
                    if own.mode is Mode.IMPOSSIBLE:
                        break
            else:
                if self._ends_the_scan(grade):
                    return Pick(ask, flavor, grade, distance, (ask.flavors.index(flavor) + 1) % len(ask.flavors))
                if best is None or self._preference(grade) < self._preference(best.grade):
                    best = Pick(ask, flavor, grade, distance)
        return best

    def _preference(self, grade: Grade) -> tuple[int, ...]:
        """The lowest is the best."""
        hopelessness = max(grade.mode, Mode.PREEMPTS)
        return (hopelessness, grade.distance, grade.mode) if self._policy.prefers_preemption else grade

    def _ends_the_scan(self, grade: Grade) -> bool:
        policy = self._policy
        is_usable = grade.mode is Mode.FITS or (grade.mode <= Mode.PREEMPTS and policy.stops_to_preempt)
        return is_usable and (grade.distance == 0 or policy.stops_to_borrow)

    def _grade_shortage(self, account: Account, amount: int) -> Grade:
        queue = self._queue
        distance, is_held_below_the_root = distance_of(queue, account, amount)
        may_evict = amount <= queue.total[account] or is_held_below_the_root or self._evicts_to_borrow
        if amount > queue.potential(account) or not may_evict:
            return _WORST
        victims = self._claims(self._work, {account: amount}, (account,)).victims()
        if not victims:
            return Grade(Mode.LACKS_VICTIMS, distance)
        with Absence() as gone:
            for each in victims:
                gone.add(each)
            distance, _ = distance_of(queue, account, amount)
        return Grade(Mode.PREEMPTS if any(each.queue is queue for each in victims) else Mode.RECLAIMS, distance)
