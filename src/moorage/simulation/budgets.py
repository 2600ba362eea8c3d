"""The disruption controller: each budget's status, from the pods as the simulation has them now."""

from collections.abc import Hashable
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from moorage.api.pod import Pod
from moorage.api.policy import BudgetStatus, PodDisruptionBudget
from moorage.api.selectors import compile_selector
from moorage.engine.events import Upserted
from moorage.simulation.world import World
from moorage.state.cache import BoundedCache
from moorage.state.selector_index import SelectorIndex
from moorage.workloads.budgets import Scale, is_healthy, is_status_stale, scale_of, status_for
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds.making import is_active


class Account:
    """One budget, and the pods that it selects."""

    def __init__(self, budget: PodDisruptionBudget, inventory: Inventory) -> None:
        self.budget, self.key, self.selector = budget, budget.key, compile_selector(budget.spec.selector)
        self.namespace = budget.metadata.namespace
        self.healthy: set[str] = set()
        self.healthy_in_dump = 0
        self._inventory = inventory
        self._given = None if is_status_stale(budget, inventory) else budget.status
        self._by_owner: dict[Hashable, dict[str, Pod]] = {}
        self._status: BudgetStatus | None = None
        # As pods go and are replaced, the same counts come round again.
        self._scales: BoundedCache[Hashable, Scale] = BoundedCache(4)

    @property
    def status(self) -> BudgetStatus:
        if self._status is None:
            self._status = self._counted()
        return self._status

    def _counted(self) -> BudgetStatus:
        """Where the input lacks a controller, or the budget a figure, the given status says what is needed."""
        spec, given, healthy = self.budget.spec, self._given, len(self.healthy)
        counts = tuple(map(len, self._by_owner.values()))
        if (key := (*self._by_owner, counts)) not in self._scales:
            examples = (next(iter(pods.values())) for pods in self._by_owner.values())
            self._scales.keep(key, scale_of(zip(examples, counts, strict=True), self._inventory))
        scale = self._scales[key]
        if given is None or (scale.is_known and (spec.min_available, spec.max_unavailable) != (None, None)):
            return status_for(spec, sum(counts), scale.pods, healthy)
        spare = given.disruptions_allowed or min(0, given.current_healthy - given.desired_healthy)
        gained = healthy - self.healthy_in_dump
        return replace(
            given, disruptions_allowed=max(0, spare + gained), current_healthy=given.current_healthy + gained
        )

    def enter(self, key: str, pod: Pod, owner: Hashable, *, healthy: bool) -> None:
        """Pods with an equal `owner` count alike towards the scale."""
        self._status = None
        self._by_owner.setdefault(owner, {})[key] = pod
        if healthy:
            self.healthy.add(key)

    def leave(self, key: str, owner: Hashable) -> None:
        self._status = None
        del (pods := self._by_owner[owner])[key]
        if not pods:
            del self._by_owner[owner]
        self.healthy.discard(key)


class Budgets:
    """Nothing is counted until it is first asked, and from then on only the pods that have changed."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._entered: dict[str, tuple[Hashable, list[Account]]] = {}
        self._by_labels: dict[Hashable, list[Account]] = {}
        self._unpublished: dict[Account, None] = {}
        self._recounted: set[Account] = set()
        self.changed: set[str] | None = None
        """The keys of the pods to look at again. None until the first count."""

    def covering(self, key: str) -> list[Account]:
        """By name."""
        self._catch_up()
        return self._entered[key][1] if key in self._entered else []

    def status(self, account: Account) -> BudgetStatus:
        self._catch_up()
        return account.status

    def recounted(self) -> set[Account]:
        """Those whose pods have changed since this was last asked."""
        self._catch_up()
        accounts, self._recounted = self._recounted, set()
        return accounts

    def publish(self) -> None:
        """To the scheduler, whose preemption spares the pods of a budget that has nothing left."""
        self._catch_up()
        for account in self._unpublished:
            self._world.engine.handle(Upserted(replace(account.budget, status=account.status)))
        self._unpublished.clear()

    def _catch_up(self) -> None:
        world = self._world
        if (self.changed is not None and not self.changed) or not world.engine.cluster.budgets:
            return
        if self.changed is None:
            for pod in filter(is_healthy, world.prepared.inventory.all(Pod)):
                for account in self.selecting(pod):
                    account.healthy_in_dump += 1
            self.changed = {*world.pods, *world.unmade}
        while self.changed:
            key = self.changed.pop()
            if key in self._entered:
                owner, accounts = self._entered.pop(key)
                for account in accounts:
                    account.leave(key, owner)
                    self._note(account)
            if world.has(key) or (key in world.pods and world.pods[key].is_finished):
                self._enter(key, world.pod(key))

    def _enter(self, key: str, pod: Pod) -> None:
        if accounts := self.selecting(pod):
            world, is_alive = self._world, is_active(pod)
            owner = pod.metadata.controller or id(world.prepared.inventory.owner_of(pod)), is_alive
            self._entered[key] = owner, accounts
            healthy = world.is_ready(key) and (is_alive or not pod.spec.node_name)
            for account in accounts:
                account.enter(key, pod, owner, healthy=healthy)
                self._note(account)

    def _note(self, account: Account) -> None:
        self._unpublished[account] = None
        self._recounted.add(account)

    def selecting(self, pod: Pod) -> list[Account]:
        """By name."""
        namespace, labels = pod.metadata.namespace, pod.metadata.labels
        if (key := (namespace, *labels.items())) not in self._by_labels:
            near = (each for each in self._index.candidates(namespace, labels) if each.namespace == namespace)
            self._by_labels[key] = sorted(
                (each for each in near if each.selector.matches(labels)), key=attrgetter("key")
            )
        return self._by_labels[key]

    @cached_property
    def _index(self) -> SelectorIndex[Account]:
        index, inventory = SelectorIndex[Account](), self._world.prepared.inventory
        for budget in inventory.all(PodDisruptionBudget):
            account = Account(budget, inventory)
            index.add(account, account.selector, account.namespace)
        return index
