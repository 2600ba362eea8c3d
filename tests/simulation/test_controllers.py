"""What controllers, budgets and kubelets do when a plan takes pods away or adds them."""

import random

import pytest

import moorage
from tests.planning.test_resilience import tried
from tests.simulation.test_drain import causes, homes, plan
from tests.simulation.test_rollouts import dumped, edited, groups, nodes, running, web
from tests.support import builders
from tests.support.builders import DRIVER, ZONE, claim, node, pod, storage_class, volume, with_metadata, with_spec
from tests.support.fleet_policies import cases
from tests.support.gang_builders import lws
from tests.support.questions import configuration_file
from tests.support.seeds import seeds
from tests.workloads.documents import claim_spec, document, owned_by

DISRUPTED = [{"type": "DisruptionTarget"}]


def unready(stored):
    return stored | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}}


def budget(allowed=None, **spec):
    made = document("PodDisruptionBudget", "web", spec={"selector": {"matchLabels": {"app": "web"}}, **spec})
    return made if allowed is None else with_metadata(made, uid="b") | {"status": {"disruptionsAllowed": allowed}}


def blocked(result):
    return [each.name for each in result.disruption.blocked]


# Replacements


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
@pytest.mark.parametrize("has_controller", [True, False])
def test_a_replacement_goes_through_admission(kind, has_controller):
    objects = dumped(web(kind, replicas=2, podManagementPolicy="Parallel"), [0, 0])
    objects = [each for each in objects if has_controller or each["kind"] == "Pod"]
    quota = document("ResourceQuota", "q", spec={"hard": {"pods": "1"}})
    first, second = plan(*nodes(2), quota, *objects, drain=["n0"]).pods

    assert first.node == "n1"
    assert "exceeded quota: q" in second.message
    assert [len(each.stranded) for each in tried([*nodes(2), quota, *objects]).losses] == [1]


@cases(
    ("before", "change", "home"),
    {
        "a ReplicaSet's is today's": (web("ReplicaSet"), {}, None),
        "as is that of a set that waits for deletions": (
            web("StatefulSet"),
            {"updateStrategy": {"type": "OnDelete"}},
            None,
        ),
        "but not below a partition": (
            web("StatefulSet"),
            {"updateStrategy": {"rollingUpdate": {"partition": 1}}},
            "n1",
        ),
        "nor a paused Deployment's": (web(), {"paused": True}, "n1"),
    },
)
def test_the_template_of_a_replacement(before, change, home):
    after = with_spec(edited(before, resources={"requests": {"cpu": "8"}}), **change)
    assert [each.node for each in plan(*nodes(2), *dumped(before, [0]), after, drain=["n0"]).pods] == [home]


def test_a_pod_that_comes_back_with_the_new_template_is_not_rolled_again():
    before = web("StatefulSet", replicas=2)
    result = plan(*nodes(2), *dumped(before, [0, 1]), edited(before), lose=["n0"])
    assert (result.removed, result.rollouts[0].updated, result.rollouts[0].stalled) == (["default/web-1"], 2, False)


@pytest.mark.parametrize(("gate", "home"), [("example.com/approval", None), ("kueue.x-k8s.io/topology", "n1")])
def test_a_replacement_waits_at_its_templates_gate(gate, home):
    stored, lifted = dumped(web("ReplicaSet", pod={"schedulingGates": [{"name": gate}]}), [0])
    assert homes(plan(*nodes(2), stored, with_spec(lifted, schedulingGates=[]), drain=["n0"])) == {"web-0": home}


def test_a_dump_without_its_priority_classes_still_replaces_pods():
    objects = dumped(web(pod={"priorityClassName": "high"}), [0])
    assert homes(plan(*nodes(2), *objects, drain=["n0"])) == {"web-old-0": "n1"}


def test_a_template_that_names_its_node_comes_back_to_it():
    objects = *nodes(2), *dumped(web(pod={"nodeName": "n0"}), [0])
    drained = plan(*objects, drain=["n0"])
    assert (homes(drained), causes(drained.disruption.harmed)) == ({"web-old-0": "n0"}, [("web-old-0", "node-name")])
    assert plan(*objects, lose=["n0"]).pods[0].message == "names node n0, which is lost"


