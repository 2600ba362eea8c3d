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
        # In a large cluster most images are on too few nodes to be worth a point, so their pods share one vector.
        if sum([max(0, self._worth(image)) for image in present]) <= _WORTHLESS_BELOW:
            return FixedScorer((), self.cluster.derived(self.name, lambda: np.zeros(self.cluster.node_count)))
        key = (self.name, present, len(images))
        return FixedScorer(key, self.cluster.derived(key, lambda: self._scores(present, len(images))))

    def _worth(self, image: str) -> int:
        """The size that was reported first, times the share of the nodes that have the image."""
        sizes = self.cluster.image_sizes(image)
        return int(next(iter(sizes.values())) * (len(sizes) / self.cluster.node_count))

    def _scores(self, images: tuple[str, ...], containers: int) -> Numbers:
        saved = np.zeros(self.cluster.node_count)
        for image in images:
            saved[self.cluster.rows_with_image(image)] += self._worth(image)
        full = _FULL_MARKS_PER_CONTAINER * containers
        return read_only(
            floor_divide(MAX_SCORE * (saved.clip(_WORTHLESS_BELOW, full) - _WORTHLESS_BELOW), full - _WORTHLESS_BELOW)
        )
