"""The node table: one row for each node, and columns of what the node objects say."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from moorage.api.disruption import mark_that_keeps_node
from moorage.api.node import ContainerImage, Node, Taint
from moorage.api.quantity import scheduling_units
from moorage.api.selectors import NodeSelector, NodeSelectorTerm, Selector
from moorage.state.arrays import Indexes, Mask, read_only
from moorage.state.cache import BoundedCache
from moorage.state.numbering import Numbering, numbered, renumbered
from moorage.state.partition import Partition
from moorage.state.rowlog import RowLog

T = TypeVar("T")
Column = TypeVar("Column", bound=Numbering[Any])
_Hashes = tuple[NDArray[np.uint64], "HashOrder"]
"""By row, and in order."""
UNINDEXED_BITS = 54
_HASH_PREFIXES = np.arange(2 ** (64 - UNINDEXED_BITS), dtype=np.uint64) << np.uint64(UNINDEXED_BITS)
_MOST_COLUMNS, _MOST_IMAGES = 128, 16384


def name_hash(text: str) -> bytes:
    return blake2b(text.encode(errors="replace"), digest_size=8).digest()


class HashOrder(msgspec.Struct, gc=False):
    """The rows in the order of their hashes."""

    rows: Indexes
    hashes: Sequence[int]
    starts: Sequence[int]
    """By their leading bits, where the hashes that have those begin; and last, where all end."""


class NodeRecord(msgspec.Struct, frozen=True, gc=False):
    """All that scheduling reads of a node, so that a heartbeat leaves it equal."""

    name: str
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    unschedulable: bool
    allocatable: dict[str, int]
    images: tuple[ContainerImage, ...]
    kept_by: str = ""
    """The annotation by which it may not be emptied."""


class NodeTable:
    """Rows are dense, and their order means nothing.

    A column is built when it is first read. After a change it is replaced, when next read, by a copy in which the rows
    that changed are mended, so an array that was handed out stays as it was.
    """

    def __init__(self) -> None:
        self.records: list[NodeRecord] = []
        self.names: list[str] = []
        self.row_of: dict[str, int] = {}
        self.changes = RowLog()
        """The rows that came or went, or whose labels, taints or cordon changed."""
        self._image_sizes: dict[str, dict[str, int]] = {}
        self._shared_images: BoundedCache[ContainerImage, ContainerImage] = BoundedCache(16384)
        self._images_read: set[str] = set()
        self._rows_by_image: dict[str, Indexes] = {}
        self._current: dict[Hashable, Any] = {}
        self._outdated: dict[Hashable, tuple[Any, int]] = {}
        """Each with the cursor in `changes` at which it was last right."""
        self._of_labels: BoundedCache[Hashable, Any] = BoundedCache(128)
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
        kept_by = mark_that_keeps_node(meta.annotations) if meta.annotations else ""
        return NodeRecord(meta.name, meta.labels, spec.taints, spec.unschedulable, allocatable, images, kept_by)

    def put(self, record: NodeRecord) -> bool:
        """Returns whether anything that was worked out from the nodes may now be wrong."""
        row = self.row_of.setdefault(record.name, len(self.records))
        if row == len(self.records):
            self.records.append(record)
            self.names.append(record.name)
            self._replace_images(record.name, (), record.images)
            self._outdate_all(row)
            return True
        before, self.records[row] = self.records[row], record
        matters = self._replace_images(record.name, before.images, record.images)
        if (before.labels, before.taints, before.unschedulable) != (record.labels, record.taints, record.unschedulable):
            for key, _ in before.labels.items() ^ record.labels.items():
                if self._outdate(("label", key)):
                    self._of_labels.clear()
                    matters = True
            if before.taints != record.taints:
                self._outdate("taints")
            if before.unschedulable != record.unschedulable:
                self._outdate("cordons")
            self.changes.append(row)
        return matters or replace(before, labels=record.labels, images=record.images) != record

    def remove(self, name: str) -> None:
        """The last node takes over the row."""
        row, last_row = self.row_of[name], len(self.records) - 1
        self._replace_images(name, self.records[row].images, ())
        last = self.records[row] = self.records[-1]
        for image in _sizes_by_name(last.images).keys() & self._rows_by_image.keys():
            self._rows_by_image[image] = np.where((rows := self._rows_by_image[image]) == last_row, row, rows)
        self.names[row], self.row_of[last.name] = last.name, row
        del self.records[-1], self.names[-1], self.row_of[name]
        self._outdate_all(row, last_row)

    @property
    def is_cluttered(self) -> bool:
        return len(self._current) + len(self._outdated) > _MOST_COLUMNS or len(self._images_read) > _MOST_IMAGES

    def forget_columns(self) -> None:
        for kept in (self._current, self._outdated, self._of_labels, self._rows_by_image):
            kept.clear()

    def forget_derived(self) -> None:
        self._derived.clear()
        self._images_read.clear()

    def partitions(self) -> set[Partition]:
        """Those that `by_label` and `by_name` have handed out, and would again."""
        return {each for each in self._current.values() if isinstance(each, Partition)}

    def derived(self, key: Hashable, make: Callable[[], T]) -> T:
        """Remember something that NumPy works out from the nodes alone, until the cluster's epoch ends."""
        return _remembered(self._derived, key, make)

    def column(self, key: Hashable, make: Callable[[], T]) -> T:
        """Remember something dear that depends on the nodes' names and `by_label` alone, until those change."""
        return _remembered(self._of_labels, key, make)

    def by_label(self, key: str) -> Partition:
        return self._current.get(("label", key)) or self._numbering(
            ("label", key), Partition, lambda node: node.labels.get(key)
        )

    def by_name(self) -> Partition:
        return self._current.get("names") or self._numbering("names", Partition, lambda node: node.name)

    def cordoned(self) -> Mask:
        def make() -> Mask:
            cordons = self._numbering("cordons", Numbering, lambda node: node.unschedulable or None)
            return read_only(cordons.ids < cordons.size)

        return self.derived("cordoned", make)

    def taint_sets(self) -> tuple[list[tuple[Taint, ...]], Indexes]:
        """The distinct lists of taints, and which one each node has."""
        taints = self._numbering("taints", Numbering, lambda node: node.taints)
        return taints.values, taints.ids

    def image_sizes(self, image: str) -> Mapping[str, int]:
        """By the name of each node that has the image, in the order in which they reported it."""
        self._images_read.add(image)
        return self._image_sizes.get(image) or {}

    def rows_with_image(self, image: str) -> Indexes:
        """A sidecar's image is on most nodes, and is asked for by every workload."""
        nodes = self.image_sizes(image)
        if image not in self._rows_by_image:
            self._rows_by_image[image] = np.array([self.row_of[name] for name in nodes], np.intp)
        return self._rows_by_image[image]

    def hashes(self) -> NDArray[np.uint64]:
        return (self._current.get("hashes") or self._hashed())[0]

    def in_hash_order(self) -> HashOrder:
        return (self._current.get("hashes") or self._hashed())[1]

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

    def changed_since(self, cursor: int) -> set[int] | None:
        """Rows, of which some may be gone. None if it is better to begin again."""
        rows = self.changes.since(cursor)
        return None if rows is None or 2 * len(rows) > len(self.records) + 16 else set(rows)

    def _to_mend(self, key: Hashable) -> tuple[Any, list[int] | None]:
        """The column as it was, and the rows to mend; None if it must be built."""
        old, cursor = self._outdated.pop(key, (None, -1))
        rows = self.changed_since(cursor)
        return old, None if rows is None else [row for row in rows if row < len(self.records)]

    def _numbering(self, key: Hashable, kind: type[Column], read: Callable[[NodeRecord], Any]) -> Column:
        if key not in self._current:
            records, (old, rows) = self.records, self._to_mend(key)
            if rows is None:
                self._current[key] = kind(*numbered(list(map(read, records))))
            else:
                self._current[key] = kind(*renumbered(old, len(records), {row: read(records[row]) for row in rows}))
        column: Column = self._current[key]
        return column

    def _hashed(self) -> _Hashes:
        names, (old, rows) = self.names, self._to_mend("hashes")
        if rows is None:
            hashes = np.frombuffer(b"".join(map(name_hash, names)), "<u8")
            order = hashes.argsort()
        else:
            hashes = np.concatenate([old[0], np.zeros(len(rows), "<u8")])[: len(names)]
            hashes[rows] = np.frombuffer(b"".join([name_hash(names[row]) for row in rows]), "<u8")
            before = old[1].rows
            order = np.concatenate([before[before < len(names)], np.arange(len(before), len(names))])
            # The stable sort takes one pass over what is nearly in order.
            order = order[hashes[order].argsort(kind="stable")]
        # A memoryview is bisected fastest, and needs the machine's own byte order.
        ordered = hashes[order].astype(np.uint64, copy=False)
        starts = np.append(ordered.searchsorted(_HASH_PREFIXES), len(ordered))
        made = self._current["hashes"] = read_only(hashes), HashOrder(order, ordered.data, starts.data)
        return made

    def _outdate(self, key: Hashable) -> bool:
        """Before the row is logged. Returns whether the column had been read since it last changed."""
        if (column := self._current.pop(key, None)) is not None:
            self._outdated[key] = column, self.changes.cursor()
        return column is not None

    def _outdate_all(self, *rows: int) -> None:
        for key in list(self._current):
            self._outdate(key)
        self._of_labels.clear()
        for row in rows:
            self.changes.append(row)

    def _replace_images(self, node: str, before: tuple[ContainerImage, ...], after: tuple[ContainerImage, ...]) -> bool:
        """Returns whether an image that has been asked for came, went or changed."""
        if before == after:
            return False
        old, new, row = _sizes_by_name(before), _sizes_by_name(after), self.row_of[node]
        for name in old.keys() - new.keys():
            del self._image_sizes[name][node]
            if not self._image_sizes[name]:
                del self._image_sizes[name]
                self._rows_by_image.pop(name, None)
            elif (rows := self._rows_by_image.get(name)) is not None:
                self._rows_by_image[name] = rows[rows != row]
        changed = {name: size for name, size in new.items() if old.get(name) != size} if old else new
        sizes = self._image_sizes
        for name, size in changed.items():
            try:
                sizes[name][node] = size
            except KeyError:
                sizes[name] = {node: size}
        for name in (changed.keys() & self._rows_by_image.keys()) - old.keys():
            self._rows_by_image[name] = np.append(self._rows_by_image[name], row)
        return not (self._images_read.isdisjoint(changed) and self._images_read.isdisjoint(old.keys() - new.keys()))


def _sizes_by_name(images: tuple[ContainerImage, ...]) -> dict[str, int]:
    return {name: image.size_bytes for image in images for name in image.names}


def _remembered(cache: BoundedCache[Hashable, Any], key: Hashable, make: Callable[[], T]) -> T:
    try:
        value: T = cache[key]
    except KeyError:
        value = cache.keep(key, make())
    return value