# Budgets


@cases(
    ("replicas", "stored", "applied", "passes"),
    {
        "as it is": ((2, 2), budget(1, minAvailable=1), [], True),
        "scaled down": ((2, 1), budget(1, minAvailable=1), [], False),
        "scaled up": ((1, 2), budget(0, minAvailable=1), [], True),
        "loosened": ((1, 1), budget(0, minAvailable=1), [budget(minAvailable=0)], True),
        "tightened": ((2, 2), budget(1, minAvailable=1), [budget(minAvailable=2)], False),
        "scaled beyond the room": ((2, 9), budget(1, maxUnavailable=1), [], False),
    },
)
def test_a_budget_follows_the_plan(replicas, stored, applied, passes):
    before, after = replicas
    objects = [*nodes(2), stored, *dumped(web(replicas=before), [0] * before), web(replicas=after), *applied]
    assert bool(blocked(plan(*objects, drain=["n0"]))) != passes


def test_a_pod_that_is_stuck_on_a_lost_node_uses_up_its_budget():
    lasting = {"tolerations": [{"key": "node.kubernetes.io/unreachable", "operator": "Exists"}]}
    objects = *nodes(3), budget(1, maxUnavailable=1), *dumped(web(replicas=2, pod=lasting), [0, 1])
    assert blocked(plan(*objects, drain=["n1"])) == []
    assert blocked(plan(*objects, lose=["n0"], drain=["n1"])) == ["web-old-1"]


def test_a_roll_out_moves_the_pod_that_would_block_the_drain():
    objects = *nodes(2), budget(0, minAvailable=1), *dumped(web(), [0])
    assert blocked(plan(*objects, drain=["n0"])) == ["web-old-0"]
    assert blocked(plan(*objects, edited(web()), drain=["n0"])) == []


# StatefulSets


@pytest.mark.parametrize(("policy", "acts"), [("OrderedReady", False), ("Parallel", True)])
def test_an_ordered_set_waits_for_a_pod_that_is_not_ready(policy, acts):
    manifest = web("StatefulSet", replicas=2, podManagementPolicy=policy)
    stored, first, second = dumped(manifest, [1, 0])
    objects = *nodes(2), stored, unready(first), second

    assert bool(plan(*objects, drain=["n0"]).summary.placed) == acts
    assert bool(plan(*objects, with_spec(manifest, replicas=3)).summary.placed) == acts
    fewer = plan(*objects, with_spec(manifest, replicas=1))
    assert bool(fewer.removed) == acts
    assert any("does not scale down while web-0 is not ready" in each for each in fewer.warnings) != acts
    assert ("n0" in [each.domain for each in tried(objects).losses]) != acts


@pytest.mark.parametrize(("ailing", "removed"), [([2], [2, 1]), ([1], [2, 1]), ([1, 2], [])])
def test_a_surplus_pod_that_is_not_ready_goes_only_if_it_is_the_lowest_such(ailing, removed):
    stored, *pods = dumped(web("StatefulSet", replicas=3), [0, 0, 0])
    pods = [unready(each) if number in ailing else each for number, each in enumerate(pods)]
    assert plan(*nodes(1), stored, *pods, web("StatefulSet", replicas=1)).removed == [
        f"default/web-{each}" for each in removed
    ]


def test_a_missing_pod_below_the_partition_gets_the_old_template():
    after = web("StatefulSet", "8", replicas=3, updateStrategy={"rollingUpdate": {"partition": 2}})
    assert homes(plan(*nodes(1), *dumped(web("StatefulSet"), [0]), after)) == {"web-1": "n0", "web-2": None}


