import pytest

import moorage
from moorage.api.selectors import parse_selector
from tests.support import gang_builders as gangs
from tests.support.builders import (
    HOSTNAME,
    budget,
    claim,
    document,
    node,
    repelled_by,
    running,
    term,
    volume,
    with_metadata,
    with_spec,
)
from tests.support.fleet_policies import cases


def owned(pod, kind="ReplicaSet"):
    return with_metadata(pod, ownerReferences=[{"kind": kind, "name": "owner", "uid": "owner", "controller": True}])


def web(number, on="a", cpu="1", **spec):
    return owned(running(f"web-{number}", on, cpu, labels={"app": "web"}, **spec))


def plan(*objects, **options):
    return moorage.plan(moorage.load(objects=objects), **options)


def homes(result):
    return {pod.name: pod.node for pod in result.pods}


def causes(casualties):
    return [(each.name, each.cause) for each in casualties]


@pytest.mark.parametrize("how", ["drain", "lose"])
def test_pods_with_a_controller_move_and_those_of_the_node_stay(how):
    own = [owned(running("agent", "a"), "DaemonSet"), owned(running("static", "a"), "Node")]
    result = plan(node("a"), node("b"), web(0), running("bare", "a"), *own, **{how: ["a"]})
    assert homes(result) == {"web-0": "b"}
    assert (result.summary.evicted, result.summary.nodes) == (2, 2)
    assert causes(result.disruption.harmed) == [("bare", "bare-pod")]
    assert [(each.code, each.object) for each in result.findings] == [("pod-lost", "default/Pod/bare")]


@pytest.mark.parametrize(("how", "reason"), [("drain", "were unschedulable"), ("lose", "had untolerated taint(s)")])
def test_the_node_stays_and_says_why_it_takes_nothing(how, reason):
    result = plan(node("a"), web(0), **{how: ["node/a"]})
    assert result.pods[0].message.startswith(f"0/1 nodes are available: 1 node(s) {reason}.")
    assert result.findings


def test_a_budget_refills_as_replacements_find_room():
    result = plan(node("a"), node("b"), *map(web, range(4)), budget("web", 1), drain=["a"])
    assert (set(homes(result).values()), len(result.pods), result.disruption.blocked) == ({"b"}, 4, [])


def test_a_replacement_without_room_keeps_the_budget_spent():
    result = plan(node("a"), node("b", "1"), *map(web, range(4)), budget("web", 1), drain=["a"])
    assert homes(result) == {"web-0": "b", "web-1": None}
    assert causes(result.disruption.blocked) == [("web-2", "budget"), ("web-3", "budget")]
    assert result.disruption.blocked[0].message.endswith("because default/web-1 finds no node")


def test_a_blocked_drain_fails_the_check_and_a_loss_asks_no_permission():
    objects = node("a"), node("b"), web(0), budget("web", 0)
    drained = plan(*objects, drain=["a"])
    assert (drained.pods, bool(drained.findings)) == ([], True)
    assert homes(plan(*objects, lose=["a"])) == {"web-0": "b"}


def test_a_loss_spends_the_budget_that_a_drain_needs():
    apart = {"affinity": repelled_by(term("web"))}
    objects = *map(node, "abc"), web(0, "a", **apart), web(1, "b", **apart), web(2, "c", **apart), budget("web", 1)
    assert causes(plan(*objects, lose=["a"], drain=["b"]).disruption.blocked) == [("web-1", "budget")]


def test_a_budget_without_a_status_is_worked_out():
    wanted = document("policy/v1", "PodDisruptionBudget", "web", "default", spec=budget("web", 0)["spec"])
    objects = node("a"), node("b"), web(0), web(1)
    assert len(plan(*objects, with_spec(wanted, minAvailable=2), drain=["a"]).disruption.blocked) == 2
    assert not plan(*objects, with_spec(wanted, minAvailable=1), drain=["a"]).disruption.blocked


def test_local_volumes_are_named_and_block_nothing():
    here = {
        "required": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a"]}]}]
        }
    }
    storage = (
        volume("disk", nodeAffinity=here),
        claim("data", volume="disk"),
        volume("share"),
        claim("far", volume="share"),
    )
    pods = web(0, claims=["data"]), web(1, claims=["far"]), web(2, volumes=[{"name": "cache", "emptyDir": {}}])
    result = plan(node("a"), node("b"), *storage, *pods, drain=["a"])
    assert homes(result) == {"web-0": None, "web-1": "b", "web-2": "b"}
    assert causes(result.disruption.harmed) == [("web-0", "local-volume"), ("web-2", "local-volume")]


@pytest.mark.parametrize(
    ("layout", "minimum", "fate"),
    [
        ({"z/r1": 3}, 2, "until its replacements run"),
        ({"z/r1": 2, "z/r2": 1}, 2, "cannot be made whole"),
        ({"z/r1": 2}, 1, None),
    ],
)
def test_a_gang_that_falls_below_its_minimum_is_named(layout, minimum, fate):
    members = [owned(gangs.bound(pod, f"z-r1-{number}")) for number, pod in enumerate(gangs.members(2))]
    group = gangs.pod_group(minimum, networkTopology=gangs.hard(1))
    harmed = plan(*gangs.racks(layout), group, *members, drain=["z-r1-0"]).disruption.harmed
    assert [fate in each.message for each in harmed] == [True] * bool(fate)


def test_a_pod_that_tolerates_a_lost_node_for_ever_is_never_replaced():
    result = plan(node("a"), node("b"), web(0, tolerations=[{"operator": "Exists"}]), lose=["a"])
    assert (result.pods, causes(result.disruption.harmed)) == ([], [("web-0", "toleration")])


NODES = [node("a", labels={"pool": "gpu", "n": "1"}), node("b", labels={"pool": "cpu", "n": "7"}), node("c")]


@cases(
    ("text", "names"),
    {
        "equal": ("pool=gpu", "a"),
        "doubly equal": ("pool == gpu", "a"),
        "unequal": ("pool!=gpu", "bc"),
        "a set": ("pool in (gpu, cpu)", "ab"),
        "outside a set": ("pool notin (gpu),pool", "b"),
        "present": ("pool", "ab"),
        "on two lines": ("pool,\nn<2", "a"),
        "absent": ("!pool", "c"),
        "greater": ("n>3", "b"),
    },
)
def test_nodes_are_chosen_as_kubectl_chooses_them(text, names):
    assert plan(*NODES, drain=[text]).disruption.drained == list(names)
    assert parse_selector(str(parse_selector(text))) == parse_selector(text)


@cases(
    ("text", "words"),
    {
        "an unknown node": ("node-9", "no node has that name or label"),
        "a misspelt label": ("pol=gpu", "did you mean"),
        "nothing": ("", "is empty"),
        "an open set": ("pool in (gpu", "neither a node's name nor a label selector"),
        "the absence of an impossible key": ("!pool/", "cannot be a label's key"),
        "a set without its comma": ("pool notin (gpu cpu)", "cannot be a label's value"),
        "a bound beyond 64 bits": ("n<" + "9" * 20, "whole number"),
        "a trailing comma": ("pool=gpu,", "neither a node's name nor a label selector"),
    },
)
def test_what_fits_no_node_is_an_error(text, words):
    with pytest.raises(moorage.InputError, match=f"(?i)--lose .*{words}"):
        plan(*NODES, lose=[text])
