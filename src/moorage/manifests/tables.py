"""Delimited text, as spreadsheets and people save it."""

import csv
import io
from typing import NamedTuple

from moorage.api.errors import InputError

DELIMITERS = "\t;,"
BLANKS = frozenset({"", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "na", "nan", "null", "none"})
"""In lower case, what stands in a cell that has no value."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    def at(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def rows_of(text: str, delimiter: str, file: str, *, quoted: bool = True) -> list[Row]:
    """Those that are not empty, each with the line on which it begins. Raises InputError."""
    quote = '"' if quoted else None
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, quotechar=quote)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}: row {line}: {error}") from None
    return [row for row in rows if any(row.cells)]
