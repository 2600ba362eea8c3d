"""Metrics by queue. They have a bound, and a queue's series go with it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from moorage.api.queues.model import QueueKey
from moorage.engine.quota.answers import QueueReport
from moorage.live.metrics import Histogram

MOST_QUEUES, MOST_ACCOUNTS = 1000, 5000
_QUEUE = ("project", "kind", "queue")
_OF_AN_ACCOUNT = {
    "entitled": ("quota", "What the queue can take back."),
    "ceiling": ("ceiling", "The most that it may use, where there is a limit."),
    "used": ("used", "What it is charged."),
    "borrowed": ("borrowed", "What it uses beyond its quota."),
}


class QueueMetrics(Collector):
    def __init__(self, survey: Callable[[], Sequence[QueueReport]]) -> None:
        self._survey = survey
        bounds = [1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400.0, 7 * 86400]
        self._waits = Histogram("moorage_queue_wait_seconds", "From a pod's creation to its placement.", bounds, _QUEUE)

    def waited(self, queue: QueueKey, seconds: float) -> None:
        if self._waits.has_room_for(queue, MOST_QUEUES):
            self._waits.observe(seconds, *queue)

    def collect(self) -> Iterator[Metric]:
        reports = self._survey()
        self._waits.keep({report.queue.key for report in reports})
        shown = sorted(reports, key=lambda each: not (each.waiting or each.running))[:MOST_QUEUES]
        rows = list(islice(((each.queue.key, row) for each in shown for row in each.figures), MOST_ACCOUNTS))
        for field, (name, text) in _OF_AN_ACCOUNT.items():
            gauge = GaugeMetricFamily(f"moorage_queue_{name}", text, labels=(*_QUEUE, "flavor", "resource"))
            for key, row in rows:
                if (amount := getattr(row, field)) is not None:
                    gauge.add_metric((*key, *row.account), amount / 1000 if row.account.resource == "cpu" else amount)
            yield gauge
        works = GaugeMetricFamily("moorage_queue_work", "Work that runs or waits.", labels=(*_QUEUE, "state"))
        pods = GaugeMetricFamily("moorage_queue_waiting_pods", "The pods of the work that waits.", labels=_QUEUE)
        admitted = CounterMetricFamily("moorage_queue_admissions", "Work that was admitted.", labels=_QUEUE)
        evicted = CounterMetricFamily("moorage_queue_evictions", "Work that was evicted from it.", labels=_QUEUE)
        for report in shown:
            key = report.queue.key
            works.add_metric((*key, "running"), report.running)
            works.add_metric((*key, "waiting"), len(report.waiting))
            pods.add_metric(key, report.waiting_pods)
            admitted.add_metric(key, report.admitted)
            evicted.add_metric(key, report.evicted)
        yield from (works, pods, admitted, evicted, *self._waits.collect())
        left_out = sum(len(each.figures) for each in reports) - len(rows)
        yield GaugeMetricFamily("moorage_queue_accounts_omitted", "Accounts beyond the bound on series.", left_out)
