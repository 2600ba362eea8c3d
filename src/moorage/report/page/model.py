"""What the page shows, whichever command it is for. Only the page's own script reads it, so it may change."""

from typing import Literal

from msgspec import Struct

from moorage.api.findings import Finding
from moorage.planning.results import QueueAccount

NodeState = Literal["", "cordoned", "unready", "held", "drained", "undrained", "lost", "added", "addable"]
Fate = Literal["placed", "pending", "not replaced", "removed"]


class DrawnKind(Struct):
    """What replicas have in common."""

    namespace: str
    owner: str
    priority: int
    requests: dict[str, float]


class DrawnDevice(Struct, array_like=True, gc=False):
    name: str
    about: int
    state: int
    """Both are places in the cluster's `texts`."""
    holders: list[str]


class DrawnNode(Struct, gc=False):
    name: str
    state: NodeState
    labels: list[int]
    taints: list[int]
    """Both are places in the cluster's `texts`."""
    pods: list[tuple[str, int, int]]
    """Name, place in the cluster's `kinds`, and 1 if the plan put it there."""
    is_room: bool
    devices: list[DrawnDevice] = []


class DrawnLevel(Struct):
    noun: str
    titles: list[str]
    ids: list[int]
    """Each node's place in `titles`, or one beyond the last if it is in no domain."""


class DrawnGang(Struct):
    name: str
    is_whole: bool
    placed: int
    pending: int
    tier: int | None
    domain: str | None
    level: str | None
    notes: list[str]
    nodes: list[str]
    nearest: list[tuple[str, str]] = []
    """If it waits, the nodes of the domain that comes closest, each with the room in that domain."""


class DrawnQueue(Struct):
    name: str
    depth: int
    accounts: list[QueueAccount]
    waiting: int
    problem: str
    notes: list[str]
    nodes: list[str]
    """Where its own work runs."""


class Move(Struct, array_like=True, gc=False):
    """A pod that ran in the input, and that the plan takes off its node."""

    pod: str
    source: str
    target: str | None
    """The same as `source` for a pod that is made again where it was."""
    fate: Fate
    cause: str


class DrawnCluster(Struct):
    name: str = ""
    state: str = ""
    facts: list[str] = []
    levels: list[DrawnLevel] = []
    """From the widest down, without the whole cluster and the single nodes."""
    nodes: list[DrawnNode] = []
    requested: dict[str, list[float]] = {}
    allocatable: dict[str, list[float]] = {}
    free: dict[str, list[float]] = {}
    """By resource, for each node, in cores, bytes or devices."""
    devices: list[str] = []
    """The resources that are shown as counts of what is free, and not as shares."""
    texts: list[str] = []
    kinds: list[DrawnKind] = []
    gangs: list[DrawnGang] = []
    moves: list[Move] = []


class Waiting(Struct):
    reason: str
    pods: list[str]


class Scores(Struct):
    """How every node does for a pod. Nodes that do alike share one of the `verdicts`."""

    plugins: list[str]
    verdicts: list[tuple[int | None, list[int], list[str]]]
    """The total, each plugin's score, and the blockers."""
    by_node: list[int]


class JudgedPod(Struct):
    name: str
    node: str | None
    notes: list[str]
    scores: int | None
    """A place in the picture's `scores`; None if they were left out."""
    nearest: list[tuple[str, str]]
    """If it fits nowhere, the nodes that come closest, each with what it lacks."""


class DrawnWorkload(Struct):
    name: str
    shares: list[tuple[str, int, str]]
    """Cluster, replicas and a remark."""
    problem: str
    notes: list[str]
    hourly_cost: float | None = None
    mean_latency_ms: float | None = None
    worst_latency_ms: float | None = None


class Figure(Struct):
    value: float
    label: str
    is_bad: bool = False


class Remark(Struct):
    section: str
    title: str
    text: str
    is_bad: bool = False
    nodes: list[str] = []


class Check(Struct):
    verdict: str
    findings: list[Finding]


class Picture(Struct):
    command: str
    caption: str
    clusters: list[DrawnCluster]
    check: Check | None = None
    figures: list[Figure] = []
    """All of the header. The script counts nothing there, so that it cannot differ from the text and the JSON."""
    pending: list[Waiting] = []
    remarks: list[Remark] = []
    queues: list[DrawnQueue] = []
    workloads: list[DrawnWorkload] = []
    judged: list[JudgedPod] = []
    scores: list[Scores] = []
    about_scores: str = ""
    scope: str = ""
    """For a served page, whose pods it counts."""
    role: str = ""
    """For a served page, whether its server leads."""
    last_seen: float | None = None
    """For a served page that is cut off, when the API server last answered, in seconds since 1970."""
    warnings: list[str] = []
