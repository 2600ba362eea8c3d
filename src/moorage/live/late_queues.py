"""Keeps a pending pod from the engine until it is known whether its queue exists.

A pod whose queue does not exist is placed without one. But queues and Jobs come on watches of their own, and that of a
kind whose CRD has just been installed may be a minute behind. A pod that overtook them would escape its quota.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from moorage.api.controllers import Job
from moorage.api.gangs import kueue as kueue_marks
from moorage.api.gangs import member_of, volcano
from moorage.api.meta import Object
from moorage.api.pod import Pod
from moorage.api.queues import TRANSLATORS, kueue, marks
from moorage.api.queues.model import Project
from moorage.kube.informer import Informer
from moorage.live.queue_feed import Delete, QueueFeed, Upsert

_HEAD_START_SECONDS = 0.05
"""For the watches, which mostly save a list."""
_REST_SECONDS = 0.2
_PROJECT_OF: dict[str, Project] = {marks.KUEUE_QUEUE: "kueue", marks.KAI_QUEUE: "kai"}
_PROJECT_OF |= dict.fromkeys(marks.VOLCANO_QUEUE, "volcano")


class _Name(NamedTuple):
    project: Project
    queue: str


class LateQueues:
    """Stands before the callbacks, for all objects but the queues themselves."""

    def __init__(
        self,
        feeds: Mapping[Project, QueueFeed],
        upserted: Upsert,
        deleted: Delete,
        on_stuck: Callable[[Pod, str], None],
    ) -> None:
        """`on_stuck` is told of each pod that waits because its queues cannot be listed, and why they cannot."""
        self._feeds, self._upserted, self._deleted, self._on_stuck = feeds, upserted, deleted, on_stuck
        self._named: dict[tuple[str, str, str], list[_Name]] = {}
        """By the kind, namespace and name of each owner that names a queue."""
        self._held: dict[str, tuple[Pod, bytes]] = {}
        self._early: dict[str, tuple[Pod, bytes]] | None = {}
        """The pending pods that came before `begin`. Nothing is decided until then, so they were passed on."""
        self._jobs: Informer | None = None
        self._has_news = asyncio.Event()
        for feed in feeds.values():
            feed.on_change = self._note_change

    def begin(self, jobs: Informer) -> None:
        """Everything has been listed, or is failing."""
        early, self._early, self._jobs = self._early or {}, None, jobs
        if any(feed.failure for feed in self._feeds.values()):
            for pod, json in early.values():
                if self._failure_of(pod):
                    self._deleted(pod)
                    self._pass_on(pod, json)

    def upserted(self, source: Object, json: bytes) -> None:
        if not isinstance(source, Pod):
            self._note_owner(source, list(_names_in(source)))
        elif self._early is not None and not source.spec.node_name:
            self._early[source.key] = source, bytes(json)
        elif (self._forget(source) or self._is_new_and_ahead(source)) and not source.spec.node_name:
            self._held[source.key] = source, bytes(json)
            self._has_news.set()
            return
        self._upserted(source, json)

    def deleted(self, source: Object) -> None:
        self._forget(source) if isinstance(source, Pod) else self._note_owner(source, [])
        self._deleted(source)

    async def run(self) -> None:
        """Never returns."""
        while True:
            await self._has_news.wait()
            await asyncio.sleep(_HEAD_START_SECONDS)
            self._has_news.clear()
            pods = [pod for pod, _ in self._held.values()]
            if self._jobs and any(map(self._lacks_its_job, pods)):
                await self._jobs.catch_up()
            behind = {name.project for pod in pods for name in self._unknown_names(pod)}
            await asyncio.gather(*(self._feeds[each].catch_up() for each in behind if not self._feeds[each].failure))
            for pod in pods:
                if held := self._held.pop(pod.key, None):
                    self._pass_on(*held)
            await asyncio.sleep(_REST_SECONDS if behind else 0)

    def _pass_on(self, pod: Pod, json: bytes) -> None:
        if failure := self._failure_of(pod):
            self._held[pod.key] = pod, json
            self._on_stuck(pod, failure)
        else:
            self._upserted(pod, json)

    def _failure_of(self, pod: Pod) -> str:
        return next(filter(None, (self._feeds[name.project].failure for name in self._unknown_names(pod))), "")

    def _note_change(self) -> None:
        if self._held:
            self._has_news.set()

    def _forget(self, pod: Pod) -> bool:
        """Returns whether it was held."""
        if self._early:
            self._early.pop(pod.key, None)
        return bool(self._held) and self._held.pop(pod.key, None) is not None

    def _note_owner(self, source: Object, names: list[_Name]) -> None:
        key = source.kind, source.metadata.namespace, source.metadata.name
        if names:
            self._named[key] = names
        elif self._named:
            self._named.pop(key, None)

    def _is_new_and_ahead(self, pod: Pod) -> bool:
        if pod.spec.node_name:
            return False
        if pod.status.conditions:
            return any(feed.failure for feed in self._feeds.values()) and bool(self._failure_of(pod))
        return self._lacks_its_job(pod) or any(self._unknown_names(pod))

    def _lacks_its_job(self, pod: Pod) -> bool:
        if not (self._jobs and any(feed.has_queues for feed in self._feeds.values())):
            return False
        owner = pod.metadata.controller
        if owner is None or (owner.api_version, owner.kind) != (Job.api_version, Job.kind):
            return False
        return not self._jobs.has(f"{pod.metadata.namespace}/{owner.name}")

    def _unknown_names(self, pod: Pod) -> Iterator[_Name]:
        namespace = pod.metadata.namespace
        for name in (*_names_in(pod), *(self._names_above(pod) if self._named else ())):
            feed = self._feeds.get(name.project)
            if feed is None or feed.is_kept_by_kueue or (name.project == "kueue" and kueue_marks.is_admitted(pod)):
                continue
            if not (feed.is_enforced and _has(feed, namespace, name.queue)):
                yield name

    def _names_above(self, pod: Pod) -> Iterator[_Name]:
        namespace = pod.metadata.namespace
        if owner := pod.metadata.controller:
            yield from self._named.get((owner.kind, namespace, owner.name), ())
        try:
            member = member_of(pod)
        except Exception:
            return  # The engine meets the same fault, and reports it on the pod.
        if member:
            yield from self._named.get((member.gang.kind.kind, namespace, member.gang.owner), ())


def _names_in(source: Object) -> Iterator[_Name]:
    for entries in (source.metadata.labels, source.metadata.annotations):
        if not _PROJECT_OF.keys().isdisjoint(entries):
            yield from (_Name(project, entries[mark]) for mark, project in _PROJECT_OF.items() if entries.get(mark))
    # The API server gives every PodGroup the queue `default`.
    if isinstance(source, volcano.PodGroup) and source.spec.queue not in ("", "default"):
        yield _Name("volcano", source.spec.queue)


def _has(feed: QueueFeed, namespace: str, name: str) -> bool:
    if feed.name != "kueue":
        return any(feed.find(kind, name) for kind in feed.informers if kind in TRANSLATORS)
    local = feed.find(kueue.LocalQueue, f"{namespace}/{name}")
    return bool(local and feed.find(kueue.ClusterQueue, local.spec.cluster_queue))
