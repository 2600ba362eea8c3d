"""Upstream's default normalisation, which two plugins share."""

from functools import cached_property
from operator import eq

from moorage.framework.conditions import Condition, Favourites
from moorage.framework.filters import MAX_SCORE, Scorer
from moorage.state.arrays import Numbers, Rows, floor_divide


class RelativeScorer(Scorer):
    """Scores fixed raw values as a percentage of the highest among the feasible nodes."""

    def __init__(self, raw: Numbers, *, fewer_is_better: bool = False) -> None:
        self._raw, self._fewer_is_better = raw, fewer_is_better

    def score(self, rows: Rows) -> Numbers:
        raw = self._raw[rows]
        scores = floor_divide(raw * MAX_SCORE, raw[raw.argmax()] or 1)
        return MAX_SCORE - scores if self._fewer_is_better else scores

    def favourites(self) -> Favourites | None:
        return self._favourites

    @cached_property
    def _favourites(self) -> Favourites | None:
        raw = self._raw
        if not (highest := float(raw.max())):
            return Favourites([], lambda: MAX_SCORE)
        best = 0.0 if self._fewer_is_better else highest
        step = 1.0 if self._fewer_is_better else highest - float(raw[raw < highest].max(initial=0))
        lead = MAX_SCORE * step // highest
        return Favourites([Condition(None, raw, eq, best)], lambda: lead) if lead else None
