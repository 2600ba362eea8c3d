"""What others are told while room is held."""

from moorage.engine.actions import Reject
from tests.engine.driver import Driver, with_gang_args
from tests.engine.gangs import gang, leader_worker_set, lws_pod, racked
from tests.support.builders import pod, running

HELD = "node(s) had room held for gang default/"


def told(driver, at=None):
    return {each.pod.name: each.message.partition(" preemption:")[0] for each in driver.run(at) if type(each) is Reject}


def nominated(made, node):
    return made | {"status": {"nominatedNodeName": node}}


def awaiting_a_worker(*more):
    driver = Driver(racked("a"), racked("b"), leader_worker_set("s", 2), lws_pod("s", 0, nodeName="a"), *more)
    driver.run()
    return driver


def test_only_nodes_that_the_hold_closes_are_blamed_on_it():
    driver = awaiting_a_worker()
    driver.put(pod("small", "1"), pod("vast", "5"))

    assert told(driver) == {
        "small": f"0/2 nodes are available: 1 Insufficient cpu, 1 {HELD}s-0.",
        "vast": "0/2 nodes are available: 2 Insufficient cpu.",
    }


def test_a_lone_nominated_pod_keeps_upstreams_words_also_beside_a_gang():
    other = nominated(pod("other", "3", schedulerName="elsewhere"), "a")
    member = nominated(gang("g", 1, "1", schedulerName="elsewhere")[1], "a")
    driver = Driver(racked("a"), other, member, pod("two", "2"), pod("one", "1"))

    assert told(driver) == {
        "two": "0/1 nodes are available: 1 Insufficient cpu.",
        "one": f"0/1 nodes are available: 1 {HELD}g.",
    }


def test_a_search_for_victims_names_the_hold_that_defeats_it():
    driver = awaiting_a_worker(running("low", "b", priority=-1))
    driver.put(pod("small", "1"))

    (rejected,) = driver.run()

    assert f"1 {HELD}s-0" in rejected.message.partition("preemption:")[2]


def test_the_message_stays_short_however_many_gangs_hold_room():
    members = [nominated(gang(f"g{n}", 1, schedulerName="elsewhere")[1], f"n{n}") for n in range(40)]
    driver = Driver(*(racked(f"n{n}") for n in range(40)), *members, pod("p", "1"))

    message = told(driver)["p"]

    assert message.count(HELD) == 5
    assert "35 node(s) had room held for other gangs" in message


def test_a_waiting_pod_learns_when_a_freed_node_is_held_and_when_the_hold_has_ended():
    old = [running(f"old-{name}", name, "4") for name in "ab"]
    driver = Driver(racked("a"), racked("b"), *old, *gang("g", 2), configuration=with_gang_args(reserveAfter="0s"))
    driver.run(5)
    driver.put(pod("p", "1"))
    assert told(driver) == {"p": "0/2 nodes are available: 2 Insufficient cpu."}

    driver.delete(old[0])
    assert told(driver, 20)["p"] == f"0/2 nodes are available: 1 Insufficient cpu, 1 {HELD}g."

    driver.delete(old[1])
    assert told(driver, 40) == {"p": "0/2 nodes are available: 2 Insufficient cpu."}


def test_a_gang_is_told_of_the_room_that_is_held_for_another():
    driver = awaiting_a_worker()
    driver.put(*gang("g", 1))

    assert "room on 1 node is held for gang default/s-0" in told(driver, 5)["g-0"]
