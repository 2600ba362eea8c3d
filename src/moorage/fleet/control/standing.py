"""Members that are neither used nor given up: those that have left, and second names of one cluster."""

from collections.abc import Iterator
from datetime import UTC, datetime

from moorage.api.documents import NAMESPACE, Document, Ref
from moorage.fleet.control.observed import Observed
from moorage.fleet.control.subject import Subject
from moorage.fleet.formats.membership import DISTINCT, ID_NAMESPACE, distinctness, has_left, seen_id
from moorage.fleet.formats.status import ClusterCondition, ClusterStatus


def set_aside(observed: Observed, now: float) -> None:
    """Under two names, a move from one to the other would delete the only copy. So only the senior name is used."""
    left = {name for name, cluster in observed.hub.clusters.items() if has_left(cluster)}
    for name in left:
        if observed.members[name].served:
            observed.members[name].reset()
    ids = {name: found for name in observed.members if (found := _id_of(name, observed))}
    seniors: dict[str, str] = {}
    twins = {}
    for name in sorted(ids, key=lambda each: _seniority(each, ids[each], observed)):
        if (senior := seniors.setdefault(ids[name], name)) != name:
            twins[name] = senior
    observed.healths.set_aside(left, twins, now)


def keep_left_shares(subject: Subject, observed: Observed) -> None:
    """A share in a member that has left is taken to run. All else there is forgotten, since it is never removed."""
    for name in observed.healths.left & subject.entries.keys():
        if share := subject.entries[name].replicas:
            subject.change(name, held=share, ready=share)
        else:
            del subject.entries[name]


def conditions_of(cluster: Document, observed: Observed, now: float) -> Iterator[ClusterCondition]:
    """Which cluster this is, so that `fleet join` and the next leader know it while it is silent."""
    name = cluster.ref.name
    if found := _id_of(name, observed):
        message = f"its namespace {ID_NAMESPACE} has the uid {found}"
        reason = "Duplicate" if name in observed.healths.twins else "Unique"
        earlier = cluster.read("status", ClusterStatus).conditions
        since = next((each.last_transition_time for each in earlier if each.reason == reason), None)
        status = "True" if reason == "Unique" else "False"
        yield ClusterCondition(DISTINCT, status, reason, message, since or datetime.fromtimestamp(int(now), UTC))  # type: ignore[arg-type]


def _id_of(name: str, observed: Observed) -> str:
    if namespace := observed.members[name].objects.get(Ref(*NAMESPACE, "", ID_NAMESPACE)):
        return namespace.metadata.uid
    return seen_id(cluster.body) if (cluster := observed.hub.clusters.get(name)) else ""


def _seniority(name: str, found: str, observed: Observed) -> tuple[bool, str, str]:
    """An old Cluster whose Secret is pointed at another's server must not displace that one."""
    if (cluster := observed.hub.clusters.get(name)) is None:
        return False, "", name
    is_incumbent = seen_id(cluster.body) == found and distinctness(cluster.body)["status"] == "True"
    return not is_incumbent, cluster.metadata.get("creationTimestamp", ""), name
