"""No one object stops the real `moorage run`, makes it evict needlessly, or has it bind a gang in part."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from moorage.api.gangs import lws
from moorage.sandbox.controlplane import ControlPlane
from tests.support import builders as b
from tests.support.builders import with_metadata
from tests.support.cluster import Cluster, wait_until
from tests.support.crds import install_crds
from tests.support.live import (
    ALONE,
    SHORT_LEASE,
    Installation,
    create,
    node_of,
    pod,
    wait_bound,
    wait_event,
    wait_rejected,
)
from tests.support.live_gangs import (
    LWS,
    filling,
    gang,
    leader_worker_set,
    member,
    priority_class,
    racks,
    ranks,
    terminating,
    wait_all_rejected,
    wait_landed,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
HIGH = priority_class("high", 100)
SELECTED_NODE = "volume.kubernetes.io/selected-node"


@pytest.fixture(scope="module")
def control_plane():
    """One of this file's own, because CRDs would stay in the shared one."""
    with ControlPlane() as plane:
        install_crds(Cluster(plane))
        yield plane


def lws_pod(name, size, group=0, worker=0, cpu="4", **spec):
    labels = {lws.NAME: name, lws.GROUP_INDEX: str(group), lws.WORKER_INDEX: str(worker)}
    made = pod(f"{name}-{group}" + (f"-{worker}" if worker else ""), cpu, labels=labels, **spec)
    return with_metadata(made, annotations={lws.SIZE: str(size)})


def assert_goes_on(cluster):
    """Pods are decided in order, so whatever came before this one has been tried."""
    cluster.create(pod("plain", "0"))
    wait_bound(cluster, "plain")


def wait_selected(cluster, claim):
    def node():
        return cluster.get("PersistentVolumeClaim", claim)["metadata"].get("annotations", {}).get(SELECTED_NODE)

    return wait_until(node, f"a node to be selected for {claim}")


def provision(cluster, claim):
    cluster.create(b.volume(f"for-{claim}", claimRef={"namespace": "default", "name": claim}))
    done = b.bound_claim(b.claim(claim), f"for-{claim}")
    cluster.patch("PersistentVolumeClaim", claim, {"metadata": done["metadata"], "spec": done["spec"]})


def test_a_forged_seal_affects_nothing(cluster, moorage):
    group, first, second = gang("g", 2)
    first["metadata"]["annotations"]["moorage.dev/gang-members"] = "9" * 5000 + "/x"
    create(cluster, *racks(a=1), group, b.with_spec(first, nodeName="a0"), second)
    moorage.start(ALONE)
    wait_rejected(cluster, "g-1", saying="needs")
    assert_goes_on(cluster)


def test_a_gang_whose_binds_are_all_refused_blocks_nobody(cluster, proxy, moorage):
    create(cluster, *racks(a=2), *gang("g", 2))
    proxy.answer("POST", "/pods/g-./binding$", 403, count=1000)
    moorage.start(ALONE, proxy=proxy)
    wait_rejected(cluster, "g-0", reason="SchedulerError")
    create(cluster, pod("other", "4"))
    wait_bound(cluster, "other")


class TestVolumes:
    @pytest.fixture
    def waiting(self, cluster, moorage):
        group, _, *others = gang("g", 3)
        create(cluster, *racks(a=3), b.storage_class(), b.claim("data"))
        create(cluster, group, member("g", 0, claims=["data"]), *others)
        moorage.start(ALONE)
        wait_selected(cluster, "data")
        assert "the volumes or the PreBind plugins of g-0" in wait_event(cluster, "g-2", "WaitingForGang")["message"]
        assert_goes_on(cluster)
        assert not any(node_of(cluster, name) for name in ranks("g", 3))

    def test_a_gang_is_bound_only_when_its_volume_is_there(self, cluster, waiting):
        provision(cluster, "data")
        assert wait_landed(cluster, ranks("g", 3)) == {"a"}

    def test_its_room_is_free_again_when_the_member_that_waits_is_deleted(self, cluster, waiting):
        cluster.delete("Pod", "g-0")
        wait_all_rejected(cluster, ["g-1", "g-2"], "has 2 of the 3 pods")
        create(cluster, *(pod(name, "4") for name in ranks("other", 3)))
        assert wait_landed(cluster, ranks("other", 3)) == {"a"}

    def test_deleted_pods_wait_no_longer(self, cluster, moorage):
        names = ranks("p", 5)
        create(cluster, *racks(a=1), b.storage_class(), *map(b.claim, names))
        create(cluster, *(pod(name, "10m", claims=[name]) for name in names))
        process = moorage.start(ALONE)
        for name in names:
            wait_selected(cluster, name)
            cluster.delete("Pod", name)
        assert_goes_on(cluster)

        process.popen.terminate()

        assert process.exit_status() == 0
        assert "still unanswered" not in process.log


