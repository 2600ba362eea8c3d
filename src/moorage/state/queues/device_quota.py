"""What a pod's devices cost in its queue. Like Kueue, it goes by what the claims ask for, whatever they are given.

`rules` are Kueue's, for a pod in one of its queues.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from moorage.api.devices import CLASS_RESOURCE_PREFIX, MOST_DEVICES, AllocationResult, DeviceClaim, ExactDeviceRequest
from moorage.api.pod import PodResourceClaim
from moorage.api.queues.kueue import ResourceRules
from moorage.state.pods import EXTENDED, PodRecord

if TYPE_CHECKING:
    from moorage.state.devices.devices import Devices

Surcharge = tuple[tuple[str, int], ...]
"""By resource, what is added to a pod's requests. An amount is negative where a request counts under another name."""


def surcharge_of(devices: "Devices", pod: PodRecord, rules: ResourceRules | None) -> Surcharge:
    return _surcharge(devices, pod.traits.demand.requests, _claims_of(devices, pod), rules)


def claimed_by(devices: "Devices", pod: PodRecord) -> Surcharge:
    """What its claims alone ask for, with every class under the name by which a pod could request it."""
    return _surcharge(devices, {}, _claims_of(devices, pod), ResourceRules())


def surcharge_of_template(
    devices: "Devices",
    namespace: str,
    requests: Mapping[str, int],
    entries: Sequence[PodResourceClaim],
    rules: ResourceRules,
) -> Surcharge:
    specs = (devices.claims.templates.get(f"{namespace}/{each.resource_claim_template_name}") for each in entries)
    return _surcharge(devices, requests, [(each.devices, None) for each in specs if each], rules)


def with_surcharge(requests: dict[str, int], surcharge: Surcharge) -> dict[str, int]:
    if not surcharge:
        return requests
    total = Counter(requests)
    for name, amount in surcharge:
        total[name] += amount
    return dict(+total)


def device_capacity(devices: "Devices", offered: Mapping[int, Mapping[str, int]]) -> dict[str, int]:
    """Of the resources that classes stand for, on those of these rows that have not `offered` them by themselves."""
    devices.refresh()
    totals, local = dict[str, int](), devices.banks.local
    for device_class in devices.classes.by_name:
        if resource := devices.classes.resource_of(device_class):
            gauge = devices.gauges.of_class(device_class)
            total = sum(gauge.devices_in(local[row]) for row, own in offered.items() if not own.get(resource))
            totals[resource] = max(total, totals.get(resource, 0))
    return {resource: total for resource, total in totals.items() if total}


def _claims_of(devices: "Devices", pod: PodRecord) -> list[tuple[DeviceClaim, AllocationResult | None]]:
    by_entry = devices.claims.of_pod.get(pod, {})
    claims = dict.fromkeys(by_entry.get(use.entry) for use in pod.device_claims if use.entry != EXTENDED)
    return [(each.spec.devices, each.shown) for each in claims if each and each.spec]


def _surcharge(
    devices: "Devices",
    requests: Mapping[str, int],
    claims: Iterable[tuple[DeviceClaim, AllocationResult | None]],
    rules: ResourceRules | None,
) -> Surcharge:
    total = Counter[str]()
    for claim, given in claims:
        for request in claim.requests:
            dearest = Counter[str]()
            for name, wanted in request.alternatives:
                if (count := wanted.wanted) is None:
                    count = sum(each.request == name for each in given.devices.results) if given else MOST_DEVICES
                if not (isinstance(wanted, ExactDeviceRequest) and wanted.admin_access):
                    dearest |= Counter({_resource_of(devices, wanted.device_class_name, rules): count})
            total.update(dearest)
    for name, amount in requests.items():
        if device_class := devices.classes.by_resource.get(name):
            total[name] -= amount
            total[_resource_of(devices, device_class, rules)] += amount
    return tuple(sorted((name, amount) for name, amount in total.items() if name and amount))


def _resource_of(devices: "Devices", device_class: str, rules: ResourceRules | None) -> str:
    """Empty if it costs nothing. In Kueue every class does, so that none gets past the quota unnoticed."""
    if rules is None:
        return devices.classes.resource_of(device_class)
    mapped = rules.resource_of(device_class)
    return mapped or devices.classes.resource_of(device_class) or CLASS_RESOURCE_PREFIX + device_class
