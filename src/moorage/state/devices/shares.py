"""Keeps a plan's devices in step with the cards that nodes register, and gives each pod that shares one a claim."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import count

from moorage.api import devices as api
from moorage.api.gpu_shares import kai, vgpu
from moorage.api.gpu_shares.model import HAMI, KAI, Card, Holding, Sharing
from moorage.api.meta import ObjectMeta
from moorage.api.node import GPU, Node
from moorage.api.pod import Pod
from moorage.state.devices.cards import CLASSES, DRIVERS, WHOLE_CARDS, claim_for, result_of, slice_of
from moorage.state.devices.devices import Devices
from moorage.state.devices.pools import DeviceId
from moorage.state.devices.results import only_node
from moorage.state.nodes import NodeTable
from moorage.state.pods import GPU_SHARE, PodRecord

_YIELDS_TO_ANY_OTHER = datetime.fromtimestamp(0, UTC)
"""Of two classes for one resource, the newer counts."""


class Shares:
    """Any GPU can be one of KAI's cards, so those are listed only once a pod has asked for a fraction."""

    def __init__(self, devices: Devices, nodes: NodeTable, pods_on: Callable[[str], Iterable[PodRecord]]) -> None:
        self._devices, self._nodes, self._pods_on = devices, nodes, pods_on
        self._registered: dict[str, tuple[Card, ...]] = {}
        self._slices: dict[str, list[api.ResourceSlice]] = {}
        self._of_hami: dict[str, None] = {}
        self._has_fractions = False
        self._cards_of_groups: dict[str, dict[str, str]] = {}
        """By node, the card that each of KAI's GPU groups is taken to be on."""
        self._seat_of_group: dict[str, int] = {}
        self._seats = 0
        for name in CLASSES.values():
            devices.put(api.DeviceClass(ObjectMeta(name)))
        whole = ObjectMeta(WHOLE_CARDS, creation_timestamp=_YIELDS_TO_ANY_OTHER)
        devices.put(api.DeviceClass(whole, api.DeviceClassSpec(extended_resource_name=GPU)))

    def put_node(self, node: Node, *, present: bool) -> None:
        """After the node table has taken it in."""
        name, cards = node.key, vgpu.cards(node.metadata.annotations) if present else ()
        self._registered.pop(name, None)
        self._of_hami.pop(name, None)
        if cards:
            self._registered[name] = cards
            if any(card.project == HAMI for card in cards):
                self._of_hami[name] = None
        if not present:
            self._cards_of_groups.pop(name, None)
        self._publish(name)

    def join(self, pod: PodRecord, source: Pod, sharing: Sharing) -> None:
        if sharing.fault or (sharing.is_plain and not self._of_hami):
            return
        if sharing.project == KAI and not self._has_fractions:
            self._has_fractions = True
            for name in self._nodes.names:
                self._publish(name)
        node, given, seat = source.spec.node_name, None, self._seat_of(sharing.apart)
        if node and (results := tuple(self._recorded(node, source, sharing, seat))):
            given = api.AllocationResult(api.AllocatedDevices(results), only_node(node))
        self._devices.attach(pod, GPU_SHARE, claim_for(sharing, seat), given)

    def _seat_of(self, group: str) -> int:
        """The seats double when they run out, so the cards are seldom listed anew."""
        seat = self._seat_of_group.setdefault(group, len(self._seat_of_group) + 1) if group else 0
        if seat > self._seats:
            self._seats = 2 * seat
            for name in self._registered:
                self._publish(name)
        return seat

    def _publish(self, name: str) -> None:
        slices = list(self._slices_of(name))
        for old in self._slices.pop(name, ()):
            if all(each.key != old.key for each in slices):
                self._devices.put(old, present=False)
        for each in slices:
            self._devices.put(each)
        if slices:
            self._slices[name] = slices
            # Pods that were there before its GPUs were counted card by card.
            for pod in [pod for pod in self._pods_on(name) if pod.traits.may_share or pod.traits.sharing]:
                self._devices.allocate_later(pod)

    def _slices_of(self, name: str) -> Iterator[api.ResourceSlice]:
        if (row := self._nodes.row_of.get(name)) is None:
            return
        node = self._nodes.records[row]
        gpus = node.allocatable.get(GPU, 0)
        cards = self._registered.get(name) or (kai.cards(node.labels, gpus) if self._has_fractions else ())
        for project in DRIVERS:
            if own := [card for card in cards if card.project == project]:
                yield slice_of(name, project, own, offers_whole=gpus > 0, seats=self._seats)

    def _recorded(self, node: str, source: Pod, sharing: Sharing, seat: int) -> Iterator[api.DeviceResult]:
        """Where its own scheduler put a running pod. Without that, it is given what it would get now."""
        is_exclusive = all(each.is_exclusive for each in sharing.shares)
        if sharing.project != KAI:
            for each in vgpu.holdings(source, sharing.project):
                yield result_of(node, sharing.project, each, is_exclusive=is_exclusive, seat=seat)
        elif (row := self._nodes.row_of.get(node)) is not None:
            share, whole = sharing.shares[0], kai.card_memory(self._nodes.records[row].labels)
            for card in self._cards_for(node, kai.groups(source.metadata.labels)):
                yield result_of(node, KAI, Holding(card, share.portion * whole or share.memory, 0))

    def _cards_for(self, node: str, groups: Sequence[str]) -> list[str]:
        """A group does not say which card it is on, and KAI's cards are all alike, so it takes an unused one."""

        def is_held(card: str) -> bool:
            return DeviceId(DRIVERS[KAI], node, card) in self._devices.banks.held

        known = {group: card for group, card in self._cards_of_groups.get(node, {}).items() if is_held(card)}
        unused = (card for card in map(kai.card_name, count()) if not is_held(card))
        known |= {group: next(unused) for group in groups if group not in known}
        self._cards_of_groups[node] = known
        return [known[group] for group in groups]
