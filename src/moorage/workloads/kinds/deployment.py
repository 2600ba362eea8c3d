"""Deployments: a ReplicaSet for each revision of the template, and pods traded between them."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from heapq import heappop, heappush
from itertools import chain, count
from typing import cast

from msgspec.structs import replace

from moorage.api.controllers import TEMPLATE_HASH, Deployment, ReplicaSet, ReplicatedSpec
from moorage.api.meta import Labels, Object, ObjectMeta
from moorage.api.pod import Pod, PodSpec, PodTemplate
from moorage.api.selectors import LabelSelector, as_integer
from moorage.api.storage import EmptyDir
from moorage.workloads.changes import LEFT_MIDWAY, Pace, Pods, Roller, Update, WorkloadEdit, is_edited, is_steered, pace
from moorage.workloads.inventory import Inventory, controller_reference
from moorage.workloads.kinds.contract import Release, WorkloadKind
from moorage.workloads.kinds.making import (
    PodMaker,
    Shortfall,
    checked_selector,
    is_active,
    is_made_from,
    pod_made_from,
    stable_hash,
)
from moorage.workloads.kinds.replica_set import first_to_go, rank
from moorage.workloads.kinds.revisions import template_behind

_REVISION = "deployment.kubernetes.io/revision"


class DeploymentKind(WorkloadKind[Deployment]):
    model = Deployment
    has_fixed_selector = True
    short_names = ("deploy",)
    rolls_out = True
    revised_fields = ("template",)
    revision_label = TEMPLATE_HASH
    revisions = ReplicaSet

    def pace(self, workload: Deployment) -> Pace:
        replicas, strategy = workload.spec.replicas, workload.spec.strategy
        if strategy.type == "Recreate":
            return Pace(0, replicas)
        limits = strategy.rolling_update
        return pace(limits.max_surge, limits.max_unavailable, replicas, "spec.strategy.rollingUpdate")

    def direct(self, workload: Deployment, update: Update, owner: ReplicaSet, inventory: Inventory) -> list[str]:
        """Fit a rolling update towards `owner` to its strategy. Returns warnings."""
        return []

    def released(self, workload: Deployment, inventory: Inventory, *, is_midway: bool) -> Release | None:
        if not workload.spec.paused:
            return None
        return Release(replace(workload, spec=replace(workload.spec, paused=False)), "it is resumed")

    def reconcile(self, workload: Deployment, inventory: Inventory) -> Shortfall:
        spec = workload.spec
        selector = checked_selector(spec.selector, spec.template)
        replica_sets = sorted(inventory.claim(workload, ReplicaSet, selector), key=_revision, reverse=True)
        pods = [pod for owner in (workload, *replica_sets) for pod in inventory.claim(owner, Pod, selector)]
        pods = [pod for pod in pods if is_active(pod)]
        edited = is_edited(workload, pods, inventory.history)
        current = _current(workload, replica_sets, inventory, self.revision_label, edited=edited)
        sibling = None if replica_sets or edited else pod_made_from(spec.template, pods)
        if replica_sets:
            outdated = [pod for pod in pods if current is None or inventory.owner_of(pod) is not current]
        elif workload.is_new and not edited:
            outdated = [pod for pod in pods if not is_made_from(spec.template, pod)]
        else:
            outdated = [] if sibling else list(pods)

        is_due = edited or is_steered(workload, inventory.history, "strategy", "paused")
        if outdated and (is_due or (replica_sets and current is None and not spec.paused)):
            return _rolling(self, workload, pods, outdated, current, sibling, inventory)

        lacking, warnings = spec.replicas - len(pods), [LEFT_MIDWAY] if outdated else []
        if lacking <= 0:
            is_midway = lacking < 0 and len(_hashes(pods, self.revision_label)) > 1
            excess = -lacking - (self.pace(workload).surge if is_midway and spec.replicas else 0)
            change = WorkloadEdit(workload, pods, _surplus(pods, outdated, excess)) if excess > 0 else None
            return Shortfall(warnings=warnings, change=change)

        if spec.paused and current is None:
            # A paused Deployment scales the ReplicaSets that it has, but makes no new one.
            if not replica_sets and not pods:
                return Shortfall(warnings=["it is paused, so it makes no pods"])
            current = next(iter(replica_sets), None)
        owner = current or _new_replica_set(workload, sibling, inventory, self.revision_label)
        made = PodMaker(owner, owner.spec.template).replicas(lacking, inventory)
        return Shortfall(lacking, made if current else chain([owner], made), warnings=warnings)


def _rolling(
    kind: DeploymentKind,
    deployment: Deployment,
    pods: list[Pod],
    outdated: list[Pod],
    current: ReplicaSet | None,
    sibling: Pod | None,
    inventory: Inventory,
) -> Shortfall:
    """The controller scales first, with the template that runs, and only then rolls out."""
    spec, lacking = deployment.spec, deployment.spec.replicas - len(pods)
    label = kind.revision_label
    owner = current or _new_replica_set(deployment, sibling, inventory, label, _hashes(outdated, label))
    maker, names = (
        PodMaker(owner, owner.spec.template),
        inventory.pod_names(owner.metadata.namespace, owner.metadata.name),
    )
    update = Update({pod.key for pod in outdated}, lambda _: [maker.make(next(names))], kind.pace(deployment), Trader)
    update.revision_label = label
    update.held = "it is paused" if spec.paused else None
    is_midway = len(_hashes(pods, label)) > 1
    old_pods = _more_like(outdated[0], deployment, inventory, label)
    update.make_old = lambda: next(old_pods)
    warnings = kind.direct(deployment, update, owner, inventory)

    def objects() -> Iterator[Object]:
        if current is None:
            yield owner
        if spec.paused or not is_midway:
            for _ in range(lacking):
                made = next(old_pods)
                update.outdated.add(made[-1].key)
                yield from made
        else:
            yield from (maker.make(next(names)) for _ in range(lacking))

    surplus = _surplus(pods, outdated, -lacking - (update.pace.surge if is_midway and spec.replicas else 0))
    return Shortfall(max(0, lacking), objects(), warnings, change=WorkloadEdit(deployment, pods, surplus, update))


def _more_like(pod: Pod, deployment: Deployment, inventory: Inventory, label: str) -> Iterator[list[Object]]:
    """Pods of its revision, one at a time. The first comes after its ReplicaSet, if the input lacks that."""
    owner, first = inventory.owner_of(pod), list[Object]()
    if not isinstance(owner, ReplicaSet):
        earlier = inventory.history.earlier(deployment) if inventory.history else None
        template = cast(Deployment, earlier or deployment).spec.template
        if not (template.spec.containers and is_made_from(template, pod)):
            template = template_behind(pod, deployment.spec.template)
        as_it_was = replace(deployment, spec=replace(deployment.spec, template=template))
        owner = _new_replica_set(as_it_was, pod, inventory, label)
        first.append(owner)
    maker = PodMaker(owner, owner.spec.template)
    for name in inventory.pod_names(owner.metadata.namespace, owner.metadata.name):
        yield [*first, maker.make(name)]
        first.clear()


def _surplus(pods: list[Pod], outdated: list[Pod], count: int) -> list[Pod]:
    if count <= 0:
        return []
    old = {pod.key for pod in outdated}
    return sorted(first_to_go(pods), key=lambda pod: (bool(pod.spec.node_name), pod.key not in old))[:count]


def _current(
    deployment: Deployment, replica_sets: list[ReplicaSet], inventory: Inventory, label: str, *, edited: bool
) -> ReplicaSet | None:
    """In a dump, the newest that looks like the template is the one. A manifest needs a closer look."""
    history = inventory.history if edited or deployment.is_new else None
    alike = (each for each in replica_sets if _same_template(each.spec.template, deployment.spec.template, label))
    return next((each for each in alike if not (history and history.differ(each, deployment))), None)


def _hashes(pods: list[Pod], label: str) -> set[str]:
    return {pod.metadata.labels.get(label, "") for pod in pods}


def _revision(replica_set: ReplicaSet) -> int:
    return as_integer(replica_set.metadata.annotations.get(_REVISION, "")) or 0


def _as_any_snapshot_has(spec: PodSpec) -> PodSpec:
    """Without hostPaths and emptyDirs' media. Where the input has them, the closer look tells."""
    volumes = (replace(each, host_path=None, empty_dir=each.empty_dir and EmptyDir()) for each in spec.volumes)
    return replace(spec, volumes=tuple(volumes))


