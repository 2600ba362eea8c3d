"""Kueue's rules that the recorded cases do not reach, and its reasons."""

import pytest

import moorage
from tests.support.builders import GPU, document, node, pod_spec, running, with_metadata
from tests.support.kueue import GROUP, VERSION
from tests.support.questions import planned

NODES = [node(name, "64", "256Gi", labels={"pool": name}, resources={GPU: "8"}) for name in ("fast", "slow")]
TAINT = {"key": "shaky", "effect": "NoSchedule"}


def flavor(name, **spec):
    return document(VERSION, "ResourceFlavor", name, spec={"nodeLabels": {"pool": name}, **spec})


def queue(name, quotas, **spec):
    """`quotas` are GPUs by flavor."""
    flavors = [{"name": each, "resources": [{"name": GPU, "nominalQuota": n}]} for each, n in quotas.items()]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    spec = {"cohortName": "org", "namespaceSelector": {}, "resourceGroups": groups, **spec}
    entrance = document(VERSION, "LocalQueue", name, "default", spec={"clusterQueue": name})
    return [document(VERSION, "ClusterQueue", name, spec=spec), entrance]


def job(name, queue, gpus, cpu=None, **spec):
    template = {"spec": pod_spec(cpu, resources={GPU: str(gpus)}, restartPolicy="Never", **spec)}
    labels = {f"{GROUP}/queue-name": queue}
    return document("batch/v1", "Job", name, "default", labels, spec={"suspend": True, "template": template})


def at_work(name, queue, gpus, host="fast"):
    return with_metadata(running(name, host, resources={GPU: str(gpus)}), labels={f"{GROUP}/queue-name": queue})


def configuration(**fields):
    return {"apiVersion": f"config.{VERSION}", "kind": "Configuration", **fields}


def new_pod(*objects, flavors=None):
    pods = planned([*NODES, *(flavors or map(flavor, ("fast", "slow"))), *objects])
    [pod] = [each for name, each in pods.items() if name.startswith("new")]
    return pod


REASONS = {
    "more than all could lend": (
        [*queue("a", {"fast": 2}), *queue("b", {"fast": 3}), job("new", "a", 6)],
        "6 nvidia.com/gpu in flavor fast, and the quota can never be more than 5",
    ),
    "the quota is in use": (
        [*queue("a", {"fast": 4}), *queue("b", {"fast": 2}), at_work("old", "a", 3), job("new", "a", 4)],
        "4 nvidia.com/gpu in flavor fast, and 3 is free (3 used of a quota of 4, up to 6 by borrowing)",
    ),
    "no victim is allowed": (
        [
            *queue("a", {"fast": 4}, preemption={"withinClusterQueue": "LowerPriority"}),
            *(at_work("old", "a", 3), job("new", "a", 4)),
        ],
        "the evictions that its policy allows would not admit it",
    ),
    "a borrower may not evict": (
        [
            *queue("a", {"fast": 2}, preemption={"reclaimWithinCohort": "Any"}),
            *(*queue("b", {"fast": 2}), at_work("old", "b", 3), job("new", "a", 3)),
        ],
        "it may not evict for more than its quota",
    ),
    "a resource is not covered": ([*queue("a", {"fast": 4}), job("new", "a", 1, cpu="1")], "has no quota for cpu"),
    "the selector is for another flavor": (
        [*queue("a", {"fast": 4}), job("new", "a", 1, nodeSelector={"pool": "slow"})],
        "flavor fast does not match the node selector or affinity",
    ),
}


@pytest.mark.parametrize(("objects", "reason"), REASONS.values(), ids=list(REASONS))
def test_work_that_waits_says_why(objects, reason):
    pod = new_pod(*objects)

    assert pod.node is None
    assert "ClusterQueue a" in pod.message
    assert reason in pod.message


