"""What a plan makes of a gang that loses a node."""

import random

import pytest

import moorage
from moorage.api.gangs.volcano import GROUP_NAME
from moorage.api.restarts import RESTART_AFTER
from moorage.config.settings import load_settings
from moorage.planning.moves import moves_for
from moorage.planning.plan import Question, answer
from moorage.planning.resilience import resilience
from tests.support import builders as b
from tests.support.gang_builders import bound, hard, marked_pod, nodes_in, plan_of, pod_group, racks, racks_in
from tests.support.questions import configuration_file, with_arguments
from tests.support.seeds import seeds

AGAIN = {RESTART_AFTER: "15m"}
LOST = "z-r1-0"


def owned(name, node, gpus=8, annotations=None, **spec):
    owner = name.rpartition("-")[0]
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "uid": owner, "controller": True}
    pod = marked_pod(name, gpus, annotations, {"app": owner}, **spec)
    return bound(b.with_metadata(pod, ownerReferences=[reference]), node)


def running(size=3, annotations=None, name="g", rack="z-r1", topology=None):
    marks = {GROUP_NAME: name, **(annotations or {})}
    pods = [owned(f"{name}-{rank}", f"{rack}-{rank}", 8, marks) for rank in range(size)]
    return [pod_group(size, name, networkTopology=topology or hard(1)), *pods]


@pytest.fixture
def moving(tmp_path):
    return lambda **arguments: configuration_file(tmp_path, with_arguments("Moves", after="1h", **arguments))


def test_a_spare_node_in_its_domain_comes_first(moving):
    objects = *racks({"z/r1": 5, "z/r2": 3}), *running(3, AGAIN), owned("web-0", "z-r1-3", 1)
    assert nodes_in(plan_of(*objects, lose=[LOST], config=moving())) == {"g-0": "z-r1-4"}


def test_moving_a_neighbour_comes_before_starting_again(moving):
    objects = *racks({"z/r1": 4, "z/r2": 3}), *running(3, AGAIN), owned("web-0", "z-r1-3", 1)
    plan = plan_of(*objects, lose=[LOST], config=moving())
    assert racks_in(plan) == {"g-0": "z-r1", "web-0": "z-r2"}
    assert [(each.name, each.cause) for each in plan.disruption.harmed] == [("g-0", "gang"), ("web-0", "mending")]


@pytest.mark.parametrize(("annotations", "arguments"), [(AGAIN, {}), ({}, {"restartAfter": "1h"})])
def test_where_its_policy_allows_it_starts_again_elsewhere(moving, annotations, arguments):
    objects = *racks({"z/r1": 3, "z/r2": 3}), *running(3, annotations)
    plan = plan_of(*objects, lose=[LOST], config=moving(podsPerHour=1, **arguments))
    assert racks_in(plan) == dict.fromkeys(["g-0", "g-1", "g-2"], "z-r2")


def test_others_leave_its_new_domain_first(moving):
    objects = *racks({"z/r1": 3, "z/r2": 3, "z/r3": 1}), *running(3, AGAIN), owned("web-0", "z-r2-0", 1)
    plan = plan_of(*objects, lose=[LOST], config=moving())
    assert racks_in(plan) == dict.fromkeys(["g-0", "g-1", "g-2"], "z-r2") | {"web-0": "z-r3"}
    assert [each.name for each in plan.disruption.harmed if each.cause == "mending"] == ["web-0", "g-1", "g-2"]


def test_one_survivor_does_not_narrow_its_tier(moving):
    objects = *racks({"z/r1": 2, "y/r2": 2}), *running(2, AGAIN, topology={"mode": "hard", "highestTierName": b.ZONE})
    assert set(racks_in(plan_of(*objects, lose=[LOST], config=moving())).values()) == {"y-r2"}


