"""Manifests that a real API server accepts, so that the same cases serve the differential tests."""

from moorage.api.decoding import convert
from moorage.workloads import prepare
from moorage.workloads.kinds import find_type, known_types

# Other groups also have a Job, and here the name means Kubernetes' own.
KINDS = {each.kind: each for each in known_types()} | {"Job": find_type("batch/v1", "Job")}
GONE = "2026-01-01T00:00:00Z"


def document(kind, name, meta=None, **fields):
    scope = {"namespace": "default"} if KINDS[kind].namespaced else {}
    metadata = {"name": name, **scope, **(meta or {})}
    return {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": metadata, **fields}


def container(requests=None, limits=None, name="main", **fields):
    return {"name": name, "image": "app:1", "resources": {"requests": requests or {}, "limits": limits or {}}, **fields}


def pod_spec(requests=None, limits=None, **fields):
    return {"containers": [container(requests, limits)], **fields}


def pod(name="p", meta=None, status=None, **spec):
    return document("Pod", name, meta, spec=pod_spec(**spec), **({"status": status} if status else {}))


def workload(kind, name="web", meta=None, status=None, pod=None, labels=None, **spec):
    labels = labels or {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod_spec(**(pod or {}))}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
    elif kind != "ReplicationController":
        spec.setdefault("selector", {"matchLabels": labels})
    return document(kind, name, meta, spec={"template": template, **spec}, **({"status": status} if status else {}))


def owned_by(kind, name, uid=""):
    reference = {"apiVersion": KINDS[kind].api_version, "kind": kind, "name": name, "uid": uid, "controller": True}
    return {"ownerReferences": [reference]}


def running(name, owner=None, labels=None, phase="Running", node="n1", meta=None, **spec):
    """A pod as a dump has it."""
    metadata = {"uid": f"uid-{name}", "labels": labels or {"app": "web"}, **(owner or {}), **(meta or {})}
    return pod(name, metadata, {"phase": phase}, nodeName=node, **spec)


def node(name, labels=None, **spec):
    return document("Node", name, {"labels": labels or {}}, spec=spec)


def claim_spec(size="1Gi", **spec):
    return {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}, **spec}


def claim(name="c", size="1Gi", meta=None, **spec):
    return document("PersistentVolumeClaim", name, meta, spec=claim_spec(size, **spec))


def volume(name, size="1Gi", meta=None, **spec):
    source = {"csi": {"driver": "disk.example.com", "volumeHandle": name}}
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, **source, **spec}
    return document("PersistentVolume", name, meta, spec=spec)


def typed(documents):
    return [convert(each, find_type(each["apiVersion"], each["kind"])) for each in documents]


def prepared(*documents):
    return prepare(typed(documents))


def of_kind(result, kind):
    return [each for each in result.objects if each.kind == kind]


def new_pods(result):
    return [each for each in of_kind(result, "Pod") if each.is_new]
