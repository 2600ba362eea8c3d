"""Why a pod or a gang would land where it does, or nowhere."""

import numpy as np
from msgspec.structs import astuple

from moorage.api.errors import InputError
from moorage.api.gpu_shares.names import COUNT, FRACTION, MEMORY
from moorage.api.held_room import split_held_room
from moorage.api.meta import find_condition
from moorage.api.pod import Pod
from moorage.api.quantity import format_amount
from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.engine.events import Deleted, Upserted
from moorage.engine.units import Stage
from moorage.framework.internal_plugin import PluginError
from moorage.gangs.cliques import within_cliques
from moorage.gangs.counting import by_domain
from moorage.gangs.ladder import ladder
from moorage.gangs.roles import Roles
from moorage.gangs.status import status_of
from moorage.planning.explain_targets import Subjects, find_subjects, with_next_run
from moorage.planning.inputs import Input
from moorage.planning.plan import planned_gang
from moorage.planning.results import (
    DomainRoom,
    ExplainedGang,
    ExplainedPod,
    Explanation,
    NearMiss,
    NodeVerdict,
    PodShape,
    Recorded,
    RecordedCondition,
    TierRoom,
)
from moorage.planning.world import InputWorld
from moorage.simulation.world import World
from moorage.state.arrays import Numbers
from moorage.state.pods import NOWHERE, Gang, PodRecord
from moorage.state.topology import Level

_BEST_DOMAINS = 3


def explain(
    source: Input,
    /,
    pod: str | None = None,
    *,
    config: ConfigPath = None,
    preset: str | None = None,
    plugins: PluginSources = (),
    seed: int = 0,
) -> Explanation:
    """Judge the named pod, gang or workload, or each pending pod, alone against the input. Nothing is placed."""
    return explain_with_world(source, pod, config, preset, plugins, seed)[0]


def explain_with_world(
    source: Input, target: str | None, config: ConfigPath, preset: str | None, plugins: PluginSources, seed: int
) -> tuple[Explanation, InputWorld]:
    settings, warnings = load_settings(config, preset, plugins, source._fetch_config_map)
    world = InputWorld(source, settings, seed, warnings, with_next_run(source, target))
    world.engine.restore_holds()
    refusals = {each.pod.key: each for each in world.prepared.refused}
    every = Subjects(list(dict.fromkeys([*world.engine.units, *world.unmade])), [])
    keys, gangs, note = every if target is None else find_subjects(world, target, source._namespace)
    queued = forecast = None
    if world.engine.cluster.placed.has_run_times:
        from moorage.planning.expected_start import Forecast

        forecast = Forecast(world, is_live=source._connection is not None)
    if queues := world.engine.cluster.queues:
        from moorage.planning.explain_work import QueueVerdicts

        queued = QueueVerdicts(world, queues, [*keys, *(pod.key for gang in gangs for pod in gang.seats)], forecast)
    pods = [_unjudged(*refusals[key]) if key in refusals else judged(world, world.pods[key]) for key in keys]
    gang_of = {key: record.gang for key in keys if (record := world.engine.pods.get(key)) and record.gang}
    verdicts = {gang: explain_gang(world, gang) for gang in dict.fromkeys([*gangs, *gang_of.values()])}
    if queued:
        for gang, verdict in verdicts.items():
            queued.overrule_gang(gang, verdict)
    for key, explained in zip(keys, pods, strict=True):
        if queued:
            queued.overrule(explained)
        if key in gang_of:
            _add_gang(explained, world.pods[key], verdicts[gang_of[key]])
        if note:
            explained.notes.append(note)
    if forecast:
        forecast.add_to(zip(keys, pods, strict=True), verdicts)
    waiting = {gang: verdict for gang, verdict in verdicts.items() if not verdict.placed and verdict.tiers}
    if waiting and any(pod.node for pod in world.engine.pods.values()):
        from moorage.planning.explain_moves import note_moves

        note_moves(world, waiting, seed)
    works = list(queued.works.values()) if queued else []
    return Explanation(pods, world.warnings, list(verdicts.values()), works), world


def _add_gang(explained: ExplainedPod, pod: Pod, gang: ExplainedGang) -> None:
    explained.gang = gang.name
    if node := gang.nodes.get(explained.name):
        explained.notes.append(f"With its gang, {gang.name}, it would go to {node}.")
    elif gang.message and not pod.spec.node_name:
        explained.notes.append(f"Fitting alone is not enough: {gang.message}")
    # What a scheduler records on a member is its gang's verdict.
    explained.recorded = recorded(pod, None if node else gang.message or explained.message)


