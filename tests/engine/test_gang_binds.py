"""A gang is never bound in part because of a volume, and binds that never succeed block nobody."""

import pytest

from moorage.engine.events import AttemptFailed, PreBound
from tests.engine import gangs as g
from tests.engine.driver import Driver
from tests.engine.gangs import bindings, bound, held_nodes, nodes
from tests.support import builders as b

STORAGE = [b.storage_class(), b.claim("data")]
SLOW = g.member("g", 0, claims=["data"])


def fail(driver, *names):
    for name in names:
        driver.engine.handle(AttemptFailed(driver.record(name), "refused"))


class TestVolumes:
    @pytest.fixture
    def waiting(self):
        driver = Driver(*nodes(4), *STORAGE, g.pod_group("g", 3), SLOW, g.member("g", 1), g.member("g", 2))
        assert driver.outcomes() == ["prepares g-0", "withholds [g-0 g-1 g-2]", "g is whole at tier 1"]
        return driver

    def test_all_are_bound_once_the_volume_is_there(self, waiting):
        waiting.engine.handle(PreBound(waiting.record("g-0")))
        assert sorted(bindings(waiting.run())) == ["g-0", "g-1", "g-2"]

    def test_none_is_bound_and_no_room_is_kept_if_it_fails(self, waiting):
        fail(waiting, "g-0")
        told = waiting.run()
        assert told[0].message == "refused"
        assert {each.pod.name for each in told[1:] if "could not bind g-0: refused" in each.message} >= {"g-1", "g-2"}
        waiting.put(*(b.pod(f"p{number}", "4") for number in range(4)))
        assert len(bindings(waiting.run())) == 4

    @pytest.mark.parametrize("lost", [0, 1])
    def test_the_others_are_let_go_when_a_member_is_deleted(self, waiting, lost):
        waiting.delete(g.member("g", lost))
        assert sorted(set(waiting.outcomes())) == [f"g-{rank} failed" for rank in range(3) if rank != lost]
        assert not any(pod.node for pod in waiting.engine.pods.values())

    def test_none_is_bound_if_a_node_went_meanwhile(self, waiting):
        waiting.delete(b.node(waiting.record("g-1").node))
        waiting.engine.handle(PreBound(waiting.record("g-0")))
        assert not bindings(waiting.run())

    def test_others_are_told_whose_room_it_is_until_it_is_bound(self, waiting):
        waiting.put(b.pod("first", "4"), b.pod("second", "4"))
        assert "1 Insufficient cpu, 3 node(s) had room held for gang default/g." in waiting.run()[-1].message
        waiting.engine.handle(PreBound(waiting.record("g-0")))
        assert ": 4 Insufficient cpu." in waiting.run(at=20)[-1].message

    def test_so_is_another_gang(self, waiting):
        waiting.put(*g.gang("h", 2))
        assert "room on 3 nodes is held for gang default/g" in waiting.run(at=20)[-1].message

    def test_a_more_important_pod_can_still_preempt_it(self, waiting):
        waiting.put(
            b.running(
                "other",
                *({f"r1-n{n}" for n in range(4)} - {waiting.record(f"g-{n}").node for n in range(3)}),
                "4",
                priority=9,
            )
        )
        waiting.put(b.pod("urgent", "4", priority=9))
        assert any(each.startswith("urgent evicts [g-0 g-1 g-2]") for each in waiting.outcomes())

    def test_none_is_bound_if_the_group_went_meanwhile(self, waiting):
        waiting.delete(g.pod_group("g", 3))
        assert sorted(set(waiting.outcomes())) == ["g-0 failed", "g-1 failed", "g-2 failed"]

    @pytest.mark.parametrize("name", ["g-0", "g-1"])
    @pytest.mark.parametrize(
        "spoil", [lambda node: g.racked(node, unschedulable=True), lambda node: b.running("other", node, "4")]
    )
    def test_none_is_bound_if_a_node_was_cordoned_or_filled_meanwhile(self, waiting, name, spoil):
        waiting.put(spoil(waiting.record(name).node))
        waiting.engine.handle(PreBound(waiting.record("g-0")))
        assert sorted(set(waiting.outcomes())) == ["g-0 failed", "g-1 failed", "g-2 failed"]

    def test_a_leader_is_not_bound_if_its_workers_room_went_meanwhile(self):
        driver = Driver(*nodes(2), *STORAGE, g.leader_worker_set("s", 2), g.lws_pod("s", 0, claims=["data"]))
        assert driver.outcomes() == ["prepares s-0", "withholds [s-0]"]
        driver.delete(b.node(*held_nodes(driver)))
        driver.engine.handle(PreBound(driver.record("s-0")))
        assert not bindings(driver.run())

    def test_a_subgroup_in_part_does_not_count_towards_the_minimum(self):
        group = g.pod_group("g", 3, subGroupPolicy=g.subgroups(2, 1))
        claims = [["data"], [], [], []]
        members = [g.member("g", rank, labels={"part": str(rank // 2)}, claims=claims[rank]) for rank in range(4)]
        driver = Driver(*nodes(4), *STORAGE, group, *members)
        assert not bindings(driver.run())
        driver.engine.handle(PreBound(driver.record("g-0")))
        assert len(bindings(driver.run())) == 4

    def test_a_member_that_comes_later_may_complete_the_minimum(self, waiting):
        waiting.put(g.member("g", 3))
        assert sorted(bindings(waiting.run())) == ["g-1", "g-2", "g-3"]

    def test_a_member_that_comes_later_does_not_go_alone(self):
        slow = [b.claim("more"), g.member("g", 1, claims=["more"])]
        driver = Driver(*nodes(3), *STORAGE, g.pod_group("g", 2), SLOW, *slow)
        driver.run()
        driver.put(g.member("g", 2))
        assert driver.outcomes() == ["withholds [g-2]"]

    def test_a_spare_members_volume_holds_nobody_up(self):
        driver = Driver(*nodes(3), *STORAGE, g.pod_group("g", 2), SLOW, g.member("g", 1), g.member("g", 2))
        assert sorted(bindings(driver.run())) == ["g-1", "g-2"]


class TestRefusals:
    GROUP, FIRST, SECOND = g.gang("g", 2)

    @pytest.mark.parametrize("priority", [-1, 0, 9])
    def test_a_gang_of_which_nothing_is_bound_keeps_no_room(self, priority):
        driver = Driver(*nodes(2), self.GROUP, self.FIRST, self.SECOND)
        driver.run()
        fail(driver, "g-0", "g-1")
        driver.put(b.pod("other", "4", priority=priority, preemptionPolicy="Never"))
        assert list(bindings(driver.run())) == ["other"]

    def test_a_member_that_was_told_of_its_room_is_told_that_it_is_gone(self):
        driver = Driver(*nodes(2), self.GROUP, self.FIRST, self.SECOND)
        driver.run()
        fail(driver, "g-0")
        assert driver.outcomes() == ["g-0 failed"]
        assert len(held_nodes(driver)) == 1
        fail(driver, "g-1")
        assert sorted(driver.outcomes()) == ["g-0 failed", "g-1 failed"]
        assert held_nodes(driver) == []

    def test_nor_for_the_workers_of_a_leader_that_cannot_be_bound(self):
        driver = Driver(*nodes(3), g.leader_worker_set("s", 3), g.lws_pod("s", 0))
        driver.run()
        fail(driver, "s-0")
        driver.run()
        assert held_nodes(driver) == []

    def test_a_replacement_that_is_always_refused_keeps_its_room_for_five_minutes(self):
        driver = Driver(*nodes(2), self.GROUP, b.with_spec(self.FIRST, nodeName="r1-n0"), self.SECOND)
        driver.put(b.pod("urgent", "4", priority=9, preemptionPolicy="Never"))
        for now in range(0, 320, 20):
            assert list(bindings(driver.run(at=now))) == ["g-1"]
            fail(driver, "g-1")
            assert list(bindings(driver.run())) == (["urgent"] if now == 300 else [])


@pytest.mark.parametrize("seal", ["9" * 5000 + "/x", "-1/x", "\u0663/x", "/", ""], ids=lambda seal: seal[:5])
def test_a_seal_that_is_not_ours_proves_nothing(seal):
    group, first, second = g.gang("g", 2)
    binding = bindings(Driver(*nodes(2), group, first, second).run())["g-0"]
    forged = bound(first, binding)
    forged["metadata"]["annotations"]["moorage.dev/gang-members"] = seal
    driver = Driver(g.racked(binding.node), group, forged, second)
    assert driver.outcomes(at=5) + driver.outcomes(at=10_000) == ["g-1 rejected"]


def test_members_that_do_not_count_are_accounted_for():
    group = g.pod_group("g", 3, subGroupPolicy=g.subgroups(2, 1))
    driver = Driver(*nodes(3), group, *(g.member("g", rank, labels={"part": str(rank // 2)}) for rank in range(3)))
    assert {each.message for each in driver.run(at=5)} == {
        "gang default/g has 2 of the 3 pods that it needs, not counting 1 whose subgroup is not complete."
    }


def test_a_huge_annotation_is_not_echoed_whole():
    odd = b.pod("odd", labels={"kueue.x-k8s.io/pod-group-name": "g"})
    odd = b.with_metadata(odd, annotations={"kueue.x-k8s.io/pod-group-total-count": "9" * 5000})
    [told] = Driver(*nodes(1), odd).run(at=5)
    assert "pod-group-total-count: expected a number" in told.message
    assert len(told.message) < 200
