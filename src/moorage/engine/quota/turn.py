"""One unit's turn: which of its pods are to start, the ways in which its queue would admit them, and where they fit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, Protocol

import msgspec

from moorage.api.queues.model import Assignment
from moorage.engine.attempts import Attempts
from moorage.engine.pod_cache import PodCache
from moorage.engine.quota.grudges import Grudges
from moorage.engine.quota.line import is_resumed
from moorage.engine.units import Unit
from moorage.queues.dialect import Dialect, Way
from moorage.queues.flavoring import Flavoring
from moorage.state.pods import NOWHERE, PodRecord, Work
from moorage.state.queues.queues import Queues
from moorage.state.queues.tree import Queue

if TYPE_CHECKING:
    from collections.abc import Callable

    from moorage.engine.gang_attempts import GangAttempts
    from moorage.gangs.demands import Batch
    from moorage.gangs.placement import GangPlacer

Nodes = dict[PodRecord, str]


class Heads(Protocol):
    """Those of other queues, which keep quota while they wait."""

    @property
    def refused(self) -> Mapping[Queue, object]: ...

    def in_the_way(self, turn: "Turn", way: Way, pods: Sequence[PodRecord]) -> Work | None: ...


class Means(NamedTuple):
    """What every turn works with."""

    cache: PodCache
    queues: Queues
    attempts: Attempts
    gangs: "Callable[[], GangAttempts]"
    flavoring: Flavoring
    grudges: Grudges
    keepers: Heads


class Offer(msgspec.Struct, frozen=True, gc=False):
    way: Way
    pods: Sequence[PodRecord]
    is_least: bool = True
    """No fewer of the unit's pods could start. Nothing is evicted for more than that."""


class Turn:
    """Changes nothing. The unit's own holds must be released while it is asked."""

    def __init__(self, means: Means, dialect: Dialect, unit: Unit, work: Work) -> None:
        self.means, self.dialect, self.unit, self.work = means, dialect, unit, work
        self.is_resumed = unit.gang is not None and is_resumed(unit, work)
        self.nominated: Mapping[PodRecord, str] = {}
        if means.cache.cluster.holds:
            self.nominated = {pod: node for pod in unit.pods if (node := pod.nominated_node)}

    def obstacle(self) -> str:
        """What keeps it waiting, whatever the quota."""
        work = self.work
        if self.unit.gang and (other := next((pod for pod in self.unit.pods if pod.work is not work), None)):
            where = f"part of {other.work.key} in {other.work.queue.key}" if other.work else "in no queue"
            return f"it must start with {work.key} in {work.queue.key}, but {other.name} is {where}"
        if self._is_mending():
            return ""
        queues = self.means.queues
        return work.queue.problem if self.is_resumed and not queues.drained_by(work) else queues.obstacle_to(work)

    def offers(self) -> Iterator[Offer]:
        """Best first. The pods must have no flavors meanwhile."""
        portions = self._portions()
        if self._is_mending():
            # Like those that run, the pods are charged by their nodes.
            yield Offer(Way({}, {}), self.unit.pods if self.work.queue.project == "kueue" else portions[-1])
            return
        keepers = self.means.keepers
        for pods in portions:
            is_least, ways = pods is portions[-1], self.dialect.ways(self.work, pods)
            if self.nominated:
                # Pods were evicted for these flavors, which would be in vain if it now took others.
                ways = iter(sorted(ways, key=lambda way: not agree(way.flavors, self.work.flavors)))
            for way in ways:
                if (is_least or not way.victims) and not (keepers.refused and keepers.in_the_way(self, way, pods)):
                    yield Offer(way, pods, is_least)

    def was_claimed(self, offer: Offer) -> bool:
        return agree(offer.way.flavors, self.work.flavors)

    def all_offers(self) -> list[Offer]:
        if self.work.kept:
            with self.means.cache.cluster.trial():
                self.means.queues.keep(self.work, {})
                return self.all_offers()
        with self.means.flavoring.supposing(self.unit.pods, {}):
            return list(self.offers())

    def why_no_offer(self) -> str:
        with self.means.flavoring.supposing(self.unit.pods, {}):
            pods, keepers = self._portions()[-1], self.means.keepers
            way = next(self.dialect.ways(self.work, pods), None) if keepers.refused else None
            if way and (head := keepers.in_the_way(self, way, pods)):
                return f"the free quota is kept for {head.key}, which waits first in StrictFIFO {head.queue.key}"
            return self.dialect.why_not(self.work, pods)

    @contextmanager
    def taking(self, offer: Offer) -> Iterator[None]:
        """A trial in which the pods have the offer's flavors."""
        means = self.means
        with means.flavoring.supposing(self.unit.pods, offer.way.flavors), means.cache.cluster.trial():
            means.queues.admit(self.work, offer.way.flavors, 0)
            yield

    def nodes_for(self, offer: Offer) -> Nodes | None:
        """Where the least of its pods that can run would go. To be asked while `taking` the offer."""
        unit, cluster = self.unit, self.means.cache.cluster
        if unit.gang is None:
            pod = unit.pods[0]
            row = self.means.attempts.pick(unit.profile.judge(pod), pod, self.nominated.get(pod, ""))
            return None if row == NOWHERE else {pod: cluster.nodes.names[row]}
        placement = self.placement(offer.pods)
        with cluster.trial():
            bindings = placement.search(placement.demands.part(least_of(placement)))
        return {each.pod: each.node for each in bindings} if bindings else None

    def placement(self, pods: Sequence[PodRecord]) -> "GangPlacer":
        assert self.unit.gang
        return self.means.gangs().placement(self.unit, self.unit.gang, pods)

    def _is_mending(self) -> bool:
        """Whether it replaces pods that work needs which no queue admitted. Quota may not take that work apart."""
        gang, work = self.unit.gang, self.work
        if not (work.terms.is_inherited and gang and gang.placed):
            return False
        return work.queue.project == "kueue" or bool(gang.quorum(gang.placed).lack())

    def _portions(self) -> list[Sequence[PodRecord]]:
        """All the pods, and then ever fewer where a part of them may start."""
        pods, gang = self.unit.pods, self.unit.gang
        if gang is None or len(pods) == 1:
            return [pods]
        is_indivisible = self.work.queue.project == "kueue" and not self.is_resumed
        if is_indivisible or (gang.spec and len(pods) + len(gang.placed) <= gang.spec.minimum):
            return [pods]
        placement = self.placement(pods)
        least = least_of(placement)
        chosen = {batch[0] for batch in least}
        spares = [batch for batch in placement.demands.batches if batch[0] not in chosen]
        portions: list[Sequence[PodRecord]] = [pods]
        while spares:
            spares = spares[: len(spares) // 2]
            portions.append([pod for batch in least + spares for pod in batch])
        return portions


def least_of(placement: "GangPlacer") -> "list[Batch]":
    """The gang's minimum, or once that runs, one spare."""
    return placement.needed or placement.demands.batches[:1]


def agree(flavors: Assignment, others: Assignment) -> bool:
    """Wherever both name one."""
    return all(
        others[pod_set].get(resource, name) == name
        for pod_set, by_resource in flavors.items()
        if pod_set in others
        for resource, name in by_resource.items()
    )
