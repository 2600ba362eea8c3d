"""The objects of `resource.k8s.io`: the devices that drivers publish, and the claims that ask for them.

A name of an attribute or a capacity may lack its domain, which is then the driver's: see `qualified`.
"""

from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from moorage.api.meta import Model, Object, ObjectMeta, Timestamp
from moorage.api.quantity import NO_RESOURCES, Quantity, ResourceList
from moorage.api.selectors import NodeSelector

GROUP = "resource.k8s.io"
VERSION = f"{GROUP}/v1"
_BETA = (f"{GROUP}/v1beta2",)

FINALIZER = "resource.kubernetes.io/delete-protection"
ADMIN_ACCESS = "resource.kubernetes.io/admin-access"
"""The label that lets a namespace's claims ask for admin access."""
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
"""Marks a claim that a scheduler made for a pod's extended resources."""
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With a class's name, the extended resource by which any class can be asked for."""
_INTEL_GPUS = ("gpu.intel.com/i915", "gpu.intel.com/xe")

MOST_DEVICES = 32
"""In one claim."""
MOST_CONSUMERS = 256
"""Of one claim."""

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
Scalar = int | bool | str


def qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


class DeviceAttribute(Model, frozen=True):
    """One of the fields is set."""

    int_value: Int64 | None = msgspec.field(default=None, name="int")
    bool_value: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[Int64, ...] = ()
    bools: tuple[bool, ...] = ()
    strings: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    @property
    def value(self) -> Scalar | tuple[Scalar, ...]:
        """Without its type, so a version is a string, and true equals 1."""
        for each in (self.string, self.int_value, self.bool_value, self.version):
            if each is not None:
                return each
        return self.ints or self.bools or self.strings or self.versions


class CapacityRange(Model, frozen=True):
    min: Quantity | None = None
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Model, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: CapacityRange | None = None


class DeviceCapacity(Model, frozen=True):
    value: Quantity = Quantity(0)
    request_policy: RequestPolicy | None = None


class Counter(Model, frozen=True):
    value: Quantity = Quantity(0)


