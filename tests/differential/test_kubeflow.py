"""Kubeflow's jobs against the real operators: the pods that they make, and what an edit or an eviction leaves."""

import threading
from typing import NamedTuple

import pytest

import moorage
from moorage.api.pod import Pod
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.kubelet import RUN_TIME
from moorage.sandbox.simulation import simulate
from moorage.workloads.preparation import prepare
from tests.support.builders import document, node, with_metadata, with_spec
from tests.support.cluster import Cluster
from tests.support.kubeflow import KINDS, MPI_OPERATOR, PREFIX, TRAINING_OPERATOR, V1, V2, job, operating, require
from tests.support.live import ALONE, NAME, Installation, condition
from tests.support.made_pods import made, predicted
from tests.support.peers import at_rest
from tests.workloads.documents import typed

LABELS = [PREFIX + each for each in ("job-name", "job-role", "operator-name", "replica-type", "replica-index")]
LABELS += ["job-name"]
LED, LAUNCHED = {"Master": 1, "Worker": 2}, {"Launcher": 1, "Worker": 2}
LINGER = "example.com/linger"
CLEAN = {"cleanPodPolicy": "Running"}
WAITS = {"launcherCreationPolicy": "WaitForWorkersReady"}


class Case(NamedTuple):
    kind: str
    roles: dict
    options: dict = {}
    evicts: str = ""
    """How the name of the pod begins, after the job's."""
    edit: dict | None = None
    """New counts, or else new fields of the spec."""


CASES = {
    "torch": Case("PyTorchJob", LED, evicts="worker-1"),
    "torch-never": Case("PyTorchJob", LED, {"restart": "Never", "runPolicy": CLEAN}, "worker-1"),
    "torch-defaults": Case("PyTorchJob", {"Master": None, "Worker": None}, edit={"Master": 1, "Worker": 3}),
    "torch-elastic": Case("PyTorchJob", {"Worker": 3}, {"elasticPolicy": {"minReplicas": 1}}, edit={"Worker": 1}),
    "torch-suspended": Case("PyTorchJob", LED, edit={"runPolicy": {"suspend": True}}),
    "torch-resumed": Case("PyTorchJob", LED, {"runPolicy": {"suspend": True}}, edit={"runPolicy": {"suspend": False}}),
    "torch-elsewhere": Case("PyTorchJob", LED, {"runPolicy": {"managedBy": "kueue.x-k8s.io/multikueue"}}),
    "torch-host": Case("PyTorchJob", {"Worker": 1}, {"pod": {"hostNetwork": True}}),
    "tf": Case("TFJob", {"Chief": 1, "PS": 2, "Worker": 2, "Evaluator": 1}, {"runPolicy": CLEAN}, "ps-0"),
    "tf-on-failure": Case("TFJob", {"Worker": 2}, {"restart": "OnFailure", "runPolicy": CLEAN}, "worker-1"),
    "tf-exit-code": Case("TFJob", {"Worker": 2}, {"restart": "ExitCode"}, "worker-1"),
    "tf-dynamic": Case("TFJob", {"ps": 1, "worker": 2}, {"enableDynamicWorker": True}, "worker-1"),
    "tf-host": Case("TFJob", {"Worker": 1}, {"pod": {"hostNetwork": True}}),
    "xgboost": Case("XGBoostJob", LED, {"restart": "OnFailure"}, "worker-0"),
    "xgboost-exit-code": Case("XGBoostJob", LED, {"restart": "ExitCode"}, "worker-0"),
    "xgboost-host": Case("XGBoostJob", {"Master": 1}, {"pod": {"hostNetwork": True}}),
    "jax": Case("JAXJob", {"Worker": 2}, {"runPolicy": CLEAN}, "worker-1"),
    "jax-host": Case("JAXJob", {"Worker": 1}, {"pod": {"hostNetwork": True}}),
    "paddle": Case("PaddleJob", {"Master": 2, "Worker": 2}, evicts="master-1"),
    "paddle-host": Case("PaddleJob", {"Worker": 1}, {"pod": {"hostNetwork": True}}),
    "old-mpi": Case("MPIJob", LAUNCHED, {"version": V1}, "worker-0"),
    "old-mpi-exit-code": Case("MPIJob", LAUNCHED, {"version": V1, "restart": "ExitCode"}, "worker-0"),
    "old-mpi-lead": Case("MPIJob", LAUNCHED, {"version": V1, "runPolicy": CLEAN}, "launcher"),
    "old-mpi-smaller": Case("MPIJob", LAUNCHED, {"version": V1}, edit={"Launcher": 1, "Worker": 1}),
    "mpi": Case("MPIJob", LAUNCHED, evicts="worker-0"),
    "mpi-no-workers": Case("MPIJob", {"Launcher": None}),
    "mpi-lead": Case("MPIJob", LAUNCHED, evicts="launcher"),
    "mpi-no-retry": Case("MPIJob", LAUNCHED, {"runPolicy": CLEAN | {"backoffLimit": 0}}, "launcher"),
    "mpi-waits": Case("MPIJob", LAUNCHED, WAITS, edit={"Launcher": 1, "Worker": 3}),
    "mpi-as-worker": Case("MPIJob", LAUNCHED, {"runLauncherAsWorker": True}, "worker-1"),
    "mpi-smaller": Case("MPIJob", LAUNCHED, edit={"Launcher": 1, "Worker": 1}),
    "mpi-suspended": Case("MPIJob", LAUNCHED, edit={"runPolicy": {"suspend": True}}),
}


