"""The kinds of array that pass between the state and the plugins."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]
Rows = Indexes | slice
"""Some rows of the node table. A slice has both its ends, and indexes without copying."""
Numbers = NDArray[Any]
"""Whole numbers, as float64: it divides several times faster than int64, and no sum or product wraps round."""

EXACT_IN_FLOAT = 2**46
"""A hundred times this is still below 2**53, so percentages of smaller amounts are exact in float64."""

Array = TypeVar("Array", bound=NDArray[Any])


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def count_rows(rows: Rows) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


def as_indexes(rows: Rows) -> Indexes:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def floor_divide(dividend: Numbers, divisor: Numbers | float) -> Numbers:
    """Divide as Go divides integers. Neither side is negative, and the dividend is used up."""
    dividend /= divisor
    np.floor(dividend, dividend)
    return dividend
