"""How many volumes each CSI driver has attached to each node, and how many it may."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from moorage.api.storage import (
    CSINode,
    DiskSources,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from moorage.state.arrays import Mask, Numbers
from moorage.state.census import Census
from moorage.state.marks import claim_mark
from moorage.state.nodes import NodeTable
from moorage.state.pods import PodRecord
from moorage.state.storage import Storage, StorageObject

_MIGRATED = "storage.alpha.kubernetes.io/migrated-plugins"
# In-tree plugin: its field in a volume, the field there that names the disk, and the CSI driver that took it over.
_IN_TREE = {
    "kubernetes.io/aws-ebs": ("aws_elastic_block_store", "volume_id", "ebs.csi.aws.com"),
    "kubernetes.io/gce-pd": ("gce_persistent_disk", "pd_name", "pd.csi.storage.gke.io"),
    "kubernetes.io/azure-disk": ("azure_disk", "disk_uri", "disk.csi.azure.com"),
    "kubernetes.io/cinder": ("cinder", "volume_id", "cinder.csi.openstack.org"),
    "kubernetes.io/portworx-volume": ("portworx_volume", "volume_id", "pxd.portworx.com"),
}


class CsiVolume(NamedTuple):
    driver: str
    handle: str
    in_tree: str = ""
    """The in-tree plugin that it names. It then counts only on nodes that have migrated that plugin."""


class Attachments:
    """A node is recounted when it is read after a change to its pods' volumes."""

    def __init__(
        self, nodes: NodeTable, storage: Storage, census: Census, pods_on: Callable[[str], Iterable[PodRecord]]
    ) -> None:
        self._nodes, self._storage, self._census, self._pods_on = nodes, storage, census, pods_on
        self._attached_to: dict[str, dict[str, VolumeAttachment]] = {}
        self.forget_counts()

    def forget_counts(self) -> None:
        self._stale: set[int] | None = None  # None stands for every row.
        self._length = 0
        self._spare: dict[str, Numbers] = {}
        self._migrated: dict[str, Mask] = {}
        # What each row's count rests on: its CSI volumes, and the names of the PersistentVolumes that were looked up.
        self._in_use: dict[int, set[CsiVolume | str]] = {}
        self._rows_using: dict[CsiVolume | str, set[int]] = {}

    @property
    def is_counted(self) -> bool:
        """Whether only the nodes that changed are left to count."""
        return self._stale is not None

    def doubt(self, rows: Iterable[int]) -> None:
        if self._stale is not None:
            self._stale.update(rows)

    def follow(self, before: StorageObject | None, after: StorageObject | None) -> None:
        """Take in a change to a storage object."""
        for source in filter(None, (before, after)):
            if isinstance(source, VolumeAttachment):
                on_node = self._attached_to.setdefault(source.spec.node_name, {})
                if source is after:
                    on_node[source.key] = source
                elif on_node.pop(source.key, None) and not on_node:
                    del self._attached_to[source.spec.node_name]
                self._doubt_node(source.spec.node_name)
            elif isinstance(source, CSINode):
                self._doubt_node(source.key)
            elif isinstance(source, PersistentVolumeClaim):
                self.doubt(self._census.rows_marked(claim_mark(source.key)))
            elif isinstance(source, PersistentVolume):
                self.doubt(self._rows_using.get(source.key, ()))
        if _provisioner(before) != _provisioner(after):
            self.forget_counts()

    def volumes_of(self, pod: PodRecord) -> set[CsiVolume]:
        volumes = {volume for disk in pod.disks for volume in _in_tree(disk)}
        for use in pod.volume_claims:
            if claim := self._storage.claims.get(use.key):
                volumes.update(self._of_claim(claim))
        return volumes

    def spare(self, driver: str) -> Numbers | None:
        """How many more volumes the driver can attach to each node; None if no node limits it."""
        self.catch_up()
        return self._spare.get(driver)

    def needs_attaching(self, volume: CsiVolume) -> Mask:
        self.catch_up()
        needed = np.ones(len(self._nodes), bool)
        if volume.in_tree:
            needed &= self._migrated.get(volume.in_tree, False)
        needed[list(self._rows_using.get(volume, ()))] = False
        return needed

    def _doubt_node(self, name: str) -> None:
        if name in self._nodes.row_of:
            self.doubt([self._nodes.row_of[name]])

    def _of_claim(self, claim: PersistentVolumeClaim) -> list[CsiVolume]:
        if volume := self._storage.volumes.get(claim.spec.volume_name):
            return self._of_volume(volume)
        storage_class = self._storage.classes.get(claim.class_name)
        if storage_class is None:
            return []
        provisioner, handle = storage_class.provisioner, f"claim {claim.key}"
        if provisioner in _IN_TREE:
            return [CsiVolume(_IN_TREE[provisioner][2], handle, provisioner)]
        return [CsiVolume(provisioner, handle)]

    @staticmethod
    def _of_volume(volume: PersistentVolume) -> list[CsiVolume]:
        csi = volume.spec.csi
        return [CsiVolume(csi.driver, csi.volume_handle)] if csi else _in_tree(volume.spec)

    def _volume_names(self, node: str) -> list[str]:
        claims = (self._storage.claims.get(use.key) for pod in self._pods_on(node) for use in pod.volume_claims)
        attached = [each.spec.source.persistent_volume_name for each in self._attached_to.get(node, {}).values()]
        return [*attached, *(claim.spec.volume_name for claim in claims if claim)]

    def catch_up(self) -> None:
        if self._stale is None:
            self._stale = {self._nodes.row_of[name] for name in self._storage.csi_nodes if name in self._nodes.row_of}
        if self._length != len(self._nodes):
            self._length = length = len(self._nodes)
            # Any new row is stale, so it does not matter what it is filled with.
            self._spare = {key: np.resize(column, length) for key, column in self._spare.items()}
            self._migrated = {key: np.resize(column, length) for key, column in self._migrated.items()}
        while self._stale:
            self._recount(self._stale.pop())

    def _recount(self, row: int) -> None:
        for volume in self._in_use.pop(row, ()):
            self._rows_using[volume].remove(row)
            if not self._rows_using[volume]:
                del self._rows_using[volume]
        if row >= self._length:
            return
        for spare in self._spare.values():
            spare[row] = np.inf
        for migrated in self._migrated.values():
            migrated[row] = False
        name = self._nodes.names[row]
        csi_node = self._storage.csi_nodes.get(name)
        if csi_node is None:
            return
        plugins = set(csi_node.metadata.annotations.get(_MIGRATED, "").split(","))
        for plugin in plugins & _IN_TREE.keys():
            _column(self._migrated, plugin, len(self._nodes), False)[row] = True
        used = {volume for pod in self._pods_on(name) if pod.has_volumes for volume in self.volumes_of(pod)}
        used = {volume for volume in used if not volume.in_tree or volume.in_tree in plugins}
        self._in_use[row] = {*used, *self._volume_names(name)}
        for volume in self._in_use[row]:
            self._rows_using.setdefault(volume, set()).add(row)
        attached = {(volume.driver, volume.handle) for volume in used}
        for attachment in self._attached_to.get(name, {}).values():
            source = self._storage.volumes.get(attachment.spec.source.persistent_volume_name)
            if source and source.spec.csi:
                attached.add((attachment.spec.attacher, source.spec.csi.volume_handle))
        for driver in csi_node.spec.drivers:
            if (limit := driver.allocatable.count) is not None:
                taken = sum(each == driver.name for each, _ in attached)
                _column(self._spare, driver.name, len(self._nodes), np.inf)[row] = limit - taken


def _provisioner(source: StorageObject | None) -> str | None:
    return source.provisioner if isinstance(source, StorageClass) else None


def _column(columns: dict[str, Numbers], key: str, length: int, fill: float) -> Numbers:
    if key not in columns:
        columns[key] = np.full(length, fill)
    return columns[key]


def _in_tree(source: DiskSources) -> list[CsiVolume]:
    return [
        CsiVolume(driver, getattr(disk, identity), plugin)
        for plugin, (field, identity, driver) in _IN_TREE.items()
        if (disk := getattr(source, field))
    ]
