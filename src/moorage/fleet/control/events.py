"""What a driver tells the fleet controller. A `cluster` is a member's name, or `HUB`."""

from collections.abc import Collection
from typing import NamedTuple

from moorage.api.documents import Body
from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.fleet.control.writes import Write
from moorage.fleet.decide.readings import Answer


class Kind(NamedTuple):
    api_version: str
    kind: str

    @property
    def key(self) -> tuple[str, str]:
        """As in a Ref. Every version of a kind shows the same objects."""
        return group_of(self.api_version), self.kind


class Connected(NamedTuple):
    """Everything is about to be listed anew."""

    cluster: str


class Seen(NamedTuple):
    cluster: str
    source: Object
    body: Body | None
    """The whole object: of all that the hub has, and of a member's autoscalers and what bears the fleet label."""


class Gone(NamedTuple):
    cluster: str
    source: Object


class Listed(NamedTuple):
    """Every object of the kind has been seen."""

    cluster: str
    kind: Kind
    is_served: bool


class Heard(NamedTuple):
    cluster: str
    asked_at: float
    unlisted: Collection[str] = ()
    """The kinds that must be listed before anything is known of it, and are not yet."""
    forbidden: Collection[Kind] = ()
    """Those of them that it may not list."""


class Silent(NamedTuple):
    cluster: str
    why: str
    asked_at: float


class Written(NamedTuple):
    write: Write
    version: str


class Failed(NamedTuple):
    write: Write
    why: str
    """Empty if the object had only changed in the meantime."""


Event = Connected | Seen | Gone | Listed | Heard | Silent | Written | Failed | Answer
