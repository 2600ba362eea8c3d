"""The fleet controller. Like the engine it is pure: `handle` takes in a change, and `step` returns the writes."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from moorage.api.documents import Document, Ref, ref_of
from moorage.api.errors import InputError
from moorage.api.taught import TaughtKinds
from moorage.fleet.control import failing, moves, placements, rollouts, standing
from moorage.fleet.control.clusters import ClusterReporter, Measure
from moorage.fleet.control.deciding import Decider, Rooms
from moorage.fleet.control.events import (
    Connected,
    Event,
    Failed,
    Gone,
    Heard,
    Kind,
    Listed,
    Seen,
    Silent,
    Written,
)
from moorage.fleet.control.hub_view import PLACEMENT, HubView, LooseEnds, Remark, StoredPlacement
from moorage.fleet.control.member_view import AUTOSCALER, MemberView, NewEngine
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.roster import Roster
from moorage.fleet.control.scope import NamespaceScope
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.syncing import Sync, list_objects, render
from moorage.fleet.control.writes import HUB, Write
from moorage.fleet.decide.once import refusal
from moorage.fleet.decide.readings import Answer, Readings
from moorage.fleet.decide.sites import Matrix, Sites

_REPORT_SECONDS = 0.5
"""The least time between two writes of a Placement that change only what it reports."""


class Options(NamedTuple):
    fleet: str
    failover_after: float
    members: Collection[str]
    """Those that have credentials without a Cluster's Secret."""
    latency: Matrix = {}
    max_sample_age: float | None = None
    """None if there is no Prometheus to ask."""
    kinds: TaughtKinds = {}


