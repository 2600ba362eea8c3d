"""Topology-aware scheduling by the real Kueue: Moorage reads a workload as it does, and binds whatever it pins."""

import json
import re
from collections import Counter
from contextlib import suppress

import pytest

from moorage.sandbox.controlplane import ControlPlane
from moorage.sandbox.kubelet import RUN_TIME
from moorage.sandbox.lws_controller import LwsController
from moorage.sandbox.simulation import simulate
from tests.support.builders import GPU, HOSTNAME, ZONE, document, node, with_metadata
from tests.support.cluster import ApiError, Cluster, wait_until
from tests.support.gang_builders import KUEUE, RACK, plan_of, template
from tests.support.job_sets import JOB_SET, JOBSET
from tests.support.kueue import VERSION, kueue, open_queue
from tests.support.live import ALONE, NAME, Installation
from tests.support.peers import LWS, at_rest

PEER = kueue("batch/job", "pod", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset", "jobset.x-k8s.io/jobset")
CONTROLLERS = (LWS, JOBSET)
LWS_KIND = "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"
QUEUED = {f"{KUEUE}queue-name": "main"}
IN_A_RACK = {f"{KUEUE}podset-required-topology": RACK}
JOINED = IN_A_RACK | {f"{KUEUE}podset-group-name": "all"}
PAIRS = {f"{KUEUE}podset-slice-required-topology": RACK, f"{KUEUE}podset-slice-size": "2"}
LAYERS = [{"topology": ZONE, "size": 4}, {"topology": RACK, "size": 2}]
LAYERED = {f"{KUEUE}podset-slice-required-topology-constraints": json.dumps(LAYERS)}
AFTER_A = {"dependsOn": [{"name": "a", "status": "Ready"}]}
UNREAD = re.compile("moorage.dev/|uid|revision|queue-name|prebuilt|-key$")


def pods_of(case, asks, gpus=8, **spec):
    asks = asks | {RUN_TIME: "1h"}
    return template(gpus, asks, {"app": case}, schedulerName=NAME, nodeSelector={"case": case}, **spec)


def job(size, asks, name="work", labels=QUEUED, **fields):
    def make(case):
        spec = {"parallelism": size, "completions": size, "completionMode": "Indexed"}
        spec["template"] = pods_of(case, asks, restartPolicy="Never")
        return [document("batch/v1", "Job", name, case, labels, spec=spec | fields)]

    return make


def stateful_set(size, asks, policy):
    def make(case):
        spec = {"replicas": size, "podManagementPolicy": policy, "selector": {"matchLabels": {"app": case}}}
        return [document("apps/v1", "StatefulSet", "work", case, QUEUED, spec=spec | {"template": pods_of(case, asks)})]

    return make


def lws(size, workers, leader=None, **fields):
    def make(case):
        templates = {"size": size, "workerTemplate": pods_of(case, workers)}
        templates |= {} if leader is None else {"leaderTemplate": pods_of(case, leader)}
        spec = {"replicas": 1, "leaderWorkerTemplate": templates, **fields}
        return [document(*LWS_KIND.rsplit("/", 1), "work", case, QUEUED, spec=spec)]

    return make


def job_set(**roles):
    """For each replicated job: its Jobs, the pods of each, what they ask for, and further fields."""

    def make(case):
        replicated = [
            {"name": name, "replicas": replicas, "template": {"spec": job(size, asks)(case)[0]["spec"]}, **fields}
            for name, (replicas, size, asks, fields) in roles.items()
        ]
        return [document(*JOB_SET.rsplit("/", 1), "work", case, QUEUED, spec={"replicatedJobs": replicated})]

    return make


def pod_group(*members):
    def make(case):
        group = {f"{KUEUE}pod-group-name": "work", f"{KUEUE}pod-group-total-count": str(len(members))}
        made = [pods_of(case, asks | group, gpus, restartPolicy="Never") for gpus, asks in members]
        return [
            with_metadata(
                document("v1", "Pod", f"work-{rank}", case, QUEUED, spec=each["spec"]),
                annotations=each["metadata"]["annotations"],
            )
            for rank, each in enumerate(made)
        ]

    return make


# The workload, and the nodes of each rack in each zone. A pod takes a node, and there is at most one way to fill racks.
CASES = {
    "job": (job(3, IN_A_RACK), [[2, 3]]),
    "job-too-wide": (job(4, IN_A_RACK), [[2, 3]]),
    "job-in-waves": (job(3, IN_A_RACK, completions=5), [[2, 3]]),
    "slices": (job(4, PAIRS, completions=8), [[2, 1], [2]]),
    "unindexed-slices": (job(4, PAIRS, completionMode="NonIndexed"), [[2, 1], [2]]),
    "layers": (job(8, LAYERED), [[2, 2], [3, 1], [2, 2]]),
    "layers-too-scattered": (job(8, LAYERED), [[2, 2], [3, 1], [2, 1]]),
    "ordered": (stateful_set(3, IN_A_RACK, "OrderedReady"), [[1, 3]]),
    "parallel": (stateful_set(3, IN_A_RACK, "Parallel"), [[1, 3]]),
    "pod-group": (pod_group((7, {}), (8, IN_A_RACK), (8, IN_A_RACK)), [[1, 2]]),
    "lws-slices": (lws(4, PAIRS), [[2, 1, 2]]),
    "lws-too-wide": (lws(3, IN_A_RACK), [[2, 1]]),
    "lws-workers-alone": (lws(3, IN_A_RACK, {}), [[1, 2]]),
    "lws-worker-slices": (lws(5, PAIRS, {}), [[1, 2, 2]]),
    "lws-joined": (lws(3, JOINED, JOINED), [[2, 3]]),
    "lws-joined-too-wide": (lws(3, JOINED, JOINED), [[1, 2]]),
    "lws-leader-ready": (lws(3, JOINED, JOINED, startupPolicy="LeaderReady"), [[2, 3]]),
    "set-racks": (job_set(a=(2, 1, IN_A_RACK, {}), b=(1, 3, IN_A_RACK, {})), [[2, 3]]),
    "set-too-wide": (job_set(a=(2, 2, IN_A_RACK, {})), [[2, 3]]),
    "set-slices": (job_set(a=(1, 1, {}, {}), b=(2, 2, PAIRS, {})), [[1, 2, 2]]),
    "set-joined": (job_set(a=(1, 1, JOINED, {}), b=(2, 1, JOINED, {})), [[2, 3]]),
    "set-in-stages": (job_set(a=(1, 2, IN_A_RACK, {}), b=(1, 3, IN_A_RACK, AFTER_A)), [[2, 3]]),
}
# Kueue admits whole slices, and keeps the odd pod behind its gate. Moorage alone would place that too.
UNEVEN = {"uneven-slices": (job(5, PAIRS), [[2, 2, 1]])}
EVERY_CASE = CASES | UNEVEN
REFUSED = [case for case in CASES if "-too-" in case]


def nodes_of(case):
    for zone, sizes in enumerate(EVERY_CASE[case][1]):
        for rack, size in enumerate(sizes):
            for number in range(size):
                labels = {RACK: f"r{rack}", "case": case, "pool": "gpu"}
                made = node(f"{case}.z{zone}r{rack}.{number}", zone=f"{case}-{zone}", labels=labels, resources={GPU: 8})
                yield made | {"status": made["status"] | {"conditions": [{"type": "Ready", "status": "True"}]}}


def workload_of(case):
    return EVERY_CASE[case][0](case)


def by_rack(nodes):
    return dict(Counter(name.split(".")[1] for name in nodes if name))


def pins_of(recorded):
    return [each["nodeSelector"].get(HOSTNAME) for each in recorded]


@pytest.mark.parametrize("case", CASES)
def test_without_kueue_a_plan_fills_the_racks_that_kueue_did(case):
    plan = plan_of(*nodes_of(case), *workload_of(case))

    assert by_rack(pod.node for pod in plan.pods) == by_rack(pins_of(PEER.recorded()[case]))


@pytest.mark.parametrize("case", [name for name in EVERY_CASE if name not in REFUSED])
def test_the_pods_that_kueue_released_go_where_it_pinned_them(case):
    recorded = PEER.recorded()[case]
    pods = [
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": each["metadata"] | {"namespace": case, "uid": f"uid-{number}"},
            "spec": pods_of(case, {})["spec"] | {key: each[key] for key in ("nodeSelector", "schedulingGates")},
        }
        for number, each in enumerate(recorded)
    ]
    jobs = [with_metadata(each, uid="owner") for each in workload_of(case) if each["kind"] == "Job"]
    nodes = {pod.name: pod.node for pod in plan_of(*nodes_of(case), *jobs, *pods).pods}

    assert any(pins_of(recorded))
    assert [nodes[each["metadata"]["name"]] for each in recorded] == pins_of(recorded)


