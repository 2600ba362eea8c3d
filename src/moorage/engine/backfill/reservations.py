"""The reservations, when each is expected to be ready, and for how long its room can be lent.

The cluster's table of holds is the only record of them. This follows it, so a hold may end anywhere.
"""

from collections.abc import Iterator
from math import inf

from moorage.engine.backfill.forecast import Viewpoint, ready_at
from moorage.engine.pod_cache import PodCache
from moorage.engine.unit_terms import AT_ONCE, Loan
from moorage.engine.units import Unit
from moorage.state.pods import Holder, PodRecord

BLIND_LOAN_SECONDS = 60.0
"""For how long room is lent while the start is unknown. That is the most by which a borrower can delay it."""


def viewpoint_of(unit: Unit, now: float) -> Viewpoint:
    priority = min([pod.priority for pod in unit.pods])
    # In a queue, priority alone does not say whom it may evict.
    preempts = unit.profile.preempts and all(pod.may_preempt and not pod.work for pod in unit.pods)
    return Viewpoint(now, priority, priority if preempts else -inf)


class Reservation:
    def __init__(self, unit: Unit, nodes: set[str]) -> None:
        self.unit, self.nodes = unit, nodes
        self.starts_at = inf
        self.promised: float | None = None
        """The start that was first expected."""
        self.ready: dict[str, tuple[float, float]] = {}
        """By node, when it has the room, and when the next of its pods should end, which may change that."""
        self.recalled_among: frozenset[PodRecord] = frozenset()
        """What ran on its nodes when borrowers were last to be evicted, so that a vain search is not repeated."""

    @property
    def has_slipped(self) -> bool:
        return self.promised is not None and self.starts_at > self.promised + BLIND_LOAN_SECONDS


class Reservations:
    """Times are Unix times."""

    def __init__(self, cache: PodCache) -> None:
        self.by_holder: dict[Holder, Reservation] = {}
        self.ended = 0
        self.next_change = inf
        self._cache, self._cluster = cache, cache.cluster
        self._version = self._cursor = self._epoch = -1
        self._now = 0.0

    def follow(self, now: float) -> list[Reservation]:
        """Catch up with the cluster. Returns those whose outlook may have changed."""
        cluster, self._now = self._cluster, now
        if is_regrouped := self._version != cluster.reservations_version:
            self._regroup()
        elif not self.by_holder or (
            self._cursor == cluster.log.end and now < self.next_change and self._epoch == cluster.load_epoch
        ):
            return []
        rows = cluster.log.since(self._cursor) if self._epoch == cluster.load_epoch else None
        moved = None if rows is None else {cluster.nodes.names[row] for row in rows}
        self._cursor, self._epoch, changed = cluster.log.cursor(), cluster.load_epoch, []
        is_due = now >= self.next_change
        for each in self.by_holder.values():
            stale = each.nodes if moved is None or not each.ready else each.nodes & moved
            if is_due:
                stale = stale | {node for node, (_, until) in each.ready.items() if until <= now}
            if stale:
                self._reckon(each, stale)
                changed.append(each)
        if changed or is_regrouped:
            changes = (until for each in self.by_holder.values() for _, until in each.ready.values())
            self.next_change = min(changes, default=inf)
        return changed

    def loans(self) -> list[Loan]:
        """The longest first. Each has the lenders of those before it too."""
        now, loans, lenders = self._now, [], frozenset[Holder]()
        windows = [
            (each.starts_at - now if each.starts_at < inf else BLIND_LOAN_SECONDS, holder)
            for holder, each in self.by_holder.items()
        ]
        for window, holder in sorted(windows, key=lambda pair: -pair[0]):
            if window > AT_ONCE:
                lenders |= {holder}
                loans.append(Loan(window, lenders))
        return loans

    def pods_on(self, reservation: Reservation) -> Iterator[PodRecord]:
        return (pod for node in reservation.nodes for pod in self._cluster.pods_on(node))

    def _regroup(self) -> None:
        self._version = self._cluster.reservations_version
        held: dict[Holder, list[PodRecord]] = {}
        for pod in self._cluster.reserved_for:
            held.setdefault(pod.gang or pod, []).append(pod)
        known, self.by_holder = self.by_holder, {}
        for holder, pods in held.items():
            if unit := self._cache.unit_of(pods[0]):
                nodes, old = {pod.held_on for pod in pods}, known.get(holder)
                is_same = old is not None and old.unit is unit and old.nodes == nodes
                self.by_holder[holder] = old if old and is_same else Reservation(unit, nodes)
        self.ended += len(known.keys() - self.by_holder.keys())

    def _reckon(self, reservation: Reservation, nodes: set[str]) -> None:
        cluster, now = self._cluster, self._now
        viewpoint = viewpoint_of(reservation.unit, now)
        for node in nodes:
            ends = [end for pod in cluster.pods_on(node) if (end := pod.ends_at) > now]
            reservation.ready[node] = ready_at(cluster, node, viewpoint), min(ends, default=inf)
        reservation.starts_at = max(reservation.ready.values())[0]
        if reservation.promised is None:
            reservation.promised = reservation.starts_at
