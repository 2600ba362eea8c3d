"""Whether two pod templates are the same to a controller, in the fields that scheduling does not read too."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from moorage.api.documents import Body
from moorage.api.meta import Object
from moorage.api.quantity import parse_quantity
from moorage.manifests.collection import Manifests
from moorage.manifests.documents import text_at, to_plain
from moorage.manifests.overlay import to_fields
from moorage.workloads.kinds import KINDS, kind_of
from moorage.workloads.kinds.contract import WorkloadKind

SANITIZED = "moorage.dev/sanitized"

_FREE_FORM = frozenset({"labels", "annotations", "nodeSelector", "matchLabels"})
_EMPTY_SELECTS_ALL = frozenset({"labelSelector", "namespaceSelector"})
_PROBE = {
    "timeoutSeconds": 1,
    "periodSeconds": 10,
    "successThreshold": 1,
    "failureThreshold": 3,
    "initialDelaySeconds": 0,
}
_CONTAINER = {
    "terminationMessagePath": "/dev/termination-log",
    "terminationMessagePolicy": "File",
    **dict.fromkeys(("stdin", "stdinOnce", "tty"), False),
}
# What the API server fills in or leaves out, by the name of the field that holds it.
_DEFAULTS: dict[str, Body] = {
    "spec": {
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "terminationGracePeriodSeconds": 30,
        "volumeMode": "Filesystem",
        **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC"), False),
    },
    **dict.fromkeys(("containers", "initContainers"), _CONTAINER),
    **dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"), _PROBE),
    **{name: {"defaultMode": 0o644} for name in ("configMap", "secret", "downwardAPI", "projected")},
    **{name: {"readOnly": False} for name in ("volumeMounts", "persistentVolumeClaim", "nfs")},
    "ports": {"protocol": "TCP", "hostPort": 0},
    "httpGet": {"path": "/", "scheme": "HTTP"},
    "fieldRef": {"apiVersion": "v1"},
    "resourceFieldRef": {"divisor": 0},
    "serviceAccountToken": {"expirationSeconds": 3600},
    "iscsi": {"iscsiInterface": "default", "readOnly": False},
    "rbd": {"pool": "rbd", "user": "admin", "keyring": "/etc/ceph/keyring", "readOnly": False},
    "azureDisk": {"cachingMode": "ReadWrite", "fsType": "ext4", "kind": "Shared", "readOnly": False},
}


def without_defaults(fields: Body, name: str, ignored: str, defaults: Mapping[str, Mapping[str, Any]]) -> object:
    """In a form that is equal wherever a server would store the same. `name` is that of the field that holds them."""
    known = _DEFAULTS | {key: {**_DEFAULTS.get(key, {}), **each} for key, each in defaults.items()}
    return _plain(fields, name, ignored, known)


class Templates:
    """What the files did to the workloads that they were laid over."""

    def __init__(self, manifests: Manifests) -> None:
        self._manifests = manifests

    def earlier(self, workload: Object) -> Object | None:
        found = self._manifests.earlier(workload)
        return found[0] if found else workload if self._manifests.earlier(self._lender(workload)) else None

    def is_edited(self, workload: Object) -> bool:
        workload = self._lender(workload)
        found = self._manifests.earlier(workload)
        return found is not None and self._differ(*found, workload)

    def differ(self, revision: Object, workload: Object) -> bool:
        return self._differ(revision, self._manifests.raw(revision), self._lender(workload))

    def is_deleted(self, kind: type[Object], key: str) -> bool:
        return (kind, key) in self._manifests.deleted

    def update_revision(self, workload: Object) -> str:
        return text_at(self._manifests.raw(workload) or b"{}", "status", "updateRevision")

    def _lender(self, workload: Object) -> Object:
        """The object that holds its template, which is usually itself."""
        named = kind_of(workload).lender(workload)
        found = self._manifests.find(named[0], f"{workload.metadata.namespace}/{named[1]}") if named else None
        return found or workload

    def _differ(self, stored: Object, raw: bytes | None, workload: Object) -> bool:
        given, kind = self._manifests.raw(workload), kind_of(workload)
        if not raw or not given or self._has_snapshot or SANITIZED in stored.metadata.annotations:
            # A snapshot keeps only what scheduling reads, and few annotations.
            return _are_revisions(kind, to_fields(stored), to_fields(workload), "annotations")
        return _are_revisions(kind, to_plain(raw), to_plain(given))

    @cached_property
    def _has_snapshot(self) -> bool:
        types = {kind.revisions for kind in KINDS.values()}
        return any(type(each) in types and SANITIZED in each.metadata.annotations for each in self._manifests.objects)


def _are_revisions(kind: WorkloadKind[Any], before: Body, after: Body, ignored: str = "") -> bool:
    parts = kind.compared(before.get("spec") or {}, after.get("spec") or {})
    old, new = (_plain(each, "", ignored, _DEFAULTS | kind.defaults) for each in parts)
    return bool(old != new)


def _plain(value: Any, name: str, ignored: str, known: dict[str, Body]) -> Any:
    """Without defaults and empty fields, and with quantities as numbers."""
    if isinstance(value, list):
        # A device claim's requests are a list, and hold no quantities.
        return [_plain(each, "request" if name == "requests" else name, ignored, known) for each in value]
    if not isinstance(value, dict):
        return _amount(value) if name in ("sizeLimit", "divisor") else value
    if name in _FREE_FORM:
        return {key: item or "" for key, item in value.items() if not key.endswith("pod-template-hash")}
    if name in ("requests", "limits", "overhead"):
        return {key: _amount(item) for key, item in value.items()}
    defaults = known.get(name, {})
    if isinstance(image := value.get("reference" if name == "image" else "image"), str):
        defaults = defaults | dict.fromkeys(("imagePullPolicy", "pullPolicy"), _pull_policy(image))
    if "serviceAccount" in value:
        account = value.get("serviceAccountName") or value["serviceAccount"]
        value = value | {"serviceAccount": None, "serviceAccountName": account}
    kept = {}
    for key, given in value.items():
        item = _plain(given, key, ignored, known)
        is_empty = item in (None, "", []) or (item == {} and key not in _EMPTY_SELECTS_ALL)
        # Something is ignored only where a snapshot is compared, and not every snapshot has an emptyDir's medium.
        is_ignored = key == ignored or (ignored and (name, key) == ("emptyDir", "medium"))
        if not is_ignored and not is_empty and item != defaults.get(key):
            kept[key] = item
    return kept


def _amount(value: Any) -> Any:
    with suppress(ValueError, TypeError):
        return parse_quantity(value)
    return value


def _pull_policy(image: str) -> str:
    name, _, digest = image.partition("@")
    tag = name.rpartition("/")[2].partition(":")[2]
    return "Always" if tag == "latest" or not (tag or digest) else "IfNotPresent"
