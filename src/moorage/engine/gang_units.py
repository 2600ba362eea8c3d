"""Keeps one unit for each gang that has pods to place, as its members and its description change."""

from collections.abc import Callable, Collection

from moorage.api.gangs import member_of
from moorage.api.pod import Pod
from moorage.engine.stand_ins import foresee
from moorage.engine.units import Unit
from moorage.framework.internal_plugin import PluginError
from moorage.framework.profile import Profile
from moorage.state.cluster import Cluster
from moorage.state.pods import Gang, PodRecord

FIRST_OF_ALL = -float("inf")
_STAND_INS_AT_ONCE = 256


def _sort_key(profile: Profile, pod: PodRecord) -> tuple[float, ...]:
    try:
        return profile.queue_sort(pod)
    except PluginError:
        return (0,)  # It is reported for pods that are pending, and this one may be running or not exist.


class GangUnits:
    """A gang has a unit exactly while it has pending or expected members, once `changed` has been worked off."""

    def __init__(self, cluster: Cluster, profile_for: Callable[[str], Profile | None]) -> None:
        self.by_gang: dict[Gang, Unit] = {}
        self.changed: dict[Gang, None] = {}
        """Gangs to look at before the next decision, so that a burst of members costs one attempt."""
        self._cluster, self._profile_for = cluster, profile_for

    def touch(self, gang: Gang | None) -> None:
        if gang is not None:
            if gang.key in self._cluster.gangs.by_key or gang in self.by_gang:
                self.changed[gang] = None
            else:
                self.changed.pop(gang, None)

    def enlist(self, gang: Gang, own: Unit) -> Unit:
        """Move the pod of a unit of its own into its gang's. The gang stands where its foremost member would."""
        unit = self.by_gang.get(gang)
        if unit is None:
            unit = self.by_gang[gang] = Unit([], own.profile, own.order, queued_at=own.queued_at, gang=gang)
            unit.waits_since = own.waits_since
        unit.waits_since = min(unit.waits_since, own.waits_since)
        unit.pods += own.pods
        unit.order, unit.last_arrival = min(unit.order, own.order), own.queued_at
        unit.attempts, unit.rests_until = max(unit.attempts, own.attempts), max(unit.rests_until, own.retry_at)
        self.touch(gang)
        return unit

    def dismiss(self, unit: Unit, gang: Gang, pods: Collection[PodRecord]) -> None:
        unit.pods = [pod for pod in unit.pods if pod not in pods]
        if not unit.pods:
            del self.by_gang[gang]

    def refresh(self, gang: Gang, now: float) -> Unit | None:
        """Bring the unit's stand-ins and its place in the queue up to date. Without pods it is dropped."""
        unit, wanted = self.by_gang.get(gang), _awaited_ranks(gang)
        if wanted and unit is None and gang.placed and (profile := self._profile_for(gang.scheduler_name)):
            unit = self.by_gang[gang] = Unit(
                [], profile, (*_sort_key(profile, gang.placed[0]), 0), queued_at=now, waits_since=now, gang=gang
            )
        if unit is None:
            return None
        stand_ins = {gang.seats[pod].rank: pod for pod in unit.pods if pod.is_expected}
        kept = sorted(stand_ins.keys() & wanted)
        # They are all made alike, so the first and the last show whether any is out of date.
        if kept and any(_foresee(gang)(rank) != stand_ins[rank].source for rank in (kept[0], kept[-1])):
            kept = []
        for rank in stand_ins.keys() - kept:
            self._cluster.forget(stand_ins[rank])
        unit.pods, unit.unmade = [pod for pod in unit.pods if pod.gang], sorted(wanted.difference(kept))
        if unit.unmade and len(kept) < _STAND_INS_AT_ONCE:
            self.add_stand_ins(unit, gang)
        if not unit.pods:
            del self.by_gang[gang]
            return None
        if (placed := gang.placed) and gang.quorum(placed).lack():
            # A gang that is in part holds room and does no work, so it is finished before anything takes the rest.
            unit.order = (FIRST_OF_ALL, *unit.order[1:])
        elif unit.order[0] == FIRST_OF_ALL:
            unit.order = (_sort_key(unit.profile, unit.pods[0])[0], *unit.order[1:])
        return unit

    def add_stand_ins(self, unit: Unit, gang: Gang) -> None:
        """Make some of those that are `unmade`."""
        ranks, unit.unmade = unit.unmade[:_STAND_INS_AT_ONCE], unit.unmade[_STAND_INS_AT_ONCE:]
        for source in map(_foresee(gang), ranks):
            pod, member = self._cluster.track(source), member_of(source)
            assert member is not None
            pod.is_expected = True
            self._cluster.gangs.join(pod, source, member)
            if self._cluster.queues:
                self._cluster.queues.join(pod)
            unit.pods.append(pod)


def _awaited_ranks(gang: Gang) -> set[int]:
    """Of the members that do not exist yet, because they come only after their leader has a node."""
    if gang.spec is None or gang.spec.followers is None:
        return set()
    living = {seat.rank: seat for pod, seat in gang.seats.items() if not pod.is_expected and not pod.is_terminating}
    led = (gang.spec.ranks_led_by(rank, seat.labels) for rank, seat in living.items())
    return set().union(*led).difference(living, (seat.rank for seat in gang.succeeded.values()))


def _foresee(gang: Gang) -> Callable[[int], Pod]:
    assert gang.spec and gang.spec.followers and gang.leader
    return foresee(gang.spec.followers, gang.leader, gang.follower)
