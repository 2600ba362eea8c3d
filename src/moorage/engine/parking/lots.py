"""A lot is some units that wait for the same. It says what could help them, and judges whether it has."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from moorage.api.config.arguments import GangArgs
from moorage.engine.parking.wants import BY_TAINTS, EVICTS_NOBODY, OTHERWISE, Want
from moorage.engine.units import Unit
from moorage.framework.diagnosis import Diagnosis
from moorage.framework.filters import Filter, Reach
from moorage.framework.holds import holders_by_row, is_named, rejected_for_holds
from moorage.framework.judge import Judge
from moorage.framework.preemption.policy import policy_for
from moorage.state.arrays import Indexes, Mask, Rows, count_rows
from moorage.state.changes import Cause
from moorage.state.cluster import Cluster
from moorage.state.pods import Holder, PodRecord, Purpose
from moorage.state.resources import request_of

if TYPE_CHECKING:
    from moorage.gangs.shortfall import Shortfall


class Topic(Enum):
    """A topic may also be a `Cause`, a `Gang`, a crowd's key, or one of the first three paired with a name."""

    CLAIM = auto()
    HELD_NODE = auto()
    LABEL = auto()
    """Alone, any label of a node."""
    TAINTS = auto()
    NODE_COUNT = auto()
    ANY_POD = auto()
    GANG_MEMBER = auto()
    """The members or the minimum of a gang that runs have changed, so its pods may have become victims."""


def _rejected(filters: Iterable[Filter], rows: Rows) -> Mask:
    rejected = np.zeros(count_rows(rows), bool)
    for each in filters:
        for rejection in each.reject(rows):
            rejected |= rejection.nodes
    return rejected


def _closed(filters: Iterable[Filter], rows: Rows) -> Mask:
    """[cause, node]"""
    closed = np.zeros((2, count_rows(rows)), bool)
    for each in filters:
        # Of the node object, a filter that reads no label can read only the taints and the cordon.
        interest = each.interest() if each.reach is Reach.NODE else None
        cause = BY_TAINTS if interest and interest.labels is not None and not interest.labels else OTHERWISE
        closed[cause] |= _rejected([each], rows)
    return closed


class Lot:
    """One with no wants is helped only by its topics."""

    def __init__(self, cluster: Cluster, key: Hashable, unit: Unit, plugins: Collection[str]) -> None:
        self._cluster, self.key, self.profile, self.gang = cluster, key, unit.profile, unit.gang
        self.units = {unit: None}
        self.plugins = sorted(plugins)
        self.topics: list[Hashable] = [(Topic.HELD_NODE, pod.held_on) for pod in unit.pods if pod.held_on]
        """Any of these is reason enough for another attempt."""
        self.hints: list[Hashable] = []
        """Topics on which it is asked whether it `is_helped`."""
        self.filters: list[Filter] = []
        """Those that close nodes to it. A node opens only through something that they take an interest in."""
        self.blamed: Collection[Holder] = ()
        """Those whose held room its message may name."""
        self.may_preempt = False
        self.slots: list[int] = []
        self.number = 0
        """Its group in the waiting line."""
        self.futile_for: tuple[int, float] = -1, np.inf
        """A moment, and the least notice of a unit that has failed since. Only a further loan can help the others."""

    def remove(self, unit: Unit) -> None:
        del self.units[unit]

    def wants(self) -> Iterable[Want]:
        return ()

    def is_helped(self, rows: Indexes | None) -> bool:
        """By these nodes, which may meet its wants, or without any by a change that one of its filters heard of."""
        return True

    def is_misinformed(self, rows: Indexes) -> bool:
        """Whether its message would have to name room that is held on these nodes."""
        return False

    def still_closed(self, rows: Indexes) -> Mask:
        return _closed((), rows)

    def heeds(self, topic: Hashable) -> bool:
        return True

    def _listen(self, causes: Cause, pods: Iterable[PodRecord], others: list[Hashable]) -> None:
        """Of claims, only its own matter. The other causes are added to that list."""
        if Cause.CLAIM in causes and causes is not Cause.ANY:
            self.topics += [(Topic.CLAIM, use.key) for pod in pods for use in pod.volume_claims]
            causes &= ~Cause.CLAIM
        others += causes

    def _causes(self, plugins: Iterable[str]) -> Cause:
        causes = Cause.NONE
        for name in plugins:
            causes |= self.profile.plugins[name].wakes_on
        return causes


