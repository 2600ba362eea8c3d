"""`prepare` against a real API server and controller manager. Each case has a namespace of its own."""

import time

import pytest

from moorage.sandbox.controlplane import ControlPlane
from tests.support.cluster import ApiError, Cluster
from tests.workloads.cases import (
    GPU,
    HIGH,
    REFUSAL_CASES,
    REQUEST_CASES,
    SANDBOX,
    WEB,
    cpu,
    limit_range,
    repelling,
    spread,
)
from tests.workloads.documents import claim_spec, document, new_pods, node, of_kind, prepared, typed, workload

pytestmark = pytest.mark.cluster

CONTROLLERS = (
    "deployment replicaset replicationcontroller statefulset daemonset job disruption resourcequota ephemeral-volume"
)
# Labels whose values are the controllers' own hashes and uids.
OPAQUE = ("pod-template-hash", "controller-revision-hash", "controller-uid", "batch.kubernetes.io/controller-uid")
NODES = [
    node("plain"),
    node("ssd", {"disk": "ssd"}),
    node("tainted", taints=[{"key": "gpu", "effect": "NoSchedule"}]),
    node("discouraged", taints=[{"key": "gpu", "effect": "PreferNoSchedule"}]),
    node("cordoned", taints=[{"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}]),
    node("offline", taints=[{"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"}]),
]
SHARED = [HIGH, SANDBOX, *NODES]


@pytest.fixture(scope="module")
def real():
    with ControlPlane() as plane:
        plane.start_controller_manager(CONTROLLERS.split())
        cluster = Cluster(plane)
        for each in SHARED:
            cluster.create(each)
        yield cluster


@pytest.fixture
def namespace(real):
    return real.call("POST", real.path("Namespace"), {"metadata": {"generateName": "case-"}})["metadata"]["name"]


def moved(value, namespace):
    """The documents, in `namespace`."""
    if isinstance(value, list):
        return [moved(each, namespace) for each in value if each not in SHARED]
    if isinstance(value, dict):
        return {key: namespace if key == "namespace" else moved(each, namespace) for key, each in value.items()}
    return value


def create(real, obj):
    stored = real.create(obj)
    if obj["kind"] == "ResourceQuota":
        where = obj["metadata"]["name"], obj["metadata"]["namespace"]
        real.wait_until(lambda: "used" in real.get("ResourceQuota", *where)["status"], "the quota's status")
        # Admission reads quotas from a cache, whose progress nothing shows.
        time.sleep(0.1)
    return stored


def assert_settles_at(real, observe, wanted):
    try:
        real.wait_until(lambda: observe() == wanted, timeout=10)
    except TimeoutError:
        assert observe() == wanted


ADMISSION_CASES = {name: (documents, None) for name, (documents, _) in REQUEST_CASES.items()} | REFUSAL_CASES


@pytest.mark.parametrize(("documents", "reason"), ADMISSION_CASES.values(), ids=list(ADMISSION_CASES))
def test_admission(real, namespace, documents, reason):
    documents = moved(documents, namespace)
    ours = prepared(*SHARED, *documents)
    stored, refusals = [], {}
    for each in documents:
        try:
            stored.append(create(real, each))
        except ApiError as error:
            refusals[each["metadata"]["name"]] = str(error).replace('\\"', '"')

    assert [each.pod.metadata.name for each in ours.refused] == list(refusals)
    assert [each.spec for each in new_pods(ours)] == [each.spec for each in typed(stored) if each.kind == "Pod"]
    assert reason is None or reason in refusals["p"]


RICH = {
    "limits": {GPU: "1"},
    "priorityClassName": "high",
    "runtimeClassName": "sandbox",
    "affinity": repelling(labelSelector={}, matchLabelKeys=["app"]),
    "topologySpreadConstraints": [spread(labelSelector={}, matchLabelKeys=["apps.kubernetes.io/pod-index"])],
}
STATEFUL = {
    "volumeClaimTemplates": [{"metadata": {"name": "data", "labels": {"tier": "db"}}, "spec": claim_spec()}],
    "pod": RICH
    | {
        "volumes": [
            {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("2Gi")}}},
            {"name": "data", "emptyDir": {}},
        ]
    },
}
BRIEFLY = {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
WORKLOAD_CASES = {
    "Deployment": workload("Deployment", replicas=3, pod=RICH),
    "ReplicaSet": workload("ReplicaSet", replicas=2),
    "ReplicationController": workload("ReplicationController", replicas=2),
    "ordered StatefulSet": workload("StatefulSet", replicas=3),
    "parallel StatefulSet": workload(
        "StatefulSet", replicas=2, podManagementPolicy="Parallel", ordinals={"start": 4}, **STATEFUL
    ),
    "DaemonSet": workload("DaemonSet", pod={"tolerations": [BRIEFLY]}),
    "DaemonSet on the host's network": workload("DaemonSet", pod={"hostNetwork": True}),
    "DaemonSet with a selector": workload("DaemonSet", pod={"nodeSelector": {"disk": "ssd"}}),
    "Job": workload("Job", parallelism=3, completions=2),
    "Indexed Job": workload("Job", parallelism=2, completions=5, completionMode="Indexed"),
}


def summary(objects, with_names):
    """What a scheduler sees of pods and claims, less what a controller draws at random."""
    return sorted(
        (
            (
                each.metadata.name if with_names else "",
                each.metadata.controller and each.metadata.controller.kind,
                sorted((key, "" if key in OPAQUE else value) for key, value in each.metadata.labels.items()),
                each.spec,
            )
            for each in objects
        ),
        key=repr,
    )


@pytest.mark.parametrize("given", WORKLOAD_CASES.values(), ids=list(WORKLOAD_CASES))
def test_expansion(real, namespace, given):
    documents = moved([limit_range(default=cpu("2"), defaultRequest=cpu("1")), given], namespace)
    ours = prepared(*SHARED, *documents)
    # With no scheduler, a pod that waits for another is never made.
    wanted = [each for each in new_pods(ours) if each.key not in ours.deferred]
    wanted += of_kind(ours, "PersistentVolumeClaim")
    named = given["kind"] == "StatefulSet"
    for each in documents:
        create(real, each)

    def dump(*kinds):
        return [each for kind in kinds for each in real.list(kind, namespace)]

    assert wanted
    assert_settles_at(real, lambda: summary(typed(dump("Pod", "PersistentVolumeClaim")), named), summary(wanted, named))
    again = prepared(*SHARED, *dump(*{given["kind"], "ReplicaSet", "Pod", "PersistentVolumeClaim"}))
    assert [each.key for each in new_pods(again)] == list(ours.deferred)
    assert again.warnings == []


def test_a_scaled_dump_makes_pods_like_the_controllers(real, namespace):
    documents = moved(
        [
            workload(
                "Deployment",
                pod={"topologySpreadConstraints": [spread(labelSelector=WEB, matchLabelKeys=["pod-template-hash"])]},
            )
        ],
        namespace,
    )
    real.create(documents[0])
    pods = real.wait_until(lambda: real.list("Pod", namespace))
    [deployment] = real.list("Deployment", namespace)
    deployment["spec"]["replicas"] = 2

    [made] = new_pods(prepared(deployment, *real.list("ReplicaSet", namespace), *pods))

    [theirs] = typed(pods)
    assert (made.spec, made.metadata.labels) == (theirs.spec, theirs.metadata.labels)
    assert made.metadata.owner_references == theirs.metadata.owner_references


BUDGETS = [
    {"minAvailable": 1},
    {"minAvailable": 4},
    {"minAvailable": "30%"},
    {"maxUnavailable": 1},
    {"maxUnavailable": 3},
    {"maxUnavailable": "50%"},
    {"maxUnavailable": "100%"},
    {},
]


@pytest.mark.parametrize(("kind", "spec"), [("Deployment", {"replicas": 5}), ("Job", {"parallelism": 5})])
def test_budget_status(real, namespace, kind, spec):
    real.create(moved(workload(kind, **spec), namespace))
    real.wait_until(lambda: len(real.list("Pod", namespace)) == 5)
    for each in real.list("Pod", namespace)[:3]:
        ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
        real.patch("Pod", each["metadata"]["name"], ready, namespace, "status")
    budgets = [
        document("PodDisruptionBudget", f"b{index}", {"namespace": namespace}, spec={"selector": WEB, **rule})
        for index, rule in enumerate(BUDGETS)
    ]
    ours = prepared(*budgets, *(each for kind in (kind, "ReplicaSet", "Pod") for each in real.list(kind, namespace)))
    for each in budgets:
        real.create(each)

    def theirs():
        stored = real.list("PodDisruptionBudget", namespace)
        return [each["status"]["disruptionsAllowed"] for each in stored if each["status"].get("conditions")]

    assert_settles_at(real, theirs, [each.status.disruptions_allowed for each in of_kind(ours, "PodDisruptionBudget")])
