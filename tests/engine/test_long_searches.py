"""A long search for victims is carried over several steps, and a fault of Moorage's own stops only its own pod."""

import random

import pytest

from moorage.engine.actions import Preempt, Reject
from moorage.engine.engine import Engine
from moorage.engine.events import Upserted
from moorage.framework.plugin import Plugin
from moorage.framework.preemption import victims
from moorage.plugins.node_ports import NodePorts
from moorage.plugins.registry import Settings
from tests.engine import gangs as g
from tests.engine.driver import Driver, configured, outcome
from tests.engine.gangs import nodes
from tests.support import builders as b
from tests.support.seeds import seeds

URGENT = b.pod("urgent", "4", priority=9)


class Counting(Plugin):
    calls = 0

    def filter(self, pod, nodes):
        Counting.calls += 1


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(victims, "_PODS_WEIGHED_PER_STEP", 50)


def full_of_one_gang(size, **keywords):
    members = [g.member("g", rank, nodeName=f"r1-n{rank}", labels={"app": "g"}) for rank in range(size)]
    return Driver(*nodes(size), g.pod_group("g", size), b.budget("g", 0), *members, **keywords)


def test_the_search_takes_several_steps_and_the_gang_is_moved_once():
    driver, size, steps = full_of_one_gang(500, plugins=[Counting]), 500, []
    driver.put(URGENT)
    Counting.calls = 0
    while (step := driver.engine.step(0)) is not None:
        steps.append(step)
    assert [len(each.victims) for step in steps for each in step if isinstance(each, Preempt)] == [size]
    assert len(steps) > 5
    assert Counting.calls < 2 * size


@pytest.mark.parametrize("urgent", [[URGENT], g.gang("urgent", 2, priority=9)], ids=["pod", "gang"])
@pytest.mark.usefixtures("short_steps")
class TestEventsInTheMiddleOfASearch:
    @pytest.fixture
    def driver(self, urgent):
        driver = full_of_one_gang(100)
        driver.put(*urgent)
        while not driver.engine.is_deciding:
            assert not driver.engine.step(5)
        driver.now = 5
        return driver

    def victims(self, driver):
        return [victim.name for each in driver.run() if isinstance(each, Preempt) for victim in each.victims]

    def test_one_that_changes_nothing_loses_nothing(self, driver):
        driver.put(b.node("small", "1"))
        assert len(self.victims(driver)) == 100

    def test_nobody_is_evicted_once_there_is_room(self, driver):
        driver.put(*nodes(2, "r2"))
        assert self.victims(driver) == []
        assert all(driver.engine.pods[key].node.startswith("r2") for key in driver.engine.units)
        assert not driver.engine.preempted

    def test_nor_for_nodes_that_were_cordoned(self, driver):
        driver.put(*(b.with_spec(each, unschedulable=True) for each in nodes(100)))
        assert self.victims(driver) == []

    def test_nor_for_what_was_deleted(self, driver, urgent):
        driver.delete(urgent[-1])
        assert self.victims(driver) == []
        assert not driver.engine.preempted


@pytest.mark.usefixtures("short_steps")
def test_a_victim_that_finished_during_the_search_is_not_deleted():
    driver = full_of_one_gang(100)
    small = g.member("g", 100, "0", nodeName="r1-n0", labels={"app": "g"})
    driver.put(small, g.pod_group("g", 101), URGENT)
    while not driver.engine.is_deciding:
        driver.engine.step(0)
    driver.put(small | {"status": {"phase": "Succeeded"}})
    assert [len(each.victims) for each in driver.run() if isinstance(each, Preempt)] == [100]


@pytest.mark.parametrize("seed", seeds(30))
def test_giving_up_on_dear_gangs_never_changes_the_victims(seed, monkeypatch):
    rng = random.Random(seed)
    slots = rng.sample([(node, slot) for node in range(8) for slot in range(4)], 32)
    documents = [*nodes(8), *(b.budget(name, rng.randrange(3)) for name in rng.sample("uvwx", 2))]
    for name in "uvwx":
        size, priority = rng.randint(2, 8), rng.randrange(2)
        documents.append(g.pod_group(name, size - rng.randrange(2)))
        for rank in range(size):
            where = {"nodeName": f"r1-n{slots.pop()[0]}", "priority": priority, "labels": {"app": name}}
            documents.append(g.member(name, rank, "1", **where))
    documents += [b.running(f"lone-{node}-{slot}", f"r1-n{node}", "1") for node, slot in slots]
    documents.append(b.pod("urgent", str(rng.randint(1, 4)), priority=9))

    quick = Driver(*documents).outcomes()
    monkeypatch.setattr(victims.VictimSearch, "_is_too_dear", lambda *_: False)

    assert "evicts" in quick[1]
    assert Driver(*documents).outcomes() == quick


@pytest.fixture
def broken_ports(monkeypatch):
    def pre_filter(self, pod):
        if pod.traits.ports:
            raise OverflowError("too large")

    monkeypatch.setattr(NodePorts, "pre_filter", pre_filter)


@pytest.mark.usefixtures("broken_ports")
class TestOwnFaults:
    @pytest.mark.parametrize("odd", [[b.pod("g-0", host_port=80)], g.gang("g", 1, "1", host_port=80)])
    def test_live_it_is_reported_on_its_pod_and_the_others_go_on(self, odd):
        told, *rest = Driver(*nodes(1), *odd, b.pod("plain")).run()
        assert isinstance(told, Reject)
        assert (told.pod.name, told.is_error) == ("g-0", True)
        assert told.message == "Moorage failed on this pod: OverflowError: too large"
        assert list(map(outcome, rest)) == ["plain on r1-n0"]

    def test_a_plan_does_not_go_on(self):
        engine = Engine(Settings(configured()))
        engine.handle(Upserted(b.typed(b.pod("odd", host_port=80))))
        with pytest.raises(OverflowError):
            engine.step(0)
