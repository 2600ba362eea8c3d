"""LeaderWorkerSets: a leader and its workers for each replica."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import cast

from msgspec.structs import replace

from moorage.api.controllers import StatefulSet
from moorage.api.gangs import lws, volcano
from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.meta import Labels, Object
from moorage.api.pod import Pod, PodTemplate
from moorage.api.selectors import as_integer
from moorage.workloads.changes import (
    LEFT_MIDWAY,
    Pace,
    Pods,
    Roller,
    Update,
    Wanted,
    WorkloadEdit,
    is_edited,
    is_steered,
    pace,
)
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.contract import Release, WorkloadKind
from moorage.workloads.kinds.making import Shortfall, is_active, is_made_from, pod_made_from
from moorage.workloads.kinds.reconciler import Reconciler, stand_in
from moorage.workloads.kinds.revisions import template_behind
from moorage.workloads.kinds.stateful_set import ONE_AT_A_TIME, POD_INDEX, POD_NAME, replaces_several, with_claims

_TEMPLATES = "spec.leaderWorkerTemplate"
_OWN_LABELS = frozenset(
    {lws.GROUP_INDEX, lws.WORKER_INDEX, lws.GROUP_KEY, lws.SUBGROUP_INDEX, lws.SUBGROUP_KEY, POD_NAME, POD_INDEX}
)


class _Reconciler(Reconciler[LeaderWorkerSet]):
    """A group that restarts keeps its template, until a roll-out reaches it."""

    def lose(self, pod: Pod) -> None:
        if pod.key in self.pods:
            return  # Its group has restarted for another member.
        group = self._group(pod)
        if not self._restarts(pod, group):
            self.pods.add(self.successor(pod))
            return
        self.pods.delete([each.key for each in group])
        for each in group:
            self.pods.add(self.successor(_untied(self.workload, each)))

    def only_replaces(self, pods: Sequence[Pod]) -> bool:
        return all(len(self._group(pod)) == 1 for pod in pods)

    def successor(self, pod: Pod) -> Wanted:
        labels, worker = pod.metadata.labels, as_integer(pod.metadata.labels.get(lws.WORKER_INDEX, ""))
        template = self.workload.template_of(worker or 0)
        if worker is None or pod.key in self.outdated or not is_made_from(template, pod):
            return stand_in(pod, template)
        made = self.workload.as_made(pod)
        fresh = lws.make_pod(made, _group_of(pod), worker, labels.get(lws.GROUP_KEY))
        claims = made.spec.leader_worker_template.volume_claim_templates
        return self.remade(pod, cast(Pod, with_claims(fresh, claims, {})[-1]))

    def _restarts(self, pod: Pod, group: list[Pod]) -> bool:
        # The leader owns its workers' StatefulSet, so they go with it under any policy.
        if pod.metadata.labels.get(lws.WORKER_INDEX) == "0":
            return True
        policy = self.workload.spec.leader_worker_template.restart_policy
        if policy == "RecreateGroupAfterStart":
            return all(each.key not in self.pods or self.pods.node_of(each.key) for each in group)
        return policy == "RecreateGroupOnPodRestart"

    def _group(self, pod: Pod) -> list[Pod]:
        """With the members that have just left."""
        group, size = _group_of(pod), self.workload.spec.leader_worker_template.size
        leader = f"{self.workload.key}-{group}"
        keys = (*self._first_members.get(group, ()), leader, *(f"{leader}-{worker}" for worker in range(1, size)))
        return [each for each in self.pods.among(dict.fromkeys(keys)) if _group_of(each) == group and is_active(each)]

    @cached_property
    def _first_members(self) -> dict[str, list[str]]:
        """By group. Any that come later have the names of today's size."""
        members: dict[str, list[str]] = {}
        for pod in self.pods.of(self.workload):
            members.setdefault(_group_of(pod), []).append(pod.key)
        return members


