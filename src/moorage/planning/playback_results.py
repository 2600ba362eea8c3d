"""What a replay reports. The field names are those of the JSON output, and times are seconds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from math import ceil
from statistics import fmean, median

from msgspec import Struct

from moorage.simulation.playback.job_store import Attempt

_HOUR = 3600
NO_QUEUE = "(none)"


class Amounts(Struct):
    gpus: int
    cpu: float
    """Cores."""
    memory: int


class PlayedJob(Struct):
    name: str
    submit: float
    attempts: list[Attempt]
    wait: float | None
    """Until the attempt that finished it. None if none did."""
    message: str | None
    """Why it never finished."""
    queue: str | None
    pods: int
    gpus: int
    cpu: float
    memory: int


class Waits(Struct):
    """Of the jobs that finished. The figures are None if none did."""

    jobs: int
    mean: float | None = None
    median: float | None = None
    p95: float | None = None
    worst: float | None = None


class RunSummary(Struct):
    jobs: int
    finished: int
    unfinished: int
    start: float
    end: float
    utilisation: dict[str, float]
    """From 0 to 1, between `start` and `end`, for each of gpus, cpu and memory that the jobs ask for."""
    waits: Waits
    waits_by_queue: dict[str, Waits]
    waits_by_size: dict[str, Waits]
    evictions: int
    gpu_hours: float
    gpu_hours_lost: float
    """The part of `gpu_hours` that went on attempts which were evicted."""
    tiers: dict[int, int]
    """How many gangs finished at each tier."""
    moves: int = 0
    gpu_hours_lost_to_moves: float = 0
    """With `moves`, the part of `evictions` and of `gpu_hours_lost` that made room by moving jobs."""


class PlayedRun(Struct):
    name: str
    summary: RunSummary
    jobs: list[PlayedJob]
    """In the order of the trace."""


class Playback(Struct):
    runs: list[PlayedRun]
    capacity: Amounts
    began: datetime | None
    """The date of second 0, if the trace has dates."""
    warnings: list[str]


def summary_of(jobs: Sequence[PlayedJob], capacity: Amounts) -> RunSummary:
    finished, tried = [job for job in jobs if job.wait is not None], [job for job in jobs if job.attempts]
    attempts = [(job, attempt) for job in tried for attempt in job.attempts]
    start = min((job.submit for job in tried), default=0)
    end = max((attempt.end for _, attempt in attempts), default=start)
    held = {
        name: sum(getattr(job, name) * (attempt.end - attempt.start) for job, attempt in attempts)
        for name in Amounts.__struct_fields__
    }
    offered = {name: getattr(capacity, name) * (end - start) for name in held}
    lost = [job.gpus * (attempt.end - attempt.start) for job, attempt in attempts if attempt.evicted]
    moved = [job.gpus * (attempt.end - attempt.start) for job, attempt in attempts if attempt.moved]
    tiers = Counter(tier for job in finished if (tier := job.attempts[-1].tier) is not None)
    unit, size_of = size_measure(jobs)
    return RunSummary(
        len(jobs),
        len(finished),
        len(jobs) - len(finished),
        start,
        end,
        {name: held[name] / offered[name] for name in held if held[name] and offered[name]},
        _waits(finished),
        _waits_by(sorted(jobs, key=lambda job: job.queue or ""), lambda job: job.queue or NO_QUEUE),
        _waits_by(sorted(jobs, key=size_of), lambda job: size_class(size_of(job), unit)),
        len(lost),
        held["gpus"] / _HOUR,
        sum(lost) / _HOUR,
        dict(sorted(tiers.items())),
        len(moved),
        sum(moved) / _HOUR,
    )


def size_measure(jobs: Iterable[PlayedJob]) -> tuple[str, Callable[[PlayedJob], float]]:
    """Jobs are measured in GPUs, unless none has any."""
    if any(job.gpus for job in jobs):
        return "GPU", lambda job: job.gpus
    return "core", lambda job: job.cpu


def size_class(amount: float, unit: str) -> str:
    """1, 2-3, 4-7, 8-15 and so on."""
    if (size := ceil(amount)) < 2:
        return f"{size} {unit}{'' if size else 's'}"
    least = 1 << size.bit_length() - 1
    return f"{least}-{2 * least - 1} {unit}s"


def _waits_by(jobs: Iterable[PlayedJob], key: Callable[[PlayedJob], str]) -> dict[str, Waits]:
    groups: dict[str, list[PlayedJob]] = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return {name: _waits(group) for name, group in groups.items()}


def _waits(jobs: Iterable[PlayedJob]) -> Waits:
    waits = sorted(job.wait for job in jobs if job.wait is not None)
    if not waits:
        return Waits(0)
    return Waits(len(waits), fmean(waits), median(waits), waits[ceil(len(waits) * 95 / 100) - 1], waits[-1])
