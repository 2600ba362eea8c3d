"""`moorage moves --shrink`: the most nodes that can go, or the dearest, and the bound on what must stay."""

from itertools import product
from random import Random

import pytest

from moorage.api.errors import InputError
from moorage.planning.shrinking import moves_to_shrink
from tests.moves.test_command import owned, question
from tests.moves.test_rules import gang, local_volume
from tests.support import builders as b
from tests.support.seeds import seeds

TYPE = "node.kubernetes.io/instance-type"


def nodes(**cpus):
    return [b.node(name, str(cpu), zone=name[0], labels={TYPE: f"c{cpu}"}) for name, cpu in cpus.items()]


def shrunk(*objects, prices=None, survive=()):
    return moves_to_shrink(question(*objects), prices or {}, survive)


def apart(name, node):
    return owned(name, node, app="web", affinity=b.repelled_by(b.term("web")))


CASES = {
    "an idle cluster goes whole": (nodes(a=4, b=4), "a b", 0),
    "the node with fewer pods is emptied": (
        [*nodes(a=4, b=4), owned("p", "a"), owned("q", "a"), owned("r", "b")],
        "b",
        1,
    ),
    "one large node stays for two small ones": (
        [*nodes(a=2, b=2, c=4), owned("p", "a", "2"), owned("q", "b", "2")],
        "a b",
        2,
    ),
    "a pod steps aside": (
        [*nodes(a=3, b=4, c=2), owned("p", "a", "3"), owned("q", "b"), *(b.running(n, n, "1") for n in "bc")],
        "a",
        2,
    ),
    "room in pieces is no room": ([*nodes(a=3, b=3, c=3), *(owned(n, n, "2") for n in "abc")], "", 0),
    "replicas keep apart": ([*nodes(a=4, b=4), apart("p", "a"), apart("q", "b")], "", 0),
    "a pod stays in its zone": (
        [*nodes(a=2, b=8), owned("p", "a", nodeSelector={b.ZONE: "a"}), owned("q", "b")],
        "b",
        1,
    ),
    "a waiting pod keeps the node that it needs": ([*nodes(a=2, b=8), b.pod("w", "6")], "a", 0),
}


@pytest.mark.parametrize(("objects", "emptied", "moves"), CASES.values(), ids=CASES)
def test_the_most_nodes_go(objects, emptied, moves):
    result = shrunk(*objects)
    assert (result.emptied, len(result.moves)) == (emptied.split(), moves)
    assert result.saving.lower_bound <= result.saving.nodes - len(result.emptied)


def test_nodes_that_must_stay_say_why():
    control = b.node("c", labels={"node-role.kubernetes.io/control-plane": ""})
    data = b.with_spec(local_volume("b"), claimRef={"namespace": "default", "name": "data"})
    result = shrunk(*nodes(a=4, b=4, d=4), control, data, b.running("bare", "a", "1"))
    assert result.emptied == ["d"]
    assert [(each.node, each.message) for each in result.blocked] == [
        ("a", "has no controller to make it again"),
        ("b", "alone reaches the data in the volume v"),
        ("c", "is part of the control plane"),
    ]


def test_a_gang_moves_whole():
    sizes = {"a": 4, "b": 4, "c": 8}
    result = shrunk(*(b.node(name, "64", resources={b.GPU: gpus}) for name, gpus in sizes.items()), *gang("a", "b"))
    assert (result.emptied, [each.target for each in result.moves]) == (["a", "b"], ["c", "c"])


@pytest.mark.parametrize(
    ("prices", "emptied", "saving"),
    [
        ({"c2": 1, "c4": 3}, ["c"], 3),
        ({"c2": 2, "c4": 3}, ["a", "b"], 4),
        ({"cpu": 1, "c": 5}, ["c"], 5),
        ({f"{b.ZONE}=c": 1}, ["c"], 1),
    ],
)
def test_the_dearest_go(prices, emptied, saving):
    result = shrunk(*nodes(a=2, b=2, c=4), owned("p", "a", "2"), owned("q", "c", "2"), prices=prices)
    assert (result.emptied, result.saving.hourly_saving, result.optimal) == (emptied, saving, True)
    assert result.saving.lower_bound == result.saving.hourly_cost - saving


