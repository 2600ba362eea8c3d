"""When a gang that has lost a node is mended, on a clock that the test moves."""

from moorage.api.gangs.volcano import GROUP_NAME
from moorage.api.restarts import RESTART_AFTER
from moorage.engine.actions import Evict, Reject
from moorage.engine.events import EvictionRefused, JournalFound
from moorage.engine.journal import Journal
from tests.engine import gangs as g
from tests.engine.driver import Driver
from tests.engine.gangs import held_nodes
from tests.engine.test_moving import allowing, endings, evicted, leaving, nodes_in, replica
from tests.support import builders as b

NEW_RACK = ["r2-n0", "r2-n1", "r2-n2"]


def member(name, node=None, deadline="10m"):
    marks = {GROUP_NAME: "m", RESTART_AFTER: deadline}
    return b.with_metadata(replica(name, node, "4"), annotations=marks)


SURVIVORS = member("m0", "r1-n0"), member("m1", "r1-n1")


def broken(*more, survivors=SURVIVORS, **args):
    """The third member has lost its node, and `m2` replaces it."""
    group = g.pod_group("m", 3, networkTopology=g.within(1))
    return Driver(*g.nodes(2), group, *survivors, member("m2"), *more, configuration=allowing(**args))


def until(driver, end):
    """The actions at each of the engine's own timers."""
    actions = driver.run()
    while driver.engine.next_timer <= end:
        assert driver.engine.next_timer > driver.now
        actions += driver.run(driver.engine.next_timer)
    driver.now = end
    return actions


def last_reason(actions):
    return [each.message for each in actions if type(each) is Reject and each.pod.name == "m2"][-1]


def test_a_neighbour_moves_at_once_and_before_any_other_gangs_moves():
    spare = g.racked("r1-n2"), replica("a1", "r1-n2")
    others = *g.nodes(2, "r2"), replica("b1", "r2-n0"), *g.gang("g", 2, topology=g.within(1))
    driver = broken(*spare, *others, g.racked("r3-n0", "2", "r3"), after="1s")

    (evict,) = (each for each in until(driver, 5) if type(each) is Evict)

    assert ([pod.name for pod in evict.pods], evict.message) == (["a1"], "to mend gang default/m (move 1 of 1)")


def test_it_starts_again_at_its_deadline_and_nothing_takes_its_new_rack_meanwhile():
    driver = broken(*g.nodes(3, "r2"))
    actions = until(driver, 599)
    assert not evicted(actions)
    assert last_reason(actions).endswith("it may start again elsewhere after 600 s of this.")

    assert len(evicted(until(driver, 600))) == 2
    driver.put(*map(leaving, SURVIVORS), member("m3"), b.pod("rival", "1"))
    assert not nodes_in(until(driver, 620))
    assert held_nodes(driver) == NEW_RACK

    driver.delete(*SURVIVORS)
    driver.put(member("m4"))
    actions = until(driver, 630)
    assert sorted(node for name, node in nodes_in(actions).items() if name != "rival") == NEW_RACK


def test_a_node_that_comes_back_before_the_deadline_saves_it():
    driver = broken(*g.nodes(3, "r2"))
    until(driver, 590)
    driver.put(g.racked("r1-n2"))
    actions = until(driver, 4000)
    assert (nodes_in(actions), evicted(actions)) == ({"m2": "r1-n2"}, [])


def test_it_keeps_running_in_part_until_another_rack_has_room():
    driver = broken(*g.nodes(2, "r2"))
    actions = until(driver, 4000)
    assert not evicted(actions)
    assert last_reason(actions).endswith("it cannot start again elsewhere: no other domain has room for it.")
    driver.put(g.racked("r2-n2", rack="r2"))
    assert len(evicted(until(driver, 4300))) == 2


def test_it_waits_while_the_rate_is_used_up():
    driver = broken(*g.nodes(3, "r2"), podsPerHour=1)
    driver.engine.handle(JournalFound(Journal(evictions=(0,))))
    actions = until(driver, 3599)
    assert not evicted(actions)
    assert "podsPerHour" in last_reason(actions)
    assert len(evicted(until(driver, 3900))) == 2


def test_a_refusal_gives_the_new_rack_up():
    driver = broken(*g.nodes(3, "r2"))
    until(driver, 600)
    driver.engine.handle(EvictionRefused(["default/m0", "default/m1"], "forbidden"), 600)
    assert "could not be evicted: forbidden" in endings(until(driver, 601))[0]
    assert not held_nodes(driver)


def test_after_a_crash_the_member_that_waited_is_not_taken_for_a_replacement():
    (evict,) = (each for each in until(broken(*g.nodes(3, "r2")), 600) if type(each) is Evict)
    driver = broken(*g.nodes(3, "r2"), survivors=map(leaving, SURVIVORS))
    driver.now = 601
    driver.engine.handle(JournalFound(evict.journal), 601)
    assert not evicted(until(driver, 610))
    assert held_nodes(driver) == NEW_RACK
