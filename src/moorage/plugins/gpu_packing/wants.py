"""What pods ask of GPUs, and how much that takes of each sort of card."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.devices.model import Option, Request, Sort
from moorage.plugins.gpu_packing.measure import UNUSABLE, WHOLE
from moorage.state.arrays import Indexes, Numbers
from moorage.state.views import ClusterView

if TYPE_CHECKING:
    from moorage.state.devices.claims import Spec

CardSort = Sort | str
"""A device's, or the name of an extended resource that a node offers by itself."""


class Want(NamedTuple):
    """A pod's claims, and its whole GPUs by the name of their resource."""

    specs: tuple["Spec", ...] = ()
    resource: str = ""
    amount: int = 0


class _Row(NamedTuple):
    cards: int
    sizes: list[int]


class Sizes:
    """Real cards all differ, if only by a UUID. Those that no want tells apart are of one *model*."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self.sorts: dict[CardSort, int] = {"": 0}
        """The first pads the nodes that have fewer cards than others."""
        self.wants: dict[Want, int] = {Want(): 0}
        self._rows: list[_Row] = []
        self._classes: list[object] = []
        self.cards: Numbers = np.zeros(0)
        """By want. 0 if no card could serve it, as when it is for another kind of device."""
        self.by_model: Numbers = np.zeros((0, 0))
        """[want, model]"""
        self.models: Indexes = np.zeros(0, np.intp)
        """By sort."""

    def number_of_sort(self, sort: CardSort) -> int:
        return self.sorts.setdefault(sort, len(self.sorts))

    def number_of_want(self, want: Want) -> int:
        return self.wants.setdefault(want, len(self.wants))

    def catch_up(self) -> bool:
        """Returns whether the tables are new."""
        devices, rows = self._cluster.devices, self._rows
        classes = list[object](devices.classes.by_name.values() if devices else ())
        if classes != self._classes or len(self.models) != len(self.sorts):
            self._classes = classes
            rows.clear()
        if is_stale := len(rows) < len(self.wants):
            rows += map(self._row, list(self.wants)[len(rows) :])
            self.cards = np.array([each.cards for each in rows])
            table = np.array([each.sizes for each in rows], np.int16)
            self.by_model, models = np.unique(table, axis=1, return_inverse=True)
            self.models = models.ravel()
        return is_stale

    def _row(self, want: Want) -> _Row:
        """Of several requests for GPUs, the first that a card can serve stands for all."""
        rows = [
            _Row(request.options[0].count or 1, [self._size(request, sort) for sort in self.sorts])
            for request in self._requests(want)
        ]
        rows = [each for each in rows if min(each.sizes) <= WHOLE]
        if not rows and want.resource:
            mapped = self._mapped(want.resource)
            sizes = [WHOLE if sort == want.resource else self._size(mapped, sort) for sort in self.sorts]
            rows = [_Row(want.amount, sizes)] if min(sizes) <= WHOLE else []
        if not rows:
            return _Row(0, [UNUSABLE] * len(self.sorts))
        firsts = [
            next((size for size in sizes if size <= WHOLE), UNUSABLE)
            for sizes in zip(*[each.sizes for each in rows], strict=True)
        ]
        return _Row(sum([each.cards for each in rows]), firsts)

    def _requests(self, want: Want) -> list[Request]:
        if not want.specs:
            return []
        from moorage.devices.translation import claim_of

        return [request for spec in want.specs for request in claim_of(spec.devices).requests if request.options]

    def _mapped(self, resource: str) -> Request:
        devices = self._cluster.devices
        name = devices.classes.by_resource.get(resource) if devices else None
        return Request("", (Option("", name),) if name else ())

    def _size(self, request: Request, sort: CardSort) -> int:
        """A share is as large as the greatest part that it takes of any capacity."""
        if isinstance(sort, str) or (devices := self._cluster.devices) is None:
            return UNUSABLE
        for option in request.options:
            if option.admin or option.device_class not in devices.classes.by_name or option.untolerated(sort):
                continue
            if devices.classes.matches(option, sort) is True and (charges := option.charges(sort)) is not None:
                parts = zip(charges, sort.capacity, strict=True)
                share = max((WHOLE * amount // each.value for amount, each in parts if each.value), default=0)
                return max(share, 1) if sort.shared else WHOLE
        return UNUSABLE
