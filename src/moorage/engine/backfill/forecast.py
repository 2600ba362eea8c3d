"""Where room frees soonest, going by the run times that pods state.

Columns give the time at which each domain would hold the pods by counts. The soonest few are confirmed in a trial.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from math import inf
from typing import NamedTuple

import numpy as np

from moorage.framework.holds import holders_by_row
from moorage.framework.judge import Judge
from moorage.framework.pacing import Paced
from moorage.framework.preemption.policy import VictimPolicy, is_protected
from moorage.gangs.eviction import Clearance
from moorage.state.arrays import Indexes, Mask, Numbers
from moorage.state.cluster import Cluster
from moorage.state.pods import PodRecord
from moorage.state.resources import request_of

_DOMAINS_TRIED = 4
_EVERY_PRIORITY = 2**31
Nodes = dict[PodRecord, str]


class Viewpoint(NamedTuple):
    """How some waiting work sees the pods in its way. Times are Unix times."""

    now: float
    priority: int
    evicts_below: float

    def may_recall(self, pod: PodRecord) -> bool:
        return pod.recallable_at <= self.now and pod.priority <= self.priority and not is_protected(pod)

    def is_as_good_as_gone(self, pod: PodRecord) -> bool:
        return pod.is_terminating or pod.being_preempted or pod.priority < self.evicts_below or self.may_recall(pod)

    def expects_end(self, pod: PodRecord) -> float:
        """One that is overdue is taken to need as long again."""
        return self.now if self.is_as_good_as_gone(pod) else self.now + abs(pod.ends_at - self.now)


class Seeker(NamedTuple):
    """Some pods that must find room together."""

    roles: Sequence[tuple[Judge, int]]
    """With the number of pods of each."""
    partitions: Sequence[Indexes]
    """For each way to group the nodes, the tightest first: by row, a domain that could hold them all, or -1."""
    place: Callable[[Mask], Nodes | None]
    """Place them on these nodes, within the caller's trial."""
    clear: Callable[[VictimPolicy], Paced[Clearance | None]]
    """Search for the pods that must go so that they fit."""


class FutureRoom(NamedTuple):
    at: float
    nodes: Nodes


def soonest_room(cluster: Cluster, seeker: Seeker, viewpoint: Viewpoint) -> FutureRoom | None:
    """None if the pods whose ends are known would not leave enough. Changes nothing."""
    if not cluster.placed.has_run_times or any(judge.refusal for judge, _ in seeker.roles):
        return None
    for moment, nodes in islice(_prospects(cluster, seeker, viewpoint), _DOMAINS_TRIED):
        pods = [pod for row in nodes.nonzero()[0].tolist() for pod in cluster.pods_on(cluster.nodes.names[row])]
        ends = [(viewpoint.expects_end(pod), pod) for pod in pods]
        # Counts know nothing of ports, of rules between pods, or of roles that want the same room.
        last = max([end for end, _ in ends if end < inf], default=moment)
        for until in (moment, last) if last > moment else (moment,):
            with cluster.trial():
                cluster.lift([pod for end, pod in ends if end <= until])
                if found := seeker.place(nodes):
                    return FutureRoom(until, found)
    return None


def reserved_nodes(cluster: Cluster) -> set[str]:
    """Those that no further reservation may use."""
    reserved = {pod.held_on for pod in cluster.reserved_for if (pod.gang or pod) not in cluster.lent}
    holds = (pod.hold for pods in cluster.holds.values() for pod in pods)
    return reserved.union(hold.node for hold in holds if hold and hold.is_for_moves)


def ready_at(cluster: Cluster, node: str, viewpoint: Viewpoint) -> float:
    """When the node has the resources for all that it holds room for. Infinite if that depends on an unknown end."""
    row = cluster.nodes.row_of.get(node)
    if row is None:
        return inf
    wanted = _wanted(cluster, [pod for pod in cluster.holds.get(node, ()) if pod.priority >= viewpoint.priority])
    short = {name: amount - cluster.resources.of(name).free.item(row) for name, amount in wanted.items() if amount}
    moment = now = viewpoint.now
    ends = [
        (now if viewpoint.is_as_good_as_gone(pod) else end if (end := pod.ends_at) > now else inf, place, pod)
        for place, pod in enumerate(cluster.pods_on(node))
    ]
    for end, _, pod in sorted(ends):
        if not (short := {name: amount for name, amount in short.items() if amount > 0}):
            return moment
        moment, short = end, {name: amount - request_of(pod, name) for name, amount in short.items()}
    return inf if any(amount > 0 for amount in short.values()) else moment


