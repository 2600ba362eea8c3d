"""What only a live engine does for gangs, on a clock that the test moves."""

import pytest

from moorage.engine.actions import Reject
from moorage.engine.events import AttemptFailed, Succeeded
from moorage.framework.plugin import Plugin, Refusal, Wait
from tests.engine import gangs as g
from tests.engine.driver import Driver, configured, outcome, with_gang_args
from tests.engine.gangs import bindings, bound, held_nodes, nodes, occupants
from tests.support import builders as b


def deletions(driver, at):
    return [each for each in driver.outcomes(at) if each.startswith("deletes")]


def test_a_growing_gang_gets_no_complaint_until_it_has_stopped_growing():
    group, *members = g.gang("g", 3)
    driver = Driver(*nodes(3), group, members[0])
    assert driver.outcomes(at=0.9) == []
    driver.put(members[1])
    assert driver.outcomes(at=1.5) == []
    assert [each.message for each in driver.run(at=2)] == ["gang default/g has 2 of the 3 pods that it needs."] * 2
    driver.put(members[2])
    assert driver.outcomes()[3:] == ["g is whole at tier 1"]


def test_an_unchanged_reason_is_not_repeated():
    driver = Driver(*nodes(1), *g.gang("g", 2))
    assert driver.outcomes() == ["g-0 rejected", "g-1 rejected"]
    assert driver.outcomes(at=1000) == []


def test_an_edit_to_a_waiting_gangs_topology_takes_effect_at_once():
    driver = Driver(*nodes(1), *nodes(1, "r2"), *g.gang("g", 2, topology=g.within(1)))
    assert not bindings(driver.run())
    driver.put(g.pod_group("g", 2, networkTopology=g.within(2)))
    assert driver.outcomes()[-1] == "g is whole at tier 2"


def test_members_that_have_succeeded_count_towards_the_minimum():
    group, done, pending = g.gang("g", 2)
    driver = Driver(*nodes(1), group, pending)
    assert not bindings(driver.run(at=5))
    driver.engine.handle(Succeeded(b.typed(done), present=True))
    assert list(bindings(driver.run())) == ["g-1"]


