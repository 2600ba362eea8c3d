"""What the engine asks a driver to do."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from moorage.engine.journal import Journal
from moorage.framework.internal_plugin import Binding
from moorage.framework.pacing import Paced
from moorage.framework.preemption.victims import Candidate
from moorage.framework.profile import Profile
from moorage.gangs.status import GangStatus
from moorage.state.pods import PodRecord


class Bind(msgspec.Struct, gc=False):
    """Run the profile's binding hooks. The pod is assumed on the node until it is seen there, or the attempt fails."""

    binding: Binding
    profile: Profile
    attempts: int
    queued_at: float
    is_prepared: bool = True
    """Whether PreBind has run, or has nothing to do."""


class Prepare(msgspec.Struct):
    """Run PreBind alone, and answer with PreBound or AttemptFailed. The Bind follows once the gang can run."""

    bind: Bind


class Withhold(msgspec.Struct):
    """Nothing to do but say so: these members have their nodes, and are bound when enough are prepared."""

    pods: Sequence[PodRecord]
    message: str
    profile: Profile


class Reject(msgspec.Struct, gc=False):
    """Record that the pod stays pending, and the node that is now nominated for it, if any."""

    pod: PodRecord
    message: str
    profile: Profile
    is_error: bool = False
    fault: Exception | None = None
    """What was raised, where that is Moorage's own fault."""


class Preempt(msgspec.Struct):
    """Delete the victims. The node is held for the pod, and so are those of the rest of its gang."""

    pod: PodRecord
    node: str
    victims: Sequence[PodRecord]
    profile: Profile


class ClearNomination(msgspec.Struct):
    """A more important pod has taken the node that was held for this one."""

    pod: PodRecord


class Abandon(msgspec.Struct):
    """Delete the bound pods of a gang that was never whole and cannot be finished."""

    pods: Sequence[PodRecord]
    message: str
    profile: Profile


class Drain(msgspec.Struct):
    """Delete the pods of one work, since its queue is being emptied. Those that stay are told by PreemptionFailed."""

    pods: Sequence[PodRecord]
    message: str
    profile: Profile


class Evict(msgspec.Struct):
    """One turn of moves. Store the journal, and only then evict the pods. If either fails, answer EvictionRefused."""

    pods: Sequence[PodRecord]
    """One pod, or a whole gang."""
    targets: Sequence[str]
    """For each, the node that is held for its replacement."""
    waiting: Sequence[PodRecord]
    """Those that the room is for."""
    journal: Journal
    message: str
    """Why, such as "to make room for gang default/llm, which has waited 10m (move 1 of 2)"."""
    profile: Profile


class MovesEnded(msgspec.Struct):
    """Store the journal, which has no clearing any more."""

    outcome: Literal["done", "stopped"]
    waiting: Sequence[PodRecord]
    """Those that the room was for, as far as they still exist."""
    journal: Journal
    message: str
    profile: Profile


class GangPlaced(msgspec.Struct):
    """Nothing to do but take note: the last of a gang's minimum has just been given a node."""

    status: GangStatus
    queued_at: float


class Consult(msgspec.Struct):
    """Have the extenders filter and score these nodes. The pod waits, holding nothing, while others go on."""

    pod: PodRecord
    nodes: Sequence[str]


class ReviewVictims(msgspec.Struct):
    """Have the extenders approve or change these ways to preempt."""

    pod: PodRecord
    candidates: Sequence[Candidate]


Action = (
    Bind
    | Prepare
    | Withhold
    | Reject
    | Preempt
    | ClearNomination
    | Abandon
    | Drain
    | Evict
    | MovesEnded
    | GangPlaced
    | Consult
    | ReviewVictims
)
Outcome = list[Action] | Paced[list[Action]]
"""Most attempts end at once, and should not pay for being able to pause."""
