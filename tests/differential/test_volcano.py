"""Moorage with Volcano's real controllers, webhooks and scheduler, and plans held against what those did."""

import json
import re
import time

import msgspec
import pytest

from moorage.api.decoding import decode
from moorage.api.gangs import volcano as names
from moorage.install.shadow import shadow_objects
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.simulation import simulate
from tests.support import builders, live_gangs, volcano
from tests.support.builders import document
from tests.support.cluster import Cluster, wait_until
from tests.support.gang_builders import plan_of
from tests.support.live import ALONE, NAME, Installation, create, wait_bound
from tests.support.live_gangs import IN_A_RACK, POD_GROUP, WHOLE_NODE, priority_class, racks
from tests.support.made_pods import made, predicted
from tests.support.peers import at_rest
from tests.support.volcano import JOB
from tests.support.volcano_statuses import NODE, PHASES, RECORDER, SITUATIONS, essence, gang_in
from tests.workloads.documents import of_kind, prepared

KEYS = [names.JOB_NAME, names.JOB_NAMESPACE, names.JOB_QUEUE, names.TASK, names.TASK_INDEX, names.PARTITION, "team"]
GIVEN = [priority_class("low", 10), priority_class("high", 100), builders.claim("data")]


def task(name, replicas, cpu="1", spec=None, **fields):
    template = {"metadata": {"labels": {"team": "a"}}, "spec": builders.pod_spec(cpu, **spec or {})}
    template["spec"]["restartPolicy"] = "Never"
    return ({"name": name} if name else {}) | {"replicas": replicas, "template": template, **fields}


def job(name, *tasks, **spec):
    return document(*JOB.rsplit("/", 1), name, "default", spec={"schedulerName": NAME, "tasks": list(tasks), **spec})


def partitions(total, size, **fields):
    return {"totalPartitions": total, "partitionSize": size, **fields}


SCRATCH = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
JOBS = [
    job("plain", task("master", 1, "2"), task("worker", 3)),
    job("unnamed", task("", 1), task("", 2)),
    job("elastic", task("master", 1), task("worker", 4, minAvailable=2)),
    job("low-total", task("master", 1), task("worker", 3), minAvailable=2),
    job("empty-task", task("master", 1), task("worker", 0)),
    job("priorities", task("a", 1), task("b", 1, spec={"priorityClassName": "high"}), priorityClassName="low"),
    job("own-scheduler", task("a", 1), task("b", 1, spec={"schedulerName": "other", "nodeSelector": {"pool": "b"}})),
    job("in-a-rack", task("worker", 2), networkTopology=IN_A_RACK),
    job("partitions", task("worker", 4, partitionPolicy=partitions(2, 2, networkTopology=IN_A_RACK))),
    job("spare-partitions", task("worker", 6, partitionPolicy=partitions(3, 2, minPartitions=1))),
    job("plugins", task("master", 1), task("worker", 2), plugins={"env": [], "svc": [], "ssh": [], "pytorch": []}),
    job("named-claim", task("worker", 2), volumes=[{"mountPath": "/data", "volumeClaimName": "data"}]),
    job("own-claim", task("worker", 2), volumes=[{"mountPath": "/scratch", "volumeClaim": SCRATCH}]),
    job("never-starts", task("worker", 2), task("launcher", 1, dependsOn={"name": ["worker"]})),
]
CASES = {each["metadata"]["name"]: each for each in JOBS}


def outcome(pods, group):
    spec = msgspec.structs.replace(group.spec, queue="", priority_class_name="")
    text = json.dumps({"pods": pods, "group": json.loads(msgspec.json.encode(spec))})
    return json.loads(re.sub(r"-pvc-\w+", "-pvc-*", text))


@pytest.mark.parametrize("name", CASES)
def test_a_plan_makes_the_pods_and_the_pod_group_that_volcano_made(name):
    objects = [*GIVEN, CASES[name]]
    [group] = of_kind(prepared(*objects), "PodGroup")
    assert outcome(predicted(objects, KEYS, deferred=False), group) == volcano.CONTROLLERS.recorded()[name]


def chain(cpu):
    after = lambda name: {"dependsOn": {"name": [name]}}  # noqa: E731
    tasks = task("last", 1, **after("second")), task("first", 2, cpu), task("second", 1, **after("first"))
    return job("chain", *tasks, minAvailable=2)


@pytest.mark.parametrize(("cpu", "placed"), [("1", 4), ("5", 0)])
def test_a_plan_makes_a_tasks_pods_only_once_those_that_it_depends_on_run(cpu, placed):
    plan = plan_of(*racks(a=2), chain(cpu))
    assert (sum(bool(each.node) for each in plan.pods), len(plan.pods), plan.warnings) == (placed, 4, [])


