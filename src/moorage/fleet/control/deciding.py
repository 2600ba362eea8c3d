"""When a workload's shares are decided again. The decision itself is `fleet plan`'s.

Room changes with every pod, and following it would move replicas for ever. So shares stand until the request changes,
a member is lost or becomes available, a shortfall may be mended, or following the load is worth it.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.api.documents import Ref, ref_of
from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.control import failing, following, measurements, moves
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.scope import NamespaceScope
from moorage.fleet.control.subject import RETRY_SECONDS, Subject, spelled
from moorage.fleet.control.writes import Note, may_write
from moorage.fleet.decide.anchoring import HELD
from moorage.fleet.decide.decision import Decision, Situation
from moorage.fleet.decide.member import Member, trials
from moorage.fleet.decide.once import has_one_home
from moorage.fleet.decide.planner import Planner, Survey
from moorage.fleet.decide.rendering import divide_completions
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.situation import Holding, State, for_newcomers, situation_of
from moorage.fleet.formats.model import Site
from moorage.workloads.kinds import kind_for

_LISTING_SECONDS = 3


class Rooms(ExitStack):
    """For one step, the members that a decision asks about, each with what it has been promised.

    Until the step ends, a decision uses up room there. From then on it is one of the promises.
    """

    def __init__(self, observed: Observed, sites: Sites, subjects: Callable[[], Iterable[Subject]]) -> None:
        super().__init__()
        self._observed, self._sites, self._subjects = observed, sites, subjects
        self._asked: dict[str, Member] = {}

    def member(self, name: str) -> Member:
        if name not in self._asked:
            engine, site = self._observed.members[name].engine, self._sites.by_name[name]
            try:
                self._asked[name] = self.enter_context(engine.expecting(list(self._promised(name)), site))
            except InputError as error:
                raise InputError(f"cluster {name}: {error}") from None
        return self._asked[name]

    def _promised(self, name: str) -> Iterator[Object]:
        """Shares that the member does not show yet use up room too, or a burst of workloads would overbook it."""
        view = self._observed.members[name]
        for subject in self._subjects():
            entry, workload = subject.entries.get(name), subject.workload
            if not (entry and entry.replicas and workload) or entry.run or subject.hold or subject.error:
                continue
            if (existing := view.objects.get(subject.ref)) is None:
                wish = workload.wish(self._sites.by_name[name])
                yield from (claim for claim in (*wish.claims, *wish.device_claims) if ref_of(claim) not in view.objects)
                yield from (each for each in wish.replicas.lent if ref_of(each) not in view.objects)
                yield workload.kind.with_count(wish.replicas.workload, entry.replicas)
            elif self._observed.own(name, subject.ref) and workload.kind.count(existing) < entry.replicas:
                yield workload.kind.with_count(existing, entry.replicas)


class Assessment(NamedTuple):
    situation: Situation
    conflicts: list[str]
    """The members that have someone else's object of that name."""


def state_of(name: str, ref: Ref, observed: Observed) -> State:
    health = observed.healths.of(name)
    if health in ("Lost", "Returning") and not observed.healths.is_blackout:
        return "lost" if health == "Lost" else "returning"
    return "silent" if observed.unusable(name) or not observed.can_see(name, ref) else "usable"


def assess(subject: Subject, observed: Observed, sites: Mapping[str, Site]) -> Assessment:
    assert subject.workload is not None
    ref, refused, conflicts = subject.ref, failing.refusals(subject), []
    refused |= subject.gauge.refused if subject.gauge else {}
    for name, view in observed.members.items():
        if not observed.can_see(name, ref):
            refused[name] = observed.unusable(name) or f"has not listed its {ref.kind}s yet"
        elif not view.served[ref[:2]]:
            refused[name] = f"does not serve {ref.kind}"
        elif not may_write(view.copy(ref), observed.fleet, take_over=subject.conduct.take_over):
            refused[name] = f"has a {ref.kind} of this name that Moorage did not create"
            conflicts.append(name)
    holdings = {}
    for name in sorted(observed.members.keys() | subject.entries.keys()):
        entry, copy = subject.entries.get(name), observed.own(name, ref) if name in observed.members else None
        holdings[name] = Holding(
            sites.get(name) or Site(name),
            state_of(name, ref, observed),
            partial(_find_claim, observed, name, ref.namespace),
            share=entry.replicas or None if entry else None,
            copy=copy.body if copy else None,
            is_finished=bool(entry and entry.run == "Finished"),
        )
    situation = situation_of(subject.workload, holdings, refused)
    failed_over = {name: each.held for name, each in subject.entries.items() if each.failed_over}
    # An autoscaler's replicas are on no other record, and those that found no room go on needing it.
    unplaced = {name: held for name, held in failed_over.items() if holdings[name].state != "usable"}
    is_after_loss = bool(situation.lost or situation.pinned or failed_over)
    situation = situation._replace(after_loss=is_after_loss, unplaced=unplaced if subject.basis.shortfall else {})
    return Assessment(failing.limited(subject, situation), conflicts)