class PodLot(Lot):
    """Pods of one shape that the same plugins rejected, and that the same things kept from preempting."""

    def __init__(self, cluster: Cluster, key: Hashable, unit: Unit, judge: Judge, diagnosis: Diagnosis) -> None:
        super().__init__(cluster, key, unit, diagnosis.plugins)
        pod = unit.pods[0]
        self._shape, self._is_refused, self.blamed = cluster.shapes.of(pod), diagnosis.is_refusal, diagnosis.gangs
        self.may_preempt = pod.may_preempt
        self._foes = diagnosis.plugins | diagnosis.obstacles
        self._listen(self._causes(self._foes), unit.pods, self.topics)
        self.topics += diagnosis.gangs_in_the_way
        if not len(cluster.nodes):
            self.topics.append(Topic.NODE_COUNT)
        self.filters = self._watched(judge)
        self._closers = {each.plugin for each in self.filters}
        self._first_judge: Judge | None = judge

    def wants(self) -> Iterator[Want]:
        judge, self._first_judge = self._first_judge, None
        if judge and not self._is_refused:
            pod, policy = self._pod, policy_for([self._pod])
            # It cannot preempt again until its victims have gone, and that it hears of by its topics.
            awaits_victims = policy.awaits_victims(self._cluster.pods_on(pod.held_on))
            below = policy.below if self.may_preempt and not awaits_victims else EVICTS_NOBODY
            # Nor must its own hold hide a node on which it could find other victims.
            priority = np.inf if pod.held_on and not awaits_victims else pod.priority
            yield Want(judge.needs, below, _closed(self.filters, judge.everywhere), priority=priority)

    def is_helped(self, rows: Indexes | None) -> bool:
        if rows is None:
            return True
        cluster, pod = self._cluster, self._pod
        judge = self.profile.judge(pod)
        watched, by_load = self._watched(judge), [each for each in judge.filters if each.reach is Reach.ROW]
        if len(roomy := rows[~_rejected(watched + by_load, rows)]):
            # Room that is held for others does not count, or each victim's end would wake every preemptor.
            holders = holders_by_row(cluster, judge.priority, roomy)
            if len(holders) < len(roomy):
                return True
            # Placing holders is slow, and their sum mostly tells.
            taken = {row for row, pods in holders.items() if not self._has_room(judge, row, rivals=pods)}
            if len(taken) < len(roomy):
                held = rejected_for_holds(cluster, by_load, judge.priority, roomy)
                if len({row for _, _, hit in held for row in hit.tolist()}) < len(roomy):
                    return True
        return self.may_preempt and self._may_find_victims(judge, watched, rows)

    def is_misinformed(self, rows: Indexes) -> bool:
        if self.blamed or self._pod.held_on or not self._cluster.holds:
            return False
        judge = self.profile.judge(self._pod)
        by_load = [each for each in judge.filters if each.reach is Reach.ROW]
        holders = holders_by_row(self._cluster, judge.priority, rows[~_rejected(self._watched(judge) + by_load, rows)])
        return any(is_named(other) for pods in holders.values() for other in pods)

    def still_closed(self, rows: Indexes) -> Mask:
        watched = self._watched(self.profile.judge(self._pod))
        return _closed((each for each in watched if each.plugin in self._closers), rows)

    def heeds(self, topic: Hashable) -> bool:
        """Not the end of one victim while it needs the room of others that are leaving."""
        if not (isinstance(topic, tuple) and topic[0] is Topic.HELD_NODE):
            return True
        cluster, pod = self._cluster, self._pod
        row = cluster.nodes.row_of.get(pod.held_on)
        is_reserving = pod.hold is not None and pod.hold.purpose is Purpose.RESERVATION
        if row is None or not (is_reserving or policy_for([pod]).awaits_victims(cluster.pods_on(pod.held_on))):
            return True
        try:
            judge = self.profile.judge(pod)
            return self._has_room(judge, row) or not judge.could_ever_pass()[row]
        except Exception:
            return True  # The attempt will meet it too, and report it on the pod.

    @property
    def _pod(self) -> PodRecord:
        return next(iter(self.units)).pods[0]

    def _watched(self, judge: Judge) -> list[Filter]:
        """The filters of whose change of mind the lot would hear. If another rejects a node, it is diagnosed anew."""
        # A new shape has rules that nothing is filed under.
        is_same = self._cluster.shapes.of(self._pod) is self._shape
        return [
            each
            for each in judge.filters
            if (each.reach is Reach.NODE and (each.plugin in self._foes or not self._causes([each.plugin])))
            or (each.reach is Reach.CLUSTER and each.plugin in self._foes and is_same)
        ]

    def _may_find_victims(self, judge: Judge, watched: Sequence[Filter], rows: Indexes) -> bool:
        cluster, pod = self._cluster, self._pod
        policy = policy_for([pod])
        if not policy.finds_any(cluster) or policy.awaits_victims(cluster.pods_on(pod.held_on)):
            return False
        holders = holders_by_row(cluster, judge.priority, rows) if cluster.holds else {}
        for row in rows.tolist():
            victims = [other for other in cluster.pods_on(cluster.nodes.names[row]) if policy.allows(other)]
            rivals = [other for other in holders.get(row, ()) if other is not pod]
            is_enough = self._has_room(judge, row, victims, rivals)
            if victims and is_enough and all(_might_yield(each, row, victims) for each in watched):
                return True
        return False

    def _has_room(
        self, judge: Judge, row: int, victims: Sequence[PodRecord] = (), rivals: Sequence[PodRecord] = ()
    ) -> bool:
        return all(
            int(self._cluster.resources.of(name).exact_free[row]) + _total(victims, name) - _total(rivals, name) >= need
            for name, need in judge.needs.items()
        )


