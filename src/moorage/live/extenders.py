"""Calls extenders over kube-scheduler's HTTP protocol."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from moorage.api.config.durations import duration_seconds
from moorage.api.config.model import ExtenderConfig
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.engine.extenders import Advice, interested
from moorage.framework.internal_plugin import Binding
from moorage.framework.preemption.victims import Candidate
from moorage.live import extender_replies as replies
from moorage.state.pods import PodRecord

if TYPE_CHECKING:
    from moorage.live.extender_endpoint import Endpoint

log = logging.getLogger(__name__)
Reply = TypeVar("Reply")
Guard = Callable[[], None] | None
_POINTS_PER_SCORE = 10
_CONCURRENT_CALLS = 16


class ExtenderError(Exception):
    pass


class Extenders:
    def __init__(self, configs: Sequence[ExtenderConfig]) -> None:
        # As upstream, those whose failure is ignored go last.
        self.configs = sorted(configs, key=lambda each: each.ignorable)
        self._endpoints = {each: _endpoint(each) for each in configs}
        # Each has its own, so that one that hangs holds up only the pods that need it.
        self._slots = {each: asyncio.Semaphore(_CONCURRENT_CALLS) for each in configs}
        self._sends_nodes = any(not each.node_cache_capable for each in configs)
        self._sends_victims = any(each.preempt_verb and not each.node_cache_capable for each in configs)
        self._json: dict[tuple[str, str], msgspec.Raw] = {}

    def remember(self, source: Object, json: bytes | None) -> None:
        """Keep the whole JSON of the objects that an extender will be sent, so that it misses no field."""
        if isinstance(source, Pod):
            is_needed = self._sends_victims or not source.spec.node_name
        else:
            is_needed = self._sends_nodes and isinstance(source, Node)
        if json is not None and is_needed:
            self._json[source.kind, source.key] = msgspec.Raw(bytes(json))
        else:
            self._json.pop((source.kind, source.key), None)

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()

    async def advise(self, pod: PodRecord, nodes: Sequence[str]) -> Advice:
        concerned = interested(self.configs, pod)
        rejected: dict[str, str] = {}
        for each in concerned:
            if each.filter_verb and nodes:
                try:
                    nodes = await self._filter(each, pod, nodes, rejected)
                except ExtenderError as error:
                    _raise_unless_ignorable(each, error)
        scores: dict[str, int] = {}
        if len(nodes) > 1:
            await asyncio.gather(
                *(self._prioritize(each, pod, nodes, scores) for each in concerned if each.prioritize_verb)
            )
        return Advice(nodes, rejected, scores)

    async def review(
        self, pod: PodRecord, candidates: Sequence[Candidate], pods: Mapping[str, PodRecord]
    ) -> list[Candidate]:
        """Let the extenders strike out nodes and change victims. `pods` are those on the candidates' nodes, by uid."""
        for each in interested(self.configs, pod):
            if each.preempt_verb and candidates:
                try:
                    candidates = await self._review(each, pod, candidates, pods)
                except ExtenderError as error:
                    _raise_unless_ignorable(each, error)
        return list(candidates)

    def binders(self, pod: PodRecord) -> list[ExtenderConfig]:
        return [each for each in interested(self.configs, pod) if each.bind_verb] if self.configs else []

    async def bind(self, binding: Binding, guard: Guard) -> bool:
        """Returns whether an extender has bound the pod. `guard` is the client's: this too is a write."""
        pod = binding.pod
        for each in self.binders(pod):
            request = {"PodName": pod.name, "PodNamespace": pod.namespace, "PodUID": pod.uid, "Node": binding.node}
            try:
                await self._post(each, each.bind_verb, request, replies.Answer, guard)
            except ExtenderError as error:
                _raise_unless_ignorable(each, error)
            else:
                return True
        return False

    async def _filter(
        self, config: ExtenderConfig, pod: PodRecord, nodes: Sequence[str], rejected: dict[str, str]
    ) -> list[str]:
        reply = await self._post(config, config.filter_verb, self._offer(config, pod, nodes), replies.Filtered)
        passed = reply.names
        if strangers := set(passed) - set(nodes):
            raise ExtenderError(f"extender {config.name} passed node {min(strangers)}, which it was not offered")
        reasons = (reply.failednodes or {}) | (reply.failedandunresolvablenodes or {})
        rejected |= {
            node: reasons.get(node) or "node(s) didn't satisfy an extender" for node in set(nodes) - set(passed)
        }
        return passed

    async def _prioritize(
        self, config: ExtenderConfig, pod: PodRecord, nodes: Sequence[str], scores: dict[str, int]
    ) -> None:
        try:
            reply = await self._post(
                config, config.prioritize_verb, self._offer(config, pod, nodes), replies.Priorities
            )
        except ExtenderError as error:
            log.warning("going on without an extender's scores", extra={"pod": pod.key, "cause": error})
            return
        for each in reply:
            scores[each.host] = scores.get(each.host, 0) + each.score * config.weight * _POINTS_PER_SCORE

    async def _review(
        self, config: ExtenderConfig, pod: PodRecord, candidates: Sequence[Candidate], pods: Mapping[str, PodRecord]
    ) -> list[Candidate]:
        def describe(victim: PodRecord) -> object:
            return {"UID": victim.uid} if config.node_cache_capable else self._whole(Pod.kind, victim.key)

        offer = {
            each.node: {"Pods": list(map(describe, each.victims)), "NumPDBViolations": each.violations}
            for each in candidates
        }
        field = "NodeNameToMetaVictims" if config.node_cache_capable else "NodeNameToVictims"
        reply = await self._post(
            config, config.preempt_verb, {"Pod": self._whole(Pod.kind, pod.key), field: offer}, replies.Reviewed
        )
        approved = []
        for node, chosen in (reply.nodenametometavictims or {}).items():
            victims = [pods[each.uid] for each in chosen.pods or () if each.uid in pods]
            if node not in offer or len(victims) != len(chosen.pods or ()):
                raise ExtenderError(f"extender {config.name} named a node or a victim that is unknown: {node}")
            if victims:
                approved.append(Candidate(node, victims, chosen.numpdbviolations))
        return approved

    def _offer(self, config: ExtenderConfig, pod: PodRecord, nodes: Sequence[str]) -> dict[str, object]:
        request: dict[str, object] = {"Pod": self._whole(Pod.kind, pod.key), "Nodes": None, "NodeNames": None}
        if config.node_cache_capable:
            return request | {"NodeNames": nodes}
        items = [json for node in nodes if (json := self._json.get((Node.kind, node)))]
        return request | {"Nodes": {"metadata": {}, "items": items}}

    def _whole(self, kind: str, key: str) -> msgspec.Raw:
        if (kind, key) not in self._json:
            raise ExtenderError(f"{kind} {key} is gone")
        return self._json[kind, key]

    async def _post(
        self, config: ExtenderConfig, verb: str, request: Any, reply_type: type[Reply], guard: Guard = None
    ) -> Reply:
        url, seconds = f"{config.name.rstrip('/')}/{verb}", duration_seconds(config.http_timeout)
        try:
            async with self._slots[config], asyncio.timeout(seconds):
                if guard:
                    guard()
                reply = await self._endpoints[config].post(verb, msgspec.json.encode(request))
            return replies.read(reply, reply_type)
        except TimeoutError:
            raise ExtenderError(f"extender {url}: no reply within {seconds:g} s") from None
        except (ValueError, RecursionError) as error:
            raise ExtenderError(f"extender {url}: {error}") from None


def _endpoint(config: ExtenderConfig) -> "Endpoint":
    from moorage.live.extender_endpoint import Endpoint

    return Endpoint(config)


def _raise_unless_ignorable(config: ExtenderConfig, error: ExtenderError) -> None:
    if not config.ignorable:
        raise error
    log.warning("going on without an ignorable extender", extra={"cause": error})
