"""What a work asks of its ClusterQueue: a flavor for each pod set in each resource group that it draws on."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.api.queues.model import Amounts, Assignment, Flavor, account_of
from moorage.queues.dialect import Way
from moorage.queues.kueue.stages import later_pods
from moorage.state.cache import BoundedCache
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.device_quota import Surcharge, with_surcharge
from moorage.state.queues.queues import Queues
from moorage.state.queues.templates import charged_requests
from moorage.state.traits import NodeChoice, Traits


class Ask(NamedTuple):
    pod_set: str
    amounts: dict[str, int]
    """By resource, for all the set's pods."""
    flavors: tuple[str, ...]
    """In the queue's order."""
    barred: dict[str, str]
    """Why it cannot have some of them, whatever their quota."""


Choice = tuple[Ask, str]
"""With a flavor."""
_Sort = tuple[str, Traits, Surcharge]


class Asks(NamedTuple):
    asks: list[Ask]
    uncovered: list[str]
    """Resources for which the queue lists no quota. Kueue admits nothing that asks for one."""
    first: Way | None
    """With the first flavor that each ask may have, which nearly always settles it."""
    has_choice: bool


class AskReader:
    """Works of one shape share their asks, whichever queue they are in, as long as it lists the same flavors."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues
        self._known: BoundedCache[Hashable, Asks] = BoundedCache(4096)

    def of(self, work: Work, pods: Sequence[PodRecord]) -> Asks:
        counts: dict[_Sort, int] = {}
        surcharges = self._queues.surcharges
        for pod in pods:
            sort = work.pods[pod], pod.traits, surcharges.get(pod, ())
            counts[sort] = counts.get(sort, 0) + 1
        if work.charges:
            return self._read(work, counts)
        if pods and pods[0].gang:
            for name, traits, number, claims in later_pods(work, pods):
                sort = name, traits, self._queues.surcharge_for(work, traits, claims)
                counts[sort] = counts.get(sort, 0) + number
        key = self._queues.version, work.queue.spec.groups, work.key.kind, *counts.items()
        return self._known.get(key) or self._known.keep(key, self._read(work, counts))

    def _read(self, work: Work, counts: Mapping[_Sort, int]) -> Asks:
        queues, running = self._queues, {work.pods[pod]: pod for pod in work.charges}
        asks, uncovered = [], set[str]()
        for name in dict.fromkeys(name for name, _, _ in counts):
            sorts = {(traits, more): count for (each, traits, more), count in counts.items() if each == name}
            wanted: dict[str, int] = {}
            for (traits, more), count in sorts.items():
                for resource, amount in with_surcharge(charged_requests(work, traits.demand), more).items():
                    wanted[resource] = wanted.get(resource, 0) + amount * count
            held = queues.flavors_of(running[name]) if name in running else {}
            for group in work.queue.spec.groups:
                if amounts := {each: wanted.pop(each) for each in group.resources if each in wanted}:
                    kept = {held[each] for each in amounts if each in held}.intersection(group.flavors)
                    flavors = tuple(kept) if len(kept) == 1 else group.flavors
                    barred = {
                        f: why for f in flavors for traits, _ in sorts for why in _bars(queues.flavors[f], traits)
                    }
                    asks.append(Ask(name, amounts, flavors, barred))
            wanted.pop("pods", None)
            uncovered.update(filter(queues.configuration.resources.needs_quota, wanted))
        choices = [[each for each in ask.flavors if each not in ask.barred] for ask in asks]
        first = None
        if all(choices) and not uncovered:
            firsts = [(ask, flavors[0]) for ask, flavors in zip(asks, choices, strict=True)]
            first = Way(flavors_of(firsts), request_of(firsts))
        return Asks(asks, sorted(uncovered), first, any(len(each) > 1 for each in choices))


def request_of(choices: Iterable[Choice]) -> Amounts:
    request: Amounts = {}
    for ask, flavor in choices:
        for resource, amount in ask.amounts.items():
            account = account_of(flavor, resource)
            request[account] = request.get(account, 0) + amount
    return request


def flavors_of(choices: Iterable[Choice]) -> Assignment:
    flavors: dict[str, dict[str, str]] = {}
    for ask, flavor in choices:
        flavors.setdefault(ask.pod_set, {}).update(dict.fromkeys(ask.amounts, flavor))
    return flavors


def _bars(flavor: Flavor, traits: Traits) -> Iterator[str]:
    for taint in flavor.taints:
        if taint.effect != "PreferNoSchedule" and not taint.tolerated_by(traits.tolerations + flavor.tolerations):
            yield f"has the untolerated taint {taint}"
            return
    if flavor.node_labels and not _agrees(traits.node_choice, flavor):
        yield "does not match the node selector or affinity"


def _agrees(choice: NodeChoice, flavor: Flavor) -> bool:
    """Only the keys that the flavor sets are judged. The rest is for the nodes to meet."""
    labels = flavor.node_labels
    if not all(each.accepts(labels[each.key]) for each in choice.labels if each.key in labels):
        return False
    terms = choice.terms.node_selector_terms if choice.terms else ()
    return not terms or any(
        all(each.compile().accepts(labels[each.key]) for each in term.match_expressions if each.key in labels)
        for term in terms
    )
