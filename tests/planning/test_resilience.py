import random

import pytest

import moorage
from moorage.config.settings import load_settings
from moorage.planning.plan import Question, answer
from moorage.planning.resilience import resilience
from tests.simulation.test_drain import owned, web
from tests.support import gang_builders as gangs
from tests.support.builders import (
    HOSTNAME,
    ZONE,
    deployment,
    node,
    repelled_by,
    running,
    spread,
    term,
    with_metadata,
    workload,
)
from tests.support.seeds import seeds
from tests.support.tutorials import ROOT, run_tutorial


def tried(objects, *by):
    question = Question(moorage.load(objects=objects), *load_settings(None, None, ()))
    return resilience(question, answer(question), by)


def test_losses_are_ranked_by_the_pods_that_they_strand():
    nodes = [node("a", "4", zone="x"), node("b", "2", zone="x"), node("c", "2", zone="y")]
    result = tried([*nodes, *map(web, range(4)), web(4, "b"), web(5, "b")])
    assert [(each.level, each.domain, len(each.stranded)) for each in result.losses] == [
        ("node", "a", 2),
        ("zone", "x", 4),
    ]
    assert [(each.level, each.domains, each.stranding) for each in result.levels] == [("node", 3, 1), ("zone", 2, 1)]


def test_a_pod_that_is_preempted_for_a_displaced_one_is_stranded():
    objects = [node("a", "1"), node("b", "1"), web(0, priority=10), web(1, "b", priority=0)]
    loss = next(each for each in tried(objects).losses if each.domain == "a")
    assert (loss.preempted, [each.name for each in loss.stranded]) == (["default/web-1"], ["web-1"])


def test_manifests_are_planned_first_and_what_is_pending_is_left_out():
    result = tried([node("a", "1"), node("b", "1"), deployment("web", 3, "1")])
    assert [len(each.stranded) for each in result.losses] == [1, 1]
    assert result.warnings == ["1 pod(s) are pending before any loss, and are left out"]


def test_progress_counts_each_loss_once_whether_or_not_it_strands():
    source, seen = moorage.load(objects=[node("a", "2"), node("b", "1"), web(0), web(1)]), []
    question = Question(source, *load_settings(None, None, ()), progress=lambda *counts: seen.append(counts))
    result = resilience(question, answer(question))
    assert ([each.domain for each in result.losses], seen) == (["a"], [(1, 2), (2, 2)])


def test_any_label_can_be_a_level():
    objects = [node("a", labels={"feed": "1"}), node("b", labels={"feed": "1"}), web(0)]
    assert [(each.level, each.domain, each.nodes) for each in tried(objects, "feed").losses] == [("feed", "1", 2)]
    with pytest.raises(moorage.InputError, match=r"--by fed: no node has the label fed.*feed"):
        tried(objects, "fed")


def test_a_loss_that_strands_and_preempts_leaves_the_caches_alone():
    source = moorage.load(objects=[node("a", "1"), node("b", "1"), web(0, priority=10), web(1, "b", priority=0)])
    outcome = answer(question := Question(source, *load_settings(None, None, ())))
    epoch = outcome.world.engine.cluster.epoch
    assert len(resilience(question, outcome).losses) == 2
    assert outcome.world.engine.cluster.epoch == epoch


def test_room_for_each_pod_alone_is_not_room_for_all():
    pods = [owned(running(f"p{cpu}", "a", cpu)) for cpu in ("3", "2", "500m")]
    (loss,) = tried([node("a", "8"), node("b", "4"), *pods]).losses
    assert (loss.domain, [each.name for each in loss.stranded]) == ("a", ["p2"])


def test_room_on_a_node_that_does_not_suit_is_no_room():
    pods = [owned(running("picky", "a", "1", nodeSelector={"disk": "ssd"})), owned(running("any", "a", "1"))]
    (loss,) = tried([node("a", labels={"disk": "ssd"}), node("b", "64"), *pods]).losses
    assert [each.name for each in loss.stranded] == ["picky"]


