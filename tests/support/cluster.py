"""A small synchronous client for a control plane that a test or a benchmark started."""

import http.client
import json
import threading
import time
from urllib.parse import urlencode

_GROUP_VERSIONS = {
    "v1": "ConfigMap Event LimitRange Namespace Node PersistentVolume PersistentVolumeClaim Pod ReplicationController "
    "ResourceQuota Secret Service ServiceAccount",
    "apiextensions.k8s.io/v1": "CustomResourceDefinition",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "batch/v1": "CronJob Job",
    "coordination.k8s.io/v1": "Lease",
    "node.k8s.io/v1": "RuntimeClass",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "ClusterRole ClusterRoleBinding Role RoleBinding",
    "resource.k8s.io/v1": "DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice",
    "scheduling.k8s.io/v1": "PriorityClass",
    "storage.k8s.io/v1": "CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment",
}
_VERSION_OF = {kind: version for version, kinds in _GROUP_VERSIONS.items() for kind in kinds.split()}
# The server drops idle connections, so one that is older than this is not worth trying.
_IDLE_SECONDS = 30


class ApiError(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body[:600]}")
        self.status = status


def wait_until(condition, what="the condition", timeout=60):
    """Poll until `condition()` is truthy, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


class Cluster:
    """The administrator's view of `plane`, safe to share between threads.

    A `kind` is a built-in one such as `Pod`, or any other written as `group/version/Kind`.
    `namespace` is ignored for kinds that have none, and None means every namespace.
    """

    wait_until = staticmethod(wait_until)

    def __init__(self, plane):
        self.plane = plane
        self._local = threading.local()
        self._resources = {}
        self._created_kinds = {}
        self._namespaces = set()

    def headers(self, content_type="application/json"):
        return {"Authorization": f"Bearer {self.plane.token}", "Content-Type": content_type}

    def call(self, method, path, body=None):
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = self._connection()
        try:
            connection.request(method, path, None if body is None else json.dumps(body), self.headers(content_type))
            reply = connection.getresponse()
            text = reply.read().decode()
        except (OSError, http.client.HTTPException):
            connection.close()
            raise
        if reply.status >= 300:
            raise ApiError(reply.status, text)
        return json.loads(text) if text.startswith("{") else text

    def path(self, kind, name=None, namespace="default"):
        version, _, kind = kind.rpartition("/")
        version = version or _VERSION_OF[kind]
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        if (version, kind) not in self._resources:
            served = self.call("GET", root)["resources"]
            self._resources |= {(version, each["kind"]): each for each in served if "/" not in each["name"]}
        resource = self._resources[version, kind]
        scope = f"/namespaces/{namespace}" if resource["namespaced"] and namespace else ""
        return f"{root}{scope}/{resource['name']}" + (f"/{name}" if name else "")

    def create(self, obj):
        """Create an object, write its status as its controller or the kubelet would, and return what is stored."""
        kind, namespace = f"{obj['apiVersion']}/{obj['kind']}", obj["metadata"].get("namespace", "default")
        if obj["kind"] == "Namespace":
            return self._create_namespace(obj)
        self._created_kinds[kind] = None
        self._namespaces.add(namespace)
        stored = self.call("POST", self.path(kind, namespace=namespace), obj)
        if obj["kind"] == "PriorityClass":
            wait_until(lambda: self._admits_priority(stored["metadata"]["name"]), "admission to know the class")
        if "status" in obj and obj["kind"] != "Node":
            stored = self.patch(kind, stored["metadata"]["name"], {"status": obj["status"]}, namespace, "status")
        return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **stored}

    def _admits_priority(self, name):
        """Admission reads the classes from a cache, which lags."""
        spec = {"priorityClassName": name, "containers": [{"name": "main", "image": "none"}]}
        try:
            self.call("POST", f"{self.path('Pod')}?dryRun=All", {"metadata": {"generateName": "probe-"}, "spec": spec})
        except ApiError as error:
            return "no PriorityClass" not in str(error)
        return True

    def get(self, kind, name, namespace="default"):
        """The object, or None if there is none."""
        try:
            return self.call("GET", self.path(kind, name, namespace))
        except ApiError as error:
            if error.status != http.client.NOT_FOUND:
                raise
            return None

    def list(self, kind, namespace=None, **query):
        """Whole objects, each with its kind. `query` takes `labelSelector` and `fieldSelector`."""
        page = self.call("GET", f"{self.path(kind, namespace=namespace)}?{urlencode(query)}")
        return [{"apiVersion": page["apiVersion"], "kind": kind.rpartition("/")[2], **item} for item in page["items"]]

    def patch(self, kind, name, changes, namespace="default", subresource=None):
        """Apply a JSON merge patch."""
        return self.call(
            "PATCH", self.path(kind, name, namespace) + (f"/{subresource}" if subresource else ""), changes
        )

    def delete(self, kind, name, namespace="default", grace_seconds=0):
        """With no grace by default, since no kubelet is there to finish a pod."""
        return self.call("DELETE", self.path(kind, name, namespace), _deletion(grace_seconds))

    def wipe(self):
        """Delete all pods and events, and everything of the kinds and in the namespaces that `create` has seen.

        Namespaces stay, because only a controller can finish deleting one. So do the server's own objects.
        """
        for kind in [*self._created_kinds, "Pod", "Event"]:
            namespaced = "/namespaces/" in self.path(kind)
            for namespace in {"default", *self._namespaces} if namespaced else [None]:
                self._wipe(kind, namespace)
        self._created_kinds.clear()

    def _wipe(self, kind, namespace):
        for obj in self.list(kind, namespace):
            meta = obj["metadata"]
            if _is_built_in(obj):
                continue
            try:
                if meta.get("finalizers"):
                    self.patch(kind, meta["name"], {"metadata": {"finalizers": None}}, namespace)
                self.delete(kind, meta["name"], namespace)
            except ApiError as error:
                if error.status != http.client.NOT_FOUND:
                    raise

    def _create_namespace(self, obj):
        name = obj["metadata"]["name"]
        self._namespaces.add(name)
        method, path = (
            ("PUT", self.path("Namespace", name)) if self.get("Namespace", name) else ("POST", self.path("Namespace"))
        )
        return self.call(method, path, obj)

    def _connection(self):
        local, server = self._local, self.plane.api_server
        if getattr(local, "server", None) is not server or time.monotonic() - local.used > _IDLE_SECONDS:
            local.connection, local.server = self.plane.connect(), server
        local.used = time.monotonic()
        return local.connection


def _deletion(grace_seconds):
    # Jobs and ReplicationControllers orphan their pods by default, which waits for the garbage collector.
    return {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}


def _is_built_in(obj):
    return any(entry["manager"] == "kube-apiserver" for entry in obj["metadata"].get("managedFields", [])[:1])
