"""What other systems' cluster objects say of a cluster's health, as taints."""

from moorage.api.documents import Document
from moorage.api.meta import Model
from moorage.api.node import Taint

_BEING_DELETED = Taint("moorage.dev/being-deleted", "NoExecute")


class _Condition(Model, frozen=True):
    type: str
    status: str


class _Status(Model, frozen=True):
    conditions: tuple[_Condition, ...] = ()


def health_taints(document: Document, condition: str = "Ready", domain: str = "moorage.dev") -> tuple[Taint, ...]:
    """An object that does not report the condition was written by hand, and counts as healthy."""
    keys = {"False": "not-ready", "Unknown": "unreachable"}
    taints = [
        Taint(f"{domain}/{keys[each.status]}", "NoSchedule")
        for each in document.read("status", _Status).conditions
        if each.type == condition and each.status in keys
    ]
    if document.metadata.get("deletionTimestamp"):
        taints.append(_BEING_DELETED)
    return tuple(taints)
