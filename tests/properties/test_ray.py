"""Random Ray workloads on random nodes that are partly full of pods which they may evict."""

from collections import Counter
from random import Random

import pytest

from tests.support.builders import document, node, running
from tests.support.ray import CLUSTER, GROUP, cluster_spec, group, ray_cluster, ray_job, ray_service, settled
from tests.support.seeds import seeds

URGENT = document("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=9)


def random_world(random):
    nodes = {f"n{number}": random.randint(2, 8) for number in range(random.randint(1, 5))}
    idle = [
        running(f"{name}-{each}", name, "1")
        for name, cores in nodes.items()
        for each in range(random.randint(0, cores))
    ]
    pod = {"priorityClassName": "urgent"} if random.random() < 0.6 else {}
    groups = [
        group(
            name,
            random.randint(0, 3),
            str(random.randint(1, 3)),
            pod=pod,
            minReplicas=random.randint(0, 1),
            numOfHosts=random.randint(1, 2),
        )
        for name in "abc"[: random.randint(1, 3)]
    ]
    spec = cluster_spec(*groups, pod=pod, enableInTreeAutoscaling=random.random() < 0.6)
    workload = random.choice(
        [ray_cluster() | {"spec": spec}, ray_service(spec), ray_job(spec, submissionMode="HTTPMode")]
    )
    return [URGENT, *(node(name, str(cores)) for name, cores in nodes.items()), *idle, workload], spec


@pytest.mark.parametrize("seed", seeds(40))
def test_the_minimum_runs_or_nothing_does_and_a_second_plan_adds_nothing(seed):
    objects, spec = random_world(Random(seed))

    plan, dump = settled(*objects)

    bound = [
        each
        for each in dump
        if each["kind"] == "Pod" and CLUSTER in each["metadata"].get("labels", {}) and each["spec"]["nodeName"]
    ]
    counts = Counter(each["metadata"]["labels"][GROUP] for each in bound)
    assert counts["headgroup"] == bool(bound)
    assert bound or not plan.summary.evicted
    for each in spec["workerGroupSpecs"] if bound else ():
        replicas, odd_hosts = divmod(counts[each["groupName"]], each["numOfHosts"])
        wanted = max(each["replicas"], each["minReplicas"])
        assert (each["minReplicas"] if spec["enableInTreeAutoscaling"] else wanted) <= replicas <= wanted
        assert not odd_hosts
    again, _ = settled(*dump, objects[-1])
    assert (again.summary.placed, again.summary.evicted, again.removed) == (0, 0, [])
    assert again.summary.pending == plan.summary.pending
