"""What a search has spent, found and proved."""

from math import inf

from moorage.gangs.backtracking import StepAllowance

MOVE = 2.0**36
"""A cost is this for each move, plus the work that is lost. No loss comes near it, so fewer moves always win."""
_ROUNDING = 1 - 1e-13


class Bounds:
    """Wherever a round gives up what it has not ruled out, it notes the least that this could cost.

    No plan costs less than the least such doubt of a round that ran to its end, so a plan that meets it is the best.
    """

    def __init__(self) -> None:
        self.budget = StepAllowance(0)
        self.cost = 0.0
        """Of the evictions on the branch that is being tried."""
        self.best = inf
        self._doubt, self._floor = inf, 0.0

    @property
    def is_proved(self) -> bool:
        return self._floor >= self.best * _ROUNDING

    def could_win(self, more: float = 0) -> bool:
        """Whether this branch would still beat the best plan, at that much more."""
        return self.cost + more < self.best * _ROUNDING

    def doubt(self, more: float = 0) -> None:
        self._doubt = min(self._doubt, self.cost + more)

    def end_round(self) -> None:
        if not self.budget.ran_out:
            self._floor = max(self._floor, self._doubt)
        self._doubt = inf
