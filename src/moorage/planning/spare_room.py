"""A proof that some pods all find nodes, wherever the scores would send each."""

from collections.abc import Hashable, Iterable

from moorage.framework.filters import Reach
from moorage.framework.judge import Judge
from moorage.framework.score_cache import cache_key, suitable_nodes
from moorage.state.arrays import Mask
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord


def surely_fit(cluster: Cluster, pods: Iterable[tuple[PodRecord, Judge]], within: Mask) -> bool:
    """False says nothing: the room may be tight, or some pod may need more than resources and a suitable node.

    Count a node's room in slots that hold the largest request for each resource. No pod uses up more than one, so each
    finds a node if those that suit it have as many slots as there are pods.
    """
    if cluster.holds:
        return False
    judges, count = dict[Judge, PodRecord](), 0
    for pod, judge in pods:
        if judge not in judges and (pod.has_volumes or not _asks_only_for_resources(judge)):
            return False
        judges[judge] = pod
        count += 1
    slot, alike = dict[str, int](), dict[Hashable, Judge]()
    for judge, pod in judges.items():
        for name, amount in pod.traits.demand.requests.items():
            slot[name] = max(amount, slot.get(name, 0))
        of_nodes = [each for each in judge.filters if each.reach is Reach.NODE]
        alike[cache_key(of_nodes, ()), tuple(judge.needs)] = judge
    for judge in alike.values():
        slots = (suitable_nodes(cluster, judge.filters) & within) * float(count)
        for name in judge.needs:
            slots = slots.clip(max=cluster.resources.of(name).room(slot[name], judge.everywhere))
        if slots.sum() < count:
            return False
    return True


def _asks_only_for_resources(judge: Judge) -> bool:
    return not judge.refusal and all(each.reach is Reach.NODE or each.needs for each in judge.filters)
