"""Karmada's policies, from manifests to shares and rendered objects."""

import json

import yaml

from tests.support.builders import deployment, document, service, taint, with_metadata
from tests.support.fleet_policies import WEB, Planned, cases, cluster, propagation, refusal, web

BY_KIND = {"apiVersion": "apps/v1", "kind": "Deployment"}
BY_LABEL = BY_KIND | {"labelSelector": {"matchLabels": {"tier": "front"}}}
DYNAMIC = {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}
AGGREGATED = {"replicaDivisionPreference": "Aggregated"}
CLUSTERS = [
    cluster("a", {"env": "prod"}, provider="aws", region="eu", zones=["eu-1", "eu-2"]),
    cluster("b", {"env": "prod"}, provider="gcp", region="eu", zones=["eu-3"]),
    cluster("c", provider="aws", region="us"),
]


def named(*names):
    return {"clusterNames": list(names)}


def to(member, name="p", **fields):
    return propagation(name, placement={"clusterAffinity": named(member)}, **fields)


def field(key, operator, *values):
    return {"fieldSelector": {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}}


def weighted(*entries):
    listed = [{"targetCluster": named(*names), "weight": weight} for names, weight in entries]
    return {"weightPreference": {"staticWeightList": listed}}


def override(name="o", namespace="default", selector=WEB, target=None, **overriders):
    kind = "OverridePolicy" if namespace else "ClusterOverridePolicy"
    rules = [{"targetCluster": target, "overriders": overriders}]
    spec = {"resourceSelectors": [selector] if selector else [], "overrideRules": rules}
    return document("policy.karmada.io/v1alpha1", kind, name, namespace, spec=spec)


@cases(
    ("winner", "loser"),
    {
        "namespaced beats any cluster-wide priority": (to("a", "z"), to("b", namespace=None, priority=9)),
        "priority beats exactness": (to("a", "z", selector=BY_KIND, priority=1), to("b")),
        "name beats label": (to("a", "z"), to("b", selector=BY_LABEL)),
        "label beats kind": (to("a", "z", selector=BY_LABEL), to("b", selector=BY_KIND)),
        "then the first name": (to("a", "first"), to("b", "second")),
        "another namespace is out of reach": (to("a", "z"), to("b", namespace="other", priority=9)),
        "the version must be equal": (to("a", "z"), to("b", selector=WEB | {"apiVersion": "apps/v1beta2"})),
        "with a name, labels are not consulted": (
            to("a", "z", selector=WEB | {"labelSelector": {"matchLabels": {"no": "such"}}}),
            to("b", selector=BY_LABEL),
        ),
    },
)
def test_precedence(winner, loser):
    for policies in ((winner, loser), (loser, winner)):
        assert Planned(web(labels={"tier": "front"}), *policies).shares == {"a": 6}


@cases(("preemption", "member"), {"the owner keeps it": ("Never", "a"), "unless a rival preempts": ("Always", "b")})
def test_an_object_that_has_an_owner(preemption, member):
    marks = {"propagationpolicy.karmada.io/namespace": "default", "propagationpolicy.karmada.io/name": "old"}
    planned = Planned(web(annotations=marks), to("a", "old"), to("b", "new", priority=1, preemption=preemption))
    assert planned.shares == {member: 6}


@cases(
    ("affinity", "members"),
    {
        "none means all": ({}, "abc"),
        "exclude wins": (named("a", "b") | {"exclude": ["a"]}, "b"),
        "parts are ANDed": ({"labelSelector": {"matchLabels": {"env": "prod"}}} | field("provider", "In", "aws"), "a"),
        "one zone is enough for In": (field("zone", "In", "eu-2"), "a"),
        "one zone is too many for NotIn": (field("zone", "NotIn", "eu-2"), "bc"),
    },
)
def test_cluster_affinity(affinity, members):
    planned = Planned(web(), *CLUSTERS, propagation(placement={"clusterAffinity": affinity}))
    assert planned.shares == dict.fromkeys(members, 6)


