"""Clusters store objects that their operators then refuse. Each affects only itself."""

import pytest

import moorage
from tests.support.builders import document, node, pod, with_metadata, with_spec
from tests.support.ray import cluster_spec, group, ray_cluster, ray_job, ray_service, settled

SPARK = {"type": "Scala", "driver": {"memory": "4Gi"}, "executor": {}}
BACKWARDS = group("gpu", 1, minReplicas=2, maxReplicas=1)
BROKEN = {
    "spec.driver.memory": document("sparkoperator.k8s.io/v1beta2", "SparkApplication", "w", "default", spec=SPARK),
    "spec.suspend": ray_job(cluster_spec(), suspend=True),
    "spec.rayClusterSpec": ray_job(),
    "spec.workerGroupSpecs[0].minReplicas": ray_cluster(BACKWARDS),
    "spec.headGroupSpec.template": with_spec(ray_cluster(), headGroupSpec={"template": {}}),
    "spec.rayClusterConfig.workerGroupSpecs[0]": ray_service(cluster_spec(BACKWARDS)),
}


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


@pytest.mark.parametrize("field", BROKEN)
def test_the_rest_is_planned(field):
    result = plan(node("a"), with_metadata(BROKEN[field], uid="stored"), pod("web"))
    assert [(each.name, each.node) for each in result.pods] == [("web", "a")]
    [warning] = result.warnings
    assert f"default/w: not planned, because {field}" in warning


@pytest.mark.parametrize("field", BROKEN)
def test_its_manifest_is_still_an_error(field):
    with pytest.raises(moorage.InputError) as caught:
        plan(node("a"), with_metadata(BROKEN[field], uid="stored"), BROKEN[field])
    assert field in str(caught.value)


def test_a_copy_stands_in_for_a_drained_pod():
    before, dump = settled(node("a"), node("b"), ray_cluster(group("gpu", 1)))
    dump = [with_spec(each, headGroupSpec={"template": {}}) if each["kind"] == "RayCluster" else each for each in dump]
    head = before.pods[0]
    result = plan(*dump, drain=[head.node])
    assert [(each.name, each.node) for each in result.pods] == [(head.name, "b" if head.node == "a" else "a")]
