"""What plans, `explain`, `moorage queues` and the other questions say of a cluster with queues."""

from pathlib import Path

import msgspec
import pytest

import moorage
from moorage.config.settings import load_settings
from moorage.planning.capacity import headroom, workload_to_count
from moorage.planning.compare import compare
from moorage.planning.plan import Question, answer
from moorage.planning.resilience import resilience
from moorage.planning.snapshot import snapshot
from moorage.report.plan import plan_report
from moorage.report.queues import queues_report
from tests.cli import command
from tests.support.builders import deployment, document, node, pod_spec, taint
from tests.support.small_fleets import fleet_plan, policy_for

KUEUE, QUEUE = "kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/queue-name"
EXAMPLE = Path(__file__).parents[2] / "examples" / "queues"
TOLERATION = {"key": "spot", "operator": "Exists"}


def stored(obj, hour=0):
    meta = obj["metadata"]
    extra = {"uid": f"{obj['kind']}-{meta['name']}", "creationTimestamp": f"2026-03-02T{hour:02}:00:00Z"}
    return obj | {"metadata": meta | extra}


def queue(name, *, limit=None, spec=(), **cpu_by_flavor):
    limits = {} if limit is None else {"borrowingLimit": limit}
    flavors = [
        {"name": flavor, "resources": [{"name": "cpu", "nominalQuota": cpu, **limits}]}
        for flavor, cpu in cpu_by_flavor.items()
    ]
    terms = {"cohortName": "all", "namespaceSelector": {}, "preemption": {"reclaimWithinCohort": "Any"}}
    groups = [{"coveredResources": ["cpu"], "flavors": flavors}]
    return document(KUEUE, "ClusterQueue", name, spec=terms | {"resourceGroups": groups} | dict(spec))


def cluster(*queues):
    """One node of 8 cores in each flavor. Only its flavor's toleration lets a pod onto `spot`."""
    names = [each["metadata"]["name"] for each in queues]
    objects = [
        node("own", "8", labels={"pool": "own"}),
        node("spot", "8", labels={"pool": "spot"}, taints=[taint("spot")]),
        document(KUEUE, "ResourceFlavor", "own", spec={"nodeLabels": {"pool": "own"}}),
        document(KUEUE, "ResourceFlavor", "spot", spec={"nodeLabels": {"pool": "spot"}, "tolerations": [TOLERATION]}),
        *queues,
        *(document(KUEUE, "LocalQueue", name, "default", spec={"clusterQueue": name}) for name in names),
    ]
    return [stored(each) for each in objects]


def job(name, queue, cpu="4", pods=1, *, suspend=True, **spec):
    template = {"spec": pod_spec(cpu, restartPolicy="Never", **spec)}
    fields = {"suspend": suspend, "parallelism": pods, "backoffLimit": 0, "template": template}
    return document("batch/v1", "Job", name, "default", {QUEUE: queue}, spec=fields)


def running(name, queue, cpu="4", hour=1, *, asked=None):
    """As Kueue leaves a Job that it has admitted in the flavor `own`."""
    selector = {"pool": "own"}
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": f"Job-{name}", "controller": True}
    spec = pod_spec(cpu, nodeName="own", nodeSelector=selector)
    pod = document("v1", "Pod", f"{name}-0", "default", spec=spec, status={"phase": "Running"})
    assignment = {"name": "main", "flavors": {"cpu": "own"}, "resourceUsage": {"cpu": cpu}}
    since = {"type": "QuotaReserved", "status": "True", "lastTransitionTime": f"2026-03-02T{hour:02}:00:00Z"}
    pod_set = {"name": "main", "template": {"spec": {"nodeSelector": asked or {}}}}
    status = {"admission": {"clusterQueue": queue, "podSetAssignments": [assignment]}, "conditions": [since]}
    workload = document(
        KUEUE, "Workload", name, "default", spec={"queueName": queue, "podSets": [pod_set]}, status=status
    )
    for each in (pod, workload):
        each["metadata"]["ownerReferences"] = [owner]
    return [stored(each, hour) for each in (job(name, queue, cpu, suspend=False, nodeSelector=selector), pod, workload)]


def service(name, queue, replicas=1, cpu="1"):
    made = deployment(name, replicas, cpu)
    made["metadata"]["labels"] = {QUEUE: queue}
    return made


