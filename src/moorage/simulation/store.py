"""The simulated API server's pods. Every creation, binding and deletion goes through here, and is recorded."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorage.api.devices import ResourceClaim
from moorage.api.meta import Object, OwnerReference
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolumeClaim
from moorage.engine.events import Deleted, Upserted
from moorage.framework.internal_plugin import Binding
from moorage.simulation.budgets import Budgets
from moorage.simulation.claims import Claims
from moorage.simulation.kubelet import Kubelet
from moorage.simulation.results import PlannedPod
from moorage.simulation.world import Unmade, World
from moorage.state.pods import PodRecord, Work
from moorage.workloads.changes import Wanted
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.volumes import ephemeral_claims


class Eviction(NamedTuple):
    pod: Pod
    node: str


class _Before(NamedTuple):
    pod: Pod | None
    """None if it did not exist."""
    stuck: str | None


class Store:
    """The reconcilers' `Pods`. One that is refused stays wanted, and is tried again when a pod has left."""

    def __init__(self, world: World) -> None:
        self._world, self._engine, self._admission = world, world.engine, world.prepared.admission
        self._kubelet, self._claims, self.budgets = Kubelet(world), Claims(world), Budgets(world)
        self.node_of, self.is_ready = world.node_of, world.is_ready
        self.decisions: dict[str, PlannedPod] = {}
        self.victims: dict[str, list[str]] = {}
        """By the key of their preemptor."""
        self.removed: list[str] = []
        """The running pods that their controllers have deleted."""
        self.evicted: set[str] = set()
        self.evicted_works: dict[Work, None] = {}
        self.requeued: dict[str, Wanted] = {}
        """By the key of a pod whose queue takes back its admission, what is to wait in its stead."""
        self.unheard: dict[str, Eviction] = {}
        """The evictions that the controllers have yet to answer."""
        self._freed = {each.pod.metadata.namespace for each in world.unmade.values() if each.is_deferred}
        self._last_owners: tuple[OwnerReference, ...] = ()
        self._last_workload: str | None = None
        self._awaited_claims: set[str] = set()
        self._vacated: set[str] = set()
        """The names that an earlier pod has had."""
        self._journal: dict[str, _Before] | None = None
        self._released: list[ResourceClaim] = []
        """While there is a journal, the device claims as they were before each change."""

    # Reading

    def __contains__(self, key: str) -> bool:
        return self._world.has(key)

    def __getitem__(self, key: str) -> Pod:
        return self._world.pod(key)

    def deferred(self, key: str) -> Wanted | None:
        unmade = self._world.unmade.get(key)
        return unmade.wanted if unmade and unmade.is_deferred else None

    def among(self, keys: Iterable[str]) -> list[Pod]:
        return [self[key] for key in keys if key in self or key in self.unheard]

    def of(self, workload: Object) -> list[Pod]:
        return self.among(self._world.keys_of(workload))

    def why_unready(self, key: str) -> str:
        world, name = self._world, key.partition("/")[2]
        if unmade := world.unmade.get(key):
            return f"{name} {'is' if unmade.is_deferred else 'cannot be created:'} {unmade.message}"
        if self.node_of(key):
            return f"{name} {world.stuck.get(key, 'is not ready')}"
        if (decision := self.decisions.get(key)) and decision.message:
            return f"{name} stays pending: {decision.message}"
        return f"{name} stays pending: {unit.gate}" if (unit := self._engine.units.get(key)) else f"{name} is gone"

    # Creating

    def create(self, objects: Iterable[Object]) -> list[str]:
        claims, keys = [], []
        for each in objects:
            if isinstance(each, PersistentVolumeClaim):
                claims.append(each)
            elif isinstance(each, Pod):
                # An earlier pod of this name had its claims, even if the input leaves them out.
                self.add(Wanted(each, claims=() if each.key in self._world.pods else claims))
                claims = []
                keys.append(each.key)
        return keys

    def add(self, wanted: Wanted) -> None:
        world, pod, key = self._world, wanted.pod, wanted.pod.key
        self._touch(key)
        world.enrol(pod)
        world.unmade.pop(key, None)
        known = self._engine.cluster.storage.claims
        if refusal := wanted.claims and self._claims.create(each for each in wanted.claims if each.key not in known):
            world.unmade[key] = Unmade(wanted, refusal)
            return
        admitted = self._admission.readmit(pod) if wanted.is_copy else self._admission.admit(pod)
        if isinstance(admitted, NotAdmitted):
            world.unmade[key] = Unmade(wanted, admitted.message(pod.metadata.name))
            return
        for claim in ephemeral_claims(admitted):
            if key in self._vacated or claim.key not in known:
                self._claims.create([claim])
        world.pods[key] = admitted
        self._engine.handle(Upserted(admitted), world.now)
        if admitted.spec.node_name:
            self._start_named(self._engine.pods[key])

    def defer(self, wanted: Wanted, why: str) -> None:
        self._touch(wanted.pod.key)
        self._world.unmade[wanted.pod.key] = Unmade(wanted, why, is_deferred=True)

    def start_named(self) -> None:
        """Have the kubelets judge the input's new pods that name their nodes, in the input's order."""
        world, cluster = self._world, self._engine.cluster
        by_node: dict[str, list[PodRecord]] = defaultdict(list)
        for key, new in world.pods.items():
            if new.spec.node_name and not (new.metadata.uid or new.status.phase) and key in self._engine.pods:
                by_node[new.spec.node_name].append(self._engine.pods[key])
        for node, named in by_node.items():
            # In a cluster that is written by hand, a pod that is written with its node stands for one that runs.
            host = world.prepared.inventory.find(Node, "", node)
            pods = named if host and not host.is_new else [pod for pod in named if not self._is_given(pod)]
            is_crowded = any(self._kubelet.refusal(pod, world.pods[pod.key]) for pod in pods)
            if is_crowded:
                cluster.lift(pods)
            for pod in pods:
                if is_crowded:
                    cluster.place(pod, node)
                if is_crowded or pod.volume_claims or not self._is_given(pod):
                    self._start_named(pod)

    def _is_given(self, pod: PodRecord) -> bool:
        given = self._world.prepared.inventory.find(Pod, pod.namespace, pod.name)
        return given is not None and given.metadata is self._world.pods[pod.key].metadata

    def _start_named(self, pod: PodRecord) -> None:
        source = self._world.pods[pod.key]
        if refusal := self._kubelet.refusal(pod, source):
            self._touch(pod.key)
            self._remove(source)
            self._admission.release(source)
            self._world.unmade[pod.key] = Unmade(Wanted(source, is_copy=True), refusal)
        else:
            self._start(pod)

    # Binding

    def bind(self, binding: Binding) -> None:
        pod = binding.pod
        if self.budgets.changed is not None:
            self.budgets.changed.add(pod.key)
        if pod.volume_claims:
            self._claims.note(binding)
            self._start(pod)
        else:
            self._record(pod.key, pod.source or self._world.pods[pod.key], binding.node, None)

    def reject(self, pod: PodRecord, message: str) -> None:
        if pod.volume_claims:
            self._awaited_claims.update(use.key for use in pod.volume_claims)
        self.decide(self._world.pods[pod.key], None, message)

    def decide(self, pod: Pod, node: str | None, message: str | None) -> None:
        self._record(pod.key, pod, node, message)

    def _record(self, key: str, pod: Pod, node: str | None, message: str | None) -> None:
        meta, decisions = pod.metadata, self.decisions
        if key in decisions:
            del decisions[key]  # They are listed in the order of their last decisions.
        # The pods of one maker share their references, and are mostly decided one after another.
        if meta.owner_references is not self._last_owners:
            self._last_owners, self._last_workload = meta.owner_references, self._world.prepared.workload_of(pod)
        victims, was_pending = self.victims.get(key) or [], meta.uid != ""
        decisions[key] = PlannedPod(meta.namespace, meta.name, node, message, victims, self._last_workload, was_pending)

    def _start(self, pod: PodRecord) -> None:
        source, stuck = self._world.pods[pod.key], self._world.stuck
        self._touch(pod.key)
        if obstacle := self._kubelet.obstacle(pod, was_scheduled=not source.spec.node_name):
            stuck[pod.key] = obstacle
            self.decide(source, None, obstacle)
            return
        was_stuck = stuck.pop(pod.key, None)
        # One that was written out with its node needed none.
        if was_stuck or not source.spec.node_name or not self._is_given(pod):
            self.decide(source, pod.node, None)

    # Deleting

    def delete(self, keys: Iterable[str]) -> None:
        for key in filter(self._world.has, keys):
            was_running = self.decisions.pop(key, None) is None and self.node_of(key)
            self.drop(key)
            if was_running:
                self.removed.append(key)

    def finish(self, keys: Iterable[str]) -> None:
        for key in filter(self._world.has, keys):
            self.drop(key)

    def evict(self, key: str, *, may_return: bool = True) -> None:
        """It leaves at once. One that was already terminating has been replaced before."""
        eviction = Eviction(self._world.pods[key], self.node_of(key))
        if (record := self._engine.pods.get(key)) and record.work:
            self.evicted_works[record.work] = None
        self.drop(key)
        self.evicted.add(key)
        if may_return and not eviction.pod.metadata.deletion_timestamp:
            self.unheard[key] = eviction

    def move(self, key: str) -> None:
        """An eviction for which the engine holds room elsewhere."""
        self.evict(key)

    def drop(self, key: str) -> None:
        """Without a word to its controller."""
        world = self._world
        self._touch(key)
        if world.unmade.pop(key, None) is None:
            self._claims.bind_chosen()
            pod = world.pods[key]
            self._remove(pod)
            self._admission.release(pod)
            self._freed.add(pod.metadata.namespace)
            self._vacated.add(key)
            world.stuck.pop(key, None)

    def _remove(self, pod: Pod) -> None:
        world = self._world
        if (devices := self._engine.cluster.devices) is None:
            self._engine.handle(Deleted(pod), world.now)
            return
        from moorage.simulation.device_claims import claims_to_release, release

        claims = claims_to_release(devices, world, pod.key)
        self._engine.handle(Deleted(pod), world.now)
        for claim in claims:
            if (before := release(claim, pod.metadata.name, world)) and self._journal is not None:
                self._released.append(before)

    def lose(self, nodes: Iterable[str]) -> None:
        """The pods that stay on them are not ready."""
        for node in nodes:
            self._world.lost.add(node)
            for pod in self._engine.cluster.pods_on(node):
                self._touch(pod.key)

    # What follows from a change

    def retry_refused(self) -> bool:
        """Returns whether any was admitted."""
        world, freed = self._world, self._freed
        if not freed:
            return False
        self._freed = set()
        refused = [each.wanted for each in world.unmade.values() if not each.is_deferred]
        again = [each for each in refused if each.pod.metadata.namespace in freed or each.pod.spec.node_name]
        for wanted in again:
            self.add(wanted)
        return any(each.pod.key not in world.unmade for each in again)

    def catch_up(self) -> bool:
        """Once the scheduler is idle: provision volumes, attach those that have come free, and retry refusals."""
        world = self._world
        stuck = len(world.stuck)
        if has_bound := bool(world.chosen_volumes) and self._is_any_chosen_claim_in_want():
            self._claims.bind_chosen()
        for key in list(world.stuck):
            self._start(self._engine.pods[key])
        return self.retry_refused() or has_bound or len(world.stuck) < stuck

    def _is_any_chosen_claim_in_want(self) -> bool:
        of_stuck = {use.key for key in self._world.stuck for use in self._engine.pods[key].volume_claims}
        return any(keys and self._claims.is_any_chosen(keys) for keys in (self._awaited_claims, of_stuck))

    # Taking changes back

    def remember(self) -> None:
        """From now on. Every pod must have its node in its spec, and none be wanted."""
        self._journal, self._claims.journal, self._freed = {}, [], set()

    def take_back(self, order: Mapping[str, int]) -> None:
        """All since `remember`. The pods come back in this order, by key."""
        world, journal = self._world, dict(self._journal or {})
        world.lost.clear()
        changed = [key for key, before in journal.items() if not world.has(key) or before.pod is not world.pod(key)]
        for key in filter(world.has, changed):
            self.drop(key)
        self._claims.take_back()
        self._journal = None
        while self._released:
            self._engine.handle(Upserted(self._released.pop()))
        for key in sorted(journal, key=lambda key: order.get(key, -1)):
            pod, stuck = journal[key]
            self._touch(key)
            if pod and not world.has(key):
                world.pods[key] = pod
                self._admission.restore(pod)
                self._engine.handle(Upserted(pod))
                self._engine.cluster.refund(self._engine.pods[key])
            world.stuck.pop(key, None)
            if stuck:
                world.stuck[key] = stuck
        self.decisions, self.victims, self.removed, self.evicted = {}, {}, [], set()
        self.evicted_works = {}
        self.remember()

    def _touch(self, key: str) -> None:
        """Before the pod changes."""
        if self.budgets.changed is not None:
            self.budgets.changed.add(key)
        if self._journal is not None and key not in self._journal:
            world = self._world
            self._journal[key] = _Before(world.pods[key] if key in self._engine.pods else None, world.stuck.get(key))
