"""However a node is chosen, it is the one that filtering and scoring every node gives."""

import random

import numpy as np
import pytest

from moorage.api.config.reading import read_configuration
from moorage.api.node import HOSTNAME, ZONE
from moorage.engine.engine import Engine
from moorage.engine.events import Deleted, Upserted
from moorage.framework.ties import break_tie, draw_for
from moorage.plugins.registry import Settings
from moorage.state.arrays import as_indexes
from moorage.state.pods import NOWHERE, Hold
from tests.support import builders as b
from tests.support.seeds import seeds

APPS, RACK = ["web", "db", "cache"], "example.com/rack"
KEYS = [HOSTNAME, HOSTNAME, ZONE, ZONE, RACK]


def engine_with(rng):
    resources = [{"name": name, "weight": rng.choice([1, 1, 3, 100])} for name in ("cpu", "memory")]
    strategy = {"type": rng.choice(["LeastAllocated", "LeastAllocated", "MostAllocated"]), "resources": resources}
    scorers = ["NodeResourcesFit", "NodeResourcesBalancedAllocation", "InterPodAffinity", "PodTopologySpread"]
    profile = {
        "plugins": {"score": {"enabled": [{"name": name, "weight": rng.choice([1, 1, 2, 9])} for name in scorers]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}],
    }
    file = b.document("kubescheduler.config.k8s.io/v1", "KubeSchedulerConfiguration", "", profiles=[profile])
    del file["metadata"]
    return Engine(Settings(read_configuration(file, pytest.fail, pytest.fail)))


def random_node(rng, number, unlabelled):
    cpus = rng.choice([2, 5, 10, 10, 64])
    zone = None if rng.random() < unlabelled else f"z{rng.randrange(3)}"
    memory = f"{cpus * 4000 - rng.choice([0, 0, rng.randrange(99)])}Mi"
    taints = [b.taint("spot", rng.choice(["NoSchedule", "PreferNoSchedule"]))] if rng.random() < unlabelled else []
    node = b.node(f"n{number}", str(cpus), memory, zone=zone, labels={RACK: f"r{number % 20}"}, taints=taints)
    node["status"]["allocatable"]["pods"] = str(rng.choice([2, 110, 110]))
    return node


def random_rules(rng):
    def terms(most):
        return [b.term(rng.choice(APPS), rng.choice(KEYS)) for _ in range(rng.randrange(most + 1))]

    def affinity(required):
        return {
            "requiredDuringSchedulingIgnoredDuringExecution": terms(1) if rng.random() < required else [],
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": rng.choice([1, 7, 100]), "podAffinityTerm": term} for term in terms(1)
            ],
        }

    spreads = [
        b.spread(rng.choice(APPS), key, rng.choice([1, 1, 30]), rng.choice(["DoNotSchedule", "ScheduleAnyway"]))
        for key in rng.sample([HOSTNAME, ZONE, RACK], rng.randint(1, 2))
    ]
    pool = {"matchExpressions": [{"key": RACK, "operator": "In", "values": ["r1", "r2", f"r{rng.randrange(20)}"]}]}
    preferred = [{"weight": rng.choice([1, 100]), "preference": pool}] * rng.randint(1, 2)
    return rng.choice(
        [
            {},
            {"topologySpreadConstraints": spreads},
            {"topologySpreadConstraints": spreads, "nodeSelector": {ZONE: "z0"}},
            {"affinity": {"podAffinity": affinity(0.3)}},
            {"affinity": {"podAntiAffinity": affinity(0.5)}},
            {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}},
        ]
    )


def random_requests(rng):
    """Round amounts fall on the very edges between scores."""
    round_amounts = rng.choice(["100m", "500m", "1"]), rng.choice(["400Mi", "2000Mi"])
    odd_amounts = f"{rng.randrange(1, 2500)}m", str(rng.randrange(1, 2**33))
    return rng.choice([round_amounts, round_amounts, odd_amounts, odd_amounts, (None, None), ("50m", None)])


def by_judging_every_node(cluster, judge, draw):
    rows = np.array([row for row in range(len(cluster.nodes)) if judge.passes(row)], np.intp)
    if not len(rows):
        return NOWHERE
    totals = sum(scorer.score(rows) * scorer.weight for scorer in judge.scorers)
    return break_tie(cluster.nodes, rows[totals == totals.max()], draw)


