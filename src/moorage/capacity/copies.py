"""One copy of a workload's replica, which is a lone pod or a group: bounding how many fit, and placing one."""

from collections.abc import Hashable, Mapping

import numpy as np
from msgspec.structs import replace

from moorage.api.gangs import member_of
from moorage.api.gangs.model import GangKey, GangSpec, Membership
from moorage.api.pod import Pod
from moorage.framework.judge import Judge
from moorage.framework.score_cache import suitable_nodes
from moorage.gangs.cliques import within_cliques
from moorage.gangs.counting import most_groups
from moorage.gangs.ladder import ladder
from moorage.gangs.placement import GangPlacer
from moorage.gangs.reasons import why_waiting
from moorage.gangs.roles import Context, Roles
from moorage.state.arrays import Mask, Numbers, Rows
from moorage.state.cache import BoundedCache
from moorage.state.cluster import Cluster
from moorage.state.pods import NOWHERE, Gang, PodRecord
from moorage.state.seats import Seat
from moorage.state.shapes import Shape

MANY = 1_000_000
_SHAPES_KEPT = 32
TrackedReplica = Mapping[PodRecord, Pod]
"""Its pods, tracked and unplaced, with their objects."""
Judges = dict[Shape, Judge]
"""Kept by a caller for one run of placements, so that the profile's cache does not fill with shapes used once."""


def most_copies(context: Context, copy: TrackedReplica, spec: GangSpec | None) -> int:
    """An upper bound, from `room` alone. It is exact for identical pods whose room is."""
    pods = list(copy)
    if len(pods) > 1 or spec is not None:
        return min(MANY, _most_groups(context, pods, spec))
    if not context.cluster.holds and (key := context.profile.room_key(pods[0])) is not None:
        return min(MANY, _most_by_requests(context, pods[0], key))
    judge = context.profile.judge(pods[0])
    return int(min(MANY, np.sum(judge.room(judge.everywhere).copies)))


def _most_by_requests(context: Context, pod: PodRecord, key: Hashable) -> int:
    """As the judge would count, but without building one: in a fleet, every member is asked about every workload."""
    cluster, requests = context.cluster, pod.traits.demand.requests

    def eligible() -> tuple[Mask, list[str]]:
        judge = context.profile.judge(pod)
        nodes = suitable_nodes(cluster, judge.filters) & (judge.refusal is None)
        # Without rules of the pod's own, these are the profile's default ones, which not every pod gets.
        for each in judge.wide_filters if pod.traits.spread else ():
            nodes &= each.room_with_help(judge.everywhere).copies > 0
        return nodes, list(judge.needs)

    rooms = cluster.nodes.derived("room by shape", _no_rooms)
    if (room := rooms.get(shape := (key, *requests.items()))) is None:
        nodes, counted = cluster.nodes.derived(("eligible", key), eligible)
        room = rooms.keep(shape, _Room(nodes, {name: requests[name] for name in counted}))
    return room.count(cluster)


class _Room:
    """The copies of one shape that each node takes. It lasts for an epoch, and is counted again where pods moved."""

    def __init__(self, eligible: Mask, needs: Mapping[str, int]) -> None:
        self._eligible, self._needs, self._cursor = eligible, needs, -1

    def count(self, cluster: Cluster) -> int:
        changed = cluster.log.since(self._cursor)
        if changed is None or 4 * len(changed) > len(self._eligible):
            self._copies = self._on(cluster, slice(0, len(self._eligible)))
        elif changed:
            rows = np.array(changed, np.intp)
            self._copies[rows] = self._on(cluster, rows)
        self._cursor = cluster.log.cursor()
        return int(self._copies.sum())

    def _on(self, cluster: Cluster, rows: Rows) -> Numbers:
        copies = self._eligible[rows] * float(MANY)
        for name, amount in self._needs.items():
            np.minimum(copies, cluster.resources.of(name).room(amount, rows), out=copies)
        return copies


def _no_rooms() -> BoundedCache[Hashable, _Room]:
    return BoundedCache(_SHAPES_KEPT)


def _most_groups(context: Context, pods: list[PodRecord], spec: GangSpec | None) -> int:
    cluster, roles = context.cluster, Roles(context, pods)
    by_role = roles.split(pods)
    rooms = roles.rooms(by_role, roles.judges[0].everywhere)
    if spec:
        spec, _ = within_cliques(context, spec, pods)
    levels = ladder(cluster, spec.confinement, spec.shared_label, ()) if spec else cluster.topology.levels[-1:]
    return most_groups(levels, rooms, [len(each) for each in by_role.values()])


def place_pod(context: Context, pod: PodRecord, judges: Judges | None = None) -> str:
    """Place it on its best node, or return why there is none."""
    if judges is None or pod.allocates:
        judge = context.profile.judge(pod)
    else:
        shape = context.cluster.shapes.of(pod)
        judge = judges.get(shape) or judges.setdefault(shape, context.profile.judge(pod))
    if (row := judge.choose(pod, context.seed)) == NOWHERE:
        return judge.diagnose().message
    context.profile.assume(pod, row)
    return ""


def place_group(context: Context, copy: TrackedReplica, spec: GangSpec | None, name: str) -> str:
    """Place all its pods, or return why none, in words that complete a sentence that begins with its name."""
    pods = list(copy)
    gang = Gang(GangKey(Pod, pods[0].namespace, "", name))
    gang.spec = replace(spec or GangSpec(0), minimum=len(pods))
    for rank, (pod, source) in enumerate(copy.items()):
        gang.seats[pod] = Seat.of(source, member_of(source) or Membership(gang.key, rank), gang.spec)
    placement = GangPlacer(context, gang, gang.spec, pods)
    return "" if placement.place() else why_waiting(placement)
