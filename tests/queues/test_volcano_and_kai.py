"""What plans do under Volcano's and KAI's queues. There is one node with 8 GPUs, and a pod takes one."""

import random
from collections import Counter

import pytest

import moorage
from tests.support import builders
from tests.support.builders import document, with_metadata
from tests.support.questions import planned
from tests.support.seeds import seeds
from tests.support.volcano_shares import GPU, config_map, job, queue

NODE = builders.node("n", "64", "256Gi", resources={GPU: 8})
VOLCANO, KAI = "scheduling.volcano.sh/queue-name", "kai.scheduler/queue"
SHIELD, NOT_PREEMPTIBLE = {"volcano.sh/preemptable": "false"}, {"kai.scheduler/preemptibility": "non-preemptible"}
CLASSES = [document("scheduling.k8s.io/v1", "PriorityClass", f"p{value}", value=value) for value in (50, 100)]


def gpus(count):
    return {GPU: count}


def waiting(name, count, priority=0, marks=None, cpu="1", size=1):
    """Both projects' marks are there, and whichever has the queue takes them."""
    spec = {"priorityClassName": f"p{priority}"} if priority else {}
    pods = (builders.pod(f"{name}-new{priority}-{each}", cpu, resources=gpus(size), **spec) for each in range(count))
    return [with_metadata(each, labels={KAI: name, **(marks or {})}, annotations={VOLCANO: name}) for each in pods]


def running(name, count, marks=None, cpu="1", started="2026-01-01T10:00:00Z"):
    pods = (builders.running(f"{name}-old-{each}", "n", cpu, resources=gpus(1)) for each in range(count))
    return [
        with_metadata(each, labels={KAI: name, **(marks or {})}, annotations={VOLCANO: name})
        | {"status": {"phase": "Running", "startTime": started}}
        for each in pods
    ]


def kai(name, quota=0, limit=-1, weight=1, resources=None, **spec):
    free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    terms = {"gpu": {"quota": quota, "limit": limit, "overQuotaWeight": weight}, "cpu": free, "memory": free}
    return document("scheduling.run.ai/v2", "Queue", name, spec={"resources": terms | (resources or {}), **spec})


def fates(*objects):
    """By queue, how many pods start and how many are evicted."""
    flat = [each for part in objects for each in (part if isinstance(part, list) else [part])]
    pods = planned([NODE, *CLASSES, *flat]).values()
    victims = {victim.removeprefix("default/") for pod in pods for victim in pod.victims}
    started = (pod.name for pod in pods if pod.node and pod.name not in victims)
    return tuple(dict(Counter(name.partition("-")[0] for name in names)) for names in (started, victims))


