"""Clusternet's Subscription."""

from tests.support.builders import document, namespace, service, taint
from tests.support.fleet_policies import WEB, Planned, cases, cluster, web

CLUSTERS = [
    cluster("a", {"env": "prod", "own": "yes"}),
    cluster("b", {"env": "prod"}),
    cluster("c", {"env": "test"}),
]
CORES = {"a": 12, "b": 8, "c": 4}
ALL = {"clusterAffinity": {}}
STATIC = {"schedulingStrategy": "Dividing"}


def subscriber(weight=None, **labels):
    return {"clusterAffinity": {"matchLabels": labels}, "weight": weight}


def subscription(*subscribers, feeds=(WEB,), **spec):
    spec |= {"subscribers": list(subscribers), "feeds": list(feeds)}
    return document("apps.clusternet.io/v1alpha1", "Subscription", "s", "default", spec=spec)


def dynamic(**fields):
    return STATIC | {"dividingScheduling": {"type": "Dynamic", "dynamicDividing": fields}}


@cases(
    ("policy", "replicas", "shares"),
    {
        "replication is the default": (subscription(subscriber(env="prod")), 3, {"a": 3, "b": 3}),
        "subscribers are ORed": (subscription(subscriber(own="yes"), subscriber(env="test")), 3, {"a": 3, "c": 3}),
        "weights add up": (
            subscription(subscriber(1, env="prod"), subscriber(1, own="yes"), **STATIC),
            9,
            {"a": 6, "b": 3},
        ),
        "without weights, equal": (subscription(ALL, **STATIC), 6, {"a": 2, "b": 2, "c": 2}),
        "dynamic follows room": (subscription(ALL, **dynamic(strategy="Spread")), 6, {"a": 3, "b": 2, "c": 1}),
        "binpack takes few": (subscription(ALL, **dynamic(strategy="Binpack")), 6, {"a": 6}),
        "maxClusters holds": (subscription(ALL, **dynamic(maxClusters=2)), 20, {"a": 12, "b": 8}),
        "nothing partial": (subscription(ALL, **dynamic()), 25, {}),
        "each subgroup gives minClusters, or all it has": (
            subscription(
                subscriber(env="prod") | {"subGroupStrategy": {"minClusters": 1}},
                subscriber(env="test") | {"subGroupStrategy": {"minClusters": 2}},
                schedulingBySubGroup=True,
            ),
            2,
            {"a": 2, "c": 2},
        ),
    },
)
def test_shares(policy, replicas, shares):
    assert Planned(web(replicas), *CLUSTERS, policy, cores=CORES).shares == shares


def test_tolerations_open_a_tainted_cluster():
    tainted = [cluster("a", taints=[taint("edge")]), cluster("b", taints=[taint("other")])]
    policy = subscription(ALL, clusterTolerations=[{"key": "edge", "operator": "Exists"}])
    assert Planned(web(), *tainted, policy).shares == {"a": 6, "c": 6}


def test_feeds_reach_other_namespaces_and_go_to_every_subscriber():
    feeds = [
        {"apiVersion": "v1", "kind": "Namespace", "name": "shop"},
        {"apiVersion": "v1", "kind": "Service", "name": "door", "namespace": "shop"},
        WEB | {"namespace": "shop"},
    ]
    objects = [namespace("shop"), service("door", {"app": "other"}, namespace="shop"), web(1, namespace="shop")]
    planned = Planned(*objects, *CLUSTERS, subscription(subscriber(env="prod"), feeds=feeds, **STATIC))
    assert planned.objects_in("a").keys() == {"Namespace/shop", "Service/door", "Deployment/web"}
    assert planned.objects_in("b").keys() == {"Namespace/shop", "Service/door"}
    assert planned.objects_in("c") == {}


def test_a_feed_without_a_namespace_means_the_subscriptions_own():
    assert Planned(web(namespace="other"), subscription(ALL)).workload.message == "no policy selects it"


@cases(
    ("objects", "words"),
    {
        "a field": ([subscription(ALL, **dynamic(preferredClusters=[]))], "preferredClusters is not honoured"),
        "a missing feed": ([subscription(ALL, feeds=[WEB, WEB | {"name": "db"}])], "names Deployment db, which is not"),
        "an override": (
            [subscription(ALL), document("apps.clusternet.io/v1alpha1", "Localization", "l", "default")],
            "Localization default/l is not honoured",
        ),
    },
)
def test_what_has_no_effect_is_named(objects, words):
    (warning,) = Planned(web(), *objects).warnings
    assert words in warning
