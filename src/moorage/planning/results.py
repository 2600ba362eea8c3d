"""What the commands answer. The field names are those of the JSON output."""

from msgspec import Struct

from moorage.api.findings import Finding
from moorage.simulation.results import Casualty, Disruption, PlannedPod, Rollout


class PlannedGang(Struct):
    """A gang of which some pod needed a node."""

    namespace: str
    name: str
    placed: bool
    """Whether its minimum has nodes."""
    tier: int | None
    domain: str | None
    """The narrowest that holds all its placed pods; "" for the whole cluster."""
    message: str | None
    pods_placed: int
    pods_pending: int
    level: str | None
    """What its `domain` is called, such as "rack"."""


class QueueAccount(Struct, gc=False):
    """In cores, bytes or devices."""

    flavor: str | None
    resource: str
    used: float
    quota: float | None
    """What it is entitled to, and can take back. With `ceiling`, None is no limit."""
    borrowed: float
    ceiling: float | None
    reserved: float
    """What it never lends."""
    over: float
    """What it uses beyond its ceiling."""


class PlannedQueue(Struct):
    """As the plan leaves it. Work is named `namespace/Kind/name`."""

    name: str
    kind: str
    edited: bool
    accounts: list[QueueAccount]
    started: list[str]
    evicted: list[str]
    waiting: list[str]
    """In order."""


class WaitingWork(Struct):
    namespace: str
    name: str
    """`Kind/name`."""
    priority: int
    pods: int
    needs: dict[str, float]
    would_start: bool | None = None
    """If it were its turn now. None for work that is too far back to have been tried."""
    message: str | None = None
    evicts: list[str] = []


class QueueStanding(Struct):
    name: str
    kind: str
    project: str
    parent: str | None
    depth: int
    state: str
    problem: str | None
    accounts: list[QueueAccount]
    running: int
    waiting: list[WaitingWork]
    """In order. With `running`, its own work, without that of the queues below it."""


class QueueTree(Struct):
    queues: list[QueueStanding]
    """Each is followed by those below it."""
    warnings: list[str]


class Summary(Struct):
    placed: int
    pending: int
    evicted: int
    nodes: int
    added_nodes: int = 0


class Plan(Struct):
    summary: Summary
    pods: list[PlannedPod]
    """In the order of the final decisions."""
    warnings: list[str]
    unplanned: list[str] = []
    """`Kind/name` of the objects that would make pods, and that Moorage cannot expand."""
    overlaid: bool = False
    """Whether the input held manifests, and not only a dump or a cluster."""
    gangs: list[PlannedGang] = []
    disruption: Disruption | None = None
    rollouts: list[Rollout] = []
    removed: list[str] = []
    """`namespace/name` of the running pods that their controllers delete."""
    findings: list[Finding] = []

    harmed: list[Casualty] = []
    """The preempted pods whose Jobs fail by it. With a `disruption`, they are there instead."""
    queues: list[PlannedQueue] = []


class NodeVerdict(Struct, gc=False):
    name: str
    feasible: bool
    reasons: list[str]
    """Every blocker on the node, in kube-scheduler's words."""
    scores: dict[str, int]
    """Normalised and weighted, by plugin."""
    total: int | None


class NearMiss(Struct):
    node: str
    details: list[str]
    """Each completes a sentence that begins with the node's name: "lacks 500m cpu"."""


class RecordedCondition(Struct):
    status: str
    reason: str
    message: str


class Recorded(Struct):
    """What a cluster or a dump says about a pod."""

    scheduler_name: str
    gates: list[str]
    condition: RecordedCondition | None
    """Its PodScheduled condition."""
    nominated_node: str | None
    disagreement: str | None
    """How the verdict found here differs from the recorded one, if it does."""


class ExplainedPod(Struct):
    namespace: str
    name: str
    message: str | None
    """Why it stays pending; None when some node is feasible."""
    node: str | None
    """The node that it would get."""
    nodes: list[NodeVerdict]
    nearest: list[NearMiss]
    """For a pod that fits nowhere, the few nodes that come closest, nearest first."""
    notes: list[str]
    already_pending: bool = False
    recorded: Recorded | None = None
    """None for a pod that exists only in a manifest."""
    gang: str | None = None
    """The name of its gang, whose verdict is among the explanation's `gangs`."""
    expected_start: str | None = None
    """In RFC 3339, if it must wait and the run times that are stated say for how long. Its gang or work may have it."""


class DomainRoom(Struct):
    name: str
    nodes: int
    room: list[int]
    """For each of the gang's `shapes` on its own, the most pods that the domain could take."""


class TierRoom(Struct):
    tier: int
    level: str
    allowed: bool
    best: list[DomainRoom]


class PodShape(Struct):
    pods: int
    needs: dict[str, str]


class ExplainedGang(PlannedGang):
    """As it would stand if it alone were placed now."""

    minimum: int | None
    nodes: dict[str, str]
    """By name, the node that each pending member would get."""
    shapes: list[PodShape]
    """Its pending members, with those that can take each other's place counted together."""
    tiers: list[TierRoom]
    notes: list[str]
    expected_start: str | None = None


class Borrowing(Struct):
    queue: str
    flavor: str | None
    resource: str
    amount: float


class ExplainedWork(Struct):
    """What a queue admits as one, as it would fare if it were its turn now."""

    namespace: str
    name: str
    """`Kind/name`."""
    queue: str
    priority: int
    place: int | None = None
    """From 1, among the `waiting` work of its queue. None if it runs."""
    waiting: int = 0
    ahead: list[str] = []
    message: str | None = None
    """Why it must wait, if it must."""
    flavors: list[str] = []
    nodes: dict[str, str] = {}
    evicts: list[str] = []
    borrowers: list[Borrowing] = []
    expected_start: str | None = None


class Explanation(Struct):
    pods: list[ExplainedPod]
    warnings: list[str]
    gangs: list[ExplainedGang] = []
    works: list[ExplainedWork] = []


class Domain(Struct, gc=False):
    name: str
    tier: int
    level: str
    nodes: int
    cordoned: int
    free: dict[str, float]
    """Cores, bytes and devices. Nothing is free on a node that is cordoned or unready."""
    allocatable: dict[str, float]
    children: list["Domain"]
    unready: int = 0
    """Nodes that are not cordoned, and are tainted as not ready, unreachable or under pressure."""


class Tier(Struct):
    tier: int
    level: str
    label: str | None
    domains: int
    outside: list[str]
    """The nodes that are in none of its domains."""
    why_outside: str | None


class Network(Struct):
    tiers: list[Tier]
    cluster: Domain
    warnings: list[str]


class TierFit(Struct):
    tier: int
    level: str
    groups: int
    message: str | None
    """Why the next group does not fit; None if counting stopped at the limit."""


class Recommendation(Struct):
    kind: str
    namespace: str
    name: str
    groups: int
    size: int
    tiers: list[TierFit]
    tier: int | None
    """The lowest at which all its groups fit."""
    setting: str | None
    """YAML to merge into the workload."""
    message: str | None
    """What is short, if no tier holds them all."""
    notes: list[str]
    warnings: list[str]