@pytest.mark.parametrize("seed", seeds(25))
def test_the_chosen_node_is_the_best_of_all(seed):
    rng = random.Random(seed)
    engine, count, unlabelled = engine_with(rng), rng.choice([8, 30, 70]), rng.choice([0, 0, 0, 0.2, 1])
    cluster, profile = engine.cluster, engine.profiles["default-scheduler"]
    for document in [b.service("web", {"app": "web"}), *(random_node(rng, each, unlabelled) for each in range(count))]:
        engine.handle(Upserted(b.typed(document)))
    kinds = [(rng.choice(APPS), random_rules(rng)) for _ in range(3)]
    for number in range(80):
        app, rules = rng.choice(kinds)
        pod = cluster.track(b.typed(b.pod(f"p{number}", *random_requests(rng), labels={"app": app}, **rules)))
        judge = profile.judge(pod)
        row = judge.choose(pod, seed)
        assert row == by_judging_every_node(cluster, judge, draw_for(seed, pod.key))
        if (luck := rng.random()) < 0.03 and row != NOWHERE:
            cluster.hold(pod, Hold(cluster.nodes.names[row]))
        elif luck < 0.2 or row == NOWHERE:
            cluster.place(pod, rng.choice(cluster.nodes.names))
        else:
            profile.assume(pod, row)
        if rng.random() < 0.1:
            node = b.typed(random_node(rng, rng.randrange(1, count + 3), unlabelled))
            engine.handle(rng.choice([Upserted, Upserted, Deleted])(node))


@pytest.mark.parametrize("seed", seeds(10))
def test_no_score_is_above_its_ceiling_and_nearly_all_equal_it(seed):
    rng = random.Random(seed)
    engine, compared, equal = engine_with(rng), 0, 0
    cluster, profile = engine.cluster, engine.profiles["default-scheduler"]
    for number in range(50):
        engine.handle(Upserted(b.typed(random_node(rng, number, 0))))
    for number in range(150):
        pod = cluster.track(b.typed(b.pod(f"p{number}", *random_requests(rng))))
        judge = profile.judge(pod)
        for scorer in judge.scorers:
            if (ceiling := scorer.ceiling()) is not None:
                scores = scorer.score(judge.everywhere)
                assert (scores <= ceiling).all()
                compared, equal = compared + len(scores), equal + (scores == ceiling).sum()
        cluster.place(pod, rng.choice(cluster.nodes.names))
    assert equal > 0.95 * compared > 0


def pod_of_round_size(rng, name):
    """Different ones often add up to the same load, while they read it differently."""
    pod = b.pod(name, rng.choice([None, "100m", "200m", "1"]), rng.choice([None, "200Mi", "400Mi"]))
    if (luck := rng.random()) < 0.15:
        pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": rng.choice([80, 81])}]
    elif luck < 0.3:
        pod["spec"]["resources"] = {"requests": {"cpu": "1100m"}}
    return pod


@pytest.mark.parametrize("seed", seeds(8))
def test_what_is_remembered_of_a_load_holds_for_pods_of_every_size(seed):
    rng = random.Random(seed)
    engine, placed = engine_with(rng), []
    cluster, profile = engine.cluster, engine.profiles["default-scheduler"]
    for number in range(60):
        engine.handle(Upserted(b.typed(b.node(f"n{number}", "1200m", "1000Mi"))))
    kinds = [b.typed(pod_of_round_size(rng, f"p{number}")) for number in range(8)]
    for _ in range(400):
        pod = cluster.track(rng.choice(kinds))
        judge = profile.judge(pod)
        rows = np.flatnonzero(judge.passes_locally(judge.everywhere))
        assert as_indexes(judge.feasible()).tolist() == rows.tolist()
        assert judge.totals(rows).tolist() == sum(each.score(rows) * each.weight for each in judge.scorers).tolist()
        cluster.place(pod, f"n{rng.randrange(12)}")
        placed.append(pod)
        if len(placed) > 20:
            cluster.forget(placed.pop(rng.randrange(20)))


@pytest.mark.parametrize("seed", seeds(5))
def test_nodes_that_differ_only_in_how_many_pods_they_may_run_are_told_apart(seed):
    rng = random.Random(seed)
    engine, placed = engine_with(rng), []
    cluster, profile = engine.cluster, engine.profiles["default-scheduler"]

    def resize(number):
        node = b.node(f"n{number}", "8", "32Gi")
        node["status"]["allocatable"]["pods"] = str(rng.randrange(5))
        engine.handle(Upserted(b.typed(node)))

    for number in range(30):
        resize(number)
    for number in range(150):
        pod = cluster.track(b.typed(b.pod(f"p{number}", rng.choice(["500m", "1"]), "1Gi")))
        judge = profile.judge(pod)
        row = judge.choose(pod, seed)
        assert row == by_judging_every_node(cluster, judge, draw_for(seed, pod.key))
        if row != NOWHERE:
            placed.append(profile.assume(pod, row).pod)
        if placed and rng.random() < 0.4:
            cluster.unplace(placed.pop(rng.randrange(len(placed))))
        if rng.random() < 0.02:
            resize(rng.randrange(30))
