"""Puts pods into their works, and into the gangs that those make of them."""

from moorage.api.gangs.model import COMPLETION_INDEX, GangSpec, Membership, rank_of
from moorage.api.meta import ObjectMeta
from moorage.api.pod import Pod, PodSpec
from moorage.engine.gang_units import GangUnits
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord

_ANY_ONE = GangSpec(1)


def join_work(cluster: Cluster, gangs: GangUnits, pod: PodRecord) -> None:
    """Also for a pod that has one already. A pod whose gang this could change must be in no unit."""
    assert cluster.queues
    before, key = cluster.queues.gang_made_for(pod), cluster.queues.join(pod)
    if before and before.key != key:
        cluster.gangs.leave(pod)
        gangs.touch(before)
    if key and not pod.gang:
        source = pod.source or _outline(pod)
        member = Membership(key, rank_of(source, COMPLETION_INDEX), stated=_ANY_ONE)
        gangs.touch(cluster.gangs.join(pod, source, member))
    # What began pod by pod may run in part, and as a gang could then replace none.
    if key and pod.gang and pod.work and cluster.gangs.loosen(pod.gang, is_loose=pod.work.terms.is_inherited):
        gangs.touch(pod.gang)


def _outline(pod: PodRecord) -> Pod:
    """What a gang reads of a running member."""
    labels = dict(pod.label_group.labels)
    meta = ObjectMeta(pod.name, namespace=pod.namespace, uid=pod.uid, labels=labels, creation_timestamp=pod.created)
    return Pod(meta, PodSpec(scheduler_name=pod.scheduler_name))
