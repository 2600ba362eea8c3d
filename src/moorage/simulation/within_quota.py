"""Holds the replicas of a count to their queue: each needs its quota without evicting, and its flavor's nodes."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from moorage.api.gangs import member_of, volcano
from moorage.api.meta import Object
from moorage.api.queues.marks import marks_in
from moorage.capacity.copies import TrackedReplica
from moorage.queues.dialect import Way
from moorage.queues.dialects import Dialects
from moorage.queues.flavoring import Flavoring
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord, Work, WorkKey
from moorage.state.queues.queues import Queues
from moorage.workloads.kinds import kind_of


class QuotaGate:
    """A `Gate` for one workload. Its replicas' owners are not in the cluster, so their pods bear its marks."""

    def __init__(self, cluster: Cluster, queues: Queues, workload: Object) -> None:
        self._cluster, self._queues = cluster, queues
        self._dialects, self._flavoring = Dialects(queues), Flavoring(queues)
        meta = workload.metadata
        self._key = WorkKey(workload.kind, meta.namespace, meta.name)
        self._marks = {**marks_in(meta.annotations), **marks_in(meta.labels)}
        if named := kind_of(workload).queue(workload):
            self._marks[volcano.QUEUE_NAME] = named

    def concerns(self, copy: TrackedReplica) -> bool:
        for pod, source in copy.items():
            gang = member.gang if (member := member_of(source)) else None
            group = gang and self._cluster.owners.get(WorkKey(gang.kind.kind, gang.namespace, gang.owner))
            pod.marks = {**pod.marks, **self._marks, **(group.marks if group else {})}
            self._queues.join(pod)
        return any(pod.work for pod in copy)

    def admit(self, copy: TrackedReplica, place: Callable[[], str]) -> tuple[str, bool]:
        pods = [pod for pod in copy if pod.work]
        work = self._as_one(pods)
        if obstacle := self._queues.obstacle_to(work) or _held_up(work, pods):
            return obstacle, True
        dialect, reason, needs_victims = self._dialects[work.queue.key.project], "", False
        for way in list(dialect.ways(work, pods)):
            if way.victims:
                needs_victims = True
                continue
            with self._cluster.trial() as trial:
                self._take(work, way)
                if not (why := place()):
                    trial.commit()
                    return "", False
            self._flavoring.give(pods, {})
            reason = reason or why
        if reason:
            return reason, False
        return f"{work.queue.key} has no more quota unless it evicts" if needs_victims else dialect.why_not(
            work, pods
        ), True

    def _as_one(self, pods: Sequence[PodRecord]) -> Work:
        """Pods that are alike form a pod set."""
        first = pods[0].work
        assert first
        work, pod_sets = Work(self._key, first.queue), dict[int, str]()
        terms = replace(first.terms, admission=None)
        for pod in pods:
            work.add(pod, pod_sets.setdefault(id(pod.traits), str(len(pod_sets))), terms)
        return work

    def _take(self, work: Work, way: Way) -> None:
        for pod, pod_set in work.pods.items():
            assert pod.work
            flavors = {pod.work.pods[pod]: way.flavors.get(pod_set, {})}
            self._queues.admit(pod.work, flavors, 0)
            self._flavoring.give([pod], flavors)


def _held_up(work: Work, pods: Sequence[PodRecord]) -> str:
    queue = work.queue
    if not queue.spec.is_strict or len(queue.works) <= len(queue.running) + 1:
        return ""
    own = {pod.work for pod in pods}
    ahead = (each for each in queue.works if not each.charges and each not in own and each.priority >= work.priority)
    first = next(ahead, None)
    return f"{queue.key} keeps strict order, and {first.key} waits in it" if first else ""
