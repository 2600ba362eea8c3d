"""Loans of reserved room, on a real API server."""

import pytest

from moorage.api.run_times import BORROWED, ESTIMATE
from tests.cli.command import answer
from tests.live.test_gangs import control_plane  # noqa: F401 - it has the gangs' CRDs
from tests.support import builders as b
from tests.support.cluster import wait_until
from tests.support.live import ALONE, condition, create, pod, wait_bound, wait_rejected
from tests.support.live_gangs import (
    configured,
    filling,
    gang,
    racks,
    ranks,
    terminating,
    wait_all_rejected,
    wait_landed,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def lasting(made, run_time):
    return b.with_metadata(made, annotations={ESTIMATE: run_time})


def test_a_borrower_that_overstays_is_evicted_by_the_next_scheduler(cluster, moorage):
    create(cluster, *racks(a=2), lasting(*filling("a0"), "1h"), *gang("g", 2))
    first = moorage.start(ALONE, config=configured(reserveAfter="0s"))
    wait_all_rejected(cluster, ranks("g", 2), "Room is held for g-")
    create(cluster, lasting(pod("long"), "2h"), lasting(pod("short"), "2s"))
    wait_bound(cluster, "short")
    wait_rejected(cluster, "long", saying="had room held for gang default/g")
    assert BORROWED in cluster.get("Pod", "short")["metadata"]["annotations"]

    first.kill()
    cluster.delete("Pod", "on-a0")
    moorage.start(ALONE, config=configured(reserveAfter="0s"))

    wait_until(lambda: terminating(cluster) == {"short"}, "the eviction")
    assert "borrowed" in condition(cluster.get("Pod", "short"), "DisruptionTarget")["message"]
    cluster.delete("Pod", "short")
    wait_landed(cluster, ranks("g", 2))


def test_explain_knows_the_room_that_is_held_for_a_lone_pod(cluster, moorage):
    create(cluster, *racks(a=1), lasting(pod("old", nodeName="a0"), "1h"), lasting(pod("large", "4"), "1h"))
    moorage.start(ALONE, config=configured(reserveAfter="0s"))
    wait_rejected(cluster, "large", saying="Room is held for large on a0")
    create(cluster, pod("small"))
    wait_rejected(cluster, "small", saying="had room held for pod default/large")

    (explained,) = answer("explain", "small", "--kubeconfig", str(cluster.plane.kubeconfig))["pods"]

    assert "had room held for pod default/large" in explained["message"]
