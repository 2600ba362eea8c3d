"""An object in a member: whose it is, and how far it has come."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import msgspec

from moorage.api.documents import SECRET, Body, Document, annotation
from moorage.api.kinds import group_of
from moorage.fleet.decide.handover import ASKED
from moorage.fleet.decide.optional_kinds import is_optional
from moorage.workloads.kinds import kind_for
from moorage.workloads.kinds.contract import WorkloadKind

MANAGER = "moorage"
FLEET_LABEL = "moorage.dev/fleet"
REVISION = "moorage.dev/revision"
SUSPEND = "moorage.dev/suspend"


def kind_of(body: Body) -> tuple[str, str]:
    return group_of(body["apiVersion"]), body["kind"]


def workload_kind(body: Body) -> WorkloadKind[Any]:
    return kind_for(kind_of(body))


def takes_edits(kind: WorkloadKind[Any]) -> bool:
    """Whether only its operator knows what may change, so every edit is passed on."""
    return kind.count_field is None and is_optional(kind.key[0])


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def with_share(body: Body, share: int, completions: int | None = None) -> Body:
    """An autoscaled workload is rendered without a count, but a new copy starts with its share."""
    kind = workload_kind(body)
    given = (kind.count_field, share), (kind.completions_field, completions)
    counts = {field: count for field, count in given if field and count is not None}
    return body | {"spec": body["spec"] | counts} if counts else body


def without_counts(body: Body) -> Body:
    """Without what changes as shares do."""
    kind = workload_kind(body)
    if kind.count_field is None:
        return body
    counts = kind.count_field, kind.completions_field, kind.suspend_field
    meta = body["metadata"]
    if annotation(body, ASKED):
        notes = {key: value for key, value in meta["annotations"].items() if key != ASKED}
        meta = {key: value for key, value in (meta | {"annotations": notes}).items() if value}
    return body | {"metadata": meta, "spec": {key: value for key, value in body["spec"].items() if key not in counts}}


def marked(body: Body, fleet: str) -> Body:
    """With the label that makes it this fleet's, and a digest of all but its counts."""
    if kind_of(body) == SECRET and body.get("stringData"):
        # The server moves these to `data`, where nobody would own them, and drift would go unseen.
        encoded = {key: b64encode(str(text).encode()).decode() for key, text in body["stringData"].items()}
        body = {key: value for key, value in body.items() if key != "stringData"}
        body["data"] = (body.get("data") or {}) | encoded
    meta = body["metadata"]
    notes = {REVISION: digest(without_counts(body))}
    if (kind := workload_kind(body)).count_field and (field := kind.suspend_field):
        notes[SUSPEND] = str(bool(body["spec"].get(field))).lower()
    labels, annotations = (meta.get("labels") or {}) | {FLEET_LABEL: fleet}, (meta.get("annotations") or {}) | notes
    return body | {"metadata": meta | {"labels": labels, "annotations": annotations}}


class Copy:
    """Of someone else's object, `body` may hold only the metadata and the count."""

    def __init__(self, body: Body) -> None:
        self.body, self.kind = body, workload_kind(body)
        self._meta: Mapping[str, Any] = body["metadata"]
        self._spec: Mapping[str, Any] = body.get("spec") or {}
        self._status: Mapping[str, Any] = body.get("status") or {}
        self.uid: str = self._meta.get("uid", "")
        self.version: str = self._meta.get("resourceVersion", "")
        self.fleet = Document(body).labels.get(FLEET_LABEL)
        self.revision = annotation(body, REVISION)
        self.is_leaving = bool(self._meta.get("deletionTimestamp"))

    @property
    def replicas(self) -> int:
        field = self.kind.count_field
        return int(self._spec.get(field, 1)) if field else 1

    @property
    def ready(self) -> int:
        """As its controller last said, which may have been before the last change."""
        return self.kind.ready(self.replicas, self._spec, self._status)

    @property
    def is_observed(self) -> bool:
        """Whether its status speaks of its present spec, as far as can be told."""
        generation = self._meta.get("generation", 0)
        return bool(self._status.get("observedGeneration", generation) >= generation)

    @property
    def is_rolled_out(self) -> bool:
        return self.kind.is_updated(self.replicas, self._status) and self.is_observed and self.ready >= self.replicas

    @property
    def is_finished(self) -> bool:
        return self.kind.has_ended(self._status)

    @property
    def own_fields(self) -> Body | None:
        """The tree of the fields that we applied and that nobody has changed since."""
        for entry in self._meta.get("managedFields") or ():
            if (entry.get("manager"), entry.get("operation"), entry.get("subresource", "")) == (MANAGER, "Apply", ""):
                return dict(entry.get("fieldsV1") or {})
        return None

    def has_drifted_from(self, wanted: Body) -> bool:
        """Whoever changes or removes a field takes it from us.

        Values are not compared, because servers and webhooks rewrite them: `0.5` comes back as `500m`.
        """
        fields = {key: value for key, value in without_counts(wanted).items() if key not in ("apiVersion", "kind")}
        fields["metadata"] = {key: fields["metadata"].get(key) for key in ("labels", "annotations")}
        own = self.own_fields
        return own is None or not _covers(own, fields)


def _covers(tree: Body, value: Any) -> bool:
    """Whether a FieldsV1 tree holds every field of the value. An empty tree holds a value whole."""
    if not tree or not isinstance(value, dict | list):
        return True
    if isinstance(value, dict):
        given = ((f"f:{key}", each) for key, each in value.items() if _says_something(each))
        return all(key in tree and _covers(tree[key], each) for key, each in given)
    entries = [(msgspec.json.decode(key[2:]), below) for key, below in tree.items() if key != "."]
    return all(any(_is_entry_of(key, each) and _covers(below, each) for key, below in entries) for each in value)


def _is_entry_of(key: Any, item: Any) -> bool:
    """A key may hold a default that the item leaves out, such as a port's protocol."""
    if isinstance(key, dict) and isinstance(item, dict):
        return all(item.get(field, value) == value for field, value in key.items())
    return bool(key == item)


def _says_something(value: Any) -> bool:
    return any(map(_says_something, value.values())) if isinstance(value, dict) else value not in (None, [])
