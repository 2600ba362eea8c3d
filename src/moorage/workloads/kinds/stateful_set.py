"""StatefulSets: a pod and its claims for each ordinal."""

from collections.abc import Iterator, Sequence
from typing import cast

from msgspec.structs import replace

from moorage.api.controllers import StatefulSet
from moorage.api.meta import Labels, Object, ObjectMeta
from moorage.api.pod import Pod
from moorage.api.selectors import as_integer
from moorage.api.storage import ClaimSource, ClaimTemplate, PersistentVolumeClaim, Volume
from moorage.workloads.changes import (
    LEFT_MIDWAY,
    ON_DELETE,
    Pods,
    Roller,
    Update,
    WorkloadEdit,
    is_edited,
    is_steered,
    pace,
)
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import WorkloadKind
from moorage.workloads.kinds.making import (
    REVISION_HASH,
    PodMaker,
    Shortfall,
    checked_selector,
    is_active,
    is_made_from,
    pod_made_from,
    stable_hash,
)


class StatefulSetKind(WorkloadKind[StatefulSet]):
    model = StatefulSet
    short_names = ("sts",)
    rolls_out = True
    revised_fields = ("template",)
    revision_label = REVISION_HASH

    def reconcile(self, workload: StatefulSet, inventory: Inventory) -> Shortfall:
        name, spec = workload.metadata.name, workload.spec
        ordinals = range(spec.ordinals.start, spec.ordinals.start + spec.replicas)
        claimed = inventory.claim(workload, Pod, checked_selector(spec.selector, spec.template))
        members = {ordinal: pod for pod in claimed if (ordinal := _ordinal(pod, name)) is not None}
        active = [pod for pod in members.values() if is_active(pod)]
        outdated = _outdated(workload, active, inventory)
        sibling = pod_made_from(spec.template, (pod for pod in active if pod.key not in outdated))

        shortfall = Shortfall(
            pods=spec.replicas - sum(ordinal in ordinals and not pod.is_finished for ordinal, pod in members.items())
        )
        if active and sibling is None and not outdated:
            shortfall.warnings.append(LEFT_MIDWAY)
        revision = (sibling and sibling.metadata.labels.get(REVISION_HASH)) or f"{name}-{stable_hash(spec.template)}"
        maker = PodMaker(workload, spec.template, {REVISION_HASH: revision})
        surplus = [pod for ordinal, pod in members.items() if ordinal not in ordinals and is_active(pod)]
        if surplus or outdated:
            update = _update(workload, outdated, maker) if outdated else None
            shortfall.change = WorkloadEdit(workload, active, surplus, update)

        def objects() -> Iterator[Object]:
            unplaced = None
            for ordinal in ordinals:
                pod = inventory.find(Pod, workload.metadata.namespace, f"{name}-{ordinal}")
                if pod is None or (pod.is_finished and ordinal in members):
                    yield from (made := _replica(workload, ordinal, maker))
                    pod = cast(Pod, made[-1])
                    if unplaced is not None and spec.pod_management_policy == "OrderedReady":
                        shortfall.waits_for[pod.key] = unplaced
                elif ordinal not in members:
                    shortfall.warnings.append(f"it cannot make {pod.metadata.name}: another pod has that name")
                elif not is_active(pod):
                    shortfall.warnings.append(f"{pod.metadata.name} is terminating; its replacement is not planned")
                if not pod.spec.node_name:
                    unplaced = pod.key

        shortfall.objects = objects()
        return shortfall


def _outdated(stateful_set: StatefulSet, pods: list[Pod], inventory: Inventory) -> set[str]:
    history = inventory.history
    if is_edited(stateful_set, pods, history):
        return {pod.key for pod in pods}
    if not is_steered(stateful_set, history, "update_strategy"):
        return set()
    if history and (revision := history.update_revision(stateful_set)):
        return {pod.key for pod in pods if pod.metadata.labels.get(REVISION_HASH) != revision}
    return {pod.key for pod in pods if not is_made_from(stateful_set.spec.template, pod)}


def _update(stateful_set: StatefulSet, outdated: set[str], maker: PodMaker) -> Update:
    strategy = stateful_set.spec.update_strategy
    limit = strategy.rolling_update.max_unavailable
    return Update(
        outdated,
        lambda ordinal: _replica(stateful_set, int(ordinal), maker),
        pace(0, limit, stateful_set.spec.replicas, "spec.updateStrategy.rollingUpdate"),
        _Roller,
        lambda pod: pod.metadata.name.rpartition("-")[2],
        ON_DELETE if strategy.type == "OnDelete" else None,
    )


def _ordinal(pod: Pod, set_name: str) -> int | None:
    ordinal = as_integer(pod.metadata.name.rpartition("-")[2])
    return ordinal if pod.metadata.name == f"{set_name}-{ordinal}" else None


def _replica(stateful_set: StatefulSet, ordinal: int, maker: PodMaker) -> list[Object]:
    name, spec = f"{stateful_set.metadata.name}-{ordinal}", stateful_set.spec
    labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
    pod = maker.make(name, own_labels=labels)
    return with_claims(pod, spec.volume_claim_templates, spec.selector.match_labels if spec.selector else {})


def with_claims(pod: Pod, templates: Sequence[ClaimTemplate], labels: Labels) -> list[Object]:
    """A claim of its own for each template, then the pod with those mounted."""
    claims, volumes = [], {}
    for template in templates:
        volume_name = template.metadata.name
        metadata = ObjectMeta(
            name=f"{volume_name}-{pod.metadata.name}",
            namespace=pod.metadata.namespace,
            labels=template.metadata.labels | labels,
            annotations=template.metadata.annotations,
        )
        claims.append(PersistentVolumeClaim(metadata, template.spec))
        volumes[volume_name] = Volume(name=volume_name, persistent_volume_claim=ClaimSource(metadata.name))
    if not volumes:
        return [pod]
    others = (volume for volume in pod.spec.volumes if volume.name not in volumes)
    return [*claims, replace(pod, spec=replace(pod.spec, volumes=(*volumes.values(), *others)))]


class _Roller(Roller):
    """Replaces pods in place, from the highest ordinal down to its partition."""

    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self._spec = cast(StatefulSet, change.workload).spec
        self.replicas, self.partition = self._spec.replicas, self._spec.update_strategy.rolling_update.partition
        self._due = sorted(filter(self.is_due, self.old), key=int)

    def is_due(self, slot: str) -> bool:
        return int(slot) - self._spec.ordinals.start >= self.partition

    def act(self) -> None:
        # In order, any pod that is not ready holds up all. In parallel, only one that has had its turn does.
        if self._spec.pod_management_policy == "OrderedReady" and (self.ailing or self.awaited):
            return
        for _ in range(min(len(self._due), self.update.pace.unavailable - len(self.awaited))):
            slot = self._due.pop()
            self.retire(slot)
            self.launch(slot)
