"""Added nodes fill the original's rack, and then new ones."""

import random

import pytest

from tests.support.builders import GPU, ZONE, node, running
from tests.support.gang_builders import RACK, hard, hypernode, kueue_topology, members, plan_of, pod_group, racks
from tests.support.seeds import seeds

ORIGINAL = "a-r1-0"


def busy(nodes):
    names = (each["metadata"]["name"] for each in nodes)
    return [running(f"on-{name}", name, resources={GPU: 8}) for name in names]


def gang(size, tier=1, name="g"):
    return [pod_group(size, name, networkTopology=hard(tier)), *members(size, group=name)]


def grown(*objects, count=None, original=ORIGINAL, **options):
    result = plan_of(*objects, add_nodes={original: count}, **options)
    return result.summary.added_nodes, result.summary.pending


@pytest.mark.parametrize(
    ("layout", "size", "outcome"),
    [
        ({"a/r1": 4, "a/r2": 4}, 4, (4, 0)),
        ({"a/r1": 2, "a/r2": 4}, 2, (2, 0)),
        ({"a/r1": 3, "a/r2": 4}, 4, (5, 0)),
        ({"a/r1": 4, "a/r2": 4}, 5, (0, 5)),
    ],
    ids=["a new rack", "room in its own", "its own is filled first", "no rack is so large"],
)
def test_a_rack_holds_no_more_than_the_largest(layout, size, outcome):
    nodes = racks(layout)

    assert grown(*nodes, *busy(nodes), *gang(size)) == outcome


def test_free_nodes_of_its_rack_count():
    full = racks({"a/r2": 4})

    assert grown(*racks({"a/r1": 3}), *full, *busy(full), *gang(4)) == (1, 0)


def test_the_new_rack_is_in_the_same_zone_and_is_told():
    result = plan_of(*racks({"a/r1": 2, "b/r2": 2}), *gang(4, tier=2), add_nodes={ORIGINAL: None})

    assert [(each.tier, each.domain) for each in result.gangs] == [(2, "a")]
    assert result.warnings == [
        "--add-nodes: no rack with nodes like a-r1-0 holds more than 2, so 2 of the copies are in a new one"
    ]


def test_racks_of_other_machines_say_nothing_of_its_size():
    others = [node(f"cpu-{number}", zone="a", labels={RACK: "wide"}) for number in range(6)]

    assert grown(*racks({"a/r1": 2}), *others, *gang(3)) == (0, 3)


def test_copies_of_two_nodes_share_their_racks_room():
    full = racks({"a/r2": 3})
    objects = [*racks({"a/r1": 2}), *full, *busy(full), *gang(4)]

    assert plan_of(*objects, add_nodes={"a-r1-0": 1, "a-r1-1": 1}).summary.pending == 4


def test_a_zone_takes_any_number():
    nodes = [node(f"n{number}", zone="a", resources={GPU: 8}) for number in range(2)]

    assert grown(*nodes, kueue_topology(ZONE), *gang(6), original="n0") == (4, 0)


def test_a_level_with_one_node_in_each_domain_is_not_the_rack():
    nodes = [node(f"n{n}", labels={"x.io/cell": "c", "x.io/box": f"b{n}"}, resources={GPU: 8}) for n in range(3)]
    objects = [*nodes, *busy(nodes), kueue_topology("x.io/cell", "x.io/box")]

    assert grown(*objects, *gang(3, tier=2), original="n0") == (3, 0)
    assert grown(*objects, *gang(2, tier=1), original="n0") == (0, 2)


@pytest.mark.parametrize(
    "selector",
    [
        lambda rack: {"regexMatch": {"pattern": f"^a-{rack}-"}},
        lambda rack: {"labelMatch": {"matchLabels": {ZONE: "a", RACK: rack}}},
    ],
    ids=["by pattern", "by label"],
)
def test_a_new_hypernode_joins_the_originals_parent(selector):
    tree = [*(hypernode(each, 1, selector=selector(each)) for each in ("r1", "r2")), hypernode("spine", 2, "r1", "r2")]
    objects = [*racks({"a/r1": 2, "a/r2": 2}), *tree]

    result = plan_of(*objects, *gang(6, tier=2), add_nodes={ORIGINAL: None})

    assert (result.summary.added_nodes, [each.domain for each in result.gangs]) == (2, ["spine"])
    assert grown(*objects, *gang(3)) == (0, 3)


@pytest.mark.parametrize("seed", seeds(8))
def test_auto_finds_the_least_number_that_places_every_gang(seed):
    chance = random.Random(seed)
    size = chance.randint(2, 4)
    nodes = racks({"a/r1": chance.randint(1, size), "a/r2": size})
    gangs = [
        each for number in range(chance.randint(1, 3)) for each in gang(chance.randint(1, size), name=f"g{number}")
    ]
    objects = [*nodes, *busy(chance.sample(nodes, chance.randint(1, len(nodes)))), *gangs]

    added, pending = grown(*objects)

    assert pending == 0
    assert all(grown(*objects, count=fewer)[1] for fewer in range(added))
