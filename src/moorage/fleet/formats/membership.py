"""The marks by which `fleet join`, `fleet leave` and the controller understand each other."""

from moorage.api.documents import Body, Document, annotation

MEMBER_LABEL = "moorage.dev/member"
"""On all that `fleet join` has made, in the member and on the hub. Its value is the member's name."""
CLUSTER_ID = "moorage.dev/cluster-id"
"""On a joined Cluster and its Secret. A cluster is known by the uid of this namespace, whatever its address:"""
ID_NAMESPACE = "kube-system"
TOKEN_SECONDS = "moorage.dev/token-seconds"
"""On a Secret whose token is to be renewed: the lifetime to ask for."""
LEFT = "moorage.dev/left"
"""On a Cluster."""
DISTINCT = "Distinct"
"""The condition of a Cluster whose message ends in the id that the controller last saw there."""


def has_left(cluster: Document) -> bool:
    return bool(annotation(cluster.body, LEFT))


def distinctness(cluster: Body) -> Body:
    conditions = (cluster.get("status") or {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == DISTINCT), {})


def seen_id(cluster: Body) -> str:
    return str(distinctness(cluster).get("message", "")).rpartition(" ")[2]
