"""Kubeflow's jobs in a plan. Every pod takes a whole node. tests/differential has the real operators."""

import pytest

import moorage
from moorage.planning.snapshot import snapshot
from tests.support.builders import document, node, with_metadata, with_spec
from tests.support.gang_builders import bound, nodes_in, plan_of, pod_group
from tests.support.kubeflow import PREFIX, V1, job, pod_of

LED, LAUNCHED = {"Master": 1, "Worker": 3}, {"Launcher": 1, "Worker": 2}
WAITS = {"launcherCreationPolicy": "WaitForWorkersReady"}


def nodes(count):
    return [node(f"n{each}", resources={"ephemeral-storage": "10Gi"}) for each in range(count)]


def at_least(count):
    return {"runPolicy": {"schedulingPolicy": {"minAvailable": count}}}


def placed(plan):
    return {each.name.removeprefix("fit-") for each in plan.pods if each.node}


def stored(manifest, *conditions, **status):
    status["conditions"] = [{"type": each, "status": "True"} for each in conditions]
    return with_metadata(manifest, uid="fit") | {"status": status}


def running(owner, **roles):
    pods = [pod_of(owner, role, index) for role, count in roles.items() for index in range(count)]
    return [bound(pod, f"n{number}") for number, pod in enumerate(pods)]


# The job, the nodes, and how many pods are placed.
MINIMUMS = {
    "all are needed": (job("PyTorchJob", LED), 3, 0),
    "and placed when they fit": (job("PyTorchJob", LED), 4, 4),
    "of every role": (job("TFJob", {"Chief": 1, "PS": 1, "Worker": 1, "Evaluator": 1}), 3, 0),
    "minAvailable lowers that": (job("PyTorchJob", LED, **at_least(2)), 3, 3),
    "and holds": (job("PyTorchJob", LED, **at_least(3)), 2, 0),
    "but asks for no pod that never comes": (job("JAXJob", {"Worker": 2}, **at_least(5)), 2, 2),
    "an elastic job starts with minReplicas": (job("PyTorchJob", LED, elasticPolicy={"minReplicas": 1}), 2, 2),
    "and not with fewer": (job("PaddleJob", {"Worker": 4}, elasticPolicy={"minReplicas": 3}), 2, 0),
    "unless minAvailable says more": (job("PyTorchJob", LED, elasticPolicy={"minReplicas": 1}, **at_least(4)), 3, 0),
    "a launcher counts": (job("MPIJob", LAUNCHED), 2, 0),
    "in the older version too": (job("MPIJob", LAUNCHED, version=V1), 2, 0),
    "but not one that waits for its workers": (job("MPIJob", LAUNCHED, **WAITS), 2, 2),
    "whatever minAvailable says": (job("MPIJob", LAUNCHED, **WAITS, **at_least(3)), 3, 3),
}


@pytest.mark.parametrize(("manifest", "count", "expected"), MINIMUMS.values(), ids=list(MINIMUMS))
def test_a_job_is_one_gang(manifest, count, expected):
    plan = plan_of(*nodes(count), manifest)

    assert len(placed(plan)) == expected
    assert [(each.name, each.placed) for each in plan.gangs] == [("fit", expected > 0)]


def test_a_minimum_includes_the_master_even_where_it_is_dearer():
    manifest = job("PyTorchJob", LED, cpu="2", **at_least(2))
    manifest["spec"]["pytorchReplicaSpecs"] |= job("PyTorchJob", {"Master": 1})["spec"]["pytorchReplicaSpecs"]

    assert placed(plan_of(*nodes(1), manifest)) == set()


def test_a_launcher_that_waits_is_not_made_while_a_worker_has_no_node():
    plan = plan_of(*nodes(1), job("MPIJob", LAUNCHED, **WAITS))

    [launcher] = [each for each in plan.pods if "launcher" in each.name]
    assert (launcher.node, "only when every worker is ready" in launcher.message) == (None, True)


