"""Kubeflow's jobs under the real `moorage run`. The tests stand in for the operators; tests/differential runs them."""

import pytest

from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import Cluster, wait_until
from tests.support.kubeflow import V1, install_crd, job, pod_of
from tests.support.live import ALONE, NAME, create, node_of, pod, wait_bound
from tests.support.live_gangs import racks, wait_all_rejected, wait_landed

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
OURS = {"pod": {"schedulerName": NAME}}


@pytest.fixture(scope="module")
def control_plane():
    """One of this file's own, because CRDs would stay in the shared one."""
    with ControlPlane() as plane:
        for kind in ("PyTorchJob", "MPIJob"):
            install_crd(Cluster(plane), kind, V1)
        yield plane


def make(cluster, owner, role, *indexes):
    return [cluster.create(pod_of(owner, role, index))["metadata"]["name"] for index in indexes]


def let_it_decide(cluster):
    """Pods are taken in order, so those that came before this one have had their turn."""
    cluster.create(pod("later", "0"))
    wait_bound(cluster, "later")


@pytest.mark.parametrize(("kind", "leader"), [("PyTorchJob", "Master"), ("MPIJob", "Launcher")])
def test_a_job_is_bound_whole_or_not_at_all_and_a_lost_pod_rejoins_it(cluster, moorage, kind, leader):
    first, second, third = racks(a=3)
    create(cluster, first, second)
    moorage.start(ALONE)
    owner = cluster.create(job(kind, {leader: 1, "Worker": 2}, version=V1, **OURS))

    names = make(cluster, owner, "Worker", 0, 1)
    let_it_decide(cluster)
    assert not any(node_of(cluster, name) for name in names)
    names += make(cluster, owner, leader, 0)
    wait_all_rejected(cluster, names, "gang default/fit")
    cluster.create(third)
    wait_landed(cluster, names)

    cluster.delete("Pod", names[0])
    make(cluster, owner, "Worker", 0)
    wait_landed(cluster, names)


def test_pods_that_are_seen_before_their_job_wait_for_it(cluster, moorage, proxy):
    create(cluster, *racks(a=2))
    late = proxy.hold("GET", r"/pytorchjobs\?.*watch=true", count=None)
    moorage.start(ALONE, proxy=proxy)
    wait_until(lambda: late.hits)

    names = make(cluster, cluster.create(job("PyTorchJob", {"Worker": 3}, **OURS)), "Worker", 0, 1, 2)
    wait_all_rejected(cluster, names, "needs 3 nodes")


def test_a_job_that_follows_its_crd_at_once_is_still_one_gang(cluster, moorage, proxy):
    create(cluster, *racks(a=2))
    moorage.start(ALONE, proxy=proxy)
    # By now it asks for the kind only every few seconds.
    wait_until(lambda: len(proxy.seen("GET", "/jaxjobs")) >= 6)
    install_crd(cluster, "JAXJob")

    names = make(cluster, cluster.create(job("JAXJob", {"Worker": 3}, **OURS)), "Worker", 0, 1, 2)
    wait_all_rejected(cluster, names, "needs 3 nodes")


def test_without_the_right_to_list_jobs_it_starts_warns_and_binds_their_pods(cluster, moorage):
    rules = cluster.get("ClusterRole", NAME)["rules"]
    cluster.patch("ClusterRole", NAME, {"rules": [each for each in rules if "kubeflow.org" not in each["apiGroups"]]})
    create(cluster, *racks(a=4))
    process = moorage.start(ALONE)

    wait_landed(cluster, make(cluster, cluster.create(job("PyTorchJob", {"Worker": 3}, **OURS)), "Worker", 0))
    assert "cannot list pytorchjobs" in process.log

    cluster.patch("ClusterRole", NAME, {"rules": rules})
    owner = cluster.create(job("PyTorchJob", {"Worker": 4}, "next", **OURS))
    wait_all_rejected(cluster, make(cluster, owner, "Worker", 0, 1, 2, 3), "needs 4 nodes")


def test_a_smaller_count_lets_a_waiting_job_start(cluster, moorage):
    create(cluster, *racks(a=2))
    moorage.start(ALONE)
    owner = cluster.create(job("PyTorchJob", {"Worker": 3}, **OURS))
    names = make(cluster, owner, "Worker", 0, 1, 2)
    wait_all_rejected(cluster, names)

    cluster.patch(f"{V1}/PyTorchJob", "fit", {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 2}}}})
    cluster.delete("Pod", names.pop())
    wait_landed(cluster, names)


def test_a_job_does_not_wait_for_a_failed_worker_that_is_never_replaced(cluster, moorage):
    create(cluster, *racks(a=2))
    moorage.start(ALONE)
    owner = cluster.create(job("MPIJob", {"Launcher": 1, "Worker": 2}, version=V1, **OURS))
    names = make(cluster, owner, "Worker", 0) + make(cluster, owner, "Launcher", 0)
    let_it_decide(cluster)
    assert not any(node_of(cluster, name) for name in names)

    status = {"status": {"replicaStatuses": {"Worker": {"failed": 1}}}}
    cluster.patch(f"{V1}/MPIJob", "fit", status, subresource="status")
    wait_landed(cluster, names)


def test_pods_of_a_kind_that_is_not_served_do_not_wait(cluster, moorage):
    create(cluster, *racks(a=1))
    moorage.start(ALONE)

    wait_landed(cluster, make(cluster, job("TFJob", {"Worker": 3}, **OURS), "Worker", 0))
