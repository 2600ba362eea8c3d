import pytest

from moorage.manifests import manifests_from


def pod(name="p", uid="", **spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "uid": uid}, "spec": spec}


def deployment(**spec):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec}


def warnings(*documents):
    return manifests_from(documents, source="f").warnings


MISTAKES = {
    "case": (pod(nodeselector={}), "spec.nodeselector", "did you mean nodeSelector?"),
    "snake case": (pod(node_name="n"), "spec.node_name", "did you mean nodeName?"),
    "a singular": (pod(toleration=[]), "spec.toleration", "did you mean tolerations?"),
    "in a container": (pod(containers=[{"resource": {}}]), "spec.containers[].resource", "did you mean resources?"),
    "in resources": (pod(resources={"request": {}}), "spec.resources.request", "did you mean requests?"),
    "in a workload": (deployment(Replicas=2), "spec.Replicas", "did you mean replicas?"),
    "in a selector": (deployment(selector={"matchlabels": {}}), "spec.selector.matchlabels", "mean matchLabels?"),
    "in metadata": (pod() | {"metadata": {"name": "p", "lables": {}}}, "metadata.lables", "did you mean labels?"),
    "too high": (deployment(nodeSelector={}), "spec.nodeSelector", "belongs at spec.template.spec.nodeSelector"),
    "too low": (pod(containers=[{"nodeSelector": {}}]), "spec.containers[].nodeSelector", "at spec.nodeSelector"),
    "a level left out": (
        pod(containers=[{"requests": {}}]),
        "spec.containers[].requests",
        "belongs at spec.containers[].resources.requests",
    ),
    "a stray field among constraints": (
        pod(resources={"cpu": 1}),
        "spec.resources.cpu",
        "are requests, limits, claims",
    ),
}


@pytest.mark.parametrize(("document", "field", "advice"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_with_its_remedy(document, field, advice):
    [warning] = warnings(document)
    assert f": {field}: unknown field" in warning
    assert warning.endswith(advice)


HARMLESS = {
    "valid fields that scheduling does not read": pod(hostname="h", hostPID=True, restartPolicy="Never"),
    "a mistake that does not affect placement": pod(containers=[{"imagepullpolicy": "Always", "comand": []}]),
    "a field from a later release": pod(somethingNew=1),
    "an object from a server": pod(uid="u", nodeselector={}),
}


@pytest.mark.parametrize("document", HARMLESS.values(), ids=HARMLESS)
def test_no_warning(document):
    assert warnings(document) == []


def test_identical_warnings_are_folded_and_a_shared_spec_is_still_checked():
    assert warnings(pod("a", uid="u", NodeName="n"), pod("b", NodeName="n"), pod("c", NodeName="n")) == [
        "f: Pod default/b: spec.NodeName: unknown field, ignored; did you mean nodeName? (and 1 more like it)"
    ]
