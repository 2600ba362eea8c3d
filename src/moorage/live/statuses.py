"""Writes why a pod is pending into its status."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from moorage.api.held_room import HeldRoom
from moorage.api.meta import find_condition
from moorage.kube.client import STRATEGIC_MERGE_PATCH, ApiError, Client, Unreachable
from moorage.kube.events import Regarding
from moorage.kube.timestamps import time_now
from moorage.state.pods import PodRecord, Purpose

log = logging.getLogger(__name__)
_WRITERS = 8
_BUSY_SECONDS = 0.1
_RETRY_SECONDS = 2


def pod_path(pod: PodRecord) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def condition(type_: str, status: str, reason: str, message: str, *, is_transition: bool) -> dict[str, str]:
    fields = {"type": type_, "status": status, "reason": reason, "message": message}
    return fields | {"lastTransitionTime": time_now()} if is_transition else fields


async def patch_status(client: Client, pod: PodRecord, status: dict[str, Any]) -> None:
    # With the uid, the server refuses the patch if another pod has taken the name.
    body = msgspec.json.encode({"metadata": {"uid": pod.uid}, "status": status})
    await client.request("PATCH", f"{pod_path(pod)}/status", body, content_type=STRATEGIC_MERGE_PATCH)


class _Verdict(NamedTuple):
    pod: PodRecord
    reason: str | None
    """None leaves the condition as it is, and updates only the nomination."""
    message: str


class PendingStatuses:
    """Only a pod's latest verdict is written, so the backlog is never longer than the pending pods are many."""

    def __init__(self, client: Client, is_busy: Callable[[], bool]) -> None:
        """While `is_busy()` one is written at a time, which leaves the server to the binds."""
        self._client, self._is_busy = client, is_busy
        self._waiting: OrderedDict[str, _Verdict] = OrderedDict()
        """A plain dict is slow to find its first key once many have been taken from the front."""
        self._writing: dict[str, asyncio.Event] = {}
        self._has_work = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._writing)

    def report(self, pod: PodRecord, reason: str | None = None, message: str = "") -> None:
        if reason is not None or pod.key not in self._waiting:
            self._waiting[pod.key] = _Verdict(pod, reason, message)
            self._has_work.set()

    async def withdraw(self, pod: PodRecord) -> None:
        """Call before binding: a verdict that arrived after the binding would mark a scheduled pod as unscheduled."""
        self._waiting.pop(pod.key, None)
        if writing := self._writing.get(pod.key):
            await writing.wait()
            self._waiting.pop(pod.key, None)

    async def run(self) -> None:
        await asyncio.gather(*(self._keep_writing() for _ in range(_WRITERS)))

    async def _keep_writing(self) -> None:
        while True:
            key = next((key for key in self._waiting if key not in self._writing), None)
            if key is None:
                self._has_work.clear()
                await self._has_work.wait()
                continue
            if self._writing and self._is_busy():
                await asyncio.sleep(_BUSY_SECONDS)
                continue
            verdict, done = self._waiting.pop(key), self._writing.setdefault(key, asyncio.Event())
            try:
                written = await self._write(verdict)
                if not written:
                    self._waiting.setdefault(key, verdict)
            finally:
                del self._writing[key]
                done.set()
            if not written:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _write(self, verdict: _Verdict) -> bool:
        """Returns False if it is worth trying again."""
        try:
            if status := _changes(verdict):
                await patch_status(self._client, verdict.pod, status)
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.status in (404, 409, 422):
                return True  # The pod is gone, or is another pod.
            log.warning("could not write a pod's status", extra={"pod": verdict.pod.key, "cause": error})
            return isinstance(error, ApiError) and not error.is_transient
        return True


def _unnominated_holds(pod: PodRecord) -> HeldRoom:
    """A leader also speaks for the workers that do not exist yet."""
    if pod.is_withheld:
        return HeldRoom({pod.name: pod.node}, is_firm=True)
    purpose = pod.hold and pod.hold.purpose
    holders = [] if purpose is Purpose.NOMINATION else [pod]
    if (
        (gang := pod.gang)
        and gang.spec
        and (led := gang.spec.ranks_led_by(gang.seats[pod].rank, gang.seats[pod].labels))
    ):
        holders += [each for each, seat in gang.seats.items() if each.is_expected and seat.rank in led]
    return HeldRoom({each.name: each.held_on for each in holders if each.held_on}, purpose is Purpose.BINDING)


def _changes(verdict: _Verdict) -> dict[str, Any]:
    pod, reason, message = verdict
    if pod.source is None or (pod.node and not pod.is_withheld):
        return {}
    status: dict[str, Any] = {}
    nominated = pod.nominated_node
    if not pod.is_withheld and nominated != pod.source.status.nominated_node_name:
        status["nominatedNodeName"] = nominated or None
    known = find_condition(pod.source.status.conditions, "PodScheduled")
    message = _unnominated_holds(pod).appended_to(message)
    if reason is not None and (
        known is None or (known.status, known.reason, known.message) != ("False", reason, message)
    ):
        is_transition = known is None or known.status != "False"
        status["conditions"] = [condition("PodScheduled", "False", reason, message, is_transition=is_transition)]
    return status


def regarding(pod: PodRecord) -> Regarding:
    return Regarding("v1", "Pod", pod.namespace, pod.name, pod.uid)
