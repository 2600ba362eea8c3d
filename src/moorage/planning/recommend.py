"""How many of a workload's groups fit at each tier, and the setting that follows from that."""

from collections.abc import Sequence
from itertools import cycle

from msgspec.structs import replace

from moorage.api import gangs
from moorage.api.errors import InputError
from moorage.api.gangs import kueue, lws, volcano
from moorage.api.gangs.model import Confinement, GangSpec
from moorage.api.gangs.volcano import PodGroup
from moorage.api.meta import Object
from moorage.api.node import HOSTNAME
from moorage.api.pod import Pod
from moorage.capacity.counter import capacity
from moorage.capacity.creator import Creator
from moorage.config.settings import ConfigPath, PluginSources, load_settings
from moorage.engine.events import Deleted
from moorage.framework.internal_plugin import PluginError
from moorage.planning.inputs import Input
from moorage.planning.results import Recommendation, TierFit
from moorage.planning.targets import find_workload
from moorage.planning.world import InputWorld
from moorage.state.topology import Level, Topology
from moorage.workloads.device_claims import with_claims_released
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import KINDS, kind_of
from moorage.workloads.replicas import Replica

_KINDS = "LeaderWorkerSet, Job, or Volcano Job or PodGroup"
_MOST_GROUPS, _MOST_PODS = 100, 10_000
"""Beyond what the workload asks for, counting stops at either."""


def recommend(
    source: Input,
    /,
    target: str | None = None,
    *,
    config: ConfigPath = None,
    preset: str | None = None,
    plugins: PluginSources = (),
    seed: int = 0,
) -> Recommendation:
    """The workload's own pods are set aside, and nothing else is placed or preempted."""
    objects = source._manifests.objects
    types: tuple[type[Object], ...] = (PodGroup, *(each.model for each in KINDS.values() if each.topology_in))
    workload = find_workload([each for each in objects if isinstance(each, types)], target, source._namespace, _KINDS)
    kind = kind_of(workload)
    wanted = kind.count(workload) if kind.group_label else 1
    settings, warnings = load_settings(config, preset, plugins, source._fetch_config_map)
    world = InputWorld(source, settings, seed, warnings, _with_pods_made_afresh(objects, workload))
    own = [pod for pod in world.pods.values() if _is_member(pod, workload) and not pod.is_finished]
    for pod in own:
        world.engine.handle(Deleted(pod))
    groups, refusal = _groups(world, workload, own)
    spec, size = _spec_of(world, workload, groups[0]), len(groups[0])
    limit = len(groups) if kind.group_label else _limit(wanted, size)
    context = world.context_for(groups[0][0].spec.scheduler_name)
    choices = _choices(context.cluster.topology, spec, by_name=kind.topology_in == "annotation")

    def fit(level: Level, confinement: Confinement) -> TierFit:
        confined = replace(spec, confinement=confinement)
        replicas = cycle(Replica(pods, []) for pods in groups)
        count, reason, *_ = capacity(context, Creator(context.cluster), replicas, limit, confined)
        return TierFit(level.tier, level.noun, count, f"the next group {reason}" if reason else refusal)

    try:
        tiers = [fit(*choice) for choice in choices]
    except PluginError as error:
        raise InputError(str(error)) from None
    holding = (choice for choice, each in zip(choices, tiers, strict=True) if each.groups >= max(wanted, 1))
    best, limit_to_set = next(holding, (None, None))
    notes = [f"{lws.TIER_ZERO.capitalize()}."] if best and best.tier == 0 else []
    if bound := sum(type(each) is Pod and _runs(each) and _is_member(each, workload) for each in objects):
        notes.append(f"The room of its own running pods ({bound}) is counted as free.")
    if size < spec.minimum:
        notes.append(
            f"Only {size} of the {spec.minimum} pods that it needs are in the input, and the count is of those."
        )
    meta = workload.metadata
    return Recommendation(
        kind=workload.kind,
        namespace=meta.namespace,
        name=meta.name,
        groups=wanted,
        size=size,
        tiers=tiers,
        tier=best.tier if best else None,
        setting=_setting(workload, best, limit_to_set, spec) if best and limit_to_set else None,
        message=None if best else tiers[-1].message,
        notes=notes,
        warnings=world.warnings,
    )


