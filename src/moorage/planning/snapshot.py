"""An input cut down to what scheduling reads, as an ordinary Kubernetes List that is fit to share.

The types in `moorage.api` are the allow-list: a field is kept only if one of them reads it. Annotations, which can
hold anything, have a list of their own. A field that is not kept but that the API server requires gets a stand-in.
"""

import re
from collections.abc import Sequence
from copy import copy as copy_of
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import replace

from moorage.api import devices, disruption, injectors, storage
from moorage.api.autoscalers import KEDA_PAUSED, KEDA_PAUSED_AT
from moorage.api.controllers import Service
from moorage.api.decoding import convert
from moorage.api.documents import Body
from moorage.api.gangs.model import COMPLETION_INDEX
from moorage.api.gpu_shares.names import NODE_ANNOTATIONS, POD_ANNOTATIONS
from moorage.api.mapping import laid_over
from moorage.api.meta import LAST_APPLIED, Object, ObjectMeta
from moorage.api.pod import MIRROR, ContainerStatus
from moorage.api.policy import BudgetStatus, RuntimeClass
from moorage.api.queues import kueue, marks
from moorage.api.ray import KEEPS_FIRST_HEAD, METRICS_PORT
from moorage.api.spark import PLACING_PROPERTIES
from moorage.api.taught import PodSet, Taught
from moorage.manifests import Manifests
from moorage.manifests.config_maps import HOMES
from moorage.manifests.documents import to_plain
from moorage.manifests.overlay import APPLIED, last_applied, to_fields
from moorage.manifests.templates import SANITIZED
from moorage.workloads.gang_notes import FOREIGN_MARKERS
from moorage.workloads.kinds import KINDS, kind_of

_ANNOTATIONS = (
    KEDA_PAUSED,
    KEDA_PAUSED_AT,
    COMPLETION_INDEX,
    "alpha.jobset.sigs.k8s.io/*",
    "deployment.kubernetes.io/revision",
    MIRROR,
    KEEPS_FIRST_HEAD,
    "kueue.x-k8s.io/*",
    "leaderworkerset.sigs.k8s.io/*",
    "moorage.dev/*",
    "resource.kubernetes.io/*",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/group-name",
    *marks.MARKS,
    *NODE_ANNOTATIONS,
    *POD_ANNOTATIONS,
    *FOREIGN_MARKERS,
    "volcano.sh/*",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "storageclass.beta.kubernetes.io/is-default-class",
    "storageclass.kubernetes.io/is-default-class",
    storage.BETA_CLASS,
    storage.BIND_COMPLETED,
    storage.SELECTED_NODE,
)

# Maps that can hold anything too, by the name of their field.
_KEYS_READ = {"rayStartParams": METRICS_PORT, "sparkConf": PLACING_PROPERTIES}

