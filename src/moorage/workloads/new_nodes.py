"""Nodes that do not exist yet, made after a pattern."""

import re
from collections.abc import Collection, Container, Iterable, Iterator
from itertools import count

from moorage.api.gpu_shares.names import REGISTERS
from moorage.api.meta import ObjectMeta
from moorage.api.node import HOSTNAME, Node, NodeSpec, NodeStatus
from moorage.api.storage import PersistentVolume

COPY_OF = "moorage.dev/copy-of"
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "karpenter.sh/disrupt",
)
# By how a label's key ends.
_ONE_HOST = re.compile(r"(host-?name|node-?name|(node|host|instance|machine)[-_.]?(id|uuid)|ternal-ip)$", re.I)
_PERHAPS_ONE_HOST = re.compile(r"(node|host|instance|machine|server)$", re.I)
_MANY_HOSTS = re.compile(
    r"(zone|region|rack|row|block|site|datacenter|cluster|pool|group|type|role)([-_.]?(id|name))?$", re.I
)


def host_labels(node: Node, nodes: Iterable[Node], volumes: Iterable[PersistentVolume]) -> set[str]:
    """The keys under which it is known as one host. Storage drivers and clouds have their own, beside Kubernetes'."""
    labels = node.metadata.labels
    names = {node.key, node.key.partition(".")[0], labels.get(HOSTNAME)}
    selectors = filter(None, (each.spec.node_affinity.required for each in volumes))
    pinning = {rule.key for each in selectors for term in each.node_selector_terms for rule in term.match_expressions}
    own = {
        key
        for key, value in labels.items()
        if _ONE_HOST.search(key)
        or (value in names and not _MANY_HOSTS.search(key))
        or (key in pinning and _PERHAPS_ONE_HOST.search(key))
    }
    others = [each.metadata.labels for each in nodes if each.key != node.key]
    return {key for key in own if all(each.get(key) != labels[key] for each in others)}


def nodes_like(pattern: Node, taken: Container[str] = (), own_labels: Collection[str] = ()) -> Iterator[Node]:
    """Without end. Each is a host of its own, healthy and uncordoned, and has pulled no image."""
    meta = pattern.metadata
    spec = NodeSpec(taints=tuple(each for each in pattern.spec.taints if not each.key.startswith(_PASSING_TAINTS)))
    status = NodeStatus(pattern.status.capacity, pattern.status.allocatable)
    cards = {key: value for key, value in meta.annotations.items() if key in REGISTERS}
    for number in count():
        if (name := f"{meta.name}-new-{number}") not in taken:
            labels = meta.labels | dict.fromkeys([HOSTNAME, *own_labels], name)
            yield Node(ObjectMeta(name, labels=labels, annotations={COPY_OF: meta.name, **cards}), spec, status)