def _untied(workload: LeaderWorkerSet, pod: Pod) -> Pod:
    """From the domain that its leader had."""
    label, selector = workload.metadata.annotations.get(lws.EXCLUSIVE), pod.spec.node_selector
    if label not in selector or label in workload.template_of(1).spec.node_selector:
        return pod
    return replace(pod, spec=replace(pod.spec, node_selector={k: v for k, v in selector.items() if k != label}))


class LeaderWorkerSetKind(WorkloadKind[LeaderWorkerSet]):
    model = LeaderWorkerSet
    reconciler = _Reconciler
    short_names = ("lws",)
    group_label = lws.GROUP_INDEX
    pods_path = ("leaderWorkerTemplate", "workerTemplate", "spec", "containers")
    name_label = lws.NAME
    topology_in = "field"
    rolls_out = True
    revised_fields = ("leaderWorkerTemplate", "networkConfig")
    defaults = {
        "leaderWorkerTemplate": {"size": 1, "restartPolicy": "RecreateGroupOnPodRestart"},
        "subGroupPolicy": {"subGroupPolicyType": "LeaderWorker"},
        "networkConfig": {"subdomainPolicy": "Shared"},
    }

    def size(self, workload: LeaderWorkerSet) -> int:
        return workload.spec.leader_worker_template.size

    def templates(self, workload: LeaderWorkerSet) -> list[PodTemplate]:
        return [workload.template_of(0), workload.template_of(1)]

    def added_labels(self, name: str) -> list[Labels]:
        return [{lws.NAME: name, lws.WORKER_INDEX: index} for index in "01"]

    def released(self, workload: LeaderWorkerSet, inventory: Inventory, *, is_midway: bool) -> Release | None:
        strategy = workload.spec.rollout_strategy
        limits = strategy.rolling_update_configuration
        if not (is_midway and limits.partition):
            return None
        strategy = replace(strategy, rolling_update_configuration=replace(limits, partition=0))
        return Release(replace(workload, spec=replace(workload.spec, rollout_strategy=strategy)), "its partition is 0")

    def reconcile(self, workload: LeaderWorkerSet, inventory: Inventory) -> Shortfall:
        meta, templates = workload.metadata, workload.spec.leader_worker_template
        warnings = _check(workload)
        size, groups = templates.size, workload.spec.replicas
        labelled = inventory.labelled(meta.namespace, lws.NAME, meta.name)
        present = {pod.metadata.name: pod for pod in labelled if not pod.is_finished}
        wanted = [pod for pod in present.values() if _is_wanted(pod, groups, size)]
        active = [pod for pod in present.values() if is_active(pod) and _is_index(_group_of(pod))]
        old_groups = _old_groups(workload, active, inventory)
        if wanted and not old_groups and not any(pod_made_from(each, wanted) for each in self.templates(workload)):
            warnings.append(LEFT_MIDWAY)
        surplus = [pod for pod in active if int(_group_of(pod)) >= groups]
        if surplus and not old_groups and len({pod.metadata.labels.get(lws.REVISION) for pod in active}) > 1:
            surplus = [pod for pod in surplus if int(_group_of(pod)) >= groups + _pace(workload).surge]

        def with_own_claims(pod: Pod) -> list[Object]:
            return with_claims(pod, templates.volume_claim_templates, {lws.NAME: meta.name})

        def make(group: str) -> Iterator[Object]:
            return (each for worker in range(size) for each in with_own_claims(lws.make_pod(workload, group, worker)))

        outdated = {pod.key for pod in active if _group_of(pod) in old_groups}
        partition = workload.spec.rollout_strategy.rolling_update_configuration.partition
        kept = _below_partition(workload, active, outdated, inventory) if partition else None

        def objects() -> Iterator[Object]:
            for group in range(groups):
                leader = present.get(f"{meta.name}-{group}")
                is_old = str(group) in old_groups
                if is_old and group >= partition:
                    continue  # It is replaced whole.
                is_new = leader and not is_old and is_made_from(workload.template_of(0), leader)
                revision = kept if kept and group < partition and not is_new else workload
                made = revision.as_made(leader) if leader else revision
                group_key = leader.metadata.labels.get(lws.GROUP_KEY) if leader else None
                for worker in range(self.size(made) if revision is kept else min(size, self.size(made))):
                    pod = lws.make_pod(made, str(group), worker, group_key)
                    other = inventory.find(Pod, meta.namespace, pod.metadata.name)
                    if other is None or other.is_finished:
                        if outdated and revision is kept:
                            outdated.add(pod.key)
                        yield from with_own_claims(pod)
                    elif pod.metadata.name not in present:
                        warnings.append(f"it cannot make {pod.metadata.name}: another pod has that name")

        update = None
        if outdated:
            is_gated = replaces_several(inventory)
            update = Update(outdated, make, _pace(workload), partial(_Roller, is_gated=is_gated), _group_of)
            if update.pace.unavailable > 1 and not is_gated:
                warnings.append(ONE_AT_A_TIME)
        change = WorkloadEdit(workload, active, surplus, update) if surplus or update else None
        return Shortfall(groups * size - len(wanted), objects(), warnings=warnings, change=change)

    def manages(self, other: Object, inventory: Inventory) -> bool:
        """The pods of its StatefulSets are made here, with what its webhook adds."""
        meta = other.metadata
        name = meta.labels.get(lws.NAME) if type(other) is StatefulSet else None
        return name is not None and inventory.find(LeaderWorkerSet, meta.namespace, name) is not None


