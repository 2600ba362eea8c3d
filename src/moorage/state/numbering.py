"""A column of repeated values, as small numbers, and how it follows a change to a few rows."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np

from moorage.state.arrays import Indexes, read_only

Value = TypeVar("Value")
_NONE = -1


class Numbering(Generic[Value]):
    """Values are numbered from 0, as they first appear. A row without one has the number `size`. It never changes."""

    def __init__(self, ids: Indexes, numbers: dict[Value, int], values: list[Value] | None = None) -> None:
        self.ids = read_only(ids)
        self.numbers = numbers
        self.values = list(numbers) if values is None else values
        self.size = len(numbers)


Parts = tuple[Indexes, dict[Value, int], list[Value]]


def numbered(column: Sequence[Value | None]) -> Parts[Value]:
    values = [value for value in dict.fromkeys(column) if value is not None]
    numbers = {value: number for number, value in enumerate(values)}
    spare = len(numbers)
    return np.array([spare if value is None else numbers[value] for value in column], np.intp), numbers, values


def renumbered(old: Numbering[Value], length: int, changes: Mapping[int, Value | None]) -> Parts[Value]:
    """What `numbered` would give of the column at this length, with these rows changed. They include any new row."""
    numbers, values = old.numbers.copy(), old.values.copy()
    ids, kept = np.empty(length, np.intp), old.ids[:length]
    ids[: len(kept)] = np.where(kept == old.size, _NONE, kept)
    for row, value in changes.items():
        ids[row] = number = _NONE if value is None else numbers.setdefault(value, len(values))
        if value is not None and number == len(values):
            values.append(value)

    # _NONE indexes the last slot of these tables.
    rows, first_row = np.arange(length), np.full(len(values) + 1, length)
    np.minimum.at(first_row, ids, rows)
    in_order = ids[(first_row[ids] == rows) & (ids != _NONE)]
    places = np.arange(len(in_order))
    new_number = np.full(len(values) + 1, len(in_order))
    new_number[in_order] = places

    for gone in np.flatnonzero(first_row[:-1] == length).tolist():
        del numbers[values[gone]]
    for number, value in [(each, values[in_order[each]]) for each in np.flatnonzero(in_order != places).tolist()]:
        numbers[value], values[number] = number, value
    return new_number[ids], numbers, values[: len(in_order)]
