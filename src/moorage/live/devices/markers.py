"""Reminds kube-scheduler of a device that it has forgotten.

It keeps the allocated devices as a set. When one of two claims gives a device up, it takes the device for free, and
would give it out again for as long as it runs. Only a new allocation puts it back. So a claim that no pod uses is
allocated that device, for as long as any other claim has it.
"""

import asyncio
import logging
from contextlib import suppress

from moorage.api.devices import ResourceClaim
from moorage.kube.client import ApiError, Unreachable
from moorage.live.devices.ledger import Ledger
from moorage.live.devices.writes import ClaimWrites

log = logging.getLogger(__name__)
_REST_SECONDS = 3


class Markers:
    def __init__(self, ledger: Ledger, writes: ClaimWrites) -> None:
        self._ledger, self._writes = ledger, writes
        self.wanted = asyncio.Event()

    async def run(self) -> None:
        """While leading. Never returns."""
        await asyncio.gather(self._keep_marking(), self._keep_clearing())

    async def _keep_marking(self) -> None:
        ledger = self._ledger
        while True:
            self.wanted.clear()
            devices, ledger.forgotten = ledger.forgotten, set()
            await asyncio.gather(*map(self._mark, sorted(devices)))
            with suppress(TimeoutError):
                await asyncio.wait_for(self.wanted.wait(), _REST_SECONDS)

    async def _mark(self, device: tuple[str, str, str]) -> None:
        if holders := self._ledger.holders_of(device):
            try:
                await self._writes.create_marker(holders[0].partition("/")[0], device)
            except (ApiError, Unreachable) as error:
                log.warning("could not mark a device as taken", extra={"device": "/".join(device), "cause": error})
                self._ledger.forgotten.add(device)
                await asyncio.sleep(_REST_SECONDS)

    async def _keep_clearing(self) -> None:
        """Not at once: kube-scheduler may be giving the freed device out, and would then forget it again."""
        while True:
            earlier = self._idle()
            await asyncio.sleep(_REST_SECONDS)
            for key, marker in self._idle().items():
                if key in earlier:
                    with suppress(ApiError, Unreachable):  # It is then still there the next time.
                        await self._writes.delete(marker)

    def _idle(self) -> dict[str, ResourceClaim]:
        ledger = self._ledger
        needed = {key for key, devices in ledger.markers.items() if any(map(ledger.holders_of, devices))}
        return {key: ledger.claims[key] for key in ledger.markers if key not in needed}
