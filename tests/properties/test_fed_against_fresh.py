"""An engine that was fed events, singly and in batches, against a fresh one that is told only the present state.

The fresh one has no cache to go stale and nothing parked to forget, so it says what the other should.
"""

import random
from itertools import chain
from typing import get_args

import pytest

from moorage.api import devices
from moorage.api.kinds import ADMISSION_KINDS, SCHEDULING_KINDS
from moorage.engine.actions import Bind, Preempt, Prepare, Withhold
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Event, EvictionRefused, Foreseen, JournalFound, Succeeded, Upserted
from moorage.engine.units import Stage
from tests.engine import gangs as g
from tests.properties import operators
from tests.properties.churn import CLAIMS, PREEMPTED, extenders_answer, identity, random_pod, shrink_caches, with_status
from tests.properties.gang_churn import GangChurn
from tests.properties.queue_churn import a_sound_tree, accounts_of, change_queues
from tests.support import builders as b
from tests.support.seeds import seeds

USUAL_SEEDS, MOMENTS = 16, 24


class Story(GangChurn):
    """Some pods belong to another scheduler. They stay pending, so what is cached for them meets every change."""

    def __init__(self, seed):
        super().__init__(seed, gangs=[0, 0.3, 0.8][seed // 2 % 3])
        self._has_queues = seed % 4 == 1
        for each in a_sound_tree(self.rng) if seed % 8 == 1 else ():
            self.put(each)
        for number in range(4):
            self.put(random_pod(self.rng, f"onlooker-{number}", schedulerName="other"))
        self._batch(30)

    def moments(self):
        """Yields, whenever the engine is idle, the objects that come next."""
        for number in range(MOMENTS):
            self._batch(self.rng.choice([1, 1, 1, 2, 4, 12]))
            yield self._newcomers(f"new-{number}")

    def change(self):
        if self._has_queues and self.rng.random() < 0.6:
            change_queues(self, str(next(self._uids)))
        elif self.rng.random() < 0.3 * self._share:
            self._operators_workload()
        else:
            super().change()

    def _owner(self):
        owners = [*self.of_kind("Job"), *self.of_kind("PodGroup")]
        self.delete(self.rng.choice(owners)) if owners and self.rng.random() < 0.25 else super()._owner()

    def _operators_workload(self):
        rng = self.rng
        owner = operators.random_owner(rng, rng.choice(operators.KINDS))
        if identity(owner) in self.objects and rng.random() < 0.6:
            self.delete(owner)
            return
        claims = rng.sample(CLAIMS, rng.choice([0, 0, 1]))
        spec = b.pod("", rng.choice(["300m", "1"]), priority=rng.choice([0, 10, 100]), claims=claims)["spec"]
        pods = [{**b.with_metadata(each, uid=str(next(self._uids))), "spec": spec} for each in operators.pods_of(owner)]
        coming = [owner, *(each for each in pods if identity(each) not in self.objects and rng.random() < 0.6)]
        coming += [each for name in claims for each in (b.claim(name), b.storage_class())]
        for each in rng.sample(coming, len(coming)):
            self.put(each)

    def _batch(self, size):
        for _ in range(size):
            self.change()
        self.now += 1.5
        self.settle()

    def _newcomers(self, name):
        rng = self.rng
        pod = random_pod(rng, name, priority=rng.choice([0, 50, 1000]))
        if rng.random() < 0.8:
            return [pod] if rng.random() < 0.5 else []
        group = g.pod_group(name, 2, networkTopology=self._topology())
        return [group, *({**g.member(name, rank, labels={"app": "db"}), "spec": pod["spec"]} for rank in range(2))]

    def _check_minimum(self, gang):
        """`test_gang_churn` does that."""

    def _evict(self, action):
        """The disruption controller writes at once, so the budgets say all that the engine has spent of them."""
        super()._evict(action)
        for budget in self.of_kind("PodDisruptionBudget"):
            self.put(with_status(budget, disruptionsAllowed=int(not budget["status"]["disruptionsAllowed"])))

    def admit(self, newcomers):
        for each in newcomers:
            self.put(each)
        return self.settle()


def fresh_engine(story, rng):
    """Objects come in any order. What only the fed one knows is copied: order, assumed pods, holds and flavors."""
    fed, fresh = story.engine, Engine(story.settings, live=True)
    for key in sorted(fed.units, key=lambda key: fed.units[key].order[-1]):
        fresh.handle(Foreseen(key))
    events = [(Succeeded(b.typed(each), present=True), 0) for each in story.succeeded.values()]
    for each in story.objects.values():
        unit = None
        if each["kind"] == "Pod":
            record = story.record(each)
            unit, conditions = fed.units.get(record.key), [PREEMPTED] * record.being_preempted
            each = with_status(b.with_spec(each, nodeName=record.node), nominatedNodeName="", conditions=conditions)
        events.append((Upserted(b.typed(each)), unit.queued_at if unit else 0))
    for event, now in rng.sample(events, len(events)):
        fresh.handle(event, now)
    fresh.follow_queues(story.now)
    for key, gang in gangs_of(fed).items():
        gangs_of(fresh)[key].follower = gang.follower  # Workers to come are taken to be like the last that came.
    fresh._cache.requeue_gangs(story.now)
    twins = {pod.key: pod for pod in chain(fresh.pods.values(), *(each.seats for each in gangs_of(fresh).values()))}
    for key, pod in twins.items():
        if (work := fed.pods[key].work if key in fed.pods else None) and pod.work:
            pod.work.flavors, pod.work.admitted_at = work.flavors, work.admitted_at
            fresh.cluster.queues.recharge(pod)
    for pods in fed.cluster.holds.values():
        for pod in pods:
            fresh.cluster.hold(twins[pod.key], pod.hold)
    for key, pod in fed.pods.items():
        if pod.is_withheld:
            fresh.cluster.withhold(twins[key], waits=True)
        if pod.being_preempted:
            fresh._cache.mark_preempted(twins[key])
    return fresh


def gangs_of(engine):
    return engine.cluster.gangs.by_key


def holds_of(engine):
    return {pod.key: node for node, pods in engine.cluster.holds.items() for pod in pods}


def verdict(engine, source):
    examination, node, message = engine.examine(source)
    names = engine.cluster.nodes.names
    parts = examination.reasons, examination.scores, examination.totals
    return node, message, [{names[row]: value for row, value in part.items()} for part in parts]


def decision_in(actions):
    """By pod, the node that it gets and whom it evicts."""
    decided = {}
    for each in actions:
        if isinstance(each, Bind | Prepare):
            binding = getattr(each, "bind", each).binding
            decided[binding.pod.key] = binding.node, []
        elif isinstance(each, Withhold):
            decided |= {pod.key: ("withheld", []) for pod in each.pods if pod.key not in decided}
        elif isinstance(each, Preempt):
            decided[each.pod.key] = each.node, sorted(victim.key for victim in each.victims)
    return decided


def next_decision(engine, now):
    """Empty if it goes idle without one. None if a hold moves first, since all that follows may come of that."""
    holds = holds_of(engine)
    while (actions := engine.step(now)) is not None:
        if decided := decision_in(actions):
            return decided
        if not engine.is_deciding and holds_of(engine) != holds:
            return None
        for answer in filter(None, map(extenders_answer, actions)):
            engine.handle(answer, now)
    return {}


def is_parked(engine, key):
    return key in engine.units and engine.units[key].stage is Stage.PARKED


def is_held_already(fed, fresh, key, decision):
    """Work in a queue may claim room that others' victims are leaving. A fresh engine only says so once more."""
    pod = fed.pods.get(key)
    return bool(pod and pod.work) and not fresh.pods[key].node and decision == (pod.nominated_node, [])


def check_verdicts(story, fresh):
    fed = story.engine
    for document in story.of_kind("Pod"):
        pod = story.record(document)
        if not pod.node and not pod.gang:
            expected = verdict(fresh, pod.source)
            assert verdict(fed, pod.source) == expected, pod.key
            assert pod.work or not (expected[0] and is_parked(fed, pod.key)), f"{pod.key} waits, and would fit"
    assert gangs_of(fed).keys() == gangs_of(fresh).keys()
    for gang, unit in list(fed._cache.gangs.by_gang.items()):
        if unit.stage is Stage.PARKED:
            nodes = fresh.examine_gang(gangs_of(fresh)[gang.key])[1]
            assert fed.examine_gang(gang)[1] == nodes, gang.key
            held = {pod.key for pod in unit.pods if pod.is_expected and pod.held_on}
            assert nodes.keys() <= held or any(pod.work for pod in unit.pods), "it would fit"


@pytest.mark.parametrize("seed", seeds(USUAL_SEEDS))
def test_it_decides_as_a_fresh_engine_and_leaves_nothing_waiting_that_could_run(seed, monkeypatch):
    if seed % 7 == 3:
        shrink_caches(monkeypatch)
    story, rng = Story(seed), random.Random(seed)
    fed = story.engine
    for newcomers in story.moments():
        fresh = fresh_engine(story, rng)
        assert accounts_of(fed) == accounts_of(fresh)
        check_verdicts(story, fresh)
        overdue = next_decision(fresh, story.now)
        news = [key for key, decision in (overdue or {}).items() if not is_held_already(fed, fresh, key, decision)]
        assert not any(is_parked(fed, key) for key in news), f"it could have decided {overdue}"
        expected = None
        if overdue == {} and newcomers:
            for each in newcomers:
                fresh.handle(Upserted(b.typed(each)), story.now)
            expected = next_decision(fresh, story.now)
        decisions = filter(None, map(decision_in, story.admit(newcomers)))
        assert expected is None or next(decisions, {}) == expected


def test_every_kind_of_event_is_drawn():
    """`test_fed_devices` draws those of devices. These engines make no moves: `test_moving` has the events of those."""
    kinds = [
        (verb, kind) for verb in (Upserted, Deleted) for kind in SCHEDULING_KINDS if kind.api_version != devices.VERSION
    ]
    kinds += [(Upserted, kind) for kind in ADMISSION_KINDS]
    missing = {*get_args(Event), *kinds, "relabelled", "tainted", "cordoned", "resized", "pulled", "reported"}
    missing -= {EvictionRefused, JournalFound}
    for seed in range(USUAL_SEEDS):
        story = Story(seed)
        for newcomers in story.moments():
            story.admit(newcomers)
        if not (missing := missing - story.drawn):
            break
    assert not missing
