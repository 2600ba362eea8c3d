"""Why work waits, where the dialect's figures are not the whole story."""

from moorage.engine.quota.reclaim import Reclaim
from moorage.engine.quota.turn import Offer, Turn
from moorage.state.pods import Work

_MOST_NAMED = 3


def held_up(work: Work) -> str:
    return f"{work.queue.key} is StrictFIFO, and work that is ahead of it has yet to start"


def lacking_nodes(turn: Turn, offer: Offer) -> str:
    granted = f"{turn.work.queue.key} has quota for it{_in_flavors(offer)}"
    if unmatched := _unmatched_flavors(turn, offer):
        return f"{granted}, but {unmatched}"
    return f"{granted}, and takes none until nodes have room"


def _unmatched_flavors(turn: Turn, offer: Offer) -> str:
    """The filters take a flavor's labels for the pod's own selector. Empty if each pod set's are on some node."""
    queues = turn.means.queues
    for by_resource in offer.way.flavors.values():
        known = sorted(queues.flavors.keys() & by_resource.values())
        labels = {name: queues.flavors[name].node_labels for name in known if queues.flavors[name].node_labels}
        for names in (*([name] for name in labels), *([list(labels)] if len(labels) > 1 else ())):
            wanted = {pair for name in names for pair in labels[name].items()}
            if not any(node.labels.items() >= wanted for node in queues.nodes.records):
                pairs = ", ".join(f"{key}={value}" for key, value in sorted(wanted))
                return f"no node has the nodeLabels of flavor {' and '.join(names)} ({pairs})"
    return ""


def without_nodes(turn: Turn, offer: Offer) -> str:
    """Quota could be had by evicting."""
    work, unit, cluster = turn.work, turn.unit, turn.means.cache.cluster
    victims = _named([str(each.key) for each in offer.way.victims])
    reason = f"{work.queue.key} has quota for it{_in_flavors(offer)} only without {victims}"
    with turn.taking(offer):
        cluster.lift([pod for each in offer.way.victims for pod in each.charges if pod.node])
        if turn.nodes_for(offer):
            may_preempt = unit.profile.preempts and all(pod.may_preempt for pod in offer.pods)
            return f"{reason}, " + ("which has just evicted it" if may_preempt else "and it may not preempt")
        lack = _unmatched_flavors(turn, offer) or why_no_nodes(turn, offer)
        return f"{reason}, but nothing is evicted, since even then {lack}"


def why_no_nodes(turn: Turn, offer: Offer) -> str:
    """To be asked while `taking` the offer."""
    if turn.unit.gang is None:
        return turn.unit.profile.judge(offer.pods[0]).diagnose().message.removesuffix(".")
    from moorage.gangs.reasons import why_waiting

    placement = turn.placement(offer.pods)
    placement.place()
    return f"it {why_waiting(placement)}"


def making_room(work: Work, found: Reclaim) -> str:
    return f"its quota in {work.queue.key}{_in_flavors(found.offer)} and its nodes are held while preempted pods leave"


def _in_flavors(offer: Offer) -> str:
    names = sorted({name for each in offer.way.flavors.values() for name in each.values()})
    return f" in flavor{'s' * (len(names) > 1)} {', '.join(names)}" if names else ""


def _named(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
