"""A Ray cluster's head and workers. A RayJob and a RayService have theirs through a RayCluster."""

from zlib import crc32

from moorage.api import ray
from moorage.api.gangs.model import GangKey, GangSpec, Membership, SubgroupRule
from moorage.api.gangs.translator import Translator
from moorage.api.pod import Pod
from moorage.api.selectors import Selector, as_integer

HEAD = "head"
_MOST_HOSTS = 2**12
_EACH_ALONE = GangSpec(1, spares_preempt=True)


def member_of(pod: Pod) -> Membership | None:
    labels = pod.metadata.labels
    cluster, node_type = labels[ray.CLUSTER], labels.get(ray.NODE_TYPE)
    key = GangKey(ray.RayCluster, pod.metadata.namespace, cluster, cluster)
    if node_type == HEAD:
        return Membership(key, 0, HEAD, _EACH_ALONE)
    if node_type != "worker":
        return None  # Such as the pod that cleans up Redis once the cluster has gone.
    role = _role(labels.get(ray.GROUP, ""))
    # A pod says neither where its group stands among the others nor how many hosts a replica has, so ranks have gaps.
    place, host = as_integer(labels.get(ray.REPLICA_INDEX, "")) or 0, as_integer(labels.get(ray.HOST_INDEX, ""))
    first = (1 + crc32(role.encode()) % 2**20) << 32
    return Membership(key, first + (place if host is None else place * _MOST_HOSTS + host) % 2**32, role, _EACH_ALONE)


def describe(cluster: ray.RayCluster) -> GangSpec:
    """An autoscaler's workers above `minReplicas` are spare. The hosts of one replica are of use only together."""
    minimums, replicas = {HEAD: 1}, []
    for group in cluster.spec.worker_group_specs:
        needed = min(group.wanted, group.min_replicas) if cluster.spec.enable_in_tree_autoscaling else group.wanted
        if needed:
            minimums[_role(group.group_name)] = needed * group.num_of_hosts
        if group.num_of_hosts > 1:
            own = Selector.of_labels({ray.GROUP: group.group_name})
            replicas.append(SubgroupRule(group.group_name, group.num_of_hosts, own, (ray.REPLICA_NAME,)))
    return GangSpec(sum(minimums.values()), minimums, subgroups=tuple(replicas), spares_preempt=True)


def _role(group: str) -> str:
    return f"{group} (workers)" if group == HEAD else group


TRANSLATOR = Translator(ray.CLUSTER, (ray.RayCluster,), member_of, describe)
