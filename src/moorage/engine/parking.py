"""Units that fit nowhere, and which of them a change could help.

Units are parked together when the same filters rejected the same shape, so a change is weighed once for all of them.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property, reduce
from operator import or_

import numpy as np

from moorage.api.config.arguments import GangArgs
from moorage.engine.units import Unit
from moorage.framework.diagnosis import Diagnosis
from moorage.framework.filters import Reach
from moorage.framework.holds import holders_by_row, rejected_for_holds
from moorage.framework.judge import Judge
from moorage.framework.preemption.policy import policy_for
from moorage.state.arrays import Indexes
from moorage.state.changes import Cause, Change
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord
from moorage.state.selector_index import SelectorIndex
from moorage.state.traits import PodMatcher


class _Lot:
    def __init__(self, key: Hashable, unit: Unit, diagnosis: Diagnosis | None) -> None:
        self.key = key
        self.units: dict[Unit, None] = {}
        self.profile, self.gang = unit.profile, unit.gang
        self.plugins = sorted(diagnosis.plugins) if diagnosis else []
        self.blamed = diagnosis.gangs if diagnosis else set()
        filters = diagnosis.filters if diagnosis else []
        self.wide_filters = [each for each in filters if each.reach is Reach.CLUSTER]
        self.lacks_room = any(each.reach is Reach.ROW for each in filters)
        self.awaits_node = diagnosis is not None and not diagnosis.is_refusal
        causes = (self.profile.plugins[name].wakes_on for name in self.plugins)
        self.wakes_on = reduce(or_, causes, Cause.NONE) if diagnosis else Cause.ANY
        self.wakes_on_pods = bool(self.wakes_on & (Cause.POD_LEFT | Cause.POD_ARRIVED))

    @property
    def pod(self) -> PodRecord:
        return next(iter(self.units)).pods[0]

    def awaited(self) -> list[PodMatcher] | None:
        """One of these selects any pod whose arrival could help. None if that is not known."""
        if self.gang or self.blamed or Cause.POD_ARRIVED in self.wakes_on:
            return None
        matchers: list[PodMatcher] = []
        for each in self.wide_filters:
            if (awaited := each.awaited()) is None:
                return None
            matchers += awaited
        return matchers


class _Watchers:
    """The lots that a pod's arrival could help, filed so that it is not weighed against them all."""

    def __init__(self) -> None:
        self._of_any_pod: dict[_Lot, None] = {}
        self._selectors: dict[_Lot, int] = {}
        self._index: SelectorIndex[tuple[_Lot, int]] = SelectorIndex()

    def add(self, lot: _Lot) -> None:
        matchers = lot.awaited()
        if matchers is None:
            self._of_any_pod[lot] = None
            return
        self._selectors[lot] = len(matchers)
        for number, matcher in enumerate(matchers):
            self._index.add((lot, number), matcher.selector, matcher.only_namespace)

    def discard(self, lot: _Lot) -> None:
        self._of_any_pod.pop(lot, None)
        for number in range(self._selectors.pop(lot, 0)):
            self._index.discard((lot, number))

    def __bool__(self) -> bool:
        return bool(self._of_any_pod or self._selectors)

    def of(self, pods: Iterable[PodRecord]) -> dict[_Lot, None]:
        filed = (lot for pod in pods for lot, _ in self._index.candidates(pod.namespace, pod.label_group.labels))
        return self._of_any_pod | dict.fromkeys(filed)


class Parking:
    """Every parked unit is in one lot, and is taken out by the first change that could help it."""

    def __init__(self, cluster: Cluster) -> None:
        self.changes: list[Change] = []
        self._cluster = cluster
        self._lots: dict[Hashable, _Lot] = {}
        self._lot_of: dict[Unit, _Lot] = {}
        self._watching_arrivals = _Watchers()

    def park(self, unit: Unit, diagnosis: Diagnosis | None) -> None:
        """Without a diagnosis, any change wakes the unit."""
        pod = unit.pods[0]
        key: Hashable = unit
        if diagnosis and not (pod.allocates or pod.held_on):
            key = (unit.profile, self._cluster.shapes.of(pod), frozenset(diagnosis.plugins | diagnosis.gangs))
        is_new = key not in self._lots
        lot = self._lots.setdefault(key, _Lot(key, unit, diagnosis)) if is_new else self._lots[key]
        lot.units[unit] = None
        self._lot_of[unit] = lot
        if is_new and (lot.wide_filters or lot.blamed or Cause.POD_ARRIVED in lot.wakes_on):
            self._watching_arrivals.add(lot)

    def park_gang(self, unit: Unit, judges: Sequence[Judge]) -> None:
        """Room anywhere may complete a domain, so nearly anything wakes a gang. Without judges it lacks members."""
        lot = self._lots[unit] = self._lot_of[unit] = _Lot(unit, unit, None)
        lot.units[unit], lot.plugins = None, [GangArgs.plugin]
        lot.wakes_on = Cause.ANY & ~Cause.POD_ARRIVED if judges else Cause.NODE | Cause.TOPOLOGY
        lot.wide_filters = [each for judge in judges for each in judge.wide_filters]
        if lot.wide_filters:
            self._watching_arrivals.add(lot)

    def remove(self, unit: Unit) -> None:
        if lot := self._lot_of.pop(unit, None):
            del lot.units[unit]
            if not lot.units:
                del self._lots[lot.key]
                self._watching_arrivals.discard(lot)

    def note(self, change: Change) -> None:
        if self._lots:
            self.changes.append(change)

    def note_arrival(self, pod: PodRecord) -> None:
        if self._watching_arrivals:
            self.changes.append(Change(Cause.POD_ARRIVED, pod.node, pod))

    def helped(self) -> list[Unit]:
        """Take out the units that the changes noted so far could help."""
        changes, self.changes = self.changes, []
        only_arrivals = all(change.cause is Cause.POD_ARRIVED for change in changes)
        arrived = (change.pod for change in changes if change.pod)
        lots = self._watching_arrivals.of(arrived) if only_arrivals else self._lots.values()
        news = _News(self._cluster, changes)
        units = [unit for lot in lots if news.could_help(lot) for unit in lot.units]
        for unit in units:
            self.remove(unit)
        return units

    def count_by_plugin(self) -> Counter[tuple[str, str]]:
        """How many pods each plugin of each profile has rejected."""
        counts: Counter[tuple[str, str]] = Counter()
        for lot in self._lots.values():
            for plugin in lot.plugins:
                counts[plugin, lot.profile.name] += sum(len(unit.pods) for unit in lot.units)
        return counts


