"""A manifest over a dump, against what the real `kubectl apply` makes of the same object."""

import json
import random
from copy import deepcopy

import pytest

from moorage.manifests import manifests_from
from moorage.manifests.overlay import to_fields
from moorage.manifests.templates import Templates
from tests.support.builders import deployment, document, spread, with_metadata, with_spec
from tests.support.crds import install_crds
from tests.support.seeds import seeds

pytestmark = pytest.mark.cluster


def some(draw, choices):
    """Any of them, in any order."""
    return draw.sample(list(choices), draw.randint(0, len(choices)))


def drawn(draw, name):
    """A Deployment that has any of the fields in which merges differ."""

    def container(name):
        fields = [
            ("resources", {"requests": dict(some(draw, [("cpu", draw.choice("12")), ("memory", "1Gi")]))}),
            ("env", [{"name": each, "value": draw.choice("xy")} for each in some(draw, "ABC")]),
            ("ports", [{"containerPort": each} for each in some(draw, [80, 81, 82])]),
        ]
        return {"name": name, "image": "app:1", **dict(some(draw, fields))}

    sources = [{"emptyDir": {}}, {"persistentVolumeClaim": {"claimName": "c"}}]
    pod_fields = [
        ("initContainers", list(map(container, some(draw, ["i", "j", "k"])))),
        ("nodeSelector", dict.fromkeys(some(draw, "abc"), "1")),
        ("tolerations", [{"key": each, "operator": "Exists"} for each in some(draw, "abc")]),
        ("topologySpreadConstraints", [spread(name, each, draw.randint(1, 2)) for each in some(draw, "abc")]),
        ("volumes", [{"name": each, **draw.choice(sources)} for each in some(draw, "uvw")]),
    ]
    strategies = [{"type": "Recreate"}, {"type": "RollingUpdate"}, {"rollingUpdate": {"maxSurge": 2}}]
    made = deployment(name)
    del made["spec"]["replicas"]
    containers = list(map(container, ["main", *some(draw, "st")]))
    made["spec"]["template"]["spec"] = {"containers": containers, **dict(some(draw, pod_fields))}
    fields = some(draw, [("replicas", draw.choice([None, 2, 3])), ("strategy", draw.choice(strategies))])
    return with_spec(made, **dict(fields))


def apply(cluster, manifests):
    cluster.plane.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, manifests)))


def assert_predicted(cluster, kind, *rounds):
    dump = cluster.list(kind, "default")
    predicted = manifests_from([*dump, *(each for manifests in rounds for each in manifests)], source="predicted")
    for manifests in rounds:
        apply(cluster, manifests)
    stored = cluster.list(kind, "default")
    real = manifests_from(stored, source="real")

    assert len(real.objects) == len(rounds[0])
    for ours, theirs in zip(predicted.objects, real.objects, strict=True):
        assert (to_fields(ours.spec), ours.metadata.labels) == (to_fields(theirs.spec), theirs.metadata.labels)
    # That includes the fields that only decide whether there is a roll-out.
    guessed = [json.loads(predicted.raw(each)) for each in predicted.objects]
    both = manifests_from([*guessed, *(with_metadata(each, generation=1) for each in stored)], source="both")
    assert [each.key for each in both.objects if Templates(both).is_edited(each)] == []


@pytest.mark.parametrize("seed", seeds(2))
def test_random_deployments_that_others_have_patched(cluster, seed):
    draw, names = random.Random(seed), [f"web-{number}" for number in range(20)]
    cluster.create(deployment("wiped-with-its-kind"))
    cluster.delete("Deployment", "wiped-with-its-kind")
    apply(cluster, [drawn(draw, name) for name in names])
    for name in names:
        pod = cluster.get("Deployment", name)["spec"]["template"]["spec"]
        pod["nodeSelector"] = {"theirs": "1"}
        extra = {"name": "theirs", "image": "theirs:1"}
        pod["containers"].insert(draw.randint(0, len(pod["containers"])), extra)
        pod.setdefault("topologySpreadConstraints", []).insert(0, spread(name, "theirs"))
        pod["containers"][0].setdefault("env", []).insert(0, {"name": "THEIRS", "value": "1"})
        cluster.patch("Deployment", name, {"spec": {"replicas": 5, "template": {"spec": pod}}})

    assert_predicted(cluster, "Deployment", *([drawn(draw, name) for name in names] for _ in range(1 + seed % 2)))


def test_a_budgets_selector_is_replaced_whole(cluster):
    budget = document("policy/v1", "PodDisruptionBudget", "web", "default", {"a": "1"})
    cluster.create(budget | {"spec": {"selector": {"matchLabels": {"theirs": "1"}}}})
    apply(cluster, [budget | {"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}}])
    cluster.patch("PodDisruptionBudget", "web", {"spec": {"selector": {"matchLabels": {"theirs": "1"}}}})
    edited = with_metadata(budget, labels={"b": "1"}) | {
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "api"}}}
    }

    assert_predicted(cluster, "PodDisruptionBudget", [edited])


def test_the_lists_of_a_custom_resource_are_replaced_whole(own_cluster):
    install_crds(own_cluster)
    kind, template = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet", deployment("llm")["spec"]["template"]
    first = document(
        *kind.rsplit("/", 1), "llm", "default", spec={"leaderWorkerTemplate": {"workerTemplate": template}}
    )
    apply(own_cluster, [with_spec(first, replicas=3)])
    patched = deepcopy(first)
    patched["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"].append({"name": "x", "image": "x"})
    own_cluster.patch(kind, "llm", {"spec": patched["spec"]})

    assert_predicted(own_cluster, kind, [first])
