"""A workload's situation: which of its shares can change, and which members may have it."""

from typing import NamedTuple

from moorage.api.fleet.documents import maps_in
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.writes import may_write
from moorage.fleet.decision import Situation


class Assessment(NamedTuple):
    situation: Situation
    lost: list[str]
    """The members whose shares are to be placed elsewhere."""
    conflicts: list[str]
    """The members that have someone else's object of that name."""


def may_move(subject: Subject) -> bool:
    """What has state would start afresh in another cluster, so its policy must ask for that."""
    assert subject.document is not None
    has_volumes = any(
        fields.get("persistentVolumeClaim") or fields.get("volumeClaimTemplates")
        for fields in maps_in(subject.document.body.get("spec"))
    )
    return subject.conduct.failover.stateful or not (subject.runs_once or has_volumes)


def assess(subject: Subject, observed: Observed) -> Assessment:
    ref, refused, conflicts = subject.ref, {}, []
    for name, view in observed.members.items():
        if not observed.can_see(name, ref):
            refused[name] = observed.unusable(name) or f"has not listed its {ref.kind}s yet"
        elif not view.served[ref[:2]]:
            refused[name] = f"does not serve {ref.kind}"
        elif subject.workload and not may_write(view.copy(ref), observed.fleet, take_over=subject.conduct.take_over):
            refused[name] = f"has a {ref.kind} of this name that Moorage did not create"
            conflicts.append(name)
    present, pinned, lost = {}, {}, []
    for name, share in subject.shares.items():
        is_given_up = observed.healths.of(name) in ("Lost", "Returning")
        if subject.entries[name].run == "Finished":
            pinned[name] = share
        elif is_given_up and may_move(subject):
            lost.append(name)
        elif is_given_up or observed.unusable(name) or not observed.can_see(name, ref):
            pinned[name] = share
        elif name not in refused:
            present[name] = share
    refused |= {name: "has run it" for name in pinned if name not in refused}
    after_loss = bool(lost or pinned) or any(each.failed_over for each in subject.entries.values())
    has_started = subject.runs_once and bool(subject.shares)
    return Assessment(Situation(present, after_loss, pinned, refused, has_started=has_started), lost, conflicts)
