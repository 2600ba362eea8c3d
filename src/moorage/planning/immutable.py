"""Updates that the API server refuses, because they change a field that is fixed once the object exists."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import fields, replace

from moorage.api import devices, policy, storage
from moorage.api.controllers import Service
from moorage.api.documents import Body, map_at
from moorage.api.findings import Code, Finding, path_of
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.quantity import format_quantity
from moorage.api.storage import PersistentVolumeClaim, StorageClass
from moorage.manifests import Manifests
from moorage.manifests.documents import to_plain
from moorage.manifests.overlay import to_fields
from moorage.manifests.templates import without_defaults
from moorage.workloads.admission.defaults import map_containers, with_defaults
from moorage.workloads.admission.device_validation import invalidity
from moorage.workloads.kinds import kind_of
from moorage.workloads.kinds.contract import Fixed

_ONE_DEVICE = {"allocationMode": "ExactCount", "count": 1}
_OF_REQUESTS: dict[str, Body] = {
    "exactly": _ONE_DEVICE,
    "firstAvailable": _ONE_DEVICE,
    "tolerations": {"operator": "Equal"},
}
_FIXED: dict[type[Object], Fixed] = {
    PersistentVolumeClaim: Fixed(
        ("spec.*", "spec.resources.limits"),
        but=("spec.resources", "spec.volumeAttributesClassName"),
        once_set=("spec.volumeName", "spec.storageClassName"),
    ),
    storage.PersistentVolume: Fixed(
        ("spec.*",),
        but=(
            *("spec.accessModes", "spec.capacity", "spec.claimRef", "spec.mountOptions", "spec.storageClassName"),
            *("spec.persistentVolumeReclaimPolicy", "spec.volumeAttributesClassName"),
        ),
        once_set=("spec.nodeAffinity",),
    ),
    StorageClass: Fixed(
        ("provisioner", "parameters", "reclaimPolicy", "volumeBindingMode"),
        defaults={"": {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"}},
    ),
    storage.CSIDriver: Fixed(
        ("spec.attachRequired", "spec.volumeLifecycleModes"),
        defaults={"spec": {"attachRequired": True, "volumeLifecycleModes": ["Persistent"]}},
    ),
    storage.CSIStorageCapacity: Fixed(("nodeTopology", "storageClassName")),
    storage.VolumeAttachment: Fixed(("spec.*",)),
    devices.ResourceClaim: Fixed(("spec.devices",), defaults=_OF_REQUESTS),
    devices.ResourceClaimTemplate: Fixed(("spec.spec", "spec.metadata"), defaults=_OF_REQUESTS),
    devices.ResourceSlice: Fixed(("spec.driver", "spec.nodeName", "spec.pool.name")),
    policy.PriorityClass: Fixed(
        ("value", "preemptionPolicy"), defaults={"": {"preemptionPolicy": "PreemptLowerPriority", "value": 0}}
    ),
    policy.RuntimeClass: Fixed(("handler",)),
    policy.ResourceQuota: Fixed(("spec.scopes",)),
    Node: Fixed(once_set=("spec.podCIDR", "spec.providerID")),
}
# Every stored object has these, so a dump without them has been trimmed.
_NEVER_EMPTY = ("containers", "accessModes", "provisioner")
# A snapshot leaves out the parameters for their drivers.
_WITH_PARAMETERS = (devices.DeviceClaim, devices.ResourceClaimSpec)
_UNREAD = object()


def refused_updates(manifests: Manifests) -> Iterator[Finding]:
    for stored, raw, updated in manifests.updates():
        update = _Update(stored, raw, updated, manifests.raw(updated))
        reasons = []
        if changed := update.changed_fields():
            reasons.append(
                f"{', '.join(changed)} cannot be changed, unless the {stored.kind} is deleted and made again"
            )
        if isinstance(stored, PersistentVolumeClaim) and isinstance(updated, PersistentVolumeClaim):
            reasons += _refused_resize(stored, updated, manifests)
        if updated.api_version == devices.VERSION and (fault := invalidity(updated)) and not invalidity(stored):
            reasons.append(fault)
        for reason in reasons:
            yield Finding(Code.REFUSED, path_of(updated), f"{manifests.location(updated)}: {reason}")


class _Update:
    """What came straight from a server is compared in full. Of a snapshot or a trimmed dump, only what it shows."""

    def __init__(self, stored: Object, raw: bytes | None, updated: Object, updated_raw: bytes | None) -> None:
        if isinstance(stored, Pod) and isinstance(updated, Pod):
            stored, updated, raw, updated_raw = _comparable(stored), _comparable(updated), None, None
        self._stored, self._updated = stored, updated
        self._before: Body = to_plain(raw) if raw else to_fields(stored)
        self._after: Body = to_plain(updated_raw) if updated_raw else to_fields(updated)
        self._is_whole = bool(raw) and "resourceVersion" in map_at(self._before, "metadata")

    def changed_fields(self) -> list[str]:
        fixed = self._fixed()
        paths = dict.fromkeys(path for pattern in (*fixed.paths, *fixed.once_set) for path in self._expand(pattern))
        return [
            path
            for path in paths
            if path not in fixed.but
            and (path not in fixed.once_set or _at(self._before, path))
            and self._is_changed(path, fixed)
        ]

    def _fixed(self) -> Fixed:
        if isinstance(self._stored, Service):
            # The server keeps an address that a manifest omits, and a snapshot has a stand-in for it.
            is_given = self._is_whole and _at(self._after, "spec.clusterIP")
            is_kept = _at(self._after, "spec.type") != "ExternalName"
            return Fixed(once_set=("spec.clusterIP",) if is_given and is_kept else ())
        return _FIXED.get(type(self._stored)) or kind_of(self._stored).fixed_fields(self._stored, self._updated)

    def _expand(self, pattern: str) -> list[str]:
        if not pattern.endswith(".*"):
            return [pattern]
        holder = pattern.split(".")[:-1]
        return [".".join((*holder, key)) for key in map_at(self._before, *holder) | map_at(self._after, *holder)]

    def _is_changed(self, path: str, fixed: Fixed) -> bool:
        before, after, ignored = _at(self._before, path), _at(self._after, path), ""
        if before == after:
            return False
        if not self._is_whole:
            if (modelled := _modelled(self._stored, path)) is _UNREAD:
                # A snapshot writes stand-ins for what it does not keep.
                if before is None or "omitted" in str(before):
                    return False
            elif modelled is None or (not modelled and path.endswith(_NEVER_EMPTY)):
                return False
            else:
                before, after = to_fields(modelled), to_fields(_modelled(self._updated, path))
                ignored = "parameters" if isinstance(modelled, _WITH_PARAMETERS) else "annotations"
        holder, name = ["", *path.split(".")][-2:]
        before, after = (without_defaults({name: each}, holder, ignored, fixed.defaults) for each in (before, after))
        return before != after


def _at(body: Body, path: str) -> Any:
    *holder, name = path.split(".")
    return map_at(body, *holder).get(name)


def _modelled(value: Any, path: str) -> Any:
    for key in path.split("."):
        names = {each.encode_name: each.name for each in fields(value)} if isinstance(value, Struct) else {}
        if key not in names:
            return _UNREAD
        value = getattr(value, names[key])
    return value


def _comparable(pod: Pod) -> Pod:
    """A pod's images can change."""
    return Pod(pod.metadata, map_containers(with_defaults(pod.spec), lambda each: replace(each, image="")))


def _refused_resize(
    stored: PersistentVolumeClaim, updated: PersistentVolumeClaim, manifests: Manifests
) -> Iterator[str]:
    if not stored.size or updated.size == stored.size:
        return
    field = "spec.resources.requests.storage"
    if stored.status.phase not in ("", "Bound"):
        yield f"{field} cannot be changed until the claim is bound"
    elif updated.size < stored.size:
        # A growth that has not come about may be taken back in part.
        if updated.size <= stored.status.capacity.get("storage", stored.size):
            yield f"{field} cannot shrink from {format_quantity(stored.size)} to {format_quantity(updated.size)}"
    elif stored.spec.storage_class_name == "" and not stored.class_name:
        yield f"{field} cannot grow, because the claim has no StorageClass"
    elif isinstance(found := manifests.find(StorageClass, stored.class_name), StorageClass):  # noqa: SIM102
        if not found.allow_volume_expansion:
            yield f"{field} cannot grow, because StorageClass {found.key} does not set allowVolumeExpansion"
