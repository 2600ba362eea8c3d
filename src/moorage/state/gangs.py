"""Every gang, kept in step with its members and with the object that describes it."""

from moorage.api import gangs
from moorage.api.gangs import pod_sets
from moorage.api.gangs.jobset_stages import Progress, Stage
from moorage.api.gangs.model import GangKey, Membership
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.state.pods import Gang, PodRecord
from moorage.state.seats import Seat


class Gangs:
    def __init__(self) -> None:
        self.by_key: dict[GangKey, Gang] = {}
        self._owners: dict[tuple[type[Object], str], Object] = {}
        self._by_owner: dict[tuple[type[Object], str], dict[Gang, None]] = {}
        self._succeeded: dict[str, Gang] = {}
        self._loose: set[Gang] = set()
        self._progress = Progress()
        self._staged: dict[str, dict[Gang, Stage]] = {}
        """By the key of the JobSet that makes their members."""

    def put_owner(self, source: Object, *, present: bool) -> list[Gang]:
        """Returns the gangs whose description changed."""
        staged = self._staged.get(self._progress.put(source, present=present), {})
        for gang, stage in staged.items():
            self._progress.tell(stage)
            _overlay(gang)
        key = (type(source), source.key)
        before = self._owners.pop(key, None)
        if present and gangs.may_describe_gangs(source):
            self._owners[key] = source
        if gangs.what_describes(before) == gangs.what_describes(self._owners.get(key)):
            return list(staged)
        for gang in (changed := list(self._by_owner.get(key, ()))):
            self._describe(gang)
        return list(dict.fromkeys((*changed, *staged)))

    def join(self, pod: PodRecord, source: Pod, member: Membership) -> Gang:
        gang = pod.gang = self._gang_of(source, member)
        if member.has_leader and not pod.is_expected and not pod.is_terminating:
            if not member.is_leader:
                gang.follower = source
            else:
                gang.leader, gang.stated = source, member.stated or gang.stated
                self._describe(gang)
        seat = gang.seats[pod] = Seat.of(source, member, gang.spec)
        gang.roles[seat.kueue] += 1
        if gang.stage and not pod.is_expected and not pod.is_terminating:
            gang.stage.add(source)
        _overlay(gang)
        return gang

    def loosen(self, gang: Gang, *, is_loose: bool) -> bool:
        """A loose gang is as its members state, whatever its owner says. Returns whether this changes it."""
        if is_loose == (gang in self._loose):
            return False
        self._loose ^= {gang}
        self._describe(gang)
        return True

    def leave(self, pod: PodRecord) -> None:
        if gang := pod.gang:
            if gang.stage and not pod.is_expected and not pod.is_terminating:
                gang.stage.remove(gang.seats[pod].labels)
            role = gang.seats.pop(pod).kueue
            gang.roles[role] -= 1
            if not gang.roles[role]:
                del gang.roles[role]
            pod.gang = None
            self._settle(gang)

    def put_succeeded(self, source: Pod, *, present: bool) -> Gang | None:
        """Returns the gang that this changes."""
        if present and (member := gangs.member_of(source)):
            if (before := self._succeeded.get(source.key)) and before.key != member.gang:
                del before.succeeded[source.key]
                self._settle(before)
            gang = self._succeeded[source.key] = self._gang_of(source, member)
            gang.succeeded[source.key] = Seat.of(source, member, gang.spec)
            _overlay(gang)
            return gang
        if not self.has_succeeded(source):
            return None
        gang = self._succeeded.pop(source.key)
        del gang.succeeded[source.key]
        self._settle(gang)
        return gang

    def has_succeeded(self, source: Pod) -> bool:
        gang = self._succeeded.get(source.key) if self._succeeded else None
        return gang is not None and gang.succeeded[source.key].uid == source.metadata.uid

    def _gang_of(self, source: Pod, member: Membership) -> Gang:
        gang = self.by_key.get(member.gang)
        if gang is None:
            gang = self.by_key[member.gang] = Gang(member.gang)
            self._by_owner.setdefault(_owner_key(gang), {})[gang] = None
            if member.job_set:
                stage = gang.stage = Stage(member.gang.namespace, member.job_set)
                self._progress.tell(stage)
                self._staged.setdefault(stage.key, {})[gang] = stage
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
        stands_alone = gang in self._loose or (owner is None and gang.key.kind in gangs.STATED_BY_PODS)
        gang.described = gang.stated if stands_alone else gangs.describe(owner, gang.leader)
        _overlay(gang)

    def _settle(self, gang: Gang) -> None:
        """After a member has left."""
        _overlay(gang)
        if not gang.seats and not gang.succeeded:
            del self.by_key[gang.key]
            self._loose.discard(gang)
            siblings = self._by_owner[_owner_key(gang)]
            del siblings[gang]
            if not siblings:
                del self._by_owner[_owner_key(gang)]
            if gang.stage:
                del self._staged[gang.stage.key][gang]
                if not self._staged[gang.stage.key]:
                    del self._staged[gang.stage.key]


def _overlay(gang: Gang) -> None:
    described, succeeded = gang.described, len(gang.succeeded)
    if gang.stage:
        described = gang.stage.applied(gang.key.kind, described, gang.leader, succeeded)
    before, gang.spec = gang.spec, pod_sets.overlay(described, gang.roles, succeeded)
    if (before and before.subgroups) != (gang.spec and gang.spec.subgroups):
        gang.seats = {pod: seat.under(gang.spec) for pod, seat in gang.seats.items()}
        gang.succeeded = {key: seat.under(gang.spec) for key, seat in gang.succeeded.items()}


def _owner_key(gang: Gang) -> tuple[type[Object], str]:
    return gang.key.kind, f"{gang.key.namespace}/{gang.key.owner}"
