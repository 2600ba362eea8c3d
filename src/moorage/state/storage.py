"""Storage objects, and the choices of volume that the scheduler has made but the API server does not show yet."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moorage.api.storage import (
    SELECTED_NODE,
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
    is_free,
    is_reserved_for,
)
from moorage.state.arrays import Numbers
from moorage.state.nodes import NodeTable
from moorage.state.storage_capacity import ReportedCapacity
from moorage.state.volume_pool import VolumePool

StorageObject = (
    PersistentVolume
    | PersistentVolumeClaim
    | StorageClass
    | CSINode
    | CSIDriver
    | CSIStorageCapacity
    | VolumeAttachment
)


class VolumeChoice(NamedTuple):
    """How an unbound claim gets its volume: this existing one, or with None a new one for the node."""

    claim: PersistentVolumeClaim
    volume: PersistentVolume | None
    node: str


class Storage:
    """No volume is offered to a second claim while a pod relies on its choice."""

    def __init__(self, nodes: NodeTable) -> None:
        self.claims: dict[str, PersistentVolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.classes: dict[str, StorageClass] = {}
        self.csi_nodes: dict[str, CSINode] = {}
        self.drivers: dict[str, CSIDriver] = {}
        self.capacities: dict[str, CSIStorageCapacity] = {}
        self.attachments: dict[str, VolumeAttachment] = {}
        self._nodes = nodes
        self._assumed: dict[str, VolumeChoice] = {}
        self._chosen: set[str] = set()
        self._relying: dict[str, set[str]] = {}
        self._free: dict[str, dict[str, PersistentVolume]] = {}
        self._reserved: dict[str, dict[str, PersistentVolume]] = {}
        self._pools: dict[str, VolumePool] = {}
        self._reports: dict[str, dict[str, CSIStorageCapacity]] = {}
        self._reported: dict[str, ReportedCapacity] = {}

    def put(self, source: StorageObject, *, present: bool = True) -> StorageObject | None:
        """Add, replace or remove an object. Returns the version that was there before."""
        table = self._table_of(source)
        before = table.pop(source.key, None)
        # Pods wait for such an object while it is missing, whereas half of it might let them use the wrong volume.
        if source.unreadable and not isinstance(source, CSINode | CSIDriver | VolumeAttachment):
            present = False
        if present:
            table[source.key] = source
        if isinstance(source, CSIStorageCapacity):
            self._report(before if isinstance(before, CSIStorageCapacity) else None, source if present else None)
        if isinstance(before, PersistentVolume):
            self._unfile(before)
        if isinstance(source, PersistentVolume) and present:
            self._file(source)
        if isinstance(source, PersistentVolumeClaim) and (
            not present or source.spec.volume_name or SELECTED_NODE in source.metadata.annotations
        ):
            choice = self._forget_choice(source.key)
            volume = self.volumes.get(source.spec.volume_name) if choice and present else None
            if volume and not volume.spec.claim_ref:
                # Claims and volumes come on separate watches. This volume is taken, and its own news is on the way.
                self._unfile(volume)
        return before

    def take(self, choice: VolumeChoice, pod: str) -> None:
        """The first choice for a claim stands while any pod relies on it."""
        self._set_open(self._assumed.setdefault(choice.claim.key, choice).volume, False)
        self._relying.setdefault(choice.claim.key, set()).add(pod)

    def free(self, choice: VolumeChoice, pod: str) -> bool:
        """Returns False if there was nothing to free, because the API server shows the claim's volume by now."""
        relying = self._relying.get(choice.claim.key, set())
        if pod not in relying:
            return False
        relying.remove(pod)
        if not relying:
            self._forget_choice(choice.claim.key)
        return True

    def selected_node(self, claim: PersistentVolumeClaim) -> str | None:
        """The node for which the claim's volume is being provisioned."""
        choice = self._assumed.get(claim.key)
        return choice.node if choice and choice.volume is None else claim.metadata.annotations.get(SELECTED_NODE)

    def reserved_for(self, claim: PersistentVolumeClaim) -> Iterator[PersistentVolume]:
        choice = self._assumed.get(claim.key)
        if choice and choice.volume:
            yield choice.volume
        for volume in self._reserved.get(claim.key, {}).values():
            if is_reserved_for(volume, claim) and volume.class_name == claim.class_name:
                yield volume

    def pool(self, class_name: str) -> VolumePool | None:
        if class_name not in self._free:
            return None
        if class_name not in self._pools or self._pools[class_name].is_cluttered:
            self._pools[class_name] = VolumePool(self._free[class_name].values(), self._nodes)
            for volume in self._chosen:
                self._pools[class_name].set_open(volume, False)
        return self._pools[class_name]

    def is_awaited(self, claim: PersistentVolumeClaim) -> bool:
        """Whether a volume names it."""
        return claim.key in self._reserved

    def open_volumes(self, class_name: str) -> list[PersistentVolume]:
        """Those that are free, and that no pod relies on."""
        return [each for key, each in self._free.get(class_name, {}).items() if key not in self._chosen]

    def reports_of(self, class_name: str) -> list[CSIStorageCapacity]:
        return list(self._reports.get(class_name, {}).values())

    def largest_provisionable(self, class_name: str) -> Numbers:
        """In bytes, the largest volume of the class that its driver reports room for on each node; -1 for none."""
        if class_name not in self._reports:
            return np.full(len(self._nodes), -1)
        if class_name not in self._reported or self._reported[class_name].is_cluttered:
            self._reported[class_name] = ReportedCapacity(self._reports[class_name].values(), self._nodes)
        return self._reported[class_name].largest()

    def index_classes(self) -> None:
        """Build now what the first claim of each class would have to wait for."""
        for name, storage_class in self.classes.items():
            if storage_class.volume_binding_mode == "WaitForFirstConsumer":
                if name not in self._pools and (pool := self.pool(name)):
                    pool.catch_up()
                if name in self._reports and name not in self._reported:
                    self.largest_provisionable(name)

    def _report(self, before: CSIStorageCapacity | None, after: CSIStorageCapacity | None) -> None:
        if before:
            del self._reports[before.storage_class_name][before.key]
            if reported := self._reported.get(before.storage_class_name):
                reported.discard(before)
        if after:
            self._reports.setdefault(after.storage_class_name, {})[after.key] = after
            if reported := self._reported.get(after.storage_class_name):
                reported.add(after)
        if before and not self._reports[before.storage_class_name]:
            del self._reports[before.storage_class_name]
            self._reported.pop(before.storage_class_name, None)

    def _forget_choice(self, claim: str) -> VolumeChoice | None:
        self._relying.pop(claim, None)
        if (choice := self._assumed.pop(claim, None)) is not None:
            self._set_open(choice.volume, True)
        return choice

    def _set_open(self, volume: PersistentVolume | None, is_open: bool) -> None:
        if volume is not None:
            self._chosen.discard(volume.key) if is_open else self._chosen.add(volume.key)
            if pool := self._pools.get(self.volumes.get(volume.key, volume).class_name):
                pool.set_open(volume.key, is_open)

    def _file(self, volume: PersistentVolume) -> None:
        if ref := volume.spec.claim_ref:
            self._reserved.setdefault(f"{ref.namespace}/{ref.name}", {})[volume.key] = volume
        elif is_free(volume):
            self._free.setdefault(volume.class_name, {})[volume.key] = volume
            if pool := self._pools.get(volume.class_name):
                pool.add(volume, is_open=volume.key not in self._chosen)

    def _unfile(self, volume: PersistentVolume) -> None:
        ref = volume.spec.claim_ref
        index, key = (self._reserved, f"{ref.namespace}/{ref.name}") if ref else (self._free, volume.class_name)
        if index.get(key, {}).pop(volume.key, None) and not index[key]:
            del index[key]
        if volume.class_name not in self._free:
            self._pools.pop(volume.class_name, None)
        elif pool := self._pools.get(volume.class_name):
            pool.discard(volume.key)

    def _table_of(self, source: StorageObject) -> dict[str, StorageObject]:
        tables = {
            PersistentVolumeClaim: self.claims,
            PersistentVolume: self.volumes,
            StorageClass: self.classes,
            CSINode: self.csi_nodes,
            CSIDriver: self.drivers,
            CSIStorageCapacity: self.capacities,
            VolumeAttachment: self.attachments,
        }
        return tables[type(source)]  # type: ignore[return-value]
