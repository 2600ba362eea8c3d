"""What `fleet plan`, `fleet apply` and `fleet status` answer. The field names are those of the JSON output."""

from typing import Literal

from msgspec import Struct

from moorage.api.findings import Finding
from moorage.planning.results import PlannedGang, Summary
from moorage.simulation.results import PlannedPod


class FleetPod(PlannedPod, gc=False):
    cluster: str | None = None


class FleetGang(PlannedGang):
    cluster: str


class PlannedWorkload(Struct):
    kind: str
    namespace: str
    name: str
    clusters: dict[str, int]
    """Each member's whole share, without zeros."""
    message: str | None
    """The shortfall."""
    previous: dict[str, int] = {}
    """The shares before the plan, those of lost members included."""
    policy: str | None = None
    notes: list[str] = []
    passed_over: dict[str, str] = {}
    """Why each other cluster got nothing."""
    hourly_cost: float | None = None
    mean_latency_ms: float | None = None
    worst_latency_ms: float | None = None
    routing: dict[str, dict[str, float]] = {}
    """From each place of the demand, the fraction of its traffic that goes to each cluster."""
    survivors: int = 0
    """The replicas that are left after the loss of its largest cluster."""


class CopiedObject(Struct):
    kind: str
    namespace: str
    name: str
    clusters: list[str]
    message: str | None = None
    """What is not as its policy asks."""


class FleetPlan(Struct):
    summary: Summary
    pods: list[FleetPod]
    gangs: list[FleetGang]
    """Those that were placed. One that fits nowhere is in its workload's `message`."""
    workloads: list[PlannedWorkload]
    objects: list[CopiedObject]
    """What the policies select besides workloads."""
    members: dict[str, str]
    """Each one's state: "ready", "lost" or "unknown"."""
    warnings: list[str]
    unplanned: list[str]
    findings: list[Finding]


class MemberChange(Struct):
    cluster: str
    kind: str
    namespace: str
    name: str
    action: Literal["create", "update", "scale", "delete", "refuse"]
    previous: int | None = None
    replicas: int | None = None
    waits: bool = False
    """For the replicas that stay to be ready."""
    state: Literal["planned", "done", "failed", "skipped"] = "planned"
    message: str | None = None


class AppliedPlan(FleetPlan):
    changes: list[MemberChange]


class Usage(Struct):
    """In cores, bytes or devices. Nothing is free on a node that is cordoned, unreachable or under pressure."""

    total: float
    used: float
    free: float
    available: float
    """The fraction of the total that is free."""


class StorageUsage(Struct):
    """In bytes. Only `used` is known of a class whose room neither a driver nor the Cluster gives."""

    total: float | None
    used: float
    free: float | None
    available: float | None


class MemberStatus(Struct):
    name: str
    state: str
    """Either "ready" or "unknown"."""
    provider: str
    region: str
    zones: list[str]
    nodes: int | None = None
    resources: dict[str, Usage] = {}
    largest_pod: dict[str, float] | None = None
    """What is free on the node that has the most GPUs free, then the most CPU."""
    hourly_cost: float | None = None
    """Of all its nodes, and of the storage in use that has a price; None if something of its nodes is `unpriced`."""
    unpriced: list[str] = []
    storage: dict[str, StorageUsage] = {}
    """By `storage/CLASS`."""
    node_trouble: str = ""
    """Why none of its nodes can take a pod; empty if one can."""


class FleetStatus(Struct):
    members: list[MemberStatus]
    resources: dict[str, Usage]
    hourly_cost: float | None
    warnings: list[str]
    storage: dict[str, StorageUsage] = {}
