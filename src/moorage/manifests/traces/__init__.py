"""Files to traces of jobs. What is in a file says which kind it is."""

import re
from collections.abc import Collection, Iterator

from moorage.api.errors import InputError
from moorage.manifests.files import read_text, source_name
from moorage.manifests.tables import DELIMITERS, Row, rows_of
from moorage.manifests.traces import slurm
from moorage.manifests.traces.columns import meaning_of, read_columns
from moorage.manifests.traces.finished_jobs import read_jobs
from moorage.simulation.playback.trace import Trace

_OBJECTS = re.compile(r"""\A\s*(?:\{|\[\s*\{)|^(?:- )?(?:apiVersion|kind): """, re.MULTILINE)
_HEAD = 2**15
"""The header begins within this many characters."""


def read_trace(path: str, queues: Collection[str] = ()) -> Trace:
    """`queues` are the names that the cluster knows. Raises InputError."""
    text, file = read_text(path), source_name(path)
    trace = read_jobs(text, file) if _OBJECTS.search(text[:_HEAD]) else _read_table(text, file, queues)
    if not trace.jobs:
        raise InputError(f"{file}: the trace holds no job that ran")
    return trace


def _read_table(text: str, file: str, queues: Collection[str]) -> Trace:
    """The header is the row that names most columns: a title may stand above it."""
    known, header, delimiter = max(_headers(text[:_HEAD], file), key=lambda each: each[0], default=(0, Row(0, []), ""))
    if known < 2:
        raise InputError(
            f"{file}: expected a CSV with the columns name, submit and duration, a dump of Jobs, "
            f"or the output of `{slurm.COMMAND}`"
        )
    rows = _rows(text, delimiter, file)
    for row in rows if delimiter and '"' in text else ():
        if any(cell.partition("\n")[2].count(delimiter) >= known - 1 for cell in row.cells) and row.line > header.line:
            raise InputError(f"{file}: line {row.line}: a quotation mark is not closed, and takes in the rows below")
    below = [row for row in rows if row.line > header.line]
    return (
        slurm.read_sacct(file, header, below, queues)
        if slurm.is_sacct(header)
        else read_columns(file, header, below, delimiter)
    )


def _headers(head: str, file: str) -> Iterator[tuple[int, Row, str]]:
    for delimiter in (*DELIMITERS, "|", ""):
        for row in _rows(head, delimiter, file)[:50]:
            yield len(row.cells) if slurm.is_sacct(row) else sum(map(bool, map(meaning_of, row.cells))), row, delimiter


def _rows(text: str, delimiter: str, file: str) -> list[Row]:
    """sacct quotes nothing, so a quotation mark in a job's name is only that."""
    return (
        rows_of(text, delimiter, file, quoted=delimiter != "|" or '"|"' in text[:_HEAD])
        if delimiter
        else slurm.aligned_rows(text)
    )
