"""An input with copies of some of its nodes, and with all that a new node brings."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.meta import Object, ObjectMeta
from moorage.api.node import Node
from moorage.api.pod import Pod, PodStatus
from moorage.api.selectors import NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm
from moorage.api.storage import CSINode
from moorage.api.topology import ExactMatch, HyperNode, HyperNodeMember, MemberSelector
from moorage.state.hypernodes import has_member
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, kind_of
from moorage.workloads.new_nodes import nodes_like

_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)


class Grown:
    def __init__(self, objects: Sequence[Object], counts: Mapping[str, int]) -> None:
        inventory = Inventory(objects)
        nodes = {each.key: each for each in inventory.all(Node)}
        self.copies_of: dict[str, set[str]] = {}
        per_node = {(each.kind, each.key) for each in _per_node(inventory)}
        copies: list[Node] = []
        brought: list[Object] = []
        hypernodes: dict[int, HyperNode] = {id(each): each for each in inventory.all(HyperNode)}
        for name, count in counts.items():
            if name not in nodes:
                known = f"; it has {', '.join(islice(nodes, 5))}" if nodes else ""
                raise InputError(f"--add-nodes: there is no node {name} in the input{known}")
            own = list(islice(nodes_like(nodes[name], nodes), count))
            copies += own
            self.copies_of[name] = {each.key for each in own}
            brought += (_resident_on(node, pod) for pod in _residents(inventory, name, per_node) for node in own)
            if limits := inventory.find(CSINode, "", name):
                brought += (CSINode(ObjectMeta(node.key), limits.spec) for node in own)
            hypernodes = {key: _joined_by(each, nodes[name], own) for key, each in hypernodes.items()}
        daemons = list(_daemon_pods(objects, copies)) if per_node else []
        self.objects = [*daemons, *(hypernodes.get(id(each), each) for each in objects), *copies, *brought]
        self.daemons = {each.key for each in daemons}
        """The pods that need a place only because these nodes came."""


def _per_node(inventory: Inventory) -> list[Object]:
    return [each for kind in KINDS.values() if kind.is_per_node for each in inventory.all(kind.model)]


def _daemon_pods(objects: Sequence[Object], copies: Collection[Node]) -> Iterator[Pod]:
    """They reach a new node before the pods that were waiting for it, so they are dated to lead the queue."""
    inventory = Inventory([*(each for each in objects if type(each) is not Node), *copies])
    for workload in _per_node(inventory):
        # The plan names the file and field of one that is invalid.
        with suppress(FieldError):
            made = (
                () if workload.metadata.deletion_timestamp else kind_of(workload).reconcile(workload, inventory).objects
            )
            for pod in made:
                if isinstance(pod, Pod):
                    yield replace(pod, metadata=replace(pod.metadata, creation_timestamp=_LONG_AGO))


def _residents(inventory: Inventory, node: str, per_node: Collection[tuple[str, str]]) -> Iterator[Pod]:
    """The node's static pods, and the pods of DaemonSets that the input leaves out."""
    for pod in inventory.all(Pod):
        if pod.spec.node_name == node and pod.stays_with_its_node and not pod.is_finished:
            owner = pod.metadata.controller
            if not (owner and (owner.kind, f"{pod.metadata.namespace}/{owner.name}") in per_node):
                yield pod


def _resident_on(node: Node, pod: Pod) -> Pod:
    meta, name = pod.metadata, node.key
    meta = replace(meta, name=f"{meta.name}-{name}", uid=meta.uid and f"{meta.uid}-{name}", deletion_timestamp=None)
    term = NodeSelectorTerm(match_fields=(NodeSelectorRequirement("metadata.name", "In", (name,)),))
    affinity = replace(pod.spec.affinity, node_affinity=NodeAffinity(required=NodeSelector((term,))))
    return Pod(meta, replace(pod.spec, node_name=name, affinity=affinity), PodStatus("Running"))


def _joined_by(hypernode: HyperNode, original: Node, copies: Sequence[Node]) -> HyperNode:
    if not has_member(hypernode, original):
        return hypernode
    added = (HyperNodeMember("Node", MemberSelector(ExactMatch(each.key))) for each in copies)
    return replace(hypernode, spec=replace(hypernode.spec, members=(*hypernode.spec.members, *added)))
