"""What stands between an answer and a plain yes. `--check` fails on any finding that is not accepted."""

from enum import StrEnum

from msgspec import Struct

from moorage.api.meta import Object


class Code(StrEnum):
    # Failures: the answer is no.
    PENDING = "pending"
    REFUSED = "refused"
    BLOCKED = "blocked"
    STALLED = "stalled"
    POD_LOST = "pod-lost"
    DATA_LOST = "data-lost"
    NEVER_REPLACED = "never-replaced"
    HARMED = "harmed"
    STRANDED = "stranded"
    OUTAGE = "outage"
    BUDGET_BROKEN = "budget-broken"
    SHORT = "short"
    WORSE = "worse"
    # Doubts: input that could change the answer was not understood, or not read.
    UNPLANNED = "unplanned"
    MISSPELT = "misspelt"
    UNSUPPORTED = "unsupported"
    EMPTY = "empty"
    UNREAD = "unread"
    UNREADABLE = "unreadable"
    UNKNOWN_SCHEDULER = "unknown-scheduler"
    INJECTION = "injection"


class Finding(Struct, gc=False):
    code: Code
    object: str
    """`namespace/Kind/name`, `Kind/name` or a path. It outlasts a pod's name, so that it can be accepted."""
    message: str
    accepted: bool = False


def object_path(namespace: str, kind: str, name: str) -> str:
    return f"{namespace}/{kind}/{name}" if namespace else f"{kind}/{name}"


def path_of(obj: Object) -> str:
    return object_path(obj.metadata.namespace, obj.kind, obj.metadata.name)
