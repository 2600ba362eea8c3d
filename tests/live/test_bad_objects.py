"""An object that the API server stores and that Moorage finds odd affects that object alone."""

import json

import pytest

from tests.support.builders import GPU, document, node, running, with_metadata
from tests.support.cluster import wait_until
from tests.support.crds import HYPER_NODES, VOLCANO_POD_GROUPS, install_crds
from tests.support.gang_builders import hard, hypernode, members, pod_group
from tests.support.live import ALONE, NAME, create, node_of, pod, wait_bound, wait_event, wait_rejected

pytestmark = pytest.mark.cluster
LONG_LEASE = ("--leader-elect-lease-duration=10m", "--leader-elect-retry-period=300ms")
YEAR_ZERO = {"status": {"startTime": "0000-01-01T00:00:00Z"}}


def limited(made, memory):
    made["spec"]["containers"][0]["resources"]["limits"] = {"memory": memory}
    return made


def matching(pattern):
    return {"regexMatch": {"pattern": pattern}}


def gpu_node(name):
    return node(name, resources={GPU: 8})


def gang(name):
    return [pod_group(2, name, networkTopology=hard(1)), *members(2, 8, name, schedulerName=NAME)]


def test_a_limit_of_10e_hides_neither_a_running_pod_nor_a_pending_one(cluster, moorage):
    create(cluster, node("n0", "4"), limited(running("big", "n0", "4", memory="1Gi"), "10E"))
    create(cluster, limited(pod("small", "0", memory="1Gi"), "10E"), limited(pod("vast", "0"), "10E"), pod("next", "4"))
    moorage.start(ALONE)
    assert wait_bound(cluster, "small") == "n0"
    wait_rejected(cluster, "vast", saying="1 Insufficient memory")
    wait_rejected(cluster, "next", saying="1 Insufficient cpu")


def test_an_unreadable_pod_takes_its_room_or_is_told_why_it_waits(cluster, moorage):
    create(cluster, node("n0", "4"), running("old", "n0", "3") | YEAR_ZERO, pod("odd") | YEAR_ZERO, pod("next", "2"))
    moorage.start(ALONE)
    wait_rejected(cluster, "next", saying="1 Insufficient cpu")
    wait_rejected(cluster, "odd", saying="Moorage cannot read this pod: status.startTime")
    assert "status.startTime" in wait_event(cluster, "old", "Unreadable")["message"]

    cluster.patch("Pod", "odd", {"status": {"startTime": None}}, subresource="status")
    assert wait_bound(cluster, "odd") == "n0"
    cluster.delete("Pod", "old")
    assert wait_bound(cluster, "next") == "n0"


@pytest.mark.slow
def test_a_run_time_that_cannot_be_read_is_warned_of_and_stops_nothing(cluster, moorage):
    create(cluster, node("n0"), with_metadata(pod("vague"), annotations={"moorage.dev/estimated-run-time": "soon"}))
    moorage.start(ALONE)
    assert wait_bound(cluster, "vague") == "n0"
    assert "'soon' is not a run time" in wait_event(cluster, "vague", "InvalidRunTime")["message"]


def test_a_standby_reports_nothing_until_it_leads(cluster, proxy, moorage):
    create(cluster, node("n0"), running("old", "n0", "1") | YEAR_ZERO)
    create(cluster, document("coordination.k8s.io/v1", "Lease", NAME, "kube-system"))
    held = {"holderIdentity": "another", "leaseDurationSeconds": 600}
    cluster.patch("Lease", NAME, {"spec": held}, "kube-system")
    moorage.start(*LONG_LEASE, proxy=proxy, until="standing by")
    wait_until(lambda: len(proxy.seen("GET", "/leases/")) > 3)
    assert not proxy.seen("POST|PATCH|PUT", "")
    cluster.patch("Lease", NAME, {"spec": {"holderIdentity": ""}}, "kube-system")
    wait_event(cluster, "old", "Unreadable")


def test_json_too_deep_for_the_decoder_stops_nothing(cluster, moorage):
    create(cluster, node("n0"))

    def create_deep(name):
        made = with_metadata(pod(name), managedFields=[{"manager": "m", "operation": "Update", "apiVersion": "v1"}])
        made["metadata"]["managedFields"][0] |= {"fieldsType": "FieldsV1", "fieldsV1": "DEEP"}
        text = json.dumps(made).replace('"DEEP"', '{"f:a":' * 3000 + "{}" + "}" * 3000)
        reply = cluster.plane.kubectl("create", "--raw", cluster.path("Pod"), "-f", "-", stdin=text)
        assert reply.count('"f:a"') == 3000

    create_deep("listed")
    process = moorage.start(ALONE, "-v=2")
    create_deep("watched")
    try:
        process.wait_for_log("msg=bound pod=default/listed")
        process.wait_for_log("msg=bound pod=default/watched")
    finally:
        cluster.plane.kubectl("delete", "--raw", cluster.path("Pod") + "?gracePeriodSeconds=0")


def test_a_bad_hypernode_is_told_and_the_others_still_serve(cluster, moorage):
    install_crds(cluster, HYPER_NODES, VOLCANO_POD_GROUPS)
    create(cluster, *map(gpu_node, ["gpu-1", "gpu-2", "gke-production-cluster-default-pool-1a2b3c4d-x7k9.internal"]))
    create(cluster, hypernode("good", 1, selector=matching("^gpu-[[:digit:]]+$")))
    process = moorage.start(ALONE)
    create(
        cluster,
        hypernode("huge", 1, selector=matching("n{99999999999}")),
        hypernode("lookahead", 1, selector=matching("(?=gpu)")),
        hypernode("slow", 1, selector=matching("^([a-z0-9]+-?)+X$")),
        hypernode("thief", 1, selector={"exactMatch": {"name": "gpu-1"}}),
        hypernode("own-parent", 2, "own-parent"),
    )
    assert "pattern" in wait_event(cluster, "huge", "Unreadable")["message"]
    assert "pattern" in wait_event(cluster, "lookahead", "Unreadable")["message"]
    assert "two parents" in wait_event(cluster, "thief", "InvalidTopology")["message"]
    assert "cycle" in wait_event(cluster, "own-parent", "InvalidTopology")["message"]

    create(cluster, *gang("g"))
    assert {wait_bound(cluster, "g-0"), wait_bound(cluster, "g-1")} == {"gpu-1", "gpu-2"}
    assert not cluster.list("Event", fieldSelector="involvedObject.name=good")
    assert all(line.startswith("ts=") for line in process.log.splitlines())


def test_a_gang_waits_while_its_pod_group_cannot_be_read(cluster, moorage):
    install_crds(cluster, VOLCANO_POD_GROUPS)
    _, *pods = gang("g")
    create(cluster, gpu_node("n0"), gpu_node("n1"), pod_group(2, minTaskMember={"worker": -1}), *pods, pod("bystander"))
    moorage.start(ALONE)
    wait_rejected(cluster, "g-0", saying="Moorage cannot read its PodGroup: spec.minTaskMember")
    wait_event(cluster, "g", "Unreadable")
    wait_bound(cluster, "bystander")
    assert node_of(cluster, "g-1") is None

    cluster.patch("scheduling.volcano.sh/v1beta1/PodGroup", "g", {"spec": {"minTaskMember": None}})
    assert {wait_bound(cluster, "g-0"), wait_bound(cluster, "g-1")} == {"n0", "n1"}
