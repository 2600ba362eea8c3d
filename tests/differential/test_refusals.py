"""A plan calls a manifest `refused` just where `kubectl apply` fails on a real API server."""

import json
import subprocess
from copy import deepcopy

import pytest

import moorage
from moorage.planning.snapshot import snapshot
from tests.support.builders import (
    claim,
    deployment,
    document,
    namespace,
    node,
    pod,
    pod_spec,
    repelled_by,
    service,
    storage_class,
    term,
    volume,
    with_metadata,
    with_spec,
    workload,
)

pytestmark = pytest.mark.cluster

SIZE, POD, MAIN = "spec.resources.requests.storage", "spec.template.spec", "containers.0"
WEB = deployment("x", 1, "1")
SET = with_spec(
    workload("StatefulSet", "x"),
    serviceName="x",
    volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim("x")["spec"]}],
)
JOB = document("batch/v1", "Job", "x", "default", spec={"template": {"spec": pod_spec("1", restartPolicy="Never")}})
INDEXED = with_spec(JOB, completionMode="Indexed", completions=2, parallelism=2)
SUSPENDED = with_spec(JOB, suspend=True)
POLICY = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
BARE, GATED = pod("x", "1", nodeName="n"), pod("x", "1", schedulingGates=[{"name": "a"}], nodeSelector={"a": "b"})
BOUND = {"phase": "Bound", "capacity": {"storage": "2Gi"}}
FIXED_SIZE, ELASTIC, CLASSLESS = (claim("x", "2Gi", each) | {"status": BOUND} for each in ("fixed", "elastic", ""))
CLASSES = [storage_class("fixed"), storage_class("elastic") | {"allowVolumeExpansion": True}]
PRIORITY = document("scheduling.k8s.io/v1", "PriorityClass", "x", value=5)
RUNTIME = document("node.k8s.io/v1", "RuntimeClass", "x", handler="a")
DRIVER = document("storage.k8s.io/v1", "CSIDriver", "x", spec={"podInfoOnMount": False})
QUOTA = document("v1", "ResourceQuota", "x", "default", spec={"hard": {"pods": "99"}, "scopes": ["Terminating"]})
RELABELLED = {"spec.selector.matchLabels.app": "y", "spec.template.metadata.labels.app": "y"}
ENV = [{"name": "A", "value": "b"}]
TOLERATIONS = [{"key": "a", "operator": "Exists"}]

