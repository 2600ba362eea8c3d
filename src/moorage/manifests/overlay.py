"""Laying an object over an earlier one of the same name.

This is kubectl apply's three-way merge: what is given is set, what was applied before and is now omitted is removed,
and what others wrote stays. Only the record of what was applied before has to be inferred at times.
"""

from functools import cache
from typing import Any

import msgspec

from moorage.api.documents import Body, map_at
from moorage.api.meta import LAST_APPLIED, Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.quantity import ResourceList, format_quantity
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.manifests.documents import to_plain
from moorage.workloads.kinds import kind_of

_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
# Admission and controllers write into the specs of these, so an omission says nothing.
_COMPLETED_BY_CLUSTER = frozenset({Node, PersistentVolume, PersistentVolumeClaim})
_KEPT_IF_OMITTED = {
    "metadata": ("name", "namespace", "uid", "creationTimestamp", "ownerReferences"),
    "spec": ("selector", "nodeName", "volumeName", "claimRef"),
}
_MERGED_BY_NAME = frozenset({"containers", "initContainers", "volumes"})
_struct_fields = cache(msgspec.structs.fields)


def lay_over(old: Body, new: Body, kind: type[Object]) -> Body:
    if _uid(old) and _uid(new) and _uid(old) != _uid(new):
        return new  # It was deleted and made again between two snapshots.
    workload, kept_if_omitted = kind_of(kind), dict(_KEPT_IF_OMITTED)
    if workload.has_scale and workload.count_field:
        kept_if_omitted["spec"] += (workload.count_field,)  # An autoscaler may own it.
    # `kubectl create --dry-run` and charts write `creationTimestamp: null` and `replicas:`, meaning nothing by it.
    given = _without(new, "status") | {
        section: {key: value for key, value in map_at(new, section).items() if value is not None or key not in kept}
        for section, kept in kept_if_omitted.items()
        if section in new
    }
    applied = _without(_applied_before(old, new, kind), "status", "apiVersion", "kind")
    for section, kept in kept_if_omitted.items():
        omitted = [key for key in kept if key not in map_at(given, section)]
        applied[section] = _without(map_at(applied, section), *omitted)
    merged = _merge(applied, old, given)

    if _uid(new) and new.get("status"):
        merged["status"] = new["status"]
    # The server ignores an applied status. A node's is taken, because no other field can say what size it is.
    elif new.get("status") and (kind is Node or not _uid(old)):
        merged["status"] = _merge({}, map_at(old, "status"), new["status"])
    if kind is Pod and _uid(old) and not _uid(new):
        _keep_tolerations(map_at(old, "spec"), map_at(merged, "spec"))
    return merged


def is_later_dump(old: Body, new: Body) -> bool:
    """An edited copy of a dumped object has the same uid and generation, and is a change like any manifest."""
    before, after = (map_at(each, "metadata").get("generation") for each in (old, new))
    return bool(_uid(new)) and (_uid(old) != _uid(new) or before != after)


def _applied_before(old: Body, new: Body, kind: type[Object]) -> Body:
    workload = kind_of(kind)
    *holder, field = workload.pods_path
    if field in map_at(old, "spec", *holder) and field not in map_at(new, "spec", *holder):
        return {}  # A fragment, such as a new number of replicas, can only be meant as a patch.
    if not _uid(old) or _uid(new):
        return old  # Two manifests or two snapshots, of which the second says everything.
    try:
        recorded = to_plain(map_at(old["metadata"], "annotations").get(LAST_APPLIED, "").encode())
    except (ValueError, AttributeError):
        recorded = None
    if isinstance(recorded, dict):
        return recorded
    # Helm and server-side apply leave no such record, yet they too remove a constraint that the manifest has dropped.
    is_completed = kind in _COMPLETED_BY_CLUSTER or workload.is_completed_by_server
    return {} if is_completed else {"spec": _less_restart(map_at(old, "spec"))}


def _less_restart(spec: Body) -> Body:
    """`kubectl rollout restart` wrote this annotation, so no manifest has dropped it."""
    restart = {"template": {"metadata": {"annotations": {_RESTARTED_AT: ""}}}}
    return _merge(restart, spec, {})


def _merge(applied: Body, old: Body, new: Body) -> Body:
    merged = {}
    for key, value in old.items():
        if key in new or key not in applied:
            merged[key] = value
        elif isinstance(value, dict) and (rest := _merge(map_at(applied, key), value, {})):
            merged[key] = rest
    for key, value in new.items():
        if value is None and key in old:
            del merged[key]
        elif isinstance(value, dict):
            merged[key] = _merge(map_at(applied, key), map_at(old, key), value)
        elif key in _MERGED_BY_NAME and (by_name := _by_name(value)) and len(by_name) == len(value):
            before, current = _by_name(applied.get(key)), _by_name(old.get(key))
            merged[key] = [_merge(before.get(name, {}), current.get(name, {}), each) for name, each in by_name.items()]
            merged[key] += [each for name, each in current.items() if name not in by_name and name not in before]
        else:
            merged[key] = value
    return merged


def _keep_tolerations(old_spec: Body, spec: Body) -> None:
    """Admission adds tolerations, and an existing pod cannot lose one."""
    if earlier := old_spec.get("tolerations"):
        spec["tolerations"] = earlier + [each for each in spec.get("tolerations") or () if each not in earlier]


def _by_name(entries: Any) -> dict[str, Body]:
    if not isinstance(entries, list):
        return {}
    return {each["name"]: each for each in entries if isinstance(each, dict) and isinstance(each.get("name"), str)}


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
    if isinstance(value, tuple):
        return [to_fields(each) for each in value]
    return msgspec.to_builtins(value)
