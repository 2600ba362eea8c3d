"""Warns of the jobs that wait for a Kueue which is not there."""

import asyncio
from collections.abc import Container

from moorage.api.decoding import decode
from moorage.api.documents import Body, maps_in
from moorage.api.gangs.kueue import QUEUE_NAME
from moorage.api.meta import Model, Object
from moorage.api.pod import DEFAULT_SCHEDULER
from moorage.live.problems import Problems
from moorage.live.queue_feed import QueueFeed

_TICK_SECONDS = 2


class _Job(Model, frozen=True):
    spec: Body = {}


class SuspendedJobs:
    """Moorage does not resume them: it cannot tell one that awaits Kueue from one that its owner has paused."""

    def __init__(self, profiles: Container[str], kueue: QueueFeed, problems: Problems) -> None:
        self._profiles, self._kueue, self._problems = profiles, kueue, problems
        self._jobs: dict[tuple[type[Object], str], Object] = {}

    def observe(self, source: Object, json: bytes | None) -> None:
        """Without `json`, it is gone."""
        if self._jobs:
            self._jobs.pop((type(source), source.key), None)
        if json is None or not source.metadata.labels.get(QUEUE_NAME):
            return
        # Each kind has these two fields somewhere else.
        parts = list(maps_in(decode(json, _Job).spec))
        names = [name for each in parts if isinstance(name := each.get("schedulerName"), str)] or [DEFAULT_SCHEDULER]
        if any(each.get("suspend") is True for each in parts) and any(name in self._profiles for name in names):
            self._jobs[type(source), source.key] = source

    async def run(self) -> None:
        """Never returns."""
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            # Unless the queues are enforced, Kueue keeps them or may do so unseen.
            stranded = self._jobs.values() if self._kueue.is_enforced else ()
            self._problems.replace("NeverResumed", [(job, _advice(job)) for job in stranded])


def _advice(job: Object) -> str:
    return (
        f"It is suspended and names the queue {job.metadata.labels[QUEUE_NAME]}, but no Kueue keeps a queue here, so"
        " nothing will resume it. Set suspend to false: Moorage holds the pods until their queue admits them."
    )