class TestLeaderWorkerSets:
    def test_a_restart_evicts_nobody_more(self, cluster, moorage):
        started = {"status": {"phase": "Running", "startTime": "2025-01-01T00:00:00Z"}}
        create(cluster, *racks(a=4), b.node("small", "1"))
        create(cluster, *(each | started for each in filling("a0", "a1", "a2", "a3")))
        create(cluster, HIGH, leader_worker_set("s", 3, startupPolicy="LeaderReady"))
        first = moorage.start(ALONE)
        cluster.create(lws_pod("s", 3, cpu="1", priorityClassName="high"))
        victims = wait_until(lambda: len(found := terminating(cluster)) == 2 and found, "two victims")
        first.kill()
        create(cluster, *racks(b=1), *filling("b0"))

        second = moorage.start(ALONE)
        assert_goes_on(cluster)

        assert "preempting" not in second.log
        assert terminating(cluster) == victims
        for name in victims:
            cluster.delete("Pod", name)
        wait_bound(cluster, "s-0")

    def test_raising_the_size_evicts_nobody_for_an_old_group(self, cluster, moorage):
        old = [lws_pod("s", 2, worker=rank, nodeName=f"a{rank}", priorityClassName="high") for rank in range(2)]
        create(cluster, HIGH, *racks(a=4), *filling("a2", "a3"), *old)
        cluster.create(leader_worker_set("s", 2, startupPolicy="LeaderReady"))
        process = moorage.start(ALONE)
        cluster.patch(LWS, "s", {"spec": {"leaderWorkerTemplate": {"size": 4}}})
        # A new group shows that the edit has been seen. It is too unimportant to evict.
        cluster.create(pod("s-1", "4", labels={lws.NAME: "s", lws.GROUP_INDEX: "1", lws.WORKER_INDEX: "0"}))
        wait_rejected(cluster, "s-1", saying="needs 4 nodes")
        assert "preempting" not in process.log
        assert not terminating(cluster)

    def test_a_toleration_from_admission_lets_the_leader_go(self, cluster, moorage):
        scheduling = {"tolerations": [{"key": "pool", "operator": "Exists"}]}
        create(cluster, b.document("node.k8s.io/v1", "RuntimeClass", "special", handler="runc", scheduling=scheduling))
        create(cluster, *(b.node(name, taints=[b.taint("pool")]) for name in "ab"))
        made = leader_worker_set("s", 2, startupPolicy="LeaderReady")
        made["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["runtimeClassName"] = "special"
        cluster.create(made)
        moorage.start(ALONE)
        cluster.create(lws_pod("s", 2, runtimeClassName="special"))
        wait_bound(cluster, "s-0")

    def test_five_leaders_of_the_largest_set_cost_neither_the_lease_nor_the_memory(self, cluster, moorage):
        create(cluster, *racks(a=1), leader_worker_set("s", 100_000, startupPolicy="LeaderReady"))
        create(cluster, *(lws_pod("s", 100_000, group) for group in range(5)))
        process = moorage.start(*SHORT_LEASE)
        wait_all_rejected(cluster, ranks("s", 5), "99999 pods that are yet to come")
        assert_goes_on(cluster)
        assert 0 < process.metric("process_resident_memory_bytes") < 200 * 2**20


def test_one_preemption_against_a_gang_of_a_thousand(own_cluster):
    cluster, size = own_cluster, 1000
    kueue = {"labels": {"kueue.x-k8s.io/pod-group-name": "g", "app": "g"}}
    kueue["annotations"] = {"kueue.x-k8s.io/pod-group-total-count": str(size)}
    members = [with_metadata(pod(f"g-{rank}", "4", nodeName=f"a{rank}"), **kueue) for rank in range(size)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(cluster.create, [*racks(a=size), *members]))
    create(cluster, HIGH, b.with_spec(b.budget("g", 0), maxUnavailable=0), pod("urgent", priorityClassName="high"))
    with Installation(cluster) as moorage:
        process = moorage.start(*SHORT_LEASE)
        assert_goes_on(cluster)
        for name in ("g-0", f"g-{size - 1}"):
            wait_until(lambda name=name: "deletionTimestamp" in cluster.get("Pod", name)["metadata"], timeout=120)
        assert process.popen.poll() is None
        assert "lost the lease" not in process.log
