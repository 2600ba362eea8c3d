"""What a queue's controller does to the work that it evicts: it undoes the admission, and the work waits again."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

from msgspec.structs import replace

from moorage.api.gangs import kueue
from moorage.api.pod import Pod
from moorage.api.queues.kueue import Steering, Workload, WorkloadStatus
from moorage.api.topology import KueueTopology
from moorage.engine.events import Upserted
from moorage.simulation.results import PlannedPod
from moorage.simulation.world import World
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.queues import Queues
from moorage.workloads.changes import Wanted
from moorage.workloads.kinds.reconciler import stand_in


class QueueController:
    def __init__(self, world: World, queues: Queues) -> None:
        self._world, self._queues, self._inventory = world, queues, world.prepared.inventory
        self._revoked: dict[str, Workload] = {}

    def drained(self) -> list[PodRecord]:
        """The placed pods of the work whose ClusterQueue or LocalQueue says HoldAndDrain."""
        return [pod for work, _ in self._queues.draining_works() for pod in work.charges if pod.node]

    def requeue(self, victims: Sequence[PodRecord]) -> dict[str, Wanted]:
        """Before they are evicted. By key, the pods that wait in their stead; Kueue suspends work, so none fails."""
        pods, waiting = self._world.pods, dict[str, Wanted]()
        for pod in victims:
            if pod.work and pod.work.queue.key.project == "kueue" and pod.owner and not pod.is_terminating:
                waiting[pod.key] = stand_in(self._as_submitted(pods[pod.key], pod, pod.work))
        for work in dict.fromkeys(pod.work for pod in victims if pod.work):
            if (workload := self._workload_of(work)) and workload.key not in self._revoked:
                self._revoked[workload.key] = workload
                self._world.engine.handle(Upserted(replace(workload, status=WorkloadStatus())))
        return waiting

    def take_back(self) -> None:
        for workload in self._revoked.values():
            self._world.engine.handle(Upserted(workload))
        self._revoked.clear()

    def label(self, decisions: Iterable[tuple[str, PlannedPod]]) -> None:
        """Of a pod's several flavors, that of its devices says most about where it runs."""
        for key, planned in decisions:
            if (pod := self._world.engine.pods.get(key)) and pod.work:
                planned.queue = pod.work.queue.name
                if flavors := self._queues.flavors_of(pod):
                    planned.flavor = flavors[_most_telling(*flavors)]

    def _as_submitted(self, source: Pod, pod: PodRecord, work: Work) -> Pod:
        """Without what Kueue added for its flavors. Only its Workload tells whether it had asked for the same."""
        if source.is_new or not (work.terms.admission or kueue.is_admitted(source)):
            return source
        workload, spec = self._workload_of(work), source.spec
        sets = workload.spec.pod_sets if workload else ()
        own = next((each.template.spec for each in sets if len(sets) == 1 or each.name == work.pods[pod]), Steering())
        flavors = list(filter(None, map(self._queues.flavors.get, self._queues.flavors_of(pod).values())))
        topologies = filter(None, (self._inventory.find(KueueTopology, "", each.topology) for each in flavors))
        labels = {key for each in flavors for key in each.node_labels}
        labels.update(level.node_label for each in topologies for level in each.spec.levels)
        added = {toleration for each in flavors for toleration in each.tolerations}.difference(own.tolerations)
        selector = {key: value for key, value in spec.node_selector.items() if key not in labels} | own.node_selector
        tolerations = tuple(each for each in spec.tolerations if each not in added)
        return replace(source, spec=replace(spec, node_selector=selector, tolerations=tolerations))

    def _workload_of(self, work: Work) -> Workload | None:
        return self._admitted.get(work.key) if work.terms.admission else None

    @cached_property
    def _admitted(self) -> dict[tuple[str, str, str], Workload]:
        """By each key that its work may have: an owner's, or that of the pod group of its name."""
        return {
            (kind, each.metadata.namespace, name): each
            for each in self._inventory.all(Workload)
            if each.status.admission and each.since("Finished") is None
            for kind, name in (
                ("PodGroup", each.metadata.name),
                *((owner.kind, owner.name) for owner in each.metadata.owner_references),
            )
        }


@lru_cache(256)
def _most_telling(*resources: str) -> str:
    return min(resources, key=lambda each: ("/" not in each, each))
