"""A dump that shows devices, but not who holds them, would have them given out twice."""

from collections.abc import Iterator

from moorage.api.devices import ResourceClaim, ResourceSlice
from moorage.api.findings import Code, Finding
from moorage.api.pod import Pod
from moorage.workloads.device_claims import claims_of
from moorage.workloads.inventory import Inventory


def unlisted_claims(inventory: Inventory) -> Iterator[Finding]:
    pods = inventory.given(Pod) if ResourceSlice in inventory.types else ()
    running = (pod for pod in pods if pod.spec.node_name and not (pod.is_finished or pod.metadata.deletion_timestamp))
    lacking = [
        (pod, name)
        for pod in running
        if not pod.is_new
        for name in claims_of(pod)
        if inventory.find(ResourceClaim, pod.metadata.namespace, name) is None
    ]
    if lacking:
        (pod, name), others = lacking[0], f" and {len(lacking) - 1:,} more" * (len(lacking) > 1)
        message = (
            f"the input lacks ResourceClaim {name} of Pod {pod.key}{others}, so devices that are taken may count as "
            "free: add `kubectl get resourceclaims -A -o json`"
        )
        yield Finding(Code.UNREAD, ResourceClaim.kind, message)
