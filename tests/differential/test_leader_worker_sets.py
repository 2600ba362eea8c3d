"""Updates of LeaderWorkerSets against the real controller, without the feature gate for `maxUnavailable`."""

import pytest

import moorage
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.lws_controller import LwsController
from moorage.sandbox.simulation import simulate
from tests.support.builders import document, node, with_metadata
from tests.support.cluster import Cluster
from tests.support.peers import LWS, at_rest

VERSION, PREFIX = "leaderworkerset.x-k8s.io/v1", "leaderworkerset.sigs.k8s.io/"
KIND = f"{VERSION}/LeaderWorkerSet"
GROUPS, SIZE, TOO_MANY = 3, 2, 100
# The node's cores, and the set after the edit. An old pod has one core.
CASES = {
    "in-place": (6, {}),
    "two-down": (6, {"cores": TOO_MANY, "maxUnavailable": 2}),
    "surge": (8, {"maxSurge": 1, "maxUnavailable": 0}),
    "surge-without-room": (6, {"maxSurge": 1, "maxUnavailable": 1}),
    "partition": (6, {"partition": 2}),
    "more-below-a-partition": (10, {"cores": TOO_MANY, "replicas": 5, "partition": 4}),
    "larger-above-a-partition": (12, {"size": 3, "replicas": 5, "partition": 4}),
    "smaller-above-a-partition": (10, {"size": 1, "replicas": 5, "partition": 4}),
}


def manifest(name, image, cores=1, replicas=GROUPS, size=SIZE, **limits):
    container = {"name": "main", "image": image, "resources": {"requests": {"cpu": str(cores)}}}
    template = {"spec": {"nodeSelector": {"case": name}, "containers": [container]}}
    spec = {
        "replicas": replicas,
        "leaderWorkerTemplate": {"size": size, "workerTemplate": template},
        "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": limits},
    }
    return document(VERSION, "LeaderWorkerSet", "llm", name, spec=spec)


def edit(name):
    return manifest(name, "new", **CASES[name][1])


def node_for(name):
    return node(name, str(CASES[name][0]), labels={"case": name})


def running(name):
    stored = with_metadata(manifest(name, "old"), uid="llm")
    spec = stored["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"] | {"nodeName": name}
    yield from (node_for(name), stored)
    for group in range(GROUPS):
        for worker in range(SIZE):
            labels = {f"{PREFIX}name": "llm", f"{PREFIX}group-index": str(group), f"{PREFIX}worker-index": str(worker)}
            yield with_metadata(document("v1", "Pod", f"llm-{group}" + "-1" * worker, name, labels, spec=spec), uid="p")


def predicted(plan, name):
    """The pods that run in the end, and how many groups are new."""
    first = {each["metadata"]["name"] for each in running(name) if each["kind"] == "Pod"}
    kept = {each for each in first if f"{name}/{each}" not in plan.removed}
    [rollout] = [each for each in plan.rollouts if each.namespace == name]
    placed = {each.name for each in plan.pods if each.namespace == name and each.node}
    return {"running": sorted(kept | placed), "updated": rollout.updated}


@pytest.mark.parametrize("name", CASES)
def test_an_update_ends_as_it_did_with_the_real_controller(name):
    plan = moorage.plan(moorage.load(objects=[*running(name), edit(name)]))

    assert predicted(plan, name) == LWS.recorded()[name]


def census(cluster):
    seen = {name: {"running": [], "updated": 0} for name in CASES}
    for each in cluster.list("Pod"):
        meta = each["metadata"]
        if each["status"]["phase"] == "Running" and "deletionTimestamp" not in meta:
            own, is_leader = seen[meta["namespace"]], meta["labels"][f"{PREFIX}worker-index"] == "0"
            own["running"].append(meta["name"])
            own["updated"] += is_leader and each["spec"]["containers"][0]["image"] == "new"
    return seen


@pytest.mark.cluster
@pytest.mark.slow
def test_the_real_controller_does_what_is_recorded(monkeypatch):
    async def stand_aside(*_):
        return None

    LWS.folder()
    monkeypatch.setattr(LwsController, "reconcile", stand_aside)
    with ControlPlane() as plane, simulate(plane):
        LWS.start(plane)
        plane.start_controller_manager(["statefulset", "garbagecollector"])
        plane.start_scheduler({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1})
        cluster = Cluster(plane)
        cluster.wait_until(lambda: "Serving webhook server" in plane.log(LWS.program).read_text(), "its webhooks")
        for name in CASES:
            for each in (document("v1", "Namespace", name), node_for(name), manifest(name, "old")):
                cluster.create(each)
        at_rest(lambda: census(cluster), 5)
        cluster.wait_until(lambda: all(len(each["running"]) == GROUPS * SIZE for each in census(cluster).values()))
        dump = [each for kind in ("Node", KIND, "StatefulSet", "Pod") for each in cluster.list(kind)]
        for name in CASES:
            cluster.patch(KIND, "llm", {"spec": edit(name)["spec"]}, name)
        seen = at_rest(lambda: census(cluster))

    LWS.record(seen)
    assert seen == LWS.recorded()
    # The old template may have to be read back from the pods.
    for given in (dump, [each for each in dump if each["kind"] in ("Node", "Pod")]):
        plan = moorage.plan(moorage.load(objects=[*given, *map(edit, CASES)]))
        assert {name: predicted(plan, name) for name in CASES} == seen
