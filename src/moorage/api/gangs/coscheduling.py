"""The PodGroup of the coscheduling plugin."""

from moorage.api.gangs.model import COMPLETION_INDEX, GangKey, GangSpec, Membership, rank_of
from moorage.api.meta import Count, Model, Object
from moorage.api.pod import Pod

GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


class CoschedulingSpec(Model, frozen=True):
    min_member: Count = 1


class CoschedulingGroup(Object, frozen=True):
    api_version, kind, plural = "scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups"

    spec: CoschedulingSpec = CoschedulingSpec()


def member_of(pod: Pod) -> Membership | None:
    group = pod.metadata.labels.get(GROUP_LABEL)
    if not group:
        return None
    rank = rank_of(pod, COMPLETION_INDEX)
    return Membership(GangKey(CoschedulingGroup, pod.metadata.namespace, group, group), rank)


def describe(group: CoschedulingGroup) -> GangSpec:
    return GangSpec(group.spec.min_member)
