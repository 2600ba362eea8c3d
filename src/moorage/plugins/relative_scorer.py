"""Upstream's default normalisation, which two plugins share."""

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