@cases(
    ("scheduling", "replicas", "shares"),
    {
        "an empty block divides equally": ({}, 6, {"a": 2, "b": 2, "c": 2}),
        "an unlisted cluster gets nothing": (weighted(("a", 1), ("b", 2)), 9, {"a": 3, "b": 6}),
        "the largest matching weight counts": (weighted(("ab", 1), ("a", 2)), 9, {"a": 6, "b": 3}),
        "if no entry matches, all weigh 1": (weighted(("x", 5)), 3, {"a": 1, "b": 1, "c": 1}),
        "excess goes to the others": (weighted(("a", 1), ("c", 9)), 10, {"a": 6, "c": 4}),
        "dynamic weight follows room": (DYNAMIC, 6, {"a": 3, "b": 2, "c": 1}),
        "aggregated takes the roomiest": (AGGREGATED, 12, {"a": 12}),
        "aggregated is proportional in its prefix": (AGGREGATED, 15, {"a": 9, "b": 6}),
        "nothing partial": (DYNAMIC, 25, {}),
        "duplicated checks room": ({"replicaSchedulingType": "Duplicated"}, 6, {"a": 6, "b": 6}),
    },
)
def test_division(scheduling, replicas, shares):
    policy = propagation(placement={"replicaScheduling": scheduling})
    assert Planned(web(replicas), policy, cores={"a": 12, "b": 8, "c": 4}).shares == shares


@cases(
    ("cores", "present", "shares"),
    {
        "the first that takes it all wins": ({"a": 9, "b": 9}, {}, {"a": 6}),
        "one that is too small is passed over": ({"a": 5, "b": 9}, {}, {"b": 6}),
        "nothing returns by itself": ({"a": 9, "b": 9}, {"b": 6}, {"b": 6}),
    },
)
def test_ordered_affinities(cores, present, shares):
    terms = [named(name) | {"affinityName": name} for name in "ab"]
    policy = propagation(placement={"clusterAffinities": terms, "replicaScheduling": DYNAMIC})
    assert Planned(web(), policy, cores=cores, present=present).shares == shares


def test_overflow_tiers_fill_in_order():
    terms = [named("a") | {"affinityName": "own", "overflowAffinities": [named("b") | {"affinityName": "cloud"}]}]
    policy = propagation(placement={"clusterAffinities": terms, "replicaScheduling": DYNAMIC})
    assert Planned(web(), policy, cores={"a": 4, "b": 50}).shares == {"a": 4, "b": 2}


def test_duplicated_spread_takes_the_roomiest():
    policy = propagation(placement={"spreadConstraints": [{"minGroups": 2, "maxGroups": 2}]})
    assert Planned(web(), policy, cores={"a": 7, "b": 9, "c": 8}).shares == {"b": 6, "c": 6}


def test_static_weights_keep_to_the_spread():
    spread = [{"spreadByField": "provider", "minGroups": 2}]
    scheduling = weighted(("a", 100), ("b", 1))
    policy = propagation(placement={"spreadConstraints": spread, "replicaScheduling": scheduling})
    assert Planned(web(), *CLUSTERS, policy).shares == {"a": 5, "b": 1}


def test_tolerations_open_a_tainted_cluster():
    tainted = [cluster("a", taints=[taint("edge")]), cluster("b", taints=[taint("other")])]
    policy = propagation(placement={"clusterTolerations": [{"key": "edge", "operator": "Exists"}]})
    assert Planned(web(), *tainted, policy).shares == {"a": 6, "c": 6}


def test_workload_anti_affinity_parts_those_with_the_same_label():
    pair = [with_metadata(deployment(name, 2, "1"), labels={"group": "x"}) for name in ("one", "two")]
    rule = {"antiAffinity": {"groupByLabelKey": "group"}}
    policy = propagation(selector=BY_KIND, placement={"workloadAffinity": rule, "replicaScheduling": AGGREGATED})
    planned = Planned(*pair, policy, cores={"a": 50, "b": 5})
    assert [each.clusters for each in planned.result.workloads] == [{"a": 2}, {"b": 2}]


