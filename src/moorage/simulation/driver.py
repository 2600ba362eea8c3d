"""The offline driver: it answers each of the engine's actions at once, as an ideal cluster would."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.api.pod import Pod, PodStatus
from moorage.engine.actions import Bind, Preempt, Reject
from moorage.engine.events import Deleted, Upserted
from moorage.engine.units import Stage
from moorage.simulation.results import PlannedPod
from moorage.simulation.world import World

Progress = Callable[[int, int], None]
_STEPS_BETWEEN_REPORTS = 500


class Simulation:
    """The clock stands still, so a pod is tried again only when a change could help it."""

    def __init__(self, world: World, progress: Progress | None = None) -> None:
        self.decisions: dict[str, PlannedPod] = {}
        self.evicted: set[str] = set()
        self.evictions: list[str] = []
        """In order, with a pod as often as it was evicted."""
        self.removed: list[str] = []
        self._world, self._engine, self._progress = world, world.engine, progress
        self._victims: dict[str, list[str]] = {}
        self._comes_after = {earlier: later for later, earlier in world.prepared.waits_for.items()}

    def remove_preempted(self) -> None:
        """The victims of a preemption that was under way when the cluster was dumped are as good as gone."""
        for leaving in list(self._engine.preempted):
            self._engine.handle(Deleted(self._world.pods[leaving.key]))

    def create(self, pod: Pod) -> None:
        """It has been through admission, and is placed by the next `settle`."""
        self._world.add(pod)

    def remove(self, pod: Pod) -> None:
        """Its controller deletes it, so it does not come back."""
        self._engine.handle(Deleted(pod))
        self.decisions.pop(pod.key, None)
        if pod.spec.node_name:
            self.removed.append(pod.key)

    def evict(self, pod: Pod, *, may_return: bool = True) -> None:
        """It leaves at once, and comes back as a pending pod if it has a controller."""
        self._engine.handle(Deleted(pod))
        self.evicted.add(pod.key)
        self.evictions.append(pod.key)
        if may_return and (made_again := replacement(pod)):
            self.create(made_again)

    def finish(self) -> None:
        """Settle, and give up on what still waits for a permit or behind a gate."""
        engine = self._engine
        self.settle()
        while engine.awaiting_permits:
            for pod in [each.pod for each in next(iter(engine.awaiting_permits)).bindings]:
                self.decide(self._world.pods[pod.key], None, "timed out waiting for a permit")
                self._engine.handle(Deleted(self._world.pods[pod.key]))
            self.settle()
        for key, unit in engine.units.items():
            if unit.stage is Stage.GATED:
                self.decide(self._world.pods[key], None, self._world.why_gated(key))

    def decide(self, pod: Pod, node: str | None, message: str | None) -> None:
        meta, key = pod.metadata, pod.key
        self.decisions.pop(key, None)
        workload = self._world.prepared.workload_of(pod)
        victims = self._victims.get(key) or []
        self.decisions[key] = PlannedPod(meta.namespace, meta.name, node, message, victims, workload, bool(meta.uid))

    def settle(self) -> None:
        """Decide about every pod that a decision could help."""
        engine, pods, progress, steps = self._engine, self._world.pods, self._progress, 0
        while (actions := engine.step(0)) is not None:
            for action in actions:
                if type(action) is Bind:
                    key = action.binding.pod.key
                    self.decide(pods[key], action.binding.node, None)
                    if key in self._comes_after:
                        self._create_next(key)
                elif type(action) is Reject:
                    self.decide(pods[action.pod.key], None, action.message)
                elif type(action) is Preempt:
                    for victim in action.victims:
                        # A user's PostFilter may evict equals, which would then take turns for ever.
                        taking_turns = victim.key in self.evicted and victim.priority >= action.pod.priority
                        self._preempt(pods[victim.key], action.pod.key, may_return=not taking_turns)
            steps += 1
            if progress and steps % _STEPS_BETWEEN_REPORTS == 0:
                progress(len(self.decisions), max(len(self.decisions), len(engine.units)))

    def _create_next(self, earlier: str) -> None:
        later = self._comes_after.pop(earlier)
        del self._world.prepared.waits_for[later]
        if later in self._world.pods:
            self._engine.handle(Upserted(self._world.pods[later]))

    def _preempt(self, victim: Pod, preemptor: str, *, may_return: bool) -> None:
        victims = self._victims.setdefault(preemptor, [])
        if victim.key not in self.evicted:
            victims.append(victim.key)
        if victim.key in self.decisions:
            self.decide(victim, None, f"was placed, and then preempted by {preemptor}")
        self.evict(victim, may_return=may_return)


def replacement(pod: Pod) -> Pod | None:
    """The pod that its controller would make. One that was already terminating has been replaced before."""
    owner = pod.metadata.controller
    if owner is None or owner.kind == "Node" or pod.metadata.deletion_timestamp:
        return None
    metadata = replace(pod.metadata, uid="", creation_timestamp=None)
    return Pod(metadata, replace(pod.spec, node_name=""), PodStatus())