def test_a_successor_that_is_gated_is_stranded_whatever_the_room():
    owner = workload("ReplicaSet", "web", 1, "1", schedulingGates=[{"name": "example.com/hold"}])
    reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "", "controller": True}
    replica = with_metadata(running("web-0", "a", "1", labels={"app": "web"}), ownerReferences=[reference])
    (loss,) = tried([node("a"), node("b"), owner, replica]).losses
    assert [each.name for each in loss.stranded] == ["web-0"]


def test_an_ordered_stateful_set_s_pod_comes_after_the_other_successors():
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "", "controller": True}
    replica = with_metadata(running("db-0", "a", "3", labels={"app": "db"}), ownerReferences=[reference])
    nodes = [node("a"), node("b", "3"), node("c", "1")]
    objects = [*nodes, workload("StatefulSet", "db", 1, "3"), replica, owned(running("small", "a", "1"))]
    assert [each.name for each in moorage.plan(moorage.load(objects=objects), lose=["a"]).pods if not each.node] == [
        "db-0"
    ]
    assert [each.name for loss in tried(objects).losses for each in loss.stranded] == ["db-0"]


def test_only_the_losses_that_are_asked_for_are_tried():
    source = moorage.load(objects=[node("a", "1"), node("b", "1"), web(0), web(1, "b")])
    question = Question(source, *load_settings(None, None, ()))
    assert [each.domain for each in resilience(question, answer(question), only={("node", "b")}).losses] == ["b"]


def random_cluster(rng):
    nodes = gangs.racks({"x/r1": 2, "x/r2": 1, "y/r1": 2}, gpus=1)
    names = [each["metadata"]["name"] for each in nodes]
    members = [owned(gangs.bound(pod, name)) for pod, name in zip(gangs.members(2, gpus=1), names, strict=False)]
    rules = [
        {},
        {},
        {"affinity": repelled_by(term("1"))},
        {"topologySpreadConstraints": [spread("2", ZONE, nodeTaintsPolicy=rng.choice(["Honor", "Ignore"]))]},
        {"topologySpreadConstraints": [spread("3", HOSTNAME, 2)]},
        {"tolerations": [{"operator": "Exists", "effect": rng.choice(["NoSchedule", "NoExecute"])}]},
    ]
    pods = []
    for name in names:
        for _ in range(rng.randint(1, 4)):
            app = rng.randrange(5)
            rule = rules[app + 1] if rng.random() < 0.6 else rules[0]
            made = running(
                f"p{len(pods)}",
                name,
                rng.choice([4, 8, 16]),
                labels={"app": str(app)},
                priority=rng.choice([0, 0, 5]),
                **rule,
            )
            pods.append(owned(made) if rng.random() < 0.9 else made)
    return [
        *nodes,
        *pods,
        *([gangs.pod_group(2, networkTopology=gangs.hard(rng.choice([1, 2]))), *members] * rng.randrange(2)),
    ]


@pytest.mark.parametrize("seed", seeds(25))
def test_each_loss_is_what_plan_says_of_it_alone(seed):
    objects = random_cluster(random.Random(seed))
    found = {(each.level, each.domain): each for each in tried(objects, "node", "zone").losses}
    names = [each["metadata"]["name"] for each in objects if each["kind"] == "Node"]
    for key, text in {**{("node", name): name for name in names}, **{("zone", z): f"{ZONE}={z}" for z in "xy"}}.items():
        plan, loss = moorage.plan(moorage.load(objects=objects), lose=[text]), found.get(key)
        assert {each.name: each.message for each in plan.pods if not each.node} == {
            each.name: each.message for each in (loss.stranded if loss else ())
        }
        assert plan.disruption.harmed == (loss.harmed if loss else [])


def test_the_manual_does_what_it_shows():
    run_tutorial(ROOT / "docs/reference/outages.md")
