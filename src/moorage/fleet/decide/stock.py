"""What a member has of each storage class, less what has been promised of it.

kube-scheduler compares each claim with a driver's whole report, and leaves it to the provisioner to fail. A fleet must
not count on the same bytes twice. All is worked out from the member's claims, so a trial has nothing to take back here.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.meta import Labels
from moorage.api.quantity import Quantity
from moorage.api.selectors import Selector, compile_selector
from moorage.api.storage import CSIStorageCapacity, PersistentVolume, PersistentVolumeClaim, is_free, suits
from moorage.state.cluster import Cluster
from moorage.state.nodes import NodeTable
from moorage.state.selector_index import SelectorIndex
from moorage.state.storage import Storage
from moorage.workloads.replicas import Replica
from moorage.workloads.volumes import default_class, is_supposed, with_class

STORAGE = "storage"
MILLI = 1000
"""Quantities are in thousandths of a byte, and so is every size here."""


def resource_of(class_name: str) -> str:
    """Its name among a member's resources and prices."""
    return f"{STORAGE}/{class_name}" if class_name else STORAGE


class Amounts(NamedTuple):
    """In bytes."""

    used: int
    free: int | None
    """None where a provisioner makes volumes, and nothing says how many."""


class Stock:
    """Of one class. `stated` is the most that its volumes may add up to, by the member's Cluster."""

    def __init__(self, storage: Storage, nodes: NodeTable, name: str, stated: int | None = None) -> None:
        self._storage, self._nodes, self._name, self.stated = storage, nodes, name, stated
        self.storage_class = found = storage.classes.get(name)
        driver = storage.drivers.get(found.provisioner) if found else None
        is_tracked = bool(found and found.can_provision and driver and driver.spec.storage_capacity)
        reports = storage.reports_of(name) if is_tracked else ()
        self.reports = {each.key: each for each in reports if each.node_topology is not None}
        # Drivers report on a class that binds at once only if they are told to.
        is_due = bool(is_tracked and found and found.volume_binding_mode == "WaitForFirstConsumer")
        self.is_unlimited = bool(found and found.can_provision and not (self.reports or is_due))

    @cached_property
    def volumes(self) -> list[PersistentVolume]:
        """Those that are free."""
        return self._storage.open_volumes(self._name)

    @cached_property
    def used(self) -> int:
        """A volume that its claim has left still takes its room."""
        volumes = self._storage.volumes
        taken = sum(each.size for each in volumes.values() if each.class_name == self._name and not is_free(each))
        unbound = (each for each in self._claims if each.spec.volume_name not in volumes)
        return taken + sum(each.size for each in unbound if not self._storage.is_awaited(each))

    @cached_property
    def left(self) -> dict[str, float]:
        """By report, less the volumes that its driver has yet to make."""
        left = {key: _capacity(each) for key, each in self.reports.items()}
        for claim in self._claims if left else ():
            self._charge(left, claim)
        return {key: max(0, each) for key, each in left.items()}

    def take(self, claim: PersistentVolumeClaim) -> str | None:
        """For a claim that has got a node or a volume since `left` was first read. Returns its report's key."""
        return self._charge(self.left, claim)

    def lowered(self, key: str, margin: int) -> CSIStorageCapacity:
        report, left = self.reports[key], max(0, self.left[key] - margin)
        if left == _capacity(report):
            return report
        largest = Quantity(int(min(left, self._largest(key))))
        return replace(report, capacity=Quantity(int(left)), maximum_volume_size=largest)

    def slots_for(self, claim: PersistentVolumeClaim) -> float:
        """How many like it would find a volume, wherever that is. The stated figure is left aside."""
        if self.is_unlimited:
            return math.inf
        fitting = (left for key, left in self.left.items() if claim.size <= self._largest(key))
        made = sum(left // claim.size if claim.size and left < math.inf else math.inf for left in fitting)
        return made + sum(suits(each, claim) for each in self.volumes)

    @property
    def supply(self) -> float:
        """What volumes and reports have free. The stated figure is left aside."""
        return math.inf if self.is_unlimited else sum(self.left.values()) + sum(each.size for each in self.volumes)

    @property
    def allowance(self) -> float:
        return math.inf if self.stated is None else max(0, self.stated - self.used)

    def amounts(self) -> Amounts:
        free = min(self.supply, self.allowance)
        return Amounts(self.used // MILLI, None if free == math.inf else int(free) // MILLI)

    @cached_property
    def _claims(self) -> list[PersistentVolumeClaim]:
        return [each for each in self._storage.claims.values() if each.class_name == self._name]

    @cached_property
    def _reach(self) -> SelectorIndex[tuple[str, Selector]]:
        index: SelectorIndex[tuple[str, Selector]] = SelectorIndex()
        for key, report in self.reports.items():
            selector = compile_selector(report.node_topology)
            index.add((key, selector), selector, None)
        return index

    def _largest(self, key: str) -> float:
        size = self.reports[key].maximum_volume_size
        return math.inf if size is None else size

    def _charge(self, left: dict[str, float], claim: PersistentVolumeClaim) -> str | None:
        """To the roomiest of the reports that its volume may come from."""
        if not left or (labels := self._destination(claim)) is None:
            return None
        near = sorted(key for key, selector in self._reach.candidates("", labels) if selector.matches(labels))
        key = max(near or left, key=lambda each: (claim.size <= self._largest(each), left[each]))
        left[key] -= claim.size
        return key

    def _destination(self, claim: PersistentVolumeClaim) -> Labels | None:
        """The labels that are known of where its volume will be made. None if no volume will be."""
        if volume := self._storage.volumes.get(claim.spec.volume_name):
            reach = volume.spec.node_affinity.required
            terms = (each for term in (reach.node_selector_terms if reach else ()) for each in term.match_expressions)
            return (
                {each.key: each.values[0] for each in terms if len(each.values) == 1} if is_supposed(volume) else None
            )
        if claim.spec.volume_name or (node := self._storage.selected_node(claim)) is None:
            return None
        row = self._nodes.row_of.get(node)
        return {} if row is None else self._nodes.records[row].labels


def _capacity(report: CSIStorageCapacity) -> float:
    if report.capacity is None:
        return 0 if report.maximum_volume_size is None else math.inf
    return report.capacity


def storage_amounts(cluster: Cluster, stated: Mapping[str, int]) -> dict[str, Amounts]:
    """By resource, for each class that the member knows."""
    storage = cluster.storage
    names = sorted({*storage.classes, *(each.class_name for each in storage.volumes.values())})
    return {resource_of(name): Stock(storage, cluster.nodes, name, stated.get(name)).amounts() for name in names}


class Meter:
    """For whoever places replicas one by one: the engine sees each report lowered by the volumes still to be made."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._storage = cluster, cluster.storage
        self._stocks: dict[str, Stock] = {}
        self._margins: dict[str, int] = {}
        self.overdrawn = ""
        """Why the last replica that was placed does not fit after all. The pods of a group are placed at once."""

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *_: object) -> None:
        for stock in self._stocks.values():
            for report in stock.reports.values():
                self._show(report)

    def over(self, replicas: Iterable[Replica]) -> Iterable[Replica]:
        return self._metered(replicas) if self._storage.capacities else replicas

    def _metered(self, replicas: Iterable[Replica]) -> Iterator[Replica]:
        storage = self._storage
        default = default_class(list(storage.classes.values()))
        for replica in replicas:
            claims = {each.key: storage.claims.get(each.key) or with_class(each, default) for each in replica.claims}
            new = [each for each in claims.values() if not (each.spec.volume_name or storage.selected_node(each))]
            for name in {each.class_name for each in new}:
                self._lower(name, [each.size for each in new if each.class_name == name], len(replica.pods))
            yield replica
            for claim in (storage.claims[each.key] for each in new):
                stock = self._stocks[claim.class_name]
                if key := stock.take(claim):
                    if stock.left[key] < 0:
                        self.overdrawn = f"it has too little storage of class {claim.class_name} where the pods fit"
                        return
                    self._show(stock.lowered(key, self._margins[claim.class_name]))

    def _lower(self, name: str, sizes: Sequence[int], pods: int) -> None:
        """The engine judges each claim alone, so beside a pod's largest, room is kept for its others."""
        if name not in self._stocks:
            self._stocks[name] = Stock(self._storage, self._cluster.nodes, name)
        stock = self._stocks[name]
        margin = 0 if pods > 1 or stock.volumes else sum(sizes) - max(sizes)
        if margin != self._margins.get(name):
            self._margins[name] = margin
            for key in stock.left:
                self._show(stock.lowered(key, margin))

    def _show(self, report: CSIStorageCapacity) -> None:
        if self._storage.capacities[report.key] is not report:
            self._storage.put(report)
