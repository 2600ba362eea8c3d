"""The writes that make claims outlive the replicas that the fleet takes from a member."""

from moorage.api.documents import NAMESPACE, Ref
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.control.writes import Write, keep
from moorage.fleet.decide.claims import claims_of, endangered
from moorage.fleet.decide.handover import must_keep_claims


def unkept(subject: Subject, member: str, observed: Observed) -> list[Write]:
    """The copy may shrink once there are none."""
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
