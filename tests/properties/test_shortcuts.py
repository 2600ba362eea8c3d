"""What the engine works out in columns equals what plain, slow reasoning gives."""

import random
from collections import Counter

import numpy as np
import pytest

from moorage.api.config.reading import read_configuration
from moorage.engine.actions import Preempt
from moorage.engine.engine import Engine
from moorage.engine.events import Upserted
from moorage.plugins.registry import Settings
from moorage.state.arrays import as_indexes
from moorage.state.pods import NOWHERE
from tests.properties.churn import APPS, GPU, NODES, engine_of, random_node, random_pod
from tests.support import builders as b
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(40))
def test_room_bounds_repeated_placement_and_equals_it_when_exact(seed):
    rng = random.Random(seed)
    documents = [random_node(rng, name) for name in NODES]
    documents += [random_pod(rng, f"p{each}", claims=False, nodeName=rng.choice(NODES)) for each in range(5)]
    for each in range(rng.randrange(3)):
        documents.append({**random_pod(rng, f"h{each}"), "status": {"nominatedNodeName": rng.choice(NODES)}})
    engine = engine_of(documents)
    cluster, profile = engine.cluster, engine.profiles["default-scheduler"]
    for _ in range(6):
        source = b.typed(random_pod(rng, "copy", claims=False))
        copies = [cluster.track(source)]
        room = profile.judge(copies[0]).room(slice(0, len(NODES)))
        placed = np.zeros(len(NODES))
        with cluster.trial():
            while (row := profile.judge(copies[-1]).choose(copies[-1], len(copies))) != NOWHERE:
                profile.assume(copies[-1], row)
                placed[row] += 1
                copies.append(cluster.track(source))
        for copy in copies:
            cluster.forget(copy)
        assert (placed == room.copies).all() if room.exact else (placed <= room.copies).all()


def victims_by_brute_force(engine, pod, node, allowed):
    """Upstream's selectVictimsOnNode. Returns its order of preference between nodes, and the victims."""
    cluster = engine.cluster
    judge, row = engine.profiles["default-scheduler"].judge(pod), cluster.nodes.row_of[node]
    lower = [each for each in cluster.pods_on(node) if each.priority < pod.priority]
    lower.sort(key=lambda each: (-each.priority, each.started, each.key))
    if not judge.first_rejection(row).resolvable:
        return None
    seen, guarded, victims = Counter(), [], []
    for each in lower:
        app = each.label_group.labels["app"]
        seen[app] += 1
        if seen[app] > allowed.get(app, np.inf):
            guarded.append(each)
    with cluster.trial():
        for each in lower:
            cluster.unplace(each)
        if not judge.passes(row):
            return None
        for each in guarded + [each for each in lower if each not in guarded]:
            cluster.place(each, node)
            if not judge.passes(row):
                cluster.unplace(each)
                victims.append(each)
    top = max(each.priority for each in victims)
    earliest = min(each.started for each in victims if each.priority == top)
    total = sum(each.priority + 2**31 for each in victims)
    return (len(set(victims) & set(guarded)), top, total, len(victims), -earliest), set(victims)


@pytest.mark.parametrize("seed", seeds(60))
def test_preemption_picks_the_least_harmful_of_all_nodes(seed):
    rng = random.Random(seed)
    names = [f"n{each}" for each in range(8)]
    levels = rng.choice([[0], [-3, 0, 7], range(-20, 20)])
    allowed = {app: rng.randrange(2) for app in rng.sample(APPS, rng.randrange(3))}
    documents = [b.budget(app, count) for app, count in allowed.items()]
    for name in names:
        documents.append(b.node(name, "4", "8Gi", zone=rng.choice("abc")))
        documents.append(b.pod(f"{name}-base", "2", labels={"app": "base"}, nodeName=name, priority=rng.choice(levels)))
        for each in range(rng.randint(2, 5)):
            spec = {"nodeName": name, "priority": rng.choice(levels), "affinity": None}
            documents.append(random_pod(rng, f"{name}-{each}", claims=False, **spec))
    engine = engine_of(documents)
    incoming = random_pod(rng, "in", claims=False, priority=15, preemptionPolicy=None, nodeSelector=None, resources={})
    incoming["spec"]["containers"][0]["resources"]["requests"] = {"cpu": rng.choice(["2500m", "4"]), "memory": "2Gi"}
    engine.handle(Upserted(b.typed(incoming)))
    pod = engine.pods["default/in"]
    options = {name: found for name in names if (found := victims_by_brute_force(engine, pod, name, allowed))}

    preemptions = [action for action in engine.step(0) if isinstance(action, Preempt)]

    assert len(preemptions) == bool(options)
    for chosen in preemptions:
        assert options[chosen.node] == (min(harm for harm, _ in options.values()), set(chosen.victims))


