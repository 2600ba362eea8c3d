"""The gangs that only Kueue's marks form: a plain pod group, or the pods of one controller. See also `pod_sets`."""

from moorage.api.controllers import Job, StatefulSet
from moorage.api.gangs.model import COMPLETION_INDEX, GangKey, GangSpec, Membership, positive, rank_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.selectors import as_integer

PREFIX = "kueue.x-k8s.io/"
QUEUE_NAME, WORKLOAD, POD_SET = f"{PREFIX}queue-name", f"{PREFIX}workload", f"{PREFIX}podset"
GROUP_NAME, GROUP_SIZE, ROLE_HASH = f"{PREFIX}pod-group-name", f"{PREFIX}pod-group-total-count", f"{PREFIX}role-hash"
REQUIRED, PREFERRED = f"{PREFIX}podset-required-topology", f"{PREFIX}podset-preferred-topology"
SLICE_LEVEL, SLICE_SIZE = f"{PREFIX}podset-slice-required-topology", f"{PREFIX}podset-slice-size"
SLICE_LAYERS = f"{PREFIX}podset-slice-required-topology-constraints"
JOINT_POD_SETS, RANK_OFFSET = f"{PREFIX}podset-group-name", f"{PREFIX}pod-index-offset"
MODES = (REQUIRED, PREFERRED, f"{PREFIX}podset-unconstrained-topology")
TOPOLOGY_ANNOTATIONS = frozenset({*MODES, SLICE_LEVEL, SLICE_LAYERS})
_MANAGED, _FAST_ADMISSION = f"{PREFIX}managed", f"{PREFIX}pod-group-fast-admission"
_RANK_LABEL = f"{PREFIX}pod-group-pod-index-label"
_RANKS = (f"{PREFIX}pod-group-pod-index", COMPLETION_INDEX, "apps.kubernetes.io/pod-index")
_OWNERS = {(kind.api_version, kind.kind): kind for kind in (Job, StatefulSet)}
_OF_LONE_PODS = {("apps/v1", "ReplicaSet"), ("apps/v1", "DaemonSet"), ("v1", "ReplicationController"), ("v1", "Node")}
"""Kueue takes each of their pods as a workload of its own, which every topology holds."""
UNTOLD = 2**31
"""The size of a gang whose members do not say how many they are."""
_ANY_ONE, _ALL_THAT_COME = GangSpec(1), GangSpec(UNTOLD, eventual=UNTOLD)


def is_managed(pod: Pod) -> bool:
    return QUEUE_NAME in pod.metadata.labels or _MANAGED in pod.metadata.labels


def is_admitted(pod: Pod) -> bool:
    return POD_SET in pod.metadata.labels or WORKLOAD in pod.metadata.annotations


def is_gated(pod: Pod) -> bool:
    return any(gate.name.startswith(PREFIX) for gate in pod.spec.scheduling_gates)


def member_of(pod: Pod) -> Membership | None:
    meta = pod.metadata
    if group := meta.annotations.get(GROUP_NAME) or meta.labels.get(GROUP_NAME):
        key, stated = GangKey(Pod, meta.namespace, group, group), _group_of(pod)
    elif TOPOLOGY_ANNOTATIONS.isdisjoint(meta.annotations) or not (owner := meta.controller):
        return None
    elif kind := _OWNERS.get((owner.api_version, owner.kind)):
        key, stated = GangKey(kind, meta.namespace, owner.name, owner.name), _ANY_ONE
    elif (owner.api_version, owner.kind) in _OF_LONE_PODS or _MANAGED in meta.labels:
        return None
    else:
        key, stated = GangKey(Pod, meta.namespace, f"{owner.kind}/{owner.name}", owner.name), _ALL_THAT_COME
    return Membership(key, rank_of(pod, meta.annotations.get(_RANK_LABEL, ""), *_RANKS), stated=stated)


def _group_of(pod: Pod) -> GangSpec:
    annotations = pod.metadata.annotations
    try:
        size = positive(annotations, GROUP_SIZE)
    except ValueError as error:
        return GangSpec(1, problem=str(error))
    # Kueue admits such a group when it sees the first pod, since the next may come only when that one runs.
    return GangSpec(size, eventual=size if annotations.get(_FAST_ADMISSION) == "true" else 0)


def describe(owner: Job | StatefulSet) -> GangSpec:
    if isinstance(owner, Job):
        spec = owner.spec
        size = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        return GangSpec(size, remaining=remaining_pods(owner))
    replicas = owner.spec.replicas
    # In order, a pod appears only when the one before it runs, so waiting for all would never end.
    return GangSpec(replicas) if owner.spec.pod_management_policy == "Parallel" else GangSpec(1, eventual=replicas)


def starts_several(source: Object) -> bool:
    """Whether a queue of Kueue's makes a gang of its pods."""
    if not isinstance(source, Job | StatefulSet) or source.unreadable:
        return False
    spec = describe(source)
    return max(spec.minimum, spec.eventual) > 1


def remaining_pods(job: Job) -> int | None:
    """None until some of its work has ended for good."""
    ended = job.status.succeeded
    for indexes in filter(None, job.status.failed_indexes.split(",")):
        first, _, last = indexes.partition("-")
        ended += (as_integer(last or first) or 0) - (as_integer(first) or 0) + 1
    if not ended:
        return None
    # Without `completions`, no pod is made after the first success.
    return 0 if job.spec.completions is None else max(0, job.spec.completions - ended)
