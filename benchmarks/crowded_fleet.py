"""A real hub and three real members that are full of running pods, which go straight into their etcds."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

from benchmarks import etcd, mixed
from benchmarks.workloads import Object
from moorage.sandbox.cluster import Sandbox
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.fleet import HUB, REGIONS, Fleet, start_hub
from moorage.sandbox.relay import Relay
from tests.support.cluster import Cluster
from tests.support.fleet_clusters import FleetClusters

PODS_PER_NODE = 20
_PODS_PER_DEPLOYMENT = 40


class CrowdedFleet(FleetClusters):
    """The members are alike, and are API servers alone."""

    def __init__(self, crds: Sequence[Object], nodes: int) -> None:
        super().__init__(crds)
        self._nodes = nodes

    def __enter__(self) -> Self:
        pods, regions = self._nodes * PODS_PER_NODE, list(REGIONS[:3])
        workload = mixed.generate(self._nodes, pods, running=True, most_deployments=pods // _PODS_PER_DEPLOYMENT)
        records = etcd.records_of(workload, with_owners=True)
        del records[b"/registry/namespaces/kube-system"]  # Its uid tells one cluster from another.
        with ExitStack() as stack:

            def start(name: str) -> Sandbox:
                if name == HUB:
                    return stack.enter_context(start_hub(self._crds))
                plane = stack.enter_context(ControlPlane())
                etcd.load(Cluster(plane), records)
                return Sandbox(plane, {})

            names = [HUB, *(each.member for each in regions)]
            with ThreadPoolExecutor(len(names)) as pool:
                clusters = dict(zip(names, pool.map(start, names), strict=True))
            relays = {name: stack.enter_context(Relay(each.plane.port)) for name, each in clusters.items()}
            self.sandbox = Fleet(regions, clusters, relays)
            self._clients = {name: Cluster(each.plane) for name, each in clusters.items()}
            self.hub, self.members = self[HUB], {name: self[name] for name in names[1:]}
            self._stack = stack.pop_all()
        return self
