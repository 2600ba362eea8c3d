"""From the objects of `resource.k8s.io` to what the allocator reads."""

from collections.abc import Iterable

from moorage.api import devices as api
from moorage.devices.model import ALL, Attribute, Capacity, Claim, Constraint, Option, Request, Sort, Version


def sort_of(driver: str, device: api.Device, more_taints: Iterable[api.DeviceTaint] = ()) -> Sort:
    """`more_taints` are those of the DeviceTaintRules that select the device."""
    # Where a name is spelled both ways, the one with its domain counts.
    spelled = sorted(device.attributes.items(), key=lambda item: "/" in item[0])
    return Sort(
        driver,
        {api.qualified(name, driver): _attribute(attribute) for name, attribute in spelled},
        tuple(_capacity(name, device.capacity[name]) for name in sorted(device.capacity)),
        device.allow_multiple_allocations,
        tuple(taint for taint in (*device.taints, *more_taints) if taint.bars),
    )


def _attribute(attribute: api.DeviceAttribute) -> Attribute:
    if attribute.version is not None:
        return Version(attribute.version)
    return tuple(map(Version, attribute.versions)) if attribute.versions else attribute.value


def _capacity(name: str, capacity: api.DeviceCapacity) -> Capacity:
    policy = capacity.request_policy
    if policy is None:
        return Capacity(name, capacity.value)
    valid = policy.valid_range or api.CapacityRange()
    return Capacity(name, capacity.value, policy.default, policy.valid_values, valid.min, valid.max, valid.step)


def claim_of(claim: api.DeviceClaim) -> Claim:
    return Claim(
        tuple(
            Request(request.name, tuple(_option(name, wanted) for name, wanted in request.alternatives))
            for request in claim.requests
        ),
        tuple(
            Constraint(each.match_attribute or each.distinct_attribute, not each.match_attribute, each.requests)
            for each in claim.constraints
        ),
    )


def _option(name: str, wanted: api.DevicesWanted) -> Option:
    return Option(
        name,
        wanted.device_class_name,
        tuple(selector.expression for selector in wanted.selectors),
        ALL if wanted.wanted is None else wanted.wanted,
        isinstance(wanted, api.ExactDeviceRequest) and wanted.admin_access,
        tuple(sorted(wanted.capacity.requests.items())),
        wanted.tolerations,
    )
