"""An object in a member: whose it is, and how far it has come."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import msgspec

from moorage.api.documents import SECRET, Body, Document
from moorage.api.kinds import group_of
from moorage.fleet.decide.handover import ASKED
from moorage.fleet.decide.once import JOB, runs_once

MANAGER = "moorage"
FLEET_LABEL = "moorage.dev/fleet"
REVISION = "moorage.dev/revision"
SUSPEND = "moorage.dev/suspend"

_ROLLING = {("apps", "Deployment"), ("apps", "StatefulSet"), ("leaderworkerset.x-k8s.io", "LeaderWorkerSet")}
_REPLICATED = {*_ROLLING, ("apps", "ReplicaSet"), ("", "ReplicationController")}
_DAEMON_SET = ("apps", "DaemonSet")


def kind_of(body: Body) -> tuple[str, str]:
    return group_of(body["apiVersion"]), body["kind"]


def count_field_of(body: Body) -> str | None:
    kind = kind_of(body)
    return "replicas" if kind in _REPLICATED else "parallelism" if kind == JOB else None


def digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def counted(body: Body, share: int, completions: int | None = None) -> Body:
    """An autoscaled workload is rendered without a count, but a new copy starts with its share."""
    field = count_field_of(body)
    counts = ({field: share} if field else {}) | ({} if completions is None else {"completions": completions})
    return body | {"spec": body["spec"] | counts} if counts else body


def without_counts(body: Body) -> Body:
    """Without what changes as shares do."""
    field = count_field_of(body)
    if field is None:
        return body
    counts = (field, "completions", "suspend") if kind_of(body) == JOB else (field,)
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
    if kind_of(body) == JOB:
        notes[SUSPEND] = str(bool(body["spec"].get("suspend"))).lower()
    labels, annotations = (meta.get("labels") or {}) | {FLEET_LABEL: fleet}, (meta.get("annotations") or {}) | notes
    return body | {"metadata": meta | {"labels": labels, "annotations": annotations}}


def annotation(body: Body, key: str) -> str:
    return str((body["metadata"].get("annotations") or {}).get(key, ""))


class Copy:
    """Of someone else's object, `body` may hold only the metadata and the count."""

    def __init__(self, body: Body) -> None:
        self.body, self._kind = body, kind_of(body)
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
        field = count_field_of(self.body)
        return int(self._spec.get(field, 1)) if field else 1

    @property
    def ready(self) -> int:
        """As its controller last said, which may have been before the last change."""
        status = self._status
        if self._kind in _REPLICATED:
            return min(self.replicas, int(status.get("readyReplicas", 0)))
        if self._kind == JOB:
            # A Job near its end needs fewer pods than its parallelism.
            succeeded, ready = status.get("succeeded", 0), int(status.get("ready", 0))
            left = self._spec.get("completions", self.replicas + succeeded) - succeeded
            return self.replicas if ready >= min(left, self.replicas) else ready
        if self._kind == _DAEMON_SET:
            return int("observedGeneration" in status and status["numberReady"] >= status["desiredNumberScheduled"])
        if runs_once(self._kind):
            is_running = self._phase == "Running" and (self._kind[1] == "Job" or self._holds("Ready"))
            return int(is_running or self._phase in ("Succeeded", "Completed"))
        return 1

    @property
    def is_observed(self) -> bool:
        """Whether its status speaks of its present spec, as far as can be told."""
        generation = self._meta.get("generation", 0)
        return bool(self._status.get("observedGeneration", generation) >= generation)

    @property
    def is_rolled_out(self) -> bool:
        status, wanted = self._status, self.replicas
        if self._kind in _ROLLING:
            is_updated = status.get("updatedReplicas", 0) >= max(wanted, status.get("replicas", 0))
        elif self._kind == _DAEMON_SET:
            is_updated = status.get("updatedNumberScheduled", 0) >= status.get("desiredNumberScheduled", 0)
        else:
            is_updated = True
        return bool(is_updated and self.is_observed and self.ready >= wanted)

    @property
    def is_finished(self) -> bool:
        has_ended = self._phase in ("Succeeded", "Failed", "Completed", "Terminated")
        return runs_once(self._kind) and (has_ended or self._holds("Complete") or self._holds("Failed"))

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

    @property
    def _phase(self) -> str:
        return str(self._status.get("phase") or (self._status.get("state") or {}).get("phase"))

    def _holds(self, condition: str) -> bool:
        conditions = self._status.get("conditions") or ()
        return any((each.get("type"), each.get("status")) == (condition, "True") for each in conditions)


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
