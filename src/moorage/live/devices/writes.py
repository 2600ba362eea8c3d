"""The requests that change a claim. Each names the version that it changes, so none can undo what it has not seen."""

import asyncio
import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import msgspec

from moorage.api.decoding import decode
from moorage.api.devices import (
    EXTENDED_RESOURCE_CLAIM,
    FINALIZER,
    AllocatedDevices,
    AllocationResult,
    Consumer,
    DeviceResult,
    ResourceClaim,
    ResourceClaimSpec,
)
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.discovery import collection_path
from moorage.kube.informer import Informer
from moorage.kube.protobuf import PROTOBUF, field, with_values
from moorage.kube.timestamps import time_now
from moorage.live.devices.ledger import MARKER
from moorage.manifests.overlay import to_fields
from moorage.state.pods import PodRecord

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 5
_DOUBT_SECONDS = 70  # The server gives up on a request after 60.
_STEM_LENGTH = 200
_JSON_PATCH = "application/json-patch+json"
# The numbers of these fields in the binary encoding.
_RESOURCE_VERSION, _FINALIZERS, _RESERVED_FOR = (1, 6), (1, 14), (3, 2)


class ClaimWrites:
    """Each returns the claim as it is then stored, and raises ApiError or Unreachable."""

    def __init__(self, client: Client, watch: Informer) -> None:
        self._client, self._watch = client, watch

    async def read(self, claim: ResourceClaim) -> ResourceClaim:
        return await self._send("GET", self._path(claim), None)

    async def protect(self, claim: ResourceClaim) -> ResourceClaim:
        """It takes a request of its own, since the server ignores metadata that comes with a status."""
        if FINALIZER in claim.metadata.finalizers:
            return claim
        return await self._set_finalizers(claim, [*claim.metadata.finalizers, FINALIZER])

    async def reserve(self, claim: ResourceClaim, pod: PodRecord, allocation: AllocationResult) -> ResourceClaim:
        """Sent even if it changes nothing, as proof that the claim still is as it was seen."""
        consumers = claim.status.reserved_for
        if not any(each.uid == pod.uid for each in consumers):
            consumers = (*consumers, Consumer(resource="pods", name=pod.name, uid=pod.uid))
        status = {"reservedFor": consumers}
        if claim.status.allocation is None:
            status["allocation"] = fields = to_fields(allocation)
            if any(each.binding_conditions for each in allocation.devices.results):
                fields["allocationTimestamp"] = time_now()
        return await self._set_status(claim, status)

    async def unreserve(self, claim: ResourceClaim, staying: Sequence[Consumer]) -> ResourceClaim:
        return await self._set_status_surely(claim, {"reservedFor": staying or None})

    async def deallocate(self, claim: ResourceClaim) -> ResourceClaim:
        return await self._set_status_surely(claim, {"reservedFor": None, "allocation": None, "devices": None})

    async def create_for(self, pod: PodRecord, spec: ResourceClaimSpec) -> ResourceClaim:
        """The claim for its extended resources, which goes when the pod does."""
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
        metadata = {
            "generateName": f"{pod.name[:_STEM_LENGTH].rstrip('.-')}-extended-resources-",
            "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
            "ownerReferences": [owner],
            "finalizers": [FINALIZER],
        }
        path = collection_path(ResourceClaim, pod.namespace, self._watch.served_version)
        return await self._send("POST", path, {"metadata": metadata, "spec": to_fields(spec)})

    async def create_marker(self, namespace: str, device: tuple[str, str, str]) -> ResourceClaim:
        """Its class does not exist, so it counts against no quota of devices."""
        metadata = {"generateName": "moorage-marker-", "labels": {MARKER: "true"}}
        spec = {"devices": {"requests": [{"name": "device", "exactly": {"deviceClassName": "marker.moorage.dev"}}]}}
        path = collection_path(ResourceClaim, namespace, self._watch.served_version)
        marker = await self._send("POST", path, {"metadata": metadata, "spec": spec})
        allocation = AllocationResult(AllocatedDevices((DeviceResult("device", *device),)))
        return await self._set_status(marker, {"allocation": to_fields(allocation)})

    async def delete(self, claim: ResourceClaim) -> None:
        if FINALIZER in claim.metadata.finalizers:
            claim = await self._set_finalizers(claim, [each for each in claim.metadata.finalizers if each != FINALIZER])
        preconditions = {"resourceVersion": claim.metadata.resource_version}
        await self._client.call("DELETE", self._path(claim), {"preconditions": preconditions})

    async def _set_finalizers(self, claim: ResourceClaim, finalizers: list[str]) -> ResourceClaim:
        try:
            return await self._patch(claim, "", {"/metadata/finalizers": finalizers})
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY or not claim.spec.devices.config:
                raise
        return await self._edit_exactly(claim, "", _FINALIZERS, [each.encode() for each in finalizers])

    async def _set_status(self, claim: ResourceClaim, status: dict[str, Any]) -> ResourceClaim:
        try:
            return await self._patch(claim, "/status", {f"/status/{name}": value for name, value in status.items()})
        except ApiError as error:
            kept = None if "allocation" in status else claim.status.allocation
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY or not (kept and kept.devices.config):
                raise
        return await self._edit_exactly(claim, "/status", _RESERVED_FOR, [*map(_encoded, status["reservedFor"] or ())])

    async def _patch(self, claim: ResourceClaim, subresource: str, values: dict[str, Any]) -> ResourceClaim:
        """Not a merge patch, which would drop the nulls from a driver's parameters."""
        path, values = self._path(claim), {"/metadata/resourceVersion": claim.metadata.resource_version} | values
        body = msgspec.json.encode([{"op": "add", "path": where, "value": value} for where, value in values.items()])
        return _claim_in(await self._client.request("PATCH", path + subresource, body, content_type=_JSON_PATCH), path)

    async def _edit_exactly(
        self, claim: ResourceClaim, subresource: str, where: Sequence[int], values: Sequence[bytes]
    ) -> ResourceClaim:
        """For a claim whose opaque parameters a patch would respell, which the server takes for a forbidden change."""
        path = self._path(claim)
        stored = await self._client.request("GET", path, content_type=PROTOBUF)
        try:
            stored = with_values(stored, _RESOURCE_VERSION, [claim.metadata.resource_version.encode()])
        except ValueError as error:
            raise Unreachable(f"the reply to GET {path} is not a claim: {error}") from None
        body = with_values(stored, where, values)
        return _claim_in(await self._client.request("PUT", path + subresource, body, content_type=PROTOBUF), path)

    async def _set_status_surely(self, claim: ResourceClaim, status: dict[str, Any]) -> ResourceClaim:
        """Ends only when no request can still arrive. A late one could take the devices of a pod that is bound."""
        pause, in_doubt_until = _FIRST_PAUSE_SECONDS, 0.0
        while True:
            try:
                return await self._set_status(claim, status)
            except (ApiError, Unreachable) as error:
                code = error.status if isinstance(error, ApiError) else HTTPStatus.GATEWAY_TIMEOUT
                if code in (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT):
                    in_doubt_until = time.monotonic() + _DOUBT_SECONDS
                if code in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND) or time.monotonic() > in_doubt_until:
                    raise
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))

    def _path(self, claim: ResourceClaim) -> str:
        meta = claim.metadata
        return f"{collection_path(ResourceClaim, meta.namespace, self._watch.served_version)}/{meta.name}"

    async def _send(self, method: str, path: str, body: dict[str, Any] | None) -> ResourceClaim:
        return _claim_in(await self._client.request(method, path, msgspec.json.encode(body) if body else None), path)


def _claim_in(reply: bytes, path: str) -> ResourceClaim:
    try:
        return decode(reply, ResourceClaim)
    except (msgspec.DecodeError, ValueError) as error:
        raise Unreachable(f"the reply from {path} is not a claim: {error}") from None


def _encoded(consumer: Consumer) -> bytes:
    texts = {1: consumer.api_group, 3: consumer.resource, 4: consumer.name, 5: consumer.uid}
    return b"".join(field(number, text.encode()) for number, text in texts.items())
