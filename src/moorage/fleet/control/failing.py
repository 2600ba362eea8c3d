"""Failover on the application's health: which members must give up replicas that fail there, and for how long.

Nothing is divided here. An `Eviction` limits what a member may be given, and the usual decision does the rest.
"""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from moorage.api.documents import annotation
from moorage.fleet.control.copies import REVISION, Copy
from moorage.fleet.control.judging import PROGRESS_DEADLINE_SECONDS, History, Verdict
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.writes import Note
from moorage.fleet.decide.decision import Situation
from moorage.fleet.decide.divider import floor_of
from moorage.fleet.decide.situation import LEAVE, for_newcomers
from moorage.fleet.formats.status import Eviction

_MOST_DOUBLINGS = 5


def judge_copies(subject: Subject, observed: Observed, now: float) -> None:
    """Gives a verdict on each copy that can be seen."""
    subject.verdicts, subject.unserved = {}, set()
    if not (subject.workload and subject.is_active):
        for history in subject.histories.values():
            history.interrupt()
        return
    subject.histories = {name: each for name, each in subject.histories.items() if name in subject.entries}
    for name in subject.entries:
        history = subject.histories.setdefault(name, History(subject.basis.proven.get(name, 0)))
        copy = _seen(subject, name, observed)
        if copy is None or observed.healths.is_blackout:
            history.interrupt()
            continue
        is_down = observed.is_down(name)
        # Where pods wait for a node, the policy says how long the node autoscaler may take.
        is_waiting = copy.ready < copy.replicas and any(observed.members[name].waiting_since(subject.ref))
        patience = subject.conduct.rebalance.unschedulable_seconds if is_waiting else 0
        patience = max(patience, subject.conduct.failover.unready_seconds or 0)
        verdict = history.judge(copy, now, _grace(subject, observed), is_down=is_down, patience=patience)
        subject.verdicts[name] = verdict
        subject.wake(verdict.changes_at)
        if verdict.state in ("faltering", "failing") and (is_down or not copy.ready) and not copy.kind.is_per_node:
            subject.unserved.add(name)
    proven = {name: each.proven for name, each in sorted(subject.histories.items()) if each.proven}
    subject.basis = replace(subject.basis, proven=proven)


def limits(subject: Subject) -> dict[str, int]:
    """The most replicas that each member may have, of those where some failed."""
    return {each.name: each.keeps for each in subject.basis.evictions if each.keeps is not None}


def refusals(subject: Subject) -> dict[str, str]:
    return {each.name: f"is avoided: {each.why}" for each in subject.basis.evictions if each.keeps == 0}


def limited(subject: Subject, situation: Situation) -> Situation:
    """A member that must give up all its replicas is treated like a lost one."""
    most = limits(subject)
    if not most:
        return situation
    emptied = {name: subject.shares[name] for name in exceeding(subject) if not most[name] and name in subject.verdicts}
    emptied = {name: share for name, share in emptied.items() if name not in situation.pinned}
    left = {name: each.held for name, each in subject.entries.items() if most.get(name) == 0 and not each.replicas}
    situation = situation._replace(
        after_loss=True,
        lost={**situation.lost, **emptied},
        unplaced={**situation.unplaced, **left} if subject.basis.shortfall else {},
        ceilings={**situation.ceilings, **{name: keeps for name, keeps in most.items() if keeps}},
    )
    return for_newcomers(situation) if subject.runs_once and emptied else situation


def exceeding(subject: Subject) -> dict[str, str]:
    """The members whose share is still above their limit, and why they have one."""
    shares = subject.shares if subject.basis.evictions else {}
    return {
        each.name: f"in {each.name}, {each.why}"
        for each in subject.basis.evictions
        if each.keeps is not None and shares.get(each.name, 0) > each.keeps
    }


def owed(subject: Subject) -> dict[str, int]:
    """The earlier shares of the members that may be used again, until the next decision."""
    return {each.name: each.share for each in subject.basis.evictions if each.keeps is None and each.share}


def note_decision(subject: Subject) -> None:
    evictions = (each if each.keeps is not None else replace(each, share=0) for each in subject.basis.evictions)
    subject.basis = replace(subject.basis, evictions=tuple(evictions))


def is_never_purged(subject: Subject, name: str) -> bool:
    return subject.conduct.purge.mode == "Never" and any(each.name == name for each in subject.basis.evictions)


def must_purge_first(subject: Subject, member: str, observed: Observed) -> bool:
    """Whether the replicas that replace failed ones must wait until those have been told to go."""
    if subject.conduct.purge.mode != "Directly":
        return False
    copies = ((name, _seen(subject, name, observed)) for name in limits(subject) if name in subject.entries)
    return any(name != member and copy and copy.replicas > subject.entries[name].held for name, copy in copies)