def _find_claim(observed: Observed, member: str, namespace: str, name: str) -> PersistentVolumeClaim | None:
    view = observed.members.get(member)
    found = view.objects.get(Ref("", PersistentVolumeClaim.kind, namespace, name)) if view else None
    return found if isinstance(found, PersistentVolumeClaim) else None


class _Cause(NamedTuple):
    reason: str
    text: str
    situation: Situation
    """Its floors are a wish: the decision is made without them if it must be."""
    otherwise: Situation | None = None
    """What is left of it then, if it has other wishes too."""


class Decider:
    """For one namespace and one step."""

    def __init__(self, scope: NamespaceScope, observed: Observed, sites: Sites, rooms: Rooms, now: float) -> None:
        self._scope, self._observed, self._sites, self._rooms, self._now = scope, observed, sites, rooms, now
        self._situations: dict[Ref, Situation] = {}
        self._changes = sum(view.changes for view in observed.members.values())
        absent = {name: why for name in observed.members if (why := observed.unusable(name))}
        survey = Survey(sites, absent, rooms.member, lambda each: self._situations[each.ref], self._holders)
        self._planner = Planner(scope.hub, scope.selection, survey)
        self.allowed: dict[Ref, set[str]] = {}

    def decide(self, subjects: Sequence[Subject]) -> None:
        active = {each.ref: each for each in subjects if each.is_active}
        for application in self._scope.selection.applications:
            if members := [active[each.ref] for each in application if each.ref in active]:
                try:
                    self._consider(members)
                except InputError as error:
                    for subject in members:
                        subject.error = str(error)
                        subject.wake(self._now + RETRY_SECONDS)
        if others := [each for each in active.values() if each.workload is None]:
            for ref, workload in self._planner.workloads.items():
                self._planner.decisions[ref] = Decision(workload, self._scope.subjects[ref].serving, 0)
            for subject in others:
                try:
                    self._copy(subject)
                except InputError as error:
                    subject.error = str(error)

    def _holders(self, ref: Ref) -> Mapping[str, State]:
        subject, observed = self._scope.subjects.get(ref), self._observed
        if subject and subject.basis.request and (subject.shares or subject.workload):
            names = set(subject.shares)
        else:
            names = {name for name, view in observed.members.items() if ref in view.objects}
            names |= {name for name, each in subject.entries.items() if each.held} if subject else set()
        return {name: state_of(name, ref, observed) for name in sorted(names)}

    def _copy(self, subject: Subject) -> None:
        """An object without pods follows its policy at once, wherever it can."""
        assert subject.document and subject.policy
        observed, is_single = self._observed, has_one_home(subject.ref, subject.policy)
        self.allowed[subject.ref] = set(subject.shares)
        # A member that has not been listed may have it already.
        if is_single and self._is_listing(subject):
            return
        copied = self._planner.copy_of(subject.document, subject.policy)
        self.allowed[subject.ref] = names = set(copied.clusters)
        if not is_single:
            names = names | {name for name in subject.shares if name in observed.members and observed.unusable(name)}
        for name in names | subject.shares.keys():
            held = max(subject.entries[name].held if name in subject.entries else 0, int(name in names))
            is_lost = is_single and name not in names and observed.healths.of(name) == "Lost"
            subject.change(name, replicas=int(name in names), held=held, failed_over=is_lost)
        subject.basis = replace(subject.basis, request="copy", shortfall=copied.message)
        if is_single and copied.message:
            subject.wake(self._now + RETRY_SECONDS)

    def _consider(self, application: Sequence[Subject]) -> None:
        observed, assessments, causes = self._observed, {}, {}
        for subject in application:
            assert subject.workload is not None
            measurements.take_in(subject, self._planner.workloads[subject.ref], observed, self._sites, self._now)
            subject.request = subject.request or self._scope.request_of(subject.workload, self._sites)
            subject.asked = subject.workload.replicas
            assessment = assess(subject, observed, self._sites.by_name)
            if failing.Review(subject, observed, self._now).revise_evictions(assessment.situation):
                assessment, subject.tried_at, subject.tried_on = (
                    assess(subject, observed, self._sites.by_name),
                    -math.inf,
                    -1,
                )
            assessments[subject.ref] = assessment
            subject.situation = assessment.situation
            allowed, refusals = self._planner.allowed(subject.workload, assessment.situation)
            self.allowed[subject.ref], self._situations[subject.ref] = allowed, assessment.situation
            for name in assessment.conflicts:
                subject.remark("Conflict", f"{name} {refusals[name]}; see the policy's takeOver")
            if cause := self._cause(subject, assessment, refusals):
                causes[subject.ref] = cause
        if not causes:
            if len(application) == 1:
                self._follow_load(application[0], assessments[application[0].ref])
            return
        if any(self._must_wait(each, assessments[each.ref]) for each in application):
            return
        self._situations |= {ref: cause.situation for ref, cause in causes.items()}
        has_floors = any(cause.situation.floors or cause.otherwise for cause in causes.values())
        decisions, is_taken = self._try(
            application, lambda found: not (has_floors and any(each.message for each in found))
        )
        if not is_taken:
            self._situations |= {
                ref: cause.otherwise or cause.situation._replace(floors={}) for ref, cause in causes.items()
            }
            decisions, _ = self._try(application, lambda _: True)
        for subject, decision in zip(application, decisions, strict=True):
            cause = causes.get(subject.ref) or next(iter(causes.values()))
            self._adopt(subject, decision, assessments[subject.ref], cause.reason, cause.text)

    def _cause(self, subject: Subject, assessment: Assessment, refusals: Mapping[str, str]) -> _Cause | None:
        basis, situation, allowed = subject.basis, assessment.situation, self.allowed[subject.ref]
        failed, owed = failing.exceeding(subject), failing.owed(subject)
        if situation.lost and not (subject.runs_once and self._has_tried(subject)):
            lost = {name: f"{name} was lost: {self._observed.healths.why(name)}" for name in situation.lost}
            return _Cause("FailedOver", "; ".join((lost | failed).values()), situation)
        if failed.keys() & situation.present.keys() and not subject.must_wait_to_retry(self._changes, self._now):
            return _Cause("FailedOver", "; ".join(failed.values()), situation)
        if basis.request != subject.request:
            text = "the workload or its policy changed" if basis.request else "it was placed"
            return _Cause("Placed", text, situation)
        if subject.runs_once and subject.shares:
            is_replicated = subject.policy is not None and subject.policy.strategy == "Replicate"
            is_new = is_replicated and not allowed.issubset(basis.allowed)
            return _Cause("Placed", "another member is available", for_newcomers(situation)) if is_new else None
        if barred := [
            name for name in subject.shares if name in basis.allowed and name not in allowed | {*situation.pinned}
        ]:
            return _Cause(
                "Moved", "; ".join(f"{name} {refusals.get(name, 'is not allowed')}" for name in barred), situation
            )
        if fresh := sorted(allowed.difference(basis.allowed) | (owed.keys() & allowed)):
            return _Cause("Moved", f"{', '.join(fresh)} became available", _on_return(subject, situation, fresh))
        if scaled := following.scaled(subject, situation):
            return _Cause("Scaled", *scaled, otherwise=situation)
        if HELD in basis.shortfall:
            if situation.anchor is None:
                return _Cause("Moved", "its replicas may start afresh", situation)
            return None if self._has_tried(subject) else _Cause("Placed", "there is more room", situation)
        if basis.shortfall and not self._has_tried(subject):
            return _Cause("Placed", "there is more room", situation._replace(floors=situation.present))
        return None

    def _has_tried(self, subject: Subject) -> bool:
        return bool(subject.basis.shortfall) and subject.must_wait_to_retry(self._changes, self._now)

    def _is_listing(self, subject: Subject) -> bool:
        observed = self._observed
        connecting = (observed.healths.is_connecting(name, self._now) for name in observed.members)
        reachable = filter(observed.healths.is_reachable, observed.members)
        lender = subject.workload.lender if subject.workload else None
        needed = [subject.ref, lender.ref] if lender else [subject.ref]
        is_listing = not all(observed.can_see(name, ref) for name in reachable for ref in needed)
        if any(connecting) or (is_listing and not subject.has_waited(_LISTING_SECONDS, self._now)):
            subject.wake(self._now + 0.25)
            return True
        return False

    def _must_wait(self, subject: Subject, assessment: Assessment) -> bool:
        observed, policy, workload = self._observed, subject.policy, subject.workload
        assert policy and workload
        is_awaited = subject.gauge is not None and subject.gauge.is_awaited
        if not assessment.situation.lost and (is_awaited or self._is_listing(subject)):
            return True
        unfinished = (name for name in assessment.situation.pinned if subject.entries[name].run != "Finished")
        silent = [name for name in unfinished if state_of(name, subject.ref, observed) != "usable"]
        is_confined = (
            policy.together or any(rule.most for rule in policy.spread) or workload.wish().replicas.is_one_gang
        )
        if silent and is_confined:
            subject.remark("Degraded", f"its clusters are limited, so its shares wait for {', '.join(silent)}")
        return bool(silent and is_confined)

    def _try(
        self, application: Sequence[Subject], accept: Callable[[list[Decision]], bool]
    ) -> tuple[list[Decision], bool]:
        """The decisions, and whether they were accepted. Only then do they use up room."""
        names = {
            name for each in application for name in (*self.allowed[each.ref], *self._situations[each.ref].present)
        }
        with trials(map(self._rooms.member, sorted(names))) as commit:
            self._planner.decide([self._planner.workloads[each.ref] for each in application])
            decisions = [self._planner.decisions.pop(each.ref) for each in application]
            if is_taken := accept(decisions):
                commit()
        return decisions, is_taken

    def _follow_load(self, subject: Subject, assessment: Assessment) -> None:
        is_moving = any(each.held > each.replicas and not each.failed_over for each in subject.entries.values())
        is_tied = assessment.situation.pinned or assessment.situation.anchor or subject.runs_once
        # Replicas of a new version that find no node are the roll-out's to put back.
        is_trying = any(
            each.state != "ready" and subject.trial.is_tried_in(name) for name, each in subject.verdicts.items()
        )
        if self._observed.healths.is_blackout or is_moving or is_tied or is_trying:
            return

        def decide(situation: Situation, accept: Callable[[Decision], bool]) -> tuple[Decision, bool]:
            self._situations[subject.ref] = situation
            decisions, is_taken = self._try([subject], lambda found: accept(found[0]))
            return decisions[0], is_taken

        load = following.Load(subject, assessment.situation, self._planner, decide, self._now)
        move = load.off_unschedulable(self._observed, self._changes) or load.towards_objective(self._market(subject))
        if move:
            self._record(subject, move.shares, (), move.reason, move.text)
            for name in move.emptied:
                subject.change(name, held=subject.entries[name].replicas)

    def _market(self, subject: Subject) -> str:
        assert subject.workload is not None
        return following.market(subject.workload.policy, self._sites, self.allowed[subject.ref])

    def _adopt(self, subject: Subject, decision: Decision, assessment: Assessment, reason: str, text: str) -> None:
        shares = decision.shares
        # A member in which only the replicas failed is not lost.
        lost = [
            name
            for name in assessment.situation.lost
            if name not in shares and self._observed.healths.of(name) != "Ready"
        ]
        shortfall = decision.message
        if shortfall and not decision.allowed and HELD not in shortfall:
            shortfall += "".join(f"; {name} {why}" for name, why in decision.passed_over.items())
        if shortfall and not subject.basis.shortfall:
            subject.notes.append(Note("Shortfall", shortfall, is_warning=True))
        allowed = tuple(sorted(self.allowed[subject.ref]))
        # Shares that were only added to, or taken from, may be far from the best.
        market = "" if reason == "Scaled" else self._market(subject)
        total = decision.workload.replicas if decision.workload.follows_total else None
        basis = {"request": subject.request, "market": market, "shortfall": shortfall}
        subject.basis = replace(subject.basis, allowed=allowed, total=total, **basis)
        subject.tried_at, subject.tried_on = self._now, self._changes
        failing.note_decision(subject)
        self._record(subject, shares, lost, reason, text)
        if shortfall:
            subject.wake(self._now + RETRY_SECONDS)

    def _record(
        self, subject: Subject, shares: Mapping[str, int], lost: Collection[str], reason: str, why: str
    ) -> None:
        before = subject.shares
        if shares == before:
            return
        moves.adopt(subject, shares, lost, self._observed)
        _share_completions(subject, before)
        subject.basis = replace(subject.basis, cause=why)
        change = f"{spelled(before.items())} -> {spelled(subject.shares.items())}"
        subject.notes.append(Note(reason, f"{change}: {why}", is_warning=reason == "FailedOver"))


def _on_return(subject: Subject, situation: Situation, fresh: Collection[str]) -> Situation:
    policy = subject.policy
    held = {name: each.held for name in fresh if (each := subject.entries.get(name)) and each.failed_over}
    held |= {name: share for name, share in failing.owed(subject).items() if name in fresh}
    if not held or policy is None or policy.strategy == "Replicate":
        return situation
    if not subject.conduct.failover.move_back:
        return situation._replace(floors=situation.present)
    return situation._replace(present={**situation.present, **held}, floors={} if policy.says_where else held)


def _share_completions(subject: Subject, before: Collection[str]) -> None:
    """Members that start a Job get the completions that the others do not have."""
    assert subject.document and subject.policy
    field = kind_for(subject.ref[:2]).completions_field
    total = subject.document.body["spec"].get(field) if field else None
    if total is None or subject.policy.strategy == "Replicate":
        return
    taken = sum(subject.entries[name].completions or 0 for name in subject.shares if name in before)
    new = {name: share for name, share in subject.shares.items() if name not in before}
    for name, completions in divide_completions(total - taken, new).items():
        subject.change(name, completions=completions)
