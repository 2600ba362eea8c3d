"""Gangs: their members, what describes them, and whether enough members are there."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple

from moorage.api import gangs
from moorage.api.gangs.lws import LeaderWorkerSet
from moorage.api.gangs.model import GangKey, GangSpec, Membership, SubgroupRule
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.selectors import as_integer
from moorage.state.pods import NEVER, PodRecord

SEAL = "moorage.dev/gang-members"
"""An annotation that goes onto a member with its binding: how many members there were, and a digest of their uids."""
Subgroup = tuple[SubgroupRule, tuple[str | int, ...]]


class Seat(NamedTuple):
    """What a member counts as. A member that has succeeded keeps its seat."""

    rank: int
    role: str
    labels: Mapping[str, str]
    uid: str
    created: float
    seal: str
    subgroup: Subgroup | None = None

    @classmethod
    def of(cls, pod: Pod, member: Membership, spec: GangSpec | None) -> "Seat":
        meta = pod.metadata
        created = meta.creation_timestamp.timestamp() if meta.creation_timestamp else NEVER
        subgroup = _subgroup_of(spec, meta.labels, member.rank)
        return cls(member.rank, member.role, meta.labels, meta.uid, created, meta.annotations.get(SEAL, ""), subgroup)

    def under(self, spec: GangSpec | None) -> "Seat":
        return self._replace(subgroup=_subgroup_of(spec, self.labels, self.rank))


def _subgroup_of(spec: GangSpec | None, labels: Mapping[str, str], rank: int) -> Subgroup | None:
    for rule in spec.subgroups if spec else ():
        if (group := rule.group_of(labels, rank)) is not None:
            return rule, group
    return None


class Quorum:
    """Counts seats against a gang's minimums."""

    def __init__(self, spec: GangSpec, seats: Collection[Seat] = ()) -> None:
        self.spec = spec
        self.total = 0
        self.by_role: Counter[str] = Counter()
        self.by_subgroup: Counter[Subgroup] = Counter()
        self.full_subgroups: Counter[SubgroupRule] = Counter()
        self.add(seats)

    def add(self, seats: Collection[Seat]) -> None:
        self.total += len(seats)
        if self.spec.role_minimums:
            self.by_role.update([seat.role for seat in seats])
        if self.spec.subgroups:
            for subgroup, count in Counter([seat.subgroup for seat in seats if seat.subgroup]).items():
                before = self.by_subgroup[subgroup]
                self.by_subgroup[subgroup] = before + count
                self.full_subgroups[subgroup[0]] += before < subgroup[0].size <= before + count

    def lack(self) -> str:
        """What is missing, as "3 of the 4 pods"; empty if nothing is."""
        if self.total < self.spec.minimum:
            return f"{self.total} of the {self.spec.minimum} pods"
        for role, minimum in self.spec.role_minimums.items():
            if self.by_role[role] < minimum:
                return f"{self.by_role[role]} of the {minimum} pods of task {role}"
        for rule in self.spec.subgroups:
            if self.full_subgroups[rule] < rule.at_least:
                return f"{self.full_subgroups[rule]} of the {rule.at_least} full subgroups of {rule.name}"
        return ""


class Gang:
    def __init__(self, key: GangKey) -> None:
        self.key = key
        self.spec: GangSpec | None = None
        """None until the object that describes it is known."""
        self.stated: GangSpec | None = None
        self.leader: Pod | None = None
        self.follower: Pod | None = None
        """With `leader`, the latest of each as it was admitted, where the gang has a leader. They outlast the pods."""
        self.scheduler_name = ""
        self.seats: dict[PodRecord, Seat] = {}
        """The members that have not finished, and those that are expected."""
        self.succeeded: dict[str, Seat] = {}
        self.message = ""
        """Why its pending members wait."""
        self.stuck_since: float | None = None
        """Since when it has been in part without a way to finish."""
        self.refused_since: float | None = None
        """Since when its binds have been failing."""

    @property
    def placed(self) -> list[PodRecord]:
        return [pod for pod in self.seats if pod.node and not pod.is_terminating and not pod.being_preempted]

    def quorum(self, members: Iterable[PodRecord]) -> Quorum:
        """These members, with those that have succeeded."""
        return Quorum(self.spec or GangSpec(0), [*self.succeeded.values(), *map(self.seats.__getitem__, members)])

    def is_whole_with(self, members: Collection[PodRecord]) -> bool:
        """Whether these members can run on: the minimums are met, and no subgroup is in part."""
        quorum = self.quorum(members)
        return not quorum.lack() and all(count >= rule.size for (rule, _), count in quorum.by_subgroup.items())

    def in_full_subgroups(self, members: Collection[PodRecord]) -> set[PodRecord]:
        """The members, less those whose subgroup is in part."""
        quorum = self.quorum(members)
        subgroups = {pod: self.seats[pod].subgroup for pod in members}
        return {pod for pod, each in subgroups.items() if each is None or quorum.by_subgroup[each] >= each[0].size}

    def seal(self, count: int | None = None) -> str:
        """Of the oldest `count` members, or of them all. It is void once the minimums change."""
        living = [seat for pod, seat in self.seats.items() if not pod.is_expected and not pod.is_terminating]
        oldest = sorted((seat.created, seat.rank, seat.uid) for seat in (*living, *self.succeeded.values()))[:count]
        spec = self.spec or GangSpec(0)
        minimums = spec.minimum, sorted(spec.role_minimums.items()), [rule.at_least for rule in spec.subgroups]
        return f"{len(oldest)}/{blake2b(ascii((minimums, oldest)).encode(), digest_size=8).hexdigest()}"

    def was_never_whole(self) -> bool:
        """Whether that can be proved of a gang that is in part now, also after a restart.

        If every member that was there at each binding is still there, none was lost, so there never were more placed.
        A leader that was bound before its workers existed proves nothing: they may have come, run and gone.
        """
        seals = {self.seats[pod].seal for pod in self.placed}
        counts = {seal: as_integer(seal.partition("/")[0]) or 0 for seal in seals}
        if not all(self.seal(count) == seal for seal, count in counts.items()):
            return False
        return self.spec is not None and any(count >= self.spec.minimum for count in counts.values())


