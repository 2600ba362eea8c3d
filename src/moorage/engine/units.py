"""The thing that is queued and decided at once."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from math import inf

import msgspec

from moorage.api.pod import Pod
from moorage.engine.actions import Action, Bind
from moorage.engine.extenders import Advice
from moorage.framework.internal_plugin import Binding
from moorage.framework.preemption.victims import Candidate
from moorage.framework.profile import Profile
from moorage.state.pods import Gang, PodRecord


class Stage(StrEnum):
    NEW = "new"
    GATED = "gated"
    ACTIVE = "active"
    BACKOFF = "backoff"
    PARKED = "unschedulable"
    PERMIT = "permit"
    """It has its nodes, and a Permit plugin has asked it to wait."""
    BUSY = "busy"
    """In no queue: it is being decided, or a driver is working on it."""


class Grant(msgspec.Struct, gc=False):
    """A queue's leave for one attempt to place these pods. The queue, and not the attempt, decides whom to evict."""

    pods: Sequence[PodRecord]
    fall_back: Callable[[], list[Action] | None] | None = None
    """Asked if they find no room. Unless it answers None, it has ended the attempt in another way."""
    remark: Callable[[], str] | None = None
    """What to add to the reason if they must wait."""


class Unit(msgspec.Struct, eq=False, gc=False):
    pods: list[PodRecord]
    profile: Profile
    order: tuple[float, ...] = ()
    """Its place in the queue, ending with a number that says when it arrived."""
    stage: Stage = Stage.NEW
    ticket: int = 0
    """Changes with the stage, which voids the unit's old entries in every heap."""
    attempts: int = 0
    retry_at: float = 0
    bindings: Sequence[Binding] = ()
    gate: str = ""
    queued_at: float = 0
    waits_since: float = 0
    """As `queued_at`, but from its creation where that is known, so that it outlasts a restart."""
    claims_at: float = inf
    """While it is parked for lack of room: when it may ask for a reservation."""
    is_claiming: bool = False
    """Its next attempt was called for so that it can make a reservation."""
    advice: Advice | None = None
    approved: Sequence[Candidate] | None = None
    """With `advice`, what the extenders have answered so far in this attempt."""
    newer: Pod | None = None
    """A change to the pod that came while it was assumed. It takes effect if the binding comes to nothing."""
    gang: Gang | None = None
    """Set on the unit of a gang's pending members. A member that is gated, or being bound, has a unit of its own."""
    withheld: Bind | None = None
    """A member's Bind, until it and enough of its gang are prepared."""
    unmade: Sequence[int] = ()
    """The ranks of a large gang's expected members that have no stand-in yet."""
    last_arrival: float = 0
    rests_until: float = 0
    """A gang's back-off after a failed binding, which no change cuts short."""
    grant: Grant | None = None
    reported: object = None
    """What a gang's members were last told, so that an unchanged reason is not sent to them all again."""
