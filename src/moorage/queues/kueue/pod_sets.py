"""What a work asks of its ClusterQueue: a flavor for each pod set in each resource group that it draws on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.api.queues.model import Flavor
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.queues import Queues
from moorage.state.traits import NodeChoice, Traits


class Ask(NamedTuple):
    pod_set: str
    amounts: dict[str, int]
    """By resource, for all the set's pods."""
    flavors: tuple[str, ...]
    """In the queue's order."""
    barred: dict[str, str]
    """Why it cannot have some of them, whatever their quota."""


class Asks(NamedTuple):
    asks: list[Ask]
    uncovered: list[str]
    """Resources for which the queue lists no quota. Kueue admits nothing that asks for one."""


def asks_of(queues: Queues, work: Work, pods: Sequence[PodRecord]) -> Asks:
    pod_sets: dict[str, dict[Traits, int]] = {}
    for pod in pods:
        counts = pod_sets.setdefault(work.pods[pod], {})
        counts[pod.traits] = counts.get(pod.traits, 0) + 1
    running = {work.pods[pod]: pod for pod in work.charges}
    asks, uncovered = [], set[str]()
    for name, counts in pod_sets.items():
        wanted: dict[str, int] = {}
        for traits, count in counts.items():
            for resource, amount in traits.demand.requests.items():
                wanted[resource] = wanted.get(resource, 0) + amount * count
        held = queues.flavors_of(running[name]) if name in running else {}
        for group in work.queue.spec.groups:
            if amounts := {each: wanted.pop(each) for each in group.resources if each in wanted}:
                kept = {held[each] for each in amounts if each in held}.intersection(group.flavors)
                flavors = tuple(kept) if len(kept) == 1 else group.flavors
                barred = {f: why for f in flavors for traits in counts for why in _bars(queues.flavors[f], traits)}
                asks.append(Ask(name, amounts, flavors, barred))
        wanted.pop("pods", None)
        uncovered.update(filter(queues.configuration.resources.needs_quota, wanted))
    return Asks(asks, sorted(uncovered))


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