def _group_of(pod: Pod) -> str:
    return pod.metadata.labels.get(lws.GROUP_INDEX, "")


def _old_groups(workload: LeaderWorkerSet, pods: list[Pod], inventory: Inventory) -> set[str]:
    if is_edited(workload, pods, inventory.history):
        return set(map(_group_of, pods))
    if not is_steered(workload, inventory.history, "rollout_strategy"):
        return set()
    size = str(workload.spec.leader_worker_template.size)
    return {
        _group_of(pod)
        for pod in pods
        if pod.metadata.annotations.get(lws.SIZE, size) != size
        or not is_made_from(workload.template_of(pod.metadata.labels.get(lws.WORKER_INDEX) != "0"), pod)
    }


def _below_partition(
    workload: LeaderWorkerSet, pods: list[Pod], outdated: set[str], inventory: Inventory
) -> LeaderWorkerSet | None:
    """The set as it was when its lowest group was made, unless that is how it is now."""
    if not pods:
        return None
    pods = sorted(pods, key=lambda pod: int(_group_of(pod)))
    leader, worker = (
        next((pod for pod in pods if (pod.metadata.labels.get(lws.WORKER_INDEX) != "0") == is_worker), None)
        for is_worker in (False, True)
    )

    def has_made_them(revision: LeaderWorkerSet) -> bool:
        return (not leader or revision.as_made(leader) == revision) and all(
            is_made_from(revision.template_of(index), pod) for index, pod in enumerate((leader, worker)) if pod
        )

    def template(index: int, pod: Pod | None) -> PodTemplate:
        if pod is None:
            return workload.template_of(index)
        found = template_behind(_untied(workload, pod), workload.template_of(index), _OWN_LABELS)
        annotations = {key: value for key, value in found.metadata.annotations.items() if key != volcano.GROUP_NAME}
        return replace(found, metadata=replace(found.metadata, annotations=annotations))

    if pods[0].key not in outdated and has_made_them(workload):
        return None
    earlier = inventory.history.earlier(workload) if inventory.history else None
    if isinstance(earlier, LeaderWorkerSet) and has_made_them(earlier):
        templates = earlier.spec.leader_worker_template
    else:
        sized = workload.as_made(leader or pods[0]).spec.leader_worker_template
        templates = replace(sized, leader_template=template(0, leader), worker_template=template(1, worker))
    if workload.spec.leader_worker_template.size == 1:
        # The controller then gives no new leader any workers, whatever its revision.
        templates = replace(templates, size=1, sub_group_policy=None)
    return replace(workload, spec=replace(workload.spec, leader_worker_template=templates))


