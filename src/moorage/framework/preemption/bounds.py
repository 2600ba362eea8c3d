"""The least harm that preempting on each node could do, from columns. A table of bounds has a `Harm` in each column.

Rough bounds come from sums that are kept by band of priority. Close ones read every pod that may go, and know of
budgets and gangs. They only choose which nodes are tried: victims always come from a trial.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

import numpy as np

from moorage.framework.filters import Reach
from moorage.framework.holds import holders_by_row
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.framework.preemption.policy import VictimPolicy
from moorage.framework.preemption.reprieve import PRIORITY_OFFSET, Harm, count_violations, harm_of
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.lineups import Lineups
from moorage.state.placed import PodColumns
from moorage.state.pods import Gang, PodRecord
from moorage.state.resources import request_of

BARRED = np.inf
"""In place of a bound's violations: it would take a gang that has a member which may not be evicted."""
_NODES_LINED_UP_PER_STEP = 100
Amounts = Mapping[str, Numbers]


def at_most(bounds: Numbers, harm: Harm | Numbers) -> Mask:
    """Compares as tuples do, with one harm or with a table of them."""
    result = np.ones(bounds.shape[1], bool)
    for line, other in zip(bounds[::-1], harm[::-1], strict=True):
        result = (line < other) | ((line == other) & result)
    return result


class GangScales:
    """What losing a whole gang costs. Each is weighed once in a search."""

    def __init__(self, cluster: Cluster, policy: VictimPolicy) -> None:
        self._cluster, self._policy = cluster, policy
        self._harms: dict[Gang, Harm] = {}

    def weigh(self, gang: Gang, members: Sequence[PodRecord]) -> Harm:
        if gang not in self._harms:
            is_allowed = all(map(self._policy.allows, members))
            harm = harm_of(members, count_violations(self._cluster, members))
            self._harms[gang] = harm if is_allowed else (BARRED, *harm[1:])
        return self._harms[gang]


