"""Counting copies agrees with placing them."""

import random
from itertools import repeat

import pytest

import moorage
from moorage.capacity.counter import capacity
from moorage.capacity.creator import Creator
from moorage.config.settings import load_settings
from moorage.planning.recommend import recommend
from moorage.planning.world import InputWorld
from moorage.workloads.replicas import Replica
from tests.support.builders import GPU, ZONE, deployment, node, pod, repelled_by, spread, term, typed
from tests.support.gang_builders import RACK, hard, lws, plan_of, template

RULES = [
    {},
    {"host_port": 80},
    {"affinity": repelled_by(term("web"))},
    {"affinity": repelled_by(term("web", ZONE))},
    {"topologySpreadConstraints": [spread("web")]},
]


def random_nodes(draw):
    return [
        node(
            f"n{number}",
            draw.randint(1, 8),
            zone=draw.choice(["a", "a", "b", None]),
            labels={RACK: draw.choice(["r1", "r1", "r2", None])},
            resources={GPU: draw.randint(0, 8)},
        )
        for number in range(draw.randint(1, 8))
    ]


@pytest.mark.parametrize("seed", range(20))
def test_groups_counted_at_each_tier_are_those_that_a_plan_places(seed):
    draw = random.Random(seed)
    nodes, size, gpus = random_nodes(draw), draw.randint(2, 4), draw.randint(2, 3)
    templates = {"workerTemplate": template(gpus, labels={"app": "web"}, **RULES[seed % 3])}
    counted = recommend(moorage.load(objects=[*nodes, lws(size, templates=templates)])).tiers
    for each in counted:
        plan = plan_of(*nodes, lws(size, each.groups + 1, templates=templates, networkTopology=hard(each.tier)))
        assert sum(gang.placed for gang in plan.gangs) == each.groups


@pytest.mark.parametrize("seed", range(20))
def test_lone_pods_are_counted_as_a_plan_places_them_and_nothing_changes(seed):
    nodes, rule = random_nodes(random.Random(seed)), RULES[seed % len(RULES)]
    plan = plan_of(*nodes, deployment("web", 70, 1, **rule))
    world = InputWorld(moorage.load(objects=nodes), load_settings(None, None, (), None)[0], 0, [])
    context, copy = world.context_for(""), [typed(pod("p", 1, labels={"app": "web"}, **rule))]
    for limit in 70, plan.summary.placed, 70:
        count, reason, *_ = capacity(context, Creator(context.cluster), repeat(Replica(copy, [])), limit)
        assert count == plan.summary.placed
        assert reason or limit < 70
        assert plan.pods[-1].message.startswith(reason)
