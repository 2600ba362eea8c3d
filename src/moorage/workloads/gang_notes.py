"""Warnings about what gangs ask for and Moorage does not do."""

from collections.abc import Iterator

from moorage.api.gangs import volcano
from moorage.api.meta import Object, ObjectMeta
from moorage.api.pod import Pod
from moorage.api.queues.marks import KAI_QUEUE
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, kind_of
from moorage.workloads.queue_notes import missing_queues, unhonoured_in_queues
from moorage.workloads.queue_slips import queue_slips

FOREIGN_MARKERS = (
    "gang.scheduling.koordinator.sh/name",
    "kai.scheduler/subgroup-name",
    "kai.scheduler/topology-preferred-placement",
    "kai.scheduler/topology-required-placement",
    "pod-group-name",
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "scheduling.volcano.sh/group-min-member",
    "yunikorn.apache.org/task-group-name",
)
"""Labels and annotations by which other schedulers form gangs."""
_LABELS = frozenset({*FOREIGN_MARKERS, KAI_QUEUE})


def gang_notes(inventory: Inventory) -> Iterator[str]:
    # Revisions only repeat what their workloads say.
    repeating = {kind.revisions for kind in KINDS.values()}
    types: list[type[Object]] = [volcano.PodGroup]
    types += (kind.model for kind in reversed(KINDS.values()) if kind.may_have_gangs and kind.model not in repeating)
    workloads = [each for kind in types for each in inventory.given(kind)]
    marked = (
        pod for pod in inventory.given(Pod) if pod.metadata.annotations or not _LABELS.isdisjoint(pod.metadata.labels)
    )
    pods = [pod for pod in marked if not pod.spec.node_name and not pod.is_finished]
    yield from _foreign_markers([*workloads, *pods])
    for source, _, queue in missing_queues([*workloads, *pods], inventory):
        yield f"{_title(source)}: Queue {queue} is not in the input, so its quota is not applied"
    yield from unhonoured_in_queues(inventory)
    yield from queue_slips(inventory)
    if ranked := next((each for each in inventory.given(volcano.PodGroup) if each.spec.priority_class_name), None):
        yield f"{_title(ranked)}: spec.priorityClassName is ignored; a gang has the priority of its pods"
    templates = [
        (each, template.metadata)
        for each in workloads
        if (kind := kind_of(each)).topology_in != "field"
        for template in kind.templates(each)
    ]
    for owner, meta in (*templates, *((pod, pod.metadata) for pod in pods if not pod.metadata.controller)):
        if volcano.TOPOLOGY_MODE in meta.annotations and volcano.GROUP_NAME not in meta.annotations:
            yield f"{_title(owner)}: {volcano.TOPOLOGY_MODE} is ignored on pods that are in no PodGroup"


def _foreign_markers(sources: list[Object]) -> Iterator[str]:
    unseen = set(FOREIGN_MARKERS)
    for source in sources:
        for meta in (source.metadata,) if type(source) is Pod else _metadata_in(source):
            if not (unseen.isdisjoint(meta.labels) and unseen.isdisjoint(meta.annotations)):
                for marker in sorted(unseen.intersection([*meta.labels, *meta.annotations])):
                    unseen.remove(marker)
                    yield f"{_title(source)}: {marker} is ignored; it forms no gang and sets no topology here"


def _metadata_in(source: Object) -> list[ObjectMeta]:
    return [source.metadata, *(each.metadata for each in kind_of(source).templates(source))]


def _title(source: Object) -> str:
    return f"{source.kind} {source.key}"
