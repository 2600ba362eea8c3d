"""Objects that have been expanded and admitted, loaded into an engine: the state that a simulation changes."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolumeClaim
from moorage.engine.engine import Engine
from moorage.engine.events import Foreseen, Upserted
from moorage.gangs.roles import Context
from moorage.plugins.registry import Settings
from moorage.state.pods import NOWHERE
from moorage.state.storage import VolumeChoice
from moorage.workloads import Prepared
from moorage.workloads.changes import Wanted
from moorage.workloads.kinds import controller_of
from moorage.workloads.kinds.making import is_unready

if TYPE_CHECKING:
    from moorage.capacity.counter import Gate


class Unmade(NamedTuple):
    """A pod that a controller wants, and that does not exist."""

    wanted: Wanted
    message: str
    is_deferred: bool = False
    """Its controller waits for another pod. If not, it was refused."""

    @property
    def pod(self) -> Pod:
        return self.wanted.pod


class World:
    def __init__(self, prepared: Prepared, settings: Settings, seed: int, *, timed: bool = False) -> None:
        self._load(prepared, Engine(settings, seed=seed, timed=timed), seed, {})
        self.warnings = [*prepared.warnings, *self._strays()]
        conflicts = self.engine.cluster.topology.conflicts
        self.warnings += (f"{why}; HyperNode {name} does without that member" for name, why in conflicts.items())

    def _load(self, prepared: Prepared, engine: Engine, seed: int, pods: dict[str, Pod]) -> None:
        self._seed, self.prepared, self.engine = seed, prepared, engine
        self.now: float = 0
        """Only a replay moves it."""
        self.pods = pods
        """The last of each name, as admitted. Those that have left stay here, and are no longer in the engine."""
        self.unmade = {pod.key: Unmade(self._wanted(pod), why) for pod, why in prepared.refused}
        self.unmade |= {key: Unmade(self._wanted(pod), why, True) for key, (pod, why) in prepared.deferred.items()}
        self.stuck: dict[str, str] = {}
        """By key, why a pod that has a node cannot start there."""
        self.chosen_volumes: list[VolumeChoice] = []
        """What the scheduler has chosen for the pods that it has bound, until the claims show it."""
        self.unplaced_claims = set(prepared.provisioned)
        """Those that were provisioned before any of their pods had a node, at a place that is still open."""
        self.lost: set[str] = set()
        """The nodes on which nothing is ready."""
        self.tainted_out: dict[str, str] = {}
        """By key, why a device's taint has evicted a pod."""
        handle = self.engine.handle
        for each in prepared.objects:
            if type(each) is Pod:
                self.pods[each.key] = each
            else:
                handle(Upserted(each))
        for each in (each for change in prepared.changes for each in change.revised):
            handle(Upserted(each))
        if queues := engine.cluster.queues:
            from moorage.simulation.inherited_work import inheritance_in

            queues.is_inherited = inheritance_in(prepared.objects, engine.profiles)
        for key, pod in self.pods.items():
            if key in prepared.deferred:
                prepared.admission.release(pod)
                handle(Foreseen(key))
            else:
                handle(Upserted(pod))
        if problem := self.engine.cluster.topology.problem:
            raise InputError(problem)

    def context_for(self, scheduler_name: str) -> Context:
        return Context(self.engine.cluster, self.engine.profile_for(scheduler_name), self._seed)

    def gate_for(self, workload: Object) -> "Gate | None":
        """For counting its replicas, if the cluster has queues."""
        cluster = self.engine.cluster
        if cluster.queues is None:
            return None
        from moorage.simulation.within_quota import QuotaGate

        self.engine.follow_queues()
        return QuotaGate(cluster, cluster.queues, workload)

    def has(self, key: str) -> bool:
        """Whether the pod exists and has not finished, or is wanted."""
        return key in self.engine.pods or key in self.unmade

    def pod(self, key: str) -> Pod:
        return self.unmade[key].pod if key in self.unmade else self.pods[key]

    def node_of(self, key: str) -> str:
        record = self.engine.pods.get(key)
        return record.node if record else ""

    def is_ready(self, key: str) -> bool:
        node = self.node_of(key)
        return bool(node) and node not in self.lost and key not in self.stuck and not is_unready(self.pods[key])

    def keys_of(self, workload: Object) -> dict[str, None]:
        """Of every pod that it has had or wanted."""
        return self._keys_by_controller[id(workload)]

    def enrol(self, pod: Pod) -> None:
        """Take note of a pod that is newly wanted."""
        if "_keys_by_controller" in self.__dict__:
            self._keys_by_controller[id(controller_of(pod, self.prepared.inventory))][pod.key] = None

    @cached_property
    def _keys_by_controller(self) -> dict[int, dict[str, None]]:
        found: dict[int, dict[str, None]] = defaultdict(dict)
        for pod in (*self.pods.values(), *(each.pod for each in self.unmade.values())):
            found[id(controller_of(pod, self.prepared.inventory))][pod.key] = None
        return found

    def _wanted(self, pod: Pod) -> Wanted:
        """With those of its claims that its controller was refused."""
        sources = (each.persistent_volume_claim for each in pod.spec.volumes) if self._refused_claims else ()
        keys = (f"{pod.metadata.namespace}/{each.claim_name}" for each in sources if each)
        return Wanted(pod, claims=[self._refused_claims[key] for key in keys if key in self._refused_claims])

    @cached_property
    def _refused_claims(self) -> dict[str, PersistentVolumeClaim]:
        given = {each.key for each in self.prepared.inventory.all(PersistentVolumeClaim)}
        return {claim.key: claim for claim, _ in self.prepared.refused_claims if claim.key not in given}

    def _strays(self) -> list[str]:
        if not len(self.engine.cluster.nodes):
            return ["the input holds no Node: add a dump of the cluster, such as `kubectl get nodes,pods -A -o json`"]
        strays = [pod for pod in self.engine.pods.values() if pod.row == NOWHERE and pod.node]
        if not strays:
            return []
        others = f", and {len(strays) - 1} more pods are on such nodes" if len(strays) > 1 else ""
        return [f"Pod {strays[0].key} is bound to node {strays[0].node}, which is not in the input{others}"]
