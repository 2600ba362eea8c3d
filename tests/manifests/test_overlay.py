import json

import pytest

from moorage.manifests import manifests_from
from moorage.planning.snapshot import snapshot

SERVER = {"uid": "u", "creationTimestamp": "2024-01-02T03:04:05Z", "ownerReferences": [{"kind": "A", "name": "a"}]}
CONTAINERS = [{"name": "c", "image": "i"}]


def make(kind, spec, status=None, **metadata):
    group = {"Deployment": "apps/v1", "Job": "batch/v1"}.get(kind, "v1")
    return {"apiVersion": group, "kind": kind, "metadata": {"name": "x", **metadata}, "spec": spec, "status": status}


def template(**spec):
    return {"template": {"spec": {"containers": CONTAINERS, **spec}}}


def overlaid(*documents):
    [obj] = manifests_from(documents, source="f").objects
    return obj


@pytest.mark.parametrize("origin", [{}, SERVER], ids=["a manifest", "a dump"])
def test_omitted_replicas_stay_and_an_omitted_constraint_goes(origin):
    first = make("Deployment", {"replicas": 7, **template(nodeSelector={"a": "b"})}, **origin)
    result = overlaid(first, make("Deployment", template(), {}, creationTimestamp=None))
    assert (result.spec.replicas, result.spec.template.spec.node_selector) == (7, {})
    assert result.metadata == overlaid(first).metadata


def test_only_what_kubectl_recorded_is_removed():
    recorded = json.dumps(make("Deployment", template(nodeSelector={"mine": "1"})))
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": recorded}
    dumped = make("Deployment", template(nodeSelector={"mine": "1", "theirs": "1"}), uid="u", annotations=annotations)
    result = overlaid(dumped, make("Deployment", template(nodeSelector={"new": "1"})))
    assert result.spec.template.spec.node_selector == {"theirs": "1", "new": "1"}


@pytest.mark.parametrize(("applied", "replicas"), [({"replicas": 4}, 1), ({}, 7)])
def test_omitted_replicas_go_back_to_one_only_if_kubectl_applied_them(applied, replicas):
    recorded = json.dumps(make("Deployment", applied | template()))
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": recorded}
    dumped = make("Deployment", {"replicas": 7, **template()}, uid="u", annotations=annotations)
    assert overlaid(dumped, make("Deployment", template())).spec.replicas == replicas


def test_a_snapshot_remembers_what_was_applied_but_no_secret():
    mine = template(
        nodeSelector={"mine": "1"}, containers=[CONTAINERS[0] | {"env": [{"name": "KEY", "value": "s3cret"}]}]
    )
    annotations = {
        "kubectl.kubernetes.io/last-applied-configuration": json.dumps(make("Deployment", {"replicas": 4, **mine}))
    }
    spec = {"replicas": 4, **template(nodeSelector={"mine": "1", "theirs": "1"})}
    kept = snapshot(manifests_from([make("Deployment", spec, uid="u", annotations=annotations)], source="f"))

    result = overlaid(kept, make("Deployment", template(nodeSelector={"new": "1"})))

    assert (result.spec.replicas, result.spec.template.spec.node_selector) == (1, {"theirs": "1", "new": "1"})
    assert "s3cret" not in json.dumps(kept)


def test_a_fragment_is_a_patch():
    dumped = make("Deployment", template(nodeSelector={"a": "b"}), **SERVER)
    result = overlaid(dumped, make("Deployment", {"replicas": 3}))
    assert (result.spec.replicas, result.spec.template) == (3, overlaid(dumped).spec.template)


def test_a_running_pod_is_unchanged_by_its_own_manifest():
    admitted = {
        "nodeName": "n",
        "priority": 5,
        "tolerations": [{"key": "mine"}, {"key": "added", "operator": "Exists"}],
        "containers": [{"name": "c", "image": "i", "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}}}],
    }
    dumped = make("Pod", admitted, {"phase": "Running"}, **SERVER)
    manifest = make("Pod", {"containers": CONTAINERS, "tolerations": [{"key": "mine"}]})
    assert overlaid(dumped, manifest) == overlaid(dumped)


def test_a_claim_stays_bound():
    annotations = {"pv.kubernetes.io/bind-completed": "yes"}
    dumped = make(
        "PersistentVolumeClaim", {"volumeName": "v", "storageClassName": "s"}, uid="u", annotations=annotations
    )
    claim = overlaid(dumped, make("PersistentVolumeClaim", {"resources": {"requests": {"storage": 2}}}))
    assert (claim.is_bound, claim.class_name, claim.size) == (True, "s", 2000)


def test_a_manifest_cannot_change_a_status_except_a_nodes():
    assert overlaid(make("Job", {}, {"succeeded": 2}, uid="u"), make("Job", {}, {"succeeded": 0})).status.succeeded == 2
    node = overlaid(
        make("Node", {}, {"allocatable": {"cpu": 1, "pods": 9}}, uid="u", labels={"a": "1", "b": "1"}),
        make("Node", {}, {"allocatable": {"cpu": 2}}, labels={"b": None, "c": "1"}),
    )
    assert (node.allocatable, node.metadata.labels) == ({"cpu": 2000, "pods": 9000}, {"a": "1", "c": "1"})


def test_an_object_made_again_keeps_nothing():
    again = make("Pod", {}, uid="second")
    assert overlaid(make("Pod", {"nodeName": "n"}, {"phase": "Running"}, uid="first"), again) == overlaid(again)


def test_the_base_is_left_as_it_was():
    base = manifests_from([make("Deployment", {"replicas": 1, "minReadySeconds": 4, **template()})], source="a")
    result = manifests_from([make("Deployment", {"replicas": 2}), make("Pod", {})], source="b", base=base)
    assert [each.spec.replicas for each in base.objects] == [1]
    assert result.origin(result.objects[0]) == "b: Deployment default/x"
    assert json.loads(result.raw(result.objects[0]))["spec"] == {"replicas": 2, "minReadySeconds": 4, **template()}
