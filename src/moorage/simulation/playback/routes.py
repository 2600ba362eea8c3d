"""How a job names its queue, in the words of whichever project the queue belongs to."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.api.errors import InputError
from moorage.api.gangs.volcano import QUEUE_NAME as VOLCANO_QUEUE
from moorage.api.meta import Labels, Object, ObjectMeta
from moorage.api.queues.kai import KaiQueue
from moorage.api.queues.kueue import ClusterQueue, LocalQueue, LocalQueueSpec, WorkloadPriorityClass
from moorage.api.queues.marks import KAI_QUEUE, KUEUE_PRIORITY, KUEUE_QUEUE
from moorage.api.queues.volcano import VolcanoQueue
from moorage.simulation.playback.trace import Ask


class Route(NamedTuple):
    namespace: str
    labels: Labels = {}
    annotations: dict[str, str] = {}

    @property
    def volcano_queue(self) -> str:
        return self.annotations.get(VOLCANO_QUEUE, "")


class Routes:
    def __init__(self, objects: Sequence[Object], namespace: str) -> None:
        def names(kind: type[Object]) -> list[str]:
            return [each.key for each in objects if type(each) is kind]

        self._namespace, self._priorities = namespace, names(WorkloadPriorityClass)
        self._by_name: dict[str, list[Route]] = {}
        local = [each for each in objects if type(each) is LocalQueue]
        reached = {each.spec.cluster_queue for each in local}
        self.missing_objects = [
            LocalQueue(ObjectMeta(f"replayed-{name}", namespace=namespace), LocalQueueSpec(name))
            for name in names(ClusterQueue)
            if name not in reached
        ]
        """Kueue takes work only through a LocalQueue, which a trace should not have to know."""
        self._cluster_queues: dict[str, set[str]] = {}
        for queue in (*local, *self.missing_objects):
            meta = queue.metadata
            for name in dict.fromkeys([queue.key, meta.name, queue.spec.cluster_queue]):
                self._by_name.setdefault(name, []).append(Route(meta.namespace, {KUEUE_QUEUE: meta.name}))
                self._cluster_queues.setdefault(name, set()).add(queue.spec.cluster_queue)
        for name in names(KaiQueue):
            self._by_name.setdefault(name, [Route("", {KAI_QUEUE: name})])
        for name in names(VolcanoQueue):
            self._by_name.setdefault(name, [Route("", {}, {VOLCANO_QUEUE: name})])

    @property
    def names(self) -> Collection[str]:
        return self._by_name.keys()

    def to(self, ask: Ask) -> Route:
        """Raises InputError. A job that names no queue goes to the default one, if there is one."""
        namespace = ask.template.namespace if ask.template else self._namespace
        usual = (f"{namespace}/default", "default-queue", *(() if "default" in self._cluster_queues else ("default",)))
        names = (f"{namespace}/{ask.queue}".lower(), ask.queue.lower()) if ask.queue else usual
        name = next(filter(self._by_name.__contains__, names), "")
        routes = self._by_name.get(name, [Route("")])
        if len(self._cluster_queues.get(name, ())) > 1:
            keys = " or ".join(f"{each.namespace}/{each.labels[KUEUE_QUEUE]}" for each in routes[:3])
            raise InputError(f"queue: {name} leads to several ClusterQueues; write {keys}")
        route = next((each for each in routes if each.namespace == namespace), routes[0])
        own = ask.template.pod.metadata if ask.template else ObjectMeta()
        return Route(route.namespace or namespace, own.labels | route.labels, own.annotations | route.annotations)

    def with_priority(self, route: Route, name: str) -> Route:
        if name not in self._priorities:
            raise InputError(f"priority: the cluster has no priority class {name!r}; add it to -f")
        return route._replace(labels=route.labels | {KUEUE_PRIORITY: name})

    def unknown(self, asks: Iterable[Ask]) -> Iterator[str]:
        """None if the cluster has no queues: the names then only group the jobs."""
        named = dict.fromkeys(ask.queue for ask in asks) if self._by_name else ()
        return (name for name in named if name and name.lower() not in self._by_name)
