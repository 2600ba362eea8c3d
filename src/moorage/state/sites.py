"""Which nodes reach which storage. A site is one rule for that: a host for a local disk, a zone for many others."""

import numpy as np

from moorage.api.selectors import NodeSelector, Selector
from moorage.state.arrays import Indexes
from moorage.state.nodes import NodeTable
from moorage.state.selector_index import SelectorIndex

Site = tuple[Selector, ...]
"""A node reaches it if its labels match one of these."""
_MATCHED_AS_COLUMNS = 64


def site_of(affinity: NodeSelector | None) -> Site:
    """Upstream ignores a volume's `matchFields`."""
    if affinity is None:
        return (Selector(),)
    terms = [each for each in affinity.node_selector_terms if each.match_expressions or each.match_fields]
    return tuple([Selector([each.compile() for each in term.match_expressions]) for term in terms])


class Sites:
    """Numbers sites as they come. Only new sites, and nodes that changed, are matched when the pairs are next read."""

    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._numbers: dict[Site, int] = {}
        self._index: SelectorIndex[tuple[int, Selector]] = SelectorIndex()
        self._unmatched: list[Site] = []
        self._cursor = -1
        self._sites, self._rows = np.empty((2, 0), np.intp)

    def __len__(self) -> int:
        return len(self._numbers)

    def number(self, site: Site) -> int:
        if (number := self._numbers.get(site)) is None:
            number = self._numbers[site] = len(self._numbers)
            self._unmatched.append(site)
            for selector in set(site):
                self._index.add((number, selector), selector, None)
        return number

    def pairs(self) -> tuple[Indexes, Indexes]:
        """Sites' numbers, and beside each the row of a node that reaches it. A pair may come more than once."""
        nodes = self._nodes
        changed = nodes.changed_since(self._cursor)
        if changed is None or len(self._unmatched) > _MATCHED_AS_COLUMNS + len(nodes) // 4:
            self._sites, self._rows = np.empty((2, 0), np.intp)
            self._match_rows(set(range(len(nodes))))
        else:
            for site in self._unmatched:
                for selector in site:
                    rows = np.flatnonzero(nodes.with_labels(selector))
                    self._append(np.full(len(rows), self._numbers[site]), rows)
            if changed:
                kept = ~np.isin(self._rows, list(changed))
                self._sites, self._rows = self._sites[kept], self._rows[kept]
                self._match_rows(changed)
        self._unmatched, self._cursor = [], nodes.changes.cursor()
        return self._sites, self._rows

    def _match_rows(self, rows: set[int]) -> None:
        records = self._nodes.records
        found = [
            (number, row)
            for row in rows
            if row < len(records)
            for number, selector in self._index.candidates("", records[row].labels)
            if selector.matches(records[row].labels)
        ]
        self._append(*np.array(found, np.intp).reshape(-1, 2).T)

    def _append(self, sites: Indexes, rows: Indexes) -> None:
        self._sites, self._rows = np.concatenate([self._sites, sites]), np.concatenate([self._rows, rows])
