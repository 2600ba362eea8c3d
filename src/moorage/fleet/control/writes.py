"""The one write that brings a copy in step. `fleet apply` and `fleet run` change a member in no other way."""

from typing import Literal, NamedTuple

from moorage.api.documents import DEFINITION, NAMESPACE, Body, Document, Ref, annotation
from moorage.api.storage import PersistentVolumeClaim
from moorage.fleet.control.copies import REVISION, SUSPEND, Copy, kind_of, takes_edits
from moorage.fleet.decide.handover import ASKED

HUB = ""
"""In place of a member's name."""
_NO_SUCH_VERSION = "1"
"""An apply with this resource version creates an object, and fails if there is one."""
NEVER_DELETED = {
    NAMESPACE,
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    DEFINITION,
}
"""Deleting one of these would destroy more than Moorage made."""


class Note(NamedTuple):
    """Becomes an event."""

    reason: str
    text: str
    is_warning: bool = False


class Write(NamedTuple):
    cluster: str
    verb: Literal["apply", "patch", "merge", "patch status", "delete"]
    api_version: str
    ref: Ref
    body: Body
    """It names the object's uid or version, so it cannot hit another object of the same name."""
    notes: tuple[Note, ...] = ()
    """About the object, once the write has succeeded."""
    unless_uninstalling: str = ""
    """The name of a CRD that must not be on its way out."""


def may_write(copy: Copy | None, fleet: str, *, take_over: bool) -> bool:
    """A namespace is shared by nature, so someone else's is used as it is, and never taken over."""
    return copy is None or copy.fleet == fleet or (take_over and kind_of(copy.body) != NAMESPACE)


def bring_in_step(cluster: str, wanted: Body, copy: Copy | None, *, keeps_count: bool = False) -> Write | None:
    """`wanted` is marked, and has its count. With `keeps_count`, as under an autoscaler, only a new copy gets it."""
    if copy is None:
        return _write(cluster, "apply", wanted, wanted, resourceVersion=_NO_SUCH_VERSION)
    if copy.is_leaving:
        return None
    if copy.kind.runs_once or copy.kind.scales_itself(wanted.get("spec") or {}):
        return _steer(cluster, wanted, copy, keeps_count)
    field = copy.kind.count_field
    is_counted = not field or keeps_count or copy.replicas == wanted["spec"][field]
    # A record that is out of date would pass a later reduction off as a scale-down. A missing one does no harm.
    is_counted &= annotation(copy.body, ASKED) in ("", annotation(wanted, ASKED))
    if is_counted and copy.revision == annotation(wanted, REVISION) and not copy.has_drifted_from(wanted):
        return None
    if not (field and keeps_count):
        return _write(cluster, "apply", wanted, wanted, uid=copy.uid)
    spec = {key: value for key, value in wanted["spec"].items() if key != field}
    if f"f:{field}" not in (copy.own_fields or {}).get("f:spec", {}):
        return _write(cluster, "apply", wanted, wanted | {"spec": spec}, uid=copy.uid)
    # Until the autoscaler first acts the count is ours alone, and leaving it out would reset it to 1.
    body = wanted | {"spec": spec | {field: copy.replicas}}
    return _write(cluster, "apply", wanted, body, uid=copy.uid, resourceVersion=copy.version)


def rescale(cluster: str, copy: Copy, replicas: int) -> Write | None:
    """For a copy that has to keep its template."""
    field = copy.kind.count_field
    if field is None or copy.replicas == replicas or copy.is_leaving:
        return None
    return _write(cluster, "patch", copy.body, {"spec": {field: replicas}}, uid=copy.uid)


def remove(cluster: str, copy: Copy, *, leaves_work: bool = True) -> Write | None:
    if copy.is_leaving or kind_of(copy.body) in NEVER_DELETED:
        return None
    # The runs that a schedule has started are left to finish.
    propagation = "Orphan" if leaves_work and copy.kind.runs else "Background"
    options = {"preconditions": {"uid": copy.uid}, "propagationPolicy": propagation}
    return Write(cluster, "delete", copy.body["apiVersion"], Document(copy.body).ref, options)


def keep(cluster: str, claim: PersistentVolumeClaim, namespace_uid: str) -> Write:
    """Its namespace becomes one more of its owners. The garbage collector deletes only what has lost them all."""
    meta = claim.metadata
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": meta.namespace, "uid": namespace_uid}
    body = {"metadata": {"uid": meta.uid, "ownerReferences": [owner]}}
    return Write(cluster, "merge", claim.api_version, Ref("", claim.kind, meta.namespace, meta.name), body)


def as_seen(write: Write, copy: Copy) -> Write:
    """The write fails if the copy has changed at all since, so what was removed is what was decided on."""
    holder = "preconditions" if write.verb == "delete" else "metadata"
    return write._replace(body=write.body | {holder: write.body[holder] | {"resourceVersion": copy.version}})


def _steer(cluster: str, wanted: Body, copy: Copy, keeps_count: bool) -> Write | None:
    """Of what has started, only the count and suspension may change, unless its own operator takes edits."""
    if Copy(wanted).fleet != copy.fleet:
        marks = {key: wanted["metadata"][key] for key in ("labels", "annotations")}
        return _write(cluster, "patch", wanted, {"metadata": marks}, uid=copy.uid)
    count_field, suspend_field = copy.kind.count_field, copy.kind.suspend_field
    if copy.is_finished:
        return None
    if not count_field:
        # A queueing system or an autoscaler in the member edits it too, so what has drifted is left alone.
        is_edited = takes_edits(copy.kind) and copy.revision != annotation(wanted, REVISION)
        return _write(cluster, "apply", wanted, wanted, uid=copy.uid) if is_edited else None
    # A queueing system in the member may suspend it too, so only a change on the hub is passed on.
    if (suspend := annotation(wanted, SUSPEND)) != annotation(copy.body, SUSPEND):
        change = {"metadata": {"annotations": {SUSPEND: suspend}}, "spec": {suspend_field: suspend == "true"}}
        return _write(cluster, "patch", wanted, change, uid=copy.uid)
    return None if keeps_count else rescale(cluster, copy, wanted["spec"][count_field])


def _write(cluster: str, verb: Literal["apply", "patch"], about: Body, body: Body, **conditions: str) -> Write:
    body = body | {"metadata": body.get("metadata", {}) | conditions}
    return Write(cluster, verb, about["apiVersion"], Document(about).ref, body)