def test_the_reason_names_a_flavors_taint():
    pod = new_pod(*queue("a", {"fast": 4}), job("new", "a", 1), flavors=[flavor("fast", nodeTaints=[TAINT])])

    assert "flavor fast has the untolerated taint shaky:NoSchedule" in pod.message


@pytest.mark.parametrize(
    ("resources", "host"),
    [
        ({"excludeResourcePrefixes": ["cp"]}, "fast"),
        ({"excludeResourcePrefixes": ["memory"]}, None),
        ({"quotaCheckStrategy": "IgnoreUndeclared"}, "fast"),
        ({"transformations": [{"input": "cpu", "strategy": "Replace"}]}, "fast"),
        ({"transformations": [{"input": "cpu"}]}, None),
    ],
)
def test_the_configuration_says_which_resources_need_no_quota(resources, host):
    assert new_pod(configuration(resources=resources), *queue("a", {"fast": 4}), job("new", "a", 1, "1")).node == host


def test_the_next_flavor_is_taken_where_the_nodes_of_the_first_are_full():
    outsider = running("outsider", "fast", resources={GPU: "8"})

    assert new_pod(*queue("a", {"fast": 4, "slow": 4}), outsider, job("new", "a", 1)).node == "slow"


@pytest.mark.parametrize("sharing", [{}, {"preemptionStrategies": ["LessThanOrEqualToFinalShare"]}])
@pytest.mark.parametrize(("quota_of_b", "victims"), [(4, ["default/old"]), (8, [])])
def test_for_nodes_only_a_borrower_is_evicted(sharing, quota_of_b, victims):
    queues = [*queue("a", {"fast": 16}, preemption={"reclaimWithinCohort": "Any"}), *queue("b", {"fast": quota_of_b})]

    pod = new_pod(configuration(fairSharing=sharing), *queues, at_work("old", "b", 8), job("new", "a", 4))

    assert list(pod.victims) == victims


@pytest.mark.parametrize(("policy", "victims"), [("None", ["default/old"]), ("Hold", [])])
def test_the_work_of_a_stopped_queue_is_not_reclaimed(policy, victims):
    queues = queue("a", {"fast": 2}, preemption={"reclaimWithinCohort": "Any"})
    queues += queue("b", {"fast": 2}, stopPolicy=policy)

    assert list(new_pod(*queues, at_work("old", "b", 4), job("new", "a", 2)).victims) == victims


@pytest.mark.parametrize(("reclaim", "started"), [("Never", ["a-0", "b-0"]), ("Any", ["a-0", "a-1"])])
def test_queues_take_turns_unless_the_borrower_would_be_evicted_at_once(reclaim, started):
    queues = [*queue("a", {"fast": 2}, preemption={"reclaimWithinCohort": reclaim}), *queue("b", {"fast": 0})]
    jobs = [job(f"{name}-{index}", name, 1) for name in "ab" for index in range(2)]

    pods = planned([*NODES, flavor("fast"), *queues, *jobs])

    assert sorted(name[:3] for name, pod in pods.items() if pod.node) == started
    assert not any(pod.victims for pod in pods.values())


UNAPPLIED = {
    "spec.admissionChecksStrategy": queue("a", {}, admissionChecksStrategy={"admissionChecks": [{"name": "room"}]}),
    "spec.admissionScope": queue("a", {}, admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"}),
    "resources.transformations": [*queue("a", {}), configuration(resources={"transformations": [{"input": "cpu"}]})],
    "job-min-parallelism": [
        *queue("a", {}),
        with_metadata(job("new", "a", 1), annotations={f"{GROUP}/job-min-parallelism": "1"}),
    ],
}


@pytest.mark.parametrize(("field", "objects"), UNAPPLIED.items(), ids=list(UNAPPLIED))
def test_a_plan_warns_of_what_it_does_not_apply(field, objects):
    warnings = moorage.plan(moorage.load(objects=[*NODES, *objects])).warnings

    assert sum(field in each for each in warnings) == 1
