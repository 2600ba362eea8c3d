"""Ray's kinds in a plan. Which pods they make is held against the real operator in `tests/differential`."""

import json
from collections import Counter

import pytest

import moorage
from moorage.planning.snapshot import snapshot
from tests.planning.test_capacity import command  # noqa: F401 - a fixture
from tests.support.builders import document, node, pod, with_metadata, with_spec
from tests.support.ray import CLUSTER, VERSION, cluster_spec, group, ray_cluster, ray_job, ray_service, settled

SMALL = cluster_spec(group("a", 2))
RACK = "topology.kubernetes.io/rack"


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


def placed(result):
    return result.summary.placed, result.summary.pending


def codes(result):
    return {each.code for each in result.findings}


SHORT_OF_ROOM = {
    "a cluster is whole or waits": (ray_cluster(group("a", 4)), (0, 5)),
    "so is a service": (ray_service(cluster_spec(group("a", 4))), (0, 5)),
    "the submitter waits for the cluster": (ray_job(cluster_spec(group("a", 4))), (0, 6)),
    "the cluster does not wait for the submitter": (ray_job(cluster_spec(group("a", 3))), (4, 1)),
    "an autoscaler's workers above its minimum are spare": (
        ray_cluster(group("a", 4, minReplicas=1), head="500m", enableInTreeAutoscaling=True),
        (4, 1),
    ),
    "one group's spare workers do not make up for another's minimum": (
        ray_cluster(group("a", 2), group("b", 1, "9", minReplicas=1), enableInTreeAutoscaling=True),
        (0, 4),
    ),
    "the hosts of a spare replica come together": (
        ray_cluster(group("a", 2, numOfHosts=2), head="500m", enableInTreeAutoscaling=True),
        (3, 2),
    ),
    "a group may be called head": (ray_cluster(group("head", 3)), (4, 0)),
    "on the host's network the metrics port parts the workers": (
        ray_cluster(group("a", 2, pod={"hostNetwork": True})),
        (0, 3),
    ),
    "a cluster that is borrowed and absent is never ready": (ray_job(clusterSelector={CLUSTER: "other"}), (0, 1)),
}


@pytest.mark.parametrize(("workload", "expected"), SHORT_OF_ROOM.values(), ids=list(SHORT_OF_ROOM))
def test_on_four_cores(workload, expected):
    assert placed(plan(node("a"), workload)) == expected


def test_each_group_has_the_topology_that_it_asks_kueue_for():
    workers = group("a", 2, "4")
    workers["template"]["metadata"] = {"annotations": {"kueue.x-k8s.io/podset-required-topology": RACK}}
    nodes = [node(name, labels={RACK: name[0]}) for name in ("a0", "b0", "b1", "c0")]

    result = plan(*nodes, ray_cluster(workers))

    assert placed(result) == (3, 0)
    assert {each.node for each in result.pods if "worker" in each.name} == {"b0", "b1"}


@pytest.mark.parametrize(
    "workload", [ray_cluster(group("a", 2)), ray_job(SMALL), ray_service(SMALL)], ids=lambda each: each["kind"]
)
@pytest.mark.parametrize("kinds", [None, ("Node", "Pod"), ("Node", "Pod", "RayJob", "RayService")])
def test_applying_it_again_changes_nothing_whatever_the_dump_lacks(workload, kinds):
    _, dump = settled(node("a", "16"), workload)

    result = plan(*(each for each in dump if not kinds or each["kind"] in kinds), workload)

    assert (result.pods, result.removed, result.rollouts, result.findings) == ([], [], [], [])


def test_pods_do_not_wait_for_a_cluster_that_the_dump_lacks():
    _, dump = settled(node("a", "2"), ray_cluster(group("a", 2)))

    assert placed(plan(*(each for each in dump if each["kind"] != "RayCluster"))) == (2, 1)


@pytest.mark.parametrize("keeps_cluster", [True, False])
@pytest.mark.parametrize(("cores", "removed", "is_stalled"), [("8", 3, False), ("7", 0, True)])
def test_a_service_is_upgraded_only_with_room_for_two_clusters(cores, removed, is_stalled, keeps_cluster):
    _, dump = settled(node("a", cores), ray_service(SMALL))
    dump = [each for each in dump if keeps_cluster or each["kind"] != "RayCluster"]

    result = plan(*dump, ray_service(cluster_spec(group("a", 2, "2"))))

    assert placed(result) == ((0, 3) if is_stalled else (3, 0))
    assert (len(result.removed), [each.stalled for each in result.rollouts]) == (removed, [is_stalled])


def test_a_change_that_scheduling_does_not_read_upgrades_a_service_too():
    _, dump = settled(node("a", "8"), ray_service(SMALL))

    assert len(plan(*dump, ray_service(SMALL | {"rayVersion": "9.9.9"})).removed) == 3


def test_an_incremental_upgrade_starts_from_the_least_replicas():
    def service(cpu):
        config = cluster_spec(group("a", 4, cpu, minReplicas=1), enableInTreeAutoscaling=True)
        return ray_service(config, upgradeStrategy={"type": "NewClusterWithIncrementalUpgrade"})

    _, dump = settled(node("a", "16"), service("1"))

    assert placed(plan(*dump, service("2"))) == (2, 0)