def _pace(workload: LeaderWorkerSet) -> Pace:
    limits, groups = workload.spec.rollout_strategy.rolling_update_configuration, workload.spec.replicas
    path = "spec.rolloutStrategy.rollingUpdateConfiguration"
    surge, unavailable = pace(limits.max_surge, limits.max_unavailable, groups, path)
    return Pace(min(surge, groups), unavailable)


def _is_wanted(pod: Pod, groups: int, size: int) -> bool:
    group, worker = (pod.metadata.labels.get(key, "") for key in (lws.GROUP_INDEX, lws.WORKER_INDEX))
    return _is_index(group) and _is_index(worker) and int(group) < groups and int(worker) < size


def _is_index(text: str) -> bool:
    return text.isdecimal() and as_integer(text) is not None


def _check(workload: LeaderWorkerSet) -> list[str]:
    """Raises FieldError for what the API server or the webhook would refuse, and returns warnings."""
    templates = workload.spec.leader_worker_template
    for field, template in (
        ("workerTemplate", templates.worker_template),
        ("leaderTemplate", templates.leader_template),
    ):
        if template is not None and not template.spec.containers:
            raise FieldError(f"{_TEMPLATES}.{field}.spec.containers", "at least one container is required")
    if (policy := templates.sub_group_policy) and templates.size % policy.sub_group_size > 1:
        raise FieldError(f"{_TEMPLATES}.subGroupPolicy.subGroupSize", "must divide size, or size less one")
    spec = lws.describe(workload)
    if spec.problem:
        raise FieldError(*spec.problem.split(": ", 1)) if ": " in spec.problem else FieldError("metadata", spec.problem)
    if spec.confinement and spec.confinement.hard and spec.confinement.tier == 0:
        return [f"networkTopology.highestTierAllowed: {lws.TIER_ZERO}"]
    return []


class _Roller(Roller):
    """Replaces whole groups, from the highest index down. Its surge is extra groups, which go again."""

    def __init__(self, change: WorkloadEdit, update: Update, pods: Pods, *, is_gated: bool) -> None:
        super().__init__(change, update, pods)
        self._is_gated = is_gated
        spec = cast(LeaderWorkerSet, change.workload).spec
        self.replicas, self.partition = spec.replicas, spec.rollout_strategy.rolling_update_configuration.partition
        self._due = sorted(filter(self.is_due, self.old), key=int)
        self._extra: list[str] = []

    def is_due(self, slot: str) -> bool:
        return int(slot) >= self.partition

    def updated(self) -> int:
        return super().updated() - sum(slot not in self.awaited for slot in self._extra)

    def act(self) -> None:
        surge, unavailable = self.update.pace
        left = self.replicas - self.updated()
        extra = surge if left > surge else max(0, left - unavailable)
        while len(self._extra) > extra:
            self.withdraw(self._extra.pop())
        while len(self._extra) < extra:
            self._extra.append(str(self.replicas + len(self._extra)))
            self.launch(self._extra[-1])
        if not self._due:
            return
        # The window begins at the highest group that is not both new and ready.
        top = max(int(self._due[-1]), *map(int, self.awaited), -1)
        lowest = top + 1 - unavailable - extra
        lowest += sum(int(slot) < lowest for slot in (*self.ailing, *self.awaited))
        while self._due and (int(self._due[-1]) >= lowest or self._due[-1] in self.ailing):
            # Without the gate, its leaders' StatefulSet waits for every higher leader, though not for their workers.
            higher = (f"{self.workload.key}-{each}" for each in self.awaited if int(each) > int(self._due[-1]))
            if not self._is_gated and not all(map(self.pods.is_ready, higher)):
                return
            slot = self._due.pop()
            self.retire(slot)
            self.launch(slot)