def test_a_subgroup_that_cannot_be_completed_does_not_hold_up_the_others():
    members = [g.member("g", rank, "2", labels={"part": str(rank // 2)}) for rank in range(4)]
    members[0] = b.with_spec(members[0], nodeName="small")
    group = g.pod_group("g", 1, subGroupPolicy=g.subgroups(2, 0))
    assert list(bindings(Driver(g.racked("small", "2"), *nodes(1), group, *members).run())) == ["g-2", "g-3"]


class TestLeaderFirst:
    SET, LEADER = g.leader_worker_set("s", 3, networkTopology=g.within(1)), g.lws_pod("s", 0)

    def test_the_leader_waits_until_its_workers_have_room_too(self):
        driver = Driver(*nodes(2), self.SET, self.LEADER)
        assert driver.outcomes() == ["s-0 rejected"]
        assert held_nodes(driver) == []

    def test_room_is_held_for_each_worker_until_it_comes(self):
        driver = Driver(*nodes(3), self.SET, self.LEADER, b.pod("thief", "1"))
        first = driver.run()
        assert [outcome(each).split(" on ")[0] for each in first] == ["s-0", "thief rejected"]
        driver.put(bound(self.LEADER, bindings(first)["s-0"]), g.lws_pod("s", 1))
        assert list(bindings(driver.run(at=10))) == ["s-0-1"]
        assert len(held_nodes(driver)) == 1
        driver.put(g.lws_pod("s", 2))
        assert driver.outcomes(at=20)[1] == "s-0 is whole at tier 1"
        assert held_nodes(driver) == []

    def test_the_room_is_given_up_with_the_leader(self):
        driver = Driver(*nodes(3), self.SET, self.LEADER, *(b.pod(f"p{number}", "4") for number in range(3)))
        driver.run()
        driver.delete(self.LEADER)
        assert sorted(bindings(driver.run(at=20))) == ["p0", "p1", "p2"]

    def test_nothing_stays_queued_when_no_worker_is_expected_any_more(self):
        driver = Driver(*nodes(3), self.SET, self.LEADER)
        driver.run()
        driver.put(g.leader_worker_set("s", 1))
        assert driver.outcomes(at=10) == []
        assert (held_nodes(driver), driver.engine.next_timer) == ([], float("inf"))

    def test_room_that_is_lost_with_its_node_is_held_elsewhere(self):
        driver = Driver(*nodes(4), self.SET, self.LEADER)
        driver.run()
        lost = held_nodes(driver)[0]
        driver.delete(b.node(lost))
        driver.run(at=20)
        assert len(held_nodes(driver)) == 2
        assert lost not in held_nodes(driver)

    def test_the_room_is_held_again_after_a_restart(self):
        driver = Driver(*nodes(3), b.pod("thief", "4"), self.SET, b.with_spec(self.LEADER, nodeName="r1-n0"))
        assert driver.outcomes() == ["thief rejected"]
        assert held_nodes(driver) == ["r1-n1", "r1-n2"]

    @pytest.mark.parametrize(("setting", "expected"), [("30s", ["s-0"]), ("never", [])])
    def test_the_leader_goes_alone_only_after_the_stated_time(self, setting, expected):
        driver = Driver(*nodes(2), self.SET, self.LEADER, configuration=with_gang_args(leaderAloneAfter=setting))
        assert not bindings(driver.run(at=0) + driver.run(at=29))
        assert list(bindings(driver.run(at=30))) == expected

    def test_a_leader_whose_workers_ran_and_were_lost_is_not_deleted(self):
        small = g.leader_worker_set("s", 2)
        leader = bindings(Driver(*nodes(2), small, self.LEADER).run())["s-0"]
        driver = Driver(g.racked(leader.node), small, bound(self.LEADER, leader), g.lws_pod("s", 1))
        assert deletions(driver, 0) + deletions(driver, 10_000) == []


class TestInPart:
    GROUP, FIRST, SECOND = g.gang("g", 2, topology=g.within(1))

    @pytest.fixture
    def placed(self):
        driver = Driver(*nodes(2), self.GROUP, self.FIRST, self.SECOND)
        return driver, bindings(driver.run())

    def restarted(self, first, *documents):
        """An engine that finds the first member bound, and no room for another."""
        return Driver(g.racked(first.node), bound(self.FIRST, first), *documents)

    def test_it_is_finished_before_a_more_important_pod_takes_its_room(self):
        urgent = b.pod("urgent", "4", priority=9, preemptionPolicy="Never")
        driver = Driver(*nodes(2), urgent, self.GROUP, b.with_spec(self.FIRST, nodeName="r1-n0"), self.SECOND)
        assert driver.outcomes() == ["g-1 on r1-n1", "g is whole at tier 1", "urgent rejected"]

    def test_a_member_whose_binding_failed_keeps_its_room_through_its_back_off(self, placed):
        driver, given = placed
        driver.put(bound(self.FIRST, given["g-0"]), b.pod("thief", "4"))
        driver.engine.handle(AttemptFailed(driver.record("g-1"), "refused"))
        assert driver.outcomes() == ["g-1 failed", "thief rejected"]
        assert driver.outcomes(at=0.9) == []
        assert bindings(driver.run(at=1))["g-1"].node == given["g-1"].node

    def test_a_binding_that_always_fails_ends_in_the_time_out(self, placed):
        driver, given = placed
        driver.put(bound(self.FIRST, given["g-0"]))
        deleted_at = []
        for now in range(0, 320, 20):
            driver.engine.handle(AttemptFailed(driver.record("g-1"), "refused"))
            deleted_at += [now] * len(deletions(driver, now))
            assert "g-1" in bindings(driver.run(at=now + 19))
        assert deleted_at == [300]

    def test_one_that_was_never_whole_is_told_and_then_deleted(self, placed):
        driver = self.restarted(placed[1]["g-0"], self.GROUP, self.SECOND)
        [told] = driver.run()
        assert isinstance(told, Reject)
        assert "its bound pods are deleted after 300 s" in told.message
        assert deletions(driver, 299) == []
        assert deletions(driver, 300) == ["deletes [g-0]"]

    def test_one_that_has_lost_a_member_may_have_been_whole_and_stays(self, placed):
        driver = self.restarted(placed[1]["g-0"], self.GROUP, b.with_metadata(self.SECOND, uid="replacement"))
        assert deletions(driver, 0) + deletions(driver, 10_000) == []

    def test_one_whose_minimum_was_raised_was_whole_and_stays(self):
        first = bindings(Driver(*nodes(1), g.pod_group("g", 1), self.FIRST, self.SECOND).run())["g-0"]
        driver = self.restarted(first, self.GROUP, self.SECOND)
        assert deletions(driver, 0) + deletions(driver, 10_000) == []


class TestStarvation:
    @pytest.fixture
    def reserving(self):
        driver = Driver(*nodes(2), *occupants(2), *g.gang("g", 2))
        driver.run(at=119)
        assert held_nodes(driver) == []
        driver.run(at=120)
        assert held_nodes(driver) == ["r1-n0", "r1-n1"]
        return driver

    def test_room_that_frees_up_is_kept_from_its_equals(self, reserving):
        for number, occupant in enumerate(occupants(2)):
            reserving.delete(occupant)
            reserving.put(b.pod(f"small-{number}", "1"))
            assert list(bindings(reserving.run(at=130 + number))) == [[], ["g-0", "g-1"]][number]

    def test_but_not_from_more_important_pods(self, reserving):
        reserving.delete(occupants(1)[0])
        reserving.put(b.pod("urgent", "1", priority=1))
        assert list(bindings(reserving.run(at=130))) == ["urgent"]

    def test_no_room_is_held_for_a_gang_that_could_never_fit(self):
        driver = Driver(*nodes(2), *occupants(2), *g.gang("g", 3))
        driver.run()
        driver.run(at=1000)
        assert held_nodes(driver) == []

    def test_a_gang_that_finds_no_room_beside_a_reservation_has_the_next_turn(self):
        first, second = g.gang("a", 2), g.gang("b", 2)
        driver = Driver(*nodes(3), *occupants(3), *first, *second)
        driver.run(at=120)
        assert [name for name in ("a-0", "a-1", "b-0", "b-1") if driver.record(name).held_on] == ["a-0", "a-1"]
        driver.delete(*first)
        driver.run(at=140)
        assert driver.record("b-0").held_on

    def test_a_more_important_gang_takes_the_reservation_over(self, reserving):
        reserving.put(*g.gang("urgent", 2, priority=5, preemptionPolicy="Never"))
        reserving.run(at=240)
        assert reserving.record("urgent-0").held_on
        assert not reserving.record("g-0").held_on

    def test_unless_it_could_never_fit(self, reserving):
        reserving.delete(occupants(1)[0])
        reserving.put(*g.gang("huge", 3, priority=5), b.pod("small", "1"))
        assert not bindings(reserving.run(at=130) + reserving.run(at=240))
        assert reserving.record("g-0").held_on


class Doorman(Plugin):
    def permit(self, pod, node):
        if pod.labels.get("door") == "shut":
            return Refusal("the door is shut")
        self.is_open = pod.name == "key" or getattr(self, "is_open", False)
        return Wait(30) if pod.labels.get("door") == "locked" and not self.is_open else None


class TestPermit:
    def at_the_door(self, door):
        members = g.member("g", 0, "3"), g.member("g", 1, "3", labels={"door": door})
        return Driver(*nodes(2), g.pod_group("g", 2), *members, plugins=[Doorman])

    def test_one_refusal_turns_the_whole_gang_back(self):
        driver = self.at_the_door("shut")
        assert driver.outcomes() == ["g-0 rejected", "g-1 rejected"]
        assert not driver.record("g-0").node

    def test_one_wait_keeps_the_whole_gang_until_it_is_permitted(self):
        driver = self.at_the_door("locked")
        assert driver.outcomes() == []
        driver.put(b.pod("key"))
        assert [each.split(" on ")[0] for each in driver.outcomes(at=29)] == [
            "key",
            "g-0",
            "g-1",
            "g is whole at tier 1",
        ]

    def test_a_time_out_frees_all_its_room(self):
        driver = self.at_the_door("locked")
        driver.put(b.pod("big", "4"))
        driver.run()
        assert [each.split(" on ")[0] for each in driver.outcomes(at=30)] == ["g-0 rejected", "g-1 rejected", "big"]

    def test_losing_a_member_frees_the_rest(self):
        driver = self.at_the_door("locked")
        driver.run()
        driver.delete(g.member("g", 1))
        driver.put(b.pod("key"))
        assert list(bindings(driver.run(at=5))) == ["key"]
        assert not driver.record("g-0").node


class Fussy(Plugin):
    def queue_sort(self, pod):
        return (1 / pod.priority,)


def test_a_queue_sort_that_raises_on_a_running_leader_does_not_stop_the_engine():
    leader = g.lws_pod("s", 0, nodeName="r1-n0")
    configuration = configured(plugins={"queueSort": {"enabled": [{"name": "Fussy"}], "disabled": [{"name": "*"}]}})
    driver = Driver(*nodes(2), g.leader_worker_set("s", 2), leader, plugins=[Fussy], configuration=configuration)
    assert driver.outcomes() == []
    assert held_nodes(driver) == ["r1-n1"]
