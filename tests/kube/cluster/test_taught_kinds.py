"""`--kinds` against a cluster."""

import pytest

from tests.cli.command import answer, listed, node, pod
from tests.support.builders import document, with_metadata
from tests.support.cluster import wait_until

pytestmark = pytest.mark.cluster
KINDS = """
apiVersion: taught.example.com/v1
kind: Proxy
podSets:
- {count: $(spec.size), selector: {proxy: $(metadata.name)}, resources: {requests: {cpu: 1}}}
---
apiVersion: absent.example.com/v1
kind: Absent
podSets: [{selector: {absent: $(metadata.name)}, resources: {}}]
"""
MAY_LIST = {"apiGroups": ["taught.example.com"], "resources": ["proxyset"], "verbs": ["list"]}


def proxy(size):
    return document("taught.example.com/v1", "Proxy", "edge", "default", spec={"size": size})


@pytest.fixture
def kinds(cluster, tmp_path):
    """The flag, for a cluster where one of a Proxy's two pods runs. No rule gives that kind's plural."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": "taught.example.com", "scope": "Namespaced", "names": {"kind": "Proxy", "plural": "proxyset"}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    definition = document(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", "proxyset.taught.example.com", spec=spec
    )
    cluster.plane.kubectl("apply", "-f", "-", stdin=listed(definition))
    cluster.plane.kubectl("wait", "--for=condition=Established", "crd/proxyset.taught.example.com")
    wait_until(lambda: "taught.example.com" in str(cluster.call("GET", "/apis")), "the kind to be served")
    cluster.create(node("n1"))
    cluster.create(proxy(2))
    cluster.create(with_metadata(pod("edge-a", nodeName="n1"), labels={"proxy": "edge"}))
    (tmp_path / "kinds.yaml").write_text(KINDS)
    return f"--kinds={tmp_path / 'kinds.yaml'}"


def test_stored_objects_are_planned_and_manifests_are_laid_over_them(kinds, reader):
    reader(extra_rules=[MAY_LIST])

    stored, scaled = answer("plan", kinds), answer("plan", kinds, "--live", "-f", "-", stdin=listed(proxy(4)))

    assert (stored["summary"]["placed"], scaled["summary"]["placed"], stored["warnings"]) == (1, 3, [])


def test_a_kind_that_may_not_be_listed_is_a_doubt(kinds, reader):
    reader()

    assert [(each["code"], each["object"]) for each in answer("plan", kinds)["findings"]] == [("unread", "Proxy")]
