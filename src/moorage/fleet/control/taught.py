"""Copies of the kinds that `--kinds` describes. Nothing is known of their status, so their pods speak for them."""

from collections.abc import Callable, Iterable

import msgspec

from moorage.api.decoding import decode
from moorage.api.documents import Body
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.selectors import Selector
from moorage.api.taught import Taught
from moorage.fleet.control.copies import Copy
from moorage.workloads.budgets import is_healthy

Selected = Callable[[Selector], Iterable[Pod]]
"""The pods of the copy's namespace that match."""


def read_as(kind: type[Taught], source: Object, json: bytes) -> Taught:
    """A member's CRD may allow anything, and what cannot be read describes no pods."""
    try:
        return decode(json, kind)
    except (msgspec.DecodeError, RecursionError):
        return kind(source.metadata)


class TaughtCopy(Copy):
    def __init__(self, body: Body, source: Taught, selected: Selected) -> None:
        super().__init__(body)
        self._source, self._selected = source, selected

    @property
    def ready(self) -> int:
        """1 once every pod set has its count of ready pods."""
        derived = self._source.derived
        counts = (
            sum(map(is_healthy, self._selected(Selector.of_labels(each.selector)))) - each.count
            for each in derived.pod_sets
        )
        return int(not derived.fault and all(surplus >= 0 for surplus in counts))
