"""Where gangs come from: one translator for each project's format."""

from moorage.api.controllers import Job, StatefulSet
from moorage.api.gangs import coscheduling, kueue, lws, volcano
from moorage.api.gangs.model import GangSpec, Membership
from moorage.api.meta import Object
from moorage.api.pod import Pod

_LABELS = frozenset({lws.NAME, coscheduling.GROUP_LABEL, kueue.GROUP_NAME})
STATED_BY_PODS: tuple[type[Object], ...] = (Pod, lws.LeaderWorkerSet)
"""Gangs of these kinds need not wait for their owner. A Job's pods do not say how many they are."""


def member_of(pod: Pod) -> Membership | None:
    """A LeaderWorkerSet comes first, because it knows more than the PodGroup that it may have made."""
    if not pod.metadata.annotations and _LABELS.isdisjoint(pod.metadata.labels):
        return None
    return lws.member_of(pod) or volcano.member_of(pod) or coscheduling.member_of(pod) or kueue.member_of(pod)


def may_describe_gangs(source: Object) -> bool:
    if isinstance(source, Job | StatefulSet):
        return not kueue.TOPOLOGY_ANNOTATIONS.isdisjoint(source.spec.template.metadata.annotations)
    return isinstance(source, lws.LeaderWorkerSet | volcano.PodGroup | coscheduling.CoschedulingGroup)


def describe(owner: Object | None, stated: GangSpec | None, leader: Pod | None = None) -> GangSpec | None:
    """From the object that describes the gang and what its pods say. None while that is not enough."""
    if owner is not None and owner.unreadable:
        return GangSpec(1, problem=f"Moorage cannot read its {owner.kind}: {owner.unreadable}")
    match owner:
        case lws.LeaderWorkerSet():
            return lws.describe(owner, leader)
        case volcano.PodGroup():
            return volcano.describe(owner)
        case coscheduling.CoschedulingGroup():
            return coscheduling.describe(owner)
        case Job() | StatefulSet() if stated:
            return kueue.describe(owner, stated)
    return None
