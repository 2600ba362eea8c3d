"""How many more replicas fit. A replica is a lone pod or a group.

`fill` is the one count: it creates replicas and places them, as the scheduler would, until one is refused or finds no
room. The fleet keeps what it placed. `capacity` takes it all back, so it may first skip the replicas for which `room`
can vouch.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from moorage.api.gangs.model import GangSpec
from moorage.api.pod import Pod
from moorage.capacity.copies import Judges, TrackedReplica, place_group, place_pod
from moorage.capacity.creator import Creator
from moorage.framework.diagnosis import Diagnosis
from moorage.framework.filters import Filter
from moorage.framework.judge import Judge
from moorage.framework.plugin import Rejection
from moorage.framework.score_cache import suitable_nodes
from moorage.gangs.cliques import within_cliques
from moorage.gangs.ladder import ladder
from moorage.gangs.roles import Context, Roles
from moorage.state.arrays import Indexes
from moorage.state.pods import PodRecord
from moorage.workloads.replicas import Replica


class Gate(Protocol):
    """The queue that replicas must pass. It is asked within the trial that made them."""

    def concerns(self, copy: TrackedReplica) -> bool:
        """Put its pods into their queue, if they have one."""

    def admit(self, copy: TrackedReplica, place: Callable[[], str]) -> tuple[str, bool]:
        """Have it placed in the first way that works. Or return why not, and whether that is the queue's doing."""


class Filled(NamedTuple):
    copies: int
    pods: list[PodRecord]
    reason: str = ""
    """Why the next does not fit; empty if there is no next. It is the API server's or the queue's sentence for a
    refused one, and kube-scheduler's for a lone pod. For a group it completes a sentence that begins with its name."""
    unplaced: Replica | None = None
    """The next, if it was admitted and found no room."""


class Capacity(NamedTuple):
    copies: int
    reason: str = ""
    """As in `Filled`."""
    is_refused: bool = False
    blockers: Mapping[str, int] = {}
    """For a lone pod: what keeps the next off how many of the nodes that suit it, the commonest first."""
    devices: str = ""
    """For a lone pod: why the devices of one such node no longer do, in figures."""


def fill(
    context: Context,
    creator: Creator,
    replicas: Iterable[Replica],
    spec: GangSpec | None,
    judges: Judges | None = None,
    gate: Gate | None = None,
) -> Filled:
    """Without preempting. Call it within a trial. Without `spec`, a group's pods may go anywhere."""
    count = 0
    placed: list[PodRecord] = []
    for replica in replicas:
        with context.cluster.trial() as trial:
            copy = creator.create(replica)
            if isinstance(copy, str):
                return Filled(count, placed, copy)
            if spec is None and len(copy) == 1:
                place = partial(place_pod, context, next(iter(copy)), judges)
            else:
                place = partial(place_group, context, copy, spec, replica.pods[0].metadata.name)
            reason, is_refused = gate.admit(copy, place) if gate and gate.concerns(copy) else (place(), False)
            if reason:
                return Filled(count, placed, reason, None if is_refused else replica)
            trial.commit()
        placed += copy
        count += 1
    return Filled(count, placed)


def capacity(
    context: Context,
    creator: Creator,
    replicas: Iterable[Replica],
    limit: int,
    spec: GangSpec | None = None,
    gate: Gate | None = None,
) -> Capacity:
    """Count without changing anything. No more than `limit` replicas are placed, though more may be counted.

    For identical pods whose `room` is exact the count is the most that fit. Otherwise it is how many the scheduler
    would place, one after another.
    """
    rest = iter(replicas)
    first = list(islice(rest, 2))
    is_lone = spec is None and all(len(each.pods) == 1 for each in first)
    with context.cluster.trial():
        if gate and first and _is_queued(context, creator, first[0], gate):
            filled = fill(context, creator, islice(chain(first, rest), limit), spec, gate=gate)
            return Capacity(filled.copies, filled.reason, bool(filled.reason) and filled.unplaced is None)
        count, shortcut = 0, _Shortcut.find(context, creator, first, spec) if limit > 1 else None
        if shortcut and is_lone and (answer := shortcut.count_lone_pods(limit)):
            return answer
        if shortcut and not is_lone:
            count = shortcut.place_groups(limit, spec or GangSpec(0))
        if count == limit:
            return Capacity(count)
        more, _, reason, unplaced = fill(context, creator, islice(chain(first, rest), count, limit), spec)
        found = Capacity(count + more, reason, bool(reason) and unplaced is None)
        if is_lone and unplaced and not isinstance(copy := creator.create(unplaced), str):
            judge = context.profile.judge(next(iter(copy)))
            blockers, devices = _blockers(context, judge, judge.rejections()), _lack_of_devices(context, judge)
            found = found._replace(blockers=blockers, devices=devices)
        return found


def _is_queued(context: Context, creator: Creator, replica: Replica, gate: Gate) -> bool:
    with context.cluster.trial():
        copy = creator.create(replica)
        return not isinstance(copy, str) and gate.concerns(copy)


def _blockers(context: Context, judge: Judge, rejections: Sequence[tuple[Filter, Rejection]]) -> dict[str, int]:
    if judge.refusal:
        return {}
    suitable = suitable_nodes(context.cluster, judge.filters)
    counts: Counter[str] = Counter()
    for _, rejection in rejections:
        counts[rejection.reason] += int(np.count_nonzero(rejection.nodes & suitable))
    return dict((+counts).most_common())