def load(dump, *manifests):
    return moorage.load(objects=[*dump, *manifests])


def plan(dump, *manifests, **options):
    return moorage.plan(load(dump, *manifests), **options)


def question(source):
    return Question(source, *load_settings(None, None, (), None))


def fates(result):
    return {pod.workload: (pod.node, pod.queue, pod.flavor, pod.victims) for pod in result.pods}


def findings(result):
    return [f"{each.code}={each.object}" for each in result.findings]


def text(lines):
    return "\n".join(line.text for line in lines)


LENT = [*cluster(queue("a", own=8), queue("b", own=0, spot=4)), *running("old", "b"), *running("new", "b", hour=2)]


def test_suspended_work_starts_in_its_flavor_or_waits_with_its_queues_reason():
    result = plan(cluster(queue("a", spot=4)), job("first", "a"), job("second", "a"))

    assert fates(result) == {"Job/first": ("spot", "a", "spot", []), "Job/second": (None, "a", None, [])}
    assert findings(result) == ["pending=default/Job/second"]
    assert "ClusterQueue a" in result.findings[0].message


def test_a_cron_jobs_run_goes_through_its_queue():
    run = job("x", "a")
    template = {"metadata": {"labels": {QUEUE: "a"}}, "spec": run["spec"]}
    nightly = document("batch/v1", "CronJob", "nightly", spec={"schedule": "@daily", "jobTemplate": template})

    assert fates(plan(cluster(queue("a", spot=4)), nightly)) == {"CronJob/nightly": ("spot", "a", "spot", [])}