@cases(
    ("placement", "members"),
    {
        "every allowed cluster, even when divided": ({"replicaScheduling": {}}, ["a", "b", "c"]),
        "the first group that has a cluster": ({"clusterAffinities": [named("gone"), named("b"), named("c")]}, ["b"]),
        "no more than the spread allows": ({"spreadConstraints": [{"maxGroups": 2}]}, ["a", "b"]),
    },
)
def test_an_object_without_pods(placement, members):
    policy = propagation(selector={"apiVersion": "v1", "kind": "ConfigMap"}, placement=placement)
    assert Planned(document("v1", "ConfigMap", "s", "default"), policy).result.objects[0].clusters == members


def test_an_object_without_pods_that_goes_nowhere_gets_a_warning():
    placement = {"spreadConstraints": [{"spreadByField": "cluster", "minGroups": 4, "maxGroups": 4}]}
    policy = propagation(selector={"apiVersion": "v1", "kind": "ConfigMap"}, placement=placement)
    [warning] = Planned(document("v1", "ConfigMap", "s", "default"), policy).warnings
    assert warning.startswith("ConfigMap default/s goes nowhere")


def test_dependencies_follow_the_workload():
    uses = deployment("web", 1, "1", volumes=[{"name": "v", "configMap": {"name": "used"}}])
    maps = [document("v1", "ConfigMap", name, "default") for name in ("used", "unused")]
    planned = Planned(uses, *maps, service("web", {"app": "web"}), to("a", propagateDeps=True))
    assert planned.objects_in("a").keys() == {"Deployment/web", "ConfigMap/used", "Service/web"}
    assert planned.objects_in("b") == {}


@cases(
    ("name", "value"),
    {
        "failover": ("failover", {"application": {"statePreservation": {"rules": [{"aliasLabelName": "a"}]}}}),
        "suspension": ("suspension", {"dispatchingOnClusters": {"clusterNames": ["a"]}}),
        "another scheduler": ("schedulerName", "mine"),
        "no dependencies": ("propagateDeps", False),
    },
)
def test_an_unhonoured_field_is_named(name, value):
    (warning,) = Planned(web(), propagation(**{name: value})).warnings
    assert f"PropagationPolicy default/p: spec.{name}" in warning and "is not honoured" in warning


def test_a_servers_defaults_need_no_warning():
    policy = propagation(conflictResolution="Abort", preemption="Never", schedulerName="default-scheduler")
    assert Planned(web(), policy).warnings == []


@cases(
    ("placement", "words"),
    {
        "both affinities": ({"clusterAffinity": {}, "clusterAffinities": [named("a")]}, "spec.placement: give"),
        "an unknown field key": ({"clusterAffinity": field("rack", "In", "1")}, "matchExpressions[0].key"),
        "a weight of 0": ({"replicaScheduling": weighted(("a", 0))}, "staticWeightList[0].weight"),
        "crossed limits": ({"spreadConstraints": [{"minGroups": 3, "maxGroups": 2}]}, "[0]: maxGroups is less"),
    },
)
def test_a_bad_placement_is_refused(placement, words):
    message = refusal(web(), propagation(placement=placement))
    assert "PropagationPolicy default/p" in message
    assert words in message


@cases(
    ("before", "component", "operator", "value", "after"),
    {
        "a port is no tag": ("host:5000/app", "Tag", "replace", "2", "host:5000/app:2"),
        "a folder is no registry": ("team/app:1", "Registry", "replace", "r.example", "r.example/team/app:1"),
        "add appends": ("r.example/app:1", "Registry", "add", ":443", "r.example:443/app:1"),
        "remove a registry": ("localhost/app:1", "Registry", "remove", "", "app:1"),
        "remove a tag": ("app:1", "Tag", "remove", "", "app"),
        "a digest stays": ("app@sha256:ab", "Repository", "replace", "team/new", "team/new@sha256:ab"),
        "a digest for a tag": ("app:1", "Tag", "replace", "sha256:ab", "app@sha256:ab"),
    },
)
def test_image_overrider(before, component, operator, value, after):
    workload = web()
    workload["spec"]["template"]["spec"]["containers"][0]["image"] = before
    change = {"component": component, "operator": operator, "value": value}
    planned = Planned(workload, propagation(), override(target=named("a"), imageOverrider=[change]))
    assert [planned.container_in(name)["image"] for name in "ab"] == [after, before]


