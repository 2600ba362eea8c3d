"""CronJobs, ScaledJobs, Rollouts, autoscalers and Helm's hooks."""

from copy import deepcopy

import pytest

import moorage
from moorage.api.errors import InputError
from moorage.planning.snapshot import snapshot
from tests.support.builders import deployment, document, node, pod, pod_spec, running, with_metadata, with_spec
from tests.support.cluster import wait_until
from tests.workloads.documents import owned_by


def plan(*objects, cpu="64"):
    return moorage.plan(moorage.load(objects=[node("n", cpu), *objects]))


def stored(manifest):
    return with_metadata(manifest, uid=manifest["metadata"]["name"])


def job_spec(cpu="1", **spec):
    return {"template": {"spec": pod_spec(cpu, restartPolicy="Never")}, **spec}


def cron_job(cpu="1", **spec):
    spec = {"schedule": "@daily", "jobTemplate": {"spec": job_spec(cpu, parallelism=2)}} | spec
    return document("batch/v1", "CronJob", "x", "default", spec=spec)


def scaled_job(cpu="1", **spec):
    return document("keda.sh/v1alpha1", "ScaledJob", "x", "default", spec={"jobTargetRef": job_spec(cpu), **spec})


def a_run(kind, cpu="1", **spec):
    job = document("batch/v1", "Job", "x-1", "default", spec=job_spec(cpu, **spec))
    pods = [
        running(f"x-1-{number}", "n", cpu, labels={"job-name": "x-1"}) for number in range(spec.get("parallelism", 1))
    ]
    return [
        with_metadata(stored(job), **owned_by(kind, "x", "x")),
        *(with_metadata(each, **owned_by("Job", "x-1", "x-1")) for each in pods),
    ]


PAUSED = {"annotations": {"autoscaling.keda.sh/paused": "true"}}
STARTERS = {
    "a new CronJob runs once": ([cron_job()], 2),
    "a suspended one does not": ([cron_job(suspend=True)], 0),
    "nor one in the dump": ([stored(cron_job())], 0),
    "nor one that is applied again": ([stored(cron_job(suspend=False, concurrencyPolicy="Allow")), cron_job()], 0),
    "a new template runs": ([stored(cron_job()), cron_job("2")], 2),
    "so does a new schedule": ([stored(cron_job()), cron_job(schedule="@hourly")], 2),
    "and one that is resumed": ([stored(cron_job(suspend=True)), cron_job()], 2),
    "a run under way is that run": (
        [stored(cron_job()), *a_run("CronJob", parallelism=2), cron_job(schedule="@hourly")],
        0,
    ),
    "a ScaledJob has a Job while there is work": ([scaled_job()], 1),
    "or its minimum": ([scaled_job(minReplicaCount=3)], 3),
    "less those that run": ([stored(scaled_job()), *a_run("ScaledJob"), scaled_job(minReplicaCount=3)], 2),
    "but none in a dump": ([stored(scaled_job())], 0),
    "or while it is paused": ([with_metadata(scaled_job(), **PAUSED)], 0),
}


@pytest.mark.parametrize(("objects", "pods"), STARTERS.values(), ids=list(STARTERS))
def test_jobs_are_started(objects, pods):
    result = plan(*objects)

    assert [each.workload for each in result.pods if each.node] == [f"{objects[0]['kind']}/x"] * pods
    assert (result.unplanned, result.removed) == ([], [])


@pytest.mark.parametrize(("policy", "pending"), [("Allow", 2), ("Forbid", 0), ("Replace", 0)])
def test_only_runs_that_may_overlap_need_room_at_once(policy, pending):
    dump = [stored(cron_job(concurrencyPolicy=policy)), *a_run("CronJob", parallelism=2)]

    assert plan(*dump, cron_job("1500m", concurrencyPolicy=policy), cpu="3").summary.pending == pending


@pytest.mark.parametrize(("again", "pods"), [(cron_job(), 0), (cron_job("2"), 2)])
def test_a_snapshot_tells_a_changed_cron_job_too(again, pods):
    items = snapshot(moorage.load(objects=[stored(cron_job())])._manifests)["items"]

    assert plan(*items, again).summary.placed == pods


