"""Filtering with held room counted.

A node must pass twice: as it is, and with the pods placed for which it holds room at this priority or above. This
module is the second pass. What a nominated lone pod rules out is worded as upstream does. A gang's hold, or a
reservation, can keep idle nodes closed for minutes, so it is named.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np

from moorage.framework.filters import Filter, Reach
from moorage.framework.plugin import Rejection
from moorage.state.arrays import Indexes, Mask, Rows, as_indexes, count_rows
from moorage.state.cluster import Cluster
from moorage.state.pods import SYSTEM_CRITICAL, Gang, Hold, Holder, PodRecord, Purpose

_FEW_HOLDS = 4
_GANGS_NAMED = 5


class HeldForGangs(Rejection):
    """The nodes would pass, were it not for the room that is held for these."""

    gangs: Sequence[Holder] = ()


def keeps_room(holder: PodRecord, rival_priority: int) -> bool:
    if holder.priority >= rival_priority or holder.hold is None:
        return holder.priority >= rival_priority
    if holder.work and holder.hold.purpose is Purpose.NOMINATION:
        # A queue may reclaim from pods of a higher priority, which would otherwise take the room straight back.
        return rival_priority < SYSTEM_CRITICAL
    return holder.hold.purpose is Purpose.BINDING


def is_named(holder: PodRecord) -> bool:
    hold = holder.hold
    return holder.gang is not None or (hold is not None and (hold.purpose is Purpose.RESERVATION or hold.is_for_moves))


def members_of(holder: Holder) -> Iterable[PodRecord]:
    return holder.seats if isinstance(holder, Gang) else (holder,)


def holders_by_row(cluster: Cluster, priority: int, rows: Rows) -> dict[int, list[PodRecord]]:
    table = cluster.nodes
    if count_rows(rows) < len(cluster.holds):
        held = [row for row in as_indexes(rows).tolist() if table.names[row] in cluster.holds]
    else:
        asked = np.zeros(len(table), bool)
        asked[rows] = True
        held = [row for node in cluster.holds if (row := table.row_of.get(node)) is not None and asked[row]]
    holders = {row: [pod for pod in cluster.holds[table.names[row]] if keeps_room(pod, priority)] for row in held}
    if lent := cluster.lent:
        reserved = cluster.reserved_for
        for pods in holders.values():
            pods[:] = [pod for pod in pods if (pod.gang or pod) not in lent or pod not in reserved]
    return {row: pods for row, pods in holders.items() if pods}


def place_holders(cluster: Cluster, holders: dict[int, list[PodRecord]]) -> None:
    """To be called within a trial."""
    for pods in holders.values():
        for pod in pods:
            cluster.place(pod, pod.held_on)


@contextmanager
def beside_holders(cluster: Cluster, pod: PodRecord, row: int) -> Iterator[None]:
    """For choosing a pod's devices, so that it leaves those which holders would take.

    One that shares a claim with the pod is left out, or the claim would seem to have been allocated already.
    """
    with cluster.trial():
        if (devices := cluster.devices) and (ask := devices.ask_of(pod)):
            rows = slice(0, len(cluster.nodes)) if devices.fitting(ask).is_wide else slice(row, row + 1)
            sharers = {pod, *(each for claim in devices.claims_of(pod).values() for each in claim.pods)}
            for holder in chain.from_iterable(holders_by_row(cluster, pod.priority, rows).values()):
                if not holder.node and holder not in sharers and devices.ask_of(holder):
                    cluster.place(holder, holder.held_on)
        yield


@contextmanager
def withheld_as_held(cluster: Cluster) -> Iterator[None]:
    """For wording: members that wait to be bound are placed, but to a user their nodes are idle, and room is held."""
    with cluster.trial():
        for pod in cluster.withheld:
            if node := pod.node:
                cluster.unplace(pod)
                cluster.hold(pod, Hold(node, Purpose.BINDING))
        yield


def rows_by_gang(holders: Mapping[int, Sequence[PodRecord]]) -> dict[str, tuple[list[Holder], list[int]]]:
    """Under titles such as "gang default/llm-0", for those that hold the most nodes. The rest share one entry."""
    rows: dict[Holder, list[int]] = {}
    for row, pods in holders.items():
        for gang in {pod.gang or pod for pod in pods if is_named(pod)}:
            rows.setdefault(gang, []).append(row)
    gangs = sorted(rows, key=lambda gang: (-len(rows[gang]), str(gang.key)))
    titled = {_title_of(gang): ([gang], rows[gang]) for gang in gangs[:_GANGS_NAMED]}
    if others := gangs[_GANGS_NAMED:]:
        titled["other gangs"] = others, list({row for gang in others for row in rows[gang]})
    return titled


def _title_of(holder: Holder) -> str:
    if isinstance(holder, Gang):
        return f"gang {holder.key}"
    # Outside a gang, only a placeholder stands for a pod that does not exist yet, and its name says so.
    return holder.name if holder.is_expected else f"pod {holder.key}"


def with_holds(
    cluster: Cluster, found: dict[Filter, list[Rejection]], priority: int, rows: slice
) -> dict[Filter, list[Rejection]]:
    """Adds the second pass to the rejections that each filter has `found` on the first."""
    holders, filters = holders_by_row(cluster, priority, rows), list(found)
    lone = {row: own for row, pods in holders.items() if (own := [pod for pod in pods if not is_named(pod)])}
    for each, held, hit in (*_second_pass(cluster, filters, lone), *_from_afar(cluster, filters, priority, rows)):
        same = next((known for known in found[each] if known.reason == held.reason), None)
        if same is None:
            found[each].append(same := Rejection(np.zeros(count_rows(rows), bool), held.reason, held.resolvable))
        same.nodes = same.nodes.copy()
        same.nodes[hit - rows.start] = True
    with_gangs = {row: pods for row, pods in holders.items() if len(pods) > len(lone.get(row, ()))}
    closed: dict[tuple[Filter, bool], set[int]] = {}
    for each, held, hit in _second_pass(cluster, filters, with_gangs):
        for known in found[each]:
            hit = hit[~known.nodes[hit - rows.start]] if known.reason == held.reason else hit
        closed.setdefault((each, held.resolvable), set()).update(hit.tolist())
    for (each, resolvable), struck in closed.items():
        for title, (gangs, own_rows) in rows_by_gang({row: holders[row] for row in struck}).items():
            nodes: Mask = np.zeros(count_rows(rows), bool)
            nodes[np.array(own_rows) - rows.start] = True
            found[each].append(HeldForGangs(nodes, f"node(s) had room held for {title}", resolvable, gangs))
    return found


def rejected_for_holds(
    cluster: Cluster, filters: Sequence[Filter], priority: int, rows: Rows
) -> Iterator[tuple[Filter, Rejection, Indexes]]:
    """Each rejection on the second pass, with the rows that it strikes. Those of the first pass may be left out."""
    if cluster.devices:
        yield from _from_afar(cluster, filters, priority, rows)
    if isinstance(rows, slice) and count_rows(rows) == 1 and cluster.nodes.names[rows.start] not in cluster.holds:
        return
    if cluster.holds and any(each.reach is Reach.ROW or _is_wide(each) for each in filters):
        yield from _second_pass(cluster, filters, holders_by_row(cluster, priority, rows))


def _from_afar(
    cluster: Cluster, filters: Sequence[Filter], priority: int, rows: Rows
) -> list[tuple[Filter, Rejection, Indexes]]:
    """A device that several nodes reach is kept for a holder on all of them."""
    if not (minding := [each for each in filters if each.minds_every_hold]):
        return []
    with cluster.trial():
        for pods in holders_by_row(cluster, priority, slice(0, len(cluster.nodes))).values():
            for pod in pods:
                if not pod.node and any(each.notices(pod) for each in minding):
                    cluster.place(pod, pod.held_on)
        indexes = as_indexes(rows)
        return [(each, found, indexes[found.nodes]) for each in minding for found in each.reject(rows)]


def _is_wide(each: Filter) -> bool:
    return each.reach is Reach.CLUSTER and not each.is_idle()


def _second_pass(
    cluster: Cluster, filters: Sequence[Filter], holders: dict[int, list[PodRecord]]
) -> Iterator[tuple[Filter, Rejection, Indexes]]:
    if not holders:
        return
    local = [each for each in filters if each.reach is Reach.ROW]
    wide = [each for each in filters if _is_wide(each)]
    if local and (decisive := _decisive(cluster, local, holders)):
        yield from _with_holders(cluster, local, decisive)
    # One node at a time, as upstream: with all the holders placed, one would count against the rest of its zone.
    for row, pods in holders.items() if wide else ():
        if concerned := [each for each in wide if any(map(each.notices, pods))]:
            yield from _with_holders(cluster, concerned, {row: pods})


def _decisive(
    cluster: Cluster, filters: Sequence[Filter], holders: dict[int, list[PodRecord]]
) -> dict[int, list[PodRecord]]:
    """Placing holders is slow. It tells nothing new where each needed resource is short anyway, or is plentiful."""
    if len(holders) <= _FEW_HOLDS or not all(each.needs for each in filters):
        return holders
    rows = np.array([row for row, pods in holders.items() for _ in pods], np.intp)
    requests = [pod.traits.demand.requests for pods in holders.values() for pod in pods]
    in_doubt = np.zeros(len(rows), bool)
    for name, amount in (need for each in filters for need in each.needs.items()):
        held = np.bincount(rows, np.array([each.get(name, 0) for each in requests], float))[rows]
        spare = cluster.resources.of(name).free[rows] - float(amount)
        in_doubt |= (spare >= 0) & (spare <= held)
    return {row: holders[row] for row in rows[in_doubt].tolist()}


def _with_holders(
    cluster: Cluster, filters: Sequence[Filter], holders: dict[int, list[PodRecord]]
) -> list[tuple[Filter, Rejection, Indexes]]:
    rows = np.array(list(holders), np.intp)
    with cluster.trial():
        place_holders(cluster, holders)
        return [(each, rejection, rows[rejection.nodes]) for each in filters for rejection in each.reject(rows)]
