"""Keeps a new pod from the engine until it is known whether its gang's owner can be read.

Pods and their owners come on separate watches. A gang without an owner does not wait for one, so the first pods to
overtake theirs would be bound alone. That is certain in the minute after a CRD has been installed.
"""

import asyncio
import logging
from collections.abc import Callable

from moorage.api.gangs import member_of
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.kube.client import Client
from moorage.kube.informer import OptionalInformer

log = logging.getLogger(__name__)
_HEAD_START_SECONDS = 0.05
"""For the watch, which mostly saves a list."""


class _OwnerWatch:
    """Watches one kind of owner, and holds the pods that have overtaken theirs."""

    def __init__(
        self,
        client: Client,
        kind: type[Object],
        upserted: Callable[[Object, bytes], None],
        deleted: Callable[[Object], None],
        held: dict[str, tuple[Pod, bytes]],
    ) -> None:
        self.informer = OptionalInformer(client, kind, upserted, deleted)
        self._kind, self._upserted, self._held = kind, upserted, held
        self._owner_of: dict[str, str] = {}
        self._has_news = asyncio.Event()
        self._has_warned = False

    def await_owner(self, pod: str, owner: str) -> None:
        self._owner_of[pod] = owner
        self._has_news.set()

    async def run(self) -> None:
        """Never returns."""
        while True:
            await self._has_news.wait()
            await asyncio.sleep(_HEAD_START_SECONDS)
            self._has_news.clear()
            owner_of, self._owner_of = self._owner_of, {}
            if not all(map(self.informer.has, owner_of.values())):
                await self.informer.catch_up()
            if self.informer.refusal and not self._has_warned:
                self._has_warned = True
                log.warning(
                    f"cannot list {self._kind.plural}, so their gangs may be bound in part;"
                    " `moorage install` prints the rights",
                    extra={"cause": self.informer.refusal},
                )
            for key in owner_of:
                if held := self._held.pop(key, None):
                    self._upserted(*held)


class LateOwners:
    """Stands between the watch of pods and the callbacks, which also get the owners."""

    def __init__(
        self,
        client: Client,
        kinds: tuple[type[Object], ...],
        upserted: Callable[[Object, bytes], None],
        deleted: Callable[[Object], None],
    ) -> None:
        self._upserted, self._deleted = upserted, deleted
        self._held: dict[str, tuple[Pod, bytes]] = {}
        self._watches = {kind: _OwnerWatch(client, kind, upserted, deleted, self._held) for kind in kinds}
        self.informers = {kind: each.informer for kind, each in self._watches.items()}

    async def run(self) -> None:
        await asyncio.gather(*(each.run() for each in self._watches.values()))

    def pod_upserted(self, pod: Object, json: bytes) -> None:
        assert isinstance(pod, Pod)
        was_held = bool(self._held) and self._held.pop(pod.key, None) is not None
        if pod.spec.node_name or not (was_held or self._has_overtaken_its_owner(pod)):
            self._upserted(pod, json)
        else:
            self._held[pod.key] = pod, bytes(json)

    def pod_deleted(self, pod: Object) -> None:
        self._held.pop(pod.key, None)
        self._deleted(pod)

    def _has_overtaken_its_owner(self, pod: Pod) -> bool:
        if pod.status.conditions:
            return False  # It has been here before, or waits at a gate.
        try:
            member = member_of(pod)
        except Exception:
            return False  # The engine meets the same fault, and reports it on the pod.
        watch = self._watches.get(member.gang.kind) if member else None
        if not (member and watch and watch.informer.synced.is_set()):
            return False
        if watch.informer.has(owner := f"{member.gang.namespace}/{member.gang.owner}"):
            return False
        watch.await_owner(pod.key, owner)
        return True
