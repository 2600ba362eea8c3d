"""The pods of Ray's kinds against the real operator's: when they start, and after an edit or the loss of a pod."""

import re
from typing import NamedTuple

import pytest

from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.simulation import simulate
from tests.support.builders import document, node, pod_spec, with_metadata, with_spec
from tests.support.cluster import Cluster
from tests.support.made_pods import made
from tests.support.peers import at_rest
from tests.support.ray import (
    CLUSTER,
    GROUP,
    KUBERAY,
    VERSION,
    cluster_spec,
    group,
    ray_cluster,
    ray_job,
    ray_service,
    settled,
)

HOST = "ray.io/replica-host-index"
MARKS = [CLUSTER, GROUP, HOST, "ray.io/node-type", "ray.io/worker-group-replica-index", "ray.io/is-ray-node"]
MARKS += [
    "app.kubernetes.io/created-by",
    "app.kubernetes.io/name",
    "job-name",
    "ray.io/originated-from-cr-name",
    "team",
]
TWO, LARGER = group("a", 2), group("a", 2, "2")
SMALL = cluster_spec(TWO)
SCALING = {"enableInTreeAutoscaling": True}
RECREATE = {"upgradeStrategy": {"type": "Recreate"}}
STOPPABLE = {"shutdownAfterJobFinishes": True}
TOLERANT = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
NOWHERE = {"nodeSelector": {"pool": "none"}}


class Case(NamedTuple):
    first: dict
    edit: dict | None = None
    lost: dict | None = None
    """The labels of the pod that is deleted."""
    beside: tuple = ()


CASES = {
    "head-alone": Case(ray_cluster()),
    "groups": Case(ray_cluster(TWO, group("b", 1, "50m", pod={"memory": "1Mi", **TOLERANT}, labels={"team": "x"}))),
    "clamped": Case(ray_cluster(group("a", 0, minReplicas=2), group("b", 5, maxReplicas=1), group("c", 0))),
    "hosts": Case(ray_cluster(group("a", 2, numOfHosts=3))),
    "autoscaler": Case(ray_cluster(group("a", 2, minReplicas=1), **SCALING)),
    "sized-autoscaler": Case(ray_cluster(autoscalerOptions={"resources": {"limits": {"cpu": "2"}}}, **SCALING)),
    "suspended": Case(ray_cluster(TWO, suspend=True), ray_cluster(TWO, suspend=False)),
    "suspending": Case(ray_cluster(TWO), ray_cluster(TWO, suspend=True)),
    "suspending-a-group": Case(ray_cluster(TWO, group("b", 1)), ray_cluster(TWO | {"suspend": True}, group("b", 1))),
    "managed-elsewhere": Case(ray_cluster(TWO, managedBy="kueue.x-k8s.io/multikueue")),
    "growing": Case(ray_cluster(TWO), ray_cluster(group("a", 3, "2"))),
    "shrinking": Case(ray_cluster(TWO), ray_cluster(group("a", 0))),
    "shrinking-autoscaled": Case(ray_cluster(TWO, **SCALING), ray_cluster(group("a", 0), **SCALING)),
    "dropping-a-group": Case(ray_cluster(TWO), ray_cluster()),
    "edited": Case(ray_cluster(TWO), ray_cluster(LARGER)),
    "recreated": Case(ray_cluster(TWO, **RECREATE), ray_cluster(LARGER, **RECREATE)),
    "not-recreated": Case(ray_cluster(TWO, **RECREATE), ray_cluster(group("a", 3, pod=TOLERANT), **RECREATE)),
    "lost-head": Case(ray_cluster(TWO), lost={GROUP: "headgroup"}),
    "lost-worker": Case(ray_cluster(TWO), lost={"ray.io/worker-group-replica-index": "0"}),
    "lost-host": Case(
        ray_cluster(group("a", 2, numOfHosts=2)), lost={"ray.io/worker-group-replica-index": "1", HOST: "0"}
    ),
    "job": Case(ray_job(SMALL)),
    "job-unready": Case(ray_job(cluster_spec(group("a", 1, pod=NOWHERE)))),
    "job-own-submitter": Case(ray_job(SMALL, submitterPodTemplate={"spec": pod_spec("250m", restartPolicy="Never")})),
    "job-sidecar": Case(ray_job(SMALL, submissionMode="SidecarMode"), lost={GROUP: "headgroup"}),
    "job-http": Case(ray_job(SMALL, submissionMode="HTTPMode")),
    "job-interactive": Case(ray_job(SMALL, submissionMode="InteractiveMode")),
    "job-borrowing": Case(ray_job(clusterSelector={CLUSTER: "shared"}), beside=(ray_cluster(TWO, name="shared"),)),
    "job-resumed": Case(ray_job(SMALL, suspend=True, **STOPPABLE), ray_job(SMALL, suspend=False, **STOPPABLE)),
    "job-suspending": Case(ray_job(SMALL, **STOPPABLE), ray_job(SMALL, suspend=True, **STOPPABLE)),
    "job-edited": Case(ray_job(SMALL), ray_job(cluster_spec(group("a", 3, "2")))),
    "service-resized": Case(ray_service(SMALL), ray_service(cluster_spec(group("a", 3)))),
    "service-with-a-group-more": Case(ray_service(SMALL), ray_service(cluster_spec(TWO, group("b", 1)))),
    # No Serve application ever runs here, so the new cluster does not take over. In the plan it must lack room.
    "service-upgraded": Case(ray_service(SMALL), ray_service(cluster_spec(group("a", 2, "2", pod=NOWHERE)))),
    "service-not-upgraded": Case(
        ray_service(SMALL, upgradeStrategy={"type": "None"}),
        ray_service(cluster_spec(LARGER), upgradeStrategy={"type": "None"}),
    ),
    "service-suspending": Case(ray_service(SMALL), ray_service(SMALL, suspend=True)),
}
NODE = node("large", "500", "1Ti", resources={"pods": "500"})


