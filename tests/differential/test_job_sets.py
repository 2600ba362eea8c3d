"""JobSets and TrainJobs against the real controllers."""

from contextlib import contextmanager

import pytest

import moorage
from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.kubelet import RUN_TIME
from moorage.sandbox.simulation import simulate
from tests.support.builders import node
from tests.support.cluster import Cluster
from tests.support.crds import install_crds
from tests.support.job_sets import (
    EXCLUSIVE,
    JOB_SET,
    JOBSET,
    PREFIX,
    TRAINER,
    dump_of,
    job_set,
    role,
    runtime,
    step,
    train_job,
)
from tests.support.live import ALONE, NAME, Installation, condition, pod
from tests.support.live_gangs import RACK, priority_class, racks
from tests.support.made_pods import made, predicted
from tests.support.peers import at_rest

MARKS = [
    *(PREFIX + each for each in ("jobset-name", "replicatedjob-name", "replicatedjob-replicas", "global-replicas")),
    *(PREFIX + each for each in ("job-index", "job-global-index", "job-key", "restart-attempt", "priority")),
    *(PREFIX + each for each in ("group-name", "group-replicas", "job-group-index")),
    *("batch.kubernetes.io/job-completion-index", "job-name", EXCLUSIVE, "team"),
    *("scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group"),
]
LONG, BRIEF = {RUN_TIME: "1h"}, {RUN_TIME: "1s"}
OURS = {"schedulerName": NAME}
GPU = "nvidia.com/gpu"


def small(name, size=1, replicas=1, annotations=LONG, **options):
    return role(name, size, replicas, "100m", annotations=annotations, pod=OURS, **options)


def frail(name, size=2, replicas=2, **options):
    return small(name, size, replicas, backoffLimit=0, **options)


def rule(action, **conditions):
    return {"maxRestarts": 0, "rules": [{"name": "rule", "action": action, **conditions}]}


SHARED = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
MOUNTING = small("w")
MOUNTING["template"]["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = [
    {"name": "data", "mountPath": "/d"}
]
FREE = "RestartJobSetAndIgnoreMaxRestarts"
# The replicated jobs, and the rest of the JobSet.
SETS = {
    "roles": ([small("driver"), small("w", 2, 2) | {"groupName": "many"}, small("none", 1, 0)], {}),
    "unindexed": ([small("w", 2, completions=5, completionMode="NonIndexed")], {}),
    "suspended": ([small("w", 2)], {"suspend": True}),
    "after-ready": ([small("w", 2), small("launcher", after={"w": "Ready"})], {}),
    "after-complete": ([small("fetch", annotations=BRIEF), small("w", 2, after={"fetch": "Complete"})], {}),
    "in-order": ([small("a"), small("b", 2)], {"startupPolicy": {"startupPolicyOrder": "InOrder"}}),
    "over-too-soon": (
        [small("fetch", annotations=BRIEF), small("w", after={"fetch": "Complete"})],
        {"successPolicy": {"operator": "Any"}},
    ),
    "labelled-nodes": (
        [small("w", 2)],
        {"annotations": {EXCLUSIVE: RACK, "alpha.jobset.sigs.k8s.io/node-selector": ""}},
    ),
    "claims": ([MOUNTING], {"volumeClaimPolicies": [{"templates": [{"metadata": {"name": "data"}, "spec": SHARED}]}]}),
    # The rest lose a pod.
    "lost-and-replaced": ([small("w", 2, 2)], {}),
    "lost-without-policy": ([frail("w")], {}),
    "lost-and-restarted": ([frail("w"), small("driver", after={"w": "Ready"})], {"failurePolicy": {"maxRestarts": 1}}),
    "lost-with-no-restarts": ([frail("w")], {"failurePolicy": {"maxRestarts": 0}}),
    "lost-by-reason": ([frail("w")], {"failurePolicy": rule(FREE, onJobFailureReasons=["BackoffLimitExceeded"])}),
    "lost-by-message": ([frail("w")], {"failurePolicy": rule(FREE, onJobFailureMessagePatterns=["backoff l.mit"])}),
    "lost-by-other-rule": ([frail("w"), small("x")], {"failurePolicy": rule(FREE, targetReplicatedJobs=["x"])}),
    "lost-and-failed": ([frail("w")], {"failurePolicy": rule("FailJobSet") | {"maxRestarts": 5}}),
}
LOSING = [name for name in SETS if name.startswith("lost")]


def manifest(name):
    roles, rest = SETS[name]
    return job_set(*roles, name=name, **rest)


def stage(name, ancestor=None, annotations=LONG, **options):
    steering = {"nodeSelector": {"pool": "a"}, "tolerations": [{"key": "old", "operator": "Exists"}]}
    return step(name, ancestor, annotations=annotations, pod=OURS | steering, **options)


def mpi(**options):
    return {"numNodes": 1, "mpi": {"mpiImplementation": "OpenMPI", **options}}


