"""What Prometheus last said to each query, and whether that can be believed."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

NO_SERVER = "no Prometheus is named: give --prometheus URL"


class Series(NamedTuple):
    labels: Mapping[str, str]
    value: float
    age: float = 0
    """Of the samples that it was computed from, in seconds, when it was asked for. Infinite if they have ceased."""

    def __str__(self) -> str:
        pairs = ", ".join(f"{name}={value[:64]!r}" for name, value in sorted(self.labels.items())[:4])
        return f"the series {{{pairs}}}" if pairs else "the result"


class Answer(NamedTuple):
    query: str
    asked_at: float
    series: Sequence[Series] = ()
    failure: str = ""


class Reading(NamedTuple):
    """Either a problem, or at least one series, all of them fresh and finite."""

    series: Sequence[Series] = ()
    problem: str = ""
    """It stays the same for as long as its cause does, so it can stand in a status."""
    asked_at: float = -math.inf
    """Tells a new answer from one that has been read before."""
    is_awaited: bool = False
    """The problem is only that the first answer has not come yet."""


class Readings:
    def __init__(self, max_age: float | None = None) -> None:
        """Without `max_age` there is no server."""
        self._max_age = max_age
        self._answers: dict[str, Answer] = {}

    def take(self, answer: Answer) -> None:
        self._answers[answer.query] = answer

    def keep(self, queries: Collection[str]) -> None:
        self._answers = {query: each for query, each in self._answers.items() if query in queries}

    def read(self, query: str, now: float, only: Mapping[str, Collection[str]] = {}) -> Reading:
        """`only` gives, for some labels, the values that are of interest. Other series are not looked at."""
        if self._max_age is None:
            return Reading(problem=NO_SERVER)
        if (answer := self._answers.get(query)) is None:
            return Reading(problem="Prometheus has not answered yet", is_awaited=True)
        series = [each for each in answer.series if all(each.labels.get(name) in only[name] for name in only)]
        if answer.series and not series:
            problem = f"no series has one of the expected values of {' and '.join(only)}"
        else:
            problem = answer.failure or _fault(series, now - answer.asked_at, self._max_age)
        return Reading(() if problem else series, problem, answer.asked_at)


def _fault(series: Sequence[Series], waited: float, max_age: float) -> str:
    for each in sorted(series, key=str):
        if each.age + waited > max_age:
            return f"{each} is stale: it has no sample from the last {max_age:g} s"
        if not math.isfinite(each.value):
            return f"{each} is {'NaN' if math.isnan(each.value) else 'infinite'}"
    return "" if series else "the query returns no data"