def summary(pods, earlier=()):
    """With each cluster's drawn suffix left out. `kept` pods are among the `earlier` ones."""

    def of(some):
        return sorted((_undrawn(each) for each in made(some, MARKS)), key=str)

    uids = {each["metadata"]["uid"] for each in earlier}
    return {
        "kept": of(each for each in pods if each["metadata"]["uid"] in uids),
        "new": of(each for each in pods if each["metadata"]["uid"] not in uids),
    }


def _undrawn(pod):
    marks = {key: re.sub(r"^w-\w{5}$", "w-*", value) for key, value in pod["marks"].items()}
    return {key: value for key, value in pod.items() if key != "name"} | {"marks": marks}


def pods_in(dump):
    return [each for each in dump if each["kind"] == "Pod"]


def is_lost(pod, case):
    return case.lost and case.lost.items() <= pod["metadata"]["labels"].items()


def predicted_next(dump, case):
    """The pod to be lost is given a node of its own, which is then lost."""
    moved = [
        with_spec(each, nodeName="doomed") if each["kind"] == "Pod" and is_lost(each, case) else each for each in dump
    ]
    edit = [case.edit] if case.edit else []
    plan, after = settled(
        *moved, *([node("doomed", "9")] if case.lost else []), *edit, lose=["doomed"] if case.lost else []
    )
    remade = {each.name for each in plan.pods if not each.already_pending}
    earlier = [each for each in pods_in(after) if each["metadata"]["name"] not in remade]
    return summary(pods_in(after), earlier)


@pytest.mark.parametrize("name", CASES)
def test_a_plan_makes_the_pods_that_the_real_operator_made(name):
    case, recorded = CASES[name], KUBERAY.recorded()[name]

    _, dump = settled(NODE, *case.beside, case.first)

    assert summary(pods_in(dump))["new"] == recorded["first"]
    if case.edit or case.lost:
        assert predicted_next(dump, case) == recorded["then"]


def in_namespace(obj, name):
    return with_metadata(obj, namespace=name)


def let_serve(cluster, name):
    """Say what the operator would once the Serve applications ran."""
    kind = f"{VERSION}/RayService"
    if service := cluster.get(kind, "w", name):
        status = {"activeServiceStatus": service["status"]["pendingServiceStatus"], "pendingServiceStatus": None}
        cluster.patch(kind, "w", {"status": status}, name, "status")


@pytest.mark.cluster
@pytest.mark.slow
def test_the_real_operator_does_what_is_recorded(monkeypatch):
    def census():
        pods = [each for each in cluster.list("Pod") if "deletionTimestamp" not in each["metadata"]]
        return sorted((each["metadata"]["uid"], each["status"]["phase"]) for each in pods)

    def dumps():
        kinds = [*(f"{VERSION}/Ray{each}" for each in ("Cluster", "Job", "Service")), "Job", "Pod"]
        objects = [each for kind in kinds for each in cluster.list(kind) if "deletionTimestamp" not in each["metadata"]]
        return {
            name: [in_namespace(each, "default") for each in objects if each["metadata"]["namespace"] == name]
            for name in CASES
        }

    KUBERAY.folder()
    monkeypatch.setattr("moorage.sandbox.kubelet._JOB_SECONDS", 3600)  # A submitter that ends takes its job along.
    with ControlPlane() as plane, simulate(plane):
        KUBERAY.start(plane)
        plane.start_controller_manager(["job", "garbagecollector"])
        plane.start_scheduler({})
        cluster = Cluster(plane)
        cluster.create(NODE)
        for name, case in CASES.items():
            cluster.create(document("v1", "Namespace", name))
            for each in (*case.beside, case.first):
                cluster.create(in_namespace(each, name))
        cluster.wait_until(census)
        at_rest(census, 8)
        for name in CASES:
            let_serve(cluster, name)
        at_rest(census, 3)
        before = dumps()
        for name, case in CASES.items():
            if case.edit:
                cluster.patch(f"{VERSION}/{case.edit['kind']}", "w", {"spec": case.edit["spec"]}, name)
            for pod in (each for each in pods_in(before[name]) if is_lost(each, case)):
                cluster.delete("Pod", pod["metadata"]["name"], name)
        at_rest(census, 10)
        after = dumps()

    seen = {name: {"first": summary(pods_in(before[name]))["new"]} for name in CASES}
    changed = {name: case for name, case in CASES.items() if case.edit or case.lost}
    for name in changed:
        seen[name]["then"] = summary(pods_in(after[name]), pods_in(before[name]))
    KUBERAY.record(seen)
    assert seen == KUBERAY.recorded()
    for name, case in CASES.items():
        assert predicted_next([NODE, *before[name]], case) == seen[name].get(
            "then", {"kept": seen[name]["first"], "new": []}
        ), name
