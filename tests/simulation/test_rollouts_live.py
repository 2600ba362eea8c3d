"""Predicted roll-outs against the real controllers and kube-scheduler. Each case has its own namespace and nodes."""

import copy
import time

import pytest

import moorage
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.simulation import simulate
from tests.support.builders import HOSTNAME, REQUIRED, node, with_metadata
from tests.support.cluster import Cluster
from tests.support.tutorials import ROOT, run_tutorial
from tests.workloads.documents import document, workload

pytestmark = pytest.mark.cluster

CONTROLLERS = ["deployment", "replicaset", "statefulset", "daemonset", "resourcequota"]
KINDS = ("Node", "ResourceQuota", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Pod")
QUIET_SECONDS = 2
# The server completes or rewrites each of these.
DEFAULTED = {
    "ports": [{"containerPort": 80}],
    "readinessProbe": {"httpGet": {"port": 80}, "initialDelaySeconds": 0},
    "env": [
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "CPU", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}},
        {"name": "EMPTY", "value": ""},
    ],
    "volumeMounts": [{"name": "settings", "mountPath": "/settings", "readOnly": False}],
}
VOLUMES = [{"name": "settings", "configMap": {"name": "c"}}, {"name": "tmp", "emptyDir": {"sizeLimit": "1024Mi"}}]


def repelling(**term):
    term |= {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "web"}}}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}


def case(kind, stalls, before="1", after=None, *, pod=None, pods_allowed=None, pace=None, replicas=3, **spec):
    """`before` and `after` are a pod's cores, on nodes with 4, 4 and 3."""
    if pace:
        limits = {"rollingUpdate": dict(zip(("maxSurge", "maxUnavailable"), pace, strict=True))}
        spec["strategy" if kind == "Deployment" else "updateStrategy"] = limits
    if kind != "DaemonSet":
        spec["replicas"] = 3
    pod = {"requests": {"cpu": before}, "volumes": VOLUMES, "serviceAccountName": "web", **(pod or {})}
    old = workload(kind, pod=pod, **spec)
    old["spec"]["template"]["spec"]["containers"][0] |= DEFAULTED
    new = copy.deepcopy(old)
    [container] = new["spec"]["template"]["spec"]["containers"]
    container["env"].append({"name": "MODE", "value": "new"})
    container["resources"]["requests"]["cpu"] = after or before
    if kind != "DaemonSet":
        new["spec"]["replicas"] = replicas
    return old, new, stalls, pods_allowed


CASES = {
    "roomy": case("Deployment", False, "0.5"),
    "repelling": case("Deployment", True, pod=repelling()),
    "repelling-one-down": case("Deployment", False, pod=repelling(), pace=(0, 1)),
    "repelling-by-revision": case("Deployment", False, pod=repelling(matchLabelKeys=["pod-template-hash"])),
    "full": case("Deployment", True, "3"),
    "full-recreate": case("Deployment", False, "3", strategy={"type": "Recreate"}),
    "full-and-fewer": case("Deployment", False, "3", replicas=2),
    "more": case("Deployment", False, replicas=5),
    "too-large": case("Deployment", True, "3", "5", pace=(1, 1)),
    "quota": case("Deployment", True, pods_allowed="3"),
    "set-full": case("StatefulSet", False, "3"),
    "set-too-large": case("StatefulSet", True, "3", "5"),
    "set-partition": case("StatefulSet", False, "3", updateStrategy={"rollingUpdate": {"partition": 1}}),
    "daemons-full": case("DaemonSet", False, "3"),
    "daemons-too-large": case("DaemonSet", True, "3", "4", pace=(0, 2)),
    "daemons-surge": case("DaemonSet", False, pace=(1, 0)),
    "daemons-surge-full": case("DaemonSet", True, "3", pace=(1, 0)),
}


def placed(manifest, name):
    manifest = copy.deepcopy(with_metadata(manifest, namespace=name))
    manifest["spec"]["template"]["spec"]["nodeSelector"] = {"case": name}
    return manifest


def census(cluster):
    """For each case: its new pods that run, its old ones that do, and its other pods."""
    counts = {name: [0, 0, 0] for name in CASES}
    for each in cluster.list("Pod"):
        runs = each["status"]["phase"] == "Running" and "deletionTimestamp" not in each["metadata"]
        is_old = each["spec"]["containers"][0]["env"][-1]["name"] != "MODE"
        counts[each["metadata"]["namespace"]][is_old if runs else 2] += 1
    return counts


def prediction(plan, name):
    [rollout] = [each for each in plan.rollouts if each.namespace == name]
    pending = [each for each in plan.pods if each.namespace == name and "nodes are available" in (each.message or "")]
    return [rollout.updated, 3 - sum(key.startswith(f"{name}/") for key in plan.removed), len(pending)]


def test_roll_outs_end_as_predicted():
    with ControlPlane() as plane, simulate(plane):
        plane.start_controller_manager(CONTROLLERS)
        plane.start_scheduler({"podInitialBackoffSeconds": 1, "podMaxBackoffSeconds": 1})
        cluster = Cluster(plane)
        for name, (old, _, _, pods_allowed) in CASES.items():
            cluster.create(document("Namespace", name))
            for index, cpu in enumerate("443"):
                cluster.create(node(f"{name}-{index}", cpu, labels={"case": name}))
            cluster.create(placed(old, name))
            if pods_allowed:
                cluster.create(
                    document("ResourceQuota", "q", {"namespace": name}, spec={"hard": {"pods": pods_allowed}})
                )
        cluster.wait_until(lambda: all(each == [0, 3, 0] for each in census(cluster).values()), "the old pods")
        cluster.wait_until(lambda: cluster.get("ResourceQuota", "q", "quota")["status"].get("used") == {"pods": "3"})
        dump = [each for kind in KINDS for each in cluster.list(kind)]
        olds, news = ([placed(each[side], name) for name, each in CASES.items()] for side in (0, 1))

        unchanged = moorage.plan(moorage.load(objects=[*dump, *olds]))
        assert (unchanged.rollouts, unchanged.removed, unchanged.pods) == ([], [], [])
        plan = moorage.plan(moorage.load(objects=[*dump, *news]))
        assert {each.namespace: each.stalled for each in plan.rollouts} == {name: CASES[name][2] for name in CASES}

        for each in news:
            cluster.patch(each["kind"], "web", {"spec": each["spec"]}, each["metadata"]["namespace"])
        predicted = {name: prediction(plan, name) for name in CASES}
        deadline = time.monotonic() + 60
        while census(cluster) != predicted and time.monotonic() < deadline:
            time.sleep(0.2)
        # Nothing marks a stall but that nothing more happens.
        time.sleep(QUIET_SECONDS)
        assert census(cluster) == predicted

        midway = moorage.plan(moorage.load(objects=[each for kind in KINDS for each in cluster.list(kind)]))
        assert (midway.rollouts, midway.removed, midway.summary.placed) == ([], [], 0)


def test_the_worked_example():
    run_tutorial(ROOT / "docs/reference/rollouts.md")
