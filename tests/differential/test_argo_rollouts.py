"""Updates of Argo Rollouts against the real controller. Each case has a namespace, and a node with room for so many."""

import pytest

import moorage
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.simulation import simulate
from tests.support.builders import document, node, with_metadata
from tests.support.cluster import Cluster
from tests.support.peers import ARGO_ROLLOUTS, at_rest

ROLLOUT, HASH = "argoproj.io/v1alpha1/Rollout", "rollouts-pod-template-hash"
REPLICAS = 4


def weights(*numbers):
    return [{"setWeight": each} for each in numbers]


def canary(steps, surge, unavailable):
    return {"canary": {"steps": steps, "maxSurge": surge, "maxUnavailable": unavailable}}


def routed(steps, **fields):
    routing = {"trafficRouting": {"nginx": {"stableIngress": "web"}}, "stableService": "web", "canaryService": "next"}
    delay = {} if fields.get("dynamicStableScale") else {"scaleDownDelaySeconds": 1}
    return {"canary": {"steps": steps, **routing, **delay, **fields}}


def blue_green(**fields):
    return {"blueGreen": {"activeService": "web", "scaleDownDelaySeconds": 1, **fields}}


EXPERIMENT = {
    "duration": "1s",
    "scaleDownDelaySeconds": 1,
    "templates": [{"name": "a", "specRef": "canary", "replicas": 2}],
}
# With the room that each is tried in.
STRATEGIES = {
    "no-steps": (canary([], "10%", "10%"), [4, 5]),
    "even-weights": (canary(weights(25, 50), 1, 1), [4]),
    "a-weight-that-takes-one-more": (canary(weights(10), 1, 1), [4, 5]),
    "and-may-not": (canary(weights(10), 0, 1), [4]),
    "a-late-weight-that-does": (canary(weights(50, 60), 1, 1), [4]),
    "back-and-forth": (canary(weights(75, 20), 1, 1), [5]),
    "promoted": (canary([*weights(50), {"pause": {}}, *weights(60)], 1, 1), [4, 5]),
    "experiment": (canary([{"experiment": EXPERIMENT}], 0, 1), [5, 6]),
    "routed": (routed(weights(30)), [5, 7, 8]),
    "scaled": (routed([{"setCanaryScale": {"replicas": 5}}]), [8, 9]),
    "dynamic": (routed(weights(25, 50, 75), dynamicStableScale=True), [4, 5]),
    "dynamic-leap": (routed(weights(25), dynamicStableScale=True), [6, 7]),
    "dynamic-minimum": (routed(weights(25, 50, 75), dynamicStableScale=True, minPodsPerReplicaSet=2), [5, 6]),
    "blue-green": (blue_green(), [7, 8]),
    "small-preview": (blue_green(previewReplicaCount=2, autoPromotionEnabled=False), [5, 7]),
    "large-preview": (blue_green(previewReplicaCount=5), [8, 9]),
}
CASES = {f"{name}-{room}": (strategy, room) for name, (strategy, rooms) in STRATEGIES.items() for room in rooms}


def node_for(name):
    return node(name, str(CASES[name][1]), labels={"case": name})


def rollout(name, image):
    container = {"name": "main", "image": image, "resources": {"requests": {"cpu": "1"}}}
    template = {
        "metadata": {"labels": {"app": "web"}},
        "spec": {"nodeSelector": {"case": name}, "containers": [container]},
    }
    spec = {"replicas": REPLICAS, "selector": {"matchLabels": {"app": "web"}}, "strategy": CASES[name][0]}
    return document("argoproj.io/v1alpha1", "Rollout", "web", name, spec=spec | {"template": template})


def running(name):
    """The case before its update, without the ReplicaSet."""
    stored = with_metadata(rollout(name, "old"), uid="web") | {"status": {"currentPodHash": "a", "stableRS": "a"}}
    spec = stored["spec"]["template"]["spec"] | {"nodeName": name}
    owners = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-a", "uid": "a", "controller": True}]
    pods = (document("v1", "Pod", f"web-a-{n}", name, {"app": "web", HASH: "a"}, spec=spec) for n in range(REPLICAS))
    return [node_for(name), stored, *(with_metadata(each, uid="pod", ownerReferences=owners) for each in pods)]


def predicted(plan, name):
    """Its pods in the end."""
    own = [each for each in plan.pods if each.namespace == name]
    restored = sum(bool(each.node) and each.name.startswith("web-a-") for each in own)
    return {
        "new": sum(bool(each.node) for each in own) - restored,
        "old": REPLICAS + restored - sum(key.startswith(f"{name}/") for key in plan.removed),
        "pending": sum(not each.node for each in own),
    }


def planned(name):
    return moorage.plan(moorage.load(objects=[*running(name), rollout(name, "new")]))


@pytest.mark.parametrize("name", CASES)
def test_an_update_ends_as_it_did_with_the_real_controller(name):
    plan, recorded = planned(name), ARGO_ROLLOUTS.recorded()[name]

    assert predicted(plan, name) == recorded
    assert [each.stalled for each in plan.rollouts] == [recorded["pending"] > 0]


def census(cluster):
    counts = {name: {"new": 0, "old": 0, "pending": 0} for name in CASES}
    for each in cluster.list("Pod"):
        runs = each["status"]["phase"] == "Running" and "deletionTimestamp" not in each["metadata"]
        counts[each["metadata"]["namespace"]][each["spec"]["containers"][0]["image"] if runs else "pending"] += 1
    return counts


def create(cluster, name):
    cluster.create(document("v1", "Namespace", name))
    cluster.create(node_for(name))
    for service in ("web", "next"):
        spec = {"selector": {"app": "web"}, "ports": [{"port": 80}], "clusterIP": "None"}
        cluster.create(document("v1", "Service", service, name, spec=spec))
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 80}}}}
    cluster.create(
        document("networking.k8s.io/v1", "Ingress", "web", name, spec={"rules": [{"http": {"paths": [path]}}]})
    )
    cluster.create(rollout(name, "old"))


def promoted_census(cluster):
    for each in cluster.list(ROLLOUT):
        if each["status"].get("pauseConditions"):
            cluster.patch(
                ROLLOUT, "web", {"status": {"pauseConditions": None}}, each["metadata"]["namespace"], "status"
            )
    return census(cluster)


@pytest.mark.cluster
@pytest.mark.slow
def test_the_real_controller_does_what_is_recorded():
    ARGO_ROLLOUTS.folder()
    with ControlPlane() as plane, simulate(plane):
        plane.start_controller_manager(["replicaset"])
        plane.start_scheduler({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1})
        ARGO_ROLLOUTS.start(plane)
        cluster = Cluster(plane)
        for name in CASES:
            create(cluster, name)
        cluster.wait_until(
            lambda: all(each.get("status", {}).get("phase") == "Healthy" for each in cluster.list(ROLLOUT)), timeout=120
        )
        dump = [each for kind in ("Node", ROLLOUT, "ReplicaSet", "Pod") for each in cluster.list(kind)]
        for name in CASES:
            cluster.patch(ROLLOUT, "web", {"spec": rollout(name, "new")["spec"]}, name)
        seen = at_rest(lambda: promoted_census(cluster))

    ARGO_ROLLOUTS.record(seen)
    assert seen == ARGO_ROLLOUTS.recorded()
    plan = moorage.plan(moorage.load(objects=[*dump, *(rollout(name, "new") for name in CASES)]))
    assert {each.namespace: (each.updated, each.stalled) for each in plan.rollouts} == {
        name: (min(REPLICAS, each["new"]), each["pending"] > 0) for name, each in seen.items()
    }
