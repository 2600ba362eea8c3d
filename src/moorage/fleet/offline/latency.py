"""Reads a CSV matrix of round trips between regions: destinations across the top, and origins down the side."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from moorage.api.errors import InputError
from moorage.manifests.files import read_text, source_name
from moorage.manifests.tables import BLANKS, DELIMITERS, Row, rows_of

_NOT_MEASURED = BLANKS | {"ms", "(ms)"}
_NUMBER = re.compile(r"\+?((?:\d{1,9}(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d{1,2})?)\s*(?:ms)?", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_EXPECTED = "expected a matrix: a row of regions, and under it a row of milliseconds for each region"


class _Cell(NamedTuple):
    origin: str
    destination: str
    text: str
    where: str


def read_latency(paths: Iterable[str]) -> dict[tuple[str, str], float]:
    """Milliseconds by origin and destination. A later file wins. Raises InputError."""
    return {pair: ms for path in paths for pair, ms in _matrix(read_text(path), source_name(path)).items()}


def _matrix(text: str, file: str) -> dict[tuple[str, str], float]:
    rows = max((rows_of(text, delimiter, file) for delimiter in DELIMITERS), key=_count_numbers)
    cells = list(_cells(rows, file))
    if not cells:
        raise InputError(f"{file}: {_EXPECTED}")
    numbers = [_number(cell) for cell in cells]
    has_decimal_commas = any("," in each and not _MAY_BE_THOUSANDS.fullmatch(each) for each in numbers)
    is_clear = has_decimal_commas and not any("." in each for each in numbers)
    matrix: dict[tuple[str, str], float] = {}
    for cell, number in zip(cells, numbers, strict=True):
        if "," in number and not is_clear:
            raise InputError(
                f"{cell.where}: the comma in {cell.text!r} could mark decimals or thousands; "
                "use a decimal point throughout, and no thousands separator"
            )
        ms = float(number.replace(",", "."))
        if (earlier := matrix.setdefault((cell.origin, cell.destination), ms)) != ms:
            raise InputError(f"{cell.where}: is {ms:g} ms here, and {earlier:g} ms earlier in the file")
    return matrix


def _count_numbers(rows: Iterable[Row]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for row in rows for cell in row.cells)


def _header_and_body(rows: Sequence[Row], file: str) -> tuple[Row, list[Row]]:
    """The header is the widest row of words: a title may stand above it, and notes below the matrix."""
    wordy = [row for row in rows if not _count_numbers([row])]
    header = max(wordy, key=lambda row: sum(map(bool, row.cells[1:])), default=None)
    if header is None or not any(header.cells[1:]):
        raise InputError(f"{file}: {_EXPECTED}")
    below = (row for row in rows if row.line > header.line and row.cells != header.cells)
    return header, [row for row in below if any(map(_says_something, row.cells[1:])) and not row.at(0).startswith("#")]


def _cells(rows: Sequence[Row], file: str) -> Iterator[_Cell]:
    header, body = _header_and_body(rows, file)
    if {"to", "destination", "dst"}.intersection(map(str.lower, header.cells[1:])):
        raise InputError(f"{file}: row {header.line}: this is a list of pairs; {_EXPECTED}")
    width = max(column for column, name in enumerate(header.cells, 1) if name)
    columns = [[row.at(column) for row in body] for column in range(width)]
    side = _origin_column(columns, set(filter(None, header.cells)))
    remarks = {
        column
        for column, texts in enumerate(columns)
        if header.at(column) not in columns[side] and not re.search(r"\d", "".join(texts))
    }
    for row in body:
        origin, length = row.at(side), len(row.cells)
        if not _is_name(origin):
            raise InputError(f"{_place(file, row, side)}: expected the row's region, got {origin!r}")
        # A cell left out would shift the rest to the wrong regions. Only a triangle's rows may end early.
        if not remarks.issuperset(range(length, width)) and origin not in (header.at(length - 1), header.at(length)):
            raise InputError(
                f"{_place(file, row, length)}: the row of {origin} ends before the header does; "
                "leave a cell empty where nothing was measured"
            )
        for column, text in enumerate(row.cells):
            if column == side or column in remarks or not _says_something(text):
                continue
            if not (destination := header.at(column)):
                raise InputError(f"{_place(file, row, column)}: {text!r} has no region above it in row {header.line}")
            yield _Cell(origin, destination, text, f"{_place(file, row, column)} ({origin} to {destination})")


def _origin_column(columns: Sequence[Sequence[str]], destinations: set[str]) -> int:
    """The one that repeats the header's regions, or else the first that is not empty."""
    scores = [(len(destinations.intersection(texts)), any(texts)) for texts in columns]
    return scores.index(max(scores))


def _says_something(text: str) -> bool:
    return text.lower() not in _NOT_MEASURED


def _is_name(text: str) -> bool:
    return bool(text) and not _NUMBER.fullmatch(text)


def _place(file: str, row: Row, column: int) -> str:
    return f"{file}: row {row.line}, column {column + 1}"


def _number(cell: _Cell) -> str:
    if match := _NUMBER.fullmatch(cell.text):
        return match[1]
    raise InputError(f"{cell.where}: {cell.text!r} is not a number of milliseconds, 0 or more")
