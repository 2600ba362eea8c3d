"""Which members have a new version: a canary, step by step, and then the rest. A step that fails puts the old back.

`OneAtATime` is a roll-out without a canary, whose rest follows one by one.
"""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from moorage.api.documents import Body, Ref, annotation, maps_in
from moorage.api.errors import InputError
from moorage.fleet.control.conditions import breach, query_for
from moorage.fleet.control.copies import REVISION, Copy, digest
from moorage.fleet.control.judging import History, progress_deadline
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.placements import placement_ref
from moorage.fleet.control.scope import NamespaceScope
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.syncing import Users, agreed
from moorage.fleet.control.trial import RETRY, Edition, Progress, RolloutTrial
from moorage.fleet.control.versions import AS_WRITTEN, CONFIG_MAP, EarlierHub, Version
from moorage.fleet.control.writes import Note
from moorage.fleet.decide.meshes import is_route, services_reached
from moorage.fleet.decide.sites import Sites
from moorage.fleet.decide.workloads import Workload
from moorage.fleet.formats.canary import CanaryStep, Check
from moorage.fleet.formats.traffic import Split

_LONGEST_RECORD = 200 << 10
"""An object's annotations may take 256 KiB."""
_LONGEST_FAILURE = 1024


def choose_edition(subject: Subject, scope: NamespaceScope, observed: Observed, sites: Sites) -> None:
    """Before shares are decided: they are for the good version once the new one has failed."""
    if subject.is_deleting:
        subject.trial = RolloutTrial()
    elif subject.is_active:
        try:
            _choose_edition(subject, scope, observed, sites)
        except InputError as error:
            subject.error = str(error)


def _choose_edition(subject: Subject, scope: NamespaceScope, observed: Observed, sites: Sites) -> None:
    trial, workload = subject.trial, subject.workload
    if trial.today and trial.earlier and workload is trial.earlier.workload:
        workload = trial.today.workload
    if workload is None or subject.runs_once or not subject.conduct.goes_in_steps:
        trial = subject.trial = RolloutTrial() if trial.newest or trial.good or trial.progress else trial
    else:
        seen = tuple(filter(observed.healths.is_reachable, observed.members))
        if trial.today is None or trial.today.workload is not workload or trial.seen != seen:
            trial.split = None
            trial.newest = Version.of(workload, scope.hub, map(sites.by_name.__getitem__, seen))
            trial.today, trial.earlier, trial.seen, trial.is_kept = Edition(workload, scope.hub), None, seen, False
        _notice_change(subject, observed)
        _make_earlier(subject, sites)
        if trial.earlier and trial.progress and (trial.progress.failure or trial.progress.lacks_room):
            workload = trial.earlier.workload
    if workload and (trial.today or workload is not subject.workload):
        subject.request = subject.request if workload is subject.workload else ""
        scope.selection.workloads[subject.ref] = subject.workload = workload


def _make_earlier(subject: Subject, sites: Sites) -> None:
    trial = subject.trial
    if not (subject.policy and trial.progress and trial.good and trial.newest and trial.today):
        trial.earlier = None
    elif trial.earlier is None:
        today = trial.today.workload
        hub = EarlierHub(trial.today.hub, today.document, trial.good, trial.newest, sites.by_name)
        trial.earlier = Edition(Workload(hub, hub.objects[today.ref], subject.policy), hub)


def _notice_change(subject: Subject, observed: Observed) -> None:
    trial = subject.trial
    progress, good, newest = trial.progress, trial.good, trial.newest
    assert newest and trial.today
    version, recorded = _digests(newest), observed.hub.recorded.get(placement_ref(subject.ref))
    is_asked = bool(progress and progress.failure and recorded and RETRY in recorded.marks)
    if progress and not is_asked and all(progress.version.get(name, each) == each for name, each in version.items()):
        trial.progress = replace(progress, version=progress.version | version)
    elif good is None:
        trial.progress = _beginning(subject, progress) if progress else None
    elif _is_switched_off(subject) and good.differs_in(AS_WRITTEN, newest):
        # This is a first deployment, and no earlier version should be started for it.
        trial.good, trial.packed_good, trial.progress = None, "", None
    elif any(good.differs_in(name, newest) for name in subject.serving or [AS_WRITTEN]):
        trial.progress = _beginning(subject, progress)
    else:
        trial.progress = None
        if not trial.is_kept and all(name in trial.seen for name in subject.shares):
            _keep(trial, newest.filled_in(good, observed.members))


def _is_switched_off(subject: Subject) -> bool:
    """Whether nothing runs because nothing was asked for, and not because of an outage."""
    return not (subject.basis.shortfall or any(each.held for each in subject.entries.values()))


def _digests(version: Version) -> dict[str, str]:
    return {name: digest(each)[:8] for name, each in version.members.items()}


