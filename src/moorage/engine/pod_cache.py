"""Every pod that the engine knows, and the stage of each one that it must schedule."""

from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import TYPE_CHECKING

from msgspec.structs import replace

from moorage.api.gangs import member_of
from moorage.api.pod import Pod
from moorage.api.requests import resize_of
from moorage.api.run_times import UNSTATED
from moorage.engine.gang_units import GangUnits
from moorage.engine.parking.parking import Parking
from moorage.engine.queue_members import join_work
from moorage.engine.scheduling_queue import SchedulingQueue
from moorage.engine.units import Stage, Unit
from moorage.framework.internal_plugin import PluginError
from moorage.framework.profile import Profile
from moorage.state.changes import Cause, Change
from moorage.state.cluster import Cluster
from moorage.state.pods import Allocation, Gang, Hold, PodRecord
from moorage.state.seats import NEVER

if TYPE_CHECKING:
    from moorage.state.devices.devices import Devices

_ACTIVE = Stage.ACTIVE  # Python 3.11 is slow to look up an enum's members.


class PodCache:
    """Every known pod has a record. Each that is ours to place has a unit too, until it is seen bound."""

    def __init__(
        self, cluster: Cluster, queue: SchedulingQueue, profile_for: Callable[[str], Profile | None], *, live: bool
    ) -> None:
        self.cluster = cluster
        self.queue = queue
        self.origin: float | None = None
        """The Unix time at which the driver's clock read 0. Without it, pods' dates say nothing of their waits."""
        self.parking = Parking(cluster, queue, live=live)
        self.pods: dict[str, PodRecord] = {}
        self.units: dict[str, Unit] = {}
        """By the key of each of its pods, until the pod is seen bound."""
        self.permit_waiters: dict[Unit, None] = {}
        self.preempted: dict[PodRecord, None] = {}
        """The pods that are `being_preempted`."""
        self.lingering: dict[PodRecord, None] = {}
        """Those of them that have ended, and count as leaving until a controller has deallocated their claims."""
        self.is_live = live
        self.gangs = GangUnits(cluster, profile_for)
        self.on_requeue: Callable[[Gang], None] | None = None
        self._profile_for = profile_for
        self._arrivals = count()
        self._foreseen: dict[str, int] = {}

    def unix_time(self, now: float) -> float:
        return now + (self.origin or 0)

    def foresee(self, key: str) -> None:
        self._foreseen[key] = next(self._arrivals)

    def forget_foreseen(self) -> None:
        self._foreseen.clear()

    def put(self, pod: Pod, now: float) -> None:
        if not self.pods:
            self.follow_queues(now)  # It costs nothing yet, and the pods need not be sorted twice.
        meta, phase = pod.metadata, pod.status.phase
        old = self.pods.get(f"{meta.namespace}/{meta.name}")
        if old is not None and old.uid != meta.uid:
            self.end(old)
            old = None
        if phase == "Succeeded":
            self.put_succeeded(pod, present=True)
        elif phase == "Failed" or (meta.deletion_timestamp and not pod.spec.node_name):
            if old is not None:
                self.end(old)
        elif self.cluster.gangs.has_succeeded(pod):
            return  # The watch of unfinished pods lags behind the other.
        elif pod.spec.node_name:
            self._put_bound(pod, old, now)
        elif old is None:
            self._add_pending(pod, _nomination(pod, now), now)
        else:
            self._update_pending(pod, old, now)

    def follow_queues(self, now: float) -> None:
        """Take in what has changed in the queues and in pods' owners."""
        queues = self.cluster.queues
        if queues is None or not queues.is_stale:
            return
        for pod in queues.refresh(self.pods.values()):
            unit = self.units.get(pod.key)
            if pod.source and unit and not pod.is_expected and (unit.gang or not pod.node):
                # Its place in line, and whether it is in a gang, may both have changed.
                source, hold = pod.source, pod.hold
                self.drop(pod)
                self._add_pending(source, hold, now, unit)
            else:
                self.parking.note_quota(pod)
                join_work(self.cluster, self.gangs, pod)
                self.parking.note_quota(pod)

    def put_succeeded(self, source: Pod, *, present: bool) -> None:
        self.gangs.touch(self.cluster.gangs.put_succeeded(source, present=present))
        if (pod := self.pods.get(source.key)) and pod.uid == source.metadata.uid:
            self.end(pod)

    def end(self, pod: PodRecord) -> None:
        """A victim's devices come free later than it goes, and meanwhile its preemptor must not look for others."""
        cluster = self.cluster
        if not (pod.being_preempted and self._awaits_release(pod)):
            self.drop(pod)
            return
        self.parking.note(Change(Cause.POD_LEFT, pod.node, pod))
        del self.pods[pod.key]
        self.lingering[pod] = None
        self.gangs.touch(pod.gang)
        cluster.gangs.leave(pod)
        if cluster.queues:
            cluster.queues.leave(pod)

    def forget_released(self, among: Iterable[PodRecord]) -> None:
        for pod in [pod for pod in among if pod in self.lingering and not self._awaits_release(pod)]:
            self.parking.note(Change(Cause.POD_LEFT, pod.node, pod))
            del self.lingering[pod]
            self.preempted.pop(pod, None)
            self.cluster.forget(pod)

    def _awaits_release(self, pod: PodRecord) -> bool:
        if not self.is_live or (devices := self.cluster.devices) is None or pod.source is not None:
            return False
        return any(each.is_kept_only_for(pod) for each in devices.claims.of_pod.get(pod, {}).values())

    def drop(self, pod: PodRecord) -> None:
        gang = pod.gang
        if unit := self.units.pop(pod.key, None):
            self.let_go(unit)
            self._dequeue(unit)
            if unit.gang:
                self.gangs.dismiss(unit, unit.gang, [pod])
        if node := pod.node or pod.held_on:
            self.parking.note(Change(Cause.POD_LEFT, node, pod))
        del self.pods[pod.key]
        self.preempted.pop(pod, None)
        self.cluster.forget(pod)
        self.gangs.touch(gang)

    def unit_of(self, pod: PodRecord) -> Unit | None:
        unit = self.gangs.by_gang.get(pod.gang) if pod.is_expected and pod.gang else self.units.get(pod.key)
        return unit if unit and pod in unit.pods else None

    def requeue_gangs(self, now: float) -> None:
        for gang in list(self.gangs.changed):
            self.requeue(gang, now)

    def requeue(self, gang: Gang, now: float) -> None:
        """Take in what has changed in the gang."""
        del self.gangs.changed[gang]
        if unit := self.gangs.by_gang.get(gang):
            self.let_go(unit)
            self._dequeue(unit)
        held = [(pod, pod.held_on) for pod in unit.pods if pod.is_expected and pod.held_on] if unit else []
        if unit := self.gangs.refresh(gang, now):
            self.queue.move(unit, Stage.ACTIVE if unit.rests_until <= now else Stage.BACKOFF, unit.rests_until)
        for pod, node in held:
            if not pod.held_on:
                self.parking.note(Change(Cause.POD_LEFT, node, pod))
        if self.on_requeue:
            self.on_requeue(gang)

    def split(self, unit: Unit, gang: Gang) -> None:
        """The gang's decision is final. From here each pod is bound, or fails to be, on its own."""
        for binding in unit.bindings:
            own = Unit(
                [binding.pod], unit.profile, unit.order, Stage.BUSY, attempts=unit.attempts, queued_at=unit.queued_at
            )
            own.waits_since = unit.waits_since
            own.bindings, self.units[binding.pod.key] = (binding,), own
        self.gangs.dismiss(unit, gang, {binding.pod for binding in unit.bindings})
        unit.bindings = ()
        if not all(pod.is_expected for pod in unit.pods):
            self.gangs.touch(gang)

    def rejoin(self, own: Unit) -> bool:
        """A member could not be bound. Returns whether it goes back to its gang, and was not replaced meanwhile."""
        pod = own.pods[0]
        if pod.gang is None or self.units.get(pod.key) is not own:
            return False
        self._dequeue(own)
        self.units[pod.key] = self.gangs.enlist(pod.gang, own)
        return True

    def let_go(self, unit: Unit) -> None:
        """Take back the nodes and allocations that the unit was given."""
        self.permit_waiters.pop(unit, None)
        self.stop_withholding(unit)
        for binding in unit.bindings:
            unit.profile.unreserve(binding)
            self.cluster.unplace(binding.pod)
            self.parking.note(Change(Cause.POD_LEFT, binding.node, binding.pod))
            if binding.allocations and binding.pod.has_volumes:
                self.parking.note(Change(Cause.STORAGE))
        unit.bindings = ()

    def stop_withholding(self, unit: Unit) -> None:
        if unit.withheld:
            unit.withheld = None
            self.cluster.withhold(unit.pods[0], waits=False)
            self.parking.note_arrival(unit.pods[0])

    def catch_up(self, unit: Unit, now: float) -> Unit:
        """Take in what changed while the unit was assumed. Returns it, or the unit that replaces it."""
        if unit.newer is None:
            return unit
        key = unit.newer.key
        self.put(unit.newer, now)
        self.units[key].attempts = unit.attempts
        return self.units[key]

    def release(self, pod: PodRecord) -> None:
        if pod.held_on:
            self.parking.note(Change(Cause.POD_LEFT, pod.held_on, pod))
            self.cluster.release(pod)

    def mark_preempted(self, pod: PodRecord) -> None:
        pod.being_preempted = True
        self.preempted[pod] = None

    def doom(self, victim: PodRecord) -> None:
        """Its eviction has been decided."""
        self.mark_preempted(victim)
        for budget in () if victim.is_terminating else self.cluster.budgets.covering(victim):
            self.cluster.spend(budget, victim)

    def spare(self, pod: PodRecord) -> None:
        """It was to be preempted, and stays after all."""
        pod.being_preempted = False
        self.preempted.pop(pod, None)
        self.cluster.refund(pod)
        self.parking.note_spared(pod)

    def retime(self, pod: PodRecord) -> None:
        """Its run time has changed, and with that when its room frees, or which room it may borrow."""
        if pod.node:
            self.cluster.set_bound_at(pod, pod.bound_at)
        elif (unit := self.unit_of(pod)) and unit.stage is Stage.PARKED:
            self.activate(unit)

    def follow_devices(self, devices: "Devices", now: float) -> None:
        """Wake those whom changes to devices and claims could help."""
        news, table = devices.take_news(), self.cluster.nodes
        for name in news.nodes:
            if name in table.row_of:
                self.parking.note_node(name, table.records[table.row_of[name]])
        if news.is_general:
            self.parking.note(Change(Cause.DEVICES))
        pods = list(news.pods)
        if news.has_new_resources:
            pods += [pod for unit in set(self.units.values()) for pod in unit.pods if devices.extended.of(pod)]
            pods.sort(key=lambda pod: pod.key)
        for pod in pods:
            if pod.node or (unit := self.unit_of(pod)) is None:
                continue
            if unit.stage is Stage.GATED and pod.source and not unit.gang:
                source, hold = pod.source, pod.hold
                self.drop(pod)
                self._add_pending(source, hold, now, unit)
            elif unit.gang:
                self.gangs.touch(unit.gang)
            elif unit.stage is Stage.PARKED:
                self.activate(unit)

    def activate(self, unit: Unit) -> None:
        self.parking.remove(unit)
        self.queue.move(unit, Stage.ACTIVE)

    def _dequeue(self, unit: Unit) -> None:
        self.parking.remove(unit)
        self.permit_waiters.pop(unit, None)
        self.stop_withholding(unit)
        if self.queue.sideline:
            self.queue.sideline.leave(unit)
        self.queue.move(unit, Stage.BUSY)

    def _put_bound(self, source: Pod, old: PodRecord | None, now: float) -> None:
        cluster, node = self.cluster, source.spec.node_name
        if old is not None and old.node == node and old.source and _is_only_bound(old.source, source):
            cluster.settle(old)
            self._confirm(old, NEVER)
            return
        pod = cluster.track(source)
        unshown: Sequence[Allocation] = ()
        if old is not None:
            pod.being_preempted |= old.being_preempted
            if old.node == node:
                cluster.settle(old)
                unshown = old.allocations
            if old.node == node and _weighs_the_same(old, pod):
                if cluster.queues and (old.owner, old.marks) != (pod.owner, pod.marks):
                    cluster.queues.note_pod(old)
                old.marks, old.is_shielded, old.objection = pod.marks, pod.is_shielded, pod.objection
                old.owner, old.stays_with_its_node = pod.owner, pod.stays_with_its_node
                if pod.being_preempted:
                    self.mark_preempted(old)
                if old.terms != pod.terms:
                    old.terms = pod.terms
                    cluster.set_bound_at(old, min(old.bound_at, self.unix_time(now)))
                self._confirm(old, pod.started)
                cluster.forget(pod)
                return
            if old.node == node and (unit := self.units.pop(old.key, None)):
                self._dequeue(unit)
            self.drop(old)
        self.pods[pod.key] = pod
        self._join_gang(pod, source)
        if pod.being_preempted:
            self.preempted[pod] = None
        cluster.place(pod, node, unshown)
        if pod.terms is not UNSTATED:
            cluster.set_bound_at(pod, min(old.bound_at if old else NEVER, self.unix_time(now)))
        self.parking.note_arrival(pod)

    def _confirm(self, known: PodRecord, started: float) -> None:
        """The pod is where it was thought to be, so no count changes and nothing is woken."""
        if unit := self.units.pop(known.key, None):
            self._dequeue(unit)
        known.source = None
        self.cluster.set_started(known, started)

    def _add_pending(self, source: Pod, hold: Hold | None, now: float, like: Unit | None = None) -> None:
        pod = self.cluster.track(source)
        self.pods[pod.key] = pod
        self._join_gang(pod, source)
        if hold:
            self.cluster.hold(pod, hold)
        profile = self._profile_for(source.spec.scheduler_name)
        if profile is None:
            if (devices := self.cluster.devices) and (pod.device_claims or devices.extended.of(pod)):
                devices.is_contested = True
            return
        unit = self.units[pod.key] = Unit([pod], profile)
        if like:
            unit.queued_at, arrival = like.queued_at, like.order[-1]
        else:
            unit.queued_at, arrival = now, self._foreseen.pop(pod.key, next(self._arrivals))
        unit.waits_since = unit.queued_at
        if self.origin is not None and (created := source.metadata.creation_timestamp):
            # Dates are in whole seconds, and no pod should seem to have waited for that reason alone.
            unit.waits_since = min(unit.queued_at, created.timestamp() + 1 - self.origin)
        try:
            unit.order = (*profile.queue_sort(pod), arrival)
            if refusal := profile.gate(pod):
                unit.gate = refusal.reason
        except PluginError as error:
            unit.order, unit.gate = (arrival,), str(error)
        if pod.gang and not unit.gate:
            self.units[pod.key] = self.gangs.enlist(pod.gang, unit)
        else:
            self.queue.move(unit, Stage.GATED if unit.gate else _ACTIVE)

    def _join_gang(self, pod: PodRecord, source: Pod) -> None:
        if member := member_of(source):
            self.gangs.touch(self.cluster.gangs.join(pod, source, member))
        if self.cluster.queues:
            join_work(self.cluster, self.gangs, pod)

    def _update_pending(self, source: Pod, old: PodRecord, now: float) -> None:
        before, unit = old.source, self.units.get(old.key)
        if before is None:
            return  # It is bound, so this news is old.
        is_same = _scheduling_inputs(before) == _scheduling_inputs(source)
        if unit and not unit.gang:
            unit.newer = source if old.node and not is_same else None
        if old.node and (is_same or not (unit and unit.gang)):
            return
        # Once we have tried a pod, the nomination in memory is the newer one. Until then another leader may write it.
        hold = old.hold if unit and unit.attempts else _nomination(source, now)
        if is_same and (hold.node if hold else "") == old.held_on:
            old.source = source
        else:
            self.drop(old)
            self._add_pending(source, hold, now, unit)


def _nomination(pod: Pod, now: float) -> Hold | None:
    return Hold(node, since=now) if (node := pod.status.nominated_node_name) else None


def _scheduling_inputs(pod: Pod) -> Sequence[object]:
    meta = pod.metadata
    return pod.spec, meta.labels, meta.annotations, meta.owner_references, pod.status.resource_claim_statuses


def _is_only_bound(pending: Pod, bound: Pod) -> bool:
    """Whether it is the plain echo of a bind, which says nothing that the pending pod's record lacks."""
    return (
        replace(pending.metadata, resource_version=bound.metadata.resource_version) == bound.metadata
        and replace(pending.spec, node_name=bound.spec.node_name) == bound.spec
        and bound.status.start_time is None
        and bound.status.extended_resource_claim_status is None
        and bound.status.resource_claim_statuses == pending.status.resource_claim_statuses
        and resize_of(pending.spec, pending.status) == resize_of(bound.spec, bound.status)
    )


def _weighs_the_same(one: PodRecord, other: PodRecord) -> bool:
    return (
        one.label_group is other.label_group
        and one.traits.demand == other.traits.demand
        and one.device_claims == other.device_claims
    )
