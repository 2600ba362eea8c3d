"""StatefulSets: a pod and its claims for each ordinal."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from heapq import heappop
from typing import cast

from msgspec.structs import replace

from moorage.api.controllers import StatefulSet
from moorage.api.documents import map_at
from moorage.api.meta import Labels, Object, ObjectMeta
from moorage.api.node import UNREACHABLE, Node
from moorage.api.pod import Pod
from moorage.api.selectors import as_integer
from moorage.api.storage import ClaimSource, ClaimTemplate, PersistentVolumeClaim, Volume
from moorage.workloads.changes import (
    LEFT_MIDWAY,
    ON_DELETE,
    Pods,
    Roller,
    Update,
    Wanted,
    WorkloadEdit,
    is_edited,
    is_steered,
    pace,
)
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Fields, Fixed, Release, WorkloadKind
from moorage.workloads.kinds.making import (
    REVISION_HASH,
    PodMaker,
    Shortfall,
    checked_selector,
    is_active,
    is_made_from,
    is_unready,
    pod_made_from,
    stable_hash,
)
from moorage.workloads.kinds.reconciler import Reconciler, stand_in

POD_NAME, POD_INDEX = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"
ONE_AT_A_TIME = (
    "it is updated one by one despite its maxUnavailable, "
    "since no stored StatefulSet shows that the feature gate MaxUnavailableStatefulSet is on"
)


class _Reconciler(Reconciler[StatefulSet]):
    """In order, it makes a pod only while all below it are ready, and scales down only while every replica is."""

    @property
    def _is_ordered(self) -> bool:
        return self.workload.spec.pod_management_policy == "OrderedReady"

    @cached_property
    def _behind(self) -> list[int]:
        """A heap that holds at least the ordinals whose pods are not ready."""
        return [each for each in _ordinals(self.workload) if not self.pods.is_ready(self._key(each))]

    @cached_property
    def _condemned(self) -> list[str]:
        return [pod.key for pod in sorted(self.surplus, key=_number)]

    def scale_down(self) -> None:
        if not self._is_ordered:
            super().scale_down()

    def lose(self, pod: Pod) -> None:
        if (wanted := self.successor(pod)) is None:
            return
        if not self._is_ordered:
            self.renew(wanted)
            return
        self.__dict__.pop("_behind", None)  # A roll-out or a lost node may have set others back too.
        if not wanted.is_copy:
            self.outdated.discard(pod.key)
        self.pods.defer(wanted, "")

    def sync(self) -> str | None:
        pods = self.pods
        while self._is_ordered and self._behind:
            if wanted := pods.deferred(key := self._key(self._behind[0])):
                pods.add(wanted)
            if not pods.is_ready(key):
                return key
            heappop(self._behind)
        while self._is_ordered and self._condemned:
            key = self._condemned[-1]
            # One that is not ready goes only if it is the lowest such.
            if key in pods and not pods.is_ready(key):
                lowest = next(each for each in self._condemned if each in pods and not pods.is_ready(each))
                if lowest != key:
                    return lowest
            pods.delete([self._condemned.pop()])
        return None

    def conclude(self) -> str | None:
        if (awaited := self.sync()) is None:
            return None
        for ordinal in sorted(set(self._behind)):
            if wanted := self.pods.deferred(self._key(ordinal)):
                self.pods.defer(wanted, _why_deferred(awaited))
        return f"it does not scale down while {self.pods.why_unready(awaited)}" if self._condemned else None

    def replaces_last(self) -> bool:
        return self._is_ordered

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        return not self._is_ordered or (len(pods) == 1 and (not self._behind or self._behind[0] > _number(pods[0])))

    def successor(self, pod: Pod) -> Wanted | None:
        workload, ordinal = self.workload, _ordinal(pod, self.workload.metadata.name)
        if ordinal is None or ordinal not in _ordinals(workload):
            return None
        spec = workload.spec
        is_current = pod.key not in self.outdated and is_made_from(spec.template, pod)
        if ordinal - spec.ordinals.start < _partition(workload) and not is_current:
            return stand_in(pod, spec.template)
        revision = {} if is_current else {REVISION_HASH: f"{workload.metadata.name}-{stable_hash(spec.template)}"}
        return self.remade(pod, cast(Pod, _replica(workload, ordinal, PodMaker(workload, spec.template, revision))[-1]))

    def _key(self, ordinal: int) -> str:
        return f"{self.workload.key}-{ordinal}"


class StatefulSetKind(WorkloadKind[StatefulSet]):
    model = StatefulSet
    reconciler = _Reconciler
    short_names = ("sts",)
    rolls_out = True
    revised_fields = ("template",)
    revision_label = REVISION_HASH

    def claims_deleted(self, workload: StatefulSet, spec: Fields, when: str) -> list[str]:
        is_deleted = map_at(dict(spec), "persistentVolumeClaimRetentionPolicy").get(when) == "Delete"
        return [f"{each.metadata.name}-" for each in workload.spec.volume_claim_templates if is_deleted]

    def fixed_fields(self, stored: StatefulSet, updated: StatefulSet) -> Fixed:
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": {"phase": "Pending"}}
        return Fixed(
            ("spec.selector", "spec.serviceName", "spec.podManagementPolicy", "spec.volumeClaimTemplates"),
            defaults={"spec": {"podManagementPolicy": "OrderedReady"}, "volumeClaimTemplates": claim},
        )

    def released(self, workload: StatefulSet, inventory: Inventory, *, is_midway: bool) -> Release | None:
        spec, strategy = workload.spec, workload.spec.update_strategy
        if is_midway and strategy.type == "OnDelete":
            # Whoever deletes them need not wait for the old pods to be ready.
            spec = replace(spec, update_strategy=type(strategy)(), pod_management_policy="Parallel")
            return Release(replace(workload, spec=spec), "its pods are deleted")
        if is_midway and _partition(workload):
            strategy = replace(strategy, rolling_update=replace(strategy.rolling_update, partition=0))
            return Release(replace(workload, spec=replace(spec, update_strategy=strategy)), "its partition is 0")
        return None

    def reconcile(self, workload: StatefulSet, inventory: Inventory) -> Shortfall:
        name, spec = workload.metadata.name, workload.spec
        ordinals = _ordinals(workload)
        claimed = inventory.claim(workload, Pod, checked_selector(spec.selector, spec.template))
        members = {ordinal: pod for pod in claimed if (ordinal := _ordinal(pod, name)) is not None}
        active = [pod for pod in members.values() if is_active(pod)]
        outdated = _outdated(workload, active, inventory)
        sibling = pod_made_from(spec.template, (pod for pod in active if pod.key not in outdated))

        staying = sum(ordinal in ordinals and not _gives_way(pod, inventory) for ordinal, pod in members.items())
        shortfall = Shortfall(pods=spec.replicas - staying)
        if active and sibling is None and not outdated:
            shortfall.warnings.append(LEFT_MIDWAY)
        revision = (sibling and sibling.metadata.labels.get(REVISION_HASH)) or f"{name}-{stable_hash(spec.template)}"
        maker = PodMaker(workload, spec.template, {REVISION_HASH: revision})
        old_maker = _maker_below_partition(workload, [pod for pod in active if pod.key in outdated], inventory)
        surplus = [pod for ordinal, pod in members.items() if ordinal not in ordinals and is_active(pod)]
        if surplus or outdated:
            update = _update(workload, outdated, maker, inventory, shortfall.warnings) if outdated else None
            shortfall.change = WorkloadEdit(workload, active, surplus, update)

        def objects() -> Iterator[Object]:
            why_wait = ""
            for ordinal in ordinals:
                pod = inventory.find(Pod, workload.metadata.namespace, f"{name}-{ordinal}")
                is_ready = pod is not None and _is_ready(pod, inventory)
                if pod is None or (ordinal in members and _gives_way(pod, inventory)):
                    is_kept = old_maker is not None and ordinal - ordinals.start < _partition(workload)
                    made = _replica(workload, ordinal, old_maker if old_maker and is_kept else maker)
                    pod = cast(Pod, made[-1])
                    if is_kept:
                        outdated.add(pod.key)
                    if why_wait:
                        shortfall.deferred[pod.key] = why_wait
                    yield from made
                    is_ready = False
                elif ordinal not in members:
                    shortfall.warnings.append(f"it cannot make {pod.metadata.name}: another pod has that name")
                elif not is_active(pod):
                    shortfall.warnings.append(f"{pod.metadata.name} is terminating on a lost node, and keeps its name")
                if not (is_ready or why_wait) and spec.pod_management_policy == "OrderedReady":
                    why_wait = _why_deferred(pod.key)

        shortfall.objects = objects()
        return shortfall


def _is_ready(pod: Pod, inventory: Inventory) -> bool:
    return bool(pod.spec.node_name) and not _is_on_lost_node(pod, inventory) and not is_unready(pod)


def _gives_way(pod: Pod, inventory: Inventory) -> bool:
    """Whether its name comes free. A terminating pod goes only when its kubelet says that it has stopped."""
    return pod.is_finished or not (is_active(pod) or _is_on_lost_node(pod, inventory))


def _is_on_lost_node(pod: Pod, inventory: Inventory) -> bool:
    node = inventory.find(Node, "", pod.spec.node_name)
    return node is not None and UNREACHABLE in node.spec.taints


def _outdated(stateful_set: StatefulSet, pods: list[Pod], inventory: Inventory) -> set[str]:
    history = inventory.history
    if is_edited(stateful_set, pods, history):
        return {pod.key for pod in pods}
    if not is_steered(stateful_set, history, "update_strategy"):
        return set()
    if history and (revision := history.update_revision(stateful_set)):
        return {pod.key for pod in pods if pod.metadata.labels.get(REVISION_HASH) != revision}
    return {pod.key for pod in pods if not is_made_from(stateful_set.spec.template, pod)}


def _partition(stateful_set: StatefulSet) -> int:
    strategy = stateful_set.spec.update_strategy
    return 0 if strategy.type == "OnDelete" else strategy.rolling_update.partition


def _maker_below_partition(stateful_set: StatefulSet, outdated: list[Pod], inventory: Inventory) -> PodMaker | None:
    """Of the template that a file has replaced."""
    earlier = inventory.history.earlier(stateful_set) if inventory.history and outdated else None
    if not isinstance(earlier, StatefulSet) or not (sibling := pod_made_from(earlier.spec.template, outdated)):
        return None
    return PodMaker(
        stateful_set, earlier.spec.template, {REVISION_HASH: sibling.metadata.labels.get(REVISION_HASH, "")}
    )


def replaces_several(inventory: Inventory) -> bool:
    """Whether the cluster has the gate for `maxUnavailable`. Its server then fills that field in, and else drops it."""
    history = inventory.history
    stored = (cast(StatefulSet, (history and history.earlier(each)) or each) for each in inventory.all(StatefulSet))
    return any(
        not each.is_new and each.spec.update_strategy.rolling_update.max_unavailable is not None for each in stored
    )


def _update(
    stateful_set: StatefulSet, outdated: set[str], maker: PodMaker, inventory: Inventory, warnings: list[str]
) -> Update:
    strategy = stateful_set.spec.update_strategy
    limit = strategy.rolling_update.max_unavailable
    if limit not in (None, 1) and not replaces_several(inventory):
        warnings.append(ONE_AT_A_TIME)
        limit = None
    return Update(
        outdated,
        lambda ordinal: _replica(stateful_set, int(ordinal), maker),
        pace(0, 1 if limit is None else limit, stateful_set.spec.replicas, "spec.updateStrategy.rollingUpdate"),
        _Roller,
        lambda pod: pod.metadata.name.rpartition("-")[2],
        ON_DELETE if strategy.type == "OnDelete" else None,
    )


def _why_deferred(awaited: str) -> str:
    return f"not created until {awaited.partition('/')[2]} runs (podManagementPolicy is OrderedReady)"


def _ordinals(stateful_set: StatefulSet) -> range:
    start = stateful_set.spec.ordinals.start
    return range(start, start + stateful_set.spec.replicas)


def _number(member: Pod) -> int:
    return int(member.metadata.name.rpartition("-")[2])


def _ordinal(pod: Pod, set_name: str) -> int | None:
    ordinal = as_integer(pod.metadata.name.rpartition("-")[2])
    return ordinal if pod.metadata.name == f"{set_name}-{ordinal}" else None


def _replica(stateful_set: StatefulSet, ordinal: int, maker: PodMaker) -> list[Object]:
    name, spec = f"{stateful_set.metadata.name}-{ordinal}", stateful_set.spec
    labels = {POD_NAME: name, POD_INDEX: str(ordinal)}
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

    def renewed(self, slot: str) -> None:
        self._due = [each for each in self._due if each != slot]

    def act(self) -> None:
        # In order, any pod that is not ready holds up all. In parallel, only one that has had its turn does.
        is_scaling = any(key in self.pods for key in self.surplus)
        if self._spec.pod_management_policy == "OrderedReady" and (self.ailing or self.awaited or is_scaling):
            return
        for _ in range(min(len(self._due), self.update.pace.unavailable - len(self.awaited))):
            slot = self._due.pop()
            self.retire(slot)
            self.launch(slot)
