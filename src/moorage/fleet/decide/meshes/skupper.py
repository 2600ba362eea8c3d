"""Skupper's Connectors, which find the pods, and Listeners, which callers connect to."""

from collections.abc import Iterator

from moorage.api.documents import Body, maps_in
from moorage.api.errors import InputError
from moorage.fleet.decide.meshes.exposure import Exposure, Port, inside

VERSION = "skupper.io/v2alpha1"


def skupper(exposure: Exposure) -> Iterator[Body]:
    ref = exposure.service.ref
    if exposure.serves:
        yield exposure.service.body
    for port in exposure.spec.ports:
        if port.protocol != "TCP":
            exposure.warn(f"Skupper carries only TCP, so {port.protocol} port {port.port} of {ref} is left out")
            continue
        # A Listener makes a Service named as its host, which must not be the real Service.
        yield _end(exposure, "Listener", port, {"host": exposure.name_with("fleet"), "port": port.port})
        if exposure.serves:
            yield _connector(exposure, port)


def _connector(exposure: Exposure, port: Port) -> Body:
    spec = exposure.spec
    selector = ",".join(f"{label}={value}" for label, value in sorted(spec.selector.items()))
    unready = {"includeNotReadyPods": True} if spec.publish_not_ready_addresses else {}
    connector = _end(exposure, "Connector", port, unready)
    fields = connector["spec"]
    if "host" not in fields:  # It may have only one of the two.
        fields.setdefault("selector", selector)
    if "port" not in fields:
        fields["port"] = _container_port(exposure, port)
    return connector


def _end(exposure: Exposure, kind: str, port: Port, fields: Body) -> Body:
    """A Listener's name becomes that of a port, so it must be a DNS label."""
    ref, name = exposure.service.ref, exposure.name_with(str(port.port))
    is_plain = name == f"{ref.name}-{port.port}"
    end = exposure.beside(VERSION, kind, name) if is_plain else exposure.made(VERSION, kind, name)
    return end | {"spec": {"routingKey": f"{ref.name}.{ref.namespace}.{port.port}"} | fields | inside(end, "spec")}


def _container_port(exposure: Exposure, port: Port) -> int:
    """A Service looks a name up in each pod, but a Connector has one number for all."""
    target = port.target_port or port.port
    if isinstance(target, int):
        return target
    site = exposure.sites[exposure.member]
    bodies = [each.workload.body_for(site) for each in exposure.decisions if exposure.member in each.shares]
    named = (each for each in maps_in(bodies) if each.get("name") == target and "containerPort" in each)
    numbers = sorted({int(each["containerPort"]) for each in named})
    if not numbers:
        raise InputError(f"{exposure.service.origin}: spec.ports: no container has a port named {target}")
    if len(numbers) > 1:
        listed = " and ".join(map(str, numbers))
        raise InputError(f"{exposure.service.origin}: spec.ports: {target} is {listed}, and Skupper needs one number")
    return numbers[0]
