"""The same input under several configurations, each measured in the same way."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from moorage.api.devices import ResourceClaim, ResourceClaimTemplate, ResourceSlice, is_gpu
from moorage.api.findings import Code, Finding
from moorage.api.gangs.jobset import exclusive_label_of
from moorage.api.meta import LAST_APPLIED, Object
from moorage.api.pod import Pod, PodStatus
from moorage.api.selectors import Requirement
from moorage.gangs.status import status_of
from moorage.planning.doubts import doubts_of
from moorage.planning.free_devices import counts_by_driver
from moorage.planning.network import Supply, open_nodes, supply_of
from moorage.planning.plan import Question, answer_on, planned_gang, setbacks
from moorage.planning.results import PlannedGang
from moorage.planning.world import InputWorld
from moorage.simulation.results import PlannedPod
from moorage.simulation.world import World
from moorage.state.arrays import Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, PodRecord
from moorage.state.resources import ResourceColumns
from moorage.workloads.device_claims import with_claims_released
from moorage.workloads.inventory import Inventory
from moorage.workloads.kinds import kind_of

_LEAST_POD = {"cpu": 1, "memory": 1, "pods": 1}
Needs = dict[str, int]
AS_IS = "as-is"
_WORSE = {"pending": "more pods pending", "evicted": "more pods evicted", "gangs": "more gangs waiting"}
_NAMED = "spec.nodeName was set by hand, not by a scheduler"
_CONFINED = "node selectors or volumes allow no other node"
_NO_VOLUME = "the input lacks a bound claim or its volume (add `kubectl get pvc,pv -A`)"
_NO_GANG = "the input lacks the object that describes the gang"
_NO_DEVICES = "the input lacks a device claim, its template or its devices (see `moorage snapshot`)"


class Gpus(Struct):
    free: int
    stranded: int
    free_nodes: int


def nodes_in_use(world: World) -> Mask:
    """A pod that would go with its node is no reason to keep the node."""
    rows = {pod.row for pod in world.engine.pods.values() if pod.row != NOWHERE and not pod.stays_with_its_node}
    in_use = np.zeros(len(world.engine.cluster.nodes), bool)
    in_use[list(rows)] = True
    return in_use


def gpus_of(world: World, in_use: Mask) -> Gpus | None:
    cluster, count = world.engine.cluster, len(in_use)
    if not (kinds := _supplies(cluster)):
        return None
    is_open, needs = open_nodes(cluster), _needs(world)
    total = stranded = 0
    has_gpus, is_taken = np.zeros(count, bool), in_use.copy()
    for name, supply in kinds.items():
        usable = _usable(world, name, supply, [each for each in needs if name in each])
        total += int(supply.free.sum())
        stranded += int((supply.free - usable)[in_use & is_open].sum())
        has_gpus |= supply.allocatable > 0
        is_taken |= supply.requested > 0
    return Gpus(total, stranded, int((has_gpus & is_open & ~is_taken).sum()))


def _supplies(cluster: Cluster) -> dict[str, Supply]:
    """By resource or driver. A node that advertises GPUs and also publishes them as devices has them once."""
    count, found = len(cluster.nodes), {}
    lacks = np.ones(count, bool)
    for name in cluster.resources.columns:
        if is_gpu(name):
            found[name] = supply_of(cluster, name)
            lacks &= found[name].allocatable == 0
    for driver, (listed, held, free) in counts_by_driver(cluster).items():
        if driver.startswith("gpu."):
            found[driver] = Supply(listed * lacks, held * lacks, free * lacks * open_nodes(cluster))
    return {name: each for name, each in found.items() if each.allocatable.any()}


def _needs(world: World) -> list[Needs]:
    """Of evicted pods too, so that every configuration is held to the same ones."""
    cluster, known = world.engine.cluster, world.engine.pods
    wanted = None
    if cluster.devices:
        from moorage.planning.wanted_devices import WantedDevices

        wanted = WantedDevices(cluster.devices)

    def need_of(pod: PodRecord) -> tuple[tuple[str, int], ...]:
        requests = ((name, amount) for name, amount, _ in pod.traits.demand.charges)
        return (*requests, *(wanted.of(pod).items() if wanted else ()))

    needs = set(map(need_of, known.values()))
    for key, source in world.pods.items():
        if key not in known and not source.is_finished:
            gone = cluster.track(Pod(source.metadata, replace(source.spec, node_name="")) if wanted else source)
            needs.add(need_of(gone))
            cluster.forget(gone)
    return [{"pods": 1} | {name: amount for name, amount in each if amount} for each in needs]


def _usable(world: World, gpu: str, supply: Supply, needs: list[Needs]) -> Numbers:
    """On each node, the free GPUs that copies of the largest pod could take, of those that the node is big enough for.

    This is a measure of resources, not a placement: a pod's selectors and a node's taints play no part.
    """
    resources, count = world.engine.cluster.resources, len(world.engine.cluster.nodes)
    largest, usable = np.zeros(count), np.zeros(count)

    def others(need: Needs) -> list[tuple[ResourceColumns, int]]:
        """Without devices. A driver's name has a dot and no slash, unlike any resource's."""
        names = (name for name in need if name != gpu and ("/" in name or "." not in name))
        return [(resources.of(name), need[name]) for name in names]

    def take(need: Needs, nodes: Mask) -> None:
        rooms = [supply.free // need[gpu], *(columns.room(each, slice(0, count)) for columns, each in others(need))]
        np.maximum(usable, np.min(rooms, axis=0) * need[gpu], out=usable, where=nodes)

    for need in sorted(needs, key=lambda each: -each[gpu]):
        suits = np.all([columns.allocatable[:count] >= each for columns, each in others(need)], axis=0)
        suits &= (supply.allocatable >= need[gpu]) & (largest <= need[gpu])
        largest[suits] = need[gpu]
        take(need, suits)
    take(_LEAST_POD | {gpu: 1}, largest == 0)
    return usable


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
    findings: list[Finding] = []


class _Start(NamedTuple):
    objects: Sequence[Object]
    columns: list[Column]
    warnings: list[str]


def compare(questions: Mapping[str, Question], *, repack: bool = False) -> Comparison:
    """The questions, by their columns' names, share one input. With `repack`, the cluster as it is comes first."""
    first = next(iter(questions.values()))
    objects, columns, notes = _repacked(first) if repack else _Start(first.source._manifests.objects, [], [])
    planned, nodes, unplanned = [], 0, []
    doubts: dict[tuple[str, str, str], Finding] = {}
    for name, question in questions.items():
        plan, world = outcome = answer_on(question, objects)
        found = doubts_of(question.source, question.settings, outcome)
        doubts |= {(each.code, each.object, each.message): each for each in found}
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
    worse = (Finding(Code.WORSE, each.name, how_worse(each, columns[0])) for each in columns if each.worse)
    return Comparison(nodes, repack, columns, unplanned, [*shared, *notes], [*worse, *doubts.values()])