NODE, LAUNCHER = stage("node", "trainer", replicas=3), stage("launcher", "trainer", after={"node": "Ready"})
FETCH = stage("dataset-initializer", "dataset-initializer", BRIEF)
FETCHING = [FETCH, stage("node", "trainer", after={"dataset-initializer": "Complete"})]
SIZED = {"numNodes": 3, "resourcesPerNode": {"requests": {"memory": "1Gi"}, "limits": {GPU: "2"}}}
IN_POOL = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}
POD_PATCH = {
    "metadata": {"labels": {"team": "vision"}},
    "spec": {
        "nodeSelector": {"disk": "ssd"},
        "tolerations": [{"key": "new", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": IN_POOL}},
    },
}
PATCH = {"template": {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": POD_PATCH}}}]}}}
# The runtime's replicated jobs, the rest of it, and the TrainJob's spec.
TRAININGS = {
    "torch": ([NODE], {}, {"trainer": SIZED}),
    "as-the-runtime-says": ([NODE, stage("side", size=2, replicas=2)], {"policy": {"numNodes": 2}}, {}),
    "namespaced": ([NODE], {"namespace": "default", "policy": {"jax": {}}}, {"trainer": {"numNodes": 2}}),
    "mpi": ([stage("node"), LAUNCHER], {"policy": mpi()}, {"trainer": SIZED}),
    "mpi-launcher-works": ([stage("node"), LAUNCHER], {"policy": mpi(runLauncherAsNode=True)}, {"trainer": SIZED}),
    "initialized": (FETCHING, {}, {"trainer": {"numNodes": 2}}),
    "patched": ([NODE], {}, {"runtimePatches": [{"manager": "example.com/test", "trainingRuntimeSpec": PATCH}]}),
    "held": ([NODE], {}, {"suspend": True}),
    "volcano": (FETCHING, {"podGroupPolicy": {"volcano": {}}}, {"trainer": {"numNodes": 2}}),
    "coscheduling": ([NODE], {"podGroupPolicy": {"coscheduling": {}}}, {"trainer": {"numNodes": 2}}),
}


def training(name):
    steps, rest, spec = TRAININGS[name]
    own = runtime(*steps, name=name, **rest)
    return [own, train_job(own, name, **spec)]


def roomy():
    return node("n", "200", "1Ti", labels={"pool": "a", "disk": "ssd"}, resources={GPU: "64", "pods": "200"})


@pytest.mark.parametrize("name", SETS)
def test_a_job_set_has_the_pods_that_the_real_controller_made(name):
    assert predicted([manifest(name)], MARKS) == JOBSET.recorded()[name]["pods"]


@pytest.mark.parametrize("name", TRAININGS)
def test_a_train_job_has_the_pods_that_the_real_controllers_made(name):
    assert predicted(training(name), MARKS) == TRAINER.recorded()[name]["pods"]


def after_a_loss(objects, name):
    """Of the node that holds only the victim."""
    plan = moorage.plan(moorage.load(objects=objects), lose=["doomed"])
    own = [each for each in plan.pods if each.name.startswith(f"{name}-") and each.node]
    return {
        "new": len(own),
        "failed": any(f"JobSet default/{name}," in each.message for each in plan.disruption.harmed),
    }


@pytest.mark.parametrize("name", LOSING)
def test_a_lost_pod_does_what_it_did_with_the_real_controller(name):
    objects = dump_of([manifest(name)], lambda pod: "doomed" if pod.startswith(f"{name}-w-0-1-") else "n")

    assert after_a_loss([roomy(), node("doomed"), *objects], name) == JOBSET.recorded()[name]["then"]


@contextmanager
def controllers(*peers):
    for peer in peers:
        peer.folder()
    with ControlPlane() as plane, simulate(plane), Installation(Cluster(plane)) as installed:
        cluster = installed.cluster
        install_crds(cluster)
        for peer in peers:
            peer.start(plane)
            cluster.wait_until(lambda: "Starting workers" in plane.log(peer.program).read_text(), peer.program)  # noqa: B023
        plane.start_controller_manager(["job", "garbagecollector"])
        installed.start(ALONE)
        yield cluster


def pods_of(cluster, name="run"):
    return cluster.list("Pod", labelSelector=f"{PREFIX}jobset-name={name}")


def census(cluster):
    return sorted((each["metadata"]["uid"], each["status"]["phase"]) for each in cluster.list("Pod"))


def running(cluster, name="run"):
    """Their nodes, by uid."""
    alive = (each for each in pods_of(cluster, name) if "deletionTimestamp" not in each["metadata"])
    return {each["metadata"]["uid"]: each["spec"]["nodeName"] for each in alive if each["status"]["phase"] == "Running"}


def ending(cluster, name="run"):
    return cluster.get(JOB_SET, name).get("status", {}).get("terminalState")


def lose(cluster, prefix):
    [name] = (name for each in cluster.list("Pod") if (name := each["metadata"]["name"]).startswith(prefix))
    cluster.delete("Pod", name, grace_seconds=30)


@pytest.mark.cluster
@pytest.mark.slow
def test_the_real_controllers_do_what_is_recorded():
    with controllers(JOBSET, TRAINER) as cluster:
        given = [roomy(), *map(manifest, SETS), *(each for name in TRAININGS for each in training(name))]
        for each in given:
            cluster.create(each)
        cluster.wait_until(lambda: running(cluster, list(TRAININGS)[-1]), "the last job's pods")
        at_rest(lambda: census(cluster), 8)
        seen = {name: {"pods": made(pods_of(cluster, name), MARKS)} for name in (*SETS, *TRAININGS)}
        kinds = {f"{each['apiVersion']}/{each['kind']}" for each in given} | {"Job", "Pod", "PersistentVolumeClaim"}
        kinds |= {"scheduling.volcano.sh/v1beta1/PodGroup", "scheduling.x-k8s.io/v1alpha1/PodGroup"}
        dump = [each for kind in sorted(kinds) for each in cluster.list(kind)]

        before = {name: running(cluster, name) for name in LOSING}
        for name in LOSING:
            lose(cluster, f"{name}-w-0-1-")
        at_rest(lambda: census(cluster), 15)
        for name in LOSING:
            new = running(cluster, name).keys() - before[name]
            seen[name]["then"] = {"new": len(new), "failed": ending(cluster, name) == "Failed"}

    for peer, names in ((JOBSET, SETS), (TRAINER, TRAININGS)):
        peer.record(own := {name: seen[name] for name in names})
        assert own == peer.recorded()
    for left_out in ((), ("Job",), ("JobSet",), ("JobSet", "TrainJob")):
        plan = moorage.plan(moorage.load(objects=[each for each in dump if each["kind"] not in left_out]))
        assert [each.name for each in plan.pods if not each.already_pending] == []
    again = moorage.plan(moorage.load(objects=[*dump, *given[1:]]))
    assert [each for each in again.findings if each.code != "pending"] == []
    assert again.removed == []


@pytest.mark.cluster
@pytest.mark.slow
def test_the_life_of_a_job_set():
    def is_held_back(count):
        reasons = [condition(each).get("reason") for each in pods_of(cluster) if each["status"]["phase"] != "Succeeded"]
        return reasons == ["Unschedulable"] * count

    def wait_running(count, instead_of=()):
        def replaced():
            return len(now := running(cluster)) == count and now.keys().isdisjoint(instead_of) and now

        return cluster.wait_until(replaced, f"{count} pods to run", 120)

    def resize(size):
        roles = cluster.get(JOB_SET, "run")["spec"]["replicatedJobs"]
        roles[1]["template"]["spec"] |= {"parallelism": size, "completions": size}
        cluster.patch(JOB_SET, "run", {"spec": {"replicatedJobs": roles}})

    workers = role("w", 2, 2, after={"fetch": "Complete"}, annotations=LONG, pod=OURS, backoffLimit=0)
    with controllers(JOBSET) as cluster:
        for each in (*racks(a=3), priority_class("urgent", 1000)):
            cluster.create(each)
        cluster.create(job_set(small("fetch", annotations=BRIEF), workers, failurePolicy={"maxRestarts": 5}))
        cluster.wait_until(lambda: is_held_back(4), "the workers to wait together")
        for each in racks(b=3):
            cluster.create(each)
        first = wait_running(4)

        lose(cluster, "run-w-1-0-")
        wait_running(4, instead_of=first)
        resize(3)
        wait_running(6)

        for index in range(3):
            cluster.create(pod(f"urgent-{index}", "4", priorityClassName="urgent"))
        cluster.wait_until(lambda: is_held_back(6), "the preempted workers to wait together", 120)
        for index in range(3):
            cluster.delete("Pod", f"urgent-{index}")
        wait_running(6)

        for each in pods_of(cluster):
            cluster.patch("Pod", each["metadata"]["name"], {"metadata": {"annotations": BRIEF}})
        cluster.wait_until(lambda: ending(cluster) == "Completed", "its end")


@pytest.mark.cluster
@pytest.mark.slow
def test_exclusive_jobs_are_bound_only_where_their_followers_fit():
    wanted = job_set(role("w", 3, 2, annotations=LONG, pod=OURS), annotations={EXCLUSIVE: RACK})
    with controllers(JOBSET) as cluster:
        for each in (*racks(a=2, b=3, c=2), wanted):
            cluster.create(each)
        cluster.wait_until(
            lambda: [condition(each).get("reason") for each in pods_of(cluster)] == ["Unschedulable"] * 2
        )
        for each in racks(d=3):
            cluster.create(each)
        cluster.wait_until(lambda: len(running(cluster)) == 6, "every pod to run", 180)
        placed = {(each["metadata"]["labels"]["job-name"], each["spec"]["nodeName"][0]) for each in pods_of(cluster)}

    assert sorted(rack for _, rack in placed) == ["b", "d"]
