"""`mixed`, running, with disks, budgets, a full pool of GPUs, and pods and gangs that wait.

One pod waits for every 50 that run, and one gang of eight for every 100 nodes. No change in the stream lets any of
them fit, so that every scheduler has the same to place.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks import full_size, mixed
from benchmarks.workloads import GPU, ZONE, Object, Workload

# What waits is less important than what arrives, so no arrival queues behind a round of retries.
PRIORITIES = {"filler": -10, "queued": -5, "urgent": 100, "serving": 500}
DRIVER = "disks.example.com"
_NAMESPACE, _STORAGE = "research", "storage.k8s.io/v1"
_RUNNING_FOR_EACH_WAITING, _NODES_FOR_EACH_GANG, _GANG_SIZE, _WAITING_REPLICAS = 50, 100, 8, 10
_APPS_FOR_EACH_WITH_DISKS, _APPS_FOR_EACH_BUDGET, _FILLER_APPS = 8, 5, 10
_RULES = {"affinity", "topologySpreadConstraints", "nodeSelector"}


class Application(NamedTuple):
    replica_set: Object
    pods: list[Object]
    has_disks: bool
    budget: Object | None


class BusyCluster(NamedTuple):
    workload: Workload
    """Its timed pods are left to the stream."""
    applications: list[Application]
    """Those of `mixed`."""
    fillers: list[Object]
    """The only pods that an urgent one needs to evict."""
    unattached: list[Object]
    """Running pods whose disks have no VolumeAttachment yet."""


def generate(node_count: int, pod_count: int) -> BusyCluster:
    base = mixed.generate(node_count, pod_count, running=True)
    nodes = [_with_gpus(node) if _is_batch(node) else node for node in base.nodes]
    zones = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in nodes}
    others = [*base.others, *_foundations(), *map(_csi_node, zones)]
    applications = list(_applications(base))
    running = [pod for each in applications for pod in each.pods]
    others += [each.budget for each in applications if each.budget]
    with_disks = [pod for each in applications if each.has_disks for pod in each.pods]
    for pod in with_disks:
        others += disk_of(pod, zones[pod["spec"]["nodeName"]])
    unattached = with_disks[::50]
    others += [attachment_of(pod) for number, pod in enumerate(with_disks) if number % 50]

    # Half of each node's GPUs are serving, and two fillers have the rest. Every other budget of theirs is used up.
    hosts, fillers = [node["metadata"]["name"] for node in nodes if _is_batch(node)], []
    running += gpu_pods("serving", "serving", 4, hosts)
    for number in range(_FILLER_APPS):
        fillers += gpu_pods(f"filler-{number}", "filler", 2, (hosts * 2)[number::_FILLER_APPS])
        others.append(_budget(f"filler-{number}", _NAMESPACE, allowed=number % 2 * 2))

    waiting = []
    in_each_zone = [node["metadata"]["name"] for node in nodes if not _is_batch(node)][:3]
    for number in range(max(1, pod_count // _RUNNING_FOR_EACH_WAITING // _WAITING_REPLICAS)):
        for pod in _queued(number, in_each_zone):
            (running if "nodeName" in pod["spec"] else waiting).append(pod)
    others += [_claim(pod) for pod in waiting if has_disk(pod)]
    for number in range(max(1, node_count // _NODES_FOR_EACH_GANG)):
        waiting += _gang(f"training-{number}")
    return BusyCluster(Workload(nodes, [], others, running + fillers, waiting), applications, fillers, unattached)


def _is_batch(node: Object) -> bool:
    return node["metadata"]["labels"][mixed.POOL] == "batch"


def _with_gpus(node: Object) -> Object:
    capacity = node["status"]["capacity"] | {GPU: "8"}
    return node | {"status": node["status"] | {"capacity": capacity, "allocatable": capacity}}


def _object(api_version: str, kind: str, name: str, **body: object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def _foundations() -> list[Object]:
    return [
        _object("v1", "Namespace", _NAMESPACE),
        _object(_STORAGE, "CSIDriver", DRIVER, spec={"attachRequired": True}),
        _object(_STORAGE, "StorageClass", "disk", provisioner=DRIVER, volumeBindingMode="WaitForFirstConsumer"),
        *(_object("scheduling.k8s.io/v1", "PriorityClass", name, value=value) for name, value in PRIORITIES.items()),
    ]


def _csi_node(name: str) -> Object:
    driver = {"name": DRIVER, "nodeID": name, "topologyKeys": [ZONE], "allocatable": {"count": 25}}
    return _object(_STORAGE, "CSINode", name, spec={"drivers": [driver]})


def _applications(base: Workload) -> Iterator[Application]:
    replicas = defaultdict(list)
    for pod in base.running:
        replicas[pod["metadata"]["ownerReferences"][0]["name"]].append(pod)
    replica_sets = [each for each in base.others if each["kind"] == "ReplicaSet" and replicas[each["metadata"]["name"]]]
    for number, replica_set in enumerate(replica_sets):
        metadata, spec = replica_set["metadata"], replica_set["spec"]["template"]["spec"]
        # A disk ties a pod to a zone, which another rule might forbid.
        has_disks = number % _APPS_FOR_EACH_WITH_DISKS == 0 and not _RULES & spec.keys()
        pods = [with_disk(pod) if has_disks else pod for pod in replicas[metadata["name"]]]
        has_budget = number % _APPS_FOR_EACH_BUDGET == 0
        budget = _budget(metadata["labels"]["app"], metadata["namespace"], allowed=1) if has_budget else None
        yield Application(replica_set, pods, has_disks, budget)


def _budget(app: str, namespace: str, *, allowed: int) -> Object:
    spec = {"maxUnavailable": allowed, "selector": {"matchLabels": {"app": app}}}
    status = {"disruptionsAllowed": allowed, "observedGeneration": 1}
    metadata = {"name": app, "namespace": namespace}
    return full_size.stored("policy/v1", "PodDisruptionBudget", metadata, spec=spec, status=status)


def disk_name(pod: Object) -> str:
    """That of its claim, its volume and its attachment."""
    return f"data-{pod['metadata']['name']}"


def has_disk(pod: Object) -> bool:
    return "persistentVolumeClaim" in pod["spec"]["volumes"][0]


def with_disk(pod: Object) -> Object:
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": disk_name(pod)}}
    return pod | {"spec": pod["spec"] | {"volumes": [volume, *pod["spec"]["volumes"]]}}


def _claim(pod: Object, **spec: str) -> Object:
    metadata = {"name": disk_name(pod), "namespace": pod["metadata"]["namespace"]}
    asks = {"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "9Gi"}}}
    return full_size.stored("v1", "PersistentVolumeClaim", metadata, spec=asks | spec)


def disk_of(pod: Object, zone: str) -> list[Object]:
    """A volume, and the claim that is bound to it."""
    name = disk_name(pod)
    claim = _claim(pod, volumeName=name) | {"status": {"phase": "Bound"}}
    claim["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    spec = {
        "storageClassName": "disk",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "9Gi"},
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "claimRef": {"namespace": pod["metadata"]["namespace"], "name": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    return [full_size.stored("v1", "PersistentVolume", {"name": name, "labels": {ZONE: zone}}, spec=spec), claim]


def attachment_of(pod: Object) -> Object:
    spec = {"attacher": DRIVER, "nodeName": pod["spec"]["nodeName"], "source": {"persistentVolumeName": disk_name(pod)}}
    return _object(_STORAGE, "VolumeAttachment", disk_name(pod), spec=spec)


def _pods(app: str, priority: str, asks: Object, hosts: Sequence[str | None], **spec: object) -> list[Object]:
    requests = {"cpu": "2", "memory": f"{1024 + int(full_size.digest(app, 2), 16)}Mi"} | asks
    container = full_size.container("main", f"example.com/{_NAMESPACE}/{app}:1", requests, {"containerPort": 8080})
    container["resources"]["limits"] |= {GPU: asks[GPU]} if GPU in asks else {}
    # With no grace period the API server finishes an eviction itself, so no kubelet is needed.
    spec |= {"containers": [container], "volumes": [], "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": {"app": app}}, "spec": spec | {"schedulerName": "default-scheduler"}}
    job = full_size.stored("batch/v1", "Job", {"name": app, "namespace": _NAMESPACE}, spec={"template": template})
    importance = {"priorityClassName": priority, "priority": PRIORITIES[priority]}
    return [pod | {"spec": pod["spec"] | importance} for pod in full_size.pods_of(job, hosts)]


def gpu_pods(app: str, priority: str, gpus: int, hosts: Sequence[str | None]) -> list[Object]:
    tolerations = [{"key": mixed.POOL, "value": "batch", "effect": "NoSchedule"}]
    return _pods(app, priority, {GPU: str(gpus)}, hosts, tolerations=tolerations)


def _queued(number: int, in_each_zone: list[str]) -> list[Object]:
    app, pending = f"queued-{number}", [None] * _WAITING_REPLICAS
    match number % 4:
        case 0:
            return gpu_pods(app, "queued", 8, pending)
        case 1:
            return [with_disk(pod) for pod in _pods(app, "queued", {"cpu": "100"}, pending)]
        case 2:
            return _pods(app, "queued", {}, pending, nodeSelector={mixed.POOL: "retired"})
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": app}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return _pods(app, "queued", {"cpu": "100m", "memory": "64Mi"}, [*in_each_zone, *pending], affinity=apart)


def _gang(name: str) -> list[Object]:
    """A Kueue pod group, which needs no CRD. Each member asks for all the GPUs of a node."""
    annotations = {
        "kueue.x-k8s.io/pod-group-total-count": str(_GANG_SIZE),
        "kueue.x-k8s.io/podset-required-topology": ZONE,
    }
    marks = {"labels": {"app": name, "kueue.x-k8s.io/pod-group-name": name}, "annotations": annotations}
    return [pod | {"metadata": pod["metadata"] | marks} for pod in gpu_pods(name, "queued", 8, [None] * _GANG_SIZE)]
