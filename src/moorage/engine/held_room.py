"""Holds the room that a running scheduler holds, so that an explanation meets the same obstacles."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from moorage.api.held_room import split_held_room
from moorage.api.meta import find_condition
from moorage.engine.pod_cache import PodCache
from moorage.framework.internal_plugin import PluginError
from moorage.gangs.status import GangStatus
from moorage.state.pods import Gang, Hold, PodRecord, Purpose

_Examine = Callable[[Gang], tuple[GangStatus, dict[str, str]]]


def restore_holds(cache: PodCache, examine: _Examine) -> None:
    """Nominated pods hold theirs already."""
    cache.requeue_gangs(0)
    gangs = list(cache.gangs.by_gang)
    for gang in gangs:
        _hold_as_recorded(cache, gang.seats)
    for unit in cache.units.values():
        if not unit.gang and unit.pods[0].source and unit.pods[0].source.status.conditions:
            _hold_as_recorded(cache, unit.pods)
    for gang in gangs:
        # The gang's own verdict reports a plugin that fails.
        with suppress(PluginError):
            _hold_for_followers(cache, examine, gang)


def _hold_as_recorded(cache: PodCache, pods: Iterable[PodRecord]) -> None:
    pending = {pod.name: pod for pod in pods if not pod.node}
    for source in (pod.source for pod in pending.values() if pod.source):
        condition = find_condition(source.status.conditions, "PodScheduled")
        _, held = split_held_room(condition.message if condition else "")
        for name, node in held.nodes.items():
            if pod := pending.get(name):
                cache.cluster.hold(pod, Hold(node, Purpose.BINDING if held.is_firm else Purpose.RESERVATION))


def _hold_for_followers(cache: PodCache, examine: _Examine, gang: Gang) -> None:
    """No object says where the workers of a bound leader will go, so they are placed again, as after a restart."""
    if gang.spec is None or gang.spec.followers is None:
        return
    cluster = cache.cluster
    to_come = [pod for pod in gang.seats if pod.source and pod.source.is_new and not (pod.node or pod.held_on)]
    leaders = (pod for pod, seat in gang.seats.items() if gang.spec.ranks_led_by(seat.rank, seat.labels))
    if not to_come or not any(pod.node or pod.held_on for pod in leaders):
        return
    with cluster.trial():
        if not gang.placed:
            cluster.lift(victim for victim in cache.preempted if victim.node)
        _, nodes = examine(gang)
    for pod in to_come:
        if node := nodes.get(pod.key):
            cluster.hold(pod, Hold(node, Purpose.FOLLOWER))
