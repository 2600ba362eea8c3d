"""The clock. It jumps to the next submission, end or timer, and the ordinary simulation settles at each."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from math import ceil, inf

from moorage.api.errors import InputError
from moorage.simulation.driver import Progress, Simulation
from moorage.simulation.playback.job_store import JobStore, Run
from moorage.simulation.playback.routes import Routes
from moorage.simulation.playback.submissions import Submitter
from moorage.simulation.playback.trace import Ask, TraceJob
from moorage.simulation.world import World

_IDLE_SECONDS = 3600
"""When nothing runs and nothing is to come, timers get this long to start a job."""
_EVICTIONS_IN_A_ROW = 100
_DEADLOCKED = "it could run alone, and was given up to end a deadlock with other waiting jobs: "


class Player:
    def __init__(self, world: World, routes: Routes) -> None:
        self.world, self.submitter = world, Submitter(world, routes)
        self._store = JobStore(world, self.submitter, self._note_start, self._note_eviction)
        self._simulation = Simulation(world, store=self._store)
        self._waiting: dict[Run, None] = {}
        self._ends: list[tuple[float, int, int, Run]] = []
        """Each with the number of its attempt. That of an evicted one lapses."""
        self._evictions = Counter[Run]()
        """Since a job last came or finished."""
        self._last_news = 0.0
        self._over = 0
        self._simulation.start(world.prepared.changes)
        self._simulation.settle()

    @property
    def has_evicted_input(self) -> bool:
        return self._store.has_evicted_input

    def run_of(self, number: int, job: TraceJob) -> Run:
        try:
            return Run(number, job, self.submitter.form_of(job.ask))
        except InputError as error:
            raise InputError(f"{job.where}: {error}") from None

    def play(self, runs: Sequence[Run], progress: Progress | None = None) -> None:
        """Until each has finished or been given up."""
        world, coming = self.world, deque(sorted(runs, key=lambda run: run.job.submit))
        self._over = 0
        while self._over < len(runs):
            due = min(self._next_end(), coming[0].job.submit if coming else inf)
            timer = world.engine.next_timer if self._waiting else inf
            if timer < min(due, inf if due < inf else self._last_news + _IDLE_SECONDS):
                # Whole seconds keep a trace's whole numbers whole.
                due = min(due, max(ceil(timer), int(world.now) + 1))
            if due == inf:
                stuck = next(iter(self._waiting))
                cause = _DEADLOCKED if len(self._waiting) > 1 else ""
                self._give_up(stuck, cause + self._store.why_waiting(stuck))
                self._store.withdraw(stuck)
            else:
                world.now = max(world.now, due)
                self._take_news(coming)
            self._simulation.settle()
            if progress:
                progress(self._over, len(runs))

    def _next_end(self) -> float:
        ends = self._ends
        while ends and ends[0][3].attempts[ends[0][2]].evicted:
            heappop(ends)
        return ends[0][0] if ends else inf

    def _take_news(self, coming: deque[Run]) -> None:
        now = self.world.now
        while self._next_end() <= now:
            run = heappop(self._ends)[3]
            run.attempts[-1].end, self._last_news = now, now
            self._store.withdraw(run)
            self._evictions.clear()
            self._over += 1
        while coming and coming[0].job.submit <= now:
            self._last_news = now
            self._evictions.clear()
            self._submit(coming.popleft())

    def _submit(self, run: Run) -> None:
        self._waiting[run] = None
        self._store.submit(run)

    def _give_up(self, run: Run, why: str) -> None:
        self._waiting.pop(run, None)
        run.message = why
        self._over += 1

    def _note_start(self, run: Run) -> None:
        del self._waiting[run]
        heappush(self._ends, (self.world.now + run.job.duration, run.number, len(run.attempts) - 1, run))

    def _note_eviction(self, run: Run) -> None:
        self._last_news = self.world.now
        self._evictions[run] += 1
        if self._evictions[run] < _EVICTIONS_IN_A_ROW:
            self._submit(run)
        else:
            self._give_up(run, f"it was evicted {_EVICTIONS_IN_A_ROW} times while no job came or finished")


def play(
    new_player: Callable[[], Player], jobs: Sequence[TraceJob], progress: Progress | None = None
) -> tuple[Player, list[Run]]:
    """A job that could not run even alone is never submitted, so it holds up no line and no room."""
    player, rehearsal = new_player(), new_player()
    runs = [player.run_of(number, job) for number, job in enumerate(jobs)]
    obstacles: dict[Ask, str | None] = {}
    for run in runs:
        if (ask := run.job.ask) not in obstacles:
            if rehearsal.has_evicted_input:
                rehearsal = new_player()
            alone = rehearsal.run_of(run.number, TraceJob(run.job.name, rehearsal.world.now, 0, ask))
            rehearsal.play([alone])
            obstacles[ask] = alone.message
        run.message = obstacles[ask]
    player.play([run for run in runs if run.message is None], progress)
    return player, runs
