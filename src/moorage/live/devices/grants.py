"""What a binding asks of the pod's claims, read from the engine's state."""

from typing import NamedTuple

from moorage.api.devices import AllocationResult, ResourceClaimSpec
from moorage.api.pod import ExtendedResourceRequest
from moorage.framework.internal_plugin import Binding
from moorage.state.cluster import Cluster
from moorage.state.pods import EXTENDED, DeviceChoice, PodRecord


class Grant(NamedTuple):
    key: str
    uid: str
    allocation: AllocationResult | None
    """None if the claim has lost the one that the decision relied on."""
    spec: ResourceClaimSpec | None = None
    """Of a claim that must first be made, for the pod's extended resources."""
    mappings: tuple[ExtendedResourceRequest, ...] = ()


def has_devices(binding: Binding) -> bool:
    return any(isinstance(each, DeviceChoice) for each in binding.allocations)


def claim_keys(cluster: Cluster, pod: PodRecord) -> list[str]:
    """Of the claims that its spec names."""
    return [each.key for each in cluster.devices.claims_of(pod).values()] if cluster.devices else []


def grants_of(cluster: Cluster, binding: Binding) -> list[Grant]:
    devices, pod = cluster.devices, binding.pod
    assert devices
    grants = [
        Grant(claim.key, claim.source.metadata.uid if claim.source else "", claim.allocation)
        for claim in devices.claims_of(pod).values()
    ]
    for choice in binding.allocations:
        if isinstance(choice, DeviceChoice) and choice.entry == EXTENDED and choice.wanted:
            names = {each.name for each in choice.wanted.requests}
            asked = [each for each in devices.extended.of(pod) if each.name in names]
            mappings = tuple([ExtendedResourceRequest(each.container, each.resource, each.name) for each in asked])
            grants.append(Grant("", "", choice.allocation, ResourceClaimSpec(choice.wanted), mappings))
    return grants
