"""Keeps pending pods to their flavors' nodes, by the selector and tolerations that Kueue would write into them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from moorage.api.node import Toleration
from moorage.api.queues.model import Assignment
from moorage.api.selectors import Selector
from moorage.state.cache import BoundedCache
from moorage.state.pods import PodRecord
from moorage.state.queues.queues import Queues
from moorage.state.traits import Traits


class Flavoring:
    """Only the pods' traits change, so every filter, cache and reason follows without knowing of flavors."""

    def __init__(self, queues: Queues, *, live: bool = False) -> None:
        self._queues, self._live = queues, live
        self._traits: BoundedCache[Hashable, Traits] = BoundedCache(8192)
        self._rules: BoundedCache[Hashable, object] = BoundedCache(4096)

    def give(self, pods: Iterable[PodRecord], flavors: Assignment) -> None:
        """In place of any that they had. They must not be placed."""
        for pod in pods:
            plain = pod.traits = pod.traits.plain or pod.traits
            if pod.work and (own := flavors.get(pod.work.pods[pod])):
                key = plain, self._queues.version, *own.values()
                pod.traits = self._traits.get(key) or self._traits.keep(key, self._flavored(plain, own))

    @contextmanager
    def supposing(self, pods: Sequence[PodRecord], flavors: Assignment) -> Iterator[None]:
        before = [pod.traits for pod in pods]
        self.give(pods, flavors)
        try:
            yield
        finally:
            for pod, traits in zip(pods, before, strict=True):
                pod.traits = traits

    def _flavored(self, plain: Traits, by_resource: Mapping[str, str]) -> Traits:
        known = self._queues.flavors
        flavors = [known[name] for name in sorted(set(by_resource.values())) if name in known]
        labels = Selector(plain.node_choice.labels.union(*(Selector.of_labels(each.node_labels) for each in flavors)))
        added = [each for flavor in flavors for each in flavor.tolerations]
        tolerations = (*plain.tolerations, *(_for_scheduling_alone(added) if self._live else added))
        if labels == plain.node_choice.labels and tolerations == plain.tolerations:
            return plain
        key = plain.rules, labels, tolerations
        rules = self._rules.get(key) or self._rules.keep(key, object())
        choice = plain.node_choice._replace(labels=labels)
        return replace(plain, node_choice=choice, tolerations=tolerations, rules=rules, plain=plain)


def _for_scheduling_alone(tolerations: Iterable[Toleration]) -> Iterator[Toleration]:
    """A binding cannot write them into the pod, so a NoExecute taint would end it as soon as it came."""
    for each in tolerations:
        if not each.effect:
            yield from (replace(each, effect="NoSchedule"), replace(each, effect="PreferNoSchedule"))
        elif each.effect != "NoExecute":
            yield each
