"""What the soak writes on its objects, and how its checks read objects."""

import json
from collections.abc import Iterator

from benchmarks.workloads import Object

RACK, ZONE = "topology.kubernetes.io/rack", "topology.kubernetes.io/zone"
VOLCANO_GROUP, COSCHEDULING_GROUP = "scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group"
GANG_SIZE = "soak.moorage.dev/gang-size"
CEILINGS = "soak.moorage.dev/ceilings"
"""How many pods like this one its queue may run, and then each queue above that."""
QUOTA = "soak.moorage.dev/quota"
"""To how many its queue is entitled."""
FEWEST_READY, MOVES_NEEDED = "soak.moorage.dev/fewest-ready", "soak.moorage.dev/moves-needed"
"""On the pods of an application that nothing but moves disturbs."""
STATIC = "static-"
"""Begins the name of a class whose volumes nobody provisions."""


def name_of(obj: Object) -> str:
    return str(obj["metadata"]["name"])


def key_of(obj: Object, name: str = "") -> str:
    """With `name`, that of another object in its namespace."""
    return f"{obj['metadata'].get('namespace', '')}/{name or name_of(obj)}"


def mark_of(obj: Object, key: str) -> str:
    return str(obj["metadata"].get("annotations", {}).get(key, ""))


def node_of(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))


def has_ended(pod: Object) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_ready(pod: Object) -> bool:
    conditions = {(each["type"], each["status"]) for each in pod.get("status", {}).get("conditions", ())}
    return ("Ready", "True") in conditions and "deletionTimestamp" not in pod["metadata"]


def reasons_of(pod: Object) -> set[str]:
    return {each.get("reason", "") for each in pod.get("status", {}).get("conditions", ())}


def is_moved(pod: Object) -> bool:
    """Only moves use the Eviction API."""
    return "EvictionByEvictionAPI" in reasons_of(pod)


def ceilings_of(pod: Object) -> dict[str, int]:
    return dict(json.loads(mark_of(pod, CEILINGS) or "{}"))


def volume_claims_of(pod: Object) -> list[str]:
    sources = (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", ()))
    return [key_of(pod, each["claimName"]) for each in sources if each]


def device_claims_of(pod: Object) -> list[str]:
    """Those that have been made from its templates."""
    return [key_of(pod, each["resourceClaimName"]) for each in pod.get("status", {}).get("resourceClaimStatuses", ())]


def devices_in(claim: Object) -> Iterator[tuple[str, str]]:
    """Each with its pool, which is named after its node."""
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return ((each["pool"], each["device"]) for each in results)


def reaches(node: Object, volume: Object) -> bool:
    [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    return all(node["metadata"]["labels"].get(each["key"]) in each["values"] for each in term["matchExpressions"])
