"""A trace in Moorage's own columns, under the names that published traces give them too."""

import re
from collections.abc import Sequence
from functools import partial

from moorage.api.errors import InputError
from moorage.manifests.tables import BLANKS, Row
from moorage.manifests.traces.cells import SECONDS_IN, Dates, Numbers, is_date, whole_if_possible
from moorage.manifests.traces.sheet import Sheet, from_first_date, words_of
from moorage.simulation.playback.trace import Ask, Trace, TraceJob

# Where a file has several names of one column, the earliest here counts.
_NAMES = {
    "name": "name jobid jobname job id",
    "submit": "submit submittime submissiontime submitted submittedtime submittedat submission arrival arrivaltime",
    "duration": "duration runtime elapsed",
    "start": "start starttime started",
    "end": "end endtime ended finished finishtime",
    "gpus": "gpus gpu numgpu numgpus ngpus gpunum gpucount",
    "cpu": "cpu cpus numcpu numcpus cpunum cores",
    "memory": "memory mem",
    "pods": "pods numpods nodes numnodes nodenum",
    "tier": "tier",
    "estimate": "estimate timelimit",
    "queue": "queue",
    "priority": "priority",
}
_MEANINGS = {name: (field, rank) for field, names in _NAMES.items() for rank, name in enumerate(names.split())}
_UNITS = {
    **dict.fromkeys(("submit", "duration", "start", "end", "estimate"), re.compile("|".join([*SECONDS_IN, "utc"]))),
    "memory": re.compile("[kmgt]i?b?|bytes"),
    "cpu": re.compile("cores"),
}
_DAY_OF_A_SPREADSHEET = re.compile(r"4[0-9]{4}(?:[.,][0-9]+)?")
_TOTALS = ("total", "totals", "sum", "grand total")
_HIGHEST_PRIORITY = 10**9


def meaning_of(title: str) -> tuple[str, int, str] | None:
    """The field, how good a name for it this is, and the unit that the title ends with."""
    words = words_of(title)
    if meaning := _MEANINGS.get("".join(words)):
        return *meaning, ""
    field, rank = _MEANINGS.get("".join(words[:-1]), ("", 0))
    return (field, rank, words[-1]) if field in _UNITS and _UNITS[field].fullmatch(words[-1]) else None


def read_columns(file: str, header: Row, below: Sequence[Row], delimiter: str) -> Trace:
    columns, units = _columns(file, header)
    sheet = Sheet(file, header, below, columns)
    sheet.rows = _without_footer(sheet)
    reader = _Reader(sheet, units, delimiter)
    jobs = [reader.job(row) for row in sheet.rows]
    if (
        not units["submit"]
        and all(map(_DAY_OF_A_SPREADSHEET.fullmatch, sheet.texts("submit")))
        and any(len(text) > 9 for text in sheet.texts("submit"))
    ):
        title = header.at(columns["submit"])
        raise InputError(
            f"{jobs[0].where}: {title} looks like a spreadsheet's dates; name it `submit (days)` or `submit (s)`"
        )
    unread = [title for index, title in enumerate(header.cells) if title and index not in columns.values()]
    warnings = [f"{file}: these columns are not read: {', '.join(unread)}"] if unread else []
    return from_first_date(jobs, warnings) if reader.has_dates else Trace(jobs, warnings)


def _columns(file: str, header: Row) -> tuple[dict[str, int], dict[str, str]]:
    found = sorted((*meaning, index) for index, title in enumerate(header.cells) if (meaning := meaning_of(title)))
    columns, units, ranks = dict[str, int](), dict[str, str](), dict[str, int]()
    for field, rank, unit, index in found:
        if ranks.get(field) == rank:
            raise InputError(f"{file}: line {header.line}: there are two columns of {field}")
        if field not in columns:
            columns[field], units[field], ranks[field] = index, unit, rank
    has_span = "duration" not in columns and "start" in columns and "end" in columns
    columns = {field: index for field, index in columns.items() if has_span or field not in ("start", "end")}
    for field in ("name", "submit", *(() if has_span else ("duration",))):
        if field not in columns:
            raise InputError(
                f"{file}: line {header.line}: there is no column {field}; a trace needs name, submit and duration"
            )
    return columns, units


