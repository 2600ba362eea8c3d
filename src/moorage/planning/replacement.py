"""A pool's nodes replaced in waves.

Each wave adds its surge, lets the scheduler react, cordons its old nodes and empties them. Pods go to old nodes only
where they must, since they would move again. A node that cannot be emptied stays, and later waves go on without it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from moorage.api.errors import InputError
from moorage.api.node import Node
from moorage.api.suggestions import did_you_mean
from moorage.engine.events import Deleted, Upserted
from moorage.moves.scene import Scene
from moorage.moves.search import relocate
from moorage.moves.staying import nodes_with_data
from moorage.planning.moves import Onlooker, blockers_of, make, note_unplaced, scene_of, why_not_emptied
from moorage.planning.moves_results import Blocker, Moves, PlannedMove, Wave, planned_moves
from moorage.planning.plan import Question
from moorage.planning.world import InputWorld
from moorage.simulation.added_nodes import Grown
from moorage.simulation.disruption import cordoned, named_nodes
from moorage.simulation.driver import Simulation
from moorage.simulation.racks import Network


class Pace(NamedTuple):
    """A wave takes as many nodes as both together."""

    surge: int
    unavailable: int


def moves_to_replace(
    question: Question, selector: str, pace: Pace, like: str | None = None, onlooker: Onlooker | None = None
) -> Moves:
    """Each new node is a copy of the node `like`, or else of the one that it replaces. Raises InputError."""
    objects = question.source._manifests.objects
    nodes = {each.key: each for each in objects if type(each) is Node}
    like = like if like is None else like.removeprefix("node/")
    if like is not None and like not in nodes:
        raise InputError(f"--with {like}: there is no such node in the input{did_you_mean(like, nodes)}")
    # A cordoned pattern may well have the pool's labels.
    pattern = like if like and nodes[like].spec.unschedulable else None
    pool = {name: nodes[name] for name in named_nodes("--replace", selector, nodes) if name != pattern}
    if not pool:
        raise InputError(f"--replace {selector}: its only node is the one that --with names")
    replaced = {like: list(pool.values())} if like else {name: [node] for name, node in pool.items()}
    network = Network(objects, question.settings.gang_args.topology_levels)
    grown = Grown(objects, {name: len(old) for name, old in replaced.items()}, network, replaced)
    world = InputWorld(question.source, question.settings, question.seed, question.warnings, grown.objects)
    upgrade = _Upgrade(world, pool, grown, question.seed)
    if onlooker:
        onlooker(world)
    return upgrade.played(pace)


class _Upgrade:
    def __init__(self, world: InputWorld, pool: dict[str, Node], grown: Grown, seed: int) -> None:
        self._world, self._engine, self._seed = world, world.engine, seed
        self._old, self._successors = dict(pool), grown.successors
        self._moves: list[PlannedMove] = []
        self._surplus = 0
        """New nodes that are in use although their old ones stay. They use up the surge."""
        for node in self._successors.values():
            self._engine.handle(Deleted(node))
        self._with_data = nodes_with_data(self._engine.cluster, list(self._successors.values()))
        self._simulation = Simulation(world)
        self._simulation.start(world.prepared.changes)
        self._settle()
        decided = self._simulation.store.decisions
        note_unplaced(world, [each for key, each in decided.items() if key not in grown.daemons], "may take new nodes")

    def played(self, pace: Pace) -> Moves:
        order, size = list(self._in_order()), pace.surge + pace.unavailable
        waves = [self._wave(order[first : first + size], pace.surge) for first in range(0, len(order), size)]
        emptied = [node for wave in waves for node in wave.emptied]
        # No pod of the pool could have moved less than once.
        moved = {(each.namespace, each.name) for each in self._moves if each.source in self._successors}
        is_least = not self._old and len(moved) == len(self._moves)
        return Moves(self._moves, emptied, is_least, None, not self._old, self._world.warnings, waves=waves)

    def _in_order(self) -> Iterator[str]:
        """Empty nodes first, as they bring room for nothing, and a gang's nodes together, so that it restarts less."""
        scene, seen = scene_of(self._world, self._seed), set[str]()
        for node in sorted(self._old, key=lambda node: bool(scene.tenants(node))):
            fellows = (each.node for pod in scene.tenants(node) if pod.gang for each in scene.party(pod))
            for each in () if node in seen else (node, *fellows):
                if each in self._old and each not in seen:
                    seen.add(each)
                    yield each

    def _wave(self, nodes: list[str], surge: int) -> Wave:
        earlier, surge = len(self._moves), surge - self._surplus
        coming = [self._successors[node] for node in nodes] if surge > 0 else []
        scene = scene_of(self._world, self._seed, coming=coming)
        wave = Wave([], 0, [], [], [each for node in nodes for each in self._blockers(scene, node)])
        hopeless = {each.node for each in wave.blocked}
        nodes = [node for node in nodes if node not in hopeless]
        for node in nodes:
            self._engine.handle(Upserted(cordoned(self._old[node])))
        self._add(nodes[:surge])
        if nodes and not self._empty(nodes):
            stuck = nodes if len(nodes) == 1 else [node for node in nodes if not self._empty([node])]
            wave.blocked += (each for node in stuck for each in self._why_not(node))
        blocked = {each.node for each in wave.blocked}
        wave.emptied, wave.moves = [node for node in nodes if node not in blocked], len(self._moves) - earlier
        for place, node in enumerate(nodes):
            new = self._successors[node]
            if node in blocked:
                self._engine.handle(Upserted(self._old[node]))
            else:
                self._remove(self._old.pop(node))
            if place >= surge:
                wave.added_after += [] if node in blocked else [new.key]
            elif node in blocked and not scene.tenants(new.key):
                self._remove(new)
            else:
                wave.added.append(new.key)
                self._surplus += node in blocked
        self._add([node for node in nodes[surge:] if node not in blocked])
        return wave

    def _blockers(self, scene: Scene, node: str) -> list[Blocker]:
        if (blockers := list(blockers_of(scene, node))) or node not in self._with_data:
            return blockers
        return [Blocker(node, None, self._with_data[node])]

    def _empty(self, nodes: Sequence[str]) -> bool:
        scene = scene_of(self._world, self._seed)
        for closed in (self._old, nodes) if len(self._old) > len(nodes) else (nodes,):
            mask = np.zeros(len(scene.cluster.nodes), bool)
            mask[[scene.cluster.nodes.row_of[node] for node in closed]] = True
            if (answer := relocate(scene, [pod for node in nodes for pod in scene.tenants(node)], mask)).found:
                self._moves += planned_moves(scene, answer.moves)
                make(scene, answer)
                return True
        return False

    def _why_not(self, node: str) -> list[Blocker]:
        blockers = why_not_emptied(scene_of(self._world, self._seed), node)
        return blockers or [Blocker(node, None, "has pods for which no order of moves was found")]

    def _add(self, replaced: Sequence[str]) -> None:
        for node in replaced:
            self._engine.handle(Upserted(self._successors[node]))
        if replaced:
            self._settle()

    def _remove(self, node: Node) -> None:
        for pod in list(self._engine.cluster.pods_on(node.key)):
            self._simulation.store.drop(pod.key)
        self._engine.handle(Deleted(node))

    def _settle(self) -> None:
        self._simulation.settle()
        self._simulation.store.budgets.publish()
