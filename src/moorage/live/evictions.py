"""Evicts pods that must go together, so that a crash in the middle leaves all of them running or none.

Each round ends before the next begins. The pods get a condition that says for whom and why they go, as `Proposed`
and then as `Decided`; then their events are written; then they are deleted. A new leader that finds one of them
`Decided` knows that all carry the condition, and finishes. Otherwise none was deleted, and it takes the condition off.
The condition is Moorage's own, because Kubernetes erases a DisruptionTarget that has stood for two minutes.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from http import HTTPStatus
from itertools import compress
from typing import Any

import msgspec

from moorage.api.meta import Condition, find_condition
from moorage.api.pod import Pod
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.events import EventRecorder, Regarding
from moorage.live.statuses import condition, patch_status, pod_path, regarding
from moorage.state.pods import PodRecord

log = logging.getLogger(__name__)
EVICTING = "moorage.dev/Evicting"
_PROPOSED, _DECIDED = "Proposed", "Decided"
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10
_Failure = ApiError | Unreachable


async def delete_pod(client: Client, pod: PodRecord) -> None:
    await client.request("DELETE", pod_path(pod), msgspec.json.encode({"preconditions": {"uid": pod.uid}}))


def cause_of(victims: Sequence[PodRecord], claimant: PodRecord) -> str:
    """Who goes for whom, and why. Empty for a pod that kube-scheduler's own words describe."""
    going, coming, gang = victims[0].work, claimant.work, victims[0].gang
    has_borrowed = victims[0].terms.has_borrowed and victims[0].priority >= claimant.priority
    if not (going or coming or has_borrowed or len(victims) > 1):
        return ""
    whom = f"{coming.key} in {coming.queue.key}" if coming else claimant.key
    who = going.key if going else f"gang {gang.key}" if gang else victims[0].key
    if has_borrowed:
        why = "whose reserved room it has borrowed"
    elif not (going and coming):
        why = "which has a higher priority"
    elif going.queue is coming.queue:
        why = "which has a higher priority" if coming.priority > going.priority else "which has waited longer"
    else:
        why = f"which reclaims what {going.queue.key} has borrowed"
    return f"{who} makes way for {whom}, {why}"


class Evictions:
    def __init__(self, client: Client, events: EventRecorder, profiles: Mapping[str, object]) -> None:
        self._client, self._events, self._profiles = client, events, profiles
        self._marks: dict[str, tuple[str, Condition]] = {}
        """By key, the uid and the condition of each pod that has one, or had when it was last seen."""
        self._has_led = False

    def observe(self, pod: Pod) -> None:
        if self._has_led or not pod.status.conditions:
            return
        mark = find_condition(pod.status.conditions, EVICTING)
        if mark and not pod.metadata.deletion_timestamp and mark.message.partition(":")[0] in self._profiles:
            self._marks[pod.key] = pod.metadata.uid, mark
        elif self._marks:
            self._marks.pop(pod.key, None)

    def unfinished(self, pods: Mapping[str, PodRecord]) -> list[Coroutine[Any, Any, None]]:
        """What settles the evictions that the last leader left. To be asked once, before the first decision."""
        self._has_led = True
        by_message: dict[str, dict[PodRecord, str]] = {}
        for key, (uid, mark) in self._marks.items():
            if (pod := pods.get(key)) and pod.uid == uid:
                by_message.setdefault(mark.message, {})[pod] = mark.reason
        self._marks.clear()
        return [self._settle(message, stages) for message, stages in by_message.items()]

    async def evict(
        self, pods: Sequence[PodRecord], profile: str, note: str, claimant: Regarding | None
    ) -> list[PodRecord]:
        """Returns those that stay. `note` tells this eviction from others."""
        message = f"{profile}: {note}"
        proposal = condition(EVICTING, "False", _PROPOSED, message, is_transition=True)
        if len(pods) > 1 and any(await self._for_each(pods, self._patching(proposal))):
            return await self._call_off(pods)
        return await self._carry_out(pods, message, claimant)

    async def _settle(self, message: str, stages: Mapping[PodRecord, str]) -> None:
        if _DECIDED in stages.values():
            log.info("finishing an eviction", extra={"pods": len(stages), "cause": message})
            await self._carry_out(list(stages), message, None)
        else:
            await self._call_off(list(stages))

    async def _carry_out(self, pods: Sequence[PodRecord], message: str, claimant: Regarding | None) -> list[PodRecord]:
        profile, _, note = message.partition(": ")
        decision = condition(EVICTING, "True", _DECIDED, message, is_transition=True)
        disruption = condition("DisruptionTarget", "True", "PreemptionByScheduler", message, is_transition=True)
        if any(await self._for_each(pods, self._patching(decision, disruption))):
            return await self._call_off(pods)

        def announce(pod: PodRecord) -> Awaitable[None]:
            return self._events.write_once(regarding(pod), "Preempted", "Preempting", note, profile, claimant)

        await asyncio.gather(*map(announce, pods))
        left, pause = pods, _FIRST_PAUSE_SECONDS
        while True:
            failures = await self._for_each(left, lambda pod: delete_pod(self._client, pod))
            left = list(compress(left, failures))
            # Once some are gone the others are of no use, so a fault that may pass is waited out.
            if len(left) == len(pods) or not any(map(_may_pass, filter(None, failures))):
                return await self._call_off(left)
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))

    async def _call_off(self, pods: Sequence[PodRecord]) -> list[PodRecord]:
        await self._for_each(pods, self._patching({"type": EVICTING, "$patch": "delete"}))
        return list(pods)

    def _patching(self, *conditions: Mapping[str, Any]) -> Callable[[PodRecord], Awaitable[None]]:
        return lambda pod: patch_status(self._client, pod, {"conditions": conditions})

    async def _for_each(
        self, pods: Sequence[PodRecord], write: Callable[[PodRecord], Awaitable[None]]
    ) -> list[_Failure | None]:
        """How it failed for each. That a pod is gone is no failure."""

        async def attempt(pod: PodRecord) -> _Failure | None:
            try:
                await write(pod)
            except (ApiError, Unreachable) as error:
                if getattr(error, "status", 0) not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    log.warning("could not evict a pod", extra={"pod": pod.key, "cause": error})
                    return error
            return None

        return await asyncio.gather(*map(attempt, pods))


def _may_pass(failure: _Failure) -> bool:
    return isinstance(failure, Unreachable) or failure.is_transient
