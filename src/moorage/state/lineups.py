"""Each node's pods in order of importance, with the budgets that guard them, as columns."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from moorage.api.selectors import Selector
from moorage.state.arrays import Indexes, Mask
from moorage.state.budgets import Budget, Budgets
from moorage.state.pods import PodRecord


def importance(pod: PodRecord) -> tuple[int, float, str]:
    """Sorts the pods that are most worth keeping first."""
    return -pod.priority, pod.started, pod.key


class _Known(NamedTuple):
    number: int
    selector: Selector
    exempt: frozenset[str]
    """The names of the pods that it has counted as disrupted already."""


class Lineups:
    """A node is lined up when it is read after its pods moved. What a budget has left is looked up each time."""

    def __init__(self, slot_of: Mapping[PodRecord, int]) -> None:
        self.stale: Mask = np.ones(0, bool)
        self.is_simple: Mask = np.ones(0, bool)
        """By node: no pod there has two budgets, and each budget's pods are all allowed as victims, or none is."""
        self.pods = np.empty(0, object)
        self.positions = np.empty(0, np.int16)
        self.is_special: Mask = np.empty(0, bool)
        """In a gang or a queue, or shielded, so that its priority does not tell whether it may go."""
        self.likenesses = np.empty(0, np.int64)
        """Equal for pods that no filter which reaches the cluster tells apart."""
        self._slot_of = slot_of
        self._budget_numbers = np.empty(0, np.int32)
        self._turns = np.empty(0, np.int16)
        """How many of its budget's pods on the node, and of its kind, are at least as important. 0 without a budget."""
        self._name_hashes = np.empty(0, np.int64)
        self._known: dict[str, _Known] = {}
        self._remaining = np.zeros(1, np.int64)

    def guarded(self, slots: Indexes | slice) -> Mask:
        """Which would break a budget if all the node's victims went. Only some of them, unless the node `is_simple`."""
        # A slot on a stale node may have the number of a budget that is gone.
        return self._turns[slots] > self._remaining.take(self._budget_numbers[slots], mode="clip")

    def follow(self, nodes: int, rows: Indexes, budgets: Budgets) -> None:
        """`rows` has each slot's node."""
        if (added := nodes - len(self.stale)) > 0:
            self.stale = np.pad(self.stale, (0, added), constant_values=True)
            self.is_simple = np.pad(self.is_simple, (0, added))
        if added := len(rows) - len(self.pods):
            for column in (
                "pods",
                "positions",
                "is_special",
                "likenesses",
                "_budget_numbers",
                "_turns",
                "_name_hashes",
            ):
                setattr(self, column, np.pad(getattr(self, column), (0, added)))
        changes, names = budgets.take_changes(), set[str]()
        if changes is None or not all(self._selects_as_before(*each) for each in changes.items()):
            self._known = {each.key: _Known(n, each.selector, _exempt(each)) for n, each in enumerate(budgets, 1)}
            self._remaining = np.array([0, *(each.remaining for each in budgets)], np.int64)
            self.stale[:] = True
            return
        for budget in filter(None, changes.values()):
            known, exempt = self._known[budget.key], _exempt(budget)
            names |= exempt ^ known.exempt
            self._known[budget.key] = known._replace(exempt=exempt)
            self._remaining[known.number] = budget.remaining
        if names:
            hit = rows[np.isin(self._name_hashes, [hash(name) for name in names])]
            self.stale[hit[(hit >= 0) & (hit < len(self.stale))]] = True

    def line_up(self, pods_by_row: Mapping[int, Collection[PodRecord]], budgets: Budgets) -> None:
        lined: list[PodRecord] = []
        cells: list[tuple[int, int, int]] = []
        for row, pods in pods_by_row.items():
            turns: dict[tuple[object, ...], int] = {}
            is_simple = True
            for position, pod in enumerate(ordered := sorted(pods, key=importance)):
                number = turn = 0
                if guards := budgets.charged_for_preempting(pod):
                    is_simple &= len(guards) == 1
                    number = self._known[guards[0].key].number
                    kind = number, pod.priority, pod.gang, pod.stays_with_its_node, pod.is_shielded
                    turn = turns[kind] = turns.get(kind, 0) + 1
                cells.append((position, number, turn))
            lined += ordered
            self.is_simple[row] = is_simple and len(turns) == len({kind[0] for kind in turns})
            self.stale[row] = False
        slots = np.array([self._slot_of[pod] for pod in lined], np.intp)
        self.positions[slots], self._budget_numbers[slots], self._turns[slots] = np.reshape(cells, (-1, 3)).T
        self.pods[slots] = np.fromiter(lined, object, len(lined))
        self.is_special[slots] = [bool(pod.gang or pod.is_shielded or pod.work) for pod in lined]
        self.likenesses[slots] = [hash((id(pod.traits), pod.crowds)) for pod in lined]
        self._name_hashes[slots] = [hash(pod.name) for pod in lined]

    def _selects_as_before(self, key: str, budget: Budget | None) -> bool:
        known = self._known.get(key)
        return (known.selector if known else None) == (budget.selector if budget else None)


def _exempt(budget: Budget) -> frozenset[str]:
    return budget.disrupted.union(key.partition("/")[2] for key in budget.spent_on)
