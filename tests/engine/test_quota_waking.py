"""No wake-up is lost: whenever the engine rests, one that starts afresh from the same objects starts nothing either."""

from random import Random

import pytest

from moorage.api.config.presets import preset_configuration
from tests.engine.test_quota import (
    GPU,
    QUEUE,
    Teams,
    flavor,
    gang,
    in_kai,
    in_volcano,
    kai_queue,
    nodes,
    team,
    volcano_queue,
    work,
)
from tests.support.builders import pod, with_metadata
from tests.support.gang_builders import bound
from tests.support.seeds import seeds

POOLS, NAMES = ("own", "spot"), "abc"


def random_queue(rng, project, name):
    if project == "volcano":
        return [volcano_queue(name, weight=rng.randint(1, 3), capability={GPU: rng.choice([6, 12, 64])})]
    if project == "kai":
        return [kai_queue(name, rng.choice([0, 4, 12]))]
    preemption = {
        "reclaimWithinCohort": rng.choice(["Never", "Any"]),
        "withinClusterQueue": rng.choice(["Never", "LowerPriority"]),
    }
    return team(
        name,
        {pool: rng.choice([0, 4, 8]) for pool in POOLS},
        preemption=preemption,
        queueingStrategy=rng.choice(["BestEffortFIFO", "BestEffortFIFO", "StrictFIFO"]),
        stopPolicy=rng.choice(["None"] * 5 + ["Hold"]),
    )


def random_work(rng, project, number):
    queue, size = rng.choice(NAMES), rng.choice([1, 2, 4, 8])
    name = f"{queue}{number}"
    if rng.random() < 0.1:
        return [with_metadata(pod(f"u{number}", resources={GPU: size}, priority=rng.choice([-1, 0])), uid=name)]
    if rng.random() < 0.3:
        label = {"kueue": QUEUE, "kai": "kai.scheduler/queue", "volcano": "team"}[project]
        return gang(name, 2, min(size, 4), label=label, queue=queue)
    made = work(name, size, priority=rng.randint(0, 1), activeDeadlineSeconds=1000 * (1 + number % 3))
    return [{"volcano": in_volcano, "kai": in_kai}.get(project, lambda same: same)(made)]


class History:
    def __init__(self, project, seed, preset):
        self.rng, self.project, self.objects = Random(seed), project, {}
        self.teams = Teams(configuration=preset_configuration(preset))
        self.put(*map(flavor, POOLS), *(each for pool in POOLS for each in nodes(8, 4, pool=pool)))
        self.put(*(each for name in NAMES for each in random_queue(self.rng, project, name)))

    def put(self, *documents):
        self.objects |= {(each["kind"], each["metadata"]["name"]): each for each in documents}
        self.teams.put(*documents)

    def change(self, number):
        rng, pods = self.rng, [name for kind, name in self.objects if kind == "Pod"]
        choice = rng.random()
        if choice < 0.55 or not pods:
            created = f"2025-01-01T00:00:{number:02}Z"
            self.put(
                *(with_metadata(each, creationTimestamp=created) for each in random_work(rng, self.project, number))
            )
        elif choice < 0.88:
            ended = rng.choice(pods).partition("-")[0]
            self.teams.delete(*(self.objects.pop(("Pod", name)) for name in pods if name.partition("-")[0] == ended))
        elif choice < 0.95:
            self.put(*random_queue(rng, self.project, rng.choice(NAMES)))
        else:
            self.put(nodes(0, 0, rng.choice([8, 12]), pool=rng.choice(POOLS))[-1])

    def come_to_rest(self):
        """Victims leave one at a time, and come back pending."""
        leaving = []
        for _ in range(200):
            started, victims = self.teams.decide()
            for each in self.teams.bindings:
                before = self.objects["Pod", each.pod.name]
                marks = before["metadata"].get("annotations", {}) | (each.annotations or {})
                self.put(bound(with_metadata(before, annotations=marks), each.node) | {"pending": before})
            leaving += sorted(victims)
            if leaving:
                victim = self.objects.pop(("Pod", leaving.pop(0)))
                self.teams.delete(victim)
                self.put(victim["pending"])
            elif not started:
                return
        raise AssertionError("it never comes to rest")


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("preset", ["default", "batch"])
@pytest.mark.parametrize("project", ["kueue", "volcano", "kai"])
def test_a_resting_engine_has_left_nothing_that_could_start(project, preset, seed):
    history = History(project, seed, preset)
    for number in range(30):
        history.change(number)
        history.come_to_rest()
        assert Teams(*history.objects.values()).decide() == ({}, set()), f"after change {number}"
