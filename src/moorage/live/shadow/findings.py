"""What a shadow has found, for its log, its metrics and its summary."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from moorage.live.shadow.comparison import Outcome, Verdict
from moorage.report.text import Line, counted, paragraphs, table

log = logging.getLogger(__name__)
_EXAMPLES = 5
_WOULD = {
    Outcome.PLACED: "would have placed what stayed pending",
    Outcome.LOWER_TIER: "would have reached a lower tier",
    Outcome.REFUSED: "would have refused",
    Outcome.PREEMPTED: "would have preempted",
}


class Findings(Collector):
    def __init__(self, schedulers: Collection[str]) -> None:
        self._schedulers = schedulers
        self._counts = Counter[tuple[str, Outcome]]()
        self._latest: defaultdict[Outcome, deque[Verdict]] = defaultdict(lambda: deque(maxlen=_EXAMPLES))
        self._ignored = Counter[str]()
        self._first_with: dict[str, str] = {}

    def add(self, verdict: Verdict) -> None:
        self._counts[verdict.scheduler, verdict.outcome] += 1
        fields = {"subject": verdict.subject, "scheduler": verdict.scheduler}
        if verdict.outcome is Outcome.SAME:
            log.debug("no difference", extra=fields)
        else:
            self._latest[verdict.outcome].append(verdict)
            log.info(_WOULD[verdict.outcome], extra=fields | {"detail": verdict.detail})

    def ignore(self, field: str, source: str) -> None:
        self._ignored[field] += 1
        if field not in self._first_with:
            self._first_with[field] = source
            log.warning("would not honour a field", extra={"field": field, "object": source})

    def collect(self) -> Iterator[Metric]:
        decisions = CounterMetricFamily(
            "moorage_shadow_decisions", "Pods and gangs compared.", labels=["scheduler", "outcome"]
        )
        for scheduler in self._schedulers:
            for outcome in Outcome:
                decisions.add_metric([scheduler, outcome], self._counts[scheduler, outcome])
        ignored = CounterMetricFamily(
            "moorage_shadow_ignored_fields", "Objects with a field that is not honoured.", labels=["field"]
        )
        for field, count in self._ignored.items():
            ignored.add_metric([field], count)
        yield from (decisions, ignored)

    def summary(self, *, with_names: bool = True) -> Iterator[Line]:
        total = self._counts.total()
        differing = total - sum(self._counts[each, Outcome.SAME] for each in self._schedulers)
        rows = [
            ([scheduler, *(f"{self._counts[scheduler, outcome]:,}" for outcome in Outcome)], "none")
            for scheduler in self._schedulers
        ]
        blocks = [
            [Line(f"Of {counted(total, 'decision')}, Moorage would have made {differing:,} otherwise.", "bold")],
            table(["SCHEDULER", *(each.upper() for each in Outcome)], rows, numeric=range(1, len(Outcome) + 1)),
            *(self._examples(outcome) for outcome in _WOULD if with_names and outcome in self._latest),
        ]
        if self._ignored:
            counts = sorted(self._ignored.items(), key=lambda each: (-each[1], each[0]))
            first = self._first_with if with_names else {}
            fields = [([field, f"{count:,}", first.get(field, "-")], "none") for field, count in counts]
            blocks.append(table(["NOT HONOURED", "OBJECTS", "FIRST"], fields, numeric=[1]))
        return paragraphs(blocks)

    def _examples(self, outcome: Outcome) -> Iterator[Line]:
        count = sum(self._counts[each, outcome] for each in self._schedulers)
        yield Line(f"It {_WOULD[outcome]}" + (f" (the last {_EXAMPLES}):" if count > _EXAMPLES else ":"))
        yield from (Line(f"  {each.subject}: {each.detail}") for each in self._latest[outcome])
