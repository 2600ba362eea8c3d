"""What happens to a pod's claims between the decision and the bind, and when the pod is not bound after all.

Nothing here is remembered across attempts. So an allocation that a crashed process, a former leader or a request
without a reply left behind goes through the same checks as a new one.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

import msgspec

from moorage.api.decoding import decode
from moorage.api.devices import AllocationResult, DeviceResult, ResourceClaim
from moorage.api.pod import Pod
from moorage.engine.engine import Engine
from moorage.framework.internal_plugin import Binding
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.live.binder import NotBound
from moorage.live.devices.grants import Grant, claim_keys, grants_of
from moorage.live.devices.view import DeviceView
from moorage.live.metrics import SchedulerMetrics
from moorage.live.statuses import pod_path
from moorage.manifests.overlay import to_fields
from moorage.state.pods import PodRecord

log = logging.getLogger(__name__)
_TRIES = 5
_COURTESY_SECONDS = 0.5
"""How long the first to write waits for the second to yield, as another Moorage would."""
_ECHO_SECONDS = 5
_ATTACH_SECONDS = 600
_PREFIX = 'running PreBind plugin "DynamicResources": '


@dataclass(slots=True)
class _Turns:
    """Pods that share a claim write it one after another, each on what the last one left."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    takers: int = 0
    latest: ResourceClaim | None = None


