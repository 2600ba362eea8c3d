"""Random jobs through an engine in which time passes, some of which outrun their estimates."""

from dataclasses import dataclass, field
from math import inf
from random import Random

import pytest

from moorage.api.config.presets import preset_configuration
from moorage.api.run_times import BORROWED
from moorage.engine.actions import Bind, Preempt
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Upserted
from moorage.plugins.registry import Settings
from tests.engine import gangs as g
from tests.engine.test_backfill import EVICTABLE, marked
from tests.support import builders as b
from tests.support.seeds import seeds

CORES = 4


@dataclass(eq=False)
class Job:
    name: str
    submit: int
    duration: int
    estimate: int | None
    agrees: bool
    pods: int
    cores: int
    nodes: list = field(default_factory=list)
    started: float = inf
    has_borrowed: bool = False
    promised: float = inf

    def documents(self):
        if self.pods == 1:
            group, pods = [], [b.pod(f"{self.name}-0", str(self.cores))]
        else:
            made = g.gang(self.name, self.pods, str(self.cores), topology=g.within(1))
            group, pods = made[:1], made[1:]
        return group + [marked(pod, self.estimate, EVICTABLE if self.agrees else None) for pod in pods]


def random_jobs(rng, are_honest):
    for number in range(24):
        duration, (pods, cores) = (
            rng.choice([15, 200, 900, 4000]),
            rng.choice([(1, 1), (1, 1), (1, 4), (2, 4), (3, 4), (3, 2)]),
        )
        estimate = rng.choice([duration, 2 * duration] + ([] if are_honest else [duration // 4, None]))
        yield Job(f"j{number}", rng.randrange(4000), duration, estimate, rng.random() < 0.2, pods, cores)


class Run:
    def __init__(self, jobs, preset, live):
        self.engine = Engine(Settings(preset_configuration(preset)), live=live, timed=True)
        self.jobs, self.now = {job.name: job for job in jobs}, 0
        self.coming, self.waiting, self.running = sorted(jobs, key=lambda job: -job.submit), [], []
        for each in (*g.nodes(3), *g.nodes(3, "r2")):
            self.engine.handle(Upserted(b.typed(each)))

    def tell(self, kind, job):
        for each in job.documents():
            self.engine.handle(kind(b.typed(each)), self.now)

    def moments(self):
        while self.coming or self.waiting or self.running:
            ends = [job.started + job.duration for job in self.running]
            self.now = min(self.engine.next_timer, *ends, self.coming[-1].submit if self.coming else inf)
            assert self.now < 200_000, f"{self.waiting} never start"
            for job in [job for job in self.running if job.started + job.duration <= self.now]:
                self.running.remove(job)
                self.tell(Deleted, job)
            while self.coming and self.coming[-1].submit <= self.now:
                self.waiting.append(self.coming.pop())
                self.tell(Upserted, self.waiting[-1])
            self.settle()
            yield

    def settle(self):
        for _ in range(1000):
            if (actions := self.engine.step(self.now)) is None:
                return
            for action in actions:
                if type(action) is Bind:
                    self.bind(action.binding)
                elif type(action) is Preempt:
                    self.evict(action)
        raise AssertionError("the engine never comes to rest")

    def job_of(self, pod):
        return self.jobs[pod.name.partition("-")[0]]

    def bind(self, binding):
        job = self.job_of(binding.pod)
        job.nodes.append(binding.node)
        job.has_borrowed = BORROWED in (binding.annotations or {})
        if len(job.nodes) == job.pods:
            job.started = self.now
            self.waiting.remove(job)
            self.running.append(job)
            assert len({node[:2] for node in job.nodes}) == 1
            assert all(self.used(node) <= CORES for node in job.nodes)

    def evict(self, action):
        for job in dict.fromkeys(map(self.job_of, action.victims)):
            assert job.has_borrowed
            assert job.agrees or self.now >= job.started + job.estimate
            assert sum(self.job_of(victim) is job for victim in action.victims) == job.pods
            self.running.remove(job)
            self.waiting.append(job)
            job.nodes, job.started, job.promised = [], inf, inf
            self.tell(Deleted, job)
            self.tell(Upserted, job)

    def used(self, node):
        return sum(job.cores * job.nodes.count(node) for job in self.running)


@pytest.mark.parametrize("seed", seeds(2))
def test_all_work_starts_and_only_borrowers_whose_time_is_up_are_evicted(seed):
    run = Run(list(random_jobs(Random(seed), are_honest=False)), ["default", "batch"][seed % 2], live=seed % 3 == 1)
    for _ in run.moments():
        assert len({pod.gang or pod for pod in run.engine.cluster.reserved_for}) <= 2
    assert not run.engine.cluster.holds


@pytest.mark.parametrize("seed", seeds(1))
def test_the_oldest_starts_by_its_expected_start_if_estimates_hold(seed):
    run = Run(list(random_jobs(Random(seed), are_honest=True)), "default", live=False)
    for _ in run.moments():
        if run.waiting and run.now >= (oldest := run.waiting[0]).submit + 120 and not oldest.agrees:
            expected = run.engine.expected_start(run.engine.pods[f"default/{oldest.name}-0"], run.now)
            assert expected.is_reserved
            assert run.now < expected.at <= oldest.promised
            oldest.promised = expected.at
    assert all(job.started <= job.promised for job in run.jobs.values())


@pytest.mark.parametrize("seed", seeds(2))
def test_nothing_waits_that_fits_on_free_nodes_or_could_borrow(seed):
    run = Run(list(random_jobs(Random(seed), are_honest=True)), ["default", "batch"][seed % 2], live=False)
    for _ in run.moments():
        ready = {}
        for pod in run.engine.cluster.reserved_for:
            ready[pod.held_on] = min(ready.get(pod.held_on, inf), run.engine.expected_start(pod, run.now).at)
        for job in run.waiting:
            for rack in ("r1", "r2"):
                usable = [n for n in (f"{rack}-n{i}" for i in range(3)) if run.now + job.estimate <= ready.get(n, inf)]
                assert sum((CORES - run.used(node)) // job.cores for node in usable) < job.pods, (run.now, job)
