"""Runs a user's plugin as an extension: it sees only views, is never cached, and its answers are checked."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from moorage.api.errors import InputError
from moorage.framework.filters import MAX_SCORE, Filter, Scorer
from moorage.framework.internal_plugin import Binding, InternalPlugin, PluginError, Setup
from moorage.framework.pacing import Paced
from moorage.framework.plugin import SKIP, ApiClient, Eviction, Plugin, Refusal, Rejection, Room, Skip, Wait
from moorage.framework.preemption.victims import Candidate, Preemption, VictimSearch
from moorage.state.arrays import Numbers, Rows, count_rows
from moorage.state.changes import Cause
from moorage.state.pods import PodRecord
from moorage.state.views import ClusterView, PodView

T = TypeVar("T")

_HOOKS = {
    "preEnqueue": ["pre_enqueue"],
    "queueSort": ["queue_sort"],
    "preFilter": ["pre_filter", "filter"],
    "filter": ["pre_filter", "filter"],
    "postFilter": ["post_filter"],
    "preScore": ["score"],
    "score": ["score"],
    "reserve": ["reserve", "unreserve"],
    "permit": ["permit"],
    "preBind": ["pre_bind"],
    "bind": ["bind"],
    "postBind": ["post_bind"],
}


def points_of(plugin: type[Plugin]) -> frozenset[str]:
    overridden = {
        hook for hooks in _HOOKS.values() for hook in hooks if getattr(plugin, hook) is not getattr(Plugin, hook)
    }
    return frozenset(point for point, hooks in _HOOKS.items() if overridden.intersection(hooks))


@contextmanager
def _guarded(plugin: Plugin, hook: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise PluginError(f"plugin {plugin.name} failed in {hook}: {type(error).__name__}: {error}") from error


def _answer(plugin: Plugin, hook: str, allowed: tuple[type[T], ...], *arguments: object) -> T | None:
    with _guarded(plugin, hook):
        answer = getattr(plugin, hook)(*arguments)
        if answer is None or isinstance(answer, allowed):
            return answer
        raise TypeError(f"it may return {', '.join(each.__name__ for each in allowed)} or None, not {answer!r}")


class _UserFilter(Filter):
    reports_every_reason = True

    def __init__(self, plugin: Plugin, pod: PodView, cluster: ClusterView) -> None:
        self._plugin, self._pod, self._cluster = plugin, pod, cluster

    def reject(self, rows: Rows) -> Iterable[Rejection]:
        with _guarded(self._plugin, "filter"):
            return [
                Rejection(_for_each_node(each.nodes, rows, bool), str(each.reason), bool(each.resolvable))
                for each in self._plugin.filter(self._pod, self._cluster.nodes(rows)) or ()
            ]

    def room(self, rows: Rows) -> Room:
        room = _answer(self._plugin, "room", (Room,), self._pod, self._cluster.nodes(rows))
        with _guarded(self._plugin, "room"):
            return super().room(rows) if room is None else Room(_for_each_node(room.copies, rows, float), room.exact)


class _UserScorer(Scorer):
    def __init__(self, plugin: Plugin, pod: PodView, cluster: ClusterView) -> None:
        self._plugin, self._pod, self._cluster = plugin, pod, cluster

    def score(self, rows: Rows) -> Numbers:
        nodes = self._cluster.nodes(rows)
        if _answer(self._plugin, "pre_score", (Skip,), self._pod, nodes) is SKIP:
            return np.zeros(len(nodes))
        with _guarded(self._plugin, "score"):
            raw = _for_each_node(self._plugin.score(self._pod, nodes), rows, float)
            scores: Numbers = np.floor(_for_each_node(self._plugin.normalize_score(self._pod, raw), rows, float))
            outside = scores[~((scores >= 0) & (scores <= MAX_SCORE))]
            if len(outside):
                raise ValueError(f"scores must be from 0 to {MAX_SCORE}, and one is {outside[0]:g}")
        return scores


def _for_each_node(values: Any, rows: Rows, dtype: type) -> Numbers:
    array: Numbers = np.asarray(values, dtype)
    if array.shape not in ((), (count_rows(rows),)):
        raise ValueError(f"expected one value for each of {count_rows(rows)} nodes, got shape {array.shape}")
    return np.broadcast_to(array, count_rows(rows)).copy()


class UsersPlugin(InternalPlugin):
    wakes_on = Cause.ANY

    def __init__(self, plugin: type[Plugin], setup: Setup) -> None:
        super().__init__(setup)
        self.name = plugin.name
        self._key_length = 0
        try:
            self._plugin = plugin(setup.profile.raw_args(plugin.name))
        except Exception as error:
            raise InputError(f"plugin {plugin.name} could not be set up: {type(error).__name__}: {error}") from error

    def pre_enqueue(self, pod: PodRecord) -> Refusal | None:
        return _answer(self._plugin, "pre_enqueue", (Refusal,), PodView(pod))

    def queue_sort(self, pod: PodRecord) -> tuple[float, ...]:
        with _guarded(self._plugin, "queue_sort"):
            key = tuple(map(float, self._plugin.queue_sort(PodView(pod))))
            self._key_length = self._key_length or len(key)
            if len(key) != self._key_length:
                raise ValueError(f"every key must have the same length, and an earlier one had {self._key_length}")
            return key

    def pre_filter(self, pod: PodRecord) -> Filter | Refusal | None:
        nodes = self.cluster.nodes(slice(0, self.cluster.node_count))
        answer = _answer(self._plugin, "pre_filter", (Refusal, Skip), PodView(pod), nodes)
        if answer is None:
            return _UserFilter(self._plugin, PodView(pod), self.cluster)
        return answer if isinstance(answer, Refusal) else None

    def post_filter(self, pod: PodRecord, search: VictimSearch) -> Paced[Preemption | None]:
        yield from ()  # A user's hook cannot be paused.
        nodes = self.cluster.nodes(slice(0, self.cluster.node_count))
        eviction = _answer(self._plugin, "post_filter", (Eviction,), PodView(pod), nodes)
        if eviction is None:
            return None
        with _guarded(self._plugin, "post_filter"):
            wanted = {(each.namespace, each.name) for each in eviction.victims}
            victims = [each for each in self.cluster.pods_on(eviction.node) if (each.namespace, each.name) in wanted]
            if eviction.node not in self.cluster.by_name().numbers or len(victims) != len(wanted):
                raise ValueError(f"{eviction.node} is no node, or some victim is not on it")
        return Preemption([Candidate(eviction.node, victims, 0)])

    def pre_score(self, pod: PodRecord) -> Scorer | None:
        return _UserScorer(self._plugin, PodView(pod), self.cluster)

    def reserve(self, binding: Binding) -> Refusal | None:
        return _answer(self._plugin, "reserve", (Refusal,), PodView(binding.pod), binding.node)

    def unreserve(self, binding: Binding) -> None:
        with _guarded(self._plugin, "unreserve"):
            self._plugin.unreserve(PodView(binding.pod), binding.node)

    def permit(self, binding: Binding) -> Refusal | Wait | None:
        allowed: tuple[type[Refusal | Wait], ...] = (Refusal, Wait)
        return _answer(self._plugin, "permit", allowed, PodView(binding.pod), binding.node)

    async def pre_bind(self, binding: Binding, api: ApiClient) -> None:
        with _guarded(self._plugin, "pre_bind"):
            await self._plugin.pre_bind(PodView(binding.pod), binding.node, api)

    async def bind(self, binding: Binding, api: ApiClient) -> Skip | None:
        with _guarded(self._plugin, "bind"):
            return await self._plugin.bind(PodView(binding.pod), binding.node, api)

    async def post_bind(self, binding: Binding, api: ApiClient) -> None:
        with _guarded(self._plugin, "post_bind"):
            await self._plugin.post_bind(PodView(binding.pod), binding.node, api)
