"""The allocations as the API server has them, whoever wrote them.

The engine's state says what is free, with its own choices counted. This says who else was *given* a device.
"""

from collections import Counter
from collections.abc import Iterator

from moorage.api.devices import (
    EXTENDED_RESOURCE_CLAIM,
    AllocationResult,
    Device,
    DeviceResult,
    ResourceClaim,
    ResourceSlice,
    ResourceSliceSpec,
)

MARKER = "moorage.dev/device-marker"
"""The label of a claim that only reminds kube-scheduler of a device. See `markers.py`."""
_Pool = tuple[str, str]
_DeviceId = tuple[str, str, str]


class Ledger:
    def __init__(self) -> None:
        self.claims: dict[str, ResourceClaim] = {}
        self.markers: dict[str, list[_DeviceId]] = {}
        self.has_upstream = False
        """Whether kube-scheduler has been seen to write a claim."""
        self.forgotten: set[_DeviceId] = set()
        """Devices that it takes for free, since one of their two claims has given them up."""
        self._holders: dict[_DeviceId, dict[str, list[DeviceResult]]] = {}
        """Each device's results, by their claim's key."""
        self._slices: dict[_Pool, dict[str, ResourceSliceSpec]] = {}
        self._pool_of: dict[str, _Pool] = {}
        self._made_for: dict[str, set[str]] = {}
        """By a pod's uid, the claims that a scheduler made for its extended resources."""

    def put_claim(self, claim: ResourceClaim, *, present: bool) -> None:
        key, old = claim.key, self.claims.get(claim.key)
        had = _held_whole(old.status.allocation) if old else []
        if old:
            self._remove(old)
        if present:
            self._add(claim)
        if had and self.has_upstream:
            is_same = present and old and old.metadata.uid == claim.metadata.uid
            kept = _held_whole(claim.status.allocation) if is_same else []
            self.forgotten.update(each for each in had if each not in kept and self._others(each, key))

    def _add(self, claim: ResourceClaim) -> None:
        key = claim.key
        self.claims[key] = claim
        if MARKER in claim.metadata.labels and not claim.status.reserved_for:
            self.markers[key] = _held_whole(claim.status.allocation)
            return
        for each in _held(claim.status.allocation):
            self._holders.setdefault(_id(each), {}).setdefault(key, []).append(each)
        if uid := _maker(claim):
            self._made_for.setdefault(uid, set()).add(key)

    def _remove(self, claim: ResourceClaim) -> None:
        key = claim.key
        del self.claims[key]
        if self.markers.pop(key, None) is not None:
            return
        for device in {_id(each) for each in _held(claim.status.allocation)}:
            del self._holders[device][key]
            if not self._holders[device]:
                del self._holders[device]
        if uid := _maker(claim):
            self._made_for[uid].remove(key)
            if not self._made_for[uid]:
                del self._made_for[uid]

    def put_slice(self, source: ResourceSlice, *, present: bool) -> None:
        if pool := self._pool_of.pop(source.key, None):
            del self._slices[pool][source.key]
            if not self._slices[pool]:
                del self._slices[pool]
        # A device that is only ever held whole, and overlaps no other, needs no description.
        if present and (source.spec.shared_counters or any(map(_is_divisible, source.spec.devices))):
            pool = self._pool_of[source.key] = source.spec.driver, source.spec.pool.name
            self._slices.setdefault(pool, {})[source.key] = source.spec

    def made_for(self, pod_uid: str) -> list[str]:
        return sorted(self._made_for.get(pod_uid, ()))

    def holders_of(self, device: _DeviceId) -> list[str]:
        return sorted(self._holders.get(device, ()))

    def would_be_forgotten(self, claim: ResourceClaim) -> bool:
        """Whether deallocating it would hide another claim's device from kube-scheduler."""
        return self.has_upstream and any(self._others(each, claim.key) for each in _held_whole(claim.status.allocation))

    def is_allocated(self, key: str) -> bool:
        return (claim := self.claims.get(key)) is not None and claim.status.allocation is not None

    def clash(self, key: str, allocation: AllocationResult) -> str:
        """What keeps that claim from having this allocation beside all the other claims', if anything does."""
        own = list(_held(allocation))
        for result in own:
            if (others := self._others(_id(result), key)) and not self._has_room(result, own, others):
                return f"device {'/'.join(_id(result))} is also allocated to claim {min(others)}"
        for pool in {(each.driver, each.pool) for each in own if (each.driver, each.pool) in self._slices}:
            if counter := self._overdrawn(pool, key, {each.device for each in own if _id(each)[:2] == pool}):
                return f"other claims' devices leave too little of counter {counter} in pool {'/'.join(pool)}"
        return ""

    def _others(self, device: _DeviceId, key: str) -> dict[str, list[DeviceResult]]:
        return {other: results for other, results in self._holders.get(device, {}).items() if other != key}

    def _current(self, pool: _Pool) -> list[ResourceSliceSpec]:
        slices = self._slices.get(pool, {}).values()
        newest = max((each.pool.generation for each in slices), default=0)
        return [each for each in slices if each.pool.generation == newest]

    def _has_room(self, result: DeviceResult, own: list[DeviceResult], others: dict[str, list[DeviceResult]]) -> bool:
        shares = [each for each in own if _id(each) == _id(result)]
        shares += (each for results in others.values() for each in results)
        devices = (each for spec in self._current((result.driver, result.pool)) for each in spec.devices)
        device = next((each for each in devices if each.name == result.device), None)
        if device is None or not all(each.share_id for each in shares):
            return False
        return all(
            sum(each.consumed_capacity.get(name, 0) for each in shares) <= capacity.value
            for name, capacity in device.capacity.items()
        )

    def _overdrawn(self, pool: _Pool, key: str, own: set[str]) -> str:
        slices, drawn, ours = self._current(pool), Counter[tuple[str, str]](), set[tuple[str, str]]()
        for device in (each for spec in slices for each in spec.devices if each.consumes_counters):
            if device.name in own or self._others((*pool, device.name), key):
                draws = {
                    (use.counter_set, name): counter.value
                    for use in device.consumes_counters
                    for name, counter in use.counters.items()
                }
                drawn.update(draws)
                if device.name in own:
                    ours.update(draws)
        for counters in (each for spec in slices for each in spec.shared_counters):
            for name, counter in counters.counters.items():
                if (counters.name, name) in ours and drawn[counters.name, name] > counter.value:
                    return f"{counters.name}/{name}"
        return ""


def _id(result: DeviceResult) -> _DeviceId:
    return result.driver, result.pool, result.device


def _held(allocation: AllocationResult | None) -> Iterator[DeviceResult]:
    return (each for each in (allocation.devices.results if allocation else ()) if not each.admin_access)


def _held_whole(allocation: AllocationResult | None) -> list[_DeviceId]:
    return [_id(each) for each in _held(allocation) if not each.share_id] if allocation else []


def _is_divisible(device: Device) -> bool:
    return device.allow_multiple_allocations or bool(device.consumes_counters)


def _maker(claim: ResourceClaim) -> str:
    owner = claim.metadata.controller if EXTENDED_RESOURCE_CLAIM in claim.metadata.annotations else None
    return owner.uid if owner else ""
