"""Watches everything that the engine reads, and turns each change into one of its events."""

import asyncio
import gc
from collections.abc import Callable
from functools import partial

from moorage.api.controllers import Job
from moorage.api.devices import GROUP as DEVICES
from moorage.api.gangs import OPTIONAL_OWNERS
from moorage.api.kinds import SCHEDULING_KINDS, group_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.queues import QUEUE_KINDS
from moorage.engine.events import Deleted, Succeeded, Upserted
from moorage.kube.client import Client
from moorage.kube.informer import Informer, OptionalInformer
from moorage.live.late_owners import LateOwners
from moorage.live.late_queues import LateQueues
from moorage.live.queue_feed import queue_feeds

TURN_SECONDS = 0.005
"""How long the engine may run before watches and replies are read again."""
STUCK_SECONDS = 30
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
News = Upserted | Deleted | Succeeded


class Watches:
    def __init__(
        self,
        client: Client,
        take_in: Callable[[News, bytes | None], None],
        on_stuck: Callable[[Pod, str], None] = lambda *_: None,
    ) -> None:
        """`take_in` also gets the JSON of what was upserted, as a view that it must copy to keep.

        `on_stuck` is told of a pod that is kept back because its queues cannot be listed, and of the cause.
        """

        def upserted(source: Object, json: bytes) -> None:
            take_in(Upserted(source), json)

        def deleted(source: Object) -> None:
            take_in(Deleted(source), None)

        def succeeded(source: Object, *_: bytes, present: bool) -> None:
            assert isinstance(source, Pod)
            take_in(Succeeded(source, present), None)

        self.queues = queue_feeds(client, upserted, deleted)
        self._of_queues = [each for feed in self.queues.values() for each in feed.watches]
        late = self._late_queues = LateQueues(self.queues, upserted, deleted, on_stuck)
        owners = self._late_owners = LateOwners(client, OPTIONAL_OWNERS, late.upserted, late.deleted)
        pods = Informer(client, Pod, owners.pod_upserted, owners.pod_deleted, field_selector=_UNFINISHED)
        # Without these, only the pods that claim devices wait.
        self._of_devices = {
            kind: OptionalInformer(client, kind, late.upserted, late.deleted)
            for kind in SCHEDULING_KINDS
            if group_of(kind.api_version) == DEVICES
        }
        special: dict[type[Object], Informer] = {**owners.informers, **self._of_devices, Pod: pods}
        self.of = {
            kind: special.get(kind) or Informer(client, kind, late.upserted, late.deleted)
            for kind in SCHEDULING_KINDS
            if kind not in QUEUE_KINDS
        }
        self.is_synced = False
        arrived, left = partial(succeeded, present=True), partial(succeeded, present=False)
        self._all = [
            *self.of.values(),
            *self._of_queues,
            Informer(client, Pod, arrived, left, field_selector="status.phase=Succeeded"),
        ]

    async def run(self) -> None:
        await asyncio.gather(
            self._late_owners.run(), self._late_queues.run(), *(informer.run() for informer in self._all)
        )

    async def synced(self) -> None:
        for informer in self._all:
            await informer.synced.wait()
        # A server that has just started refuses everything for a moment, and by now it no longer does.
        await asyncio.gather(*(each.catch_up() for each in self._of_queues if each.refusal or each.failure))
        await asyncio.gather(*(each.catch_up() for each in self._of_devices.values() if each.refusal))
        self._late_queues.begin(self.of[Job])
        self.is_synced = True
        # What is loaded by now stays, and scanning it again and again would only cause pauses.
        gc.freeze()

    async def catch_up(self) -> None:
        await asyncio.gather(*(informer.catch_up() for informer in self._all))