def _choices(topology: Topology, spec: GangSpec, *, by_name: bool) -> list[tuple[Level, Confinement]]:
    """The limits that the workload can state, from the narrowest. Among them is the level that it names now."""
    if by_name:
        levels = [each for level in topology.levels for each in topology.apart(level)]
    else:
        levels = list({level.tier: level for level in topology.levels}.values())
    choices = [
        (level, Confinement(True, level=level.name) if by_name and level.name else Confinement(True, level.tier))
        for level in levels
    ]
    if spec.confinement and (name := spec.confinement.level) and all(level.name != name for level in levels):
        choices.append((topology.named(name), Confinement(True, level=name)))
    return sorted(choices, key=lambda choice: choice[0].height)


def _limit(wanted: int, size: int) -> int:
    return max(wanted, 1, min(_MOST_GROUPS, _MOST_PODS // size))


def _runs(pod: Pod) -> bool:
    return bool(pod.spec.node_name) and not pod.is_finished


def _is_member(pod: Pod, workload: Object) -> bool:
    meta, name = pod.metadata, workload.metadata.name
    if meta.namespace != workload.metadata.namespace:
        return False
    if isinstance(workload, PodGroup):
        return meta.annotations.get(volcano.GROUP_NAME) == name
    if label := kind_of(workload).name_label:
        return meta.labels.get(label) == name
    return _is_controlled(pod, workload)


def _is_controlled(dependent: Object, workload: Object) -> bool:
    owner, meta = dependent.metadata.controller, workload.metadata
    return owner is not None and (owner.api_version, owner.kind, dependent.metadata.namespace, owner.name) == (
        workload.api_version,
        workload.kind,
        meta.namespace,
        meta.name,
    )


def _with_pods_made_afresh(objects: Sequence[Object], workload: Object) -> Sequence[Object]:
    """So that they come from today's templates, with their claims and through admission. A PodGroup makes none."""
    own = [each for each in objects if type(each) is Pod and _is_member(each, workload)]
    objects = with_claims_released(objects, own, Inventory(objects))
    if isinstance(workload, PodGroup):
        return objects
    kind = kind_of(workload)
    fresh = kind.restarted(workload)
    if kind.group_label:
        fresh = kind.with_count(fresh, _limit(kind.count(fresh), kind.size(fresh)))

    def is_made_by_it(each: Object) -> bool:
        return (
            _is_member(each, workload)
            if type(each) is Pod
            else type(each) is PodGroup and _is_controlled(each, workload)
        )

    return [fresh if each is workload else each for each in objects if not is_made_by_it(each)]


def _groups(world: InputWorld, workload: Object, own: list[Pod]) -> tuple[list[list[Pod]], str | None]:
    """The groups of which admission lets every pod in, and why it refuses the next."""

    kind = kind_of(workload)

    def group_of(pod: Pod) -> str:
        return kind.replica_of(pod) if kind.group_label else ""

    refused = [each for each in world.prepared.refused if _is_member(each.pod, workload)]
    groups: dict[str, list[Pod]] = {}
    for pod in own:
        unbound = Pod(pod.metadata, replace(pod.spec, node_name=""))
        groups.setdefault(group_of(pod), []).append(unbound)
    for each in refused:
        groups.pop(group_of(each.pod), None)
    refusal = refused[0].message if refused else None
    if not groups:
        raise InputError(f"{world.manifests.origin(workload)}: {refusal or 'it has no pods to place'}")
    return list(groups.values()), refusal


def _spec_of(world: InputWorld, workload: Object, pods: list[Pod]) -> GangSpec:
    member, describer = gangs.member_of(pods[0]), workload
    if member and member.gang.kind is PodGroup and kind_of(workload).topology_in == "field":
        key = str(member.gang)  # Its controller passes the field on to a PodGroup.
        describer = next(each for each in world.prepared.objects if type(each) is PodGroup and each.key == key)
    spec = (
        gangs.formed_by(pods, gangs.describe(describer) or GangSpec(0), world.prepared.objects)
        if member
        else GangSpec(0)
    )
    if spec.problem:
        raise InputError(f"{world.manifests.origin(workload)}: {spec.problem}")
    return spec


def _setting(workload: Object, level: Level, limit: Confinement, spec: GangSpec) -> str:
    if kind_of(workload).topology_in == "annotation":
        # A preference goes to the lowest tier that works, so it also serves for a tier that has no name.
        named = spec.confinement.level if spec.confinement else ""
        key, value = (kueue.REQUIRED, level.name) if level.name else (kueue.PREFERRED, named or HOSTNAME)
        return f'spec:\n  template:\n    metadata:\n      annotations:\n        {key}: "{value}"\n'
    highest = f'highestTierName: "{limit.level}"' if limit.level else f"highestTierAllowed: {limit.tier}"
    fields = "mode: soft" if level.is_cluster else f"mode: hard\n    {highest}"
    return f"spec:\n  networkTopology:\n    {fields}\n"
