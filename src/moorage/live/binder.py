"""The binding cycle: PreBind, Bind and PostBind for one pod."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import msgspec

from moorage.api.decoding import decode
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.api.storage import PersistentVolume, PersistentVolumeClaim
from moorage.engine.actions import Bind
from moorage.framework.internal_plugin import Binding, InternalPlugin, PluginError
from moorage.framework.plugin import SKIP
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.live.extenders import ExtenderError, Extenders
from moorage.live.metrics import SchedulerMetrics
from moorage.live.statuses import pod_path

log = logging.getLogger(__name__)
_FAILURES = (ApiError, Unreachable, PluginError, ExtenderError)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.2, 5
_DOUBT_SECONDS = 70  # The server gives up on a request after 60.


class NotBound(Exception):
    """The pod is certainly still pending, so its room can be given back."""


def _may_still_happen(error: BaseException | None) -> bool:
    """A user's plugin raises the client's error as the cause of its own."""
    if isinstance(error, PluginError):
        error = error.__cause__
    return isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in (502, 504))


class Binder:
    """It raises NotBound only when no request can still bind the pod, or binding has become pointless."""

    def __init__(
        self, client: Client, extenders: Extenders, metrics: SchedulerMetrics, obstacle: Callable[[Binding], str | None]
    ) -> None:
        """`obstacle` says what has happened since the decision to make a binding pointless, if anything has."""
        self._client, self._extenders, self._metrics, self._obstacle = client, extenders, metrics, obstacle
        self.news = StorageNews()
        self.unsettled = 0
        """How many pods are being bound, with an outcome that is not known yet."""

    async def pre_bind(self, action: Bind) -> None:
        for plugin in action.profile.pre_binders:
            try:
                await self.timed("PreBind", action, self._prepare(plugin, action.binding))
            except _FAILURES as error:
                raise NotBound(f'running PreBind plugin "{plugin.name}": {error}') from None

    async def _prepare(self, plugin: InternalPlugin, binding: Binding) -> None:
        await plugin.pre_bind(binding, self._client)
        try:
            with self.news.about(binding) as news:
                async with asyncio.timeout(plugin.patience_seconds):
                    while not plugin.is_prepared(binding):
                        news.clear()
                        await news.wait()
        except TimeoutError:
            raise PluginError(f"binding volumes: timed out after {plugin.patience_seconds:g} s") from None

    async def bind(self, action: Bind) -> bool:
        """Returns False if the pod turns out to be gone or bound elsewhere, which the watch will show.

        A request without a reply may have bound the pod, or may still. Giving its room back then could overfill the
        node, so the pod keeps the room until it is bound, or is refused when that request can no longer arrive.
        """
        self.unsettled += 1
        try:
            return await self._settle(action)
        finally:
            self.unsettled -= 1

    async def _settle(self, action: Bind) -> bool:
        binding, pause, in_doubt_until = action.binding, _FIRST_PAUSE_SECONDS, 0.0
        while True:
            if obstacle := self._obstacle(binding):
                raise NotBound(obstacle)
            try:
                await self.timed("Bind", action, self._run_binders(action))
            except _FAILURES as error:
                if _may_still_happen(error):
                    in_doubt_until = time.monotonic() + _DOUBT_SECONDS
                is_in_doubt = time.monotonic() < in_doubt_until
                node = await self._actual_node(binding)
                if node != "":
                    return node == binding.node
                if not is_in_doubt:
                    raise NotBound(f"binding rejected: {error}") from None
                log.warning("a binding is in doubt; sending it again", extra={"pod": binding.pod.key, "cause": error})
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
            else:
                return True

    async def post_bind(self, action: Bind) -> None:
        for plugin in action.profile.post_binders:
            try:
                await self.timed("PostBind", action, plugin.post_bind(action.binding, self._client))
            except _FAILURES as error:
                log.warning("a PostBind plugin failed", extra={"pod": action.binding.pod.key, "cause": error})

    async def _run_binders(self, action: Bind) -> None:
        binding = action.binding
        if binding.annotations and self._extenders.binders(binding.pod):
            # An extender is given no annotations, and what they record must outlast this process.
            metadata = {"uid": binding.pod.uid, "annotations": binding.annotations}
            await self._client.call("PATCH", f"{pod_path(binding.pod)}/status", {"metadata": metadata})
        if await self._extenders.bind(action.binding, self._client.guard):
            return
        for plugin in action.profile.binders:
            if await plugin.bind(action.binding, self._client) is not SKIP:
                return
        raise PluginError("every bind plugin skipped the pod")

    async def _actual_node(self, binding: Binding) -> str | None:
        """Ask until the server answers: the pod's node, "" while it is pending, or None if it is gone."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                pod = decode(await self._client.request("GET", pod_path(binding.pod)), Pod)
            except (ApiError, Unreachable, msgspec.DecodeError) as error:
                if isinstance(error, ApiError) and error.status == 404:
                    return None
                if self._obstacle(binding):
                    return ""
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
            else:
                return pod.spec.node_name if pod.metadata.uid == binding.pod.uid else None

    async def timed(self, point: str, action: Bind, work: Awaitable[object]) -> None:
        started, succeeded = time.monotonic(), False
        try:
            await work
            succeeded = True
        finally:
            self._metrics.ran(point, succeeded, action.profile.name, time.monotonic() - started)


class StorageNews:
    def __init__(self) -> None:
        self._listeners: dict[tuple[str, str], set[asyncio.Event]] = {}

    @contextmanager
    def about(self, binding: Binding) -> Iterator[asyncio.Event]:
        """An event that is set when the binding's node, claims or their volumes change."""
        news = asyncio.Event()
        subjects = {
            (Node.kind, binding.node),
            *((PersistentVolumeClaim.kind, each.claim.key) for each in binding.volumes),
        }
        for subject in subjects:
            self._listeners.setdefault(subject, set()).add(news)
        try:
            yield news
        finally:
            for subject in subjects:
                self._listeners[subject].remove(news)
                if not self._listeners[subject]:
                    del self._listeners[subject]

    def note(self, source: Object) -> None:
        """The engine has taken in a change to this object."""
        if not self._listeners:
            return
        subject = source.kind, source.key
        if isinstance(source, PersistentVolume) and (claim := source.spec.claim_ref):
            subject = PersistentVolumeClaim.kind, f"{claim.namespace}/{claim.name}"
        for news in self._listeners.get(subject, ()):
            news.set()
