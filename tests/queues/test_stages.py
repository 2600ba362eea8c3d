"""Kueue admits all the stages of a work, or none."""

from itertools import pairwise

import pytest

import moorage
from tests.engine.test_quota import Teams
from tests.queues.test_added_containers import GPU, MARK, cluster, template
from tests.support import builders as b

ORDERS = ["InOrder", "Ready", "Complete"]


def job_set(name, order, *gpus):
    roles = [
        {"name": f"s{place}", "template": {"spec": {"template": template({GPU: each})}}}
        for place, each in enumerate(gpus)
    ]
    spec = {"replicatedJobs": roles}
    if order == "InOrder":
        spec["startupPolicy"] = {"startupPolicyOrder": order}
    else:
        for before, role in pairwise(roles):
            role["dependsOn"] = [{"name": before["name"], "status": order}]
    return b.document("jobset.x-k8s.io/v1alpha2", "JobSet", name, "default", MARK, spec=spec)


def planned(quota, *works):
    return moorage.plan(moorage.load(objects=[*cluster({GPU: quota}), *works]))


def started(plan):
    return sorted(pod.name[:4] for pod in plan.pods if pod.node)


@pytest.mark.parametrize("order", ORDERS)
def test_the_first_stage_waits_unless_the_whole_has_quota(order):
    plan = planned(5, job_set("a", order, 2, 2, 2))

    assert started(plan) == []
    assert f"pod set s2: it needs 6 {GPU} in flavor any, and the quota can never be more than 5" in plan.pods[0].message


@pytest.mark.parametrize("order", ORDERS)
def test_every_stage_starts_in_a_quota_that_just_holds_them(order):
    plan = planned(6, job_set("a", order, 2, 2, 2))

    assert started(plan) == ["a-s0", "a-s1", "a-s2"]
    assert not any(account.over for queue in plan.queues for account in queue.accounts)


def test_the_quota_of_later_stages_is_kept_from_other_work():
    plan = planned(5, job_set("a", "InOrder", 1, 1, 2), job_set("b", "InOrder", 1, 1), job_set("c", "InOrder", 1))

    assert started(plan) == ["a-s0", "a-s1", "a-s2", "c-s0"]


def test_it_is_kept_while_the_later_stage_lacks_nodes():
    other = b.pod("other", resources={GPU: "1"}, labels=MARK)

    assert started(planned(10, job_set("a", "InOrder", 1, 9), other)) == ["a-s0"]


@pytest.mark.parametrize(("quota", "count"), [(5, 0), (6, 3)])
def test_a_stateful_set_that_starts_pod_by_pod_needs_quota_for_all(quota, count):
    labels = {"app": "db"}
    pods = {"metadata": {"labels": labels}, **template({GPU: 2})}
    spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": pods}

    assert len(started(planned(quota, b.document("apps/v1", "StatefulSet", "db", "default", MARK, spec=spec)))) == count


@pytest.mark.parametrize(("quota", "count"), [(5, 0), (6, 3)])
def test_so_does_a_group_whose_workers_wait_for_their_leader(quota, count):
    group = {"size": 3, "workerTemplate": template({GPU: 2})}
    spec = {"replicas": 1, "startupPolicy": "LeaderReady", "leaderWorkerTemplate": group}
    work = b.document("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "l", "default", MARK, spec=spec)

    assert len(started(planned(quota, work))) == count


@pytest.mark.parametrize(("quota", "count"), [(5, 0), (6, 3)])
def test_so_does_an_mpi_job_whose_launcher_waits(quota, count):
    roles = {role: {"replicas": n, "template": template({GPU: 2})} for role, n in (("Launcher", 1), ("Worker", 2))}
    spec = {"launcherCreationPolicy": "WaitForWorkersReady", "mpiReplicaSpecs": roles}
    work = b.document("kubeflow.org/v2beta1", "MPIJob", "m", "default", MARK, spec=spec)

    assert len(started(planned(quota, work))) == count


def first_pod(name):
    labels = MARK | {"jobset.sigs.k8s.io/jobset-name": name, "jobset.sigs.k8s.io/replicatedjob-name": "s0"}
    owner = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "name": name, "uid": name, "controller": True}
    return b.with_metadata(b.pod(name, resources={GPU: 1}, labels=labels), uid=f"{name}-0", ownerReferences=[owner])


def test_work_is_woken_although_one_with_the_same_first_stage_can_never_start():
    old = b.running("old", "n0", resources={GPU: 4}, labels=MARK)
    works = job_set("a", "InOrder", 1, 9), first_pod("a"), job_set("b", "InOrder", 1, 2), first_pod("b")
    teams = Teams(*cluster({GPU: 4}), old, *works)
    assert teams.starts() == []

    teams.end("old")

    assert teams.starts() == ["b"]
    assert teams.used() == {"team": 3}
