"""The controllers of device claims: a pod that ends gives up its devices, and a taint evicts those that hold one."""

from collections.abc import Iterator

from moorage.api.devices import DeviceResult, DeviceTaint, ResourceClaim
from moorage.engine.events import Deleted, Upserted
from moorage.simulation.world import World
from moorage.state.devices.claims import Claim
from moorage.state.devices.devices import Devices
from moorage.workloads.device_claims import is_bound_up_with, once_ended


def claims_to_release(devices: Devices, world: World, key: str) -> list[Claim]:
    """Before the pod is deleted. A claim that has no object ends with its pod anyway."""
    if (pod := world.engine.pods.get(key)) is None:
        return []
    claims = dict.fromkeys(devices.claims.of_pod.get(pod, {}).values())
    return [each for each in claims if each.source and (pod.node or is_bound_up_with(each.source, pod.name))]


def release(claim: Claim, pod_name: str, world: World) -> ResourceClaim | None:
    """After the pod is deleted. Returns the object as it was, if it has changed."""
    before = claim.source
    assert before is not None
    if (after := once_ended(before, {pod_name}, is_used=bool(claim.placed))) == before:
        return None
    world.engine.handle(Upserted(after) if after else Deleted(before), world.now)
    return before


def tainted_out(devices: Devices) -> dict[str, str]:
    """By key, the pods that a device's taint evicts sooner or later, each with the reason."""
    devices.refresh()
    banks, found = devices.banks, dict[str, str]()
    for device in (each for bank in (*banks.local, *banks.wide) for each in bank.listed if each.sort.taints):
        for claim, result in banks.held.get(device.id, ()):
            for taint in _evicting(device.sort.taints, result):
                why = f"its device {device.id} has the taint {taint}"
                found |= {pod.key: why for pod in claim.placed if not pod.is_terminating}
    return found


def _evicting(taints: tuple[DeviceTaint, ...], result: DeviceResult) -> Iterator[DeviceTaint]:
    lasting = [each for each in result.tolerations if each.toleration_seconds is None]
    for taint in taints:
        if taint.effect == "NoExecute" and not any(each.tolerates(taint) for each in lasting):
            yield taint
