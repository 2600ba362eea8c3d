"""Disruption budgets, and what the scheduler's own evictions have spent of them."""

from collections.abc import Callable, Iterator
from functools import partial

from moorage.api.policy import PodDisruptionBudget
from moorage.api.selectors import Selector, compile_selector
from moorage.state.pods import PodRecord
from moorage.state.selector_index import SelectorIndex

_CHANGES_KEPT = 1000


class Spending:
    """The keys of the pods that were evicted since a budget's status was written. A new status counts them itself."""

    __slots__ = ("_keys", "_on_change")

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._keys: set[str] = set()
        self._on_change = on_change

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def add(self, key: str) -> None:
        self._keys.add(key)
        self._on_change()

    def discard(self, key: str) -> None:
        self._keys.discard(key)
        self._on_change()

    remove = discard


class Budget:
    def __init__(self, budget: PodDisruptionBudget, on_change: Callable[[], None]) -> None:
        self.key = budget.key
        self.selector: Selector = compile_selector(budget.spec.selector)
        self.disrupted = frozenset(budget.status.disrupted_pods) if budget.status else frozenset()
        self.spent_on = Spending(on_change)
        self._allowed = budget.status.disruptions_allowed if budget.status else 0

    @property
    def remaining(self) -> int:
        return max(0, self._allowed - len(self.spent_on))

    @property
    def is_overspent(self) -> bool:
        return len(self.spent_on) > self._allowed


class Budgets:
    def __init__(self) -> None:
        self._by_key: dict[str, Budget] = {}
        self._index: SelectorIndex[Budget] = SelectorIndex()
        self._changed: set[str] | None = None

    def __bool__(self) -> bool:
        return bool(self._by_key)

    def put(self, source: PodDisruptionBudget) -> None:
        self.remove(source.key)
        budget = self._by_key[source.key] = Budget(source, partial(self._note, source.key))
        self._index.add(budget, budget.selector, source.metadata.namespace)

    def remove(self, key: str) -> None:
        self._note(key)
        if (budget := self._by_key.pop(key, None)) is not None:
            self._index.discard(budget)

    def __iter__(self) -> Iterator[Budget]:
        return iter(self._by_key.values())

    def take_changes(self) -> dict[str, Budget | None] | None:
        """By key, those that came, changed, were spent from or went since the last call. None if that is not known."""
        changed, self._changed = self._changed, set()
        return None if changed is None else {key: self._by_key.get(key) for key in changed}

    def _note(self, key: str) -> None:
        if self._changed is not None:
            self._changed.add(key)
            if len(self._changed) > 2 * len(self._by_key) + _CHANGES_KEPT:
                self._changed = None

    def covering(self, pod: PodRecord) -> list[Budget]:
        labels = pod.label_group.labels
        return [each for each in self._index.candidates(pod.namespace, labels) if each.selector.matches(labels)]

    def charged_for_preempting(self, pod: PodRecord) -> list[Budget]:
        """Preemption, unlike the eviction API, ignores empty selectors and pods without labels."""
        if not self._by_key or not pod.label_group.labels:
            return []
        name, key = pod.name, pod.key
        return [it for it in self.covering(pod) if it.selector and name not in it.disrupted and key not in it.spent_on]
