"""Kueue's topology annotations, on the pods of a Job, a StatefulSet or a plain pod group."""

from collections.abc import Mapping

from msgspec.structs import replace

from moorage.api.controllers import Job, StatefulSet
from moorage.api.gangs.model import (
    COMPLETION_INDEX,
    Confinement,
    GangKey,
    GangSpec,
    Membership,
    SubgroupRule,
    positive,
    rank_of,
)
from moorage.api.pod import Pod

QUEUE_NAME = "kueue.x-k8s.io/queue-name"
GROUP_NAME, _GROUP_SIZE = "kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"
REQUIRED, PREFERRED = "kueue.x-k8s.io/podset-required-topology", "kueue.x-k8s.io/podset-preferred-topology"
_SLICE_LEVEL, _SLICE_SIZE = "kueue.x-k8s.io/podset-slice-required-topology", "kueue.x-k8s.io/podset-slice-size"
_SLICE_LAYERS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
JOINT_POD_SETS = "kueue.x-k8s.io/podset-group-name"
TOPOLOGY_ANNOTATIONS = frozenset(
    {REQUIRED, PREFERRED, _SLICE_LEVEL, _SLICE_LAYERS, "kueue.x-k8s.io/podset-unconstrained-topology"}
)
_RANKS = ("kueue.x-k8s.io/pod-group-pod-index", COMPLETION_INDEX, "apps.kubernetes.io/pod-index")
_OWNERS = {(kind.api_version, kind.kind): kind for kind in (Job, StatefulSet)}


def stated_topology(annotations: Mapping[str, str]) -> GangSpec:
    """Of the spec, only the topology. Raises ValueError, naming the annotation."""
    required, preferred = annotations.get(REQUIRED), annotations.get(PREFERRED)
    if required and preferred:
        raise ValueError(f"annotations {REQUIRED} and {PREFERRED} exclude each other")
    if _SLICE_LAYERS in annotations:
        raise ValueError(f"annotation {_SLICE_LAYERS} is not supported; use {_SLICE_LEVEL}")
    level = required or preferred
    slices: tuple[SubgroupRule, ...] = ()
    if slice_level := annotations.get(_SLICE_LEVEL):
        within = Confinement(hard=True, level=slice_level)
        slices = (SubgroupRule("slice", positive(annotations, _SLICE_SIZE), by_rank=True, confinement=within),)
    return GangSpec(1, confinement=Confinement(bool(required), level=level) if level else None, subgroups=slices)


def is_managed(pod: Pod) -> bool:
    return QUEUE_NAME in pod.metadata.labels or "kueue.x-k8s.io/managed" in pod.metadata.labels


def member_of(pod: Pod) -> Membership | None:
    meta = pod.metadata
    group = meta.labels.get(GROUP_NAME)
    if group:
        key = GangKey(Pod, meta.namespace, group, group)
    elif TOPOLOGY_ANNOTATIONS.isdisjoint(meta.annotations):
        return None
    elif (owner := meta.controller) and (kind := _OWNERS.get((owner.api_version, owner.kind))):
        key = GangKey(kind, meta.namespace, owner.name, owner.name)
    else:
        return None  # Kueue takes any other pod as a workload of its own, which every topology holds.
    try:
        stated = replace(
            stated_topology(meta.annotations), minimum=positive(meta.annotations, _GROUP_SIZE) if group else 1
        )
    except ValueError as error:
        stated = GangSpec(1, problem=str(error))
    return Membership(key, rank_of(pod, *_RANKS), stated=stated)


def describe(owner: Job | StatefulSet, stated: GangSpec) -> GangSpec:
    if isinstance(owner, Job):
        completions = owner.spec.parallelism if owner.spec.completions is None else owner.spec.completions
        return replace(stated, minimum=min(owner.spec.parallelism, completions))
    # In order, a pod appears only when the one before it runs, so waiting for all would never end.
    return replace(stated, minimum=owner.spec.replicas if owner.spec.pod_management_policy == "Parallel" else 1)
