"""What the engine tells of queues and of the work in them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorage.api.queues.model import Amounts, Assignment
from moorage.queues.dialect import Figures
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.tree import Queue


class Borrower(NamedTuple):
    queue: Queue
    amounts: Amounts


class WorkStanding(NamedTuple):
    """What would happen if it were this work's turn now."""

    work: Work
    ahead: Sequence[Work]
    """The waiting work of its own queue that comes first, in order."""
    behind: int
    borrowers: Sequence[Borrower]
    """The other queues of its tree that borrow a resource which it asks for."""
    flavors: Assignment
    nodes: Mapping[str, str]
    """By the key of each pod that would start. Empty if it must wait."""
    victims: Sequence[PodRecord]
    reason: str
    """Why it must wait, if it must."""

    @property
    def place(self) -> int:
        return len(self.ahead) + 1


class QueueReport(NamedTuple):
    """The counts of work are the queue's own, without those of its children."""

    queue: Queue
    figures: Sequence[Figures]
    share: float
    running: int
    waiting: Sequence[Work]
    """In order."""
    waiting_pods: int
    wanted: Mapping[str, int]
    """By resource, what those pods ask for."""
    waiting_since: float | None
    """When the engine first saw the work that has waited longest."""
    admitted: int
    evicted: int
    """With `admitted`, how many times that has happened to its work since the engine started."""
