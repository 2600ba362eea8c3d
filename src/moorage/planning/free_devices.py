"""How many devices each node has to itself, and how many of them could be given out whole."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.state.arrays import Mask, Numbers
from moorage.state.cluster import Cluster

if TYPE_CHECKING:
    from moorage.state.devices.banks import Bank

_GPU = "nvidia.com/gpu"


class DeviceCounts(NamedTuple):
    """By row."""

    listed: Numbers
    held: Numbers
    free: Numbers


def counts_by_driver(cluster: Cluster) -> dict[str, DeviceCounts]:
    if (devices := cluster.devices) is None:
        return {}
    devices.refresh()
    found: dict[str, DeviceCounts] = {}
    for row, bank in enumerate(devices.banks.local):
        for position, each in enumerate(bank.listed):
            if (counts := found.get(each.id.driver)) is None:
                counts = found[each.id.driver] = DeviceCounts(*np.zeros((3, len(cluster.nodes))))
            counts.listed[row] += 1
            if each.id in devices.banks.held:
                counts.held[row] += 1
            elif not why_barred(bank, position):
                counts.free[row] += 1
    return dict(sorted(found.items()))


def advertising(cluster: Cluster, resource: str) -> Mask | bool:
    """The nodes whose amount of it is their own. On the others it only bounds the devices that stand in for it."""
    if cluster.devices is None or resource not in cluster.devices.extended.provided:
        return True
    return np.array([resource in each.allocatable for each in cluster.nodes.records], bool)


def most_free(cluster: Cluster, resource: str) -> Numbers | float:
    """By row, what devices allow of a resource. A card of which a share is taken is no free GPU."""
    if (devices := cluster.devices) is None:
        return np.inf
    most: Numbers = np.where(advertising(cluster, resource), np.inf, np.zeros(len(cluster.nodes)))
    if resource == _GPU:
        from moorage.state.devices.cards import is_card

        devices.refresh()
        for row, bank in enumerate(devices.banks.local):
            cards = [each.id for each in bank.listed if is_card(each.id.driver)]
            if cards and not devices.banks.held.keys().isdisjoint(cards):
                most[row] = min(most[row], sum(each not in devices.banks.held for each in cards))
    return most


def why_barred(bank: "Bank", position: int) -> str:
    """Of a device that nobody holds. Empty if it is free."""
    sort, draws = bank.devices[position]
    if sort.taints:
        return f"tainted {sort.taints[0]}"
    if any(bank.usage.counters[counter] < amount for counter, amount in draws):
        return "overlaps a partition that is in use"
    return ""