HALVES = [queue(name, deserved=gpus(4)) for name in "ab"]
CONTEST = [*running("a", 8), *waiting("b", 6)]
RULES = {
    "weights": ([queue("a", weight=3), queue("b"), waiting("a", 9), waiting("b", 9)], {"a": 6, "b": 2}, {}),
    "an idle queue has no share": ([queue("a"), queue("b", weight=9), waiting("a", 9)], {"a": 8}, {}),
    "an idle guarantee": ([queue("a"), queue("b", guarantee={"resource": gpus(3)}), waiting("a", 9)], {"a": 5}, {}),
    "a capability": ([queue("a", capability=gpus(2)), waiting("a", 9)], {"a": 2}, {}),
    "a parent's capability": (
        [
            queue("p", capability=gpus(4)),
            queue("a", parent="p"),
            running("a", 3),
            queue("b", parent="p"),
            waiting("b", 9),
        ],
        {"b": 1},
        {},
    ),
    "a parent holds no work": ([queue("p"), queue("a", parent="p"), waiting("p", 1)], {}, {}),
    "proportion knows no parents": (
        [config_map("proportion"), queue("p", capability=gpus(1)), queue("a", parent="p"), waiting("a", 3)],
        {"a": 3},
        {},
    ),
    "a closed queue": ([queue("a", "Closed"), waiting("a", 1)], {}, {}),
    "a higher queue goes first": (
        [
            queue("a", deserved=gpus(0), weight=9),
            queue("b", deserved=gpus(1), priority=1),
            waiting("a", 9),
            waiting("b", 9),
        ],
        {"b": 8},
        {},
    ),
    "borrowing": ([*HALVES, waiting("a", 9)], {"a": 8}, {}),
    "reclaim up to what is deserved": ([*HALVES, CONTEST], {"b": 4}, {"a": 4}),
    "reclaim by weight": ([queue("a", weight=3), queue("b"), CONTEST], {"b": 2}, {"a": 2}),
    "no reclaim unless it is configured": ([config_map("capacity"), *HALVES, CONTEST], {}, {}),
    "reclaim as configured": ([config_map("capacity", "allocate, reclaim"), *HALVES, CONTEST], {"b": 4}, {"a": 4}),
    "not reclaimable": ([queue("a", reclaimable=False), HALVES[1], CONTEST], {}, {}),
    "a guarantee outlasts reclaim": (
        [queue("a", guarantee={"resource": gpus(6)}), HALVES[1], CONTEST],
        {"b": 2},
        {"a": 2},
    ),
    "not preemptable": ([*HALVES, running("a", 8, SHIELD), waiting("b", 1)], {}, {}),
    "priority counts in its own queue": ([*HALVES, running("a", 8), waiting("a", 1, 50)], {"a": 1}, {"a": 1}),
    "priority at a capability": (
        [queue("a", capability=gpus(2)), running("a", 2), waiting("a", 1, 50)],
        {"a": 1},
        {"a": 1},
    ),
    "priority does not cross queues": (
        [queue("a", deserved=gpus(8)), queue("b"), running("a", 8), waiting("b", 1, 50)],
        {},
        {},
    ),
    "GPUs are reclaimed while CPU is borrowed": (
        [queue("a", deserved={"cpu": 60, GPU: 4}), queue("b", deserved={"cpu": 1, GPU: 4}), CONTEST],
        {"b": 4},
        {"a": 4},
    ),
    "but not GPUs for the sake of CPU": (
        [
            queue("a", deserved={"cpu": 1, GPU: 8}),
            queue("b", deserved={"cpu": 60, GPU: 1}),
            running("a", 8),
            waiting("b", 1, size=2),
        ],
        {},
        {},
    ),
    "reclaim below a full parent": (
        [
            queue("p", capability=gpus(4)),
            *(queue(name, parent="p", deserved=gpus(2)) for name in "ab"),
            running("a", 4),
            waiting("b", 3),
        ],
        {"b": 2},
        {"a": 2},
    ),
    "the queues as installed": (
        [
            queue("root"),
            queue("default"),
            running("default", 8),
            builders.pod("x", resources=gpus(1), priorityClassName="p50"),
        ],
        {"x": 1},
        {"default": 1},
    ),
    "KAI: a limit": ([kai("a", 1, 3), waiting("a", 9)], {"a": 3}, {}),
    "KAI: an omitted limit forbids": ([kai("a", 4, resources={"cpu": {}}), waiting("a", 1)], {}, {}),
    "KAI: millicores": ([kai("a", 8, resources={"cpu": {"limit": 2500}}), waiting("a", 9)], {"a": 2}, {}),
    "KAI: a parent's limit": ([kai("p", 0, 3), kai("a", 8, parentQueue="p"), waiting("a", 9)], {"a": 3}, {}),
    "KAI: the surplus by weight": (
        [kai("a", 2, weight=1), kai("b", 2, weight=3), waiting("a", 9), waiting("b", 9)],
        {"a": 3, "b": 5},
        {},
    ),
    "KAI: the surplus by priority": (
        [kai("a", 2, weight=100), kai("b", 2, priority=200), waiting("a", 9), waiting("b", 9)],
        {"a": 2, "b": 6},
        {},
    ),
    "KAI: reclaim up to the fair share": ([kai("a", 2), kai("b", 2), CONTEST], {"b": 4}, {"a": 4}),
    "KAI: without weight, up to the quota": ([kai("a", 2), kai("b", 2, weight=0), CONTEST], {"b": 2}, {"a": 2}),
    "KAI: reclaim between departments": (
        [kai("p", 6), kai("q", 2), kai("a", parentQueue="p"), kai("b", 8, parentQueue="q"), CONTEST],
        {"b": 2},
        {"a": 2},
    ),
    "KAI: priority 100 stays within quota": ([kai("a", 2), waiting("a", 9, 100)], {"a": 2}, {}),
    "KAI: unless it says otherwise": (
        [kai("a", 2), waiting("a", 9, 100, {"kai.scheduler/preemptibility": "preemptible"})],
        {"a": 8},
        {},
    ),
    "KAI: an unlimited quota": ([kai("a", -1), waiting("a", 9, 100)], {"a": 8}, {}),
    "KAI: not preemptible": ([kai("a"), kai("b", 4), running("a", 8, NOT_PREEMPTIBLE), waiting("b", 1)], {}, {}),
    "a shield without queues": ([running("a", 8, SHIELD), waiting("b", 1, 50)], {}, {}),
    "KAI's shield without queues": ([running("a", 8, NOT_PREEMPTIBLE), waiting("b", 1, 50)], {}, {}),
    "a shield spares only its pod": (
        [running("a", 7, SHIELD), running("c", 1), waiting("b", 2, 50)],
        {"b": 1},
        {"c": 1},
    ),
}


@pytest.mark.parametrize(("objects", "started", "evicted"), RULES.values(), ids=RULES)
def test_rule(objects, started, evicted):
    assert fates(*objects) == (started, evicted)


