"""Removes what a server assigned from an object, and keeps every field that a person wrote."""

import json
from collections.abc import Callable, Iterable
from copy import deepcopy

from moorage.api.documents import Body, map_at, maps_in
from moorage.api.kinds import group_of
from moorage.api.meta import LAST_APPLIED
from moorage.workloads.kinds import kind_for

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


def cleaned(original: Body) -> Body:
    """A copy. A map that this empties stays, so that an override can still add to it."""
    body = deepcopy(original)
    meta, written = body["metadata"], _as_written(original)
    if clean := _BY_KIND.get((body["apiVersion"], body["kind"])):
        clean(body, written)
    kind_for((group_of(body["apiVersion"]), body["kind"])).drop_generated(body)
    _keep_if_written(meta, map_at(written, "metadata"), "finalizers")
    annotations = map_at(meta, "annotations")
    _remove(annotations, [key for key in annotations if key.startswith(_ASSIGNED_ANNOTATIONS)])
    _remove(meta, _ASSIGNED_METADATA)
    _remove(body, ["status"])
    return body


def _as_written(body: Body) -> Body:
    """What a person is known to have written: all of a manifest, and of a stored object what kubectl last applied."""
    if not any(map(body["metadata"].get, _SIGNS_OF_STORAGE)):
        return body
    try:
        return dict(json.loads(map_at(body, "metadata", "annotations")[LAST_APPLIED]))
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _service(body: Body, written: Body) -> None:
    spec, chosen = map_at(body, "spec"), map_at(written, "spec")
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
    return any("f:nodePort" in map_at(each, f"k:{key}") for each in maps_in(service["metadata"].get("managedFields")))


def _claim(body: Body, _: Body) -> None:
    if "pv.kubernetes.io/bound-by-controller" in map_at(body, "metadata", "annotations"):
        _remove(map_at(body, "spec"), ["volumeName"])


def _pod(body: Body, written: Body) -> None:
    _keep_if_written(
        map_at(body, "spec"), map_at(written, "spec"), "nodeName", "priority", "preemptionPolicy", "overhead"
    )


def _namespace(body: Body, written: Body) -> None:
    _keep_if_written(body, written, "spec")
    _remove(map_at(body, "metadata", "labels"), ["kubernetes.io/metadata.name"])


def _service_account(body: Body, _: Body) -> None:
    if secrets := list(maps_in(body.get("secrets"))):
        generated = f"{body['metadata']['name']}-token-"
        body["secrets"] = [each for each in secrets if not str(each.get("name")).startswith(generated)]


def _secret(body: Body, _: Body) -> None:
    # The token is a credential for the cluster that issued it. Each member fills in its own.
    if body.get("type") == "kubernetes.io/service-account-token":
        _remove(map_at(body, "data"), ["token", "ca.crt", "namespace"])


_BY_KIND: dict[tuple[str, str], Callable[[Body, Body], None]] = {
    ("v1", "Namespace"): _namespace,
    ("v1", "PersistentVolumeClaim"): _claim,
    ("v1", "Pod"): _pod,
    ("v1", "Secret"): _secret,
    ("v1", "Service"): _service,
    ("v1", "ServiceAccount"): _service_account,
}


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
