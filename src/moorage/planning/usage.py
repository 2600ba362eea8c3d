"""How well a cluster is packed: the nodes in use, and what has become of the free GPUs."""

import numpy as np
from msgspec import Struct

from moorage.planning.room import free_by_node, open_nodes
from moorage.simulation.world import World
from moorage.state.arrays import Mask, Numbers
from moorage.state.pods import NOWHERE

_INTEL_GPUS = ("gpu.intel.com/i915", "gpu.intel.com/xe")
_LEAST_POD = {"cpu": 1, "memory": 1, "pods": 1}
Needs = dict[str, int]


class Gpus(Struct):
    free: int
    stranded: int
    free_nodes: int


def nodes_in_use(world: World) -> Mask:
    """A pod that would go with its node is no reason to keep the node."""
    rows = {pod.row for pod in world.engine.cache.pods.values() if pod.row != NOWHERE and not pod.stays_with_its_node}
    in_use = np.zeros(len(world.engine.cluster.nodes), bool)
    in_use[list(rows)] = True
    return in_use


def gpus_of(world: World, in_use: Mask) -> Gpus | None:
    cluster, count = world.engine.cluster, len(in_use)
    kinds = {
        name: columns
        for name, columns in cluster.resources.columns.items()
        if (name.endswith("/gpu") or name in _INTEL_GPUS) and columns.allocatable.any()
    }
    if not kinds:
        return None
    is_open, needs = open_nodes(cluster), _needs(world)
    total = stranded = 0
    has_gpus, is_taken = np.zeros(count, bool), in_use.copy()
    for name, columns in kinds.items():
        free = free_by_node(cluster, name)
        usable = _usable(world, name, [each for each in needs if name in each])
        total += int(free.sum())
        stranded += int((free - usable)[in_use & is_open].sum())
        has_gpus |= columns.allocatable[:count] > 0
        is_taken |= columns.requested[:count] > 0
    return Gpus(total, stranded, int((has_gpus & is_open & ~is_taken).sum()))


def _needs(world: World) -> list[Needs]:
    """Of evicted pods too, so that every configuration is held to the same ones."""
    cluster, known = world.engine.cluster, world.engine.cache.pods
    charges = {tuple(pod.traits.demand.charges) for pod in known.values()}
    for key, source in world.pods.items():
        if key not in known and not source.is_finished:
            gone = cluster.track(source)
            charges.add(tuple(gone.traits.demand.charges))
            cluster.forget(gone)
    return [{"pods": 1} | {name: amount for name, amount, _ in each if amount} for each in charges]


def _usable(world: World, gpu: str, needs: list[Needs]) -> Numbers:
    """On each node, the free GPUs that copies of the largest pod could take, of those that the node is big enough for.

    This is a measure of resources, not a placement: a pod's selectors and a node's taints play no part.
    """
    resources, count = world.engine.cluster.resources, len(world.engine.cluster.nodes)
    largest, usable = np.zeros(count), np.zeros(count)

    def take(need: Needs, nodes: Mask) -> None:
        copies = np.min([resources.of(name).room(amount, slice(0, count)) for name, amount in need.items()], axis=0)
        np.maximum(usable, copies * need[gpu], out=usable, where=nodes)

    for need in sorted(needs, key=lambda each: -each[gpu]):
        suits = np.all([resources.of(name).allocatable[:count] >= amount for name, amount in need.items()], axis=0)
        suits &= largest <= need[gpu]
        largest[suits] = need[gpu]
        take(need, suits)
    take(_LEAST_POD | {gpu: 1}, largest == 0)
    return usable
