"""An input with copies of some of its nodes, and with all that a new node brings."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.api.meta import Object, ObjectMeta
from moorage.api.node import HOSTNAME, Node
from moorage.api.pod import Pod, PodStatus
from moorage.api.selectors import (
    LabelSelector,
    NodeAffinity,
    NodeSelector,
    NodeSelectorRequirement,
    NodeSelectorTerm,
    compile_selector,
)
from moorage.api.storage import CSINode, CSIStorageCapacity, PersistentVolume
from moorage.api.topology import HyperNode
from moorage.simulation.added_devices import copies_of_slices
from moorage.simulation.racks import Network, Racks
from moorage.workloads.errors import FieldError
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, kind_of
from moorage.workloads.new_nodes import host_labels, nodes_like

_LONG_AGO = datetime(1970, 1, 2, tzinfo=UTC)


class Grown:
    def __init__(
        self,
        objects: Sequence[Object],
        counts: Mapping[str, int],
        network: Network,
        replaced: Mapping[str, Sequence[Node]] | None = None,
    ) -> None:
        """`replaced` has, for each node that is copied, the nodes whose places its copies take."""
        inventory = Inventory(objects)
        nodes = {each.key: each for each in inventory.all(Node)}
        self.copies_of: dict[str, set[str]] = {}
        self.successors: dict[str, Node] = {}
        """By the name of the node that each replaces."""
        settled = defaultdict[str, list[Pod]](list)
        for pod in inventory.all(Pod):
            if pod.stays_with_its_node:
                settled[pod.spec.node_name].append(pod)
        per_node = {(each.kind, each.key) for each in _per_node(inventory)}
        copies: list[Node] = []
        brought: list[Object] = []
        daemons: list[Pod] = []
        racks = self.racks = Racks(network)
        for name, count in counts.items():
            if name not in nodes:
                known = f"; it has {', '.join(islice(nodes, 5))}" if nodes else ""
                raise InputError(f"--add-nodes: there is no node {name} in the input{known}")
            keys = host_labels(nodes[name], nodes.values(), inventory.all(PersistentVolume))
            own = list(islice(nodes_like(nodes[name], nodes, keys), count))
            if replaced:
                pairs = zip(replaced[name], own, strict=True)
                own = [racks.seat_in_place_of(old, nodes[name], copy) for old, copy in pairs]
                self.successors.update(zip((old.key for old in replaced[name]), own, strict=True))
            else:
                own = racks.seat(nodes[name], own)
            copies += own
            self.copies_of[name] = {each.key for each in own}
            for pod in _residents([*settled[name], *settled[""]], nodes[name], per_node):
                if pod.spec.resource_claims and pod.is_daemon:  # Only the scheduler gives it devices.
                    pod = replace(pod, spec=replace(pod.spec, node_name=""))
                suited = (node for node in own if pod.spec.node_selector.items() <= node.metadata.labels.items())
                (brought if pod.spec.node_name else daemons).extend(_resident_on(node, pod) for node in suited)
            brought += _local_storage(inventory, nodes[name], own)
            brought += copies_of_slices(inventory, nodes[name], own)
            if limits := inventory.find(CSINode, "", name):
                brought += (CSINode(ObjectMeta(node.key), limits.spec) for node in own)
        daemons += _daemon_pods(objects, copies) if per_node else ()
        others = (each for each in objects if type(each) is not HyperNode)
        self.objects = [*daemons, *others, *racks.hypernodes().values(), *copies, *brought]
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


def _residents(pods: Sequence[Pod], node: Node, per_node: Collection[tuple[str, str]]) -> Collection[Pod]:
    """The node's static pods, and one pod of each DaemonSet that the input leaves out, whether or not that runs."""
    found: dict[tuple[str, str], Pod] = {}
    own = (pod for pod in pods if _is_meant_for(node, pod))
    for pod in sorted(own, key=lambda pod: (pod.is_finished, pod.metadata.deletion_timestamp is not None)):
        owner = pod.metadata.controller
        if owner and pod.is_daemon:
            if (key := (owner.kind, f"{pod.metadata.namespace}/{owner.name}")) not in per_node:
                found.setdefault(key, pod)
        elif not (pod.is_finished or pod.reserves_a_card):
            found[pod.kind, pod.key] = pod
    return found.values()


def _is_meant_for(node: Node, pod: Pod) -> bool:
    if pod.spec.node_name:
        return pod.spec.node_name == node.key
    required = pod.spec.affinity.node_affinity.required
    return required is not None and required.matches(node.key, node.metadata.labels)


def _resident_on(node: Node, pod: Pod) -> Pod:
    """One that waits on the original has yet to show that it fits."""
    meta, name = pod.metadata, node.key
    meta = replace(meta, name=f"{meta.name}-{name}", uid=meta.uid and f"{meta.uid}-{name}", deletion_timestamp=None)
    term = NodeSelectorTerm(match_fields=(NodeSelectorRequirement("metadata.name", "In", (name,)),))
    affinity = replace(pod.spec.affinity, node_affinity=NodeAffinity(required=NodeSelector((term,))))
    if not pod.spec.node_name:
        return Pod(replace(meta, creation_timestamp=_LONG_AGO), replace(pod.spec, affinity=affinity))
    return Pod(meta, replace(pod.spec, node_name=name, affinity=affinity), PodStatus("Running"))


def _local_storage(inventory: Inventory, original: Node, copies: Sequence[Node]) -> Iterator[CSIStorageCapacity]:
    """A copy's disks have at least the room that is left on the original's."""
    for each in inventory.all(CSIStorageCapacity):
        selector = compile_selector(each.node_topology)
        if each.node_topology is not None and selector.matches(original.metadata.labels):
            for node in copies:
                if not selector.matches(node.metadata.labels):
                    where = LabelSelector({HOSTNAME: node.key})
                    metadata = ObjectMeta(f"{each.metadata.name}-{node.key}", namespace=each.metadata.namespace)
                    yield replace(each, metadata=metadata, node_topology=where)
