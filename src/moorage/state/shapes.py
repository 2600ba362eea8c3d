"""Shapes: pods that every built-in plugin treats alike, volumes aside.

Labels count only through the selectors that they match, so the pods of a StatefulSet share one shape.
"""

from collections.abc import Callable, Hashable

import msgspec

from moorage.api.controllers import Selecting, Service, spread_selector
from moorage.api.selectors import Requirement, Selector
from moorage.state.cache import BoundedCache
from moorage.state.census import Carriers, Census
from moorage.state.pods import PodRecord
from moorage.state.selector_index import SelectorIndex
from moorage.state.traits import PodMatcher, Traits


class Family(msgspec.Struct, frozen=True, eq=False, gc=False):
    """Shapes that differ only in their requests."""

    siblings: PodMatcher | None
    """The pods that default spreading keeps it apart from: those of its Services and its controller."""
    selected_by: frozenset[Carriers]
    """The affinity terms, of any known pod, that select it."""
    own_matches: frozenset[PodMatcher]
    """Those of its own spread selectors, and `siblings`, that select the pod itself."""


class Shape(msgspec.Struct, frozen=True, eq=False, gc=False):
    traits: Traits
    priority: int
    family: Family
    ask: Hashable = None
    """What it needs of devices."""


class Shapes:
    """Pods of one shape get the same verdicts from the built-in plugins, unless they allocate."""

    def __init__(self, census: Census) -> None:
        self._census = census
        self.ask_of: Callable[[PodRecord], Hashable] | None = None
        """None until there are devices."""
        self._selectors: dict[tuple[str, str, str], Selector] = {}
        self._services: SelectorIndex[tuple[str, str, str]] = SelectorIndex()
        self._shapes: BoundedCache[Hashable, Shape] = BoundedCache(4096)
        self._families: BoundedCache[Hashable, Family] = BoundedCache(4096)
        self._by_pod: BoundedCache[Hashable, Family] = BoundedCache(4096)

    def put(self, source: Selecting) -> bool:
        """Returns whether its selector is new or different."""
        return self._set(source, spread_selector(source))

    def remove(self, source: Selecting) -> bool:
        return self._set(source, Selector())

    def of(self, pod: PodRecord) -> Shape:
        parts = (pod.traits, pod.priority, self.family_of(pod), self.ask_of and self.ask_of(pod))
        return self._shapes.get(parts) or self._shapes.keep(parts, Shape(*parts))

    def family_of(self, pod: PodRecord) -> Family:
        key = (pod.traits.rules, pod.label_group, pod.owner)
        family = self._by_pod.get(key)
        if family is None or family.selected_by != pod.label_group.terms:
            family = self._by_pod.keep(key, self._work_out(pod))
        return family

    def _work_out(self, pod: PodRecord) -> Family:
        census, label_group = self._census, pod.label_group
        siblings = None if pod.traits.spread else self._siblings(pod)
        own = [siblings] if siblings else [rule.matcher for rule in pod.traits.spread]
        own_matches = frozenset([matcher for matcher in own if census.matches(matcher, label_group)])
        parts = (siblings, census.terms_selecting(label_group), own_matches)
        key = (pod.traits.rules, parts)
        return self._families.get(key) or self._families.keep(key, Family(*parts))

    def _siblings(self, pod: PodRecord) -> PodMatcher | None:
        if not self._selectors:
            return None
        requirements: set[Requirement] = set()
        for service in self._services.candidates(pod.namespace, pod.label_group.labels):
            if self._selectors[service].matches(pod.label_group.labels):
                requirements |= self._selectors[service]
        if pod.owner and pod.owner[0] != Service.kind:
            requirements |= self._selectors.get((pod.namespace, *pod.owner), frozenset())
        return PodMatcher(Selector(requirements), frozenset([pod.namespace])) if requirements else None

    def _set(self, source: Selecting, selector: Selector) -> bool:
        key = (source.metadata.namespace, source.kind, source.metadata.name)
        if self._selectors.get(key, frozenset()) == selector:
            return False
        self._selectors.pop(key, None)
        self._services.discard(key)
        if selector:
            self._selectors[key] = selector
            if isinstance(source, Service):
                self._services.add(key, selector, source.metadata.namespace)
        self._by_pod.clear()
        return True
