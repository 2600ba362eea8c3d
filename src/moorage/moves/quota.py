"""A replacement keeps its pod's flavors, so a move changes no account. But its queue must admit it once more."""

from collections.abc import Hashable, Sequence
from functools import partial

from moorage.api.queues.model import Assignment
from moorage.queues.dialects import Dialects
from moorage.queues.flavoring import Flavoring
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.queues import Queues


class Readmission:
    def __init__(self, cluster: Cluster, queues: Queues, *, live: bool) -> None:
        self._cluster, self._queues = cluster, queues
        self._dialects, self._flavoring = Dialects(queues), Flavoring(queues, live=live)
        self._admitted: set[Hashable] = set()

    def lift(self, pod: PodRecord, work: Work) -> None:
        """Within a trial: unplace it, and keep it to the nodes of the flavors that it had."""
        if flavors := self._flavors(work, [pod]):
            self._queues.admit(work, flavors, work.admitted)
        self._cluster.unplace(pod)
        if flavors:
            self._cluster.on_rollback(partial(setattr, pod, "traits", pod.traits))
            self._flavoring.give([pod], flavors)

    def why_not(self, work: Work, pods: Sequence[PodRecord]) -> str:
        """Why the replacements of these placed pods would not be admitted at once, evicting nobody."""
        if work.terms.admission:
            return ""  # Its Workload keeps the quota meanwhile.
        if obstacle := self._queues.obstacle_to(work):
            return f"would not be admitted again: {obstacle}"
        flavors = self._flavors(work, pods)
        charges = [tuple(work.charges[pod].amounts.items()) for pod in pods if pod in work.charges]
        key = work.queue, work.priority, len(work.charges), *charges, *(pod.traits for pod in pods)
        if key in self._admitted:
            return ""
        with self._cluster.trial():
            self._cluster.lift(pod for pod in pods if pod.node)
            self._queues.keep(work, {})
            with self._flavoring.supposing(pods, {}):
                ways = self._dialects[work.queue.project].ways(work, pods)
                if not any(not way.victims and _keeps(way.flavors, flavors) for way in ways):
                    return f"would not be admitted again: {work.queue.key} has no quota left for what it holds"
        self._admitted.add(key)
        return ""

    def _flavors(self, work: Work, pods: Sequence[PodRecord]) -> Assignment:
        return {work.pods[pod]: own for pod in pods if (own := self._queues.flavors_of(pod))}


def _keeps(offered: Assignment, held: Assignment) -> bool:
    return all(own.items() <= offered.get(pod_set, {}).items() for pod_set, own in held.items())