class Handover:
    def __init__(self, engine: Engine, client: Client, view: DeviceView, metrics: SchedulerMetrics) -> None:
        self._engine, self._client, self._view, self._metrics = engine, client, view, metrics
        self._ledger, self._writes = view.ledger, view.writes
        self._turns: dict[str, _Turns] = {}
        self.releases = 0
        """How many are under way."""

    async def prepare(self, binding: Binding, writing: Callable[[], AbstractContextManager[None]]) -> None:
        """Returns when the devices are the pod's alone. Raises NotBound. `writing` is entered around the requests."""
        claims, rivals = [], self._view.rivals
        try:
            grants = grants_of(self._engine.cluster, binding)
            await self._discard_leftovers(binding.pod)
            async with rivals.giving_way() if rivals.are_about else nullcontext():
                with writing():
                    for grant in grants:
                        claims.append(await (self._make if grant.spec else self._reserve)(binding, grant))
            for claim in claims:
                await self._view.await_write(claim)
        except (ApiError, Unreachable) as error:
            raise NotBound(f"{_PREFIX}{error}") from None
        if fresh := [each for each in claims if not self._is_in_use(each)]:
            self._yield_on_clash(fresh)
            if rivals.are_about:
                await rivals.outwait()
                if any(map(self._clash, fresh)):
                    await asyncio.sleep(_COURTESY_SECONDS)
        for claim in claims:
            await self._await_attachment(claim)
        self._confirm(binding.pod, claims)

    def check(self, pod: PodRecord) -> None:
        """Just before the bind, which a gang may have put off for long. Raises NotBound."""
        self._confirm(pod, self._shown(pod))

    def may_hold_any(self, pod: PodRecord) -> bool:
        claims = self._ledger.claims
        return bool(claims) and (
            any(map(self._ledger.is_allocated, claim_keys(self._engine.cluster, pod)))
            or bool(self._ledger.made_for(pod.uid))
        )

    async def release(self, pod: PodRecord, *, fits_nowhere: bool) -> None:
        """Unreserve, for a pod that stays pending. If it `fits_nowhere`, an idle claim no longer ties it to a node."""
        self.releases += 1
        try:
            for claim in self._shown(pod):
                await self._release(pod, claim, fits_nowhere)
        except (ApiError, Unreachable) as error:
            log.warning("could not release a claim", extra={"pod": pod.key, "cause": error})
        finally:
            self.releases -= 1

    # Giving

    async def _reserve(self, binding: Binding, grant: Grant) -> ResourceClaim:
        async with self._turn(grant.key) as turns:
            claim, tries = turns.latest or self._ledger.claims.get(grant.key), _TRIES
            while True:
                if claim is None or claim.metadata.deletion_timestamp or claim.metadata.uid != grant.uid:
                    raise NotBound(f"{_PREFIX}claim {grant.key} got deleted in the meantime")
                try:
                    turns.latest = await self._write(binding, claim, grant.allocation)
                except ApiError as error:
                    if error.status != HTTPStatus.CONFLICT or not (tries := tries - 1):
                        raise
                    claim = await self._writes.read(claim)
                else:
                    return turns.latest

    async def _write(self, binding: Binding, claim: ResourceClaim, chosen: AllocationResult | None) -> ResourceClaim:
        allocation = claim.status.allocation or chosen
        if allocation is None:
            raise NotBound(f"{_PREFIX}claim {claim.key} got deallocated in the meantime")
        if claim.status.allocation and not self._reaches(binding.node, allocation):
            raise NotBound(f"{_PREFIX}claim {claim.key} got allocated elsewhere in the meantime")
        if claim.status.allocation is None:
            claim = await self._writes.protect(claim)
        if not self._is_in_use(claim) and (clash := self._ledger.clash(claim.key, allocation)):
            raise self._yielding(clash)
        return await self._writes.reserve(claim, binding.pod, allocation)

    async def _make(self, binding: Binding, grant: Grant) -> ResourceClaim:
        """The claim for the pod's extended resources, and the status that tells its kubelet of it."""
        assert grant.spec
        pod = binding.pod
        claim = await self._write(binding, await self._writes.create_for(pod, grant.spec), grant.allocation)
        told = {"resourceClaimName": claim.metadata.name, "requestMappings": to_fields(grant.mappings)}
        change = {"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": told}}
        reply = await self._client.request("PATCH", f"{pod_path(pod)}/status", msgspec.json.encode(change))
        if decode(reply, Pod).status.extended_resource_claim_status is None:
            await self._view.await_write(claim)
            raise NotBound(f"{_PREFIX}the API server does not have the feature gate DRAExtendedResource on")
        return claim

    async def _discard_leftovers(self, pod: PodRecord) -> None:
        """What an earlier attempt made for its extended resources suited that attempt's node."""
        for key in self._ledger.made_for(pod.uid):
            if claim := self._ledger.claims.get(key):
                await self._release(pod, claim, fits_nowhere=True)
                await self._view.until(key, partial(self._is_gone, key), _ECHO_SECONDS)

    def _is_gone(self, key: str) -> bool:
        return key not in self._ledger.claims

    def _reaches(self, node: str, allocation: AllocationResult) -> bool:
        nodes = self._engine.cluster.nodes
        if (row := nodes.row_of.get(node)) is None:
            return False
        return allocation.node_selector is None or allocation.node_selector.matches(node, nodes.records[row].labels)

    # Checking

    def _shown(self, pod: PodRecord) -> list[ResourceClaim]:
        keys = dict.fromkeys([*claim_keys(self._engine.cluster, pod), *self._ledger.made_for(pod.uid)])
        return [claim for key in keys if (claim := self._ledger.claims.get(key))]

    def _is_in_use(self, claim: ResourceClaim) -> bool:
        """By a pod that is bound. Then it is too late to yield, and a further pod makes nothing worse."""
        for each in claim.status.reserved_for:
            pod = self._engine.pods.get(f"{claim.metadata.namespace}/{each.name}")
            if pod and pod.uid == each.uid and pod.source is None:
                return True
        return False

    def _clash(self, claim: ResourceClaim) -> str:
        clash = self._ledger.clash(claim.key, claim.status.allocation) if claim.status.allocation else ""
        return "" if clash and self._is_in_use(claim) else clash

    def _yield_on_clash(self, claims: list[ResourceClaim]) -> None:
        for clash in filter(None, map(self._clash, claims)):
            raise self._yielding(clash)

    def _yielding(self, clash: str) -> NotBound:
        self._metrics.devices_yielded.inc()
        return NotBound(f"{_PREFIX}{clash}, so this pod yields")

    def _confirm(self, pod: PodRecord, claims: list[ResourceClaim]) -> None:
        for written in claims:
            claim = self._ledger.claims.get(written.key)
            is_reserved = claim and any(each.uid == pod.uid for each in claim.status.reserved_for)
            if not (claim and is_reserved and claim.status.allocation == written.status.allocation):
                raise NotBound(f"{_PREFIX}claim {written.key} is no longer reserved for the pod")
        self._yield_on_clash(claims)

    async def _await_attachment(self, claim: ResourceClaim) -> None:
        """A device with binding conditions must first be made ready by its driver."""
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        if not (slow := [each for each in results if each.binding_conditions]):
            return

        def are_ready() -> bool:
            return False not in [self._is_attached(claim.key, each) for each in slow]

        if not await self._view.until(claim.key, are_ready, _ATTACH_SECONDS):
            raise NotBound(f"{_PREFIX}device binding timeout for claim {claim.key}")

    def _is_attached(self, key: str, result: DeviceResult) -> bool:
        if (claim := self._ledger.claims.get(key)) is None or claim.status.allocation is None:
            raise NotBound(f"{_PREFIX}claim {key} got deallocated in the meantime")
        device = result.driver, result.pool, result.device, result.share_id
        met = {
            condition.type
            for each in claim.status.devices
            if (each.driver, each.pool, each.device, each.share_id) == device
            for condition in each.conditions
            if condition.status == "True"
        }
        if failed := met.intersection(result.binding_failure_conditions):
            raise NotBound(f"{_PREFIX}device {result.device} of claim {key} failed to bind: {min(failed)}")
        return met.issuperset(result.binding_conditions)

    # Taking back

    async def _release(self, pod: PodRecord, claim: ResourceClaim, fits_nowhere: bool) -> None:
        async with self._turn(claim.key) as turns:
            claim, turns.latest = turns.latest or claim, None
            for tries_left in reversed(range(_TRIES)):
                try:
                    if self._engine.is_waiting(pod):
                        turns.latest = await self._take_back(pod, claim, fits_nowhere)
                except ApiError as error:
                    if error.status == HTTPStatus.CONFLICT and tries_left:
                        claim = await self._writes.read(claim)
                        continue
                    if error.status != HTTPStatus.NOT_FOUND:
                        raise
                return

    async def _take_back(self, pod: PodRecord, claim: ResourceClaim, fits_nowhere: bool) -> ResourceClaim | None:
        status, is_made = claim.status, claim.key in self._ledger.made_for(pod.uid)
        staying = [each for each in status.reserved_for if each.uid != pod.uid]
        is_reserved = len(staying) < len(status.reserved_for)
        # While kube-scheduler has pods to place, it would give out a forgotten device before a marker is written.
        if staying or (self._ledger.would_be_forgotten(claim) and not self._view.rivals.are_gone):
            return await self._writes.unreserve(claim, staying) if is_reserved else claim
        if status.allocation:
            # Unlike upstream's, this Unreserve also frees the devices, or a gang that failed would sit on a part.
            is_in_the_way = fits_nowhere and status.allocation.node_selector is not None
            if is_reserved or is_made or is_in_the_way or self._clash(claim):
                claim = await self._writes.deallocate(claim)
                log.info("deallocated a claim", extra={"claim": claim.key, "pod": pod.key})
        if is_made:
            await self._writes.delete(claim)
            return None
        return claim

    @asynccontextmanager
    async def _turn(self, key: str) -> AsyncIterator[_Turns]:
        turns = self._turns.get(key) or self._turns.setdefault(key, _Turns())
        turns.takers += 1
        try:
            async with turns.lock:
                yield turns
        finally:
            turns.takers -= 1
            if not turns.takers:
                del self._turns[key]