def as_recorded(pod):
    meta, spec = pod["metadata"], pod["spec"]
    kept = {"name": meta["name"]}
    for field in ("labels", "annotations"):
        kept[field] = {key: value for key, value in meta[field].items() if not UNREAD.search(key)}
    kept["ownerReferences"] = [each | {"uid": "owner"} for each in meta.get("ownerReferences", [])]
    return {"metadata": kept, "nodeSelector": spec["nodeSelector"], "schedulingGates": spec.get("schedulingGates", [])}


class Run:
    def __init__(self, cluster):
        self.cluster = cluster

    def pods(self, case):
        pods = self.cluster.list("Pod", case, fieldSelector="status.phase!=Succeeded,status.phase!=Failed")
        return [each for each in pods if "deletionTimestamp" not in each["metadata"]]

    def running(self, case, name="work"):
        """By uid, the node."""
        pods = (each for each in self.pods(case) if each["metadata"]["name"].startswith(name))
        return {
            each["metadata"]["uid"]: each["spec"]["nodeName"] for each in pods if each["status"]["phase"] == "Running"
        }

    def wait_running(self, case, racks, name="work", without=()):
        def is_there():
            running = self.running(case, name)
            return by_rack(running.values()) == racks and running.keys().isdisjoint(without)

        wait_until(is_there, f"{name} of {case} to run in {racks}", 180)

    def finish(self, cases, name="work"):
        """End each pod of these workloads once it runs, until they are complete."""

        def is_complete(case):
            for each in self.pods(case):
                if each["status"]["phase"] == "Running" and each["metadata"]["name"].startswith(name):
                    with suppress(ApiError):
                        ending = {"metadata": {"annotations": {RUN_TIME: "1s"}}}
                        self.cluster.patch("Pod", each["metadata"]["name"], ending, case)
            if whole := self.cluster.get(JOB_SET, name, case):
                return whole["status"].get("terminalState") == "Completed"
            if whole := self.cluster.get("Job", name, case):
                return "completionTime" in whole["status"]
            return not self.pods(case)

        wait_until(lambda: sum(map(is_complete, cases)) == len(cases), f"each {name} to complete", 180)


