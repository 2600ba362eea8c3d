"""What a simulation records. The field names are those of the JSON output."""

from msgspec import Struct

MENDING = "mending"


class PlannedPod(Struct, gc=False):
    """A pod that needed a node: it has either a `node` or a `message` that says why not."""

    namespace: str
    name: str
    node: str | None = None
    message: str | None = None
    victims: list[str] = []
    """`namespace/name` of the pods that were preempted for this one."""
    workload: str | None = None
    """`Kind/name` of the workload that it belongs to; None for a bare pod."""
    already_pending: bool = False
    """It was pending in a dump or a cluster, before any manifest was laid over that."""
    queue: str | None = None
    """The queue that holds its quota; in Kueue, the ClusterQueue."""
    flavor: str | None = None
    devices: list[str] = []
    """`driver/pool/device` of each that it is given, whole or in part."""


class Casualty(Struct):
    """A pod that blocks a drain, or that a drain or a loss takes more from than its place."""

    namespace: str
    name: str
    node: str
    cause: str
    """One of "budget", "bare-pod", "local-volume", "gang", "mending", "toleration", "job" and "node-name"."""
    message: str


class Disruption(Struct):
    drained: list[str]
    """Only the nodes whose drain ends."""
    lost: list[str]
    blocked: list[Casualty]
    """The pods that keep their node from being drained."""
    harmed: list[Casualty]
    undrained: list[str] = []
    """The nodes of the `blocked` pods, which stay cordoned."""


class Rollout(Struct):
    kind: str
    namespace: str
    name: str
    replicas: int
    """Pods; groups for a LeaderWorkerSet."""
    updated: int
    steps: int
    """Up to its end, or to the one at which it stalls."""
    stalled: bool
    message: str | None
    """Why it stalls, or why it stops early by design."""
