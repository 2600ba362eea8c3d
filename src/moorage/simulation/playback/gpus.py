"""What a trace's `gpus` are in a cluster: an extended resource, which nodes offer by themselves or as devices."""

from typing import NamedTuple

import numpy as np

from moorage.api.devices import CLASS_RESOURCE_PREFIX, is_gpu
from moorage.api.pod import PodSpec
from moorage.api.queues.kueue import ResourceRules
from moorage.state.arrays import Numbers
from moorage.state.cluster import Cluster
from moorage.state.queues.device_quota import surcharge_of_template


class GpuSupply(NamedTuple):
    resource: str
    """What a job asks for."""
    taint: str
    """The key by which such nodes usually keep other pods off."""
    allocatable: Numbers
    free: Numbers


def gpu_supplies(cluster: Cluster) -> list[GpuSupply]:
    """The most plentiful first."""
    count, supplies = len(cluster.nodes), dict[str, GpuSupply]()
    for name, columns in cluster.resources.columns.items():
        if is_gpu(name):
            supplies[name] = GpuSupply(name, name, columns.allocatable[:count], columns.free[:count])
    if devices := cluster.devices:
        for name, source in devices.classes.by_name.items():
            if is_gpu(resource := source.spec.extended_resource_name or CLASS_RESOURCE_PREFIX + name):
                is_offered = np.array([resource in each.allocatable for each in cluster.nodes.records], bool)
                own, gauged = cluster.resources.of(resource), devices.gauges.of_class(name).columns()
                counts = [devices.gauges.of_class(name).devices_in(bank) for bank in devices.banks.local]
                allocatable = np.where(is_offered, own.allocatable[:count], counts)
                free = np.where(is_offered, own.free[:count], np.minimum(gauged.free, counts))
                supplies[resource] = GpuSupply(
                    resource, devices.classes.resource_of(name) or resource, allocatable, free
                )
    present = (each for each in supplies.values() if each.allocatable.any())
    return sorted(present, key=lambda each: -each.allocatable.sum())


def claimed_gpus(cluster: Cluster, namespace: str, spec: PodSpec) -> int:
    if cluster.devices is None:
        return 0
    claimed = surcharge_of_template(cluster.devices, namespace, {}, spec.resource_claims, ResourceRules())
    return sum(amount for name, amount in claimed if is_gpu(name))
