"""Orders the queue by priority, then by age."""

from moorage.framework.internal_plugin import InternalPlugin
from moorage.state.pods import PodRecord
from moorage.state.seats import NEVER


class PrioritySort(InternalPlugin):
    name = "PrioritySort"

    def queue_sort(self, pod: PodRecord) -> tuple[float, ...]:
        created = pod.source.metadata.creation_timestamp if pod.source else None
        # A pod that exists only in a plan is younger than any real one.
        return -pod.priority, created.timestamp() if created else NEVER
