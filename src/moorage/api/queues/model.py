"""Moorage's own model of a queue. Amounts are in scheduling units: millicores of CPU, and whole units of the rest."""

from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import Literal, NamedTuple

from moorage.api.meta import Labels, Model
from moorage.api.node import Taint, Toleration
from moorage.api.selectors import EVERYTHING, Selector

Project = Literal["kueue", "volcano", "kai"]
ONE_POOL = ""
"""The flavor of every account where a project has no flavors."""


class Account(NamedTuple):
    flavor: str
    resource: str


account_of = lru_cache(4096)(Account)
"""Tables find their keys fastest if those are the very same objects."""
Amounts = dict[Account, int]
Assignment = Mapping[str, Mapping[str, str]]
"""By pod set, the flavor of each resource."""


class QueueKey(NamedTuple):
    project: Project
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Quota(NamedTuple):
    """One queue's terms in one account. None is no limit."""

    nominal: int = 0
    """What it is entitled to, and can take back, besides its children's if the project adds those up."""
    borrowing_limit: int | None = None
    lending_limit: int | None = None
    guarantee: int = 0
    """Withheld from other queues even when idle, whatever the limit on lending."""
    ceiling: int | None = None
    weight: float = 1
    """For the surplus, where that goes by resource."""


class Flavor(Model, frozen=True):
    """A pool of nodes."""

    name: str
    node_labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    """A pod must tolerate these to be given the flavor."""
    tolerations: tuple[Toleration, ...] = ()
    """A pod gets these with the flavor."""
    topology: str = ""
    problem: str = ""


class ResourceGroup(NamedTuple):
    """A pod set takes all these resources from one of the flavors, which are tried in order."""

    resources: tuple[str, ...]
    flavors: tuple[str, ...]


class Stop(Enum):
    OPEN = "open"
    HOLD = "held"
    """It admits nothing."""
    DRAIN = "draining"
    """It also gives up what runs."""


class QueueSpec(Model, frozen=True):
    key: QueueKey
    parent: QueueKey | None = None
    needs_parent: bool = False
    """Otherwise a parent that no object describes is there all the same, and has no quota of its own."""
    quotas: dict[Account, Quota] = {}
    groups: tuple[ResourceGroup, ...] = ()
    weight: float = 1
    priority: int = 0
    is_strict: bool = False
    """Work that must wait holds up all that is behind it."""
    stop: Stop = Stop.OPEN
    namespaces: Selector = EVERYTHING
    policy: object = None
    """What only its own dialect reads. It compares by value."""
    problem: str = ""
    """Why it cannot be used as it is written, beginning with the field."""
    parent_field: str = "spec.parent"


class Entrance(NamedTuple):
    """A name by which the work of one namespace reaches a queue."""

    queue: QueueKey
    stop: Stop = Stop.OPEN
    problem: str = ""


class Admission(NamedTuple):
    """What a queue's own controller has granted."""

    queue: QueueKey
    flavors: Assignment
    usage: Amounts
    since: float
    uid: str = ""
    """Of the object that records it. It decides between victims that were admitted in the same second."""
