"""Which nodes of a member's pools its autoscaler would have to add."""

from moorage.fleet.decide.sites import NOT_YET_ADDED
from moorage.state.cluster import Cluster


def pool_nodes(cluster: Cluster) -> dict[str, bool]:
    """By name, whether the node is added: it has a pod that would not come and go with it."""
    names = (node.name for node in cluster.nodes.records if NOT_YET_ADDED in node.taints)
    return {name: not all(pod.stays_with_its_node for pod in cluster.pods_on(name)) for name in names}