class _News:
    """Some changes, sorted once so that a lot which only lacks room is weighed against them all in a few steps."""

    def __init__(self, cluster: Cluster, changes: Sequence[Change]) -> None:
        self._cluster, self._changes = cluster, changes
        self._of_pods_alone = all(change.cause in (Cause.POD_LEFT, Cause.POD_ARRIVED) for change in changes)
        self._altered = {change.node for change in changes if change.cause is Cause.NODE}
        self._left = {change.node for change in changes if change.cause is Cause.POD_LEFT}
        self._has_room: dict[Judge, bool] = {}

    def could_help(self, lot: _Lot) -> bool:
        """Or could make its message name the wrong gangs' held room."""
        if not all(any(pod.held_on or pod.is_withheld for pod in gang.seats) for gang in lot.blamed):
            return True
        if self._of_pods_alone and not (lot.gang or lot.wide_filters or lot.wakes_on_pods):
            if lot.pod.held_on and lot.pod.held_on in self._left:
                return True
        elif any(_helps_outright(lot, change) for change in self._changes):
            return True
        if self._altered and lot.awaits_node:
            # The diagnosis does not cover the node as it is now: room may be all that it lacks.
            lot.lacks_room = True
        try:
            return lot.lacks_room and len(self._rows) > 0 and self._opens_a_node(lot)
        except Exception:
            return True  # The attempt will meet it too, and report it on the pod.

    @cached_property
    def _rows(self) -> Indexes:
        row_of = self._cluster.nodes.row_of
        return np.array([row_of[node] for node in self._altered | self._left if node in row_of], np.intp)

    def _opens_a_node(self, lot: _Lot) -> bool:
        """Whether a node that changed now has room for the pod, or has pods that it could preempt."""
        cluster, pod, rows = self._cluster, lot.pod, self._rows
        judge = lot.profile.judge(pod)
        if judge not in self._has_room:
            self._has_room[judge] = self._finds_room(judge)
        if self._has_room[judge] or (not lot.blamed and not pod.held_on and self._finds_gangs_room(judge)):
            return True
        policy = policy_for([pod])
        if not pod.may_preempt or not policy.finds_any(cluster) or policy.awaits_victims(cluster.pods_on(pod.held_on)):
            return False
        nodes = (cluster.nodes.names[row] for row in rows[judge.could_ever_pass()[rows]].tolist())
        return any(policy.allows(other) for node in nodes for other in cluster.pods_on(node))

    def _finds_gangs_room(self, judge: Judge) -> bool:
        holders = holders_by_row(self._cluster, judge.priority, self._rows)
        rows = [row for row, pods in holders.items() if any(pod.gang for pod in pods)]
        return bool(rows) and bool(judge.passes_locally(np.array(rows, np.intp)).any())

    def _finds_room(self, judge: Judge) -> bool:
        """Room that is held for others does not count, or each victim's end would wake every preemptor."""
        rows = self._rows[judge.passes_locally(self._rows)]
        if not len(rows):
            return False
        by_load = [each for each in judge.filters if each.reach is Reach.ROW]
        held = rejected_for_holds(self._cluster, by_load, judge.priority, rows)
        return len({row for _, _, hit in held for row in hit.tolist()}) < len(rows)


def _helps_outright(lot: _Lot, change: Change) -> bool:
    cause, other = change.cause, change.pod
    if lot.gang and other and other.gang is lot.gang:
        return False  # Its own members reach it by another way, and its own holds are no news.
    if cause is Cause.CLAIM and lot.wakes_on is not Cause.ANY:
        claims = (use.key for pod in next(iter(lot.units)).pods for use in pod.volume_claims)
        return cause in lot.wakes_on and change.claim in claims
    if cause & lot.wakes_on or (change.node and change.node == lot.pod.held_on and cause is not Cause.POD_ARRIVED):
        return True
    if other is None:
        # Any node can change the domains, and with them the verdict on the others.
        return cause is Cause.NODE and bool(lot.wide_filters)
    return any(each.welcomes(other) if cause is Cause.POD_ARRIVED else each.notices(other) for each in lot.wide_filters)
