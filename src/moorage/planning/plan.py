"""Where every pod would land."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from moorage.api.findings import Finding
from moorage.api.meta import Object
from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.gangs.status import GangStatus, status_of
from moorage.planning.deletion import Deletion, Paths, after_deleting
from moorage.planning.doubts import doubts_of
from moorage.planning.failures import failures_of
from moorage.planning.held_back import CANNOT_RUN, failures_once_released
from moorage.planning.inputs import Input
from moorage.planning.next_pods import refused_next_pods
from moorage.planning.results import Plan, PlannedGang, Summary
from moorage.planning.world import InputWorld, Outcome
from moorage.plugins.registry import Settings
from moorage.simulation.driver import Progress, Simulation
from moorage.simulation.results import PlannedPod
from moorage.simulation.store import Store
from moorage.workloads.changes import is_as_stored
from moorage.workloads.inventory import identity


class Question(NamedTuple):
    """All of a plan that stays the same when it is made again on other objects."""

    source: Input
    settings: Settings
    warnings: list[str]
    seed: int = 0
    drain: Sequence[str] = ()
    lose: Sequence[str] = ()
    progress: Progress | None = None
    deletion: Deletion | None = None
    """What was deleted to leave `source`."""


def plan(
    source: Input,
    /,
    *,
    config: ConfigPath = None,
    preset: str | None = None,
    plugins: PluginSources = (),
    seed: int = 0,
    drain: Sequence[str] = (),
    lose: Sequence[str] = (),
    delete: Paths = (),
    previous: Paths = (),
    add_nodes: Mapping[str, int | None] | None = None,
    progress: Progress | None = None,
) -> Plan:
    """Place every pod that needs a node. `progress` is told now and then how many of how many are decided.

    `drain` and `lose` hold nodes' names or label selectors. `add_nodes` says how many copies of which nodes to add;
    None stands for as many as are needed. `delete` holds files or folders whose objects are deleted, and
    `previous` those whose objects are deleted unless a manifest in `source` still gives them.
    """
    settings, warnings = load_settings(config, preset, plugins, source._fetch_config_map)
    source, deletion = after_deleting(source, delete, previous) if delete or previous else (source, None)
    return answer(Question(source, settings, warnings, seed, drain, lose, progress, deletion), add_nodes).plan


def answer(question: Question, add_nodes: Mapping[str, int | None] | None = None) -> Outcome:
    def outcome_on(objects: Sequence[Object]) -> Outcome:
        if not add_nodes:
            return answer_on(question, objects)
        from moorage.planning.growth import with_added_nodes

        levels = question.settings.gang_args.topology_levels
        return with_added_nodes(partial(answer_on, question), objects, add_nodes, levels)

    def failures_in(outcome: Outcome) -> list[Finding]:
        return list(failures_of(outcome, lambda: of_dump().plan))

    of_dump = cache(lambda: answer_for_dump(question)[1])
    outcome = outcome_on(question.source._manifests.objects)
    failures = failures_in(outcome)
    held_back = failures_once_released(outcome, lambda objects: failures_in(outcome_on(objects)))
    for later in (held_back, refused_next_pods(outcome, of_dump)):
        failing = {each.object for each in failures if each.code in CANNOT_RUN}
        failures += (each for each in later if each.object not in failing)
    outcome.plan.findings = [*failures, *doubts_of(question.source, question.settings, outcome)]
    if question.deletion:
        outcome.plan.removed = list(dict.fromkeys([*question.deletion.removed, *outcome.plan.removed]))
        outcome.plan.findings += question.deletion.findings
    return outcome


def answer_for_dump(question: Question) -> tuple[Question, Outcome]:
    """The cluster as it was before any manifest or what-if."""
    dump = (question.deletion.before if question.deletion else question.source._manifests).as_dumped()
    earlier = Question(Input(dump, question.source._namespace), question.settings, [], question.seed)
    return earlier, answer_on(earlier, dump.objects)


def answer_on(question: Question, objects: Sequence[Object]) -> Outcome:
    """The manifests take effect as the nodes are cordoned or lost. Once all that has come to rest, the drain begins."""
    source, settings, warnings, seed, drain, lose, progress, _ = question
    disrupter = None
    if drain or lose:
        from moorage.simulation.disruption import Disrupter

        disrupter = Disrupter(objects, drain, lose)
        objects = disrupter.objects
    world = InputWorld(source, settings, seed, warnings, objects)
    simulation = Simulation(world, progress)
    simulation.start(world.prepared.changes)
    if disrupter:
        disrupter.strike(world, simulation)
    simulation.settle()
    disruption = disrupter.drain(world, simulation) if disrupter else None
    world.warnings += simulation.finish()
    result, controllers = _summed_up(world, simulation.store), simulation.controllers
    result.disruption, result.rollouts, result.removed = disruption, controllers.rollouts(), simulation.store.removed
    if world.engine.cluster.queues:
        from moorage.planning.queues import planned_queues

        result.queues = list(planned_queues(world, simulation.store))
    if not disruption:
        result.harmed = controllers.harmed
        result.warnings += (f"preempting {each.namespace}/{each.name} {each.message}" for each in result.harmed)
    return Outcome(result, world)


def _summed_up(world: InputWorld, store: Store) -> Plan:
    pods = list(store.decisions.values())
    _mark_already_waiting(world, pods)
    placed = sum([pod.node is not None for pod in pods])
    summary = Summary(placed, len(pods) - placed, len(store.evicted), len(world.engine.cluster.nodes))
    unplanned = [f"{each.kind}/{each.name}" for each in world.manifests.unplanned if not each.is_stored]
    unplanned += (f"{each.kind}/{each.metadata.name}" for each, _ in world.prepared.unplanned)
    overlaid = world.manifests.is_overlaid
    cluster, gangs, warnings = world.engine.cluster, [], world.warnings
    for gang in cluster.gangs.by_key.values():
        status = status_of(cluster, gang)
        if any(pod.key in store.decisions for pod in gang.seats):
            gangs.append(planned_gang(status))
        if status.violation:
            warnings.append(f"gang {gang.key} {status.violation}")
    return Plan(summary, pods, warnings, unplanned, overlaid, gangs)


def _mark_already_waiting(world: InputWorld, pods: list[PlannedPod]) -> None:
    """Work that a dump shows suspended in its queue was pending there, although it had no pods."""
    inventory = world.prepared.inventory
    waiting = {identity(each) for each in world.prepared.submitted if is_as_stored(each, inventory.history)}
    for each in pods if waiting else ():
        key = f"{each.namespace}/{each.name}"
        if key in world.pods or key in world.unmade:
            each.already_pending |= not waiting.isdisjoint(map(identity, inventory.lineage(world.pod(key))))


def planned_gang(status: GangStatus) -> PlannedGang:
    key = status.key
    message = status.message or (None if status.is_whole else f"gang {key} waits for pods that are gated or refused.")
    where, pods = (status.tier, status.domain), (status.placed, status.pending)
    return PlannedGang(key.namespace, key.name, status.is_whole, *where, message, *pods, status.level)


def setbacks(plan: Plan) -> Iterator[str]:
    """What it failed to do, as warnings for the answers that build on it and do not show it."""
    blocked = plan.disruption.blocked if plan.disruption else []
    if blocked:
        first = blocked[0]
        others = f" (and {len(blocked) - 1:,} more)" if len(blocked) > 1 else ""
        yield f"the drain is blocked: {first.namespace}/{first.name}{others} stays on {first.node}: {first.message}"
    for each in plan.rollouts:
        if each.stalled:
            yield f"the roll-out of {each.kind} {each.namespace}/{each.name} stalls: {each.message}"
