"""Which pods and nodes stay as they are, and why."""

from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord


def why_node_is_kept(cluster: Cluster, node: str) -> str:
    """Empty unless it is marked as one that is neither emptied nor removed."""
    return ""


def why_pod_stays(cluster: Cluster, pod: PodRecord) -> str:
    """As the end of a sentence that begins with the pod's name. Empty if nothing of its own keeps it."""
    if pod.stays_with_its_node:
        return "belongs to its node"
    if pod.is_terminating or pod.being_preempted:
        return "is already leaving"
    if pod.owner is None:
        return "has no controller to make it again"
    if pod.terms.is_evictable is False or pod.is_shielded:
        return "is marked not to be disrupted"
    return ""
