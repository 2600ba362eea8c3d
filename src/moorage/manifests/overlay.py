"""Laying an object over an earlier one of the same name.

Where kubectl has recorded what it last applied, this is its merge. Elsewhere that record has to be inferred.
"""

from functools import cache
from typing import Any

import msgspec

from moorage.api.documents import Body, map_at
from moorage.api.kinds import group_of, is_built_in
from moorage.api.meta import LAST_APPLIED, Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.policy import PodDisruptionBudget
from moorage.api.quantity import Quantity, ResourceList, format_quantity
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.manifests.documents import to_plain
from moorage.manifests.identity import is_run_on_every_release
from moorage.manifests.merging import CUSTOM, STRATEGIC, merge
from moorage.workloads.kinds import kind_of

APPLIED = "moorage.dev/applied"
"""In a snapshot, what it would keep of kubectl's record."""
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
# Admission and controllers write into the specs of these, so an omission says nothing.
_COMPLETED_BY_CLUSTER = frozenset({Node, PersistentVolume, PersistentVolumeClaim})
_KEPT_IF_OMITTED = {
    "metadata": ("name", "namespace", "uid", "creationTimestamp", "ownerReferences"),
    "spec": ("selector", "nodeName", "volumeName", "claimRef"),
}
_struct_fields = cache(msgspec.structs.fields)


def lay_over(old: Body, new: Body, kind: type[Object]) -> Body:
    if _uid(old) and _uid(new) and _uid(old) != _uid(new):
        return new  # It was deleted and made again between two snapshots.
    if kind is not Pod and kind_of(kind).runs_once and _uid(old) and not _uid(new) and is_run_on_every_release(new):
        # The last run is deleted first. Under a uid of its own, the next does not count that one's pods.
        return _without(new, "status") | {"metadata": map_at(new, "metadata") | {"uid": f"after-{_uid(old)}"}}
    workload, kept_if_omitted = kind_of(kind), dict(_KEPT_IF_OMITTED)
    recorded = last_applied(old) if _uid(old) and not _uid(new) and not _is_fragment(old, new, kind) else None
    if workload.has_scale and workload.count_field and recorded is None:
        kept_if_omitted["spec"] += (workload.count_field,)  # An autoscaler may own it.
    # `kubectl create --dry-run` and charts write `creationTimestamp: null` and `replicas:`, meaning nothing by it.
    given = _without(new, "status") | {
        section: {key: value for key, value in map_at(new, section).items() if value is not None or key not in kept}
        for section, kept in kept_if_omitted.items()
        if section in new
    }
    applied = _without(_inferred(old, new, kind) if recorded is None else recorded, "status", "apiVersion", "kind")
    for section, kept in kept_if_omitted.items():
        omitted = [key for key in kept if key not in map_at(given, section)]
        applied[section] = _without(map_at(applied, section), *omitted)
    merged = merge(applied, old, given) if recorded is None else _apply(applied, old, given, kind)

    if _uid(new) and new.get("status"):
        merged["status"] = new["status"]
    # The server ignores an applied status. A node's is taken, because no other field can say what size it is.
    elif new.get("status") and (kind is Node or not _uid(old)):
        merged["status"] = merge({}, map_at(old, "status"), new["status"])
    if kind is Pod and _uid(old) and not _uid(new):
        _keep_tolerations(map_at(old, "spec"), map_at(merged, "spec"))
    return merged


def is_later_dump(old: Body, new: Body) -> bool:
    """An edited copy of a dumped object has the same uid and generation, and is a change like any manifest."""
    before, after = (map_at(each, "metadata").get("generation") for each in (old, new))
    return bool(_uid(new)) and (_uid(old) != _uid(new) or before != after)


def _apply(applied: Body, old: Body, given: Body, kind: type[Object]) -> Body:
    # kubectl writes its record among the annotations, so it never omits them all.
    metadata = map_at(given, "metadata")
    given = given | {"metadata": metadata | {"annotations": map_at(metadata, "annotations")}}
    if "spec" not in given and not applied["spec"]:
        applied = _without(applied, "spec")
    merged = merge(applied, old, given, STRATEGIC if is_built_in(group_of(kind.api_version)) else CUSTOM)
    if kind is PodDisruptionBudget and "selector" in map_at(given, "spec"):
        merged["spec"]["selector"] = given["spec"]["selector"]
    if _essence(given) != _essence(applied):
        merged["metadata"]["annotations"][LAST_APPLIED] = msgspec.json.encode(given).decode()
    return merged


def _essence(record: Body) -> Body:
    return _without(record, "apiVersion", "kind") | {"metadata": _without(map_at(record, "metadata"), "namespace")}


def last_applied(stored: Body) -> Body | None:
    annotations = map_at(stored, "metadata", "annotations")
    try:
        recorded = to_plain((annotations.get(LAST_APPLIED) or annotations.get(APPLIED, "")).encode())
    except (ValueError, AttributeError):
        return None
    return recorded if isinstance(recorded, dict) else None


def _is_fragment(old: Body, new: Body, kind: type[Object]) -> bool:
    """Such as a new number of replicas, which can only be meant as a patch."""
    *holder, field = kind_of(kind).pods_path
    return field in map_at(old, "spec", *holder) and field not in map_at(new, "spec", *holder)


def _inferred(old: Body, new: Body, kind: type[Object]) -> Body:
    """What was applied before, for want of a record."""
    if _is_fragment(old, new, kind):
        return {}
    if not _uid(old) or _uid(new):
        return old  # Two manifests or two snapshots, of which the second says everything.
    # Helm and server-side apply leave no such record, yet they too remove a constraint that the manifest has dropped.
    is_completed = kind in _COMPLETED_BY_CLUSTER or kind_of(kind).is_completed_by_server
    return {} if is_completed else {"spec": _less_restart(map_at(old, "spec"))}


def _less_restart(spec: Body) -> Body:
    """`kubectl rollout restart` wrote this annotation, so no manifest has dropped it."""
    restart = {"template": {"metadata": {"annotations": {_RESTARTED_AT: ""}}}}
    return merge(restart, spec, {})


def _keep_tolerations(old_spec: Body, spec: Body) -> None:
    """Admission adds tolerations, and an existing pod cannot lose one."""
    if earlier := old_spec.get("tolerations"):
        spec["tolerations"] = earlier + [each for each in spec.get("tolerations") or () if each not in earlier]


def _without(fields: Body, *keys: str) -> Body:
    return {key: value for key, value in fields.items() if key not in keys}


def _uid(fields: Body) -> Any:
    return map_at(fields, "metadata").get("uid")


def to_fields(value: Any) -> Any:
    """Undo decoding, for a pod whose JSON was not kept. msgspec's own would write quantities as thousandths."""
    if isinstance(value, msgspec.Struct):
        return {
            field.encode_name: to_fields(item)
            for field in _struct_fields(type(value))
            if (item := getattr(value, field.name)) != field.default
        }
    if isinstance(value, ResourceList):
        return {name: format_quantity(amount) for name, amount in value.items()}
    if isinstance(value, Quantity):
        return format_quantity(value)
    if isinstance(value, dict):
        return {key: to_fields(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return [to_fields(each) for each in value]
    return msgspec.to_builtins(value)
