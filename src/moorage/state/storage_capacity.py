"""The room that a CSI driver reports for new volumes of one storage class."""

from collections.abc import Iterable

import numpy as np

from moorage.api.selectors import compile_selector
from moorage.api.storage import CSIStorageCapacity
from moorage.state.arrays import Numbers
from moorage.state.nodes import NodeTable
from moorage.state.sites import Sites

_NONE = -1


class ReportedCapacity:
    """A report changes the figure of its own site alone."""

    def __init__(self, reports: Iterable[CSIStorageCapacity], nodes: NodeTable) -> None:
        self._nodes, self._sites = nodes, Sites(nodes)
        self._sizes_at: dict[int, dict[str, int]] = {}
        self._largest_at: Numbers = np.full(16, _NONE)
        for each in reports:
            self.add(each)

    @property
    def is_cluttered(self) -> bool:
        """Whether most of its sites have no report any more."""
        return len(self._sites) > 2 * len(self._sizes_at) + 16

    def add(self, report: CSIStorageCapacity) -> None:
        site, size = self._site(report), report.maximum_volume_size
        size = report.capacity if size is None else size
        self._sizes_at.setdefault(site, {})[report.key] = bytes_ = _NONE if size is None else size // 1000
        if site >= len(self._largest_at):
            self._largest_at = np.concatenate([self._largest_at, np.full(site, _NONE)])
        if bytes_ >= 2**63:
            self._largest_at = self._largest_at.astype(object)
        self._largest_at[site] = max(self._largest_at.item(site), bytes_)

    def discard(self, report: CSIStorageCapacity) -> None:
        sizes = self._sizes_at[site := self._site(report)]
        del sizes[report.key]
        self._largest_at[site] = max([_NONE, *sizes.values()])
        if not sizes:
            del self._sizes_at[site]

    def largest(self) -> Numbers:
        """In bytes, for each node; -1 for none."""
        sites, rows = self._sites.pairs()
        largest = np.full(len(self._nodes), _NONE, self._largest_at.dtype)
        np.maximum.at(largest, rows, self._largest_at[sites])
        return largest

    def _site(self, report: CSIStorageCapacity) -> int:
        return self._sites.number((compile_selector(report.node_topology),))
