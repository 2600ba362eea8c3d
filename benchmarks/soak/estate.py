"""Makes and removes nodes and tenants, and collects what they leave sooner than the real controllers would."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from benchmarks.soak.marks import name_of, node_of
from benchmarks.soak.tenants import Tenant, slice_of
from benchmarks.workloads import Object
from tests.support.cluster import ApiError, Cluster

_LEFT_BEHIND = ("Pod", "ResourceClaim", "PersistentVolumeClaim")


class Estate:
    def __init__(self, cluster: Cluster, seed: int) -> None:
        self.every_node: dict[str, Object] = {}
        """Also those that have gone. None changes its size or its place."""
        self.leaving: list[str] = []
        """The namespaces that are not yet empty."""
        self._cluster, self._random = cluster, random.Random(seed)
        self._nodes: set[str] = set()

    def add_node(self, node: Object) -> None:
        self.every_node[name := name_of(node)] = node
        self._nodes.add(name)
        self._cluster.create(node)
        self._cluster.create(slice_of(name))

    def remove_node(self, name: str) -> None:
        self._nodes.remove(name)
        self._cluster.delete("Node", name)
        self._cluster.delete("ResourceSlice", name)

    def add_tenant(self, tenant: Tenant) -> None:
        for each in (tenant.namespace, *tenant.objects):
            self._cluster.create(each)

    def add_later(self, tenant: Tenant) -> None:
        while tenant.later:
            tenant.objects.append(each := tenant.later.pop())
            self._cluster.create(each)

    def remove_tenant(self, tenant: Tenant) -> None:
        """In no order, as when a folder of manifests is deleted."""
        for each in self._random.sample(tenant.objects, len(tenant.objects)):
            self._delete(each)
        self._cluster.delete("Namespace", tenant.name)
        self.leaving.append(tenant.name)

    def reap(self, pods: Iterable[Object]) -> None:
        """Delete the pods whose node is gone, and empty and finish the namespaces that are being deleted."""
        for pod in pods:
            if node_of(pod) and node_of(pod) not in self._nodes:
                self._delete({"apiVersion": "v1", "kind": "Pod", **pod})
        for name in list(self.leaving):
            # Once the namespace has gone, no controller could take its finalizer off a claim.
            if left := [each for kind in _LEFT_BEHIND for each in self._cluster.list(kind, name)]:
                for each in left:
                    if each["kind"] == "Pod" or "deletionTimestamp" not in each["metadata"]:
                        self._delete(each)
            else:
                finished = self._cluster.get("Namespace", name) | {"spec": {"finalizers": []}}
                self._cluster.call("PUT", f"/api/v1/namespaces/{name}/finalize", finished)
                self.leaving.remove(name)

    def _delete(self, obj: Object) -> None:
        with unless_gone():
            self._cluster.delete(f"{obj['apiVersion']}/{obj['kind']}", name_of(obj), obj["metadata"].get("namespace"))


@contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