class FleetController:
    """Its clock is in seconds since the epoch, and never jumps."""

    def __init__(self, options: Options, new_engine: NewEngine, measure: Measure) -> None:
        self._options, self._new_engine = options, new_engine
        self.observed = Observed(options.fleet, options.failover_after, Readings(options.max_sample_age))
        self._clusters = ClusterReporter(self.observed, measure)
        self._roster = Roster(self.observed)
        self._loose_ends = LooseEnds()
        self.has_hub = False
        """While it is False, nothing is written anywhere."""
        self._sites = Sites({}, options.latency)
        self._members_seen: object = None

    def handle(self, event: Event, now: float) -> None:
        observed = self.observed
        match event:
            case Written(write, version):
                observed.pending.written(write, version, now)
                self._roster.written(write)
            case Failed(write, why):
                observed.pending.failed(write, why)
                self._roster.touch(write.cluster, write.ref)
            case Answer(query):
                observed.readings.take(event)
                self._roster.touch_readers(query)
            case _ if event.cluster == HUB:
                self._handle_hub(event)
            case _ if event.cluster in observed.members:
                self._handle_member(event, observed.members[event.cluster], now)

    def step(self, now: float) -> list[Write | Remark]:
        observed, roster = self.observed, self._roster
        if self.has_hub:
            self._take_in_members(now)
            standing.set_aside(observed, now)
        observed.healths.advance(now, has_hub=self.has_hub)
        if not self.has_hub:
            return []
        for key in observed.pending.expire(now):
            roster.touch(*key)
        self._notice_members()
        observed.hub.remarks += self._loose_ends.remarks(observed.hub, observed.hub.changed, observed.members, now)
        due = roster.due(now)
        with Rooms(observed, self._sites, roster.subjects) as rooms:
            for scope, subjects in due:
                self._intend(scope, subjects, rooms, now)
        for name in filter(observed.healths.is_reachable, observed.members):
            observed.members[name].rest(now)
        actions: list[Write | Remark] = [*observed.hub.remarks]
        observed.hub.remarks.clear()
        for _, subjects in due:
            for subject in subjects:
                actions += self._act(subject, now)
        observed.readings.keep(self.queries())
        return [*actions, *self._reports(now)]

    def next_timer(self, now: float) -> float:
        """Without an event, there is nothing to do before then."""
        return min(self.observed.healths.next_timer(now), self._roster.next_timer(now) if self.has_hub else math.inf)

    def subjects(self) -> Iterator[Subject]:
        return self._roster.subjects()

    def kinds_in_members(self) -> set[Kind]:
        """To be watched, besides those that always are."""
        return self._roster.kinds()

    def queries(self) -> set[str]:
        """To be asked of Prometheus again and again. Each outcome is told as an `Answer`."""
        return set(self._roster.readers)

    def _handle_hub(self, event: Connected | Seen | Gone | Listed | Heard | Silent) -> None:
        observed = self.observed
        match event:
            case Connected():
                observed.hub, self.has_hub = HubView(self._options.kinds), False
                self._roster = Roster(observed)
            case Seen(_, source, body):
                assert body is not None
                observed.hub.see(Document(body))
                self._notice_object(HUB, ref_of(source), source.metadata.resource_version, body["metadata"])
            case Gone(_, source):
                observed.hub.forget(ref_of(source))
                self._notice_object(HUB, ref_of(source), None, {})
            case Listed(_, kind, is_served):
                observed.hub.served[kind.key] = is_served
                self._roster.touch_all()
            case Heard():
                spared = {each.kind for each in event.forbidden if observed.hub.can_do_without(each)}
                self.has_hub = spared.issuperset(event.unlisted) and bool(observed.hub.served.get(PLACEMENT.key))
            case Silent():
                self.has_hub = False

    def _handle_member(
        self, event: Connected | Seen | Gone | Listed | Heard | Silent, view: MemberView, now: float
    ) -> None:
        observed, name = self.observed, event.cluster
        match event:
            case Connected():
                view.reset()
                observed.healths.forget_listing(name)
                observed.pending.forget_tries(name)
            case Seen(_, source, body):
                ref = view.see(source, body, now)
                self._notice_object(name, ref, source.metadata.resource_version, body["metadata"] if body else {})
                if ref[:2] == AUTOSCALER.key or view.may_speak_for_a_copy(ref):
                    self._roster.touch_namespace(ref.namespace)
                elif view.is_newly_waiting(ref, now):
                    self._roster.touch_unready(ref.namespace, name)
            case Gone(_, source):
                ref = view.forget(source)
                self._notice_object(name, ref, None, {})
                if ref[:2] == AUTOSCALER.key or view.may_speak_for_a_copy(ref):
                    self._roster.touch_namespace(ref.namespace)
            case Listed(_, kind, is_served):
                view.served[kind.key] = is_served
                self._roster.touch_all()
            case Heard():
                observed.healths.heard(event, now)
            case Silent():
                observed.healths.silent(event)

    def _notice_object(self, cluster: str, ref: Ref, version: str | None, meta: dict[str, object]) -> None:
        self.observed.pending.observed((cluster, ref), version, is_leaving=bool(meta.get("deletionTimestamp")))
        self._roster.touch(cluster, ref)

    def _take_in_members(self, now: float) -> None:
        observed = self.observed
        names = {*self._options.members, *observed.hub.clusters}
        if names != observed.members.keys():
            recorded = (each.placement.status.clusters for each in observed.hub.recorded.values())
            observed.healths.keep(names, {each.name for held in recorded for each in held if each.failed_over}, now)
            observed.members = {
                name: observed.members.get(name) or MemberView(name, self._new_engine) for name in sorted(names)
            }

    def _notice_members(self) -> None:
        observed = self.observed
        if (sites := observed.sites()) != self._sites.by_name:
            self._sites = Sites(sites, self._options.latency)
            self._roster.refresh_all()
        states = {
            name: (observed.shown_health(name)[0], observed.is_down(name), name in observed.hub.clusters)
            for name in observed.members
        }
        if (seen := (states, observed.healths.is_blackout, len(observed.hub.broken))) != self._members_seen:
            self._members_seen = seen
            self._roster.touch_all()

    def _intend(self, scope: NamespaceScope, subjects: Sequence[Subject], rooms: Rooms, now: float) -> None:
        observed = self.observed
        for subject in subjects:
            subject.remarks, subject.wake_at, subject.error = {}, math.inf, ""
            subject.queries = set()
            scope.classify(subject)
            if subject.is_deleting:
                for name, entry in subject.entries.items():
                    subject.change(name, replicas=0, held=0 if observed.healths.is_reachable(name) else entry.held)
            moves.observe(subject, observed)
            rollouts.choose_edition(subject, scope, observed, self._sites)
            standing.keep_left_shares(subject, observed)
            failing.judge_copies(subject, observed, now)
        decider = Decider(scope, observed, self._sites, rooms, now)
        decider.decide(subjects)
        for subject in subjects:
            if subject.is_active and not subject.error:
                failing.purge(subject, now)
                moves.release(subject, decider.allowed[subject.ref], observed, now)
        # A route follows the roll-outs of the workloads that it leads to.
        for subject in sorted(subjects, key=lambda each: each.workload is None):
            if subject.is_active and not subject.error:
                try:
                    self._render(subject, scope, now)
                except InputError as error:
                    subject.error = str(error)
            if subject.is_deleting or subject.hold or subject.error:
                subject.wanted, subject.rendered_from = {} if subject.is_deleting else None, None
            list_objects(subject)
            moves.tell_revisions(subject, observed)
            self._roster.index(subject)

    def _render(self, subject: Subject, scope: NamespaceScope, now: float) -> None:
        """Raises InputError."""
        observed = self.observed
        subject.wanted = render(subject, scope, self._sites, observed.fleet)
        if subject.trial.newest:
            rollouts.Stepper(subject, observed, scope, self._roster.users, now).advance()
            subject.wanted = render(subject, scope, self._sites, observed.fleet)

    def _act(self, subject: Subject, now: float) -> Iterator[Write]:
        """Members are written to only once the hub shows a Placement that records the intention."""
        observed = self.observed
        sync = Sync(subject, observed, self._roster.users, now)
        sync.take_stock()
        self._roster.index(subject)
        ref = placements.placement_ref(subject.ref)
        recorded = observed.hub.recorded.get(ref)
        is_recorded = placements.is_recorded(subject, recorded) and not observed.pending.is_deleting((HUB, ref))
        if is_recorded and not subject.leaves_copies:
            yield from self._write_to_members(sync, now)
        if (HUB, ref) not in observed.pending:
            yield from self._write_placement(subject, recorded, now, is_urgent=subject.is_over or not is_recorded)

    def _write_to_members(self, sync: Sync, now: float) -> Iterator[Write]:
        observed = self.observed
        for write in sync.writes():
            if (write.cluster, write.ref) not in observed.pending:
                copy = observed.members[write.cluster].copy(write.ref)
                observed.pending.start(write, copy.version if copy else "", now)
                yield write

    def _write_placement(
        self, subject: Subject, recorded: StoredPlacement | None, now: float, *, is_urgent: bool
    ) -> Iterator[Write]:
        pending, document, policy = self.observed.pending, subject.document, subject.policy
        is_refused = document and policy and not subject.workload and refusal(document, policy)
        if recorded is None and (
            subject.is_over or not (subject.is_active or is_refused or (subject.objects and subject.entries))
        ):
            self._roster.drop(subject)
            return
        if recorded and (subject.is_over or (recorded.is_leaving and not subject.is_deleting)):
            write: Write | None = placements.discard(subject, recorded)
        else:
            write = placements.record(subject, placements.placement_of(subject, self.observed), recorded)
        if write is None:
            return
        due = max(pending.due_at(write), -math.inf if is_urgent else subject.reported_at + _REPORT_SECONDS)
        if due > now:
            subject.wake(due)
        else:
            subject.reported_at = now
            pending.start(write, recorded.version if recorded else "", now)
            yield write

    def _reports(self, now: float) -> Iterator[Write]:
        for write in self._clusters.writes(now):
            version = self.observed.hub.clusters[write.ref.name].metadata["resourceVersion"]
            self.observed.pending.start(write, version, now)
            yield write
