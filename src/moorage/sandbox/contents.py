"""What a sandbox holds when it starts: generated nodes that say they are Ready, or a snapshot's objects."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from moorage.api.devices import DeviceClass, ResourceSlice
from moorage.api.documents import Body, maps_in
from moorage.api.errors import InputError
from moorage.api.meta import Object
from moorage.api.node import CORDON, GPU, HOSTNAME, REGION, ZONE, Node
from moorage.api.pod import Pod
from moorage.api.policy import Namespace, PriorityClass
from moorage.api.quantity import ResourceList
from moorage.api.requests import Resize, resize_of
from moorage.api.topology import RACK
from moorage.kube.client import ApiError, Client
from moorage.manifests import Manifests
from moorage.manifests.overlay import to_fields
from moorage.sandbox.binaries import KUBERNETES_VERSION
from moorage.sandbox.controller import create, patch, path_of
from moorage.sandbox.gpu_devices import GPU_CLASS, as_devices
from moorage.sandbox.kubelet import running_status

# A pod that ran has been admitted already, and these would refuse or change it for want of what it referred to.
NOT_FOR_RESTORED_PODS = ("Priority", "RuntimeClass", "PodSecurity", "ServiceAccount", "DefaultTolerationSeconds")
_OVERCOMMITTED = ("cpu", "memory", "ephemeral-storage")
_WRITERS = 16
READY = {"type": "Ready", "status": "True", "reason": "Simulated"}
_CPU_NODE = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "500Gi", "pods": "110"}
_GPU_NODE = _CPU_NODE | {"cpu": "96", "memory": "1Ti"}


class Item(NamedTuple):
    kind: type[Object]
    document: Body
    origin: str


class Contents(NamedTuple):
    items: list[Item]
    warnings: Sequence[str] = ()

    def of(self, kind: type[Object]) -> list[Item]:
        return [item for item in self.items if item.kind is kind]


def of_nodes(nodes: Sequence[Body]) -> Contents:
    return Contents([Item(Node, node, f"Node {node['metadata']['name']}") for node in nodes])


def of_nodes_with_devices(nodes: Sequence[Body]) -> Contents:
    plain, slices = as_devices(nodes)
    published = [Item(ResourceSlice, each, f"ResourceSlice {each['metadata']['name']}") for each in slices]
    return Contents([*of_nodes(plain).items, Item(DeviceClass, GPU_CLASS, "the GPUs' DeviceClass"), *published])


def of_snapshot(manifests: Manifests) -> Contents:
    """Its nodes, namespaces, priority classes and the pods that hold room. Warns of all that it leaves out."""
    nodes = {obj.key for obj in manifests.objects if isinstance(obj, Node)}
    if not nodes:
        raise InputError("-f: the input has no nodes; save a cluster with 'moorage snapshot', or leave out -f")
    items = []
    left_out = Counter(other.kind for other in manifests.others)
    for obj in manifests.objects:
        if isinstance(obj, Node):
            document = _node(obj)
        elif isinstance(obj, Namespace | PriorityClass):
            document = _anew(obj)
        elif isinstance(obj, Pod) and obj.spec.node_name in nodes and not obj.is_finished:
            document = _pod(obj)
        else:
            left_out["Pod (finished, or on no node)" if isinstance(obj, Pod) else obj.kind] += 1
            continue
        items.append(Item(type(obj), document, manifests.origin(obj)))
    used = {item.document["metadata"]["namespace"] for item in items if item.kind is Pod}
    for name in sorted(used):
        if manifests.find(Namespace, name) is None:
            items.append(Item(Namespace, {"metadata": {"name": name}}, f"Namespace {name}"))
    counts = ", ".join(f"{count} {kind}" for kind, count in left_out.items())
    return Contents(items, [f"not copied into the sandbox: {counts}"] if left_out else [])


async def fill(client: Client, contents: Contents) -> None:
    """Raises InputError for the first object that the API server refuses."""

    async def write(items: Iterator[Item]) -> None:
        for item in items:
            await _store(client, item)

    try:
        for kind in (Namespace, PriorityClass, Node, DeviceClass, ResourceSlice, Pod):
            shared = iter(contents.of(kind))
            async with asyncio.TaskGroup() as writers:
                for _ in range(_WRITERS):
                    writers.create_task(write(shared))
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def _store(client: Client, item: Item) -> None:
    kind, document, origin = item
    try:
        stored = await create(client, kind, document)
        if stored and kind is Pod:
            status = running_status(stored, document["status"].get("startTime"))
            await patch(client, Pod, stored, {"status": status}, "/status")
        elif not stored and kind is Namespace:
            await client.call("PUT", path_of(Namespace, document["metadata"]), document)
    except ApiError as error:
        raise InputError(f"{origin}: the API server refuses it: {error}") from None


def _anew(obj: Object) -> Body:
    """The fields that scheduling reads. Owners go, or the garbage collector would delete what they owned."""
    document: Body = to_fields(obj)
    kept = ("name", "namespace", "labels")
    return document | {"metadata": {key: value for key, value in document["metadata"].items() if key in kept}}


def _node(node: Node) -> Body:
    document = _anew(node)
    spec, status = document.setdefault("spec", {}), document.setdefault("status", {})
    if node.spec.unschedulable:
        # No controller is there to lift the taint on `kubectl uncordon`.
        spec["taints"] = [taint for taint in spec.get("taints", ()) if taint["key"] != CORDON.key]
    status["conditions"] = status.get("conditions") or [READY]
    return document


def _pod(pod: Pod) -> Body:
    document = _anew(pod)
    spec = document["spec"]
    for field in ("volumes", "resourceClaims", "activeDeadlineSeconds", "topologySpreadConstraints"):
        spec.pop(field, None)
    if not pod.is_new:
        # An API server has merged these into the selectors already, and refuses to do so twice.
        for term in maps_in(spec.get("affinity")):
            term.pop("matchLabelKeys", None)
            term.pop("mismatchLabelKeys", None)
    resized, pod_level = resize_of(pod.spec, pod.status) or Resize({}, {})
    if pod_level:
        # A limit that is being lowered too may be below what the pod still holds.
        spec["resources"] = {"requests": spec["resources"]["requests"] | to_fields(ResourceList(pod_level))}
    for index, container in enumerate((*spec.get("initContainers", ()), *spec.get("containers", ()))):
        container.setdefault("image", "unknown")
        name = container.setdefault("name", f"container-{index}")
        given = container.get("resources", {})
        requests = given.get("limits", {}) | given.get("requests", {})
        if name in resized:
            requests = to_fields(ResourceList(resized[name]))
        # Limits take no room, but the API server wants one for each resource that cannot be overcommitted.
        limits = {resource: amount for resource, amount in requests.items() if resource not in _OVERCOMMITTED}
        container["resources"] = {"requests": requests, "limits": limits}
    return document | {"status": document.get("status", {})}


def generate_nodes(
    count: int, *, zones: int, racks: int, gpus: int, gpu_nodes: int, region: str = ""
) -> list[dict[str, Any]]:
    """Nodes dealt evenly over `zones` of `racks` each, in runs. The last `gpu_nodes` have `gpus` each."""
    nodes = []
    for index in range(count):
        zone, rack = divmod(index * zones * racks // count, racks)
        name = f"node-{index + 1:0{len(str(count))}}"
        labels = {
            HOSTNAME: name,
            RACK: f"rack-{zone * racks + rack + 1}",
            ZONE: f"{region}-zone-{zone + 1}" if region else f"zone-{zone + 1}",
            REGION: region or "local",
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
        }
        room = _CPU_NODE
        if gpus and index >= count - gpu_nodes:
            room = _GPU_NODE | {GPU: str(gpus)}
            labels["nvidia.com/gpu.present"] = "true"
        status = {
            "capacity": room,
            "allocatable": room,
            "conditions": [READY],
            "nodeInfo": {"kubeletVersion": f"v{KUBERNETES_VERSION}"},
        }
        nodes.append(
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}
        )
    return nodes
