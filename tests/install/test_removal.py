"""Piping a part's manifests to `kubectl delete` removes that part, and nothing that anyone stored."""

import json
from itertools import combinations

import pytest
import yaml

from tests.install.test_install import printed

PARTS = {
    "the scheduler": [],
    "another scheduler": ["--scheduler-name", "gpu", "--policy-config-map", "policy"],
    "the fleet's controller": ["--fleet-hub"],
    "a member's account": ["--fleet-member"],
}
NAMESPACE = "shared"
STORED = [
    {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "policy", "namespace": NAMESPACE}},
    {"apiVersion": "moorage.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": "kept"}, "spec": {}},
]


@pytest.mark.cluster
@pytest.mark.parametrize("flags", PARTS.values(), ids=PARTS)
def test_what_is_stored_outlasts(hub, flags):
    kubectl, manifests = hub.plane.kubectl, printed(*flags, "-n", NAMESPACE)
    stored = json.dumps({"apiVersion": "v1", "kind": "List", "items": STORED})
    kubectl("apply", "-f", "-", stdin=stored)
    before = kubectl("get", "crd", "-o", "json"), kubectl("get", "-f", "-", "-o", "json", stdin=stored)

    kubectl("apply", "-f", "-", stdin=manifests)
    kubectl("delete", "--wait=false", "-f", "-", stdin=manifests)

    assert kubectl("get", "--ignore-not-found", "-f", "-", stdin=manifests) == ""
    assert (kubectl("get", "crd", "-o", "json"), kubectl("get", "-f", "-", "-o", "json", stdin=stored)) == before


def test_no_scheduler_shares_an_object_with_another_part():
    def names(flags):
        return {(each["kind"], each["metadata"]["name"]) for each in yaml.safe_load_all(printed(*flags))}

    fleet = names(["--fleet-hub"]) | names(["--fleet-member"])
    parts = [names([]), names(PARTS["another scheduler"]), names(["--reader"]), names(["--crds"]), fleet]

    assert [first & second for first, second in combinations(parts, 2) if first & second] == []