@pytest.mark.parametrize(
    ("annotations", "others", "saying"),
    [
        ({}, [], "only with a deadline in moorage.dev/restart-after"),
        ({RESTART_AFTER: "never"}, [], "only with a deadline in moorage.dev/restart-after"),
        ({RESTART_AFTER: "soon"}, [], "[moorage.dev/restart-after]: 'soon' is neither never nor a duration"),
        ({RESTART_AFTER: "-1s"}, [], "'-1s' is neither never nor a duration"),
        (AGAIN | {"karpenter.sh/do-not-disrupt": "true"}, [], "g-1 is marked karpenter.sh/do-not-disrupt"),
        (AGAIN, [b.budget("g", 0)], "the disruption budget default/g"),
        (AGAIN, [bound(marked_pod("bare"), "z-r2-0")], "no other domain has room for it"),
    ],
)
def test_otherwise_nothing_is_evicted_and_it_says_why(moving, annotations, others, saying):
    objects = *racks({"z/r1": 3, "z/r2": 3}), *running(3, annotations), *others
    (pod,) = plan_of(*objects, lose=[LOST], config=moving()).pods
    assert pod.node is None
    assert saying in pod.message


def test_by_default_nothing_is_moved_and_it_says_so():
    (pod,) = plan_of(*racks({"z/r1": 3, "z/r2": 3}), *running(3, AGAIN), lose=[LOST]).pods
    assert pod.message.endswith("its other pods keep their nodes meanwhile, and the configuration allows no moves.")


@pytest.mark.parametrize(("annotations", "moved"), [(AGAIN, ["g-1", "g-2"]), ({}, [])])
def test_the_moves_for_it_start_it_again_only_where_it_has_a_deadline(annotations, moved):
    group, lost, *others = running(3, annotations)
    objects = *racks({"z/r1": 3, "z/r2": 3})[1:], group, b.with_spec(lost, nodeName="") | {"status": {}}, *others
    answer = moves_for(Question(moorage.load(objects=objects), *load_settings(None, None, ())), "gang/g")
    assert ([each.name for each in answer.moves], answer.found) == (moved, bool(moved))
    assert {each.node for each in answer.placed} <= {"z-r2-0", "z-r2-1", "z-r2-2"}


def test_a_deadline_that_cannot_be_read_is_refused_in_a_manifest():
    with pytest.raises(moorage.InputError, match=r"Pod.*p.*restart-after\]: '15' is neither never nor a duration"):
        plan_of(*racks({"z/r1": 1}), marked_pod("p", 8, {RESTART_AFTER: "15"}))


def test_a_deadline_for_all_needs_moves(tmp_path):
    config = configuration_file(tmp_path, with_arguments("Moves", restartAfter="1h"))
    with pytest.raises(moorage.InputError, match="restartAfter needs after"):
        plan_of(*racks({"z/r1": 1}), config=config)


@pytest.mark.parametrize("seed", seeds(6))
def test_resilience_mends_as_each_plan_does_and_no_gang_is_spread(moving, seed):
    draw, objects, sizes = random.Random(seed), [], {}
    for number in range(3):
        rack, nodes, size = f"z-r{number}", draw.randint(2, 4), draw.choice([0, 2, 2, 3])
        objects += racks({f"z/r{number}": nodes})
        if size := min(size, nodes):
            objects += running(size, draw.choice([AGAIN, {}]), f"g{number}", rack)
            sizes[f"g{number}"] = size
        rest = [f"{rack}-{each}" for each in range(size, nodes) if draw.random() < 0.6]
        objects += [owned(f"web{node}-0", node, draw.randint(1, 5)) for node in rest]
    question = Question(moorage.load(objects=objects), *load_settings(moving(), None, ()))
    losses = {each.domain: each for each in resilience(question, answer(question), ["node"]).losses}
    before = {each["metadata"]["name"]: each["spec"]["nodeName"] for each in objects if each["kind"] == "Pod"}
    for lost in set(before.values()):
        plan = plan_of(*objects, lose=[lost], config=moving())
        after, loss = before | nodes_in(plan), losses.get(lost)
        stranded = [name for name, node in after.items() if node is None]
        assert [each.name for each in (loss.stranded if loss else ())] == stranded
        assert (loss.harmed if loss else []) == plan.disruption.harmed
        assert not (loss and loss.preempted)
        assert all(before[name] == lost for name in stranded)
        for name, size in sizes.items():
            nodes = list(filter(None, (after[f"{name}-{rank}"] for rank in range(size))))
            assert len({node.rpartition("-")[0] for node in nodes}) == 1
            assert all(list(after.values()).count(node) == 1 for node in nodes)
