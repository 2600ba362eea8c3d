"""From shares to what each member runs meanwhile: new before old, and with its claims kept."""

from collections.abc import Collection, Mapping

from moorage.api.documents import NAMESPACE, Ref, annotation
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.control.copies import REVISION, Copy
from moorage.fleet.control.failing import exceeding, is_never_purged
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.writes import Note, Write, keep
from moorage.fleet.decide.claims import claims_of, endangered
from moorage.fleet.decide.handover import is_move, must_keep_claims, needed_ready
from moorage.fleet.decide.situation import LEAVE
from moorage.fleet.formats.status import MemberShare


def observe(subject: Subject, observed: Observed) -> None:
    """Bring its entries up to date with the members that can be seen."""
    ref, is_new = subject.ref, subject.is_active and not subject.basis.request
    for name, view in observed.members.items():
        if not observed.can_see(name, ref):
            if name in subject.entries:
                subject.change(name, ready=0)
            continue
        copy = view.copy(ref) if is_new and subject.conduct.take_over else observed.own(name, ref)
        copy = None if copy is None or copy.is_leaving else copy
        entry = subject.entries.get(name)
        if copy and is_new and not (entry and entry.replicas):
            subject.change(name, replicas=copy.replicas, held=copy.replicas, revision=copy.revision)
        elif copy and entry is None and not subject.is_deleting:
            # It was written by a request that we had given up, or before the member left the fleet and came back.
            subject.change(name, held=copy.replicas, revision=copy.revision)
        if name in subject.entries:
            _update(subject, subject.entries[name], copy, observed)


def _update(subject: Subject, entry: MemberShare, copy: Copy | None, observed: Observed) -> None:
    name, share, held, run = entry.name, entry.replicas, entry.held, entry.run
    if observed.is_steady(name, subject.ref):
        if copy and share and subject.workload and not subject.error and subject.workload.autoscaler:
            share = max(1, copy.replicas)
        held = max(share, min(held, copy.replicas if copy else 0))
    if subject.runs_once and run != "Finished":
        # What was seen to start and is no longer there has been cleaned up, and must not run twice.
        run = "Finished" if (copy.is_finished if copy else run and share) else "Started" if copy else ""
    described = entry.described or name in observed.hub.clusters
    subject.change(name, replicas=share, held=held, ready=copy.ready if copy else 0, run=run, described=described)


def adopt(subject: Subject, shares: Mapping[str, int], lost: Collection[str], observed: Observed) -> None:
    """Growth is immediate, and so is plain scaling down. What moves is held until `release`."""
    before = subject.shares
    # Replicas that failed and found no other place are kept, since they may recover.
    only_shrinks = not (is_move(before, shares) or exceeding(subject))
    for name in sorted(shares.keys() | before.keys()):
        share, entry = shares.get(name, 0), subject.entries.get(name) or MemberShare(name, 0, 0)
        is_scaled_down = only_shrinks and not observed.unusable(name) and not _is_undescribed(entry, observed)
        # Replicas that their claims hold are never moved, so they go only in a scale-down.
        is_scaled_down |= _is_anchored(subject)
        held = entry.held - (entry.replicas - share) if is_scaled_down else max(entry.held, share)
        has_failed_over = not share and (entry.failed_over or name in lost)
        subject.change(name, replicas=share, held=held, failed_over=has_failed_over)
    subject.doubt()


def can_spare_ready_replicas(subject: Subject, observed: Observed) -> bool:
    """The last check before a write that removes any: enough others are seen to be ready, at this moment."""
    balance = -_unplaced(subject)
    for entry in subject.entries.values():
        if entry.run != "Finished":
            beyond_share = _surely_ready(subject, entry, observed) - entry.replicas
            balance += max(0, beyond_share) if _is_ready(subject, entry, observed) else beyond_share
    return balance >= 0


