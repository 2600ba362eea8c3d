"""Which nodes can go, and what that saves."""

from collections.abc import Container, Mapping, Sequence

from moorage.api.node import Node
from moorage.api.prices import node_prices
from moorage.engine.events import Upserted
from moorage.moves.scene import Scene
from moorage.moves.shrink import shrink
from moorage.planning.moves import Onlooker, make, note_unplaced, scene_of, why_not_emptied
from moorage.planning.moves_results import Blocker, Moves, Saving, planned_moves
from moorage.planning.plan import Question, answer_on
from moorage.planning.survivors import Survivors
from moorage.planning.world import InputWorld
from moorage.simulation.budgets import Budgets
from moorage.simulation.disruption import cordoned

_DIGITS = 6


def moves_to_shrink(
    question: Question, given_prices: Mapping[str, float], survive: Sequence[str], onlooker: Onlooker | None = None
) -> Moves:
    """After a plan, so that no node goes which a waiting pod would have had. Raises InputError."""
    outcome = answer_on(question, question.source._manifests.objects)
    world, nodes = outcome.world, outcome.world.engine.cluster.nodes
    Budgets(world).publish()
    note_unplaced(world, outcome.plan.pods, "get no room")
    survivors = Survivors(question, outcome, survive) if survive else None
    described = ((each.name, each.labels, each.allocatable) for each in nodes.records)
    prices = node_prices(given_prices, described) if given_prices else {}
    if prices and (unpriced := [name for name in nodes.names if name not in prices]):
        world.warnings.append(f"{len(unpriced):,} node(s) have no price, such as {unpriced[0]}, and count as free")
    scene = scene_of(world, question.seed)
    levels, critic = (survivors.levels, survivors.objections) if survivors else ((), None)
    answer, bound, kept = shrink(scene, prices or None, levels, critic)
    saving = Saving(len(nodes), round(bound, _DIGITS))
    if prices:
        saving.hourly_cost = round(sum(prices.values()), _DIGITS)
        saving.hourly_saving = round(sum(prices.get(name, 0) for name in answer.emptied), _DIGITS)
    moves = planned_moves(scene, answer.moves)
    message = "; ".join(filter(None, [answer.message, survivors.caveat if survivors else ""])) or None
    result = Moves(moves, list(answer.emptied), answer.optimal, message, answer.found, world.warnings, saving=saving)
    result.blocked = [Blocker(node, pod.key if pod else None, reason) for node, pod, reason in kept]
    if not answer.found and (example := _example(world, scene, {each.node for each in kept})):
        result.message = f"{message}. For example, on {example.node}, {example.pod} {example.message}"
    shut = sorted({each.name for each in nodes.records if each.unschedulable}.difference(answer.emptied))
    if shut and answer.found:
        world.warnings.append(f"{len(shut):,} cordoned node(s) are among those that stay, such as {shut[0]}")
    if onlooker:
        onlooker(world)
        make(scene, answer)
    return result


def _example(world: InputWorld, scene: Scene, kept: Container[str]) -> Blocker | None:
    """What a drain would meet on the node that has the fewest pods, of those that may go."""
    names = (name for name in scene.cluster.nodes.names if name not in kept)
    name = min(names, key=lambda name: (len(scene.tenants(name)), name), default="")
    if (node := world.prepared.inventory.find(Node, "", name)) is None:
        return None
    world.engine.handle(Upserted(cordoned(node)))
    blockers = why_not_emptied(scene_of(world, scene.seed), name)
    world.engine.handle(Upserted(node))
    return blockers[0] if blockers else None
