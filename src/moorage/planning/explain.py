"""Why a pod or a gang would land where it does, or nowhere."""

from moorage.api.errors import InputError
from moorage.api.pod import Pod
from moorage.engine.units import Stage
from moorage.framework.extension import PluginError
from moorage.planning.configured import configured_world
from moorage.planning.explain_gangs import explain_gang, find_gangs
from moorage.planning.inputs import Input
from moorage.planning.profiles import ConfigPath, PluginSources
from moorage.planning.recorded import recorded
from moorage.planning.results import ExplainedGang, ExplainedPod, Explanation, NearMiss, NodeVerdict
from moorage.planning.targets import kind_and_name, narrowed, pending_pods_hint
from moorage.planning.world import World
from moorage.state.gangs import Gang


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
    """Judge the named pod or gang, or each pending one, alone against the input as it stands. Nothing is placed."""
    return explain_in(configured_world(source, config, preset, plugins, seed), pod, source._namespace)


def explain_in(world: World, pod: str | None, namespace: str) -> Explanation:
    refusals = {each.pod.key: each for each in world.prepared.refused}
    keys, gangs = ([*world.engine.ledger.units, *refusals], []) if pod is None else _find(world, pod, namespace)
    pods = [_unjudged(*refusals[key]) if key in refusals else judged(world, world.pods[key]) for key in keys]
    gang_of = {key: record.gang for key in keys if (record := world.engine.ledger.pods.get(key)) and record.gang}
    verdicts = {gang: explain_gang(world, gang) for gang in dict.fromkeys([*gangs, *gang_of.values()])}
    for key, explained in zip(keys, pods, strict=True):
        if key in gang_of:
            _add_gang(explained, verdicts[gang_of[key]])
    return Explanation(pods, world.warnings, list(verdicts.values()))


def _add_gang(pod: ExplainedPod, gang: ExplainedGang) -> None:
    pod.gang = gang.name
    if node := gang.nodes.get(pod.name):
        pod.notes.append(f"With its gang, {gang.name}, it would go to {node}.")
    elif gang.message:
        pod.notes.append(f"Fitting alone is not enough: {gang.message}")


def _find(world: World, target: str, namespace: str) -> tuple[list[str], list[Gang]]:
    """The key of the pod of that name, or else the gangs."""
    known = dict.fromkeys([*world.pods, *(each.pod.key for each in world.prepared.refused)])
    kinds, name = kind_and_name(target)
    named = [(key.partition("/")[0], key.partition("/")[2], key) for key in known]
    # A namespace may be called what a kind is, such as "job", so the whole target is tried too.
    if found := (Pod in kinds and narrowed(named, name, namespace, "pod")) or narrowed(named, target, namespace, "pod"):
        return found, []
    if Pod not in kinds and (gangs := find_gangs(world, target, namespace)):
        return [], gangs
    raise InputError(f"there is no pod {name} in the input{pending_pods_hint(world.engine.ledger.units, name)}")


def _unjudged(pod: Pod, message: str) -> ExplainedPod:
    meta = pod.metadata
    return ExplainedPod(meta.namespace, meta.name, message, None, [], [], [], bool(meta.uid), recorded(pod, message))


def judged(world: World, pod: Pod) -> ExplainedPod:
    engine, meta = world.engine, pod.metadata
    if pod.key not in engine.ledger.pods:
        raise InputError(f"{world.manifests.origin(pod)} needs no node: it has finished or is being deleted")
    try:
        examination, node, message = engine.examine(pod)
    except PluginError as error:
        return _unjudged(pod, str(error))
    notes = []
    unit = engine.ledger.units.get(pod.key)
    if unit is None:
        notes.append(f"It already runs on {pod.spec.node_name}. This is how it would be judged if it were created now.")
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
