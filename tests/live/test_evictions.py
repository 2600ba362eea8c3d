"""What is evicted whole goes whole or not at all, whatever happens to the scheduler meanwhile."""

import pytest

from tests.support.cluster import wait_until
from tests.support.crds import VOLCANO_POD_GROUPS, install_crds
from tests.support.live import ALONE, condition, create, pod, wait_bound, wait_event
from tests.support.live_gangs import WHOLE_NODE, gang, priority_class, racks, ranks, terminating, wait_landed

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
MEMBERS, EVICTING = ranks("g", 3), "moorage.dev/Evicting"
CLAIMANT = pod("claimant", WHOLE_NODE, priorityClassName="high")


@pytest.fixture
def process(cluster, proxy, moorage):
    install_crds(cluster, VOLCANO_POD_GROUPS)
    create(cluster, priority_class("high", 1000), *racks(a=3), *gang("g", 3))
    started = moorage.start(ALONE, proxy=proxy)
    wait_landed(cluster, MEMBERS)
    return started


def marked(cluster):
    return {each["metadata"]["name"] for each in cluster.list("Pod") if condition(each, EVICTING)}


def test_after_kill_9_between_two_deletions_the_rest_go_too(cluster, proxy, moorage, process):
    never_sent = proxy.hold("DELETE", "/pods/g-[12]$", count=None)
    create(cluster, CLAIMANT)
    wait_until(lambda: never_sent.hits == 2 and terminating(cluster) == {"g-0"})
    process.kill()
    cluster.delete("Pod", "g-0")

    moorage.start(ALONE)

    assert terminating(cluster) == {"g-1", "g-2"}
    wait_bound(cluster, "claimant")
    events = cluster.list("Event", fieldSelector="reason=Preempted")
    assert sorted(each["involvedObject"]["name"] for each in events) == MEMBERS
    assert all("default/g makes way for default/claimant" in each["message"] for each in events)


def test_after_kill_9_before_all_were_marked_none_goes(cluster, proxy, moorage, process):
    never_sent = proxy.hold("PATCH", "/pods/g-2/status", count=None)
    create(cluster, CLAIMANT)
    wait_until(lambda: never_sent.hits and marked(cluster) == {"g-0", "g-1"})
    process.kill()
    cluster.delete("Pod", "claimant")

    moorage.start(ALONE)

    assert not marked(cluster) | terminating(cluster)


def test_none_goes_while_one_cannot_be_marked(cluster, proxy, process):
    refusal = proxy.answer("PATCH", "/pods/g-2/status", 403, count=None)
    create(cluster, CLAIMANT)

    wait_until(lambda: refusal.hits > 2, "a second attempt")

    assert not terminating(cluster)


def test_a_deletion_that_fails_for_a_while_is_sent_again(cluster, proxy, process):
    proxy.answer("DELETE", "/pods/g-2$", 500, count=2)
    create(cluster, CLAIMANT)

    wait_event(cluster, "g-2", "Preempted")
    wait_until(lambda: terminating(cluster) == set(MEMBERS), "all to go")

    assert process.metric("scheduler_preemption_victims_count") == 1
