import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from moorage.api.errors import InputError
from moorage.workloads import prepare
from tests.workloads.documents import (
    GONE,
    claim_spec,
    new_pods,
    node,
    of_kind,
    owned_by,
    pod,
    prepared,
    running,
    typed,
    workload,
)

HASHED = {"app": "web", "pod-template-hash": "abc"}
OF_REPLICA_SET = owned_by("ReplicaSet", "web-abc")
OF_JOB, OF_SET, OF_DAEMONS = (owned_by(kind, "web") for kind in ("Job", "StatefulSet", "DaemonSet"))
TERMINATING = {"deletionTimestamp": GONE}
THREE = workload("Deployment", replicas=3)
NODES = [node("n1"), node("n2", {"disk": "ssd"})]
TAINTED = node("n3", taints=[{"key": "gpu", "effect": "NoSchedule"}])
DUMPED = [
    workload("ReplicaSet", "web-abc", {"uid": "rs", **owned_by("Deployment", "web")}, labels=HASHED, replicas=9),
    running("web-abc-x", OF_REPLICA_SET, HASHED),
]


def pinned_to(name):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


COUNT_CASES = {
    "replicas default to one": ([workload("Deployment")], 1),
    "zero replicas make none": ([workload("Deployment", replicas=0)], 0),
    "a ReplicationController selects by its template": (
        [workload("ReplicationController", replicas=2), running("a")],
        1,
    ),
    "pods count through the ReplicaSet, which makes none itself": ([THREE, *DUMPED], 2),
    "pods count without their ReplicaSet": ([THREE, DUMPED[1]], 2),
    "an absent ReplicaSet of any name counts by selector": ([THREE, running("a", owned_by("ReplicaSet", "rs"))], 2),
    "a ReplicaSet without its Deployment makes its own": (DUMPED, 8),
    "bare pods count by selector": ([THREE, running("a")], 2),
    "a bare pod counts only once": ([THREE, workload("ReplicaSet"), running("a")], 3),
    "another Deployment's pods do not count": ([THREE, running("a", owned_by("ReplicaSet", "canary-abc"), HASHED)], 3),
    "another controller's pods do not count": ([THREE, running("a", OF_JOB)], 3),
    "pods of another namespace do not count": ([THREE, running("a", meta={"namespace": "other"})], 3),
    "pods of an earlier owner of that name do not count": (
        [workload("ReplicaSet", meta={"uid": "new"}), running("a", owned_by("ReplicaSet", "web", "old"))],
        1,
    ),
    "finished and terminating pods are replaced": (
        [THREE, running("a", phase="Failed"), running("b", meta=TERMINATING)],
        3,
    ),
    "a workload being deleted makes none": ([workload("Deployment", meta=TERMINATING)], 0),
    "a paused new Deployment makes none": ([workload("Deployment", paused=True)], 0),
    "a paused Deployment still scales": ([workload("Deployment", paused=True, replicas=2), *DUMPED], 1),
    "a Job runs its parallelism": ([workload("Job", parallelism=3)], 3),
    "but no more than its completions": ([workload("Job", parallelism=3, completions=2)], 2),
    "or those that remain": ([workload("Job", parallelism=3, completions=5, status={"succeeded": 4})], 1),
    "succeeded pods count without a status": (
        [workload("Job", completions=1), running("a", OF_JOB, phase="Succeeded")],
        0,
    ),
    "a work queue ends at its first success": ([workload("Job", parallelism=3, status={"succeeded": 1})], 0),
    "a suspended Job makes none": ([workload("Job", suspend=True)], 0),
    "a failed Job makes none": ([workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]})], 0),
    "a Job replaces a terminating pod": ([workload("Job"), running("a", OF_JOB, meta=TERMINATING)], 1),
    "unless told to wait": (
        [workload("Job", podReplacementPolicy="Failed"), running("a", OF_JOB, meta=TERMINATING)],
        0,
    ),
    "a DaemonSet skips tainted nodes": ([*NODES, TAINTED, workload("DaemonSet")], 2),
    "unless it tolerates them": ([TAINTED, workload("DaemonSet", pod={"tolerations": [{"operator": "Exists"}]})], 1),
    "a DaemonSet follows its selector": ([*NODES, workload("DaemonSet", pod={"nodeSelector": {"disk": "ssd"}})], 1),
    "and its affinity": ([*NODES, workload("DaemonSet", pod={"affinity": pinned_to("n2")})], 1),
    "a pending daemon serves its node": (
        [
            *NODES,
            workload("DaemonSet"),
            running("a", OF_DAEMONS),
            running("b", OF_DAEMONS, node="", affinity=pinned_to("n2")),
        ],
        0,
    ),
}


