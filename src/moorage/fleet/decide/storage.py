"""What a workload's claims need of a member: how many replicas its storage allows, and what that costs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from moorage.api.quantity import GIBIBYTE, format_amount
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.decide.stock import MILLI, STORAGE, Stock, resource_of
from moorage.fleet.formats.model import Site
from moorage.state.cluster import Cluster
from moorage.workloads.replicas import Replicas
from moorage.workloads.volumes import default_class, with_class


class StorageOffer(NamedTuple):
    room: float = math.inf
    """An upper bound on the share, the present one included."""
    obstacle: str = ""
    """Why there is no more."""
    price: float = 0
    """Of an hour of one replica's own claims."""
    shared_price: float = 0
    """Of an hour of those that all its replicas mount."""
    unpriced: str = ""
    """The first resource that has no price."""


NO_CLAIMS = StorageOffer()


def storage_offer(
    cluster: Cluster, site: Site, replicas: Replicas, named: Sequence[PersistentVolumeClaim], present: int
) -> StorageOffer:
    """`named` are the hub's claims that it mounts by name. A member's own claim of that name comes first."""
    first = next(iter(replicas), None)
    if not named and not (first and first.claims):
        return NO_CLAIMS
    storage = cluster.storage
    default = default_class(list(storage.classes.values()))
    shared = [storage.claims.get(each.key) or with_class(each, default) for each in named]
    own = [with_class(each, default) for each in first.claims] if first else []
    new = [each for each in shared if each.key not in storage.claims and not _has_volume(each, cluster)]
    provided, coming = _provided(cluster, replicas, present) if own else (present, [])
    wanted = [with_class(each, default) for each in coming if not _has_volume(each, cluster)]
    room, obstacle = math.inf, ""
    for name in dict.fromkeys(each.class_name for each in (*new, *wanted)):
        stock = Stock(storage, cluster.nodes, name, site.storage.get(name))
        once, each_time = ([each for each in claims if each.class_name == name] for claims in (new, wanted))
        more, why = _further_replicas(stock, once, each_time)
        if (most := 0 if more < 0 else provided + more) < room:
            room, obstacle = most, why
    (price, lacking), (shared_price, also_lacking) = _cost(site, own), _cost(site, shared)
    return StorageOffer(room, obstacle, price, shared_price, next(iter(lacking + also_lacking), ""))


def hourly_storage_cost(site: Site, sizes: Mapping[str, int]) -> tuple[float, list[str]]:
    """Of so many bytes of each resource, and those among them that have no price. `storage` prices any class."""
    prices = {name: site.prices.get(name, site.prices.get(STORAGE)) for name, size in sizes.items() if size}
    cost = sum(price * sizes[name] / GIBIBYTE for name, price in prices.items() if price)
    return cost, [name for name, price in prices.items() if price is None]


def _cost(site: Site, claims: Iterable[PersistentVolumeClaim]) -> tuple[float, list[str]]:
    sizes: dict[str, int] = {}
    for claim in claims:
        name = resource_of(claim.class_name)
        sizes[name] = sizes.get(name, 0) + claim.size // MILLI
    return hourly_storage_cost(site, sizes)


def _has_volume(claim: PersistentVolumeClaim, cluster: Cluster) -> bool:
    return bool(claim.spec.volume_name or next(cluster.storage.reserved_for(claim), None))


def _provided(cluster: Cluster, replicas: Replicas, present: int) -> tuple[int, Sequence[PersistentVolumeClaim]]:
    """How many replicas need no new volume, and the claims of the next. An ephemeral claim bears its pod's name."""
    storage = cluster.storage
    for number, replica in enumerate(islice(replicas, present + len(storage.claims) + len(storage.volumes) + 1)):
        lasting = (each for each in replica.claims if not each.metadata.controller)
        if number >= present and not any(each.key in storage.claims or storage.is_awaited(each) for each in lasting):
            return number, replica.claims
    return 0, []


def _further_replicas(
    stock: Stock, once: Sequence[PersistentVolumeClaim], each_time: Sequence[PersistentVolumeClaim]
) -> tuple[float, str]:
    """And what ends them. It is below 0 if not even the claims that are made once fit."""
    return min(_limits(stock, once, each_time), key=lambda limit: limit[0])


def _limits(
    stock: Stock, once: Sequence[PersistentVolumeClaim], each_time: Sequence[PersistentVolumeClaim]
) -> Iterator[tuple[float, str]]:
    kinds = {(each.size, each.spec.access_modes): each for each in reversed((*once, *each_time))}
    for claim in reversed(kinds.values()):
        # Each claim that is at least as large needs a place that would do for this one.
        fixed, per_replica = (sum(_covers(each, claim) for each in claims) for claims in (once, each_time))
        yield _times(stock.slots_for(claim), fixed, per_replica), _lack(stock, claim)
    fixed, per_replica = (sum(each.size for each in claims) for claims in (once, each_time))
    name = (once or each_time)[0].class_name
    yield _times(stock.supply, fixed, per_replica), f"it has too little storage of class {name} left"
    if stock.stated is not None:
        left, stated = (format_amount(STORAGE, int(each) // MILLI) for each in (stock.allowance, stock.stated))
        why = f"it has {left} left of the {stated} that its Cluster states for the storage class {name}"
        yield _times(stock.allowance, fixed, per_replica), why


def _covers(claim: PersistentVolumeClaim, other: PersistentVolumeClaim) -> bool:
    spec = other.spec
    is_alike = (claim.spec.access_modes, claim.spec.volume_mode, claim.spec.selector)
    return claim.size >= other.size and is_alike == (spec.access_modes, spec.volume_mode, spec.selector)


def _times(available: float, fixed: int, per_replica: int) -> float:
    if available < fixed:
        return -1
    return (available - fixed) // per_replica if per_replica and available < math.inf else math.inf


def _lack(stock: Stock, claim: PersistentVolumeClaim) -> str:
    name, size = claim.class_name, format_amount(STORAGE, claim.size // MILLI)
    if claim.spec.storage_class_name is None and not name:
        return f"it has no default StorageClass, which the claim {claim.metadata.name} needs"
    if name and stock.storage_class is None:
        return f"it has no StorageClass {name}, which the claim {claim.metadata.name} needs"
    if stock.storage_class and stock.storage_class.can_provision:
        return f"it has too little storage of class {name} left for a claim of {size}"
    return f"it has no free volume {f'of class {name}' if name else 'without a class'} for a claim of {size}"


class StoragePrices:
    """Storage counts only once every member that could take the workload prices it, or the others would look cheap."""

    def __init__(self, offers: Mapping[str, StorageOffer], replicas: int) -> None:
        lacking = [(name, each.unpriced) for name, each in offers.items() if each.unpriced and each.room]
        self._offers, self._replicas = {} if lacking else offers, max(1, replicas)
        self.omission = (
            "Cluster {} has no price for {}, so the cost has no storage".format(*lacking[0]) if lacking else ""
        )

    def per_replica(self, member: str) -> float:
        """With an even part of the shared claims, which is exact where one member has all the replicas."""
        offer = self._offers.get(member, NO_CLAIMS)
        return offer.price + offer.shared_price / self._replicas

    def remainder(self, shares: Mapping[str, int]) -> float:
        """What `per_replica` leaves out, since each member that has a share pays for the shared claims in full."""
        offers = ((self._offers.get(name, NO_CLAIMS), share) for name, share in shares.items() if share)
        return sum(offer.shared_price * (1 - share / self._replicas) for offer, share in offers)
