"""The objects that a job's owner would submit. Nothing here is told how long the job really runs."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.devices import is_gpu
from moorage.api.errors import InputError
from moorage.api.gangs.model import NetworkTopology
from moorage.api.gangs.volcano import GROUP_NAME, PodGroup, PodGroupSpec
from moorage.api.meta import Object, ObjectMeta, OwnerReference
from moorage.api.node import GPU, Toleration
from moorage.api.pod import Container, Pod, PodSpec, Resources
from moorage.api.policy import PriorityClass
from moorage.api.quantity import ResourceList, scheduling_units
from moorage.api.requests import pod_requests
from moorage.api.run_times import ESTIMATE
from moorage.simulation.playback.gpus import claimed_gpus, gpu_supplies
from moorage.simulation.playback.routes import Route, Routes
from moorage.simulation.playback.trace import Ask
from moorage.simulation.world import World

MOST_PODS = 100_000
_PREFIX = "replayed"
_OWNER_KIND = "ReplayedJob"


class Form(NamedTuple):
    """What the jobs with one `Ask` share."""

    pods: int
    spec: PodSpec
    route: Route
    group: PodGroupSpec | None
    totals: tuple[int, int, int]
    """GPUs, millicores and bytes."""


class Submission(NamedTuple):
    group: PodGroup | None
    pods: list[Pod]


def priority_classes(asks: Iterable[Ask]) -> Iterator[Object]:
    """A pod can have a priority only through a class."""
    for value in sorted({ask.priority for ask in asks if isinstance(ask.priority, int)}):
        yield PriorityClass(ObjectMeta(name=_class_for(value)), value)


def without_names(message: str) -> str:
    return re.sub(rf'(?:(?:gang|[Pp]ods?|PodGroup) )?"?(?:[\w-]+/)?{_PREFIX}-[0-9]+(?:-[0-9]+)?"?', "the job", message)


def _class_for(value: int) -> str:
    return f"{_PREFIX}-priority-{value}"


class Submitter:
    def __init__(self, world: World, routes: Routes) -> None:
        self._routes, self._forms = routes, dict[Ask, Form]()
        self._may_move = world.engine.moves_pods
        self._classes = {each.key for each in world.prepared.inventory.all(PriorityClass)}
        cluster, count = world.engine.cluster, len(world.engine.cluster.nodes)
        self._cluster, supplies = cluster, gpu_supplies(cluster)
        self.gpu_kinds = [each.resource for each in supplies]
        self._taint = supplies[0].taint if supplies else GPU
        self._names = (self.gpu_kinds[0] if self.gpu_kinds else GPU, "cpu", "memory")
        room = {name: cluster.resources.of(name).allocatable[:count].tolist() for name in self._names}
        if supplies:
            room[self._names[0]] = supplies[0].allocatable.tolist()
        for pod in world.engine.pods.values():
            for name in room if pod.stays_with_its_node and pod.row >= 0 else ():
                room[name][pod.row] -= pod.traits.demand.requests.get(name, 0)
        sizes = zip(cluster.nodes.records, *room.values(), strict=True)
        self._node_sizes = {tuple(map(int, size)) for node, *size in sizes if not node.unschedulable}

    def form_of(self, ask: Ask) -> Form:
        """Raises InputError."""
        if (form := self._forms.get(ask)) is None:
            form = self._forms[ask] = self._form(ask)
        return form

    def submission(self, number: int, attempt: int, ask: Ask, submit: float, estimate: float | None) -> Submission:
        form, name, created = self.form_of(ask), f"{_PREFIX}-{number}", datetime.fromtimestamp(submit, UTC)
        namespace, labels, annotations = form.route.namespace, form.route.labels, dict(form.route.annotations)
        if estimate:
            annotations[ESTIMATE] = f"{estimate:.3f}"
        group = None
        if form.group:
            annotations[GROUP_NAME] = name
            group = PodGroup(ObjectMeta(name, "", namespace, name, "", labels, creation_timestamp=created), form.group)
        # Only a pod with a controller is moved, and here the store is that.
        owners = (OwnerReference(kind=_OWNER_KIND, name=name, uid=name, controller=True),) if self._may_move else ()
        metas = (
            ObjectMeta(
                f"{name}-{rank}", "", namespace, f"{name}-{rank}-{attempt}", "", labels, annotations, owners, created
            )
            for rank in range(form.pods)
        )
        return Submission(group, [Pod(meta, form.spec) for meta in metas])

    def _form(self, ask: Ask) -> Form:
        route, pods = self._routes.to(ask), ask.pods or self._fewest_pods(ask)
        if pods > MOST_PODS:
            raise InputError(f"the job would have {pods:,} pods; the limit is {MOST_PODS:,}")
        spec = ask.template.pod.spec if ask.template else self._spec(ask, pods)
        if isinstance(ask.priority, int):
            spec = replace(spec, priority_class_name=_class_for(ask.priority))
        elif ask.priority in self._classes:
            spec = replace(spec, priority_class_name=ask.priority)
        elif ask.priority:
            route = self._routes.with_priority(route, ask.priority)
        group = None
        if pods > 1:
            tier, level = (None, ask.tier) if isinstance(ask.tier, str) else (ask.tier, "")
            topology = None if ask.tier is None else NetworkTopology("hard", tier, level)
            group = PodGroupSpec(pods, {}, topology, (), route.volcano_queue, spec.priority_class_name)
        each = scheduling_units(pod_requests(spec))
        gpus = sum(amount for name, amount in each.items() if is_gpu(name))
        gpus += claimed_gpus(self._cluster, route.namespace, spec)
        return Form(pods, spec, route, group, (gpus * pods, each.get("cpu", 0) * pods, each.get("memory", 0) * pods))

    def _spec(self, ask: Ask, pods: int) -> PodSpec:
        gpu, (gpus, cpu, memory) = self._names[0], (-(-total // pods) for total in (ask.gpus, ask.cpu, ask.memory))
        milli = {name: each for name, each in zip(self._names, (gpus * 1000, cpu, memory * 1000), strict=True) if each}
        resources = Resources(ResourceList(milli), ResourceList({gpu: milli[gpu]} if gpus else {}))
        # As the API server's ExtendedResourceToleration would add it.
        tolerations = (Toleration(self._taint, "Exists", effect="NoSchedule"),) if gpus else ()
        return PodSpec((Container("job", "job", resources),), tolerations=tolerations)

    def _fewest_pods(self, ask: Ask) -> int:
        """They are equal, so their number divides the GPUs. Where no number helps, one pod is refused for its size."""
        totals = ask.gpus, ask.cpu, ask.memory
        counts = (
            max([-(-total // room) for total, room in zip(totals, size, strict=True) if total], default=1)
            for size in self._node_sizes
            if all(room > 0 for total, room in zip(totals, size, strict=True) if total)
        )
        least = min(counts, default=1)
        if least > MOST_PODS:
            return 1
        return next(
            (count for count in range(least, min(ask.gpus, MOST_PODS) + 1) if not ask.gpus % count),
            1 if ask.gpus else least,
        )
