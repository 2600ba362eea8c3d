"""The loop that every simulated part of the cluster runs: watch one kind, and act on each object as it now is."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import Any

import msgspec

from moorage.api.documents import Body
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.kube.client import STRATEGIC_MERGE_PATCH, ApiError, Client, Unreachable
from moorage.kube.discovery import collection_path, object_path
from moorage.kube.informer import Informer

# Takes one step, and returns the seconds after which to look again even if the object has not changed.
Reconcile = Callable[[Client, Body], Awaitable[float | None]]

_WORKERS = 16
_RETRY_SECONDS = 1.0
_log = logging.getLogger(__name__)


class ObjectController:
    """An object is with one worker at a time. Changes that arrive meanwhile collapse into one further visit."""

    def __init__(self, client: Client, kind: type[Object], reconcile: Reconcile, field_selector: str = "") -> None:
        self._client = client
        self._kind = kind
        self._reconcile = reconcile
        self._informers = [Informer(client, kind, self._changed, self._deleted, field_selector=field_selector)]
        self._queue: asyncio.Queue[str] = asyncio.Queue()
        # A key is here while it is queued or with a worker.
        self._latest: dict[str, bytes] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_WORKERS):
                tasks.create_task(self._work())
            for informer in self._informers:
                tasks.create_task(informer.run())

    def _changed(self, obj: Object, json: bytes) -> None:
        self._enqueue(obj.key, bytes(json))

    def _deleted(self, obj: Object) -> None:
        self._cancel_timer(obj.key)

    def _cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def _enqueue(self, key: str, json: bytes) -> None:
        self._cancel_timer(key)
        if key not in self._latest:
            self._queue.put_nowait(key)
        self._latest[key] = json

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            json = self._latest[key]
            delay = await self._visit(key, json)
            if self._latest[key] is not json:
                self._queue.put_nowait(key)
                continue
            del self._latest[key]
            if delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self._enqueue, key, json)

    async def _visit(self, key: str, json: bytes) -> float | None:
        try:
            return await self._reconcile(self._client, msgspec.json.decode(json))
        except Unreachable:
            return _RETRY_SECONDS
        except ApiError as error:
            if error.is_transient:
                return _RETRY_SECONDS
            # After these two, the watch brings what happened to the object.
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                _log.warning("cannot simulate %s %s: %s", self._kind.kind, key, error)
            return None


class OwnerController(ObjectController):
    """Visits an owner whenever it, or a pod that names it in `label`, changes or goes.

    The owner may be gone, so `reconcile` gets only its namespace and name.
    """

    def __init__(self, client: Client, kind: type[Object], reconcile: Reconcile, label: str) -> None:
        super().__init__(client, kind, reconcile)
        self._label = label
        self._owner_of: dict[str, str] = {}
        self._informers.append(Informer(client, Pod, self._pod_changed, self._pod_deleted, label_selector=label))

    def _changed(self, obj: Object, json: bytes) -> None:
        self._wake(obj.metadata.namespace, obj.metadata.name)

    def _deleted(self, obj: Object) -> None:
        self._wake(obj.metadata.namespace, obj.metadata.name)

    def _pod_changed(self, pod: Object, json: bytes) -> None:
        owner = self._owner_of[pod.key] = pod.metadata.labels[self._label]
        self._wake(pod.metadata.namespace, owner)

    def _pod_deleted(self, pod: Object) -> None:
        self._wake(pod.metadata.namespace, self._owner_of.pop(pod.key))

    def _wake(self, namespace: str, name: str) -> None:
        if name:
            self._enqueue(f"{namespace}/{name}", msgspec.json.encode({"namespace": namespace, "name": name}))


def path_of(kind: type[Object], metadata: Mapping[str, Any]) -> str:
    return object_path(kind, metadata.get("namespace", ""), metadata["name"])


async def create(client: Client, kind: type[Object], obj: Body) -> Body | None:
    """What is stored, or None if an object of that name is there already."""
    body = obj | {"apiVersion": kind.api_version, "kind": kind.kind}
    try:
        stored: Body = await client.call("POST", collection_path(kind, obj["metadata"].get("namespace")), body)
    except ApiError as error:
        if error.status != HTTPStatus.CONFLICT:
            raise
        return None
    return stored


async def patch(client: Client, kind: type[Object], obj: Body, changes: Body, subresource: str = "") -> None:
    """Conflicts unless `obj` is still the stored version."""
    metadata = changes.get("metadata", {}) | {"resourceVersion": obj["metadata"]["resourceVersion"]}
    await client.request(
        "PATCH",
        path_of(kind, obj["metadata"]) + subresource,
        msgspec.json.encode(changes | {"metadata": metadata}),
        content_type=STRATEGIC_MERGE_PATCH,
    )


async def delete(client: Client, kind: type[Object], obj: Body) -> None:
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": obj["metadata"]["uid"]}}
    await client.call("DELETE", path_of(kind, obj["metadata"]), options)