def _without_footer(sheet: Sheet) -> list[Row]:
    """Under the table there may be its totals, and sentences."""
    rows = list(sheet.rows)
    while rows:
        first, *rest = filter(None, rows[-1].cells)
        is_sentence = not rest and re.search(r"[^\W\d]\S* +[^\W\d]|: ", first) and not re.search(r"[\t;|]|,\S", first)
        if not (is_sentence or " ".join(words_of(first)) in _TOTALS):
            break
        rows.pop()
    return rows


class _Reader:
    def __init__(self, sheet: Sheet, units: dict[str, str], delimiter: str) -> None:
        self._sheet, self._asks = sheet, dict[tuple[str, ...], Ask]()
        moments = [text for text in sheet.texts("submit", "start", "end") if text]
        self.has_dates = bool(moments) and is_date(moments[0])
        amounts = (
            "duration",
            "estimate",
            "gpus",
            "cpu",
            "memory",
            "pods",
            *(() if self.has_dates else ("submit", "start", "end")),
        )
        self._numbers = numbers = Numbers(sheet.texts(*amounts), is_comma_separated=delimiter != ";")
        self._times = {field: partial(numbers.seconds, unit=SECONDS_IN.get(unit, 1)) for field, unit in units.items()}
        self._dates = Dates(moments) if self.has_dates else None
        self._bytes = partial(numbers.bytes, unit=units.get("memory", "").removesuffix("bytes"))
        self._width = max(index for index, title in enumerate(sheet.header.cells, 1) if title)
        self._least = 1 + min(
            (sheet.columns[each] for each in ("gpus", "cpu", "memory") if each in sheet.columns), default=0
        )

    def job(self, row: Row) -> TraceJob:
        sheet = self._sheet
        if any(row.cells[self._width :]) or len(row.cells) < self._least:
            raise InputError(
                f"{sheet.where(row)}: the row has {len(row.cells)} cells, and the header has {self._width}"
            )
        name, submit = sheet.required(row, "name", str), self._moment(row, "submit")
        if "duration" in sheet.columns:
            duration = sheet.required(row, "duration", self._times["duration"])
        elif (duration := whole_if_possible(self._moment(row, "end") - self._moment(row, "start"))) < 0:
            raise InputError(f"{sheet.where(row)}: the job ends before it starts")
        estimate = sheet.optional(row, "estimate", self._times.get("estimate", float))
        key = tuple([sheet.text(row, field) for field in Ask.__struct_fields__])
        if (ask := self._asks.get(key)) is None:
            ask = self._asks[key] = self._ask(row)
        return TraceJob(name, submit, duration, ask, estimate, sheet.where(row))

    def _moment(self, row: Row, field: str) -> float:
        return self._sheet.required(row, field, self._date if self._dates else partial(self._second, field))

    def _date(self, text: str) -> float:
        assert self._dates is not None
        if not is_date(text):
            raise ValueError("is not a date, as the first row's is")
        return self._dates.seconds(text)

    def _second(self, field: str, text: str) -> float:
        if not text.isdigit() and is_date(text):
            raise ValueError("is a date, and the first row has seconds")
        return self._times[field](text)

    def _ask(self, row: Row) -> Ask:
        sheet, numbers = self._sheet, self._numbers
        gpus, pods = sheet.optional(row, "gpus", numbers.whole) or 0, sheet.optional(row, "pods", numbers.whole)
        if pods == 0 or (pods and gpus % pods):
            raise InputError(f"{sheet.where(row)}: {gpus} GPUs cannot be shared among {pods} equal pods")
        queue = sheet.text(row, "queue")
        return Ask(
            gpus,
            sheet.optional(row, "cpu", numbers.millicores) or 0,
            sheet.optional(row, "memory", self._bytes) or 0,
            pods or 0,
            sheet.optional(row, "tier", lambda text: text if text[0].isalpha() else numbers.whole(text)),
            "" if queue.lower() in BLANKS else queue,
            sheet.optional(row, "priority", self._priority),
        )

    def _priority(self, text: str) -> int | str:
        if text[0].isalpha():
            return text
        value = self._numbers.whole(digits := text.lstrip("-\N{MINUS SIGN}"))
        if value > _HIGHEST_PRIORITY:
            raise ValueError(f"is beyond {_HIGHEST_PRIORITY:,}")
        return value if digits == text else -value
