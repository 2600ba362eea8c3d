"""Nodes apart from the churn, where a gang runs only once an application has been moved out of its rack.

So it is known which moves are needed, and nothing else spends the application's budget. Then all is made anew.
"""

import random
from collections.abc import Iterable, Iterator

from benchmarks.soak.estate import Estate
from benchmarks.soak.marks import FEWEST_READY, MOVES_NEEDED, RACK, is_moved, is_ready, node_of
from benchmarks.soak.tenants import Tenant
from benchmarks.workloads import Object
from tests.support import builders

_SIZE, _SPARE = 2, "soak.moorage.dev/spare"
"""Of the rack, of the application and of the gang."""


class Yard:
    def __init__(self, estate: Estate, seed: int) -> None:
        self.racks_freed = 0
        self.awaited = ""
        """What has to happen next."""
        self._estate, self._random = estate, random.Random(seed)
        self._pods: list[Object] = []
        self._steps: Iterator[str] = iter(())

    @property
    def is_amid_moves(self) -> bool:
        return any(is_moved(pod) for pod in self._pods if self._name in pod["metadata"]["namespace"].split("-"))

    @property
    def _name(self) -> str:
        return f"yard{self.racks_freed}"

    def turn(self, pods: Iterable[Object], *, may_begin: bool = True) -> None:
        self._pods = list(pods)
        if may_begin and not self.awaited:
            self._steps = self._free_a_rack(self._name)
        self.awaited = next(self._steps, "")

    def _free_a_rack(self, name: str) -> Iterator[str]:
        nodes = [self._add_node(name, f"a{index}", {RACK: name}) for index in range(_SIZE)]
        self._estate.add_tenant(application := self._application(name))
        while sum(map(is_ready, self._pods_of(application))) < _SIZE:
            yield f"the pods of {application.name} to run"
        nodes += [self._add_node(name, f"b{index}", {RACK: f"{name}-{index}", _SPARE: "yes"}) for index in range(_SIZE)]
        self._estate.add_tenant(gang := self._gang(name))
        while sum(bool(node_of(pod)) for pod in self._pods_of(gang)) < _SIZE:
            yield f"moves to make room for {gang.name}"
        for tenant in (gang, application):
            self._estate.remove_tenant(tenant)
        for node in nodes:
            self._estate.remove_node(node)
        self.racks_freed += 1

    def _add_node(self, yard: str, name: str, labels: Object) -> str:
        name, taints = f"{yard}-{name}", [builders.taint(yard)]
        self._estate.add_node(builders.node(name, "4", zone=yard, labels=labels | {yard: "yes"}, taints=taints))
        return name

    def _application(self, yard: str) -> Tenant:
        """Each pod needs a node of its own. It prefers the spares, so even a move that is given up is not undone."""
        tenant = self._tenant(yard, "web", self._random.randint(2100, 3900))
        spare = {"weight": 100, "preference": {"matchExpressions": [{"key": _SPARE, "operator": "Exists"}]}}
        tenant.spec |= {"affinity": {"nodeAffinity": {builders.PREFERRED: [spare]}}}
        tenant.spec["terminationGracePeriodSeconds"] = 30
        tenant.annotations |= {FEWEST_READY: str(_SIZE - 1), MOVES_NEEDED: str(_SIZE)}
        if self.racks_freed % 2:
            tenant.claim_devices()
        tenant.add_budget(_SIZE - 1)
        tenant.add_replica_set(_SIZE)
        return tenant

    def _gang(self, yard: str) -> Tenant:
        tenant = self._tenant(yard, "gang", 4000)
        if self.racks_freed % 3 == 1:
            tenant.claim_devices()
        tenant.form_gang(_SIZE, in_a_rack=True)
        tenant.objects += [tenant.pod(rank) for rank in range(_SIZE)]
        return tenant

    def _tenant(self, yard: str, name: str, millicores: int) -> Tenant:
        tenant = Tenant(f"{yard}-{name}", self._random)
        tenant.millicores = millicores
        tenant.spec |= {"nodeSelector": {yard: "yes"}, "tolerations": [{"key": yard, "operator": "Exists"}]}
        return tenant

    def _pods_of(self, tenant: Tenant) -> list[Object]:
        return [pod for pod in self._pods if pod["metadata"]["namespace"] == tenant.name]
