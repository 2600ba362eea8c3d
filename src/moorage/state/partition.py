"""Nodes divided into domains, such as zones, and counts kept for each domain."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from moorage.api.selectors import Requirement
from moorage.state.arrays import Indexes, Mask, Numbers, Rows, count_rows, read_only


class Partition:
    """Domains are numbered from 0. A node in none has the number `size`, so tables by domain have one spare slot."""

    def __init__(self, ids: Indexes, numbers: dict[str, int]) -> None:
        self.ids = read_only(ids)
        self.numbers = numbers
        self.size = len(numbers)

    @classmethod
    def of_values(cls, values: list[str | None]) -> "Partition":
        distinct = dict.fromkeys(values)
        distinct.pop(None, None)
        numbers = {value: number for number, value in enumerate(distinct) if value is not None}
        spare = len(numbers)
        return cls(np.array([spare if value is None else numbers[value] for value in values], np.intp), numbers)

    def restricted_to(self, nodes: Mask) -> "Partition":
        """The same domains under the same numbers, with only these nodes in them."""
        return self if nodes.all() else Partition(np.where(nodes, self.ids, self.size), self.numbers)

    @cached_property
    def values(self) -> list[str]:
        return list(self.numbers)

    @cached_property
    def id_list(self) -> list[int]:
        return list(self.ids.tolist())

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


class Tally:
    """A weighted count of some placed pods in each domain, kept up to date as they come and go."""

    __slots__ = ("_cells", "_domain_of", "_spare", "counts", "partition", "pods")

    def __init__(self, partition: Partition) -> None:
        counts = np.zeros(partition.size + 1)
        self.partition = partition
        self.counts: Numbers = read_only(counts)
        self.pods = 0
        """How many pods are counted, whatever their weights. Pods on nodes outside every domain are not."""
        # A memoryview changes one cell in a third of the time that NumPy takes.
        self._cells = counts.data
        self._domain_of = partition.id_list
        self._spare = partition.size

    def add(self, row: int, pods: int, weight: int) -> None:
        domain = self._domain_of[row]
        if domain != self._spare:
            self._cells[domain] += pods * weight
            self.pods += pods

    def at_nodes(self, rows: Rows) -> Numbers:
        return self.partition.at_nodes(self.counts, rows)
