"""A gang that lacks room asks cluster-autoscaler for it. The tests play the autoscaler's part."""

import pytest

from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.lws_crd import install_lws_crd
from moorage.sandbox.simulation import simulate
from tests.support.builders import with_spec
from tests.support.cluster import Cluster, wait_until
from tests.support.crds import PROVISIONING_REQUESTS, VOLCANO_POD_GROUPS, install_crds
from tests.support.live import ALONE, create, wait_event
from tests.support.live_gangs import (
    IN_A_RACK,
    RACK,
    as_administrator,
    configured,
    gang,
    leader_worker_set,
    racks,
    ranks,
    wait_all_rejected,
    wait_landed,
)

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
REQUEST = "autoscaling.x-k8s.io/v1/ProvisioningRequest"
TEMPLATE = "v1/PodTemplate"
CLASS = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
CONFIG = configured(provisioningClassName=CLASS, provisioningParameters={"ValidUntilSeconds": "600"})


@pytest.fixture(scope="module")
def control_plane():
    """Its own, because CRDs outlast a test."""
    with ControlPlane() as plane:
        install_crds(Cluster(plane), VOLCANO_POD_GROUPS)
        yield plane


@pytest.fixture
def small_racks(cluster):
    """Four free nodes, and no three in a rack."""
    install_crds(cluster, PROVISIONING_REQUESTS)
    for kind in REQUEST, TEMPLATE:
        for each in cluster.list(kind):
            cluster.delete(kind, each["metadata"]["name"])
    create(cluster, *racks(a=2, b=2))


def the_request(cluster):
    [request] = wait_until(lambda: cluster.list(REQUEST), "a request")
    return request


def templates(cluster):
    return {each["metadata"]["name"]: each for each in cluster.list(TEMPLATE)}


def wait_withdrawn(cluster):
    wait_until(lambda: not cluster.list(REQUEST) and not templates(cluster), "the request and its templates to go")


def test_a_missing_crd_is_told(cluster, moorage):
    if cluster.get("CustomResourceDefinition", PROVISIONING_REQUESTS):
        pytest.skip("another test has installed it")
    moorage.start(ALONE, config=CONFIG)

    create(cluster, *racks(a=2), *gang("train", 3))

    assert "CRD is not installed" in wait_event(cluster, "train-0", "ProvisioningFailed")["message"]


def test_one_request_is_made_survives_a_restart_and_goes_once_the_gang_is_placed(cluster, moorage, small_racks):
    first = moorage.start(ALONE, config=CONFIG)
    _, *pods = create(cluster, *gang("train", 3))

    request = the_request(cluster)

    [pod_set], [template] = request["spec"]["podSets"], templates(cluster).values()
    assert (pod_set["count"], pod_set["podTemplateRef"]["name"]) == (3, template["metadata"]["name"])
    assert (request["spec"]["provisioningClassName"], request["spec"]["parameters"]) == (
        CLASS,
        {"ValidUntilSeconds": "600"},
    )
    spec = template["template"]["spec"]
    assert spec["containers"][0]["resources"]["requests"] == {"cpu": "4"}
    [together] = spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert together["topologyKey"] == RACK
    assert together["labelSelector"]["matchLabels"].items() <= template["template"]["metadata"]["labels"].items()
    for each in request, template:
        assert [owner["uid"] for owner in each["metadata"]["ownerReferences"]] == [p["metadata"]["uid"] for p in pods]
    assert request["metadata"]["name"] in wait_event(cluster, "train-0", "ProvisioningRequested")["message"]

    first.kill()
    second = moorage.start(ALONE, config=CONFIG)
    create(cluster, *gang("later", 4))
    both = wait_until(lambda: len(found := cluster.list(REQUEST)) == 2 and found, "the next gang's request")
    assert request["metadata"]["uid"] in {each["metadata"]["uid"] for each in both}
    assert "withdrew" not in second.log

    create(cluster, *racks(c=3))
    assert wait_landed(cluster, ranks("train", 3)) == {"c"}
    wait_until(lambda: len(cluster.list(REQUEST)) == len(templates(cluster)) == 1, "the placed gang's request to go")
    assert the_request(cluster)["spec"]["podSets"][0]["count"] == 4

    second.kill()
    for name in ranks("later", 4):
        cluster.delete("Pod", name)
    moorage.start(ALONE, config=CONFIG)
    wait_withdrawn(cluster)


def test_a_failure_is_told_and_a_deleted_request_is_made_again(cluster, moorage, small_racks):
    moorage.start(ALONE, config=CONFIG)
    create(cluster, *gang("train", 3))
    failed = the_request(cluster)["metadata"]
    condition = {"type": "Failed", "status": "True", "reason": "OutOfResources", "message": "no GPUs in this zone"}
    status = {"conditions": [condition | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}

    cluster.call("PATCH", f"{cluster.path(REQUEST, failed['name'])}/status", {"status": status})

    event = wait_event(cluster, "train-0", "ProvisioningFailed")
    assert (event["type"], "OutOfResources: no GPUs in this zone" in event["message"]) == ("Warning", True)
    assert the_request(cluster)["metadata"]["uid"] == failed["uid"]
    cluster.delete(REQUEST, failed["name"])
    assert the_request(cluster)["metadata"]["uid"] != failed["uid"]


def test_only_a_minimum_that_new_nodes_could_serve_is_asked_for(cluster, moorage, small_racks):
    moorage.start(ALONE, config=CONFIG)
    group, *members = gang("elastic", 5)
    create(cluster, *gang("incomplete", 4)[:-1], *gang("claimless", 3, claims=["absent"]))
    wait_all_rejected(cluster, [*ranks("incomplete", 3), *ranks("claimless", 3)])

    create(cluster, with_spec(group, minMember=3), *members)

    request = the_request(cluster)
    assert request["metadata"]["name"].startswith("elastic-")
    assert [each["count"] for each in request["spec"]["podSets"]] == [3]


def test_the_rest_of_a_gang_is_asked_for_in_the_rack_where_it_runs(cluster, moorage, small_racks):
    group, first, *rest = gang("train", 3)
    create(cluster, group, with_spec(first, nodeName="b0"), *rest)

    moorage.start(ALONE, config=CONFIG)

    assert [each["count"] for each in the_request(cluster)["spec"]["podSets"]] == [2]
    assert [each["template"]["spec"]["nodeSelector"] for each in templates(cluster).values()] == [{RACK: "b"}]


def test_workers_that_do_not_exist_yet_are_asked_for(cluster, moorage, small_racks):
    as_administrator(cluster.plane, install_lws_crd)
    moorage.start(ALONE, config=CONFIG)

    with simulate(cluster.plane):
        cluster.create(leader_worker_set("llm", 300, networkTopology=IN_A_RACK))

        assert sum(each["count"] for each in the_request(cluster)["spec"]["podSets"]) == 300


def test_a_request_that_the_server_refuses_is_told_and_leaves_nothing(cluster, moorage, small_racks):
    hard = {"count/provisioningrequests.autoscaling.x-k8s.io": "0"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": hard}}
    cluster.create(quota)
    cluster.call("PATCH", f"{cluster.path('ResourceQuota', 'none')}/status", {"status": {"hard": hard, "used": hard}})
    moorage.start(ALONE, config=CONFIG)

    create(cluster, *gang("train", 3))

    assert "exceeded quota" in wait_event(cluster, "train-0", "ProvisioningFailed")["message"]
    wait_withdrawn(cluster)
