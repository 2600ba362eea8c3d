"""Ray's and Spark's pods under `moorage run`, with the printed rights."""

import pytest

from moorage.sandbox.simulation import simulate
from tests.support.builders import node
from tests.support.cluster import wait_until
from tests.support.crds import RAY_CLUSTERS, install_crds
from tests.support.live import ALONE, NAME, Installation, create, pod, wait_bound, wait_rejected
from tests.support.live_gangs import priority_class, terminating, wait_all_rejected, wait_landed
from tests.support.ray import CLUSTER, GROUP, KUBERAY, VERSION, cluster_spec, group, ray_cluster, ray_job

pytestmark = pytest.mark.cluster
OURS = {"schedulerName": NAME}


def member(name, node_type, of="w"):
    return pod(name, "4", labels={CLUSTER: of, "ray.io/node-type": node_type, GROUP: "a"})


def test_a_cluster_is_bound_whole_and_no_other_pod_is_waited_for(cluster, moorage):
    install_crds(cluster, RAY_CLUSTERS)
    create(cluster, node("a0"), node("b0"), ray_cluster(group("a", 2)), member("head", "head"), member("w0", "worker"))
    moorage.start(ALONE)
    wait_all_rejected(cluster, ["head", "w0"], "2 of the 3 pods")
    cluster.create(member("w1", "worker"))
    wait_all_rejected(cluster, ["head", "w0", "w1"], "the cluster has")

    cluster.create(node("c0"))
    assert wait_landed(cluster, ["head", "w0", "w1"]) == {"a", "b", "c"}

    spark = {"sparkoperator.k8s.io/app-name": "pi", "spark-role": "driver"}
    create(cluster, node("d0", "6"), member("stray", "worker", of="gone"), pod("driver", labels=spark))
    assert wait_bound(cluster, "stray") == wait_bound(cluster, "driver") == "d0"
    cluster.create(pod("exec-1", labels=spark | {"spark-role": "executor"}))
    wait_bound(cluster, "exec-1")
    cluster.create(pod("exec-2", labels=spark | {"spark-role": "executor"}))
    wait_rejected(cluster, "exec-2")

    # An executor is spare, and preempts all the same.
    create(
        cluster,
        priority_class("urgent", 9),
        pod(
            "exec-3",
            "4",
            labels=spark | {"spark-role": "executor"},
            priorityClassName="urgent",
            nodeSelector={"kubernetes.io/hostname": "d0"},
        ),
    )
    wait_until(lambda: terminating(cluster) == {"stray"}, "the stray worker to be evicted")
    cluster.delete("Pod", "stray")
    assert wait_bound(cluster, "exec-3") == "d0"


@pytest.mark.slow
def test_a_job_of_the_real_operator_starts_whole_and_gets_over_a_loss_a_resize_and_a_preemption(own_cluster):
    cluster = own_cluster

    def pods():
        listed = cluster.list("Pod", labelSelector=CLUSTER)
        return {each["metadata"]["name"]: each for each in listed if "deletionTimestamp" not in each["metadata"]}

    def wait_for(count, gone=()):
        return wait_until(lambda: len(now := pods()) == count and now.keys().isdisjoint(gone) and list(now), "its pods")

    KUBERAY.folder()
    with simulate(cluster.plane), Installation(cluster) as moorage:
        KUBERAY.start(cluster.plane)
        cluster.plane.start_controller_manager(["job", "garbagecollector"])
        moorage.start(ALONE)
        workers = group("a", 1, "4", numOfHosts=2, pod=OURS)
        lasting = {"annotations": {"sandbox.moorage.dev/run-time": "1h"}}
        submitter = {"metadata": lasting, "spec": pod("s", "4", restartPolicy="Never")["spec"]}
        create(
            cluster,
            node("a0"),
            node("b0"),
            ray_job(cluster_spec(workers, head="4", pod=OURS), submitterPodTemplate=submitter),
        )
        wait_all_rejected(cluster, first := wait_for(3), "needs 12 cpu in all")

        # There is no room for the submitter, which comes only now.
        cluster.create(node("c0"))
        wait_landed(cluster, first)
        [late] = wait_until(lambda: cluster.list("Pod", labelSelector="job-name=w"), "the submitter")
        wait_rejected(cluster, late["metadata"]["name"])
        cluster.create(node("d0"))
        assert wait_bound(cluster, late["metadata"]["name"]) == "d0"

        hosts = [name for name in first if "worker" in name]
        cluster.delete("Pod", hosts[0])
        wait_landed(cluster, second := wait_for(3, hosts))

        name = pods()[second[0]]["metadata"]["labels"][CLUSTER]
        cluster.create(node("e0"))
        cluster.patch(f"{VERSION}/RayCluster", name, {"spec": {"workerGroupSpecs": [workers | {"replicas": 2}]}})
        wait_all_rejected(cluster, set(wait_for(5)) - set(second))
        cluster.create(node("f0"))
        wait_landed(cluster, third := wait_for(5))

        urgent = pod("urgent", "4", priorityClassName="urgent", nodeSelector={"kubernetes.io/hostname": "f0"})
        create(cluster, priority_class("urgent", 9), urgent)
        wait_bound(cluster, "urgent")
        wait_all_rejected(cluster, fourth := wait_for(5, third))
        cluster.delete("Pod", "urgent")
        wait_landed(cluster, fourth)
