"""A replay for people: the runs side by side, their waits by queue and by size, and the jobs that never finished."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from moorage.planning.playback_results import NO_QUEUE, Playback, PlayedRun, RunSummary, Waits
from moorage.report.text import MAX_NAMES, Line, counted, grouped, paragraphs, some, table

MAX_REASONS = 5
WAIT_TITLES = ("Jobs", "Mean", "Median", "95th", "Worst")
_RESOURCES = {"gpus": "GPU", "cpu": "CPU", "memory": "Memory"}
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"), (1, "s"))
Cells = list[str]


def playback_report(playback: Playback) -> Iterator[Line]:
    runs = playback.runs
    overview = table(
        ("", *(run.name for run in runs)), ((row, "none") for row in measures(runs)), numeric=range(1, len(runs) + 1)
    )
    waits = (
        table(header, ((row, "none") for row in rows), numeric=range(len(header) - len(WAIT_TITLES), len(header)))
        for header, *rows in wait_tables(runs)
    )
    return paragraphs([overview, *waits, *(_unfinished(title, reasons) for title, reasons in unfinished(runs))])


def span(seconds: float | None) -> str:
    """In its two largest units."""
    if seconds is None:
        return "-"
    left = round(seconds)
    for (large, name), (small, lesser) in pairwise(_UNITS):
        if left >= large:
            whole, rest = divmod(round(seconds / small), large // small)
            return f"{whole}{name}{rest}{lesser}" if rest else f"{whole}{name}"
    return f"{left}s"


def measures(runs: Sequence[PlayedRun]) -> Iterator[Cells]:
    summaries = [run.summary for run in runs]
    yield [f"Jobs finished, of {summaries[0].jobs:,}", *(f"{each.finished:,}" for each in summaries)]
    yield ["First job to last", *(span(each.end - each.start) for each in summaries)]
    for resource, title in _RESOURCES.items():
        if any(resource in each.utilisation for each in summaries):
            yield [f"{title} utilisation", *(f"{each.utilisation.get(resource, 0):.1%}" for each in summaries)]
    titles = "Mean wait", "Median wait", "95th percentile", "Worst wait"
    yield from map(list, zip(titles, *(_figures(each.waits)[1:] for each in summaries), strict=True))
    yield ["Evictions", *(f"{each.evictions:,}" for each in summaries)]
    if has_moves := any(each.moves for each in summaries):
        yield ["Evictions by moves", *(f"{each.moves:,}" for each in summaries)]
    if any(each.gpu_hours for each in summaries):
        yield ["GPU-hours lost", *(f"{each.gpu_hours_lost:,.1f}" for each in summaries)]
        if has_moves:
            yield ["GPU-hours lost to moves", *(f"{each.gpu_hours_lost_to_moves:,.1f}" for each in summaries)]
    for tier in sorted({tier for each in summaries for tier in each.tiers}):
        yield [f"Gangs at tier {tier}", *(f"{each.tiers.get(tier, 0):,}" for each in summaries)]


def wait_tables(runs: Sequence[PlayedRun]) -> Iterator[list[Cells]]:
    """Each begins with its header."""
    if list(runs[0].summary.waits_by_queue) != [NO_QUEUE]:
        yield list(_waits("Wait by queue", runs, lambda each: each.waits_by_queue))
    yield list(_waits("Wait by size", runs, lambda each: each.waits_by_size))


def _waits(title: str, runs: Sequence[PlayedRun], of: Callable[[RunSummary], dict[str, Waits]]) -> Iterator[Cells]:
    is_several = len(runs) > 1
    yield [title, *["Run"] * is_several, *WAIT_TITLES]
    for group in of(runs[0].summary):
        for run in runs:
            yield [group if run is runs[0] else "", *[run.name] * is_several, *_figures(of(run.summary)[group])]


def _figures(waits: Waits) -> Cells:
    return [f"{waits.jobs:,}", *map(span, (waits.mean, waits.median, waits.p95, waits.worst))]


def unfinished(runs: Sequence[PlayedRun]) -> Iterator[tuple[str, dict[str, list[str]]]]:
    """For each set of runs that agree, a title and the jobs' names by reason."""
    alike = grouped(runs, lambda run: tuple((job.name, job.message) for job in run.jobs if job.message))
    for jobs, agreeing in alike.items():
        if jobs:
            reasons = sorted(grouped(jobs, lambda job: job[1]).items(), key=lambda each: -len(each[1]))
            under = f" under {', '.join(run.name for run in agreeing)}" if len(runs) > 1 else ""
            yield (
                f"{counted(len(jobs), 'job')} could not run{under}",
                {why: [name for name, _ in named] for why, named in reasons},
            )


def _unfinished(title: str, reasons: dict[str, list[str]]) -> Iterator[Line]:
    yield Line(title, "bold red")
    for why, names in list(reasons.items())[:MAX_REASONS]:
        yield Line(f"  {some(names, MAX_NAMES)}", "bold")
        yield Line(f"    {why}")
    if len(reasons) > MAX_REASONS:
        yield Line(f"... and {counted(len(reasons) - MAX_REASONS, 'more reason')} (-o json shows all)", "dim")
