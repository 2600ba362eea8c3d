"""Keeps pods from sharing a disk that cannot be shared."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from moorage.framework.filters import Filter, Interest
from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Refusal, Rejection, Room
from moorage.state.arrays import Rows, count_rows
from moorage.state.changes import Cause
from moorage.state.marks import Mark, claim_mark, disk_clashes
from moorage.state.pods import PodRecord
from moorage.state.traits import PodMatcher
from moorage.state.views import ClusterView

_CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)


def missing_claim(key: str) -> Refusal:
    return Refusal(f'persistentvolumeclaim "{key.partition("/")[2]}" not found')


class _Unshared(Filter):
    def __init__(self, cluster: ClusterView, disks: list[Mark], sole_claims: list[Mark]) -> None:
        self._cluster, self._disks, self._sole_claims = cluster, disks, sole_claims
        self._marks = frozenset(disks + sole_claims)

    def reject(self, rows: Rows) -> Iterator[Rejection]:
        if self._disks:
            clashing = np.zeros(self._cluster.node_count, bool)
            clashing[[row for mark in self._disks for row in self._cluster.rows_marked(mark)]] = True
            yield Rejection(clashing[rows], "node(s) had no available disk")
        if any(map(self._cluster.rows_marked, self._sole_claims)):
            yield Rejection(np.ones(count_rows(rows), bool), _CLAIM_IN_USE)

    def room(self, rows: Rows) -> Room:
        return Room(self.unlimited_where_passing(rows), exact=False)

    def notices(self, other: PodRecord) -> bool:
        return any(crowd.key in self._marks for crowd in other.crowds)

    def welcomes(self, other: PodRecord) -> bool:
        return False

    def awaited(self) -> Sequence[PodMatcher]:
        return ()

    def interest(self) -> Interest:
        return Interest(crowds=self._marks)

    def details(self, row: int) -> Iterator[str]:
        if user := self._cluster.pod_marked(row, self._disks):
            yield f"runs {user.key}, which has one of the pod's disks"
        for mark in self._sole_claims:
            for other in self._cluster.rows_marked(mark):
                if user := self._cluster.pod_marked(other, [mark]):
                    yield f"cannot have the ReadWriteOncePod claim {mark[1]}, which {user.key} uses"


class VolumeRestrictions(InternalPlugin):
    name = "VolumeRestrictions"
    judges_only_allocations = True
    wakes_on = Cause.CLAIM

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return ()

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        if not pod.has_volumes:
            return None
        sole_claims = []
        for key in (use.key for use in pod.volume_claims if not use.ephemeral):
            claim = self.cluster.storage.claims.get(key)
            if claim is None:
                return missing_claim(key)
            if "ReadWriteOncePod" in claim.spec.access_modes:
                sole_claims.append(claim_mark(key))
        disks = [mark for volume in pod.disks for mark in disk_clashes(volume)]
        return _Unshared(self.cluster, disks, sole_claims) if disks or sole_claims else None
