"""Whether the API server answers. A watch cannot tell: one that is cut silently looks like a quiet cluster."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from moorage.kube.client import ApiError, Client, Unreachable

log = logging.getLogger(__name__)
_PERIOD_SECONDS, _TIMEOUT_SECONDS = 2, 4


async def probe(client: Client, seconds: float) -> None:
    """Unlike /readyz, this needs the credentials and the server's store."""
    await client.request("GET", "/api/v1/namespaces?limit=1", seconds=seconds, urgent=True)


class CutOff(NamedTuple):
    since: float
    """When the server last answered, or else when the process started, by `time.time`."""
    cause: str


class Contact:
    def __init__(self, client: Client, catch_up: Callable[[], asyncio.Future[None]]) -> None:
        """`catch_up` starts to bring the caches up to date. Until they are, a cut is not over."""
        self.cut_off: CutOff | None = None
        self._client, self._catch_up = client, catch_up

    async def run(self) -> None:
        """Never returns."""
        last_heard = time.time()
        catching_up: asyncio.Future[None] | None = None
        while True:
            # One failure may be no more than a socket that a balancer has forgotten.
            if cause := await self._failure() and await self._failure():
                if self.cut_off is None:
                    log.warning("cut off from the API server", extra={"cause": cause})
                self.cut_off = CutOff(last_heard, cause)
                if catching_up:
                    catching_up.cancel()
                catching_up = None
            elif self.cut_off is None:
                last_heard = time.time()
            else:
                catching_up = catching_up or self._catch_up()
                if (await asyncio.wait([catching_up], timeout=_PERIOD_SECONDS))[0]:
                    log.info("in contact with the API server again")
                    self.cut_off, catching_up, last_heard = None, None, time.time()
                continue
            await asyncio.sleep(_PERIOD_SECONDS)

    async def _failure(self) -> str:
        try:
            # The client's own limit is for each try, and it waits out a Retry-After between them.
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                await probe(self._client, _TIMEOUT_SECONDS)
        except (ApiError, Unreachable, TimeoutError) as error:
            return str(error) or f"no answer from {self._client.connection.server} in {_TIMEOUT_SECONDS} s"
        return ""
