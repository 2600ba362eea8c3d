"""Victim selection: which pods to evict, and where, so that a more important one fits.

Columns discard the hopeless nodes and give each of the rest a bound: the least harm that preempting there could do.
Nodes are then tried from the best bound on. A trial removes every lower-priority pod of one node and reprieves as many
as it can. The search ends when no bound beats the best found, so it usually tries a few nodes and still finds the
cluster's best, where upstream settles for the best of a random tenth. A gang is weighed once, and a node that would
cost a gang which cannot beat the best is given up without moving that gang.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.framework.diagnosis import Diagnosis, count_sentence, shortage_reason
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.framework.preemption.policy import VictimPolicy
from moorage.framework.preemption.reprieve import PRIORITY_OFFSET, Harm, count_violations, harm_of, reprieve
from moorage.state.arrays import Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.placed import Bands
from moorage.state.pods import Gang, PodRecord

_PICKED_SINGLY = 3
_PODS_WEIGHED_PER_STEP = 1000


class Candidate(NamedTuple):
    node: str
    victims: Sequence[PodRecord]
    violations: int
    """How many of the victims a disruption budget would have kept."""

    @property
    def harm(self) -> Harm:
        return harm_of(self.victims, self.violations)


class Preemption(NamedTuple):
    candidates: Sequence[Candidate] = ()
    """The least harmful first."""
    reason: str = ""
    """Why there are none."""
    keeps_nomination: bool = False


class VictimSearch:
    """The search for one pod that fits nowhere."""

    def __init__(
        self,
        cluster: Cluster,
        judge: Judge,
        diagnosis: Diagnosis,
        policy: VictimPolicy,
        nominated: str = "",
        wants_all: bool = False,
        within: Mask | None = None,
    ) -> None:
        self.nominated = nominated
        self._cluster, self._judge, self._diagnosis = cluster, judge, diagnosis
        self.policy, self._wants_all, self._within = policy, wants_all, within
        self._best: Harm | None = None
        self._harm_of_gang: dict[Gang, Harm] = {}
        self._possible = 0
        """On how many nodes the pod was seen to fit."""
        self._pods_weighed = 0

    def is_still_possible(self, node: str) -> bool:
        row = self._cluster.nodes.row_of.get(node)
        return row is not None and bool(self._helpful()[row])

    def run(self, percentage: int, least: int, most: float = np.inf) -> Paced[Preemption]:
        """Find at most that percentage of the nodes, but no fewer than `least`, once one breaks no budget.

        While all of them break one, it finds up to `most`.
        """
        is_plain = self._within is None
        if is_plain and self.policy in self._diagnosis.why_not_preempt:
            return Preemption(reason=self._diagnosis.why_not_preempt[self.policy])
        helpful = self._helpful()
        count = int(np.count_nonzero(helpful))
        limit = max(least, count * percentage // 100)
        reasons = Counter({"Preemption is not helpful for scheduling": len(helpful) - count})
        found: list[tuple[Harm, Candidate]] = []
        for row, bound in self._nodes_by_promise(helpful, reasons):
            if (best := self._best) and self._possible >= (most if best[0] else limit):
                break
            if best and bound >= best and not self._wants_all:
                break
            if self._pods_weighed > _PODS_WEIGHED_PER_STEP:
                self._pods_weighed = 0
                yield
            if candidate := self._try(row, reasons):
                found.append((harm := candidate.harm, candidate))
                self._best = min(best or harm, harm)
        if not found:
            reason = count_sentence(len(helpful), reasons)
            if is_plain:
                self._diagnosis.why_not_preempt[self.policy] = reason
            return Preemption(reason=reason)
        return Preemption([candidate for _, candidate in sorted(found, key=lambda pair: pair[0])])

    def _helpful(self) -> Mask:
        helpful = self._diagnosis.resolvable & self._judge.could_ever_pass()
        return helpful if self._within is None else helpful & self._within

    def _try(self, row: int, reasons: Counter[str]) -> Candidate | None:
        cluster, judge = self._cluster, self._judge
        node = cluster.nodes.names[row]
        lower = [pod for pod in cluster.pods_on(node) if self.policy.allows(pod)]
        gangs = {pod.gang for pod in lower if pod.gang}
        self._pods_weighed += 1 + len(lower) + sum(len(gang.seats) for gang in gangs)
        with cluster.trial():
            spots = cluster.lift(lower)
            if rejection := judge.first_rejection(row):
                reasons[rejection.reason] += 1
                return None
            outcome = reprieve(cluster, spots, lambda _: judge.passes(row), self.policy, self._is_too_dear)
        if outcome is None:
            # The reasons are read only if nothing was found, and then no gang was too dear.
            reasons["node(s) had only victims whose gang has more important members"] += 1
            return None
        self._possible += 1
        return Candidate(node, *outcome)

    def _is_too_dear(self, gangs: dict[Gang, list[PodRecord]]) -> bool:
        if self._best is None or self._wants_all:
            return False
        for gang in gangs.keys() - self._harm_of_gang.keys():
            self._harm_of_gang[gang] = harm_of(gangs[gang], count_violations(self._cluster, gangs[gang]))
        is_too_dear = all(self._harm_of_gang[gang] >= self._best for gang in gangs)
        self._possible += is_too_dear
        return is_too_dear

    def _nodes_by_promise(self, helpful: Mask, reasons: Counter[str]) -> Iterator[tuple[int, Harm]]:
        cluster, needs = self._cluster, self._judge.needs
        no_victims = "No preemption victims found for incoming pod"
        if not self.policy.finds_any(cluster):
            reasons[no_victims] = int(np.count_nonzero(helpful))
            return
        bands = cluster.placed.bands_below(self.policy.below, len(helpful), needs)
        hopeful = helpful & bands.occupied.any(0)
        reasons[no_victims] = int(np.count_nonzero(helpful & ~hopeful))
        short = {name: amount - cluster.resources.of(name).free[: len(helpful)] for name, amount in needs.items()}
        for name, still in {name: hopeful & (short[name] > bands.total[name][-1]) for name in needs}.items():
            reasons[shortage_reason(name)] += int(np.count_nonzero(still))
            hopeful &= ~still
        if hopeful.any():
            rows = np.flatnonzero(hopeful)
            bounds = [column[rows] for column in _least_harm(bands, short)]
            for index in _in_order([*bounds, cluster.nodes.hashes()[rows]]):
                yield int(rows[index]), (0, *(float(column[index]) for column in bounds))


def _in_order(keys: list[Numbers]) -> Iterator[int]:
    """Indexes by the first key, then the second, and so on. Most searches end before a whole sort would pay."""
    left = np.arange(len(keys[0]))
    for _ in range(min(_PICKED_SINGLY, len(left))):
        least = left
        for key in keys:
            values = key[least]
            least = least[values == values.min()]
        yield int(least[0])
        left = left[left != least[0]]
    yield from left[np.lexsort([key[left] for key in reversed(keys)])].tolist()


def _least_harm(bands: Bands, short: dict[str, Numbers]) -> list[Numbers]:
    """For each node, a lower bound on the harm, less its first entry, from resources alone."""
    lacking = {name: amounts for name, amounts in short.items() if (amounts > 0).any()}
    # The top victim lies in the first band that has a pod here and, with those below it, frees enough.
    enough = bands.occupied.copy()
    for name, amounts in lacking.items():
        enough &= bands.total[name] >= amounts
    top = enough.argmax(0)
    at_top = top, np.arange(len(top))
    count = np.ones(len(top))
    for name, amounts in lacking.items():
        np.maximum(count, np.ceil(amounts / bands.largest[name][at_top]), out=count)
    highest, lowest = bands.floors[top], bands.floors[bands.occupied.argmax(0)]
    total = highest + PRIORITY_OFFSET + (count - 1) * (lowest + PRIORITY_OFFSET)
    return [highest, total, count, -bands.latest_start[at_top]]