def how_worse(column: Column, first: Column) -> str:
    return f"{column.name} does worse than {first.name}: {', '.join(_WORSE[each] for each in column.worse)}"


def _repacked(question: Question) -> _Start:
    objects = settled(question.source._manifests.objects)
    world = InputWorld(question.source, question.settings, question.seed, [], objects)
    loose, notes = set_aside(world)
    pending = sum(not pod.node for pod in world.engine.pods.values()) + len(world.unmade)
    as_is = _column(AS_IS, world, len(loose), pending, _all_gangs(world))
    objects = list(with_claims_released(objects, [world.pods[key] for key in loose], Inventory(objects)))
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


def settled(objects: Sequence[Object]) -> list[Object]:
    """Without what is under way: terminating pods have gone, and no room is kept for a nominated pod."""
    kept: list[Object] = []
    for each in objects:
        if type(each) is Pod and not each.is_finished:
            if each.metadata.deletion_timestamp:
                continue
            if each.status.nominated_node_name:
                each = replace(each, status=replace(each.status, nominated_node_name=""))
        kept.append(each)
    return kept


def set_aside(world: World) -> tuple[dict[str, Pod], list[str]]:
    """By key, the running pods that a scheduler could have put elsewhere, now pending; and warnings about the rest."""
    pins, loose, staying = _Pins(world), {}, dict[str, list[str]]()
    for given in world.prepared.inventory.all(Pod):
        record = world.engine.pods.get(given.key)
        if record is None or record.row == NOWHERE or given.stays_with_its_node:
            continue
        pod = Pod(given.metadata, replace(given.spec, node_name="", node_selector=_own_selector(given, record)))
        if why := _NAMED if pins.names_its_node(given) else pins.why_stuck(pod, record):
            staying.setdefault(why, []).append(record.key)
        else:
            loose[record.key] = replace(pod, status=PodStatus("Pending"))
    notes = [
        f"Pod {keys[0]} {f'and {len(keys) - 1:,} more are' if keys[1:] else 'is'} not repacked: {why}"
        for why, keys in staying.items()
    ]
    return loose, notes if loose else [*notes, "the input holds no running pod that could be repacked"]