EDITS = [
    *((workload(kind, "x"), RELABELLED) for kind in ("Deployment", "ReplicaSet", "StatefulSet")),
    (WEB, {"spec.replicas": 2, f"{POD}.{MAIN}.image": "b"}),
    (SET, {"spec.replicas": 2, f"{POD}.{MAIN}.image": "b", "spec.revisionHistoryLimit": 3}),
    (SET, {"spec.serviceName": "y"}),
    (SET, {"spec.podManagementPolicy": "Parallel"}),
    (SET, {"spec.podManagementPolicy": "OrderedReady"}),
    (SET, {f"spec.volumeClaimTemplates.0.{SIZE}": "2Gi"}),
    (SET, {f"spec.volumeClaimTemplates.0.{SIZE}": "1024Mi"}),
    (SET, {"spec.volumeClaimTemplates.0.metadata.labels": {"a": "b"}}),
    (JOB, {"spec.parallelism": 2, "spec.backoffLimit": 1, "spec.suspend": True}),
    (JOB, {"spec.completions": 2}),
    (JOB, {"spec.completionMode": "Indexed"}),
    (JOB, {"spec.podFailurePolicy": POLICY}),
    (with_spec(JOB, podFailurePolicy=POLICY), {"spec.backoffLimit": 1}),
    (INDEXED, {"spec.completions": 3}),
    (INDEXED, {"spec.completions": 3, "spec.parallelism": 3}),
    (INDEXED, {"spec.backoffLimitPerIndex": 1}),
    *(
        (job, edit)
        for job in (JOB, SUSPENDED, SUSPENDED | {"status": {"startTime": "2025-01-01T00:00:00Z"}})
        for edit in (
            {f"{POD}.{MAIN}.image": "b"},
            {f"{POD}.{MAIN}.env": ENV},
            {f"{POD}.nodeSelector": {"a": "b"}},
            {f"{POD}.tolerations": TOLERATIONS},
            {f"{POD}.affinity": repelled_by(term("x"))},
            {"spec.template.metadata": {"annotations": {"a": "b"}}},
        )
    ),
    *(
        (each, edit)
        for each in (BARE, GATED)
        for edit in (
            {f"spec.{MAIN}.image": "b", "metadata.labels": {"a": "b"}},
            {f"spec.{MAIN}.resources.requests.cpu": "2"},
            {f"spec.{MAIN}.resources.requests.cpu": "1000m"},
            {"spec.nodeSelector": {"a": "b", "c": "d"}},
            {"spec.nodeSelector": {"a": "c"}},
            {"spec.tolerations": TOLERATIONS},
            {"spec.affinity": repelled_by(term("x"))},
            {"spec.schedulerName": "other"},
            {"spec.schedulingGates": []},
            {"spec.schedulingGates": [{"name": "b"}]},
            {"spec.activeDeadlineSeconds": 9},
        )
    ),
    (with_spec(BARE, activeDeadlineSeconds=5), {"spec.activeDeadlineSeconds": 9}),
    *((each, {SIZE: size}) for each in (FIXED_SIZE, ELASTIC, CLASSLESS) for size in ("1Gi", "2048Mi", "3Gi")),
    (claim("x", "2Gi", "elastic"), {SIZE: "3Gi"}),
    (claim("x", "4Gi", "elastic") | {"status": BOUND}, {SIZE: "3Gi"}),
    (ELASTIC, {"spec.storageClassName": "fixed"}),
    (ELASTIC, {"spec.accessModes": ["ReadWriteMany"]}),
    (ELASTIC, {"spec.volumeMode": "Block"}),
    (claim("x"), {"spec.volumeName": "b"}),
    (with_spec(claim("x"), volumeName="a"), {"spec.volumeName": "b"}),
    (volume("x"), {"spec.capacity.storage": "2Gi", "spec.persistentVolumeReclaimPolicy": "Delete"}),
    (volume("x"), {"spec.csi.volumeHandle": "b"}),
    (volume("x"), {"spec.volumeMode": "Block"}),
    *(
        (each, {"spec.nodeAffinity": volume("x", zone="b")["spec"]["nodeAffinity"]})
        for each in (volume("x"), volume("x", zone="a"))
    ),
    (storage_class("x"), {"provisioner": "example.com/other"}),
    (storage_class("x"), {"parameters": {"a": "b"}}),
    (storage_class("x"), {"reclaimPolicy": "Retain"}),
    (storage_class("x"), {"reclaimPolicy": "Delete", "allowVolumeExpansion": True}),
    (storage_class("x"), {"volumeBindingMode": "Immediate"}),
    (PRIORITY, {"value": 6}),
    (PRIORITY, {"preemptionPolicy": "Never"}),
    (PRIORITY, {"description": "b"}),
    (RUNTIME, {"handler": "b"}),
    (RUNTIME, {"overhead": {"podFixed": {"cpu": "1"}}}),
    (DRIVER, {"spec.attachRequired": False}),
    (DRIVER, {"spec.storageCapacity": True}),
    (QUOTA, {"spec.scopes": ["NotTerminating"]}),
    (QUOTA, {"spec.hard.pods": "98"}),
    (service("x", {"a": "b"}), {"spec.clusterIP": "None"}),
    (service("x", {"a": "b"}), {"spec.selector.a": "c"}),
    (node("x", providerID="a://b"), {"spec.providerID": "a://c"}),
    (node("x"), {"spec.providerID": "a://c"}),
]


def edited(original, edit):
    manifest = deepcopy({key: value for key, value in original.items() if key != "status"})
    for path, value in edit.items():
        *holders, last = (int(each) if each.isdigit() else each for each in path.split("."))
        holder = manifest
        for each in holders:
            holder = holder[each]
        holder[last] = value
    return manifest


