"""The values that the API server gives to fields that a pod leaves out."""

from collections.abc import Callable

from msgspec.structs import replace

from moorage.api.node import Toleration
from moorage.api.pod import DEFAULT_SCHEDULER, Container, PodSpec, Resources
from moorage.api.quantity import ResourceList
from moorage.api.requests import container_total, is_pod_level_resource

DEFAULT_TOLERATIONS = (
    Toleration("node.kubernetes.io/not-ready", "Exists", effect="NoExecute", toleration_seconds=300),
    Toleration("node.kubernetes.io/unreachable", "Exists", effect="NoExecute", toleration_seconds=300),
)


def with_defaults(spec: PodSpec) -> PodSpec:
    host_network = spec.host_network
    for container in spec.containers + spec.init_containers:
        limits = container.resources.limits
        if container.ports or (limits and not limits.keys() <= container.resources.requests.keys()):
            spec = map_containers(spec, lambda each: _defaulted(each, host_network))
            break
    if spec.resources.limits or spec.resources.requests:
        spec = replace(spec, resources=_pod_level(spec))
    return spec if spec.scheduler_name else replace(spec, scheduler_name=DEFAULT_SCHEDULER)


def map_containers(spec: PodSpec, change: Callable[[Container], Container]) -> PodSpec:
    return replace(
        spec, containers=tuple(map(change, spec.containers)), init_containers=tuple(map(change, spec.init_containers))
    )


def filled(given: ResourceList, fallback: dict[str, int]) -> ResourceList:
    return given if fallback.keys() <= given.keys() else ResourceList(fallback | given)


def with_default_tolerations(tolerations: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    if not tolerations:
        return DEFAULT_TOLERATIONS
    keys = {each.key for each in tolerations if each.effect in ("", "NoExecute")}
    return (
        tolerations if "" in keys else tolerations + tuple(each for each in DEFAULT_TOLERATIONS if each.key not in keys)
    )


def _defaulted(container: Container, host_network: bool) -> Container:
    limits = container.resources.limits
    ports = tuple(
        replace(
            port,
            protocol=port.protocol or "TCP",
            host_port=port.host_port or (port.container_port if host_network else 0),
        )
        for port in container.ports
    )
    resources = replace(container.resources, requests=filled(container.resources.requests, limits))
    return replace(container, resources=resources, ports=ports)


def _pod_level(spec: PodSpec) -> Resources:
    requests = spec.resources.requests
    total_limits = container_total(spec, lambda container: container.resources.limits)
    huge_pages = {name: total_limits[name] for name in total_limits.keys() - requests if name.startswith("hugepages-")}
    limits = filled(spec.resources.limits, huge_pages)
    if not limits:
        return spec.resources
    total = container_total(spec, lambda container: container.resources.requests)
    fallback = {name: amount for name, amount in limits.items() if is_pod_level_resource(name)}
    fallback |= {name: total[name] for name in ("cpu", "memory") if name in total}
    return Resources(filled(requests, fallback), limits, spec.resources.claims)