class Gangs:
    def __init__(self) -> None:
        self.by_key: dict[GangKey, Gang] = {}
        self._owners: dict[tuple[type[Object], str], Object] = {}
        self._by_owner: dict[tuple[type[Object], str], dict[Gang, None]] = {}
        self._succeeded: dict[str, Gang] = {}

    def put_owner(self, source: Object, *, present: bool) -> list[Gang]:
        """Returns the gangs whose description changed."""
        key = (type(source), source.key)
        before = self._owners.pop(key, None)
        if present and gangs.may_describe_gangs(source):
            self._owners[key] = source
        if _description(before) == _description(self._owners.get(key)):
            return []
        for gang in (changed := list(self._by_owner.get(key, ()))):
            self._describe(gang)
        return changed

    def join(self, pod: PodRecord, source: Pod, member: Membership) -> Gang:
        gang = pod.gang = self._gang_of(source, member)
        if member.has_leader and not pod.is_expected and not pod.is_terminating:
            if member.rank:
                gang.follower = source
            else:
                gang.leader, gang.stated = source, member.stated or gang.stated
                self._describe(gang)
        gang.seats[pod] = Seat.of(source, member, gang.spec)
        return gang

    def leave(self, pod: PodRecord) -> None:
        if gang := pod.gang:
            del gang.seats[pod]
            pod.gang = None
            self._drop_if_empty(gang)

    def put_succeeded(self, source: Pod, *, present: bool) -> Gang | None:
        """Returns the gang that this changes."""
        if present and (member := gangs.member_of(source)):
            if (before := self._succeeded.get(source.key)) and before.key != member.gang:
                del before.succeeded[source.key]
                self._drop_if_empty(before)
            gang = self._succeeded[source.key] = self._gang_of(source, member)
            gang.succeeded[source.key] = Seat.of(source, member, gang.spec)
            return gang
        if not self.has_succeeded(source):
            return None
        gang = self._succeeded.pop(source.key)
        del gang.succeeded[source.key]
        self._drop_if_empty(gang)
        return gang

    def has_succeeded(self, source: Pod) -> bool:
        gang = self._succeeded.get(source.key) if self._succeeded else None
        return gang is not None and gang.succeeded[source.key].uid == source.metadata.uid

    def _gang_of(self, source: Pod, member: Membership) -> Gang:
        gang = self.by_key.get(member.gang)
        if gang is None:
            gang = self.by_key[member.gang] = Gang(member.gang)
            self._by_owner.setdefault(_owner_key(gang), {})[gang] = None
        if (
            not gang.scheduler_name
            or (gang.stated is None and member.stated)
            or (member.stated and member.stated.problem and member.stated != gang.stated)
        ):
            gang.stated, gang.scheduler_name = member.stated, source.spec.scheduler_name
            self._describe(gang)
        return gang

    def _describe(self, gang: Gang) -> None:
        owner = self._owners.get(_owner_key(gang))
        # A Job's pods do not say how many they are, so those wait for the Job.
        stands_alone = owner is None and gang.key.kind in (Pod, LeaderWorkerSet)
        gang.spec = gang.stated if stands_alone else gangs.describe(owner, gang.stated, gang.leader)
        gang.seats = {pod: seat.under(gang.spec) for pod, seat in gang.seats.items()}
        gang.succeeded = {key: seat.under(gang.spec) for key, seat in gang.succeeded.items()}

    def _drop_if_empty(self, gang: Gang) -> None:
        if not gang.seats and not gang.succeeded:
            del self.by_key[gang.key]
            siblings = self._by_owner[_owner_key(gang)]
            del siblings[gang]
            if not siblings:
                del self._by_owner[_owner_key(gang)]


def _owner_key(gang: Gang) -> tuple[type[Object], str]:
    return gang.key.kind, f"{gang.key.namespace}/{gang.key.owner}"


def _description(owner: Object | None) -> object:
    return owner and (getattr(owner, "spec", None), owner.metadata.annotations)
