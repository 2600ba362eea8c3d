"""Small Kubernetes objects as dicts. Extra keywords are fields of the spec, under their API names."""

from moorage.api.decoding import convert
from moorage.workloads.kinds import find_type

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
GPU = "nvidia.com/gpu"
DRIVER = "csi.example.com"


def typed(document):
    """The object that the engine takes."""
    return convert(document, find_type(document["apiVersion"], document["kind"]))


def document(api_version, kind, name, namespace=None, labels=None, **fields):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": _given(metadata), **fields}


def with_metadata(original, **fields):
    return {**original, "metadata": {**original["metadata"], **fields}}


def with_spec(original, **fields):
    return {**original, "spec": {**original["spec"], **fields}}


def node(name, cpu="4", memory="16Gi", *, zone=None, labels=None, resources=None, **spec):
    labels = _given({HOSTNAME: name, ZONE: zone, **(labels or {})})
    allocatable = _given({"cpu": cpu, "memory": memory, "pods": "110", **(resources or {})})
    return document("v1", "Node", name, labels=labels, spec=spec, status={"allocatable": allocatable})


def taint(key, effect="NoSchedule"):
    return {"key": key, "effect": effect}


def pod_spec(cpu=None, memory=None, *, resources=None, host_port=None, claims=(), **spec):
    requests = _given({"cpu": cpu, "memory": memory, **(resources or {})})
    limits = {name: amount for name, amount in requests.items() if "/" in name}
    container = {"name": "main", "image": "example.com/app:1", "resources": {"requests": requests, "limits": limits}}
    if host_port:
        container["ports"] = [{"containerPort": host_port, "hostPort": host_port}]
    volumes = [{"name": each, "persistentVolumeClaim": {"claimName": each}} for each in claims]
    return _given({"containers": [container], "volumes": volumes or None, **spec})


def pod(name, cpu=None, memory=None, *, namespace="default", labels=None, **spec):
    return document("v1", "Pod", name, namespace, labels, spec=pod_spec(cpu, memory, **spec))


def deployment(name, replicas=1, cpu=None, memory=None, *, namespace="default", **spec):
    """Its pods have the label `app=<name>`, and the extra keywords go to their spec."""
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(cpu, memory, **spec)}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return document("apps/v1", "Deployment", name, namespace, spec=spec)


def workload(kind, *arguments, **keywords):
    """Like `deployment`, for a StatefulSet or a DaemonSet."""
    return {**deployment(*arguments, **keywords), "kind": kind}


def running(name, node, cpu=None, **keywords):
    """A pod from a cluster's dump."""
    return {**with_metadata(pod(name, cpu, nodeName=node, **keywords), uid=name), "status": {"phase": "Running"}}


def term(app, key=HOSTNAME, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **fields}


def attracted_to(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def repelled_by(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(app, key=ZONE, max_skew=1, when="DoNotSchedule", **fields):
    return term(app, key, maxSkew=max_skew, whenUnsatisfiable=when, **fields)


def namespace(name, labels=None):
    return document("v1", "Namespace", name, labels=labels)


def service(name, selector, *, namespace="default"):
    return document("v1", "Service", name, namespace, spec={"selector": selector, "ports": [{"port": 80}]})


def budget(app, allowed, *, namespace="default"):
    spec, status = {"selector": {"matchLabels": {"app": app}}}, {"disruptionsAllowed": allowed}
    return document("policy/v1", "PodDisruptionBudget", app, namespace, spec=spec, status=status)


def storage_class(name="standard", provisioner=DRIVER, mode="WaitForFirstConsumer"):
    return document("storage.k8s.io/v1", "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode)


def claim(name, size="1Gi", storage_class="standard", *, namespace="default", volume=None, mode="ReadWriteOnce"):
    """With `volume`, it is bound to the one of that name."""
    spec = {"accessModes": [mode], "storageClassName": storage_class, "resources": {"requests": {"storage": size}}}
    made = document("v1", "PersistentVolumeClaim", name, namespace, spec=spec)
    return bound_claim(made, volume) if volume else made


def bound_claim(original, volume):
    bound = with_metadata(
        with_spec(original, volumeName=volume), annotations={"pv.kubernetes.io/bind-completed": "yes"}
    )
    return {**bound, "status": {"phase": "Bound"}}


def volume(name, size="1Gi", storage_class="standard", *, zone=None, mode="ReadWriteOnce", **spec):
    spec |= {"accessModes": [mode], "storageClassName": storage_class, "capacity": {"storage": size}}
    spec["csi"] = {"driver": DRIVER, "volumeHandle": name}
    if zone:
        where = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [where]}}
    phase = "Bound" if "claimRef" in spec else "Available"
    return document("v1", "PersistentVolume", name, spec=spec, status={"phase": phase})


def csi_node(name, limit):
    drivers = [{"name": DRIVER, "nodeID": name, "allocatable": {"count": limit}}]
    return document("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def attachment(volume, node):
    spec = {"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}}
    return document("storage.k8s.io/v1", "VolumeAttachment", f"{volume}-on-{node}", spec=spec)


def _given(fields):
    return {key: value for key, value in fields.items() if value is not None}
