"""Custom resources that a file of kinds describes: sets of like pods, which an operator replaces one at a time."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import cast

from msgspec.structs import replace

from moorage.api.meta import Object, ObjectMeta
from moorage.api.pod import Container, Pod, PodTemplate
from moorage.api.selectors import Selector
from moorage.api.storage import ClaimSource, PersistentVolumeClaim, Volume
from moorage.api.taught import MAIN, POD, PodSet, Taught
from moorage.workloads.changes import Pace, Pods, Roller, Update, Wanted, WorkloadEdit
from moorage.workloads.errors import FieldError, Unplannable
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import WorkloadKind
from moorage.workloads.kinds.making import PodMaker, Shortfall, is_active, is_made_from
from moorage.workloads.kinds.reconciler import Reconciler, stand_in


class _Reconciler(Reconciler[Taught]):
    def successor(self, pod: Pod) -> Wanted | None:
        """A pod that runs shows what its operator makes better than any description does."""
        pod_set = _set_of(self.workload, pod.metadata)
        if pod_set is None or not (pod.is_new or pod.key in self.outdated):
            return stand_in(pod)
        return self.remade(pod, cast(Pod, _replica(self.workload, pod_set, pod.metadata.name)[-1]))

    def lose(self, pod: Pod) -> None:
        if wanted := self.successor(pod):
            self.renew(wanted)


class _Roller(Roller):
    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self.replicas = len(self.old) + len(self.new)

    def act(self) -> None:
        if self.old and not self.awaited:
            slot = max(self.old, key=lambda name: (name in self.ailing, _age(name)))
            self.retire(slot)
            self.launch(slot)


class TaughtKind(WorkloadKind[Taught]):
    count_field = None
    reconciler = _Reconciler
    pods_path = ("podSets",)

    def __init__(self, model: type[Taught]) -> None:
        self.model = model

    def extent(self, workload: Taught) -> Sequence[object]:
        return [each.count for each in workload.derived.pod_sets]

    def templates(self, workload: Taught) -> list[PodTemplate]:
        return [each.template for each in workload.derived.pod_sets]

    def selector(self, workload: Taught) -> Selector | None:
        shared = [set(each.selector.items()) for each in workload.derived.pod_sets]
        return Selector.of_labels(dict(set.intersection(*shared))) if shared else None

    def expand(self, workload: Taught, inventory: Inventory) -> Sequence[Object]:
        derived, where = workload.derived, workload.lesson.location
        if derived.unmet:
            raise Unplannable(f"{where} describes only those where {derived.unmet}")
        if fault := derived.fault:
            earlier = _earlier(workload, inventory)
            if workload.is_new or (earlier is not workload and not earlier.derived.fault):
                raise FieldError(fault.field, f"{fault.cause} (as {where} reads it)")
            raise Unplannable(f"{fault} (as {where} reads it)")
        return ()

    def manages(self, other: Object, inventory: Inventory) -> bool:
        """A StatefulSet that the operator has made goes on making its pods, until a file changes them."""
        owner = inventory.owner_of(other) if other.metadata.controller else None
        if not isinstance(owner, self.model) or not _is_touched(owner, inventory):
            return False
        template = getattr(getattr(other, "spec", None), "template", None)
        versions = (owner, _earlier(owner, inventory))
        return isinstance(template, PodTemplate) and any(_set_of(each, template.metadata) for each in versions)

    def reconcile(self, workload: Taught, inventory: Inventory) -> Shortfall:
        if workload.derived.fault:  # A fleet reconciles without expanding first.
            self.expand(workload, inventory)
        earlier, is_touched = _earlier(workload, inventory), _is_touched(workload, inventory)
        deputies = [] if is_touched else _delegated(workload, inventory)
        seen: set[str] = set()
        active, surplus, lacking = list[Pod](), list[Pod](), list[tuple[PodSet, int]]()
        outdated: dict[str, PodSet] = {}
        for pod_set in workload.derived.pod_sets:
            pods = _members(workload, pod_set, inventory, seen)
            if any(_selects(pod_set, each.metadata) for each in deputies):
                continue
            active += pods
            surplus += pods[pod_set.count :]
            lacking.append((pod_set, max(0, pod_set.count - len(pods))))
            kept = pods[: pod_set.count] if is_touched else ()
            outdated |= {pod.metadata.name: pod_set for pod in kept if _is_outdated(pod, pod_set, earlier)}
        dropped = [pod for each in earlier.derived.pod_sets for pod in _members(workload, each, inventory, seen)]
        # An operator has its reasons for a spare pod in a dump, such as an upgrade.
        surplus = [*surplus, *dropped] if is_touched else []
        shortfall = Shortfall(sum(number for _, number in lacking), _made(workload, lacking, inventory))
        if surplus or outdated:
            update = _update(workload, outdated) if outdated else None
            shortfall.change = WorkloadEdit(workload, [*active, *dropped], surplus, update)
        return shortfall


def _earlier(workload: Taught, inventory: Inventory) -> Taught:
    return cast(Taught, (inventory.history and inventory.history.earlier(workload)) or workload)


def _is_touched(workload: Taught, inventory: Inventory) -> bool:
    return workload.is_new or _earlier(workload, inventory).derived.pod_sets != workload.derived.pod_sets


def _selects(pod_set: PodSet, meta: ObjectMeta) -> bool:
    return pod_set.selector.items() <= meta.labels.items()


def _set_of(workload: Taught, meta: ObjectMeta) -> PodSet | None:
    return next((each for each in workload.derived.pod_sets if _selects(each, meta)), None)


def _delegated(workload: Taught, inventory: Inventory) -> list[PodTemplate]:
    """The templates of the workloads that it owns."""
    kinds = (each for each in inventory.types if each is not Pod and "spec" in each.__struct_fields__)
    owned = (each for kind in kinds for each in inventory.owned_by(workload, kind))
    templates = (getattr(getattr(each, "spec"), "template", None) for each in owned)  # noqa: B009 - each has its own
    return [each for each in templates if isinstance(each, PodTemplate)]


def _members(workload: Taught, pod_set: PodSet, inventory: Inventory, seen: set[str]) -> list[Pod]:
    """The last to go come first. A pod is in the first set that selects it."""
    meta, prefix = workload.metadata, f"{workload.kind}/"

    def is_anothers(pod: Pod) -> bool:
        top = inventory.workload_of(pod) or ""
        return top.startswith(prefix) and top != prefix + meta.name

    selected = inventory.selected(meta.namespace, Selector.of_labels(pod_set.selector))
    pods = [pod for pod in selected if is_active(pod) and pod.key not in seen and not is_anothers(pod)]
    seen.update(pod.key for pod in pods)
    return sorted(pods, key=lambda pod: _age(pod.metadata.name))


def _age(name: str) -> tuple[int, str]:
    """Orders names that differ only in their ordinals."""
    return len(name), name


def _is_outdated(pod: Pod, pod_set: PodSet, earlier: Taught) -> bool:
    template = pod_set.template
    if not earlier.is_new and (before := _set_of(earlier, pod.metadata)):
        # Less the annotations, which a snapshot drops.
        return (before.template.spec, before.template.metadata.labels) != (template.spec, template.metadata.labels)
    spec, actual = template.spec, pod.spec
    containers = tuple(_as_in(actual.containers, each) for each in spec.containers)
    init_containers = tuple(_as_in(actual.init_containers, each) for each in spec.init_containers)
    completed = replace(spec, containers=containers, init_containers=init_containers)
    return not is_made_from(replace(template, spec=completed), pod)


def _as_in(actual: Sequence[Container], wanted: Container) -> Container:
    """With the name and the image that were left to the operator."""
    found = next((each for each in actual if wanted.name in (each.name, MAIN, "")), None)
    return replace(wanted, name=found.name, image=wanted.image or found.image) if found else wanted


def _update(workload: Taught, outdated: dict[str, PodSet]) -> Update:
    return Update(
        {f"{workload.metadata.namespace}/{name}" for name in outdated},
        lambda name: _replica(workload, outdated[name], name),
        Pace(0, 1),
        _Roller,
        lambda pod: pod.metadata.name,
    )


def _made(workload: Taught, lacking: list[tuple[PodSet, int]], inventory: Inventory) -> Iterator[Object]:
    namespace, taken = workload.metadata.namespace, set[str]()

    def is_free(name: str) -> bool:
        pod = inventory.find(Pod, namespace, name)
        return name not in taken and not (pod and is_active(pod))

    for pod_set, number in lacking:
        numbered = (f"{pod_set.name}-{ordinal}" for ordinal in count(pod_set.first_ordinal))
        names = filter(is_free, numbered) if pod_set.name else inventory.pod_names(namespace, workload.metadata.name)
        for name in islice(names, number):
            taken.add(name)
            yield from _replica(workload, pod_set, name)


def _replica(workload: Taught, pod_set: PodSet, name: str) -> list[Object]:
    """Its claims, and then the pod."""
    namespace, spec = workload.metadata.namespace, pod_set.template.spec
    claims = [
        PersistentVolumeClaim(ObjectMeta(each.name.replace(POD, name), namespace=namespace), each.spec)
        for each in pod_set.claims
    ]
    mounted = (
        Volume(name=each.metadata.name, persistent_volume_claim=ClaimSource(each.metadata.name)) for each in claims
    )
    spec = replace(spec, volumes=(*mounted, *spec.volumes)) if claims else spec
    return [*claims, PodMaker(workload, pod_set.template).make(name, spec)]
