"""A thin layer over HiGHS. That takes longer to import than most plans take to make, so it is loaded on first use."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

Terms = Mapping[int, float]
"""Coefficients by variable."""
_OPTIONS = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    "mip_abs_gap": 1e-9,
    "mip_feasibility_tolerance": 1e-8,
    # On programmes this small it takes longer than the search itself.
    "mip_heuristic_run_feasibility_jump": False,
    # A bound in nodes, not seconds, gives the same answer on every machine.
    "mip_max_nodes": 20_000,
}


class Solution(NamedTuple):
    values: Sequence[float]
    objective: float
    is_optimal: bool


class OutOfBudget(Exception):
    """The search ended with neither a solution nor a proof that there is none."""


class IntegerModel:
    def __init__(self) -> None:
        import highspy

        self._highs, self._integer = highspy.Highs(), highspy.HighsVarType.kInteger  # type: ignore[no-untyped-call]
        for option, value in _OPTIONS.items():
            self._highs.setOptionValue(option, value)
        self._count = 0

    def variable(self, least: float = 0, most: float = math.inf, *, whole: bool = False) -> int:
        self._highs.addVar(least, most)
        if whole:
            self._highs.changeColIntegrality(self._count, self._integer)
        self._count += 1
        return self._count - 1

    def require(self, terms: Terms, least: float = -math.inf, most: float = math.inf) -> None:
        self._highs.addRow(
            least, most, len(terms), np.array(list(terms), np.int32), np.array(list(terms.values()), float)
        )

    def minimize(self, terms: Terms) -> Solution | None:
        """None if there is no solution."""
        import highspy

        highs, costs = self._highs, np.zeros(self._count)
        costs[list(terms)] = list(terms.values())
        highs.changeColsCost(self._count, np.arange(self._count, dtype=np.int32), costs)
        highs.run()
        status = highs.getModelStatus()
        if status in (highspy.HighsModelStatus.kInfeasible, highspy.HighsModelStatus.kUnboundedOrInfeasible):
            return None
        if highs.getInfo().primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            raise OutOfBudget
        is_optimal = status == highspy.HighsModelStatus.kOptimal
        return Solution(highs.getSolution().col_value, highs.getInfo().objective_function_value, is_optimal)
