"""Lets one formula run on the columns of many nodes, or on the plain numbers of one.

A NumPy call costs as much for one row as for hundreds, and between two replicas of a workload only one row has changed.
Both ways are IEEE 754 double precision, so they agree to the last bit.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from moorage.state.arrays import Numbers, floor_divide

Values = Any
"""An array with an entry for each row, or the number for one row."""
_Binary = Callable[[Values, Values], Values]


class Arithmetic(msgspec.Struct, frozen=True):
    """What Python's operators do not cover."""

    read: Callable[[Numbers, Any], Values]
    """A column at the rows. The result may be a view, which must not be changed."""
    look_up: Callable[[Numbers, Values], Values]
    """A table at whole numbers."""
    minimum: _Binary
    maximum: _Binary
    floor: Callable[[Values], Values]
    floor_divide: _Binary
    """This and `floor` use up their first argument."""
    sqrt: Callable[[Values], Values]
    where: Callable[[Values, Values, Values], Values]

    def round_half_up(self, values: Values) -> Values:
        """Round as Go's math.Round does, where Python would round halves to even. No value is negative."""
        values += 0.49999999999999994  # Adding a whole half would carry the float just below it up to 1.
        return self.floor(values)


ON_COLUMNS = Arithmetic(
    read=operator.getitem,
    look_up=lambda table, at: table.take(at.astype(np.intp), mode="clip"),
    minimum=np.minimum,
    maximum=np.maximum,
    floor=lambda values: np.floor(values, values),
    floor_divide=floor_divide,
    sqrt=np.sqrt,
    where=np.where,
)
ON_ONE_ROW = Arithmetic(
    read=np.ndarray.item,
    look_up=lambda table, at: table.item(int(at)),
    # The built-in min and max take twice as long, because they accept any number of arguments.
    minimum=lambda one, other: one if one < other else other,
    maximum=lambda one, other: one if one > other else other,
    floor=math.floor,
    floor_divide=operator.floordiv,
    sqrt=math.sqrt,
    where=lambda condition, if_so, if_not: if_so if condition else if_not,
)
"""Only for amounts below EXACT_IN_FLOAT: above it, `//` and a division that is floored can differ."""
