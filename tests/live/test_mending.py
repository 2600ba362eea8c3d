"""A gang that loses a node runs again, by each of the three ways. StatefulSets have their real controller."""

import pytest

from moorage.api.gangs import volcano
from moorage.api.restarts import RESTART_AFTER
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.kubelet import STOP_DELAY
from moorage.sandbox.lws_crd import add_network_topology
from moorage.sandbox.simulation import simulate
from tests.support import builders
from tests.support.cluster import ApiError, Cluster, wait_until
from tests.support.crds import install_crds
from tests.support.live import ALONE, NAME, create, wait_rejected
from tests.support.live_gangs import (
    IN_A_RACK,
    WHOLE_NODE,
    as_administrator,
    gang,
    leader_worker_set,
    racks,
    wait_landed,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
MOVING = {"profiles": [{"schedulerName": NAME, "pluginConfig": [{"name": "Moves", "args": {"after": "1h"}}]}]}
JOURNAL = "ConfigMap", "moorage-moves", "kube-system"


@pytest.fixture(scope="module")
def plane():
    with ControlPlane() as plane:
        install_crds(Cluster(plane))
        as_administrator(plane, add_network_topology)
        with simulate(plane):
            plane.start_controller_manager(["statefulset", "garbagecollector"])
            yield plane


@pytest.fixture
def cluster(plane):
    client = Cluster(plane)
    yield client
    client.wipe()
    if client.get(*JOURNAL):
        client.delete(*JOURNAL)


def training(kind="StatefulSet", annotations=None):
    """Three pods that need one rack."""
    spec, annotations = builders.pod_spec(WHOLE_NODE, schedulerName=NAME), annotations or {}
    template = {"metadata": {"labels": {"app": "train"}, "annotations": annotations}, "spec": spec}
    if kind == "LeaderWorkerSet":
        templates = {"workerTemplate": template, "restartPolicy": "None"}
        return [
            leader_worker_set("train", 3, templates=templates, networkTopology=IN_A_RACK, startupPolicy="LeaderReady")
        ]
    annotations[volcano.GROUP_NAME] = "train"
    made = builders.with_spec(builders.workload(kind, "train", 3), podManagementPolicy="Parallel")
    return [gang("train", 3)[0], builders.with_spec(made, template=template)]


def living(cluster, app):
    pods = cluster.list("Pod", labelSelector=f"app={app}")
    return [each for each in pods if "deletionTimestamp" not in each["metadata"]]


def wait_running(cluster, app, nodes):
    """Returns the pods' uids, by node."""

    def found():
        pods = [each for each in living(cluster, app) if each["status"].get("phase") == "Running"]
        uids = {each["spec"]["nodeName"]: each["metadata"]["uid"] for each in pods}
        return sorted(uids) == nodes and uids

    return wait_until(found, f"{app} to run on {nodes}")


def lose_a_worker(cluster):
    """Its pod goes with the node, as the collector of orphans would have it 40 s later. Returns the node."""
    pod = max(living(cluster, "train"), key=lambda each: each["metadata"]["name"])
    cluster.delete("Node", pod["spec"]["nodeName"])
    cluster.patch("Pod", pod["metadata"]["name"], {"status": {"phase": "Failed"}}, subresource="status")
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
    try:
        cluster.call("DELETE", cluster.path("Pod", pod["metadata"]["name"]), options)
    except ApiError as error:
        if error.status not in (404, 409):  # Its controller was quicker, and may have replaced it.
            raise
    return pod["spec"]["nodeName"]


def wait_told(cluster, saying):
    def pending():
        return [each["metadata"]["name"] for each in living(cluster, "train") if "nodeName" not in each["spec"]]

    return wait_rejected(cluster, wait_until(pending, "a replacement")[0], saying=saying)


def moved(cluster):
    return {
        each["involvedObject"]["uid"]: each["message"] for each in cluster.list("Event", fieldSelector="reason=Moving")
    }


def started(cluster, moorage, *objects):
    """The gang runs in rack a. Returns the scheduler, and the members' uids by node."""
    create(cluster, *racks(a=3), *objects)
    process = moorage.start(ALONE, config=MOVING)
    return process, wait_running(cluster, "train", ["a0", "a1", "a2"])


def test_a_spare_node_in_its_rack_mends_it_and_then_a_neighbour_moves(cluster, moorage):
    _, before = started(cluster, moorage, *training(annotations={RESTART_AFTER: "0s"}))
    create(cluster, racks(a=4)[3])
    del before[lose_a_worker(cluster)]
    mended = wait_running(cluster, "train", [*sorted(before), "a3"])
    assert before.items() < mended.items()
    assert not moved(cluster)

    create(cluster, racks(a=5)[4], builders.workload("StatefulSet", "web", 1, "1", schedulerName=NAME))
    neighbour = wait_running(cluster, "web", ["a4"])["a4"]
    create(cluster, *racks(b=3))
    del mended[lose_a_worker(cluster)]

    assert before.items() < wait_running(cluster, "train", [*sorted(before), "a4"]).items()
    assert wait_landed(cluster, ["web-0"]) == {"b"}
    assert list(wait_until(lambda: moved(cluster), "the event")) == [neighbour]
    assert "to mend gang default/train" in moved(cluster)[neighbour]


def test_after_its_deadline_it_starts_again_in_another_rack_though_its_leader_comes_first(cluster, moorage):
    _, before = started(cluster, moorage, *training("LeaderWorkerSet", {RESTART_AFTER: "3s"}))
    create(cluster, *racks(b=3))

    del before[lose_a_worker(cluster)]

    wait_told(cluster, "it may start again elsewhere after 3 s of this")
    wait_running(cluster, "train", ["b0", "b1", "b2"])
    assert moved(cluster).keys() == set(before.values())
    assert all("starts again whole" in each for each in moved(cluster).values())


def test_a_crash_while_it_starts_again_keeps_its_new_rack(cluster, moorage):
    process, before = started(cluster, moorage, *training(annotations={RESTART_AFTER: "0s", STOP_DELAY: "4s"}))
    create(cluster, *racks(b=3))
    del before[lose_a_worker(cluster)]
    wait_until(lambda: len(living(cluster, "train")) == 1 and len(moved(cluster)) == 2, "the survivors to be evicted")

    process.kill()
    create(cluster, builders.pod("rival", WHOLE_NODE, schedulerName=NAME, nodeSelector={builders.HOSTNAME: "b0"}))
    moorage.start(ALONE, config=MOVING)

    wait_running(cluster, "train", ["b0", "b1", "b2"])
    assert moved(cluster).keys() == set(before.values())
