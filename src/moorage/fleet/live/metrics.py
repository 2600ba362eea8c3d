"""The fleet controller's metrics."""

from collections import Counter as Tally
from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from moorage.fleet.control.controller import FleetController
from moorage.fleet.control.writes import Write
from moorage.fleet.formats.status import Health, Reason
from moorage.live.metrics import doubling


class FleetMetrics(Collector):
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._gauges: list[Metric] = []
        self.registry = registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        labels = ["cluster", "verb", "result"]
        self._writes = Counter("moorage_fleet_writes", "Writes; the hub's have no cluster.", labels, registry=registry)
        self._events = Counter("moorage_fleet_events", "Moves and other events.", ["reason"], registry=registry)
        self._queries = Counter("moorage_fleet_queries", "Queries of Prometheus.", ["result"], registry=registry)
        self._steps = Histogram(
            "moorage_fleet_step_duration_seconds",
            "One turn of deciding.",
            buckets=doubling(0.001, 16),
            registry=registry,
        )

    def wrote(self, write: Write, *, succeeded: bool) -> None:
        self._writes.labels(write.cluster, write.verb, "success" if succeeded else "error").inc()

    def asked(self, *, succeeded: bool) -> None:
        self._queries.labels("success" if succeeded else "error").inc()

    def noted(self, reason: str) -> None:
        self._events.labels(reason).inc()

    def stepped(self, seconds: float) -> None:
        self._steps.observe(seconds)

    def show(self, controller: FleetController | None, expiries: Mapping[str, int] = {}) -> None:
        """A scrape must not read the controller, which another thread may be changing."""
        self._gauges = [*_gauges(controller), _token_gauge(expiries)] if controller else []

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("moorage_fleet_leader", "Whether this copy decides.", bool(self._gauges))
        yield from self._gauges


def _token_gauge(expiries: Mapping[str, int]) -> Metric:
    name = "moorage_fleet_token_expiry_timestamp_seconds"
    tokens = GaugeMetricFamily(name, "When the token in its Secret expires.", labels=["cluster"])
    for cluster, expiry in expiries.items():
        tokens.add_metric([cluster], expiry)
    return tokens


def _gauges(controller: FleetController) -> Iterator[Metric]:
    observed = controller.observed
    members = GaugeMetricFamily(
        "moorage_fleet_member_health", "1 for its present health.", labels=["cluster", "health"]
    )
    for name in observed.members:
        for health in get_args(Health):
            members.add_metric([name, health], observed.shown_health(name)[0] == health)
    placements = GaugeMetricFamily("moorage_fleet_placements", "Placements, by reason.", labels=["reason"])
    reasons = Tally(each.placement.status.reason for each in observed.hub.recorded.values())
    for reason in get_args(Reason):
        placements.add_metric([reason], reasons[reason])
    yield from (members, placements)
    unmeasured = sum(bool(each.gauge and each.gauge.problem) for each in controller.subjects() if each.is_active)
    yield GaugeMetricFamily("moorage_fleet_unmeasured", "Workloads whose queries give no good data.", unmeasured)
    yield GaugeMetricFamily("moorage_fleet_hub_reachable", "Nothing is written while it is 0.", controller.has_hub)
    yield GaugeMetricFamily("moorage_fleet_blackout", "Whether most members are silent.", observed.healths.is_blackout)
