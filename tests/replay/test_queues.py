"""A trace's queues, in each project's words."""

import pytest

from moorage import InputError
from tests.support.builders import document
from tests.support.gang_builders import racks

GPU, KUEUE = "nvidia.com/gpu", "kueue.x-k8s.io/v1beta2"
HEAD = "name,submit,duration,gpus,queue,priority\n"
NODES = racks({"a/r": 4})
FLAVOR = document(KUEUE, "ResourceFlavor", "any")


def cluster_queue(name, gpus, **spec):
    flavors = [{"name": "any", "resources": [{"name": GPU, "nominalQuota": gpus}]}]
    groups = [{"coveredResources": [GPU], "flavors": flavors}]
    return document(KUEUE, "ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": groups, **spec})


def local_queue(name, namespace, target):
    return document(KUEUE, "LocalQueue", name, namespace, spec={"clusterQueue": target})


def kai_queue(name, gpus):
    free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {"gpu": {"quota": gpus, "limit": gpus, "overQuotaWeight": 1}, "cpu": free, "memory": free}
    return document("scheduling.run.ai/v2", "Queue", name, spec={"resources": resources})


def volcano_queue(name, gpus):
    return document("scheduling.volcano.sh/v1beta1", "Queue", name, spec={"capability": {GPU: gpus}})


def starts(result):
    return {job.name: [each.start for each in job.attempts] for job in result.runs[0].jobs}


CAPPED = {
    "a LocalQueue": ("team", [FLAVOR, cluster_queue("q", 16), local_queue("team", "lab", "q")]),
    "a LocalQueue's key": ("lab/team", [FLAVOR, cluster_queue("q", 16), local_queue("team", "lab", "q")]),
    "a ClusterQueue": ("q", [FLAVOR, cluster_queue("q", 16), local_queue("team", "lab", "q")]),
    "a ClusterQueue alone, in capitals": ("Q", [FLAVOR, cluster_queue("q", 16)]),
    "a strict ClusterQueue": ("q", [FLAVOR, cluster_queue("q", 16, queueingStrategy="StrictFIFO")]),
    "Kueue's default": ("", [FLAVOR, cluster_queue("q", 16), local_queue("default", "default", "q")]),
    "Volcano's": ("team", [volcano_queue("team", 16)]),
    "Volcano's default": ("", [volcano_queue("default", 16)]),
    "KAI's": ("team", [kai_queue("team", 16)]),
}


@pytest.mark.parametrize(("queue", "objects"), CAPPED.values(), ids=list(CAPPED))
def test_a_ceiling_holds_and_a_job_above_it_blocks_nothing(play, queue, objects):
    result = play(f"{HEAD}huge,0,10,24,{queue}\ngang,1,100,16,{queue}\nsmall,2,10,1,{queue}", *NODES, *objects)

    assert starts(result) == {"huge": [], "gang": [1], "small": [101]}
    assert GPU in result.runs[0].jobs[0].message
    assert result.warnings == []


def test_an_owner_takes_back_what_it_lent(play):
    queues = [cluster_queue(name, 16, cohortName="all", preemption={"reclaimWithinCohort": "Any"}) for name in "ab"]

    result = play(f"{HEAD}own,0,9000,16,a\nborrowed,1,9000,16,a\nclaim,901,100,8,b", *NODES, FLAVOR, *queues)

    assert starts(result) == {"own": [0], "borrowed": [1, 1001], "claim": [901]}
    summary = result.runs[0].summary
    assert summary.gpu_hours_lost == 4
    assert {name: each.worst for name, each in summary.waits_by_queue.items()} == {"a": 1000, "b": 0}


def test_a_workload_priority_orders_the_line(play):
    urgent = document(KUEUE, "WorkloadPriorityClass", "urgent", value=10)

    result = play(f"{HEAD}a,0,10,8,q\nb,1,10,8,q\nc,2,10,8,q,urgent", *NODES, FLAVOR, cluster_queue("q", 8), urgent)

    assert starts(result) == {"a": [0], "b": [20], "c": [10]}


def test_a_queue_that_the_cluster_lacks_is_named(play):
    result = play(f"{HEAD}a,0,10,8,tpyo", *NODES, FLAVOR, cluster_queue("q", 8))

    assert result.warnings == ["the cluster has no queue tpyo, so its jobs run outside any quota"]


def test_a_name_that_leads_to_two_quotas_is_refused(play):
    queues = [each for name in "ab" for each in (cluster_queue(name, 8), local_queue("main", name, name))]

    with pytest.raises(InputError, match=r"line 2: queue: .* write a/main or b/main"):
        play(f"{HEAD}x,0,10,8,main", *NODES, FLAVOR, *queues)


def test_slurms_account_is_the_queue_if_the_cluster_has_it(play):
    text = "JobID|Partition|Account|Submit|Elapsed|AllocTRES\n1|gpu|q|2026-03-01T00:00:00|00:01:00|gres/gpu=1"

    assert play(text, *NODES, FLAVOR, cluster_queue("q", 8)).runs[0].jobs[0].queue == "q"
    assert play(text, *NODES).runs[0].jobs[0].queue == "gpu"


def test_kai_reclaims_once_the_minimum_run_time_is_over(play):
    lender, owner = kai_queue("a", 0), kai_queue("b", 32)
    lender["spec"]["resources"]["gpu"]["limit"], lender["spec"]["reclaimMinRuntime"] = -1, "10m"

    result = play(f"{HEAD}borrowed,0,9000,32,a\nclaim,5,100,8,b", *NODES, lender, owner)

    assert 600 <= starts(result)["claim"][0] <= 601


def test_a_job_that_is_given_up_for_a_deadlock_is_not_called_too_large(play):
    queues = [document("scheduling.volcano.sh/v1beta1", "Queue", name, spec={"weight": 1}) for name in "ab"]

    result = play(f"{HEAD}one,0,100,24,a\nother,0,100,24,b", *NODES, *queues)

    assert starts(result) == {"one": [], "other": [0]}
    assert result.runs[0].jobs[0].message.startswith("it could run alone, and was given up to end a deadlock")
