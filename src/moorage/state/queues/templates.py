"""What Kueue charges for a pod. It reads a workload's templates, and so misses what is added to the pods."""

from moorage.api.queues.owner_kinds import OF_RAY, READ_FROM_PODS
from moorage.state.pods import Work
from moorage.state.traits import Demand


def charged_requests(work: Work, demand: Demand) -> dict[str, int]:
    if demand.templated is None or work.key.kind in READ_FROM_PODS:
        return demand.requests
    return demand.templated.of_ray if work.key.kind in OF_RAY else demand.templated.of_others