@pytest.fixture(scope="module")
def with_volcano():
    volcano.CONTROLLERS.folder()
    with ControlPlane() as plane, simulate(plane):
        volcano.start_controllers(plane)
        plane.start_controller_manager(["garbagecollector"])
        cluster = Cluster(plane)
        create(cluster, *GIVEN)
        with Installation(cluster) as moorage:
            process = moorage.start(ALONE)
            yield cluster
            assert "forbidden" not in process.log


@pytest.fixture
def cluster(with_volcano):
    yield with_volcano
    for kind in (JOB, POD_GROUP, "Pod", "Node"):
        with_volcano.call("DELETE", with_volcano.path(kind), {"gracePeriodSeconds": 0})
    wait_until(lambda: not with_volcano.list("Pod"), "the pods to go")


def pods_of(cluster, name):
    return cluster.list("Pod", labelSelector=f"{names.JOB_NAME}={name}")


def group_of(cluster, name):
    return cluster.get(POD_GROUP, f"{name}-{cluster.get(JOB, name)['metadata']['uid']}")


@pytest.mark.slow
@pytest.mark.cluster
def test_the_recorded_pods_are_those_that_volcano_makes(cluster):
    create(cluster, *JOBS)
    wait_until(lambda: all(pods_of(cluster, name) for name in CASES), "every Job to have pods")
    at_rest(lambda: len(cluster.list("Pod")), 4)
    groups = {name: decode(json.dumps(group_of(cluster, name)).encode(), names.PodGroup) for name in CASES}
    found = {name: outcome(made(pods_of(cluster, name), KEYS), groups[name]) for name in CASES}
    volcano.CONTROLLERS.record(found)
    assert found == volcano.CONTROLLERS.recorded()


def wait_running(cluster, name, count, without=frozenset()):
    """Returns the pods' racks and uids, once so many run and none is of `without`."""

    def running():
        pods = pods_of(cluster, name)
        alive = [
            each for each in pods if each["status"]["phase"] == "Running" and each["metadata"]["uid"] not in without
        ]
        status = (group_of(cluster, name) or {}).get("status", {})
        return (
            len(pods) == len(alive) == count
            and (status.get("phase"), status.get("running")) == ("Running", count)
            and pods
        )

    pods = wait_until(running, f"{count} pods of {name} to run")
    wait_until(lambda: phase_of(cluster, name) == "Running", f"{name} to be Running")
    return {each["spec"]["nodeName"][0] for each in pods}, {each["metadata"]["uid"] for each in pods}


def phase_of(cluster, name):
    return cluster.get(JOB, name).get("status", {}).get("state", {}).get("phase")


def resize(cluster, name, replicas):
    tasks = cluster.get(JOB, name)["spec"]["tasks"]
    tasks[0] |= {"replicas": replicas, "minAvailable": replicas}
    cluster.patch(JOB, name, {"spec": {"minAvailable": replicas, "tasks": tasks}})


def finish(cluster, name):
    for each in pods_of(cluster, name):
        cluster.patch("Pod", each["metadata"]["name"], {"status": {"phase": "Succeeded"}}, subresource="status")
    wait_until(lambda: phase_of(cluster, name) == "Completed", f"{name} to be Completed")


def run_to_the_end(cluster, policies):
    create(cluster, *racks(a=4, b=1))
    workers = task("worker", 2, WHOLE_NODE)
    fields = {"networkTopology": IN_A_RACK, "priorityClassName": "low", "policies": policies, "maxRetry": 10}
    cluster.create(job("train", workers, **fields))
    assert wait_running(cluster, "train", 2)[0] == {"a"}

    resize(cluster, "train", 4)
    assert wait_running(cluster, "train", 4)[0] == {"a"}
    resize(cluster, "train", 3)
    wait_running(cluster, "train", 3)

    lost = cluster.delete("Pod", "train-worker-1")["metadata"]["uid"]
    where, before = wait_running(cluster, "train", 3, {lost})
    assert where == {"a"}

    cluster.create(job("urgent", task("worker", 2, WHOLE_NODE), networkTopology=IN_A_RACK, priorityClassName="high"))
    assert wait_running(cluster, "urgent", 2)[0] == {"a"}
    waiting = lambda: [each["spec"].get("nodeName") for each in pods_of(cluster, "train")]  # noqa: E731
    wait_until(lambda: waiting() == [None] * 3, "the whole gang to be back, and to wait")

    finish(cluster, "urgent")
    assert wait_running(cluster, "train", 3, before)[0] == {"a"}
    finish(cluster, "train")


@pytest.mark.slow
@pytest.mark.cluster
@pytest.mark.parametrize("policies", [[], [{"event": "PodEvicted", "action": "RestartJob"}]], ids=["plain", "restarts"])
def test_a_job_runs_to_its_end_through_a_resize_a_lost_pod_and_a_preemption(cluster, policies):
    run_to_the_end(cluster, policies)


