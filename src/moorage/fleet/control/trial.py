"""How far a roll-out in steps has come, and the last good version.

They are annotations of the Placement, which one write records with the shares, and which no CRD can prune.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from moorage.api.documents import Ref
from moorage.api.meta import Count, Model
from moorage.fleet.control.versions import Version
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.hub import Hub
from moorage.fleet.formats.traffic import Split

PROGRESS, LAST_GOOD, RETRY = "moorage.dev/rollout", "moorage.dev/last-good", "moorage.dev/retry"
MARKS = (PROGRESS, LAST_GOOD, RETRY)


class Progress(Model, frozen=True):
    version: dict[str, str]
    """A digest of what is being tried, for each member that has been seen since it began."""
    step: Count | None
    """The index of the canary's step, or None for the rest."""
    members: tuple[str, ...] = ()
    """Those that are to have it."""
    latest: tuple[str, ...] = ()
    """Of those, the ones that this step checks."""
    overtaken: tuple[str, ...] = ()
    """They have a version whose roll-out this one cut short, and keep it until their turn."""
    ready_at: float | None = None
    """When this step's pause began."""
    lacks_room: bool = False
    """Then shares are decided for the last good version."""
    failure: str = ""


class Edition(NamedTuple):
    """A workload, and the hub from which it is rendered."""

    workload: Workload
    hub: Hub


@dataclass(slots=True, eq=False)
class RolloutTrial:
    """`good` and `progress` are recorded. The rest can be worked out again."""

    good: Version | None = None
    packed_good: str = ""
    progress: Progress | None = None

    newest: Version | None = None
    """None unless its policy goes in steps."""
    today: Edition | None = None
    earlier: Edition | None = None
    """The last good one, while there is `progress`."""
    seen: tuple[str, ...] = ()
    """The members that `newest` was made for."""
    is_kept: bool = False
    """Whether `good` has been brought up to date with `newest`."""
    frozen: frozenset[str] = frozenset()
    """Their workload and ConfigMaps stay as they are, although neither edition describes them."""
    split: Split | None = None
    without_nodes: set[str] = field(default_factory=set)
    refused_since: dict[str, float] = field(default_factory=dict)

    @classmethod
    def recorded_in(cls, marks: Mapping[str, str], workload: Ref) -> "RolloutTrial":
        trial = cls()
        if good := Version.unpacked(marks.get(LAST_GOOD, ""), workload):
            trial.good, trial.packed_good = good, marks[LAST_GOOD]
        with suppress(msgspec.DecodeError):
            trial.progress = msgspec.json.decode(marks.get(PROGRESS, ""), type=Progress)
        return trial

    @property
    def marks(self) -> dict[str, str]:
        progress = msgspec.json.encode(self.progress, order="sorted").decode() if self.progress else ""
        return {key: text for key, text in ((PROGRESS, progress), (LAST_GOOD, self.packed_good)) if text}

    def is_tried_in(self, member: str) -> bool:
        """Then replicas that fail there are the roll-out's to deal with."""
        return self.progress is not None and member in (*self.progress.members, *self.progress.overtaken)

    def holds_back(self, member: str) -> bool:
        """Whether the member is to have the last good version, in place of the hub's."""
        return self.earlier is not None and self.progress is not None and member not in self.progress.members

    def editions(self, decided: Edition, members: Collection[str]) -> Iterator[tuple[Edition, Collection[str]]]:
        """Each with the members that get it. Shares were `decided` for one of them."""
        held_back = list(filter(self.holds_back, members))
        if self.earlier and held_back:
            yield self.earlier, held_back
        if others := [name for name in members if name not in held_back]:
            yield self.today or decided, others

    @property
    def rendering(self) -> object:
        """All of it that changes what members get."""
        return self.earlier, self.split, self.earlier and self.progress and self.progress.members

    def may_go_back_to(self, ref: Ref) -> bool:
        return self.progress is not None and self.good is not None and ref in self.good.needs