@pytest.mark.parametrize("seed", seeds(4))
def test_shielded_pods_are_spared_wherever_they_are(seed):
    """So many nodes are searched by their bounds, which go by priority."""
    dice, objects, open_nodes = random.Random(seed), [*CLASSES], set()
    for number in range(30):
        objects.append(builders.node(name := f"n{number}", "2"))
        is_open = number == 17 or dice.random() < 0.05
        open_nodes |= {name} if is_open else set()
        objects.append(builders.running(f"a{number}", name, "1", priority=dice.randint(0, 9)))
        objects.append(
            builders.running(f"b{number}", name, "1", priority=20 * is_open, labels=None if is_open else SHIELD)
        )
    assert planned([*objects, builders.pod("p", "2", priorityClassName="p50")])["p"].node in open_nodes


@pytest.mark.parametrize(("runtime", "evicted"), [("2h", {}), ("30m", {"a": 1})])
@pytest.mark.parametrize(("field", "claimant"), [("reclaimMinRuntime", "b"), ("preemptMinRuntime", "a")])
def test_kai_lets_work_run_for_its_minimum(field, claimant, runtime, evicted):
    queues = kai("p", **{field: runtime}), kai("a", parentQueue="p"), kai("b", 4)
    late = with_metadata(*waiting(claimant, 1, 50), creationTimestamp="2026-01-01T11:00:00Z")
    assert fates(*queues, running("a", 8), late)[1] == evicted


def test_kai_counts_memory_in_megabytes():
    pods = [builders.pod(name, "1", memory, labels={KAI: "a"}) for name, memory in (("a", "1Gi"), ("b", "1G"))]
    assert fates(kai("a", resources={"memory": {"limit": 1000}}), pods) == ({"b": 1}, {})


def test_the_reason_has_the_figures():
    pods = planned([NODE, queue("a", capability=gpus(3)), *running("a", 2), *job("j", "a", 2, gpus=1)])
    assert f"Queue a uses 2 of 3 {GPU} (its capability), and 2 more is asked" in pods["j-0"].message


TEMPLATE = {"spec": builders.pod_spec("1", resources=gpus(1), restartPolicy="Never")}
NAMINGS = {
    "a PodGroup": job("j", "a", gpus=1),
    "a Volcano Job": [
        document(
            "batch.volcano.sh/v1alpha1",
            "Job",
            "j",
            spec={"queue": "a", "tasks": [{"replicas": 1, "template": TEMPLATE}]},
        )
    ],
    "a Deployment": [with_metadata(builders.deployment("j", resources=gpus(1)), annotations={VOLCANO: "a"})],
    "a PyTorchJob": [
        document(
            "kubeflow.org/v1",
            "PyTorchJob",
            "j",
            spec={
                "runPolicy": {"schedulingPolicy": {"queue": "a"}},
                "pytorchReplicaSpecs": {
                    "Master": {"template": {"spec": {"containers": [{"name": "pytorch", "image": "app"}]}}}
                },
            },
        )
    ],
}


@pytest.mark.parametrize("objects", NAMINGS.values(), ids=NAMINGS)
def test_work_names_its_queue(objects):
    assert [(pod.queue, pod.node) for pod in planned([NODE, queue("a", "Closed"), *objects]).values()] == [("a", None)]
    assert "Queue a is not in the input" in str(moorage.plan(moorage.load(objects=[NODE, *objects])).warnings)


def test_a_queue_that_is_missing_beside_others_is_a_doubt():
    plan = moorage.plan(moorage.load(objects=[NODE, queue("b"), *job("j", "a")]))
    assert plan.pods[0].node and "Queue a is not in the input" in str(plan.findings)


def test_a_queues_affinity_is_not_ignored_in_silence():
    steered = queue("a", affinity={"nodeGroupAffinity": {builders.REQUIRED: ["g"]}})
    assert "Queue a: spec.affinity is ignored" in str(moorage.plan(moorage.load(objects=[NODE, steered])).warnings)


FAULTS = {
    "an unknown parent": ([queue("a", parent="p")], "Queue a: spec.parent: there is no Queue p"),
    "a cycle": ([kai("a", parentQueue="b"), kai("b", parentQueue="a")], "spec.parentQueue: a cycle"),
    "a negative amount": ([queue("a", deserved=gpus(-1))], "spec.deserved.*negative"),
    "below -1": ([kai("a", -2)], "spec.resources.gpu.quota"),
    "no duration": ([kai("a", reclaimMinRuntime="1d")], "spec.reclaimMinRuntime: '1d' is not a duration"),
}


@pytest.mark.parametrize(("objects", "message"), FAULTS.values(), ids=FAULTS)
def test_a_bad_queue_is_named(objects, message):
    with pytest.raises(moorage.InputError, match=message):
        planned([NODE, *objects])
