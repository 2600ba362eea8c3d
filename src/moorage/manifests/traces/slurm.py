"""What Slurm's `sacct` prints: with --parsable, or in aligned columns."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial

from moorage.api.errors import InputError
from moorage.manifests.tables import Row
from moorage.manifests.traces.cells import Dates, Numbers
from moorage.manifests.traces.sheet import Sheet, from_first_date, left_out
from moorage.simulation.playback.trace import Ask, Trace, TraceJob

COMMAND = "sacct -a -X -P -S DATE -o JobID,Account,Partition,Submit,Start,End,Timelimit,State,AllocTRES"
_TITLES = frozenset(
    {
        *("JobID", "JobIDRaw", "JobName", "Partition", "Account", "QOS", "State", "ExitCode"),
        *("Submit", "Start", "End", "Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw"),
        *("AllocTRES", "ReqTRES", "AllocGRES", "ReqGRES", "AllocCPUS", "ReqCPUS", "NCPUS", "ReqMem"),
        *("AllocNodes", "ReqNodes", "NNodes"),
    }
)
_SHARED_TITLES = frozenset({"JobID", "JobName", "Submit", "Start", "End", "Elapsed", "State"})
_RULE = re.compile(r"\s*-+(?: -+)+\s*")
_SPAN = re.compile(r"(?:([0-9]{1,6})-)?(?:([0-9]{1,6}):)?([0-9]{1,2}):([0-9]{2})(?:\.[0-9]+)?")
_MEMORY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?)([KMGTP]?)([cn?]?)")
_UNSET = frozenset({"", "unknown", "none", "unlimited", "partition_limit", "invalid"})
_NUMBERS = Numbers()


def is_sacct(header: Row) -> bool:
    """A spreadsheet's own titles may be spelled as some of Slurm's are, so one that only Slurm has must be there."""
    titles = set(header.cells)
    is_plain = titles <= _SHARED_TITLES | {""} or not (titles & _TITLES) <= _SHARED_TITLES
    return (
        is_plain
        and bool(titles & {"JobID", "JobIDRaw"})
        and not {"duration", "gpus"} & {each.lower() for each in titles}
    )


def aligned_rows(text: str) -> list[Row]:
    """The rule under the header gives the columns. Empty if there is none."""
    lines = text.splitlines()
    rule = next((index for index, line in enumerate(lines[:50]) if index and _RULE.fullmatch(line)), None)
    if rule is None:
        return []
    spans = [slice(*each.span()) for each in re.finditer("-+", lines[rule])]
    numbered = enumerate(lines[rule - 1 :], rule)
    return [
        Row(n, [line[span].strip() for span in spans])
        for n, line in numbered
        if line.strip() and not _RULE.fullmatch(line)
    ]


def read_sacct(file: str, header: Row, below: Sequence[Row], queues: Collection[str]) -> Trace:
    columns = {title: index for index, title in enumerate(header.cells) if title in _TITLES}
    has_length = {"Elapsed", "ElapsedRaw"} & columns.keys() or {"Start", "End"} <= columns.keys()
    if "Submit" not in columns or not has_length:
        raise InputError(
            f"{file}: line {header.line}: this does not say when the jobs came and how long they ran; use `{COMMAND}`"
        )
    sheet = Sheet(file, header, below, columns)
    reader, jobs, unstarted, running, seen = _Reader(sheet, queues), [], [], [], set()
    for row in sheet.rows:
        if len(row.cells) != len(header.cells):
            cells = f"the row has {len(row.cells)} cells, and the header has {len(header.cells)}"
            raise InputError(f"{sheet.where(row)}: {cells}; if a name holds the delimiter, leave JobName out")
        name = sheet.required(row, "JobID" if "JobID" in columns else "JobIDRaw", str)
        # A step runs inside its job's allocation. Reports of adjoining periods both list a job that spans them.
        if "." in name or tuple(row.cells) in seen:
            continue
        seen.add(tuple(row.cells))
        if (job := reader.job(row, name)) is None:
            unstarted.append(name)
            continue
        jobs.append(job)
        if sheet.text(row, "State").startswith("RUNNING"):
            running.append(name)
    warnings = [
        *left_out(file, unstarted, "left out, for want of a start or an end"),
        *left_out(file, running, "still running, and played for the time so far"),
        *left_out(file, reader.uneven, "the GPUs do not divide among the nodes, and are rounded up"),
    ]
    if not {"AllocTRES", "ReqTRES", "AllocGRES", "ReqGRES"} & columns.keys():
        warnings.append(f"{file}: without the column AllocTRES, no job asks for GPUs")
    return from_first_date(jobs, warnings)


class _Reader:
    def __init__(self, sheet: Sheet, queues: Collection[str]) -> None:
        self._sheet, self._dates = sheet, Dates(sheet.texts("Submit"))
        present = [title for title in ("Partition", "Account", "QOS") if title in sheet.columns]
        self._queue = max(present, key=lambda title: sum(each in queues for each in sheet.texts(title)), default="")
        self.uneven: list[str] = []

    def job(self, row: Row, name: str) -> TraceJob | None:
        """None for one that never ran."""
        sheet, state = self._sheet, self._sheet.text(row, "State")
        submit = sheet.required(row, "Submit", self._moment)
        start, end = (
            sheet.required(row, each, self._moment) if self._first(row, each) else None for each in ("Start", "End")
        )
        if state.startswith("PENDING") or ("Start" in sheet.columns and start is None):
            return None
        if field := self._first(row, "ElapsedRaw", "Elapsed"):
            duration = sheet.required(row, field, _seconds)
        elif start is None or end is None:
            return None
        elif (duration := end - start) < 0:
            raise InputError(f"{sheet.where(row)}: the job ends before it starts")
        # Older releases give a job that was cancelled in the queue its end as its start.
        if not duration and state.startswith(("CANCELLED", "CA", "DEADLINE", "REVOKED")):
            return None
        field = self._first(row, "Timelimit", "TimelimitRaw")
        limit = sheet.required(row, field, partial(_seconds, unit=60)) if field else None
        return TraceJob(name, submit, duration, self._ask(row, name), limit, sheet.where(row))

    def _first(self, row: Row, *fields: str) -> str | None:
        """That has a value."""
        texts = ((field, self._sheet.text(row, field).lower()) for field in fields)
        return next((field for field, text in texts if text not in _UNSET and text != "partition+"), None)

    def _moment(self, text: str) -> float:
        """SLURM_TIME_FORMAT=%s gives seconds."""
        return _NUMBERS.seconds(text) if text.isdigit() else self._dates.seconds(_uncut(text))

    def _ask(self, row: Row, name: str) -> Ask:
        sheet, amounts = self._sheet, dict[str, int]()
        if field := self._first(row, "AllocGRES", "ReqGRES"):
            amounts |= sheet.required(row, field, _gres)
        if field := self._first(row, "AllocTRES", "ReqTRES"):
            amounts |= sheet.required(row, field, _tres)
        for key, fields in (("cpu", ("AllocCPUS", "NCPUS", "ReqCPUS")), ("node", ("AllocNodes", "NNodes", "ReqNodes"))):
            if key not in amounts and (field := self._first(row, *fields)):
                amounts[key] = sheet.required(row, field, _count)
        nodes, cpus = amounts.get("node", 0), amounts.get("cpu", 0)
        if "mem" not in amounts and self._first(row, "ReqMem"):
            amounts["mem"] = sheet.required(row, "ReqMem", partial(_bytes, nodes=nodes or 1, cpus=cpus or 1))
        gpus = amounts.get("gpu", amounts.get("gpu on each node", 0) * (nodes or 1))
        if nodes and gpus % nodes:
            self.uneven.append(name)
        return Ask(gpus, cpus * 1000, amounts.get("mem", 0), nodes, queue=sheet.text(row, self._queue))


def _uncut(text: str) -> str:
    if text.endswith("+"):
        raise ValueError("was cut short by sacct; run it with -P")
    return text


def _seconds(text: str, unit: int = 1) -> float:
    if match := _SPAN.fullmatch(_uncut(text)):
        days, hours, minutes, seconds = map(int, match.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    return _NUMBERS.seconds(text, unit)


def _count(text: str) -> int:
    """Slurm shortens 2048 to 2K."""
    is_short = _uncut(text).endswith("K")
    return round(_NUMBERS.number(text[:-1]) * 1024) if is_short else _NUMBERS.whole(text)


def _bytes(text: str, nodes: int = 1, cpus: int = 1) -> int:
    """Slurm's units are binary, and M where none is written. Older releases say whether it is for each CPU or node."""
    if not (match := _MEMORY.fullmatch(_uncut(text))):
        raise ValueError("is not an amount of memory such as 64G")
    number, unit, each = match.groups()
    return round(float(number) * (1 << 10 * " KMGTP".index(unit or "M"))) * {"c": cpus, "n": nodes}.get(each, 1)


_TRES: dict[str, Callable[[str], int]] = {"cpu": _count, "node": _count, "mem": _bytes}


def _tres(text: str) -> dict[str, int]:
    """`gres/gpu` is the total, and each `gres/gpu:MODEL` a part of it."""
    parts = [each.partition("=") for each in _uncut(text).split(",")]
    if not all(sign for _, sign, _ in parts):
        raise ValueError("is not a list such as cpu=8,mem=64G,node=1,gres/gpu=1")
    given = {name.strip(): value for name, _, value in parts}
    amounts = {key: read(given[key]) for key, read in _TRES.items() if key in given}
    models = [value for name, value in given.items() if name.startswith("gres/gpu:")]
    if gpus := [given["gres/gpu"]] if "gres/gpu" in given else models:
        amounts["gpu"] = sum(map(_count, gpus))
    return amounts


def _gres(text: str) -> dict[str, int]:
    """As gpu:4 or gpu:v100:4, before Slurm 20.11."""
    counts = [each.rpartition(":")[2] for each in _uncut(text).split(",") if each.partition(":")[0] == "gpu"]
    return {"gpu on each node": sum(int(each) if each.isdecimal() else 1 for each in counts)}
