"""What `explain` can be asked about, and what it makes of a dump."""

import pytest

import moorage
from tests.support.builders import GPU, deployment, document, node, pod, running, with_metadata, with_spec, workload
from tests.support.gang_builders import LWS, bound, lws, marked_pod, members, pod_group, racks, task, volcano_job

TEMPLATE = deployment("x", 1, "9")["spec"]["template"]


def explain(target, *objects):
    return moorage.explain(moorage.load(objects=objects), target)


def owned_by(made, api_version, kind, name):
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "controller": True}
    return with_metadata(made, uid=made["metadata"]["name"], ownerReferences=[owner])


def job(name, **spec):
    return document("batch/v1", "Job", name, "default", spec={"template": TEMPLATE, **spec})


def cron_job(**spec):
    return document("batch/v1", "CronJob", "x", spec={"jobTemplate": {"spec": {"template": TEMPLATE}}, **spec})


A_RUN = [owned_by(job("x-1"), "batch/v1", "CronJob", "x"), owned_by(pod("x-1-a", "9"), "batch/v1", "Job", "x-1")]
A_RUN[1]["metadata"]["labels"] = {"job-name": "x-1"}
OF_DEPLOYMENT = owned_by(pod("x-h-a", "9", labels={"pod-template-hash": "h"}), "apps/v1", "ReplicaSet", "x-h")
# The ways to name it, its objects, and how many pods and gangs are explained.
WORKLOADS = {
    "Deployment": ("deploy/x deployments.v1.apps/default/x x default/x", [deployment("x", 2, "9")], 2, 0),
    "a dump of pods alone": ("deploy/x rs/x-h", [OF_DEPLOYMENT], 1, 0),
    "StatefulSet": ("sts/x StatefulSet/x", [workload("StatefulSet", "x", 2, "9")], 2, 0),
    "DaemonSet": ("ds/x", [workload("DaemonSet", "x", 1, "9")], 1, 0),
    "ReplicaSet": ("rs/x", [workload("ReplicaSet", "x", 3, "9")], 3, 0),
    "Job": ("job/x jobs.batch/x", [job("x", parallelism=2)], 2, 0),
    "a CronJob's next run": ("cj/x cronjob/default/x", [cron_job()], 1, 0),
    "a CronJob's present run": ("cj/x", [cron_job(), *A_RUN], 1, 0),
    "the run of a CronJob that is not in the input": ("cj/x job/x-1", A_RUN, 1, 0),
    "LeaderWorkerSet": ("lws/x x gang/x", [lws(2, 2, name="x")], 0, 2),
    "Volcano Job": ("vcjob/x vj/x x", [volcano_job(task("t", 2), name="x")], 0, 1),
    "PodGroup": ("pg/g podgroup/g", [pod_group(2), *members(2)], 0, 1),
    "an operator's kind": ("rayjob/x rayjobs.ray.io/x", [owned_by(pod("x-a", "9"), "ray.io/v1", "RayJob", "x")], 1, 0),
}


@pytest.mark.parametrize(("targets", "objects", "pods", "gangs"), WORKLOADS.values(), ids=list(WORKLOADS))
def test_any_workload_is_explained_by_its_pods_or_gangs(targets, objects, pods, gangs):
    for target in targets.split():
        found = explain(target, node("n"), deployment("bystander", 1, "9"), *objects)

        assert (len(found.pods), len(found.gangs)) == (pods, gangs), target
        assert all(each.name.startswith("x") and "Insufficient cpu" in each.message for each in found.pods)
        assert all(each.message for each in found.gangs)


def test_of_a_workload_the_pods_that_do_not_run_are_explained_or_else_one_that_does():
    up = [owned_by(running(f"x-{n}", "n"), "apps/v1", "StatefulSet", "x") for n in range(3)]
    stuck = up[2] | {"status": {"phase": "Pending"}}

    assert [each.name for each in explain("sts/x", node("n"), *up[:2], stuck).pods] == ["x-2"]
    (sample,) = explain("sts/x", node("n"), *up).pods
    assert "No pod of sts/x is pending; this is one of 3." in sample.notes


NOTHING = {
    "another kind": ("sts/x", deployment("x"), "there is no sts/x in the input"),
    "scaled to nothing": ("deploy/x", deployment("x", 0), "deploy/x has no unfinished pod .* needs none now"),
    "not known": ("thing/x", document("a.io/v1", "Thing", "x", spec=TEMPLATE), "cannot tell which pods"),
    "no template": ("cj/x", cron_job(jobTemplate=3), "CronJob x: spec.jobTemplate"),
}


