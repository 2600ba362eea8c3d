"""How many devices each node has to itself, and how many of them could be given out whole."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.api.node import GPU
from moorage.state.arrays import Mask, Numbers
from moorage.state.cluster import Cluster

if TYPE_CHECKING:
    from moorage.state.devices.banks import Bank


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
    partitioned: dict[object, dict[str, tuple[int, int, int]]] = {}
    for row, bank in enumerate(devices.banks.local):
        for position, each in enumerate(bank.listed):
            if (counts := found.get(each.id.driver)) is None:
                counts = found[each.id.driver] = DeviceCounts(*np.zeros((3, len(cluster.nodes))))
            if each.draws:
                continue
            counts.listed[row] += 1
            if each.id in devices.banks.held:
                counts.held[row] += 1
            elif not why_barred(bank, position):
                counts.free[row] += 1
        if bank.usage.counters:
            if (state := (bank.devices, bank.usage)) not in partitioned:
                partitioned[state] = _count_wholes(bank)
            for driver, amounts in partitioned[state].items():
                for column, amount in zip(found[driver], amounts, strict=True):
                    column[row] += amount
    return dict(sorted(found.items()))


def _count_wholes(bank: "Bank") -> dict[str, tuple[int, int, int]]:
    """As `DeviceCounts`, of those that draw on counters. A GPU is one, however many partitions it could be cut into."""

    def together(positions: Iterable[int], counters: Iterable[int]) -> int:
        left, count = list(counters), 0
        for draws in (bank.devices[position].draws for position in positions):
            if all(amount <= left[counter] for counter, amount in draws):
                count += 1
                for counter, amount in draws:
                    left[counter] -= amount
        return count

    counts, usage, shared = {}, bank.usage, dict(bank.usage.shares)
    for driver, wholes in _wholes(bank).items():
        listed = together(wholes, bank.unused.counters)
        unheld = [each for each in wholes if not usage.taken >> each & 1 and each not in shared]
        free = together((each for each in unheld if not bank.devices[each].sort.taints), usage.counters)
        counts[driver] = listed, max(listed - together(unheld, usage.counters), 0), min(free, listed)
    return counts


def _wholes(bank: "Bank") -> dict[str, list[int]]:
    """By driver, the positions of those that are no part of a larger device, which would draw all that they do."""
    drawn = {
        position: {
            (*each.id[:2], use.counter_set, name): int(counter.value)
            for use in each.source.consumes_counters
            for name, counter in use.counters.items()
        }
        for position, each in enumerate(bank.listed)
        if each.draws
    }
    found: dict[str, list[int]] = {}
    for position in sorted(drawn, key=lambda each: -sum(drawn[each].values())):
        own, wholes = drawn[position], found.setdefault(bank.listed[position].id.driver, [])
        others = (drawn[each] for each in wholes if drawn[each] != own)
        if not any(all(other.get(name, 0) >= amount for name, amount in own.items()) for other in others):
            wholes.append(position)
    return found


def advertising(cluster: Cluster, resource: str) -> Mask | bool:
    """The nodes whose amount of it is their own. On the others it only bounds the devices that stand in for it."""
    if cluster.devices is None or resource not in cluster.devices.extended.provided:
        return True
    return np.array([resource in each.allocatable for each in cluster.nodes.records], bool)


def hamis_cards(cluster: Cluster, resource: str) -> DeviceCounts | None:
    """HAMi's nodes advertise a GPU for each slot of a card, so their cards say how many they really have."""
    if resource != GPU or cluster.devices is None:
        return None
    from moorage.api.gpu_shares.model import HAMI
    from moorage.state.devices.cards import DRIVERS

    cluster.devices.refresh()
    driver = DRIVERS[HAMI]
    if not any(each.id.driver == driver for bank in cluster.devices.banks.local for each in bank.listed):
        return None
    return counts_by_driver(cluster)[driver]


def most_free(cluster: Cluster, resource: str) -> Numbers | float:
    """By row, what devices allow of a resource. A card of which a share is taken is no free GPU."""
    if (devices := cluster.devices) is None:
        return np.inf
    most: Numbers = np.where(advertising(cluster, resource), np.inf, np.zeros(len(cluster.nodes)))
    if resource == GPU:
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
