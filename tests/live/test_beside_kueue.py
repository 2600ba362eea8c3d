"""The real Kueue keeps the quota, and Moorage only places."""

import pytest

from tests.support.cluster import wait_until
from tests.support.kueue import kueue
from tests.support.live import ALONE, Installation, create
from tests.support.live_gangs import terminating
from tests.support.live_queues import CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE, job, nodes, running, team, wait_status
from tests.support.proxy import FaultProxy

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


def test_what_kueue_has_admitted_is_placed_even_once_kueue_is_down_and_the_quota_is_gone(own_cluster):
    cluster, peer = own_cluster, kueue("batch/job")
    process = peer.start(cluster.plane)
    cluster.plane.start_controller_manager(["job"])
    with FaultProxy(cluster.plane) as proxy, Installation(cluster) as moorage:
        scheduler = moorage.start(ALONE, proxy=proxy)
        create(cluster, FLAVOR, *team("a", 2))
        wait_until(lambda: cluster.get(CLUSTER_QUEUE, "a").get("status"), "Kueue to start", 180)
        create(cluster, job("first", 2, "a"), job("second", 1, "a"))
        wait_until(lambda: len(cluster.list("Pod")) == 2, "Kueue to admit the first")
        wait_status(cluster, LOCAL_QUEUE, "a", admittedWorkloads=1, pendingWorkloads=1)

        process.kill()
        cluster.patch(CLUSTER_QUEUE, "a", {"spec": team("a", 0)[0]["spec"]})
        create(cluster, *nodes(3))

        wait_until(lambda: len(running(cluster)) == 2, "its pods to be bound")
        assert "Kueue keeps the quota" in scheduler.log
        assert not proxy.seen("PATCH", "queues/")
        assert not terminating(cluster)
        assert not cluster.list("Event", fieldSelector="reason=NeverResumed")
