"""A running scheduler's search prices only the nodes that an estimate recommends."""

from random import Random

import pytest

from moorage.moves.clearing import Clearing
from moorage.moves.confirming import confirm
from moorage.moves.pricing import Haste
from moorage.moves.room import room_for
from tests.engine import gangs as g
from tests.engine.test_moving import Driver, allowing, evicted, replica
from tests.moves.test_command import owned
from tests.moves.test_rules import Stage
from tests.support import builders as b
from tests.support.seeds import seeds


def crowded(rng, racks=12):
    """No node is empty. Some pods stay, and some are too large to go anywhere."""
    objects = []
    for name, rack in ((f"r{rack}-{n}", f"r{rack}") for rack in range(racks) for n in range(4)):
        objects.append(g.racked(name, "8", rack))
        for number, cpu in enumerate(rng.choice(["8", "11", "21", "111", "221", "41", "1111", "32", "2"])):
            objects.append((b.running if rng.random() < 0.1 else owned)(f"{name}-{number}", name, cpu))
    size = rng.randint(1, 4)
    return objects + g.gang("g", size, rng.choice("78"), topology=rng.choice([None, g.within(1)])), size


def answers(seed, racks=12, nodes=12):
    objects, size = crowded(Random(seed), racks)
    stage = Stage(objects)
    pods = [stage.pod(f"g-{rank}") for rank in range(size)]
    return stage, *(room_for(stage.scene, pods, steps=1500, haste=haste) for haste in (None, Haste(20, nodes)))


@pytest.mark.parametrize("seed", seeds(10))
def test_it_needs_no_more_moves_than_with_every_node_priced(seed):
    stage, thorough, hasty = answers(seed)
    assert hasty.found >= thorough.found
    assert len(hasty.moves) <= len(thorough.moves) or not thorough.found
    assert confirm(stage.scene, hasty.moves) is None


@pytest.mark.parametrize("topology", [None, g.within(1)])
def test_the_scheduler_finds_the_cheapest_nodes_without_visiting_all(topology, monkeypatch):
    nodes = [each for rack in range(120) for each in g.nodes(4, f"r{rack}")]
    cheap, names = ["r77-n1", "r77-n3"], [each["metadata"]["name"] for each in nodes]
    tenants = [replica(f"a{name}-{n}", name) for name in names for n in range(1 if name in cheap else 2)]
    driver = Driver(*nodes, *tenants, *g.gang("g", 2, topology=topology), configuration=allowing())
    driver.run(0)
    visited, movable_on = set(), Clearing.movable_on
    monkeypatch.setattr(Clearing, "movable_on", lambda self, row: visited.add(row) or movable_on(self, row))

    (move,) = evicted(driver.run(300))

    assert move.startswith(tuple(f"a{name}" for name in cheap))
    assert len(visited) < len(nodes) / 2