def _own_selector(pod: Pod, record: PodRecord) -> dict[str, str]:
    """LWS and JobSet each tie exclusive workers to the domain that their leader happened to get."""
    gang, selector = record.gang, pod.spec.node_selector
    if gang and gang.spec and gang.seats[record].rank:
        tied = gang.spec.shared_label or exclusive_label_of(pod)
        return {key: value for key, value in selector.items() if key != tied}
    return selector


class _Pins:
    def __init__(self, world: World) -> None:
        self._cluster, self._workload_of = world.engine.cluster, world.prepared.workload_of
        self._inventory = world.prepared.inventory
        self._selected: dict[tuple[int, int], Mask] = {}
        self._pinning = {
            (each.metadata.namespace, f"{each.kind}/{each.metadata.name}")
            for each in world.prepared.objects
            if type(each) is not Pod and any(template.spec.node_name for template in kind_of(each).templates(each))
        }

    def names_its_node(self, pod: Pod) -> bool:
        """A bound pod does not record who chose its node, so the evidence is what it was made from."""
        meta = pod.metadata
        if owner := meta.controller:
            return bool(self._pinning) and any(
                (meta.namespace, maker) in self._pinning
                for maker in (f"{owner.kind}/{owner.name}", self._workload_of(pod))
            )
        if applied := meta.annotations.get(LAST_APPLIED):
            try:
                return bool(msgspec.json.decode(applied)["spec"]["nodeName"])
            except (msgspec.DecodeError, RecursionError, LookupError, TypeError):
                return False
        return pod.is_new and not pod.status.phase

    def why_stuck(self, pod: Pod, record: PodRecord) -> str | None:
        """Set aside, such a pod could only lose its node to another, or wait for what the input lacks."""
        nodes, storage = self._cluster.nodes, self._cluster.storage
        if record.gang and record.gang.spec is None:
            return _NO_GANG
        if pod.spec.resource_claims and not self._could_claim_again(pod):
            return _NO_DEVICES
        allowed = self._selected_by(pod, record)
        for use in record.volume_claims:
            claim = storage.claims.get(use.key)
            volume = storage.volumes.get(claim.spec.volume_name) if claim and claim.is_bound else None
            if volume is None:
                return _NO_VOLUME
            if where := volume.spec.node_affinity.required:
                reach = nodes.matching(where, by_name=False)
                allowed = reach if allowed is None else allowed & reach
        return _CONFINED if allowed is not None and allowed[record.row] and allowed.sum() == 1 else None

    def _could_claim_again(self, pod: Pod) -> bool:
        inventory, namespace = self._inventory, pod.metadata.namespace
        return bool(inventory.all(ResourceSlice)) and all(
            inventory.find(ResourceClaim, namespace, each.resource_claim_name)
            or inventory.find(ResourceClaimTemplate, namespace, each.resource_claim_template_name)
            for each in pod.spec.resource_claims
        )

    def _selected_by(self, pod: Pod, record: PodRecord) -> Mask | None:
        nodes, selector = self._cluster.nodes, pod.spec.node_selector
        required = pod.spec.affinity.node_affinity.required
        if not selector and required is None:
            return None
        key = id(record.traits), len(selector)
        if key not in self._selected:
            mask = self._selected[key] = nodes.matching(required)
            for label, value in selector.items():
                mask &= nodes.by_label(label).accepted_by(Requirement(label, "In", frozenset([value])))
        return self._selected[key]
