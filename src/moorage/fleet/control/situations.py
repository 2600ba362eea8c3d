"""What the controller sees of a subject in each member, in the terms from which every driver derives a situation."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from moorage.api.documents import Ref
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.writes import may_write
from moorage.fleet.decide.decision import Situation
from moorage.fleet.decide.situation import Holding, State, situation_of
from moorage.fleet.formats.model import Site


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
    ref, refused, conflicts = subject.ref, {}, []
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
    return Assessment(situation, conflicts)


def _find_claim(observed: Observed, member: str, namespace: str, name: str) -> PersistentVolumeClaim | None:
    view = observed.members.get(member)
    found = view.objects.get(Ref("", PersistentVolumeClaim.kind, namespace, name)) if view else None
    return found if isinstance(found, PersistentVolumeClaim) else None