class CounterSet(Model, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(Model, frozen=True):
    counter_set: str = ""
    counters: dict[str, Counter] = {}
    compatibility_groups: tuple[str, ...] = ()


class DeviceTaint(Model, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""
    """Clients must take an effect that they do not know for `None`, which only informs."""

    @property
    def bars(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class DeviceToleration(Model, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists"] = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: Int64 | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


class Device(Model, frozen=True):
    name: str = ""
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    # These three count where the slice has `perDeviceNodeSelection`.
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[DeviceTaint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    # One alpha feature under its two names: the device takes of the node's own resources. It is not honoured.
    node_allocatable_resource_mappings: dict[str, Any] = {}
    node_allocatable_resources: dict[str, Any] = {}


class ResourcePool(Model, frozen=True):
    name: str = ""
    generation: Int64 = 0
    resource_slice_count: Int64 = 0


class ResourceSliceSpec(Model, frozen=True):
    driver: str = ""
    pool: ResourcePool = ResourcePool()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    skip_node_operations: tuple[str, ...] = ()


class ResourceSlice(Object, frozen=True):
    api_version, kind, plural, namespaced, also_served = VERSION, "ResourceSlice", "resourceslices", False, _BETA

    spec: ResourceSliceSpec = ResourceSliceSpec()


class DeviceTaintSelector(Model, frozen=True):
    """A field that is None selects all."""

    driver: str | None = None
    pool: str | None = None
    device: str | None = None

    def selects(self, driver: str, pool: str, device: str) -> bool:
        return self.driver in (None, driver) and self.pool in (None, pool) and self.device in (None, device)


class DeviceTaintRuleSpec(Model, frozen=True):
    device_selector: DeviceTaintSelector | None = None
    """Without one, no device is tainted."""
    taint: DeviceTaint = DeviceTaint()


class DeviceTaintRule(Object, frozen=True):
    api_version, kind, plural, namespaced = VERSION, "DeviceTaintRule", "devicetaintrules", False
    also_served = (*_BETA, f"{GROUP}/v1alpha3")

    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()


class CelSelector(Model, frozen=True):
    expression: str = ""


class DeviceSelector(Model, frozen=True):
    cel: CelSelector | None = None

    @property
    def expression(self) -> str:
        return self.cel.expression if self.cel else ""


class OpaqueConfiguration(Model, frozen=True):
    driver: str = ""
    parameters: Any = None


class ClassConfiguration(Model, frozen=True):
    opaque: OpaqueConfiguration | None = None


class DeviceClassSpec(Model, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[ClassConfiguration, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    api_version, kind, plural, namespaced, also_served = VERSION, "DeviceClass", "deviceclasses", False, _BETA

    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequirements(Model, frozen=True):
    requests: ResourceList = NO_RESOURCES


class DerivedAttribute(Model, frozen=True):
    name: str = ""
    expression: str = ""


class DevicesWanted(Model, frozen=True):
    """What an exact request and a subrequest have in common."""

    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["", "ExactCount", "All"] = "ExactCount"
    count: Int64 = 0
    """As written. Read `wanted`."""
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()
    derived_attributes: tuple[DerivedAttribute, ...] = ()

    @property
    def wanted(self) -> int | None:
        """How many devices, or None for all that match."""
        return None if self.allocation_mode == "All" else self.count or 1


class ExactDeviceRequest(DevicesWanted, frozen=True):
    admin_access: bool = False


class DeviceSubRequest(DevicesWanted, frozen=True):
    name: str = ""


class DeviceRequest(Model, frozen=True):
    name: str = ""
    exactly: ExactDeviceRequest | None = None
    first_available: tuple[DeviceSubRequest, ...] = ()

    @property
    def alternatives(self) -> tuple[tuple[str, DevicesWanted], ...]:
        """In order of preference, each under the name that its results have."""
        if self.exactly:
            return ((self.name, self.exactly),)
        return tuple((f"{self.name}/{each.name}", each) for each in self.first_available)


class DeviceConstraint(Model, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class ClaimConfiguration(Model, frozen=True):
    requests: tuple[str, ...] = ()
    opaque: OpaqueConfiguration | None = None


class DeviceClaim(Model, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[ClaimConfiguration, ...] = ()


class ResourceClaimSpec(Model, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class DeviceResult(Model, frozen=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: ResourceList = NO_RESOURCES
    skip_node_operations: tuple[str, ...] = ()


class AllocatedConfiguration(Model, frozen=True):
    source: str = ""
    """`FromClass` or `FromClaim`."""
    requests: tuple[str, ...] = ()
    opaque: OpaqueConfiguration | None = None


class AllocatedDevices(Model, frozen=True):
    results: tuple[DeviceResult, ...] = ()
    config: tuple[AllocatedConfiguration, ...] = ()


class AllocationResult(Model, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None
    """None where every node reaches the devices."""
    allocation_timestamp: Timestamp | None = None


class Consumer(Model, frozen=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class DeviceCondition(Model, frozen=True):
    type: str = ""
    status: str = ""


class DeviceStatus(Model, frozen=True):
    """What the driver says of an allocated device."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = msgspec.field(default="", name="shareID")
    conditions: tuple[DeviceCondition, ...] = ()


class ResourceClaimStatus(Model, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class ClaimMeta(ObjectMeta, frozen=True):
    """A scheduler adds a finalizer to a claim, and must keep those that are there."""

    finalizers: tuple[str, ...] = ()


class ResourceClaim(Object, frozen=True):
    api_version, kind, plural, also_served = VERSION, "ResourceClaim", "resourceclaims", _BETA

    metadata: ClaimMeta = ClaimMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ResourceClaimTemplateSpec(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    api_version, kind, plural, also_served = VERSION, "ResourceClaimTemplate", "resourceclaimtemplates", _BETA

    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()


DEVICE_KINDS: tuple[type[Object], ...] = (DeviceClass, ResourceSlice, DeviceTaintRule, ResourceClaim)
"""Those that the engine reads. Claims are made from templates by a controller."""


@lru_cache(maxsize=256)
def is_gpu(resource: str) -> bool:
    """A MIG slice under a name of its own is none."""
    return resource.endswith("/gpu") or resource in _INTEL_GPUS or resource.startswith(f"{CLASS_RESOURCE_PREFIX}gpu.")


@lru_cache(maxsize=256)
def is_accelerator(resource: str) -> bool:
    return is_gpu(resource) or resource.endswith(("/tpu", "/neuron", "/gaudi"))
