"""`compatibilityGroups`: the devices that are in use on one counter set must all have a group in common.

The rule is put as further counters, so the search, its bounds and preemption heed it without knowing of it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

Groups = frozenset[str]
COUNTER_PREFIX = "compatibility "
"""No counter of a slice has a space in its name."""


def exclusions(members: Mapping[Groups, Sequence[int]]) -> Iterator[dict[int, int]]:
    """For each counter to add, what each device draws. The first draws all of it, and each of its rivals one."""
    for pair in _clashes(members):
        few, many = sorted((members[each] for each in pair), key=len)
        for device in few:
            yield {device: len(many)} | dict.fromkeys(many, 1)


def _clashes(kinds: Collection[Groups]) -> dict[tuple[Groups, Groups], None]:
    """A device has at most two groups, so of any that may not be in use together, two or three already may not."""
    found = {(one, other): None for one, other in combinations(kinds, 2) if not one & other}
    for one, other, third in combinations(kinds, 3):
        # Counters cannot say "any two but not all three", so two of them never meet.
        if one & other and other & third and one & third and not one & other & third:
            found[one, other] = None
    return found
