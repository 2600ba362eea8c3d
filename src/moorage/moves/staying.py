"""What keeps a pod, or a node, as it is. Each reason is the end of a sentence that begins with its name."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from moorage.api.disruption import OWNERS_THAT_FAIL
from moorage.api.node import Node
from moorage.api.queues.owner_kinds import implied_owner
from moorage.api.ray import NODE_TYPE
from moorage.api.selectors import NodeSelector
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, PodRecord, WorkKey


def why_node_is_kept(cluster: Cluster, node: str) -> str:
    row = cluster.nodes.row_of.get(node)
    mark = "" if row is None else cluster.nodes.records[row].kept_by
    return mark and f"is marked {mark}"


def nodes_with_data(cluster: Cluster, coming: Sequence[Node] = ()) -> dict[str, str]:
    """Why each node stays that is the only way to a claimed volume, whether or not a pod uses that now."""
    found: dict[str, str] = {}
    for volume in sorted(cluster.storage.volumes.values(), key=lambda each: each.key):
        if volume.spec.claim_ref and (reach := volume.spec.node_affinity.required):
            rows = cluster.nodes.matching(reach, by_name=False).nonzero()[0]
            if len(rows) == 1 and not _reaches(coming, reach):
                found.setdefault(cluster.nodes.names[rows[0]], f"alone reaches the data in the volume {volume.key}")
    return found


def why_pod_stays(cluster: Cluster, pod: PodRecord, coming: Sequence[Node] = ()) -> str:
    """Empty if nothing of its own keeps it, once the `coming` nodes are there."""
    if pod.stays_with_its_node:
        return "belongs to its node"
    if pod.is_terminating or pod.being_preempted:
        return "is already leaving"
    if pod.is_withheld or pod.is_expected:
        return "has not started"
    if pod.owner is None:
        return "has no controller to make it again"
    kind, name = pod.owner
    if kind in OWNERS_THAT_FAIL:
        return f"belongs to {kind} {name}, which would fail without it"
    if pod.label_group.labels.get(NODE_TYPE) == "head":
        return "is the head of a Ray cluster, whose jobs would end with it"
    # A ReplicaSet that only a plan has made is no object, so its Deployment speaks for it.
    for maker in filter(None, (pod.owner, implied_owner(kind, name, pod.label_group.labels))) if cluster.owners else ():
        if (owner := cluster.owners.get(WorkKey(maker[0], pod.namespace, maker[1]))) and owner.names_node:
            return f"belongs to {' '.join(maker)}, whose template names its node"
    if pod.objection:
        return pod.objection
    if pod.row != NOWHERE and (mark := cluster.nodes.records[pod.row].kept_by):
        return f"is on a node that is marked {mark}"
    if pod.work and pod.work.terms.is_protected:
        return f"is protected from eviction in {pod.work.queue.key}"
    if pod.traits.unsupported:
        return f"could not be placed again: {pod.traits.unsupported}"
    return _tie_to_volumes(cluster, pod, coming) if pod.volume_claims else ""


def why_gang_stays(party: Sequence[PodRecord]) -> str:
    """`party` are its placed members, which would have to be placed again as a gang."""
    if (gang := party[0].gang) is None:
        return ""
    if gang.spec is None or gang.spec.problem:
        return f"is in gang {gang.key}, whose terms are not known"
    if not gang.is_whole_with(party):
        return f"is in gang {gang.key}, which runs only in part"
    return ""


def why_budgets_refuse(cluster: Cluster, party: Sequence[PodRecord]) -> str:
    """To let these go at once."""
    if not cluster.budgets:
        return ""
    covering = [cluster.budgets.covering(pod) for pod in party]
    if several := next((budgets for budgets in covering if len(budgets) > 1), None):
        names = " and ".join(sorted(each.key for each in several))
        return f"is under the disruption budgets {names}, and the Eviction API refuses a pod that has several"
    for budget, count in Counter(each for budgets in covering for each in budgets).items():
        if not budget.remaining:
            return f"is under the disruption budget {budget.key}, which allows no eviction"
        if count > budget.remaining:
            return f"is in a gang of which the disruption budget {budget.key} lets {budget.remaining} of {count} go"
    return ""


def _reaches(nodes: Sequence[Node], reach: NodeSelector) -> bool:
    return any(reach.matches(each.key, each.metadata.labels) for each in nodes)


def _tie_to_volumes(cluster: Cluster, pod: PodRecord, coming: Sequence[Node]) -> str:
    storage, nodes = cluster.storage, cluster.nodes
    for use in pod.volume_claims:
        if (claim := storage.claims.get(use.key)) is None:
            return f"has the claim {use.key}, which is not known"
        volume = storage.volumes.get(claim.spec.volume_name)
        reach = volume.spec.node_affinity.required if volume else None
        is_sole = reach and np.count_nonzero(nodes.matching(reach, by_name=False)) < 2 and not _reaches(coming, reach)
        if volume and is_sole:
            return f"has local data in the volume {volume.key}, which no other node can reach"
        # No filter says so, but such a volume is not attached to a second node while it is in use on the first.
        if not {"ReadWriteMany", "ReadOnlyMany"}.intersection((volume or claim).spec.access_modes):
            for other in cluster.pods_on(pod.node):
                if other is not pod and any(each.key == use.key for each in other.volume_claims):
                    return f"shares the claim {use.key} with {other.name}, and it attaches to one node at a time"
    return ""