def test_a_template_that_a_cluster_keeps_for_later_must_fit_too():
    _, dump = settled(node("a"), ray_cluster(group("a", 2)))

    result = plan(*dump, ray_cluster(group("a", 2, "9")))

    assert (result.pods, result.removed) == ([], [])
    assert result.findings[0].message.startswith("once its pods are made again")


@pytest.mark.parametrize(("retries", "moved", "harmed"), [(0, 0, 1), (1, 3, 0)])
def test_a_job_whose_submitter_runs_in_the_head_fails_with_it(retries, moved, harmed):
    _, dump = settled(node("a"), ray_job(SMALL, submissionMode="SidecarMode", backoffLimit=retries))

    result = plan(*dump, node("b"), lose=["a"])

    assert (result.summary.placed, sum(each.cause == "job" for each in result.disruption.harmed)) == (moved, harmed)


def test_the_workers_that_an_autoscaler_names_go():
    _, dump = settled(node("a"), ray_cluster(group("a", 2), enableInTreeAutoscaling=True))
    smaller = group("a", 1, scaleStrategy={"workersToDelete": ["w-a-worker-p0"]})

    result = plan(*dump, ray_cluster(smaller, enableInTreeAutoscaling=True))

    assert (result.pods, result.removed) == ([], ["default/w-a-worker-p0"])


def test_a_preemptor_takes_spare_workers_before_the_cluster():
    workload = ray_cluster(group("a", 3, minReplicas=1), head="500m", enableInTreeAutoscaling=True)
    _, dump = settled(node("a"), workload)
    urgent = document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=9)

    def victims(cores):
        [own] = [
            each for each in plan(*dump, urgent, pod("p", cores, priorityClassName="urgent")).pods if each.name == "p"
        ]
        return Counter(each.split("-")[-2] for each in own.victims)

    assert (victims("2"), victims("3")) == ({"worker": 2}, {"worker": 3, "head": 1})


def test_spare_workers_preempt_for_whole_replicas_even_behind_a_group_that_cannot():
    urgent, high = document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=9), {"priorityClassName": "urgent"}
    groups = group("huge", 1, "9", pod=high), group("a", 3, numOfHosts=2, pod=high)
    full = [pod(f"idle-{number}", "1", nodeName="a") for number in range(5)]

    result = plan(node("a", "6"), urgent, *full, ray_cluster(*groups, head="500m", enableInTreeAutoscaling=True))

    assert (*placed(result), result.summary.evicted) == (5, 3, 4)


def test_a_job_that_has_ended_makes_no_pods():
    ended = with_metadata(ray_job(SMALL), uid="w") | {
        "status": {"jobDeploymentStatus": "Complete", "rayClusterName": "w-abcde"}
    }

    assert plan(node("a"), ended).pods == []


def test_a_job_that_is_left_to_a_queue_is_a_doubt():
    queued = with_metadata(
        ray_job(SMALL, suspend=True, shutdownAfterJobFinishes=True), labels={"kueue.x-k8s.io/queue-name": "q"}
    )

    assert codes(plan(node("a"), queued)) == {"unplanned"}


def test_capacity_counts_whole_clusters_of_a_service(command):  # noqa: F811
    code, output = command("rayservice/w", [node("a", "11"), ray_service(SMALL)], "-o", "json")

    assert (code, json.loads(output)["more"]) == (0, 2)


def test_a_snapshot_keeps_no_start_parameter_but_the_metrics_port():
    workload = ray_cluster(group("a", 1, rayStartParams={"redis-password": "hunter2", "metrics-export-port": "9001"}))

    text = str(snapshot(moorage.load(objects=[workload])._manifests))

    assert ("hunter2" in text, "9001" in text) == (False, True)


MISTAKES = {
    "spec.headGroupSpec.template.spec.containers": with_spec(ray_cluster(), headGroupSpec={}),
    "spec.workerGroupSpecs[1].groupName": ray_cluster(group("a", 1), group("a", 1)),
    "spec.workerGroupSpecs[0].minReplicas": ray_cluster(group("a", 1, minReplicas=3, maxReplicas=2)),
    "spec.workerGroupSpecs[0].suspend": ray_cluster(group("a", 1, suspend=True), enableInTreeAutoscaling=True),
    "spec.rayClusterConfig.workerGroupSpecs[0].template": ray_service(cluster_spec(group("a", 1, template={}))),
    "spec.rayClusterSpec: is required": ray_job(),
    "spec.suspend": ray_job(SMALL, suspend=True),
    "spec.clusterSelector": ray_job(clusterSelector={"team": "x"}),
    "spec.submissionMode": ray_job(SMALL, submissionMode="Sidecar"),
    "spec.jobTemplate.rayClusterSpec": document(VERSION, "RayCronJob", "w", "default", spec={"jobTemplate": {}}),
    "the limit is 1,000,000": ray_cluster(group("a", 2**30, numOfHosts=2**30)),
}


@pytest.mark.parametrize("field", MISTAKES)
def test_a_mistake_names_its_object_and_field(field):
    with pytest.raises(moorage.InputError) as raised:
        plan(node("a"), MISTAKES[field])

    assert f"{MISTAKES[field]['kind']} default/w" in str(raised.value)
    assert field in str(raised.value)


def test_a_misspelt_field_is_a_doubt():
    assert "misspelt" in codes(plan(node("a"), ray_cluster(group("a", 1, numOfHost=2))))