def manifest(name, roles=None):
    case = CASES[name]
    options = case.options | {"pod": {"schedulerName": NAME} | case.options.get("pod", {})}
    made = job(case.kind, roles or case.roles, name, cpu="10m", **options)
    for each in made["spec"][KINDS[case.kind][0]].values():
        each["template"]["metadata"] = {"annotations": {RUN_TIME: "1h"}}
    return made


def edited(name):
    edit = CASES[name].edit
    return with_spec(manifest(name), **edit) if "runPolicy" in edit else manifest(name, edit)


def peer_of(name):
    return MPI_OPERATOR if manifest(name)["apiVersion"] == V2 else TRAINING_OPERATOR


def stem(name):
    return name.partition("-launcher")[0] + "-launcher" if "-launcher" in name else name


def host_ports(name):
    pods = [each for each in prepare(typed([manifest(name)])).objects if type(each) is Pod]
    return sorted(port.host_port for pod in pods for port in pod.spec.containers[0].ports if port.host_port)


def outcome(name):
    """Of the case's edit or eviction, on a cluster in which each pod has a node of its own."""
    case, stored = CASES[name], with_metadata(manifest(name), uid=name)
    first = [each for each in prepare(typed([stored])).objects if type(each) is Pod]
    nodes, pods = [node("spare")], []
    for each in first:
        meta = each.metadata
        owner = {"apiVersion": stored["apiVersion"], "kind": case.kind, "name": name, "uid": name, "controller": True}
        spec = {"nodeName": meta.name, "containers": [{"name": "main"}]}
        running = document("v1", "Pod", meta.name, "default", meta.labels, spec=spec, status={"phase": "Running"})
        pods.append(with_metadata(running, uid=meta.name, ownerReferences=[owner]))
        nodes.append(node(meta.name, resources={"ephemeral-storage": "10Gi"}))
    lost = [each.metadata.name for each in first if case.evicts and each.metadata.name.startswith(victim(name))]
    plan = moorage.plan(
        moorage.load(objects=[*nodes, stored, *pods, *([edited(name)] if case.edit else [])]), drain=lost
    )
    kept = {each.metadata.name for each in first if each.key not in plan.removed} - set(lost)
    running = sorted(map(stem, kept | {each.name for each in plan.pods if each.node}))
    harmed = plan.disruption.harmed if plan.disruption else []
    return {"running": running, "failed": any(each.cause == "job" for each in harmed)}


def victim(name):
    return f"{name}-{CASES[name].evicts}"


@pytest.mark.parametrize("name", CASES)
def test_the_pods_are_those_that_the_real_operator_made(name):
    recorded = peer_of(name).recorded()[name]

    assert predicted([manifest(name)], LABELS) == recorded["pods"]
    assert host_ports(name) == recorded["hostPorts"]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.evicts or case.edit])
def test_an_edit_or_an_eviction_ends_as_it_did_with_the_real_operator(name):
    assert outcome(name) == peer_of(name).recorded()[name]["then"]


def kind_of(obj):
    return f"{obj['apiVersion']}/{obj['kind']}"


def pods_of(cluster, name):
    return cluster.list("Pod", labelSelector=f"{PREFIX}job-name={name}")


def running(cluster, name):
    pods = [each for each in pods_of(cluster, name) if "deletionTimestamp" not in each["metadata"]]
    return sorted(stem(each["metadata"]["name"]) for each in pods if each["status"]["phase"] == "Running")


def holds(cluster, obj, type_):
    stored = {"status": {}} | cluster.get(kind_of(obj), obj["metadata"]["name"])
    return condition(stored, type_).get("status") == "True"


def census(cluster):
    return sorted((each["metadata"]["uid"], each["status"]["phase"]) for each in cluster.list("Pod"))


