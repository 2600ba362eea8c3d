"""Decides whose queues Moorage enforces, and shows the engine a project's queues whole or not at all."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from moorage.api.decoding import decode, shallow
from moorage.api.kinds import group_of
from moorage.api.meta import Model, Object
from moorage.api.queues import CONFIG_MAPS, QUEUE_KINDS, kueue
from moorage.api.queues.model import Project
from moorage.kube.client import Client
from moorage.live.queue_configuration import configuration_informer
from moorage.live.queue_informer import QueueInformer

log = logging.getLogger(__name__)
PROJECTS: dict[str, Project] = {
    "kueue.x-k8s.io": "kueue",
    "scheduling.volcano.sh": "volcano",
    "scheduling.run.ai": "kai",
}
Upsert = Callable[[Object, bytes], None]
Delete = Callable[[Object], None]


class _Finalizers(Model, frozen=True):
    finalizers: tuple[str, ...] = ()


class _Finalized(Model, frozen=True):
    metadata: _Finalizers


def _finalizers(json: bytes) -> tuple[str, ...]:
    try:
        return decode(json, _Finalized).metadata.finalizers
    except RecursionError:
        return decode(shallow(json), _Finalized).metadata.finalizers


class QueueFeed:
    """Of one project. A part of its objects would make for wrong quotas, and so would keeping them beside Kueue."""

    def __init__(
        self, client: Client, name: Project, kinds: Sequence[type[Object]], upserted: Upsert, deleted: Delete
    ) -> None:
        self.name = name
        self.informers = {kind: QueueInformer(client, kind, self._put, self._remove, self._review) for kind in kinds}
        self.watches = list(self.informers.values())
        """Also that of its configuration, which can be done without."""
        if name in CONFIG_MAPS:
            self.watches.append(configuration_informer(client, name, self._put, self._remove, self._review))
        self.is_enforced = False
        self.on_change: Callable[[], None] = lambda: None
        """Called when `is_enforced` or `failure` may have changed."""
        self._upserted, self._deleted = upserted, deleted
        self._objects: dict[tuple[type[Object], str], tuple[Object, bytes]] = {}
        self._claimed: set[str] = set()
        self._said = ""

    @property
    def is_kept_by_kueue(self) -> bool:
        return bool(self._claimed)

    @property
    def has_queues(self) -> bool:
        return self.is_enforced and bool(self._objects)

    @property
    def failure(self) -> str:
        """Why it is not known what queues there are."""
        failures = (f"{kind.plural}: {each.failure}" for kind, each in self.informers.items() if each.failure)
        return "" if self._claimed else next(failures, "")

    def find(self, kind: type[Object], key: str) -> Any:
        return self._objects.get((kind, key), (None,))[0]

    async def catch_up(self) -> None:
        await asyncio.gather(*(each.catch_up() for kind, each in self.informers.items() if kind is not kueue.Workload))

    def _put(self, source: Object, json: bytes) -> None:
        kind = type(source)
        # Workloads are many and large, and nothing reads their JSON.
        self._objects[kind, source.key] = source, b"" if kind is kueue.Workload else bytes(json)
        if kind is kueue.ClusterQueue:
            self._note_claim(source.key, kueue.IN_USE in _finalizers(json))
        if self.is_enforced:
            self._upserted(source, json)

    def _remove(self, source: Object) -> None:
        del self._objects[type(source), source.key]
        if self.is_enforced:
            self._deleted(source)
        if type(source) is kueue.ClusterQueue:
            self._note_claim(source.key, False)

    def _note_claim(self, queue: str, is_claimed: bool) -> None:
        if is_claimed != (queue in self._claimed):
            self._claimed ^= {queue}
            self._review()

    def _review(self) -> None:
        informers = self.informers.values()
        if not all(each.synced.is_set() for each in self.watches):
            return
        refused = [kind.plural for kind, each in self.informers.items() if each.refusal]
        is_enforced = not (self._claimed or refused or self.failure)
        if self._claimed:
            self._say(logging.INFO, "Kueue keeps the quota of its queues, and Moorage only places")
        elif self.failure:
            self._say(logging.ERROR, "cannot list queues, so the pods that name one wait", cause=self.failure)
        elif refused:
            advice = "queues are not enforced, for lack of rights; `moorage install` prints them"
            self._say(logging.WARNING, advice, resources=",".join(refused))
        elif not all(each.is_absent for each in informers):
            if cause := self.watches[-1].refusal or self.watches[-1].failure:
                self._say(logging.WARNING, "enforcing queues without their project's configuration", cause=cause)
            else:
                self._say(logging.INFO, "enforcing queues")
        if is_enforced != self.is_enforced:
            self.is_enforced = is_enforced
            for source, json in self._objects.values():
                self._upserted(source, json) if is_enforced else self._deleted(source)
        self.on_change()

    def _say(self, level: int, message: str, **fields: str) -> None:
        if message != self._said:
            self._said = message
            log.log(level, message, extra={"project": self.name, **fields})


def queue_feeds(client: Client, upserted: Upsert, deleted: Delete) -> dict[Project, QueueFeed]:
    kinds: dict[Project, list[type[Object]]] = {}
    for kind in QUEUE_KINDS:
        kinds.setdefault(PROJECTS[group_of(kind.api_version)], []).append(kind)
    make = partial(QueueFeed, client, upserted=upserted, deleted=deleted)
    return {name: make(name, each) for name, each in kinds.items()}
