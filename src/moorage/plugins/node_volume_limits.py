"""Keeps the volumes attached to a node within each CSI driver's limit."""

from collections.abc import Hashable, Iterator

import numpy as np

from moorage.framework.filters import WITH_VOLUMES, Filter, Interest
from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Rejection, Room
from moorage.state.arrays import Numbers, Rows, count_rows
from moorage.state.attachments import CsiVolume
from moorage.state.changes import Cause
from moorage.state.pods import PodRecord
from moorage.state.views import StorageView


class _Attachable(Filter):
    judges_nodes_apart = True

    def __init__(self, storage: StorageView, volumes: set[CsiVolume]) -> None:
        self._storage, self._volumes = storage, volumes

    def reject(self, rows: Rows) -> Iterator[Rejection]:
        over = np.zeros(count_rows(rows), bool)
        for _, new, spare in self._by_driver(rows):
            over |= (new > 0) & (new > spare)
        yield Rejection(over, "node(s) exceed max volume count")

    def room(self, rows: Rows) -> Room:
        return Room(self.unlimited_where_passing(rows), exact=False)

    def notices(self, other: PodRecord) -> bool:
        return other.has_volumes

    def welcomes(self, other: PodRecord) -> bool:
        return not self._volumes.isdisjoint(self._storage.volumes_of(other))

    def interest(self) -> Interest:
        return Interest(crowds=[WITH_VOLUMES])

    def details(self, row: int) -> Iterator[str]:
        for driver, new, spare in self._by_driver(slice(row, row + 1)):
            if new[0] > max(spare[0], 0):
                yield f"can attach {max(spare[0], 0):.0f} more volumes of {driver}, and the pod brings {new[0]}"

    def _by_driver(self, rows: Rows) -> Iterator[tuple[str, Numbers, Numbers]]:
        for driver in sorted({volume.driver for volume in self._volumes}):
            if (spare := self._storage.spare_attachments(driver)) is not None:
                new = np.sum(
                    [self._storage.needs_attaching(each)[rows] for each in self._volumes if each.driver == driver], 0
                )
                yield driver, new, spare[rows]


class NodeVolumeLimits(InternalPlugin):
    name = "NodeVolumeLimits"
    judges_only_allocations = True
    wakes_on = Cause.CLAIM | Cause.STORAGE

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return ()

    def pre_filter(self, pod: PodRecord) -> Filter | None:
        if not pod.has_volumes:
            return None
        storage = self.cluster.storage
        limited = {each for each in storage.volumes_of(pod) if storage.spare_attachments(each.driver) is not None}
        return _Attachable(storage, limited) if limited else None
