"""Who waits to hear of what."""

from collections.abc import Hashable, Iterable
from itertools import chain
from typing import Generic, TypeVar

from moorage.state.pods import PodRecord
from moorage.state.selector_index import SelectorIndex
from moorage.state.traits import PodMatcher

Item = TypeVar("Item")


class Watchers(Generic[Item]):
    """Items filed under topics, which may be anything hashable, and under selectors of pods."""

    def __init__(self) -> None:
        self._by_topic: dict[Hashable, dict[Item, None]] = {}
        self._by_selector: SelectorIndex[tuple[Item, int]] = SelectorIndex()
        self._filed: dict[Item, tuple[set[Hashable], int]] = {}

    def __bool__(self) -> bool:
        return bool(self._filed)

    def add(self, item: Item, topics: Iterable[Hashable], matchers: Iterable[PodMatcher] = ()) -> None:
        """At most once for each item."""
        own, selectors = set(topics), list(matchers)
        if own or selectors:
            self._filed[item] = own, len(selectors)
        for topic in own:
            self._by_topic.setdefault(topic, {})[item] = None
        for number, matcher in enumerate(selectors):
            self._by_selector.add((item, number), matcher.selector, matcher.only_namespace)

    def discard(self, item: Item) -> None:
        topics, selectors = self._filed.pop(item, ((), 0))
        for topic in topics:
            del self._by_topic[topic][item]
            if not self._by_topic[topic]:
                del self._by_topic[topic]
        for number in range(selectors):
            self._by_selector.discard((item, number))

    def of(self, topics: Iterable[Hashable]) -> list[Item]:
        """An item may come more than once."""
        return list(chain.from_iterable(self._by_topic.get(topic, ()) for topic in topics))

    def selecting(self, pod: PodRecord) -> list[Item]:
        """Every item with a selector that matches, among a few without."""
        return [item for item, _ in self._by_selector.candidates(pod.namespace, pod.label_group.labels)]
