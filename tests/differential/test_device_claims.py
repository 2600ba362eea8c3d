"""What a plan makes of device claims before any is allocated, beside the real API server and controllers."""

import json

import pytest

import moorage
from moorage.sandbox.controlplane import ControlPlane
from tests.cli import command
from tests.support import nvidia
from tests.support.builders import document, namespace, node, pod, with_metadata
from tests.support.cluster import ApiError, Cluster
from tests.support.nvidia import GPUS, MIGS, device_claim, from_claim, from_template, template

pytestmark = [pytest.mark.cluster, pytest.mark.slow]
COUNT = "count/resourceclaims.resource.k8s.io"
OF_GPUS, OF_MIGS = (f"{each}.deviceclass.resource.k8s.io/devices" for each in (GPUS, MIGS))


@pytest.fixture(scope="module")
def controlled():
    with ControlPlane() as plane:
        plane.start_controller_manager(["resourceclaim-controller", "resourcequota-controller"])
        yield Cluster(plane)


def at(home, *objects):
    return [with_metadata(each, namespace=home) for each in objects]


def quota(hard):
    return document("v1", "ResourceQuota", "q", spec={"hard": {name: str(each) for name, each in hard.items()}})


def create_quota(cluster, home, hard):
    cluster.create(namespace(home))
    cluster.create(*at(home, quota(hard)))
    cluster.wait_until(lambda: hard.keys() <= used(cluster, home).keys(), "the quota's status")


def used(cluster, home):
    return cluster.get("ResourceQuota", "q", home)["status"].get("used", {})


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects, **options))


def test_claims_cost_of_a_quota_what_the_server_charges(controlled):
    options = [(GPUS, 2), (GPUS, 4), (MIGS, 3)]
    ways = [{"name": f"way-{n}", "deviceClassName": name, "count": count} for n, (name, count) in enumerate(options)]
    either = device_claim("either") | {"spec": {"devices": {"requests": [{"name": "gpu", "firstAvailable": ways}]}}}
    claims = at("costs", device_claim("two", 2), device_claim("all", None, MIGS, allocationMode="All"), either)
    create_quota(controlled, "costs", dict.fromkeys((COUNT, OF_GPUS, OF_MIGS), 99))
    for each in claims:
        controlled.create(each)
    controlled.wait_until(lambda: used(controlled, "costs")[COUNT] == "3", "the claims to count")

    for name, amount in used(controlled, "costs").items():
        refusals = [len(plan(*at("costs", quota({name: int(amount) - less})), *claims).findings) for less in (0, 1)]
        assert refusals == [0, 1], name


def test_as_many_pods_go_without_a_claim_as_in_the_cluster(controlled):
    create_quota(controlled, "pods", {OF_GPUS: 5})
    pods = [pod(f"p{number}", **from_template()) for number in range(3)]
    hardware = [*nvidia.classes(), node("a"), nvidia.gpus("a", 8)]
    for each in (*hardware, *at("pods", template("gpu", 2), *pods)):
        controlled.create(each)

    def served():
        listed = controlled.list("Pod", "pods")
        return {each["metadata"]["name"] for each in listed if each["status"].get("resourceClaimStatuses")}

    controlled.wait_until(lambda: len(served()) == 2 and used(controlled, "pods")[OF_GPUS] == "4", "two claims")
    from_files = plan(*hardware, *at("pods", quota({OF_GPUS: 5}), template("gpu", 2), *pods))
    saved = command.moorage("snapshot", "--kubeconfig", controlled.plane.kubeconfig).stdout
    live = plan(kubeconfig=controlled.plane.kubeconfig)

    assert (from_files.summary.placed, from_files.summary.pending) == (2, 1)
    assert {each.name for each in live.pods if each.devices} == served()
    assert plan(*json.loads(saved)["items"]).pods == live.pods
    for each in controlled.list("Pod", "pods"):
        controlled.delete("Pod", each["metadata"]["name"], "pods")


@pytest.mark.parametrize("label", ["true", "True", None])
@pytest.mark.parametrize("make", [device_claim, template])
def test_admin_access_is_refused_where_the_server_refuses_it(controlled, make, label):
    home = namespace("admins", label and {"resource.kubernetes.io/admin-access": label})
    [new] = at("admins", make("monitor", adminAccess=True))
    controlled.create(home)
    try:
        controlled.call("POST", f"{controlled.path(new['kind'], namespace='admins')}?dryRun=All", new)
        refusal = ""
    except ApiError as error:
        refusal = str(error)

    assert bool(plan(home, new).findings) == ("admin access" in refusal) == bool(refusal)


def test_a_snapshot_of_devices_can_be_created_again(controlled):
    config = [{"opaque": {"driver": GPUS, "parameters": {"token": "hunter2"}}}]
    configured = device_claim("configured")
    configured["spec"]["devices"]["config"] = config
    given = [
        nvidia.classes()[1],
        nvidia.migs("b", 1),
        configured,
        template("own"),
        pod("p", **from_claim("configured")),
    ]
    given[0]["spec"]["config"] = config
    saved = command.moorage("snapshot", "-f", "-", stdin=command.listed(*given)).stdout.replace(MIGS, "again.example")
    created = controlled.plane.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=saved)

    assert "hunter2" not in saved
    assert len(created.splitlines()) == len(given)
