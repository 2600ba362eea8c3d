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
_CACHE_LINE = 64

Array = TypeVar("Array", bound=NDArray[Any])


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def aligned_singles(length: int) -> Numbers:
    """Uninitialised float32 that begin on a cache line. Vector instructions that straddle two take twice as long."""
    spare = np.empty(length + _CACHE_LINE // 4, np.float32)
    start = -spare.ctypes.data % _CACHE_LINE // 4
    return spare[start : start + length]


def single(value: float) -> Numbers:
    """A float32 operand. NumPy takes as long to convert a Python number as to go through thousands of cells."""
    return read_only(np.array(value, np.float32))


def count_rows(rows: Rows) -> int:
    return int(rows.stop - rows.start) if isinstance(rows, slice) else len(rows)


def as_indexes(rows: Rows) -> Indexes:
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def floor_divide(dividend: Numbers, divisor: Numbers | float) -> Numbers:
    """Divide as Go divides integers. Neither side is negative, and the dividend is used up."""
    dividend /= divisor
    np.floor(dividend, dividend)
    return dividend
