"""The API server's checks on the fields that affect placement."""

from collections.abc import Iterator

from moorage.api.names import is_extended
from moorage.api.pod import PodSpec, Resources
from moorage.api.quantity import format_quantity
from moorage.api.requests import container_total, is_pod_level_resource
from moorage.api.selectors import REQUIRED
from moorage.workloads.admission.defaults import DEFAULT_TOLERATIONS
from moorage.workloads.admission.device_validation import reference_faults, use_faults
from moorage.workloads.errors import NotAdmitted

_STANDARD = frozenset({"cpu", "memory", "ephemeral-storage"})


def validate(spec: PodSpec) -> None:
    if faults := list(_faults(spec)):
        raise NotAdmitted(*faults, invalid=True)


def _faults(spec: PodSpec) -> Iterator[str]:
    if not spec.containers:
        yield "spec.containers: Required value"
    has_ports = False
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(containers):
            resources = container.resources
            if container.ports:
                has_ports = True
            if resources.limits or not _STANDARD.issuperset(resources.requests):
                yield from _resource_faults(resources, f"spec.{field}[{index}].resources")
            if resources.claims:
                yield from use_faults(resources.claims, spec, f"spec.{field}[{index}].resources.claims")
    if spec.resources.claims:
        yield "spec.resources.claims: Forbidden: only a container can use claims"
    if spec.resources.requests or spec.resources.limits:
        yield from _pod_level_faults(spec)
    if has_ports:
        yield from _port_faults(spec)
    if spec.tolerations is not DEFAULT_TOLERATIONS:
        yield from _toleration_faults(spec)
    required = spec.affinity.node_affinity.required
    if required is not None and not required.node_selector_terms:
        path = f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"
        yield f"{path}: Required value: must have at least one node selector term"
    if spec.topology_spread_constraints:
        yield from _spread_faults(spec)
    if spec.resource_claims:
        yield from reference_faults(spec)
    if spec.node_name and spec.scheduling_gates:
        yield "spec.nodeName: Forbidden: cannot be set until all schedulingGates have been cleared"


def _invalid(path: str, amount: int, cause: str) -> str:
    return f'{path}: Invalid value: "{format_quantity(amount)}": {cause}'


def _toleration_faults(spec: PodSpec) -> Iterator[str]:
    for index, toleration in enumerate(spec.tolerations):
        if not toleration.key and toleration.operator != "Exists":
            yield f"spec.tolerations[{index}].operator: operator must be Exists when `key` is empty"
        if toleration.value and toleration.operator == "Exists":
            yield f"spec.tolerations[{index}].operator: value must be empty when `operator` is 'Exists'"
        if toleration.toleration_seconds is not None and toleration.effect != "NoExecute":
            yield f"spec.tolerations[{index}].effect: effect must be 'NoExecute' when `tolerationSeconds` is set"


def _resource_faults(resources: Resources, path: str) -> Iterator[str]:
    # Defaulting has given every limit a request, so the requests name every resource.
    for name, request in resources.requests.items():
        limit = resources.limits.get(name)
        if name not in _STANDARD:
            extended = is_extended(name)
            if extended and request % 1000:
                yield _invalid(f"{path}.requests[{name}]", request, "must be an integer")
            if extended or name.startswith("hugepages-"):
                if limit is None:
                    yield f"{path}.limits: Required value: Limit must be set for non overcommitable resources"
                elif limit != request:
                    cause = f"must be equal to {name} limit of {format_quantity(limit)}"
                    yield _invalid(f"{path}.requests", request, cause)
                continue
            if "/" not in name:
                yield f'{path}.requests[{name}]: Invalid value: "{name}": must be a standard resource for containers'
        if limit is not None and request > limit:
            cause = f"must be less than or equal to {name} limit of {format_quantity(limit)}"
            yield _invalid(f"{path}.requests", request, cause)


def _pod_level_faults(spec: PodSpec) -> Iterator[str]:
    requests, limits = spec.resources.requests, spec.resources.limits
    for name in requests | limits:
        if not is_pod_level_resource(name):
            yield f'spec.resources: Unsupported value: "{name}": supported values: "cpu", "hugepages-", "memory"'
    yield from _resource_faults(spec.resources, "spec.resources")
    for name, total in container_total(spec, lambda container: container.resources.requests).items():
        if requests.get(name, total) < total:
            cause = f"must be greater than or equal to aggregate container requests of {format_quantity(total)}"
            yield _invalid(f"spec.resources.requests[{name}]", requests[name], cause)
    for index, container in enumerate(spec.containers):
        for name, limit in container.resources.limits.items():
            if limits.get(name, limit) < limit:
                cause = f"must be less than or equal to pod limits of {format_quantity(limits[name])}"
                yield _invalid(f"spec.resources.containers[{index}][{name}].limits", limit, cause)


def _port_faults(spec: PodSpec) -> Iterator[str]:
    seen = set()
    for index, container in enumerate(spec.containers):
        for position, port in enumerate(container.ports):
            if not port.host_port:
                continue
            path = f"spec.containers[{index}].ports[{position}].hostPort"
            if spec.host_network and port.host_port != port.container_port:
                yield f"{path}: Invalid value: {port.host_port}: must match `containerPort` when `hostNetwork` is true"
            address = f"{port.protocol}/{port.host_ip}/{port.host_port}"
            if address in seen:
                yield f'{path}: Duplicate value: "{address}"'
            seen.add(address)


def _spread_faults(spec: PodSpec) -> Iterator[str]:
    seen = set()
    for index, each in enumerate(spec.topology_spread_constraints):
        path = f"spec.topologySpreadConstraints[{index}]"
        pair = f"{{{each.topology_key}, {each.when_unsatisfiable}}}"
        if pair in seen:
            yield f'{path}.{{topologyKey, whenUnsatisfiable}}: Duplicate value: "{pair}"'
        seen.add(pair)
        if each.min_domains is not None and each.when_unsatisfiable != "DoNotSchedule":
            yield f"{path}.minDomains: can only use minDomains if whenUnsatisfiable=DoNotSchedule"