def _lack_of_devices(context: Context, judge: Judge) -> str:
    """On the nearest of the nodes that suit the pod and have run out. Those that never had the devices tell nothing."""
    cluster = context.cluster
    if cluster.devices is None or judge.refusal:
        return ""
    from moorage.plugins.device_filter import HasDevices

    for each, rejection in judge.rejections():
        if isinstance(each, HasDevices) and rejection.resolvable:
            rows = np.flatnonzero(rejection.nodes & suitable_nodes(cluster, judge.filters))
            if len(rows):
                row = int(rows[np.argmin(each.distances()[rows])])
                return f"{cluster.nodes.names[row]} {'; '.join(each.details(row))}"
    return ""


class _Shortcut:
    """Counts identical pods from an exact `room`, and has the real filters confirm it."""

    def __init__(self, context: Context, creator: Creator, replica: Replica, admitted: Pod) -> None:
        self._context, self._cluster, self._creator = context, context.cluster, creator
        self._replica, self._admitted = replica, admitted
        self._judge = context.profile.judge(next(iter(creator.track([admitted]))))
        self._room = self._judge.room(self._judge.everywhere)

    @classmethod
    def find(
        cls, context: Context, creator: Creator, first: Sequence[Replica], spec: GangSpec | None
    ) -> "_Shortcut | None":
        if len(first) < 2 or (spec and (spec.subgroups or spec.is_divided)) or not len(context.cluster.nodes):
            return None
        with context.cluster.trial():
            both = creator.create(Replica([*first[0].pods, *first[1].pods], []))
            # Each replica may use up volumes of its own, of which one pod's room knows nothing.
            if isinstance(both, str) or any(pod.allocates for pod in both):
                return None
            if len(Roles(context, list(both)).samples) > 1:
                return None
            if spec and within_cliques(context, spec, list(both)) != (spec, {}):
                return None
        shortcut = cls(context, creator, first[0], next(iter(both.values())))
        return shortcut if shortcut._room.exact else None

    def count_lone_pods(self, limit: int) -> Capacity | None:
        """One node is filled for all those that run out of the same things, and its verdict stands for theirs."""
        judge, room = self._judge, np.maximum(self._room.copies, 0)
        if room.max() > limit or self._cluster.holds:
            return None
        loads = room.astype(np.intp)
        stand_ins, count = self._stand_ins(loads), int(loads.sum())
        with self._cluster.trial():
            if not all(self._fill(row, int(loads[row])) for row in np.unique(stand_ins[loads > 0]).tolist()):
                return None
            allowed = self._creator.charge(self._replica, count)
            if isinstance(refusal := self._creator.create(self._replica), str):
                return Capacity(allowed, refusal, is_refused=True)
            rejections = [
                (each, Rejection(found.nodes[stand_ins], found.reason, found.resolvable))
                for each, found in judge.rejections()
            ]
            if not judge.refusal and not np.logical_or.reduce([found.nodes for _, found in rejections]).all():
                return None
            message = Diagnosis(len(loads), rejections, judge.refusal).message
            blockers, devices = _blockers(self._context, judge, rejections), _lack_of_devices(self._context, judge)
            return Capacity(count, message, blockers=blockers, devices=devices)

    def place_groups(self, limit: int, spec: GangSpec) -> int:
        """The groups that arithmetic can vouch for. Unless they reach the limit, they stay placed."""
        size = len(self._replica.pods)
        loads = self._whole_groups(np.minimum(self._room.copies, limit * size).astype(np.intp), size, spec)
        count = min(int(loads.sum()) // size, limit)
        with self._cluster.trial() as trial:
            if not count or self._creator.charge(self._replica, count) < count:
                return 0
            # At the limit nobody asks why the next does not fit, so the fullest node alone is tried.
            rows = [int(loads.argmax())] if count == limit else np.flatnonzero(loads).tolist()
            if not all(self._fill(row, int(loads[row])) for row in rows):
                return 0
            trial.commit()
        return count

    def _stand_ins(self, loads: Indexes) -> Indexes:
        """By node, the roomiest of those that the same filters and resources bound. A full node stands for itself."""
        judge, rows = self._judge, self._judge.everywhere
        bounds = [each.room(rows).copies for each in judge.filters]
        bounds += [self._cluster.resources.of(name).room(amount, rows) for name, amount in judge.needs.items()]
        order = np.argsort(-loads, kind="stable")
        tight = np.array([np.equal(each, loads) for each in bounds])[:, order]
        _, firsts, kinds = np.unique(tight, axis=1, return_index=True, return_inverse=True)
        stand_ins = np.empty_like(order)
        stand_ins[order] = order[firsts][kinds.ravel()]
        return np.where(loads > 0, stand_ins, np.arange(len(loads)))

    def _whole_groups(self, room: Indexes, size: int, spec: GangSpec) -> Indexes:
        """Pods by node, such that each of the widest domains allowed holds as many whole groups as it can."""
        loads = np.zeros_like(room)
        for level in reversed(ladder(self._cluster, spec.confinement, spec.shared_label, ())):
            rows = np.flatnonzero(~level.domains.missing & (room > 0))
            rows = rows[level.domains.ids[rows].argsort(kind="stable")]
            starts = np.unique(level.domains.ids[rows], return_index=True)[1].tolist()
            for start, end in pairwise([*starts, len(rows)]):
                running = room[rows[start:end]].cumsum()
                loads[rows[start:end]] = np.diff(np.minimum(running, running[-1] // size * size), prepend=0)
            room = np.where(level.domains.missing, room, 0)
        return loads

    def _fill(self, row: int, count: int) -> bool:
        """Whether the real filters let the last of these pods join the others."""
        *others, last = self._creator.track([self._admitted] * count)
        for pod in others:
            self._cluster.place(pod, self._cluster.nodes.names[row])
        passes = self._context.profile.judge(last).passes(row)
        self._cluster.place(last, self._cluster.nodes.names[row])
        return passes
