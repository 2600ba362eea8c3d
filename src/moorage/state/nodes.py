"""The node table: one row for each node, and columns of what the node objects say."""

from collections.abc import Callable, Hashable, Sequence
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from moorage.api.node import ContainerImage, Node, Taint
from moorage.api.quantity import scheduling_units
from moorage.api.selectors import NodeSelector, NodeSelectorTerm, Selector
from moorage.state.arrays import Indexes, Mask, read_only
from moorage.state.cache import BoundedCache
from moorage.state.partition import Partition

T = TypeVar("T")


def name_hash(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=8).digest()


class NodeRecord(msgspec.Struct, frozen=True, gc=False):
    """All that scheduling reads of a node, so that a heartbeat leaves it equal."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    unschedulable: bool
    allocatable: dict[str, int]
    images: tuple[ContainerImage, ...]


class NodeTable:
    """Rows are dense, and their order means nothing. Columns are built when first read after a change."""

    def __init__(self) -> None:
        self.records: list[NodeRecord] = []
        self.names: list[str] = []
        self.row_of: dict[str, int] = {}
        self.image_sizes: dict[str, dict[str, int]] = {}
        """Image name to node name to bytes, in the order in which the nodes reported it."""
        self._shared_images: BoundedCache[ContainerImage, ContainerImage] = BoundedCache(16384)
        self._rows_by_image: dict[str, Indexes] = {}
        self._hashes: NDArray[np.uint64] | None = None
        self._hash_order: tuple[Indexes, Sequence[int]] | None = None
        self._columns: BoundedCache[Hashable, Any] = BoundedCache(128)
        self._derived: BoundedCache[Hashable, Any] = BoundedCache(512)

    def __len__(self) -> int:
        return len(self.records)

    def describe(self, node: Node) -> NodeRecord:
        images = node.status.images
        if images:
            shared = self._shared_images
            images = tuple([shared.get(image) or shared.keep(image, image) for image in images])
        allocatable = {name: amount for name, amount in scheduling_units(node.allocatable).items() if amount}
        meta, spec = node.metadata, node.spec
        return NodeRecord(meta.name, meta.labels, spec.taints, spec.unschedulable, allocatable, images)

    def put(self, record: NodeRecord) -> int:
        row = self.row_of.setdefault(record.name, len(self.records))
        if row == len(self.records):
            self.records.append(record)
            self.names.append(record.name)
            self._replace_images(record.name, (), record.images)
            self._forget_columns()
            return row
        before, self.records[row] = self.records[row], record
        self._replace_images(record.name, before.images, record.images)
        self._derived.clear()
        if before.labels != record.labels:
            self._forget_columns()
        # These two are the only columns that depend on more than the nodes' names and labels.
        if before.unschedulable != record.unschedulable:
            self._columns.pop("cordoned", None)
        if before.taints != record.taints:
            self._columns.pop("taints", None)
        return row

    def remove(self, name: str) -> None:
        """The last node takes over the row."""
        row = self.row_of[name]
        self._replace_images(name, self.records[row].images, ())
        last = self.records[row] = self.records[-1]
        self.names[row], self.row_of[last.name] = last.name, row
        del self.records[-1], self.names[-1], self.row_of[name]
        self._forget_columns()

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Remember something that depends on the node objects alone, until one of them changes."""
        return _remembered(self._derived, key, make)

    def by_label(self, key: str) -> Partition:
        return self.column(("label", key), lambda: Partition.of_values([each.labels.get(key) for each in self.records]))

    def by_name(self) -> Partition:
        return self.column("name", lambda: Partition(np.arange(len(self.names)), dict(self.row_of)))

    def rows_with_image(self, image: str) -> Indexes:
        """A sidecar's image is on most nodes, and is asked for by every workload."""
        if image not in self._rows_by_image:
            self._rows_by_image[image] = np.array([self.row_of[name] for name in self.image_sizes[image]], np.intp)
        return self._rows_by_image[image]

    def hashes(self) -> NDArray[np.uint64]:
        if self._hashes is None:
            self._hashes = np.frombuffer(b"".join(map(name_hash, self.names)), "<u8")
        return self._hashes

    def in_hash_order(self) -> tuple[Indexes, Sequence[int]]:
        """The rows, and their hashes."""
        if self._hash_order is None:
            rows = self.hashes().argsort()
            # A memoryview is bisected fastest, and needs the machine's own byte order.
            self._hash_order = rows, self.hashes()[rows].astype(np.uint64, copy=False).data
        return self._hash_order

    def cordoned(self) -> Mask:
        return self.column("cordoned", lambda: read_only(np.array([each.unschedulable for each in self.records], bool)))

    def taint_sets(self) -> tuple[list[tuple[Taint, ...]], Indexes]:
        """The distinct lists of taints, and which one each node has."""

        def make() -> tuple[list[tuple[Taint, ...]], Indexes]:
            numbers: dict[tuple[Taint, ...], int] = {}
            ids = np.array([numbers.setdefault(each.taints, len(numbers)) for each in self.records], np.intp)
            return list(numbers), read_only(ids)

        return self.column("taints", make)

    def with_labels(self, selector: Selector) -> Mask:
        mask = np.ones(len(self.records), bool)
        for requirement in selector:
            mask &= self.by_label(requirement.key).accepted_by(requirement)
        return mask

    def matching_term(self, term: NodeSelectorTerm, *, by_name: bool = True) -> Mask:
        if not term.match_expressions and not term.match_fields:
            return np.zeros(len(self.records), bool)
        mask = self.with_labels(Selector(each.compile() for each in term.match_expressions))
        for field in term.match_fields if by_name else ():
            mask &= self.by_name().accepted_by(field.compile())
        return mask

    def matching(self, selector: NodeSelector | None, *, by_name: bool = True) -> Mask:
        """No selector matches every node. Upstream ignores a volume's `matchFields`, which `by_name` can copy."""
        mask = np.full(len(self.records), selector is None)
        for term in selector.node_selector_terms if selector else ():
            mask |= self.matching_term(term, by_name=by_name)
        return mask

    def column(self, key: Hashable, make: Callable[[], T]) -> T:
        """As `derived`, for what costs a pass over the node objects: the many cheap things must not evict it."""
        return _remembered(self._columns, key, make)

    def _forget_columns(self) -> None:
        self._hashes = self._hash_order = None
        self._rows_by_image.clear()
        self._columns.clear()
        self._derived.clear()

    def _replace_images(self, node: str, before: tuple[ContainerImage, ...], after: tuple[ContainerImage, ...]) -> None:
        if before == after:
            return
        self._rows_by_image.clear()
        sizes = {name: image.size_bytes for image in after for name in image.names}
        for name in {name for image in before for name in image.names} - sizes.keys():
            del self.image_sizes[name][node]
            if not self.image_sizes[name]:
                del self.image_sizes[name]
        for name, size in sizes.items():
            self.image_sizes.setdefault(name, {})[node] = size


def _remembered(cache: BoundedCache[Hashable, Any], key: Hashable, make: Callable[[], T]) -> T:
    try:
        value: T = cache[key]
    except KeyError:
        value = cache.keep(key, make())
    return value
