"""Shared cards as devices, and shares of them as claims."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from moorage.api import devices as api
from moorage.api.gpu_shares.model import ALL_CORES, HAMI, KAI, VOLCANO, Card, CardFilter, Holding, Share, Sharing
from moorage.api.meta import ObjectMeta
from moorage.api.quantity import Quantity, ResourceList
from moorage.devices.model import PERCENT_OF, Amounts, Claim, Option, Sort

DRIVERS = {KAI: "kai.scheduler", VOLCANO: "vgpu.volcano.sh", HAMI: "vgpu.hami.io"}
# No object can have such a name.
CLASSES = {project: f"{project}'s cards" for project in DRIVERS}
WHOLE_CARDS = "whole cards"
"""The class for `nvidia.com/gpu`, on a node that offers that beside its shares."""
_DRIVER_OF_CLASS = {CLASSES[project]: driver for project, driver in DRIVERS.items()}
_OURS = frozenset(DRIVERS.values())
_MIB = 2**20 * 1000
_ANY_CORES = Quantity(1)
"""A share without cores needs a card that has some left, and then holds none."""
_SEAT = "seat of spread group "
"""With a number, a capacity of one on each of Volcano's cards, which only that group's pods take."""


def slice_of(node: str, project: str, cards: Sequence[Card], *, offers_whole: bool, seats: int) -> api.ResourceSlice:
    devices = tuple([_device(card, offers_whole, seats if project == VOLCANO else 0) for card in cards])
    spec = api.ResourceSliceSpec(DRIVERS[project], api.ResourcePool(node, 0, 1), node, devices=devices)
    return api.ResourceSlice(ObjectMeta(f"{node}/{project}"), spec)


@lru_cache(maxsize=1024)
def _device(card: Card, offers_whole: bool, seats: int) -> api.Device:
    texts = {"name": card.name, "type": card.type, "mode": card.mode}
    attributes = {name: api.DeviceAttribute(string=text) for name, text in texts.items() if text}
    attributes["whole"] = api.DeviceAttribute(bool_value=offers_whole)
    capacity = {"memory": api.DeviceCapacity(Quantity(card.memory * _MIB))}
    if card.project != KAI:
        attributes["numa"] = api.DeviceAttribute(int_value=card.numa)
        cores = Quantity(card.cores * 1000 or _ANY_CORES)
        capacity["cores"] = api.DeviceCapacity(cores, api.RequestPolicy(_ANY_CORES))
        capacity["slots"] = api.DeviceCapacity(Quantity(card.slots * 1000), api.RequestPolicy(Quantity(1000)))
    seat = api.DeviceCapacity(Quantity(1000), api.RequestPolicy(Quantity(0)))
    capacity |= {f"{_SEAT}{number}": seat for number in range(1, seats + 1)}
    taints = (api.DeviceTaint(card.fault, effect="NoSchedule"),) if card.fault else ()
    return api.Device(card.name, attributes, capacity, taints=taints, allow_multiple_allocations=True)


@lru_cache(maxsize=1024)
def claim_for(sharing: Sharing, seat: int) -> api.DeviceClaim:
    """A request for each container. Its selector is the pod's `CardFilter` in JSON, which `matches` reads."""
    written = api.CelSelector(msgspec.json.encode(sharing.cards).decode())
    selectors = (api.DeviceSelector(written),) if any(sharing.cards) else ()
    requests = [
        api.DeviceRequest(
            share.container,
            api.ExactDeviceRequest(
                CLASSES[sharing.project], selectors, count=share.cards, capacity=_wanted(share, seat)
            ),
        )
        for share in sharing.shares
    ]
    numa = f"{DRIVERS[sharing.project]}/numa"
    constraints = [api.DeviceConstraint((each.name,), numa) for each in requests if sharing.in_one_numa_node]
    return api.DeviceClaim(tuple(requests), tuple(constraints))


def _wanted(share: Share, seat: int) -> api.CapacityRequirements:
    amounts = _taking(seat)
    if share.portion:
        amounts[f"{PERCENT_OF}memory"] = max(1, int(share.portion * 100_000))
    else:
        amounts["memory"] = share.memory * _MIB
    if share.cores:
        amounts["cores"] = share.cores * 1000
    if share.is_exclusive:
        amounts[f"{PERCENT_OF}slots"] = 100_000
    return api.CapacityRequirements(amounts)


def _taking(seat: int) -> ResourceList:
    """0 stands for no seat."""
    return ResourceList({f"{_SEAT}{seat}": 1000} if seat else {})


def is_seat(capacity: str) -> bool:
    return capacity.startswith(_SEAT)


def within_seats(used: Amounts, sort: Sort) -> Amounts:
    """Two running pods in one seat must not close the card to everyone else."""
    if sort.driver != DRIVERS[VOLCANO]:
        return used
    parts = zip(used, sort.capacity, strict=True)
    return tuple([min(amount, each.value) if is_seat(each.name) else amount for amount, each in parts])


def matches(option: Option, sort: Sort) -> bool | None:
    """None if neither is of shares. A cluster's own classes never select these cards, nor these classes its devices."""
    if option.device_class == WHOLE_CARDS:
        return sort.driver in _OURS and sort.attributes[f"{sort.driver}/whole"] is True
    if (driver := _DRIVER_OF_CLASS.get(option.device_class)) is None:
        return False if sort.driver in _OURS else None
    if sort.driver != driver:
        return False
    texts = [str(sort.attributes.get(f"{driver}/{name}", "")) for name in ("name", "type", "mode")]
    return all(_card_filter(each).accepts(*texts) for each in option.selectors)


@lru_cache(maxsize=256)
def _card_filter(selector: str) -> CardFilter:
    return msgspec.json.decode(selector, type=CardFilter)


def with_room_for_cards(claim: Claim) -> Claim:
    """No ResourceClaim is ever written for cards, so they do not count against its limit."""
    options = (option for request in claim.requests for option in request.options)
    cards = sum(each.count for each in options if each.device_class in (WHOLE_CARDS, *_DRIVER_OF_CLASS))
    return claim._replace(limit=claim.limit + cards)


def is_card(driver: str) -> bool:
    return driver in _OURS


def as_held(consumed: ResourceList) -> ResourceList:
    return ResourceList(consumed | {"cores": 0}) if consumed.get("cores") == _ANY_CORES else consumed


def result_of(
    node: str, project: str, holding: Holding, *, is_exclusive: bool = False, seat: int = 0
) -> api.DeviceResult:
    """A result that consumes nothing holds the whole device."""
    consumed = ResourceList(_taking(seat), memory=int(holding.memory * _MIB))
    if project != KAI:
        consumed.update(cores=holding.cores * 1000, slots=1000)
    is_whole = is_exclusive or holding.cores == ALL_CORES
    return api.DeviceResult(
        "gpu", DRIVERS[project], node, holding.card, consumed_capacity=ResourceList() if is_whole else consumed
    )
