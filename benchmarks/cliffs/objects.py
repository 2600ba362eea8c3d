"""The objects that the inputs are made of. Nodes go by number: 20 make a rack, and the racks take turns in 3 zones."""

from typing import Any

from benchmarks import workloads
from benchmarks.workloads import GPU, HOST, ZONE, Object

RACK, DRIVER, STORAGE = "topology.kubernetes.io/rack", "csi.example", "storage.k8s.io/v1"
URGENT = 1000
_BEGAN = "2026-01-01T00:00:00Z"


def manifest(version: str, kind: str, name: str, namespace: str = "", **fields: Any) -> Object:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def with_metadata(original: Object, **fields: Any) -> Object:
    return {**original, "metadata": original["metadata"] | fields}


def namespace(name: str) -> Object:
    return with_metadata(manifest("v1", "Namespace", name), labels={"tenant": name})


def service(app: str) -> Object:
    return manifest("v1", "Service", app, "default", spec={"selector": {"app": app}, "ports": [{"port": 80}]})


def selecting(app: str) -> Object:
    return {"matchLabels": {"app": app}}


# Nodes


def zone_of(number: int) -> str:
    return f"z{number // 20 % 3}"


def node(number: int, cpu: int = 16, gpus: int = 0, labels: Object | None = None, **status: Any) -> Object:
    labels = {ZONE: zone_of(number), RACK: f"r{number // 20}", "third": str(number % 3), **(labels or {})}
    size = {"cpu": str(cpu), "memory": f"{cpu * 4}Gi"} | ({GPU: str(gpus)} if gpus else {})
    made = workloads.node(f"n{number}", labels, size)
    made["status"] |= status
    return made


def nodes(count: int) -> list[Object]:
    return [node(number) for number in range(count)]


def gpu_nodes(count: int) -> list[Object]:
    return [node(number, 64, 8) for number in range(count)]


def pulled(*images: str) -> list[Object]:
    return [{"names": [image], "sizeBytes": 10**8} for image in images]


# Pods and their owners


def pod_spec(cpu: str = "500m", gpus: int = 0, claim: str = "", image: str = "app:1", **fields: Any) -> Object:
    limits = {GPU: str(gpus)} if gpus else {}
    resources = {"requests": {"cpu": cpu, "memory": "256Mi", **limits}} | ({"limits": limits} if gpus else {})
    volumes = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]} if claim else {}
    return {"containers": [{"name": "main", "image": image, "resources": resources}], **volumes, **fields}


def pod(name: str, app: str, on: int | None = None, group: str = "", namespace: str = "default", **spec: Any) -> Object:
    """Of the ReplicaSet `app`. It runs `on` a node, or else is pending."""
    made = manifest("v1", "Pod", name, namespace, spec=pod_spec(**spec))
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": f"rs-{app}", "controller": True}
    made["metadata"] |= {"uid": name, "labels": {"app": app}, "ownerReferences": [owner], "creationTimestamp": _BEGAN}
    if group:
        made["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": group}
    if on is not None:
        made["spec"]["nodeName"] = f"n{on}"
        made["status"] = {"phase": "Running", "startTime": _BEGAN, "conditions": [{"type": "Ready", "status": "True"}]}
    return made


def occupant(host: int, slot: int, **spec: Any) -> Object:
    """Its application has a pod on each of 10 neighbouring nodes."""
    return pod(f"p-{host}-{slot}", f"a-{slot}-{host // 10}", host, **spec)


def occupants(hosts: int, each: int, cpu: str, **spec: Any) -> list[Object]:
    return [occupant(host, slot, cpu=cpu, **spec) for host in range(hosts) for slot in range(each)]


def workload(
    kind: str, name: str, replicas: int, fields: Object | None = None, namespace: str = "default", **spec: Any
) -> Object:
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**spec)}
    body = {"replicas": replicas, "selector": selecting(name), "template": template, **(fields or {})}
    return manifest("apps/v1", kind, name, namespace, spec=body)


def apart(selector: Object, key: str = HOST, **fields: Any) -> Object:
    term = {"topologyKey": key, "labelSelector": selector, **fields}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def budget(app: str, replicas: int, allowed: int = 1) -> Object:
    status = {"disruptionsAllowed": allowed, "currentHealthy": replicas, "desiredHealthy": replicas - 1}
    spec = {"maxUnavailable": 1, "selector": selecting(app)}
    return manifest("policy/v1", "PodDisruptionBudget", app, "default", spec=spec, status=status)


