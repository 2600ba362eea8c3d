"""Whether the API server would admit the replacements of pods that are about to be evicted.

A dry run cannot tell: the quota still counts the pods that will leave, and the scheduler may not create pods.
"""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from moorage.api.decoding import decode
from moorage.api.devices import DeviceClass, ResourceClaim
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.policy import LimitRange, ResourceQuota
from moorage.kube.client import Client
from moorage.kube.discovery import object_path
from moorage.kube.informer import list_objects
from moorage.state.pods import PodRecord
from moorage.workloads.admission import Admission
from moorage.workloads.device_claims import made_for
from moorage.workloads.inventory import Inventory

T = TypeVar("T", bound=Object)


async def refusal_to_replace(client: Client, pods: Sequence[PodRecord]) -> str:
    """Empty if there is none. Raises ApiError and Unreachable, and ValueError for what cannot be decoded."""
    for namespace in sorted({pod.namespace for pod in pods}):
        if refusal := await _refusal_in(client, namespace, [pod for pod in pods if pod.namespace == namespace]):
            return refusal
    return ""


async def _refusal_in(client: Client, namespace: str, records: Sequence[PodRecord]) -> str:
    quotas, limits = await _list(client, ResourceQuota, namespace), await _list(client, LimitRange, namespace)
    if not (quotas or limits):
        return ""
    found = [await _find(client, Pod, namespace, record.name) for record in records]
    uids = {record.uid for record in records}
    leaving = [pod for pod in found if pod and pod.metadata.uid in uids and not pod.metadata.deletion_timestamp]
    # Until its controller has counted a quota, only the pods themselves tell how much of it is used.
    is_counted = all(each.status and each.spec.hard.keys() <= each.status.used.keys() for each in quotas)
    counted = leaving if is_counted else await _list(client, Pod, namespace)
    devices = await _devices_of(client, namespace, leaving) if quotas else []
    admission = Admission(Inventory([*quotas, *limits, *counted, *devices]), [])
    return str(admission.refusal_to_replace(*leaving) or "")


async def _devices_of(client: Client, namespace: str, pods: Sequence[Pod]) -> list[Object]:
    """The claims that are made anew with the pods, and the classes by which quotas count them."""
    names = [name for pod in pods for name in made_for(pod).values() if name]
    claims = [claim for name in names if (claim := await _find(client, ResourceClaim, namespace, name))]
    return [*claims, *await _list(client, DeviceClass, namespace)] if claims else []


async def _list(client: Client, kind: type[T], namespace: str) -> list[T]:
    return [_decoded(each, kind) for each in await list_objects(client, kind, namespace=namespace)]


async def _find(client: Client, kind: type[T], namespace: str, name: str) -> T | None:
    found = await client.find(object_path(kind, namespace, name))
    return _decoded(msgspec.json.encode(found), kind) if found else None


def _decoded(json: bytes, kind: type[T]) -> T:
    try:
        return decode(json, kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise ValueError(f"a {kind.kind} is unreadable: {error}") from None
