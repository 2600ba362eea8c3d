"""Order by urgency within a queue, as the preset `batch` has it outside them."""

from math import inf

from moorage.api.queues.kueue import KueuePolicy
from moorage.engine.parking.waiting_line import WaitingLine
from moorage.engine.quota.line import InOrder, Place
from moorage.engine.units import Unit
from moorage.state.cluster import Cluster
from moorage.state.queues.tree import Queue


def evicts_by_age(queue: Queue) -> bool:
    """Whether older work may evict what newer work may not."""
    policy = queue.spec.policy
    return isinstance(policy, KueuePolicy) and policy.preemption.within_cluster_queue == "LowerOrNewerEqualPriority"


def _keeps_to_age(queue: Queue) -> bool:
    """Newer work that went first would be held up, or evicted at once by the work that it passed."""
    return queue.spec.is_strict or evicts_by_age(queue)


def urgent_place(line: WaitingLine, unit: Unit, queue: Queue, by_age: Place) -> Place:
    """As of now. Urgency comes after priority and before age."""
    return by_age if _keeps_to_age(queue) else (*by_age[:2], *line.place_of(unit)[1:3], *by_age[2:])


class MostUrgent(InOrder):
    """Parked units of one queue and priority. Which is first changes with time."""

    def __init__(self, cluster: Cluster, clock: WaitingLine, queue: Queue) -> None:
        super().__init__()
        self._columns, self._clock, self._queue = WaitingLine(cluster, by_urgency=True), clock, queue
        self._first: Unit | None = None
        """As of the columns' time."""

    def add(self, unit: Unit, place: Place) -> None:
        if unit not in self.places:
            self._columns.add(unit, 0)
        super().add(unit, place)
        self._first = None

    def remove(self, unit: Unit) -> None:
        super().remove(unit)
        self._columns.remove(unit)
        self._first = None

    def first(self) -> Unit | None:
        if len(self.places) < 2 or _keeps_to_age(self._queue):
            return super().first()
        columns = self._columns
        if self._first is None or columns.now != self._clock.now:
            columns.now = self._clock.now
            self._first = min(columns.foremost(self.places, 0, 1, inf, inf), key=columns.place_of)
        return self._first