def test_a_price_of_nothing_known_is_refused():
    with pytest.raises(InputError, match="the price of c44: no node has"):
        shrunk(*nodes(a=4), prices={"c44": 1})


@pytest.mark.parametrize(("survive", "left"), [((), 2), (["node"], 3), (["zone"], 4)])
def test_room_is_kept_for_a_loss(survive, left):
    names = [zone + digit for zone in "ab" for digit in "0123"]
    result = shrunk(*nodes(**dict.fromkeys(names, 4)), *(owned(f"p{n}", n) for n in names), survive=survive)
    assert len(names) - len(result.emptied) == left
    assert {each.source for each in result.moves} == set(result.emptied)


def test_pods_that_a_loss_strands_already_keep_no_node():
    pinned = owned("p", "a", nodeSelector={b.ZONE: "a"})
    result = shrunk(*nodes(a=4, b=4, c=4), pinned, owned("q", "b"), survive=["node"])
    assert len(result.emptied) == 1
    assert "strands 1 pod(s), such as default/p" in result.message


def random_cluster(rng, node_count, most_pods):
    """Each node's cores and GiB, and each pod's with its node."""
    rooms = {f"n{i}": rng.choice([(8, 16), (8, 64), (16, 32)]) for i in range(node_count)}
    pods = {}
    for name in rooms:
        for _ in range(rng.randint(0, most_pods)):
            cpu = rng.choice([1, 1, 2, 3])
            more = pods | {f"p{len(pods)}": (name, cpu, cpu * rng.choice([1, 2, 8]))}
            pods = more if fits(rooms, more.values(), name) else pods
    objects = [b.node(name, str(cpu), f"{gib}Gi") for name, (cpu, gib) in rooms.items()]
    objects += [owned(name, node, str(cpu), memory=f"{gib}Gi") for name, (node, cpu, gib) in pods.items()]
    return rooms, pods, objects


def fits(rooms, pods, node):
    return all(sum(pod[axis + 1] for pod in pods if pod[0] == node) <= rooms[node][axis] for axis in (0, 1))


def audit(rooms, pods, result):
    pods = dict(pods)
    assert len({move.name for move in result.moves}) == len(result.moves)
    for move in result.moves:
        assert pods[move.name][0] == move.source
        pods[move.name] = (move.target, *pods[move.name][1:])
        assert fits(rooms, pods.values(), move.target)
    assert {pod[0] for pod in pods.values()}.isdisjoint(result.emptied)


@pytest.mark.parametrize("seed", seeds(20))
def test_no_packing_costs_less_than_the_bound_or_than_a_proved_answer(seed):
    rng = Random(seed)
    rooms, pods, objects = random_cluster(rng, 3, 3)
    costs = {name: rng.randint(1, 9) if seed % 2 else 1 for name in rooms}
    result = shrunk(*objects, prices=costs if seed % 2 else None)
    audit(rooms, pods, result)
    cost = sum(costs[name] for name in rooms if name not in result.emptied)
    assert result.saving.lower_bound <= cost
    assert not result.optimal or result.saving.lower_bound == cost
    for hosts in product(rooms, repeat=len(pods)):
        if sum(costs[name] for name in set(hosts)) < result.saving.lower_bound:
            packed = [(host, *pod[1:]) for host, pod in zip(hosts, pods.values(), strict=True)]
            assert not all(fits(rooms, packed, name) for name in rooms)


@pytest.mark.parametrize("seed", seeds(1))
def test_a_cluster_too_large_to_search_ends_near_its_bound(seed):
    rooms, pods, objects = random_cluster(Random(seed), 120, 5)
    result = shrunk(*objects)
    audit(rooms, pods, result)
    assert 0 <= len(rooms) - len(result.emptied) - result.saving.lower_bound <= 3