@pytest.mark.parametrize(("documents", "count"), COUNT_CASES.values(), ids=list(COUNT_CASES))
def test_pods_made(documents, count):
    assert len(new_pods(prepared(*documents))) == count


NAME_CASES = {
    "a scaled Deployment uses its current ReplicaSet": ([THREE, *DUMPED], ["web-abc-p0", "web-abc-p1"]),
    "even when that is absent": ([THREE, DUMPED[1]], ["web-abc-p0", "web-abc-p1"]),
    "a taken name is skipped": ([workload("ReplicaSet"), running("web-p0", labels={"app": "x"})], ["web-p1"]),
    "workloads of one name do not collide": (
        [workload(kind) for kind in ("ReplicaSet", "Job", "StatefulSet")],
        ["web-p0", "web-p1", "web-0"],
    ),
    "ordinals begin at start": ([workload("StatefulSet", replicas=2, ordinals={"start": 5})], ["web-5", "web-6"]),
    "a StatefulSet fills its gaps": (
        [workload("StatefulSet", replicas=3), running("web-1", OF_SET)],
        ["web-0", "web-2"],
    ),
    "an Indexed Job takes the lowest open indexes": (
        [
            workload(
                "Job",
                completionMode="Indexed",
                completions=2_000_000_000,
                parallelism=3,
                status={"completedIndexes": "0,2-4", "failedIndexes": "6"},
            ),
            running("a", OF_JOB, meta={"annotations": {"batch.kubernetes.io/job-completion-index": "5"}}),
        ],
        ["web-1-p0", "web-7-p0"],
    ),
}


@pytest.mark.parametrize(("documents", "names"), NAME_CASES.values(), ids=list(NAME_CASES))
def test_names(documents, names):
    assert [each.metadata.name for each in new_pods(prepared(*documents))] == names


def test_generated_objects_stand_at_their_workloads_position():
    result = prepared(pod("first"), workload("Deployment"), pod("last"))

    assert [each.kind for each in result.objects] == ["Pod", "Deployment", "ReplicaSet", "Pod", "Pod"]
    assert [result.workload_of(each) for each in new_pods(result)] == [None, "Deployment/web", None]
    assert result.objects[3].metadata.controller.name == result.objects[2].metadata.name


def test_a_failed_stateful_pod_gives_way_to_its_replacement():
    result = prepared(workload("StatefulSet"), running("web-0", OF_SET, phase="Failed"))

    assert [(each.key, each.is_new) for each in of_kind(result, "Pod")] == [("default/web-0", True)]


WAITING_CASES = {
    "all wait for the first": ([workload("StatefulSet", replicas=3)], {"1": "0", "2": "0"}),
    "not in parallel": ([workload("StatefulSet", replicas=3, podManagementPolicy="Parallel")], {}),
    "not for one with a node": ([workload("StatefulSet", replicas=2), running("web-0", OF_SET)], {}),
    "for an existing pending one": (
        [workload("StatefulSet", replicas=2), running("web-0", OF_SET, node="")],
        {"1": "0"},
    ),
    "across a running one": ([workload("StatefulSet", replicas=3), running("web-1", OF_SET)], {"2": "0"}),
}


@pytest.mark.parametrize(("documents", "waits"), WAITING_CASES.values(), ids=list(WAITING_CASES))
def test_stateful_order(documents, waits):
    awaited = {key: each.message.split()[3] for key, each in prepared(*documents).deferred.items()}
    assert awaited == {f"default/web-{a}": f"web-{b}" for a, b in waits.items()}


CHANGED, STORED = {"requests": {"cpu": "1"}}, {"uid": "stored"}
UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
WARNING_CASES = {
    "a dumped Deployment unlike its pods": ([workload("Deployment", meta=STORED, pod=CHANGED), DUMPED[1]], "differ"),
    "such a StatefulSet": ([workload("StatefulSet", meta=STORED, pod=CHANGED), running("web-0", OF_SET)], "differ"),
    "such a DaemonSet": ([workload("DaemonSet", meta=STORED, pod=CHANGED), running("a", OF_DAEMONS)], "differ"),
    "a stateful name that is taken": ([workload("StatefulSet"), running("web-0", OF_JOB)], "another pod has that name"),
    "a stateful pod that terminates on a lost node": (
        [
            workload("StatefulSet"),
            running("web-0", OF_SET, meta=TERMINATING) | {"spec": {"nodeName": "lost", "containers": [{"name": "a"}]}},
            {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "lost"}, "spec": {"taints": [UNREACHABLE]}},
        ],
        "terminating",
    ),
}


