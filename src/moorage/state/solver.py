"""A thin layer over HiGHS. That takes longer to import than most plans take to make, so it is loaded on first use."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from moorage.state.arrays import Numbers

Terms = Mapping[int, float]
"""Coefficients by variable."""
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 1e-9,
    "mip_feasibility_tolerance": 1e-8,
    # On programmes this small these take longer than the search itself.
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_allow_restart": False,
    # A bound in nodes, not seconds, gives the same answer on every machine.
    "mip_max_nodes": 20_000,
}
_WHOLE = 1e-9
_DOUBT = 1e-4
"""Far more than the relaxation's tolerances can put into a reduced cost."""
_TRIED_FIRST = 8
"""The first search frees this many of the variables that the relaxation leaves at a bound."""


class Solution(NamedTuple):
    values: Sequence[float]
    objective: float
    is_optimal: bool


class OutOfBudget(Exception):
    """The search ended with neither a solution nor a proof that there is none."""


class IntegerModel:
    """The search costs milliseconds for each hundred variables, and most clusters are plainly too dear to use.

    So the relaxation is solved first. Its reduced costs prove which whole variables no best solution moves from their
    bounds, and only the others are searched.
    """

    def __init__(self) -> None:
        import highspy

        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for option, value in _OPTIONS.items():
            self._highs.setOptionValue(option, value)
        self._variables: list[tuple[float, float, bool]] = []
        self._rows: list[tuple[Terms, float, float]] = []
        """Both until HiGHS is given them, all in one call."""
        self._least, self._most, self._is_whole = np.zeros(0), np.zeros(0), np.zeros(0, bool)
        self._last: Solution | None = None
        self._shadow_prices: Sequence[float] = ()

    def variable(self, least: float = 0, most: float = math.inf, *, whole: bool = False) -> int:
        self._variables.append((least, most, whole))
        return len(self._least) + len(self._variables) - 1

    def require(self, terms: Terms, least: float = -math.inf, most: float = math.inf) -> None:
        self._rows.append((terms, least, most))

    def minimize(self, terms: Terms) -> Solution | None:
        """None if there is no solution. From then on, only solutions that are as good by these terms count."""
        self._pass_on()
        costs = np.zeros(len(self._least))
        costs[list(terms)] = list(terms.values())
        self._highs.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
        if (relaxed := self._solve(self._least, self._most, is_relaxed=True)) is None:
            return None
        values, reduced = np.array(relaxed.values), np.array(self._highs.getSolution().col_dual) * self._is_whole
        self._shadow_prices = self._highs.getSolution().row_dual

        def bounds(excess: float) -> tuple[Numbers, Numbers]:
            """Those of the solutions that cost at most this much more than the relaxation."""
            if excess == math.inf:
                return self._least, self._most
            allowed = excess + _slack(relaxed.objective + excess) + _DOUBT
            steps = np.floor(allowed / np.maximum(np.abs(reduced) - _DOUBT / 10, _WHOLE))
            least = np.where(reduced < -_DOUBT, np.maximum(self._least, self._most - steps), self._least)
            return least, np.where(reduced > _DOUBT, np.minimum(self._most, self._least + steps), self._most)

        best: Solution | None = relaxed
        if (np.abs(values - values.round())[self._is_whole] > _WHOLE).any():
            dear = np.sort(np.abs(reduced[np.abs(reduced) > _DOUBT]))
            guess = dear[_TRIED_FIRST] if len(dear) > 2 * _TRIED_FIRST and not self._last else math.inf
            try:
                best = self._solve(*bounds(guess), start=self._last)
            except OutOfBudget:
                if guess == math.inf:
                    raise
                best = None
            if (excess := best.objective - relaxed.objective if best else math.inf) > guess:
                best = self._solve(*bounds(excess), start=best)
        if best is not None:
            self._least, self._most = bounds(max(0, best.objective - relaxed.objective))
            self.require(terms, most=best.objective + _slack(best.objective))
            self._last = best
        return best

    def shadow_prices(self) -> Sequence[float]:
        """For each requirement in turn, what one more unit of it would have added to the last relaxation's cost."""
        return self._shadow_prices

    def _pass_on(self) -> None:
        if self._variables:
            least, most, is_whole = map(np.array, zip(*self._variables, strict=True))
            self._least, self._most = np.append(self._least, least), np.append(self._most, most)
            self._is_whole = np.append(self._is_whole, is_whole)
            self._highs.addVars(len(least), least.astype(float), most.astype(float))
        if self._rows:
            rows, lows, highs = zip(*self._rows, strict=True)
            starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
            variables = np.fromiter(chain.from_iterable(rows), np.int32)
            factors = np.fromiter(chain.from_iterable([each.values() for each in rows]), float)
            limits = np.array(lows, float), np.array(highs, float)
            self._highs.addRows(len(rows), *limits, len(variables), starts[:-1], variables, factors)
        self._variables, self._rows = [], []

    def _solve(
        self, least: Numbers, most: Numbers, *, is_relaxed: bool = False, start: Solution | None = None
    ) -> Solution | None:
        import highspy

        highs, everything = self._highs, np.arange(len(least), dtype=np.int32)
        highs.changeColsBounds(len(least), everything, least, most)
        highs.changeColsIntegrality(len(least), everything, (self._is_whole & (not is_relaxed)).astype(np.uint8))
        highs.setOptionValue("presolve", "off" if is_relaxed else "choose")
        if start:
            highs.setSolution(len(start.values), everything[: len(start.values)], np.array(start.values))
        highs.run()
        status = highs.getModelStatus()
        if status in (highspy.HighsModelStatus.kInfeasible, highspy.HighsModelStatus.kUnboundedOrInfeasible):
            return None
        info = highs.getInfo()
        if info.primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            raise OutOfBudget
        is_optimal = status == highspy.HighsModelStatus.kOptimal
        return Solution(highs.getSolution().col_value, info.objective_function_value, is_optimal)


def _slack(objective: float) -> float:
    """Within this, two solutions are equally good."""
    return 1e-7 * max(1, abs(objective))
