"""Quotas and LimitRanges on claims."""

import json

import pytest

import moorage
from tests.planning.test_capacity import command  # noqa: F401 - a fixture
from tests.support.builders import claim, document, node, pod, storage_class, with_metadata, with_spec, workload
from tests.support.cluster import ApiError
from tests.support.questions import planned
from tests.workloads.documents import prepared

DEFAULT = with_metadata(storage_class(), annotations={"storageclass.kubernetes.io/is-default-class": "true"})
OF_CLASS = "standard.storageclass.storage.k8s.io/"
CLAIMS = [claim("a", "4Gi"), claim("b", "4Gi", None), claim("c", "1Gi", "other"), claim("d", "8Gi")]


def quota(hard, **spec):
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    return document("v1", "ResourceQuota", "disks", "default", spec={"hard": hard, **spec}, status=status)


def bounds(**item):
    return document(
        "v1", "LimitRange", "disks", "default", spec={"limits": [{"type": "PersistentVolumeClaim", **item}]}
    )


# Each with the CLAIMS that it refuses.
POLICIES = {
    "total size": (quota({"requests.storage": "6Gi"}), "bd"),
    "number": (quota({"persistentvolumeclaims": "3"}), "d"),
    "object count": (quota({"count/persistentvolumeclaims": "2"}), "cd"),
    "size of a class, which may be the default": (quota({f"{OF_CLASS}requests.storage": "7Gi"}), "bd"),
    "number of a class": (quota({f"{OF_CLASS}persistentvolumeclaims": "0"}), "abd"),
    "a quota for some pods": (quota({"count/persistentvolumeclaims": "0"}, scopes=["NotTerminating"]), ""),
    "least and most": (bounds(min={"storage": "2Gi"}, max={"storage": "4Gi"}), "cd"),
}


def refusals(policy):
    return {each.metadata.name: message for each, message in prepared(DEFAULT, policy, *CLAIMS).refused_claims}


def stateful_set(replicas, size):
    templates = [{"metadata": {"name": "data"}, "spec": claim("data", size)["spec"]}]
    return with_spec(workload("StatefulSet", "db", replicas, "10m"), volumeClaimTemplates=templates)


@pytest.mark.parametrize(("policy", "refused"), POLICIES.values(), ids=list(POLICIES))
def test_claims_are_refused(policy, refused):
    assert "".join(refusals(policy)) == refused


@pytest.mark.cluster
@pytest.mark.parametrize("policy", [each for each, _ in POLICIES.values()], ids=list(POLICIES))
def test_the_api_server_refuses_the_same_in_the_same_words(cluster, policy, request):
    cluster.create(DEFAULT)
    cluster.create(policy)
    # Once the server has written to a quota, `wipe` takes it for the server's own.
    request.addfinalizer(lambda: cluster.delete(policy["kind"], "disks"))

    def real():
        found = {}
        for each in CLAIMS:
            try:
                cluster.create(each)
            except ApiError as error:
                found[each["metadata"]["name"]] = str(error).partition('"message":"')[2].partition('","reason"')[0]
        return {name: message.replace('\\"', '"') for name, message in found.items()}

    def is_settled():
        """Admission reads the class and the policy from caches, which may lag."""
        if (found := real()) == refusals(policy):
            return True
        for name in {each["metadata"]["name"] for each in CLAIMS} - found.keys():
            cluster.patch("PersistentVolumeClaim", name, {"metadata": {"finalizers": None}})
            cluster.delete("PersistentVolumeClaim", name)
        if "status" in policy:
            cluster.patch("ResourceQuota", "disks", {"status": policy["status"]}, subresource="status")
        return False

    assert cluster.wait_until(is_settled, f"the refusals {refusals(policy)}", 15)


def test_a_stateful_set_makes_no_pod_without_its_claim():
    pods = planned([node("n"), DEFAULT, quota({"requests.storage": "10Gi"}), stateful_set(2, "6Gi")])

    assert (pods["db-0"].node, pods["db-1"].node) == ("n", None)
    assert 'persistentvolumeclaims "data-db-1" is forbidden: exceeded quota: disks' in pods["db-1"].message


def test_a_pod_waits_for_a_claim_that_is_refused():
    ephemeral = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("x", "20Gi")["spec"]}}}
    objects = [node("n"), DEFAULT, quota({"requests.storage": "10Gi"}), claim("big", "20Gi"), claim("small")]
    objects += [pod("big", claims=["big"]), pod("small", claims=["small"]), pod("own", volumes=[ephemeral])]

    assert {name: each.node for name, each in planned(objects).items()} == {"big": None, "small": "n", "own": None}


@pytest.mark.parametrize(("size", "is_refused"), [("4Gi", False), ("10Gi", False), ("11Gi", True)])
def test_a_stored_claim_pays_only_for_its_growth(size, is_refused):
    limit = quota({"requests.storage": "10Gi", "persistentvolumeclaims": "1"}) | {"status": None}
    objects = [node("n"), DEFAULT, limit, with_metadata(claim("a", "4Gi"), uid="a"), claim("a", size)]

    warnings = moorage.plan(moorage.load(objects=objects)).warnings

    assert any("exceeded quota: disks, requested: requests.storage=7Gi" in each for each in warnings) == is_refused


def test_capacity_ends_at_the_quota(command):  # noqa: F811
    objects = [node("n"), DEFAULT, quota({"requests.storage": "10Gi"}), stateful_set(1, "3Gi")]

    answer = json.loads(command("sts/db", objects, "-o", "json")[1])

    assert (answer["more"], "exceeded quota: disks" in answer["message"]) == (2, True)
