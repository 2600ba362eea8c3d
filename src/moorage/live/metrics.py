"""The scheduler's metrics, under kube-scheduler's names and labels."""

from bisect import bisect_left
from collections.abc import Container, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from moorage.engine.engine import Engine
from moorage.engine.units import Stage

_QUEUES = (Stage.ACTIVE, Stage.BACKOFF, Stage.PARKED, Stage.GATED)
_OUTCOME = ("result", "profile")
# Upstream names the event that moved a pod. Here the stage that it left says as much.
_EVENTS = {
    (Stage.NEW, Stage.ACTIVE): "UnschedulablePodAdd",
    (Stage.NEW, Stage.GATED): "UnschedulablePodAdd",
    (Stage.BACKOFF, Stage.ACTIVE): "BackoffComplete",
    (Stage.BUSY, Stage.ACTIVE): "ExtenderReply",
    (Stage.PARKED, Stage.ACTIVE): "ForceActivate",
    (Stage.PARKED, Stage.BACKOFF): "ClusterEvent",
}


class Histogram(Collector):
    """For one thread, which both observes and collects."""

    def __init__(self, name: str, text: str, bounds: list[float], labels: tuple[str, ...] = ()) -> None:
        self._name, self._text, self._bounds, self._labels = name, text, [*bounds, float("inf")], labels
        self._series: dict[tuple[str, ...], list[float]] = {} if labels else {(): self._empty()}
        """By the labels' values: each bucket's own count, and then the sum."""

    def observe(self, amount: float, *labels: str) -> None:
        series = self._series.get(labels) or self._series.setdefault(labels, self._empty())
        series[bisect_left(self._bounds, amount)] += 1
        series[-1] += amount

    def keep(self, labels: Container[tuple[str, ...]]) -> None:
        """Drop the other series."""
        self._series = {each: series for each, series in self._series.items() if each in labels}

    def has_room_for(self, labels: tuple[str, ...], most_series: int) -> bool:
        return labels in self._series or len(self._series) < most_series

    def counts(self) -> dict[tuple[str, ...], float]:
        return {labels: sum(series[:-1]) for labels, series in self._series.items()}

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._text, labels=self._labels)
        bounds = [floatToGoString(bound) for bound in self._bounds]  # type: ignore[no-untyped-call]
        for labels, (*counts, total) in self._series.items():
            family.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
        yield family

    def _empty(self) -> list[float]:
        return [0] * (len(self._bounds) + 1)


def doubling(first: float, count: int) -> list[float]:
    return [first * 2**step for step in range(count)]


