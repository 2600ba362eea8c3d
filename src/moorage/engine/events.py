"""What a driver tells the engine."""

import msgspec

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.engine.extenders import Advice
from moorage.engine.journal import Journal
from moorage.framework.preemption.victims import Candidate
from moorage.state.pods import PodRecord


class Upserted(msgspec.Struct, gc=False):
    """An object was added or changed."""

    source: Object


class Deleted(msgspec.Struct, gc=False):
    source: Object


class Foreseen(msgspec.Struct, gc=False):
    """A pod of this key will come later. Among its equals, it is to be queued as if it had come now."""

    key: str


class Succeeded(msgspec.Struct):
    """A pod has succeeded, or such a pod is gone. The usual watch hides them, but they count towards their gang."""

    source: Pod
    present: bool


class JournalFound(msgspec.Struct):
    """What an earlier process stored. It comes after the first lists, and before the first step."""

    journal: Journal


class EvictionRefused(msgspec.Struct):
    """The answer to an Evict that left some pods where they are. Success needs none, since the watch shows it."""

    survivors: list[str]
    """Their keys."""
    message: str
    may_pass: bool = False
    """As when a budget is spent for now. The turn is then checked and asked for again, until its time is up."""


class AttemptFailed(msgspec.Struct):
    """An extender failed, or the pod is certainly not bound. While that is in doubt, the pod keeps its room."""

    pod: PodRecord
    message: str


class PreBound(msgspec.Struct):
    """The answer to Prepare."""

    pod: PodRecord


class PreemptionFailed(msgspec.Struct):
    """Some of the victims could not be deleted."""

    pod: PodRecord
    survivors: list[str]


class Advised(msgspec.Struct):
    """The answer to Consult."""

    pod: PodRecord
    advice: Advice


class VictimsReviewed(msgspec.Struct):
    """The answer to ReviewVictims."""

    pod: PodRecord
    approved: list[Candidate]


Answer = AttemptFailed | PreBound | PreemptionFailed | Advised | VictimsReviewed
"""How an action ended."""
Event = Upserted | Deleted | Foreseen | Succeeded | JournalFound | EvictionRefused | Answer
