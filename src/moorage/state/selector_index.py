"""Finds the selectors that a set of labels might match, without trying them all."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from moorage.api.selectors import NOTHING, Selector
from moorage.state.traits import PodMatcher

Item = TypeVar("Item")
Scope = str | tuple[str, str] | None
"""The namespace of this name, those with this label, or all."""
_Shelf = tuple[Scope, ...]


def scopes_of(matcher: PodMatcher) -> list[Sequence[Scope]]:
    """Lists of scopes that do not overlap. Each list covers all the namespaces in which the matcher selects."""
    if matcher.namespace_selector == NOTHING:
        return [sorted(matcher.namespaces)]
    required = () if matcher.namespaces else sorted(matcher.namespace_selector)
    return [[(each.key, value) for value in each.values] for each in required if each.operator == "In"] or [[None]]


class SelectorIndex(Generic[Item]):
    """Each item is filed under one label that its selector requires, within its namespaces if it narrows those."""

    def __init__(self) -> None:
        self._shelves: dict[_Shelf, dict[Item, None]] = {}
        self._filed: dict[Item, list[_Shelf]] = {}
        self._reads_namespace_labels = False

    def add(self, item: Item, selector: Selector, namespace: str | None) -> None:
        self._file(item, selector, [[namespace]])

    def add_matcher(self, item: Item, matcher: PodMatcher) -> None:
        """It is among the `candidates` only if those are given the namespace's labels."""
        self._reads_namespace_labels |= matcher.namespace_selector != NOTHING
        self._file(item, matcher.selector, scopes_of(matcher))

    def _file(self, item: Item, selector: Selector, scopings: Sequence[Sequence[Scope]]) -> None:
        labels = [[(each.key, value) for value in each.values] for each in selector if each.operator == "In"]
        options: list[list[_Shelf]] = [
            [(scope, *label) for scope in scopes for label in choice] for scopes in scopings for choice in labels
        ] or [[(scope,) for scope in scopes] for scopes in scopings]
        shelves = self._filed[item] = min(options, key=self._crowding)
        for shelf in shelves:
            self._shelves.setdefault(shelf, {})[item] = None

    def discard(self, item: Item) -> None:
        for shelf in self._filed.pop(item, ()):
            del self._shelves[shelf][item]
            if not self._shelves[shelf]:
                del self._shelves[shelf]

    def candidates(
        self, namespace: str, labels: Mapping[str, str], namespace_labels: Mapping[str, str] | None = None
    ) -> Iterator[Item]:
        """Every item whose selector matches, each once, among a few whose selectors do not."""
        shelves = self._shelves
        if shelves:
            by_label = namespace_labels.items() if namespace_labels and self._reads_namespace_labels else ()
            for scope in (namespace, None, *by_label):
                yield from shelves.get((scope,), ())
                for key, value in labels.items():
                    yield from shelves.get((scope, key, value), ())

    def _crowding(self, shelves: list[_Shelf]) -> int:
        return sum(len(self._shelves.get(shelf, ())) for shelf in shelves)
