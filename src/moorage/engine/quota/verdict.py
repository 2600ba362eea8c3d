"""What is best for a unit, weighing every offer of its queue against the nodes. It changes nothing."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from moorage.engine.quota.reclaim import Reclaim, Reclaimer
from moorage.engine.quota.turn import Offer, Turn
from moorage.state.pods import PodRecord


class Verdict(NamedTuple):
    offers: Sequence[Offer]
    found: Reclaim | None = None
    awaited: Sequence[PodRecord] = ()
    """Pods that were preempted earlier, and that it counts as gone."""
    was_refused: bool = False


def weigh(turn: Turn, tried: Offer | None = None) -> Verdict:
    """The offer that was `tried` is known to lack nodes as they are."""
    cache = turn.means.cache
    offers = turn.all_offers()
    if leaving := [pod for pod in cache.preempted if pod.node]:
        # To start at once comes before any eviction, since its own may be what is under way.
        at_once = [offer for offer in offers if not offer.way.victims and offer != tried]
        if found := next(filter(None, _plainly(turn, at_once)), None):
            return Verdict(offers, found)
    with cache.cluster.trial():
        cache.cluster.lift(leaving)
        if leaving:
            offers, tried = turn.all_offers(), None
        if found := next(filter(None, _plainly(turn, [offer for offer in offers if offer != tried])), None):
            return Verdict(offers, found, leaving)
        was_refused = False
        for offer in offers:
            if offer.is_least:
                with turn.taking(offer):
                    reclaimer = Reclaimer(turn, offer)
                    if found := reclaimer.with_nodes_in_mind():
                        return Verdict(offers, reclaimer.sparing_members(found), leaving)
                    was_refused |= reclaimer.was_refused
    return Verdict(offers, was_refused=was_refused)


def hopes_in(turn: Turn, offers: Sequence[Offer]) -> set[Hashable]:
    """All that the queue has for it. While nothing is added to this, only the nodes can help."""
    hopes: set[Hashable] = set()
    for offer in offers:
        way = offer.way
        flavors = tuple((pod_set, *each.items()) for pod_set, each in way.flavors.items())
        hopes.add((flavors, way.borrows, len(offer.pods), *way.victims))
        if offer.is_least:
            # Work that only holds its room has no pod for a search to take, so its start is news too.
            for work in Reclaimer(turn, offer).candidates:
                hopes.add(work if any(pod.node for pod in work.charges) else work.key)
    return hopes


@contextmanager
def unheld(turn: Turn, *, with_rivals: bool = False) -> Iterator[None]:
    """A trial without the holds and the quota kept for the unit, and perhaps without those of others that evicted."""
    cluster = turn.means.cache.cluster
    rivals = [pod for pods in cluster.holds.values() for pod in pods if pod.nominated_node] if with_rivals else ()
    with cluster.trial():
        for pod in (*turn.unit.pods, *rivals):
            cluster.release(pod)
        if turn.work.kept:
            turn.means.queues.keep(turn.work, {})
        yield


def _plainly(turn: Turn, offers: Sequence[Offer]) -> Iterator[Reclaim | None]:
    for offer in offers:
        with turn.taking(offer):
            reclaimer = Reclaimer(turn, offer)
            found = reclaimer.as_the_dialect_would()
            found = found and reclaimer.sparing_members(found)
        yield found
