"""Scaling down, and roll-outs, which advance side by side as in a cluster: one may wait for room that another frees."""

from collections.abc import Collection, Iterable
from functools import cached_property

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim, is_free
from moorage.engine.events import Deleted, Upserted
from moorage.simulation.driver import Simulation
from moorage.simulation.results import Rollout
from moorage.simulation.world import World
from moorage.workloads import Refused
from moorage.workloads.changes import Roller
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.kinds.making import is_unready
from moorage.workloads.volumes import BoundClaims, ephemeral_claims


class Rollouts:
    def __init__(self, world: World, simulation: Simulation) -> None:
        self._simulation, self._changes = simulation, world.prepared.changes
        self._pods = _SimulatedPods(world, simulation)

    def scale_down(self) -> None:
        self._pods.delete([pod.key for change in self._changes for pod in change.surplus])
        self._pods.retry_refused()

    def roll_out(self) -> list[Rollout]:
        pods, simulation = self._pods, self._simulation
        rollers = [each.update.roller(each, each.update, pods) for each in self._changes if each.update]
        seen, is_moving = len(simulation.evictions), bool(rollers)
        while is_moving:
            evicted, seen = simulation.evictions[seen:], len(simulation.evictions)
            is_moving = sum(each.step(evicted) for each in rollers) > 0
            pods.retry_refused()
            simulation.settle()
        return [_outcome(each) for each in rollers]


def _outcome(roller: Roller) -> Rollout:
    (stalled, message), workload = roller.hindrance(), roller.workload
    meta, updated, steps = workload.metadata, min(roller.replicas, roller.updated()), max(roller.steps, stalled)
    return Rollout(workload.kind, meta.namespace, meta.name, roller.replicas, updated, steps, stalled, message)


class _SimulatedPods:
    """The rollers' `Pods`. One that admission refuses stays wanted, and is tried again when quota is freed."""

    def __init__(self, world: World, simulation: Simulation) -> None:
        self._world, self._simulation, self._prepared = world, simulation, world.prepared
        self._records = world.engine.pods
        self._refused = {each.pod.key: each for each in world.prepared.refused}
        self._freed: set[str] = set()

    def __getitem__(self, key: str) -> Pod:
        return self._refused[key].pod if key in self._refused else self._world.pods[key]

    def __contains__(self, key: str) -> bool:
        return key in self._records or key in self._refused

    def node_of(self, key: str) -> str:
        record = self._records.get(key)
        return record.node if record else ""

    def is_ready(self, key: str) -> bool:
        return bool(self.node_of(key)) and not is_unready(self._world.pods[key])

    def why_unready(self, key: str) -> str:
        name = key.partition("/")[2]
        if key in self._refused:
            return f"{name} cannot be created: {self._refused[key].message}"
        if self.node_of(key):
            return f"{name} is not ready"
        decision = self._simulation.decisions.get(key)
        if decision and decision.message:
            return f"{name} stays pending: {decision.message}"
        return f"{name} stays pending: {self._world.why_gated(key)}" if key in self._records else f"{name} is gone"

    def create(self, objects: Iterable[Object]) -> list[str]:
        claims, keys = [], []
        for each in objects:
            if isinstance(each, PersistentVolumeClaim):
                claims.append(each)
            elif isinstance(each, Pod):
                # An earlier pod of this name had its claims, even if the input leaves them out.
                if each.key not in self._world.pods:
                    self._add_claims([claim for claim in claims if claim.key not in self._claims])
                self._admit(each)
                claims.clear()
                keys.append(each.key)
        return keys

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            if self._refused.pop(key, None) is None and key in self._records:
                pod = self._world.pods[key]
                self._simulation.remove(pod)
                self._prepared.admission.release(pod)
                self._freed.add(pod.metadata.namespace)

    def retry_refused(self) -> None:
        """Also brings the plan's list of refused pods up to date."""
        freed, self._freed = self._freed, set()
        for pod, _ in list(self._refused.values()):
            if pod.metadata.namespace in freed:
                self._admit(pod)
        self._prepared.refused[:] = self._refused.values()

    def _admit(self, pod: Pod) -> None:
        admitted = self._prepared.admission.admit(pod)
        if isinstance(admitted, NotAdmitted):
            self._refused[pod.key] = Refused(pod, admitted.message(pod.metadata.name))
        else:
            self._refused.pop(pod.key, None)
            self._add_claims(list(ephemeral_claims(admitted)))
            self._simulation.create(admitted)

    def _add_claims(self, claims: Collection[PersistentVolumeClaim]) -> None:
        if not claims:
            return
        handle, free = self._world.engine.handle, self._free_volumes
        storage = BoundClaims(self._prepared.inventory, list(claims), free.values())
        for key, claim in storage.claims.items():
            if earlier := self._claims.get(key):
                handle(Deleted(earlier))
            if volume := storage.volumes.get(claim.spec.volume_name):
                free.pop(volume.key, None)
                handle(Upserted(volume))
            self._claims[key] = claim
            handle(Upserted(claim))

    @cached_property
    def _claims(self) -> dict[str, PersistentVolumeClaim]:
        return {each.key: each for each in self._prepared.objects if type(each) is PersistentVolumeClaim}

    @cached_property
    def _free_volumes(self) -> dict[str, PersistentVolume]:
        return {each.key: each for each in self._prepared.objects if type(each) is PersistentVolume and is_free(each)}