def _same_template(hashed: PodTemplate, template: PodTemplate, label: str) -> bool:
    return (
        (hashed.spec == template.spec or _as_any_snapshot_has(hashed.spec) == _as_any_snapshot_has(template.spec))
        and hashed.metadata.annotations == template.metadata.annotations
        and _without(hashed.metadata.labels, label) == _without(template.metadata.labels, label)
    )


def _without(labels: Labels, label: str) -> Labels:
    return {key: value for key, value in labels.items() if key != label}


def _new_replica_set(
    deployment: Deployment, sibling: Pod | None, inventory: Inventory, label: str, taken: Container[str] = ()
) -> ReplicaSet:
    """With the hash of `sibling`, a pod of the same template, so that new pods spread together with it."""
    meta, spec = deployment.metadata, deployment.spec
    digest = (sibling and sibling.metadata.labels.get(label)) or stable_hash(spec.template)
    while digest in taken or inventory.find(ReplicaSet, meta.namespace, f"{meta.name}-{digest}"):
        digest = stable_hash(digest)
    labels = spec.template.metadata.labels | {label: digest}
    selector = spec.selector or LabelSelector()
    return ReplicaSet(
        ObjectMeta(
            name=f"{meta.name}-{digest}",
            namespace=meta.namespace,
            labels=labels,
            owner_references=controller_reference(deployment),
        ),
        ReplicatedSpec(
            template=replace(spec.template, metadata=replace(spec.template.metadata, labels=labels)),
            selector=replace(selector, match_labels=selector.match_labels | {label: digest}),
            replicas=spec.replicas,
        ),
    )