def test_a_pod_that_kueue_has_gated_goes_through_its_queue():
    spec = pod_spec("1", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    gated = stored(document("v1", "Pod", "p", "default", {QUEUE: "a"}, spec=spec))

    assert fates(plan([*cluster(queue("a", spot=4)), gated])) == {None: ("spot", "a", "spot", [])}


def test_without_its_queue_work_of_a_higher_class_still_goes_first():
    urgent = job("urgent", "a", "8")
    urgent["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "high"
    result = plan(
        [node("n", "8"), document(KUEUE, "WorkloadPriorityClass", "high", value=9)], job("j", "a", "8"), urgent
    )

    assert {pod.workload: pod.node for pod in result.pods} == {"Job/urgent": "n", "Job/j": None}


@pytest.mark.parametrize("suspend", [True, False])
def test_a_queue_that_the_input_lacks_is_a_doubt(suspend):
    assert findings(plan(cluster(queue("a", own=8)), job("j", "typo", suspend=suspend))) == ["unplanned=default/Job/j"]


def test_what_waits_in_a_dump_without_its_queue_takes_no_room():
    assert plan([stored(node("n")), stored(job("j", "a"))]).pods == []


def test_a_deactivated_workload_stays_suspended():
    workload = document(KUEUE, "Workload", "w", "default", spec={"active": False})
    workload["metadata"]["ownerReferences"] = [{"apiVersion": "batch/v1", "kind": "Job", "name": "j"}]

    assert plan([*cluster(queue("a", own=8)), stored(job("j", "a")), stored(workload)]).pods == []


def test_evicted_work_does_not_fail_and_may_take_another_flavor():
    result = plan(LENT, job("claim", "a"))

    assert fates(result) == {"Job/claim": ("own", "a", "own", ["default/new-0"]), "Job/new": ("spot", "b", "spot", [])}
    assert (result.harmed, result.findings) == ([], [])


def test_evicted_work_keeps_a_selector_of_its_own():
    dump = [*cluster(queue("a", own=8), queue("b", own=0, spot=8)), *running("j", "b", "8", asked={"pool": "own"})]

    assert fates(plan(dump, job("claim", "a")))["Job/j"] == (None, "b", None, [])


def test_what_was_waiting_is_no_finding_even_if_it_evicts():
    dump = [*cluster(queue("a", own=8), queue("b", own=0)), *running("j", "b", "8")]
    dump += [stored(job("claim", "a"), 3), stored(job("large", "a", "16"), 4)]
    result = plan(dump, document("v1", "Namespace", "unrelated"))

    assert {pod.workload: (pod.node, pod.already_pending) for pod in result.pods} == {
        "Job/claim": ("own", True),
        "Job/large": (None, True),
        "Job/j": (None, False),
    }
    assert findings(result) == []


def test_a_change_of_quota_says_who_starts_and_who_is_evicted():
    result = moorage.plan(moorage.load(EXAMPLE / "cluster.yaml", EXAMPLE / "quota.yaml"))

    assert [(each.name, each.edited, each.started, each.evicted, each.waiting) for each in result.queues] == [
        ("speech", True, ["default/Job/tune"], [], []),
        ("vision", True, [], ["default/Job/segment"], ["default/Job/segment"]),
    ]
    assert findings(result) == ["pending=default/Job/segment"]


def test_a_lower_ceiling_evicts_nobody_and_says_who_is_over_it():
    result = plan(LENT, queue("b", own=0, spot=4, limit=3))

    assert (result.pods, [(each.name, each.accounts[0].over) for each in result.queues]) == ([], [("b", 5)])
    assert "b is over its ceiling by 5 cpu of own." in text(plan_report(result))


def test_the_tree_has_use_borrowing_and_the_line():
    tree = moorage.queue_tree(load(LENT, job("claim", "a"), job("large", "a", "16")))
    root, a, b = tree.queues

    assert [(each.name, each.parent, each.running) for each in tree.queues] == [
        ("all", None, 0),
        ("a", "all", 0),
        ("b", "all", 2),
    ]
    assert [(each.flavor, each.used, each.quota, each.borrowed) for each in b.accounts] == [
        ("own", 8, 0, 8),
        ("spot", 0, 4, 0),
    ]
    assert [(each.name, each.would_start, each.evicts) for each in a.waiting] == [
        ("Job/claim", True, ["default/Job/new"]),
        ("Job/large", False, []),
    ]
    assert root.accounts[0].used == 8
    assert "by evicting default/Job/new" in text(queues_report(tree))


def test_a_cluster_without_queues_has_an_empty_tree():
    assert moorage.queue_tree(load([node("n")])).queues == []


def test_explain_gives_the_place_the_borrowers_and_the_cost():
    source = load([*LENT, stored(job("large", "a", "16"), 3)], job("claim", "a"))
    (work,) = moorage.explain(source, "job/claim").works

    assert (work.place, work.ahead, work.message) == (2, ["default/Job/large"], None)
    assert (work.evicts, list(work.nodes.values()), work.flavors) == (["default/Job/new"], ["own"], ["own"])
    assert [(each.queue, each.amount) for each in work.borrowers] == [("b", 8)]


def test_explain_does_not_say_that_a_pod_would_start_if_its_queue_keeps_it():
    (pod,) = moorage.explain(load(cluster(queue("a", own=1)), job("j", "a")), "job/j").pods

    assert pod.node is None
    assert "ClusterQueue a" in pod.message


@pytest.mark.parametrize(
    ("quota", "more", "why"),
    [
        ({"own": 3}, 2, "ClusterQueue a"),
        ({"own": 3, "spot": 2}, 4, "ClusterQueue a"),
        ({"spot": 99}, 7, "Insufficient cpu"),
        ({"own": 99, "spot": 2}, 9, "Insufficient cpu"),
    ],
)
def test_capacity_stops_at_the_quota_and_at_the_flavors_nodes(quota, more, why):
    dump = cluster(queue("a", **quota))
    source = load(dump, service("web", "a"))
    found = headroom(answer(question(source)), workload_to_count(source, "deploy/web"))

    assert (found.more, plan(dump, service("web", "a", 30)).summary.placed) == (more, more + 1)
    assert why in found.message


def test_a_drain_and_a_loss_move_pods_only_within_their_quota():
    dump, web = [*cluster(queue("a", own=4, spot=1)), stored(node("other", "8"))], service("web", "a", 3)
    source = load(dump, web)
    losses = resilience(question(source), answer(question(source))).losses

    assert [(each.domain, len(each.stranded)) for each in losses] == [("own", 2)]
    assert sorted(str(pod.node) for pod in plan(dump, web, drain=["own"]).pods) == ["None", "None", "spot"]


def test_each_column_of_a_comparison_keeps_to_the_quota():
    source = load(cluster(queue("a", own=2)), service("web", "a", 5))

    assert [(each.placed, each.pending) for each in compare({"one": question(source)}).columns] == [(2, 3)]


def test_a_snapshot_gives_the_same_plan():
    dump = [*cluster(queue("a", own=8), queue("b", own=0, spot=8)), *running("j", "b", "8", asked={"pool": "own"})]
    kept = msgspec.to_builtins(snapshot(load(dump)._manifests))["items"]

    assert plan(kept, job("claim", "a")) == plan(dump, job("claim", "a"))


@pytest.mark.parametrize(
    "edit",
    [
        queue("b", own=0, spot=4, spec={"stopPolicy": "HoldAndDrain"}),
        document(KUEUE, "LocalQueue", "b", "default", spec={"clusterQueue": "b", "stopPolicy": "HoldAndDrain"}),
    ],
)
def test_a_queue_that_drains_gives_up_its_work(edit):
    result = plan(LENT, edit)

    assert [(each.name, each.evicted) for each in result.queues] == [("b", ["default/Job/old", "default/Job/new"])]
    assert (result.harmed, [pod.message.endswith("is stopped.") for pod in result.pods]) == ([], [True, True])


def test_admitted_work_keeps_its_quota_through_a_drain():
    admitted = running("j", "a", "8")
    admitted[0]["spec"]["backoffLimit"] = 6
    spare = stored(node("spare", "8", labels={"pool": "own"}))
    result = plan([*cluster(queue("a", own=8)), spare, *admitted, stored(job("older", "a", "8"))], drain=["own"])

    assert {pod.workload: pod.node for pod in result.pods} == {"Job/j": "spare", "Job/older": None}


@pytest.mark.parametrize(
    ("quota", "cpu", "start"),
    [
        (8, "4", "2026-03-02T03:00:00Z"),
        (8, "8", "2026-03-02T05:00:00Z"),
        (4, "4", "2026-03-02T05:00:00Z"),
        (4, "8", None),
    ],
)
def test_the_expected_start_waits_for_quota_and_for_nodes(quota, cpu, start):
    dump = cluster(queue("a", own=quota))
    for name, estimate in (("short", "2h"), ("long", "4h")):
        _, pod, _ = objects = running(name, "a")
        pod["metadata"]["annotations"] = {"moorage.dev/estimated-run-time": estimate}
        pod["status"]["startTime"] = "2026-03-02T01:00:00Z"
        dump += objects

    assert moorage.explain(load(dump, job("j", "a", cpu)), "job/j").works[0].expected_start == start


def test_a_pod_in_no_queue_has_an_expected_start_too():
    spec, status = pod_spec("4", nodeName="n", activeDeadlineSeconds=600), {"startTime": "2026-03-02T01:00:00Z"}
    dump = [stored(node("n")), stored(document("v1", "Pod", "first", "default", spec=spec, status=status))]
    (pod,) = moorage.explain(load(dump, document("v1", "Pod", "p", "default", spec=pod_spec("4"))), "p").pods

    assert pod.expected_start == "2026-03-02T01:10:00Z"


def test_a_fleet_divides_by_quota_and_uses_nodes_that_only_a_flavor_opens():
    web = service("web", "a", 9)
    members = {"east": cluster(queue("a", own=2)), "west": cluster(queue("a", spot=7))}

    assert fleet_plan([web, policy_for(web)], members).workloads[0].clusters == {"east": 2, "west": 7}


def test_a_fleet_sends_suspended_work_where_its_queue_would_admit_it():
    work = job("j", "a")
    members = {"east": cluster(queue("a", own=2)), "west": cluster(queue("a", spot=4))}
    result = fleet_plan([work, policy_for(work)], members)

    assert (result.workloads[0].clusters, findings(result)) == ({"west": 1}, [])
    assert findings(fleet_plan([work, policy_for(work)], {"bare": [node("n")]})) == ["unplanned=default/Job/j"]


def test_the_command_line_gives_json_and_markdown():
    dump = ("-f", EXAMPLE / "cluster.yaml")
    comment = command.moorage("plan", *dump, "-f", EXAMPLE / "quota.yaml", "-o", "markdown").stdout

    assert [each["name"] for each in command.answer("queues", *dump)["queues"]] == ["research", "speech", "vision"]
    assert "vision loses default/Job/segment." in comment
