"""Objects that have been expanded and admitted, loaded into an engine."""

from functools import cached_property

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.pod import Named, Pod
from moorage.engine.engine import Engine
from moorage.engine.events import Upserted
from moorage.gangs.roles import Context
from moorage.plugins.registry import Settings
from moorage.state.pods import NOWHERE
from moorage.workloads import Prepared


class World:
    def __init__(self, prepared: Prepared, settings: Settings, seed: int) -> None:
        self._seed, self.prepared = seed, prepared
        self.engine = Engine(settings, seed=seed)
        self.pods: dict[str, Pod] = {}
        handle = self.engine.handle
        for each in prepared.objects:
            if type(each) is Pod:
                self.pods[each.key] = each
            else:
                handle(Upserted(each))
        for key, pod in self.pods.items():
            # A gate keeps the pod's place in the queue until its controller would create it.
            handle(Upserted(_gated(pod) if key in prepared.waits_for else pod))
        if problem := self.engine.cluster.topology.problem:
            raise InputError(problem)
        self.warnings = [*prepared.warnings, *self._strays()]
        conflicts = self.engine.cluster.topology.conflicts
        self.warnings += (f"{why}; HyperNode {name} does without that member" for name, why in conflicts.items())

    def add(self, pod: Pod) -> None:
        self.pods[pod.key] = pod
        self.engine.handle(Upserted(_gated(pod) if pod.key in self.prepared.waits_for else pod))

    def context_for(self, scheduler_name: str) -> Context:
        return Context(self.engine.cluster, self.engine.profile_for(scheduler_name), self._seed)

    def why_gated(self, key: str) -> str:
        if earlier := self._first_unplaced.get(key):
            return f"not created until {earlier.partition('/')[2]} runs (podManagementPolicy is OrderedReady)"
        return self.engine.units[key].gate

    @cached_property
    def _first_unplaced(self) -> dict[str, str]:
        """The head of each waiting pod's line, so that a whole StatefulSet has one reason. Read once all is decided."""
        heads: dict[str, str] = {}
        for later, earlier in self.prepared.waits_for.items():
            heads[later] = heads.get(earlier, earlier)
        return heads

    def _strays(self) -> list[str]:
        if not len(self.engine.cluster.nodes):
            return ["the input holds no Node: add a dump of the cluster, such as `kubectl get nodes,pods -A -o json`"]
        strays = [pod for pod in self.engine.pods.values() if pod.row == NOWHERE and pod.node]
        if not strays:
            return []
        others = f", and {len(strays) - 1} more pods are on such nodes" if len(strays) > 1 else ""
        return [f"Pod {strays[0].key} is bound to node {strays[0].node}, which is not in the input{others}"]


def _gated(pod: Pod) -> Pod:
    return replace(pod, spec=replace(pod.spec, scheduling_gates=(Named("moorage.dev/earlier-pod"),)))
