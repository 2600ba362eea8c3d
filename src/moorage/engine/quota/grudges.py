"""Who evicted whom, so that evictions cannot go round in a circle."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

from moorage.state.pods import PodRecord, Work
from moorage.state.queues.tree import Queue

Evictors = Mapping[Hashable, int]
"""With the priority of each one's pods."""


def identity(work: Work) -> Hashable:
    """It outlasts an eviction, after which a lone pod comes back under another name."""
    if work.key.kind == "Pod" and (pod := next(iter(work.pods))).owner:
        return work.queue, pod.namespace, pod.owner
    return work.queue, work.key


class Grudges:
    """Work may not evict those that evicted it, directly or through others, until the tree moves on by itself."""

    def __init__(self) -> None:
        self._by_root: dict[Queue, dict[Hashable, Evictors]] = {}

    def evictors_of(self, work: Work, *, borrows: bool = False) -> Evictors:
        """To borrow, it may not undo what was taken from the rest of its queue either."""
        if not (known := self._by_root.get(work.queue.root)):
            return {}
        own = known.get(identity(work), {})
        return {**known[work.queue], **own} if borrows and work.queue in known else own

    def note(self, claimant: Work, pods: Iterable[PodRecord], victims: Sequence[Work]) -> None:
        known = self._by_root.setdefault(claimant.queue.root, {})
        evictors = {**self.evictors_of(claimant), identity(claimant): min(pod.priority for pod in pods)}
        for queue in {each.queue for each in victims} - {claimant.queue}:
            known[queue] = {**known.get(queue, {}), identity(claimant): evictors[identity(claimant)]}
        for victim in map(identity, victims):
            known[victim] = {
                each: priority for each, priority in {**known.get(victim, {}), **evictors}.items() if each != victim
            }

    def forget(self, root: Queue | None = None) -> None:
        """A pod of that tree has gone unforced, or else the queues were edited."""
        if root is None:
            self._by_root.clear()
        else:
            self._by_root.pop(root, None)
