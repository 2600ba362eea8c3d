"""A node's devices, and who holds them."""

from collections.abc import Callable, Iterator, Sequence

from moorage.api.devices import DeviceResult
from moorage.api.quantity import format_quantity
from moorage.devices.model import Sort
from moorage.planning.free_devices import why_barred
from moorage.report.page.model import DrawnDevice
from moorage.state.devices.claims import Claim
from moorage.state.devices.devices import Devices
from moorage.state.devices.pools import DeviceId
from moorage.state.pods import PodRecord

# The attributes by which drivers say what a device is.
_TELLING = ("productName", "model", "profile")


def drawn_devices(
    devices: Devices, row: int, pods: Sequence[PodRecord], text: Callable[[str], int]
) -> Iterator[DrawnDevice]:
    """Its own, and then those that its pods hold of the ones that other nodes reach too, which may be thousands."""
    devices.refresh()
    bank, held = devices.banks.local[row], devices.banks.held
    for position, each in enumerate(bank.listed):
        holders = held.get(each.id, ())
        state = _use(each.sort, holders) if holders else why_barred(bank, position) or "free"
        yield DrawnDevice(each.id.name, text(_about(each.sort)), text(state), _holders(holders))
    own = {each.id for each in bank.listed}
    given = (DeviceId(each.driver, each.pool, each.device) for pod in pods for each in devices.of_pod(pod))
    for key in dict.fromkeys(each for each in given if each not in own and each in held):
        yield DrawnDevice(key.name, text(f"{key.driver} · pool {key.pool}"), text("in use"), _holders(held[key]))


def _about(sort: Sort) -> str:
    telling = [str(sort.attributes[key]) for name in _TELLING if (key := f"{sort.driver}/{name}") in sort.attributes]
    memory = [format_quantity(each.value) for each in sort.capacity if each.name.rpartition("/")[2] == "memory"]
    return " · ".join([sort.driver, *telling, *memory])


def _use(sort: Sort, holders: Sequence[tuple[Claim, DeviceResult]]) -> str:
    shares = [result.consumed_capacity for _, result in holders]
    if not (sort.shared and all(shares)):
        return "in use"
    used = {each: sum(share.get(each.name, 0) for share in shares) for each in sort.capacity}
    return ", ".join(f"{each.name} {format_quantity(used[each])} of {format_quantity(each.value)}" for each in used)


def _holders(holders: Sequence[tuple[Claim, DeviceResult]]) -> list[str]:
    """Pods, or else a claim that none of them uses."""
    names = ([pod.key for pod in claim.placed] or [f"ResourceClaim {claim.key}"] for claim, _ in holders)
    return list(dict.fromkeys(name for each in names for name in each))