def test_a_fault_in_a_run_is_blamed_on_the_cron_job():
    with pytest.raises(InputError, match=r"CronJob default/x: its Job: spec\.completions"):
        plan(cron_job(jobTemplate={"spec": job_spec(parallelism=2, completionMode="Indexed")}))


def hpa(least, most=10, version="v2", **target):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"} | target}
    spec |= {"minReplicas": least, "maxReplicas": most}
    return document(f"autoscaling/{version}", "HorizontalPodAutoscaler", "web", "default", spec=spec)


def keda(**spec):
    return document(
        "keda.sh/v1alpha1", "ScaledObject", "web", "default", spec={"scaleTargetRef": {"name": "web"}, **spec}
    )


def web(replicas, cpu="1"):
    return deployment("web", replicas, cpu)


def rollout(replicas=2, cpu="1", **spec):
    return with_spec(web(replicas, cpu), **spec) | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"}


KEDAS_OWN = with_metadata(stored(hpa(5)), **owned_by("ScaledObject", "web", "web"))
HPA_CASES = {
    "an HPA lifts its target": ([web(1), hpa(3)], 3),
    "and caps it": ([web(6), hpa(2, 4)], 4),
    "and leaves it within its limits": ([web(3), hpa(2)], 3),
    "and leaves it switched off": ([web(0), hpa(2)], 0),
    "in the older version too": ([web(1), hpa(3, version="v1")], 3),
    "but not a namesake of another kind": ([web(1), hpa(3, kind="StatefulSet")], 1),
}
SCALERS = HPA_CASES | {
    "or in another namespace": ([web(1), with_metadata(hpa(3), namespace="other")], 1),
    "a Rollout may be the target": ([rollout(1), hpa(3, kind="Rollout", apiVersion="argoproj.io/v1alpha1")], 3),
    "KEDA wakes its target": ([web(0), keda()], 1),
    "to its minimum, though it may idle": ([web(0), keda(minReplicaCount=3, idleReplicaCount=0)], 3),
    "unless it is pinned": (
        [web(1), with_metadata(keda(), annotations={"autoscaling.keda.sh/paused-replicas": "4"})],
        4,
    ),
    "or paused": ([web(1), with_metadata(keda(minReplicaCount=3), **PAUSED)], 1),
    "or idle in the dump": ([stored(web(0)), stored(keda())], 0),
    "where a new template wakes it": ([stored(web(0)), stored(keda()), web(0, "2")], 1),
    "its own HPA follows it": (
        [stored(web(1)), stored(keda(minReplicaCount=5)), KEDAS_OWN, keda(minReplicaCount=2)],
        2,
    ),
}


@pytest.mark.parametrize(("objects", "pods"), SCALERS.values(), ids=list(SCALERS))
def test_autoscalers_set_the_count(objects, pods):
    result = plan(*objects)

    assert (result.summary.placed, result.warnings) == (pods, [])


@pytest.mark.parametrize(("objects", "pods"), SCALERS.values(), ids=list(SCALERS))
def test_a_snapshot_keeps_them(objects, pods):
    dump = [each for each in objects if "uid" in each["metadata"]] or objects
    items = snapshot(moorage.load(objects=dump)._manifests)["items"]

    assert plan(*items, *objects[len(dump) :]).summary.placed == pods


@pytest.mark.cluster
def test_the_real_autoscaler_agrees_and_a_live_plan_reads_it(own_cluster):
    cluster, wanted = own_cluster, {}
    for number, (objects, pods) in enumerate(HPA_CASES.values()):
        cluster.create(document("v1", "Namespace", f"case-{number}"))
        wanted[f"case-{number}"] = pods
        for each in objects:
            cluster.create(with_metadata(each, namespace=f"case-{number}"))
    cluster.create(cron_job())

    result = moorage.plan(moorage.load(kubeconfig=cluster.plane.kubeconfig))
    cluster.plane.start_controller_manager(["horizontalpodautoscaling"])

    assert sorted(each.namespace for each in result.pods) == [
        name for name, pods in wanted.items() for _ in range(pods)
    ]
    wait_until(
        lambda: all(each["status"].get("conditions") for each in cluster.list("autoscaling/v2/HorizontalPodAutoscaler"))
    )
    assert {each["metadata"]["namespace"]: each["spec"]["replicas"] for each in cluster.list("Deployment")} == wanted


