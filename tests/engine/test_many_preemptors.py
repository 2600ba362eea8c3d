"""Preemptors that wait for their victims at the same time."""

import pytest

from moorage.engine.events import PreemptionFailed
from tests.engine.driver import Driver
from tests.support.builders import node, pod, with_spec

VICTIMS = [pod(f"victim-{i}", "4", nodeName=f"n{i}", priority=0) for i in range(8)]


def waiting():
    preemptors = [pod(f"p{i}", "3", priority=10) for i in range(8)]
    driver = Driver(*(node(f"n{i}") for i in range(8)), *VICTIMS, *preemptors)
    driver.run()
    return driver, {driver.record(f"p{i}").held_on: f"p{i}" for i in range(8)}


def test_a_victims_end_wakes_only_the_pod_that_its_room_is_held_for():
    driver, holders = waiting()
    driver.delete(VICTIMS[3])
    assert driver.outcomes() == [f"{holders['n3']} on n3"]


def test_room_that_is_held_for_nobody_wakes_them():
    driver, _ = waiting()
    driver.put(node("new"))
    assert "p0 on new" in driver.outcomes()


def test_room_that_is_held_on_many_nodes_counts_on_each():
    holders = [pod(f"p{i}", "3", priority=10) | {"status": {"nominatedNodeName": f"n{i}"}} for i in range(8)]
    driver = Driver(*(node(f"n{i}") for i in range(8)), pod("rival", "2", priority=10), *holders)
    first = driver.run()[0]
    assert first.pod.name == "rival"
    assert first.message.startswith("0/8 nodes are available: 8 Insufficient cpu.")


HALVES = [pod(f"half-{i}", "2", nodeName="n0", priority=0) for i in range(2)]


def awaiting_both_halves():
    others = node("n1"), pod("dearer", "4", nodeName="n1", priority=5)
    driver = Driver(node("n0"), *HALVES, *others, pod("p", "4", priority=10))
    assert driver.outcomes() == ["p rejected", "p evicts [half-0 half-1] from n0"]
    return driver


def test_a_pod_that_needs_the_room_of_all_its_victims_is_tried_again_only_after_the_last():
    driver = awaiting_both_halves()
    driver.delete(HALVES[0])
    assert driver.outcomes() == []
    driver.delete(HALVES[1])
    assert driver.outcomes() == ["p on n0"]


def test_it_does_not_wait_for_a_victim_whose_room_it_no_longer_needs():
    driver = awaiting_both_halves()
    driver.put(node("n0", "6"))
    assert driver.outcomes() == []
    driver.delete(HALVES[0])
    assert driver.outcomes() == ["p on n0"]


@pytest.mark.parametrize("spoilt", [node("n0", "3"), with_spec(node("n0"), unschedulable=True)])
def test_nor_on_a_node_that_can_no_longer_take_it(spoilt):
    driver = awaiting_both_halves()
    driver.put(spoilt)
    assert driver.outcomes() == ["p rejected", "p evicts [dearer] from n1"]


def test_a_pod_that_awaits_its_victims_takes_room_that_frees_up_elsewhere():
    driver = awaiting_both_halves()
    driver.delete(pod("dearer", "4", nodeName="n1", priority=5))
    assert driver.outcomes() == ["p on n1"]


def test_a_pod_that_counted_on_the_victim_of_another_preempts_when_that_is_spared():
    victim = pod("victim", "4", nodeName="n0", priority=0)
    driver = Driver(node("n0"), victim, pod("p", "2", priority=10), pod("q", "2", priority=10))
    assert driver.outcomes() == ["p rejected", "p evicts [victim] from n0", "q rejected", "q evicts [victim] from n0"]
    preemptor = driver.record("p")
    driver.delete(pod("p", "2", priority=10))
    assert driver.outcomes() == []
    driver.engine.handle(PreemptionFailed(preemptor, ["default/victim"]))
    assert driver.outcomes() == ["q rejected", "q evicts [victim] from n0"]