def _beginning(subject: Subject, before: Progress | None) -> Progress:
    assert subject.trial.newest
    overtaken = tuple(dict.fromkeys((*before.members, *before.overtaken))) if before else ()
    return Progress(_digests(subject.trial.newest), 0 if subject.conduct.canary else None, overtaken=overtaken)


def _keep(trial: RolloutTrial, version: Version) -> None:
    trial.is_kept = True
    if version != trial.good:
        for each in (version, version.without_config_maps(), None):
            trial.good, trial.packed_good = each, each.packed() if each else ""
            if len(trial.packed_good) <= _LONGEST_RECORD:
                break


class Stepper:
    """One look at a subject whose policy goes in steps, after it has been rendered."""

    def __init__(self, subject: Subject, observed: Observed, scope: NamespaceScope, users: Users, now: float) -> None:
        self._subject, self._trial, self._observed, self._users = subject, subject.trial, observed, users
        self._scope = scope
        self._now, self._wanted = now, subject.wanted or {}
        self._steps = subject.conduct.canary.steps if subject.conduct.canary else ()

    def advance(self) -> None:
        """The subject must be rendered again afterwards."""
        subject, trial, before = self._subject, self._trial, (self._trial.progress, self._trial.split)
        outdated = self._outdated()
        if trial.progress is None and trial.good is None and trial.newest:
            if any(name in subject.shares and self._is_usable(name) for name in outdated):
                trial.progress = _beginning(subject, None)
            elif not outdated and any(map(self._has_rolled_out, subject.shares)):
                _keep(trial, trial.newest)
        if trial.progress and not trial.progress.failure:
            self._go_on(outdated)
        progress = trial.progress
        if progress and progress.failure:
            undone = "was put back" if trial.good else "stopped, and no earlier one is on record to be put back"
            advice = f"change it, or annotate this Placement with {RETRY}=true"
            subject.remark("Failed", f"the new template {undone}: {progress.failure}. To go on, {advice}")
        waiting = outdated if trial.good is None else [n for n in outdated if progress and n in progress.overtaken]
        trial.frozen = frozenset(waiting).difference(progress.members if progress else ())
        trial.split = self._split()
        if (progress, trial.split) != before:
            subject.wake(self._now)

    @property
    def _progress(self) -> Progress:
        assert self._trial.progress
        return self._trial.progress

    def _update(self, **fields: object) -> None:
        self._trial.progress = replace(self._progress, **fields)

    def _outdated(self) -> list[str]:
        """The members that run it, and would change by having the newest version."""
        subject, good, newest = self._subject, self._trial.good, self._trial.newest
        if good and newest:
            return [name for name in subject.serving if good.differs_in(name, newest)]
        ref, observed = subject.ref, self._observed
        present = (name for name in subject.serving if ref in self._wanted.get(name, ()))
        return [
            name
            for name in present
            if subject.entries[name].revision != annotation(self._wanted[name][ref], REVISION)
            if (observed.own(name, ref) if observed.can_see(name, ref) else subject.entries[name].revision)
        ]

    def _is_usable(self, name: str) -> bool:
        observed = self._observed
        is_seen = name in observed.members and observed.can_see(name, self._subject.ref)
        return is_seen and not (observed.unusable(name) or observed.node_trouble(name))

    def _is_lost(self, name: str) -> bool:
        observed = self._observed
        return name not in observed.members or observed.healths.of(name) in ("Lost", "Returning", "Left")

    def _go_on(self, outdated: list[str]) -> None:
        subject, trial = self._subject, self._trial
        self._forget_those_that_left()
        if subject.basis.shortfall and trial.good:
            self._update(lacks_room=True)
        waiting = [name for name in outdated if name in subject.shares and name not in self._progress.members]
        if why := next(filter(None, map(self._fault, self._judged())), ""):
            return self._fail(why)
        if self._progress.latest:
            if obstacle := self._obstacle(waiting):
                return subject.remark("Progressing", f"{self._title()}: {obstacle}")
            if self._progress.failure:
                return None
            if (step := self._progress.step) is not None and step + 1 < len(self._steps):
                self._update(step=step + 1, ready_at=None)
                return subject.notes.append(Note("RollingOut", f"{self._title()} begins"))
            self._update(step=None, latest=(), ready_at=None)
        return self._enlist(waiting, outdated)

    def _forget_those_that_left(self) -> None:
        """The rest keep the new version while they hand their replicas over. A canary without a share is none."""
        subject, progress = self._subject, self._progress
        step = min(progress.step, len(self._steps) - 1) if progress.step is not None and self._steps else None
        holding = subject.serving if step is None else subject.shares
        members = tuple(name for name in progress.members if name in holding and not self._is_lost(name))
        latest = tuple(name for name in progress.latest if name in members and name in subject.shares)
        # One whose data holds it keeps its share while it is lost.
        away = (name for name in progress.members if name not in members and name in subject.shares)
        overtaken = tuple(name for name in dict.fromkeys((*progress.overtaken, *away)) if name in subject.serving)
        self._update(step=step, members=members, latest=latest, overtaken=overtaken)
        if progress.latest and not latest:
            self._update(ready_at=None, step=0 if self._steps and not members else step)

    def _enlist(self, waiting: list[str], outdated: list[str]) -> None:
        subject, progress, canary = self._subject, self._progress, self._subject.conduct.canary
        chosen, absent = list(filter(self._is_usable, waiting)), [n for n in waiting if not self._is_lost(n)]
        if canary and progress.step is not None:
            if canary.cluster in waiting or (canary.cluster and canary.cluster not in subject.shares):
                chosen, absent = [name for name in chosen if name == canary.cluster], [canary.cluster]
            chosen.sort(key=lambda name: (name not in progress.overtaken, subject.shares[name]))
        chosen = chosen[:1] if progress.step is not None or subject.conduct.one_at_a_time else chosen
        if chosen:
            overtaken = tuple(name for name in progress.overtaken if name not in chosen)
            self._update(members=(*progress.members, *chosen), latest=tuple(chosen), overtaken=overtaken)
            subject.notes += (Note("RollingOut", f"{name} gets the new template") for name in chosen)
            subject.remark("Progressing", f"{self._title()}: {', '.join(chosen)} gets the new template")
            subject.doubt()
        elif not progress.members and not outdated and self._trial.good is None:
            self._trial.progress = None
        elif absent or not progress.members:
            whom = ", ".join(absent) or "a member that it changes"
            subject.remark("Progressing", f"{self._title()}: it waits for {whom} to be ready and have a share")
        elif self._trial.newest:
            _keep(self._trial, self._trial.newest)
            self._trial.progress = None
            subject.notes.append(Note("RolledOut", "the new template has passed every step"))

    def _fail(self, why: str) -> None:
        trial, why = self._trial, f"{self._title()} failed: {why}"[:_LONGEST_FAILURE]
        if trial.good:
            for name in self._progress.members:
                self._start_afresh(name)
            self._update(members=(), overtaken=())
        self._update(failure=why, latest=(), ready_at=None)
        self._subject.notes.append(Note("RolledBack" if trial.good else "Failed", why, is_warning=True))

    def _start_afresh(self, name: str) -> None:
        """What made its replicas fail is over, so they get the time that new ones do."""
        self._subject.histories[name] = History()
        self._subject.verdicts.pop(name, None)

    def _title(self) -> str:
        step = self._progress.step
        if not self._steps:
            return "the roll-out"
        return f"step {len(self._steps) + 1 if step is None else step + 1} of {len(self._steps) + 1}"

    def _check(self) -> Check:
        canary, step = self._subject.conduct.canary, self._progress.step
        return self._steps[step] if step is not None else canary.rest if canary else Check()

    def _judged(self) -> list[str]:
        return [name for name in self._progress.members if name in self._subject.shares]

    def _fault(self, name: str) -> str:
        """Why the new version has failed in the member, if it has."""
        subject, trial, observed = self._subject, self._trial, self._observed
        if observed.node_trouble(name):
            trial.without_nodes.add(name)
        elif name in trial.without_nodes:
            trial.without_nodes.remove(name)
            self._start_afresh(name)
        copy = observed.own(name, subject.ref) if self._is_usable(name) else None
        refusals = (f"{ref}: {why}" for ref in self._versioned(name) if (why := observed.pending.problem((name, ref))))
        if copy and not self._is_written(name, self._versioned(name)) and (refusal := next(refusals, "")):
            due = trial.refused_since.setdefault(name, self._now) + progress_deadline(copy)
            subject.wake(due)
            return f"{name} refuses {refusal}" if due <= self._now else ""
        trial.refused_since.pop(name, None)
        verdict = subject.verdicts.get(name)
        if copy is None or verdict is None or not self._is_written(name, self._versioned(name)):
            return ""
        is_failing = verdict.state == "failing" and not (verdict.sound >= copy.replicas and _stops_itself(copy))
        return f"in {name}, {verdict.why}" if is_failing else ""

    def _obstacle(self, waiting: list[str]) -> str:
        """What the step waits for. Empty once it has passed, or its condition has failed it."""
        subject, check, judged = self._subject, self._check(), self._judged()
        behind = [name for name in judged if not self._has_rolled_out(name)]
        if behind:
            obstacle = f"the new template is not ready in {', '.join(behind)}"
            obstacle += f", so {', '.join(waiting)} must wait" if waiting else ""
        elif not (obstacle := self._unrouted()):
            if self._progress.ready_at is None:
                self._update(ready_at=math.floor(self._now * 1000) / 1000)
            obstacle = self._unmet(check, (self._progress.ready_at or 0) + check.pause_seconds)
        if self._progress.failure:
            return ""
        is_over = subject.is_confirmed("rolled out", not obstacle, judged, self._observed.healths, self._now)
        obstacle = "" if is_over else obstacle or f"it is ready in {', '.join(self._progress.latest)}"
        if obstacle and (split := self._trial.split) and isinstance(check, CanaryStep):
            is_capped = split.fraction != check.traffic
            obstacle += f"; {split.member} gets {100 * split.fraction:.3g}% of the traffic"
            obstacle += ", which is all that its ready replicas can carry" * is_capped
        return obstacle

    def _unmet(self, check: Check, pause_ends: float) -> str:
        latest, condition = self._progress.latest, check.condition
        if self._now < pause_ends:
            self._subject.wake(pause_ends)
            return f"it pauses for {check.pause_seconds:g} s in {', '.join(latest)}"
        problems = []
        for name in latest if condition else ():
            assert condition
            reading = self._subject.read(query_for(condition, name), self._observed.readings, self._now)
            if reading.problem or reading.asked_at < pause_ends:
                problem = reading.problem or "Prometheus has not answered yet"
                problems.append(f"the condition in {name} can neither pass nor fail: {problem}")
            elif why := breach(condition, reading):
                self._fail(f"in {name}, {why}")
                break
        return "; ".join(problems)

    def _versioned(self, name: str) -> list[Ref]:
        return [ref for ref in self._wanted.get(name, ()) if ref == self._subject.ref or ref[:2] == CONFIG_MAP]

    def _is_written(self, name: str, refs: Iterable[Ref]) -> bool:
        """Someone else's object is left as it is, so nothing waits for it."""
        observed = self._observed
        for ref in refs:
            copy = observed.members[name].copy(ref) if observed.can_see(name, ref) else None
            is_foreign = copy and copy.fleet != observed.fleet and ref[:2] == CONFIG_MAP
            if not (is_foreign or (copy and copy.revision == annotation(self._agreed(name, ref), REVISION))):
                return False
        return True

    def _agreed(self, name: str, ref: Ref) -> Body:
        return agreed((self._subject, *self._users.get(ref, ())), name, ref)

    def _has_rolled_out(self, name: str) -> bool:
        subject, observed = self._subject, self._observed
        is_steady = self._is_usable(name) and observed.is_steady(name, subject.ref)
        copy = observed.own(name, subject.ref) if is_steady and subject.ref in self._wanted.get(name, ()) else None
        return bool(copy and copy.replicas and copy.is_rolled_out and self._is_written(name, self._versioned(name)))

    def _unrouted(self) -> str:
        """Why the routes do not give the canary its traffic yet. One that a policy selects is a subject of its own."""
        subject, split = self._subject, self._split()
        if split is None or subject.workload is None:
            return ""
        services = {each.ref for each in subject.workload.services}
        if not services:
            return "no Service selects its pods, so its traffic cannot be divided"
        routes = (each for each in self._scope.subjects.values() if is_route(each.ref) and each.document)
        owners = [subject, *(each for each in routes if each.document and services & services_reached(each.document))]
        behind = {
            name
            for owner in owners
            for name, contents in (owner.wanted or {}).items()
            if self._is_usable(name)
            if split != self._trial.split or not self._is_written(name, filter(is_route, contents))
        }
        return f"the traffic has not been divided in {', '.join(sorted(behind))}" if behind else ""

    def _split(self) -> Split | None:
        """No replica of the canary gets more traffic than it would if all replicas shared it evenly."""
        subject, progress = self._subject, self._trial.progress
        if progress is None or progress.failure or progress.step is None or not progress.latest:
            return None
        name, traffic = progress.latest[0], self._steps[progress.step].traffic
        if traffic is None or len(subject.shares) < 2:
            return None
        unready = frozenset(each for each in subject.entries if not self._ready_in(each))
        return Split(name, min(traffic, self._ready_in(name) / sum(subject.shares.values())), unready)

    def _ready_in(self, name: str) -> int:
        """After a restart a member has not been seen yet, which is no reason to move its traffic."""
        entry = self._subject.entries[name]
        if self._observed.healths.is_connecting(name, self._now):
            return entry.replicas
        return 0 if name in self._subject.unserved else min(entry.ready, entry.replicas)


def _stops_itself(copy: Copy) -> bool:
    """Whether its own strategy waits for a person, for whom there is no deadline."""
    strategies = maps_in([each for key, each in copy.body["spec"].items() if key.lower().endswith("strategy")])
    return any(each.get("partition") or each.get("type") == "OnDelete" or "pause" in each for each in strategies)