def test_under_a_pod_groups_topology_neighbouring_ranks_share_a_node():
    manifest = job("PyTorchJob", {"Worker": 11, "Master": 1}, cpu="2")
    template = manifest["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]  # The master has the same.
    template["metadata"] = {"annotations": {"scheduling.k8s.io/group-name": "g"}}

    at = nodes_in(plan_of(*nodes(6), pod_group(12, networkTopology={"mode": "soft"}), manifest))

    order = ["fit-master-0", *(f"fit-worker-{index}" for index in range(11))]
    assert len(set(at.values())) == 6
    assert [at[name] for name in order[::2]] == [at[name] for name in order[1::2]]


@pytest.mark.parametrize(("metrics", "pods"), [([], 1), ([{"type": "Resource"}], 3)])
def test_metrics_bring_the_workers_up_to_min_replicas(metrics, pods):
    policy = {"minReplicas": 3, "maxReplicas": 4, "metrics": metrics}

    assert len(placed(plan_of(*nodes(4), job("PyTorchJob", {"Worker": 1}, elasticPolicy=policy)))) == pods


@pytest.mark.parametrize(("ports", "count"), [([], 0), ([{"name": "pytorchjob-port", "containerPort": 1}], 1)])
def test_on_the_hosts_network_the_added_port_keeps_jobs_apart_unless_one_names_its_own(ports, count):
    first, second = (job("PyTorchJob", {"Worker": 1}, name, cpu="1", pod={"hostNetwork": True}) for name in "ab")
    second["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["ports"] = ports

    assert len(placed(plan_of(*nodes(1), first, second))) == 1 + count


@pytest.mark.parametrize("ending", ["Succeeded", "Failed"])
@pytest.mark.parametrize(("policy", "removed"), [("None", 0), ("Running", 2)])
def test_a_job_that_has_ended_makes_no_pod_and_cleans_up_if_asked(ending, policy, removed):
    owner = stored(job("PyTorchJob", LED, runPolicy={"cleanPodPolicy": policy}), ending)

    plan = plan_of(*nodes(4), owner, *running(owner, Worker=2))

    assert (plan.pods, len(plan.removed)) == ([], removed)


@pytest.mark.parametrize(
    ("phase", "restart", "expected"),
    [("Succeeded", "OnFailure", {1}), ("Failed", "OnFailure", {0, 1}), ("Failed", "Never", {1})],
)
def test_a_finished_pod_is_made_again_only_if_it_failed_and_may_restart(phase, restart, expected):
    failed = {"Worker": {"failed": int(phase == "Failed")}}
    owner = stored(job("TFJob", {"Worker": 2}, restart=restart, enableDynamicWorker=True), replicaStatuses=failed)

    plan = plan_of(*nodes(2), owner, bound(pod_of(owner, "Worker", 0), "n0", phase))

    assert placed(plan) == {f"worker-{index}" for index in expected}


@pytest.mark.parametrize(("count", "expected"), [(3, set()), (4, {"worker-2", "worker-3"})])
def test_a_fragment_adds_workers_together_or_not_at_all(count, expected):
    owner = stored(job("JAXJob", {"Worker": 2}))
    fragment = job("JAXJob", {}) | {"spec": {"jaxReplicaSpecs": {"Worker": {"replicas": 4}}}}

    assert placed(plan_of(*nodes(count), owner, *running(owner, Worker=2), fragment)) == expected


@pytest.mark.parametrize(("count", "expected"), [(3, set()), (4, {"worker-2", "worker-3"})])
def test_new_workers_join_the_pod_group_that_the_operator_keeps(count, expected):
    owner = stored(job("JAXJob", {"Worker": 2}))
    pods = [with_metadata(each, annotations={"scheduling.k8s.io/group-name": "g"}) for each in running(owner, Worker=2)]
    group = with_metadata(pod_group(2), uid="g", ownerReferences=pods[0]["metadata"]["ownerReferences"])

    plan = plan_of(*nodes(count), owner, group, *pods, job("JAXJob", {"Worker": 4}))

    assert (placed(plan), [each.name for each in plan.gangs]) == (expected, ["g"])


def test_jobs_of_two_kinds_may_share_a_name():
    first, second = stored(job("XGBoostJob", {"Master": 1})), stored(job("PyTorchJob", {"Worker": 1}))

    plan = plan_of(*nodes(2), first, second, *running(first, Master=1), drain=["n0"])

    assert placed(plan) == {"worker-0"}
    assert plan.disruption.harmed[-1].message.startswith("fails XGBoostJob default/fit: the restartPolicy")


def test_pods_whose_job_is_not_in_the_dump_do_not_wait_for_it():
    pods = [pod_of(job("PyTorchJob", LED), "Worker", index) for index in range(2)]

    assert len(placed(plan_of(*nodes(2), *pods))) == 2


def test_a_launchers_job_makes_no_second_launcher():
    owner = stored(job("MPIJob", {"Launcher": 1}))
    pod = pod_of(owner, "Launcher", 0)
    template = {"metadata": {"labels": {PREFIX + "job-name": "fit"}}, "spec": pod["spec"]}
    launcher = document("batch/v1", "Job", "fit-launcher", "default", spec={"template": template})
    launcher = with_metadata(launcher, uid="l", ownerReferences=pod["metadata"]["ownerReferences"])

    assert len(plan_of(*nodes(2), owner, launcher).pods) == 1
    assert (
        plan_of(*nodes(2), owner, launcher | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}).pods
        == []
    )


def test_a_snapshot_keeps_the_version_of_an_mpi_job():
    items = snapshot(moorage.load(objects=[*nodes(3), job("MPIJob", LAUNCHED, version=V1)])._manifests)["items"]

    assert "launcher" in placed(plan_of(*items))


def test_a_job_that_waits_for_an_unknown_queue_is_planned_and_is_a_doubt():
    queued = job("TFJob", {"Worker": 1}, runPolicy={"suspend": True})

    plan = plan_of(*nodes(1), with_metadata(queued, labels={"kueue.x-k8s.io/queue-name": "q"}))

    assert ([bool(pod.node) for pod in plan.pods], [each.code for each in plan.findings]) == ([True], ["unplanned"])


MISTAKES = {
    "spec.pytorchReplicaSpecs: needs at least one": job("PyTorchJob", {}),
    "spec.jaxReplicaSpecs: expected Worker, got 'Master'": job("JAXJob", LED),
    "spec.xgbReplicaSpecs.Master.replicas: there can be only one": job("XGBoostJob", {"Master": 2}),
    "spec.mpiReplicaSpecs.Launcher: is required": job("MPIJob", {"Worker": 1}),
    "spec.tfReplicaSpecs.PS.template.spec.containers": with_spec(job("TFJob", {}), tfReplicaSpecs={"PS": {}}),
    "spec.tfReplicaSpecs: would bring the number of pods to": job("TFJob", {"Worker": 2**31 - 1}),
    "spec.tfReplicaSpecs.Worker.replicas: expected a whole number >= 0": job("TFJob", {"PS": 1, "Worker": -1}),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_the_object_and_the_field(message):
    with pytest.raises(moorage.InputError) as caught:
        plan_of(*nodes(1), MISTAKES[message])

    assert message in str(caught.value)
    assert f"{MISTAKES[message]['kind']} default/fit" in str(caught.value)


def test_an_invalid_job_that_a_server_has_stored_spoils_no_plan():
    plan = plan_of(*nodes(1), stored(job("MPIJob", {"Worker": 1})))

    assert plan.warnings == ["MPIJob default/fit: not planned, because spec.mpiReplicaSpecs.Launcher: is required"]


def test_a_misspelt_field_in_a_role_is_reported():
    plan = plan_of(*nodes(1), job("JAXJob", {"Worker": 1}, pod={"nodeSelecter": {"a": "b"}}))

    assert "spec.jaxReplicaSpecs.Worker.template.spec.nodeSelecter: unknown field" in plan.warnings[0]
