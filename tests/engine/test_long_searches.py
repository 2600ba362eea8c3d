"""A long search for victims is carried over several steps, and a fault of Moorage's own stops only its own pod."""

import random

import pytest

from moorage.engine.actions import Preempt, Reject
from moorage.engine.engine import Engine
from moorage.engine.events import Upserted
from moorage.framework import victims
from moorage.framework.plugin import Plugin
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


def full_of_one_gang(size, **keywords):
    members = [g.member("g", rank, nodeName=f"r1-n{rank}", labels={"app": "g"}) for rank in range(size)]
    return Driver(*nodes(size), g.pod_group("g", size), b.budget("g", 0), *members, **keywords)


def test_the_search_takes_many_steps_and_the_gang_is_moved_once():
    driver, size, steps = full_of_one_gang(200, plugins=[Counting]), 200, []
    driver.put(URGENT)
    Counting.calls = 0
    while (step := driver.engine.step(0)) is not None:
        steps.append(step)
    assert [len(each.victims) for step in steps for each in step if isinstance(each, Preempt)] == [size]
    assert len(steps) > 20
    assert Counting.calls < 5 * size


def test_an_event_in_the_middle_of_a_search_loses_nothing():
    driver = full_of_one_gang(100)
    driver.put(URGENT)
    while not driver.engine.is_deciding:
        assert driver.engine.step(0) == []
    driver.put(b.node("new"))
    assert [each.split(" [")[0] for each in driver.outcomes()] == ["urgent rejected", "urgent evicts", "urgent on new"]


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
