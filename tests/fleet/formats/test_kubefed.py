"""KubeFed's federated kinds and ReplicaSchedulingPreference."""

from tests.support.builders import document
from tests.support.fleet_policies import Planned, cases, cluster, refusal, web

EVERYWHERE = {"clusterSelector": {}}


def only(names):
    return {"clusters": [{"name": name} for name in names]}


def federated(kind="Deployment", name="web", template=None, placement=EVERYWHERE, **spec):
    spec |= {"template": {"spec": web(3)["spec"]} if template is None else template, "placement": placement}
    return document("types.kubefed.io/v1beta1", f"Federated{kind}", name, "default", spec=spec)


def patches(member, *changes):
    return [{"clusterName": member, "clusterOverrides": list(changes)}]


def preference(total, clusters=None, **spec):
    spec = {"targetKind": "FederatedDeployment", "totalReplicas": total, "clusters": clusters} | spec
    return document("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", "web", "default", spec=spec)


def weight(amount, **limits):
    return {"weight": amount, **limits}


@cases(
    ("placement", "members"),
    {
        "an empty selector is everywhere": (EVERYWHERE, "abc"),
        "a selector": ({"clusterSelector": {"matchLabels": {"env": "prod"}}}, "b"),
        "a list decides alone": (only("a") | {"clusterSelector": {"matchLabels": {"env": "prod"}}}, "a"),
        "an empty list is nowhere": (only("") | EVERYWHERE, ""),
        "neither is nowhere": ({}, ""),
    },
)
def test_placement(placement, members):
    assert Planned(federated(placement=placement), cluster("b", {"env": "prod"})).shares == dict.fromkeys(members, 3)


def test_an_empty_placement_withdraws_what_runs():
    workload = Planned(federated(placement=only("")), present={"a": 3}).workload
    assert (workload.clusters, workload.message) == ({}, None)


def test_the_federated_namespace_narrows_the_placement():
    namespace = federated("Namespace", "default", {}, only("bc"))
    assert Planned(federated(placement=only("ab")), namespace).shares == {"b": 3}


def test_overrides_change_one_cluster():
    image = {"path": "/spec/template/spec/containers/0/image", "value": "other:2"}
    planned = Planned(federated(overrides=patches("b", {"path": "/spec/replicas", "value": 5}, image)))
    assert planned.shares == {"a": 3, "b": 5, "c": 3}
    assert [planned.container_in(name)["image"] for name in "ab"] == ["example.com/app:1", "other:2"]
    assert planned.warnings == []


def test_replace_sets_a_field_that_the_template_leaves_out():
    planned = Planned(federated(overrides=patches("a", {"path": "/spec/paused", "value": True})))
    assert planned.web_in("a")["spec"]["paused"] is True


def test_an_object_without_pods_is_unwrapped_and_overridden():
    overrides = patches("b", {"path": "/data/k", "value": "mine"})
    planned = Planned(federated("ConfigMap", "s", {"data": {"k": "v"}}, only("ab"), overrides=overrides))
    assert planned.objects_in("a") == {"ConfigMap/s": document("v1", "ConfigMap", "s", "default", data={"k": "v"})}
    assert planned.objects_in("b")["ConfigMap/s"]["data"] == {"k": "mine"}
    assert planned.objects_in("c") == {}


@cases(
    ("wish", "present", "shares"),
    {
        "no clusters means equal weights": (preference(9), {}, {"a": 3, "b": 3, "c": 3}),
        "an unlisted cluster gets nothing": (preference(9, {"a": weight(1), "b": weight(2)}), {}, {"a": 3, "b": 6}),
        "a name beats the star": (preference(8, {"*": weight(1), "c": weight(2)}), {}, {"a": 2, "b": 2, "c": 4}),
        "a minimum": (preference(9, {"a": weight(1, minReplicas=4), "b": weight(2)}), {}, {"a": 4, "b": 5}),
        "a minimum without weight": (preference(9, {"a": {"minReplicas": 2}, "b": weight(1)}), {}, {"a": 2, "b": 7}),
        "a maximum": (preference(9, {"*": weight(1), "a": weight(9, maxReplicas=1)}), {}, {"a": 1, "b": 4, "c": 4}),
        "room is a maximum too": (preference(30, {"a": weight(9), "b": weight(1)}), {}, {"a": 20, "b": 10}),
        "what runs is kept": (preference(6), {"a": 6}, {"a": 6}),
        "growth goes towards the weights": (preference(8), {"a": 6}, {"a": 6, "b": 1, "c": 1}),
        "rebalance moves what runs": (preference(6, rebalance=True), {"a": 6}, {"a": 2, "b": 2, "c": 2}),
        "it can keep to the placement": (preference(6, intersectWithClusterSelector=True), {}, {"a": 6}),
    },
)
def test_preference(wish, present, shares):
    assert Planned(federated(placement=only("a")), wish, present=present).shares == shares


def test_a_preference_replaces_overridden_replicas():
    planned = Planned(federated(overrides=patches("a", {"path": "/spec/replicas", "value": 9})), preference(6))
    assert planned.web_in("a")["spec"]["replicas"] == 2


@cases(
    ("objects", "words"),
    {
        "a field": ([federated(retainReplicas=True)], "spec.retainReplicas is not honoured"),
        "a misspelt limit": ([federated(), preference(3, {"a": weight(1, maxReplica=1)})], "clusters.a.maxReplica is"),
        "another target": (
            [federated(), preference(3, targetKind="FederatedReplicaSet")],
            "its target FederatedReplicaSet default/web is not in the input",
        ),
    },
)
def test_what_has_no_effect_is_named(objects, words):
    (warning,) = Planned(*objects).warnings
    assert words in warning


@cases(
    ("objects", "words"),
    {
        "a barred path": ([federated(overrides=patches("a", {"path": "/kind", "value": "x"}))], "clusterOverrides[0]"),
        "an unknown kind": ([federated("Widget")], "FederatedWidget default/web: spec.template.apiVersion"),
        "metadata of the wrong type": ([federated(template={"metadata": "x"})], "template.metadata must be a map"),
        "crossed limits": ([federated(), preference(3, {"a": weight(1, minReplicas=2, maxReplicas=1)})], "maxReplicas"),
    },
)
def test_bad_input_is_refused(objects, words):
    assert words in refusal(*objects)
