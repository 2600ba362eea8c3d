"""A table of jobs, whose cells are found by their columns' meanings and blamed by line."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from reprlib import repr as shown
from typing import TypeVar

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.manifests.tables import BLANKS, Row
from moorage.manifests.traces.cells import whole_if_possible
from moorage.simulation.playback.trace import Trace, TraceJob

Value = TypeVar("Value")
_UNSTATED = BLANKS - {"nan", "#n/a"}
"""Those two stand for a value that could not be worked out."""


def words_of(title: str) -> list[str]:
    return re.findall(r"[^\W_]+", title.lower())


class Sheet:
    def __init__(self, file: str, header: Row, below: Sequence[Row], columns: Mapping[str, int]) -> None:
        self.file, self.header, self.columns = file, header, columns
        self.rows = [row for row in below if row.cells != header.cells and not row.cells[0].startswith(("#", "```"))]

    def where(self, row: Row) -> str:
        return f"{self.file}: line {row.line}"

    def text(self, row: Row, field: str) -> str:
        return row.at(self.columns[field]) if field in self.columns else ""

    def texts(self, *fields: str) -> Iterator[str]:
        return (self.text(row, field) for field in fields if field in self.columns for row in self.rows)

    def optional(self, row: Row, field: str, read: Callable[[str], Value]) -> Value | None:
        text = self.text(row, field)
        return None if text.lower() in _UNSTATED else self.required(row, field, read)

    def required(self, row: Row, field: str, read: Callable[[str], Value]) -> Value:
        text, title = self.text(row, field), self.header.at(self.columns[field])
        if not text:
            raise InputError(f"{self.where(row)}: {title} is empty")
        try:
            return read(text)
        except ValueError as error:
            raise InputError(f"{self.where(row)}: {title}: {shown(text)} {error}") from None


def from_first_date(jobs: Sequence[TraceJob], warnings: list[str]) -> Trace:
    """Of jobs whose `submit` counts from 1970."""
    first = min((job.submit for job in jobs), default=0)
    moved = [replace(job, submit=whole_if_possible(round(job.submit - first, 6))) for job in jobs]
    return Trace(moved, warnings, datetime.fromtimestamp(first, UTC))


def left_out(file: str, names: Sequence[str], why: str) -> list[str]:
    others = f" and {len(names) - 1:,} more" if names[1:] else ""
    return [f"{file}: job {names[0]}{others}: {why}"] if names else []
