"""The running pods that no queue admitted, where the input shows that Moorage would be the one to decide on them."""

from collections.abc import Callable, Iterable, Sequence

from moorage.api.gangs import kueue
from moorage.api.meta import Object
from moorage.api.pod import DEFAULT_SCHEDULER, Pod
from moorage.api.queues.kueue import IN_USE, ClusterQueue, Workload
from moorage.api.queues.marks import ADMITTED_TO
from moorage.state.pods import PodRecord
from moorage.state.queues.tree import Queue

_OWN_NAME = "moorage"
_OTHERS_NAMES = frozenset({DEFAULT_SCHEDULER, "volcano", "kai-scheduler"})
"""A profile of such a name may only stand in for that scheduler."""


def inheritance_in(objects: Sequence[Object], profiles: Iterable[str]) -> Callable[[PodRecord, Queue], bool] | None:
    """None if there are no such pods. Only a pod that has been through an API server could have the mark at all."""
    running = [each for each in objects if type(each) is Pod and each.spec.node_name and not each.is_new]
    served = {_OWN_NAME, *profiles} - _OTHERS_NAMES
    served |= {pod.spec.scheduler_name for pod in running if ADMITTED_TO in pod.metadata.annotations}
    unmarked = (pod for pod in running if ADMITTED_TO not in pod.metadata.annotations)
    if not (uids := {pod.metadata.uid for pod in unmarked if pod.spec.scheduler_name in served}):
        return None
    has_kueue = _shows_kueue(objects)
    return lambda pod, queue: pod.uid in uids and not (has_kueue and queue.key.project == "kueue")


def _shows_kueue(objects: Sequence[Object]) -> bool:
    return any(
        (type(each) is ClusterQueue and IN_USE in each.metadata.finalizers)
        or (type(each) is Workload and each.status.admission is not None)
        or (type(each) is Pod and kueue.is_admitted(each))
        for each in objects
    )
