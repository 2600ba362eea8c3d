"""The API server's checks on device objects, as far as they bear on what is allocated."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from functools import lru_cache
from itertools import islice

from moorage.api import devices, versions
from moorage.api.meta import Object
from moorage.api.names import DNS_LABEL, DNS_SUBDOMAIN, is_extended, is_label_value, is_qualified_name
from moorage.api.pod import ClaimReference, PodSpec
from moorage.api.selectors import NodeSelector
from moorage.devices.selectors import fault_of

_Faults = Iterator[str]
_MOST_SHOWN = 5
_EFFECTS = ("None", "NoSchedule", "NoExecute")
_LABEL = "must be at most 63 lower-case letters, digits and '-', with no '-' at either end"
_DOMAIN = "must be a domain of at most 63 characters, such as gpu.example.com"
_NAME = "must be at most 32 letters, digits and '_', after a domain and '/' if it has one"


def invalidity(source: Object) -> str:
    """Why the API server would refuse it, or "". Objects of other kinds pass."""
    faults: Iterable[str] = ()
    match source:
        case devices.ResourceClaim():
            faults = _claim(source.spec.devices, "spec.devices")
        case devices.ResourceClaimTemplate():
            faults = _claim(source.spec.spec.devices, "spec.spec.devices")
        case devices.DeviceClass():
            faults = _class(source.spec)
        case devices.ResourceSlice():
            faults = _slice(source.spec)
        case devices.DeviceTaintRule():
            faults = _taint(source.spec.taint, "spec.taint")
    return "; ".join(islice(faults, _MOST_SHOWN))


def reference_faults(spec: PodSpec) -> _Faults:
    yield from _names([each.name for each in spec.resource_claims], "spec.resourceClaims")
    for index, each in enumerate(spec.resource_claims):
        given = {"resourceClaimName": each.resource_claim_name}
        given["resourceClaimTemplateName"] = each.resource_claim_template_name
        yield from _one_of(given, f"spec.resourceClaims[{index}]")


def use_faults(uses: tuple[ClaimReference, ...], spec: PodSpec, path: str) -> _Faults:
    """A container uses a claim either whole or by its requests, and each once."""
    known = sorted({each.name for each in spec.resource_claims})
    seen: dict[str, set[str]] = {}
    for index, use in enumerate(uses):
        at, earlier = f"{path}[{index}]", seen.setdefault(use.name, set())
        if not use.name:
            yield f"{at}.name: Required value"
        elif use.name not in known:
            choice = f": {', '.join(known)}" if known else ", which is empty"
            yield f'{at}: Not found: "{use.name}": must be one of the names in spec.resourceClaims{choice}'
        elif use.request and (len(use.request) > 63 or not re.fullmatch(DNS_LABEL, use.request)):
            yield _invalid(f"{at}.request", use.request, _LABEL)
        elif earlier and (not use.request or not earlier.isdisjoint(("", use.request))):
            written = f"{use.name}/{use.request}" if use.request in earlier - {""} else use.name
            yield f'{at}: Duplicate value: "{written}"'
        earlier.add(use.request)


def _claim(claim: devices.DeviceClaim, path: str) -> _Faults:
    for field in ("requests", "constraints", "config"):
        yield from _at_most(32, getattr(claim, field), f"{path}.{field}")
    yield from _names([each.name for each in claim.requests], f"{path}.requests")
    for index, request in enumerate(claim.requests):
        yield from _request(request, f"{path}.requests[{index}]")
    known = {name for request in claim.requests for name in (request.name, *dict(request.alternatives))}
    for index, constraint in enumerate(claim.constraints):
        at = f"{path}.constraints[{index}]"
        yield from _references(constraint.requests, known, at)
        field = "distinctAttribute" if constraint.distinct_attribute else "matchAttribute"
        if not (name := constraint.distinct_attribute or constraint.match_attribute):
            yield f"{at}: Required value: matchAttribute or distinctAttribute"
        elif "/" not in name or not _is_attribute_name(name):
            yield _invalid(f"{at}.{field}", name, "must be a domain, '/' and a name, such as gpu.example.com/model")
    for index, config in enumerate(claim.config):
        yield from _references(config.requests, known, f"{path}.config[{index}]")
        yield from _opaque(config.opaque, f"{path}.config[{index}].opaque")


def _request(request: devices.DeviceRequest, path: str) -> _Faults:
    yield from _one_of({"exactly": request.exactly, "firstAvailable": request.first_available}, path)
    if request.exactly:
        yield from _wanted(request.exactly, f"{path}.exactly")
    yield from _at_most(8, request.first_available, f"{path}.firstAvailable")
    yield from _names([each.name for each in request.first_available], f"{path}.firstAvailable")
    for index, each in enumerate(request.first_available):
        yield from _wanted(each, f"{path}.firstAvailable[{index}]")


def _wanted(wanted: devices.DevicesWanted, path: str) -> _Faults:
    if not re.fullmatch(DNS_SUBDOMAIN, wanted.device_class_name):
        yield _invalid(f"{path}.deviceClassName", wanted.device_class_name, "must be the name of a DeviceClass")
    if wanted.allocation_mode == "All" and wanted.count:
        yield _invalid(f"{path}.count", wanted.count, "must not be specified when allocationMode is 'All'")
    elif wanted.count < 0:
        yield _invalid(f"{path}.count", wanted.count, "must be greater than zero")
    yield from _selectors(wanted.selectors, f"{path}.selectors")
    yield from _at_most(16, wanted.tolerations, f"{path}.tolerations")
    for index, each in enumerate(wanted.tolerations):
        at = f"{path}.tolerations[{index}]"
        if each.operator == "Exists" and each.value:
            yield _invalid(f"{at}.value", each.value, "must be empty for operator `Exists`")
        if each.effect not in ("", *_EFFECTS):
            yield _invalid(f"{at}.effect", each.effect, "must be NoSchedule or NoExecute")


def _selectors(selectors: tuple[devices.DeviceSelector, ...], path: str) -> _Faults:
    yield from _at_most(32, selectors, path)
    for index, each in enumerate(selectors):
        if not each.expression:
            yield f"{path}[{index}].cel.expression: Required value"
        elif fault := fault_of(each.expression):
            yield f"{path}[{index}].cel.expression: {fault}"


def _references(names: tuple[str, ...], known: set[str], path: str) -> _Faults:
    for index, name in enumerate(names):
        if name not in known:
            cause = f"must name a request or a subrequest of the claim: {', '.join(sorted(known))}"
            yield _invalid(f"{path}.requests[{index}]", name, cause)
        elif name in names[:index]:
            yield f'{path}.requests[{index}]: Duplicate value: "{name}"'


def _opaque(opaque: devices.OpaqueConfiguration | None, path: str) -> _Faults:
    if opaque is None:
        yield f"{path}: Required value"
    elif not _is_domain(opaque.driver):
        yield _invalid(f"{path}.driver", opaque.driver, _DOMAIN)


def _class(spec: devices.DeviceClassSpec) -> _Faults:
    yield from _selectors(spec.selectors, "spec.selectors")
    for index, config in enumerate(spec.config):
        yield from _opaque(config.opaque, f"spec.config[{index}].opaque")
    if (name := spec.extended_resource_name) and not (is_extended(name) and is_qualified_name(name)):
        yield _invalid("spec.extendedResourceName", name, "must be a valid extended resource name")


def _slice(spec: devices.ResourceSliceSpec) -> _Faults:
    if not _is_domain(spec.driver):
        yield _invalid("spec.driver", spec.driver, _DOMAIN)
    if not all(re.fullmatch(DNS_SUBDOMAIN, part) for part in spec.pool.name.split("/")):
        yield _invalid("spec.pool.name", spec.pool.name, "must be names like a node's, with '/' between them")
    if spec.pool.resource_slice_count < 1:
        yield _invalid("spec.pool.resourceSliceCount", spec.pool.resource_slice_count, "must be greater than zero")
    if spec.pool.generation < 0:
        yield _invalid("spec.pool.generation", spec.pool.generation, "must not be negative")
    yield from _one_of(_reach(spec) | {"perDeviceNodeSelection": spec.per_device_node_selection}, "spec")
    yield from _one_term(spec.node_selector, "spec")
    yield from _at_most(128, spec.devices, "spec.devices")
    yield from _names([each.name for each in spec.devices], "spec.devices")
    yield from _names([each.name for each in spec.shared_counters], "spec.sharedCounters")
    for index, device in enumerate(spec.devices):
        path = f"spec.devices[{index}]"
        if spec.per_device_node_selection:
            yield from _one_of(_reach(device), path)
        elif device.node_name or device.node_selector or device.all_nodes:
            yield f"{path}: nodeName, nodeSelector and allNodes can only be set with spec.perDeviceNodeSelection"
        yield from _device(device, path)


def _reach(source: devices.ResourceSliceSpec | devices.Device) -> dict[str, object]:
    return {"nodeName": source.node_name, "nodeSelector": source.node_selector, "allNodes": source.all_nodes}


def _one_term(selector: NodeSelector | None, path: str) -> _Faults:
    if selector and len(selector.node_selector_terms) != 1:
        yield f"{path}.nodeSelector.nodeSelectorTerms: must have exactly one node selector term"


def _device(device: devices.Device, path: str) -> _Faults:
    if len(device.attributes) + len(device.capacity) > 32:
        yield f"{path}: the total number of attributes and capacities must not exceed 32"
    for name, attribute in device.attributes.items():
        if fault := _attribute_fault(name, attribute):
            yield f"{path}.attributes[{name}]: {fault}"
    for name, capacity in device.capacity.items():
        if not _is_attribute_name(name):
            yield f"{path}.capacity[{name}]: its name {_NAME}"
        if capacity.request_policy and (fault := _policy_fault(device, capacity.value, capacity.request_policy)):
            yield f"{path}.capacity[{name}].requestPolicy: {fault}"
    for index, taint in enumerate(device.taints):
        yield from _taint(taint, f"{path}.taints[{index}]")


@lru_cache(maxsize=1024)
def _attribute_fault(name: str, attribute: devices.DeviceAttribute) -> str:
    scalars = (attribute.int_value, attribute.bool_value, attribute.string, attribute.version)
    lists = (attribute.ints, attribute.bools, attribute.strings, attribute.versions)
    if not _is_attribute_name(name):
        return f"its name {_NAME}"
    if sum(each is not None for each in scalars) + sum(map(bool, lists)) != 1:
        return "exactly one of int, bool, string and version must be specified"
    if any(len(each.encode()) > 64 for each in (attribute.string or "", *attribute.strings)):
        return "may not be more than 64 bytes"
    try:
        for each in attribute.versions if attribute.version is None else (attribute.version,):
            versions.precedence(each)
    except ValueError as error:
        return str(error)
    return ""


def _policy_fault(device: devices.Device, value: int, policy: devices.RequestPolicy) -> str:
    valid, default = policy.valid_range, policy.default
    if not device.allow_multiple_allocations:
        return "allowMultipleAllocations must be true"
    if valid and policy.valid_values:
        return "only one of validValues and validRange can be specified"
    if not (valid or policy.valid_values):
        return ""
    if default is None:
        return "default is required with validValues or validRange"
    if valid is None:
        is_sound = default in policy.valid_values and max(policy.valid_values) <= value
        return "" if is_sound else "validValues must include the default, and none may exceed the capacity"
    if valid.min is None:
        return "validRange.min is required"
    if not valid.min <= default <= (default if valid.max is None else valid.max) or (valid.max or valid.min) > value:
        return "validRange must include the default, and must not exceed the capacity"
    return ""


def _taint(taint: devices.DeviceTaint, path: str) -> _Faults:
    if not is_qualified_name(taint.key):
        yield _invalid(f"{path}.key", taint.key, "must be like the key of a label")
    if not is_label_value(taint.value):
        yield _invalid(f"{path}.value", taint.value, "must be like the value of a label")
    if taint.effect not in _EFFECTS:
        yield _invalid(f"{path}.effect", taint.effect, "must be NoSchedule, NoExecute or None")


def _names(names: list[str], path: str) -> _Faults:
    seen = set()
    for index, name in enumerate(names):
        if len(name) > 63 or not re.fullmatch(DNS_LABEL, name):
            yield _invalid(f"{path}[{index}].name", name, _LABEL)
        elif name in seen:
            yield f'{path}[{index}].name: Duplicate value: "{name}"'
        seen.add(name)


def _is_domain(name: str) -> bool:
    return len(name) <= 63 and bool(re.fullmatch(DNS_SUBDOMAIN, name.lower()))


@lru_cache(maxsize=1024)
def _is_attribute_name(text: str) -> bool:
    domain, slash, name = text.rpartition("/")
    return (not slash or _is_domain(domain)) and bool(re.fullmatch("[A-Za-z_][A-Za-z0-9_]{0,31}", name))


def _one_of(fields: Mapping[str, object], path: str) -> _Faults:
    if sum(map(bool, fields.values())) != 1:
        *others, last = fields
        yield f"{path}: exactly one of {', '.join(others)} and {last} is required"


def _at_most(most: int, items: Sized, path: str) -> _Faults:
    if len(items) > most:
        yield f"{path}: Too many: {len(items)}: must have at most {most} items"


def _invalid(path: str, value: str | int, cause: str) -> str:
    if value == "":
        return f"{path}: Required value"
    written = f'"{value}"' if isinstance(value, str) else value
    return f"{path}: Invalid value: {written}: {cause}"
