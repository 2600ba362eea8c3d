"""Disruption budgets, and what the scheduler's own evictions have spent of them."""

from moorage.api.policy import BudgetStatus, PodDisruptionBudget
from moorage.api.selectors import Selector, compile_selector
from moorage.state.pods import PodRecord
from moorage.state.selector_index import SelectorIndex


class Budget:
    def __init__(self, budget: PodDisruptionBudget) -> None:
        self.key = budget.key
        self.selector: Selector = compile_selector(budget.spec.selector)
        self.disrupted = frozenset(budget.status.disrupted_pods) if budget.status else frozenset()
        self.spent_on: set[str] = set()
        """Pods evicted since the status was written. A new status counts them itself."""
        self._source = budget
        self._allowed = budget.status.disruptions_allowed if budget.status else 0

    @property
    def remaining(self) -> int:
        return max(0, self._allowed - len(self.spent_on))

    @property
    def lets_unhealthy_pods_go(self) -> bool:
        """Without spending anything, as the eviction API does."""
        status = self._source.status or BudgetStatus()
        is_met = status.current_healthy - len(self.spent_on) >= status.desired_healthy > 0
        return is_met or self._source.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"


class Budgets:
    def __init__(self) -> None:
        self._by_key: dict[str, Budget] = {}
        self._index: SelectorIndex[Budget] = SelectorIndex()

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def put(self, source: PodDisruptionBudget) -> None:
        self.remove(source.key)
        budget = self._by_key[source.key] = Budget(source)
        self._index.add(budget, budget.selector, source.metadata.namespace)

    def remove(self, key: str) -> None:
        if (budget := self._by_key.pop(key, None)) is not None:
            self._index.discard(budget)

    def covering(self, pod: PodRecord) -> list[Budget]:
        labels = pod.label_group.labels
        return [each for each in self._index.candidates(pod.namespace, labels) if each.selector.matches(labels)]

    def guarding_from_preemption(self, pod: PodRecord) -> list[Budget]:
        """Preemption, unlike the eviction API, ignores empty selectors and pods without labels."""
        if not pod.label_group.labels:
            return []
        return [each for each in self.covering(pod) if each.selector and pod.name not in each.disrupted]
