"""What a binding asks of the pod's claims, read from the engine's state."""

from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.devices import AllocationResult, DeviceClaim, DeviceRequest, ResourceClaimSpec
from moorage.api.pod import ExtendedResourceRequest
from moorage.framework.internal_plugin import Binding
from moorage.state.cluster import Cluster
from moorage.state.pods import EXTENDED, GPU_SHARE, DeviceChoice, PodRecord


class Grant(NamedTuple):
    key: str
    uid: str
    allocation: AllocationResult | None
    """None if the claim has lost the one that the decision relied on."""
    spec: ResourceClaimSpec | None = None
    """Of a claim that must first be made, for the pod's extended resources."""
    mappings: tuple[ExtendedResourceRequest, ...] = ()


def has_devices(binding: Binding) -> bool:
    """That need a claim. The cards of GPU shares are devices only within the engine."""
    choices = (each for each in binding.allocations if isinstance(each, DeviceChoice))
    return any(each.entry != GPU_SHARE and (each.entry != EXTENDED or _claimed(each)) for each in choices)


def claim_keys(pod: PodRecord) -> list[str]:
    """Of the claims that its spec names."""
    return [each.key for each in pod.device_claims if each.key]


def grants_of(cluster: Cluster, binding: Binding) -> list[Grant]:
    devices, pod = cluster.devices, binding.pod
    assert devices
    grants = [
        Grant(claim.key, claim.source.metadata.uid if claim.source else "", claim.allocation)
        for entry, claim in devices.claims_of(pod).items()
        if entry != GPU_SHARE
    ]
    for choice in binding.allocations:
        if isinstance(choice, DeviceChoice) and choice.entry == EXTENDED and (requests := _claimed(choice)):
            names, given = {each.name for each in requests}, choice.allocation.devices
            asked = [each for each in devices.extended.of(pod) if each.name in names]
            mappings = tuple([ExtendedResourceRequest(each.container, each.resource, each.name) for each in asked])
            results = tuple([each for each in given.results if each.request in names])
            allocation = replace(choice.allocation, devices=replace(given, results=results))
            grants.append(Grant("", "", allocation, ResourceClaimSpec(DeviceClaim(requests)), mappings))
    return grants


def _claimed(choice: DeviceChoice) -> tuple[DeviceRequest, ...]:
    """Beside shares, the node's device plugin still hands out the whole cards."""
    from moorage.state.devices.cards import WHOLE_CARDS

    requests = choice.wanted.requests if choice.wanted else ()
    return tuple([each for each in requests if each.exactly and each.exactly.device_class_name != WHOLE_CARDS])
