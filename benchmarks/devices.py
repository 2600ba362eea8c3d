"""A GPU cluster whose pods claim devices, and an audit of the allocations with no code of Moorage's."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from benchmarks.workloads import ZONE, Object, Workload, node, pod

VERSION, DRIVER, ROOT = "resource.k8s.io/v1", "gpu.example.com", "resource.kubernetes.io/pcieRoot"
FEWEST_NODES, MOST_PODS_ON_A_NODE = 4, 5
_DEVICES_ON_A_NODE, _DEVICES_ON_A_ROOT = 8, 2
_ATTRIBUTES, _CAPACITY = f'device.attributes["{DRIVER}"]', f'device.capacity["{DRIVER}"]'


class Model(NamedTuple):
    name: str
    gibibytes: int
    capability: int


class Wish(NamedTuple):
    """Several devices must share a PCIe root."""

    devices: int
    expression: str
    accepts: Callable[[Model], bool]


_H100, _A100, _L40S = Model("H100", 80, 9), Model("A100", 40, 8), Model("L40S", 48, 8)
_MODELS = (_H100, _A100, _H100, _L40S)


def _one(model: Model) -> Wish:
    return Wish(1, f'{_ATTRIBUTES}.productName == "{model.name}"', lambda each: each is model)


# Five pods to a node then take three quarters of each model's devices.
_WISHES = (
    *map(_one, _MODELS),
    Wish(2, f'{_CAPACITY}.memory.compareTo(quantity("80Gi")) >= 0', lambda each: each.gibibytes >= 80),
    *map(_one, _MODELS),
    Wish(2, f'{_ATTRIBUTES}.computeCapability.isLessThan(semver("9.0.0"))', lambda each: each.capability < 9),
)


def generate(node_count: int, pod_count: int) -> Workload:
    """Each pod has a claim of its own, as a controller would make from a template."""
    size = {"cpu": "96", "memory": "1024Gi"}
    nodes = [node(f"node-{i}", {ZONE: f"zone-{i % 5}"}, size) for i in range(node_count)]
    resources = {"requests": {"cpu": "8", "memory": "64Gi"}, "claims": [{"name": "gpu"}]}
    pods = [
        pod(f"pod-{i}", f"app-{i % len(_WISHES)}", resources, {"resourceClaims": [_reference(i)]})
        for i in range(pod_count)
    ]
    selectors = [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]
    others = [_object("DeviceClass", {"name": DRIVER}, {"selectors": selectors})]
    return Workload(nodes, pods, [*others, *map(_slice, range(node_count)), *map(_claim, range(pod_count))])


def _object(kind: str, metadata: Object, spec: Object) -> Object:
    return {"apiVersion": VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _reference(index: int) -> Object:
    return {"name": "gpu", "resourceClaimName": f"pod-{index}"}


def _slice(index: int) -> Object:
    name, model = f"node-{index}", _MODELS[index % len(_MODELS)]
    devices = [
        {
            "name": f"gpu-{number}",
            "attributes": {
                "productName": {"string": model.name},
                "computeCapability": {"version": f"{model.capability}.0.0"},
                "uuid": {"string": f"GPU-{index:08}-{number}"},
                ROOT: {"string": f"pci0000:{number // _DEVICES_ON_A_ROOT:02}"},
            },
            "capacity": {"memory": {"value": f"{model.gibibytes}Gi"}},
        }
        for number in range(_DEVICES_ON_A_NODE)
    ]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
    return _object("ResourceSlice", {"name": name}, spec)


def _claim(index: int) -> Object:
    wish = _WISHES[index % len(_WISHES)]
    exactly = {
        "deviceClassName": DRIVER,
        "count": wish.devices,
        "selectors": [{"cel": {"expression": wish.expression}}],
    }
    devices: Object = {"requests": [{"name": "gpu", "exactly": exactly}]}
    if wish.devices > 1:
        devices["constraints"] = [{"matchAttribute": ROOT}]
    return _object("ResourceClaim", {"name": f"pod-{index}", "namespace": "default"}, {"devices": devices})


def has_claims(workload: Workload) -> bool:
    return "resourceClaims" in workload.pods[0]["spec"]


def written(claims: list[Object], hosts: Mapping[str, str | None]) -> dict[str, list[Object]]:
    """Each pod's devices, from the claims as stored. A kubelet would need all that this checks."""
    given = {}
    for claim in claims:
        name, status = claim["metadata"]["name"], claim.get("status", {})
        if hosts.get(name):
            if [each["name"] for each in status.get("reservedFor", ())] != [name]:
                raise SystemExit(f"{name} was bound, and its claim is not reserved for it")
            if not claim["metadata"].get("finalizers"):
                raise SystemExit(f"{name} was bound, and its claim has no finalizer")
        given[name] = status.get("allocation", {}).get("devices", {}).get("results", [])
    return given


def planned(pods: list[Object]) -> dict[str, list[Object]]:
    """The same, from a plan's pods."""
    fields = ("driver", "pool", "device")
    return {pod["name"]: [dict(zip(fields, each.split("/"), strict=True)) for each in pod["devices"]] for pod in pods}


def audit(hosts: Mapping[str, str | None], given: Mapping[str, list[Object]]) -> None:
    """Stop the race unless every placed pod has what it asked for, on its node and to itself."""
    uses = Counter((each["pool"], each["device"]) for results in given.values() for each in results)
    if max(uses.values(), default=0) > 1:
        raise SystemExit("a device was given twice")
    for name, host in hosts.items():
        if not host:
            continue
        wish, results = _WISHES[_number(name) % len(_WISHES)], given.get(name, [])
        if [each["pool"] for each in results] != [host] * wish.devices:
            raise SystemExit(f"{name} does not have {wish.devices} of its node's devices")
        if not wish.accepts(_MODELS[_number(host) % len(_MODELS)]):
            raise SystemExit(f"{name} has a device that its selector rules out")
        if len({_number(each["device"]) // _DEVICES_ON_A_ROOT for each in results}) > 1:
            raise SystemExit(f"the devices of {name} are on different PCIe roots")


def _number(name: str) -> int:
    return int(name.rpartition("-")[2])
