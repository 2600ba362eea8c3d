"""The free volumes of one storage class, as columns."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from moorage.api.storage import ClaimResources, PersistentVolume, PersistentVolumeClaim, suits
from moorage.state.arrays import Indexes, Mask
from moorage.state.cache import BoundedCache
from moorage.state.nodes import NodeTable
from moorage.state.sites import Sites, site_of

_Rank = tuple[int, str]


class VolumePool:
    """Volumes are numbered from the smallest, so a node's best volume is its lowest number.

    One that goes is only closed. Those that come wait until the pool is next read, and are then merged in.
    """

    def __init__(self, volumes: Iterable[PersistentVolume], nodes: NodeTable) -> None:
        self.volumes: list[PersistentVolume] = []
        self._nodes, self._sites = nodes, Sites(nodes)
        self._ranks: list[_Rank] = []
        self._rank_of: dict[str, _Rank] = {}
        self._waiting = {volume.key: (volume, True) for volume in volumes}
        self._open: Mask = np.empty(0, bool)
        self._site_of: Indexes = np.empty(0, np.intp)
        self._suitable: BoundedCache[bytes, tuple[PersistentVolumeClaim, Mask]] = BoundedCache(64)

    @property
    def none(self) -> int:
        return len(self.volumes)

    @property
    def is_cluttered(self) -> bool:
        """Whether most of its volumes have gone."""
        return len(self.volumes) > 2 * len(self._rank_of) + 16

    def add(self, volume: PersistentVolume, *, is_open: bool) -> None:
        self._waiting[volume.key] = volume, is_open

    def discard(self, volume: str) -> None:
        self.set_open(volume, False)
        self._waiting.pop(volume, None)
        self._rank_of.pop(volume, None)

    def set_open(self, volume: str, is_open: bool) -> None:
        if volume in self._waiting:
            self._waiting[volume] = self._waiting[volume][0], is_open
        elif volume in self._rank_of:
            # A volume that came again stands before its earlier selves.
            self._open[bisect_left(self._ranks, self._rank_of[volume])] = is_open

    def best_for(self, claim: PersistentVolumeClaim, taken: Sequence[Indexes]) -> Indexes:
        """For each node, the number of the smallest volume that suits the claim, or `none`.

        `taken` holds the answers for the pod's earlier claims, which cannot have the same volume.
        """
        pair_sites, pair_rows = self.catch_up()
        best = np.full(len(self._nodes), self.none)
        candidates = self._open & self._suitable_for(claim)
        candidates[: bisect_left(self._ranks, (claim.size, ""))] = False
        # Earlier claims took at most len(taken) volumes of a site, so its first few are all that can matter.
        for rounds_left in range(len(taken), -1, -1):
            numbers = candidates.nonzero()[0]
            first_at_site = np.full(len(self._sites), self.none)
            np.minimum.at(first_at_site, self._site_of[numbers], numbers)
            if rounds_left:
                candidates[first_at_site[first_at_site != self.none]] = False
            offers = first_at_site[pair_sites]
            for earlier in taken:
                offers[earlier[pair_rows] == offers] = self.none
            np.minimum.at(best, pair_rows, offers)
        return best

    def catch_up(self) -> tuple[Indexes, Indexes]:
        """Returns the pairs of a site and a node that reaches it."""
        if self._waiting:
            self._merge()
        return self._sites.pairs()

    def _merge(self) -> None:
        new = sorted([((volume.size, key), volume, is_open) for key, (volume, is_open) in self._waiting.items()])
        self._waiting = {}
        ranks, volumes, opens = zip(*new, strict=True)
        places = [bisect_left(self._ranks, rank) for rank in ranks]
        for earlier, (place, rank, volume) in enumerate(zip(places, ranks, volumes, strict=True)):
            self._ranks.insert(place + earlier, rank)
            self.volumes.insert(place + earlier, volume)
            self._rank_of[rank[1]] = rank
        affinities = [volume.spec.node_affinity.required for volume in volumes]
        numbers = {each: self._sites.number(site_of(each)) for each in dict.fromkeys(affinities)}
        self._site_of = np.insert(self._site_of, places, [numbers[each] for each in affinities])
        self._open = np.insert(self._open, places, opens)
        for key, (claim, suitable) in list(self._suitable.items()):
            self._suitable[key] = claim, np.insert(suitable, places, [suits(volume, claim) for volume in volumes])

    def _suitable_for(self, claim: PersistentVolumeClaim) -> Mask:
        """But for its size, in which claims differ most, and which the volumes' order settles."""
        spec = replace(claim.spec, resources=ClaimResources())
        if (key := msgspec.json.encode(spec)) not in self._suitable:
            claim = replace(claim, spec=spec)
            self._suitable.keep(key, (claim, np.array([suits(volume, claim) for volume in self.volumes], bool)))
        return self._suitable[key][1]
