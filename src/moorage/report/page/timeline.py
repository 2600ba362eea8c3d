"""A replay as one page without a script: use and waiting over time, run beside run, on the same scales."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np

from moorage.planning.playback_results import NO_QUEUE, Playback, PlayedJob, size_class, size_measure
from moorage.report.page.document import static_document
from moorage.report.playback import measures, span, unfinished, wait_tables
from moorage.report.text import counted, some
from moorage.state.arrays import Numbers

_SLICES = 250
_WIDTH, _HEIGHT = 1000, 100
_COLOURS = 8
_STEPS = (1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 12 * 3600, *(days * 86400 for days in (1, 2, 7, 14, 28)))
_MOST_TICKS = 6
_MOST_REASONS, _MOST_NAMES = 20, 10
Spell = tuple[float, float, float]
"""From when, until when, and how much."""


class Tick(NamedTuple):
    percent: float
    text: str


class Plot(NamedTuple):
    layers: list[str]
    """A path for each group, stacked."""
    readings: list[str]
    """One for each slice of time."""


class Chart(NamedTuple):
    title: str
    ticks: list[Tick]
    plots: list[Plot]
    """One for each run."""


def timeline_page(playback: Playback) -> str:
    runs = playback.runs
    start = min(run.summary.start for run in runs)
    edges = np.linspace(start, max(start + 1, *(run.summary.end for run in runs)), _SLICES + 1)
    unit, size_of = size_measure(runs[0].jobs)
    groups, group_of = _groups(runs[0].jobs, unit, size_of)
    moments = [_moment(edge, start, playback.began, "%b %-d %H:%M") for edge in edges[:-1].tolist()]

    def chart(title: str, spells: Callable[[PlayedJob], Iterator[Spell]], top: float = 0) -> Chart:
        means = [_means(run.jobs, group_of, len(groups), spells, edges) for run in runs]
        peak = max(float(each.sum(0).max()) for each in means)
        top = top if 0 < peak <= top * 1.001 else _round_above(peak)
        ticks = [Tick(100 - 100 * part, f"{top * part:,.10g}") for part in (0, 0.5, 1)]
        return Chart(title, ticks, [_plot(each, top, groups, moments) for each in means])

    capacity = playback.capacity.gpus if unit == "GPU" else playback.capacity.cpu
    name = f"{unit[0].upper()}{unit[1:]}s"
    charts = [
        chart(f"{name} in use", lambda job: ((each.start, each.end, size_of(job)) for each in job.attempts), capacity),
        chart(f"{name} waited for", lambda job: _waiting(job, size_of(job))),
        chart("Jobs waiting", lambda job: _waiting(job, 1)),
    ]
    failures = [
        (title, [(some(names, _MOST_NAMES), why) for why, names in list(reasons.items())[:_MOST_REASONS]])
        for title, reasons in unfinished(runs)
    ]
    return static_document(
        "timeline",
        caption=f"{counted(len(runs[0].jobs), 'job')} on {capacity:,.10g} {unit}s",
        names=[run.name for run in runs],
        measures=list(measures(runs)),
        groups=groups,
        charts=charts,
        times=list(_time_ticks(start, float(edges[-1]), playback.began)),
        wait_tables=list(wait_tables(runs)),
        failures=failures,
        warnings=playback.warnings,
        width=_WIDTH,
        height=_HEIGHT,
    )


def _groups(jobs: Sequence[PlayedJob], unit: str, size_of: Callable[[PlayedJob], float]) -> tuple[list[str], list[int]]:
    """By queue, or else by size. Returns their names, and each job's. The least share the last colour."""
    has_queues = len({job.queue for job in jobs}) > 1
    keys = [(job.queue or NO_QUEUE) if has_queues else size_class(size_of(job), unit) for job in jobs]
    if has_queues:
        names = [name for name, _ in Counter(keys).most_common()]
    else:
        names = list(dict.fromkeys(key for _, key in sorted(zip(map(size_of, jobs), keys, strict=True))))
    number = {name: min(index, _COLOURS - 1) for index, name in enumerate(names)}
    if len(names) > _COLOURS:
        names[_COLOURS - 1 :] = [f"{len(names) - _COLOURS + 1:,} other queues" if has_queues else "larger"]
    return names, [number[key] for key in keys]


def _waiting(job: PlayedJob, amount: float) -> Iterator[Spell]:
    since = job.submit
    for attempt in job.attempts:
        yield since, attempt.start, amount
        since = attempt.end


def _means(
    jobs: Sequence[PlayedJob],
    group_of: Sequence[int],
    count: int,
    spells: Callable[[PlayedJob], Iterator[Spell]],
    edges: Numbers,
) -> Numbers:
    """[group, slice]: the mean over each slice of time, so that the area drawn is exact."""
    changes: list[list[tuple[float, float]]] = [[(edges[0], 0), (edges[-1], 0)] for _ in range(count)]
    for job, group in zip(jobs, group_of, strict=True):
        for start, end, amount in spells(job):
            changes[group] += (start, amount), (end, -amount)
    areas = []
    for each in changes:
        times, steps = np.array(sorted(each)).T
        areas.append(np.interp(edges, times, np.append(0, (steps.cumsum()[:-1] * np.diff(times)).cumsum())))
    means: Numbers = (np.diff(areas) / np.diff(edges)).clip(0)
    return means


def _plot(means: Numbers, top: float, groups: Sequence[str], moments: Sequence[str]) -> Plot:
    heights = (_HEIGHT * (1 - means.cumsum(0) / top)).tolist()
    step = _WIDTH / _SLICES
    layers = [f"M0 {_HEIGHT}{''.join(f'V{y:.1f}h{step:g}' for y in each)}V{_HEIGHT}Z" for each in heights]
    readings = [
        "\n".join(
            [
                f"{moment}: {sum(values):,.1f}",
                *(f"{name}: {value:,.1f}" for name, value in zip(groups, values, strict=True) if value >= 0.05),
            ]
        )
        for moment, values in zip(moments, means.T.tolist(), strict=True)
    ]
    return Plot(layers, readings)


def _round_above(peak: float) -> float:
    if peak <= 2:
        return 2
    power = 10.0 ** floor(log10(peak))
    return next(each * power for each in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if each * power >= peak * 0.999)


def _time_ticks(start: float, end: float, began: datetime | None) -> Iterator[Tick]:
    least = (end - start) / _MOST_TICKS
    step = next((each for each in _STEPS if each >= least), ceil(least / _STEPS[-1]) * _STEPS[-1])
    # Dates fall on round hours and days. Other times count from the first job.
    tick = start + (-(began.timestamp() + start) % min(step, 86400) if began else 0)
    form = "%b %-d" if step >= 86400 else "%a %H:%M" if step >= 60 else "%H:%M:%S"
    while tick <= end:
        yield Tick(100 * (tick - start) / (end - start), _moment(tick, start, began, form))
        tick += step


def _moment(seconds: float, start: float, began: datetime | None, form: str) -> str:
    if began is None or seconds > 10**11:
        return span(seconds - start)
    moment = began + timedelta(seconds=seconds)
    return moment.strftime(form.replace("%-d", str(moment.day)))
