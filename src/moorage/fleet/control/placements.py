"""A subject as a Placement on the hub. It is written before any member is, so it is also the log of intentions."""

from collections.abc import Mapping
from typing import get_args

import msgspec

from moorage.api.documents import Body, Ref
from moorage.fleet.control.copies import digest
from moorage.fleet.control.foreign import resource_of
from moorage.fleet.control.health import BLACKOUT
from moorage.fleet.control.hub_view import PLACEMENT, StoredPlacement, holder_of
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.pruning import with_spare_basis, with_whole_fields
from moorage.fleet.control.subject import Subject, spelled
from moorage.fleet.control.writes import HUB, Note, Write, bring_in_step
from moorage.fleet.decide.situation import why_stuck
from moorage.fleet.formats.status import MemberShare, Placement, PlacementStatus, Reason

_FINALIZER = "moorage.dev/copies"
"""Keeps the Placement while its namespace is deleted, until every member has been cleaned."""
_FOR_CLUSTER_SCOPED = "kube-system"
_LONGEST_NAME, _LONGEST_MESSAGE = 253, 2048
_WORTH_A_WARNING = ("Conflict", "Failed", "Held")
_USUAL_GROUPS = ("", "apps", "batch", "leaderworkerset.x-k8s.io")


def placement_ref(subject: Ref) -> Ref:
    """`web-deployment`. A digest tells apart what could otherwise get one name."""
    name = f"{subject.name}-{subject.kind.lower()}"
    is_plain = name.replace("-", "").replace(".", "").isalnum() and name.islower() and name.isascii()
    if not (is_plain and subject.namespace and subject.group in _USUAL_GROUPS and len(name) <= _LONGEST_NAME):
        stem = "".join(each if each.isascii() and each.isalnum() else "-" for each in name.lower())
        name = f"{stem[-200:].lstrip('-')}-{digest(subject)[:8]}"
    return Ref(*PLACEMENT.key, subject.namespace or _FOR_CLUSTER_SCOPED, name)


def placement_of(subject: Subject, observed: Observed) -> Placement:
    entries = tuple(each for _, each in sorted(subject.entries.items()))
    remarks = {reason: list(texts) for reason, texts in subject.remarks.items()}
    for reason, text in (("Held", subject.hold), ("Failed", subject.error), ("Shortfall", subject.basis.shortfall)):
        if text:
            remarks.setdefault(reason, []).insert(0, text)
    if away := [text for each in entries if (text := _absence(subject, each, observed))]:
        remarks.setdefault("Degraded", []).extend([*away, BLACKOUT] if observed.healths.is_blackout else away)
    if (
        subject.is_active
        and subject.policy
        and subject.situation
        and (why := why_stuck(subject.policy, subject.situation))
    ):
        remarks.setdefault("Degraded", []).append(why)
    counts = {
        each.name: each.replicas if each.run == "Finished" else min(each.ready, each.replicas) for each in entries
    }
    ready, wanted = sum(counts.values()), sum(each.replicas for each in entries)
    if subject.is_deleting:
        remarks["Deleting"] = [f"its copies are being removed from {', '.join(sorted(subject.entries))}"]
    elif ready < wanted:
        lacking = [
            f"{each.name} {counts[each.name]}/{each.replicas}" for each in entries if counts[each.name] < each.replicas
        ]
        remarks.setdefault("Progressing", []).append(f"ready: {', '.join(lacking)}")
    elif not subject.basis.request:
        remarks.setdefault("Progressing", [])
    if subject.basis.shortfall or (subject.is_active and not subject.basis.request):
        wanted = max(wanted, subject.asked)
    reasons: list[Reason] = [each for each in reversed(get_args(Reason)) if each in remarks]
    message = "; ".join(dict.fromkeys(text for reason in reasons for text in remarks[reason]))
    message = message or (subject.basis.cause and f"the shares last changed because {subject.basis.cause}")
    status = PlacementStatus(
        entries,
        tuple(each for _, each in sorted(subject.objects.items())),
        subject.basis,
        shares=spelled(subject.shares.items()),
        ready=f"{ready}/{wanted}",
        reason=reasons[0] if reasons else "Settled",
        message=message[:_LONGEST_MESSAGE],
    )
    return Placement(subject.spec, status)


