"""The free volumes of one storage class, as columns."""

from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from moorage.api.selectors import NodeSelector
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim, suits
from moorage.state.arrays import Indexes, Mask
from moorage.state.cache import BoundedCache
from moorage.state.nodes import NodeTable


class VolumePool:
    """Volumes are numbered from the smallest, so a node's best volume is its lowest number."""

    def __init__(self, volumes: Iterable[PersistentVolume], nodes: NodeTable) -> None:
        self.volumes = sorted(volumes, key=lambda volume: (volume.size, volume.key))
        self.none = len(self.volumes)
        self._number_of = {volume.key: number for number, volume in enumerate(self.volumes)}
        self._open = np.ones(len(self.volumes), bool)
        self._node_count = len(nodes)
        self._suitable: BoundedCache[bytes, Mask] = BoundedCache(64)
        # A site is one node affinity: a host for a local volume, a zone for many others.
        sites: dict[NodeSelector | None, int] = {}
        affinities = (volume.spec.node_affinity.required for volume in self.volumes)
        self._site_of = np.array([sites.setdefault(each, len(sites)) for each in affinities], np.intp)
        reach = [np.flatnonzero(nodes.matching(each, by_name=False)) for each in sites]
        self._pair_sites = np.repeat(np.arange(len(sites)), [len(rows) for rows in reach])
        self._pair_rows = np.concatenate([np.empty(0, np.intp), *reach])
        self._site_count = len(sites)

    def set_open(self, volume: str, is_open: bool) -> None:
        if volume in self._number_of:
            self._open[self._number_of[volume]] = is_open

    def best_for(self, claim: PersistentVolumeClaim, taken: Sequence[Indexes]) -> Indexes:
        """For each node, the number of the smallest volume that suits the claim, or `none`.

        `taken` holds the answers for the pod's earlier claims, which cannot have the same volume.
        """
        best = np.full(self._node_count, self.none)
        candidates = self._open & self._suitable_for(claim)
        # Earlier claims took at most len(taken) volumes of a site, so its first few are all that can matter.
        for _ in range(len(taken) + 1):
            numbers = np.flatnonzero(candidates)
            first_at_site = np.full(self._site_count, self.none)
            np.minimum.at(first_at_site, self._site_of[numbers], numbers)
            candidates[first_at_site[first_at_site != self.none]] = False
            offers = first_at_site[self._pair_sites]
            for earlier in taken:
                offers[earlier[self._pair_rows] == offers] = self.none
            np.minimum.at(best, self._pair_rows, offers)
        return best

    def _suitable_for(self, claim: PersistentVolumeClaim) -> Mask:
        key = msgspec.json.encode(claim.spec)
        if key not in self._suitable:
            self._suitable.keep(key, np.array([suits(volume, claim) for volume in self.volumes], bool))
        return self._suitable[key]
