"""Carrying moves out where the GPUs are devices, and where the search itself fails."""

from moorage.engine.actions import Evict, Reject
from moorage.engine.moving import planner
from tests.engine import test_devices_everywhere as d
from tests.engine.driver import Driver
from tests.engine.gangs import bindings
from tests.engine.test_moving import allowing, endings, evicted, fragmented, nodes_in, replica
from tests.support import builders as b
from tests.support.nvidia import device_claim, from_claim


def owned(pod):
    return b.with_metadata(pod, ownerReferences=replica(pod["metadata"]["name"])["metadata"]["ownerReferences"])


def moving_a_holder_of_devices():
    """Up to the eviction of one of two tenants, whose letter is `name`."""
    tenants = {name: d.holder(f"{name}1", f"n{name}", 0, 1) for name in "ab"}
    running = [each for pod, claim in tenants.values() for each in (owned(pod), claim)]
    objects = [*d.COMMON, *d.host("na"), *d.host("nb"), *running, *d.claimant("whole", 4)]
    driver = Driver(*objects, configuration=allowing(lonePods=True))
    driver.run(0)
    (evict,) = (each for each in driver.run(300) if type(each) is Evict)
    name = evict.pods[0].name[0]
    return driver, tenants, evict, name


def test_a_target_keeps_its_devices_for_the_replacement():
    driver, tenants, evict, name = moving_a_holder_of_devices()

    driver.delete(*tenants[name])
    driver.put(*d.claimant("newcomer", 1))
    assert nodes_in(driver.run(301)) == {"whole": f"n{name}"}

    driver.put(owned(b.pod(f"{name}2", **from_claim("again"))), device_claim("again", 2))
    assert nodes_in(driver.run(302)) == {f"{name}2": evict.targets[0]}


def test_a_move_is_over_only_once_the_evicted_pods_devices_are_released():
    driver, tenants, _, name = moving_a_holder_of_devices()
    pod, claim = tenants[name]

    driver.delete(pod)
    driver.put(again := owned(b.pod(f"{name}2", **from_claim("again"))), device_claim("again", 2))
    actions = driver.run(301)
    driver.put(b.with_spec(again, nodeName=nodes_in(actions)[f"{name}2"]))
    assert endings([*actions, *driver.run(302), *driver.run(320)]) == []

    driver.delete(claim)
    driver.put(*d.claimant("newcomer", 1, priority=0))
    assert nodes_in(driver.run(321)) == {"whole": f"n{name}"}


def test_a_fault_in_the_search_is_told_and_scheduling_goes_on(monkeypatch):
    def fail(*_, **__):
        raise OverflowError("too large")

    driver = fragmented()
    with monkeypatch.context() as patch:
        patch.setattr(planner, "room_for", fail)
        told = [each.message for each in driver.run(300) if type(each) is Reject and each.fault]

    assert told == ["the search for moves failed: OverflowError: too large"]
    driver.put(b.pod("empty"))
    actions = driver.run(400)
    assert "empty" in bindings(actions)
    assert evicted(actions)
