"""Whether a pod of a real cluster was admitted by Moorage, by Kueue, or by no queue at all."""

from msgspec.structs import replace

from moorage.api.gangs import kueue
from moorage.api.queues.marks import ADMITTED_TO
from moorage.api.queues.model import Admission
from moorage.state.pods import PodRecord
from moorage.state.queues.membership import Belonging


def with_origin(pod: PodRecord, belonging: Belonging) -> Belonging:
    terms, queue = belonging.terms, belonging.queue.key
    has_kueues_marks = kueue.POD_SET in pod.label_group.labels or kueue.WORKLOAD in pod.marks
    if has_kueues_marks and queue.project == "kueue" and not terms.admission:
        # Its Workload may be on its way, or gone with Kueue.
        terms = replace(terms, admission=Admission(queue, {}, {}, terms.created))
    is_bound = pod.source is None
    if terms.admission or (is_bound and ADMITTED_TO not in pod.marks):
        return replace(belonging, terms=replace(terms, is_inherited=True))
    return belonging
