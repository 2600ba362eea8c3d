"""How much a member of the tree borrows, as a share of what it could."""

from collections import Counter
from typing import NamedTuple

from moorage.state.queues.queues import Queues
from moorage.state.queues.tree import Queue


class Share(NamedTuple):
    """A member that borrows with a weight of 0 is above all others, and two such compare without their weights."""

    is_weightless: bool
    value: float


NO_SHARE = Share(False, 0)


def borrows_anything(member: Queue) -> bool:
    total = member.total
    return member.parent is not None and any(used > total[account] for account, used in member.used.items())


class Shares:
    def __init__(self, queues: Queues) -> None:
        self._queues, self._version = queues, queues.version
        self._supplies: dict[Queue, Counter[str]] = {}

    def of(self, member: Queue) -> Share:
        """In thousandths, as Kueue has it, so that rounding breaks ties alike."""
        borrowed: dict[str, int] = {}
        for account, used in member.used.items():
            if (over := used - member.total[account]) > 0:
                borrowed[account.resource] = borrowed.get(account.resource, 0) + over
        if not borrowed or member.parent is None:
            return NO_SHARE
        supply, weight = self._supply_of(member.parent), member.spec.weight
        ratio = max((float(over) * 1000 / supply[each] for each, over in borrowed.items() if supply[each]), default=0)
        return Share(False, ratio / weight) if weight else Share(ratio > 0, ratio)

    def _supply_of(self, cohort: Queue) -> Counter[str]:
        """By resource, the most that it could lend, over all flavors."""
        if self._version != self._queues.version:
            self._version, self._supplies = self._queues.version, {}
        if cohort not in self._supplies:
            supply = self._supplies[cohort] = Counter()
            for account in list(cohort.root.total):
                supply[account.resource] += cohort.potential(account)
        return self._supplies[cohort]
