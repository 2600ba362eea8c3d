"""Writes events in the background."""

import asyncio
import logging
import socket
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from moorage.api.meta import Object
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.timestamps import micro_time

log = logging.getLogger(__name__)
MOST_WAITING = 50_000
_MOST_REMEMBERED = 8192
_WRITERS = 24
_TRICKLE_SECONDS = 0.1
_RETRY_PAUSES_SECONDS = (0.2, 1, 4, 10)
_LOG_PAUSE_SECONDS = 10
_NOTE_BYTES, _NAME_LENGTH, _INSTANCE_LENGTH = 1024, 253, 128


class Regarding(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, source: Object) -> "Regarding":
        meta = source.metadata
        return cls(source.api_version, source.kind, meta.namespace, meta.name, meta.uid)


# Regarding, type, reason, action, note, controller and related. The server lets none of them change, so only
# occurrences that agree in all of them are one series.
_Key = tuple[Regarding, str, str, str, str, str, Regarding | None]


@dataclass(slots=True)
class _Series:
    first_seen: float
    last_seen: float = 0
    count: int = 0
    name: str = ""
    is_stored: bool = False


class EventRecorder:
    """Events matter less than anything else: while `is_busy()` they only trickle out, and too many are dropped."""

    def __init__(self, client: Client, *, is_busy: Callable[[], bool] = lambda: False) -> None:
        self._client, self._is_busy = client, is_busy
        self._host = socket.gethostname()
        self._unwritten: dict[_Key, _Series] = {}
        self._written: OrderedDict[_Key, _Series] = OrderedDict()
        self._queue: deque[_Key] = deque()
        self._has_work, self._turn = asyncio.Event(), asyncio.Lock()
        self._last_stamp = 0
        self._dropped, self._drop_cause, self._next_log = 0, "", 0.0

    def __len__(self) -> int:
        """The backlog, with the writes that are under way."""
        return len(self._unwritten)

    def record(
        self,
        regarding: Regarding,
        type: str,
        reason: str,
        action: str,
        note: str,
        *,
        controller: str,
        related: Regarding | None = None,
    ) -> None:
        key, now = (regarding, type, reason, action, note, controller, related), time.time()
        series = self._unwritten.get(key)
        if series is None:
            if len(self._unwritten) >= MOST_WAITING:
                self._drop("the backlog is full")
                return
            series = self._unwritten[key] = self._written.pop(key) if key in self._written else _Series(now)
            self._queue.append(key)
            self._has_work.set()
        series.count += 1
        series.last_seen = now

    async def write_once(
        self, regarding: Regarding, reason: str, action: str, note: str, controller: str, related: Regarding | None
    ) -> None:
        """At once, for what befalls an object only once: it is not written twice, even by another process."""
        series = _Series(time.time(), count=1, name=_name(regarding, f"{reason.lower()}.{regarding.uid}"))
        try:
            await self._write((regarding, "Normal", reason, action, note, controller, related), series)
        except (ApiError, Unreachable) as error:
            self._drop(str(error))

    async def run(self) -> None:
        """Never returns. Raises what the client's guard raises."""
        writers = [asyncio.create_task(self._keep_writing()) for _ in range(_WRITERS)]
        try:
            await asyncio.gather(*writers)
        finally:
            for writer in writers:
                writer.cancel()

    async def _keep_writing(self) -> None:
        while True:
            is_free_to_go = self._queue and not (self._turn.locked() or self._is_busy())
            key = self._queue.popleft() if is_free_to_go else await self._take()
            series = self._unwritten[key]
            count = series.count
            await self._write_patiently(key, series)
            if series.count > count:
                self._queue.append(key)
                self._has_work.set()
                continue
            self._written[key] = self._unwritten.pop(key)
            if len(self._written) > _MOST_REMEMBERED:
                self._written.popitem(last=False)
            if self._dropped and not self._unwritten:
                self._log_drops()

    async def _take(self) -> _Key:
        async with self._turn:
            while not self._queue:
                self._has_work.clear()
                await self._has_work.wait()
            if len(self._unwritten) <= MOST_WAITING // 2 and self._is_busy():
                await asyncio.sleep(_TRICKLE_SECONDS)
            return self._queue.popleft()

    async def _write_patiently(self, key: _Key, series: _Series) -> None:
        for pause in (*_RETRY_PAUSES_SECONDS, None):
            try:
                await self._write(key, series)
            except (ApiError, Unreachable) as error:
                if pause is None or (isinstance(error, ApiError) and not error.is_transient):
                    self._drop(str(error))
                    return
                await asyncio.sleep(pause)
            else:
                return

    async def _write(self, key: _Key, series: _Series) -> None:
        regarding, type_, reason, action, note, controller, related = key
        path = f"/apis/events.k8s.io/v1/namespaces/{regarding.namespace or 'default'}/events"
        repeats = (
            {"count": series.count, "lastObservedTime": micro_time(series.last_seen)} if series.count > 1 else None
        )
        if series.is_stored:
            try:
                await self._client.request("PATCH", f"{path}/{series.name}", msgspec.json.encode({"series": repeats}))
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:  # The server forgets an event after an hour.
                    raise
            else:
                return
        series.name = series.name or self._new_name(regarding)
        event = {
            "metadata": {"name": series.name},
            "eventTime": micro_time(series.first_seen),
            "series": repeats,
            "type": type_,
            "reason": reason,
            "action": action,
            "note": _shortened(note),
            "regarding": _reference(regarding),
            "related": related and _reference(related),
            "reportingController": controller,
            "reportingInstance": f"{controller}-{self._host}"[:_INSTANCE_LENGTH],
        }
        try:
            await self._client.request("POST", path, msgspec.json.encode(event))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:  # An earlier try got through, though its reply did not.
                raise
        series.is_stored = True

    def _new_name(self, regarding: Regarding) -> str:
        self._last_stamp = max(self._last_stamp + 1, time.time_ns())
        return _name(regarding, f"{self._last_stamp:x}")

    def _drop(self, cause: str) -> None:
        self._dropped, self._drop_cause = self._dropped + 1, cause
        if time.monotonic() >= self._next_log:
            self._log_drops()

    def _log_drops(self) -> None:
        log.warning("dropped events", extra={"count": self._dropped, "cause": self._drop_cause})
        self._dropped, self._next_log = 0, time.monotonic() + _LOG_PAUSE_SECONDS


def _name(regarding: Regarding, suffix: str) -> str:
    return f"{regarding.name[: _NAME_LENGTH - len(suffix) - 1].rstrip('.-')}.{suffix}"


def _reference(to: Regarding) -> dict[str, Any]:
    return {"apiVersion": to.api_version, "kind": to.kind, "namespace": to.namespace, "name": to.name, "uid": to.uid}


def _shortened(note: str) -> str:
    encoded, ending = note.encode(errors="replace"), " ..."
    if len(encoded) <= _NOTE_BYTES:
        return encoded.decode()
    return encoded[: _NOTE_BYTES - len(ending)].decode(errors="ignore") + ending
