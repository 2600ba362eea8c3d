"""Prefers nodes that already have the pod's images, the more so the larger and the more widespread those are."""

import numpy as np

from moorage.framework.filters import MAX_SCORE, FixedScorer, Scorer
from moorage.framework.internal_plugin import InternalPlugin
from moorage.state.arrays import Numbers, floor_divide, read_only
from moorage.state.pods import PodRecord

_WORTHLESS_BELOW = 23 * 2**20
_FULL_MARKS_PER_CONTAINER = 1000 * 2**20


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


class ImageLocality(InternalPlugin):
    name = "ImageLocality"
    reads_only_rules = True

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        images = pod.traits.images
        present = tuple([image for image in map(_tagged, images) if self.cluster.image_sizes(image)])
        if not present:
            return None
        key = (self.name, present, len(images))
        return FixedScorer(key, self.cluster.derived(key, lambda: self._scores(present, len(images))))

    def _scores(self, images: tuple[str, ...], containers: int) -> Numbers:
        nodes = self.cluster.node_count
        saved = np.zeros(nodes)
        for image in images:
            sizes = self.cluster.image_sizes(image)
            first_reported = next(iter(sizes.values()))
            saved[self.cluster.rows_with_image(image)] += int(first_reported * (len(sizes) / nodes))
        full = _FULL_MARKS_PER_CONTAINER * containers
        return read_only(
            floor_divide(MAX_SCORE * (saved.clip(_WORTHLESS_BELOW, full) - _WORTHLESS_BELOW), full - _WORTHLESS_BELOW)
        )
