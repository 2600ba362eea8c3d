"""Removes what a server assigned from an object, and keeps every field that a person wrote."""

import json
from collections.abc import Callable, Iterable
from copy import deepcopy

from moorage.api.documents import Body, maps_in
from moorage.api.meta import LAST_APPLIED

_SIGNS_OF_STORAGE = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "selfLink")
_ASSIGNED_METADATA = (*_SIGNS_OF_STORAGE, "ownerReferences", "deletionTimestamp", "deletionGracePeriodSeconds")
_ASSIGNED_ANNOTATIONS = (
    LAST_APPLIED,
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "batch.kubernetes.io/job-tracking",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "kubernetes.io/service-account.uid",
    "pv.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
)
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name")


def cleaned(original: Body) -> Body:
    """A copy. A map that this empties stays, so that an override can still add to it."""
    body = deepcopy(original)
    meta, written = body["metadata"], _as_written(original)
    if clean := _BY_KIND.get((body["apiVersion"], body["kind"])):
        clean(body, written)
    _keep_if_written(meta, _at(written, "metadata"), "finalizers")
    annotations = _at(meta, "annotations")
    _remove(annotations, [key for key in annotations if key.startswith(_ASSIGNED_ANNOTATIONS)])
    _remove(meta, _ASSIGNED_METADATA)
    _remove(body, ["status"])
    return body


def _as_written(body: Body) -> Body:
    """What a person is known to have written: all of a manifest, and of a stored object what kubectl last applied."""
    if not any(map(body["metadata"].get, _SIGNS_OF_STORAGE)):
        return body
    try:
        return dict(json.loads(_at(body, "metadata", "annotations")[LAST_APPLIED]))
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _service(body: Body, written: Body) -> None:
    spec, chosen = _at(body, "spec"), _at(written, "spec")
    if spec.get("clusterIP") != "None":
        _keep_if_written(spec, chosen, "clusterIP")
    _keep_if_written(spec, chosen, "clusterIPs", "healthCheckNodePort")
    if spec.get("ipFamilyPolicy") in (None, "SingleStack"):
        _keep_if_written(spec, chosen, "ipFamilies", "ipFamilyPolicy")
    chosen_ports = [port.get("nodePort") for port in maps_in(chosen.get("ports"))]
    for port in maps_in(spec.get("ports")):
        if port.get("nodePort") not in chosen_ports and not _has_owned_node_port(body, port):
            _remove(port, ["nodePort"])


def _has_owned_node_port(service: Body, port: Body) -> bool:
    """Server-side apply leaves no annotation, but a node port that the server picked has no manager."""
    key = json.dumps({"port": port.get("port"), "protocol": port.get("protocol", "TCP")}, separators=(",", ":"))
    return any("f:nodePort" in _at(each, f"k:{key}") for each in maps_in(service["metadata"].get("managedFields")))


def _job(body: Body, _: Body) -> None:
    spec = _at(body, "spec")
    if not spec.get("manualSelector") and spec.pop("selector", None):
        _remove(_at(body, "metadata", "labels"), _JOB_LABELS)
        _remove(_at(spec, "template", "metadata", "labels"), _JOB_LABELS)


def _claim(body: Body, _: Body) -> None:
    if "pv.kubernetes.io/bound-by-controller" in _at(body, "metadata", "annotations"):
        _remove(_at(body, "spec"), ["volumeName"])


def _pod(body: Body, written: Body) -> None:
    _keep_if_written(_at(body, "spec"), _at(written, "spec"), "nodeName", "priority", "preemptionPolicy", "overhead")


def _namespace(body: Body, written: Body) -> None:
    _keep_if_written(body, written, "spec")
    _remove(_at(body, "metadata", "labels"), ["kubernetes.io/metadata.name"])


def _service_account(body: Body, _: Body) -> None:
    if secrets := list(maps_in(body.get("secrets"))):
        generated = f"{body['metadata']['name']}-token-"
        body["secrets"] = [each for each in secrets if not str(each.get("name")).startswith(generated)]


def _secret(body: Body, _: Body) -> None:
    # The token is a credential for the cluster that issued it. Each member fills in its own.
    if body.get("type") == "kubernetes.io/service-account-token":
        _remove(_at(body, "data"), ["token", "ca.crt", "namespace"])


_BY_KIND: dict[tuple[str, str], Callable[[Body, Body], None]] = {
    ("batch/v1", "Job"): _job,
    ("v1", "Namespace"): _namespace,
    ("v1", "PersistentVolumeClaim"): _claim,
    ("v1", "Pod"): _pod,
    ("v1", "Secret"): _secret,
    ("v1", "Service"): _service,
    ("v1", "ServiceAccount"): _service_account,
}


def _at(fields: Body, *path: str) -> Body:
    """The map at this path, or an empty one."""
    for key in path:
        fields = found if isinstance(found := fields.get(key), dict) else {}
    return fields


def _keep_if_written(fields: Body, written: Body, *keys: str) -> None:
    """For fields that either a person or a server can set."""
    for key in keys:
        if key in written:
            fields[key] = written[key]
        else:
            fields.pop(key, None)


def _remove(fields: Body, keys: Iterable[str]) -> None:
    for key in keys:
        fields.pop(key, None)