def _wanted(cluster: Cluster, holders: Sequence[PodRecord]) -> dict[str, int]:
    total: dict[str, int] = {}
    for pod in holders:
        for name, amount in pod.traits.demand.requests.items():
            total[name] = total.get(name, 0) + amount
        for gauge in cluster.devices.needs_of(pod) if cluster.devices else ():
            if gauge not in total:
                total[gauge] = sum(request_of(each, gauge) for each in holders)
    return total


def _prospects(cluster: Cluster, seeker: Seeker, viewpoint: Viewpoint) -> Iterator[tuple[float, Mask]]:
    """When each domain has room by counts, the soonest first, and those of its nodes that will have some."""
    gains = [_gains(cluster, judge, count, viewpoint) for judge, count in seeker.roles]
    found = []
    for level, ids in enumerate(seeker.partitions):
        each_role = (_times(ids, *gain, count) for gain, (_, count) in zip(gains, seeker.roles, strict=True))
        times = np.maximum.reduce(list(each_role))
        soonest = times.argsort(kind="stable")[:_DOMAINS_TRIED]
        found += [(times.item(domain), level, domain) for domain in soonest.tolist() if times[domain] < inf]
    for moment, level, domain in sorted(found):
        useful = np.zeros(len(cluster.nodes), bool)
        for rows, ends, _ in gains:
            useful[rows[ends <= moment]] = True
        yield moment, useful & (seeker.partitions[level] == domain)


def _gains(cluster: Cluster, judge: Judge, count: int, viewpoint: Viewpoint) -> tuple[Indexes, Numbers, Numbers]:
    """Each occasion on which a node comes to hold more such pods: its row, when, and how many more."""
    suitable, needs, now = judge.could_ever_pass(), judge.needs, viewpoint.now
    row_of = cluster.nodes.row_of
    suitable[[row_of[node] for node in reserved_nodes(cluster) if node in row_of]] = False
    pods = cluster.placed.below(_EVERY_PRIORITY, suitable, needs)
    ends, recallable_at = cluster.placed.times(pods.slots)
    is_gone = (pods.priorities < viewpoint.evicts_below) | (
        (recallable_at <= now) & (pods.priorities <= viewpoint.priority)
    )
    # What is free already is an entry like any other, and the first of its node.
    nodes = suitable.nonzero()[0]
    rows = np.concatenate([nodes, pods.rows])
    ends = np.concatenate([np.full(len(nodes), now), np.where(is_gone, now, now + np.abs(ends - now))])
    order = np.lexsort([ends, rows])
    rows, ends = rows[order], ends[order]
    firsts = rows.searchsorted(rows)
    held = holders_by_row(cluster, judge.priority, judge.everywhere)
    copies = np.full(len(rows), float(count))
    for name, need in needs.items():
        free = cluster.resources.of(name).free[judge.everywhere].copy()
        for row, holders in held.items():
            free[row] -= sum(request_of(pod, name) for pod in holders)
        freed = np.concatenate([np.zeros(len(nodes)), pods.requests[name]])[order].cumsum()
        np.minimum(copies, np.floor((free[rows] + freed - freed[firsts]) / need), out=copies)
    np.maximum(copies, 0, out=copies)
    more = copies.copy()
    more[1:] -= copies[:-1] * (rows[1:] == rows[:-1])
    counts = (more > 0) & (ends < inf)
    return rows[counts], ends[counts], more[counts]


def _times(ids: Indexes, rows: Indexes, ends: Numbers, more: Numbers, count: int) -> Numbers:
    """By domain, when it first holds that many."""
    order = np.lexsort([ends, ids[rows]])
    domains, ends, more = ids[rows[order]], ends[order], more[order]
    total = more.cumsum()
    total -= (total - more)[domains.searchsorted(domains)]
    is_first = (total >= count) & (total - more < count) & (domains >= 0)
    times = np.full(ids.max(initial=0) + 1, inf)
    times[domains[is_first]] = ends[is_first]
    return times