def test_overrides_apply_cluster_wide_first_then_vaguer_then_by_name():
    def adds(name, **fields):
        return override(name, argsOverrider=[{"containerName": "main", "operator": "add", "value": [name]}], **fields)

    policies = [adds("b"), adds("a"), adds("y", selector=BY_KIND), adds("z", namespace=None), adds("x", namespace="no")]
    assert Planned(web(), propagation(), *policies).container_in("a")["args"] == ["z", "y", "a", "b"]


def test_replace_and_remove_skip_absent_labels_and_plaintext_comes_last():
    labels = [
        {"operator": "replace", "value": {"kept": "new", "absent": "x"}},
        {"operator": "remove", "value": {"gone": "", "never": ""}},
    ]
    policy = override(
        plaintext=[{"path": "/metadata/annotations/a~1b", "operator": "replace", "value": "last"}],
        annotationsOverrider=[{"operator": "add", "value": {"a/b": "first"}}],
        labelsOverrider=labels,
    )
    metadata = Planned(web(labels={"kept": "old", "gone": "x"}), propagation(), policy).web_in("a")["metadata"]
    assert (metadata["labels"], metadata["annotations"]) == ({"kept": "new"}, {"a/b": "last"})


@cases(("syntax", "codec"), {"JSON": ("json", (json.dumps, json.loads)), "YAML": ("yaml", (yaml.dump, yaml.safe_load))})
def test_field_overrider_patches_a_document_in_a_string(syntax, codec):
    write, read = codec
    settings = document("v1", "ConfigMap", "s", "default", data={"file": write({"db": {"host": "x", "port": 1}})})
    selector = {"apiVersion": "v1", "kind": "ConfigMap"}
    change = {"fieldPath": "/data/file", syntax: [{"subPath": "/db/host", "operator": "replace", "value": "y"}]}
    planned = Planned(settings, propagation(selector=selector), override(selector=None, fieldOverrider=[change]))
    assert read(planned.objects_in("a")["ConfigMap/s"]["data"]["file"]) == {"db": {"host": "y", "port": 1}}


def test_room_is_counted_for_the_overridden_pod():
    path = "/spec/template/spec/containers/0/resources/requests/cpu"
    larger = override(target=named("a"), plaintext=[{"path": path, "operator": "replace", "value": "10"}])
    policy = propagation(placement={"replicaScheduling": {}})
    assert Planned(web(12), policy, larger).shares == {"a": 2, "b": 5, "c": 5}


def test_an_override_of_replicas_counts_when_duplicated_and_is_named_when_divided():
    fewer = override(target=named("a"), plaintext=[{"path": "/spec/replicas", "operator": "replace", "value": 1}])
    assert Planned(web(), propagation(), fewer).shares == {"a": 1, "b": 6, "c": 6}
    divided = Planned(web(), propagation(placement={"replicaScheduling": {}}), fewer)
    assert divided.web_in("a")["spec"]["replicas"] == 2
    assert "/spec/replicas is not honoured" in divided.warnings[0]


def test_the_one_rule_form_is_read():
    policy = override(target=named("b"), labelsOverrider=[{"operator": "add", "value": {"k": "v"}}])
    planned = Planned(web(), propagation(), policy | {"spec": policy["spec"]["overrideRules"][0]})
    assert [planned.web_in(name)["metadata"].get("labels") for name in "ab"] == [None, {"k": "v"}]


@cases(
    ("path", "words"),
    {"a missing place": ("/spec/no/such", "cannot replace /spec/no/such"), "the name": ("/metadata/name", "cannot be")},
)
def test_an_override_that_cannot_apply_is_an_error(path, words):
    message = refusal(web(), propagation(), override(plaintext=[{"path": path, "operator": "replace", "value": "x"}]))
    assert "OverridePolicy default/o: for Deployment default/web in a" in message
    assert words in message
