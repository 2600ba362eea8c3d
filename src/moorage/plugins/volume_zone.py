"""Keeps a pod in the zones and regions that its volumes' labels name."""

from collections.abc import Hashable, Iterator

import numpy as np

from moorage.api.node import REGION, ZONE
from moorage.api.selectors import Requirement
from moorage.framework.filters import Filter, FixedFilter
from moorage.framework.internal_plugin import InternalPlugin
from moorage.framework.plugin import Refusal, Rejection
from moorage.plugins.volume_restrictions import missing_claim
from moorage.state.arrays import Mask
from moorage.state.changes import Cause
from moorage.state.pods import PodRecord

# Each label, and the one that a node may have in its place.
_LABELS = {
    ZONE: ZONE,
    REGION: REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
}


class VolumeZone(InternalPlugin):
    name = "VolumeZone"
    judges_only_allocations = True
    wakes_on = Cause.CLAIM | Cause.STORAGE

    def room_key(self, pod: PodRecord) -> Hashable | None:
        return ()

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        storage = self.cluster.storage
        limits: list[tuple[str, Requirement, Mask]] = []
        for key in [use.key for use in pod.volume_claims if not use.ephemeral]:
            claim = storage.claims.get(key)
            if claim is None:
                return missing_claim(key)
            if not claim.spec.volume_name:
                continue
            volume = storage.volumes.get(claim.spec.volume_name)
            if volume is None:
                return Refusal(f'persistentvolume "{claim.spec.volume_name}" not found')
            for label in sorted(_LABELS.keys() & volume.metadata.labels.keys()):
                values = frozenset(part.strip() for part in volume.metadata.labels[label].split("__"))
                if "" not in values:
                    requirement = Requirement(label, "In", values)
                    limits.append((volume.key, requirement, self._outside(requirement)))
        if not limits:
            return None

        def details(row: int) -> Iterator[str]:
            return (f"is outside {where}, where volume {name} lies" for name, where, outside in limits if outside[row])

        outside = np.any([outside for _, _, outside in limits], 0)
        return FixedFilter(None, [Rejection(outside, "node(s) had no available volume zone")], details)

    def _outside(self, requirement: Requirement) -> Mask:
        own, substitute = self.cluster.by_label(requirement.key), self.cluster.by_label(_LABELS[requirement.key])
        inside = np.where(own.missing, substitute.accepted_by(requirement), own.accepted_by(requirement))
        # A node with none of the labels is taken to be in a cluster without zones.
        unzoned = np.all([self.cluster.by_label(label).missing for label in _LABELS], 0)
        outside: Mask = ~(inside | unzoned)
        return outside
