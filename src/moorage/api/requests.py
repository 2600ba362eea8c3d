"""What a pod asks of a node: its containers, sidecars, init peak, pod-level figures and overhead together."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from moorage.api.meta import find_condition
from moorage.api.pod import Container, PodSpec, PodStatus

Amounts = Mapping[str, int]


class Resize(NamedTuple):
    """What a pod holds in place of its spec's requests, because a resize in place is under way."""

    containers: Mapping[str, Amounts]
    pod_level: Amounts


def container_total(spec: PodSpec, amounts_of: Callable[[Container], Amounts]) -> dict[str, int]:
    """The larger of the steady state and the peak while init containers run, for each resource."""
    if len(spec.containers) == 1 and not spec.init_containers:
        return {**amounts_of(spec.containers[0])}
    total: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        if container.is_sidecar:
            _add(total, amounts_of(container))
        else:
            _raise_to(peak, _add(dict(total), amounts_of(container)))
    for container in spec.containers:
        _add(total, amounts_of(container))
    return _raise_to(total, peak)


def is_pod_level_resource(name: str) -> bool:
    return name in ("cpu", "memory") or name.startswith("hugepages-")


def pod_requests(
    spec: PodSpec,
    *,
    resized: Resize | None = None,
    missing: Amounts | None = None,
    pod_level: bool = True,
) -> dict[str, int]:
    """The pod's request in thousandths.

    `resized` replaces the requests that it names, and `missing` stands in for the keys that a container lacks.
    """
    total = container_total(
        spec, partial(_amended_requests_of, resized, missing) if resized or missing else _requests_of
    )
    if pod_level and (spec.resources.requests or resized):
        for name, amount in spec.resources.requests.items():
            if is_pod_level_resource(name):
                total[name] = amount
        if resized:
            total.update(resized.pod_level)
    return _add(total, spec.overhead) if spec.overhead else total


def _amended_requests_of(resized: Resize | None, missing: Amounts | None, container: Container) -> Amounts:
    requests = _requests_of(container)
    if resized:
        requests = resized.containers.get(container.name, requests)
    return {**missing, **requests} if missing else requests


def _requests_of(container: Container) -> Amounts:
    """A limit without a request is the request. The API server fills that in, but a hand-edited dump may not."""
    resources = container.resources
    return resources.limits | resources.requests if resources.limits else resources.requests


def resize_of(spec: PodSpec, status: PodStatus) -> Resize | None:
    """Each request is the most of what is wanted, allotted and in force. A wish that is infeasible does not count."""
    if not (status.container_statuses or status.init_container_statuses or spec.resources.requests):
        return None
    if not spec.resources.requests and _holds_what_it_asks(spec, status):
        return None
    pending = find_condition(status.conditions, "PodResizePending")
    infeasible = pending is not None and pending.reason == "Infeasible"
    resize = Resize(_resized_containers(spec, status, infeasible), _resized_pod_level(spec, status, infeasible))
    return resize if any(resize) else None


def _holds_what_it_asks(spec: PodSpec, status: PodStatus) -> bool:
    """A quick proof that serves for nearly every running pod."""
    for reported in status.container_statuses + status.init_container_statuses:
        if reported.resources is not None:
            for container in spec.containers + spec.init_containers:
                if container.name == reported.name and not (
                    container.resources.requests == reported.resources.requests == reported.allocated_resources
                ):
                    return False
    return True


def _resized_pod_level(spec: PodSpec, status: PodStatus, infeasible: bool) -> Amounts:
    wanted = spec.resources.requests
    if not (wanted and any(map(is_pod_level_resource, wanted))):
        return {}
    reported = _raise_to(dict(status.allocated_resources), status.resources.requests if status.resources else {})
    # The kubelet's figures for the whole pod include its overhead.
    held = {name: max(0, amount - spec.overhead.get(name, 0)) for name, amount in reported.items()}
    if not infeasible:
        _raise_to(held, wanted)
    return {name: amount for name, amount in held.items() if is_pod_level_resource(name) and amount != wanted.get(name)}


def _resized_containers(spec: PodSpec, status: PodStatus, infeasible: bool) -> dict[str, Amounts]:
    reported = {each.name: each for each in status.container_statuses + status.init_container_statuses}
    resized: dict[str, Amounts] = {}
    for container in (*spec.containers, *(each for each in spec.init_containers if each.is_sidecar)):
        actual = reported.get(container.name)
        wanted = container.resources.requests
        if (
            actual is None
            or actual.resources is None
            or wanted == actual.resources.requests == actual.allocated_resources
        ):
            continue
        held = _raise_to(dict(actual.resources.requests), actual.allocated_resources)
        if not infeasible:
            _raise_to(held, wanted)
        if held != wanted:
            resized[container.name] = held
    return resized


def _add(total: dict[str, int], amounts: Amounts) -> dict[str, int]:
    for name, amount in amounts.items():
        total[name] = total.get(name, 0) + amount
    return total


def _raise_to(total: dict[str, int], amounts: Amounts) -> dict[str, int]:
    for name, amount in amounts.items():
        total[name] = max(total.get(name, 0), amount)
    return total