class Bounds:
    """For one search. The policy must find some pod."""

    def __init__(self, cluster: Cluster, judge: Judge, policy: VictimPolicy, scales: GangScales) -> None:
        self._cluster, self._judge, self._policy, self._scales = cluster, judge, policy, scales
        nodes, needs = len(cluster.nodes), judge.needs
        self.bands = cluster.placed.bands_below(policy.below, nodes, needs)
        self.short = {name: amount - cluster.resources.of(name).free[:nodes] for name, amount in needs.items()}
        """How much of each resource each node lacks."""

    def rough(self, rows: Indexes) -> Numbers:
        return self._by_bands(rows, {name: amounts[rows] for name, amounts in self.short.items()})

    def with_holds(self, rows: Indexes) -> Numbers:
        """As `rough`, but room that is held for others must be freed too."""
        return self._by_bands(rows, self._short_with_holds(rows)[0])

    def with_budgets(self, rows: Indexes, known: Numbers) -> Paced[Numbers]:
        """Those `known`, with one violation wherever the pods that no budget guards would not free enough."""
        lineups = yield from self._lined_up(rows)
        short = _lacking({name: amounts[rows] for name, amounts in self.short.items()})
        everywhere = np.ones(len(self._cluster.nodes), bool)
        pods = self._cluster.placed.below(self._policy.below, everywhere, short, but=lineups.guarded(slice(None)))
        bounds = known.copy()
        for name, amounts in short.items():
            bounds[0, np.bincount(pods.rows, pods.requests[name], len(everywhere))[rows] < amounts] = 1
        return bounds

    def beyond_help(self, rows: Indexes, reasons: Counter[str]) -> Paced[Mask]:
        """The nodes that a filter rejects for pods which are elsewhere, or may not go. Each counts under its reason."""
        hopeless = np.zeros(len(rows), bool)
        filters = [each for each in self._judge.filters if not each.needs and each.reach is not Reach.NODE]
        verdicts = [(each, list(each.reject(rows))) for each in filters]
        in_question = hopeless.copy()
        for each, rejections in verdicts:
            for rejection in rejections if each.reach is Reach.CLUSTER else ():
                in_question |= rejection.nodes
        if not self._policy.allows_every_lone_pod or not in_question.any():
            return hopeless
        lineups = yield from self._lined_up(rows[in_question])
        pods = self._pods_on(rows, (), in_question)
        # Where a member is spared, the reason may be a lack of resources.
        members = np.flatnonzero(lineups.is_special[pods.slots])
        is_allowed = np.fromiter(map(self._policy.allows, lineups.pods[pods.slots[members]]), bool)
        in_question[pods.rows[members[~is_allowed]]] = False
        likenesses, likeness_of = np.unique(lineups.likenesses[pods.slots], return_inverse=True)
        sample_slots = np.empty(len(likenesses), np.intp)
        sample_slots[likeness_of] = pods.slots
        samples = lineups.pods[sample_slots].tolist()
        for each, rejections in verdicts:
            is_wide = each.reach is Reach.CLUSTER
            if is_wide and in_question.any():
                in_question[pods.rows[np.fromiter(map(each.notices, samples), bool)[likeness_of]]] = False
            for rejection in rejections:
                if is_wide:
                    hopeless |= (hit := in_question & rejection.nodes)
                    reasons[rejection.reason] += int(np.count_nonzero(hit))
                in_question &= ~rejection.nodes
        return hopeless

    def close(self, rows: Indexes, known: Numbers) -> Paced[Numbers]:
        """No lower than those `known`. Where only resources and budgets decide, they are what a trial will find."""
        lineups = yield from self._lined_up(rows)
        short, is_held = self._short_with_holds(rows)
        short = _lacking(short)
        pods = self._pods_on(rows, short)
        guarded, members = lineups.guarded(pods.slots), np.flatnonzero(lineups.is_special[pods.slots])

        is_plain = lineups.is_simple[rows] & self._turns_on_resources(rows, is_held)
        is_plain[pods.rows[members]] = False
        bounds = known.copy()
        if not is_plain.all():
            bounds[0] = _least_violations(pods, guarded, short, len(rows))
        if len(members):
            bounds = self._with_gangs(bounds, pods, members, lineups, short)
        if is_plain.any():
            turns = lineups.positions[pods.slots]
            turns = turns + ~guarded * (turns.max() + np.int16(1))
            bounds = np.where(is_plain, _harms(pods, _victims(pods, turns, short), guarded, len(rows)), bounds)
        return bounds

    def _lined_up(self, rows: Indexes) -> Paced[Lineups]:
        cluster = self._cluster
        lineups = cluster.placed.lineups(len(cluster.nodes), cluster.budgets)
        stale = rows[lineups.stale[rows]].tolist()
        for start in range(0, len(stale), _NODES_LINED_UP_PER_STEP):
            if start:
                yield
            some = stale[start : start + _NODES_LINED_UP_PER_STEP]
            lineups.line_up({row: cluster.pods_on(cluster.nodes.names[row]) for row in some}, cluster.budgets)
        return lineups

    def _pods_on(self, rows: Indexes, resources: Collection[str], chosen: Mask | slice = slice(None)) -> PodColumns:
        """Those of lower priority. In place of its row, each has the index of that in `rows`."""
        index_of = np.full(len(self._cluster.nodes), -1)
        index_of[rows[chosen]] = np.arange(len(rows))[chosen]
        pods = self._cluster.placed.below(self._policy.below, index_of >= 0, resources)
        return pods._replace(rows=index_of.take(pods.rows))

    def _short_with_holds(self, rows: Indexes) -> tuple[Amounts, Mask]:
        short, is_held = {name: amounts[rows] for name, amounts in self.short.items()}, np.zeros(len(rows), bool)
        if self._cluster.holds and (holders := holders_by_row(self._cluster, self._judge.priority, rows)):
            by_row = rows.argsort()
            at = by_row[rows.searchsorted([row for row, pods in holders.items() for _ in pods], sorter=by_row)]
            held = [pod for pods in holders.values() for pod in pods]
            is_held[at] = True
            for name, amounts in short.items():
                amounts += np.bincount(at, np.array([request_of(pod, name) for pod in held], float), len(rows))
        return short, is_held

    def _by_bands(self, rows: Indexes, short: Amounts) -> Numbers:
        bands = self.bands
        lacking = _lacking(short)
        # The top victim lies in the first band that has a pod here and, with those below it, frees enough.
        enough = occupied = bands.occupied.take(rows, 1)
        for name, amounts in lacking.items():
            enough = enough & (bands.total[name].take(rows, 1) >= amounts)
        top = _first(enough)
        at_top = top * len(bands.stale) + rows
        bounds = np.zeros((5, len(rows)))
        _, highest, total, count, start = bounds
        count += 1
        for name, amounts in lacking.items():
            np.maximum(count, np.ceil(amounts / bands.largest[name].take(at_top)), out=count)
        highest += bands.floors.take(top)
        total += highest + PRIORITY_OFFSET + (count - 1) * (bands.floors.take(_first(occupied)) + PRIORITY_OFFSET)
        start -= bands.latest_start.take(at_top)
        return bounds

    def _turns_on_resources(self, rows: Indexes, is_held: Mask) -> Mask:
        """Where the other filters pass with every pod in place, they keep none from being reprieved."""
        is_possible = self._policy.allows_every_lone_pod and not self._cluster.resources.has_widened
        passing = np.full(len(rows), is_possible)
        for each in self._judge.filters:
            if not each.needs and each.reach is not Reach.NODE:
                if not each.is_idle():
                    passing &= ~is_held
                for rejection in each.reject(rows):
                    passing &= ~rejection.nodes
        return passing

    def _with_gangs(
        self, bounds: Numbers, pods: PodColumns, members: Indexes, lineups: Lineups, short: Amounts
    ) -> Numbers:
        """Where too little is freed unless a gang loses more than it can spare, the least of those gangs is lost."""
        records: list[PodRecord] = lineups.pods[pods.slots[members]].tolist()
        placed = {gang: gang.placed for gang in dict.fromkeys(pod.gang for pod in records) if gang and gang.spec}
        gangs, numbers = list(placed), {gang: number for number, gang in enumerate(placed)}
        counted = {pod: numbers[gang] for gang, its in placed.items() for pod in its}
        gang_of = np.array([counted.get(pod, -1) for pod in records])
        members, gang_of = members[gang_of >= 0], gang_of[gang_of >= 0]
        if not len(members):
            return bounds
        # A party is a gang's members on one node.
        parties, party_of, sizes = np.unique(
            pods.rows[members] * len(gangs) + gang_of, return_inverse=True, return_counts=True
        )
        party_rows, party_gangs = np.divmod(parties, len(gangs))
        spare = np.array([_spare(gang, its) for gang, its in placed.items()])[party_gangs]
        nodes = bounds.shape[1]
        must_fall = np.zeros(nodes, bool)
        for name, amounts in short.items():
            requests, largest = pods.requests[name], np.zeros(len(parties))
            np.maximum.at(largest, party_of, requests[members])
            needed = (np.bincount(party_of, requests[members]) - spare * largest).clip(0)
            must_fall |= np.bincount(pods.rows, requests, nodes) - np.bincount(party_rows, needed, nodes) < amounts
        at_stake = must_fall[party_rows] & (sizes > spare)
        if not at_stake.any():
            return bounds
        stakes = [gangs[number] for number in np.unique(party_gangs[at_stake]).tolist()]
        weighed = sorted((self._scales.weigh(gang, placed[gang]), numbers[gang]) for gang in stakes)
        rank, least = np.zeros(len(gangs), np.intp), np.full(nodes, len(weighed))
        rank[[number for _, number in weighed]] = np.arange(len(weighed))
        np.minimum.at(least, party_rows[at_stake], rank[party_gangs[at_stake]])
        harms = np.array([*(harm for harm, _ in weighed), [-np.inf] * len(bounds)]).T[:, least]
        return np.where(at_most(bounds, harms), harms, bounds)