@pytest.mark.slow
@pytest.mark.cluster
def test_tasks_that_depend_on_others_follow_them(cluster):
    create(cluster, *racks(a=2), chain("1"))
    wait_running(cluster, "chain", 4)
    assert made(pods_of(cluster, "chain"), KEYS) == predicted([chain("1")], KEYS)
    finish(cluster, "chain")


@pytest.fixture
def beside_the_scheduler(cluster):
    process = volcano.start_scheduler(cluster.plane)
    create(cluster, NODE, *live_gangs.gang("probe", 1, None, schedulerName="volcano"))
    wait_bound(cluster, "probe-0")
    yield cluster
    process.kill()
    process.wait()


@pytest.mark.slow
@pytest.mark.cluster
def test_a_job_runs_to_its_end_beside_volcanos_scheduler(beside_the_scheduler):
    beside_the_scheduler.delete("Node", "large")
    run_to_the_end(beside_the_scheduler, [])


@pytest.mark.slow
@pytest.mark.cluster
def test_no_pod_group_is_written_back_and_forth_with_volcanos_scheduler(beside_the_scheduler):
    cluster = beside_the_scheduler
    create(cluster, *(each for name in SITUATIONS for each in gang_in(name, name)))
    time.sleep(8)
    versions = lambda: {name: cluster.get(POD_GROUP, name)["metadata"]["resourceVersion"] for name in SITUATIONS}  # noqa: E731
    before = versions()
    time.sleep(6)
    assert versions() == before
    phases = [cluster.get(POD_GROUP, name)["status"]["phase"] for name in SITUATIONS]
    assert phases == ["Inqueue", "Inqueue", "Unknown", "Running"]


@pytest.mark.slow
@pytest.mark.cluster
def test_the_recorded_statuses_are_those_that_volcanos_scheduler_writes(cluster):
    """Its first cycle is its only one, and the pods are for a scheduler that is not there."""
    cases = {f"{situation}, {phase}": f"{situation}-{phase.lower()}" for situation in SITUATIONS for phase in PHASES}
    cluster.create(NODE)
    for case, name in cases.items():
        situation, phase = case.split(", ")
        group, *pods = gang_in(situation, name)
        cluster.call("POST", cluster.path(POD_GROUP), group | {"status": {"phase": phase}})
        create(cluster, *(builders.with_spec(each, schedulerName="absent") for each in pods))
    process = volcano.start_scheduler(cluster.plane, volcano.AS_INSTALLED, "--schedule-period=1h")
    try:
        look = lambda: {case: essence(cluster.get(POD_GROUP, name)["status"]) for case, name in cases.items()}  # noqa: E731
        wait_until(lambda: look()["running, Pending"]["phase"] == "Running", "its first cycle")
        found = at_rest(look, 2)
    finally:
        process.kill()
        process.wait()
    RECORDER.record(found)
    assert found == RECORDER.recorded()


@pytest.mark.slow
@pytest.mark.cluster
def test_a_shadow_of_volcanos_scheduler_reports_its_queue_and_its_tier(beside_the_scheduler):
    cluster = beside_the_scheduler
    cluster.delete("Node", "large")
    # Without HyperNodes Volcano knows no racks, and goes by the pods' preference.
    create(cluster, *racks(a=2, b=1, c=1))
    small_racks = {"matchExpressions": [{"key": live_gangs.RACK, "operator": "In", "values": ["b", "c"]}]}
    liking = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": small_racks}]}
    cluster.create(document(*volcano.QUEUE.rsplit("/", 1), "small", spec={"weight": 1, "capability": {"cpu": "1"}}))
    with Installation(cluster, shadow_objects, schedulers=["volcano"]) as installation:
        shadow = installation.start("--shadow", "volcano", "--shadow-patience", "4s", until="msg=shadowing")

        create(
            cluster,
            *live_gangs.gang("wide", 2, {"mode": "soft"}, schedulerName="volcano", affinity={"nodeAffinity": liking}),
        )
        assert {wait_bound(cluster, f"wide-{rank}") for rank in range(2)} == {"b0", "c0"}
        shadow.wait_for_log(r'lower tier" subject="gang default/wide" scheduler=volcano detail="at tier 1 in east/a,')
        group, member = live_gangs.gang("capped", 1, None, schedulerName="volcano")
        create(cluster, builders.with_spec(group, queue="small"), member)
        shadow.wait_for_log(r'stayed pending" subject="gang default/capped".*volcano says')

        assert shadow.metric("moorage_shadow_ignored_fields_total", field="PodGroup spec.queue") == 1
        assert shadow.metric("moorage_shadow_decisions_total", outcome="refused") == 0
