"""Where gangs come from: one translator for each project's format."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from moorage.api.controllers import Job, StatefulSet
from moorage.api.gangs import coscheduling, jobset, kubeflow, kueue, lws, pod_sets, ray, spark, volcano
from moorage.api.gangs.jobset_stages import Progress, Stage
from moorage.api.gangs.model import GangSpec, Membership
from moorage.api.gangs.translator import Translator
from moorage.api.meta import Object
from moorage.api.pod import Pod

# A pod belongs to the first that takes it.
TRANSLATORS: tuple[Translator, ...] = (jobset.TRANSLATOR, kubeflow.TRANSLATOR, ray.TRANSLATOR, spark.TRANSLATOR)
_DESCRIBERS = {kind: each.describe for each in TRANSLATORS for kind in each.owners}
OPTIONAL_OWNERS = tuple(_DESCRIBERS)
"""Where these are missing, forbidden or unreadable, a gang is what its pods say."""
STATED_BY_PODS: tuple[type[Object], ...] = (Pod, lws.LeaderWorkerSet, *OPTIONAL_OWNERS)
"""Gangs of these kinds need not wait for their owner. A Job's pods do not say how many they are."""
_LABELS = frozenset({lws.NAME, coscheduling.GROUP_LABEL, kueue.GROUP_NAME, *(each.label for each in TRANSLATORS)})
_ANY_ONE_POD = GangSpec(1, eventual=kueue.UNTOLD)


def member_of(pod: Pod) -> Membership | None:
    """A LeaderWorkerSet comes first, because it knows more than the PodGroup that it may have made.

    Otherwise a PodGroup that the pod names decides, and the pod's owner gives only its rank and role.
    """
    if not pod.metadata.annotations and _LABELS.isdisjoint(pod.metadata.labels):
        return None
    if member := lws.member_of(pod):
        return member
    named, owned = volcano.member_of(pod) or coscheduling.member_of(pod), _owned(pod)
    if named and owned:
        # A PodGroup counts its tasks by the names that the pods give.
        return replace(owned, gang=named.gang, role=named.role or owned.role, stated=named.stated)
    return named or owned or kueue.member_of(pod)


def _owned(pod: Pod) -> Membership | None:
    labels = pod.metadata.labels
    for translator in TRANSLATORS:
        if translator.label in labels and (member := translator.member_of(pod)):
            return member if member.stated else replace(member, stated=_ANY_ONE_POD)
    return None


def may_describe_gangs(source: Object) -> bool:
    if isinstance(source, Job | StatefulSet):
        annotations = source.spec.template.metadata.annotations
        return kueue.starts_several(source) or not kueue.TOPOLOGY_ANNOTATIONS.isdisjoint(annotations)
    if type(source) in _DESCRIBERS:
        return not source.unreadable
    return isinstance(source, lws.LeaderWorkerSet | volcano.PodGroup | coscheduling.CoschedulingGroup)


def describe(owner: Object | None, leader: Pod | None = None) -> GangSpec | None:
    """From the object that describes the gang, before its pod sets are laid over it. None if there is none."""
    if owner is not None and (describer := _DESCRIBERS.get(type(owner))):
        return describer(owner)
    if owner is not None and owner.unreadable:
        return GangSpec(1, problem=f"Moorage cannot read its {owner.kind}: {owner.unreadable}")
    match owner:
        case lws.LeaderWorkerSet():
            return lws.describe(owner, leader)
        case volcano.PodGroup():
            return volcano.describe(owner)
        case coscheduling.CoschedulingGroup():
            return coscheduling.describe(owner)
        case Job() | StatefulSet():
            return kueue.describe(owner)
    return None


def what_describes(owner: Object | None) -> object:
    """While this stays equal, so do the descriptions of its gangs."""
    if type(owner) in OPTIONAL_OWNERS:
        return describe(owner)  # Its status may count too.
    progress = kueue.remaining_pods(owner) if isinstance(owner, Job) else None
    return owner and (getattr(owner, "spec", None), owner.metadata.annotations, progress)


def formed_by(pods: Sequence[Pod], described: GangSpec, makers: Iterable[Object] = ()) -> GangSpec:
    """The gang, if these were all its members. Their JobSet, if any, is among the `makers`."""
    if pods and (first := member_of(pods[0])) and first.job_set:
        progress, stage = Progress(), Stage(first.gang.namespace, first.job_set)
        for each in makers:
            progress.put(each, present=True)
        progress.tell(stage)
        for pod in pods:
            stage.add(pod)
        described = stage.applied(first.gang.kind, described, None, 0) or described
    roles = Counter(pod_sets.role_of(pod, member) for pod in pods if (member := member_of(pod)))
    return pod_sets.overlay(described, roles) or described
