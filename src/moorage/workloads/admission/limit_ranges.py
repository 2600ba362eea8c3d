"""LimitRanges: defaults for containers, and bounds for containers, pods and claims."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorage.api.pod import Container, PodSpec, Resources
from moorage.api.policy import LimitRangeItem
from moorage.api.quantity import format_quantity
from moorage.api.requests import container_total
from moorage.api.storage import PersistentVolumeClaim
from moorage.workloads.admission.defaults import filled, map_containers
from moorage.workloads.errors import NotAdmitted


def completed(item: LimitRangeItem) -> LimitRangeItem:
    default = filled(item.default, item.max)
    return replace(item, default=default, default_request=filled(item.default_request, item.min | default))


def with_defaults(spec: PodSpec, items: Sequence[LimitRangeItem]) -> PodSpec:
    def fill(container: Container) -> Container:
        requests, limits = container.resources.requests, container.resources.limits
        for item in items:
            if item.type == "Container":
                requests, limits = filled(requests, item.default_request), filled(limits, item.default)
        return replace(container, resources=Resources(requests, limits, container.resources.claims))

    return map_containers(spec, fill)


def check(spec: PodSpec, items: Sequence[LimitRangeItem]) -> None:
    reasons: list[str] = []
    for item in items:
        if item.type == "Container":
            for container in spec.containers + spec.init_containers:
                reasons += _breaches(item, container.resources.requests, container.resources.limits)
        elif item.type == "Pod":
            requests = container_total(spec, lambda container: container.resources.requests) | spec.resources.requests
            reasons += _breaches(item, requests, pod_limits(spec))
    if reasons:
        raise NotAdmitted(*dict.fromkeys(reasons))


def check_claim(claim: PersistentVolumeClaim, items: Sequence[LimitRangeItem]) -> None:
    """Only its requests count, against the maximum too."""
    requests, reasons = claim.spec.resources.requests, list[str]()
    for item in items:
        if item.type == claim.kind:
            reasons += _below_minimum(item, requests, {})
            reasons += _above_maximum(item, requests, item.max)
    if reasons:
        raise NotAdmitted(*dict.fromkeys(reasons))


def pod_limits(spec: PodSpec) -> dict[str, int]:
    """Without overhead."""
    return container_total(spec, lambda container: container.resources.limits) | spec.resources.limits


def _breaches(item: LimitRangeItem, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    for check in (_below_minimum, _above_maximum, _beyond_ratio):
        yield from check(item, requests, limits)


def _below_minimum(item: LimitRangeItem, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    for name, least in item.min.items():
        rule = f"minimum {name} usage per {item.type} is {format_quantity(least)}"
        if name not in requests:
            yield f"{rule}.  No request is specified"
        elif requests[name] < least:
            yield f"{rule}, but request is {format_quantity(requests[name])}"
        elif limits.get(name, least) < least:
            yield f"{rule}, but limit is {format_quantity(limits[name])}"


def _above_maximum(item: LimitRangeItem, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    for name, most in item.max.items():
        rule = f"maximum {name} usage per {item.type} is {format_quantity(most)}"
        if name not in limits:
            yield f"{rule}.  No limit is specified"
        elif limits[name] > most:
            yield f"{rule}, but limit is {format_quantity(limits[name])}"
        elif requests.get(name, 0) > most:
            yield f"{rule}, but request is {format_quantity(requests[name])}"


def _beyond_ratio(item: LimitRangeItem, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    for name, ratio in item.max_limit_request_ratio.items():
        rule = f"{name} max limit to request ratio per {item.type} is {format_quantity(ratio)}"
        if not requests.get(name):
            yield f"{rule}, but no request is specified or request is 0"
        elif not limits.get(name):
            yield f"{rule}, but no limit is specified or limit is 0"
        elif limits[name] * 1000 > requests[name] * ratio:
            yield f"{rule}, but provided ratio is {limits[name] / requests[name]:f}"
