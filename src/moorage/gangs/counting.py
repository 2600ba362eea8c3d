"""Room, summed by domain. `rooms` is [role, node], for the nodes in `rows`."""

from collections.abc import Sequence

import numpy as np

from moorage.state.arrays import Indexes, Numbers, Rows
from moorage.state.partition import Partition
from moorage.state.topology import Level

_ALL = slice(None)


def by_domain(level: Level, rooms: Numbers, rows: Rows = _ALL) -> Numbers:
    """[role, domain]. Nodes that are in no domain of the level are left out."""
    ids, size = level.domains.ids[rows], level.domains.size
    return np.array([np.bincount(ids, room, size + 1)[:size] for room in rooms])


def groups_by_domain(level: Level, rooms: Numbers, counts: Sequence[int], rows: Rows = _ALL) -> Numbers:
    """An upper bound on the whole groups in each domain, where a group has `counts` pods of each role."""
    groups: Numbers = (by_domain(level, rooms, rows) // np.array(counts)[:, None]).min(0)
    return groups


def most_groups(levels: Sequence[Level], rooms: Numbers, counts: Sequence[int], rows: Rows = _ALL) -> int:
    """An upper bound on the groups that each lie within one domain of any of these levels, given narrowest first."""
    total = 0
    for level in reversed(levels):
        total += int(groups_by_domain(level, rooms, counts, rows).sum())
        if level.domains.is_complete:
            break
        # A node that is in no domain of this level may be in one of a narrower.
        rooms = rooms * level.domains.missing[rows]
    return total


def each_alone(domains: Partition, rows: Indexes) -> Indexes:
    """The domains of these nodes, where one that is in none is a domain to itself."""
    return np.where(domains.missing[rows], domains.size + rows, domains.ids[rows])


def fewest_preferred(outer: Indexes, size: int, inner: Indexes, rooms: Numbers, counts: Sequence[int]) -> Numbers:
    """By outer domain, a lower bound on the inner ones that the pods take there. It is exact for one role."""
    cells, cell_of = np.unique(inner * (size + 1) + outer, return_inverse=True)
    owners, fewest = cells % (size + 1), np.zeros(size + 1)
    for room, count in zip(rooms, counts, strict=True):
        totals = np.bincount(cell_of, room)
        order = np.lexsort([-totals, owners])
        before, ordered = totals[order].cumsum() - totals[order], owners[order]
        is_needed = before - before[ordered.searchsorted(ordered)] < count
        fewest = np.maximum(fewest, np.bincount(ordered, is_needed, size + 1))
    return fewest
