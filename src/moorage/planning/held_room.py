"""Holds the room that a running scheduler holds, so that an explanation meets the same obstacles."""

from contextlib import suppress

from moorage.api.held_room import split_held_room
from moorage.api.meta import find_condition
from moorage.framework.internal_plugin import PluginError
from moorage.simulation.world import World
from moorage.state.pods import Gang


def restore_holds(world: World) -> None:
    """Nominated pods hold theirs already."""
    world.engine.cache.requeue_gangs()
    gangs = list(world.engine.cache.gangs.by_gang)
    for gang in gangs:
        _hold_as_recorded(world, gang)
    for gang in gangs:
        # The gang's own verdict reports a plugin that fails.
        with suppress(PluginError):
            _hold_for_followers(world, gang)


def _hold_as_recorded(world: World, gang: Gang) -> None:
    pending = {pod.name: pod for pod in gang.seats if not pod.node}
    for source in (pod.source for pod in pending.values() if pod.source):
        condition = find_condition(source.status.conditions, "PodScheduled")
        _, held = split_held_room(condition.message if condition else "")
        for name, node in held.nodes.items():
            if pod := pending.get(name):
                world.engine.cluster.hold(pod, node)
                pod.is_hold_firm = held.is_firm


def _hold_for_followers(world: World, gang: Gang) -> None:
    """No object says where the workers of a bound leader will go, so they are placed again, as after a restart."""
    if gang.spec is None or gang.spec.followers is None:
        return
    cluster = world.engine.cluster
    to_come = [pod for pod in gang.seats if pod.source and pod.source.is_new and not (pod.node or pod.held_on)]
    if not to_come or not any(seat.rank == 0 and (pod.node or pod.held_on) for pod, seat in gang.seats.items()):
        return
    with cluster.trial():
        if not gang.placed:
            for victim in [pod for pod in world.engine.cache.pods.values() if pod.being_preempted and pod.node]:
                cluster.unplace(victim)
        _, nodes = world.engine.examine_gang(gang)
    for pod in to_come:
        if node := nodes.get(pod.key):
            cluster.hold(pod, node)
