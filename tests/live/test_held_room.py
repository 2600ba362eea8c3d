"""The scheduler and `explain` give one account of the room that is held for a gang."""

import pytest

from moorage.sandbox.simulation import simulate
from tests.cli.command import answer
from tests.cli.command import moorage as run
from tests.live.test_gangs import HIGH, control_plane  # noqa: F401 - it has the gangs' CRDs
from tests.support import builders as b
from tests.support.cluster import wait_until
from tests.support.live import ALONE, condition, create, pod, wait_bound, wait_rejected
from tests.support.live_gangs import (
    configured,
    filling,
    gang,
    leader_worker_set,
    member,
    racks,
    ranks,
    terminating,
    wait_all_rejected,
    wait_created,
    wait_landed,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def assert_all_say(cluster, name, expected):
    """The pod's status and event, and `explain` on the cluster and on a snapshot."""
    wait_rejected(cluster, name, saying=expected)

    def events():
        return cluster.list("Event", fieldSelector=f"involvedObject.name={name}")

    wait_until(lambda: any(expected in each["message"] for each in events()), "the event")
    live = ("--kubeconfig", str(cluster.plane.kubeconfig))
    for flags, stdin in ((live, None), (("-f", "-"), run("snapshot", *live).stdout)):
        (explained,) = answer("explain", name, *flags, stdin=stdin)["pods"]
        assert (explained["message"], explained["recorded"]["disagreement"]) == (expected, None)


def held(gang_name, nodes, full):
    counts = sorted([f"{full} Insufficient cpu", f"{nodes} node(s) had room held for gang default/{gang_name}"])
    return f"0/{nodes + full} nodes are available: {', '.join(counts)}."


def leader_of(cluster, made):
    create(cluster, made)
    with simulate(cluster.plane):
        wait_created(cluster, ["s-0"])


def test_room_that_is_held_as_it_frees_up(cluster, moorage):
    create(cluster, *racks(a=2), *filling("a0", "a1"), *gang("g", 2))
    moorage.start(ALONE, config=configured(reserveAfter="0s"))
    wait_all_rejected(cluster, ranks("g", 2), "Room is held for g-")
    before = condition(cluster.get("Pod", "g-0"))["message"]
    cluster.delete("Pod", "on-a0")
    create(cluster, pod("small"))

    assert_all_say(cluster, "small", held("g", 1, 1))
    wait_until(lambda: condition(cluster.get("Pod", "g-0"))["message"] != before, "the gang's new message", timeout=15)
    of_member = answer("explain", "g-0", "--kubeconfig", str(cluster.plane.kubeconfig))
    held_room, in_the_way = of_member["gangs"][0]["notes"]
    assert held_room == "Room is held for it on a0, a1."
    assert in_the_way.startswith("default/on-a1 is in its way")
    assert of_member["pods"][0]["recorded"]["disagreement"] is None

    cluster.delete("Pod", "on-a1")
    wait_landed(cluster, ranks("g", 2))
    assert "message" not in condition(cluster.get("Pod", "g-0"))


def test_room_that_is_held_for_workers_to_come(cluster, moorage):
    create(cluster, *racks(a=3))
    leader_of(cluster, leader_worker_set("s", 3, startupPolicy="LeaderReady"))
    moorage.start(ALONE)
    wait_bound(cluster, "s-0")
    create(cluster, pod("small"))

    assert_all_say(cluster, "small", held("s-0", 2, 1))


def test_room_that_is_held_for_a_waiting_leader_and_its_workers(cluster, moorage):
    create(cluster, *racks(a=3), *filling("a0"))
    leader_of(cluster, leader_worker_set("s", 3, startupPolicy="LeaderReady"))
    moorage.start(ALONE, config=configured(reserveAfter="0s"))
    wait_rejected(cluster, "s-0", saying="s-0-2 on a")
    create(cluster, pod("small"))

    assert_all_say(cluster, "small", held("s-0", 2, 1))


def test_room_that_a_gang_has_preempted_for(cluster, moorage):
    create(cluster, HIGH, *racks(a=2), *filling("a0"), *gang("g", 2, priorityClassName="high"))
    moorage.start(ALONE)
    wait_until(lambda: terminating(cluster) == {"on-a0"}, "the eviction")
    wait_all_rejected(cluster, ranks("g", 2), "while preempted pods leave")
    create(cluster, pod("small"))

    assert_all_say(cluster, "small", held("g", 1, 1))


def test_room_that_a_gang_has_while_it_waits_for_a_volume(cluster, moorage):
    group, _, second = gang("g", 2)
    create(cluster, *racks(a=3), *filling("a0"), b.storage_class(), b.claim("data"))
    create(cluster, group, member("g", 0, claims=["data"]), second)
    moorage.start(ALONE)
    for name in ranks("g", 2):
        wait_rejected(cluster, name, reason="WaitingForGang", saying=f"for {name} on a")
    create(cluster, pod("small"))

    assert_all_say(cluster, "small", held("g", 2, 1))
