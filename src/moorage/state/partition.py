"""Nodes divided into domains, such as zones, and counts kept for each domain."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from moorage.api.selectors import Requirement
from moorage.state.arrays import Indexes, Mask, Numbers, Rows, count_rows, read_only
from moorage.state.numbering import Numbering, numbered

_ADDED_SINGLY = 32


class Partition(Numbering[str]):
    """Domains are numbered from 0. A node in none has the number `size`, so tables by domain have one spare slot."""

    @classmethod
    def of_values(cls, values: Sequence[str | None]) -> "Partition":
        return cls(*numbered(values))

    @classmethod
    def crossing(cls, parts: Sequence["Partition"], name: Callable[[Sequence[int]], str | None]) -> "Partition":
        """Nodes that share a domain in each of the parts are named once, from the numbers of those domains."""
        cells = np.zeros(len(parts[0].ids), np.intp)
        for part in parts:
            _, first_rows, cells = np.unique(cells * (part.size + 1) + part.ids, return_index=True, return_inverse=True)
        order = first_rows.argsort()
        paths = zip(*[part.ids[first_rows[order]].tolist() for part in parts], strict=True)
        ids, numbers, values = numbered(list(map(name, paths)))
        return cls(ids[order.argsort()][cells], numbers, values)

    def restricted_to(self, nodes: Mask) -> "Partition":
        """The same domains under the same numbers, with only these nodes in them."""
        return self if nodes.all() else Partition(np.where(nodes, self.ids, self.size), self.numbers, self.values)

    @cached_property
    def id_list(self) -> list[int]:
        ids: list[int] = self.ids.tolist()
        return ids

    @cached_property
    def missing(self) -> Mask:
        """The nodes that are in no domain."""
        return read_only(np.equal(self.ids, self.size))

    @cached_property
    def is_complete(self) -> bool:
        return not self.missing.any()

    @cached_property
    def populated(self) -> Indexes:
        """The domains that have a node."""
        return self._in_use[self._in_use < self.size]

    @cached_property
    def is_by_node(self) -> bool:
        """Whether each node is a domain of its own, numbered as its row."""
        return self.size == len(self.ids) and bool((self.ids == np.arange(self.size)).all())

    @cached_property
    def _in_use(self) -> Indexes:
        return np.bincount(self.ids).nonzero()[0]

    def among(self, rows: Rows) -> Indexes:
        """The domains that these nodes are in. Being in none counts as one more."""
        return self._in_use if count_rows(rows) == len(self.ids) else np.bincount(self.ids[rows]).nonzero()[0]

    def at_nodes(self, by_domain: Numbers, rows: Rows) -> Numbers:
        """Look up a table by domain for each of these nodes. The result may be a view of the table."""
        return by_domain[rows] if self.is_by_node else by_domain.take(self.ids[rows])

    def accepted_by(self, requirement: Requirement) -> Mask:
        """The nodes whose value meets the requirement."""
        table = np.full(self.size + 1, requirement.operator in ("NotIn", "Exists"))
        table[self.size] = requirement.accepts(None)
        exceptions: Iterable[str] = self.numbers if requirement.operator in ("Gt", "Lt") else requirement.values
        for value in exceptions:
            if value in self.numbers:
                table[self.numbers[value]] = requirement.accepts(value)
        return table[self.ids]


class Tally(Protocol):
    """A weighted count of some placed pods in each domain, kept up to date as they come and go."""

    partition: Partition

    @property
    def counts(self) -> Numbers:
        """Read it afresh after a placement."""

    @property
    def pods(self) -> int:
        """How many pods are counted, whatever their weights. Pods on nodes outside every domain are not."""

    def at_nodes(self, rows: Rows) -> Numbers: ...


class RunningTally:
    """Is told of each pod that it counts."""

    __slots__ = ("_cells", "_domain_of", "_spare", "counts", "partition", "pods")

    def __init__(self, partition: Partition) -> None:
        counts = np.zeros(partition.size + 1)
        self.partition = partition
        self.counts: Numbers = read_only(counts)
        self.pods = 0
        # A memoryview changes one cell in a third of the time that NumPy takes.
        self._cells = counts.data
        self._domain_of = partition.id_list
        self._spare = partition.size

    def add(self, row: int, pods: int, weight: int) -> None:
        domain = self._domain_of[row]
        if domain != self._spare:
            self._cells[domain] += pods * weight
            self.pods += pods

    def add_all(self, pods_by_row: Mapping[int, int], weight: int) -> None:
        if len(pods_by_row) <= _ADDED_SINGLY:
            for row, pods in pods_by_row.items():
                self.add(row, pods, weight)
            return
        domains = self.partition.ids[np.fromiter(pods_by_row, np.intp, len(pods_by_row))]
        added = np.bincount(domains, np.fromiter(pods_by_row.values(), np.intp, len(domains)), self._spare + 1)[:-1]
        np.asarray(self._cells)[:-1] += added * weight
        self.pods += int(added.sum())

    def at_nodes(self, rows: Rows) -> Numbers:
        return self.partition.at_nodes(self.counts, rows)


class SignedTally:
    """Some tallies less some others, worked out when it is read. So a part that many share is updated only once."""

    __slots__ = ("_added", "_subtracted", "partition")

    def __init__(self, partition: Partition, parts: Sequence[tuple[RunningTally, int]]) -> None:
        self.partition = partition
        self._added = [tally for tally, sign in parts if sign > 0]
        self._subtracted = [tally for tally, sign in parts if sign < 0]

    @property
    def counts(self) -> Numbers:
        return self._combined([each.counts for each in self._added], [each.counts for each in self._subtracted])

    @property
    def pods(self) -> int:
        return sum([each.pods for each in self._added]) - sum([each.pods for each in self._subtracted])

    def at_nodes(self, rows: Rows) -> Numbers:
        added, subtracted = ([each.at_nodes(rows) for each in side] for side in (self._added, self._subtracted))
        return self._combined(added, subtracted)

    @staticmethod
    def _combined(added: list[Numbers], subtracted: list[Numbers]) -> Numbers:
        total = added[0]
        for each in added[1:]:
            total = total + each
        for each in subtracted:
            total = total - each
        return total