def _unjudged(pod: Pod, message: str) -> ExplainedPod:
    meta = pod.metadata
    return ExplainedPod(meta.namespace, meta.name, message, None, [], [], [], bool(meta.uid), recorded(pod, message))


def judged(world: InputWorld, pod: Pod) -> ExplainedPod:
    if (unmade := world.unmade.get(pod.key)) is None:
        return _judged(world, pod)
    world.engine.handle(Upserted(pod))
    explained = _judged(world, pod)
    world.engine.handle(Deleted(pod))
    explained.notes.append(f"It is not in the queue yet: {unmade.message}.")
    return explained


def _judged(world: InputWorld, pod: Pod) -> ExplainedPod:
    engine, meta = world.engine, pod.metadata
    if pod.key not in engine.pods:
        raise InputError(f"{world.manifests.origin(pod)} needs no node: it has finished or is being deleted")
    try:
        examination, node, message = engine.examine(pod)
    except PluginError as error:
        return _unjudged(pod, str(error))
    notes = []
    unit = engine.units.get(pod.key)
    if unit is None:
        state = why_not_running(pod) or f"already runs on {pod.spec.node_name}"
        notes.append(f"It {state}. This is how it would be judged if it were created now.")
    elif unit.stage is Stage.GATED:
        notes.append(f"It is not in the queue yet: {unit.gate}.")
    names = engine.cluster.nodes.names
    nodes = [
        NodeVerdict(name, True, [], examination.scores[row], examination.totals[row])
        if row in examination.totals
        else NodeVerdict(name, False, examination.reasons[row], {}, None)
        for row, name in enumerate(names)
    ]
    nearest = [NearMiss(names[row], details) for row, details in examination.nearest.items()]
    already_pending = unit is not None and bool(meta.uid)
    return ExplainedPod(
        meta.namespace, meta.name, message, node, nodes, nearest, notes, already_pending, recorded(pod, message)
    )


def explain_gang(world: World, gang: Gang) -> ExplainedGang:
    try:
        status, nodes = world.engine.examine_gang(gang)
        shapes, tiers = room_by_tier(world, gang)
    except PluginError as error:
        status, nodes, shapes, tiers = status_of(world.engine.cluster, gang)._replace(message=str(error)), {}, [], []
    notes = [f"It {status.violation}."] if status.violation else []
    if status.succeeded:
        notes.append(f"Members that have succeeded count towards its minimum: {status.succeeded}.")
    if held := sorted({pod.held_on for pod in gang.seats if pod.held_on}):
        notes.append(f"Room is held for it on {', '.join(held[:3])}{f' and {len(held) - 3:,} more' * (len(held) > 3)}.")
    stuck = [(pod.name, why) for pod in gang.placed if (why := why_not_running(world.pods[pod.key]))]
    if stuck:
        notes.append(f"Members that have a node and do not run: {len(stuck):,}. {' '.join(stuck[0])}.")
    by_name = {key.partition("/")[2]: node for key, node in nodes.items()}
    minimum = gang.spec.minimum if gang.spec else None
    return ExplainedGang(*astuple(planned_gang(status)), minimum, by_name, shapes, tiers, notes)  # type: ignore[call-arg]


def room_by_tier(world: World, gang: Gang) -> tuple[list[PodShape], list[TierRoom]]:
    cluster = world.engine.cluster
    pending = [pod for pod in gang.seats if not pod.node]
    if not pending or gang.spec is None or not len(cluster.nodes):
        return [], []
    with cluster.trial():
        for pod in pending:
            cluster.release(pod)
        roles = Roles(world.context_for(gang.scheduler_name), pending)
        by_role = roles.split(pending)
        rooms = roles.rooms(by_role, roles.judges[0].everywhere)
    shapes = [PodShape(len(pods), _readable_needs(pods[0], roles.judges[role].needs)) for role, pods in by_role.items()]
    anchors, allowed = _anchors(gang), allowed_levels(world, gang)
    wider = cluster.topology.wider_than(allowed[-1])
    counts = np.array([shape.pods for shape in shapes], float)
    return shapes, [
        TierRoom(level.tier, level.noun, is_allowed, _best_domains(level, rooms, counts, anchors))
        for levels, is_allowed in ((allowed, True), (wider, False))
        for level in levels
    ]


