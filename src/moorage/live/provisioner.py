"""Asks cluster-autoscaler for the room that a waiting gang lacks, as one ProvisioningRequest."""

import asyncio
import logging
import time
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from moorage.api.config.arguments import GangArgs
from moorage.api.documents import Body
from moorage.api.gangs.model import GangKey
from moorage.api.meta import Object
from moorage.api.provisioning import ProvisioningRequest, StoredPodTemplate
from moorage.engine.engine import Engine
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.discovery import Discovery, collection_path, object_path, versions_of
from moorage.kube.events import EventRecorder
from moorage.kube.informer import Informer
from moorage.live.provisioning_bodies import GANG, SCHEDULER, Order, digest, gang_digest, order_for
from moorage.live.statuses import regarding
from moorage.state.pods import Gang

log = logging.getLogger(__name__)
_TICK_SECONDS, _RETRY_SECONDS = 0.5, 15
_MOST_TOLD = 8
"""Of a gang's pods, how many get each event."""


class _Need(NamedTuple):
    attempt: object
    """It is worked out again only when the engine has tried the gang again."""
    order: Order | None


class Provisioner:
    """For the leader alone. All that it must remember across a restart is in the requests' names and labels."""

    def __init__(self, client: Client, engine: Engine, args: GangArgs) -> None:
        self._client, self._engine, self._args = client, engine, args
        self._events = EventRecorder(client)
        own = f"{SCHEDULER} in ({','.join(map(digest, engine.profiles))})"
        self._informer = Informer(client, ProvisioningRequest, self._put, self._drop, label_selector=own)
        self._stored: dict[str, ProvisioningRequest] = {}
        self._needs: dict[GangKey, _Need] = {}
        self._not_before: dict[str, float] = {}
        """By a request's key. A write has failed, or the watch has yet to show it."""
        self._told: dict[GangKey, str] = {}

    async def run(self) -> None:
        await asyncio.gather(self._informer.run(), self._events.run(), self._keep_asking())

    def _put(self, source: Object, _json: bytes) -> None:
        assert isinstance(source, ProvisioningRequest)
        if source.key not in self._stored:
            self._not_before.pop(source.key, None)
        self._stored[source.key] = source

    def _drop(self, source: Object) -> None:
        self._stored.pop(source.key, None)
        self._not_before.pop(source.key, None)

    async def _keep_asking(self) -> None:
        await self._informer.synced.wait()
        while True:
            try:
                await self._withdraw_unwanted()
                for gang in list(self._engine.cluster.gangs.by_key.values()):
                    if gang.message:
                        await self._ask_for(gang)
                        await asyncio.sleep(0)
            except Exception:
                log.exception("could not ask for nodes")
                await asyncio.sleep(_RETRY_SECONDS)
            self._forget_the_past()
            await asyncio.sleep(_TICK_SECONDS)

    def _forget_the_past(self) -> None:
        gangs, now = self._engine.cluster.gangs.by_key, time.monotonic()
        self._needs = {key: each for key, each in self._needs.items() if key in gangs and gangs[key].message}
        self._told = {key: each for key, each in self._told.items() if key in self._needs}
        self._not_before = {key: when for key, when in self._not_before.items() if when > now}

    def _order(self, gang: Gang) -> Order | None:
        """None also while the engine has not said that the gang lacks room, as just after a restart."""
        unit, known = self._engine.waiting_unit(gang), self._needs.get(gang.key)
        is_stale = unit is not None and (known is None or known.attempt != (unit, unit.attempts))
        if unit and is_stale and (wanted := self._engine.wanted_room(gang)) is not None:
            order = order_for(gang.key, gang.scheduler_name, wanted, self._args) if wanted else None
            known = self._needs[gang.key] = _Need((unit, unit.attempts), order)
        return known.order if known and unit else None

    def _is_wanted(self, request: ProvisioningRequest, gang: Gang | None) -> bool:
        if gang is None or gang.spec is None or not gang.quorum(gang.placed).lack():
            return False
        order = self._order(gang)
        return order.name == request.metadata.name if order else any(not pod.node for pod in gang.seats)

    async def _withdraw_unwanted(self) -> None:
        gangs = {gang_digest(key): gang for key, gang in self._engine.cluster.gangs.by_key.items() if self._stored}
        due = (each for key, each in self._stored.items() if key not in self._not_before)
        for request in [
            each for each in due if not self._is_wanted(each, gangs.get(each.metadata.labels.get(GANG, "")))
        ]:
            if not request.metadata.deletion_timestamp:
                await self._withdraw(request)

    async def _withdraw(self, request: ProvisioningRequest) -> None:
        """The request goes last, since only it leads a later process to the templates."""
        meta = request.metadata
        self._not_before[request.key] = time.monotonic() + _RETRY_SECONDS
        try:
            for name in (each.pod_template_ref.name for each in request.spec.pod_sets):
                if name.startswith(f"{meta.name}-"):
                    await self._delete(object_path(StoredPodTemplate, meta.namespace, name))
            if version := await self._served_version():
                await self._delete(f"{collection_path(ProvisioningRequest, meta.namespace, version)}/{meta.name}")
            log.info("withdrew a request for nodes", extra={"request": request.key})
        except (ApiError, Unreachable) as error:
            log.warning("could not withdraw a request for nodes", extra={"request": request.key, "cause": error})

    async def _ask_for(self, gang: Gang) -> None:
        if not (order := self._order(gang)):
            return
        key = f"{gang.key.namespace}/{order.name}"
        if stored := self._stored.get(key):
            if setback := stored.setback:
                advice = "" if setback.type == "Provisioned" else "; delete the request to have it made again"
                cause = ": ".join(filter(None, (setback.reason or setback.type, setback.message.rstrip("."))))
                self._warn(gang, f"the ProvisioningRequest {order.name} has brought no room: {cause}{advice}")
        elif key not in self._not_before:
            self._not_before[key] = time.monotonic() + _RETRY_SECONDS
            try:
                await self._create(gang, order)
            except (ApiError, Unreachable) as error:
                self._warn(gang, f"the ProvisioningRequest {order.name} could not be made: {error}")

    async def _create(self, gang: Gang, order: Order) -> None:
        """The templates come first: an autoscaler may fail a request that lacks one."""
        if not (version := await self._served_version()):
            self._warn(gang, "no nodes are asked for, because the ProvisioningRequest CRD is not installed")
            return
        if self._informer.is_absent:
            await self._informer.catch_up()
        namespace = gang.key.namespace
        templates = collection_path(StoredPodTemplate, namespace)
        head = {"apiVersion": version, "kind": ProvisioningRequest.kind}
        try:
            for template in order.templates:
                await self._post(templates, template)
            is_new = await self._post(collection_path(ProvisioningRequest, namespace, version), head | order.request)
        except ApiError as error:
            # Nothing would withdraw them. After any other failure the request may exist, and need them.
            for template in order.templates if error.status < HTTPStatus.INTERNAL_SERVER_ERROR else ():
                with suppress(ApiError):
                    await self._delete(f"{templates}/{template['metadata']['name']}")
            raise
        if is_new:
            self._told.pop(gang.key, None)
            log.info("asked for nodes", extra={"gang": gang.key, "request": order.name})
            self._record(gang, "Normal", "ProvisioningRequested", f"the ProvisioningRequest {order.name} asks for room")

    async def _served_version(self) -> str:
        discovery = Discovery(self._client)
        for version in versions_of(ProvisioningRequest):
            if await discovery.find(version, ProvisioningRequest.kind):
                return version
        return ""

    async def _post(self, path: str, body: Body) -> bool:
        """Returns whether it is new. One of that name has the same content."""
        try:
            await self._client.call("POST", path, body)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return False
        return True

    async def _delete(self, path: str) -> None:
        try:
            await self._client.call("DELETE", path)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise

    def _warn(self, gang: Gang, cause: str) -> None:
        if self._told.get(gang.key) != cause:
            self._told[gang.key] = cause
            log.warning("no nodes are coming for a gang", extra={"gang": gang.key, "cause": cause})
            self._record(gang, "Warning", "ProvisioningFailed", cause)

    def _record(self, gang: Gang, type_: str, reason: str, note: str) -> None:
        waiting = sorted((pod for pod in gang.seats if not pod.node and not pod.is_expected), key=lambda pod: pod.name)
        for pod in waiting[:_MOST_TOLD]:
            message = f"gang {gang.key}: {note}."
            self._events.record(regarding(pod), type_, reason, "Scheduling", message, controller=gang.scheduler_name)