@pytest.mark.parametrize("bits", [20, 45, 46, 47, 53, 55])
@pytest.mark.parametrize("seed", seeds(4))
def test_resource_scores_are_exact_on_large_amounts(seed, bits):
    rng = random.Random(seed)
    asked = {"cpu": rng.randrange(1, 500), "memory": rng.randrange(1, 2 ** (bits - 8))}
    documents, expected = [], {}
    for name in (f"n{each}" for each in range(30)):
        has = {"cpu": rng.randrange(2000, 64000), "memory": rng.randrange(2 ** (bits - 1), 2**bits)}
        # Within a byte of a whole percentage, where a rounded quotient would give the next score.
        full = has["memory"] * rng.randrange(2, 99) // 100 + rng.choice([-1, 0, 1])
        used = {"cpu": rng.randrange(1, 1000), "memory": full - asked["memory"]}
        documents.append(b.node(name, f"{has['cpu']}m", str(has["memory"])))
        documents.append(b.pod(f"on-{name}", f"{used['cpu']}m", str(used["memory"]), nodeName=name))
        fit = sum((has[each] - used[each] - asked[each]) * 100 // has[each] for each in has) // 2
        cpu, memory = (float(used[each] + asked[each]) / float(has[each]) for each in has)
        expected[name] = fit, int((1 - abs((cpu - memory) / 2)) * 100)
    pod = b.pod("in", f"{asked['cpu']}m", str(asked["memory"]))
    engine = engine_of([*documents, pod])

    scores = engine.examine(b.typed(pod))[0].scores

    assert expected == {
        engine.cluster.nodes.names[row]: (each["NodeResourcesFit"], each["NodeResourcesBalancedAllocation"])
        for row, each in scores.items()
    }


@pytest.mark.parametrize("seed", seeds(10))
def test_caches_forget_what_they_saw_in_a_rolled_back_trial(seed):
    rng = random.Random(seed)
    probe = b.pod("probe", "1")
    engine = engine_of([*(b.node(f"n{each}") for each in range(40)), probe, b.pod("guest", "2")])
    cluster, pods = engine.cluster, engine.pods
    before = engine.examine(b.typed(probe))
    for _ in range(5):
        with cluster.trial():
            cluster.place(pods["default/guest"], rng.choice(cluster.nodes.names))
            if rng.random() < 0.5:
                assert engine.examine(b.typed(probe)) != before
        assert engine.examine(b.typed(probe)) == before


@pytest.mark.parametrize("strategy", ["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"])
@pytest.mark.parametrize("seed", seeds(8))
def test_scores_brought_up_to_date_row_by_row_equal_those_of_whole_columns(seed, strategy):
    rng = random.Random(seed)
    names = rng.sample(["cpu", "memory", "ephemeral-storage", GPU], rng.randrange(1, 5))
    scoring = {"type": strategy, "resources": [{"name": name, "weight": rng.randrange(1, 6)} for name in names]}
    if strategy == "RequestedToCapacityRatio":
        points = [{"utilization": at, "score": rng.randrange(11)} for at in (0, rng.randrange(1, 100), 100)]
        scoring["requestedToCapacityRatio"] = {"shape": points}
    arguments = {
        "NodeResourcesFit": {"scoringStrategy": scoring},
        "NodeResourcesBalancedAllocation": {"resources": [{"name": name} for name in names]},
    }
    nodes = [
        b.node(f"n{each}", f"{rng.randrange(2000, 9000)}m", f"{rng.randrange(3000, 9000)}Mi") for each in range(40)
    ]
    for node in nodes:
        for name, amount in ((GPU, "8"), ("ephemeral-storage", "30Gi")):
            if rng.random() < 0.7:
                node["status"]["allocatable"][name] = amount
    pods = [b.pod(f"p{each}", f"{rng.randrange(900)}m", f"{rng.randrange(900)}Mi") for each in range(4)]
    pods[0]["spec"]["containers"][0]["resources"]["requests"] |= {GPU: "1", "ephemeral-storage": "7Gi"}
    pods[1]["spec"]["containers"][0]["resources"] = {}
    configured = {"pluginConfig": [{"name": name, "args": args} for name, args in arguments.items()]}
    file = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": [configured],
    }
    engine = Engine(Settings(read_configuration(file, pytest.fail, pytest.fail)))
    for document in nodes:
        engine.handle(Upserted(b.typed(document)))
    cluster, profile = engine.cluster, engine.profiles["default-scheduler"]

    for _ in range(150):
        pod = cluster.track(b.typed(rng.choice(pods)))
        judge = profile.judge(pod)
        rows = np.flatnonzero(judge.passes_locally(judge.everywhere))
        assert as_indexes(judge.feasible()).tolist() == rows.tolist()
        if len(rows):
            assert judge.totals(rows).tolist() == sum(each.score(rows) * each.weight for each in judge.scorers).tolist()
        cluster.place(pod, f"n{rng.randrange(15)}")
