"""The quota that the waiting head of a strict queue keeps from other queues. Every amount is in GPUs."""

import pytest

from tests.engine.test_quota import Teams, gang, nodes, team, work
from tests.support.builders import pod, with_metadata
from tests.support.gang_builders import GPU, bound


def strict(quota=8, **preemption):
    return team("a", quota, queueingStrategy="StrictFIFO", preemption=preemption)


def waiting(*head, machines=(8, 8), **preemption):
    """A borrower has half of the strict queue's quota, and another asks for the rest."""
    queues = *strict(**preemption), *team("b", 0, preemption={})
    return Teams(*nodes(*machines), *queues, work("b0", 4, "n0"), *head, work("b1", 4))


@pytest.mark.parametrize("head", [[work("a1", 8)], gang("a", 2, 4)], ids=["pod", "gang"])
def test_borrowers_cannot_starve_a_head_that_cannot_reclaim(head):
    teams = waiting(*head)
    assert teams.starts() == []
    assert "kept for" in teams.messages["b1"]
    assert "StrictFIFO ClusterQueue a" in teams.messages["b1"]
    assert teams.used()["a"] == 0

    teams.end("b0")

    assert sorted(teams.starts()) == [each["metadata"]["name"] for each in head if each["kind"] == "Pod"]


def test_the_quota_is_lent_again_when_the_head_is_deleted():
    teams = waiting(work("a1", 8))
    assert teams.starts() == []
    teams.end("a1")
    assert teams.starts() == ["b1"]


def test_what_the_head_does_not_need_is_lent_and_others_keep_their_own():
    queues = *strict(), *team("b", 0, preemption={}), *team("c", 4, preemption={})
    running = work("b0", 6, "n0")
    teams = Teams(*nodes(8, 8), *queues, running, work("c1", 2, priority=1), work("a1", 8), work("b1", 2))
    assert teams.starts() == ["c1"]


@pytest.mark.parametrize(
    ("head", "machines"),
    [([work("a1", 8)], (4, 4, 4)), (gang("a", 2, 4), (7, 3, 3)), ([work("a1", 8, nodeSelector={"no": "ne"})], (8, 8))],
    ids=["too wide", "too many", "no such node"],
)
def test_work_that_no_nodes_could_ever_take_keeps_nothing(head, machines):
    queues = *strict(), *team("b", 0, preemption={})
    teams = Teams(*nodes(*machines), *queues, work("b0", 3, "n0"), *head, work("b1", 3))
    assert teams.starts() == ["b1"]


def test_a_daemons_room_never_frees():
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": True}
    daemon = with_metadata(bound(pod("d", resources={GPU: 1}), "n1"), ownerReferences=[owner])
    assert waiting(daemon, work("a1", 8), machines=(4, 8)).starts() == ["b1"]


def test_the_head_stops_keeping_when_its_only_node_goes():
    teams = waiting(work("a1", 8), machines=(4, 4, 8))
    assert teams.starts() == []
    teams.delete(nodes(4, 4, 8)[2])
    assert teams.starts() == ["b1"]


def test_a_head_that_lacks_only_nodes_keeps_its_quota_while_they_empty():
    filler = bound(pod("filler", resources={GPU: 4}), "n0")
    teams = Teams(*nodes(8), *strict(), *team("b", 0, preemption={}), filler, work("a1", 8), work("b1", 4))
    assert teams.starts() == []
    teams.end("filler")
    assert teams.starts() == ["a1"]


def test_a_head_that_asks_for_more_than_its_quota_keeps_nothing():
    queues = *strict(4), *team("b", 4, preemption={})
    assert Teams(*nodes(8, 8), *queues, work("b0", 4, "n0"), work("a1", 8), work("b1", 4)).starts() == ["b1"]


def test_the_quota_is_lent_again_when_the_queue_is_no_longer_strict():
    teams = waiting(work("a1", 8))
    assert teams.starts() == []
    teams.put(*team("a", 8, preemption={}))
    assert teams.starts() == ["b1"]
