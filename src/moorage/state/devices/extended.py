"""Extended resources that devices provide, on the nodes that do not offer them by themselves.

Such a node is given as much of the resource as it has devices of the class. So all that counts resources has a bound
that holds, and the claim that is made for the pod has the last word.
"""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from moorage.api.devices import DeviceClaim, DeviceRequest, ExactDeviceRequest
from moorage.api.gpu_shares.model import HAMI
from moorage.api.node import GPU
from moorage.api.pod import PodSpec
from moorage.devices.model import Option
from moorage.state.cache import BoundedCache
from moorage.state.devices.banks import Bank
from moorage.state.devices.cards import WHOLE_CARDS, is_card
from moorage.state.devices.claims import Claims, Spec
from moorage.state.devices.classes import Classes
from moorage.state.nodes import NodeTable
from moorage.state.pods import GPU_SHARE, PodRecord
from moorage.state.resources import ResourceTable
from moorage.state.traits import Traits

_SHARES_OF_A_DEVICE = 1024


class ExtendedRequest(NamedTuple):
    name: str
    """Of the request in the claim, as upstream gives it."""
    container: str
    resource: str
    amount: int
    """0 where the container only uses the request of another."""
    of_pod: int
    """What the pod requests in all. Its init containers use the same as the others."""


Extended = tuple[ExtendedRequest, ...]


class ExtendedResources:
    def __init__(self, classes: Classes, claims: Claims, nodes: NodeTable, resources: ResourceTable) -> None:
        self.provided: dict[str, None] = {}
        """Those that a pod has asked for. The others cost nothing."""
        self._classes, self._claims, self._nodes, self._resources = classes, claims, nodes, resources
        self._by_traits: BoundedCache[Traits, Extended] = BoundedCache(8192)

    def follow_classes(self) -> bool:
        """Returns whether the nodes must be supplied anew."""
        self._by_traits.clear()
        return bool(self.provided)

    def of(self, pod: PodRecord) -> Extended:
        sharing = pod.traits.sharing
        if sharing and sharing.project == HAMI and GPU_SHARE in self._claims.of_pod.get(pod, ()):
            return tuple([each for each in self._requested(pod) if each.resource != GPU])  # That counts its vGPUs.
        return self._requested(pod)

    def _requested(self, pod: PodRecord) -> Extended:
        if pod.source is not None and (known := self._by_traits.get(pod.traits)) is not None:
            return known
        asked = {
            name: amount for name, amount in pod.traits.demand.requests.items() if name in self._classes.by_resource
        }
        if pod.source is None:
            return tuple(
                [ExtendedRequest(f"request-{n}", "", *each, each[1]) for n, each in enumerate(sorted(asked.items()))]
            )
        return self._by_traits.keep(pod.traits, _by_container(pod.source.spec, asked) if asked else ())

    def provide(self, extended: Extended) -> bool:
        """Returns whether the nodes must be supplied anew."""
        before = len(self.provided)
        for each in extended:
            self.provided[each.resource] = None
        return len(self.provided) > before

    def spec(self, extended: Extended, advertised: frozenset[str]) -> Spec | None:
        classes = self._classes.by_resource
        requests = [
            DeviceRequest(each.name, ExactDeviceRequest(classes[each.resource], count=each.amount))
            for each in extended
            if each.amount and each.resource not in advertised and each.resource in classes
        ]
        if WHOLE_CARDS in advertised and (gpus := [each.of_pod for each in extended if each.resource == GPU]):
            requests.append(DeviceRequest(GPU, ExactDeviceRequest(WHOLE_CARDS, count=gpus[0])))
        return self._claims.spec(DeviceClaim(tuple(requests))) if requests else None

    def supply(self, row: int, own: Bank, wide: Bank) -> Hashable:
        """Set the node's amounts, and return them."""
        if not self.provided:
            return None
        offered, amounts = self._nodes.records[row].allocatable, []
        own.advertised = frozenset([name for name in self.provided if name in offered])
        if GPU in own.advertised and any(is_card(each.id.driver) for each in own.listed):
            own.advertised |= {WHOLE_CARDS}
        for name in self.provided:
            amounts.append(offered.get(name) or self._count(name, own) + self._count(name, wide))
            self._resources.supply(row, name, amounts[-1])
        return own.advertised, tuple(amounts)

    def _count(self, resource: str, bank: Bank) -> int:
        if resource not in self._classes.by_resource:
            return 0
        option = Option("", self._classes.by_resource[resource])
        sorts = [each.sort for each in bank.listed if self._classes.matches(option, each.sort)]
        # A request that names no capacity takes all of one that has no default.
        return sum(
            _SHARES_OF_A_DEVICE if sort.shared and all(each.default is not None for each in sort.capacity) else 1
            for sort in sorts
        )


def _by_container(spec: PodSpec, asked: Mapping[str, int]) -> Extended:
    """An init container ends before the next one starts, so it uses the devices of those that follow it."""
    requests: list[ExtendedRequest] = []
    for index, container in reversed(list(enumerate(spec.init_containers + spec.containers))):
        ends_first, own = index < len(spec.init_containers) and not container.is_sidecar, []
        for number, (name, milli) in enumerate(sorted(container.resources.requests.items())):
            amount = -(-milli // 1000) if name in asked else 0
            for later in requests if ends_first else ():
                if later.resource == name and later.amount and amount > 0:
                    own.append(later._replace(container=container.name, amount=0))
                    amount -= later.amount
            if amount > 0:
                request = f"container-{index}-request-{number}"
                own.append(ExtendedRequest(request, container.name, name, amount, asked[name]))
        requests[:0] = own
    return tuple(requests)
