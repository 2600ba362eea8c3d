"""Calls extenders over kube-scheduler's HTTP protocol."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import aiohttp
import msgspec
from aiohttp.client_proto import ResponseHandler
from yarl import URL

from moorage.api.config.model import ExtenderConfig, ExtenderTls
from moorage.api.durations import duration_seconds
from moorage.api.meta import Object
from moorage.api.node import Node
from moorage.api.pod import Pod
from moorage.engine.extenders import Advice, interested
from moorage.framework.internal_plugin import Binding
from moorage.framework.preemption.victims import Candidate
from moorage.kube.proxies import basic_auth, connect_through_socks, is_socks, parse_url, proxy_from_environment
from moorage.kube.tls import data_or_file, join_pair, tls_context
from moorage.live import extender_replies as replies
from moorage.state.pods import PodRecord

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
        self._endpoints = {each: Endpoint(each) for each in configs}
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


def _raise_unless_ignorable(config: ExtenderConfig, error: ExtenderError) -> None:
    if not config.ignorable:
        raise error
    log.warning("going on without an ignorable extender", extra={"cause": error})


class Endpoint:
    """How an extender is reached: its TLS, the password in its address, and the environment's proxy."""

    def __init__(self, config: ExtenderConfig) -> None:
        url = parse_url(config.url_prefix)
        self._headers = {"Content-Type": "application/json"}
        if url.user or url.password:
            self._headers["Authorization"] = basic_auth(url.user, url.password)
        # aiohttp's errors quote the address, so it is given none of the password.
        self._prefix = str(url.with_user(None)).rstrip("/") if url.scheme in ("http", "https") else None
        self._proxy = proxy_from_environment(url) if self._prefix else None
        self._tls = _tls_context(config)
        self._server_name = (config.tls_config and config.tls_config.server_name) or None
        self._session: aiohttp.ClientSession | None = None

    async def post(self, verb: str, body: bytes) -> bytes:
        """Raises ValueError, whose message holds no secret."""
        if self._prefix is None:
            raise ValueError("urlPrefix: expected an http:// or https:// address")
        self._session = self._session or self._open_session()
        try:
            async with self._session.post(
                f"{self._prefix}/{verb}", data=body, ssl=self._tls, server_hostname=self._server_name
            ) as response:
                if response.status != 200:
                    raise ValueError(f"HTTP status {response.status}")
                return await response.read()
        except aiohttp.ClientHttpProxyError as error:
            raise ValueError(f"the proxy answered {error.status} {error.message}") from None
        except aiohttp.ClientResponseError as error:  # As text, it would quote the proxy's address whole.
            raise ValueError(error.message or type(error).__name__) from None
        except aiohttp.ClientConnectorError as error:
            raise ValueError(f"cannot connect to {error.host}:{error.port}: {error.__cause__ or error}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ValueError(str(error)) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        socks = self._proxy if self._proxy and is_socks(self._proxy) else None
        return aiohttp.ClientSession(
            connector=_SocksConnector(socks, self._tls) if socks else aiohttp.TCPConnector(limit=0),
            proxy=None if socks else self._proxy,
            headers=self._headers,
            timeout=aiohttp.ClientTimeout(),  # None: the caller keeps `httpTimeout`.
        )


class _SocksConnector(aiohttp.BaseConnector):
    """aiohttp-socks is not used, because it ignores the name that the certificate must have."""

    def __init__(self, proxy: URL, tls: ssl.SSLContext) -> None:
        super().__init__(limit=0)
        self._socks, self._tls = proxy, tls

    async def _create_connection(self, req: aiohttp.ClientRequest, *_: object, **__: object) -> ResponseHandler:
        loop, is_secure = asyncio.get_running_loop(), req.url.scheme == "https"
        _transport, handler = await loop.create_connection(
            lambda: ResponseHandler(loop),
            sock=await connect_through_socks(self._socks, req.url),
            ssl=self._tls if is_secure else None,
            server_hostname=(req.server_hostname or req.url.raw_host) if is_secure else None,
        )
        return handler


def _tls_context(config: ExtenderConfig) -> ssl.SSLContext:
    tls, source = config.tls_config or ExtenderTls(), f"extender {config.name}: tlsConfig"
    authority = data_or_file(tls.ca_data, tls.ca_file, f"{source}.caFile")
    key_pair = join_pair(
        data_or_file(tls.cert_data, tls.cert_file, f"{source}.certFile"),
        data_or_file(tls.key_data, tls.key_file, f"{source}.keyFile"),
    )
    fields = ("caData" if tls.ca_data else "caFile", "insecure")
    return tls_context(authority, key_pair, insecure=tls.insecure, source=source, fields=fields)
