"""Publishes generated nodes' GPUs as devices, under the names that NVIDIA's driver uses."""

from collections.abc import Iterable, Iterator

from moorage.api.documents import Body
from moorage.api.node import GPU

DRIVER = "gpu.nvidia.com"
_GPUS_ON_A_ROOT = 2
_MOST_IN_A_SLICE = 128
_IS_WHOLE_GPU = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"
GPU_CLASS: Body = {"metadata": {"name": DRIVER}, "spec": {"selectors": [{"cel": {"expression": _IS_WHOLE_GPU}}]}}


def as_devices(nodes: Iterable[Body]) -> tuple[list[Body], list[Body]]:
    """The nodes without the extended resource, so that no GPU is there twice, and their slices."""
    plain, slices = [], list[Body]()
    for node in nodes:
        room = dict(node["status"]["allocatable"])
        slices += _slices(node["metadata"]["name"], int(room.pop(GPU, 0)))
        plain.append(node | {"status": node["status"] | {"capacity": room, "allocatable": room}})
    return plain, slices


def _slices(node: str, gpus: int) -> Iterator[Body]:
    starts = range(0, gpus, _MOST_IN_A_SLICE)
    pool = {"name": node, "generation": 1, "resourceSliceCount": len(starts)}
    for number, start in enumerate(starts):
        devices = [_gpu(node, index) for index in range(start, min(start + _MOST_IN_A_SLICE, gpus))]
        spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
        yield {"metadata": {"name": f"{node}-{DRIVER}-{number}"}, "spec": spec}


def _gpu(node: str, index: int) -> Body:
    attributes = {
        "type": {"string": "gpu"},
        "uuid": {"string": f"GPU-{node}-{index}"},
        "productName": {"string": "NVIDIA H100 80GB HBM3"},
        "architecture": {"string": "Hopper"},
        "cudaComputeCapability": {"version": "9.0.0"},
        "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{index // _GPUS_ON_A_ROOT:02x}"},
    }
    return {"name": f"gpu-{index}", "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}}
