"""Which measurements are believed. One replaces the last only when it has differed by more than noise, for long enough.

An objective alone cannot tell: near its best it is small, so any noise promises a large relative gain.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Generic, TypeVar

from moorage.fleet.decide.measuring import Pair, Sample, fractions, replicas_needed
from moorage.fleet.formats.measured import Measured, Total

_Value = TypeVar("_Value")
_NEGLIGIBLE_MS = 2


class _Streak(Generic[_Value]):
    """The samples in a row that differ from what is believed."""

    def __init__(self) -> None:
        self._since = math.inf
        self._samples: dict[float, _Value] = {}

    def end(self) -> None:
        self._since, self._samples = math.inf, {}

    def lasting(self, at: float, value: _Value, differs: bool, seconds: float) -> list[_Value]:
        """The samples of the last `seconds`, once it has lasted so long."""
        if not differs:
            self.end()
            return []
        self._since = min(self._since, at)
        self._samples = {when: each for when, each in self._samples.items() if when >= at - seconds} | {at: value}
        return list(self._samples.values()) if at >= self._since + seconds else []


class Damper:
    """Each method returns what to believe now. A restart forgets the streaks, which only delays a change."""

    def __init__(self, rules: Measured) -> None:
        self.rules = rules
        self._demand, self._more, self._fewer = _Streak[Mapping[str, float]](), _Streak[float](), _Streak[float]()
        self._latencies: dict[Pair, _Streak[float]] = {}

    def demand(self, held: dict[str, float], sample: Sample[str]) -> dict[str, float]:
        def differs(other: Mapping[str, float]) -> bool:
            moved = sum(abs(each - held[place]) for place, each in other.items()) / 2
            return moved > self.rules.tolerance

        seen = fractions(sample.values)
        if not held:
            self._demand.end()
            return seen
        if window := self._demand.lasting(sample.asked_at, seen, differs(seen), self.rules.window_seconds):
            # Samples that are all far off, but to different sides, are noise too.
            middle = fractions({place: median(each[place] for each in window) for place in held})
            if differs(middle) and all(_is_nearer(each, middle, held) for each in window):
                self._demand.end()
                return middle
        return held

    def total(self, held: int | None, sample: Sample[str], total: Total) -> int | None:
        """It grows to what is usually needed, and shrinks to the most that was."""
        held = held and total.within_bounds(held)
        if sample.problem:
            self._more.end()
            self._fewer.end()
            return held
        need, at, tolerance = replicas_needed(sample.values, total), sample.asked_at, self.rules.tolerance
        if held is None:
            return total.within_bounds(math.ceil(need))
        more = self._more.lasting(at, need, need > held * (1 + tolerance), self.rules.window_seconds)
        fewer = self._fewer.lasting(at, need, need < held * (1 - tolerance), total.scale_down_seconds)
        wanted = total.within_bounds(math.ceil(median(more) if more else max(fewer, default=held)))
        if wanted != held:
            self._more.end()
            self._fewer.end()
        return wanted

    def latencies(self, held: Mapping[Pair, float], sample: Sample[Pair], limit: float | None) -> dict[Pair, float]:
        """No tolerance excuses a round trip that has gone beyond the SLO's `limit`."""
        believed = {**sample.values, **held}
        self._latencies = {pair: self._latencies.get(pair) or _Streak() for pair in sample.values}
        for pair, ms in sample.values.items():
            before, streak, seconds = believed[pair], self._latencies[pair], self.rules.window_seconds
            is_beyond = limit is not None and before <= limit < ms
            differs = is_beyond or abs(ms - before) > max(before * self.rules.tolerance, _NEGLIGIBLE_MS)
            window = streak.lasting(sample.asked_at, ms, differs, seconds)
            if window and (min(window) > before or max(window) < before):
                believed[pair] = round(median(window), 1)
                streak.end()
        return believed


@dataclass(slots=True)
class Gauge:
    """How a subject's measuring stands. What it believes is in its Placement."""

    damper: Damper
    problem: str = ""
    is_current: bool = True
    """Whether every query has a good answer."""
    is_awaited: bool = False
    """Whether nothing is believed yet, and the first answer is on its way."""
    refused: dict[str, str] = field(default_factory=dict)
    """The members to which no round trip is known yet. They wait, so that decisions about the others need not."""


def _is_nearer(sample: Mapping[str, float], one: Mapping[str, float], other: Mapping[str, float]) -> bool:
    return sum(abs(each - one[place]) - abs(each - other[place]) for place, each in sample.items()) < 0
