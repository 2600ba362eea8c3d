"""What controllers do to device claims and their templates. The state itself gives a new pod its template's claim."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec.structs import replace

from moorage.api import devices
from moorage.api.compute_domains import CHANNEL_CLASS, ComputeDomain
from moorage.api.devices import ResourceClaim, ResourceClaimStatus, ResourceClaimTemplate
from moorage.api.meta import Object, ObjectMeta
from moorage.api.pod import Pod
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory


def made_for(pod: Pod) -> dict[str, str]:
    """By entry, the names of the claims that were made from its templates. One is empty if none was needed."""
    return {each.name: each.resource_claim_name for each in pod.status.resource_claim_statuses}


def claims_of(pod: Pod) -> list[str]:
    """The names of all that it uses, as far as they have been made."""
    made, extended = made_for(pod), pod.status.extended_resource_claim_status
    names = [each.resource_claim_name or made.get(each.name, "") for each in pod.spec.resource_claims]
    return list(dict.fromkeys(filter(None, (*names, extended.resource_claim_name if extended else ""))))


def once_ended(claim: ResourceClaim, pods: Collection[str], *, is_used: bool = False) -> ResourceClaim | None:
    """The claim, if it still exists once the pods of these names have ended. `is_used` by one that it does not show."""
    owner, reserved = claim.metadata.controller, claim.status.reserved_for
    left = tuple(each for each in reserved if each.resource != "pods" or each.name not in pods)
    if left or is_used:
        return replace(claim, status=replace(claim.status, reserved_for=left))
    if claim.metadata.deletion_timestamp or (owner and owner.kind == Pod.kind and owner.name in pods):
        return None
    return replace(claim, status=ResourceClaimStatus())


def releases(ended: Iterable[Pod], inventory: Inventory) -> dict[int, ResourceClaim | None]:
    """By id, what becomes of the claims of these pods."""
    if ResourceClaim not in inventory.types:
        return {}
    users: dict[tuple[str, str], list[Pod]] = {}
    for pod in ended:
        for name in claims_of(pod):
            users.setdefault((pod.metadata.namespace, name), []).append(pod)
    found = {}
    for key, pods in users.items():
        if (claim := inventory.find(ResourceClaim, *key)) and (names := _concerning(claim, pods)):
            found[id(claim)] = once_ended(claim, names)
    return found


def _concerning(claim: ResourceClaim, pods: Iterable[Pod]) -> set[str]:
    return {pod.metadata.name for pod in pods if pod.spec.node_name or is_bound_up_with(claim, pod.metadata.name)}


def is_bound_up_with(claim: ResourceClaim, pod_name: str) -> bool:
    """Otherwise a pod that has no node only names the claim, and its end changes nothing."""
    owner = claim.metadata.controller
    return (owner is not None and owner.name == pod_name) or any(
        each.name == pod_name for each in claim.status.reserved_for
    )


def with_claims_released(objects: Sequence[Object], ended: Collection[Pod], inventory: Inventory) -> Sequence[Object]:
    """The same sequence, if nothing changes."""
    if not ended or not (instead := releases(ended, inventory)):
        return objects
    return [each for each in (instead.get(id(obj), obj) for obj in objects) if each is not None]


def why_unclaimable(pod: Pod, inventory: Inventory) -> str | None:
    """The first claim, template or class that a new pod names and the input lacks."""
    namespace = pod.metadata.namespace
    for entry in pod.spec.resource_claims:
        if name := entry.resource_claim_template_name:
            if (template := inventory.find(ResourceClaimTemplate, namespace, name)) is None:
                return f"there is no ResourceClaimTemplate {name}"
            spec = template.spec.spec
        else:
            claim = inventory.find(ResourceClaim, namespace, entry.resource_claim_name)
            if claim is None or claim.metadata.deletion_timestamp:
                return f"ResourceClaim {entry.resource_claim_name} is gone, or being deleted"
            spec = claim.spec
        for _, wanted in (each for request in spec.devices.requests for each in request.alternatives):
            if inventory.find(devices.DeviceClass, "", wanted.device_class_name) is None:
                return f"there is no DeviceClass {wanted.device_class_name}"
    return None


def channel_template(domain: Object, inventory: Inventory) -> Iterator[ResourceClaimTemplate]:
    """What a ComputeDomain's controller makes, unless it is there."""
    assert isinstance(domain, ComputeDomain)
    namespace, name = domain.metadata.namespace, domain.spec.channel.resource_claim_template.name
    if not name:
        raise FieldError("spec.channel.resourceClaimTemplate.name", "is required")
    if inventory.find(ResourceClaimTemplate, namespace, name) is None:
        request = devices.DeviceRequest("channel", devices.ExactDeviceRequest(CHANNEL_CLASS))
        spec = devices.ResourceClaimTemplateSpec(spec=devices.ResourceClaimSpec(devices.DeviceClaim((request,))))
        yield ResourceClaimTemplate(ObjectMeta(name, namespace=namespace), spec)
