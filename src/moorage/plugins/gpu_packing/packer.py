"""What a pod would cost on each node, and on each of a node's cards."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from moorage.plugins.gpu_packing.cards import Cards
from moorage.plugins.gpu_packing.measure import UNUSABLE, WHOLE, Hosts, digests, losses, ways_to_take
from moorage.plugins.gpu_packing.mix import Expected, Mix, MixMember
from moorage.plugins.gpu_packing.wants import Sizes, Want
from moorage.plugins.node_affinity import chosen_nodes
from moorage.plugins.taint_toleration import repelling_nodes
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.cache import BoundedCache
from moorage.state.nodes import NodeRecord
from moorage.state.pods import PodRecord
from moorage.state.traits import Traits
from moorage.state.views import ClusterView

if TYPE_CHECKING:
    from moorage.state.devices.claims import Spec

_MEBIBYTE = 2**20
_PER_FREE_GPU = 1 / 8
"""Between nodes that lose about as much, the one with fewer GPUs free goes first, which keeps others whole."""
_CLUTTER = 256


class Packer:
    """It follows the nodes that change, and its answers depend on the present state alone."""

    def __init__(self, cluster: ClusterView, resources: Sequence[str]) -> None:
        self._cluster, self._resources = cluster, resources
        self._providers: object = None
        self._forget()

    def has_work(self) -> bool:
        """Whether the cluster may have GPUs before its epoch ends."""
        cluster = self._cluster
        return cluster.devices is not None or cluster.derived(
            self, lambda: any(cluster.resource(name).allocatable.any() for name in self._resources)
        )

    def costs(self, traits: Traits, specs: "tuple[Spec, ...]", rows: Indexes) -> Numbers | None:
        """In thousandths of a GPU. None if nothing is known yet of what this cluster runs."""
        number, expected = self._catch_up(self._want(traits, specs))
        if expected is None:
            return None
        free = self._cards.free.take(rows, axis=1).sum(axis=0)
        if not self._sizes.cards[number] and not free.all():
            return np.where(free > 0, float(WHOLE), 0.0)  # Some node has no GPU to strand.
        hosts = self._hosts(rows, expected)
        _, distinct, alike = np.unique(_digests(hosts), return_index=True, return_inverse=True)
        nodes, _, lost = self._ways(hosts.at(distinct), expected, traits, number)
        least = np.minimum.reduceat(lost, nodes.searchsorted(np.arange(len(distinct))))
        costs: Numbers = least[alike] + free * (_PER_FREE_GPU / WHOLE)
        return costs

    def order(self, traits: Traits, specs: "tuple[Spec, ...]", row: int, devices: int) -> list[int] | None:
        """The positions of the node's devices, the pod's best cards first. None if it is all the same."""
        number, expected = self._catch_up(self._want(traits, specs))
        sizes, cards = self._sizes, self._cards
        models, free = sizes.models[cards.sorts[:, row]], cards.free[:, row]
        with_room = np.flatnonzero(sizes.by_model[number, models] <= free).tolist()
        states = list(zip(models.tolist(), free.tolist(), strict=True))
        if expected is None or len({states[each] for each in with_room}) < 2:
            return None
        _, taken, lost = self._ways(self._hosts(np.array([row]), expected), expected, traits, number)
        by_state = {states[card]: lost.item(way) for card, way in np.argwhere(taken).tolist()}
        with_room.sort(key=lambda each: (by_state.get(states[each], np.inf), states[each][1]))
        listed = cards.on(row)
        first = [position for each in with_room if (position := listed[each].position) is not None]
        return list(dict.fromkeys([*first, *range(devices)]))

    def _want(self, traits: Traits, specs: "tuple[Spec, ...]") -> Want:
        requests = traits.demand.requests
        for name in self._resources:
            if name in requests:
                return Want(specs, name, min(requests[name], WHOLE))
        return Want(specs)

    def _ways(self, hosts: Hosts, expected: Expected, traits: Traits, want: int) -> tuple[Indexes, Numbers, Numbers]:
        requests, cards = traits.demand.requests, int(self._sizes.cards[want])
        asked = np.array([requests.get("cpu", 0), requests.get("memory", 0) / _MEBIBYTE], float)
        nodes, taken = ways_to_take(hosts, self._sizes.by_model[want], cards)
        return nodes, taken, losses(hosts, expected.shapes, asked, cards, nodes, taken).round(6)

    def _hosts(self, rows: Indexes, expected: Expected) -> Hosts:
        resource, cards = self._cluster.resource, self._cards
        spare = np.array([resource("cpu").free[rows], resource("memory").free[rows] / _MEBIBYTE])
        suits = np.array(list(map(self._suits, expected.traits))).take(rows, axis=1)
        return Hosts(spare, cards.free.take(rows, axis=1), self._sizes.models[cards.sorts.take(rows, axis=1)], suits)

    def _suits(self, traits: Traits) -> Mask:
        if (mask := self._masks.get(traits)) is None:
            mask = chosen_nodes(self._cluster, traits.node_choice)
            repelling = repelling_nodes(self._cluster, traits.tolerations)
            mask = self._masks.keep(traits, mask if repelling is None else mask & ~repelling)
        return mask

    # Following the cluster

    def _forget(self) -> None:
        self._sizes = Sizes(self._cluster)
        self._cards, self._mix = Cards(self._cluster, self._resources, self._sizes), Mix(self._sizes)
        self._members: BoundedCache[Hashable, MixMember] = BoundedCache(4096)
        self._masks: BoundedCache[Traits, Mask] = BoundedCache(256)
        self._records: list[NodeRecord] = []
        self._counted: dict[int, list[MixMember]] = {}
        self._expected: Expected | None = None
        self._cursor = self._epoch = -1
        self._size_when_fresh = 0

    def _catch_up(self, want: Want) -> tuple[int, Expected | None]:
        """Returns the want's number, and what to expect."""
        cluster = self._cluster
        if cluster.devices:
            cluster.devices.refresh()
            # Classes say which devices are cards, and this table is new whenever one has changed.
            if (providers := cluster.devices.classes.by_resource) is not self._providers:
                self._providers = providers
                self._forget()
        # Shapes, wants and sorts that have gone stay in the tables, until they are as many as the rest.
        if self._size() > 2 * self._size_when_fresh + _CLUTTER:
            self._forget()
        is_fresh, changed = self._cursor < 0, cluster.rows_changed_since(self._cursor)
        stale = set(range(cluster.node_count) if changed is None else changed)
        if self._epoch != cluster.epoch:
            stale |= self._follow_nodes()
        has_news = sum(map(self._read, stale))
        if self._cards.has_other_sorts:
            self._cards.has_other_sorts = False
            self._sizes.note_present(self._cards.sorts)
        self._cursor, number = cluster.log_cursor(), self._sizes.number_of_want(want)
        if self._sizes.catch_up() or has_news:
            self._expected = self._mix.expected()
        if is_fresh:
            self._size_when_fresh = self._size()
        return number, self._expected

    def _size(self) -> int:
        return len(self._mix) + len(self._sizes.wants) + len(self._sizes.sorts)

    def _follow_nodes(self) -> set[int]:
        """Returns the rows that have another node, or none any more."""
        cluster, before = self._cluster, self._records
        self._epoch, self._records = cluster.epoch, list(map(cluster.node, range(cluster.node_count)))
        self._masks.clear()
        self._cards.resize(cluster.node_count)
        both = min(len(before), cluster.node_count)
        differing = {row for row in range(both) if before[row] is not self._records[row]}
        return differing.union(range(both, max(len(before), cluster.node_count)))

    def _read(self, row: int) -> bool:
        """Returns whether the mix has changed."""
        before, members = self._counted.pop(row, []), []
        if row < len(self._records) and self._cards.read(row):
            members = self._counted[row] = list(map(self._member, self._cluster.pods_on(self._records[row].name)))
        if members[: len(before)] == before:
            self._mix.count(members[len(before) :], 1)
        else:
            self._mix.count(before, -1)
            self._mix.count(members, 1)
        return members != before

    def _member(self, pod: PodRecord) -> MixMember:
        devices = self._cluster.devices
        claims = devices.claims_of(pod).values() if devices else ()
        key = pod.traits, tuple([each.spec for each in claims if each.spec])
        if (known := self._members.get(key)) is not None:
            return known
        return self._members.keep(key, self._mix.member(pod.traits, self._sizes.number_of_want(self._want(*key))))


def _digests(hosts: Hosts) -> Numbers:
    """Equal for nodes that the measure cannot tell apart, so that it weighs one of them."""
    cards = hosts.models * UNUSABLE + hosts.free
    spare = hosts.spare.clip(-(2.0**62), 2.0**62).astype(np.int64)
    return digests(np.concatenate([spare, cards, np.packbits(hosts.suits, axis=0)]))