def _total(pods: Iterable[PodRecord], resource: str) -> int:
    return sum(request_of(pod, resource) for pod in pods)


def _might_yield(each: Filter, row: int, victims: Iterable[PodRecord]) -> bool:
    return each.passes(row) or (each.reach is Reach.CLUSTER and any(map(each.notices, victims)))


def holders_besides(cluster: Cluster, unit: Unit) -> frozenset[Holder]:
    holders = chain(cluster.withheld, *cluster.holds.values())
    return frozenset(pod.gang or pod for pod in holders if is_named(pod) and pod.gang is not unit.gang)


class GangLot(Lot):
    """A gang that was not searched for, because of what its description or the topology says, or for lack of pods."""

    def __init__(self, cluster: Cluster, unit: Unit, topics: Iterable[Hashable]) -> None:
        super().__init__(cluster, unit, unit, [GangArgs.plugin])
        self.topics += topics


class CrampedGangLot(GangLot):
    """Gangs that are alike, and found no room. They are helped only once the counts allow some domain."""

    def __init__(self, cluster: Cluster, unit: Unit, shortfall: "Shortfall", topics: Iterable[Hashable]) -> None:
        super().__init__(cluster, unit, topics)
        self.shortfalls, judges = {unit: shortfall}, shortfall.judges()
        self.may_preempt = shortfall.below > EVICTS_NOBODY
        self.filters = [each for judge in judges for each in judge.filters if each.reach is not Reach.ROW]
        plugins = {each.plugin for each in self.filters} | {judge.refusal[0] for judge in judges if judge.refusal}
        self._listen(self._causes(plugins) | Cause.TOPOLOGY, unit.pods, self.hints)
        if shortfall.is_anchored or not len(cluster.nodes):
            self.hints += [Topic.NODE_COUNT, Topic.LABEL]
        self._held_nodes = {pod.held_on for pod in unit.pods if pod.held_on}
        self.blamed = holders_besides(cluster, unit)
        self._missing = shortfall.count()
        if self.may_preempt and not self._missing.any():
            self.hints.append(Topic.GANG_MEMBER)

    @property
    def _shortfall(self) -> "Shortfall":
        return next(iter(self.shortfalls.values()))

    def remove(self, unit: Unit) -> None:
        del self.units[unit], self.shortfalls[unit]

    def wants(self) -> Iterator[Want]:
        """Nothing else matters while one role lacks room in every domain."""
        shortfall, missing = self._shortfall, self._missing
        for role, judge in enumerate(shortfall.judges()):
            if not judge.refusal and (shortfall.is_pooled or not missing.any() or role == missing.argmax()):
                fixed = (each for each in judge.filters if each.reach is Reach.NODE)
                own = 0 if shortfall.is_pooled and len(missing) > 1 else missing[role]
                yield Want(judge.needs, shortfall.below, _closed(fixed, judge.everywhere), own)

    def is_helped(self, rows: Indexes | None) -> bool:
        self._missing = self._shortfall.count()
        if self._missing.any() or not self._shortfall.allows_domain_of(rows):
            return False
        return bool(self._held_nodes) or self._shortfall.fits_beside_reservations()

    def heeds(self, topic: Hashable) -> bool:
        """Of its victims' ends, only the last."""
        if not (isinstance(topic, tuple) and topic[0] is Topic.HELD_NODE):
            return True
        cluster = self._cluster
        if topic[1] not in cluster.nodes.row_of:
            return True
        nodes = chain([topic[1]], self._held_nodes)
        is_over = not any(pod.being_preempted for node in nodes for pod in cluster.pods_on(node))
        return is_over and self._shortfall.awaits_victims
