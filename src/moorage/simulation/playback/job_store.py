"""A store in which a trace's jobs come and go beside the input's own pods."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from moorage.api.pod import Pod, PodStatus
from moorage.engine.events import Deleted, Upserted
from moorage.framework.internal_plugin import Binding
from moorage.simulation.playback.submissions import Form, Submission, Submitter, without_names
from moorage.simulation.playback.trace import TraceJob
from moorage.simulation.store import Store
from moorage.simulation.world import World
from moorage.state.pods import PodRecord
from moorage.workloads.changes import Wanted

_LAST_DATE = 2.5e11
"""Python has no year beyond 9999, which a line of absurd durations would pass."""


class Attempt(Struct, gc=False):
    start: float
    end: float
    nodes: list[str]
    """One for each pod."""
    tier: int | None = None
    """Of the narrowest domain that holds a gang. None for a single pod."""
    evicted: bool = False
    moved: bool = False
    """It was evicted by a move."""


class Run(Struct, eq=False):
    """One job, as it fares."""

    number: int
    job: TraceJob
    form: Form
    attempts: list[Attempt] = []
    message: str | None = None
    """Why it waits, or why it was given up."""
    submission: Submission | None = None
    """While it waits or runs."""
    unbound: int = 0

    @property
    def is_running(self) -> bool:
        return self.submission is not None and not self.unbound


class JobStore(Store):
    """It is each job's controller too: a job that loses a pod loses them all."""

    def __init__(
        self, world: World, submitter: Submitter, started: Callable[[Run], None], evicted: Callable[[Run], None]
    ) -> None:
        super().__init__(world)
        self._submitter, self._on_start, self._on_eviction = submitter, started, evicted
        self._runs: dict[str, Run] = {}
        """By the key of each of its pods."""
        self.has_evicted_input = False

    def submit(self, run: Run) -> None:
        job = run.job
        made = self._submitter.submission(run.number, len(run.attempts), job.ask, job.submit, job.estimate)
        run.submission, run.unbound = made, len(made.pods)
        if made.group:
            self._engine.handle(Upserted(made.group), self._world.now)
        for pod in made.pods:
            self._runs[pod.key] = run
            self.add(Wanted(pod))

    def withdraw(self, run: Run) -> None:
        assert run.submission is not None
        (group, pods), run.submission = run.submission, None
        for key in [pod.key for pod in pods]:
            self.drop(key)
            self._world.pods.pop(key, None)
            self._vacated.discard(key)
            del self._runs[key]
        if group:
            self._engine.handle(Deleted(group), self._world.now)

    def why_waiting(self, run: Run) -> str:
        """Its objects' names are made up, so they are left out."""
        return without_names(self._why_waiting(run))

    def _why_waiting(self, run: Run) -> str:
        assert run.submission is not None
        for key in (pod.key for pod in run.submission.pods):
            if unmade := self._world.unmade.get(key):
                return unmade.message
            if (unit := self._engine.units.get(key)) and unit.gate:
                return unit.gate
        return run.message or "it waits for a permit"

    def bind(self, binding: Binding) -> None:
        """The engine hears of it as a running scheduler would, since the order of victims goes by their starts."""
        world, key = self._world, binding.pod.key
        if (run := self._runs.get(key)) is None:
            super().bind(binding)
            return
        pod, status = (
            world.pods[key],
            PodStatus("Running", start_time=datetime.fromtimestamp(min(world.now, _LAST_DATE), UTC)),
        )
        meta = pod.metadata
        if binding.annotations:
            meta = replace(meta, annotations={**meta.annotations, **binding.annotations})
        self._engine.handle(Upserted(Pod(meta, replace(pod.spec, node_name=binding.node), status)), world.now)
        run.unbound -= 1
        if not run.unbound:
            self._begin(run)

    def reject(self, pod: PodRecord, message: str) -> None:
        if run := self._runs.get(pod.key):
            run.message = message
        else:
            super().reject(pod, message)

    def evict(self, key: str, *, may_return: bool = True) -> None:
        if (run := self._runs.get(key)) is None:
            if key in self._engine.pods:
                self.has_evicted_input = True
                super().evict(key, may_return=may_return)
        elif self.node_of(key):
            if run.is_running:
                run.attempts[-1].end, run.attempts[-1].evicted = self._world.now, True
            self.withdraw(run)
            self._on_eviction(run)

    def move(self, key: str) -> None:
        if (run := self._runs.get(key)) and run.is_running:
            run.attempts[-1].moved = True
        self.evict(key)

    def _begin(self, run: Run) -> None:
        assert run.submission is not None
        now, pods = self._world.now, [self._engine.pods[pod.key] for pod in run.submission.pods]
        tier = self._engine.cluster.topology.enclosing([pod.row for pod in pods])[0].tier if pods[1:] else None
        run.attempts.append(Attempt(now, now, [pod.node for pod in pods], tier))
        run.message = None
        self._on_start(run)