@pytest.fixture
def run(monkeypatch):
    async def stand_aside(*_):
        return None

    for peer in (*CONTROLLERS, PEER):
        peer.folder()
    monkeypatch.setattr(LwsController, "reconcile", stand_aside)
    with ControlPlane() as plane, simulate(plane):
        for peer in (*CONTROLLERS, PEER):
            peer.start(plane)
        plane.start_controller_manager(["job", "statefulset", "garbagecollector"])
        cluster = Cluster(plane)
        for case in EVERY_CASE:
            for each in (document("v1", "Namespace", case), *nodes_of(case)):
                cluster.create(each)
        open_queue(cluster, [ZONE, RACK, HOSTNAME], {"pool": "gpu"}, {GPU: 10_000}, EVERY_CASE)
        cluster.create(document(VERSION, "WorkloadPriorityClass", "urgent", value=100))
        logs = [plane.log(peer.program) for peer in CONTROLLERS]
        wait_until(lambda: all("Serving webhook server" in log.read_text() for log in logs), "their webhooks")
        with Installation(cluster) as installation:
            installation.start(ALONE)
            yield Run(cluster)


@pytest.mark.cluster
@pytest.mark.slow
def test_workloads_live_their_whole_lives_beside_the_real_kueue(run):
    cluster = run.cluster
    for case in EVERY_CASE:
        for each in workload_of(case):
            cluster.create(each)
    at_rest(lambda: [run.running(case) for case in EVERY_CASE], 15)
    seen = {case: [as_recorded(each) for each in run.pods(case)] for case in EVERY_CASE}
    PEER.record(seen)
    racks = {case: by_rack(pins_of(pods)) for case, pods in seen.items()}
    assert [case for case in racks if not racks[case]] == REFUSED
    assert racks == {case: by_rack(pins_of(pods)) for case, pods in PEER.recorded().items()}
    assert racks == {case: by_rack(run.running(case).values()) for case in EVERY_CASE}

    kinds = ("Node", "Pod", "Job", "StatefulSet", LWS_KIND, JOB_SET, f"{VERSION}/Topology")
    assert plan_of(*(each for kind in kinds for each in cluster.list(kind))).summary.placed == 0

    # Nothing makes a plain pod again.
    controlled = [case for case in CASES if racks[case] and case != "pod-group"]
    lost = {case: run.pods(case)[1]["metadata"] for case in controlled}
    for case, meta in lost.items():
        cluster.delete("Pod", meta["name"], case, grace_seconds=1)
    for case, meta in lost.items():
        run.wait_running(case, racks[case], without=[meta["uid"]])

    before = {case: run.running(case) for case in controlled}
    for case in controlled:
        size = len(list(nodes_of(case)))
        cluster.create(*job(size, {}, "urgent", QUEUED | {f"{KUEUE}priority-class": "urgent"})(case))
    for case in controlled:
        run.wait_running(case, by_rack(each["metadata"]["name"] for each in nodes_of(case)), "urgent")
    run.finish(controlled, "urgent")
    for case in controlled:
        run.wait_running(case, racks[case], without=before[case])

    cluster.patch("Job", "work", {"spec": {"parallelism": 2}}, "job")
    for case in ("lws-joined", "lws-leader-ready"):
        spare = next(nodes_of(case))
        name = f"{case}.z0r0.2"
        cluster.create(with_metadata(spare, name=name, labels=spare["metadata"]["labels"] | {HOSTNAME: name}))
        cluster.patch(LWS_KIND, "work", {"spec": {"replicas": 2}}, case)
    for case in ("lws-joined", "lws-leader-ready"):
        run.wait_running(case, {"z0r0": 3, "z0r1": 3})
    wait_until(lambda: len(run.running("job")) == len(run.pods("job")) == 2, "the Job to run with fewer pods", 180)

    run.finish([case for case in CASES if racks[case] and workload_of(case)[0]["kind"] in ("Job", "JobSet", "Pod")])