_OMITTED = "omitted"
# Required fields that nothing reads, by the type of their map or the name of the field that holds it.
_STAND_INS: dict[type | str, Body] = {
    BudgetStatus: {"currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0},
    ContainerStatus: {"image": _OMITTED, "imageID": _OMITTED, "ready": False, "restartCount": 0},
    devices.DeviceCondition: {"reason": _OMITTED, "message": _OMITTED, "lastTransitionTime": "1970-01-01T00:00:00Z"},
    devices.OpaqueConfiguration: {"parameters": {_OMITTED: True}},
    kueue.TimedCondition: {"message": _OMITTED},
    kueue.Steering: {"containers": [{"name": _OMITTED}]},
    storage.HostPath: {"path": f"/{_OMITTED}"},
    "azureDisk": {"diskName": _OMITTED},
    "drivers": {"nodeID": _OMITTED},
    "iscsi": {"targetPortal": _OMITTED, "lun": 0},
}


def snapshot(manifests: Manifests, keep_annotations: Sequence[str] = ()) -> Body:
    """`keep_annotations` are shell patterns for the keys of further annotations to keep."""
    pruner = _Pruner((*_ANNOTATIONS, *injectors.ANNOTATIONS, *disruption.ANNOTATIONS, *keep_annotations))
    items = []
    for obj in manifests.objects:
        raw = manifests.raw(obj)
        whole = to_plain(raw) if raw else to_fields(obj)
        fields = (
            pruner.prune_taught(obj, whole) if isinstance(obj, Taught) else pruner.prune(whole, _type_info(type(obj)))
        )
        if kind_of(obj).revised_fields and (record := last_applied(whole)) and _is_valid(record, type(obj)):
            kept = msgspec.json.encode(pruner.prune(record, _type_info(type(obj)))).decode()
            fields["metadata"].setdefault("annotations", {})[APPLIED] = kept
        fields["metadata"].pop("namespace", None)
        if obj.namespaced:
            fields["metadata"]["namespace"] = obj.metadata.namespace
        _complete(obj, fields)
        item = {"apiVersion": obj.api_version, "kind": obj.kind, **fields}
        items.append(home.holding(item) if (home := HOMES.get(type(obj))) else item)
    return {"apiVersion": "v1", "kind": "List", "items": items}


def restore_template_annotations(manifests: Manifests) -> None:
    """Give a snapshot's ReplicaSets the annotations that it dropped, from a manifest of their Deployment.

    A Deployment knows its current ReplicaSet by the template, so it would otherwise seem to start a roll-out.
    """
    keepers = {(kind.revisions, kind.model.kind): kind for kind in KINDS.values() if kind.revisions}
    for position, each in enumerate(manifests.objects):
        owner = each.metadata.controller if SANITIZED in each.metadata.annotations else None
        if owner is None or (kind := keepers.get((type(each), owner.kind))) is None:
            continue
        obj: Any = each
        if workload := manifests.find(kind.model, f"{obj.metadata.namespace}/{owner.name}"):
            given, template = kind.templates(workload)[0].metadata.annotations, obj.spec.template
            dropped = {key: value for key, value in given.items() if not _matches(key, _ANNOTATIONS)}
            metadata = replace(template.metadata, annotations=dropped | template.metadata.annotations)
            manifests.objects[position] = replace(
                obj, spec=replace(obj.spec, template=replace(template, metadata=metadata))
            )


_type_info = cache(inspect.type_info)


def _is_valid(record: Body, kind: type[Object]) -> bool:
    """Anyone may write an annotation, and only what has the kind's shape can be pruned."""
    try:
        convert(record, kind)
    except msgspec.ValidationError:
        return False
    return True


def _matches(key: str, patterns: Sequence[str]) -> bool:
    # It holds the whole object, so not even `*` keeps it.
    return key != LAST_APPLIED and any(fnmatchcase(key, pattern) for pattern in patterns)


def _hollow(item: Any) -> Any:
    return {} if isinstance(item, dict) else item


def _type_at(type_: inspect.Type, place: Sequence[str]) -> inspect.Type | None:
    """None for a field that scheduling does not read."""
    match type_:
        case _ if not place:
            return type_
        case inspect.StructType():
            return next((_type_at(each.type, place[1:]) for each in type_.fields if each.encode_name == place[0]), None)
        case inspect.CollectionType():
            return _type_at(type_.item_type, place)
        case inspect.UnionType():
            return next(filter(None, (_type_at(each, place) for each in type_.types)), None)
        case inspect.DictType() | inspect.CustomType():
            return inspect.AnyType()
    return None


def _with(holder: Any, path: Sequence[str | int], value: Any) -> Any:
    """A copy, with the value merged into whatever is at the path."""
    if not path:
        if isinstance(holder, list) and isinstance(value, list) and len(holder) == len(value):
            return [_with(old, (), new) for old, new in zip(holder, value, strict=True)]
        return laid_over(holder, value)
    step, copy = path[0], copy_of(holder or {})
    copy[step] = _with(copy[step] if isinstance(step, int) else copy.get(step), path[1:], value)
    return copy


class _Pruner:
    def __init__(self, annotations: Sequence[str]) -> None:
        self._keeps = cache(lambda key: _matches(key, annotations))

    def prune(self, value: Any, type_: inspect.Type, name: str = "") -> Any:
        """`value` is plain JSON that has been decoded as `type_`, and `name` is the field that holds it."""
        match value, type_:
            case dict(), inspect.StructType():
                kept = {
                    key: self.prune(item, field.type, key)
                    for field in type_.fields
                    if (item := value.get(key := field.encode_name)) is not None
                }
                for key, stand_in in (_STAND_INS.get(type_.cls) or _STAND_INS.get(name, {})).items():
                    # Only text can hold a secret.
                    kept[key] = given if isinstance(given := value.get(key), int) else stand_in
                return self._metadata(kept) if issubclass(type_.cls, ObjectMeta) else kept
            case list(), inspect.CollectionType():
                return [self.prune(item, type_.item_type, name) for item in value if item is not None]
            case dict(), inspect.DictType():
                keys = (key for key in value if name not in _KEYS_READ or re.fullmatch(_KEYS_READ[name], key))
                return {key: self.prune(value[key], type_.value_type) for key in keys}
            case _, inspect.UnionType():
                for member in type_.types:
                    value = self.prune(value, member, name)
        return value

    def prune_taught(self, obj: Taught, whole: Body) -> Body:
        """Only the fields that its lesson reads, each pruned as the part of a pod set that it becomes."""
        kept: Body = self.prune(whole, _type_info(Object))
        for source, place, value in obj.derived.reads if not obj.derived.fault else ():
            if value is None:
                continue
            if place is None:  # It counts that it is there, and a list's length.
                value = (
                    {} if isinstance(value, dict) else list(map(_hollow, value)) if isinstance(value, list) else value
                )
            elif type_ := _type_at(_type_info(PodSet), place[1:]):
                # One item may stand where a list of them belongs, and a list in a list.
                is_item = isinstance(type_, inspect.CollectionType) and isinstance(value, dict)
                value = self.prune(value, getattr(type_, "item_type") if is_item else type_)  # noqa: B009
            else:
                continue
            kept = _with(kept, source, value)
        return kept

    def _metadata(self, metadata: Body) -> Body:
        metadata.pop("resourceVersion", None)  # An object that has one cannot be created.
        given = metadata.pop("annotations", {})
        kept = {key: value for key, value in given.items() if self._keeps(key)}
        return metadata | {"annotations": kept} if kept else metadata


def _complete(obj: Object, fields: Body) -> None:
    kind = kind_of(obj)
    kind.make_valid(obj, fields)
    if kind.revised_fields:
        fields["metadata"].setdefault("annotations", {})[SANITIZED] = "true"
    match obj:
        case RuntimeClass():
            fields["handler"] = _OMITTED
        case kueue.Workload():
            for pod_set in fields.get("spec", {}).get("podSets", ()):
                pod_set.setdefault("template", {})
        case kueue.ClusterQueue():
            kueue.modernise(fields.get("spec", {}))
        case Service():
            fields.setdefault("spec", {})["clusterIP"] = "None"  # Only a headless Service may have no ports.
        case storage.PersistentVolume() if not (obj.spec.is_disk or obj.spec.csi):
            fields.setdefault("spec", {})["hostPath"] = {"path": f"/{_OMITTED}"}