def allowed_levels(world: World, gang: Gang) -> list[Level]:
    """From the narrowest up."""
    spec, pending = gang.spec, [pod for pod in gang.seats if not pod.node]
    if spec:
        spec, _ = within_cliques(world.context_for(gang.scheduler_name), spec, pending, gang)
    return ladder(world.engine.cluster, spec.confinement, spec.shared_label, _anchors(gang)) if spec else []


def _anchors(gang: Gang) -> list[int]:
    return [pod.row for pod in gang.placed if pod.row != NOWHERE]


def _readable(needs: dict[str, int]) -> dict[str, str]:
    return {str(name): format_amount(name, amount) for name, amount in needs.items() if name != "pods"}


def _readable_needs(pod: PodRecord, needs: dict[str, int]) -> dict[str, str]:
    """A share of a GPU is given as the pod asks for it, in place of the gauges of cards that stand for it."""
    if (sharing := pod.traits.sharing) is None:
        return _readable(needs)
    from moorage.api.gpu_shares.model import KAI
    from moorage.state.devices.cards import CLASSES

    others = {name: amount for name, amount in needs.items() if CLASSES[sharing.project] not in name}
    described = _readable({**others, **(pod.traits.demand.unadvertised or {})})
    for share in sharing.shares if sharing.project == KAI else ():
        described |= {FRACTION: str(float(share.portion))} if share.portion else {MEMORY: str(share.memory)}
        if share.cards > 1:
            described[COUNT] = str(share.cards)
    return described


def _best_domains(level: Level, rooms: Numbers, counts: Numbers, anchors: list[int]) -> list[DomainRoom]:
    """Those that come nearest to holding every shape. Members that are placed already leave only their own."""
    totals = by_domain(level, rooms)
    shares = totals / counts[:, None]
    best = np.lexsort([-shares.sum(0), -shares.min(0)])[:_BEST_DOMAINS].tolist()
    if anchors:
        best = [own] if (own := level.domain_of(anchors)) is not None else []
    nodes = np.bincount(level.domains.ids, minlength=level.domains.size)
    return [DomainRoom(level.title(each), int(nodes[each]), totals[:, each].astype(int).tolist()) for each in best]


def recorded(pod: Pod, message: str | None) -> Recorded | None:
    """`message` is why Moorage finds no node for it, or None. A pod that no API server has seen has no record."""
    if pod.is_new:
        return None
    found = find_condition(pod.status.conditions, "PodScheduled")
    condition = RecordedCondition(found.status, found.reason, found.message) if found else None
    gates = [gate.name for gate in pod.spec.scheduling_gates]
    disagreement = None if gates or pod.spec.node_name else _disagreement(pod.spec.scheduler_name, condition, message)
    return Recorded(pod.spec.scheduler_name, gates, condition, pod.status.nominated_node_name or None, disagreement)


def why_not_running(pod: Pod) -> str:
    """Of a pod that has a node, in words that follow its name. Empty if it runs there."""
    status, node = pod.status, pod.spec.node_name
    if not status.phase:
        return f"names {node} as its node, and has no status"
    waiting = [
        f"{noun} {each.name} waits{f' ({each.state.waiting.reason})' if each.state.waiting.reason else ''}"
        for noun, statuses in (
            ("init container", status.init_container_statuses),
            ("container", status.container_statuses),
        )
        for each in statuses
        if each.state.waiting
    ]
    if pod.metadata.deletion_timestamp:
        return f"is being deleted from {node}"
    if status.phase == "Running" and not waiting:
        return ""
    unmet = [f"{each.type} is {each.status}" for each in status.conditions if each.status != "True"]
    details = ", ".join(waiting or unmet) or "its kubelet has reported nothing"
    return f"is bound to {node}, and its phase is {status.phase}: {details}"


def _disagreement(scheduler: str, condition: RecordedCondition | None, message: str | None) -> str | None:
    # Removing the last gate leaves its condition in place until a scheduler replaces it.
    if condition is None or condition.reason == "SchedulingGated":
        return f"No scheduler has recorded a verdict on it. Perhaps none named {scheduler} is running."
    if condition.reason != "Unschedulable":
        return None
    causes = f"The cluster may have changed since, or {scheduler} may have another version or configuration (--config)."
    if message is None:
        return f"It fits here, although it is recorded as unschedulable. {causes}"
    # A scheduler goes on to say what preemption could do, or that room is held for the gang.
    if not split_held_room(condition.message)[0].startswith((message, f"{message.removesuffix('.')}; room is held ")):
        return f"The recorded message differs from the one found here. {causes}"
    return None