def occupants_budgets(hosts: int, each: int, allowed: int) -> list[Object]:
    return [budget(f"a-{slot}-{block}", 10, allowed) for block in range(hosts // 10) for slot in range(each)]


# Gangs


def pod_group(name: str, size: int, tier: int = 0) -> Object:
    """Tier 1 is a rack, and tier 2 a zone."""
    spec = {"minMember": size} | ({"networkTopology": {"mode": "hard", "highestTierAllowed": tier}} if tier else {})
    return manifest("scheduling.volcano.sh/v1beta1", "PodGroup", name, "default", spec=spec)


def gang(name: str, size: int, tier: int = 0, gpus: int = 8, **spec: Any) -> list[Object]:
    members = (pod(f"{name}-{rank}", name, group=name, gpus=gpus, **spec) for rank in range(size))
    return [pod_group(name, size, tier), *members]


def rack_gangs(count: int) -> list[Object]:
    """Each needs 8 whole nodes in one rack."""
    return [each for number in range(count) for each in gang(f"g{number}", 8, tier=1)]


def leader_worker_set(name: str, size: int, gpus: int = 0, **spec: Any) -> Object:
    spec["leaderWorkerTemplate"] = {"size": size, "workerTemplate": {"spec": pod_spec(gpus=gpus)}}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, "default", spec=spec)


# Storage


def storage_class(provisioner: str = DRIVER) -> Object:
    return manifest(STORAGE, "StorageClass", "disk", provisioner=provisioner, volumeBindingMode="WaitForFirstConsumer")


def claim_spec(gib: int = 10) -> Object:
    requests = {"storage": f"{gib}Gi"}
    return {"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": {"requests": requests}}


def claim(name: str) -> Object:
    return manifest("v1", "PersistentVolumeClaim", name, "default", spec=claim_spec())


def pod_with_claim(name: str, app: str, **spec: Any) -> list[Object]:
    return [claim(name), pod(name, app, claim=name, **spec)]


def _volume(name: str, key: str, value: str, phase: str, **spec: Any) -> Object:
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    spec |= {"storageClassName": "disk", "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"]}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    return manifest("v1", "PersistentVolume", name, spec=spec, status={"phase": phase})


def csi_nodes(count: int) -> list[Object]:
    """With the nodes themselves, and their driver's class."""

    def csi_node(name: str) -> Object:
        driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": 25}}
        return manifest(STORAGE, "CSINode", name, spec={"drivers": [driver]})

    return [storage_class(), *nodes(count), *(csi_node(f"n{number}") for number in range(count))]


def nodes_with_disks(count: int, each: int, cpu: str = "500m") -> list[Object]:
    """On each node run `each` pods that have a zonal CSI disk."""
    objects = csi_nodes(count)
    for host in range(count):
        for slot in range(each):
            name = f"db-{host}-{slot}"
            source, owner = {"driver": DRIVER, "volumeHandle": name}, {"namespace": "default", "name": name}
            bound = with_metadata(claim(name), annotations={"pv.kubernetes.io/bind-completed": "yes"})
            objects += [
                _volume(name, ZONE, zone_of(host), "Bound", csi=source, claimRef=owner),
                bound | {"spec": claim_spec() | {"volumeName": name}, "status": {"phase": "Bound"}},
                pod(name, f"db-{slot}-{host // 3}", host, claim=name, cpu=cpu),
            ]
    return objects


def nodes_with_local_volumes(count: int) -> list[Object]:
    """Each has 4 free ones."""
    volumes = (
        _volume(f"pv-{host}-{slot}", HOST, f"n{host}", "Available", local={"path": f"/mnt/{slot}"})
        for host in range(count)
        for slot in range(4)
    )
    return [storage_class("kubernetes.io/no-provisioner"), *nodes(count), *volumes]


def storage_capacity(host: int, gib: int = 1000) -> Object:
    fields = {"storageClassName": "disk", "nodeTopology": {"matchLabels": {HOST: f"n{host}"}}, "capacity": f"{gib}Gi"}
    return manifest(STORAGE, "CSIStorageCapacity", f"capacity-{host}", "default", **fields)
