"""Volumes, claims, the CSI objects that limit them, and the rules by which a volume can serve a claim."""

from typing import Literal

import msgspec

from moorage.api.meta import Count, Model, Object, ObjectMeta
from moorage.api.quantity import NO_RESOURCES, Quantity, ResourceList
from moorage.api.selectors import (
    LabelSelector,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
    compile_selector,
)

NO_PROVISIONER = "kubernetes.io/no-provisioner"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"

AccessMode = Literal["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"]
VolumeMode = Literal["Filesystem", "Block"]


class ClaimResources(Model, frozen=True):
    requests: ResourceList = NO_RESOURCES


class ClaimSpec(Model, frozen=True):
    access_modes: tuple[AccessMode, ...] = ()
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_name: str = ""
    volume_mode: VolumeMode = "Filesystem"
    volume_attributes_class_name: str = ""


class ClaimTemplate(Model, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ClaimSpec = ClaimSpec()


class StorageStatus(Model, frozen=True):
    phase: str = ""
    capacity: ResourceList = NO_RESOURCES


class PersistentVolumeClaim(Object, frozen=True):
    api_version, kind, plural = "v1", "PersistentVolumeClaim", "persistentvolumeclaims"

    spec: ClaimSpec = ClaimSpec()
    status: StorageStatus = StorageStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_CLASS, self.spec.storage_class_name or "")

    @property
    def size(self) -> int:
        return self.spec.resources.requests.get("storage", 0)

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations


class ClaimSource(Model, frozen=True):
    claim_name: str


class EphemeralSource(Model, frozen=True):
    volume_claim_template: ClaimTemplate = ClaimTemplate()


class Disk(Model, frozen=True):
    """The identifying fields of every in-tree disk source."""

    read_only: bool = False
    volume_id: str = msgspec.field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = msgspec.field(default="", name="diskURI")
    volume_path: str = ""
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = "rbd"
    image: str = ""


class DiskSources(Model, frozen=True):
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    vsphere_volume: Disk | None = None
    portworx_volume: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None

    @property
    def is_disk(self) -> bool:
        cloud = self.aws_elastic_block_store or self.gce_persistent_disk or self.azure_disk or self.cinder
        return bool(cloud or self.vsphere_volume or self.portworx_volume or self.iscsi or self.rbd)


class EmptyDir(Model, frozen=True):
    """A drain deletes what it holds."""

    medium: str = ""


class HostPath(Model, frozen=True):
    """Only its presence matters: what a pod wrote there stays behind."""


class Volume(DiskSources, frozen=True):
    """A volume in a pod's spec."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    empty_dir: EmptyDir | None = None
    host_path: HostPath | None = None


class ClaimReference(Model, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(Model, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(Model, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(DiskSources, frozen=True):
    capacity: ResourceList = NO_RESOURCES
    access_modes: tuple[AccessMode, ...] = ()
    claim_ref: ClaimReference | None = None
    storage_class_name: str = ""
    volume_mode: VolumeMode = "Filesystem"
    volume_attributes_class_name: str = ""
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    csi: CsiSource | None = None


class PersistentVolume(Object, frozen=True):
    api_version, kind, plural, namespaced = "v1", "PersistentVolume", "persistentvolumes", False

    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: StorageStatus = StorageStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return self.spec.capacity.get("storage", 0)


class TopologyRequirement(Model, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Model, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    api_version, kind, plural, namespaced = "storage.k8s.io/v1", "StorageClass", "storageclasses", False

    provisioner: str = ""
    volume_binding_mode: Literal["Immediate", "WaitForFirstConsumer"] = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()
    allow_volume_expansion: bool = False

    @property
    def can_provision(self) -> bool:
        return self.provisioner not in ("", NO_PROVISIONER)


class VolumeLimit(Model, frozen=True):
    count: Count | None = None


class CsiNodeDriver(Model, frozen=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()
    topology_keys: tuple[str, ...] | None = None


class CsiNodeSpec(Model, frozen=True):
    drivers: tuple[CsiNodeDriver, ...] = ()


class CSINode(Object, frozen=True):
    api_version, kind, plural, namespaced = "storage.k8s.io/v1", "CSINode", "csinodes", False

    spec: CsiNodeSpec = CsiNodeSpec()


class CsiDriverSpec(Model, frozen=True):
    storage_capacity: bool = False
    attach_required: bool = True


class CSIDriver(Object, frozen=True):
    api_version, kind, plural, namespaced = "storage.k8s.io/v1", "CSIDriver", "csidrivers", False

    spec: CsiDriverSpec = CsiDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    api_version, kind, plural = "storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities"

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class AttachmentSource(Model, frozen=True):
    persistent_volume_name: str = ""


class AttachmentSpec(Model, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object, frozen=True):
    api_version, kind, plural, namespaced = "storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", False

    spec: AttachmentSpec = AttachmentSpec()


def is_reserved_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    ref, meta = volume.spec.claim_ref, claim.metadata
    return ref is not None and (ref.namespace, ref.name) == (meta.namespace, meta.name) and ref.uid in ("", meta.uid)


def is_free(volume: PersistentVolume) -> bool:
    return volume.spec.claim_ref is None and volume.status.phase == "Available"


def is_compatible(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """What must hold even of a volume that is reserved for the claim."""
    return (
        volume.size >= claim.size
        and volume.spec.volume_mode == claim.spec.volume_mode
        and volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        and volume.metadata.deletion_timestamp is None
    )


def suits(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether a free volume may be given to the claim, wherever it lies."""
    return (
        is_compatible(volume, claim)
        and volume.class_name == claim.class_name
        and set(claim.spec.access_modes) <= set(volume.spec.access_modes)
        and (claim.spec.selector is None or compile_selector(claim.spec.selector).matches(volume.metadata.labels))
    )


def allowed_nodes(storage_class: StorageClass) -> NodeSelector | None:
    """Where the class can provision; None for anywhere."""
    if not storage_class.allowed_topologies:
        return None
    return NodeSelector(
        tuple(
            NodeSelectorTerm(tuple(NodeSelectorRequirement(each.key, "In", each.values) for each in expressions))
            for expressions in (term.match_label_expressions for term in storage_class.allowed_topologies)
            if all(each.values for each in expressions)
        )
    )
