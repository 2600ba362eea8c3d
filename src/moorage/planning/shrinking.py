"""Which nodes can go, and what that saves."""

from collections.abc import Mapping, Sequence

from moorage.api.prices import node_prices
from moorage.moves.shrink import shrink
from moorage.planning.moves import Onlooker, make, note_unplaced, scene_of
from moorage.planning.moves_results import Blocker, Moves, Saving, planned_moves
from moorage.planning.plan import Question, answer_on
from moorage.planning.resilience import levels_to_lose
from moorage.simulation.budgets import Budgets

_DIGITS = 6


def moves_to_shrink(
    question: Question, given_prices: Mapping[str, float], survive: Sequence[str], onlooker: Onlooker | None = None
) -> Moves:
    """After a plan, so that no node goes which a waiting pod would have had. Raises InputError."""
    outcome = answer_on(question, question.source._manifests.objects)
    world, nodes = outcome.world, outcome.world.engine.cluster.nodes
    Budgets(world).publish()
    note_unplaced(world, outcome.plan.pods, "get no room")
    levels = levels_to_lose(outcome, survive, "--survive") if survive else []
    described = ((each.name, each.labels, each.allocatable) for each in nodes.records)
    prices = node_prices(given_prices, described) if given_prices else {}
    if prices and (unpriced := [name for name in nodes.names if name not in prices]):
        world.warnings.append(f"{len(unpriced):,} node(s) have no price, such as {unpriced[0]}, and count as free")
    scene = scene_of(world, question.seed)
    answer, bound, kept = shrink(scene, prices or None, levels)
    saving = Saving(len(nodes), round(bound, _DIGITS))
    if prices:
        saving.hourly_cost = round(sum(prices.values()), _DIGITS)
        saving.hourly_saving = round(sum(prices.get(name, 0) for name in answer.emptied), _DIGITS)
    moves, message = planned_moves(scene, answer.moves), answer.message or None
    result = Moves(moves, list(answer.emptied), answer.optimal, message, answer.found, world.warnings, saving=saving)
    result.blocked = [Blocker(node, pod.key if pod else None, reason) for node, pod, reason in kept]
    if onlooker:
        onlooker(world)
        make(scene, answer)
    return result
