"""What pods ask of GPUs, and how much that takes of each sort of card."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.devices.model import Option, Request, Sort
from moorage.plugins.gpu_packing.measure import UNUSABLE, WHOLE, digests
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.views import ClusterView

if TYPE_CHECKING:
    from moorage.state.devices.claims import Spec

CardSort = Sort | str
"""A device's, or the name of an extended resource that a node offers by itself."""
_NO_CARD = "none"
"""It pads the nodes that have fewer cards than others."""


class Want(NamedTuple):
    """A pod's claims, and its whole GPUs by the name of their resource."""

    specs: tuple["Spec", ...] = ()
    resource: str = ""
    amount: int = 0


class _Part(NamedTuple):
    """One of a want's requests, or its extended resource."""

    cards: int
    request: Request
    resource: str
    sizes: list[int]
    """By sort, as far as they have been worked out."""


def portions(amounts: Sequence[int], sort: Sort) -> list[tuple[int, int]]:
    """Each amount with its capacity, of those that measure how full a card is."""
    from moorage.state.devices.cards import is_seat

    parts = zip(amounts, sort.capacity, strict=True)
    return [(amount, each.value) for amount, each in parts if each.value and not is_seat(each.name)]


class Sizes:
    """Real cards all differ, if only by a UUID. Those that no want tells apart are of one *model*."""

    def __init__(self, cluster: ClusterView) -> None:
        self._cluster = cluster
        self.sorts: dict[CardSort, int] = {_NO_CARD: 0}
        self.wants: dict[Want, int] = {Want(): 0}
        self._parts: list[list[_Part]] = []
        self._rows: list[tuple[int, Numbers]] = []
        self._is_present: Mask = np.zeros(0, bool)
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

    def note_present(self, sorts: Indexes) -> None:
        """A sort that no node has any more must have no say."""
        is_present = np.bincount(sorts.ravel(), minlength=len(self.sorts)) > 0
        if not np.array_equal(is_present, self._is_present):
            self._is_present = is_present
            self._rows.clear()

    def catch_up(self) -> bool:
        """Returns whether the tables are new."""
        devices, rows = self._cluster.devices, self._rows
        if (classes := list[object](devices.classes.by_name.values() if devices else ())) != self._classes:
            self._classes, self._parts = classes, []
            rows.clear()
        if len(rows) == len(self.wants):
            return False
        self._parts += map(self._parts_of, list(self.wants)[len(self._parts) :])
        rows += map(self._row, self._parts[len(rows) :])
        self.cards, table = np.array([cards for cards, _ in rows]), np.array([sizes for _, sizes in rows])
        _, first, self.models = np.unique(digests(table), return_index=True, return_inverse=True)
        self.by_model = table[:, first]
        return True

    def _parts_of(self, want: Want) -> list[_Part]:
        parts = [_Part(each.options[0].count or 1, each, "", []) for each in self._requests(want)]
        return [*parts, _Part(want.amount, self._mapped(want.resource), want.resource, [])] if want.resource else parts

    def _row(self, parts: list[_Part]) -> tuple[int, Numbers]:
        """Of several requests for GPUs, the first that a card can serve stands for all."""
        cards, row = 0, np.full(len(self.sorts), UNUSABLE, np.int16)
        for count, request, resource, sizes in parts:
            if resource and cards:
                break  # Beside a share, the resource only says how many cards it is on.
            sizes += [
                WHOLE if sort == resource else self._size(request, sort) for sort in list(self.sorts)[len(sizes) :]
            ]
            own = np.where(self._is_present, sizes, UNUSABLE)
            if own.min() <= WHOLE:
                cards += count
                np.copyto(row, own, where=row == UNUSABLE)
        return cards, row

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
                share = max((WHOLE * amount // whole for amount, whole in portions(charges, sort)), default=0)
                return max(share, 1) if sort.shared else WHOLE
        return UNUSABLE
