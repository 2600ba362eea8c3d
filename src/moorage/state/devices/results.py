"""From the allocator's picks to an allocation as a claim's status has it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import blake2b
from uuid import UUID

from moorage.api.devices import (
    AllocatedConfiguration,
    AllocatedDevices,
    AllocationResult,
    DeviceClaim,
    DeviceClass,
    DeviceResult,
)
from moorage.api.quantity import NO_RESOURCES, ResourceList
from moorage.api.selectors import NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from moorage.devices.model import Pick
from moorage.state.devices.cards import as_held, is_card
from moorage.state.devices.pools import Listed


def allocation_of(
    claim: str,
    wanted: DeviceClaim,
    picks: Sequence[Pick],
    listed: Sequence[Listed],
    node: str,
    classes: Mapping[str, DeviceClass],
) -> AllocationResult:
    """`claim` tells this claim from every other, and the shares' ids follow from it."""
    results = tuple([_result(claim, each, listed[each.position]) for each in picks])
    options = {each.option.name: each.option.device_class for each in picks}
    config = [
        AllocatedConfiguration("FromClass", (name,), each.opaque)
        for name, device_class in options.items()
        for each in classes[device_class].spec.config
    ]
    for each in wanted.config:
        if not each.requests or any(
            name in each.requests or name.partition("/")[0] in each.requests for name in options
        ):
            config.append(AllocatedConfiguration("FromClaim", each.requests, each.opaque))
    reach = _reach([listed[each.position] for each in picks], node)
    return AllocationResult(AllocatedDevices(results, tuple(config)), reach)


def _result(claim: str, pick: Pick, device: Listed) -> DeviceResult:
    option, share_id, consumed = pick.option, "", NO_RESOURCES
    if pick.share is not None:
        digest = blake2b(ascii((claim, option.name, device.id)).encode(), digest_size=16).digest()
        share_id = str(UUID(bytes=digest, version=4))
        consumed = ResourceList(zip([each.name for each in device.sort.capacity], pick.share, strict=True))
        if is_card(device.id.driver):
            consumed = as_held(consumed)
    return DeviceResult(
        option.name,
        *device.id,
        option.admin,
        option.tolerations,
        device.source.binding_conditions,
        device.source.binding_failure_conditions,
        share_id,
        consumed,
    )


def _reach(devices: Sequence[Listed], node: str) -> NodeSelector | None:
    labels, fields = dict[NodeSelectorRequirement, None](), dict[NodeSelectorRequirement, None]()
    for each in devices:
        if isinstance(each.site, str) or each.source.binds_to_node:
            return only_node(node)
        # The API server allows a slice's selector one term.
        for term in each.site.node_selector_terms if each.site else ():
            labels.update(dict.fromkeys(term.match_expressions))
            fields.update(dict.fromkeys(term.match_fields))
    return NodeSelector((NodeSelectorTerm(tuple(labels), tuple(fields)),)) if labels or fields else None


@lru_cache(maxsize=8192)
def only_node(node: str) -> NodeSelector:
    return NodeSelector((NodeSelectorTerm((), (NodeSelectorRequirement("metadata.name", "In", (node,)),)),))
