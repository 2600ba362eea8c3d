"""What a filter or a scorer that reaches the cluster can say of the nodes without going through them."""

from collections.abc import Callable, Sequence

import msgspec

from moorage.state.arithmetic import Values
from moorage.state.arrays import Mask, Numbers
from moorage.state.partition import Partition


class Condition(msgspec.Struct, gc=False):
    """A node meets it if the count of its domain compares so with the limit."""

    partition: Partition | None
    """None if the counts are by row."""
    counts: Numbers
    compare: Callable[[Values, float], Values]
    limit: float

    def is_met_by(self, row: int) -> bool:
        domain = row if self.partition is None else self.partition.ids.item(row)
        return bool(self.compare(self.counts.item(domain), self.limit))

    def nodes(self) -> Mask:
        """Those that meet it."""
        met: Mask = self.compare(self.counts, self.limit)
        return met if self.partition is None else self.partition.at_nodes(met, slice(0, len(self.partition.ids)))


class Favourites(msgspec.Struct, gc=False):
    """Whichever nodes are feasible, those that meet the conditions score alike, and higher than any other."""

    conditions: Sequence[Condition]
    lead: Callable[[], float]
    """By how much, at the least. It is asked only when that matters."""
