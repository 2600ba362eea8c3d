"""One simulation: the engine, the controllers and the kubelets react to one store until nothing changes."""

from collections.abc import Callable, Mapping, Sequence

from moorage.engine.actions import Bind, Evict, Preempt, Reject
from moorage.engine.units import Stage
from moorage.simulation.controllers import Controllers
from moorage.simulation.results import MENDING, Casualty
from moorage.simulation.store import Store
from moorage.simulation.world import World
from moorage.state.pods import PodRecord, Work
from moorage.workloads.changes import WorkloadEdit

Progress = Callable[[int, int], None]
_STEPS_BETWEEN_REPORTS = 500


class Simulation:
    """Each part answers at once, as in an ideal cluster. The clock stands still while it settles."""

    def __init__(self, world: World, progress: Progress | None = None, store: Store | None = None) -> None:
        self._world, self._engine, self._progress = world, world.engine, progress
        self.store = store or Store(world)
        self.controllers = Controllers(world, self.store)
        self._queues = None
        self._mends = self._has_moved = False
        self._broken_budgets: dict[str, str] = {}
        if queues := world.engine.cluster.queues:
            from moorage.simulation.queues import QueueController

            self._queues = QueueController(world, queues)

    def start(self, edits: Sequence[WorkloadEdit] = ()) -> None:
        """What goes anyway goes first, and then the pods that name their nodes take their room."""
        # The victims of a preemption that was under way when the cluster was dumped are as good as gone.
        for leaving in list(self._engine.preempted):
            self.store.drop(leaving.key)
        self.controllers.start(edits)
        if self._queues:
            self._engine.follow_queues()
            drained = self._queues.drained()
            self.store.requeued |= self._queues.requeue(drained)
            for pod in drained:
                self.store.evict(pod.key)
        if devices := self._engine.cluster.devices:
            from moorage.simulation.device_claims import tainted_out

            self._world.tainted_out = tainted_out(devices)
            for key in self._world.tainted_out:
                self.store.evict(key)
        self.store.start_named()
        if edits:
            self.store.retry_refused()
            self.store.budgets.publish()

    def mend_gangs(self) -> None:
        """Those that lose a member from now on, as far as the configuration allows moves."""
        self._mends = True
        self._engine.mend_gangs()

    def settle(self) -> None:
        """Until nothing changes."""
        store, controllers = self.store, self.controllers
        while True:
            controllers.answer_evictions()
            self._schedule()
            if store.catch_up() or controllers.wake_ready():
                continue
            if self._has_moved:
                # The next move may be waiting for the budget that the last one spent.
                self._has_moved = False
                store.budgets.publish()
                continue
            if not controllers.roll():
                return
            store.retry_refused()
            store.budgets.publish()

    def finish(self) -> list[str]:
        """Settle, and give up on what still waits for a permit, a gate or its controller. Returns warnings."""
        engine, world, store = self._engine, self._world, self.store
        self.settle()
        while engine.awaiting_permits:
            for pod in [each.pod for each in next(iter(engine.awaiting_permits)).bindings]:
                store.decide(world.pods[pod.key], None, "timed out waiting for a permit")
                store.drop(pod.key)
            self.settle()
        for key, unit in engine.units.items():
            if unit.gate and unit.stage is Stage.GATED:
                store.decide(world.pods[key], None, unit.gate)
        warnings = [*self.controllers.conclude(), *self._broken_budgets.values()]
        for unmade in world.unmade.values():
            store.decide(unmade.pod, None, unmade.message)
        warnings += (f"Pod {key} is evicted: {why}" for key, why in world.tainted_out.items())
        if engine.cluster.devices:
            for key, decision in store.decisions.items():
                if decision.node and (record := engine.pods.get(key)):
                    decision.devices = engine.cluster.device_names(record)
        if self._queues:
            self._queues.label(store.decisions.items())
        return warnings

    def take_back(self, order: Mapping[str, int]) -> None:
        """All since the store began to remember."""
        if self._mends:
            self._engine.mend_gangs()
        if self._queues:
            self._queues.take_back()
        self.store.take_back(order)
        self.controllers = Controllers(self._world, self.store)

    def _schedule(self) -> None:
        """Decide about every pod that a decision could help."""
        engine, store, controllers, progress, steps = self._engine, self.store, self.controllers, self._progress, 0
        now = self._world.now
        while (actions := engine.step(now)) is not None:
            for action in actions:
                if type(action) is Bind:
                    store.bind(action.binding)
                elif type(action) is Reject:
                    store.reject(action.pod, action.message)
                elif type(action) is Preempt:
                    self._preempt(action)
                elif type(action) is Evict:
                    self._move(action)
            # Only now, since a controller that wakes may take away any of a gang's pods.
            for action in actions if controllers.awaited else ():
                if type(action) is Bind and action.binding.pod.key in controllers.awaited:
                    controllers.wake(action.binding.pod.key)
            if store.unheard:
                controllers.answer_evictions()
            steps += 1
            if progress and steps % _STEPS_BETWEEN_REPORTS == 0:
                progress(len(store.decisions), max(len(store.decisions), len(engine.units)))

    def _move(self, action: Evict) -> None:
        for pod in action.pods:
            if self._mends:
                harm = Casualty(pod.namespace, pod.name, pod.node, MENDING, f"is moved {action.message}")
                self.controllers.harmed.append(harm)
                self._has_moved = True
            self.store.move(pod.key)

    def _note_broken_budgets(self, work: Work, victims: Sequence[PodRecord]) -> None:
        for victim in victims:
            for budget in self._engine.cluster.budgets.covering(victim):
                if budget.is_overspent and victim.key in budget.spent_on:
                    reason = f"to admit {work.key}, {work.queue.key} evicts more pods than it allows"
                    self._broken_budgets.setdefault(budget.key, f"PodDisruptionBudget {budget.key} is broken: {reason}")

    def _preempt(self, action: Preempt) -> None:
        store, preemptor = self.store, action.pod
        if self._queues and preemptor.work:
            self._note_broken_budgets(preemptor.work, action.victims)
            store.requeued |= self._queues.requeue(action.victims)
        for victim in action.victims:
            is_again = victim.key in store.evicted
            if not is_again:
                store.victims.setdefault(preemptor.key, []).append(victim.key)
            if victim.key in store.decisions:
                store.decide(self._world.pods[victim.key], None, f"was placed, and then preempted by {preemptor.key}")
            # A user's PostFilter may evict equals, which would then take turns for ever.
            takes_turns = is_again and victim.priority >= preemptor.priority and not preemptor.work
            store.evict(victim.key, may_return=not takes_turns)
