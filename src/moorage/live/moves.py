"""Carries out the engine's moves through the Eviction API.

A turn goes in rounds, and each ends before the next begins: the journal is stored, every eviction is tried as a dry
run, the replacements are judged, the events are written, and the pods are evicted. So whenever the process dies, each
pod that has gone is in the journal and has its event. An eviction names its pod's uid, so asking again never reaches
the replacement.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from http import HTTPStatus

import msgspec

from moorage.engine.actions import Evict, MovesEnded
from moorage.engine.events import Event, EvictionRefused, JournalFound
from moorage.kube.client import ApiError, Client, Unreachable
from moorage.kube.events import EventRecorder
from moorage.live.metrics import SchedulerMetrics
from moorage.live.move_journal import StoredJournal, UnreadableJournal
from moorage.live.statuses import pod_path, regarding
from moorage.state.pods import PodRecord

log = logging.getLogger(__name__)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 10
_Failure = ApiError | Unreachable | UnreadableJournal
_FAILURES = (ApiError, Unreachable, UnreadableJournal)


class Moves:
    def __init__(
        self,
        client: Client,
        journal: StoredJournal,
        events: EventRecorder,
        metrics: SchedulerMetrics,
        tell: Callable[[Event], None],
    ) -> None:
        self._client, self._journal, self._events, self._metrics, self._tell = client, journal, events, metrics, tell
        self._has_read = False
        self._latest: Evict | MovesEnded | None = None
        """What is left to do of any earlier action is dropped."""
        self._storing = asyncio.Lock()

    async def resume(self) -> None:
        """Tell the engine what the last leader left. Until that is known, nothing is moved."""
        pause = _FIRST_PAUSE_SECONDS
        while not self._has_read:
            try:
                await self._read()
            except _FAILURES as error:
                log.error("cannot read the journal of moves", extra={"journal": self._journal, "cause": error})
                if not _may_pass(error):
                    return
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))

    async def evict(self, action: Evict) -> None:
        self._latest = action
        try:
            await self._store(action)
        except _FAILURES as error:
            message = f"cannot keep the journal in {self._journal}: {error}"
            self._refuse(action, action.pods, message, may_pass=_may_pass(error))
            return
        # A gang is evicted pod by pod, so none of it goes until each would be let go.
        if refusals := await self._ask(action, dry_run=True):
            self._report(action, action.pods, refusals)
            return
        if self._latest is not action or not await self._would_be_replaced(action):
            return
        if self._latest is action:
            await asyncio.gather(
                *(self._announce(action, *each) for each in zip(action.pods, action.targets, strict=True))
            )
        if refusals := await self._ask(action, dry_run=False):
            self._report(action, list(refusals), refusals)

    async def end(self, action: MovesEnded) -> None:
        self._latest = action
        is_done = action.outcome == "done"
        self._metrics.clearings.labels(action.outcome).inc()
        log.info("moves ended", extra={"outcome": action.outcome, "cause": action.message})
        type_, reason = ("Normal", "RoomMade") if is_done else ("Warning", "MovesStopped")
        self._tell_waiting(action, type_, reason, action.message)
        pause = _FIRST_PAUSE_SECONDS
        while self._has_read:
            try:
                await self._store(action)
            except _FAILURES as error:
                log.warning("could not store the journal of moves", extra={"journal": self._journal, "cause": error})
                if _may_pass(error):
                    await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE_SECONDS))
                    continue
            return

    async def _read(self) -> None:
        found = await self._journal.read()
        if found and not self._has_read:
            # Whatever the engine has asked for so far, it asked without knowing this.
            self._latest = None
            self._tell(JournalFound(found))
            if found.clearing:
                log.info("going on with moves", extra={"for": found.clearing.title})
        self._has_read = True

    async def _store(self, action: Evict | MovesEnded) -> None:
        async with self._storing:
            if not self._has_read:
                await self._read()
            if self._latest is action:
                await self._journal.write(action.journal)

    async def _would_be_replaced(self, action: Evict) -> bool:
        """If not, or if that cannot be told, the turn is refused."""
        # Only a scheduler that moves pods needs the API server's admission.
        from moorage.live.replacements import refusal_to_replace

        who = action.pods[0].key + (" or another of its gang" if len(action.pods) > 1 else "")
        try:
            refusal = await refusal_to_replace(self._client, action.pods)
        except (ApiError, Unreachable, ValueError) as error:
            message = f"cannot tell whether {who} would be made again: {error}"
            self._refuse(action, action.pods, message, may_pass=_may_pass(error))
            return False
        if refusal:
            self._refuse(action, action.pods, f"{who} would not be made again: {refusal}", may_pass=False)
        return not refusal

    async def _ask(self, action: Evict, *, dry_run: bool) -> dict[PodRecord, _Failure]:
        """Returns why those that stay do."""
        if self._latest is not action:
            return {}
        failures = await asyncio.gather(*(self._ask_for(pod, dry_run=dry_run) for pod in action.pods))
        return {pod: failure for pod, failure in zip(action.pods, failures, strict=True) if failure}

    async def _ask_for(self, pod: PodRecord, *, dry_run: bool) -> _Failure | None:
        options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        body = msgspec.json.encode(eviction | {"deleteOptions": options})
        try:
            # After a pause the move must be checked again, so it is the engine that asks anew.
            await self._client.request("POST", f"{pod_path(pod)}/eviction", body, is_patient=False)
        except ApiError as error:
            is_gone = error.status == HTTPStatus.NOT_FOUND
            return None if is_gone or (error.status == HTTPStatus.CONFLICT and await self._has_left(pod)) else error
        except Unreachable as error:
            if dry_run or not await self._has_left(pod):
                return error
        if not dry_run:
            self._metrics.moved_pods.inc()
            log.info("evicted for a move", extra={"pod": pod.key})
        return None

    async def _has_left(self, pod: PodRecord) -> bool:
        """Whether it is known to be going, gone or replaced."""
        with suppress(ApiError, Unreachable):
            found = await self._client.find(pod_path(pod))
            return not found or found["metadata"]["uid"] != pod.uid or "deletionTimestamp" in found["metadata"]
        return False

    def _announce(self, action: Evict, pod: PodRecord, target: str) -> Awaitable[None]:
        what = f"from {pod.node} to {target} {action.message}"
        self._tell_waiting(action, "Normal", "MakingRoom", f"Moving {pod.key} {what}")
        related = regarding(action.waiting[0]) if action.waiting else None
        return self._events.write_once(
            regarding(pod), "Moving", "Evicting", f"Moving {what}", action.profile.name, related
        )

    def _report(self, action: Evict, staying: Sequence[PodRecord], refusals: dict[PodRecord, _Failure]) -> None:
        # One that will not pass decides.
        pod, failure = min(refusals.items(), key=lambda refusal: _may_pass(refusal[1]))
        self._refuse(action, staying, f"{pod.key} could not be evicted: {failure}", may_pass=_may_pass(failure))

    def _refuse(self, action: Evict, staying: Sequence[PodRecord], message: str, *, may_pass: bool) -> None:
        if self._latest is action:
            self._metrics.refused_moves.inc()
            log.warning("a move was refused", extra={"cause": message})
            self._tell_waiting(action, "Warning", "MoveRefused", message)
            self._tell(EvictionRefused([pod.key for pod in staying], message, may_pass))

    def _tell_waiting(self, action: Evict | MovesEnded, type_: str, reason: str, note: str) -> None:
        """One pod stands for its gang."""
        if action.waiting:
            about = regarding(min(action.waiting, key=lambda pod: pod.name))
            self._events.record(about, type_, reason, "Evicting", note, controller=action.profile.name)


def _may_pass(failure: Exception) -> bool:
    if isinstance(failure, ApiError):
        return failure.is_transient or failure.status == HTTPStatus.CONFLICT
    return isinstance(failure, Unreachable)
