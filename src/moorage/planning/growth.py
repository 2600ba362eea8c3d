"""A plan with added nodes, and the search for how many are needed.

Each number that is tried is a whole plan, so drains and roll-outs count. A plan is judged by what it leaves undone.
1. Guess from what one copy achieves. If the guess leaves something undone, try a node for every pod of the plan:
   no number can do better than that.
2. Close in on the least number that does as well as the best, by extrapolating at first and then by halving.
3. With several nodes to copy, do that for equal numbers of each, and then lower each number in turn, the last first.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.planning.world import Outcome
from moorage.simulation.added_nodes import Grown
from moorage.simulation.racks import Network

Run = Callable[[Sequence[Object]], Outcome]
MOST_COPIES = 10_000
_EXTRAPOLATIONS = 3


class _Result(NamedTuple):
    undone: int
    """Pending pods, pods that block a drain, and the replicas that stalled roll-outs do not reach."""
    idle: int
    """Copies that got no pod but their own, of the original that has the fewest such. Only whole racks count."""
    pods: int
    """All that needed a node. Scoring may spread them, one to each copy."""
    example: str


def with_added_nodes(
    run: Run, objects: Sequence[Object], add_nodes: Mapping[str, int | None], levels: Sequence[str]
) -> Outcome:
    """A count of None stands for as many as are needed. `levels` are the configuration's."""
    for name, count in add_nodes.items():
        if count is not None and not 0 <= count <= MOST_COPIES:
            raise InputError(f"--add-nodes {name}={count}: the count must be from 0 to {MOST_COPIES:,}")
    return _Search(run, objects, add_nodes, Network(objects, levels)).outcome()


class _Search:
    def __init__(
        self, run: Run, objects: Sequence[Object], add_nodes: Mapping[str, int | None], network: Network
    ) -> None:
        self._run, self._objects, self._network = run, objects, network
        self._given = {name: count or 0 for name, count in add_nodes.items()}
        self._open = [name for name, count in add_nodes.items() if count is None]
        self._results: dict[tuple[int, ...], _Result] = {}
        self._kept: tuple[tuple[int, ...], Outcome] | None = None
        self._warnings: list[str] = []
        self._lose_copies: set[str] = set()
        self._is_monotonic = True

    def outcome(self) -> Outcome:
        counts = self._least_counts() if self._open else ()
        outcome = self._kept[1] if self._kept and self._kept[0] == counts else self._plan(counts)
        outcome.plan.summary.added_nodes = sum(self._given.values()) + sum(counts)
        outcome.plan.warnings += [*self._lost_copies(), *self._warnings]
        return outcome

    def _lost_copies(self) -> Iterator[str]:
        for name in sorted(self._lose_copies):
            yield f"--lose also takes copies of {name}, which have its labels; to keep them, name the nodes to lose"

    def _least_counts(self) -> tuple[int, ...]:
        def equal(count: int) -> _Result:
            return self._result((count,) * len(self._open))

        tried = _explored(equal)
        counts = (self._least(equal, tried),) * len(self._open)
        if len(counts) > 1 and any(counts):
            for place in reversed(range(len(counts))):
                varied = partial(self._varied, counts, place)
                counts = (*counts[:place], self._least(varied, {0, counts[place]}), *counts[place + 1 :])
            chosen = ", ".join(f"{name}={count}" for name, count in zip(self._open, counts, strict=True))
            self._warnings.append(f"--add-nodes chose {chosen}, favouring the first named; another mix may need fewer")
        if not self._is_monotonic:
            self._warnings.append(
                "--add-nodes: some plan with more nodes did worse, so an untried number may do better"
            )
        if self._result(counts).undone:
            most, names = max(tried), " or ".join(self._open)
            bound = f" up to {most:,}" if most == MOST_COPIES else ""
            what = " any further" if any(counts) else ""
            self._warnings.append(
                f"no number of copies of {names}{bound} helps{what}: with {most:,}, {equal(most).example}"
            )
        return counts

    def _varied(self, counts: tuple[int, ...], place: int, count: int) -> _Result:
        return self._result((*counts[:place], count, *counts[place + 1 :]))

    def _least(self, at: Callable[[int], _Result], tried: set[int]) -> int:
        """The answer does as well as any number tried, and one less does worse."""
        extrapolations = _EXTRAPOLATIONS
        while True:
            undone = {count: at(count).undone for count in sorted(tried)}
            high = min(undone, key=undone.__getitem__)
            low = max((count for count in tried if count < high), default=-1)
            if high - low == 1:
                self._is_monotonic &= all(fewer >= more for fewer, more in pairwise(undone.values()))
                return high
            guess = (low + high) // 2
            if extrapolations and (gained := undone[0] - undone[low]) > 0:
                extrapolations -= 1
                guess = low + ceil((undone[low] - undone[high]) * low / gained)
            tried.add(min(guess, high - 1))

    def _result(self, counts: tuple[int, ...]) -> _Result:
        if counts not in self._results:
            self._plan(counts)
        return self._results[counts]

    def _plan(self, counts: tuple[int, ...]) -> Outcome:
        grown = Grown(self._objects, self._given | dict(zip(self._open, counts, strict=True)), self._network)
        outcome = self._run(grown.objects)
        outcome.plan.warnings += grown.racks.notes
        if disruption := outcome.plan.disruption:
            self._lose_copies.update(name for name, own in grown.copies_of.items() if own.intersection(disruption.lost))
        self._results[counts] = _judged(outcome, grown, self._open)
        # A whole cluster is large, so only the likeliest answer is kept.
        if counts == min(self._results, key=lambda each: (self._results[each].undone, sum(each))):
            self._kept = counts, outcome
        return outcome


def _explored(at: Callable[[int], _Result]) -> set[int]:
    """Numbers that were tried, among which is one that does all that any could."""
    undone = at(0).undone
    if not undone:
        return {0}
    gained = undone - at(1).undone
    count = min(ceil(undone / gained), MOST_COPIES) if gained > 0 else 1
    tried = {0, 1, count}
    # While a spare node is left for each pod that lacks one, more of the same cannot help.
    while at(count).undone > at(count).idle and count < MOST_COPIES:
        count = min(max(2 * count, at(count).pods), MOST_COPIES)
        tried.add(count)
    return tried


def _judged(outcome: Outcome, grown: Grown, originals: Sequence[str]) -> _Result:
    plan = outcome.plan
    pods = [pod for pod in plan.pods if f"{pod.namespace}/{pod.name}" not in grown.daemons]
    pending = [pod for pod in pods if pod.node is None]
    blocked = plan.disruption.blocked if plan.disruption else []
    stalled = [each for each in plan.rollouts if each.stalled]
    examples = [
        *(f"{each.namespace}/{each.name} stays pending: {each.message}" for each in pending[:1]),
        *(f"{each.namespace}/{each.name} blocks the drain: {each.message}" for each in blocked[:1]),
        *(f"the roll-out of {each.namespace}/{each.name} stalls: {each.message}" for each in stalled[:1]),
    ]
    undone = len(pending) + len(blocked) + sum(max(1, each.replicas - each.updated) for each in stalled)
    used = {pod.node for pod in pods}
    idle = min((len(grown.copies_of[name] & grown.racks.in_whole_racks - used) for name in originals), default=0)
    return _Result(undone, idle, len(pods), next(iter(examples), ""))
