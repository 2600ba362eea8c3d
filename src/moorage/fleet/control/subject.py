"""One hub object that is placed, or was, and what the controller intends for it."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorage.api.documents import Document, Ref
from moorage.fleet.control.damping import Gauge
from moorage.fleet.control.health import Healths
from moorage.fleet.control.judging import History, Verdict
from moorage.fleet.control.trial import RolloutTrial
from moorage.fleet.control.writes import Note
from moorage.fleet.decide.decision import Situation
from moorage.fleet.decide.once import has_one_home
from moorage.fleet.decide.readings import Reading, Readings
from moorage.fleet.decide.rendering import Contents
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.model import Conduct, Policy
from moorage.fleet.formats.status import Basis, MemberShare, ObjectName, Placement, PlacementSpec
from moorage.workloads.kinds import kind_for

RETRY_SECONDS = 5
_CONFIRMING_SECONDS = 1


@dataclass(slots=True, eq=False)
class Subject:
    """Its Placement records `spec`, `entries`, `objects`, `basis` and `trial`. The rest can be worked out again."""

    spec: PlacementSpec
    entries: dict[str, MemberShare] = field(default_factory=dict)
    objects: dict[Ref, ObjectName] = field(default_factory=dict)
    basis: Basis = field(default_factory=Basis)
    trial: RolloutTrial = field(default_factory=RolloutTrial)

    document: Document | None = None
    policy: Policy | None = None
    workload: Workload | None = None
    """None for an object without pods."""
    request: str = ""
    asked: int = 0
    """The replicas that it asks for."""
    is_deleting: bool = False
    hold: str = ""
    """Why nothing is done with it."""
    error: str = ""
    """Why it could not be decided or rendered."""
    situation: Situation | None = None
    """As it was last assessed."""
    wanted: dict[str, Contents] | None = None
    """By member, the marked objects. None while there is a `hold` or an `error`."""
    rendered_from: object = None
    remarks: dict[str, list[str]] = field(default_factory=dict)
    """What its Placement should say, by reason."""
    notes: list[Note] = field(default_factory=list)
    gauge: Gauge | None = None
    queries: set[str] = field(default_factory=set)
    """Those that it read when it was last looked at. An answer to one brings another look."""
    histories: dict[str, History] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """On its copies, in the members that can be seen."""
    unserved: set[str] = field(default_factory=set)
    """The members that should get none of its traffic."""
    sound_since: dict[str, float] = field(default_factory=dict)
    """Of the members where it failed."""
    wake_at: float = math.inf
    tried_at: float = -math.inf
    tried_on: int = -1
    """The members' changes, added up, at the last decision."""
    reported_at: float = -math.inf
    _waits_since: float = math.inf
    _true_since: dict[str, float] = field(default_factory=dict)

    @classmethod
    def recorded_in(cls, placement: Placement) -> "Subject":
        status = placement.status
        entries = {each.name: each for each in status.clusters}
        return cls(placement.spec, entries, {each.ref: each for each in status.objects}, status.basis)

    @property
    def ref(self) -> Ref:
        return self.spec.workload.ref

    @property
    def conduct(self) -> Conduct:
        return self.policy.conduct if self.policy else Conduct()

    @property
    def runs_once(self) -> bool:
        return kind_for(self.ref[:2]).runs_once

    @property
    def may_not_overlap(self) -> bool:
        """Whether an old copy must go before a new one is made."""
        is_divided = self.policy is not None and self.policy.strategy != "Replicate"
        return (self.runs_once and is_divided) or bool(self.policy and has_one_home(self.ref, self.policy))

    @property
    def is_within_its_namespace(self) -> bool:
        return all(ref.namespace == self.ref.namespace for ref in self.objects)

    @property
    def is_active(self) -> bool:
        return not (self.hold or self.is_deleting)

    @property
    def leaves_copies(self) -> bool:
        return self.is_deleting and self.spec.leaves_copies

    @property
    def is_over(self) -> bool:
        """Whether its Placement has nothing left to record."""
        return self.leaves_copies or (not self.entries and (self.is_deleting or self.policy is None))

    @property
    def shares(self) -> dict[str, int]:
        return {name: each.replicas for name, each in sorted(self.entries.items()) if each.replicas}

    @property
    def serving(self) -> dict[str, int]:
        """What the members are to run now: the shares, and the surplus of a move that has not ended."""
        return {name: each.held for name, each in sorted(self.entries.items()) if each.held and not each.failed_over}

    def change(self, name: str, **fields: object) -> None:
        self.entries[name] = replace(self.entries.get(name) or MemberShare(name, 0, 0), **fields)

    def remark(self, reason: str, text: str) -> None:
        self.remarks.setdefault(reason, []).append(text)

    def read(self, query: str, readings: Readings, now: float) -> Reading:
        """Prometheus is asked for as long as each look at the subject reads the query."""
        self.queries.add(query)
        return readings.read(query, now)

    def wake(self, at: float) -> None:
        self.wake_at = min(self.wake_at, at)

    def must_wait_to_retry(self, changes: int, now: float) -> bool:
        """Whether its last decision is too recent, or was made on the same room. It is looked at again either way."""
        self.wake(now + RETRY_SECONDS)
        return self.tried_on == changes or now < self.tried_at + RETRY_SECONDS

    def is_confirmed(self, what: str, holds: bool, members: Iterable[str], healths: Healths, now: float) -> bool:
        """A cache goes on showing ready replicas after its member has died, so each must answer once more."""
        if not holds:
            self._true_since.pop(what, None)
            return False
        since = self._true_since.setdefault(what, now)
        if all(healths.heard_at(name) >= since + _CONFIRMING_SECONDS for name in members):
            del self._true_since[what]
            return True
        self.wake(now + _CONFIRMING_SECONDS / 4)
        return False

    def has_waited(self, seconds: float, now: float) -> bool:
        """Since it first asked."""
        self._waits_since = min(self._waits_since, now)
        return now >= self._waits_since + seconds

    def doubt(self) -> None:
        self._true_since.clear()


def name_of(document: Document) -> ObjectName:
    ref = document.ref
    return ObjectName(document.body["apiVersion"], ref.kind, ref.name, ref.namespace)


def spelled(shares: Collection[tuple[str, int]]) -> str:
    return " ".join(f"{name}={share}" for name, share in shares) or "none"
