"""Objects with all that a real API server returns, most of which a scheduler must skip."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks.workloads import Object, node

_TIME = "2025-01-01T00:00:00Z"
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
]
_DEFAULT_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    for state in ("not-ready", "unreachable")
]
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")


def digest(text: str, length: int = 64) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def stored(api_version: str, kind: str, metadata: Object, **body: Object) -> Object:
    managed = [_managed("kube-controller-manager", api_version, {"metadata": metadata, **body})]
    metadata = metadata | _identity(kind, metadata["name"]) | {"managedFields": managed}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def owned_by(owner: Object) -> list[Object]:
    names = {key: owner[key] for key in ("apiVersion", "kind")} | {k: owner["metadata"][k] for k in ("name", "uid")}
    return [names | {"controller": True, "blockOwnerDeletion": True}]


def image(reference: str) -> Object:
    size = 20_000_000 + int(digest(reference, 7), 16)
    return {"names": [f"{reference.partition(':')[0]}@sha256:{digest(reference)}", reference], "sizeBytes": size}


def full_node(number: int, labels: Object, capacity: Object, taints: list[Object], images: list[Object]) -> Object:
    name = f"node-{number:05}"
    bare = node(name, {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", **labels}, capacity)
    states = {"MemoryPressure": False, "DiskPressure": False, "PIDPressure": False, "Ready": True}
    times = {"lastHeartbeatTime": _TIME, "lastTransitionTime": _TIME}
    status = bare["status"] | {
        "conditions": [
            {"type": each, "status": str(holds), "reason": f"Kubelet{each}", "message": f"{each} is {holds}", **times}
            for each, holds in states.items()
        ],
        "addresses": [{"type": "InternalIP", "address": address(1, number)}, {"type": "Hostname", "address": name}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "nodeInfo": {
            **{key: digest(key + name, 32) for key in ("machineID", "systemUUID", "bootID")},
            "kernelVersion": "6.8.0",
            "osImage": "Linux",
            "containerRuntimeVersion": "containerd://2.1.4",
            "kubeletVersion": "v1.34.3",
            "operatingSystem": "linux",
            "architecture": "amd64",
        },
        "images": images,
    }
    annotations = {
        "node.alpha.kubernetes.io/ttl": "0",
        "volumes.kubernetes.io/controller-managed-attach-detach": "true",
    }
    spec = {"providerID": f"example://{digest(name, 17)}"} | ({"taints": taints} if taints else {})
    return stored("v1", "Node", bare["metadata"] | {"annotations": annotations}, spec=spec, status=status)


def address(network: int, number: int) -> str:
    return f"10.{network}.{1 + number // 250 % 250}.{1 + number % 250}"


def container(name: str, reference: str, requests: Object, port: Object) -> Object:
    probe = {"httpGet": {"path": "/healthz", "port": port["containerPort"], "scheme": "HTTP"}, "periodSeconds": 10}
    probe |= {"timeoutSeconds": 1, "successThreshold": 1, "failureThreshold": 3}
    return {
        "name": name,
        "image": reference,
        "args": ["--log-format=json", f"--port={port['containerPort']}"],
        "ports": [{"name": name, "protocol": "TCP", **port}],
        "env": [{"name": f"SETTING_{i}", "value": digest(f"{reference}{i}", 24)} for i in range(8)],
        "resources": {"requests": requests, "limits": {"memory": requests["memory"]}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }


def pods_of(replica_set: Object, hosts: Sequence[str | None], first: int = 0) -> Iterator[Object]:
    """One pod for each of `hosts`: running there, or pending for None. Their numbers begin at `first`."""
    owner, template = replica_set["metadata"], replica_set["spec"]["template"]
    metadata = template["metadata"] | {"generateName": f"{owner['name']}-", "namespace": owner["namespace"]}
    metadata["ownerReferences"] = owned_by(replica_set)
    managed = [_managed("kube-controller-manager", "v1", {"metadata": metadata, "spec": template["spec"]})]
    running = _running(template["spec"], owner["name"])
    reported = [*managed, _managed("kubelet", "v1", {"status": running}) | {"subresource": "status"}]
    for number, host in enumerate(hosts, first):
        name = f"{owner['name']}-{number:05}"
        # Admission gives each pod a volume with a name of its own, so no two replicas have the same spec.
        spec = _admitted(template["spec"], f"kube-api-access-{digest(name, 5)}")
        own = metadata | {"name": name, **_identity("Pod", name), "managedFields": reported if host else managed}
        status = _running(spec, name) if host else {"phase": "Pending", "qosClass": "Burstable"}
        spec |= {"nodeName": host} if host else {}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": spec, "status": status}


def _admitted(spec: Object, volume: str) -> Object:
    mounts = [{"name": volume, "readOnly": True, "mountPath": _TOKEN_PATH}]
    return spec | {
        "containers": [each | {"volumeMounts": mounts} for each in spec["containers"]],
        "volumes": [*spec["volumes"], {"name": volume, "projected": {"sources": _TOKEN_SOURCES, "defaultMode": 420}}],
        "tolerations": [*spec.get("tolerations", ()), *_DEFAULT_TOLERATIONS],
        "serviceAccountName": "default",
        "priority": 0,
        "preemptionPolicy": "PreemptLowerPriority",
        "enableServiceLinks": True,
    }


def _running(spec: Object, name: str) -> Object:
    ip = address(2, int(digest(name, 4), 16))
    return {
        "phase": "Running",
        "conditions": [{"type": each, "status": "True", "lastTransitionTime": _TIME} for each in _POD_CONDITIONS],
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "startTime": _TIME,
        "containerStatuses": [
            {
                **{key: each[key] for key in ("name", "image", "resources")},
                "state": {"running": {"startedAt": _TIME}},
                "ready": True,
                "started": True,
                "restartCount": 0,
                "imageID": f"sha256:{digest(each['image'])}",
                "containerID": f"containerd://{digest(name + each['name'])}",
                "allocatedResources": each["resources"]["requests"],
            }
            for each in spec["containers"]
        ],
        "qosClass": "Burstable",
    }


def _identity(kind: str, name: str) -> Object:
    uid = uuid.UUID(digest(kind + name, 32))
    return {"uid": str(uid), "resourceVersion": str(uid.int % 10**8), "creationTimestamp": _TIME}


def _managed(manager: str, api_version: str, written: Object) -> Object:
    entry = {"manager": manager, "operation": "Update", "apiVersion": api_version, "time": _TIME}
    return entry | {"fieldsType": "FieldsV1", "fieldsV1": _field_set(written)}


def _field_set(value: Any) -> Object:
    if isinstance(value, dict):
        return {f"f:{key}": _field_set(each) for key, each in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        key = "name" if "name" in value[0] else "type"
        return {f'k:{{"{key}":"{each[key]}"}}': {".": {}, **_field_set(each)} for each in value if key in each}
    return {}
