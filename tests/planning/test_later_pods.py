"""The check on pods that a cluster makes only later: once a hold is released, on a schedule, or as a replacement."""

import json
from copy import deepcopy

import pytest

from tests.cli.command import deployment, node, pod
from tests.support.checks import found, owned, planned, replica, stored, with_spec

NODES = stored(node("n1")), stored(node("n2"))
RUNNING = {"status": {"phase": "Running"}}
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}


def plan(*objects, **options):
    return planned(deepcopy([*NODES, *objects]), **options)


def web(kind="Deployment", cpu="1", **spec):
    made = deployment("web", 1, cpu) | {"kind": kind}
    if kind == "DaemonSet":
        del made["spec"]["replicas"]
    return made | {"spec": made["spec"] | spec}


def pods_of(kind, **metadata):
    if kind == "Deployment":
        return [replica("web-0", "n1")]
    hosts = ["n1", "n2"] if kind == "DaemonSet" else ["n1"]
    pods = (pod(f"web-{number}", nodeName=host) | RUNNING for number, host in enumerate(hosts))
    return [owned(each, "apps/v1", kind, "web", labels={"app": "web"}, **metadata) for each in pods]


def plain(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def quota(cpu):
    return plain("v1", "ResourceQuota", "q", spec={"hard": {"requests.cpu": cpu}})


def limit(cpu):
    return plain("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "max": {"cpu": cpu}}]})


def job_spec(cpu, **spec):
    return {"template": {"spec": pod("a", cpu, restartPolicy="Never", **spec)["spec"]}}


def cron_job(cpu="1", pod_spec=None, **spec):
    spec = {"schedule": "@daily", "jobTemplate": {"spec": job_spec(cpu, **(pod_spec or {}))}, **spec}
    return plain("batch/v1", "CronJob", "nightly", spec=spec)


def a_run(cpu):
    job = owned(plain("batch/v1", "Job", "nightly-1", spec=job_spec(cpu)), "batch/v1", "CronJob", "nightly")
    running = pod("nightly-1-a", cpu, nodeName="n1") | RUNNING
    return job, owned(running, "batch/v1", "Job", "nightly-1", labels={"job-name": "nightly-1"})


def objects_of(result):
    return sorted({each.object for each in result.findings})


HOLDS = {
    "paused": ("Deployment", {"paused": True}),
    "partition": ("StatefulSet", {"updateStrategy": {"rollingUpdate": {"partition": 1}}}),
    "a set's OnDelete": ("StatefulSet", ON_DELETE),
    "a daemon's OnDelete": ("DaemonSet", ON_DELETE),
}


@pytest.mark.parametrize(("kind", "hold"), HOLDS.values(), ids=list(HOLDS))
def test_a_held_template_is_judged_and_not_planned(kind, hold):
    dump = stored(web(kind, **hold)), *pods_of(kind)
    result = plan(*dump, web(kind, "64", **hold))

    assert (result.pods, result.removed, objects_of(result)) == ([], [], [f"default/{kind}/web"])
    assert all(each.message.startswith("once ") and "Insufficient cpu" in each.message for each in result.findings)
    assert found(plan(*dump, web(kind, "2", **hold))) == []
    assert "exceeded quota" in plan(*dump, stored(quota("2")), web(kind, "3", **hold)).findings[0].message


@pytest.mark.parametrize(("kind", "hold"), HOLDS.values(), ids=list(HOLDS))
def test_what_the_dump_held_already_is_no_finding(kind, hold):
    dump = stored(web(kind, "64", **hold)), *pods_of(kind)

    assert found(plan(*dump)) == found(plan(*dump, web(kind, "64", **hold))) == []


def test_a_held_group_is_judged():
    def groups(cpu):
        spec = {"leaderWorkerTemplate": {"size": 1, "workerTemplate": {"spec": pod("a", cpu)["spec"]}}}
        spec["rolloutStrategy"] = {"rollingUpdateConfiguration": {"partition": 1}}
        return plain("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", spec=spec)

    labels = {"name": "llm", "group-index": "0", "worker-index": "0"}
    labels = {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in labels.items()}
    leader = owned(pod("llm-0", nodeName="n1") | RUNNING, "apps/v1", "StatefulSet", "llm", labels=labels)

    assert objects_of(plan(stored(groups("1")), leader, groups("64"))) == ["default/LeaderWorkerSet/llm"]
    assert found(plan(stored(groups("1")), leader, groups("2"))) == []


def test_a_new_paused_deployment_is_judged_but_not_what_is_switched_off():
    result = plan(web(cpu="64", paused=True))
    job = plain("batch/v1", "Job", "j", spec=job_spec("64") | {"suspend": True})

    assert (result.pods, found(result)) == ([], ["pending=default/Deployment/web"])
    assert found(plan(web(paused=True))) == []
    rollout = web("Rollout", "64", paused=True) | {"apiVersion": "argoproj.io/v1alpha1"}
    assert found(plan(rollout)) == ["pending=default/Rollout/web"]
    assert found(plan(web(cpu="64", replicas=0), cron_job("64", suspend=True), job)) == []


@pytest.mark.parametrize("strategy", [{}, ON_DELETE])
def test_terminating_daemons_are_followed_by_the_edited_template(strategy):
    dump = stored(web("DaemonSet", **strategy)), *pods_of("DaemonSet", deletionTimestamp="2025-01-01T00:00:00Z")

    assert found(plan(*dump, web("DaemonSet", "64", **strategy))) == ["pending=default/DaemonSet/web"]
    assert sorted(each.node for each in plan(*dump, web("DaemonSet", "4", **strategy)).pods) == ["n1", "n2"]
    assert plan(*dump).pods == []


CLASSES = {
    "priorityClassName": lambda name: plain("scheduling.k8s.io/v1", "PriorityClass", name, value=0),
    "runtimeClassName": lambda name: plain("node.k8s.io/v1", "RuntimeClass", name, handler="h"),
}


@pytest.mark.parametrize("field", CLASSES)
@pytest.mark.parametrize("has_controller", [True, False])
def test_a_replacement_needs_its_class(field, has_controller, tmp_path):
    controller = [stored(with_spec(web(), **{field: "gold"}))] * has_controller
    dump, named = [*controller, replica("web-0", "n1", **{field: "gold"})], CLASSES[field]
    (path := tmp_path / "gold.json").write_text(json.dumps(named("gold")))
    refused = ["pending=default/Deployment/web"]

    for outage in ({"drain": ["n1"]}, {"lose": ["n1"]}):
        assert found(plan(*dump, stored(named("other")), **outage)) == refused
        assert found(plan(*dump, stored(named("gold")), **outage)) == []
        assert found(plan(*dump, **outage)) == found(plan(*dump, named("other"), **outage)) == []
        assert found(plan(*dump, stored(named("gold")), delete=[path], **outage)) == refused
    assert found(plan(*dump, stored(named("gold")), delete=[path])) == found(plan(*dump, delete=[path])) == refused


@pytest.mark.parametrize("rule", [quota, limit])
@pytest.mark.parametrize("kind", ["CronJob", "Deployment", "StatefulSet", "DaemonSet"])
def test_a_new_rule_must_admit_the_next_pod_of_an_unchanged_workload(rule, kind):
    dump = [stored(cron_job())] if kind == "CronJob" else [stored(web(kind)), *pods_of(kind)]
    refused = [f"pending=default/{kind}/{dump[0]['metadata']['name']}"]
    result = plan(*dump, rule("500m"))

    assert (result.pods, found(result)) == ([], refused)
    assert found(plan(*dump, stored(rule("2")), rule("500m"))) == refused
    assert found(plan(*dump, rule("2"))) == []
    assert found(plan(*dump, stored(rule("600m")), rule("500m"))) == []


def test_the_next_run_needs_quota_that_is_left_and_its_class(tmp_path):
    refused, gold = ["pending=default/CronJob/nightly"], CLASSES["priorityClassName"]("gold")
    (path := tmp_path / "gold.json").write_text(json.dumps(gold))

    assert found(plan(stored(cron_job()), stored(quota("2")), web(cpu="2"))) == refused
    assert found(plan(stored(cron_job()), *a_run("1"), quota("1"))) == []
    assert found(plan(stored(cron_job(suspend=True)), quota("500m"))) == []
    assert found(plan(stored(cron_job(pod_spec={"priorityClassName": "gold"})), stored(gold), delete=[path])) == refused


def test_a_run_that_forbids_another_goes_on_and_the_next_is_judged_after_it():
    def forbidding(cpu):
        return cron_job(cpu, concurrencyPolicy="Forbid")

    dump = stored(forbidding("3")), *a_run("3")
    result = plan(*dump, stored(quota("4")), forbidding("4"))

    assert (result.removed, found(result)) == ([], [])
    assert found(plan(*dump, forbidding("64"))) == ["pending=default/CronJob/nightly"]
    assert found(plan(*dump, forbidding("1"), web(cpu="3", replicas=2))) == ["pending=default/Deployment/web"]
