"""Watches everything that the engine reads, and turns each change into one of its events."""

import asyncio
import gc
from collections.abc import Callable
from functools import partial

from moorage.api.gangs import OPTIONAL_OWNERS
from moorage.api.kinds import SCHEDULING_KINDS
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.engine.events import Deleted, Succeeded, Upserted
from moorage.kube.client import Client
from moorage.kube.informer import Informer
from moorage.live.late_owners import LateOwners

TURN_SECONDS = 0.005
"""How long the engine may run before watches and replies are read again."""
STUCK_SECONDS = 30
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
News = Upserted | Deleted | Succeeded


class Watches:
    def __init__(self, client: Client, take_in: Callable[[News, bytes | None], None]) -> None:
        """`take_in` also gets the JSON of what was upserted, as a view that it must copy to keep."""

        def upserted(source: Object, json: bytes) -> None:
            take_in(Upserted(source), json)

        def deleted(source: Object) -> None:
            take_in(Deleted(source), None)

        def succeeded(source: Object, *_: bytes, present: bool) -> None:
            assert isinstance(source, Pod)
            take_in(Succeeded(source, present), None)

        owners = self._late_owners = LateOwners(client, OPTIONAL_OWNERS, upserted, deleted)
        pods = Informer(client, Pod, owners.pod_upserted, owners.pod_deleted, field_selector=_UNFINISHED)
        special: dict[type[Object], Informer] = {**owners.informers, Pod: pods}
        self.of = {kind: special.get(kind) or Informer(client, kind, upserted, deleted) for kind in SCHEDULING_KINDS}
        arrived, left = partial(succeeded, present=True), partial(succeeded, present=False)
        self._all = [*self.of.values(), Informer(client, Pod, arrived, left, field_selector="status.phase=Succeeded")]

    @property
    def is_synced(self) -> bool:
        return all(informer.synced.is_set() for informer in self._all)

    async def run(self) -> None:
        await asyncio.gather(self._late_owners.run(), *(informer.run() for informer in self._all))

    async def synced(self) -> None:
        for informer in self._all:
            await informer.synced.wait()
        # What is loaded by now stays, and scanning it again and again would only cause pauses.
        gc.freeze()

    async def catch_up(self) -> None:
        await asyncio.gather(*(informer.catch_up() for informer in self._all))
