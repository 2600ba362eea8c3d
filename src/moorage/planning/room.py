"""Which nodes count as room. Every figure for what is free comes from here, whichever command shows it."""

from typing import Literal

import numpy as np

from moorage.api.node import CORDON
from moorage.state.arrays import Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.nodes import NodeRecord

Closure = Literal["", "cordoned", "unready"]
_TROUBLES = (
    "not-ready",
    "unreachable",
    "network-unavailable",
    "out-of-service",
    "memory-pressure",
    "disk-pressure",
    "pid-pressure",
)
_TAINTS_OF_TROUBLE = frozenset(f"node.kubernetes.io/{each}" for each in _TROUBLES)


def closure_of(node: NodeRecord) -> Closure:
    """GPU nodes are usually tainted for GPU pods, so only the taints of a node in trouble close it."""
    taints = [each.key for each in node.taints if each.effect != "PreferNoSchedule"]
    if node.unschedulable or CORDON.key in taints:
        return "cordoned"
    return "" if _TAINTS_OF_TROUBLE.isdisjoint(taints) else "unready"


def closed_as(cluster: Cluster, closure: Closure) -> Mask:
    nodes = cluster.nodes
    return nodes.derived(
        (__name__, closure), lambda: np.array([closure_of(each) == closure for each in nodes.records], bool)
    )


def open_nodes(cluster: Cluster) -> Mask:
    return closed_as(cluster, "")


def free_by_node(cluster: Cluster, resource: str) -> Numbers:
    """Nothing is free on a node that is closed or overfilled."""
    free: Numbers = cluster.resources.of(resource).free[: len(cluster.nodes)].clip(0) * open_nodes(cluster)
    return free
