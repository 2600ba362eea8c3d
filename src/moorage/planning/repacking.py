"""Turns running pods back into pending ones. They keep their uids, so admission does not see them again."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from moorage.api.gangs import lws
from moorage.api.meta import LAST_APPLIED, Object
from moorage.api.pod import Pod, PodStatus
from moorage.api.selectors import Requirement
from moorage.simulation.world import World
from moorage.state.arrays import Mask
from moorage.state.pods import NOWHERE, PodRecord

_NAMED = "spec.nodeName was set by hand, not by a scheduler"
_CONFINED = "node selectors or volumes allow no other node"
_NO_VOLUME = "the input lacks a bound claim or its volume (add `kubectl get pvc,pv -A`)"
_NO_GANG = "the input lacks the object that describes the gang"
_NO_DEVICES = "resource claims are not modelled"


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
        record = world.engine.cache.pods.get(given.key)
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
    """A LeaderWorkerSet's controller ties exclusive workers to the domain that their leader happened to get."""
    gang, selector = record.gang, pod.spec.node_selector
    if gang and gang.spec and gang.key.kind is lws.LeaderWorkerSet and gang.seats[record].rank:
        return {key: value for key, value in selector.items() if key != gang.spec.shared_label}
    return selector


class _Pins:
    def __init__(self, world: World) -> None:
        self._cluster, self._workload_of = world.engine.cluster, world.prepared.workload_of
        self._selected: dict[tuple[int, int], Mask] = {}
        self._pinning = {
            (each.metadata.namespace, f"{each.kind}/{each.metadata.name}")
            for each in world.prepared.objects
            if (template := getattr(getattr(each, "spec", None), "template", None)) and template.spec.node_name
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
        if pod.spec.resource_claims:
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