def purge(subject: Subject, now: float) -> None:
    """Gives up a surplus that failed without waiting for the replicas that stay, if the policy says so."""
    rules = subject.conduct.purge
    seconds = 0 if rules.mode == "Directly" else rules.seconds
    for eviction in subject.basis.evictions if seconds is not None else ():
        entry = subject.entries.get(eviction.name)
        if (
            entry is None
            or entry.held <= entry.replicas
            or eviction.keeps is None
            or entry.name not in subject.verdicts
        ):
            continue
        if (due := eviction.since.timestamp() + (seconds or 0)) > now:
            subject.wake(due)
        else:
            subject.change(entry.name, held=entry.replicas)
            text = f"{entry.name} goes from {entry.held} to {entry.replicas}: the policy's purgeMode is {rules.mode}"
            subject.notes.append(Note("SurplusRemoved", text))


class Review:
    """Of one workload's verdicts, in one step."""

    def __init__(self, subject: Subject, observed: Observed, now: float) -> None:
        self._subject, self._observed, self._now = subject, observed, now
        self._evictions = {each.name: each for each in subject.basis.evictions}

    def revise_evictions(self, situation: Situation) -> bool:
        """Returns whether any has begun or ended."""
        subject, before = self._subject, self._subject.basis.evictions
        self._evictions = {each.name: kept for each in before if (kept := self._revised(each))}
        for name, verdict in self._failing():
            why = verdict.why
            if obstacle := self._obstacle(name, verdict, situation):
                subject.remark("Degraded", f"in {name}, {why}, but nothing moves: {obstacle}")
            elif self._is_confirmed(name):
                self._evict(name, verdict)
        subject.basis = replace(subject.basis, evictions=tuple(each for _, each in sorted(self._evictions.items())))
        subject.unserved.update(
            name for name in refusals(subject) if name in subject.entries and not subject.entries[name].ready
        )
        return subject.basis.evictions != before

    def _failing(self) -> Iterator[tuple[str, Verdict]]:
        subject, most = self._subject, limits(self._subject)
        for name, verdict in subject.verdicts.items():
            share = min(subject.entries[name].replicas, most.get(name, subject.entries[name].replicas))
            # Pods of work that runs once come and go, and it has retries of its own.
            is_telling = not subject.runs_once or self._observed.is_down(name)
            if verdict.state == "failing" and verdict.sound < share and is_telling:
                yield name, verdict
            else:
                subject.is_confirmed(f"failing in {name}", False, (), self._observed.healths, self._now)

    def _obstacle(self, name: str, verdict: Verdict, situation: Situation) -> str:
        subject, observed, workload = self._subject, self._observed, self._subject.workload
        assert workload is not None
        failover = subject.conduct.failover
        if not failover.application:
            return "the policy turns failover.application off"
        if _is_on_trial(subject, name, observed) and not observed.node_trouble(name):
            return "it has a version that is being rolled out"
        if observed.unusable(name):
            return f"{name} {observed.unusable(name)}"
        if not failover.stateful and (subject.runs_once or situation.anchor):
            return f"this workload fails over only with {LEAVE}"
        if self._is_mass_failure():
            return "most members are failing or silent at once"
        if not (self._witnesses(name) or self._needs_no_witness(name)):
            return "this version is not seen to be healthy in another member"
        is_replicated = workload.policy.strategy == "Replicate" or workload.kind.is_per_node
        others = set(subject.basis.allowed).difference([name], subject.shares if is_replicated else ())
        if not others:
            return "every member that may run it does" if is_replicated else "no other member may run it"
        is_whole = is_replicated or workload.autoscaler or observed.members[name].is_autoscaled(subject.ref)
        if verdict.sound and (is_whole or workload.wish().replicas.is_one_gang):
            return "its share can move only as a whole, and some of it is ready"
        return ""

    def _is_mass_failure(self) -> bool:
        """As with silence, the members that were given up earlier do not count."""
        subject, healths = self._subject, self._observed.healths
        given_up = refusals(subject)
        counted = [
            name
            for name in self._observed.members
            if healths.of(name) not in ("Lost", "Returning", "Left") and name not in given_up
        ]
        # A replica that fails here and there must not hold up the failover of a whole member.
        unwell = (
            subject.entries[name] for name, each in subject.verdicts.items() if each.state in ("faltering", "failing")
        )
        troubled = subject.unserved | {each.name for each in unwell if 2 * each.ready < each.held}
        return 2 * sum(name in troubled or healths.of(name) != "Ready" for name in counted) > len(counted)

    def _witnesses(self, name: str) -> list[str]:
        """The members that show the fault to be this member's. One that a roll-out has not reached shows nothing."""
        subject, observed = self._subject, self._observed
        failing = _seen(subject, name, observed)
        assert failing is not None
        return [
            other
            for other, verdict in subject.verdicts.items()
            if verdict.state == "ready" and verdict.sound and (copy := _seen(subject, other, observed))
            if observed.is_down(name) or copy.revision == failing.revision or self._are_current(name, other)
        ]

    def _are_current(self, *names: str) -> bool:
        """Overrides give members different revisions of one template."""
        subject = self._subject
        pairs = (
            (_seen(subject, name, self._observed), (subject.wanted or {}).get(name, {}).get(subject.ref))
            for name in names
        )
        return all(copy and wanted and copy.revision == annotation(wanted, REVISION) for copy, wanted in pairs)

    def _needs_no_witness(self, name: str) -> bool:
        """Dead nodes speak for themselves. A Karmada policy that asks for it gets one try in another member."""
        subject, observed = self._subject, self._observed
        if observed.node_trouble(name):
            others = [each for each in subject.entries.values() if each.replicas and each.name != name]
            return (
                subject.runs_once
                or not others
                or any(each.ready and not observed.is_down(each.name) for each in others)
            )
        is_alone = subject.shares.keys() == {name} and name in subject.unserved and not self._evictions
        return is_alone and subject.conduct.tries_elsewhere

    def _is_confirmed(self, name: str) -> bool:
        members = [name, *self._witnesses(name)[:1]]
        return self._subject.is_confirmed(f"failing in {name}", True, members, self._observed.healths, self._now)

    def _evict(self, name: str, verdict: Verdict) -> None:
        earlier, trouble = self._evictions.get(name), self._observed.node_trouble(name)
        share = max(self._subject.entries[name].replicas, earlier.share if earlier else 0)
        relapses = min(_MOST_DOUBLINGS, earlier.relapses + (earlier.keeps is None)) if earlier else 0
        why = f"{trouble}, and {verdict.why}" if trouble else verdict.why
        since = datetime.fromtimestamp(int(self._now), UTC)
        keeps = verdict.sound if verdict.sound >= self._least(name) else 0
        self._evictions[name] = Eviction(name, since, why, keeps, share, relapses, bool(trouble))

    def _least(self, name: str) -> int:
        """The smallest share that the policy lets the member have, if it has any."""
        workload, site = self._subject.workload, self._observed.sites()[name]
        assert workload is not None
        bounds = (each.least for each in workload.policy.bounds if each.sites.matches(site))
        return max([floor_of(workload.policy, workload.replicas), *bounds])

    def _revised(self, eviction: Eviction) -> Eviction | None:
        subject, name = self._subject, eviction.name
        if name not in self._observed.members:
            return None
        if eviction.keeps is None:
            # It is remembered so that a relapse counts, and so that failing replicas are not passed round and round.
            entry = subject.entries.get(name)
            is_calm = all(each.state == "ready" for each in subject.verdicts.values())
            is_done = is_calm and not eviction.share and not (entry and entry.held > entry.replicas)
            return None if is_done and self._has_lasted(eviction, 4) else eviction
        if why := self._why_usable(eviction):
            subject.notes.append(Note("Recovered", f"{name} may be used again: {why}"))
            return replace(eviction, keeps=None, since=datetime.fromtimestamp(int(self._now), UTC))
        if (entry := subject.entries.get(name)) and entry.held > entry.replicas and is_never_purged(subject, name):
            subject.remark("Degraded", f"{name} keeps {entry.held} until you remove them: purgeMode is Never")
        return eviction

    def _why_usable(self, eviction: Eviction) -> str:
        subject, observed, name = self._subject, self._observed, eviction.name
        if not subject.conduct.failover.application:
            return "the policy turns failover.application off"
        verdict = subject.verdicts.get(name)
        is_sound = not (observed.unusable(name) or observed.node_trouble(name))
        # The replicas that it kept never failed, so they show nothing. Without room elsewhere they are enough.
        is_telling = verdict and (verdict.sound > (eviction.keeps or 0) or subject.basis.shortfall)
        is_ready = bool(verdict and verdict.state == "ready" and is_telling)
        if not (is_sound and (is_ready or eviction.for_nodes)):
            subject.sound_since.pop(name, None)
        else:
            probation = max(_grace(subject, observed), observed.healths.grace) * 2**eviction.relapses
            due = subject.sound_since.setdefault(name, self._now) + probation
            if due <= self._now:
                del subject.sound_since[name]
                return f"{'its replicas have been ready' if is_ready else 'it has had nodes'} for {probation:g} s"
            subject.wake(due)
        is_quiet = is_sound and not eviction.for_nodes and (verdict is None or verdict.state == "ready")
        if is_quiet and self._has_lasted(eviction, 1):
            return f"{_avoided_seconds(eviction)} s have passed"
        return ""

    def _has_lasted(self, eviction: Eviction, periods: int) -> bool:
        due = eviction.since.timestamp() + periods * _avoided_seconds(eviction)
        if due > self._now:
            self._subject.wake(due)
        return due <= self._now


def _is_on_trial(subject: Subject, name: str, observed: Observed) -> bool:
    """Or still has a version that has been put back."""
    copy = _seen(subject, name, observed) if subject.trial.progress else None
    return copy is not None and (subject.trial.is_tried_in(name) or copy.revision != subject.entries[name].revision)


def _avoided_seconds(eviction: Eviction) -> int:
    return PROGRESS_DEADLINE_SECONDS << min(eviction.relapses, _MOST_DOUBLINGS)


def _grace(subject: Subject, observed: Observed) -> float:
    seconds = subject.conduct.failover.unready_seconds
    return observed.healths.grace if seconds is None else seconds


def _seen(subject: Subject, name: str, observed: Observed) -> Copy | None:
    copy = observed.own(name, subject.ref) if name in observed.members and observed.can_see(name, subject.ref) else None
    return None if copy is None or copy.is_leaving else copy
