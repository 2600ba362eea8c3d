"""What has come and gone leaves nothing behind in an engine."""

import pytest

from benchmarks.soak import probe
from benchmarks.soak.tenants import slice_of
from tests.engine import test_devices_everywhere as devices
from tests.engine.driver import Driver
from tests.engine.gangs import bindings
from tests.support import builders, live_queues


def test_queues_that_admitted_work_are_forgotten_once_deleted():
    driver = Driver(builders.node("n"), live_queues.FLAVOR)
    for number in range(30):
        name = f"q{number}"
        objects = [builders.pod(name, "1", labels={live_queues.QUEUE_NAME: name}), *live_queues.team(name, 1)]
        driver.put(*objects)
        assert driver.run()
        driver.delete(*objects)
        driver.run()
    assert probe.census(driver.engine)["TreeMember"] < 10


@pytest.mark.parametrize("kept", ["entries of Pools._pools", "entries of Devices._stale_nodes"])
def test_a_standby_which_never_steps_forgets_the_devices_of_nodes_that_have_gone(kept):
    driver = Driver(builders.node("n"), slice_of("n"))
    for number in range(30):
        driver.put(*(objects := (builders.node(f"n{number}"), slice_of(f"n{number}"))))
        driver.delete(*objects)
    assert probe.census(driver.engine)[kept] <= 1


def test_a_resource_is_forgotten_with_the_last_pod_that_waited_for_it_though_others_still_wait():
    driver = Driver(builders.node("n", "1"), builders.pod("large", "2"))
    for number in range(30):
        driver.put(pod := builders.pod(f"p{number}", "1", resources={f"example.com/r{number}": "1"}))
        driver.run()
        driver.delete(pod)
    assert probe.census(driver.engine)["entries of Wants._needs"] <= 3

    driver.put(builders.node("n", "2"))
    assert list(bindings(driver.run(20))) == ["large"]


def test_a_standby_forgets_a_victim_once_its_claim_is_released():
    pod, claim = devices.holder("victim", "n", 0)
    preempted = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    pod = builders.with_metadata(pod, deletionTimestamp="1970-01-01T00:05:00Z")
    pod["status"]["conditions"] = [preempted]
    driver = Driver(*devices.COMMON, *devices.host("n", 2), claim, pod)
    driver.delete(pod)
    assert len(driver.engine.preempted) == 1

    driver.delete(claim)

    assert probe.census(driver.engine)["PodRecord"] == 0