@pytest.mark.parametrize(("documents", "words"), WARNING_CASES.values(), ids=list(WARNING_CASES))
def test_what_is_not_planned_is_reported(documents, words):
    result = prepared(*documents)
    [warning] = result.warnings

    assert "default/web: " in warning
    assert words in warning
    assert new_pods(result) == []


OWNER_CASES = {
    "through a ReplicaSet": ([THREE, *DUMPED], "Deployment/web"),
    "from the ReplicaSet's reference": (DUMPED, "Deployment/web"),
    "from the ReplicaSet's name": ([DUMPED[1]], "Deployment/web"),
    "an absent owner": ([running("a", OF_DAEMONS)], "DaemonSet/web"),
    "an owner that owns itself": ([workload("Job", meta=OF_JOB), running("a", OF_JOB)], "Job/web"),
}


@pytest.mark.parametrize(("documents", "name"), OWNER_CASES.values(), ids=list(OWNER_CASES))
def test_workload_of_an_existing_pod(documents, name):
    assert prepared(*documents).workload_of(typed(documents)[-1]) == name


ERROR_CASES = {
    "too many replicas": ([workload("StatefulSet", replicas=2_000_000_000)], r"spec\.replicas: .* limit is 1,000,000"),
    "too many in all": (
        [workload("Deployment", "a", replicas=600_000), workload("Job", parallelism=600_000)],
        r"spec\.parallelism",
    ),
    "no selector": ([workload("Deployment", selector=None)], r"spec\.selector: is required"),
    "an empty selector": ([workload("DaemonSet", selector={})], r"spec\.selector: is required"),
    "a selector of other pods": (
        [workload("ReplicaSet", selector={"matchLabels": {"a": "b"}})],
        r"spec\.selector: a=b",
    ),
    "no containers": ([workload("Job", pod={"containers": []})], r"spec\.template\.spec\.containers"),
    "indexes without completions": ([workload("Job", completionMode="Indexed", parallelism=2)], r"spec\.completions"),
    "unreadable indexes": (
        [workload("Job", completionMode="Indexed", status={"completedIndexes": "x"})],
        r"status\.completedIndexes",
    ),
}


@pytest.mark.parametrize(("documents", "pattern"), ERROR_CASES.values(), ids=list(ERROR_CASES))
def test_errors_name_object_and_field(documents, pattern):
    with pytest.raises(InputError, match=f"^in.yaml: web: {pattern}"):
        prepare(typed(documents), lambda obj: f"in.yaml: {obj.metadata.name}")


@st.composite
def workloads(draw):
    kinds = st.sampled_from(["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job"])
    names = st.sampled_from(["web", "web-0", "web-n1", "web-p0"])
    documents, total = [], 0
    for kind, name in draw(st.lists(st.tuples(kinds, names), unique=True, max_size=8)):
        count = len(NODES) if kind == "DaemonSet" else draw(st.integers(0, 4))
        spec = {"replicas": count}
        if kind == "Job":
            spec = {
                "parallelism": count,
                "completions": 9,
                "completionMode": draw(st.sampled_from(["Indexed", "NonIndexed"])),
            }
        elif kind == "StatefulSet":
            spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
        documents.append(workload(kind, name, labels={"app": name, "kind": kind}, **spec))
        total += count
    return documents, total


@settings(derandomize=True, deadline=None, database=None)
@given(workloads(), st.randoms())
def test_only_the_pods_that_a_dump_lacks_are_made(drawn, random):
    documents, total = drawn
    first = prepared(*NODES, *documents)
    stored = [replace(each, metadata=replace(each.metadata, uid="uid")) for each in first.objects]
    dump = [each for each in stored if each.kind != "Pod" or random.random() < 0.5]
    second = prepare(dump)

    assert prepare(stored).objects == stored
    assert len(new_pods(second)) == len(stored) - len(dump)
    assert second.warnings == []
    for result in (first, second):
        assert len(of_kind(result, "Pod")) == total
        assert len({(each.kind, each.key) for each in result.objects}) == len(result.objects) == len(stored)
