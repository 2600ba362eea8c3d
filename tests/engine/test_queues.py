"""Which pod is tried next, and when."""

import random

import pytest

from moorage.engine.events import AttemptFailed
from tests.engine.driver import Driver, outcome
from tests.support.builders import node, pod, with_metadata


def created(document, second):
    return with_metadata(document, creationTimestamp=f"2025-01-01T00:00:{second:02}Z")


ORDERS = {
    "higher priority first": ([pod("a"), pod("b", priority=1), pod("c", priority=-1)], "bac"),
    "then the older": ([created(pod("a"), 2), created(pod("b"), 1)], "ba"),
    "priority before age": ([created(pod("a"), 1), created(pod("b", priority=1), 2)], "ba"),
    "then as they arrived": ([pod("c"), pod("a"), pod("b")], "cab"),
    "an update keeps the place": ([pod("a"), pod("b"), pod("a", labels={"new": "label"})], "ab"),
    "another scheduler's pod is left alone": ([pod("a", schedulerName="other"), pod("b")], "b"),
    "so is a pod being deleted": ([with_metadata(pod("a"), deletionTimestamp="2025-01-01T00:00:00Z"), pod("b")], "b"),
}


@pytest.mark.parametrize(("pods", "order"), ORDERS.values(), ids=ORDERS)
def test_order(pods, order):
    assert Driver(node("n"), *pods).outcomes() == [f"{name} on n" for name in order]


@pytest.mark.parametrize("seed", range(3))
def test_order_holds_through_many_arrivals_and_departures(seed):
    rng, driver, waiting = random.Random(seed), Driver(node("n")), {}
    for number in range(2500):
        waiting[f"p{number}"] = priority = rng.choice([0, 0, 0, 0, 1, -1])
        driver.put(pod(f"p{number}", "1000", priority=priority, preemptionPolicy="Never"))
        if rng.random() < 0.8:
            driver.delete(pod(leaving := rng.choice(list(waiting))))
            del waiting[leaving]
    assert driver.outcomes() == [f"{name} rejected" for name in sorted(waiting, key=lambda name: -waiting[name])]


def test_a_gated_pod_waits_for_its_last_gate_however_long():
    driver = Driver(node("n"), pod("p", schedulingGates=[{"name": "a"}, {"name": "b"}]))
    assert driver.outcomes() == []
    driver.put(pod("p", schedulingGates=[{"name": "b"}]), node("n", "8"))
    assert driver.outcomes(at=10_000) == []
    driver.put(pod("p"))
    assert driver.outcomes() == ["p on n"]


def test_back_off_after_errors_doubles_up_to_ten_seconds_and_is_never_cut_short():
    driver = Driver(node("n"), pod("p"))
    driver.run()
    for seconds in (1, 2, 4, 8, 10, 10):
        driver.engine.handle(AttemptFailed(driver.record("p"), "refused"))
        assert driver.outcomes() == ["p failed"]
        due = driver.now + seconds
        assert driver.engine.next_timer == due
        driver.put(node("n", str(due + 4)))
        assert driver.outcomes(at=due - 0.01) == []
        assert driver.outcomes(at=due) == ["p on n"]


@pytest.mark.parametrize(("at", "order"), [(0.5, ["new", "woken"]), (1, ["woken", "new"])])
def test_a_woken_pod_leaves_back_off_early_only_when_nothing_is_active(at, order):
    driver = Driver(node("n", "1"), pod("woken", "2", priority=5))
    driver.run()
    driver.put(node("n", "4"), pod("new"))
    assert driver.outcomes(at=at) == [f"{name} on n" for name in order]


def test_a_parked_pod_is_tried_again_after_five_minutes():
    driver = Driver(node("n", "1"), pod("p", "2"))
    assert driver.outcomes() == ["p rejected"]
    assert driver.engine.next_timer == 300
    assert driver.outcomes(at=299) == []
    assert driver.outcomes(at=300) == ["p rejected"]


def test_a_stream_of_unschedulable_important_pods_does_not_starve_the_rest():
    driver = Driver(node("n", "1"), pod("small"))
    seen = []
    for tick in range(15):
        driver.put(pod(f"big-{tick}", "2", priority=100))
        seen += map(outcome, driver.engine.step(tick / 10))
    assert "small on n" in seen