def first_look(cluster, name):
    pods = pods_of(cluster, name)
    ports = (port for pod in pods for port in pod["spec"]["containers"][0].get("ports", ()))
    return {"pods": made(pods, LABELS), "hostPorts": sorted(port["hostPort"] for port in ports if "hostPort" in port)}


def evict_slowly(cluster, kubelet_paused, prefixes):
    """The operator sees each pod terminate, and then fail. Left to chance, it would miss either now and then."""
    names = [name for each in cluster.list("Pod") if (name := each["metadata"]["name"]).startswith(prefixes)]

    def finalizers(name):
        return cluster.get("Pod", name)["metadata"].get("finalizers", [])

    kubelet_paused.set()
    for name in names:
        cluster.patch("Pod", name, {"metadata": {"finalizers": [*finalizers(name), LINGER]}})
        cluster.delete("Pod", name, grace_seconds=300)
    at_rest(lambda: census(cluster), 8)
    kubelet_paused.clear()
    at_rest(lambda: census(cluster), 8)
    for name in names:
        cluster.patch("Pod", name, {"metadata": {"finalizers": [each for each in finalizers(name) if each != LINGER]}})


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.parametrize("peer", [TRAINING_OPERATOR, MPI_OPERATOR], ids=lambda each: each.project)
def test_the_real_operator_does_what_is_recorded(peer):
    require(peer)
    names, kubelet_paused = [name for name in CASES if peer_of(name) is peer], threading.Event()
    with (
        ControlPlane() as plane,
        simulate(plane, kubelet_paused),
        operating(peer, plane),
        Installation(Cluster(plane)) as installed,
    ):
        cluster = installed.cluster
        plane.start_controller_manager(["job", "garbagecollector"])
        installed.start(ALONE)
        cluster.create(node("n", "64", "64Gi", resources={"ephemeral-storage": "100Gi"}))
        for name in names:
            cluster.create(manifest(name))
        cluster.wait_until(lambda: running(cluster, names[-1]), "the last job's pods")
        at_rest(lambda: census(cluster), 5)
        seen = {name: first_look(cluster, name) for name in names}
        kinds = {"Node", "Job", "Pod", *(kind_of(manifest(name)) for name in names)}
        dump = [each for kind in sorted(kinds) for each in cluster.list(kind)]

        victims = tuple(victim(name) for name in names if CASES[name].evicts)
        evict_slowly(cluster, kubelet_paused, victims)
        for name in (name for name in names if CASES[name].edit):
            cluster.patch(kind_of(manifest(name)), name, {"spec": edited(name)["spec"]})
        at_rest(lambda: census(cluster), 15)
        for name in names:
            seen[name]["then"] = {"running": running(cluster, name), "failed": holds(cluster, manifest(name), "Failed")}

    peer.record(seen)
    assert seen == peer.recorded()
    assert moorage.plan(moorage.load(objects=dump)).pods == []


@pytest.mark.cluster
@pytest.mark.slow
@pytest.mark.parametrize(
    ("peer", "kind", "roles", "options"),
    [(TRAINING_OPERATOR, "PyTorchJob", LED, {}), (MPI_OPERATOR, "MPIJob", {"Launcher": 1, "Worker": 3}, WAITS)],
    ids=["training-operator", "mpi-operator"],
)
def test_a_real_job_is_bound_whole_or_not_at_all_and_runs_to_its_end(peer, kind, roles, options):
    require(peer)
    wanted = job(kind, roles, pod={"schedulerName": NAME}, **options)
    if kind == "MPIJob":
        wanted["spec"]["mpiReplicaSpecs"]["Worker"]["restartPolicy"] = "OnFailure"
        wanted["spec"]["mpiReplicaSpecs"]["Worker"]["template"] = {
            "metadata": {"annotations": {RUN_TIME: "1h"}},
            "spec": wanted["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["spec"],
        }
    with ControlPlane() as plane, simulate(plane), operating(peer, plane), Installation(Cluster(plane)) as installed:
        cluster = installed.cluster
        plane.start_controller_manager(["job"])
        installed.start(ALONE)
        for each in (node("a"), node("b"), wanted):
            cluster.create(each)

        def reasons():
            return [condition(each).get("reason") for each in pods_of(cluster, "fit")]

        cluster.wait_until(lambda: reasons() == ["Unschedulable"] * 3, "three pods that wait")
        assert not at_rest(lambda: [each for each in pods_of(cluster, "fit") if "nodeName" in each["spec"]], 3)
        for each in (node("c"), node("d")):
            cluster.create(each)
        cluster.wait_until(lambda: holds(cluster, wanted, "Succeeded"), "the job's end")