def test_a_preempted_pod_waits_for_a_lower_one_whose_roll_out_has_stalled():
    urgent = builders.running("api", "n2", "4", priority=10)
    cluster = node("n0"), node("n1", "1"), node("n2"), with_metadata(urgent, **owned_by("ReplicaSet", "api"))
    stored = dumped(web("StatefulSet", replicas=2), [1, 0])
    result = plan(*cluster, *stored, web("StatefulSet", "3", replicas=2), drain=["n2"])
    assert result.pods[-1].message.startswith("not created until web-0 runs")


def test_the_order_holds_without_any_plugin_for_gates(tmp_path):
    config = configuration_file(tmp_path, {"plugins": {"multiPoint": {"disabled": [{"name": "SchedulingGates"}]}}})
    result = plan(*nodes(1), web("StatefulSet", "8", replicas=2), config=config)
    assert result.pods[1].message.startswith("not created until web-0 runs")


def test_a_pod_that_is_never_made_takes_no_quota():
    quota = document("ResourceQuota", "q", spec={"hard": {"pods": "2"}})
    result = plan(*nodes(1), quota, web("StatefulSet", "8", replicas=2), builders.deployment("api"))
    assert [each.workload for each in result.pods if each.node] == ["Deployment/api"]


# Jobs


def job(places, status=None, **spec):
    manifest = web("Job", parallelism=len(places), completions=9, **spec)
    pods = [
        running(
            f"web-{n}",
            manifest["spec"]["template"],
            f"n{on}",
            {"batch.kubernetes.io/job-completion-index": str(n)},
            owned_by("Job", "web"),
        )
        for n, on in enumerate(places)
    ]
    return [with_metadata(manifest, uid="stored") | {"status": status or {}}, *pods]


def policy(action, **rule):
    return {"podFailurePolicy": {"rules": [{"action": action, **(rule or {"onPodConditions": DISRUPTED})}]}}


PER_INDEX = {"completionMode": "Indexed", "backoffLimitPerIndex": 0}


@cases(
    ("objects", "words", "placed", "removed"),
    {
        "within the limit": (job([0, 1], backoffLimit=1), None, 1, 0),
        "two at once": (job([0, 0, 1], backoffLimit=1), "backoffLimit of 1", 0, 1),
        "with earlier failures": (job([0, 1], {"failed": 6}), "backoffLimit of 6", 0, 1),
        "ignored": (job([0, 1], backoffLimit=0, **policy("Ignore")), None, 1, 0),
        "fatal": (job([0, 1], **policy("FailJob")), "FailJob", 0, 1),
        "a rule for another code": (
            job([0], **policy("FailJob", onExitCodes={"operator": "In", "values": [3]})),
            None,
            1,
            0,
        ),
        "an index fails, and the next starts": (job([0, 1], **PER_INDEX), "index 0", 1, 0),
        "too many indexes": (job([0, 1], maxFailedIndexes=0, **PER_INDEX), "maxFailedIndexes", 0, 1),
    },
)
def test_an_eviction_is_a_failure_to_a_job(objects, words, placed, removed):
    result = plan(*nodes(2), *objects, drain=["n0"])
    assert [(each.cause, words in each.message) for each in result.disruption.harmed] == [("job", True)] * bool(words)
    assert (result.summary.placed, result.summary.pending, len(result.removed)) == (placed, 0, removed)
    harmed = [each.harmed for each in tried([*nodes(2), *objects]).losses if each.domain == "n0"]
    assert [casualty for each in harmed for casualty in each if casualty.cause == "job"] == result.disruption.harmed


def test_a_preemption_that_fails_a_job_is_told():
    urgent = document("PriorityClass", "high", value=10), pod("p", "4", priorityClassName="high")
    result = plan(*nodes(1), *job([0], backoffLimit=0), *urgent)
    assert (homes(result), causes(result.harmed)) == ({"p": "n0"}, [("web-0", "job")])


@pytest.mark.parametrize(("change", "removed"), [({"suspend": True}, 3), ({"parallelism": 1}, 2), ({}, 0)])
def test_a_job_gives_room_back(change, removed):
    after = with_spec(web("Job", parallelism=3, completions=9), **change)
    assert len(plan(*nodes(1), *job([0, 0, 0]), after).removed) == removed


