"""A stand-in for a CSI driver. Its volumes hold no data and, like a cloud's disks, belong to one zone."""

from moorage.api.documents import Body
from moorage.api.node import HOSTNAME, ZONE, Node
from moorage.api.storage import BIND_COMPLETED, SELECTED_NODE, PersistentVolume, PersistentVolumeClaim, StorageClass
from moorage.kube.client import Client
from moorage.sandbox.controller import create, delete, patch, path_of

PROVISIONER = "sandbox.moorage.dev"
DEFAULT_CLASS: Body = {
    "apiVersion": StorageClass.api_version,
    "kind": StorageClass.kind,
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": PROVISIONER,
    "volumeBindingMode": "WaitForFirstConsumer",
}
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


async def provision(client: Client, claim: Body) -> None:
    """Make the claim's volume. This binds the two as well, so that it works with no controller manager."""
    metadata, spec = claim["metadata"], claim["spec"]
    name = f"pvc-{metadata['uid']}"
    if spec.get("volumeName") == name and claim["status"]["phase"] == "Pending":
        status = {"phase": "Bound", "accessModes": spec["accessModes"], "capacity": spec["resources"]["requests"]}
        await patch(client, PersistentVolumeClaim, claim, {"status": status}, "/status")
    if spec.get("volumeName") or not spec.get("storageClassName") or "deletionTimestamp" in metadata:
        return
    storage_class = await client.call("GET", path_of(StorageClass, {"name": spec["storageClassName"]}))
    node = metadata.get("annotations", {}).get(SELECTED_NODE)
    if storage_class["provisioner"] != PROVISIONER or not (node or storage_class["volumeBindingMode"] == "Immediate"):
        return
    volume = {
        "metadata": {"name": name, "annotations": {_PROVISIONED_BY: PROVISIONER}},
        "spec": {
            "capacity": spec["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "csi": {"driver": PROVISIONER, "volumeHandle": name},
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "nodeAffinity": await _reach_from(client, node) if node else None,
            **{key: spec[key] for key in ("accessModes", "storageClassName", "volumeMode")},
        },
    }
    await create(client, PersistentVolume, volume)
    binding = {"metadata": {"annotations": {BIND_COMPLETED: "yes"}}, "spec": {"volumeName": name}}
    await patch(client, PersistentVolumeClaim, claim, binding)


async def reclaim(client: Client, volume: Body) -> None:
    metadata = volume["metadata"]
    ours = metadata.get("annotations", {}).get(_PROVISIONED_BY) == PROVISIONER
    unwanted = volume["status"]["phase"] == "Released" and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    if ours and unwanted and "deletionTimestamp" not in metadata:
        await delete(client, PersistentVolume, volume)


async def _reach_from(client: Client, node: str) -> Body | None:
    labels = (await client.call("GET", path_of(Node, {"name": node})))["metadata"].get("labels", {})
    for key in (ZONE, HOSTNAME):
        if key in labels:
            term = {"matchExpressions": [{"key": key, "operator": "In", "values": [labels[key]]}]}
            return {"required": {"nodeSelectorTerms": [term]}}
    return None
