"""Reports on the queues that Moorage enforces: in their statuses, in metrics, and in events on faulty ones."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence

from moorage.api.kinds import group_of
from moorage.api.meta import Object
from moorage.api.queues import TRANSLATORS, kueue
from moorage.api.queues.model import Project
from moorage.engine.actions import Action, Bind
from moorage.engine.engine import Engine
from moorage.engine.quota.answers import QueueReport
from moorage.kube.client import Client
from moorage.kube.lease import LeadershipLost
from moorage.live.problems import Problems
from moorage.live.queue_feed import PROJECTS, QueueFeed
from moorage.live.queue_metrics import QueueMetrics
from moorage.live.queue_status_fields import statuses
from moorage.live.queue_statuses import QueueStatuses

log = logging.getLogger(__name__)
_TICK_SECONDS = 2
_REST_FACTOR = 50
"""A survey reads every queue. The next one waits this many times as long as it took."""
_KINDS: dict[tuple[str, str], type[Object]] = {
    (PROJECTS[group_of(kind.api_version)], kind.kind): kind for kind in TRANSLATORS
}


class QueueReporter:
    """It only reads the engine's queues, and writes nothing until it leads."""

    def __init__(self, client: Client, engine: Engine, feeds: Mapping[Project, QueueFeed], problems: Problems) -> None:
        self.metrics = QueueMetrics(self._survey)
        self._has_news = True
        self._engine, self._feeds, self._problems = engine, feeds, problems
        self._statuses = QueueStatuses(client, next(iter(engine.profiles)))
        self._local_queues: dict[str, kueue.LocalQueue] = {}
        self._reports: Sequence[QueueReport] = ()
        self._is_leading = False

    def observe(self, source: Object, json: bytes | None) -> None:
        """Without `json`, it is gone."""
        self._has_news = True
        if isinstance(source, kueue.LocalQueue):
            self._local_queues.pop(source.key, None)
            if json is not None:
                self._local_queues[source.key] = source
        elif type(source) not in TRANSLATORS:
            return
        self._statuses.observe(source, json)

    def note(self, action: Action) -> None:
        self._has_news = True
        if isinstance(action, Bind) and (pod := action.binding.pod).work and pod.created:
            self.metrics.waited(pod.work.queue.key, max(0, time.time() - pod.created.timestamp()))

    async def run(self) -> None:
        """Never returns."""
        self._is_leading, rest = True, 0.0
        while True:
            await asyncio.sleep(max(_TICK_SECONDS, rest))
            if not self._has_news or self._engine.is_deciding:
                continue
            self._has_news, started = False, time.monotonic()
            try:
                reports = self._survey()
                wanted = list(statuses(reports, _KINDS, self._local_queues.values()))
                self._report_faults(reports)
                rest = _REST_FACTOR * (time.monotonic() - started)
                if not await self._statuses.write(wanted):
                    self._has_news = True
            except LeadershipLost:
                raise
            except Exception:
                log.exception("could not report on the queues")

    def _survey(self) -> Sequence[QueueReport]:
        """A paused search relies on the state, which a report may bring up to date."""
        if self._is_leading and not self._engine.is_deciding:
            self._reports = self._engine.queue_report()
        return self._reports

    def _report_faults(self, reports: Sequence[QueueReport]) -> None:
        faults = []
        for queue in (each.queue for each in reports if each.queue.problem and not each.queue.is_implied):
            project, kind, name = queue.key
            if source := self._feeds[project].find(_KINDS[project, kind], name):
                faults.append((source, f"Its work waits. {queue.problem}"))
        self._problems.replace("InvalidQueue", faults)
