"""What plugins see of the state. Nothing here can change it, and every array is a copy or read-only."""

from collections.abc import Callable, Collection, Hashable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorage.api.node import Taint
from moorage.api.selectors import NodeSelector, NodeSelectorTerm, Selector
from moorage.api.storage import CSIDriver, PersistentVolume, PersistentVolumeClaim, StorageClass
from moorage.state.arrays import Indexes, Mask, Numbers, Rows, count_rows, read_only
from moorage.state.census import Carriers, Selection
from moorage.state.cluster import Cluster
from moorage.state.marks import Mark
from moorage.state.nodes import NodeRecord
from moorage.state.partition import Partition, Tally
from moorage.state.pods import PodRecord
from moorage.state.resources import ResourceColumns
from moorage.state.traits import PodMatcher

if TYPE_CHECKING:
    from moorage.state.devices.devices import Devices

T = TypeVar("T")


class PodView:
    """A pod, as a user's plugin sees it."""

    __slots__ = ("_record",)

    def __init__(self, record: PodRecord) -> None:
        self._record = record

    @property
    def namespace(self) -> str:
        return self._record.namespace

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def uid(self) -> str:
        return self._record.uid

    @property
    def priority(self) -> int:
        return self._record.priority

    @property
    def labels(self) -> Mapping[str, str]:
        return MappingProxyType(self._record.label_group.labels)

    @property
    def annotations(self) -> Mapping[str, str]:
        """Empty for a pod that is already running."""
        source = self._record.source
        return MappingProxyType(source.metadata.annotations if source else {})

    @property
    def requests(self) -> Mapping[str, int]:
        """Millicores of `cpu`, whole units of the rest, and one of `pods`."""
        return MappingProxyType(self._record.traits.demand.requests)


class Nodes:
    """Some nodes, as a user's plugin sees them. Every array has one entry for each, in the same order."""

    __slots__ = ("_cluster", "_rows")

    def __init__(self, cluster: Cluster, rows: Rows) -> None:
        self._cluster = cluster
        self._rows = rows

    def __len__(self) -> int:
        return count_rows(self._rows)

    @property
    def names(self) -> NDArray[Any]:
        return self._values(self._cluster.nodes.by_name())

    def label(self, key: str) -> NDArray[Any]:
        """The label's value on each node; None where it is absent."""
        return self._values(self._cluster.nodes.by_label(key))

    def allocatable(self, resource: str) -> Numbers:
        return self._cluster.resources.of(resource).allocatable[self._rows]

    def free(self, resource: str) -> Numbers:
        """Allocatable, less the requests of the pods on the node."""
        return self._cluster.resources.of(resource).free[self._rows]

    def count(self, namespace: str, labels: Mapping[str, str], by: str | None = None) -> Numbers:
        """The pods with these labels on each node, or in each node's domain of the node label `by`."""
        table = self._cluster.nodes
        selection = Selection((PodMatcher(Selector.of_labels(labels), frozenset([namespace])),))
        tally = self._cluster.census.count_selected(selection, table.by_label(by) if by else table.by_name())
        return tally.at_nodes(self._rows)

    def pods(self, node: str) -> list[PodView]:
        """The pods on the node of that name."""
        return [PodView(pod) for pod in self._cluster.pods_on(node)]

    def _values(self, partition: Partition) -> NDArray[Any]:
        table = self._cluster.nodes.derived(("values", partition), lambda: np.array([*partition.values, None], object))
        return table[partition.ids[self._rows]]


class ClusterView:
    """The reading half of the state, for the built-in plugins. What it hands out is valid for the cluster's epoch."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.storage = StorageView(cluster)
        self.shape, self.family = cluster.shapes.of, cluster.shapes.family_of
        self.pods_on = cluster.pods_on
        self.log_cursor, self.rows_changed_since = cluster.log.cursor, cluster.log.since
        self.resource: Callable[[str], ResourceColumns] = cluster.resources.of
        self.by_label: Callable[[str], Partition] = cluster.nodes.by_label
        self.by_name: Callable[[], Partition] = cluster.nodes.by_name
        self.image_sizes: Callable[[str], Mapping[str, int]] = cluster.nodes.image_sizes
        self.rows_with_image: Callable[[str], Indexes] = cluster.nodes.rows_with_image
        self.cordoned: Callable[[], Mask] = cluster.nodes.cordoned
        self.taint_sets: Callable[[], tuple[list[tuple[Taint, ...]], Indexes]] = cluster.nodes.taint_sets
        self.with_labels: Callable[[Selector], Mask] = cluster.nodes.with_labels
        self.matching_term: Callable[[NodeSelectorTerm], Mask] = cluster.nodes.matching_term
        self.count_selected: Callable[[Selection, Partition], Tally] = cluster.census.count_selected
        self.count_carriers: Callable[[frozenset[tuple[Carriers, int]], Partition], Tally] = (
            cluster.census.count_carriers
        )
        self.matches, self.terms_selecting = cluster.census.matches, cluster.census.terms_selecting
        self.rows_marked: Callable[[Mark], Collection[int]] = cluster.census.rows_marked

    @property
    def devices(self) -> "Devices | None":
        """To be asked, and never changed."""
        return self._cluster.devices

    @property
    def epoch(self) -> int:
        return self._cluster.epoch

    @property
    def node_count(self) -> int:
        return len(self._cluster.nodes.records)

    def node(self, row: int) -> NodeRecord:
        return self._cluster.nodes.records[row]

    def nodes(self, rows: Rows) -> Nodes:
        return Nodes(self._cluster, rows)

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Remember something that depends on the node objects alone."""
        return self._cluster.nodes.derived(key, make)

    def matching(self, selector: NodeSelector | None, *, by_name: bool = True) -> Mask:
        table = self._cluster.nodes
        return table.derived((selector, by_name), lambda: read_only(table.matching(selector, by_name=by_name)))

    def selects(self, selection: Selection, pod: PodRecord) -> bool:
        return self._cluster.census.selects(selection, pod.label_group)

    def pod_marked(self, row: int, marks: Collection[Mark]) -> PodRecord | None:
        """A pod on this node that leaves one of the marks."""
        pods = self.pods_on(self.node(row).name)
        return next((pod for pod in pods if any(crowd.key in marks for crowd in pod.crowds)), None)

    def count_marked(self, marks: frozenset[Mark]) -> Tally:
        return self._cluster.census.count_marked(marks, self.by_name())


class StorageView:
    def __init__(self, cluster: Cluster) -> None:
        storage, attachments = cluster.storage, cluster.attachments
        self.claims: Mapping[str, PersistentVolumeClaim] = MappingProxyType(storage.claims)
        self.volumes: Mapping[str, PersistentVolume] = MappingProxyType(storage.volumes)
        self.classes: Mapping[str, StorageClass] = MappingProxyType(storage.classes)
        self.drivers: Mapping[str, CSIDriver] = MappingProxyType(storage.drivers)
        self.largest_provisionable = storage.largest_provisionable
        self.selected_node = storage.selected_node
        self.reserved_for = storage.reserved_for
        self.pool = storage.pool
        self.volumes_of = attachments.volumes_of
        self.spare_attachments = attachments.spare
        self.needs_attaching = attachments.needs_attaching
