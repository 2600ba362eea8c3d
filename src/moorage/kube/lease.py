"""Leader election on a Lease, compatible with client-go's."""

import asyncio
import logging
import math
import random
import socket
import sys
import time
import uuid
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import msgspec

from moorage.api.errors import InputError
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.timestamps import micro_time

log = logging.getLogger(__name__)
_JITTER = 1.2
_FAILURES = (ApiError, Unreachable, TimeoutError, msgspec.DecodeError)


def _now() -> float:
    """A clock that runs on while the machine is suspended, as the other candidates' clocks do."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    elif sys.platform == "win32":  # noqa: RET505 - mypy follows platforms only through one statement
        return time.monotonic()
    else:
        return time.clock_gettime(time.CLOCK_MONOTONIC)


class LeadershipLost(Exception):
    """Another process may be leading by now, so nothing more may be written."""


class LeaderElector:
    """It runs on the loop of its client. `check` may be called from any thread."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        identity: str | None = None,
        lease_seconds: float = 15,
        renew_seconds: float = 10,
        retry_seconds: float = 2,
    ) -> None:
        if not lease_seconds > renew_seconds > _JITTER * retry_seconds > 0:
            raise InputError(
                f"leaderElection: leaseDuration must exceed renewDeadline, and that {_JITTER} times retryPeriod"
            )
        self.identity = identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        self._client, self._name, self._key = client, name, f"{namespace}/{name}"
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._lease_seconds, self._renew_seconds, self._retry_seconds = lease_seconds, renew_seconds, retry_seconds
        self._metadata: dict[str, Any] = {}
        self._spec: dict[str, Any] = {}
        self._changed_at = -math.inf
        """When the Lease was last seen to change. The times written in it are another machine's, and are not used."""
        self._leads_until = -math.inf
        self._has_resigned = False

    async def acquire(self, is_fit: Callable[[], bool] = lambda: True) -> None:
        """Return as the leader. While the candidate is not fit to lead, it leaves the Lease to others."""
        log.info("waiting for the lease", extra={"lease": self._key, "identity": self.identity})
        while not (is_fit() and await self._attempt(self._renew_seconds / 2)):  # noqa: ASYNC110 - the protocol polls
            await asyncio.sleep(self._retry_seconds * random.uniform(1, _JITTER))

    async def renew_forever(self) -> None:
        """Ends only by raising LeadershipLost."""
        while True:
            await asyncio.sleep(min(self._retry_seconds, max(self._leads_until - _now(), 0)))
            self.check()
            # Half the deadline leaves time for another try after a connection that hangs.
            await self._attempt(min(self._renew_seconds / 2, self._leads_until - _now()))
            self.check()

    def check(self) -> None:
        """Raise LeadershipLost unless it is safe to write at this moment."""
        if self._has_resigned:
            raise LeadershipLost(f"the Lease {self._key} was given up")
        if _now() >= self._leads_until:
            if self._holder == self.identity:
                raise LeadershipLost(f"the Lease {self._key} was not renewed within {self._renew_seconds:g} s")
            raise LeadershipLost(f"the Lease {self._key} is held by {self._holder or 'nobody'}")

    def describe(self) -> str:
        """Whether this candidate leads, as a sentence for people."""
        try:
            self.check()
        except LeadershipLost as why:
            return f"This copy stands by: {why}."
        return f"This copy leads: it holds the Lease {self._key}."

    def resign(self) -> None:
        """Stop writing and renewing, for good."""
        self._has_resigned = True

    async def release(self) -> None:
        """Resign, and let a standby take over at once. If this fails, the Lease runs out by itself."""
        self.resign()
        try:
            async with asyncio.timeout(self._renew_seconds / 2):
                if await self._read() and self._holder == self.identity:
                    now = micro_time(time.time())
                    freed = {"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": now, "renewTime": now}
                    await self._write(freed)
                    log.info("released the lease", extra={"lease": self._key})
        except _FAILURES as error:
            self._report(error)

    @property
    def _holder(self) -> str:
        return self._spec.get("holderIdentity") or ""

    async def _attempt(self, seconds: float) -> bool:
        """Try once to take or to renew the Lease."""
        try:
            async with asyncio.timeout(seconds):
                await self._read()
                if self._holder != self.identity:
                    was_leading, self._leads_until = self._leads_until > -math.inf, -math.inf
                    expiry = self._changed_at + self._spec.get("leaseDurationSeconds", 0)
                    if was_leading or (self._holder and _now() < expiry):
                        return False
                if self._has_resigned:
                    return False
                sent = _now()
                await self._write(self._claim())
        except _FAILURES as error:
            self._report(error)
            return False
        self._leads_until = sent + self._renew_seconds
        return True

    def _claim(self) -> dict[str, Any]:
        now = micro_time(time.time())
        claim = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": math.ceil(self._lease_seconds),
            "renewTime": now,
        }
        if self._holder == self.identity:
            return claim
        transitions = self._spec.get("leaseTransitions", 0) + 1 if self._spec else 0
        return claim | {"acquireTime": now, "leaseTransitions": transitions}

    async def _read(self) -> bool:
        """Returns whether the Lease exists. The holder of a deleted one still leads until its time is up."""
        try:
            await self._exchange("GET", f"{self._collection}/{self._name}", None)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            self._metadata = {}
        return bool(self._metadata)

    async def _write(self, changes: dict[str, Any]) -> None:
        """The resource version in the metadata makes the server refuse this if another has written since the read."""
        method, path = ("PUT", f"{self._collection}/{self._name}") if self._metadata else ("POST", self._collection)
        lease = {"metadata": self._metadata or {"name": self._name}, "spec": self._spec | changes}
        await self._exchange(method, path, msgspec.json.encode(lease))

    async def _exchange(self, method: str, path: str, body: bytes | None) -> None:
        lease = msgspec.json.decode(await self._client.request(method, path, body, urgent=True), type=_Lease)
        holder = self._holder
        if lease.spec != self._spec:
            self._changed_at = _now()
        self._metadata, self._spec = lease.metadata, lease.spec
        if self._holder not in ("", holder):
            message = "leading" if self._holder == self.identity else "standing by"
            log.info(message, extra={"lease": self._key, "leader": self._holder})

    def _report(self, error: Exception) -> None:
        status, fields = getattr(error, "status", 0), {"lease": self._key, "cause": str(error) or "timed out"}
        if status == HTTPStatus.FORBIDDEN:
            log.error("missing permission to get, create and update the lease", extra=fields)
        elif status == HTTPStatus.NOT_FOUND:
            log.error("cannot create the lease; does its namespace exist?", extra=fields)
        elif status != HTTPStatus.CONFLICT:  # Another candidate was quicker.
            log.warning("could not read or write the lease", extra=fields)


class _Lease(msgspec.Struct):
    metadata: dict[str, Any]
    spec: dict[str, Any] = {}