class SchedulerMetrics:
    def __init__(self, engine: Engine) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        registry.register(_EngineGauges(engine))
        ProcessCollector(registry=registry)

        def histogram(name: str, text: str, buckets: list[float], *labels: str) -> Histogram:
            registry.register(made := Histogram(f"scheduler_{name}", text, buckets, labels))
            return made

        self._attempt_seconds = histogram(
            "scheduling_attempt_duration_seconds", "Deciding and binding.", doubling(0.001, 15), *_OUTCOME
        )
        registry.register(_Attempts(self._attempt_seconds))
        self._sli_seconds = histogram(
            "pod_scheduling_sli_duration_seconds", "From queue to bound.", doubling(0.01, 20), "attempts"
        )
        point = ("extension_point", "status", "profile")
        self._point_seconds = histogram(
            "framework_extension_point_duration_seconds", "A point's plugins.", doubling(0.0001, 12), *point
        )
        self._pod_attempts = histogram("pod_scheduling_attempts", "Attempts until a pod was bound.", doubling(1, 5))
        self.algorithm_seconds = histogram(
            "scheduling_algorithm_duration_seconds", "One decision.", doubling(0.001, 15)
        )
        self.victims = histogram("preemption_victims", "Victims of one preemption.", doubling(1, 7))
        self._gang_seconds = Histogram(
            "moorage_gang_placement_duration_seconds", "From a gang's first pod to its placement.", doubling(0.01, 20)
        )
        registry.register(self._gang_seconds)
        self._gang_tiers = Counter(
            "moorage_gangs_placed", "Gangs placed, by the tier achieved.", ["tier"], registry=registry
        )
        self.devices_yielded = Counter(
            "moorage_device_yields", "Attempts given up because another claim had a device.", registry=registry
        )
        self.clashing_claims = Gauge(
            "moorage_device_clashes", "Claims that were given a device which another has.", registry=registry
        )
        self.moved_pods = Counter("moorage_move_evictions", "Pods evicted to move them.", registry=registry)
        self.refused_moves = Counter("moorage_move_refusals", "Turns of moves that were refused.", registry=registry)
        self.clearings = Counter(
            "moorage_move_plans", "Plans of moves that have ended.", ["outcome"], registry=registry
        )

    def gang_placed(self, tier: int, seconds: float) -> None:
        self._gang_seconds.observe(seconds)
        self._gang_tiers.labels(str(tier)).inc()

    def attempted(self, result: str, profile: str, seconds: float) -> None:
        self._attempt_seconds.observe(seconds, result, profile)

    def bound(self, attempts: int, seconds_queued: float) -> None:
        self._pod_attempts.observe(attempts)
        self._sli_seconds.observe(seconds_queued, str(attempts) if attempts < 15 else "15+")

    def ran(self, point: str, succeeded: bool, profile: str, seconds: float) -> None:
        self._point_seconds.observe(seconds, point, "Success" if succeeded else "Error", profile)


class _Attempts(Collector):
    def __init__(self, durations: Histogram) -> None:
        self._durations = durations

    def collect(self) -> Iterator[Metric]:
        attempts = CounterMetricFamily("scheduler_schedule_attempts", "Attempts to schedule a pod.", labels=_OUTCOME)
        for labels, count in self._durations.counts().items():
            attempts.add_metric(labels, count)
        yield attempts


class _EngineGauges(Collector):
    """Read from the engine at each scrape, so scheduling pays nothing for them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        engine, counts = self._engine, self._engine.statistics()
        pending = GaugeMetricFamily("scheduler_pending_pods", "Pending pods, by queue.", labels=["queue"])
        for stage in _QUEUES:
            pending.add_metric([stage], counts.pods_by_stage[stage])
        incoming = CounterMetricFamily(
            "scheduler_queue_incoming_pods", "Entries to a queue.", labels=["queue", "event"]
        )
        entries: dict[tuple[str, str], int] = {}
        for (left, entered), count in counts.moves.items():
            if entered in _QUEUES:
                key = (entered, _EVENTS.get((left, entered), "ScheduleAttemptFailure"))
                entries[key] = entries.get(key, 0) + count
        for labels, count in entries.items():
            incoming.add_metric(labels, count)
        rejected = GaugeMetricFamily(
            "scheduler_unschedulable_pods", "By who rejected them.", labels=["plugin", "profile"]
        )
        for labels, count in counts.rejected.items():
            rejected.add_metric(labels, count)
        sizes = GaugeMetricFamily("scheduler_cache_size", "Objects in the cache.", labels=["type"])
        sizes.add_metric(["nodes"], len(engine.cluster.nodes))
        sizes.add_metric(["pods"], sum(engine.cluster.placed.count_by_priority.values()))
        sizes.add_metric(["assumed_pods"], counts.assumed_pods)
        searches = CounterMetricFamily("scheduler_preemption_attempts", "Searches for victims.", counts.victim_searches)
        yield from (pending, incoming, rejected, sizes, searches)
        yield GaugeMetricFamily(
            "moorage_gangs_waiting", "Gangs that have pods which found no room.", counts.waiting_gangs
        )
        yield CounterMetricFamily(
            "moorage_gang_searches_out_of_budget", "Searches cut short.", counts.searches_out_of_budget
        )
