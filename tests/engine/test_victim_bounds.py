"""Bounds spare the search for victims most of its trials, and never change its answer."""

import random

import pytest

from moorage.engine.actions import Preempt, Reject
from moorage.framework.plugin import Plugin
from moorage.framework.preemption import victims
from tests.engine import gangs as g
from tests.engine.driver import Driver, outcome
from tests.support import builders as b
from tests.support.seeds import seeds

APPS = "abcdef"


def random_budget(rng, app, names):
    budget = b.budget(app, rng.choice([0, 0, 0, 1, 2]))
    budget["status"]["disruptedPods"] = dict.fromkeys(rng.sample(names, rng.choice([0, 0, 9])), "2026-01-01T00:00:00Z")
    if rng.random() < 0.1:
        budget["spec"]["selector"] = {"matchLabels": {"team": rng.choice("xy")}}
    return budget


def crowded_cluster(rng, size):
    """Its nodes and gangs, and its running pods."""
    levels, with_gangs = rng.choice([[0], [-3, 0, 7], range(9)]), rng.choice([0, 0, 0.3, 1])
    priority_of = {app: rng.choice(levels) for app in APPS}
    others, pods, members = [], [], {name: [] for name in rng.sample("uvwx", rng.randint(1, 4))}
    for number in range(size):
        others.append(b.node(f"n{number}", "6", "12Gi", zone=rng.choice("abc")))
        left = 6
        while left:
            cpu, app = rng.randint(1, min(left, 3)), rng.choice(APPS)
            left -= cpu
            spec = {"labels": {"app": app, "team": rng.choice("xy")}, "nodeName": f"n{number}"}
            spec["priority"] = rng.choices([priority_of[app], rng.choice(levels), 20], [60, 4, 1])[0]
            asks = str(cpu), f"{rng.randint(1, 2 * cpu)}Gi"
            if rng.random() < with_gangs:
                name = rng.choice(list(members))
                members[name].append(pod := g.member(name, len(members[name]), *asks, **spec))
            else:
                pod = b.pod(f"p{len(pods)}", *asks, host_port=80 if rng.random() < 0.1 else None, **spec)
            pods.append(pod | {"status": {"startTime": f"2026-01-01T00:00:0{rng.randrange(4)}Z"}})
    others += [g.pod_group(name, max(1, len(its) - rng.choice([0, 0, 1, 2, 9]))) for name, its in members.items()]
    return others, pods


def urgent(rng, name):
    rule = rng.choice(
        [
            *[{}] * 5,
            {"host_port": 80},
            {"affinity": b.repelled_by(b.term(rng.choice(APPS)))},
            {"affinity": b.repelled_by(b.term(rng.choice(APPS), b.ZONE)), "host_port": rng.choice([None, 80])},
            {"affinity": b.attracted_to(b.term(rng.choice(APPS)))},
            {"topologySpreadConstraints": [b.spread("a", max_skew=2)]},
        ]
    )
    spec = {"memory": f"{rng.randint(1, 8)}Gi", "priority": rng.choice([5, 10, 10, 11]), "labels": {"app": "a"}, **rule}
    cpu = str(rng.randint(1, 5))
    return g.gang(name, 3, cpu, **spec) if rng.random() < 0.1 else [b.pod(name, cpu, **spec)]


def story(seed, size=14):
    """What is decided while preemptors come, and budgets, pods and nodes change."""
    rng = random.Random(seed)
    others, pods = crowded_cluster(rng, size)
    names = [pod["metadata"]["name"] for pod in pods]
    budgets = [random_budget(rng, app, names) for app in rng.sample(APPS, rng.choice([0, 3, 6, 6]))]
    driver, told = Driver(*others, *pods, *budgets), []
    for turn in range(8):
        driver.put(*urgent(rng, f"urgent{turn}"))
        for action in driver.run():
            told.append(action.message if isinstance(action, Reject) else outcome(action))
            if isinstance(action, Preempt) and rng.random() < 0.5:
                driver.delete(*(pods[names.index(each.name)] for each in action.victims if each.name in names))
        change = rng.randrange(8)
        if change < 3:
            driver.put(random_budget(rng, rng.choice(APPS), names))
        elif change == 3:
            driver.delete(b.budget(rng.choice(APPS), 0))
        elif change == 4:
            driver.delete(rng.choice(others[:size]))
        elif change == 5:
            driver.put(rng.choice(pods) | {"status": {"startTime": "2026-01-02T00:00:00Z"}})
    return told


@pytest.mark.parametrize("seed", seeds(25))
def test_trying_every_node_finds_the_same_victims(seed, monkeypatch):
    monkeypatch.setattr(victims, "_TRIED_ON_ROUGH_BOUNDS", seed % 3)
    quick = story(seed)
    monkeypatch.setattr(victims, "_TRIED_ON_ROUGH_BOUNDS", 1000)
    monkeypatch.setattr(victims.VictimSearch, "_is_over", lambda *_: False)

    assert story(seed) == quick


class Counting(Plugin):
    calls = 0

    def filter(self, pod, nodes):
        Counting.calls += 1


def guarded_pods(size):
    pods = [b.running(f"p{i}-{k}", f"r1-n{i}", "2", labels={"app": f"a{i % 9}"}) for i in range(size) for k in (0, 1)]
    return [*pods, *(b.budget(f"a{number}", 0) for number in range(9))]


def one_gang(size, spare=0):
    members = [g.member("g", rank, "2", nodeName=f"r1-n{rank // 2}") for rank in range(2 * size)]
    return [g.pod_group("g", 2 * size - spare), *members]


@pytest.mark.parametrize(
    ("occupants", "lost", "calls"),
    [(guarded_pods(100), 2, 30), (one_gang(100), 200, 230), (one_gang(100, spare=1), 200, 230)],
    ids=["budgets", "gang", "gang with a spare member"],
)
def test_few_nodes_are_tried_when_all_are_equally_dear(occupants, lost, calls):
    driver = Driver(*g.nodes(100), *occupants, b.pod("urgent", "4", priority=9), plugins=[Counting])
    Counting.calls = 0
    assert [len(each.victims) for each in driver.run() if isinstance(each, Preempt)] == [lost]
    assert Counting.calls < calls


def test_nodes_are_not_tried_for_a_pod_that_is_kept_out_by_one_which_may_not_go(monkeypatch):
    monkeypatch.setattr(victims, "_PODS_WEIGHED_PER_STEP", 20)
    nodes = [b.node(f"n{i}", zone="a") for i in range(100)]
    pods = [b.running(f"p{i}", f"n{i}", "4") for i in range(100)]
    rival = b.running("rival", "n0", priority=9, labels={"app": "rival"})
    repelled = b.pod("urgent", "1", priority=9, affinity=b.repelled_by(b.term("rival", b.ZONE)))
    driver = Driver(*nodes, *pods, rival, repelled)
    (rejection,) = driver.engine.step(0)
    assert rejection.message.endswith("0/100 nodes are available: 100 node(s) didn't match pod anti-affinity rules.")