@pytest.mark.parametrize(("target", "given", "error"), NOTHING.values(), ids=list(NOTHING))
def test_a_workload_without_pods_says_why(target, given, error):
    with pytest.raises(moorage.InputError, match=error):
        explain(target, node("n"), given)


def waits(reason):
    return [{"name": "main", "state": {"waiting": {"reason": reason}}}]


STATES = {
    "It already runs on n.": {"phase": "Running"},
    "is Pending: container main waits (ImagePullBackOff).": {
        "phase": "Pending",
        "containerStatuses": waits("ImagePullBackOff"),
    },
    "init container main waits (ErrImagePull).": {"phase": "Pending", "initContainerStatuses": waits("ErrImagePull")},
    "is Running: container main waits (CrashLoopBackOff).": {
        "phase": "Running",
        "containerStatuses": waits("CrashLoopBackOff"),
    },
    "Initialized is False.": {"phase": "Pending", "conditions": [{"type": "Initialized", "status": "False"}]},
    "its kubelet has reported nothing.": {"phase": "Pending"},
    "It names n as its node, and has no status.": {},
}


@pytest.mark.parametrize(("said", "status"), STATES.items(), ids=list(STATES))
def test_a_bound_pod_is_said_to_run_only_if_it_does(said, status):
    (note,) = explain("p", node("n"), running("p", "n") | {"status": status}).pods[0].notes

    assert said in note
    assert ("already runs" in note) == (status == {"phase": "Running"})


def test_a_gang_names_a_member_that_is_bound_and_does_not_run():
    first, second = members(2)
    objects = [*racks({"a/r": 2}), pod_group(2), bound(first, "a-r-0"), bound(second, "a-r-1", "Pending")]

    (note,) = explain("pg/g", *objects).gangs[0].notes

    assert "g-1 is bound to a-r-1, and its phase is Pending" in note


LEADER = marked_pod("llm-0", labels={f"{LWS}name": "llm", f"{LWS}group-index": "0", f"{LWS}worker-index": "0"})
ONE_GPU = pod("p", resources={GPU: 1})


def test_room_is_held_for_the_workers_of_a_bound_leader_only_if_they_come_after_it_and_fit():
    def message(size, policy):
        objects = [*racks({"a/r": 2}), lws(size, startupPolicy=policy), bound(LEADER, "a-r-0"), ONE_GPU]
        return explain("p", *objects).pods[0].message

    assert message(2, "LeaderReady") == (
        "0/2 nodes are available: 1 Insufficient nvidia.com/gpu, 1 node(s) had room held for gang default/llm-0."
    )
    assert message(3, "LeaderReady") is None
    assert message(2, "LeaderCreated") is None


def test_room_is_held_for_the_workers_of_a_leader_that_has_preempted():
    victim = with_metadata(bound(marked_pod("victim", priority=-1), "a-r-0"), deletionTimestamp="2025-01-01T00:00:00Z")
    victim["status"]["conditions"] = [{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]
    leader = with_metadata(LEADER, uid="1") | {"status": {"nominatedNodeName": "a-r-0"}}
    objects = [*racks({"a/r": 2}), lws(2, startupPolicy="LeaderReady"), victim, leader, ONE_GPU]

    assert "1 node(s) had room held for gang default/llm-0" in explain("p", *objects).pods[0].message


@pytest.mark.parametrize(("how", "node_of_urgent"), [("", "a-r-0"), (" from every priority", None)])
def test_a_recorded_hold_yields_to_a_higher_priority_unless_it_is_firm(how, node_of_urgent):
    said = {"type": "PodScheduled", "status": "False", "message": f"No. Room is held{how} for g-0 on a-r-0."}
    member = with_metadata(members(1)[0], uid="1") | {"status": {"conditions": [said]}}
    objects = [*racks({"a/r": 1}), pod_group(2), member]

    (equal,) = explain("p", *objects, ONE_GPU).pods
    (urgent,) = explain("p", *objects, with_spec(with_metadata(ONE_GPU, uid="2"), priority=9)).pods

    assert equal.nearest[0].details[-1] == "keeps room for gang default/g"
    assert (equal.node, urgent.node) == (None, node_of_urgent)
