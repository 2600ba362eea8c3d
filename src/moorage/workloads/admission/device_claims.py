"""What a device claim costs of a ResourceQuota, and where it may ask for admin access."""

from collections import Counter
from collections.abc import Iterator

from moorage.api import devices
from moorage.api.devices import DeviceClaim, DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorage.api.pod import Pod, PodSpec
from moorage.api.policy import Namespace
from moorage.workloads.admission.device_validation import invalidity
from moorage.workloads.device_claims import made_for
from moorage.workloads.errors import NotAdmitted
from moorage.workloads.inventory import Inventory

_COUNT = f"count/{ResourceClaim.plural}.{devices.GROUP}"


def claim_usage(claim: ResourceClaim, inventory: Inventory) -> Counter[str]:
    """In whole units. A pod has already paid for the extended resources for which a scheduler made a claim."""
    usage = _usage(claim.spec.devices, inventory)
    if devices.EXTENDED_RESOURCE_CLAIM in claim.metadata.annotations:
        return Counter({name: amount for name, amount in usage.items() if not name.startswith("requests.")})
    return usage


def usage_of_own_claims(pod: Pod, inventory: Inventory) -> Counter[str]:
    """Those from its templates come and go with the pod, so it pays for them."""
    usage, made, namespace = Counter[str](), made_for(pod), pod.metadata.namespace
    for entry in () if pod.is_finished else pod.spec.resource_claims:
        if entry.name in made:
            if claim := inventory.find(ResourceClaim, namespace, made[entry.name]):
                usage += claim_usage(claim, inventory)
        elif template := inventory.find(ResourceClaimTemplate, namespace, entry.resource_claim_template_name):
            usage += _usage(template.spec.spec.devices, inventory)
    return usage


def awaits_claims(pod: Pod) -> bool:
    """Whether a stored pod's controller has yet to make the claims of its templates."""
    is_waiting = not (pod.spec.node_name or pod.status.resource_claim_statuses or pod.metadata.deletion_timestamp)
    return is_waiting and any(each.resource_claim_template_name for each in pod.spec.resource_claims)


def _usage(claim: DeviceClaim, inventory: Inventory) -> Counter[str]:
    """The worst case: every alternative's class pays, and `All` counts as the most that a claim can hold."""
    usage = Counter({_COUNT: 1})
    for request in claim.requests:
        most = Counter[str]()
        for _, each in request.alternatives:
            most |= Counter(
                dict.fromkeys(_names(each.device_class_name, inventory), each.wanted or devices.MOST_DEVICES)
            )
        usage += most
    return usage


def _names(device_class: str, inventory: Inventory) -> Iterator[str]:
    yield f"{device_class}.deviceclass.{devices.GROUP}/devices"
    yield f"requests.{devices.CLASS_RESOURCE_PREFIX}{device_class}"
    if (found := inventory.find(DeviceClass, "", device_class)) and found.spec.extended_resource_name:
        yield f"requests.{found.spec.extended_resource_name}"


def check_admin_access(source: ResourceClaim | ResourceClaimTemplate, inventory: Inventory) -> None:
    """Raises NotAdmitted. A namespace that the input leaves out may have the label."""
    namespace = inventory.find(Namespace, "", source.metadata.namespace)
    if namespace is None or namespace.metadata.labels.get(devices.ADMIN_ACCESS) == "true":
        return
    spec = source.spec if isinstance(source, ResourceClaim) else source.spec.spec
    for request in spec.devices.requests:
        if request.exactly and request.exactly.admin_access:
            label = f"`{devices.ADMIN_ACCESS}: true`"
            why = f"request {request.name}: admin access to devices requires the {label} label on the namespace"
            raise NotAdmitted(why, plural=ResourceClaim.plural)


def check_templates(namespace: str, spec: PodSpec, inventory: Inventory) -> None:
    """Raises NotAdmitted if a claim that is made for the pod would be refused."""
    for entry in spec.resource_claims:
        if template := inventory.find(ResourceClaimTemplate, namespace, entry.resource_claim_template_name):
            if template.is_new and (fault := invalidity(template)):
                raise NotAdmitted(f"{template.kind} {template.key} is invalid: {fault}", plural=ResourceClaim.plural)
            check_admin_access(template, inventory)