class Trader(Roller):
    """Trades old pods for new, between a floor of ready pods and a ceiling on all. An old pod's slot is its key."""

    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods) -> None:
        super().__init__(change, update, pods)
        self.replicas = cast(Deployment, change.workload).spec.replicas
        self._serials = map(str, count())
        self._crowd: Counter[str] = Counter()
        self._old_on: dict[str, set[str]] = defaultdict(set)
        self._nodes: dict[str, str] = {}
        self._unranked = set(self.old)
        # A pod's rank changes with its node's crowd. It is then pushed again, and the stale entry is skipped.
        self._queue: list[tuple[float, int, int, float, str, str]] = []
        self._changed_nodes: set[str] = set()
        self._born: dict[str | None, float] = defaultdict(lambda: float("inf"))
        for meta in (pods[key].metadata for key in self.old):
            if meta.creation_timestamp:
                revision = meta.labels.get(update.revision_label)
                self._born[revision] = min(self._born[revision], meta.creation_timestamp.timestamp())

    def act(self) -> None:
        surge, unavailable = self.update.pace
        self.shed(len(self.old) + self.updated() - (self.replicas - unavailable))
        self.grow(min(self.replicas + surge - len(self.old), self.replicas) - len(self.new))

    def shed(self, count: int) -> None:
        """Old pods, from those that are not ready on."""
        doomed = list(self.ailing)[: max(0, count)]
        doomed += self._first_to_go(count - len(self.ailing))
        for slot in doomed:
            self.retire(slot)
            self._unranked.discard(slot)
            if node := self._nodes.pop(slot, None):
                self._old_on[node].discard(slot)
                self._count(node, -1)

    def grow(self, count: int) -> None:
        for _ in range(count):
            self.launch(next(self._serials))

    def restore(self) -> list[str]:
        keys = super().restore()
        self._unranked.update(keys)
        return keys

    def withdraw(self, slot: str) -> None:
        if slot not in self.awaited:
            self._count(self.pods.node_of(self.new[slot][0]), -1)
        super().withdraw(slot)

    def became_ready(self, slot: str) -> None:
        self._count(self.pods.node_of(self.new[slot][0]), 1)

    def _count(self, node: str, more: int) -> None:
        self._crowd[node] += more
        self._changed_nodes.add(node)

    def _first_to_go(self, wanted: int) -> list[str]:
        """Ready pods, from the oldest revision on."""
        if wanted <= 0:
            return []
        # A new set, since one that has been emptied takes as long to go through as when it was full.
        unranked, self._unranked = self._unranked, self._unranked & self.ailing.keys()
        for key in unranked - self._unranked:
            node = self._nodes[key] = self.pods.node_of(key)
            self._old_on[node].add(key)
            self._count(node, 1)
        for node in self._changed_nodes:
            for key in self._old_on[node]:
                pod = self.pods[key]
                born = self._born[pod.metadata.labels.get(self.update.revision_label)]
                heappush(self._queue, (born, *rank(pod, self._crowd[node]), key))
        self._changed_nodes.clear()
        chosen: dict[str, None] = {}
        while self._queue and len(chosen) < wanted:
            _, _, minus_crowd, _, _, key = heappop(self._queue)
            if key in self.old and key not in self.ailing and self._crowd[self._nodes[key]] == -minus_crowd:
                chosen[key] = None
        return list(chosen)