def release(subject: Subject, allowed: Collection[str], observed: Observed, now: float) -> None:
    """The surplus goes once every replica that stays is ready, and its claims will outlive it."""
    if subject.may_not_overlap and subject.shares:
        for name, each in subject.entries.items():
            if each.held and not each.replicas and observed.healths.is_reachable(name):
                subject.change(name, held=0)
    surplus = [
        each
        for each in subject.entries.values()
        if each.held > each.replicas and each.name in observed.members and not observed.unusable(each.name)
    ]
    surplus = [each for each in surplus if each.name in allowed or not _is_undescribed(each, observed)]
    surplus = [each for each in surplus if not is_never_purged(subject, each.name)]
    if surplus and _is_anchored(subject):
        kept = ", ".join(f"{each.name} keeps {each.held}" for each in surplus)
        subject.remark("Moving", f"{kept}: replicas with claims are given up only with {LEAVE}")
        return
    staying = [each for each in subject.entries.values() if each.replicas and each.run != "Finished"]
    unready = [each for each in staying if not _is_ready(subject, each, observed)] if surplus else []
    may_go = bool(surplus) and not unready and not _unplaced(subject) and not observed.healths.is_blackout
    may_go = may_go and not any(unkept(subject, each.name, observed) for each in surplus)
    if subject.is_confirmed("ready", may_go, (each.name for each in staying), observed.healths, now):
        for each in surplus:
            subject.change(each.name, held=each.replicas)
            text = f"{each.name} goes from {each.held} to {each.replicas}: the replicas that stay are ready"
            subject.notes.append(Note("SurplusRemoved", text))
    elif surplus:
        kept = ", ".join(f"{each.name} keeps {each.held}" for each in surplus)
        subject.remark("Moving", f"{kept} until the replicas that stay are {'ready' if unready else 'confirmed'}")


def tell_revisions(subject: Subject, observed: Observed) -> None:
    """Members are to run the template that was rendered for them, unless a roll-out has yet to reach them."""
    ref = subject.ref
    for name, contents in sorted((subject.wanted or {}).items()):
        revision = annotation(contents[ref], REVISION) if ref in contents else None
        if revision not in (None, subject.entries[name].revision) and observed.can_see(name, ref):
            copy = observed.own(name, ref)
            if copy and subject.runs_once and copy.revision:
                subject.remark("Failed", f"in {name} it has started and cannot change: delete it and create it again")
            elif not (copy and name in subject.trial.frozen):
                subject.change(name, revision=revision)


def _is_anchored(subject: Subject) -> bool:
    return bool(subject.situation and subject.situation.anchor)


def _is_undescribed(entry: MemberShare, observed: Observed) -> bool:
    """A policy may stop allowing a member when its Cluster is deleted, which is no reason to remove anything."""
    return entry.described and entry.name not in observed.hub.clusters


def _unplaced(subject: Subject) -> int:
    workload = subject.workload
    if workload is None or not subject.basis.shortfall or workload.policy.strategy == "Replicate":
        return 0
    return max(0, workload.replicas - sum(subject.shares.values()))


def _surely_ready(subject: Subject, entry: MemberShare, observed: Observed) -> int:
    if entry.name in observed.healths.left:
        return entry.replicas
    if entry.name not in observed.members or not observed.is_steady(entry.name, subject.ref):
        return 0
    copy = observed.own(entry.name, subject.ref)
    return min(entry.ready, entry.held) if copy and copy.is_observed else 0


def _is_ready(subject: Subject, entry: MemberShare, observed: Observed) -> bool:
    ready = _surely_ready(subject, entry, observed)
    copy = observed.own(entry.name, subject.ref) if ready else None
    is_autoscaled = copy is not None and observed.members[entry.name].is_autoscaled(subject.ref)
    return ready >= needed_ready(entry.replicas, copy.replicas if copy else 0, is_autoscaled=is_autoscaled)


def unkept(subject: Subject, member: str, observed: Observed) -> list[Write]:
    """The writes that make claims outlive the replicas that go. The copy may shrink once there are none."""
    entry, view, copy = subject.entries[member], observed.members[member], observed.own(member, subject.ref)
    if copy is None or subject.is_deleting:
        return []
    is_autoscaled = view.is_autoscaled(subject.ref)
    # An autoscaled copy keeps its count, whatever its share.
    replicas = entry.replicas if is_autoscaled and entry.held == entry.replicas else copy.replicas
    is_due = must_keep_claims(copy.body, replicas, entry.replicas, subject.asked, is_moving=entry.held > entry.replicas)
    # An operator, like Volcano, makes claims that its object may not name, and makes that object their owner.
    if not is_due or (subject.workload and not subject.runs_once and not claims_of([copy.body])):
        return []
    name = subject.ref.namespace
    claims = (
        each for ref, each in view.objects.items() if ref.namespace == name and type(each) is PersistentVolumeClaim
    )
    namespace = view.objects.get(Ref(*NAMESPACE, "", name))
    # Without the uid the member refuses the write, which holds the move up as it should.
    uid = namespace.metadata.uid if namespace else ""
    return [keep(member, claim, uid) for claim in endangered(copy.body, entry.replicas, claims)]
