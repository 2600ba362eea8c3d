"""What a controller has to do to the pods that it already has: delete a surplus, or replace them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.workloads.errors import FieldError

_PERCENTAGE = re.compile(r"([0-9]{1,9})%")


class History(Protocol):
    """What only the reader of the files knows."""

    def earlier(self, workload: Object) -> Object | None:
        """The workload before files were laid over it."""

    def is_edited(self, workload: Object) -> bool:
        """Whether they changed its template."""

    def differ(self, revision: Object, workload: Object) -> bool:
        """Whether their templates do."""

    def update_revision(self, workload: Object) -> str:
        """The revision that its status gives for its template, if any."""


class Pace(NamedTuple):
    surge: int
    unavailable: int


@dataclass(slots=True)
class Update:
    """A roll-out that is due. A *slot* is a pod's ordinal, its node's name or its group's index."""

    outdated: set[str]
    """The keys of the pods to replace."""
    make: Callable[[str], Iterable[Object]]
    """A slot's new pods, after the claims or the owner that they need."""
    pace: Pace
    slot_of: Callable[[Pod], str] = lambda pod: pod.key
    held: str | None = None
    """Why the controller replaces nothing."""


@dataclass(slots=True)
class WorkloadEdit:
    workload: Object
    pods: list[Pod]
    """Those that it has, and once they are made, those that it lacked."""
    surplus: list[Pod] = field(default_factory=list)
    update: Update | None = None


def pace(surge: int | str, unavailable: int | str, total: int, path: str, *, round_up: bool = False) -> Pace:
    """A percentage of surge is always rounded up. Raises FieldError for what the API server would refuse."""
    if surge in (0, "0%") and unavailable in (0, "0%"):
        raise FieldError(f"{path}.maxUnavailable", "may not be 0 when there is no surge")
    extra = _scaled(surge, total, f"{path}.maxSurge", round_up=True)
    fewer = _scaled(unavailable, total, f"{path}.maxUnavailable", round_up=round_up)
    return Pace(extra, min(total, fewer if extra or fewer else 1))


def _scaled(value: int | str, total: int, path: str, *, round_up: bool) -> int:
    if isinstance(value, int) and value >= 0:
        return value
    if isinstance(value, str) and (match := _PERCENTAGE.fullmatch(value)):
        return (total * int(match[1]) + 99 * round_up) // 100
    raise FieldError(path, f"{value!r} is neither a count nor a percentage such as 25%")


def is_edited(workload: Object, pods: Sequence[Pod], history: History | None) -> bool:
    """Whether a file changes the template that `pods` run. Real pods need not run the first of two manifests."""
    if history is None or not pods or (earlier := history.earlier(workload)) is None:
        return False
    return (not earlier.is_new or pods[0].is_new) and history.is_edited(workload)


def is_steered(workload: Object, history: History | None, *fields: str) -> bool:
    """Whether it comes from a manifest alone, or a file changes one of these fields of its spec."""
    if workload.is_new:
        return True
    earlier = history.earlier(workload) if history else None
    if earlier is None:
        return False
    before, after = (getattr(each, "spec") for each in (earlier, workload))  # noqa: B009 - each kind has its own
    return any(getattr(before, name) != getattr(after, name) for name in fields)
