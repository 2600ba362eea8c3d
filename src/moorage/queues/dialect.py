"""What a project's rules must answer. The engine confirms every answer on the nodes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from moorage.api.queues.model import Account, Amounts, Assignment
from moorage.state.pods import PodRecord, Work
from moorage.state.queues.queues import Queues
from moorage.state.queues.tree import Queue


class Way(msgspec.Struct, frozen=True, gc=False):
    """One way in which a queue would admit some pods."""

    flavors: Assignment
    request: Amounts
    """What the pods would be charged."""
    victims: Sequence[Work] = ()
    """Those that quota alone needs."""
    borrows: bool = False


class Kept(NamedTuple):
    """What a waiting head keeps from other queues."""

    flavors: Assignment
    amounts: Amounts
    needs_nodes_only: bool


class Figures(NamedTuple):
    """A queue's standing in one account. None is no limit."""

    account: Account
    reserved: int
    """Never lent."""
    entitled: int | None
    """Can be taken back."""
    ceiling: int | None
    used: int
    borrowed: int


class Dialect(ABC):
    """`pods` are those of the work that are to start now, and none of them is charged while a dialect is asked.

    No answer changes anything. Stopped queues, faults and namespaces are not its concern: see `Queues.obstacle_to`.
    """

    def __init__(self, queues: Queues) -> None:
        self.queues = queues

    @abstractmethod
    def ways(self, work: Work, pods: Sequence[PodRecord]) -> Iterator[Way]:
        """Best first. The accounts are as they were whenever it yields."""

    @abstractmethod
    def why_not(self, work: Work, pods: Sequence[PodRecord]) -> str:
        """Why there is no way, in figures."""

    @abstractmethod
    def candidates(self, work: Work, way: Way) -> Sequence[Work]:
        """All that it might evict to get nodes as well, the first to go first."""

    @abstractmethod
    def allows(self, work: Work, way: Way, victims: Sequence[Work]) -> bool:
        """Whether it may evict all of these, which are still charged, and would then have its quota."""

    @abstractmethod
    def share(self, queue: Queue) -> float:
        """The higher, the later it is served and the sooner it is reclaimed from."""

    @abstractmethod
    def rank(self, work: Work, pods: Sequence[PodRecord]) -> tuple[float, ...]:
        """Of the heads of several queues, the lowest goes first."""

    def nominate(self, work: Work, pods: Sequence[PodRecord]) -> tuple[tuple[float, ...], Way | Kept | None]:
        """Its rank, and the way that this is for, if it needs no victims and is to be kept until the work's turn.

        If it must wait for quota, then what it keeps from the rest of its round.
        """
        return self.rank(work, pods), None

    def kept_for(self, work: Work, pods: Sequence[PodRecord]) -> Kept | None:
        """What the heads that rank behind it must leave, while it waits at the head of its own queue."""
        return None

    def may_go_again(self, queue: Queue, rank: tuple[float, ...]) -> bool:
        """Whether its next head may go before the other queues have had a turn. With no rank, whether any could."""
        return True

    def is_news(self, work: Work) -> bool:
        """Whether its coming, going or start could help work in other queues, apart from any quota that this frees."""
        return True

    def among_siblings(self, queue: Queue, rank: tuple[float, ...]) -> tuple[float, ...]:
        """The rank of that queue's head, without the figures that speak of its ancestors."""
        return rank

    @abstractmethod
    def figures(self, queue: Queue) -> list[Figures]: ...