def _lacking(short: Amounts) -> Amounts:
    return {name: amounts for name, amounts in short.items() if amounts.max(initial=0) > 0}


def _spare(gang: Gang, placed: Sequence[PodRecord]) -> int:
    return max(0, len(placed) + len(gang.succeeded) - (gang.spec.minimum if gang.spec else 0))


def _first(table: Mask) -> Indexes:
    """As `argmax(0)`, which is slow across a few long lines."""
    first = np.zeros(table.shape[1], np.intp)
    for line in reversed(range(len(table))):
        np.putmask(first, table[line], line)
    return first


def _least_violations(pods: PodColumns, guarded: Mask, short: Amounts, nodes: int) -> Numbers:
    """What the pods that no budget guards cannot free must come from the others."""
    least, rows = np.zeros(nodes), pods.rows[guarded]
    for name, amounts in short.items() if len(rows) else ():
        requests, largest = pods.requests[name], np.ones(nodes)
        np.maximum.at(largest, rows, requests[guarded])
        lacking = amounts - np.bincount(pods.rows, requests * ~guarded, nodes)
        np.maximum(least, np.ceil(lacking / largest), out=least)
    return least


def _victims(pods: PodColumns, turns: Numbers, short: Amounts) -> Indexes:
    """A reprieve by resources alone, on all nodes at once. No two pods of a node have the same turn."""
    order = turns.argsort(kind="stable")
    rows, stays = pods.rows.take(order), np.ones(len(order), bool)
    columns = [
        (np.bincount(pods.rows, pods.requests[name], len(amounts)) - amounts, pods.requests[name].take(order))
        for name, amounts in short.items()
    ]
    for start, end in pairwise(np.unique([0, *np.bincount(turns).cumsum()]).tolist()):
        here, fit = rows[start:end], stays[start:end]
        for slack, requests in columns:
            fit &= slack.take(here) >= requests[start:end]
        for slack, requests in columns:
            slack[here] -= requests[start:end] * fit
    return order[~stays]


def _harms(pods: PodColumns, victims: Indexes, guarded: Mask, nodes: int) -> Numbers:
    """`harm_of` each node's victims."""
    rows, priorities = pods.rows[victims], pods.priorities[victims]
    top, earliest = np.full(nodes, -float(PRIORITY_OFFSET)), np.full(nodes, np.inf)
    np.maximum.at(top, rows, priorities)
    at_top = priorities == top[rows]
    np.minimum.at(earliest, rows[at_top], pods.started[victims[at_top]])
    violations, total = (np.bincount(rows, each, nodes) for each in (guarded[victims], priorities + PRIORITY_OFFSET))
    return np.array([violations, top, total, np.bincount(rows, minlength=nodes), -earliest])
