"""The same input under several configurations, each measured in the same way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from moorage.api.meta import Object
from moorage.gangs.status import status_of
from moorage.planning.plan import Question, answer_on, planned_gang
from moorage.planning.repacking import set_aside, settled
from moorage.planning.results import PlannedGang
from moorage.planning.setbacks import setbacks
from moorage.planning.usage import Gpus, gpus_of, nodes_in_use
from moorage.planning.world import InputWorld
from moorage.simulation.results import PlannedPod

AS_IS = "as-is"


class GangCounts(Struct):
    placed: int
    waiting: int
    tiers: dict[int, int]
    """How many of the placed gangs are at each tier."""


class Column(Struct):
    name: str
    placed: int
    pending: int
    evicted: int
    nodes_used: int
    gpus: Gpus | None
    """None if no node has a GPU."""
    gangs: GangCounts
    pending_pods: list[PlannedPod]
    """Empty for the cluster as it is, where nothing was tried."""
    worse: list[str]
    """Which of "pending", "evicted" and "gangs" are worse than in the first column."""
    warnings: list[str]


class Comparison(Struct):
    nodes: int
    repacked: bool
    columns: list[Column]
    unplanned: list[str]
    """As in a plan. No column counts their pods."""
    warnings: list[str]
    """About the input, whatever the configuration."""


class _Start(NamedTuple):
    objects: Sequence[Object]
    columns: list[Column]
    warnings: list[str]


def compare(questions: Mapping[str, Question], *, repack: bool = False) -> Comparison:
    """The questions, by their columns' names, share one input. With `repack`, the cluster as it is comes first."""
    first = next(iter(questions.values()))
    objects, columns, notes = _repacked(first) if repack else _Start(first.source._manifests.objects, [], [])
    planned, nodes, unplanned = [], 0, []
    for name, question in questions.items():
        plan, world = answer_on(question, objects)
        summary, nodes, unplanned = plan.summary, plan.summary.nodes, plan.unplanned
        gangs = _all_gangs(world) if repack else plan.gangs
        column = _column(name, world, summary.placed, summary.pending, gangs)
        column.evicted, column.warnings = summary.evicted, [*plan.warnings, *setbacks(plan)]
        column.pending_pods = [pod for pod in plan.pods if pod.node is None]
        planned.append(column)
    shared = _take_shared_warnings(planned, list(questions.values()))
    columns += planned
    for column in columns[1:]:
        column.worse = [measure for measure, count in _harm(column).items() if count > _harm(columns[0])[measure]]
    return Comparison(nodes, repack, columns, unplanned, [*shared, *notes])


def _repacked(question: Question) -> _Start:
    objects = settled(question.source._manifests.objects)
    world = InputWorld(question.source, question.settings, question.seed, [], objects)
    loose, notes = set_aside(world)
    pending = sum(not pod.node for pod in world.engine.cache.pods.values()) + len(world.prepared.refused)
    as_is = _column(AS_IS, world, len(loose), pending, _all_gangs(world))
    return _Start([loose.get(each.key, each) if each.kind == "Pod" else each for each in objects], [as_is], notes)


def _all_gangs(world: InputWorld) -> list[PlannedGang]:
    cluster = world.engine.cluster
    return [planned_gang(status_of(cluster, gang)) for gang in cluster.gangs.by_key.values() if gang.seats]


def _column(name: str, world: InputWorld, placed: int, pending: int, gangs: list[PlannedGang]) -> Column:
    # A running gang whose description the input lacks is not known to be whole, but it waits for nothing.
    running = [gang for gang in gangs if gang.placed or (gang.pods_placed and not gang.pods_pending)]
    tiers = Counter(gang.tier for gang in running if gang.tier is not None)
    counts = GangCounts(len(running), len(gangs) - len(running), dict(sorted(tiers.items())))
    in_use = nodes_in_use(world)
    return Column(name, placed, pending, 0, int(in_use.sum()), gpus_of(world, in_use), counts, [], [], [])


def _harm(column: Column) -> dict[str, int]:
    return {"pending": column.pending, "evicted": column.evicted, "gangs": column.gangs.waiting}


def _take_shared_warnings(columns: list[Column], questions: list[Question]) -> list[str]:
    """Those that every column has and that no configuration caused."""
    shared = set.intersection(*(set(column.warnings) for column in columns))
    for question in questions:
        shared.difference_update(question.warnings)
        for extender in question.settings.configuration.extenders:
            shared = {warning for warning in shared if not warning.startswith(f"extender {extender.name} ")}
    in_order = [warning for warning in columns[0].warnings if warning in shared]
    for column in columns:
        column.warnings = [warning for warning in column.warnings if warning not in shared]
    return in_order
