"""The part of a policy that Prometheus fills in, and what a Placement keeps of the answers."""

from typing import Annotated, Literal

import msgspec

from moorage.api.meta import Count, Model

Query = Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]
_Label = Annotated[str, msgspec.Meta(min_length=1, max_length=253)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]
_Replicas = Annotated[int, msgspec.Meta(ge=1, le=100_000)]


class DemandQuery(Model, frozen=True):
    """PromQL that returns one series for each place of spec.demand."""

    query: Query
    label: _Label = "region"
    """The label that names the place."""


class LatencyQuery(Model, frozen=True):
    """PromQL that returns the round trip from each place of spec.demand to each cluster, or to its region."""

    query: Query
    unit: Literal["Seconds", "Milliseconds"]
    from_label: _Label = "from"
    to_label: _Label = "to"


class Total(Model, frozen=True):
    """Replaces each workload's own count by one that follows the sum of the measured demand."""

    per_replica: Annotated[float, msgspec.Meta(ge=1e-9, le=1e12)]
    """The demand that one replica should carry."""
    max_replicas: _Replicas
    min_replicas: _Replicas = 1
    scale_down_seconds: _Seconds = 300
    """How long the demand must have been lower."""

    def __post_init__(self) -> None:
        if self.max_replicas < self.min_replicas:
            raise ValueError("maxReplicas is less than minReplicas")

    def within_bounds(self, replicas: int) -> int:
        return max(self.min_replicas, min(replicas, self.max_replicas))


class Measured(Model, frozen=True):
    """What is asked of the Prometheus that the flags name."""

    demand: DemandQuery | None = None
    latency: LatencyQuery | None = None
    total: Total | None = None
    tolerance: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.1
    """A change by no more than this fraction is noise."""
    window_seconds: _Seconds = 120
    """How long a greater change must last."""

    def __post_init__(self) -> None:
        if not (self.demand or self.latency):
            raise ValueError("give demand or latency")
        if self.total and not self.demand:
            raise ValueError("total follows the measured demand, so give demand too")

    @property
    def queries(self) -> list[str]:
        return [each.query for each in (self.demand, self.latency) if each]


class Believed(Model, frozen=True):
    """The measurements that decisions use. They stand until others have differed from them for long enough."""

    demand: dict[str, float] = {}
    """Each place's fraction of the traffic."""
    latency_ms: dict[str, dict[str, float]] = {}
    """From each place to each cluster."""
    total: Count | None = None
