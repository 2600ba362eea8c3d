"""What the fleet controller writes on the hub: Placements, and the status of Clusters."""

from typing import Literal

from moorage.api.documents import Ref
from moorage.api.kinds import group_of
from moorage.api.meta import Count, Model, Timestamp
from moorage.fleet.formats.measured import Believed

Health = Literal["Ready", "NoNodes", "Unreachable", "Lost", "Returning", "Left"]
Reason = Literal["Settled", "Progressing", "Moving", "Degraded", "Shortfall", "Conflict", "Failed", "Held", "Deleting"]


class ObjectName(Model, frozen=True):
    api_version: str
    kind: str
    name: str
    namespace: str = ""

    @property
    def ref(self) -> Ref:
        return Ref(group_of(self.api_version), self.kind, self.namespace, self.name)


class MemberShare(Model, frozen=True):
    name: str
    replicas: Count
    """Its share."""
    held: Count
    """What it has been told to run. More than its share until a move ends, and for as long as it is lost."""
    ready: Count = 0
    revision: str = ""
    """Of the template that it has been told to run."""
    failed_over: bool = False
    completions: Count | None = None
    """A Job's, which cannot change."""
    run: Literal["", "Started", "Finished"] = ""
    """Of a workload that runs once, and so must never be created again."""
    described: bool = False
    """Whether the member had a Cluster object."""


class PlacementSpec(Model, frozen=True):
    workload: ObjectName
    uid: str = ""
    """Of the hub's object, or of its Bundle."""
    bundle: str = ""
    policy: ObjectName | None = None
    leaves_copies: bool = False


class Eviction(Model, frozen=True):
    """A member in which replicas failed."""

    name: str
    since: Timestamp
    why: str
    keeps: Count | None = None
    """The most replicas that it may have. Unset once it may be used again."""
    share: Count = 0
    """What it had before."""
    relapses: Count = 0
    for_nodes: bool = False
    """Whether it had no usable node."""


class Basis(Model, frozen=True):
    """What the shares were decided from. They are decided again only when some of it changes."""

    request: str = ""
    """A digest of what the workload and its policy ask."""
    market: str = ""
    """A digest of the prices, latencies and demand."""
    allowed: tuple[str, ...] = ()
    """The members that could be asked."""
    cause: str = ""
    """Why the shares last changed."""
    shortfall: str = ""
    rebalanced_at: Timestamp | None = None
    evictions: tuple[Eviction, ...] = ()
    proven: dict[str, Count] = {}
    """By member, how many replicas of the present template have been ready at once."""
    measured: Believed | None = None
    total: Count | None = None
    """The count that was divided, if it follows the load."""


class PlacementStatus(Model, frozen=True):
    clusters: tuple[MemberShare, ...] = ()
    objects: tuple[ObjectName, ...] = ()
    """All that may have been written to a member for this workload. Nothing else is ever deleted."""
    basis: Basis = Basis()
    shares: str = ""
    """For the printer column, as `eu=4 us=2`."""
    ready: str = ""
    """For the printer column, as `5/6`."""
    reason: Reason = "Progressing"
    message: str = ""


class Placement(Model, frozen=True):
    """The kind has no status subresource, so that one write records a decision whole."""

    spec: PlacementSpec
    status: PlacementStatus = PlacementStatus()


class Quantities(Model, frozen=True):
    total: str
    used: str
    free: str


class ClusterCondition(Model, frozen=True):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str
    message: str
    last_transition_time: Timestamp


class ClusterStatus(Model, frozen=True):
    health: Health | None = None
    message: str = ""
    conditions: tuple[ClusterCondition, ...] = ()
    nodes: Count | None = None
    resources: dict[str, Quantities] = {}
