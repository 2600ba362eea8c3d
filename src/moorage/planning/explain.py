"""Why a pod or a gang would land where it does, or nowhere."""

from moorage.api.errors import InputError
from moorage.api.pod import Pod
from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.engine.units import Stage
from moorage.framework.internal_plugin import PluginError
from moorage.planning.explain_gangs import explain_gang
from moorage.planning.explain_targets import Subjects, find_subjects, with_next_run
from moorage.planning.inputs import Input
from moorage.planning.recorded import recorded, why_not_running
from moorage.planning.results import ExplainedGang, ExplainedPod, Explanation, NearMiss, NodeVerdict
from moorage.planning.world import InputWorld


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
    every = Subjects([*world.engine.units, *refusals], [])
    keys, gangs, note = every if target is None else find_subjects(world, target, source._namespace)
    pods = [_unjudged(*refusals[key]) if key in refusals else judged(world, world.pods[key]) for key in keys]
    gang_of = {key: record.gang for key in keys if (record := world.engine.pods.get(key)) and record.gang}
    verdicts = {gang: explain_gang(world, gang) for gang in dict.fromkeys([*gangs, *gang_of.values()])}
    for key, explained in zip(keys, pods, strict=True):
        if key in gang_of:
            _add_gang(explained, world.pods[key], verdicts[gang_of[key]])
        if note:
            explained.notes.append(note)
    return Explanation(pods, world.warnings, list(verdicts.values())), world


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
        notes.append(f"It is not in the queue yet: {world.why_gated(pod.key)}.")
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