def _absence(subject: Subject, entry: MemberShare, observed: Observed) -> str:
    health, why = observed.shown_health(entry.name)
    if health == "Ready" or not (entry.held or subject.is_deleting) or entry.run == "Finished":
        return ""
    if health == "Left":
        return f"{entry.name} has left the fleet, and its {entry.replicas} count until its Cluster is deleted"
    text = f"in {entry.name}, {why}" if health == "NoNodes" else f"{entry.name} is {health.lower()}"
    if entry.failed_over and not subject.is_deleting:
        return f"{text}: it has no share, and may still run {entry.held}"
    return text


def is_recorded(subject: Subject, recorded: StoredPlacement | None) -> bool:
    """Whether the hub holds all that the members are about to be told."""
    if recorded is None or (recorded.is_leaving and not subject.is_deleting):
        return False
    status = recorded.placement.status
    orders = {each.name: (each.replicas, each.held, each.revision, each.completions) for each in status.clusters}
    return (
        subject.is_deleting == (status.reason == "Deleting")
        and subject.trial.marks == recorded.marks
        and subject.basis.measured == status.basis.measured
        and subject.objects.keys() <= {each.ref for each in status.objects}
        and all(
            orders.get(name) == (each.replicas, each.held, each.revision, each.completions)
            for name, each in subject.entries.items()
        )
    )


def record(subject: Subject, placement: Placement, recorded: StoredPlacement | None) -> Write | None:
    """A merge patch replaces lists whole, and its resource version refuses a writer whose view is behind."""
    ref, status = placement_ref(subject.ref), placement.status
    is_news = recorded is None or recorded.placement.status.reason != status.reason
    if is_news and status.reason in _WORTH_A_WARNING and all(each.reason != status.reason for each in subject.notes):
        subject.notes.append(Note(status.reason, status.message, is_warning=True))
    fields = _with_marks(_plain(placement), subject.trial.marks)
    meta = fields["metadata"] | {"namespace": ref.namespace, "name": ref.name, "finalizers": [_FINALIZER]}
    body = fields | {"apiVersion": PLACEMENT.api_version, "kind": PLACEMENT.kind, "metadata": meta}
    if recorded is None:
        write = bring_in_step(HUB, body, None)
    else:
        before = _with_marks(_plain(recorded.placement), recorded.marks)
        change = with_whole_fields(merge_patch(before, fields), fields)
        write = _patch(ref, recorded, change) if change or subject.notes else None
    holder = holder_of(subject.spec)
    crd = resource_of(holder) if subject.is_deleting and holder != subject.ref[:2] else ""
    return write and write._replace(notes=tuple(subject.notes), unless_uninstalling=crd)


def discard(subject: Subject, recorded: StoredPlacement) -> Write:
    ref = placement_ref(subject.ref)
    if recorded.is_leaving:
        return _patch(ref, recorded, {}, finalizers=None)
    return Write(HUB, "delete", PLACEMENT.api_version, ref, {"preconditions": {"resourceVersion": recorded.version}})


def merge_patch(before: dict[str, object], after: dict[str, object]) -> dict[str, object]:
    change: dict[str, object] = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if (old := before.get(key)) != value:
            change[key] = merge_patch(old, value) if isinstance(old, dict) and isinstance(value, dict) else value
    return change


def _patch(ref: Ref, recorded: StoredPlacement, change: Body, **meta: object) -> Write:
    meta |= change.get("metadata", {}) | {"resourceVersion": recorded.version}
    return Write(HUB, "patch", PLACEMENT.api_version, ref, change | {"metadata": meta})


def _with_marks(fields: Body, marks: Mapping[str, str]) -> Body:
    meta = fields["metadata"]
    return fields | {"metadata": meta | {"annotations": meta.get("annotations", {}) | dict(marks)}}


def _plain(placement: Placement) -> Body:
    """The reason is written even when it is the default, for the printer column."""
    fields = msgspec.json.decode(msgspec.json.encode(placement))
    fields.setdefault("status", {})["reason"] = placement.status.reason
    return with_spare_basis(fields)