def listed(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def applied(cluster, manifests, *flags):
    """The names of those that the server takes."""
    plane = cluster.plane
    command = [plane.binaries / "kubectl", f"--kubeconfig={plane.kubeconfig}", f"--cache-dir={plane.folder / 'cache'}"]
    command += ["apply", "--validate=false", "-o", "name", "-f", "-", *flags]
    done = subprocess.run(command, input=listed(manifests), capture_output=True, text=True, check=False)
    return {line.partition("/")[2] for line in done.stdout.split()}


def refused(*objects):
    findings = moorage.plan(moorage.load(objects=objects)).findings
    return {each.object.rpartition("/")[2] for each in findings if each.code == "refused"}


def test_edits(own_cluster):
    cases = {f"e{n}": (with_metadata(original, name=f"e{n}"), edit) for n, (original, edit) in enumerate(EDITS)}
    dump = [own_cluster.create(each) for each in (node("n"), *CLASSES, *(each for each, _ in cases.values()))]
    manifests = [edited(*each) for each in cases.values()]

    theirs, ours = cases.keys() - applied(own_cluster, manifests), refused(*dump, *manifests)

    assert {name: (cases[name][0]["kind"], cases[name][1], name in theirs) for name in ours ^ theirs} == {}
    assert len(cases) / 3 < len(theirs) < len(cases) * 2 / 3
    # A snapshot knows less, and so may miss one, but must invent none.
    cut_down = snapshot(moorage.load(objects=dump)._manifests)
    assert refused(cut_down, *manifests) <= theirs
    unchanged = [edited(each, {}) for each, _ in cases.values()]
    assert refused(*dump, *unchanged) == refused(cut_down, *unchanged) == set()


def exposed(kind, ports=1, **spec):
    return with_spec(
        service("x", {}), type=kind, ports=[{"name": f"p{n}", "port": 80 + n} for n in range(ports)], **spec
    )


CONFIG = document("v1", "ConfigMap", "x")
CONTROLLER = with_spec(WEB, selector={"app": "x"}) | {"apiVersion": "v1", "kind": "ReplicationController"}
COUNTED = {
    "count/deployments.apps": [WEB] * 3,
    "count/jobs.batch": [JOB] * 3,
    "count/replicasets.apps": [workload("ReplicaSet", "x")] * 3,
    "replicationcontrollers": [CONTROLLER] * 3,
    "services": [exposed("ClusterIP")] * 3,
    "services.loadbalancers": [exposed(each) for each in ("LoadBalancer", "NodePort", "LoadBalancer", "LoadBalancer")],
    "services.nodeports": [
        exposed("NodePort", 3),
        exposed("LoadBalancer", 3, allocateLoadBalancerNodePorts=False),
        exposed("LoadBalancer", 2),
        exposed("NodePort"),
    ],
    "configmaps": [CONFIG] * 3,
    "secrets": [document("v1", "Secret", "x"), CONFIG] * 3,
    "count/networkpolicies.networking.k8s.io": [document("networking.k8s.io/v1", "NetworkPolicy", "x", spec={})] * 3,
}


def test_quotas_on_objects_and_missing_namespaces(own_cluster):
    dump, manifests = [own_cluster.create(node("n"))], []
    for number, (name, objects) in enumerate(COUNTED.items()):
        own_cluster.create(namespace(space := f"q{number}"))
        status = {"hard": {name: "2"}, "used": {name: "0"}}
        quota = document("v1", "ResourceQuota", "q", space, spec={"hard": {name: "2"}}, status=status)
        dump.append(own_cluster.create(quota))
        manifests += (with_metadata(each, name=f"{space}-{n}", namespace=space) for n, each in enumerate(objects))
    manifests.append(with_metadata(WEB, name="absent", namespace="absent"))
    dump += own_cluster.list("Namespace")

    theirs = {each["metadata"]["name"] for each in manifests} - applied(own_cluster, manifests)

    assert refused(*dump, *manifests) == theirs
    assert len(theirs) == len(COUNTED) + 2
