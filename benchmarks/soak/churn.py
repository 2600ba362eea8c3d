"""Keeps a cluster at one size and nearly full, while no name, label, selector, image or shape ever comes back."""

import random
from collections import deque
from collections.abc import Iterable

from benchmarks.soak.estate import Estate, unless_gone
from benchmarks.soak.marks import RACK, ZONE, is_ready
from benchmarks.soak.tenants import STYLES, URGENT, Tenant
from benchmarks.workloads import Object
from tests.support import builders, live_queues
from tests.support.cluster import Cluster

NODES, TENANTS = 12, 20
_NODES_IN_A_RACK, _ROUNDS_UNTIL_LATER = 3, 5


class Churn:
    def __init__(self, cluster: Cluster, estate: Estate, seed: int) -> None:
        self.rounds = self._nodes_made = 0
        self._cluster, self._estate, self._random = cluster, estate, random.Random(seed)
        self._nodes: deque[str] = deque()
        self._tenants: deque[Tenant] = deque()
        cluster.create(builders.document("scheduling.k8s.io/v1", "PriorityClass", URGENT, value=1000))
        cluster.create(live_queues.FLAVOR)
        for _ in range(NODES):
            self._add_node()

    def turn(self, pods: Iterable[Object]) -> None:
        """One tenant comes and one goes. Every third time, so does a node."""
        self.rounds += 1
        self._add_tenant()
        if len(self._tenants) > _ROUNDS_UNTIL_LATER:
            self._estate.add_later(self._tenants[-1 - _ROUNDS_UNTIL_LATER])
        if len(self._tenants) > TENANTS:
            self._estate.remove_tenant(self._tenants.popleft())
        if self.rounds % 3 == 0:
            self._add_node()
            self._estate.remove_node(self._nodes.popleft())
        else:
            change = {"metadata": {"labels": {"release": f"r{self.rounds}"}}}
            cordon = {"spec": {"unschedulable": self._random.random() < 0.15}}
            self._cluster.patch("Node", self._random.choice(self._nodes), change | cordon)
        if running := [pod for pod in pods if is_ready(pod) and pod["spec"]["nodeName"] in self._nodes]:
            meta = self._random.choice(running)["metadata"]
            with unless_gone():
                self._cluster.patch(
                    "Pod", meta["name"], {"status": {"phase": "Succeeded"}}, meta["namespace"], "status"
                )

    def delete_everything(self) -> None:
        while self._tenants:
            self._estate.remove_tenant(self._tenants.popleft())
        while self._nodes:
            self._estate.remove_node(self._nodes.popleft())

    def _add_node(self) -> None:
        number = self._nodes_made
        name, rack = f"n{number}", number // _NODES_IN_A_RACK
        node = builders.node(
            name,
            f"{self._random.randint(3500, 4500)}m",
            f"{self._random.randint(8000, 16000)}Mi",
            zone=f"z{rack // 2}",
            labels={RACK: f"r{rack}", f"pool-{rack}": "yes"},
            resources={f"example.com/device-{rack}": "2"},
        )
        node["status"]["images"] = [{"names": [f"example.com/t{self.rounds + 1}:1"], "sizeBytes": 10**9 + number}]
        self._nodes_made += 1
        self._nodes.append(name)
        self._estate.add_node(node)

    def _add_tenant(self) -> None:
        tenant = Tenant(f"t{self.rounds}", self._random)
        zones = [self._estate.every_node[name]["metadata"]["labels"][ZONE] for name in self._nodes]
        rack = (self._nodes_made - 1) // _NODES_IN_A_RACK
        tenant.furnish(STYLES[self.rounds % len(STYLES)], self.rounds, rack, zones)
        self._tenants.append(tenant)
        self._estate.add_tenant(tenant)