# Groups


@cases(
    ("restart", "lost", "moved"),
    {
        "the default": (None, "n1", {"llm-0", "llm-0-1"}),
        "after the start": ("RecreateGroupAfterStart", "n1", {"llm-0", "llm-0-1"}),
        "a worker alone": ("None", "n1", {"llm-0-1"}),
        "workers go with their leader": ("None", "n0", {"llm-0", "llm-0-1"}),
    },
)
def test_a_group_restarts_as_its_policy_says(restart, lost, moved):
    manifest = lws(2, 2)
    manifest["spec"]["leaderWorkerTemplate"] |= {"restartPolicy": restart} if restart else {}
    result = plan(*nodes(5, "64", resources={"nvidia.com/gpu": "8"}), *groups(manifest), lose=[lost])
    assert {each.name for each in result.pods if each.node} == moved


def volcano(replicas, **spec):
    task = {"name": "w", "replicas": replicas, "template": {"spec": builders.pod_spec("1")}}
    return builders.document("batch.volcano.sh/v1alpha1", "Job", "train", spec={"tasks": [task], **spec})


def volcano_dump(places, **spec):
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "train", "controller": True}
    marks = {"volcano.sh/job-name": "train", "volcano.sh/task-spec": "w"}
    meta = {"ownerReferences": [owner], "annotations": {"scheduling.k8s.io/group-name": "g"}}
    pods = [builders.running(f"train-w-{n}", f"n{on}", "1", labels=marks) for n, on in enumerate(places)]
    group = builders.document("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec={"minMember": len(places)})
    return [
        with_metadata(volcano(len(places), **spec), uid="j"),
        group,
        *(with_metadata(each, **meta) for each in pods),
    ]


def test_a_volcano_job_is_resized_with_its_minimum():
    objects = *nodes(1, "3"), *volcano_dump([0, 0])
    assert plan(*objects, volcano(1)).removed == ["default/train-w-1"]
    assert plan(*objects, volcano(4, minAvailable=3)).summary.placed == 1
    assert plan(*objects, volcano(4)).summary.placed == 0


@pytest.mark.parametrize(
    ("action", "placed", "is_fatal"), [("SyncJob", 1, 0), ("RestartJob", 2, 0), ("AbortJob", 0, 1)]
)
def test_a_volcano_job_answers_an_eviction_by_its_policy(action, placed, is_fatal):
    result = plan(*nodes(2), *volcano_dump([0, 1], policies=[{"event": "PodEvicted", "action": action}]), drain=["n0"])
    assert (result.summary.placed, sum(each.cause == "job" for each in result.disruption.harmed)) == (placed, is_fatal)


# Kubelets and volumes


@cases(
    ("spec", "reason"),
    {
        "room": ({"cpu": "3"}, "OutOfcpu"),
        "a selector": ({"nodeSelector": {"disk": "ssd"}}, "NodeAffinity"),
        "a port": ({"host_port": 80}, "NodePorts"),
        "a claim that waits": ({"claims": ["data"]}, "claim data waits for the scheduler"),
    },
)
def test_a_pod_that_names_its_node_is_judged_there(spec, reason):
    first = pod("first", "2", host_port=80, nodeName="a")
    result = plan(
        with_metadata(node("a"), uid="a"),
        storage_class(),
        claim("data"),
        first,
        pod("p", nodeName="a", **spec),
        pod("next", "2"),
    )
    assert homes(result) == {"p": None, "next": "a"}
    assert reason in result.pods[-1].message


@cases(
    ("mode", "attaches", "stalls"),
    {
        "a disk": ("ReadWriteOnce", True, True),
        "a share": ("ReadWriteMany", True, False),
        "no attachment": ("ReadWriteOnce", False, False),
    },
)
def test_a_disk_attaches_to_one_node_at_a_time(mode, attaches, stalls):
    driver = builders.document("storage.k8s.io/v1", "CSIDriver", DRIVER, spec={"attachRequired": attaches})
    manifest = web(cpu="3", pod={"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]})
    objects = *nodes(2), driver, volume("v", mode=mode), claim("data", volume="v", mode=mode), *dumped(manifest, [0])

    [rollout] = plan(*objects, edited(manifest)).rollouts
    assert (rollout.stalled, "Multi-Attach" in (rollout.message or "")) == (stalls, stalls)
    assert not plan(*objects, with_spec(edited(manifest), strategy={"type": "Recreate"})).rollouts[0].stalled


@pytest.mark.parametrize(("keys", "levels"), [([], []), ([ZONE], ["zone"]), ([builders.HOSTNAME], ["node", "zone"])])
@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", "Immediate"])
def test_a_new_volume_has_its_drivers_topology(keys, levels, mode):
    names = ["x1", "x2", "y1", "y2"]
    spec = {"drivers": [{"name": DRIVER, "nodeID": "id", "topologyKeys": keys}]}
    drivers = [builders.document("storage.k8s.io/v1", "CSINode", name, spec=spec) for name in names]
    claims = [{"metadata": {"name": "data"}, "spec": claim_spec(storageClassName="standard")}]
    objects = [*(node(name, zone=name[0]) for name in names), *drivers, storage_class(mode=mode)]
    losses = tried([*objects, web("StatefulSet", volumeClaimTemplates=claims)]).losses
    assert [each.level for each in losses if each.stranded] == levels


@pytest.mark.parametrize(("mode", "placed"), [("ReadWriteMany", 2), ("ReadWriteOnce", 1)])
def test_a_shared_claim_leaves_its_first_node_once_it_is_provisioned(mode, placed):
    shared = builders.deployment("web", 2, "3", claims=["data"])
    result = plan(*nodes(2, zone="x"), storage_class(), claim("data", mode=mode), shared)
    assert result.summary.placed == placed
    assert ("Multi-Attach" in (result.pods[-1].message or "")) == (placed == 1)


def test_a_replacement_gets_a_new_ephemeral_volume():
    scratch = {"name": "s", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(storageClassName="standard")}}}
    objects = [node("x", zone="x"), node("y", zone="y"), storage_class(), web(pod={"volumes": [scratch]})]
    assert moorage.plan(moorage.load(objects=objects)).summary.placed == 1
    assert tried(objects, "zone").losses == []


def random_workloads(rng):
    """Each with one shape of pod, and a priority of its own, so that the order among them is no tie."""
    objects = [*nodes(4, "6"), document("ResourceQuota", "q", spec={"hard": {"pods": str(rng.randint(6, 12))}})]
    for number in range(4):
        name, kind, count = f"w{number}", rng.choice(["ReplicaSet", "StatefulSet", "Job"]), rng.randint(1, 3)
        manifest = builders.workload(kind, name, count, str(rng.randint(1, 2)), priorityClassName=name)
        if kind == "Job":
            manifest["apiVersion"] = "batch/v1"
            manifest = with_spec(manifest, parallelism=manifest["spec"].pop("replicas"), backoffLimit=rng.randrange(3))
        objects += document("PriorityClass", name, value=number), with_metadata(manifest, uid=name)
        for index in range(count):
            made = running(
                f"{name}-{index}",
                manifest["spec"]["template"],
                f"n{(number + index // 2) % 4}",
                {},
                owned_by(kind, name),
            )
            made = with_spec(made, priority=number)
            objects.append(unready(made) if rng.random() < 0.15 else made)
    return objects


@pytest.mark.parametrize("seed", seeds(20))
def test_resilience_takes_each_loss_back_whole(seed):
    objects = random_workloads(random.Random(seed))
    found = {each.domain: each for each in tried(objects).losses}
    for name in ("n0", "n1", "n2", "n3"):
        alone, loss = plan(*objects, lose=[name]), found.get(name)
        assert [each for each in alone.pods if not each.node] == (loss.stranded if loss else [])
        assert alone.disruption.harmed == (loss.harmed if loss else [])