def by_reference(**reference):
    return rollout() | {"spec": {"replicas": 2, "workloadRef": {"kind": "Deployment", "name": "web", **reference}}}


def dumped(manifest, template, **labels):
    """The Rollout, its ReplicaSet and two pods. The controller has added `labels` to them."""
    template = deepcopy(template)
    labels = template["metadata"]["labels"] = (
        template["metadata"]["labels"] | labels | {"rollouts-pod-template-hash": "abc"}
    )
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    revision = stored(document("apps/v1", "ReplicaSet", "web-abc", "default", labels, spec=spec))
    pods = (running(f"web-abc-{number}", "n", "1", labels=labels) for number in range(2))
    return [
        stored(manifest) | {"status": {"currentPodHash": "abc"}},
        with_metadata(revision, **owned_by("Rollout", "web", "web")),
        *(with_metadata(each, **owned_by("ReplicaSet", "web-abc", "web-abc")) for each in pods),
    ]


TEMPLATE = web(1)["spec"]["template"]


@pytest.mark.parametrize(("scale_down", "own"), [("never", 3), ("onsuccess", 0), ("progressively", 0)])
def test_a_rollout_borrows_a_template(scale_down, own):
    result = plan(web(3), by_reference(scaleDown=scale_down))

    assert sorted(each.workload for each in result.pods) == ["Deployment/web"] * own + ["Rollout/web"] * 2


def test_a_rollout_whose_template_is_missing_is_unplanned():
    result = plan(by_reference())

    assert (result.unplanned, [each.code for each in result.findings]) == (["Rollout/web"], ["unplanned"])


@pytest.mark.parametrize("manifest", [rollout(), by_reference()], ids=["its own template", "an absent one"])
def test_a_settled_rollout_needs_nothing_and_scales(manifest):
    dump = dumped(manifest, TEMPLATE, role="stable")

    settled, scaled = plan(*dump), plan(*dump, with_spec(manifest, replicas=3))

    assert (settled.pods, settled.rollouts, settled.warnings) == ([], [], [])
    assert ([each.workload for each in scaled.pods], scaled.rollouts) == (["Rollout/web"], [])


@pytest.mark.parametrize(
    ("strategy", "cores"),
    [
        ({"canary": {}}, 3),
        ({"canary": {"maxSurge": 0, "maxUnavailable": 1}}, 2),
        ({"canary": {"trafficRouting": {"nginx": {}}}}, 4),
        ({"blueGreen": {"activeService": "web"}}, 4),
    ],
)
def test_an_update_needs_the_room_of_its_strategy(strategy, cores):
    manifest = rollout(strategy=strategy)
    edited = deepcopy(manifest)
    edited["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}]

    results = [plan(*dumped(manifest, TEMPLATE), edited, cpu=cpu) for cpu in (f"{cores * 1000 - 1}m", str(cores))]

    assert [each.stalled for result in results for each in result.rollouts] == [True, False]


def test_an_edit_of_the_borrowed_template_is_rolled_out():
    edited = deepcopy(web(0))
    edited["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}]

    result = plan(stored(web(0)), *dumped(by_reference(), TEMPLATE), edited)

    assert [(each.kind, each.updated) for each in result.rollouts] == [("Rollout", 2)]


@pytest.mark.parametrize(
    ("hook", "takes_room"),
    [
        ("test", False),
        ("test-success", False),
        ("pre-delete, Post-Rollback", False),
        ("pre-install", True),
        ("pre-rollback,pre-upgrade", True),
    ],
)
def test_only_the_hooks_that_a_release_runs_take_room(hook, takes_room):
    unknown = document("example.com/v1", "TestRun", "c", spec=job_spec())
    hooks = [pod("a"), document("batch/v1", "Job", "b", spec=job_spec()), unknown]

    result = plan(*(with_metadata(each, annotations={"helm.sh/hook": hook}) for each in hooks))

    assert (result.summary.placed, len(result.unplanned)) == (2 * takes_room, takes_room)


def test_a_hook_that_runs_holds_its_room():
    hook = with_metadata(running("test", "n", "64"), annotations={"helm.sh/hook": "test"})

    assert plan(hook, pod("p", "1")).summary.pending == 1
